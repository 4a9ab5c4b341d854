"""A sensor's latency: the delay at which what it saw is the smoothest function of the joints."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from rigsync.timing.estimate import SEARCH_S, Estimate, Floats, jackknife_error
from rigsync.timing.latency_model import COMBINATIONS, Fit, principal_features
from rigsync.timing.sampling import Times

STEP_S = 0.1  # Sensors are looked at this often: hands and arms move little faster.
WIDEST_MS = 50.0
MIN_STEPS = 24
_SEARCH_STEPS, _REFINE_STEPS = 220, 620  # In one fit, whose work grows with their cube.
_LONGEST_GAP_S = 0.35
_GRID_S = np.linspace(-SEARCH_S, SEARCH_S, 21)
_REACH_S = 0.1  # How far refining may go from the best point of the grid.
# Smoothness in standard deviations of the joints, and how much less each later joint matters.
_SHAPES = tuple(itertools.product((1.0, 1.6, 3.0, 6.0, 15.0), (0.65, 1.0)))
_USUAL_SHAPE = (3.0, 0.8)
_TIME_SCALES_S = (0.15, 0.3, 0.6)
_RISE = 12.0  # In cost, from the best delay to the next one that the jackknife tries.
_MIN_GAIN = 0.35  # In cost a step and combination, of the joints over the mere passing of time.
# Likewise, of a delay well away from the best. On a loop that the arm repeats, any delay fits and
# only the prior prefers one: made-up loops lose 0.1 at most, and real footage 0.19 or more.
_MIN_LOSS = 0.17


class Joints:
    """The joints of one recording at their event times. `ranks` count from each arm's base."""

    def __init__(self, events_ns: Times, values: Floats, ranks: Sequence[int] = ()) -> None:
        self.origin_ns = int(events_ns[0])
        self.times_s = (events_ns - self.origin_ns) / 1e9
        self.values = values
        self.ranks = np.array(ranks or range(values.shape[1]))

    def at(self, times_s: Floats) -> Floats:
        """Cubic, since straight lines would favour the delays at which samples coincide."""
        last = len(self.times_s) - 1
        left = np.clip(np.searchsorted(self.times_s, times_s) - 1, 0, last - 1)
        rows = np.clip(left + np.arange(-1, 3)[:, None], 0, last)
        t, q = self.times_s[rows][..., None], self.values[rows]
        u = np.clip((times_s[:, None] - t[1]) / (t[2] - t[1]), 0, 1)
        rise = q[2] - q[1]
        first, second = (q[2:] - q[:2]) / (t[2:] - t[:2]) * (t[2] - t[1]) - rise
        return np.asarray(q[1] + u * rise + u * (1 - u) * ((1 - u) * first - u * second))

    def cover(self, starts_s: Floats, ends_s: Floats) -> NDArray[np.bool_]:
        """Which of these spans have samples throughout."""
        gaps = np.diff(self.times_s, prepend=-np.inf, append=np.inf) > _LONGEST_GAP_S
        count = np.concatenate([[0], np.cumsum(gaps)])
        first, last = np.searchsorted(self.times_s, [starts_s, ends_s])
        return np.asarray(count[last + 1] == count[first])


@dataclass(frozen=True)
class Trace:
    """One sensor in one recording: how each of its features changed from stamp to stamp."""

    stamps_ns: Times
    changes: Floats
    joints: Joints

    @property
    def times_s(self) -> Floats:
        return (self.stamps_ns - self.joints.origin_ns) / 1e9


class _Stretch:
    """Steps that one function explains. They may come from several recordings."""

    def __init__(self, parts: list[tuple[Trace, NDArray[np.intp]]], spread: Floats) -> None:
        self._ends = [(t.joints, t.times_s[rows], t.times_s[rows + 1]) for t, rows in parts]
        self._spread, self._ranks = spread, parts[0][0].joints.ranks
        changes = np.vstack([trace.changes[rows] for trace, rows in parts])
        self.features = principal_features(changes)

    def fit(self, delay_s: float, shape: tuple[float, float]) -> Fit:
        before = np.vstack([joints.at(starts - delay_s) for joints, starts, _ in self._ends])
        after = np.vstack([joints.at(ends - delay_s) for joints, _, ends in self._ends])
        centre, scale = before.mean(axis=0), shape[1] ** self._ranks / shape[0] / self._spread
        return Fit((before - centre) * scale, (after - centre) * scale, self.features)

    def cost_without_joints(self) -> float:
        """Any motion is smooth in time, so this is the cost that the joints must beat."""
        apart = [np.column_stack(ends) + 1e3 * n for n, (_, *ends) in enumerate(self._ends)]
        times_s = np.vstack(apart)
        fits = (Fit(times_s[:, :1] / s, times_s[:, 1:] / s, self.features) for s in _TIME_SCALES_S)
        return min(fit.best()[0] for fit in fits)


