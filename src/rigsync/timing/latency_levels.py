"""Fit a delay to an episode's levels: forces, or the broad brightness and colour of its images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rigsync.timing.estimate import BLOCKS, SEARCH_S, Doubt, Floats, jackknife_error
from rigsync.timing.latency_evidence import GRID_MS, Evidence, lowest_near, mean_of, vertex
from rigsync.timing.latency_model import Levels
from rigsync.timing.traces import Trace

_MIN_LEVEL_SAMPLES = 24
_SEARCH_SAMPLES = 160  # In one fit, whose work grows with their cube.
_REFINE_SAMPLES = 470
_DENSE_S = 0.075  # Samples that are closer in time are thinned to every second one.
_REACH_S = 0.1  # How far refining may go from the best point of the grid.
_RISE = 12.0  # In cost, from the best delay to the next one that the jackknife tries.
# One unit of `Evidence.costs`, in cost for one step of one level. The better the joints explain
# the levels, the more a wrong delay has to spoil that.
_LEVEL_UNIT = 0.17
_LEVEL_UNIT_SHARE = 0.15


def by_levels(trace: Trace, min_gain: float) -> Evidence:
    """Estimate a sensor's delay as that at which the joints best explain its levels.

    Levels are forces, or an image's broad brightness and colour. The result has a `doubt` if there
    are too few, or if the joints gain less than `min_gain` over time alone, in cost for one step.

    Of many dense samples every second one is fitted, and in a short episode also those between.
    Neighbours share what the model misses, so two sparse fits are truer than one dense one.
    """
    count = len(trace.stamps_ns)
    if np.median(np.diff(trace.times_s)) > _DENSE_S or count <= _SEARCH_SAMPLES:
        return _fit_levels(trace, min_gain)
    fits: list[Evidence] = []
    for first in range(1 if count > _REFINE_SAMPLES else 2):
        half = replace(trace, stamps_ns=trace.stamps_ns[first::2], levels=trace.levels[first::2])
        if (fit := _fit_levels(half, min_gain)).doubt:
            break
        fits.append(fit)
    return mean_of(fits, [1.0] * len(fits)) if fits else fit


def _fit_levels(trace: Trace, min_gain: float) -> Evidence:
    """Estimate a delay from all of a trace's levels, or give the `doubt` that says why not.

    This searches the grid of delays, tunes the model at the best, and refines that with a block
    jackknife for its error. The joints must gain at least `min_gain` over time alone.
    """
    stretches = _stretches(trace, 0.0, SEARCH_S, _SEARCH_SAMPLES)[:3]
    if not stretches:
        return Evidence(doubt=Doubt.SCANT if np.ptp(trace.levels, axis=0).any() else Doubt.UNSEEN)
    costs, delay_s = _search(stretches)
    if _gain(stretches, delay_s) < min_gain:  # Before tuning, which can fit some noise.
        return Evidence(doubt=Doubt.UNSEEN)
    stretches = _stretches(trace, delay_s, _REACH_S, _REFINE_SAMPLES)
    if not stretches:
        return Evidence(doubt=Doubt.FAR)
    for stretch in stretches:
        stretch.tune(delay_s)
    gain = _gain(stretches, delay_s)
    delay_s, spacing_s = _close_in(stretches, delay_s)
    around_s = delay_s + spacing_s * np.arange(-1, 2)
    table = np.array([[s.costs_without_blocks(at_s) for s in stretches] for at_s in around_s])
    whole = table[..., 0].sum(axis=1)
    without = table[..., 1:] - table[..., :1] + whole[:, None, None]
    move, curvature = vertex(whole)
    if abs(move) >= 1.5:
        return Evidence(doubt=Doubt.SCANT)
    moves = np.array([vertex(costs)[0] for costs in without.reshape(len(whole), -1).T])
    # The likelihood is too hopeful, but it alone sees that an exact repeat adds nothing.
    error = max(math.sqrt(2 / curvature), jackknife_error(moves))
    return Evidence(
        delay_ms=(delay_s + move * spacing_s) * 1e3,
        error_ms=error * spacing_s * 1e3,
        parts=BLOCKS,
        costs=tuple((costs - costs.min()) / max(_LEVEL_UNIT, _LEVEL_UNIT_SHARE * gain)),
    )


def _gain(stretches: Sequence[Levels], delay_s: float) -> float:
    """Return how much lower the cost is by the joints than by time alone, a step and a feature.

    This also sets each stretch's noise level to the one that fits best at this delay.
    """
    return sum(s.gain(delay_s) for s in stretches) / sum(s.size for s in stretches)


def _close_in(stretches: Sequence[Levels], delay_s: float) -> tuple[float, float]:
    """Return the best delay nearby, and a spacing over which the cost clearly rises from it."""
    spacing_s = 0.008
    for _ in range(4):
        around_s = delay_s + spacing_s * np.arange(-1, 2)
        costs = np.array([sum(s.cost(at_s) for s in stretches) for at_s in around_s])
        move, curvature = vertex(costs)
        delay_s += np.clip(move, -2, 2) * spacing_s
        if abs(move) < 1:
            wanted_s = np.clip(spacing_s * math.sqrt(2 * _RISE / curvature), 0.001, _REACH_S / 4)
            is_settled = wanted_s > spacing_s / 2
            spacing_s = float(wanted_s)
            if is_settled:
                break
    return delay_s, spacing_s


def _stretches(trace: Trace, delay_s: float, reach_s: float, most: int) -> list[Levels]:
    """Model the samples that have joints within `reach_s` of `delay_s`, `most` at a time.

    The list is empty if there are under 24 such samples. A stretch that never changes is left out.
    """
    rows = np.flatnonzero(trace.known(delay_s - reach_s, delay_s + reach_s))
    if len(rows) < _MIN_LEVEL_SAMPLES:
        return []
    parts = np.array_split(rows, math.ceil(len(rows) / most))
    stretches = [Levels(trace.joints, trace.times_s[part], trace.levels[part]) for part in parts]
    return [stretch for stretch in stretches if stretch.size]


def _search(stretches: Sequence[Levels]) -> tuple[Floats, float]:
    """Return the cost of one step of one feature at each delay of the grid, and the best delay."""

    def cost(delay_s: float) -> float:
        return sum(s.cost(delay_s) for s in stretches) / sum(s.size for s in stretches)

    coarse_s = GRID_MS[::2] / 1e3
    costs = np.array([cost(delay_s) for delay_s in coarse_s])
    beside = np.pad(costs, 1, constant_values=np.inf)
    dips = np.flatnonzero((costs <= beside[:-2]) & (costs <= beside[2:]))
    # Dips are narrow, so rivals are compared at their floors and not where the grid cuts them.
    floors = [lowest_near(cost, coarse_s[dip]) for dip in dips[np.argsort(costs[dips])][:3]]
    costs = np.interp(GRID_MS / 1e3, coarse_s, costs)
    for lowest, delay_s in floors:
        costs[np.abs(GRID_MS / 1e3 - delay_s).argmin()] = lowest
    return costs, min(floors)[1]
