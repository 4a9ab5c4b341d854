"""The motion in a recording, as the joints, the cameras and the force sensors saw it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from rigsync.bags.images.footage import image_reader, read_images
from rigsync.bags.images.pixels import SMALL_WIDTH, shrunk, small_size
from rigsync.episodes.latencies import imu_columns, moving_streams
from rigsync.episodes.recording import Recording
from rigsync.spec.stream import POSE_FIELDS
from rigsync.spec.vocabulary import Kind
from rigsync.timing.estimate import Floats
from rigsync.timing.image_motion import Pixels, change_levels, flow_sizes, watch
from rigsync.timing.inertial import rough_poses
from rigsync.timing.lag import Signal
from rigsync.timing.sampling import Times
from rigsync.timing.traces import MAX_ARM_JOINTS, Joints, Trace

_STEP_S = 1 / 15  # Between the frames that are looked at. People move little above half that rate.
_WINDOW_S = 2.0  # Corners of a wrist camera seldom stay in view for longer.
_MIN_WINDOW_STEPS = 12
_MARGIN_S = 0.2  # Frames this far outside the joints' span may still show it, at a usual latency.
_DEPTH_MM_PER_LEVEL = 8  # So that 8 bits reach 2 m.
_REFITS = 8
_REPEAT_NS = 1_000_000  # A frame that follows another so soon is a repeat of it.


@dataclass(frozen=True)
class Motion:
    """`image` is how fast the image moved around each raw stamp; 1 is about its fastest.

    `joints` is what the joints lead one to expect at those stamps less the latency given. Draw it
    at those event times, under `image` at its raw stamps and at its corrected ones.
    """

    stamps_ns: Times
    image: Floats
    joints: Floats


def camera_motion(
    recording: Recording, name: str, latency_ms: float | None = None, most_s: float = math.inf
) -> Motion | None:
    """Return how fast a camera's image moves, beside the speed that the joints predict for it.

    The prediction assumes `latency_ms`, or else the rig's, and covers the `most_s` seconds with the
    most motion. It is a quadratic form in the joints' speeds, which is too stiff to hide a wrong
    delay. The result is None without joints, or with too few images.
    """
    joints = read_joints(recording, most_s)
    if joints is None or not has_samples(recording, name):
        return None
    rows = _rows_during(recording, name, joints)
    if len(rows) < 4:
        return None
    latency_ms = recording.rig.streams[name].latency_ms if latency_ms is None else latency_ms
    stamps_ns = recording.series[name].stamps_ns[rows]
    times_s = (stamps_ns - joints.origin_ns) / 1e9
    seconds = np.diff(times_s)
    seen = flow_sizes(_small_images(recording, name, rows.tolist())) / seconds
    seen /= np.percentile(seen, 98) or 1
    speeds = np.diff(joints.at(times_s - latency_ms / 1e3), axis=0) / seconds[:, None]
    speeds /= joints.spread
    first, second = np.triu_indices(speeds.shape[1])
    terms = np.column_stack([speeds[:, first] * speeds[:, second], np.ones(len(seen))])
    terms /= np.linalg.norm(terms, axis=0) + 1e-9
    expected = seen
    for _ in range(_REFITS):
        # It is fitted in squares but judged in speeds, and whatever else moved counts for little.
        misses = np.abs(expected - seen)
        weights = 1 / ((seen + expected + 0.05) ** 2 * np.maximum(misses, 0.03))
        normal = (terms.T * weights) @ terms
        ridge = 1e-6 * normal.trace() * np.eye(len(normal))
        squares = terms @ np.linalg.solve(normal + ridge, terms.T @ (weights * seen**2))
        expected = np.sqrt(np.maximum(squares, 0))
    middles_ns = stamps_ns[:-1] + np.diff(stamps_ns) // 2
    return Motion(middles_ns, seen, expected)


def read_joints(recording: Recording, most_s: float = math.inf) -> Joints | None:
    """Read all that says where the rig is onto one time base, with its columns grouped by arm.

    That is joints and grippers, or else poses, odometry or an IMU, in the `most_s` seconds with the
    most motion. Times are stamps less the rig file's latencies. Return None if no such stream has
    enough samples.
    """
    names = [name for name in moving_streams(recording.rig) if has_samples(recording, name)]
    if not names:
        return None
    signals = [_read_places(recording, name) for name in names]
    events_ns = _liveliest(signals, most_s)
    columns: list[Floats] = []
    groups: list[list[int]] = []
    for name, signal in zip(names, signals, strict=True):
        numbers = np.arange(signal.values.shape[1]) + len(columns)
        own = Joints(signal.times_ns, signal.values)
        columns += list(own.at((events_ns - own.origin_ns) / 1e9).T)
        if len(numbers) <= 2 and groups:  # A gripper.
            groups[-1] += numbers.tolist()
        elif len(numbers) > MAX_ARM_JOINTS:
            fields = recording.rig.streams[name].fields
            is_left = np.array(["left" in field.lower() for field in fields])
            is_left = is_left if 0 < is_left.mean() < 1 else numbers < numbers.mean()
            groups += [numbers[is_left].tolist(), numbers[~is_left].tolist()]
        else:
            groups.append(numbers.tolist())
    return Joints(events_ns, np.column_stack(columns), groups)


def _read_places(recording: Recording, name: str) -> Signal:
    """Read a stream as positions: joints, a pose, or what an IMU's readings add up to.

    Angles that flip at a half turn are unwrapped, and odometry gives only its pose.
    """
    stream = recording.rig.streams[name]
    signal = read_signal(recording, name)
    if stream.kind is Kind.ODOMETRY:
        return Signal(signal.times_ns, signal.values[:, : len(POSE_FIELDS)])
    if columns := imu_columns(stream):
        times_s = (signal.times_ns - signal.times_ns[0]) / 1e9
        return Signal(signal.times_ns, rough_poses(times_s, signal.values[:, columns]))
    values = signal.values
    # An Euler angle near a half turn flips between the two ends of its range.
    flips = (np.abs(values).max(axis=0) < 3.15) & (np.abs(np.diff(values, axis=0)).max(axis=0) > 6)
    values[:, flips] = np.unwrap(values[:, flips], axis=0)
    return signal


def _liveliest(signals: Sequence[Signal], most_s: float) -> Times:
    """Return the times of the signal with the most values, in its `most_s` seconds of most motion.

    A signal that is no longer than that gives all its times.
    """
    signal = max(signals, key=lambda signal: signal.values.size)
    times_s = (signal.times_ns - signal.times_ns[0]) / 1e9
    if times_s[-1] <= most_s:
        return signal.times_ns
    rows = np.unique(np.searchsorted(times_s, times_s // 0.25 * 0.25))
    steps = np.abs(np.diff(signal.values[rows], axis=0)) / (np.ptp(signal.values, axis=0) + 1e-3)
    path = np.concatenate([[0], np.cumsum(np.sqrt(steps).sum(axis=1))])
    ends = np.searchsorted(times_s[rows], times_s[rows] + most_s) - 1
    first = np.argmax(path[ends] - path)
    return signal.times_ns[rows[first] : max(rows[ends[first]], rows[first] + 4)]


def has_samples(recording: Recording, name: str) -> bool:
    """Tell whether a recording has at least four samples of a stream, enough to show motion."""
    return name in recording.series and len(recording.series[name].stamps_ns) > 3


def read_signal(recording: Recording, name: str) -> Signal:
    """Read a stream's numbers, at its stamps less the latency that the rig file gives it.

    Joints that are marked as continuous are unwrapped, so that a full turn makes no jump.
    """
    stream = recording.given_rig.streams[name]
    series = recording.series[name]
    values = series.values.astype(np.float64)
    for column in map(stream.joints.index, stream.continuous):
        turn = 360 if stream.field_units[column] == "deg" else 2 * np.pi
        values[:, column] = np.unwrap(values[:, column], period=turn)
    return Signal(series.stamps_ns - stream.latency_ns, values)


def read_trace(recording: Recording, name: str, joints: Joints) -> Trace | None:
    """Read what a camera or a force sensor saw during the joints' span, to time it against them.

    A camera gives brightness levels and tracked corners at about 15 images a second, and a force
    sensor short means. Return None if the stream has too few samples there.
    """
    if not has_samples(recording, name):
        return None
    series = recording.series[name]
    rows = _rows_during(recording, name, joints, _MARGIN_S)
    if len(rows) < 4:
        return None
    period_s = float(np.median(np.diff(series.stamps_ns[rows]))) / 1e9
    times_s = (series.stamps_ns - joints.origin_ns) / 1e9
    stride = max(1, round(_STEP_S / period_s))
    if len(rows) < 4 * stride:
        return None
    if series.stream.is_image:
        rows = rows[::stride]
        window = max(_MIN_WINDOW_STEPS, round(_WINDOW_S / period_s / stride))
        levels, tracks = watch(_small_images(recording, name, rows.tolist()), len(rows), window)
        return Trace(series.stamps_ns[rows], levels, joints, tracks)
    # A short mean tames the gauge's noise without blurring the motion.
    runs = rows[: len(rows) // stride * stride].reshape(-1, stride)[::2, : max(1, stride // 3)]
    stamps_ns = joints.origin_ns + np.rint(times_s[runs].mean(axis=1) * 1e9).astype(np.int64)
    return Trace(stamps_ns, series.values[runs].mean(axis=1), joints)


def _rows_during(
    recording: Recording, name: str, joints: Joints, margin_s: float = 0
) -> NDArray[np.intp]:
    """Return the indices of a stream's samples in the joints' span, widened by `margin_s`.

    An image that is stamped within 1 ms of the one before is a repeat, and is left out.
    """
    series = recording.series[name]
    times_s = (series.stamps_ns - joints.origin_ns) / 1e9
    is_wanted = (times_s >= -margin_s) & (times_s < joints.times_s[-1] + margin_s)
    if series.stream.is_image:
        is_wanted[1:] &= np.diff(series.stamps_ns) >= _REPEAT_NS
    return np.flatnonzero(is_wanted)


def read_changes(recording: Recording, name: str) -> Signal:
    """Read how much a camera's image changed from each raw stamp to the next."""
    stamps_ns = recording.series[name].stamps_ns
    return Signal(stamps_ns, change_levels(_small_images(recording, name, range(len(stamps_ns)))))


