"""Whether two signals are the same joints, which column is which, and which signal moves first."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rigsync.timing.estimate import SEARCH_S
from rigsync.timing.sampling import Flags, Times, Values

_POINTS = 1500
_HELD_NS = 100_000_000  # Samples further apart than this are targets that hold, not a path.
_LAGS_S = np.linspace(-SEARCH_S, SEARCH_S, 41)
_MIN_LAG_S = 0.008  # A relay takes less, and a motor more.
# What may stay unexplained of two columns' variance: as they are, and after scale and offset.
_SAME_VALUES, _SAME_SHAPE = 0.2, 0.05


@dataclass(frozen=True)
class Track:
    """Rising times, and a row of finite values for each. `names` are None if they are not known."""

    times_ns: Times
    values: Values
    names: tuple[str, ...] | None = None

    @cached_property
    def moves(self) -> Flags:
        """Flag each column that shows more than an encoder's noise."""
        spans = np.ptp(self.values, axis=0)
        if len(self.values) < 20:
            return np.asarray(spans > 0)
        noise = np.median(np.abs(np.diff(self.values[:: len(self.values) // 20_000 + 1], 2, 0)), 0)
        return np.asarray(spans > np.maximum(10 * noise, 1e-3 * spans.max() + 1e-9))

    def at(self, times_ns: Times) -> Values:
        """Return its values at these times: interpolated, but held across 100 ms or more.

        Before its first time and after its last, the values at that end are given.
        """
        later = np.searchsorted(self.times_ns, times_ns, "right")
        before, after = np.maximum(later - 1, 0), np.minimum(later, len(self.times_ns) - 1)
        width_ns = self.times_ns[after] - self.times_ns[before]
        share = (times_ns - self.times_ns[before]) / np.maximum(width_ns, 1)
        share = np.where((width_ns > 0) & (width_ns < _HELD_NS), share, 0)[:, None]
        return np.asarray(self.values[before] * (1 - share) + self.values[after] * share)

    def integral(self) -> Track:
        """Return the running integral of the values over seconds. A gap counts as at most 0.1 s."""
        seconds = np.minimum(np.diff(self.times_ns, prepend=self.times_ns[0]), _HELD_NS) / 1e9
        return Track(self.times_ns, np.cumsum(self.values * seconds[:, None], axis=0), self.names)


@dataclass(frozen=True)
class Likeness:
    """`columns` maps those of the first track to those of the second, by name or by motion.

    `lag_s` is how much later the second moves, and 0 unless that is clear. With `is_alike` they
    make the same motion, and with `has_same_values` in the same units and from the same zero.
    """

    columns: dict[int, int]
    lag_s: float = 0.0
    is_alike: bool = False
    has_same_values: bool = False
    misfit: float = np.inf


def likeness(first: Track, second: Track) -> Likeness:
    """Find which columns of two tracks move alike, and by how much the first leads the second.

    If they share any names, columns are paired by name alone. If they do not overlap in time, or
    fewer than half of the moving columns match, `is_alike` is false and the lag is 0.
    """
    named = np.array([[a == b for b in second.names or ()] for a in first.names or ()], bool)
    by_name = {a: b for a, b in np.argwhere(named).tolist()}  # noqa: C416
    start_ns, stop_ns = max(first.times_ns[0], second.times_ns[0]), second.times_ns[-1]
    if len(first.times_ns) > 2 and np.median(np.diff(first.times_ns)) < _HELD_NS:
        stop_ns = min(stop_ns, first.times_ns[-1])
    both_move = first.moves[:, None] & second.moves & (named if by_name else True)
    if stop_ns <= start_ns or not both_move.any():
        return Likeness(by_name)
    times_ns = start_ns + np.linspace(0, stop_ns - start_ns, _POINTS).astype(np.int64)
    later = second.at(times_ns)

    def misfits(lag_s: float) -> Values:
        wanted_ns = times_ns - round(lag_s * 1e9)
        rows = (wanted_ns >= start_ns) & (wanted_ns <= stop_ns)
        if rows.mean() < 0.5:
            return np.ones((2, *both_move.shape))
        return np.where(both_move, _misfits(first.at(wanted_ns[rows]), later[rows]), 1.0)

    coarse = np.array([misfits(lag_s) for lag_s in _LAGS_S])
    needed = (min(both_move.any(axis=0).sum(), both_move.any(axis=1).sum()) + 1) // 2
    for measure, limit in enumerate((_SAME_VALUES, _SAME_SHAPE)):
        rough = int(np.minimum(coarse[:, measure].min(axis=2), limit).sum(axis=1).argmin())
        pairs = _cheapest_pairs(coarse[rough, measure], limit)
        if len(pairs) < needed:
            continue
        cells = list(pairs), list(pairs.values())
        lags_s = _LAGS_S[rough] + np.linspace(-0.024, 0.024, 25)
        misfit, lag_s = min((misfits(s)[measure][cells].mean(), s) for s in lags_s)
        is_clear = (
            abs(lag_s) >= _MIN_LAG_S and misfits(0)[measure][cells].mean() > 1.05 * misfit + 1e-9
        )
        columns = by_name or _completed(pairs, first, second, measure == 0)
        return Likeness(
            columns, float(lag_s) if is_clear else 0.0, True, measure == 0, misfit + measure
        )
    return Likeness(by_name, misfit=2 + float(coarse[:, 0][:, both_move].mean(axis=1).min()))


def _misfits(first: Values, second: Values) -> Values:
    """Return how badly each pair of columns agrees, as (2, first's columns, second's columns).

    The two are the share of variance that is unexplained as they are, and after a linear fit.
    """
    a, b = first - first.mean(axis=0), second - second.mean(axis=0)
    own, variances, shared = a.var(axis=0)[:, None], b.var(axis=0), a.T @ b / len(a)
    apart = (first.mean(axis=0)[:, None] - second.mean(axis=0)) ** 2
    as_they_are = (own + variances - 2 * shared + apart + 1e-30) / (own + variances + 1e-30)
    return np.array([as_they_are, 1 - shared**2 / (own * variances + 1e-30)])


def _cheapest_pairs(costs: Values, limit: float) -> dict[int, int]:
    """Pair rows with columns, each once, cheapest first, and return each row's column.

    Only costs under `limit` are paired. In a tie, those in the same place go first.
    """
    rows, columns = np.indices(costs.shape)
    pairs: dict[int, int] = {}
    for cell in np.argsort(costs + 1e-6 * np.abs(rows - columns), axis=None).tolist():
        row, column = divmod(cell, costs.shape[1])
        if costs[row, column] < limit and row not in pairs and column not in pairs.values():
            pairs[row] = column
    return pairs


def _completed(
    pairs: dict[int, int], first: Track, second: Track, same_values: bool
) -> dict[int, int]:
    """Return `pairs`, from the first track's columns to the second's, with more that it infers.

    If several pairs all have one shift in place, every column takes it. Otherwise, with
    `same_values`, still columns that stand at the same value are paired. A last column left on each
    side is paired too.
    """
    widths = first.values.shape[1], second.values.shape[1]
    shifts = {column - row for row, column in pairs.items()}
    if (
        len(pairs) > 1
        and len(shifts) == 1
        and 0 <= (shift := shifts.pop()) <= widths[1] - widths[0]
    ):
        return {row: row + shift for row in range(widths[0])}
    if same_values:
        apart = np.abs(np.median(first.values, 0)[:, None] - np.median(second.values, 0))
        apart[list(pairs)] = apart[:, list(pairs.values())] = np.inf
        is_near = (apart < 0.02) & ~first.moves[:, None] & ~second.moves
        is_only = is_near & (is_near.sum(axis=0) == 1) & (is_near.sum(axis=1) == 1)[:, None]
        pairs = pairs | {a: b for a, b in np.argwhere(is_only).tolist()}  # noqa: C416
    rows, columns = set(range(widths[0])) - set(pairs), set(range(widths[1])) - set(pairs.values())
    return pairs | {rows.pop(): columns.pop()} if len(rows) == len(columns) == 1 else pairs
