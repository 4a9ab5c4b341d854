"""Checks on what cameras show, from a few numbers an image."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import google_crc32c
import numpy as np

from rigsync.bags.images.image import Image
from rigsync.quality.finding import Evidence, Finding, Severity, seconds, stretches
from rigsync.spec.checks import Thresholds
from rigsync.spec.errors import DataError
from rigsync.timing.align import runs
from rigsync.timing.sampling import Flags, Times, Values

_DARK, _BRIGHT = 12, 250
_BLANK_SHARE = 0.85
# A hand or the gripper may cover a lens for a moment.
_BLANK_REJECT_S = 0.9
_STILL_FROZEN_S = 1.0
_CODEC_LEVELS, _LEAP_LEVELS = 4, 20
_MIN_BLOCK_SIDE = 6
_MAX_REPEATED_SHARE = 0.3
_CAMERA = "Check the camera, its cable and its exposure."


class ImageLog:
    """What one camera's images looked like, by index in its series."""

    def __init__(self, limits: Thresholds, is_depth: bool, is_video: bool = False) -> None:
        """Start an empty log of what one camera's decoded images showed."""
        self._range_mm = np.multiply(limits.depth_range_m, 1000) if is_depth else None
        self.seen: dict[int, tuple[Any, ...]] = {}
        self.errors: dict[int, DataError] = {}
        # Of a video, how much the block that changed most differs from the image before.
        self.changes: dict[int, float] = {}
        self._is_video, self._last = is_video, (-2, np.empty(0))

    def add(self, index: int, image: Image) -> None:
        """Note the checksum, size and shares of dark and bright pixels of the image at this index.

        For depth, the share that is out of range is noted instead. For a video, so is the change
        from the image before, if that was the last one added.
        """
        frame = image.preview()
        step = max(1, frame.width // 40)
        if self._range_mm is not None:
            pixels: Any = frame.to_ndarray()
            low, high = self._range_mm
            some = pixels[::step, ::step]
            shares: tuple[Any, ...] = 1 - np.mean((some >= low) & (some <= high)), 0.0
        else:
            is_planar = frame.format.name.startswith("yuv") and frame.format.is_planar
            plane = (frame if is_planar else frame.reformat(format="gray", threads=1)).planes[0]
            rows = np.frombuffer(memoryview(plane), np.uint8).reshape(frame.height, -1)
            pixels = rows[:, : frame.width]
            some = pixels[::step, ::step]
            limited = is_planar and not image.jpeg
            dark, bright = (16 + _DARK * 0.86, 16 + _BRIGHT * 0.86) if limited else (_DARK, _BRIGHT)
            shares = tuple(np.count_nonzero(f) / f.size for f in (some <= dark, some >= bright))
        if self._is_video and index != self._last[0]:
            side, sparse = max(step // 2, _MIN_BLOCK_SIDE), pixels[::2, ::2]
            blocks = np.add.reduceat(sparse, range(0, len(sparse), side), dtype=np.int32)
            blocks = np.add.reduceat(blocks, range(0, sparse.shape[1], side), axis=1) / side**2
            if (index - 1, blocks.shape) == (self._last[0], self._last[1].shape):
                self.changes[index] = np.abs(blocks - self._last[1]).max()
            self._last = index, blocks
        # Cameras may put a counter in a JPEG's header, so only its scan is compared.
        jpeg = image.jpeg
        content = jpeg[jpeg.find(b"\xff\xda") :] if jpeg else pixels.tobytes()
        self.seen[index] = google_crc32c.value(content), *shares, *image.size


def cut_short(episode: Evidence) -> Iterator[Finding]:
    """Find images whose data is cut short. They count as lost frames, so they are notes."""
    for name, samples in episode.samples.items():
        bad = ~samples.present.any(axis=1) & episode.inside(name, samples.stamps_ns)
        for rows, span in stretches(bad, samples.stamps_ns, join_s=1):
            what = "the number of images that are cut short is"
            measured = bad[rows].sum(), 0, ""
            yield episode.finding("undecodable", "note", name, span, measured, what, _CAMERA)


def image_findings(episode: Evidence, name: str, log: ImageLog) -> Iterator[Finding]:
    """Find a camera's damaged, resized, blank, repeated and frozen images, among those in `log`."""
    series = episode.series[name]
    events_ns = series.stamps_ns - series.stream.latency_ns
    measured: tuple[float, float, str]
    broken = np.isin(np.arange(len(events_ns)), list(log.errors))
    for rows, span in stretches(broken, events_ns, join_s=1):
        error = log.errors[rows.start]
        what = f"{error.cause}; the number of such images is"
        measured = broken[rows].sum(), 0, ""
        yield episode.finding("undecodable", "reject", name, span, measured, what, error.remedy)
    if not log.seen:
        return
    indices = sorted(log.seen)
    times_ns = events_ns[indices]
    content, dark, bright, *size = np.array([log.seen[index] for index in indices]).T
    resized = (np.transpose(size) != np.transpose(size)[0]).any(axis=1)
    for rows, span in stretches(resized, times_ns):
        what, measured = "the number of images of another size is", (resized[rows].sum(), 0, "")
        remedy = "Keep a camera's settings fixed while recording."
        yield episode.finding("size_change", "reject", name, span, measured, what, remedy)

    blanks = [("black", dark, _BLANK_SHARE), ("saturated", bright, _BLANK_SHARE)]
    if series.stream.kind == "depth":
        blanks = [("depth_range", dark, 1 - episode.limits.min_depth_share)]
    for check, shares, limit in blanks:
        for rows, span in stretches(shares > limit, times_ns, join_s=0.2):
            fatal = seconds(span) >= _BLANK_REJECT_S and check != "depth_range"
            severity: Severity = "reject" if fatal else "review"
            what = f"the share of pixels that are {check.replace('depth_range', 'out of range')} is"
            measured = 100 * shares[rows].max(), 100 * limit, "%"
            yield episode.finding(check, severity, name, span, measured, what, _CAMERA)

    changes = np.array([log.changes.get(index, np.nan) for index in indices[1:]])
    is_same = (np.diff(content) == 0) | _held(episode, times_ns[1:], changes)
    yield from _repeated(episode, name, times_ns[1:], is_same)
    yield from _frozen(episode, name, times_ns, is_same)


def _frozen(episode: Evidence, name: str, times_ns: Times, is_same: Flags) -> Iterator[Finding]:
    """Find stretches in which a camera's image stays the same, worse if the robot moves."""
    limit_s, steps_ns = episode.limits.max_frozen_s, episode.alignment.steps_ns
    for rows, (_, last_ns) in stretches(is_same, times_ns[1:]):
        span = int(times_ns[rows.start]), last_ns
        during = (steps_ns >= span[0]) & (steps_ns <= span[1])
        # A sensor's noise never repeats, but a codec's or a simulator's still scene does.
        moving_s = (_moving_at(episode, steps_ns) & during).sum() / episode.rig.fps
        fatal = moving_s >= limit_s and rows.stop - rows.start > 2
        if seconds(span) >= (limit_s if fatal else max(limit_s, _STILL_FROZEN_S)):
            can_stand = episode.is_moving is not None and (
                episode.is_dataset or episode.series[name].video
            )
            severity: Severity = "reject" if fatal else "note" if can_stand else "review"
            what, measured = "the image stays the same for", (seconds(span), limit_s, "s")
            yield episode.finding("frozen", severity, name, span, measured, what, _CAMERA)


def _held(episode: Evidence, times_ns: Times, changes: Values) -> Flags:
    """Flag the video frames that repeat the one before, though the codec changed them a little.

    Such frames stand still while the robot moves, and then the image leaps. `changes` has each
    frame's difference from the one before, in levels of 255, or NaN where that is unknown.
    """
    is_held, padded = np.zeros(len(changes), bool), np.pad(changes, 1, constant_values=np.nan)
    is_moving = _moving_at(episode, times_ns)
    for first, end in runs(changes < _CODEC_LEVELS):
        before, after = padded[first], padded[end + 1]
        is_sudden = before > _LEAP_LEVELS / 2 and (after > _LEAP_LEVELS or end == len(changes))
        is_held[first:end] = is_sudden and is_moving[first:end].mean() > 0.8
    return is_held


def _moving_at(episode: Evidence, times_ns: Times) -> Flags:
    """Tell for each time whether the robot was moving. Without joints it never was."""
    if episode.is_moving is None or not len(episode.is_moving):
        return np.zeros(len(times_ns), bool)
    return episode.is_moving[np.searchsorted(episode.alignment.steps_ns[:-1], times_ns)]


def _repeated(episode: Evidence, name: str, times_ns: Times, is_same: Flags) -> Iterator[Finding]:
    """Yield at most one finding, if a camera often repeats a frame too briefly to count as frozen.

    `is_same` flags the frames that equal the one before. Only repeats while the robot moves count.
    If reading has already taken the repeats out, the finding is a note of the camera's true rate.
    """
    series = episode.series[name]
    if series.repeats:
        stored_hz = series.stream.rate_hz or episode.rig.fps
        message = (
            f"it delivers about {stored_hz * (1 - series.repeats.share):.0f} new frames a second, "
            f"and is stored at {stored_hz:.3g}"
        )
        remedy = "Each frame is timed by its first appearance. `sync.skew_ms` tells its age."
        yield Finding(
            check="repeated", severity="note", stream=name, message=message, remedy=remedy
        )
        return
    is_brief = np.zeros(len(is_same), bool)
    for rows, span in stretches(is_same, times_ns):
        is_brief[rows] = seconds(span) < episode.limits.max_frozen_s and rows.stop - rows.start < 4
    is_moving = _moving_at(episode, times_ns)
    count, limit = (is_brief & is_moving).sum(), episode.limits.max_loss_share
    if count > max(2, limit * is_moving.sum()):
        share = count / is_moving.sum()
        is_mendable = share > _MAX_REPEATED_SHARE and not episode.is_dataset
        severity: Severity = "review" if is_mendable else "note"
        measured = 100 * share, 100 * limit, "%"
        what = "the share of images that repeat the one before is"
        remedy = "The camera is slower than what records it: raise its rate, or lower 'fps'."
        yield episode.finding("repeated", severity, name, None, measured, what, remedy)
