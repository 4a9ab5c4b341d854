"""A measured delay with its 95% interval, or the reason why the data cannot tell."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

SEARCH_S = 0.5  # Delays are looked for this far on either side of zero.
BLOCKS = 12  # A jackknife leaves out one of this many stretches of time in turn.


class Doubt(Enum):
    """Why the data cannot tell."""

    STILL = "the arm is still"
    SCANT = "the motion is too short or too scant"
    UNSEEN = "it does not follow the joints, as if the arm were out of view"
    PERIODIC = "other delays fit as well: the motion is too periodic, or barely in view"
    FAR = f"it is not within {SEARCH_S * 1e3:g} ms of the joints"
    VAGUE = "the motion tells it too vaguely to improve on the stamps"
    EARLY = "the motion would put its exposures after their messages arrived"
    NO_EVENT = "it shares no sudden event with the lead: record a flash or a clap"
    NOT_FOLLOWING = "the joint does not follow its command"
    NO_SAMPLES = "no episode has samples of both it and the reference"
    UNREADABLE = "its images cannot be decoded"
    NO_REFERENCE = "the reference itself cannot be timed"
    NO_JOINTS = "there are no joints, pose or IMU to time it against"
    UNMEASURED = "it has not been measured"
    DISAGREE = "the episodes disagree"


@dataclass(frozen=True)
class Estimate:
    """A delay and the half-width of its 95% interval, or else a `doubt`."""

    latency_ms: float | None = None
    uncertainty_ms: float | None = None
    doubt: Doubt | None = None

    @property
    def reason(self) -> str | None:
        """Say why the estimate cannot be trusted, or return None if it can."""
        return self.doubt.value if self.doubt else None

    def moved(self, by_ms: float) -> Estimate:
        """Return a copy with `by_ms` added to its latency, or itself if it has no latency."""
        if self.latency_ms is None:
            return self
        return Estimate(round(self.latency_ms + by_ms, 2), self.uncertainty_ms)

    def limit_ms(self, allowed_ms: float) -> float:
        """Return how far another figure may lie from this one before it counts as wrong.

        That is `allowed_ms` or three times its uncertainty, whichever is larger.
        """
        return max(allowed_ms, 3 * (self.uncertainty_ms or 0))

    @classmethod
    def within(cls, delay_ms: float, half_width_ms: float, widest_ms: float) -> Estimate:
        """Make an estimate from a delay and the half-width of its interval, rounded to 0.01 ms.

        If the half-width is NaN or over `widest_ms`, it has no latency, and the doubt `SCANT`.
        """
        if not half_width_ms <= widest_ms:
            return cls(doubt=Doubt.SCANT)
        delay_ms = round(float(delay_ms), 2) + 0.0  # Adding zero turns -0.0 into 0.0.
        return cls(delay_ms, math.ceil(half_width_ms * 100) / 100)

    @classmethod
    def of(cls, delay_s: float, standard_error_s: float, widest_ms: float) -> Estimate:
        """Make an estimate in ms, with its 95% interval, from a delay and its standard error in s.

        The error is taken to come from `BLOCKS` parts of the data. If the interval's half-width is
        over `widest_ms`, the estimate has no latency, and the doubt `SCANT`.
        """
        half_width_ms = student_factor(BLOCKS - 1) * standard_error_s * 1e3
        return cls.within(delay_s * 1e3, half_width_ms, widest_ms)


def student_factor(degrees_of_freedom: float) -> float:
    """Approximate Student's t for a 95% interval: its half-width, in standard errors.

    It is within 2% from 2 degrees of freedom on.
    """
    return 1.96 + 2.4 / degrees_of_freedom + 4.6 / degrees_of_freedom**2


def jackknife_error(left_out: Floats) -> float:
    """Return the standard error from the estimates with each block left out in turn."""
    return math.sqrt((len(left_out) - 1) * float(left_out.var()))
