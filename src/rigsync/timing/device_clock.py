"""Map a device's counter to the rig clock, from arrival times alone.

A sample can arrive late but never early, so arrival time over counter time has a straight lower
edge. Stamps lie on that edge: queueing leaves no trace in them, and the least delay remains as a
constant latency. The line is the side of the lower convex hull that spans the points' mean, which
of all lines under the points is the closest to them.

A jump of the counter under 0.1 s is not seen. One that looks like a backlog is found after 1 s, and
so is a queue that stays over 0.1 s long.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from itertools import pairwise

MAX_DRIFT = 0.01  # Twice the worst known device, which leaves room for the host's own slewing.
JUMP_NS = 100_000_000  # Further than this from the line, a sample teaches nothing about it.
STEADY_NS = 1_000_000_000  # A backlog drains. A lateness that holds this long is a reset.
SETTLE_NS, SETTLE_SAMPLES = 2_000_000_000, 10
BLOCK_NS, BLOCK_SAMPLES, BLOCKS = 1_000_000_000, 10, 30  # The window is BLOCKS of at least these.
REFIT_NS = 100_000_000

# Counter time at the nominal rate, and arrival time minus that. Both in ns, from the first sample.
_Point = tuple[float, float]


@dataclass
class _ArrivalBlock:
    start: float
    hull: list[_Point] = field(default_factory=list)
    count: int = 0
    total: float = 0.0


class DeviceClock:
    """One counter that runs at about `tick_hz`, and wraps to 0 at `wrap` if that is given."""

    def __init__(self, tick_hz: float, wrap: int | None = None) -> None:
        self.resets = 0  # Times that a settled counter jumped, stood still or started again.
        self.settled = False  # Until then, stamps may be off by as much as arrivals jitter.
        self._tick_ns, self._wrap = 1e9 / tick_hz, wrap
        self._ticks = self._count = self._origin_ns = 0
        self._slope = self._intercept = self._fitted_at = self._learnt_at = 0.0
        self._late_since: tuple[float, float] | None = None
        self._blocks: deque[_ArrivalBlock] = deque(maxlen=BLOCKS)
        self._last_stamp_ns: int | None = None

    @property
    def drift_ppm(self) -> float:
        """Return how much faster than `tick_hz` the counter runs, in parts per million."""
        return (1 / (1 + self._slope) - 1) * 1e6

    def stamp(self, ticks: int, arrival_ns: int, epoch_ns: int = 0) -> int:
        """Return the host time of a sample whose counter read `ticks`, without its arrival jitter.

        Each call also updates the fit of the counter to the host clock, and restarts it if the
        counter has jumped. Call in order of arrival, with the two values of `HostClock.now()`.

        `epoch_ns` changes by as much as the host clock is stepped, so a step costs no accuracy.
        Stamps rise, unless the host clock was set back or the samples themselves are out of order.
        """
        steady_ns = arrival_ns - epoch_ns
        if not self._blocks:
            self._restart(ticks, steady_ns)
        now = steady_ns - self._origin_ns
        slack = JUMP_NS + 2 * self._tick_ns + MAX_DRIFT * abs(now - self._learnt_at)
        advance = self._advance(ticks, now, slack)
        x = (self._count + advance) * self._tick_ns
        late = now - self._line(x)
        if late < -slack or (late > slack and (advance <= 0 or self._stays_late(now, late))):
            self.resets += self.settled
            self._restart(ticks, steady_ns)
            now, advance, x, late = 0, 0, 0.0, 0.0
        if advance < 0:
            return self._origin_ns + round(self._line(x)) + epoch_ns
        self._ticks, self._count = ticks, self._count + advance
        if late <= slack:
            self._learn(x, now, refit=late < 0)
        stamp_ns = self._origin_ns + round(self._line(x))
        if self._last_stamp_ns is not None:
            # A line that has moved down is approached at half speed, so that order is kept.
            paced_ns = self._last_stamp_ns + round(advance * self._tick_ns / 2)
            stamp_ns = max(min(max(stamp_ns, paced_ns), steady_ns), self._last_stamp_ns + 1)
        self._last_stamp_ns = stamp_ns
        return stamp_ns + epoch_ns

    def _restart(self, ticks: int, steady_ns: int) -> None:
        """Start the fit anew from this sample.

        The slope is kept, because it is still the same crystal.
        """
        self.settled = False
        self._ticks, self._count, self._origin_ns = ticks, 0, steady_ns
        self._intercept = self._fitted_at = self._learnt_at = 0.0
        self._late_since = None
        self._blocks.clear()
        self._blocks.append(_ArrivalBlock(0.0))

    def _line(self, x: float) -> float:
        """Map a device time to host time by the fit. Both are in ns since the fit was started."""
        return x + self._slope * x + self._intercept

    def _advance(self, ticks: int, now: int, slack: float) -> int:
        """Count the ticks since the last sample, with as many wraps as fit before this arrival.

        The count is negative for a sample that is out of order. `slack` is how early, in ns, a
        sample may seem to arrive.
        """
        advance = ticks - self._ticks
        if self._wrap is None:
            return advance
        back = min(round(JUMP_NS / self._tick_ns), self._wrap // 4)
        advance = (advance + back) % self._wrap - back
        room = now - self._line((self._count + advance) * self._tick_ns)
        turn = self._wrap * self._tick_ns * (1 + self._slope)
        return advance + max(0, int((room + min(slack, turn / 2)) // turn)) * self._wrap

    def _stays_late(self, now: int, late: float) -> bool:
        """Note how late a sample is, and tell whether that has held within 100 ms for over 1 s."""
        if self._late_since is None or abs(late - self._late_since[1]) > JUMP_NS:
            self._late_since = now, late
        return now - self._late_since[0] > STEADY_NS

    def _learn(self, x: float, now: int, refit: bool) -> None:
        """Add a sample's device time `x` and its arrival `now` to the points that are fitted.

        The line is fitted again every 100 ms of device time. `refit` forces that at once.
        """
        block = self._blocks[-1]
        if x - block.start >= BLOCK_NS and block.count >= BLOCK_SAMPLES:
            self._blocks.append(block := _ArrivalBlock(x))
        _extend(block.hull, (x, now - x))
        block.count += 1
        block.total += x
        self._learnt_at, self._late_since = now, None
        if refit or x - self._fitted_at >= REFIT_NS:
            self._fit(x)

    def _fit(self, x: float) -> None:
        """Fit the line from device time to host time that lies just under all recent arrivals.

        A slope of over 1% drift is ignored. `x` is noted as the device time of this fit, and
        `settled` is set once 2 s and ten samples have been seen.
        """
        hull: list[_Point] = []
        for block in self._blocks:
            for point in block.hull:
                _extend(hull, point)
        count = sum(block.count for block in self._blocks)
        mean = sum(block.total for block in self._blocks) / count
        for (x0, y0), (x1, y1) in pairwise(hull):
            if x0 <= mean < x1 and abs(y1 - y0) <= MAX_DRIFT * (x1 - x0):
                self._slope = (y1 - y0) / (x1 - x0)
                self.settled |= self._learnt_at >= SETTLE_NS and count >= SETTLE_SAMPLES
        self._intercept = min(y - self._slope * at for at, y in hull)
        self._fitted_at = x


def _extend(hull: list[_Point], point: _Point) -> None:
    """Add a point on the right of a lower convex hull in place, and drop those now inside it."""
    x, y = point
    while len(hull) > 1:
        (x0, y0), (x1, y1) = hull[-2], hull[-1]
        if (y1 - y0) * (x - x0) < (y - y0) * (x1 - x0):
            break
        hull.pop()
    hull.append(point)
