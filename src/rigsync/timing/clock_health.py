"""Judge a host's clock from what its time daemon says, one reading after another."""

from __future__ import annotations

from dataclasses import dataclass

from rigsync.spec.clock import ClockEvent, ClockReport, ClockState
from rigsync.spec.vocabulary import UNKNOWN

TAI_UTC_NS = 37_000_000_000
STEP, MASTER_CHANGED = "step", "master_changed"


@dataclass(frozen=True)
class ClockReading:
    """With no `grandmaster`, the host has no master that it hears now, and is none itself."""

    grandmaster: str = UNKNOWN
    is_master: bool = False
    offset_ns: int | None = None  # The clock that the daemon steers, minus its master.
    hardware_offset_ns: int | None = None  # The system clock minus the PTP hardware clock, in UTC.

    @property
    def system_offset_ns(self) -> int | None:
        """Return the system clock minus its master, or None if the daemon gives no offset.

        Any offset of the system clock from the network card's hardware clock is included.
        """
        return None if self.offset_ns is None else self.offset_ns + (self.hardware_offset_ns or 0)


class ClockJudge:
    def __init__(self, tolerance_ms: float) -> None:
        self._tolerance_ms = tolerance_ms
        self._followed = UNKNOWN

    def judge(self, reading: ClockReading) -> tuple[ClockState, str]:
        """Return the state of the host's clock at this reading, and a sentence for the operator.

        The master that the host follows is remembered. From then on, hearing no master or being the
        master itself gives `MASTER_LOST`.
        """
        offset_ns, master = reading.system_offset_ns, reading.grandmaster
        # A follower that may also lead elects itself when its master dies, and then looks healthy.
        if self._followed != UNKNOWN and (reading.is_master or master == UNKNOWN):
            return ClockState.MASTER_LOST, f"the master {self._followed} is no longer heard"
        if offset_ns is None:
            why = "no master is heard" if master == UNKNOWN else f"no offset from {master} yet"
            return ClockState.NO_MASTER, why
        if not reading.is_master:
            self._followed = master
        if _is_tai_utc(offset_ns):
            why = f"the clock is {offset_ns / 1e9:+.1f} s off: one side is on TAI, the other on UTC"
            return ClockState.TAI_UTC, why
        hardware_ms, offset_ms = (reading.hardware_offset_ns or 0) / 1e6, offset_ns / 1e6
        if abs(hardware_ms) > self._tolerance_ms:
            why = f"the system clock is {hardware_ms:+.3f} ms from the PTP hardware clock"
            return ClockState.NOT_FOLLOWING, f"{why}: is phc2sys running?"
        if abs(offset_ms) > self._tolerance_ms:
            why = f"{offset_ms:+.3f} ms from {master}, past the {self._tolerance_ms:g} ms allowed"
            return ClockState.PAST_TOLERANCE, why
        if reading.is_master:
            return ClockState.MASTER, "this host is the master"
        return ClockState.LOCKED, f"locked to {master}"


def _is_tai_utc(offset_ns: int) -> bool:
    """Tell whether an offset is about the difference between TAI and UTC."""
    # Older set-ups assume 35 or 36 s, and a clock that was set by hand is not exact.
    return abs(abs(offset_ns) - TAI_UTC_NS) < 2_500_000_000


def _describe_step(step_ns: int) -> str:
    """Say how far a clock was stepped, with a hint if it looks like TAI against UTC."""
    hint = ", as between TAI and UTC" if _is_tai_utc(step_ns) else ""
    return f"the clock was stepped by {step_ns / 1e9:+.6f} s{hint}"


class ClockHistory:
    """Turns one host's reports into events."""

    def __init__(self) -> None:
        self.last: ClockReport | None = None
        self._grandmaster = UNKNOWN  # Kept through a gap, since that is when masters change.

    def follow(self, report: ClockReport, time_ns: int) -> list[ClockEvent]:
        """Remember a host's clock report, and return what has changed since the one before.

        The events, dated `time_ns`, are a new state, a step of the clock and a new master. The
        first report gives none.
        """
        last, self.last, events = self.last, report, {}
        if last and report.state is not last.state:
            events[str(report.state)] = report.message
        if last and report.steps not in (0, last.steps):
            events[STEP] = _describe_step(report.last_step_ns)
        if report.grandmaster != UNKNOWN:
            before, self._grandmaster = self._grandmaster, report.grandmaster
            if before not in (UNKNOWN, report.grandmaster):
                events[MASTER_CHANGED] = f"the master changed from {before} to {report.grandmaster}"
        return [ClockEvent(time_ns=time_ns, kind=k, message=text) for k, text in events.items()]
