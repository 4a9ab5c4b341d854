"""Read one episode, and reduce it to what it says of its rig's latencies."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache, partial

import cv2
from threadpoolctl import ThreadpoolController

from rigsync.calibration import motion
from rigsync.episodes.latencies import measurable, moving_streams
from rigsync.episodes.recording import Recording
from rigsync.spec.errors import DataError
from rigsync.spec.vocabulary import Space
from rigsync.timing.estimate import BLOCKS, Doubt, student_factor
from rigsync.timing.lag import Signal, event_offset
from rigsync.timing.latency import episode_evidence
from rigsync.timing.latency_evidence import Evidence

Pair = tuple[Signal, Signal]
_FOLLOWED_SPACES = (Space.JOINT_POSITION, Space.JOINT_VELOCITY, Space.GRIPPER)
_thread_pools = cache(ThreadpoolController)  # Finding them takes milliseconds.


@dataclass(frozen=True)
class Signals:
    """What `calibrate` needs of an episode besides its motion.

    `commands` pairs each command stream's joint with the joint that follows it. `events` is for a
    rig with only cameras: how much later each stamps a flash or a clap than the lead.
    """

    commands: dict[tuple[str, str], Pair] = field(default_factory=dict)
    events: dict[str, Evidence] = field(default_factory=dict)


def motion_evidence(recording: Recording, most_s: float) -> dict[str, Evidence]:
    """Return one episode's evidence on each camera's and force sensor's delay, by stream name.

    Delays are against the joints' stamps, and come from the `most_s` seconds with the most motion.
    A stream that cannot be timed, as when it is damaged or the arm is still, has a `doubt` that
    says why.
    """
    rig = recording.given_rig
    joints = motion.read_joints(recording, most_s)
    joints_latency_ms = rig.streams[moving_streams(rig)[0]].latency_ms

    def evidence_of(name: str) -> Evidence:
        """Return one stream's delay against the joints' stamps, or the reason why it has none."""
        if joints is None or not motion.has_samples(recording, name):
            return Evidence(doubt=Doubt.NO_SAMPLES)
        if not joints.arms:
            return Evidence(doubt=Doubt.STILL)
        try:
            trace = motion.read_trace(recording, name, joints)
        except DataError:  # The checks report it, and the other cameras can still be measured.
            return Evidence(doubt=Doubt.UNREADABLE)
        if trace is None:
            return Evidence(doubt=Doubt.SCANT)
        evidence = episode_evidence(trace)
        return evidence if evidence.doubt else evidence.moved(-joints_latency_ms)

    names = list(measurable(rig))
    with _single_threaded_libraries(), ThreadPoolExecutor(os.cpu_count()) as threads:
        return dict(zip(names, threads.map(evidence_of, names), strict=True))


def read_signals(recording: Recording, basis: str) -> Signals:
    """Read an episode's commands, each paired with the joint that follows it.

    For a rig with only cameras, measure instead how much later each stamps a flash or a clap than
    the camera `basis`. The result is empty if that one has too few images.
    """
    if moving_streams(recording.rig):
        return Signals(commands=_commands(recording))
    if not motion.has_samples(recording, basis):
        return Signals()
    lead = motion.read_changes(recording, basis)
    lead = replace(lead, times_ns=lead.times_ns - recording.rig.streams[basis].latency_ns)
    events = {}
    for name, stream in recording.rig.streams.items():
        if stream.is_image and name != basis and motion.has_samples(recording, name):
            offset = event_offset([(lead, motion.read_changes(recording, name))])
            if offset.latency_ms is None or offset.uncertainty_ms is None:
                events[name] = Evidence(doubt=offset.doubt)
            else:
                error_ms = offset.uncertainty_ms / student_factor(BLOCKS - 1)
                events[name] = Evidence(offset.latency_ms, error_ms, BLOCKS)
    return Signals(events=events)


@contextlib.contextmanager
def _single_threaded_libraries() -> Iterator[None]:
    """Limit BLAS and OpenCV to one thread in this block, as more only spin on work this small."""
    usual = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with _thread_pools().limit(limits=1, user_api="blas"):
            yield
    finally:
        cv2.setNumThreads(usual)


def _commands(recording: Recording) -> dict[tuple[str, str], Pair]:
    """Return the signals of each commanded joint and of its follower, by command stream and joint.

    Only commands of joint position, joint velocity or a gripper count, and only if both streams
    have samples.
    """
    signal_of = cache(partial(motion.read_signal, recording))
    pairs = {}
    for (name, column), (follower, index) in recording.followers.items():
        stream = recording.rig.streams[name]
        is_read = motion.has_samples(recording, name) and motion.has_samples(recording, follower)
        if stream.space in _FOLLOWED_SPACES and is_read:
            sent, state = signal_of(name), signal_of(follower)
            pairs[name, stream.fields[column]] = (
                Signal(sent.times_ns, sent.values[:, column]),
                Signal(state.times_ns, state.values[:, index]),
            )
    return pairs
