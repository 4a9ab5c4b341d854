"""A measured delay with its 95% interval, or the reason why the data cannot tell."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

SEARCH_S = 0.5  # Delays are looked for this far on either side of zero.
BLOCKS = 12  # A jackknife leaves out one of this many stretches of time in turn.
_STUDENT_95 = 2.2  # For BLOCKS - 1 degrees of freedom.
_NEGLIGIBLE_MS = 3.0


@dataclass(frozen=True)
class Estimate:
    """`uncertainty_ms` is the half-width of the interval. Both numbers are None, or neither."""

    latency_ms: float | None = None
    uncertainty_ms: float | None = None
    reason: str | None = None

    @classmethod
    def of(cls, delay_s: float, standard_error_s: float, widest_ms: float) -> Estimate:
        half_width_ms = _STUDENT_95 * standard_error_s * 1e3
        if not half_width_ms <= widest_ms:
            return cls(reason=f"the motion is too scant or periodic to fix it to {widest_ms:g} ms")
        delay_ms = round(float(delay_s) * 1e3, 2) + 0.0  # Adding zero turns -0.0 into 0.0.
        return cls(delay_ms, math.ceil(half_width_ms * 100) / 100)


def jackknife_error(left_out: Floats) -> float:
    """The standard error, from the estimates with each block left out in turn."""
    return math.sqrt((len(left_out) - 1) * float(left_out.var()))


def agreeing_groups(estimates: Sequence[Estimate]) -> list[list[int]]:
    """The indices of the estimates that have a number, split where they clearly disagree.

    Clearly means by one and a half times the joint interval, so that chance seldom splits a group.
    """
    known = [
        (estimate.uncertainty_ms, estimate.latency_ms, index)
        for index, estimate in enumerate(estimates)
        if estimate.latency_ms is not None and estimate.uncertainty_ms is not None
    ]
    groups: list[list[tuple[float, float, int]]] = []
    for member in sorted(known):  # The surest go first, and each group is known by its first.
        distances = [
            abs(member[1] - latency_ms) / max(1.5 * math.hypot(member[0], width_ms), _NEGLIGIBLE_MS)
            for (width_ms, latency_ms, _), *_ in groups
        ]
        if min(distances, default=math.inf) <= 1:
            groups[int(np.argmin(distances))].append(member)
        else:
            groups.append([member])
    return sorted(sorted(index for _, _, index in group) for group in groups)
