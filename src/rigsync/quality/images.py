"""Checks on what cameras show, from a few numbers an image."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigsync.quality.finding import Evidence, Finding, Severity, seconds, stretches
from rigsync.spec.errors import DataError
from rigsync.timing.align import runs
from rigsync.timing.sampling import Flags, Times, Values

_BLANK_SHARE = 0.85
# A hand or the gripper may cover a lens for a moment.
_BLANK_REJECT_S = 0.9
_STILL_FROZEN_S = 1.0
_CODEC_LEVELS, _LEAP_LEVELS = 4, 20
_MAX_REPEATED_SHARE = 0.3
_CAMERA = "Check the camera, its cable and its exposure."


def cut_short(episode: Evidence) -> Iterator[Finding]:
    """Find images whose data is cut short. They count as lost frames, so they are notes."""
    for name, samples in episode.samples.items():
        bad = ~samples.present.any(axis=1) & episode.inside(name, samples.stamps_ns)
        for rows, span in stretches(bad, samples.stamps_ns, join_s=1):
            what = "the number of images that are cut short is"
            measured = bad[rows].sum(), 0, ""
            yield episode.finding("undecodable", "note", name, span, measured, what, _CAMERA)


def image_findings(
    episode: Evidence, name: str, facts: NDArray[Any], errors: Mapping[int, DataError]
) -> Iterator[Finding]:
    """Find a camera's damaged, resized, blank, repeated and frozen images.

    `facts` has a row of `IMAGE_FACTS` for each image of its series, and only those that were seen
    count. `errors` says why an image could not be decoded, by its index.
    """
    series = episode.series[name]
    events_ns = series.stamps_ns - series.stream.latency_ns
    measured: tuple[float, float, str]
    broken = np.isin(np.arange(len(events_ns)), list(errors))
    for rows, span in stretches(broken, events_ns, join_s=1):
        error = errors[rows.start]
        what = f"{error.cause}; the number of such images is"
        measured = broken[rows].sum(), 0, ""
        yield episode.finding("undecodable", "reject", name, span, measured, what, error.remedy)
    if not len(seen := facts[facts["is_seen"]]):
        return
    times_ns = events_ns[facts["is_seen"]]
    resized = (seen["size"] != seen["size"][0]).any(axis=1)
    for rows, span in stretches(resized, times_ns):
        what, measured = "the number of images of another size is", (resized[rows].sum(), 0, "")
        remedy = "Keep a camera's settings fixed while recording."
        yield episode.finding("size_change", "reject", name, span, measured, what, remedy)

    blanks = [("black", seen["dark"], _BLANK_SHARE), ("saturated", seen["bright"], _BLANK_SHARE)]
    if series.stream.kind == "depth":
        blanks = [("depth_range", seen["dark"], 1 - episode.limits.min_depth_share)]
    for check, shares, limit in blanks:
        for rows, span in stretches(shares > limit, times_ns, join_s=0.2):
            fatal = seconds(span) >= _BLANK_REJECT_S and check != "depth_range"
            severity: Severity = "reject" if fatal else "review"
            what = f"the share of pixels that are {check.replace('depth_range', 'out of range')} is"
            measured = 100 * shares[rows].max(), 100 * limit, "%"
            yield episode.finding(check, severity, name, span, measured, what, _CAMERA)

    is_same = (np.diff(seen["checksum"]) == 0) | _held(episode, times_ns[1:], seen["change"][1:])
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
