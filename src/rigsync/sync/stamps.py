"""Move stamps as offline alignment does: onto the rig's clock, and onto a camera's exposures.

An offset by convention, such as TAI's 37 s, is exact. A drifting clock, and the exposures of a
camera that stamps on arrival, take up to 3 s to learn. Live steps then lie within 1 ms of the
offline ones.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable

import numpy as np

from rigsync.bags.images.footage import read_series
from rigsync.bags.one_clock import ClockMap, conventional_offset_ns
from rigsync.episodes.recording import Recording
from rigsync.spec.stream import Stream
from rigsync.spec.vocabulary import Stamps
from rigsync.timing.device_clock import DeviceClock
from rigsync.timing.exposures import steady_stamps

# From a sample's stamp, and the time when it arrived, to the stamp that alignment uses.
Restamp = Callable[[int, int], int]

_GRID_FRAMES, _REFIT_FRAMES = 300, 20
_EARLY = 0.1  # The share of a period by which a frame may seem early on a grid that is carried on.


class LiveStamps:
    """A `Restamp` that knows only the past. Offline, the whole bag makes it a little surer."""

    def __init__(self, stream: Stream) -> None:
        self._clock = DeviceClock(1e9) if stream.stamps is Stamps.TRANSLATE else None
        self._is_steadied = stream.is_image and not stream.driver
        self._recent: deque[int] = deque(maxlen=_GRID_FRAMES)
        self._grid: tuple[int, float] | None = None  # one exposure, and the period
        self._frames = self._last_ns = 0

    def __call__(self, stamp_ns: int, received_ns: int) -> int:
        """Return the stamp that live alignment is to use for a sample, and learn from it.

        With `stamps: translate`, it is moved from the device's clock onto that of `received_ns`.
        The frames of a camera without a rigsync driver are also moved onto a steady grid of
        exposures. Any other stamp is unchanged.
        """
        if self._clock:
            moved_ns = self._clock.stamp(stamp_ns, received_ns)
            exact_ns = conventional_offset_ns(np.array([moved_ns - stamp_ns]))
            stamp_ns = moved_ns if exact_ns is None else stamp_ns + exact_ns
        return self._exposure_ns(stamp_ns) if self._is_steadied else stamp_ns

    def _exposure_ns(self, stamp_ns: int) -> int:
        """Move a frame's arrival stamp back onto the steady grid of its camera's exposures.

        The grid is fitted to the recent stamps, to which this one is added. The stamp is returned
        unchanged while there is no grid, if it goes backward, or if it would land on the last
        frame's exposure. A repeated stamp gets the last result.
        """
        if self._recent and stamp_ns <= self._recent[-1]:
            return self._last_ns if stamp_ns == self._recent[-1] else self._start_anew(stamp_ns)
        self._recent.append(stamp_ns)
        self._frames += 1
        if self._frames % _REFIT_FRAMES == 0:
            self._grid = None
            if (grid_ns := steady_stamps(np.array(self._recent))) is not None:
                period_ns = float(np.median(np.diff(grid_ns[-2 * _REFIT_FRAMES :])))
                self._grid = int(grid_ns[-1]), period_ns
        moved_ns = stamp_ns
        if self._grid:
            zero_ns, period_ns = self._grid
            ticks = math.floor((stamp_ns - zero_ns) / period_ns + _EARLY)
            moved_ns = zero_ns + round(ticks * period_ns)
            if moved_ns - self._last_ns < period_ns / 2:  # The one before was over a period late.
                moved_ns = stamp_ns
        self._last_ns = moved_ns
        return moved_ns

    def _start_anew(self, stamp_ns: int) -> int:
        """Forget the recent stamps if time went back by over a second, and return the stamp."""
        if self._recent[-1] - stamp_ns > 10**9:  # The clock was set back.
            self._recent.clear()
            self._grid, self._last_ns = None, 0
        return stamp_ns


def offline_stamps(recording: Recording) -> dict[str, Restamp]:
    """Return for each stream a function that gives a played bag's samples their offline stamps.

    Each takes a sample's stamp and its arrival, which it ignores, and returns the very stamp that
    the bag's dataset has.
    """

    def restamp(name: str) -> Restamp:
        stream, samples, maps = recording.rig.streams[name], recording.clock.samples[name], []
        if stream.stamps is Stamps.TRANSLATE and (stamped := samples[samples.header_ns > 0]):
            own_ns, rows = np.unique(stamped.header_ns, return_index=True)
            maps.append(ClockMap(own_ns, stamped.stamps_ns[rows]))
        if stream.is_image and name in recording.series:
            arrived_ns = read_series(recording.bag, recording.rig, name, samples).stamps_ns
            maps.append(ClockMap(arrived_ns, recording.series[name].stamps_ns))

        def moved(stamp_ns: int, _: int) -> int:
            for clock_map in maps:
                stamp_ns = int(clock_map(np.array([stamp_ns]))[0])
            return stamp_ns

        return moved

    return {name: restamp(name) for name in recording.clock.samples}
