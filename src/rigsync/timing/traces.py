"""What a latency is measured from: the joints, and what a sensor saw meanwhile."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from rigsync.timing.estimate import Floats
from rigsync.timing.sampling import Flags, Times

_LONGEST_GAP_S = 0.35  # Joints are not interpolated across a longer silence.
_LONGEST_STALE_S = 0.25  # A value that lasts longer is a joint at rest, not an old reading.
_MIN_STALE_SHARE = 0.3  # Of a joint's readings. Fewer repeats are the chance of quantisation.
_MIN_SIGNAL_TO_NOISE = 5.0  # A joint that spreads less shows only its encoder's noise.
_MIN_SPREAD_SHARE = 0.3  # Of the median joint's, so that one which barely turns counts for less.
MAX_ARM_JOINTS = 9  # A longer list of moving joints is several arms, or an arm with fingers.
_ARM_JOINTS = 7
_REPEAT_SHARE = 0.3  # Of the change around it. A codec leaves about 0.2 in a repeated frame.
_MIN_REPEAT_SHARE = 0.06  # Of the frames. Fewer are the turning points of the motion.


class Joints:
    """The joints of one episode at their event times.

    `values` is (samples, joints). `groups` lists the columns that belong together, such as those
    of one arm with its gripper. A pose can stand in for the joints.
    """

    def __init__(
        self, events_ns: Times, values: Floats, groups: Sequence[Sequence[int]] = ()
    ) -> None:
        """Hold (samples, joints) values on a time axis in seconds from the first of `events_ns`.

        A joint that is published more often than it is read is smoothed. `groups` lists the columns
        that belong together, such as those of one arm, and by default all do.
        """
        self.origin_ns = int(events_ns[0])
        self.times_s = (events_ns - self.origin_ns) / 1e9
        self.values = np.column_stack([_without_stale(self.times_s, joint) for joint in values.T])
        self._groups = [list(group) for group in groups] or [list(range(values.shape[1]))]

    def at(self, times_s: Floats) -> Floats:
        """Interpolate every joint at these times by cubic curves. The result is (times, joints).

        Times count from the first sample. Outside the samples, the values at that end are given.
        """
        return _cubic(self.times_s, self.values, times_s)

    def cover(self, starts_s: Floats, ends_s: Floats) -> Flags:
        """Tell which of these spans lie within the samples, and meet no gap of over 0.35 s."""
        gaps = np.diff(self.times_s, prepend=-np.inf, append=np.inf) > _LONGEST_GAP_S
        count = np.concatenate([[0], np.cumsum(gaps)])
        first, last = np.searchsorted(self.times_s, [starts_s, ends_s])
        return np.asarray(count[last + 1] == count[first])

    @cached_property
    def spread(self) -> Floats:
        """Return each joint's standard deviation, which is infinite for one that does not move.

        That of a moving joint is raised to at least 0.3 of the median moving joint's.
        """
        spread = self.values.std(axis=0)
        noise = np.diff(self.values, 2, axis=0).std(axis=0) / np.sqrt(6)
        moves = spread > _MIN_SIGNAL_TO_NOISE * noise + 1e-6
        if not moves.any():
            return np.full(len(spread), np.inf)
        least = _MIN_SPREAD_SHARE * np.median(spread[moves])
        return np.where(moves, np.maximum(spread, least), np.inf)

    @cached_property
    def arms(self) -> list[list[int]]:
        """Return the sets of moving joints that could each explain the motion of one point in view.

        A long group does not say where its arms begin, so it gives several that overlap.
        """
        arms = []
        for group in self._groups:
            moving = [column for column in group if np.isfinite(self.spread[column])]
            if len(moving) > MAX_ARM_JOINTS:
                count = int(np.ceil(len(moving) / _ARM_JOINTS * 2)) - 1
                firsts = np.linspace(0, len(moving) - _ARM_JOINTS, count).round().astype(int)
                arms += [moving[first : first + _ARM_JOINTS] for first in firsts]
            elif moving:
                arms.append(moving)
        return arms


@dataclass(frozen=True)
class Tracks:
    """Corners that were followed through some frames of a trace.

    `places` is (frames, coordinates) in pixels, with a column for each x or y that moved.
    `heights` has each column's place in the image, from -0.5 at the top to 0.5 at the bottom.
    `axes` is 0 for a column that is an x, and 1 for a y.
    """

    frames: NDArray[np.intp]
    places: Floats
    heights: Floats
    axes: NDArray[np.intp]


@dataclass(frozen=True)
class Trace:
    """What one sensor saw in one episode.

    `levels` is (stamps, readings): forces, or the broad brightness and colour of each frame.
    """

    stamps_ns: Times
    levels: Floats
    joints: Joints
    tracks: Sequence[Tracks] = ()

    @property
    def times_s(self) -> Floats:
        """Return the frames' stamps in seconds, on the joints' time axis."""
        return (self.stamps_ns - self.joints.origin_ns) / 1e9

    def known(self, earliest_s: float, latest_s: float) -> Flags:
        """Flag the samples for which the joints are known at every delay between these two.

        A sample at time t needs them, without a gap, from t - `latest_s` to t - `earliest_s`.
        """
        return self.joints.cover(self.times_s - latest_s, self.times_s - earliest_s)

    def without_repeats(self) -> Trace:
        """Return the trace with each frame and its repeats merged, at the mean of their stamps.

        The latency is then the mean age of all frames, which is what a constant shift can remove.
        If under 6% of the frames are repeats, the trace is returned as it is.
        """
        is_repeat = _is_lull(np.linalg.norm(np.diff(self.levels, axis=0), axis=1))
        for window in self.tracks:  # Flicker, or a clock in view, makes lulls in the levels alone.
            steps_px = np.abs(np.diff(window.places, axis=0)).mean(axis=1)
            is_repeat[window.frames[:-1]] &= _is_lull(steps_px)
        if is_repeat.mean() < _MIN_REPEAT_SHARE:
            return self
        is_new = np.concatenate([[True], ~is_repeat])
        numbers = np.cumsum(is_new) - 1
        means_ns = np.bincount(numbers, self.stamps_ns - self.stamps_ns[0]) / np.bincount(numbers)
        tracks = []
        for window in self.tracks:
            frames, rows = np.unique(numbers[window.frames], return_index=True)
            tracks.append(replace(window, frames=frames, places=window.places[rows]))
        stamps_ns = self.stamps_ns[0] + np.rint(means_ns).astype(np.int64)
        return Trace(stamps_ns, self.levels[is_new], self.joints, tracks)


def joined(tracks: Sequence[Tracks], most_frames: int) -> list[Tracks]:
    """Join consecutive windows of tracked corners into long ones, with the median corner's path.

    Each has at most `most_frames` frames. A window that joins no other is left out, and so is a
    path that does not move.
    """
    groups: list[list[Tracks]] = []
    for window in tracks:
        follows = groups and groups[-1][-1].frames[-1] == window.frames[0]
        if follows and window.frames[-1] - groups[-1][0].frames[0] < most_frames:
            groups[-1].append(window)
        else:
            groups.append([window])
    paths = []
    for group in (group for group in groups if len(group) > 1):
        steps_px = np.vstack([np.zeros((1, 2)), *map(_median_steps, group)])
        axes = np.flatnonzero(steps_px.any(axis=0))
        frames = np.unique(np.concatenate([window.frames for window in group]))
        heights = np.full(len(axes), np.mean([window.heights.mean() for window in group]))
        if len(axes):
            paths.append(Tracks(frames, steps_px.cumsum(axis=0)[:, axes], heights, axes))
    return paths


def _median_steps(window: Tracks) -> Floats:
    """Return how far the median corner moves from each frame to the next, as (steps, x and y)."""
    steps_px = np.diff(window.places, axis=0)
    medians_px = np.zeros((len(steps_px), 2))
    for axis in np.unique(window.axes):
        medians_px[:, axis] = np.median(steps_px[:, window.axes == axis], axis=1)
    return medians_px


def _is_lull(changes: Floats) -> Flags:
    """Tell which changes are far smaller than one of the two before and one of the two after."""
    pairs = sliding_window_view(np.pad(changes, 2, constant_values=np.inf), 2).max(axis=1)
    return np.asarray(changes < _REPEAT_SHARE * np.minimum(pairs[:-3], pairs[3:]))


def _without_stale(times_s: Floats, joint: Floats) -> Floats:
    """Smooth the staircase of a joint that is published more often than it is read.

    Each reading is placed in the middle of its step, so the joint is as late as it was on average.
    A joint that seldom repeats a value briefly is returned as it is.
    """
    firsts = np.flatnonzero(np.diff(joint, prepend=np.nan) != 0)
    lasts = np.append(firsts[1:], len(joint)) - 1
    lengths_s = times_s[lasts] - times_s[firsts]
    is_short = lengths_s < _LONGEST_STALE_S
    if is_short.sum() < 4 or np.mean(lengths_s[is_short] > 0) < _MIN_STALE_SHARE:
        return joint
    half_s = np.where(is_short, lengths_s, np.median(lengths_s[is_short])) / 2
    # A rest keeps both of its ends, and the two ends of a step fall together.
    ends_s = np.column_stack([times_s[firsts] + half_s, times_s[lasts] - half_s])
    is_kept = np.column_stack([np.ones(len(firsts), bool), ~is_short])
    values = np.repeat(joint[firsts], 2)[is_kept.ravel()]
    return _cubic(ends_s[is_kept], values[:, None], times_s)[:, 0]


def _cubic(known_s: Floats, values: Floats, times_s: Floats) -> Floats:
    """Interpolate rows of `values`, known at `known_s`, at `times_s` by Catmull-Rom curves.

    Straight lines would favour the delays where samples coincide. Beyond either end, its value
    holds.
    """
    last = len(known_s) - 1
    left = np.clip(np.searchsorted(known_s, times_s) - 1, 0, last - 1)
    rows = np.clip(left + np.arange(-1, 3)[:, None], 0, last)
    t = known_s[rows][..., None]
    q = values[rows]
    share = np.clip((times_s[:, None] - t[1]) / (t[2] - t[1]), 0, 1)
    rise = q[2] - q[1]
    first, second = (q[2:] - q[:2]) / (t[2:] - t[:2]) * (t[2] - t[1]) - rise
    bend = share * (1 - share) * ((1 - share) * first - share * second)
    return np.asarray(q[1] + share * rise + bend)