def estimate_latency(traces: Sequence[Trace]) -> Estimate:
    """How much later a sensor's stamps are than the joints' events, pooled over `traces`."""
    spread = _spread(traces)
    if not np.isfinite(spread).any():
        return Estimate(reason="the arm is still")
    stretches = _stretches(traces, spread, 0.0, SEARCH_S, _SEARCH_STEPS)
    if not stretches:
        return Estimate(reason="too little of it changes while the joints are recorded")
    costs = _search(stretches) / _scored(stretches)
    best = int(costs.argmin())
    stretches = _stretches(traces, spread, _GRID_S[best], _REACH_S, _REFINE_STEPS)
    delay_s, error_s, gain = _refine(stretches, _GRID_S[best])
    if gain < _MIN_GAIN:
        return Estimate(reason="it does not follow the joints, as if the arm were out of view")
    if _has_rival(costs):
        return Estimate(reason="other delays fit as well: the motion is too periodic")
    if best in (0, len(costs) - 1):
        return Estimate(reason=f"it is not within {SEARCH_S * 1e3:g} ms of the joints")
    return Estimate.of(delay_s, error_s, WIDEST_MS)


def expected_motion(trace: Trace, delay_s: float) -> tuple[Floats, Floats]:
    """How fast the features change in each step, and how fast the joints say that they should.

    The second is a quadratic form in the joints' speeds: too stiff to hide a wrong delay.
    """
    times_s = trace.times_s
    seconds = np.diff(times_s)
    seen = np.linalg.norm(trace.changes, axis=1) / seconds
    speeds = np.diff(trace.joints.at(times_s - delay_s), axis=0) / seconds[:, None]
    speeds /= _spread([trace])
    first, second = np.triu_indices(speeds.shape[1])
    terms = np.column_stack([speeds[:, first] * speeds[:, second], np.ones(len(seen))])
    # Starts and stops show the timing, and flow is least reliable at speed: slow steps count more.
    weighted = terms / (np.linalg.norm(terms, axis=1) + 1)[:, None] ** 2
    normal = weighted.T @ terms
    ridge = 1e-4 * normal.trace() * np.eye(len(normal))
    weights = np.linalg.solve(normal + ridge, weighted.T @ seen**2)
    return seen, np.sqrt(np.maximum(terms @ weights, 0))


def _spread(traces: Sequence[Trace]) -> Floats:
    """Each joint's standard deviation; infinite for one that shows only its encoder's noise."""
    values = [trace.joints.values for trace in traces]
    moved = np.sqrt(np.mean([v.var(axis=0) for v in values], axis=0))
    noise = np.sqrt(np.mean([np.diff(v, 2, axis=0).var(axis=0) / 6 for v in values], axis=0))
    spread = np.vstack(values).std(axis=0)
    # A joint that barely turns must not count as much as the rest. The median ignores odd units.
    spread = np.maximum(spread, 0.1 * np.median(spread))
    return np.where(moved > 5 * noise + 1e-6, spread, np.inf)


def _stretches(
    traces: Sequence[Trace], spread: Floats, delay_s: float, reach_s: float, most_steps: int
) -> list[_Stretch]:
    """The steps whose joints are known at every delay within `reach_s` of `delay_s`."""
    usable = []
    for number, trace in enumerate(traces):
        starts_s, ends_s = trace.times_s[:-1] - delay_s, trace.times_s[1:] - delay_s
        known = trace.joints.cover(starts_s - reach_s, ends_s + reach_s)
        rows = np.flatnonzero(known & (ends_s - starts_s < _LONGEST_GAP_S))
        usable.append(np.column_stack([np.full(len(rows), number), rows]))
    steps = np.vstack(usable)
    if len(steps) < MIN_STEPS:
        return []
    stretches = [
        _Stretch([(traces[n], part[part[:, 0] == n, 1]) for n in np.unique(part[:, 0])], spread)
        for part in np.array_split(steps, math.ceil(len(steps) / most_steps))
    ]
    return [stretch for stretch in stretches if stretch.features.size]


