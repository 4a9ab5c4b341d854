"""Fit a delay to the corners that were tracked in an episode's images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from rigsync.timing.estimate import SEARCH_S, Doubt, Floats, jackknife_error, student_factor
from rigsync.timing.latency_evidence import GRID_MS, Evidence, lowest_near, vertex
from rigsync.timing.latency_model import Corners
from rigsync.timing.traces import Trace, Tracks, joined

_MIN_WINDOW_FRAMES = 10
_MIN_PATH_FRAMES = 80  # A shorter stretch of a sine wave fits some joint at some delay.
_MAX_PATH_FRAMES = 160  # The work grows with their cube.
_SEARCH_WINDOWS = 10  # More would only slow the search for the rough delay.
_MAX_ARMS = 2  # That are fitted after the search. A camera seldom sees more.
_MAX_LONE_JOINTS = 14  # That are each tried alone, at the cost of a search each.
_REACH_S = 0.1  # The span of delays that refining covers.
# The least that the joints must gain over the mere passing of time, in cost for one step of one
# coordinate. They only spare work: it is the pool that tells a true delay from a chance fit.
_MIN_CORNER_GAIN = 0.04
_MIN_PATH_GAIN = 0.15
_CORNER_UNIT = 0.08  # One unit of `Evidence.costs`, in the same terms.
_PATH_ERROR_FACTOR = 3.0  # Paths are too few for a jackknife, and the likelihood is too hopeful.


def by_corners(trace: Trace) -> Evidence:
    """Estimate a camera's delay as that at which the joints best explain its tracked corners.

    Every corner is fitted, through short windows. The result has a `doubt` if no window has enough
    frames, or if the joints explain too little.
    """
    # At an episode's ends the far delays lack a few joints, which only counts against them.
    windows = _windows(trace, 0, 0)
    if not windows:
        return Evidence(doubt=Doubt.SCANT)
    some = [corners for corners, _ in windows[:: math.ceil(len(windows) / _SEARCH_WINDOWS)]]
    arms = _arms_in_view(some, trace.joints.arms)
    tables = [np.minimum(corners.search(GRID_MS / 1e3, arms).min(axis=0), 0) for corners in some]
    costs = np.mean([table.mean(axis=1) for table in tables], axis=0)
    if -costs.min() < _MIN_CORNER_GAIN:
        return Evidence(doubt=Doubt.UNSEEN)
    return _refine_corners(trace, arms, costs, GRID_MS[costs.argmin()] / 1e3)


def by_paths(trace: Trace) -> Evidence:
    """Estimate a camera's delay from the path of its median corner through long windows.

    The path is fitted to a whole arm or to one of its joints. Within a short window, smooth motion
    at any delay is a mixture of the same joints. The result has a `doubt` if no path is long
    enough, or if the joints explain too little.
    """
    trace = replace(trace, tracks=joined(trace.tracks, _MAX_PATH_FRAMES))
    windows = [corners for corners, _ in _windows(trace, -SEARCH_S, SEARCH_S, _MIN_PATH_FRAMES)[:2]]
    if not windows:
        return Evidence(doubt=Doubt.SCANT)

    def cost(arm: list[int], delay_s: float) -> float:
        return float(np.mean([c.search(np.array([delay_s]), [arm]).min() for c in windows]))

    joints = sorted({joint for arm in trace.joints.arms for joint in arm})
    arms = trace.joints.arms + [[joint] for joint in joints[:_MAX_LONE_JOINTS]]
    curves = np.mean([c.search(GRID_MS[::2] / 1e3, arms).min(axis=2) for c in windows], axis=0)
    fits = []
    for number in np.argsort(curves.min(axis=1))[:3]:
        floor = lowest_near(partial(cost, arms[number]), GRID_MS[2 * curves[number].argmin()] / 1e3)
        fits.append((*floor, number))
    lowest, delay_s, number = min(fits)
    if -lowest < _MIN_PATH_GAIN:
        return Evidence(doubt=Doubt.UNSEEN)
    costs = np.interp(GRID_MS, GRID_MS[::2], np.minimum(curves[number], 0))
    costs[np.abs(GRID_MS / 1e3 - delay_s).argmin()] = lowest
    fit = _refine_corners(trace, [arms[number]], costs, delay_s)
    return replace(fit, error_ms=fit.error_ms * _PATH_ERROR_FACTOR)


def _refine_corners(trace: Trace, arms: list[list[int]], costs: Floats, delay_s: float) -> Evidence:
    """Close in on the best delay from `delay_s` by parabolic steps, and fit the rolling shutter.

    `costs` are those that the search found over `GRID_MS`, and only go into the result. If the
    steps do not converge, the result has the doubt `UNSEEN`.
    """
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
    """Return the best delay of (windows, delays) costs, and its standard error.

    Both are in spacings of the delays, and the first counts from the middle one.
    """
    total = costs.sum(axis=0)
    move, curvature = vertex(total)
    # The scatter of a few windows can be small by chance. The likelihood cannot.
    error = math.sqrt(2 / curvature)
    if len(costs) > 2:
        error = max(error, jackknife_error(np.array([vertex(total - own)[0] for own in costs])))
        # Where a few windows outweigh the rest, the jackknife has fewer degrees of freedom.
        weights = np.array([vertex(own)[1] for own in costs])
        effective = weights.sum() ** 2 / (weights**2).sum()
        error *= student_factor(max(effective - 1, 2)) / student_factor(len(costs) - 1)
    return move, error


def _windows(
    trace: Trace, earliest_s: float, latest_s: float, min_frames: int = _MIN_WINDOW_FRAMES
) -> list[tuple[Corners, Tracks]]:
    """Model each window of tracks, on the frames that have joints at all of these delays.

    Return each model with its tracks. A window with under `min_frames` such frames is left out.
    """
    is_known = trace.known(earliest_s, latest_s)
    times_s = trace.times_s
    windows = []
    for tracks in trace.tracks:
        rows = is_known[tracks.frames]
        if rows.sum() >= min_frames:
            corners = Corners(trace.joints, times_s[tracks.frames[rows]], tracks.places[rows])
            windows.append((corners, tracks))
    return windows


def _arms_in_view(windows: Sequence[Corners], arms: list[list[int]]) -> list[list[int]]:
    """Pick the one or two arms that together explain the corners best, on a coarse grid of delays.

    An arm is a list of joint columns. If there are at most two, all are returned untested.
    """
    if len(arms) <= _MAX_ARMS:
        return arms
    costs = np.concatenate([c.search(GRID_MS[::4] / 1e3, arms) for c in windows], axis=2)
    costs = np.minimum(costs, 0)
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
