"""Tie two cameras' clocks together by the sound that both recorded.

Cross-correlating their onsets proposes offsets. Each is then tried on the waveforms: a clap by its
direct sound, and anything else by generalised cross-correlation with phase transform (GCC-PHAT).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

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
from rigsync.timing.estimate import Floats

RATE_HZ = 8000  # One sample is an eighth of the millisecond that is aimed at.
_HOP = 80  # Samples for each value of the onsets.
_HOP_S = _HOP / RATE_HZ
_BLOCK = 4096 * _HOP  # Samples that are held at once.
_QUIETEST = 1e-8  # The energy of 16-bit dither, so that digital silence has a logarithm.
_BAND_HZ = 200, 3600  # Above wind and mains hum, and below the resampler's roll-off.
_BEFORE_S, _AFTER_S = 0.1, 0.4  # The window around an onset.
_SLACK_S = 0.05  # How far the onsets may misplace an offset.
_END_S = 90.0  # Cameras are started, and the clap is made, within this time.
_PROPOSALS = 4  # From each stretch that is correlated.
_MAX_WINDOWS = 24
# Unrelated noise peaks at under 5 standard deviations among the 20,000 lags of the widest search.
_MIN_PEAK_DEVIATIONS = 7.0
_MIN_DIRECT_DEVIATIONS = 4.0  # The same among the 17 lags around a leading edge.
_EDGE_SHARE = 0.3  # Of a sound's peak, where it is taken to begin.
_EDGE_ERROR = 8  # Samples by which two microphones' leading edges may differ.
_DIRECT_SAMPLES = 96  # 12 ms, in which a clap has died away and few echoes have come.
_MIN_DIRECT_CORRELATION = 0.6  # Two unrelated bursts of noise seldom reach 0.5.
_UPSAMPLING = 4  # Half a sample's shift would hide much of a correlation.
_AROUND_PEAK = 200  # Samples on either side of a peak that show the noise beneath it.
_PATH_TOLERANCE_S = 0.02  # Sounds from different places disagree by this, which is 7 m of path.
_ERROR_S = 0.0003  # Of one window. Matroska rounds its times to a millisecond.
_MIN_CLAP_RISE = 2.3  # 10 dB, as a natural logarithm of energy.
_CLAP_SHARE = 0.7  # Of the largest rise. Two claps of one person differ by less.


@dataclass(frozen=True)
class Sound:
    """One channel at `RATE_HZ`, from time 0. `read(first, count)` gives samples within it."""

    samples: int
    read: Callable[[int, int], Floats]

    @property
    def span(self) -> Span:
        """Return the sound's start and end, in seconds from its start."""
        return 0.0, self.samples / RATE_HZ

    @cached_property
    def onsets(self) -> Floats:
        """Return, for every 10 ms, how far the log energy rises above that of the moments before.

        A fall gives 0, and so does the very start of the sound. The first use reads all of it.
        """
        energies = []
        for first in range(0, self.samples, _BLOCK):
            block = self.window(first, _BLOCK)
            energies.append(np.square(np.diff(block.reshape(-1, _HOP))).mean(axis=1))
        energy = np.concatenate(energies)[: self.samples // _HOP]
        levels = np.log(energy + np.median(energy) + _QUIETEST)
        # A codec starts with silence, and that must not pass for a clap at the start of each file.
        earlier = np.concatenate([np.full(10, np.inf), levels[5:-2]])[: len(levels) + 3]
        before = sliding_window_view(earlier, 4).max(axis=1)
        return np.asarray(np.maximum(levels - before, 0))

    def window(self, first: int, count: int) -> Floats:
        """Return `count` samples from `first` on, with silence outside the recording."""
        samples = np.zeros(count)
        start, end = max(first, 0), min(first + count, self.samples)
        if start < end:
            samples[start - first : end - first] = self.read(start, end - start)
        return samples


def claps_s(sound: Sound, span: Span) -> list[float]:
    """Return the times in seconds of the loudest sudden sounds within `span`, earliest first.

    Each rises by at least 10 dB, and nearly as much as the sharpest one. There may be none.
    """
    first, end = (max(round(time_s / _HOP_S), 0) for time_s in span)
    onsets = sound.onsets[first:end]
    is_clap = onsets >= max(_MIN_CLAP_RISE, _CLAP_SHARE * onsets.max(initial=0))
    times_s = (first + np.flatnonzero(is_clap)) * _HOP_S
    return list(map(float, times_s[np.diff(times_s, prepend=-np.inf) > _BEFORE_S]))


def fit_by_sound(reference: Sound, device: Sound) -> ClockFit:
    """Fit a device's clock to the reference's, from the sound that both recorded.

    The offset and the drift come from a shared clap or other sound near each end. One shared sound
    alone gives no drift. The uncertainty also covers how far the other shared sounds lie off the
    fit.

    Raises:
        NoTieError: If they share too little sound, or it fits at several offsets or only in part.
    """
    reach_s = _SLACK_S + MAX_DRIFT * min(reference.span[1], device.span[1])
    by_place = {}  # Two proposals may lead to the same coincidence.
    for offset_s in _proposals(reference, device, reach_s):
        for event in _coincidences(reference, device, offset_s, reach_s):
            by_place[round(event.time_s / _AFTER_S), round(event.offset_s / _SLACK_S)] = event
    if not by_place:
        raise NoTieError("has nothing in common")
    heard, spans = list(by_place.values()), (reference.span, device.span)
    events = one_pairing(heard, _PATH_TOLERANCE_S, *spans)
    span = overlap(*spans, events[0].offset_s)
    ours_s, theirs_s = _unexplained_claps_s(reference, device, events, span)
    for our_s, their_s in product(ours_s, theirs_s):
        if (lag_s := _direct_lag_s(reference, device, our_s, their_s)) is not None:
            heard.append(Coincidence(our_s, lag_s, max(event.strength for event in events)))
    events = one_pairing(heard, _PATH_TOLERANCE_S, *spans)
    # The claps of two takes can be alike, so one alone counts only if nothing speaks against it.
    is_brief = 2 * (span[1] - span[0]) < min(reference.span[1], device.span[1])
    is_doubtful = ours_s or theirs_s or is_brief or events[0].strength < _MIN_CLAP_RISE
    if len(events) == 1 and is_doubtful:
        raise NoTieError("has too little in common")
    fit = fit_clock(_ends(events), _ERROR_S, span)
    times_s, offsets_s, _ = np.array(events).T
    scatter_s = np.quantile(np.abs(times_s + offsets_s - fit.to_device(times_s)), 0.95)
    return replace(fit, uncertainty_s=max(fit.uncertainty_s, float(scatter_s)))


def _proposals(reference: Sound, device: Sound, reach_s: float) -> list[float]:
    """Return candidates for how many seconds later the device's clock shows the same sound.

    They are the peaks of the onsets' cross-correlation: over the whole take, and over each end,
    where drift has not blurred them. Peaks of one correlation lie at least twice `reach_s` apart.
    """
    ours, theirs, end = reference.onsets**2, device.onsets**2, round(_END_S / _HOP_S)
    stretches = [(0, 0, max(len(ours), len(theirs)))]
    if stretches[0][2] > end:
        stretches += [(0, 0, end), (max(len(ours) - end, 0), max(len(theirs) - end, 0), end)]
    offsets_s: list[float] = []
    for our_first, their_first, count in stretches:
        part = ours[our_first:][:count]
        scores = correlate(part, theirs[their_first:][:count])
        lags_s = (np.arange(len(scores)) + 1 - len(part) + their_first - our_first) * _HOP_S
        for _ in range(_PROPOSALS):
            lag_s = float(lags_s[scores.argmax()])
            scores[np.abs(lags_s - lag_s) < 2 * reach_s] = -np.inf
            if all(abs(lag_s - known_s) > _SLACK_S for known_s in offsets_s):
                offsets_s.append(lag_s)
    return offsets_s


def _coincidences(
    reference: Sound, device: Sound, offset_s: float, reach_s: float
) -> Iterator[Coincidence]:
    """Yield the sounds that both recorded at about this offset, each with its exact offset.

    The overlap is cut into stretches, and the waveforms are compared at the largest shared onset of
    each, within `reach_s` of `offset_s`. A stretch with no match gives nothing.
    """
    shift, reach = round(offset_s / _HOP_S), round(reach_s / _HOP_S)
    first, end = max(0, -shift), min(len(reference.onsets), len(device.onsets) - shift)
    if end <= first:
        return
    nearby = sliding_window_view(np.pad(device.onsets, reach), 2 * reach + 1)
    shared = np.minimum(
        reference.onsets[first:end], nearby[first + shift : end + shift].max(axis=1)
    )
    count = int(np.clip(len(shared) * _HOP_S, 1, _MAX_WINDOWS))
    last_s = -np.inf
    for start, stop in pairwise(np.linspace(0, len(shared), count + 1).astype(int).tolist()):
        hop = start + int(shared[start:stop].argmax())
        time_s = (first + hop) * _HOP_S
        # A window that holds the edge of a louder sound would count that sound a second time.
        around = shared[max(hop - round(_AFTER_S / _HOP_S), 0) : hop + round(_AFTER_S / _HOP_S)]
        if shared[hop] < around.max() or time_s - last_s < _AFTER_S:
            continue
        last_s = time_s
        lag_s = None
        if shared[hop] >= _MIN_CLAP_RISE:
            their_hop = first + shift + hop - reach + int(nearby[first + shift + hop].argmax())
            lag_s = _direct_lag_s(reference, device, time_s, their_hop * _HOP_S)
        if lag_s is None:
            lag_s = _phat_lag_s(reference, device, time_s, offset_s, reach_s)
        if lag_s is not None:
            yield Coincidence(time_s, lag_s, float(shared[hop]))


def _direct_lag_s(reference: Sound, device: Sound, ours_s: float, theirs_s: float) -> float | None:
    """Return the device's time minus the reference's for one clap, or None if the two are unlike.

    `ours_s` and `theirs_s` are its rough times in the reference and in the device. Only its first
    milliseconds are correlated, before most echoes.
    """
    starts, pieces = [], []
    for sound, onset_s in (reference, ours_s), (device, theirs_s):
        first = round((onset_s - _BEFORE_S) * RATE_HZ)
        starts.append(first + _arrival(sound.window(first, RATE_HZ // 4)) - _EDGE_ERROR)
        piece = np.diff(sound.window(starts[-1], _DIRECT_SAMPLES + 1))
        pieces.append(np.fft.rfft(piece / (np.linalg.norm(piece) + 1e-12), 2 * _DIRECT_SAMPLES))
    scores = _UPSAMPLING * np.fft.irfft(
        pieces[1] * pieces[0].conj(), 2 * _DIRECT_SAMPLES * _UPSAMPLING
    )
    lags = np.arange(-_EDGE_ERROR * _UPSAMPLING, _EDGE_ERROR * _UPSAMPLING + 1)
    lag = int(lags[np.abs(scores[lags]).argmax()])
    if abs(scores[lag]) < _MIN_DIRECT_CORRELATION:
        return None
    return (starts[1] - starts[0] + lag / _UPSAMPLING) / RATE_HZ


def _phat_lag_s(
    reference: Sound, device: Sound, time_s: float, offset_s: float, reach_s: float
) -> float | None:
    """Return the device's time minus the reference's for the sound at the reference's `time_s`.

    It is searched for by GCC-PHAT within `reach_s` of `offset_s`, and the direct sound is preferred
    to an echo. Return None if no peak stands out.
    """
    first, count = round((time_s - _BEFORE_S) * RATE_HZ), round((_BEFORE_S + _AFTER_S) * RATE_HZ)
    reach = round(reach_s * RATE_HZ)
    least_lag = round(offset_s * RATE_HZ) - reach
    ours = _tapered(reference.window(first, count))
    theirs = _tapered(device.window(first + least_lag, count + 2 * reach))
    size = 1 << len(theirs).bit_length()
    cross = np.fft.rfft(theirs, size) * np.fft.rfft(ours, size).conj()
    frequencies_hz = np.fft.rfftfreq(size, 1 / RATE_HZ)
    cross[(frequencies_hz < _BAND_HZ[0]) | (frequencies_hz > _BAND_HZ[1])] = 0
    # The magnitude, since microphones differ in polarity.
    scores = np.abs(np.fft.irfft(cross / np.maximum(np.abs(cross), 1e-12)))
    lag = int(scores[: 2 * reach + 1].argmax())
    around = scores.take(np.arange(lag - _AROUND_PEAK, lag + _AROUND_PEAK), mode="wrap")
    deviation = np.median(around) / 0.6745  # The median magnitude of a standard normal.
    if scores[lag] <= _MIN_PEAK_DEVIATIONS * deviation:
        return None
    # An echo can match better than the direct sound, but never arrives before it.
    direct = lag + _arrival(theirs[lag:]) - _arrival(ours)
    nearby = np.clip(np.arange(direct - _EDGE_ERROR, direct + _EDGE_ERROR + 1), 0, 2 * reach)
    if scores[nearby].max() > _MIN_DIRECT_DEVIATIONS * deviation:
        lag = int(nearby[scores[nearby].argmax()])
    return (least_lag + lag) / RATE_HZ


def _arrival(window: Floats) -> int:
    """Return the index of the leading edge of the sound in a window that starts just before it.

    Only the first `_BEFORE_S + _SLACK_S` seconds are searched.
    """
    sizes = np.abs(np.diff(window[: round((_BEFORE_S + _SLACK_S) * RATE_HZ)]))
    return int(np.argmax(sizes >= _EDGE_SHARE * sizes.max()))


def _tapered(samples: Floats) -> Floats:
    """Fade both ends of `samples` in place, and return them. Edges would match each other."""
    ramp = np.hanning(2 * _HOP)
    samples[:_HOP] *= ramp[:_HOP]
    samples[-_HOP:] *= ramp[_HOP:]
    return samples


def _ends(events: list[Coincidence]) -> list[Coincidence]:
    """Pick the first and the last clap among events in time order, for measuring the drift.

    Claps are the strongest events. If they span less than half as long as all events do, the first
    and the last of all are picked. One event alone is returned once.
    """
    loudest = max(event.strength for event in events)
    claps = [event for event in events if event.strength >= _CLAP_SHARE * loudest]
    is_wide = 2 * (claps[-1].time_s - claps[0].time_s) >= events[-1].time_s - events[0].time_s
    return sorted({claps[0], claps[-1]} if is_wide else {events[0], events[-1]})


def _unexplained_claps_s(
    reference: Sound, device: Sound, events: list[Coincidence], span: Span
) -> list[list[float]]:
    """Return two lists of claps that no event matches: the reference's and the device's.

    Each has that recording's first clap if it comes before all events, and its last if it comes
    after them, in seconds on its own clock. `span` is on the reference's clock.
    """
    unexplained = []
    for sound, shift_s in (reference, 0.0), (device, events[0].offset_s):
        claps = claps_s(sound, (span[0] + shift_s, span[1] + shift_s))
        early = [at_s for at_s in claps[:1] if at_s - shift_s < events[0].time_s - _AFTER_S]
        late = [at_s for at_s in claps[-1:] if at_s - shift_s > events[-1].time_s + _AFTER_S]
        unexplained.append(early + late)
    return unexplained
