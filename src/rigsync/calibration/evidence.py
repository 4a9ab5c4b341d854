"""What one bag shows of its rig's latencies, and what several bags say together."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

import cv2
from threadpoolctl import threadpool_limits

from rigsync.bags.bag import Bag
from rigsync.calibration import motion
from rigsync.episodes.latencies import measurable, moving_streams
from rigsync.episodes.recording import Recording
from rigsync.episodes.takes import ReadOptions, planned_takes
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.rig import Rig
from rigsync.spec.vocabulary import Space
from rigsync.timing.estimate import Doubt, Estimate
from rigsync.timing.lag import Signal, event_offset
from rigsync.timing.latency import estimate_latency
from rigsync.timing.latency_evidence import Trace

T = TypeVar("T")
Pair = tuple[Signal, Signal]
_FOLLOWED_SPACES = (Space.JOINT_POSITION, Space.JOINT_VELOCITY, Space.GRIPPER)


@dataclass
class BagMotion:
    """Small enough to keep for many bags, and to send between processes."""

    bag: Path
    rig: Rig | None = None
    seconds: float = 0.0
    traces: dict[str, Trace] = field(default_factory=dict)
    events: dict[str, Pair] = field(default_factory=dict)
    commands: dict[tuple[str, str], Pair] = field(default_factory=dict)
    alone: dict[str, Estimate] = field(default_factory=dict)
    error: DataError | UsageError | None = None


def gather(reading: ReadOptions, handle: Bag, most_s: float = math.inf) -> BagMotion:
    """With `most_s`, only so much of the joints' motion, and nothing of the commands."""
    try:
        with handle.opened() as bag:
            return _motion_in(planned_takes(bag, reading)[0].whole, most_s)
    except (DataError, UsageError) as error:
        return BagMotion(handle.path, error=error)
    except OSError as error:
        cause = f"Cannot read {handle}: {error.strerror}"
        return BagMotion(handle.path, error=DataError(cause, "Check its permissions."))


def basis_of(rig: Rig) -> str:
    """The stream that the others are compared with."""
    cameras = [name for name, stream in rig.streams.items() if stream.is_picture]
    chosen = [name for name in (rig.reference, rig.lead) if name and name in cameras]
    candidates = [*moving_streams(rig), *chosen, *cameras]
    if not candidates:
        raise UsageError("The rig has neither joints nor a camera", "Add them to the rig file.")
    return candidates[0]


def compared(rig: Rig) -> list[str]:
    cameras = [n for n, stream in rig.streams.items() if stream.is_picture and n != basis_of(rig)]
    return list(measurable(rig)) or cameras


def pooled(name: str, bags: Sequence[BagMotion]) -> Estimate:
    """One stream's latency against the basis's event times, from bags that agree on it."""
    if not (bags := [each for each in bags if name in each.alone]):
        return Estimate(doubt=Doubt.NO_SAMPLES)
    with threadpool_limits(1, "blas"):
        estimate = bags[0].alone[name] if len(bags) == 1 else _estimate(name, bags)
    # Bags that say nothing alone usually help, but those with the arm out of view can drown it.
    telling = [each for each in bags if not each.alone[name].doubt]
    return pooled(name, telling) if estimate.doubt and 0 < len(telling) < len(bags) else estimate


def _motion_in(recording: Recording, most_s: float) -> BagMotion:
    rig, basis = recording.rig, basis_of(recording.rig)
    evidence = BagMotion(recording.bag.path, recording.given_rig)
    for error in recording.misfits.values():
        raise error
    names = [name for name in compared(rig) if motion.has_samples(recording, name)]
    if joints := motion.read_joints(recording, most_s):
        evidence.seconds = float(joints.times_s[-1])
        evidence.commands = _commands(recording) if most_s == math.inf else {}
        traces = _side_by_side(lambda name: motion.read_trace(recording, name, joints), names)
        evidence.traces = {name: trace for name, trace in traces.items() if trace}
    elif rig.streams[basis].is_picture and motion.has_samples(recording, basis):
        lead = motion.read_changes(recording, basis)
        lead = Signal(lead.times_ns - rig.streams[basis].latency_ns, lead.values)
        evidence.events = {name: (lead, motion.read_changes(recording, name)) for name in names}
    evidence.alone = _side_by_side(
        lambda n: _estimate(n, [evidence]), [*evidence.traces, *evidence.events]
    )
    return evidence


def _side_by_side(work: Callable[[str], T], names: Sequence[str]) -> dict[str, T]:
    """A thread a stream. The threads of BLAS and OpenCV only spin on work this small."""
    usual = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(os.cpu_count()) as pool:
            return dict(zip(names, pool.map(work, names), strict=True))
    finally:
        cv2.setNumThreads(usual)


def _commands(recording: Recording) -> dict[tuple[str, str], Pair]:
    """Each commanded joint beside the joint that follows it."""
    signal_of, pairs = cache(partial(motion.read_signal, recording)), {}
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


def _estimate(name: str, bags: Sequence[BagMotion]) -> Estimate:
    if traces := [evidence.traces[name] for evidence in bags if name in evidence.traces]:
        if len({trace.joints.values.shape[1] for trace in traces}) > 1:
            return Estimate(doubt=Doubt.DISAGREE)
        return estimate_latency(traces)
    return event_offset([evidence.events[name] for evidence in bags])
