"""What the clock node does: watch this host's clock, and say how it is."""

from __future__ import annotations

import socket

from rigsync.devices.host_clock import HostClock
from rigsync.launcher.clock_readers import ChronyReader, PtpReader
from rigsync.spec.clock import ClockReport, ClockSettings, ClockSource, ClockState
from rigsync.spec.errors import DataError
from rigsync.timing.clock_health import ClockJudge, ClockReading


class ClockMonitor:
    def __init__(self, settings: ClockSettings, host: str | None = None) -> None:
        """Prepare to watch this host's clock, with a PTP or chrony reader if one is set."""
        self._host = host or socket.gethostname()
        self.host_clock = HostClock()
        self._source = settings.source
        self._judge = ClockJudge(settings.tolerance_ms)
        self._reader: PtpReader | ChronyReader | None = None
        if settings.source is not ClockSource.HOST:
            self._reader = (PtpReader if self._source is ClockSource.PTP else ChronyReader)(
                settings
            )

    def report(self) -> ClockReport:
        """Read this host's clock discipline now, and report its state, offset and steps.

        If the time daemon cannot be asked, the state is unknown and the error is the message. A
        host that is set to its own clock asks no daemon.
        """
        reading = ClockReading()
        state, message = ClockState.OWN_CLOCK, "one host on its own clock"
        if self._reader:
            try:
                reading = self._reader.read()
                state, message = self._judge.judge(reading)
            except DataError as error:
                state, message = ClockState.UNKNOWN, str(error)
        self.host_clock.now()
        return ClockReport(
            host=self._host,
            source=self._source,
            state=state,
            offset_ns=reading.system_offset_ns,
            grandmaster=reading.grandmaster,
            steps=self.host_clock.steps,
            last_step_ns=self.host_clock.last_step_ns,
            message=message,
        )
