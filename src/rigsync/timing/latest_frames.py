"""When the images were exposed that a recording loop took as its camera's latest.

Where a frame comes just too late for the loop, one image is taken twice and another never. Both
show in how much each image differs from the one before, as long as something moves.

Missed frames need 20 steps a second and at least eight clear cases in the episode. Otherwise
re-timing removes only the mean age, and an image is still about a third of a frame off.
"""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rigsync.timing.estimate import Floats
from rigsync.timing.sampling import Times

MIN_RATE_HZ = 20  # Below it, an arm may really stop for a row and then hurry.
_MOVING_LEVELS = 1.0  # A codec may itself hold an image that changes by less.
# Shares of the usual change: a repeat's, a skip's, one that is clearly a skip, and their scatter.
_REPEAT, _SKIP, _CLEAR_SKIP, _SCATTER = 0.45, 1.6, 1.35, 0.2
# Negative log likelihoods: of a row that belies its looks, of a repeat or skip, of a late row.
_BELIED, _EVENT, _LATE = 5.0, 1.0, 0.25
_MIN_CLEAR_SKIPS, _MIN_CLEAR_SHARE, _MAX_ROUGHNESS = 8, 0.6, 0.12
_PHASE_ROWS = 91
_MAX_PHASE = 0.45  # In rows. Under a half, so that each step stays with one row.


def late_rows(changes: Floats) -> list[tuple[int, int]]:
    """Find where a recording loop took one image twice and missed another, as (repeat, skip) rows.

    `changes` lead from each row to the next, in 8-bit levels. The list is empty unless at least
    eight skips are clear and the motion is smooth. A camera that is slower than its loop only
    repeats, and then there are none either.
    """
    if len(changes) < 2 * _MIN_CLEAR_SKIPS:
        return []
    is_repeat = changes < _REPEAT * _around(changes, 1)[:, ::2].min(axis=1)
    is_repeat |= changes < _REPEAT / 2 * np.median(_around(changes, 2), axis=1)
    others = np.flatnonzero(~is_repeat)
    usual = np.interp(range(len(changes)), others, np.median(_around(changes[others], 3), axis=1))
    shares = (changes + 1e-3) / (usual + 1e-3)
    as_next = np.minimum((np.log(shares) / _SCATTER) ** 2 / 2, _BELIED)
    as_skip = np.minimum((np.log(np.minimum(shares / _SKIP, 1)) / _SCATTER) ** 2 / 2, 1.5 * _BELIED)
    costs = np.column_stack([np.full(len(shares), 2 * _BELIED + _EVENT), as_next, as_skip + _EVENT])
    costs[is_repeat] = _EVENT, _BELIED, 2 * _BELIED + _EVENT
    costs[np.median(_around(changes, 5), axis=1) < _MOVING_LEVELS] = _BELIED, 0, _BELIED
    lost = np.diff(_frames_behind(costs))
    repeats, skips = np.flatnonzero(lost > 0), np.flatnonzero(lost < 0)
    # A skip in the wrong place misplaces the images around it, so in doubt nothing is moved.
    clear = (shares[skips] > _CLEAR_SKIP).sum()
    is_smooth = np.median(np.abs(np.log(shares[others]))) < _MAX_ROUGHNESS
    if not is_smooth or clear < max(_MIN_CLEAR_SKIPS, _MIN_CLEAR_SHARE * len(skips)):
        return []
    return list(zip((repeats + 1).tolist(), (skips + 1).tolist(), strict=True))


def exposures_ns(stamps_ns: Times, late: list[tuple[int, int]]) -> Times:
    """Return the rows' stamps, moved by how much older than usual each image is.

    `late` has the (repeat, skip) rows from `late_rows`. A repeated image is stamped a few
    nanoseconds after its first appearance.
    """
    behind, rows = np.zeros(len(stamps_ns)), np.arange(len(stamps_ns))
    for repeat, skip in late:
        behind[repeat:] += 1
        behind[skip:] -= 1
    # The more frames come too late, the nearer the camera's phase is to the loop's.
    window = np.hanning(min(_PHASE_ROWS, len(rows)))
    phase = np.convolve(behind, window, "same") / np.convolve(rows >= 0, window, "same")
    frames = (rows - behind).astype(int)
    moves_ns = np.clip(phase, -_MAX_PHASE, _MAX_PHASE) * np.median(np.diff(stamps_ns))
    moved_ns = (stamps_ns + np.rint(moves_ns).astype(np.int64))[frames]
    # A repeat follows its image by a few nanoseconds, since stamps must rise.
    return np.asarray(moved_ns + rows - np.searchsorted(frames, frames))


def _around(values: Floats, reach: int) -> Floats:
    """Return a window of `reach` values to each side of each value, mirrored at the ends."""
    return sliding_window_view(np.pad(values, reach, "reflect"), 2 * reach + 1)


def _frames_behind(costs: Floats) -> Floats:
    """Return how many frames behind the camera each row is, from -2 to 2, and 0 at both ends.

    `costs` has a row for each change between rows: the costs of advancing 0, 1 or 2 frames. The
    cheapest course is found by Viterbi.
    """
    behind = np.arange(-2, 3)
    advance = 1 - (behind - behind[:, None])
    lateness = np.where(np.abs(advance - 1) > 1, np.inf, _LATE * behind**2)
    totals, sources = np.where(behind, np.inf, 0), []
    for row in costs[:, advance.clip(0, 2)] + lateness:
        ways = totals[:, None] + row
        totals = ways.min(axis=0)
        sources.append(ways.argmin(axis=0))
    course = [len(behind) // 2]
    for source in reversed(sources):
        course.append(source[course[-1]])
    return behind[course[::-1]].astype(float)
