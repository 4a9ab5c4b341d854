"""What one episode says of a delay, and the steps that every way of fitting one shares."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rigsync.timing.estimate import SEARCH_S, Doubt, Floats, student_factor

GRID_MS = np.linspace(-SEARCH_S, SEARCH_S, 41) * 1e3  # The delays of `Evidence.costs`.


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


def mean_of(fits: Sequence[Evidence], trusts: Sequence[float]) -> Evidence:
    """Average the delays of fits to the same motion, which together are no surer than the surest.

    Each weighs by its entry in `trusts` over its variance, and one with under a sixth of the best
    weight is ignored. All fields but the delay and its error are those of the weightiest fit.
    """
    errors_ms = np.array([fit.error_ms for fit in fits])
    votes = trusts / (errors_ms * [student_factor(max(fit.parts - 1, 2)) for fit in fits]) ** 2
    best = fits[int(votes.argmax())]
    votes[votes < votes.max() / 6] = 0  # One that is far less sure adds more bias than it helps.
    delays_ms = np.array([fit.delay_ms for fit in fits])
    delay_ms = float(np.average(delays_ms, weights=votes))
    scatter_ms = math.sqrt(np.average((delays_ms - delay_ms) ** 2, weights=votes))
    error_ms = max(float(errors_ms[votes > 0].min()), scatter_ms)
    return replace(best, delay_ms=delay_ms, error_ms=error_ms)


def lowest_near(cost: Callable[[float], float], at_s: float) -> tuple[float, float]:
    """Return (cost, delay in s) at the lowest cost that is found within 45 ms of `at_s`.

    The search halves its steps, since the dip is sharp.
    """
    lowest = cost(at_s), at_s
    for reach_s in 0.024, 0.012, 0.006, 0.003:
        lowest = min(lowest, *((cost(s), s) for s in (lowest[1] - reach_s, lowest[1] + reach_s)))
    return lowest


def vertex(costs: Floats) -> tuple[float, float]:
    """Find the parabolic minimum of evenly spaced costs.

    This returns its place in spacings from the middle, and the curvature there.
    """
    at = int(np.clip(costs.argmin(), 1, len(costs) - 2))
    curvature = max(costs[at - 1] - 2 * costs[at] + costs[at + 1], 1e-9)
    move = np.clip((costs[at - 1] - costs[at + 1]) / 2 / curvature, -3, 3)
    return float(at - len(costs) // 2 + move), float(curvature)
