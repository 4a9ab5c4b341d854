"""The motion in a recording, as the joints, the cameras and the force sensors saw it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from rigsync.episodes.recording import Recording
from rigsync.spec.rig import Rig
from rigsync.spec.vocabulary import Kind
from rigsync.timing.estimate import Floats
from rigsync.timing.lag import Signal
from rigsync.timing.latency import STEP_S, Joints, Trace, expected_motion
from rigsync.timing.picture_motion import (
    FLOW_COLUMNS,
    HEIGHT,
    WIDTH,
    Pixels,
    change_levels,
    feature_changes,
)
from rigsync.timing.sampling import Times

_DEPTH_MM_PER_LEVEL = 8


@dataclass(frozen=True)
class Motion:
    """`picture` is how fast the picture moved around each raw stamp, in pixels a second.

    `joints` is what the joints lead one to expect at those stamps less the latency given. Draw it
    at those event times, under `picture` at its raw stamps and at its corrected ones.
    """

    stamps_ns: Times
    picture: Floats
    joints: Floats


def camera_motion(
    recording: Recording, name: str, latency_ms: float | None = None
) -> Motion | None:
    """None without joints or pictures. The latency is by default the rig's."""
    joints = read_joints(recording)
    trace = read_trace(recording, name, joints) if joints else None
    if trace is None:
        return None
    latency_ms = recording.rig.streams[name].latency_ms if latency_ms is None else latency_ms
    flow = Trace(trace.stamps_ns, trace.changes[:, :FLOW_COLUMNS], trace.joints)
    middles_ns = trace.stamps_ns[:-1] + np.diff(trace.stamps_ns) // 2
    return Motion(middles_ns, *expected_motion(flow, latency_ms / 1e3))


def moving_streams(rig: Rig) -> list[str]:
    """The streams that say where the rig is; none if it has only cameras to go by."""
    arms = list(rig.of_kind(Kind.JOINTS))
    if not arms and rig.reference in rig.of_kind(Kind.POSE):
        arms = list(rig.of_kind(Kind.POSE))
    arms.sort(key=lambda name: name != rig.reference)
    return [*arms, *rig.of_kind(Kind.GRIPPER)] if arms else []


def read_joints(recording: Recording) -> Joints | None:
    """Every joint of the rig, at the event times of the first of `moving_streams`."""
    names = moving_streams(recording.rig)
    if not names or not has_samples(recording, names[0]):
        return None
    events_ns = read_signal(recording, names[0]).times_ns
    columns, ranks = [], list[int]()
    for name in names:
        if has_samples(recording, name):
            signal = read_signal(recording, name)
            own = Joints(signal.times_ns, signal.values)
            columns.append(own.at((events_ns - own.origin_ns) / 1e9))
            is_gripper = recording.rig.streams[name].kind is Kind.GRIPPER
            ranks += (own.ranks + (max(ranks) if is_gripper else 0)).tolist()
    return Joints(events_ns, np.hstack(columns), ranks)


def has_samples(recording: Recording, name: str) -> bool:
    """Whether a stream has enough samples to show motion."""
    return name in recording.series and len(recording.series[name].stamps_ns) > 3


def read_signal(recording: Recording, name: str) -> Signal:
    """A stream's numbers at their event times, without the jumps of a full turn."""
    stream, series = recording.rig.streams[name], recording.series[name]
    values = series.values.astype(np.float64)
    for column in map(stream.joints.index, stream.continuous):
        turn = 360 if stream.field_units[column] == "deg" else 2 * np.pi
        values[:, column] = np.unwrap(values[:, column], period=turn)
    return Signal(series.stamps_ns - stream.latency_ns, values)


def read_trace(recording: Recording, name: str, joints: Joints) -> Trace | None:
    """What a camera or a force sensor saw, about every `STEP_S`."""
    if not has_samples(recording, name):
        return None
    series = recording.series[name]
    stride = max(1, round(STEP_S * 1e9 / float(np.median(np.diff(series.stamps_ns)))))
    if recording.rig.streams[name].is_picture:
        rows = np.arange(0, len(series.stamps_ns), stride)
        stamps_ns = series.stamps_ns[rows]
        changes = feature_changes(_small_pictures(recording, name, rows.tolist()))
    else:
        # A short mean tames the gauge's noise without blurring the motion.
        runs = np.arange(len(series.stamps_ns) // stride * stride).reshape(-1, stride)
        runs, first_ns = runs[:, : max(1, stride // 4)], series.stamps_ns[0]
        stamps_ns = first_ns + (series.stamps_ns[runs] - first_ns).mean(axis=1).astype(np.int64)
        changes = np.diff(series.values[runs].mean(axis=1), axis=0)
    return Trace(stamps_ns, changes, joints) if len(changes) else None


def read_changes(recording: Recording, name: str) -> Signal:
    """How much a camera's picture changed from each raw stamp to the next."""
    stamps_ns = recording.series[name].stamps_ns
    return Signal(stamps_ns, change_levels(_small_pictures(recording, name, range(len(stamps_ns)))))


def _small_pictures(recording: Recording, name: str, rows: Iterable[int]) -> Iterator[Pixels]:
    for picture in recording.pictures(name, rows):
        if recording.rig.streams[name].kind is Kind.DEPTH:
            levels = cv2.convertScaleAbs(picture.frame.to_ndarray(), alpha=1 / _DEPTH_MM_PER_LEVEL)
            whole = cv2.cvtColor(levels, cv2.COLOR_GRAY2BGR)
        else:
            whole = picture.frame.to_ndarray(format="bgr24")
        yield np.asarray(cv2.resize(whole, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA), np.uint8)