def _scored(stretches: list[_Stretch]) -> int:
    return sum(stretch.features[:, :COMBINATIONS].size for stretch in stretches)


def _usual_cost(stretches: list[_Stretch], delay_s: float) -> float:
    return sum(stretch.fit(delay_s, _USUAL_SHAPE).best()[0] for stretch in stretches)


def _search(stretches: list[_Stretch]) -> Floats:
    """The cost at each delay of the grid."""
    cost = partial(_usual_cost, stretches)
    costs = np.array([cost(delay_s) for delay_s in _GRID_S])
    beside = np.pad(costs, 1, constant_values=np.inf)
    dips = np.flatnonzero((costs <= beside[:-2]) & (costs <= beside[2:]))
    # Dips are narrow, so rivals are compared at their floors and not where the grid cuts them.
    for dip in dips[np.argsort(costs[dips])][:3] if len(dips) > 1 else ():
        costs[dip] = _lowest(cost, _GRID_S[dip], 0.05, 0.002)[0]
    return costs


def _refine(stretches: list[_Stretch], start_s: float) -> tuple[float, float, float]:
    """The best delay near `start_s`, its standard error, and the gain a step over no joints."""

    def fits(delay_s: float) -> Iterator[tuple[Fit, float]]:
        for stretch, (_, noise, shape) in zip(stretches, chosen, strict=True):
            yield stretch.fit(delay_s, shape), noise

    def cost(delay_s: float) -> float:
        return sum(fit.cost(noise) for fit, noise in fits(delay_s))

    delay_s = _lowest(partial(_usual_cost, stretches), start_s, 0.05, 0.008)[1]
    chosen = [min((*s.fit(delay_s, shape).best(), shape) for shape in _SHAPES) for s in stretches]
    gain = sum(s.cost_without_joints() - c[0] for s, c in zip(stretches, chosen, strict=True))
    gain /= _scored(stretches)
    delay_s = _lowest(cost, delay_s, 0.03, 0.002)[1]

    # Delays about the best, spaced so that the cost clearly rises from one to the next.
    rise = (cost(delay_s - 0.01) + cost(delay_s + 0.01)) / 2 - cost(delay_s)
    spacing_s = float(np.clip(0.01 * math.sqrt(_RISE / max(rise, 1e-9)), 0.001, _REACH_S / 5))
    around_s = delay_s + spacing_s * np.arange(-3, 4)
    table = np.array(
        [[[f.cost(n), *f.costs_without_blocks(n)] for f, n in fits(at_s)] for at_s in around_s]
    )
    whole = table[..., 0].sum(axis=1)
    without = table[..., 1:] - table[..., :1] + whole[:, None, None]
    move, curvature = _vertex(whole)
    moves = np.array([_vertex(costs)[0] for costs in without.reshape(len(whole), -1).T])
    # The likelihood is too hopeful, but it alone sees that an exact repeat adds nothing.
    error = max(math.sqrt(2 / curvature), jackknife_error(moves)) if abs(move) < 2.5 else math.inf
    return delay_s + move * spacing_s, error * spacing_s, gain


def _lowest(
    cost: Callable[[float], float], at_s: float, reach_s: float, fine_s: float
) -> tuple[float, float]:
    """The lowest cost and its delay, by halving: the dip is too sharp for Newton's method."""
    lowest = cost(at_s), at_s
    while (reach_s := reach_s / 2) >= fine_s / 2:
        lowest = min(lowest, *((cost(s), s) for s in (lowest[1] - reach_s, lowest[1] + reach_s)))
    return lowest


def _vertex(costs: Floats) -> tuple[float, float]:
    """Where evenly spaced costs are lowest, in spacings from the middle, and the curvature."""
    at = int(np.clip(costs.argmin(), 1, len(costs) - 2))
    curvature = max(costs[at - 1] - 2 * costs[at] + costs[at + 1], 1e-9)
    move = np.clip((costs[at - 1] - costs[at + 1]) / 2 / curvature, -3, 3)
    return float(at - len(costs) // 2 + move), float(curvature)


def _has_rival(costs: Floats) -> bool:
    """Whether a delay well away from the best is nearly as good, or has a deep dip of its own."""
    best = int(costs.argmin())
    for other in np.flatnonzero(np.abs(_GRID_S - _GRID_S[best]) > 1.2 * _REACH_S):
        ridge = costs[min(best, int(other)) : max(best, int(other)) + 1].max()
        if costs[other] - costs[best] < max(_MIN_LOSS, 0.5 * (ridge - costs[best])):
            return True
    return False
