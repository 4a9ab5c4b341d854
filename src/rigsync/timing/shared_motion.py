"""Tie two clocks together without sound: by flashes, or by how lively both recordings are."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rigsync.timing.clock_fit import (
    MAX_DRIFT,
    ClockFit,
    Coincidence,
    NoTieError,
    Span,
    correlate,
    fit_clock,
    one_pairing,
    overlap,
)
from rigsync.timing.estimate import Floats, student_factor

_MIN_FLASH_LEVELS = 8.0  # Of 255. Auto exposure moves the mean by less from frame to frame.
_FLASH_TO_USUAL = 8.0  # A flash towers so many times over the median change of brightness.
_LONGEST_FLASH_S = 1.0
_MAX_FLASHES = 12
_TICK_S = 0.01
_TREND_S = 2.0  # Slower change says little about time, and makes unrelated signals alike.
_PROBE_S = 120.0  # Drift blurs a correlation over a longer stretch.
_MIN_OVERLAP_S = 3.0
_MIN_CORRELATION = 0.5
_RIVAL_SHARE = 0.8  # Another peak that reaches this share of the best makes both doubtful.
# By Fisher's z and Bartlett's effective sample size. Chance reaches 3 over a thousand lags.
_MIN_DEVIATIONS = 4.5
_BLOCKS, _MIN_BLOCKS, _LONGEST_BLOCK_S = 6, 4, 30.0
_BLOCK_REACH_S = 0.2
_MIN_ERROR_S = 0.005  # Two views of one motion do not peak at quite the same time.


@dataclass(frozen=True)
class Curve:
    """One number over time, in seconds on its device's own clock."""

    times_s: Floats
    values: Floats

    @property
    def span(self) -> Span:
        """Return its first and last time, in seconds."""
        return float(self.times_s[0]), float(self.times_s[-1])

    @property
    def period_s(self) -> float:
        """Return the median time between its samples, in seconds."""
        return float(np.median(np.diff(self.times_s)))


class Peak(NamedTuple):
    """The offset at which two curves correlate best, as measured around the reference's time."""

    time_s: float
    offset_s: float
    correlation: float


def fit_by_flash(reference: Curve, device: Curve) -> ClockFit:
    """Fit a clock to the flashes in two cameras' mean brightness, which is in 8-bit levels.

    Raises:
        NoTieError: If either shows no flash, or the flashes fit at several offsets.
    """
    events = [
        Coincidence(ours_s, theirs_s - ours_s)
        for ours_s in _flashes_s(reference)
        for theirs_s in _flashes_s(device)
    ]
    if not events:
        raise NoTieError("is not seen by both")
    periods_s = reference.period_s, device.period_s
    events = one_pairing(events, sum(periods_s), reference.span, device.span)
    error_s = math.hypot(*periods_s) / math.sqrt(12)  # It came anywhere between two frames.
    return fit_clock(events, error_s, overlap(reference.span, device.span, events[0].offset_s))


def motion_peak(reference: Curve, device: Curve) -> Peak:
    """Find how far the device's clock is ahead of the reference's, by correlating two speeds.

    The normalised cross-correlation covers every lag, and at most the middle 120 s of the
    reference.

    Raises:
        NoTieError: If no lag stands out from chance and from the other lags.
    """
    middle_s = sum(reference.span) / 2
    start_s = max(reference.span[0], middle_s - _PROBE_S / 2)
    ours = _on_ticks(reference, (start_s, min(reference.span[1], middle_s + _PROBE_S / 2)))
    theirs = _on_ticks(device, device.span)
    least = max(min(len(ours), len(theirs)) / 2, _MIN_OVERLAP_S / _TICK_S)
    scores, counts = _correlations(ours, theirs, least)
    best = int(scores.argmax())
    if scores[best] < _MIN_CORRELATION:
        raise NoTieError("has nothing in common")
    is_high = scores >= _RIVAL_SHARE * scores[best]
    if np.count_nonzero(np.diff(is_high, prepend=False, append=False)) > 2:
        raise NoTieError("fits at several offsets")
    independent = counts[best] / _ticks_per_independent_sample(ours, theirs)
    if math.atanh(min(scores[best], 0.999)) * math.sqrt(max(independent - 3, 0)) < _MIN_DEVIATIONS:
        raise NoTieError("is too short or too even to tell")
    offset_s = (best + 1 - len(ours)) * _TICK_S + device.span[0] - start_s
    return Peak(middle_s, offset_s, float(scores[best]))


