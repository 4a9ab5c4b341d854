"""A measured delay with its 95% interval, or the reason why the data cannot tell."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

SEARCH_S = 0.5  # Delays are looked for this far on either side of zero.
BLOCKS = 12  # A jackknife leaves out one of this many stretches of time in turn.
_NEGLIGIBLE_MS = 3.0


class Doubt(Enum):
    """Why the data cannot tell."""

    STILL = "the arm is still"
    SCANT = "the motion is too short or too scant"
    UNSEEN = "it does not follow the joints, as if the arm were out of view"
    PERIODIC = "other delays fit as well: the motion is too periodic"
    FAR = f"it is not within {SEARCH_S * 1e3:g} ms of the joints"
    NO_EVENT = "it shares no sudden event with the lead: record a flash or a clap"
    NOT_FOLLOWING = "the joint does not follow its command"
    NO_SAMPLES = "no bag has samples of both it and the reference"
    NO_REFERENCE = "the reference itself cannot be timed"
    NO_JOINTS = "there are no joints to time it against"
    UNMEASURED = "it has not been measured"
    DISAGREE = "the bags disagree"


@dataclass(frozen=True)
class Estimate:
    """`uncertainty_ms` is the half-width of the interval. It has both numbers, or a `doubt`."""

    latency_ms: float | None = None
    uncertainty_ms: float | None = None
    doubt: Doubt | None = None

    @property
    def reason(self) -> str | None:
        return self.doubt.value if self.doubt else None

    def moved(self, by_ms: float) -> Estimate:
        if self.latency_ms is None:
            return self
        return Estimate(round(self.latency_ms + by_ms, 2), self.uncertainty_ms)

    def limit_ms(self, allowed_ms: float) -> float:
        """How far another figure may lie from this one before it counts as wrong."""
        return max(allowed_ms, 3 * (self.uncertainty_ms or 0))

    @classmethod
    def of(
        cls, delay_s: float, standard_error_s: float, widest_ms: float, parts: int = BLOCKS
    ) -> Estimate:
        """The standard error is from that many `parts` of the data."""
        student = 1.96 + 2.4 / (parts - 1) + 4.6 / (parts - 1) ** 2  # Within 2% from 3 parts on.
        half_width_ms = student * standard_error_s * 1e3
        if not half_width_ms <= widest_ms:
            return cls(doubt=Doubt.SCANT)
        delay_ms = round(float(delay_s) * 1e3, 2) + 0.0  # Adding zero turns -0.0 into 0.0.
        return cls(delay_ms, math.ceil(half_width_ms * 100) / 100)


def fused(estimates: Sequence[Estimate], trusts: Sequence[float]) -> Estimate:
    """Several estimates of one delay. Where they differ by more than they claim, it is wider.

    Each counts by its precision times its trust.
    """
    told = zip(estimates, trusts, strict=True)
    known = np.array([(e.latency_ms, e.uncertainty_ms, t) for e, t in told if not e.doubt], float)
    if not len(known):
        return next((e for e in estimates if e.doubt is not Doubt.SCANT), estimates[0])
    values_ms, weights = known[:, 0], np.maximum(known[:, 1], 0.01) ** -2
    # One that is far less sure can add more bias than it takes away noise.
    votes = weights * known[:, 2]
    mean_ms = np.average(values_ms, weights=votes * (votes > votes.max() / 6))
    scatter = math.sqrt(4 * (weights * (values_ms - mean_ms) ** 2).sum() / max(len(known) - 1, 1))
    # They saw the same motion, so together they are no surer than the surest.
    width_ms = max(known[:, 1].min(), scatter / math.sqrt(weights.sum()))
    return Estimate(round(float(mean_ms), 2) + 0.0, math.ceil(width_ms * 100) / 100)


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
