"""Tie a device's own clock to a reference, from events that both of them recorded."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rigsync.timing.estimate import Floats

# Consumer crystals are specified to 50 ppm or so, and the clocks of two devices add up.
USUAL_DRIFT = 100e-6
MAX_DRIFT = 300e-6
_Z_95 = 1.96
# A second pairing that explains this share of what the best one does makes both doubtful.
_RIVAL_SHARE = 0.75
_SAME_EVENT_S = 0.5  # A clap has died away after this long.

Span = tuple[float, float]


class NoTieError(Exception):
    """Two recordings cannot be put on one clock. The message says why."""


@dataclass(frozen=True)
class ClockFit:
    """At the reference's time `t`, the device's clock reads `offset_s + (1 + drift) * t`.

    `uncertainty_s` is the half-width of the 95% interval, at the worst time that both recorded.
    """

    offset_s: float = 0.0
    drift: float = 0.0
    uncertainty_s: float = 0.0

    def to_reference(self, device_s: ArrayLike) -> Floats:
        """Convert times on the device's clock to the reference clock, in seconds."""
        return np.asarray(np.subtract(device_s, self.offset_s) / (1 + self.drift))

    def to_device(self, reference_s: ArrayLike) -> Floats:
        """Convert times on the reference clock to the device's clock, in seconds."""
        return np.asarray(self.offset_s + np.multiply(reference_s, 1 + self.drift))

    def through(self, middle: ClockFit) -> ClockFit:
        """Chain this fit, of clock A against B, with `middle`, of B against C, to fit A against C.

        Their uncertainties are added in quadrature.
        """
        return ClockFit(
            float(self.to_device(middle.offset_s)),
            (1 + self.drift) * (1 + middle.drift) - 1,
            math.hypot(self.uncertainty_s, middle.uncertainty_s),
        )


class Coincidence(NamedTuple):
    """An event at the reference's `time_s`, which the device may have recorded `offset_s` later."""

    time_s: float
    offset_s: float
    strength: float = 1.0


def overlap(reference: Span, device: Span, offset_s: float) -> Span:
    """Return the start and end of the time in which both were recording, on the reference's clock.

    Each span is in seconds on its own clock, and the device's reads `offset_s` more. If they do not
    overlap, the end comes before the start.
    """
    return max(reference[0], device[0] - offset_s), min(reference[1], device[1] - offset_s)


def fit_clock(events: Sequence[Coincidence], error_s: ArrayLike, span: Span) -> ClockFit:
    """Fit a device clock's offset and drift to events that it and the reference both recorded.

    The fit is by weighted least squares, with a Gaussian prior of `USUAL_DRIFT` on the slope, so
    events that are too few or too close to show a drift give none. `error_s` is the standard error
    of the offsets, one for all or one for each. The uncertainty is the 95% half-width at that end
    of `span`, on the reference's clock, which lies farther from the events.
    """
    times_s, offsets_s, _ = np.array(events).T
    weights = np.ones(len(events)) / np.square(error_s)
    middle_s = np.average(times_s, weights=weights)
    mean_s = np.average(offsets_s, weights=weights)
    precision = weights @ (times_s - middle_s) ** 2 + USUAL_DRIFT**-2
    drift = weights @ ((times_s - middle_s) * (offsets_s - mean_s)) / precision
    variance = 1 / weights.sum() + np.square(np.subtract(span, middle_s)).max() / precision
    return ClockFit(float(mean_s - drift * middle_s), float(drift), _Z_95 * math.sqrt(variance))


def one_pairing(
    events: Sequence[Coincidence], tolerance_s: float, reference: Span, device: Span
) -> list[Coincidence]:
    """Pick the coincidences that agree on one clock, in the order of time.

    One clap is much like the next, so some of `events` pair the wrong two. `reference` and `device`
    are the spans of the two recordings, each on its own clock.

    Raises:
        NoTieError: If another pairing is about as good, or an end of the take contradicts it.
    """
    agreeing = _on_one_line(events, tolerance_s)
    rest = [event for event in events if event not in agreeing]
    if len(_on_one_line(rest, tolerance_s)) >= _RIVAL_SHARE * len(agreeing):
        raise NoTieError("fits at several offsets")
    first, last = agreeing[0], agreeing[-1]
    start_s, end_s = overlap(reference, device, first.offset_s)
    for event in rest:
        # Both saw something that the pairing leaves unexplained, while both were recording.
        early_s = event.time_s, event.time_s + event.offset_s - first.offset_s
        late_s = event.time_s, event.time_s + event.offset_s - last.offset_s
        is_before = start_s < min(early_s) and max(early_s) < first.time_s - _SAME_EVENT_S
        is_after = last.time_s + _SAME_EVENT_S < min(late_s) and max(late_s) < end_s
        if is_before or is_after:
            raise NoTieError("fits only a part of the take, as if a piece were missing")
    return agreeing


def _on_one_line(events: Sequence[Coincidence], tolerance_s: float) -> list[Coincidence]:
    """Return the largest set of events whose offsets lie within `tolerance_s` of one line, by time.

    The line passes through one of them, with a slope of at most `MAX_DRIFT`, as a clock could have.
    """
    if not events:
        return []
    events = sorted(events)
    times_s, offsets_s, _ = np.array(events).T
    best = np.zeros(len(events), bool)
    for time_s, offset_s, _ in events:
        apart_s, rises_s = times_s - time_s, offsets_s - offset_s
        drifts = np.unique(np.clip(rises_s / np.where(apart_s, apart_s, 1), -MAX_DRIFT, MAX_DRIFT))
        is_near = np.abs(rises_s - drifts[:, None] * apart_s) <= tolerance_s
        best = max(best, is_near[is_near.sum(axis=1).argmax()], key=np.count_nonzero)
    return [event for event, is_on_line in zip(events, best, strict=True) if is_on_line]


def correlate(reference: Floats, device: Floats) -> Floats:
    """Cross-correlate by FFT. Entry `n` is for the device lagging by `n + 1 - len(reference)`."""
    count = len(reference) + len(device) - 1
    size = 1 << count.bit_length()
    return np.fft.irfft(np.fft.rfft(reference[::-1], size) * np.fft.rfft(device, size))[:count]
