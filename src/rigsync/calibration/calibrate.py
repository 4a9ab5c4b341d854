"""Measure a rig's latencies from ordinary recordings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rigsync.bags.bag import Bag
from rigsync.calibration.evidence import Signals, read_signals
from rigsync.calibration.members import Failure, Member, look_at, opened
from rigsync.calibration.sessions import Episode, measure_sessions
from rigsync.episodes.executors import Executor, titled
from rigsync.episodes.latencies import moving_streams, unless_early
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.options import Options
from rigsync.spec.rig import Rig
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import Space
from rigsync.timing.estimate import Doubt, Estimate
from rigsync.timing.lag import command_lag
from rigsync.timing.latency_evidence import Evidence
from rigsync.timing.latency_pool import pool


@dataclass(frozen=True)
class Group:
    """Consecutive bags with one latency."""

    bags: list[Path]
    estimate: Estimate


@dataclass(frozen=True)
class LatencyReport:
    """Latencies are against the event times of `reference`.

    A stream whose latency changed has no number in `streams`, and an entry in `groups`.
    `command_lags` is by command stream and joint. `unread` says why a bag was left out.
    """

    rig: Rig
    reference: str
    method: str
    streams: dict[str, Estimate]
    groups: dict[str, list[Group]]
    command_lags: dict[str, dict[str, Estimate]]
    unread: dict[Path, str]


def calibrate(
    bags: Sequence[Bag], rig_file: RigFile | None = None, executor: Executor = map
) -> LatencyReport:
    """Measure one rig's latencies and command lags, pooled over all `bags`. Nothing is stored.

    Cameras are timed against the arm's motion, or without one against each other by flashes or
    claps. The latencies that the rig file gives its cameras play no part. `rig_file` replaces the
    bags' own. A bag that cannot be read is listed in `unread`. Raise an error if none can, or if
    they are of several rigs.
    """
    reading = Options().with_rig(rig_file)
    failures: dict[Path, Failure] = {}
    episodes, signals = [], []
    for bag, read in zip(bags, executor(partial(_read, reading), bags), strict=True):
        if isinstance(read, tuple):
            episodes.append(Episode(bag, read[0]))
            signals.append(read[1])
        else:
            failures[bag.path] = read
    if not episodes:
        raise next(iter(failures.values()), DataError("No bag can be read", "Check the paths."))
    if len(ids := {episode.member.rig.rig.id for episode in episodes}) > 1:
        cause = f"The bags are of several rigs: {', '.join(sorted(ids))}"
        raise UsageError(cause, "Calibrate one rig at a time.")
    rig = max(reversed(episodes), key=lambda episode: episode.member.start_ns).member.rig
    basis = _basis(rig)
    if moving_streams(rig):
        method = "joint_motion"
        groups = _by_motion(episodes, executor, failures)
    else:
        method = "shared_event"
        groups = _by_events([episode.bag.path for episode in episodes], signals)
    streams = {
        name: own[0].estimate if len(own) == 1 else Estimate(doubt=Doubt.DISAGREE)
        for name, own in groups.items()
    }
    reference = rig.reference or basis
    if reference != basis:
        streams = _against(rig, basis, reference, streams)
    changed = {name: own for name, own in groups.items() if len(own) > 1}
    unread = {path: str(error) for path, error in failures.items()}
    return LatencyReport(rig, reference, method, streams, changed, _lags(rig, signals), unread)


@titled("Reading")
def _read(reading: Options, bag: Bag) -> tuple[Member, Signals] | Failure:
    """Return a bag's place in its session, and its commands or shared events; or else the error."""
    member = look_at((bag, reading))
    if not isinstance(member, Member):
        return member
    try:
        with opened(bag, reading) as recording:
            return member, read_signals(recording, _basis(member.rig))
    except (DataError, UsageError) as error:
        return error


