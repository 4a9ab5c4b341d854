"""Keep a device open, and count what makes its samples doubtful.

Four times a second, `diagnostics` carries a status named after each stream. It is a warning when a
count of faults has risen, and an error when a stream with a rate has been silent for 1 s or three
periods. Counts run from the driver's start, `started_ns`. An episode's record has them under
`stamp_faults`.

Keys:
    stamp_source: `device`: its own counter. `kernel`: the kernel's time of arrival. `host`: when
        the driver read it.
    published, lost: Samples sent, and samples known to be missing.
    device_resets: The counter jumped, stood still or started again.
    clock_steps: The host's clock was stepped.
    backward_stamps: Stamps earlier than the one before. They are published as they are.
    unsettled_stamps: Stamps given while the counter was still being learnt.
    disconnects, reconnects, offline_ms: How often a working device failed and came back, and for
        how long it was away.
    settled, drift_ppm: Whether the counter has been learnt, and how much too fast it runs.
    connected, device_error: Whether the device is open, and what is wrong with it.
"""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from rigsync.devices.device import MAX_BLOCK_S, Device, DeviceError, Sample
from rigsync.devices.host_clock import HostClock
from rigsync.spec.diagnostics import DriverStatus

RETRY_S = 0.5
ASK_TO_RECONNECT = (
    "Connecting may drop torque: support all lost robots, then `rigsync arm --reconnect`."
)


class DeviceLink:
    """`tell` hears of each new error and of recovery. A device is back with its first sample."""

    def __init__(self, device: Device[Any], tell: Callable[[str], object]) -> None:
        self.device = device
        self.is_open = False
        self.error: DeviceError | None = None
        self._tell = tell
        self._has_worked = False
        self._may_open = True
        self._disconnects = self._reconnects = 0
        self._retry_s = self._offline_s = self._counted_s = 0.0
        self._host, self._started_ns = HostClock(), time.time_ns()
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)  # by stream
        self._last_ns: dict[str, int] = {}

    def read(self) -> list[Sample]:
        """Return the device's next samples, opening it first if it is closed and a try is due.

        A `DeviceError` is not raised: the device is closed, the error is kept for `status`, and the
        result is empty until the device is back. Samples, backward stamps and reconnections are
        counted for `status` too.
        """
        try:
            if not self.is_open:
                if not self._may_open:
                    time.sleep(MAX_BLOCK_S)
                    return []
                if (wait_s := self._retry_s - time.monotonic()) > 0:
                    time.sleep(min(wait_s, MAX_BLOCK_S))
                    return []
                self.device.open()
                self.is_open = True
            samples = self.device.read()
        except DeviceError as error:
            self._fail(error)
            return []
        if samples:
            self._count_time()
            if self.error:
                self._reconnects += self._has_worked
                self._tell("The device is connected")
            self.error, self._has_worked = None, True
        for sample in samples:
            counts, clock = self._counts[sample.stream], self.device.clocks.get(sample.stream)
            counts["published"] += 1
            counts["backward_stamps"] += sample.stamp_ns < self._last_ns.get(sample.stream, 0)
            counts["unsettled_stamps"] += clock is not None and not clock.settled
            self._last_ns[sample.stream] = sample.stamp_ns
        return samples

    def hold_back(self, cause: str) -> None:
        """Keep a closed device from being opened until `reconnect` is called.

        `cause` is reported at once as the device's error, with advice on how to reconnect.
        """
        self._may_open, self.error = False, DeviceError(cause, ASK_TO_RECONNECT)
        self._tell(str(self.error))

    def reconnect(self) -> None:
        """Allow one more try at opening a device that was held back."""
        self._may_open = True

    def status(self, stream: str) -> DriverStatus:
        """Return the driver's report on one stream: its connection, clock, counts and any error.

        It includes the device's own diagnostics. Counts run from the driver's start, and time
        offline from the last sample before each failure.
        """
        if self.error:
            self._count_time()
        self._host.now()
        device, clock = self.device, self.device.clocks.get(stream)
        own: dict[str, Any] = {**device.diagnostics(stream), **self._counts[stream]}
        return DriverStatus(
            stamp_source=device.stamp_source,
            started_ns=self._started_ns,
            lost=device.lost[stream],
            connected=self.is_open,
            device_error=str(self.error or ""),
            warnings=str(own.pop("warning", "")),
            settled=clock.settled if clock else None,
            drift_ppm=round(clock.drift_ppm, 1) if clock else None,
            device_resets=clock.resets if clock else 0,
            clock_steps=self._host.steps,
            disconnects=self._disconnects,
            reconnects=self._reconnects,
            offline_ms=round(self._offline_s * 1e3),
            **own,
        )

    def _fail(self, error: DeviceError) -> None:
        """Close a failed device, keep and report its error, and count the disconnection.

        It is opened again after `RETRY_S`, unless only an operator may reconnect it. An error that
        repeats on those retries is reported once.
        """
        self.device.close()
        self._disconnects += self._has_worked and not self.error
        self.is_open = False
        if self.device.connects_on_request:
            self.hold_back(str(error).rstrip("."))
            return
        if str(error) != str(self.error):
            self._tell(f"{error} (The driver keeps trying.)")
        self.error, self._retry_s = error, time.monotonic() + RETRY_S

    def _count_time(self) -> None:
        """Add the time since the last call to the time offline, if a working device failed."""
        now_s = time.monotonic()
        if self.error and self._has_worked:
            self._offline_s += now_s - self._counted_s
        self._counted_s = now_s
