"""What the recorder hears about time: each host's clock, and each driver's stamps."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from rigsync.spec.clock import (
    ClockEvent,
    ClockRecord,
    ClockReport,
    ClockSettings,
    ClockSource,
    ClockState,
)
from rigsync.spec.diagnostics import Control, DriverStatus
from rigsync.spec.record import StampFaults
from rigsync.spec.vocabulary import UNKNOWN
from rigsync.timing.clock_health import STEP, ClockHistory

SILENT_AFTER_S = 5.0  # Past the time that a clock node waits for its daemon.
MAX_EVENTS = 100  # For each host and episode. The bag holds every report.


class TimeWatch:
    """Sums up from `begin` on. Times in seconds are monotonic."""

    def __init__(self, settings: ClockSettings, hosts: Iterable[str] = ()) -> None:
        self.clocks: dict[str, ClockRecord] = {}  # by host
        self._settings, self._hosts = settings, tuple(hosts)
        self._histories: dict[str, ClockHistory] = defaultdict(ClockHistory)
        self._heard_s: dict[str, float] = {}
        self._drivers: dict[str, DriverStatus] = {}  # the last report, by stream
        self._faults: dict[str, Counter[str]] = defaultdict(Counter)

    def begin(self) -> None:
        """Reset the clock records for a new episode, starting from each host's last report.

        The streams' counts of stamp faults start again from zero too.
        """
        self.clocks = {}
        self._faults.clear()
        for history in self._histories.values():
            if history.last:
                self._add(history.last, [])

    def hear_clock(self, report: ClockReport, time_ns: int, now_s: float) -> None:
        """Take in a host's clock report, and note what changed for the episode's record."""
        self._heard_s[report.host] = now_s
        self._add(report, self._histories[report.host].follow(report, time_ns))

    def hear_driver(self, stream: str, status: DriverStatus) -> None:
        """Keep a driver's status, and add the stamp faults counted since its last one."""
        before, self._drivers[stream] = self._drivers.get(stream), status
        for key in StampFaults.model_fields:
            # Counts run from the driver's start.
            earlier = (
                getattr(before, key) if before and before.started_ns == status.started_ns else 0
            )
            self._faults[stream][key] += max(0, getattr(status, key) - earlier)

    def tick(self, time_ns: int, now_s: float) -> None:
        """Mark as unknown the clock of each host that has not reported for `SILENT_AFTER_S`.

        A clock node that falls silent no longer vouches for its host.
        """
        for host, history in self._histories.items():
            if history.last and now_s - self._heard_s[host] > SILENT_AFTER_S:
                self._heard_s[host] = now_s
                unknown = {"state": ClockState.UNKNOWN, "message": "its clock node is silent"}
                report = history.last.model_copy(update={**unknown, "offset_ns": None})
                self._add(report, history.follow(report, time_ns))

    def assess(self) -> tuple[list[str], list[str]]:
        """Return the clock problems that refuse a start, and the warnings that do not.

        A host's clock that is unlocked or unheard is a problem if the rig requires a lock or spans
        hosts, and otherwise a warning. A driver that is still fitting its device's clock is a
        warning.
        """
        reports = [history.last for history in self._histories.values() if history.last]
        # The sentence holds no figures, so that the status changes only with the state.
        doubts = [
            f"the clock of {report.host} is not locked ({_reason(report)})"
            for report in reports
            if not report.state.is_sound
        ]
        doubts += [
            f"host '{host}' has not been heard (start its part, from a copy of this rig file)"
            for host in self._hosts
            if host not in self._histories
        ]
        if not (reports or doubts) and self._settings.source is not ClockSource.HOST:
            doubts.append("the clock is not known to be locked (no clock node has reported)")
        settling = [
            f"'{name}' is still learning its device's clock, so its stamps are less exact"
            for name, status in self._drivers.items()
            if status.settled is False
        ]
        is_required = self._settings.require_lock or len(self._hosts) > 1
        return (doubts, settling) if is_required else ([], doubts + settling)

    def device_warnings(self) -> list[str]:
        """Describe each failed device, unarmed follower, and handover that nobody controls."""
        return [
            f"'{name}' is not armed ({status.disarm_reason})"
            if status.awaits_arming and not status.device_error
            else f"'{name}': {status.device_error or status.warnings}"
            for name, status in self._drivers.items()
            if status.device_error or status.awaits_arming or status.control is Control.NOBODY
        ]

    def of_stream(self, name: str) -> dict[str, Any]:
        """Return a stream's `stamp_source` and its `stamp_faults` in this episode, for its record.

        The result is empty if no rigsync driver has reported on the stream.
        """
        if name not in self._drivers:
            return {}
        source = self._drivers[name].stamp_source
        return {"stamp_source": source, "stamp_faults": dict(self._faults[name])}

    def _add(self, report: ClockReport, events: list[ClockEvent]) -> None:
        """Add a host's clock report to what the episode's record says of that clock."""
        so_far = self.clocks.get(report.host)
        so_far = so_far or ClockRecord(source=report.source, worst_state=report.state)
        offsets_ns = [abs(ns) for ns in (so_far.max_offset_ns, report.offset_ns) if ns is not None]
        self.clocks[report.host] = ClockRecord(
            source=report.source,
            worst_state=max(so_far.worst_state, report.state, key=lambda state: state.rank),
            max_offset_ns=max(offsets_ns, default=None),
            grandmaster=report.grandmaster if so_far.grandmaster == UNKNOWN else so_far.grandmaster,
            steps=so_far.steps + sum(event.kind == STEP for event in events),
            events=(*so_far.events, *events)[:MAX_EVENTS],
        )


def _reason(report: ClockReport) -> str:
    """Return a clock's state as text or, if the state is unknown, the report's message."""
    return report.message.rstrip(".") if report.state is ClockState.UNKNOWN else str(report.state)