def fit_by_motion(reference: Curve, device: Curve) -> ClockFit:
    """Fit the offset and drift of the device's clock, from where two speeds correlate best.

    The offset is measured in six blocks of the time that both recorded.

    Raises:
        NoTieError: If they share no motion, or too few blocks agree.
    """
    peak = motion_peak(reference, device)
    span = overlap(reference.span, device.span, peak.offset_s)
    length_s = min((span[1] - span[0]) / _BLOCKS, _LONGEST_BLOCK_S)
    events = []
    for start_s in np.linspace(span[0], span[1] - length_s, _BLOCKS).tolist():
        reach = round((_BLOCK_REACH_S + MAX_DRIFT * abs(start_s - peak.time_s)) / _TICK_S)
        ours = _on_ticks(reference, (start_s, start_s + length_s))
        first_s = start_s + peak.offset_s - reach * _TICK_S
        theirs = _on_ticks(device, (first_s, first_s + length_s + 2 * reach * _TICK_S))
        scores = _correlations(ours, theirs, len(ours))[0][len(ours) - 1 :][: 2 * reach + 1]
        lag = int(scores.argmax())
        if scores[lag] >= _MIN_CORRELATION and 0 < lag < 2 * reach:
            offset_s = peak.offset_s + (lag - reach) * _TICK_S
            events.append(Coincidence(start_s + length_s / 2, offset_s))
    if len(events) < _MIN_BLOCKS:
        raise NoTieError("fits only a part of the take")
    times_s, offsets_s, _ = np.array(events).T
    misses_s = times_s + offsets_s - fit_clock(events, _MIN_ERROR_S, span).to_device(times_s)
    freedom = len(events) - 2
    error_s = math.sqrt(misses_s @ misses_s / freedom) * student_factor(freedom) / 1.96
    return fit_clock(events, max(error_s, _MIN_ERROR_S * math.sqrt(len(events))), span)


def _flashes_s(brightness: Curve) -> list[float]:
    """Return when the brightness leapt up, to fall again within a second.

    These are the twelve strongest at most, in order of rising strength and not of time.
    """
    rises = np.diff(brightness.values)
    middles_s = (brightness.times_s[1:] + brightness.times_s[:-1]) / 2
    is_leap = rises > max(_MIN_FLASH_LEVELS, _FLASH_TO_USUAL * np.median(np.abs(rises)))
    flashes = []
    for row in np.flatnonzero(is_leap & ~np.append(False, is_leap[:-1])):
        end = np.searchsorted(middles_s, middles_s[row] + _LONGEST_FLASH_S)
        if rises[row:end].min() < -rises[row] / 2:
            flashes.append((rises[row], float(middles_s[row])))
    return [time_s for _, time_s in sorted(flashes)[-_MAX_FLASHES:]]


def _on_ticks(speed: Curve, span: Span) -> Floats:
    """Resample the square root of a speed every 10 ms in `span`, less its 2 s moving average."""
    margin = round(_TREND_S / 2 / _TICK_S)
    ticks_s = span[0] + np.arange(-margin, round((span[1] - span[0]) / _TICK_S) + margin) * _TICK_S
    values = np.interp(ticks_s, speed.times_s, np.sqrt(speed.values))
    trend = np.convolve(values, np.ones(2 * margin + 1) / (2 * margin + 1), "same")
    return np.asarray((values - trend)[margin:-margin])


def _correlations(ours: Floats, theirs: Floats, least_ticks: float) -> tuple[Floats, Floats]:
    """Return two signals' normalised correlation at every lag, and the samples that overlap there.

    Entry `n` is for `theirs` lagging by `n + 1 - len(ours)`. The correlation is 0 where fewer than
    `least_ticks` overlap. Raise a `NoTieError` if either signal is empty.
    """
    if not (len(ours) and len(theirs)):
        raise NoTieError("is too short or too even to tell")
    our_ones, their_ones = np.ones(len(ours)), np.ones(len(theirs))
    counts = np.rint(correlate(our_ones, their_ones))
    energy = correlate(ours**2, their_ones) * correlate(our_ones, theirs**2)
    scores = correlate(ours, theirs) / np.sqrt(np.maximum(energy, 1e-9 * energy.max() + 1e-12))
    return np.where(counts >= least_ticks, scores, 0), counts


def _ticks_per_independent_sample(ours: Floats, theirs: Floats) -> float:
    """Return how many samples of two signals count as one independent sample, at least 1.

    By Bartlett's formula, that is the sum of the product of their autocorrelations.
    """
    lags = min(len(ours), len(theirs), round(2 * _TREND_S / _TICK_S))
    first, second = (
        correlate(values, values)[len(values) - 1 :][:lags] / (values @ values)
        for values in (ours, theirs)
    )
    return max(2 * float(first @ second) - 1, 1.0)
