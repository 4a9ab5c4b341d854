"""Find the samples that only repeat the one before, because their source is slower than its loop.

Rest repeats itself too, so a repeat counts only between two moments of clear motion, and only where
that happens throughout.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rigsync.timing.sampling import Flags, Times, Values

# Fewer cases than these are accidents, and no property of the source.
_MIN_CASES, _MIN_SHARE = 6, 0.1
# A value or a frame that stands for longer is frozen, which the checks report. It allows 4 Hz.
_MAX_REPEAT_S = 0.26
# An encoder that moves by more counts than this in one step would not stand still in the next.
_MIN_STEP_COUNTS = 3
# In 8-bit levels, RMS. Encoding a frame again as a keyframe changed it by up to 0.7 in AV1.
_CODEC_LEVELS, _MOVING_LEVELS = 1.5, 1.0
# A repeat changes by at most this share of the changes on either side.
_REPEAT_SHARE = 0.4


class RepeatedFrames(NamedTuple):
    """A flag for each frame, and the share of repeats among the frames that show motion."""

    flags: Flags
    share: float


def could_be_stale(change_count: int, sample_count: int) -> bool:
    """Tell whether a joint both changes and repeats often enough to have stale readings."""
    return _MIN_CASES < change_count < (1 - _MIN_SHARE / 2) * sample_count


def stale_readings(stamps_ns: Times, values: Values) -> Flags:
    """Flag the samples of one joint that were published again without being read again.

    Such a sample briefly repeats the value before it. None is flagged unless that happens often in
    the midst of clear motion, since rest repeats itself too.
    """
    flags = np.zeros(len(values), bool)
    changed = np.flatnonzero(values[1:] != values[:-1]) + 1
    if not could_be_stale(len(changed), len(values)):
        return flags
    steps = values[changed] - values[changed - 1]
    # For each value but the first and last: for how many samples and seconds it stands.
    lengths, stands_s = np.diff(changed), np.diff(stamps_ns[changed]) / 1e9
    is_clear = np.abs(steps) > _MIN_STEP_COUNTS * np.abs(steps).min()
    is_in_motion = is_clear[:-1] & is_clear[1:] & (steps[:-1] * steps[1:] > 0)
    is_stall = is_in_motion & (lengths > 1) & (stands_s <= _MAX_REPEAT_S)
    if is_stall.sum() < max(_MIN_CASES, _MIN_SHARE * is_in_motion.sum()):
        return flags
    is_brief = lengths <= np.quantile(lengths[is_stall], 0.95, method="higher")
    flags[changed[0] : changed[-1]] = np.repeat(is_brief, lengths)
    flags[changed] = False
    return flags


def repeated_frames(changes: Values, rate_hz: float, is_lossy: bool) -> RepeatedFrames | None:
    """Flag the frames that repeat the one before, and give their share of the frames in motion.

    Return None if the camera keeps up: there are under six repeats, or under a tenth of those
    frames.

    `changes` lead from each frame to the next, in 8-bit levels. With `is_lossy` they come from a
    video, whose codec neither repeats a frame exactly nor keeps every slight change.
    """
    most_levels, least_levels = (_CODEC_LEVELS, _MOVING_LEVELS) if is_lossy else (0.0, 0.0)
    longest = max(1, int(_MAX_REPEAT_S * rate_hz) - 1)
    is_repeat = np.zeros(len(changes), bool)
    for length in range(1, min(longest, len(changes) - 2) + 1):
        windows = sliding_window_view(changes, length + 2)
        inner, outer = windows[:, 1:-1].max(axis=1), np.minimum(windows[:, 0], windows[:, -1])
        is_run = (inner <= most_levels) & (outer > least_levels) & (inner < _REPEAT_SHARE * outer)
        for offset in range(1, length + 1):
            is_repeat[np.flatnonzero(is_run) + offset] = True
    in_motion = (is_repeat | (changes > least_levels)).sum()
    if is_repeat.sum() < max(_MIN_CASES, _MIN_SHARE * in_motion):
        return None
    # A repeat shows only between two clear changes, so only frames that lie so can be counted.
    is_clear = (changes > least_levels) & ~is_repeat
    new_frames = (is_clear[:-1] & (is_clear | is_repeat)[1:]).sum()
    share = is_repeat.sum() / (is_repeat.sum() + new_frames)
    return RepeatedFrames(np.append(False, is_repeat), float(share))