def _small_images(recording: Recording, name: str, rows: Sequence[int]) -> Iterator[Pixels]:
    """Yield a camera's images at these indices as 8-bit BGR, at most `SMALL_WIDTH` pixels across.

    Depth becomes grey, at 8 mm a level.
    """
    series = recording.series[name].for_measuring
    if series.small_frames:
        width, height = series.small_frames[0].width, series.small_frames[0].height
    else:
        (first,) = read_images(recording.bag, name, series, rows[:1], recording.fallback)
        width, height = first.size
    size = small_size(width, height)
    # FFmpeg decodes a JPEG more slowly at half its size than whole.
    halvings = min(int(math.log2(width / SMALL_WIDTH)), 3) if width >= 4 * SMALL_WIDTH else 0
    image_at = image_reader(recording.bag, series, recording.fallback, halvings)
    reformatter = VideoReformatter()
    for row in rows:
        if row < len(series.small_frames):
            frame = series.small_frames[row]
        else:
            frame = shrunk(image_at(row).frame) if series.video else image_at(row).frame
        if series.stream.kind is Kind.DEPTH:
            levels = cv2.convertScaleAbs(frame.to_ndarray(), alpha=1 / _DEPTH_MM_PER_LEVEL)
            whole = cv2.cvtColor(levels, cv2.COLOR_GRAY2BGR)
        else:
            whole = reformatter.reformat(frame, format="bgr24", threads=1).to_ndarray()
        yield np.asarray(cv2.resize(whole, size, interpolation=cv2.INTER_AREA), np.uint8)
