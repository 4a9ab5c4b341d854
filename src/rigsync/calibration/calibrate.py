"""Measure a rig's latencies from ordinary recordings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rigsync.bags.bag import Bag
from rigsync.calibration.evidence import BagMotion, basis_of, compared, gather, pooled
from rigsync.episodes.executors import Executor
from rigsync.episodes.latencies import moving_streams
from rigsync.episodes.takes import ReadOptions
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.rig import Rig
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import Kind, Space
from rigsync.timing.estimate import Doubt, Estimate, agreeing_groups
from rigsync.timing.lag import command_lag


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


def calibrate(
    bags: Sequence[Bag], rig_file: RigFile | None = None, executor: Executor = map
) -> LatencyReport:
    """Pool `bags`, all of one rig. What it believes of its cameras' latencies plays no part."""
    every = list(executor(partial(gather, ReadOptions(rig_file)), bags))
    read = [evidence for evidence in every if evidence.error is None]
    rigs = [evidence.rig for evidence in read if evidence.rig]
    if not rigs:
        raise every[0].error or DataError("No bag can be read", "Check the paths.")
    if len(ids := {rig.rig.id for rig in rigs}) > 1:
        cause = f"The bags are of several rigs: {', '.join(sorted(ids))}"
        raise UsageError(cause, "Calibrate one rig at a time.")
    rig = rigs[-1]
    basis, has_joints = basis_of(rig), bool(moving_streams(rig))
    reference = rig.reference or (basis if rig.of_kind(Kind.JOINTS) else rig.lead or basis)
    streams, groups = {}, {}
    for name in compared(rig):
        streams[name], apart = _pool(
            name, [evidence for evidence in read if name in evidence.alone]
        )
        if apart:
            groups[name] = apart
    if reference != basis:
        streams = _against(rig, basis, reference, streams)
    lags: dict[str, dict[str, Estimate]] = {}
    for name, joint in dict.fromkeys(key for evidence in read for key in evidence.commands):
        pairs = [e.commands[name, joint] for e in read if (name, joint) in e.commands]
        is_velocity = name in rig.streams and rig.streams[name].space is Space.JOINT_VELOCITY
        lags.setdefault(name, {})[joint] = command_lag(pairs, is_velocity)
    unread = {evidence.bag: str(evidence.error) for evidence in every if evidence.error}
    method = "joint_motion" if has_joints else "shared_event"
    return LatencyReport(rig, reference, method, streams, groups, lags, unread)


def _pool(name: str, bags: list[BagMotion]) -> tuple[Estimate, list[Group]]:
    agreeing = agreeing_groups([evidence.alone[name] for evidence in bags])
    if len(agreeing) <= 1:
        return pooled(name, bags), []
    groups = [[bags[index] for index in group] for group in agreeing]
    apart = [Group([evidence.bag for evidence in group], pooled(name, group)) for group in groups]
    return Estimate(doubt=Doubt.DISAGREE), apart


def _against(
    rig: Rig, basis: str, reference: str, streams: dict[str, Estimate]
) -> dict[str, Estimate]:
    """Restate latencies against a reference that was itself measured against `basis`."""
    own = streams.get(reference, Estimate())
    restated = {}
    for name, found in ({basis: Estimate(rig.streams[basis].latency_ms, 0.0)} | streams).items():
        if own.latency_ms is None or own.uncertainty_ms is None:
            found = Estimate(doubt=Doubt.NO_REFERENCE)
        elif found.latency_ms is not None and found.uncertainty_ms is not None:
            latency_ms = found.latency_ms - own.latency_ms + rig.streams[reference].latency_ms
            width_ms = math.hypot(found.uncertainty_ms, own.uncertainty_ms)
            found = Estimate(round(latency_ms, 2), round(width_ms, 2))
        if name != reference:
            restated[name] = found
    return restated
