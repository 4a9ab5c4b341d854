"""A sensor's latency: the delay at which what it saw is the smoothest function of the joints."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from rigsync.timing.align import runs
from rigsync.timing.estimate import SEARCH_S, Doubt, Estimate, Floats, fused, jackknife_error
from rigsync.timing.latency_evidence import Trace, spread_of
from rigsync.timing.latency_model import Corners, Levels

WIDEST_MS = 75.0
_MIN_SAMPLES, _MIN_WINDOWS = 24, 3
_SEARCH_SAMPLES, _REFINE_SAMPLES = 160, 470  # In one fit, whose work grows with their cube.
_GRID_S = np.linspace(-SEARCH_S, SEARCH_S, 21)
_DENSE_S = 0.075
_REACH_S = 0.1  # How far refining may go from the best point of the grid.
_RISE = 12.0  # In cost, from the best delay to the next one that the jackknife tries.
# In cost a step and feature: of the joints over the mere passing of time, and of a delay well away
# from the best. On a loop that the arm repeats, any delay fits and only the prior prefers one.
_MIN_GAIN, _MIN_LOSS, _MIN_LOSS_SHARE = 0.35, 0.17, 0.15
_MIN_CORNER_GAIN, _MIN_CORNER_LOSS = 0.15, 0.08
_LEVELS_TRUST = 4  # For the same interval, the levels' error is about half that of the corners.


def estimate_latency(traces: Sequence[Trace]) -> Estimate:
    """How much later a sensor's stamps are than the joints' events, pooled over `traces`."""
    spread = spread_of([trace.joints for trace in traces])
    if not np.isfinite(spread).any():
        return Estimate(doubt=Doubt.STILL)
    by_levels = [_by_levels(each, spread) for each in _thinned(traces)]
    levels = fused(by_levels, [1] * len(by_levels))
    return fused([levels, _by_corners(traces, spread)], (_LEVELS_TRUST, 1))


def _thinned(traces: Sequence[Trace]) -> list[Sequence[Trace]]:
    """Every second sample, and from a short recording also those between.

    Neighbours share what the model misses, so two sparse fits are truer than one dense one.
    """
    count = sum(len(trace.stamps_ns) for trace in traces)
    period_s = np.median(np.concatenate([np.diff(trace.times_s) for trace in traces]))
    if period_s > _DENSE_S or count <= _SEARCH_SAMPLES:
        return [traces]
    return [
        [Trace(trace.stamps_ns[first::2], trace.levels[first::2], trace.joints) for trace in traces]
        for first in range(1 if count > _REFINE_SAMPLES else 2)
    ]


def _by_corners(traces: Sequence[Trace], spread: Floats) -> Estimate:
    windows = []
    for trace in traces:
        # At a recording's ends the far delays lack a few joints, which only counts against them.
        known, times_s = trace.known(0, 0), trace.times_s
        for first, places in trace.corners:
            if known[rows := slice(first, first + len(places))].all():
                windows.append(Corners(trace.joints, spread, times_s[rows], places))
    if len(windows) < _MIN_WINDOWS:
        return Estimate(doubt=Doubt.SCANT)
    costs = np.mean([each.search(_GRID_S) for each in windows[:: len(windows) // 16 + 1]], axis=0)
    if doubt := _doubt(costs, -costs.min() / _MIN_CORNER_GAIN, _MIN_CORNER_LOSS):
        return Estimate(doubt=doubt)
    delay_s = _GRID_S[0] + (_vertex(costs)[0] + len(costs) // 2) * (_GRID_S[1] - _GRID_S[0])
    some, error_s, spacing_s = windows[:: len(windows) // 12 + 1], math.inf, 0.016
    for _ in range(5):
        around_s = delay_s + spacing_s * np.arange(-2, 3)
        table = np.array([c for each in some if (c := each.refine(around_s)) is not None])
        if len(table) < _MIN_WINDOWS:
            return Estimate(doubt=Doubt.UNSEEN)
        move, curvature = _vertex(table.sum(axis=0))
        moves = np.array([_vertex(table.sum(axis=0) - row)[0] for row in table])
        delay_s, error_s = delay_s + move * spacing_s, jackknife_error(moves) * spacing_s
        if abs(move) < 1.5:
            if some is windows:
                # The scatter of a few windows can be small by chance. The likelihood cannot.
                error_s = max(error_s, spacing_s * math.sqrt(2 / curvature))
                return Estimate.of(delay_s, error_s, WIDEST_MS, len(table))
            some, spacing_s = windows, float(np.clip(1.5 * error_s, 0.003, 0.025))
    return Estimate(doubt=Doubt.SCANT)


def _by_levels(traces: Sequence[Trace], spread: Floats) -> Estimate:
    stretches = _stretches(traces, spread, 0.0, SEARCH_S, _SEARCH_SAMPLES)[:3]
    if not stretches:
        return Estimate(doubt=Doubt.SCANT)
    costs = _search(stretches)
    delay_s = _lowest(lambda at_s: sum(s.cost(at_s) for s in stretches), _GRID_S[costs.argmin()])
    stretches = _stretches(traces, spread, delay_s, _REACH_S, _REFINE_SAMPLES)
    gain = sum(each.tune(delay_s) for each in stretches) / sum(each.size for each in stretches)
    # The better the joints explain a picture, the more a wrong delay has to spoil that.
    if doubt := _doubt(costs, gain / _MIN_GAIN, max(_MIN_LOSS, _MIN_LOSS_SHARE * gain)):
        return Estimate(doubt=doubt)
    # Delays about the best, spaced so that the cost clearly rises from one to the next.
    spacing_s = 0.008
    for _ in range(4):
        around_s = delay_s + spacing_s * np.arange(-1, 2)
        move, curvature = _vertex(
            np.array([sum(s.cost(at_s) for s in stretches) for at_s in around_s])
        )
        delay_s += np.clip(move, -2, 2) * spacing_s
        if abs(move) < 1:
            wanted_s = np.clip(spacing_s * math.sqrt(2 * _RISE / curvature), 0.001, _REACH_S / 4)
            is_settled, spacing_s = wanted_s > spacing_s / 2, float(wanted_s)
            if is_settled:
                break
    around_s = delay_s + spacing_s * np.arange(-1, 2)
    table = np.array([[s.costs_without_blocks(at_s) for s in stretches] for at_s in around_s])
    whole = table[..., 0].sum(axis=1)
    without = table[..., 1:] - table[..., :1] + whole[:, None, None]
    move, curvature = _vertex(whole)
    moves = np.array([_vertex(costs)[0] for costs in without.reshape(len(whole), -1).T])
    # The likelihood is too hopeful, but it alone sees that an exact repeat adds nothing.
    error = max(math.sqrt(2 / curvature), jackknife_error(moves)) if abs(move) < 1.5 else math.inf
    return Estimate.of(delay_s + move * spacing_s, error * spacing_s, WIDEST_MS)


def _stretches(
    traces: Sequence[Trace], spread: Floats, delay_s: float, reach_s: float, most: int
) -> list[Levels]:
    """Of the samples whose joints are known at every delay within `reach_s` of `delay_s`."""
    found = []
    for trace in traces:
        for first, end in runs(trace.known(delay_s - reach_s, delay_s + reach_s)):
            found.append((trace.joints, trace.times_s[first:end], trace.levels[first:end]))
    if sum(len(times_s) for _, times_s, _ in found) < _MIN_SAMPLES:
        return []
    rows = np.vstack(
        [np.column_stack([[n] * len(t), range(len(t))]) for n, (_, t, _) in enumerate(found)]
    )
    stretches = []
    for part in np.array_split(rows, math.ceil(len(rows) / most)):
        own = ((found[n], part[part[:, 0] == n, 1]) for n in np.unique(part[:, 0]))
        stretches.append(Levels([(j, t[kept], v[kept]) for (j, t, v), kept in own], spread))
    return [stretch for stretch in stretches if stretch.size]


def _search(stretches: list[Levels]) -> Floats:
    """The cost at each delay of the grid, for a step of a feature."""

    def cost(delay_s: float) -> float:
        return sum(each.cost(delay_s) for each in stretches) / sum(each.size for each in stretches)

    costs = np.array([cost(delay_s) for delay_s in _GRID_S])
    beside = np.pad(costs, 1, constant_values=np.inf)
    dips = np.flatnonzero((costs <= beside[:-2]) & (costs <= beside[2:]))
    # Dips are narrow, so rivals are compared at their floors and not where the grid cuts them.
    for dip in dips[np.argsort(costs[dips])][:3] if len(dips) > 1 else ():
        costs[dip] = cost(_lowest(cost, _GRID_S[dip]))
    return costs


def _lowest(cost: Callable[[float], float], at_s: float) -> float:
    """Near a point of the grid, by halving: the dip is too sharp for Newton's method."""
    lowest = cost(at_s), at_s
    for reach_s in 0.024, 0.012, 0.006, 0.003:
        lowest = min(lowest, *((cost(s), s) for s in (lowest[1] - reach_s, lowest[1] + reach_s)))
    return lowest[1]


def _vertex(costs: Floats) -> tuple[float, float]:
    """Where evenly spaced costs are lowest, in spacings from the middle, and the curvature."""
    at = int(np.clip(costs.argmin(), 1, len(costs) - 2))
    curvature = max(costs[at - 1] - 2 * costs[at] + costs[at + 1], 1e-9)
    move = np.clip((costs[at - 1] - costs[at + 1]) / 2 / curvature, -3, 3)
    return float(at - len(costs) // 2 + move), float(curvature)


def _doubt(costs: Floats, gain: float, min_loss: float) -> Doubt | None:
    """Why the best delay of the grid is not to be trusted. `gain` is enough from 1 on."""
    best = int(costs.argmin())
    if gain < 1:
        return Doubt.UNSEEN
    # A rival is a delay well away that is nearly as good, or has a deep dip of its own.
    for other in np.flatnonzero(np.abs(_GRID_S - _GRID_S[best]) > 1.7 * _REACH_S):
        ridge = costs[min(best, int(other)) : max(best, int(other)) + 1].max()
        if costs[other] - costs[best] < max(min_loss, 0.5 * (ridge - costs[best])):
            return Doubt.PERIODIC
    return Doubt.FAR if best in (0, len(costs) - 1) else None
