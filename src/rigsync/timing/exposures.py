"""Recover a camera's steady clock from stamps that were taken on arrival.

A frame can arrive late but never early, so the grid of exposures lies just under the stamps. The
least delay remains, as part of the camera's constant latency.
"""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rigsync.timing.estimate import Floats
from rigsync.timing.sampling import Times

_MIN_FRAMES, _MAX_FRAMES = 40, 2000  # On one straight grid.
_GOOD_S = 0.0015  # Stamps that are this near their grid are left as they are.
_EARLY = 0.04  # The share of a period by which a stamp may seem early on a grid that is not exact.
_MAX_MEAN_DELAY = 0.35  # In periods. Stamps at random would give 0.5.
# A source with no steady clock wanders off any grid and back, so its delays resemble their
# neighbours. Delays in a queue hardly do.
_MAX_LIKENESS = 0.45


class _Grid(NamedTuple):
    zero_s: float
    period_s: float

    def ticks(self, times_s: Floats) -> Floats:
        """Return the number of the grid's last tick before each arrival time.

        No two frames share a tick, so a frame takes an earlier one where the next frame needs that.
        """
        latest = np.floor((times_s - self.zero_s) / self.period_s + _EARLY) - np.arange(
            len(times_s)
        )
        return np.asarray(np.minimum.accumulate(latest[::-1])[::-1] + np.arange(len(times_s)))

    def delays_s(self, times_s: Floats) -> Floats:
        """Return how far each time lies after its tick on the camera's regular grid."""
        return times_s - self.zero_s - self.ticks(times_s) * self.period_s

    def phases_s(self, times_s: Floats) -> Floats:
        """Return where each time falls in a period that starts a little before a tick."""
        return (times_s - self.zero_s + _EARLY * self.period_s) % self.period_s