def _basis(rig: Rig) -> str:
    """Name the stream that the others are compared with.

    It is the first that says where the rig is, such as the joints. Without one it is a camera: the
    reference, the lead or else the first. Raise a `UsageError` if the rig has neither.
    """
    cameras = [name for name, stream in rig.streams.items() if stream.is_image]
    chosen = [name for name in (rig.reference, rig.lead) if name and name in cameras]
    candidates = [*moving_streams(rig), *chosen, *cameras]
    if not candidates:
        raise UsageError("The rig has neither joints nor a camera", "Add them to the rig file.")
    return candidates[0]


def _by_motion(
    episodes: Sequence[Episode], executor: Executor, failures: dict[Path, Failure]
) -> dict[str, list[Group]]:
    """Time each camera and force sensor against the joints, with the episodes as one session.

    Return, by stream, the groups of consecutive bags that share a latency: several if it changed.
    Bags that cannot be decoded are added to `failures`.
    """
    (session,) = measure_sessions([episodes], executor)
    paths = [episode.bag.path for episode in session.episodes]
    failures |= {paths[number]: error for number, error in session.failures.items()}
    rig = session.episodes[-1].member.rig
    joints_latency_ms = rig.streams[_basis(rig)].latency_ms
    groups: dict[str, list[Group]] = {}
    for name, runs in session.runs.items():
        # Episodes that cannot tell are no sign of a change.
        for run in [run for run in runs if not run.estimate.doubt] or runs[:1]:
            estimate = run.estimate.moved(joints_latency_ms)
            if name != rig.reference:
                estimate = unless_early(estimate, session.lead_ms(name, run))
            groups.setdefault(name, []).append(Group([paths[n] for n in run.episodes], estimate))
    return groups


def _by_events(paths: Sequence[Path], signals: Sequence[Signals]) -> dict[str, list[Group]]:
    """Pool the flashes or claps that each camera shares with the one that it is timed against.

    `signals` has an item for each path. Return, by camera, the groups of consecutive bags that
    share a latency: several if it changed.
    """
    groups = {}
    for name in dict.fromkeys(name for own in signals for name in own.events):
        runs = pool([own.events.get(name, Evidence(doubt=Doubt.NO_SAMPLES)) for own in signals])
        runs = [run for run in runs if not run.estimate.doubt] or runs[:1]
        groups[name] = [Group([paths[n] for n in run.episodes], run.estimate) for run in runs]
    return groups


def _lags(rig: Rig, signals: Sequence[Signals]) -> dict[str, dict[str, Estimate]]:
    """Measure the lag from commands to motion over all episodes, by command stream and joint."""
    lags: dict[str, dict[str, Estimate]] = {}
    for name, joint in dict.fromkeys(key for own in signals for key in own.commands):
        pairs = [own.commands[name, joint] for own in signals if (name, joint) in own.commands]
        is_velocity = name in rig.streams and rig.streams[name].space is Space.JOINT_VELOCITY
        lags.setdefault(name, {})[joint] = command_lag(pairs, is_velocity)
    return lags


def _against(
    rig: Rig, basis: str, reference: str, streams: dict[str, Estimate]
) -> dict[str, Estimate]:
    """Restate latencies against a reference that was itself measured against `basis`.

    The result gains `basis` and loses `reference`, and each uncertainty includes the reference's.
    If the reference has no figure, no stream gets one.
    """
    own = streams.get(reference, Estimate())
    restated = {}
    for name, estimate in ({basis: Estimate(rig.streams[basis].latency_ms, 0.0)} | streams).items():
        if own.latency_ms is None or own.uncertainty_ms is None:
            estimate = Estimate(doubt=Doubt.NO_REFERENCE)
        elif estimate.latency_ms is not None and estimate.uncertainty_ms is not None:
            latency_ms = estimate.latency_ms - own.latency_ms + rig.streams[reference].latency_ms
            width_ms = math.hypot(estimate.uncertainty_ms, own.uncertainty_ms)
            estimate = Estimate(round(latency_ms, 2), round(width_ms, 2))
        if name != reference:
            restated[name] = estimate
    return restated
