"""Time a log against the camera that moves with it.

Their speeds give the offset roughly, however far apart the clocks are. The latency method, which
times a robot's cameras against its joints, then gives it exactly at both ends of the take.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np
from av.video.reformatter import VideoReformatter

from rigsync.bags.images.pixels import SMALL_WIDTH
from rigsync.bags.videos.activity import activity_of
from rigsync.bags.videos.clip import Clip
from rigsync.bags.videos.log import Log, LogStream
from rigsync.timing.clock_fit import (
    MAX_DRIFT,
    ClockFit,
    Coincidence,
    NoTieError,
    Span,
    fit_clock,
    overlap,
)
from rigsync.timing.estimate import Estimate, Floats
from rigsync.timing.image_motion import watch
from rigsync.timing.inertial import rough_poses
from rigsync.timing.latency import episode_evidence
from rigsync.timing.latency_pool import estimate_of
from rigsync.timing.rotations import without_flips
from rigsync.timing.shared_motion import Curve, fit_by_motion, motion_peak
from rigsync.timing.traces import Joints, Trace

_SPEED_STEP_S = 1 / 30  # About a frame, so that a speed is as smooth as the camera's.
_WINDOW_S = 30.0  # At each end. That much motion fixes a latency to a few milliseconds.
_FRAME_STEP_S, _TRACK_FRAMES = 1 / 15, 30  # As for a robot's cameras.
_MIN_FRAMES = 20
_MAX_CORRECTION_S = 0.1  # The speeds are never further off, so a larger result is another dip.


def fit_log(clip: Clip, log: Log) -> tuple[ClockFit, bool]:
    """Fit the clock of a motion log to that of the camera which moves with it.

    Return the fit, and whether it comes from the precise method that explains the images by the
    logged poses. False means that it comes from correlating their speeds alone.

    Raises:
        NoTieError: If the camera does not show the motion in the log.
    """
    seen, peaks, reasons = activity_of(clip).speed, [], ["has nothing in common"]
    for speed in _speeds(log):
        try:
            peaks.append((motion_peak(seen, speed), speed))
        except NoTieError as error:
            reasons.append(str(error))
    if not peaks:
        raise NoTieError(reasons[-1])
    peak, speed = max(peaks, key=lambda pair: pair[0].correlation)
    rough = None
    with contextlib.suppress(NoTieError):
        rough = fit_by_motion(seen, speed)
    guess = rough or ClockFit(peak.offset_s)
    span = overlap(seen.span, speed.span, peak.offset_s)
    events, errors_s = [], []
    for window in _windows(span):
        estimate, middle_s = _latency(clip, log, guess, window), sum(window) / 2
        if estimate.latency_ms is None or estimate.uncertainty_ms is None:
            continue
        if abs(estimate.latency_ms) / 1e3 < _MAX_CORRECTION_S + MAX_DRIFT * (span[1] - span[0]):
            logged_s = float(guess.to_device(middle_s)) - estimate.latency_ms / 1e3
            events.append(Coincidence(middle_s, logged_s - middle_s))
            errors_s.append(estimate.uncertainty_ms / 1e3 / 1.96)
    exact = fit_clock(events, errors_s, span) if events else None
    if exact and not (rough and rough.uncertainty_s < exact.uncertainty_s):
        return exact, True
    if rough is None:
        raise NoTieError("fits only a part of the take")
    return rough, False


def _windows(span: Span) -> list[Span]:
    """Return the whole span if it is at most 60 s long, or else its first and its last 30 s."""
    if span[1] - span[0] <= 2 * _WINDOW_S:
        return [span]
    return [(span[0], span[0] + _WINDOW_S), (span[1] - _WINDOW_S, span[1])]


def _usable(stream: LogStream) -> tuple[Floats, Floats]:
    """Return a stream's finite samples, one for each time, with no quaternion flipped."""
    rows = np.flatnonzero(np.isfinite(stream.values).all(axis=1))
    rows = rows[np.unique(stream.times_s[rows], return_index=True)[1]]
    values = stream.values[rows]
    if values.shape[1] == 7:
        values[:, 3:] = without_flips(values[:, 3:])
    return stream.times_s[rows], values


def _places(log: Log) -> Iterator[tuple[Floats, Floats]]:
    """Yield the times and values of each of a log's streams, the most useful for timing first.

    An IMU's readings are integrated into rough poses.
    """
    for reading in "pose", "imu", "gyro", "position", "accel", "width":
        if reading in log.streams:
            times_s, values = _usable(log.streams[reading])
            if reading in ("imu", "gyro", "accel"):
                # An IMU's columns are the gyroscope's three and then the accelerometer's three.
                padding = {"imu": (0, 0), "gyro": (0, 3), "accel": (3, 0)}[reading]
                values = rough_poses(times_s, np.pad(values, [(0, 0), padding]))
            yield times_s, values


def _speeds(log: Log) -> Iterator[Curve]:
    """Yield each speed that the image could follow: of a shift, of a turn, and of both.

    Each stream of the log gives its own, scaled to a mean of 1. A part that never moves gives none.
    """
    for times_s, values in _places(log):
        ticks_s = np.arange(times_s[0], times_s[-1], _SPEED_STEP_S / 3)
        places = np.column_stack([np.interp(ticks_s, times_s, column) for column in values.T])
        steps = places[3:] - places[:-3]
        # An IMU's last column is the time, whose even steps the mean takes out.
        steps[:, 6:] -= steps[:, 6:].mean(axis=0) if len(steps) else 0
        speeds = [np.linalg.norm(part, axis=1) for part in (steps[:, :3], steps[:, 3:])]
        speeds = [speed / speed.mean() for speed in speeds if speed.sum() > 1e-6]
        if len(speeds) == 2:
            speeds.append(np.hypot(speeds[0], speeds[1]))
        yield from (Curve((ticks_s[3:] + ticks_s[:-3]) / 2, speed) for speed in speeds)


def _latency(clip: Clip, log: Log, guess: ClockFit, window: Span) -> Estimate:
    """Measure how much later the camera shows the motion than the log does under `guess`.

    `window` is on the camera's clock. With under 20 frames or log rows in it, the estimate has
    neither a latency nor a `doubt`.
    """
    logged_s, values = next(_places(log))
    times_s = guess.to_reference(logged_s)
    is_inside = (times_s >= window[0]) & (times_s <= window[1])
    first, end = np.searchsorted(clip.times_s, window).tolist()
    rows = list(range(first, end, max(1, round(_FRAME_STEP_S * clip.rate_hz))))
    if min(len(rows), is_inside.sum()) < _MIN_FRAMES:
        return Estimate()
    joints = Joints(np.rint(times_s[is_inside] * 1e9).astype(np.int64), values[is_inside])
    frame_at, shrink = clip.frames(), VideoReformatter().reformat
    example = frame_at(first)
    width = min(example.width, SMALL_WIDTH)
    size = width, max(round(example.height * width / example.width), 1)
    frames = (
        shrink(frame_at(row), *size, "bgr24", interpolation="AREA", threads=1) for row in rows
    )
    images = (np.array(frame.to_ndarray(), np.uint8) for frame in frames)
    levels, tracks = watch(images, len(rows), _TRACK_FRAMES)
    stamps_ns = np.rint(clip.times_s[rows] * 1e9).astype(np.int64)
    return estimate_of([episode_evidence(Trace(stamps_ns, levels, joints, tracks))])
