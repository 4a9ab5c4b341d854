"""What one episode says of a sensor's latency.

The latency is the delay at which what the sensor saw is the smoothest function of the joints. A
short episode seldom fixes it, so the result is evidence, which `latency_pool` combines.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rigsync.timing.estimate import BLOCKS, SEARCH_S, Doubt, Floats, jackknife_error, student_factor
from rigsync.timing.latency_evidence import Trace, Tracks
from rigsync.timing.latency_model import Corners, Levels

GRID_MS = np.linspace(-SEARCH_S, SEARCH_S, 41) * 1e3  # The delays of `Evidence.costs`.

_MIN_WINDOW_FRAMES = 10
_SEARCH_WINDOWS = 10  # More would only slow the search for the rough delay.
_MAX_ARMS = 2  # That are fitted after the search. A camera seldom sees more.
_MIN_LEVEL_SAMPLES = 24
_SEARCH_SAMPLES = 160  # In one fit of the levels, whose work grows with their cube.
_REFINE_SAMPLES = 470
_DENSE_S = 0.075  # Levels that are closer in time are thinned to every second one.
_REACH_S = 0.1  # How far refining may go from the best point of the grid.
_RISE = 12.0  # In cost, from the best delay to the next one that the jackknife tries.
# The least that the joints must gain over the mere passing of time, in cost for one step of one
# feature. They only spare work: it is the pool that tells a true delay from a chance fit.
_MIN_CORNER_GAIN = 0.04
_MIN_LEVEL_GAIN = 0.3
# Levels that gain less are spoilt by moved objects and shadows, and would bias what corners say.
_CLEAN_LEVEL_GAIN = 0.6
# One unit of `Evidence.costs`, in the same terms. The better the joints explain the levels, the
# more a wrong delay has to spoil that.
_CORNER_UNIT = 0.08
_LEVEL_UNIT = 0.17
_LEVEL_UNIT_SHARE = 0.15
_LEVELS_TRUST = 4.0  # For the same standard error, the levels' error is half that of the corners.


@dataclass(frozen=True)
class Evidence:
    """One episode's own estimate of a delay, or the `doubt` that says why it has none.

    `costs` says how badly each delay of `GRID_MS` fits; one unit above the best is clearly worse.
    `error_ms` is a standard error, taken from `parts` independent parts of the episode.

    A rolling shutter exposes lower rows later. `height` is where the motion was seen, from -0.5
    at the top of the image to 0.5 at the bottom, and `readout_ms` is how much later the bottom
    seemed to be exposed than the top.
    """

    delay_ms: float = 0.0
    error_ms: float = math.inf
    parts: int = 0
    costs: tuple[float, ...] = ()
    height: float = 0.0
    readout_ms: float = 0.0
    readout_error_ms: float = math.inf
    doubt: Doubt | None = None

    def moved(self, by_ms: float) -> Evidence:
        """Return the same evidence for a delay that is `by_ms` longer."""
        costs = np.interp(GRID_MS - by_ms, GRID_MS, self.costs).tolist() if self.costs else ()
        return replace(self, delay_ms=self.delay_ms + by_ms, costs=tuple(costs))


def episode_evidence(trace: Trace) -> Evidence:
    """Estimate how much later a sensor's stamps are than the events of the joints."""
    if not trace.joints.arms:
        return Evidence(doubt=Doubt.STILL)
    trace = trace.without_repeats()
    corners = _by_corners(trace)
    levels = _by_levels(trace, _MIN_LEVEL_GAIN if corners.doubt else _CLEAN_LEVEL_GAIN)
    if levels.doubt:
        return levels if corners.doubt is Doubt.SCANT else corners
    if corners.doubt:
        return levels
    both = _mean([levels, corners], (_LEVELS_TRUST, 1.0))
    return replace(
        corners, delay_ms=both.delay_ms, error_ms=both.error_ms, parts=both.parts, costs=both.costs
    )


def _mean(fits: Sequence[Evidence], trusts: Sequence[float]) -> Evidence:
    """Average fits of the same motion, which together are no surer than the surest."""
    errors_ms = np.array([fit.error_ms for fit in fits])
    votes = trusts / (errors_ms * [student_factor(max(fit.parts - 1, 2)) for fit in fits]) ** 2
    best = fits[int(votes.argmax())]
    votes[votes < votes.max() / 6] = 0  # One that is far less sure adds more bias than it helps.
    delays_ms = np.array([fit.delay_ms for fit in fits])
    delay_ms = float(np.average(delays_ms, weights=votes))
    scatter_ms = math.sqrt(np.average((delays_ms - delay_ms) ** 2, weights=votes))
    error_ms = max(float(errors_ms[votes > 0].min()), scatter_ms)
    return replace(best, delay_ms=delay_ms, error_ms=error_ms)


