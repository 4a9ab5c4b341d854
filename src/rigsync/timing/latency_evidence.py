"""What a latency is measured from: the joints, and what a sensor saw meanwhile."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rigsync.timing.estimate import Floats
from rigsync.timing.sampling import Times

_LONGEST_GAP_S = 0.35


class Joints:
    """The joints of one recording at their event times. `arms` are the columns of each arm."""

    def __init__(
        self, events_ns: Times, values: Floats, arms: Sequence[Sequence[int]] = ()
    ) -> None:
        self.origin_ns = int(events_ns[0])
        self.times_s = (events_ns - self.origin_ns) / 1e9
        self.values = values
        self.arms = [list(arm) for arm in arms] or [list(range(values.shape[1]))]

    def at(self, times_s: Floats) -> Floats:
        """Cubic, since straight lines would favour the delays at which samples coincide."""
        last = len(self.times_s) - 1
        left = np.clip(np.searchsorted(self.times_s, times_s) - 1, 0, last - 1)
        rows = np.clip(left + np.arange(-1, 3)[:, None], 0, last)
        t, q = self.times_s[rows][..., None], self.values[rows]
        u = np.clip((times_s[:, None] - t[1]) / (t[2] - t[1]), 0, 1)
        rise = q[2] - q[1]
        first, second = (q[2:] - q[:2]) / (t[2:] - t[:2]) * (t[2] - t[1]) - rise
        return np.asarray(q[1] + u * rise + u * (1 - u) * ((1 - u) * first - u * second))

    def cover(self, starts_s: Floats, ends_s: Floats) -> NDArray[np.bool_]:
        """Which of these spans have samples throughout."""
        gaps = np.diff(self.times_s, prepend=-np.inf, append=np.inf) > _LONGEST_GAP_S
        count = np.concatenate([[0], np.cumsum(gaps)])
        first, last = np.searchsorted(self.times_s, [starts_s, ends_s])
        return np.asarray(count[last + 1] == count[first])


@dataclass(frozen=True)
class Trace:
    """One sensor over some seconds. Each row of `levels` is what it read at one stamp.

    Each of `corners` is a row at which a window starts, and where some corners of the picture
    were in each row of that window: a column a coordinate.
    """

    stamps_ns: Times
    levels: Floats
    joints: Joints
    corners: Sequence[tuple[int, Floats]] = ()

    @property
    def times_s(self) -> Floats:
        return (self.stamps_ns - self.joints.origin_ns) / 1e9

    def known(self, earliest_s: float, latest_s: float) -> NDArray[np.bool_]:
        """The rows whose joints are known at every delay between these two."""
        return self.joints.cover(self.times_s - latest_s, self.times_s - earliest_s)


def spread_of(recorded: Sequence[Joints]) -> Floats:
    """Each joint's standard deviation; infinite for one that shows only its encoder's noise."""
    values = [joints.values for joints in recorded]
    moved = np.sqrt(np.mean([v.var(axis=0) for v in values], axis=0))
    noise = np.sqrt(np.mean([np.diff(v, 2, axis=0).var(axis=0) / 6 for v in values], axis=0))
    spread, moves = np.vstack(values).std(axis=0), moved > 5 * noise + 1e-6
    # A joint that barely turns must not count as much as the rest. The median ignores odd units.
    least = 0.3 * np.median(spread[moves]) if moves.any() else 0
    return np.where(moves, np.maximum(spread, least), np.inf)
