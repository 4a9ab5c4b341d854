"""Delays between two signals of one shape: a command and its motion, or a flash in two cameras."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rigsync.timing.estimate import BLOCKS, SEARCH_S, Doubt, Estimate, Floats, jackknife_error
from rigsync.timing.sampling import Times

_TICK_S = 0.002
_REACH = round(SEARCH_S / _TICK_S)
_CHANGE = 50  # Ticks over which a speed is taken.
_STREAMING_S = 0.1  # Commands closer than this sample a moving target; others are held.
_WIDEST_MS = 100.0


@dataclass(frozen=True)
class Signal:
    times_ns: Times
    values: Floats


def command_lag(pairs: Sequence[tuple[Signal, Signal]], is_velocity: bool = False) -> Estimate:
    """Estimate the time from sending a target to the joint being there, by correlating speeds.

    Each of `pairs` is a (command, joint position), and all give one estimate. With `is_velocity`
    the commands are velocities. If nothing moves, the joint does not follow, or no delay within
    0.5 s stands out, the estimate has a `doubt` and no latency.
    """
    speeds = []
    for command, joint in pairs:
        joint_s, sent_s = ((s.times_ns - joint.times_ns[0]) / 1e9 for s in (joint, command))
        ticks_s = np.arange(max(sent_s[0], 0), joint_s[-1], _TICK_S)
        last = np.searchsorted(sent_s, ticks_s, "right") - 1
        streaming = np.diff(sent_s, append=np.inf)[last] < _STREAMING_S
        target = np.interp(ticks_s, sent_s, command.values)
        target = np.where(streaming, target, command.values[last])
        target = np.cumsum(target) if is_velocity else target
        reached = np.interp(ticks_s, joint_s, joint.values)
        speeds.append([path[_CHANGE:] - path[:-_CHANGE] for path in (target, reached)])
    sums = _sums(speeds)
    if sums is None:
        return Estimate(doubt=Doubt.STILL)
    match = _correlation(sums.sum(axis=0))
    if match.max() < 0.5:
        return Estimate(doubt=Doubt.NOT_FOLLOWING)
    if _is_ambiguous(match, 0.95):
        return Estimate(doubt=Doubt.PERIODIC)
    left_out = np.array([_peak_s(_correlation(sums.sum(axis=0) - block)) for block in sums])
    return Estimate.of(_peak_s(match), max(jackknife_error(left_out), _TICK_S / 4), _WIDEST_MS)


def event_offset(pairs: Sequence[tuple[Signal, Signal]]) -> Estimate:
    """Estimate how much later a second camera stamps sudden events, such as a flash, than a first.

    Each of `pairs` has the two cameras of one recording. A signal has one value fewer than times:
    how much the image changed between two frames. If they share no event, or no offset within 0.5 s
    stands out, the estimate has a `doubt` and no latency.
    """
    bursts, periods_s = [], np.zeros(2)
    for pair in pairs:
        times_s = [(signal.times_ns - pair[0].times_ns[0]) / 1e9 for signal in pair]
        ticks_s = np.arange(max(t[0] for t in times_s), min(t[-1] for t in times_s), _TICK_S)
        periods_s = np.maximum(periods_s, [np.median(np.diff(t)) for t in times_s])
        frames = [np.searchsorted(t, ticks_s, "right") - 1 for t in times_s]
        both = zip(pair, frames, strict=True)
        bursts.append([np.pad(_sudden(s.values)[rows], _REACH) for s, rows in both])
    sums = _sums(bursts)
    match = np.zeros(1) if sums is None else _correlation(sums.sum(axis=0))
    if sums is None or match.max() < 0.4:
        return Estimate(doubt=Doubt.NO_EVENT)
    if _is_ambiguous(match, 0.8):
        return Estimate(doubt=Doubt.PERIODIC)
    # An event lies anywhere between two frames, and that error falls only with their number.
    shares = sums[:, 0, match.argmax()]
    events = shares.sum() ** 2 / (shares**2).sum()
    peak = np.flatnonzero(match > match.max() / 2)
    peak = peak[np.abs(peak - match.argmax()) * _TICK_S <= periods_s.max()]
    offset_s = (np.average(peak, weights=match[peak] - match.max() / 2) - _REACH) * _TICK_S
    return Estimate.of(offset_s, math.sqrt((periods_s**2).sum() / 12 / events), _WIDEST_MS)


def _sudden(levels: Floats) -> Floats:
    """Return the part of each change that towers over the usual and over the frames soon after."""
    after = np.median(sliding_window_view(np.pad(levels, (0, 5), "edge")[1:], 5), axis=1)
    sudden = levels - after
    return np.where((levels > 3 * after + 0.5) & (sudden > 3 * np.median(levels)), sudden, 0.0)


def _sums(pairs: Sequence[Sequence[Floats]]) -> Floats | None:
    """Return the sums from which pairs of signals are correlated, as (blocks of time, 3, lags).

    The three are of the product, and of each signal's square. Pairs of about a second or less are
    skipped. Return None if none is left, or if the first or the second signals are zero throughout.
    """
    pairs = [pair for pair in pairs if len(pair[0]) > 2 * _REACH + BLOCKS]
    total = sum(len(first) - 2 * _REACH for first, _ in pairs)
    sums, done = np.zeros((BLOCKS, 3, 2 * _REACH + 1)), 0
    for first, second in pairs:
        count = len(first) - 2 * _REACH
        blocks = (done + np.arange(count)) * BLOCKS // total
        for block in np.unique(blocks):
            start, end = np.searchsorted(blocks, [block, block + 1])
            early, late = first[start + _REACH : end + _REACH], second[start : end + 2 * _REACH]
            sums[block, 0] += np.correlate(late, early)
            sums[block, 1] += early @ early
            sums[block, 2] += np.correlate(late**2, np.ones(len(early)))
        done += count
    return sums if (sums[:, 1:].sum(axis=0) > 0).any(axis=1).all() else None


def _correlation(sums: Floats) -> Floats:
    """Return the correlation from the sum of products and the two sums of squares."""
    return np.asarray(sums[0] / np.sqrt(np.maximum(sums[1] * sums[2], 1e-300)))


def _peak_s(match: Floats) -> float:
    """Return the lag in seconds at which a correlation peaks, between its samples."""
    at = int(np.clip(match.argmax(), 1, len(match) - 2))
    before, top, after = match[at - 1 : at + 2]
    between = (after - before) / 2 / max(2 * top - before - after, 1e-12)
    return float(at - _REACH + np.clip(between, -1, 1)) * _TICK_S


def _is_ambiguous(match: Floats, share: float) -> bool:
    """Tell whether the lags that match nearly best lie apart, or run off the end of the search."""
    near = np.flatnonzero(match >= share * match.max())
    return bool(near[0] == 0 or near[-1] == len(match) - 1 or (np.diff(near) > 1).any())