def steady_stamps(stamps_ns: Times) -> Times | None:
    """Move a camera's rising arrival stamps back onto the steady grid of its exposures.

    Return None if there are under 40, if they are already steady to about 1.5 ms, or if no grid
    fits at least half of them. Stamps in a stretch that fits no grid stay as they are.
    """
    times_s = (stamps_ns - stamps_ns[0]) / 1e9
    if len(times_s) < _MIN_FRAMES or np.quantile(np.abs(np.diff(times_s, 2)), 0.8) < _GOOD_S:
        return None
    pieces = _pieces(times_s, 0, len(times_s))
    # A short piece that holds two rates can seem steady, but its delays are longer than the rest.
    means_s = [grid.delays_s(times_s[first:end]).mean() for first, end, grid in pieces]
    usual_s = means_s[np.argmax([end - first for first, end, _ in pieces])] if pieces else 0
    pieces = [
        piece
        for piece, mean_s in zip(pieces, means_s, strict=True)
        if mean_s < 1.5 * usual_s + _GOOD_S or piece[1] - piece[0] > 4 * _MIN_FRAMES
    ]
    if 2 * sum(end - first for first, end, _ in pieces) < len(times_s):
        return None
    # Where the rate changes, each frame goes to the grid that leaves the least delay in all.
    edges = [[first, end] for first, end, _ in pieces]
    for number, ((_, end, left), (first, _, right)) in enumerate(pairwise(pieces)):
        if first - end < 4 * _MIN_FRAMES:
            start = end - _MIN_FRAMES // 2
            near_s = times_s[start : first + _MIN_FRAMES // 2]
            change = (
                start + 1 + np.argmin(np.cumsum(left.phases_s(near_s) - right.phases_s(near_s)))
            )
            edges[number][1] = edges[number + 1][0] = int(change)
    delays_s = np.zeros(len(times_s))
    for (first, end), (_, _, grid) in zip(edges, pieces, strict=True):
        if len(own_s := times_s[first:end]) > 1:
            delays_s[first:end] = _under(grid.ticks(own_s), own_s, grid.period_s).delays_s(own_s)
    moved_ns: Times = stamps_ns - np.rint(delays_s * 1e9).astype(np.int64)
    while (crossed := np.flatnonzero(np.diff(moved_ns) <= 0)).size:  # Where two grids meet.
        moved_ns[crossed], moved_ns[crossed + 1] = stamps_ns[crossed], stamps_ns[crossed + 1]
    return moved_ns if np.quantile(delays_s, 0.9) > _GOOD_S else None


def _pieces(times_s: Floats, first: int, end: int) -> list[tuple[int, int, _Grid]]:
    """Find the runs of `times_s[first:end]` that each fit one steady grid: (first, end, grid).

    Stretches that fit none are left out, and so is anything shorter than 40 frames.
    """
    if end - first < _MIN_FRAMES:
        return []
    if end - first <= _MAX_FRAMES and (grid := _fit(times_s[first:end])):
        return [(first, end, grid)]
    middle = (first + end) // 2
    left, right = _pieces(times_s, first, middle), _pieces(times_s, middle, end)
    if left and right:  # A longer grid is surer.
        start, stop = left[-1][0], right[0][1]
        if stop - start < min(end - first, _MAX_FRAMES) and (grid := _fit(times_s[start:stop])):
            return [*left[:-1], (start, stop, grid), *right[1:]]
    return left + right


def _fit(times_s: Floats) -> _Grid | None:
    """Fit a steady grid of exposures just before these arrival times, or else return None."""
    elapsed_s, usual_s = times_s - times_s[0], float(np.median(np.diff(times_s)))
    if elapsed_s[-1] > 4 * usual_s * len(times_s):
        return None
    # The strongest rate near the usual one, in a spectrum eight times as fine as its peaks.
    size = 1 << int(np.log2(elapsed_s[-1] / usual_s * 16 * 8) + 1)
    spectrum = np.fft.rfft(np.bincount(np.rint(elapsed_s / usual_s * 16).astype(int)), size)
    low, high = round(0.75 * size / 16), round(1.35 * size / 16)
    peak = low + int(np.argmax(np.abs(spectrum[low:high])))
    period_s = size / 16 / peak * usual_s
    # The grid lies where the phases begin to crowd, after the emptiest stretch of the period.
    phases = np.sort(elapsed_s / period_s % 1)
    doubled = np.concatenate([phases - 1, phases, phases + 1])
    after, before = (
        np.abs(np.searchsorted(doubled, phases + side) - np.searchsorted(doubled, phases))
        for side in (0.2, -0.2)
    )
    grid = _Grid(times_s[0] + (phases[np.argmax(after - 2 * before)] - 0.1) * period_s, period_s)
    for _ in range(2):
        grid = _under(grid.ticks(times_s), times_s, grid.period_s)
    delays = grid.delays_s(times_s) / grid.period_s
    parts = np.array_split(delays, len(delays) // 20)
    ranks = np.argsort(np.argsort(delays))
    is_steady = (
        max(part.mean() for part in parts) < min(_MAX_MEAN_DELAY + 0.1, 2.5 * delays.mean() + 0.02)
        and max(part.min() for part in parts) < 0.6 * delays.mean() + 0.01
        and min(part.min() for part in parts[:1] + parts[-1:]) > -0.9 * _EARLY
        and delays.mean() < _MAX_MEAN_DELAY
        and np.corrcoef(ranks[1:], ranks[:-1])[0, 1] < _MAX_LIKENESS
    )
    return grid if is_steady else None


def _under(ticks: Floats, times_s: Floats, period_s: float) -> _Grid:
    """Fit the grid that lies under the arrival times and is highest in their middle.

    `ticks` numbers each time's exposure, and the period is sought within 10% of `period_s`.

    A few may lie below it: a frame that is nearly a period late can pass for an early one.
    """
    middle, low_s, high_s = ticks.mean(), 0.9 * period_s, 1.1 * period_s
    count = 2 + len(ticks) // 60
    for _ in range(40):
        period_s = (low_s + high_s) / 2
        lowest = np.argpartition(times_s - ticks * period_s, count - 1)[:count]
        low_s, high_s = (period_s, high_s) if ticks[lowest].mean() < middle else (low_s, period_s)
    return _Grid(float(np.max((times_s - ticks * period_s)[lowest])), period_s)
