"""Count what makes a stream's stamps doubtful, whichever device gave them."""

from __future__ import annotations

from rigsync.devices.host_clock import HostClock
from rigsync.spec.record import StampFaults
from rigsync.timing.device_clock import DeviceClock


class StampWatch:
    def __init__(self) -> None:
        self._host = HostClock()
        self._last_ns = self._backward = self._unsettled = 0

    def see(self, stamp_ns: int, clock: DeviceClock | None) -> None:
        self._backward += stamp_ns < self._last_ns
        self._unsettled += clock is not None and not clock.settled
        self._last_ns = stamp_ns

    def faults(self, clock: DeviceClock | None) -> StampFaults:
        """Since the driver started."""
        self._host.now()
        return StampFaults(
            device_resets=clock.resets if clock else 0,
            clock_steps=self._host.steps,
            backward_stamps=self._backward,
            unsettled_stamps=self._unsettled,
        )