def _by_corners(trace: Trace) -> Evidence:
    """Search the grid, then close in on the best delay by parabolic steps."""
    # At an episode's ends the far delays lack a few joints, which only counts against them.
    windows = _windows(trace, 0, 0)
    if not windows:
        return Evidence(doubt=Doubt.SCANT)
    some = [corners for corners, _ in windows[:: math.ceil(len(windows) / _SEARCH_WINDOWS)]]
    arms = _arms_in_view(some, trace.joints.arms)
    costs = np.mean([c.search(GRID_MS / 1e3, arms).min(axis=0).mean(axis=1) for c in some], axis=0)
    if -costs.min() < _MIN_CORNER_GAIN:
        return Evidence(doubt=Doubt.UNSEEN)
    delay_s = GRID_MS[costs.argmin()] / 1e3
    windows = _windows(trace, delay_s - _REACH_S / 2, delay_s + _REACH_S / 2)
    spacing_s = 0.012
    is_last = False
    for _ in range(5 if windows else 0):
        around_s = delay_s + spacing_s * np.arange(-2, 3)
        tables = [(corners.refine(around_s, arms), tracks.heights) for corners, tracks in windows]
        tables = [(table, heights) for table, heights in tables if table.any()]
        if not tables:
            break
        sums = np.array([table.sum(axis=1) for table, _ in tables])
        move, error = _best_delay(sums)
        delay_s += move * spacing_s
        if abs(move) < 1.5 and (is_last or error > 0.25):
            height, readout, readout_error = _rolling_shutter(tables, move)
            step_ms = spacing_s * 1e3
            return Evidence(
                delay_ms=delay_s * 1e3,
                error_ms=error * step_ms,
                parts=len(sums),
                costs=tuple((costs - costs.min()) / _CORNER_UNIT),
                height=height,
                readout_ms=readout * step_ms,
                readout_error_ms=readout_error * step_ms,
            )
        if abs(move) < 1.5:
            is_last = True
            spacing_s = max(2 * error * spacing_s, 0.004)
    return Evidence(doubt=Doubt.UNSEEN)


def _best_delay(costs: Floats) -> tuple[float, float]:
    """Return the best delay of (windows, delays) costs and its standard error, in spacings."""
    total = costs.sum(axis=0)
    move, curvature = _vertex(total)
    # The scatter of a few windows can be small by chance. The likelihood cannot.
    error = math.sqrt(2 / curvature)
    if len(costs) > 2:
        error = max(error, jackknife_error(np.array([_vertex(total - own)[0] for own in costs])))
        # Where a few windows outweigh the rest, the jackknife has fewer degrees of freedom.
        weights = np.array([_vertex(own)[1] for own in costs])
        effective = weights.sum() ** 2 / (weights**2).sum()
        error *= student_factor(max(effective - 1, 2)) / student_factor(len(costs) - 1)
    return move, error


def _windows(trace: Trace, earliest_s: float, latest_s: float) -> list[tuple[Corners, Tracks]]:
    """Model each window of tracks, on the frames that have joints at all of these delays."""
    is_known = trace.known(earliest_s, latest_s)
    times_s = trace.times_s
    windows = []
    for tracks in trace.tracks:
        rows = is_known[tracks.frames]
        if rows.sum() >= _MIN_WINDOW_FRAMES:
            corners = Corners(trace.joints, times_s[tracks.frames[rows]], tracks.places[rows])
            windows.append((corners, tracks))
    return windows


def _arms_in_view(windows: Sequence[Corners], arms: list[list[int]]) -> list[list[int]]:
    """Pick the arms that together explain the most, on a coarse grid of delays."""
    if len(arms) <= _MAX_ARMS:
        return arms
    costs = np.concatenate([c.search(GRID_MS[::4] / 1e3, arms) for c in windows], axis=2)
    first = int(costs.sum(axis=2).min(axis=1).argmin())
    second = int(np.minimum(costs, costs[first]).sum(axis=2).min(axis=1).argmin())
    return [arms[number] for number in sorted({first, second})]


