"""Measure a rig's latencies from ordinary recordings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from rigsync.bags.bag import Bag
from rigsync.calibration import motion
from rigsync.episodes.executors import Executor
from rigsync.episodes.recording import Recording
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.rig import Rig
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import Kind, Space
from rigsync.timing.estimate import Estimate, agreeing_groups
from rigsync.timing.lag import Signal, command_lag, event_offset
from rigsync.timing.latency import Trace, estimate_latency

Pair = tuple[Signal, Signal]
_FOLLOWED_SPACES = (Space.JOINT_POSITION, Space.JOINT_VELOCITY, Space.GRIPPER)


@dataclass(frozen=True)
class Group:
    bags: list[Path]
    estimate: Estimate


@dataclass(frozen=True)
class LatencyReport:
    """Latencies are against the event times of `reference`.

    A stream whose bags disagree has no number in `streams`, and an entry in `groups`.
    `command_lags` is by command stream and joint. `unread` says why a bag was left out.
    """

    rig: Rig
    reference: str
    method: str
    streams: dict[str, Estimate]
    groups: dict[str, list[Group]]
    command_lags: dict[str, dict[str, Estimate]]
    unread: dict[Path, str]


@dataclass
class BagMotion:
    """What one bag shows: small enough to keep for many bags, and to send between processes."""

    bag: Path
    rig: Rig | None = None
    traces: dict[str, Trace] = field(default_factory=dict)
    events: dict[str, Pair] = field(default_factory=dict)
    commands: dict[tuple[str, str], Pair] = field(default_factory=dict)
    alone: dict[str, Estimate] = field(default_factory=dict)
    error: DataError | UsageError | None = None


def calibrate(
    bags: Sequence[Bag], rig_file: RigFile | None = None, executor: Executor = map
) -> LatencyReport:
    """Pool `bags`, all of one rig. What it believes of its cameras' latencies plays no part."""
    every = list(executor(partial(_gather, rig_file), bags))
    read = [evidence for evidence in every if evidence.error is None]
    rigs = [evidence.rig for evidence in read if evidence.rig]
    if not rigs:
        raise every[0].error or DataError("No bag can be read", "Check the paths.")
    if len(ids := {rig.rig.id for rig in rigs}) > 1:
        cause = f"The bags are of several rigs: {', '.join(sorted(ids))}"
        raise UsageError(cause, "Calibrate one rig at a time.")
    rig = rigs[-1]
    basis, has_joints = _basis(rig), bool(motion.moving_streams(rig))
    streams, groups = {}, {}
    for name in _measured(rig):
        streams[name], apart = _pool(
            name, [evidence for evidence in read if name in evidence.alone]
        )
        if apart:
            groups[name] = apart
    if rig.reference not in (None, basis):
        streams = _against(rig, basis, str(rig.reference), streams)
    lags: dict[str, dict[str, Estimate]] = {}
    for name, joint in dict.fromkeys(key for evidence in read for key in evidence.commands):
        pairs = [e.commands[name, joint] for e in read if (name, joint) in e.commands]
        is_velocity = name in rig.streams and rig.streams[name].space is Space.JOINT_VELOCITY
        lags.setdefault(name, {})[joint] = command_lag(pairs, is_velocity)
    unread = {evidence.bag: str(evidence.error) for evidence in every if evidence.error}
    method = "joint_motion" if has_joints else "shared_event"
    return LatencyReport(rig, rig.reference or basis, method, streams, groups, lags, unread)


def _basis(rig: Rig) -> str:
    """The stream that the others are compared with."""
    cameras = [name for name, stream in rig.streams.items() if stream.is_picture]
    chosen = [name for name in (rig.reference, rig.lead) if name and name in cameras]
    candidates = [*motion.moving_streams(rig), *chosen, *cameras]
    if not candidates:
        raise UsageError("The rig has neither joints nor a camera", "Add them to the rig file.")
    return candidates[0]