def _rolling_shutter(
    tables: Sequence[tuple[Floats, Floats]], move: float
) -> tuple[float, float, float]:
    """Fit a line to the best delay of each coordinate against its height in the image.

    Each window gives its costs as (5 delays, coordinates), and their heights. The best delay is
    `move` spacings from the middle one. This returns the mean height, and how much the delay falls
    from top to bottom with its standard error, in spacings. The method is one Newton step.
    """
    at = 2 + int(np.clip(round(move), -1, 1))
    slopes = [(costs[at + 1] - costs[at - 1]) / 2 for costs, _ in tables]
    curvatures = [np.maximum(np.diff(costs, 2, axis=0)[at - 1], 0) + 1e-9 for costs, _ in tables]
    heights = [heights for _, heights in tables]
    height = float(np.average(np.concatenate(heights), weights=np.concatenate(curvatures)))
    pulls = np.zeros(len(tables))
    stiffnesses = np.zeros(len(tables))
    for window, (slope, curvature) in enumerate(zip(slopes, curvatures, strict=True)):
        offsets = heights[window] - height
        pulls[window] = (slope + curvature * (move + 2 - at)) @ offsets
        stiffnesses[window] = curvature @ offsets**2 + 1e-9
    error = math.sqrt(2 / stiffnesses.sum())
    if len(tables) > 2:
        left_out = (pulls.sum() - pulls) / (stiffnesses.sum() - stiffnesses)
        error = max(error, jackknife_error(left_out))
    return height, float(pulls.sum() / stiffnesses.sum()), error


def _by_levels(trace: Trace, min_gain: float) -> Evidence:
    """Fit every second sample, and in a short episode also those between.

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
    return _mean(fits, [1.0] * len(fits)) if fits else fit


def _fit_levels(trace: Trace, min_gain: float) -> Evidence:
    """Search the grid, tune the model at the best delay, and refine that by a block jackknife."""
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
    move, curvature = _vertex(whole)
    if abs(move) >= 1.5:
        return Evidence(doubt=Doubt.SCANT)
    moves = np.array([_vertex(costs)[0] for costs in without.reshape(len(whole), -1).T])
    # The likelihood is too hopeful, but it alone sees that an exact repeat adds nothing.
    error = max(math.sqrt(2 / curvature), jackknife_error(moves))
    return Evidence(
        delay_ms=(delay_s + move * spacing_s) * 1e3,
        error_ms=error * spacing_s * 1e3,
        parts=BLOCKS,
        costs=tuple((costs - costs.min()) / max(_LEVEL_UNIT, _LEVEL_UNIT_SHARE * gain)),
    )


def _gain(stretches: Sequence[Levels], delay_s: float) -> float:
    """Return what the joints gain over time alone, for one step of one feature."""
    return sum(s.gain(delay_s) for s in stretches) / sum(s.size for s in stretches)


def _close_in(stretches: Sequence[Levels], delay_s: float) -> tuple[float, float]:
    """Return the best delay nearby, and a spacing over which the cost clearly rises from it."""
    spacing_s = 0.008
    for _ in range(4):
        around_s = delay_s + spacing_s * np.arange(-1, 2)
        costs = np.array([sum(s.cost(at_s) for s in stretches) for at_s in around_s])
        move, curvature = _vertex(costs)
        delay_s += np.clip(move, -2, 2) * spacing_s
        if abs(move) < 1:
            wanted_s = np.clip(spacing_s * math.sqrt(2 * _RISE / curvature), 0.001, _REACH_S / 4)
            is_settled = wanted_s > spacing_s / 2
            spacing_s = float(wanted_s)
            if is_settled:
                break
    return delay_s, spacing_s


def _stretches(trace: Trace, delay_s: float, reach_s: float, most: int) -> list[Levels]:
    """Model the samples that have joints within `reach_s` of `delay_s`, `most` at a time."""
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
    floors = [_lowest(cost, coarse_s[dip]) for dip in dips[np.argsort(costs[dips])][:3]]
    costs = np.interp(GRID_MS / 1e3, coarse_s, costs)
    for lowest, delay_s in floors:
        costs[np.abs(GRID_MS / 1e3 - delay_s).argmin()] = lowest
    return costs, min(floors)[1]


def _lowest(cost: Callable[[float], float], at_s: float) -> tuple[float, float]:
    """Return the lowest cost near `at_s` and its delay, by halving, since the dip is sharp."""
    lowest = cost(at_s), at_s
    for reach_s in 0.024, 0.012, 0.006, 0.003:
        lowest = min(lowest, *((cost(s), s) for s in (lowest[1] - reach_s, lowest[1] + reach_s)))
    return lowest


def _vertex(costs: Floats) -> tuple[float, float]:
    """Find the parabolic minimum of evenly spaced costs.

    This returns its place in spacings from the middle, and the curvature there.
    """
    at = int(np.clip(costs.argmin(), 1, len(costs) - 2))
    curvature = max(costs[at - 1] - 2 * costs[at] + costs[at + 1], 1e-9)
    move = np.clip((costs[at - 1] - costs[at + 1]) / 2 / curvature, -3, 3)
    return float(at - len(costs) // 2 + move), float(curvature)