def _measured(rig: Rig) -> list[str]:
    kinds = (Kind.WRENCH,) if motion.moving_streams(rig) else ()
    return [name for name in rig.of_kind(Kind.CAMERA, Kind.DEPTH, *kinds) if name != _basis(rig)]


def _gather(rig_file: RigFile | None, handle: Bag) -> BagMotion:
    try:
        with handle.opened() as bag:
            return _motion_in(Recording(bag, rig_file))
    except (DataError, UsageError) as error:
        return BagMotion(handle.path, error=error)
    except OSError as error:
        cause = f"Cannot read {handle}: {error.strerror}"
        return BagMotion(handle.path, error=DataError(cause, "Check its permissions."))


def _motion_in(recording: Recording) -> BagMotion:
    rig = recording.rig
    evidence = BagMotion(recording.bag.path, rig)
    for error in recording.misfits.values():
        raise error
    basis = _basis(rig)
    names = [name for name in _measured(rig) if motion.has_samples(recording, name)]
    if joints := motion.read_joints(recording):
        evidence.commands = _commands(recording)
        for name in names:
            if trace := motion.read_trace(recording, name, joints):
                evidence.traces[name] = trace
    elif rig.streams[basis].is_picture and motion.has_samples(recording, basis):
        lead = motion.read_changes(recording, basis)
        lead = Signal(lead.times_ns - rig.streams[basis].latency_ns, lead.values)
        evidence.events = {name: (lead, motion.read_changes(recording, name)) for name in names}
    evidence.alone = {n: _estimate(n, [evidence]) for n in (*evidence.traces, *evidence.events)}
    return evidence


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


def _estimate(name: str, bags: list[BagMotion]) -> Estimate:
    if traces := [evidence.traces[name] for evidence in bags if name in evidence.traces]:
        if len({trace.joints.values.shape[1] for trace in traces}) > 1:
            return Estimate(reason="the bags do not hold the same joints")
        return estimate_latency(traces)
    return event_offset([evidence.events[name] for evidence in bags])


def _pool(name: str, bags: list[BagMotion]) -> tuple[Estimate, list[Group]]:
    def pooled(members: list[BagMotion]) -> Estimate:
        return members[0].alone[name] if len(members) == 1 else _estimate(name, members)

    if not bags:
        return Estimate(reason="no bag has samples of both it and the reference"), []
    agreeing = agreeing_groups([evidence.alone[name] for evidence in bags])
    groups = [[bags[index] for index in group] for group in agreeing]
    if len(groups) > 1:
        apart = [Group([evidence.bag for evidence in group], pooled(group)) for group in groups]
        return Estimate(reason=f"the bags disagree, in {len(groups)} groups"), apart
    estimate = pooled(bags)
    # Bags that say nothing alone usually help, but those with the arm out of view can drown it.
    if estimate.reason and groups and len(groups[0]) < len(bags):
        estimate = pooled(groups[0])
    return estimate, []


def _against(
    rig: Rig, basis: str, reference: str, streams: dict[str, Estimate]
) -> dict[str, Estimate]:
    """Restate latencies against a reference that was itself measured against `basis`."""
    own = streams.get(reference, Estimate())
    restated = {}
    for name, found in ({basis: Estimate(rig.streams[basis].latency_ms, 0.0)} | streams).items():
        if own.latency_ms is None or own.uncertainty_ms is None:
            found = Estimate(
                reason=f"the reference '{reference}' cannot be timed against '{basis}'"
            )
        elif found.latency_ms is not None and found.uncertainty_ms is not None:
            latency_ms = found.latency_ms - own.latency_ms + rig.streams[reference].latency_ms
            width_ms = math.hypot(found.uncertainty_ms, own.uncertainty_ms)
            found = Estimate(round(latency_ms, 2), round(width_ms, 2))
        if name != reference:
            restated[name] = found
    return restated
