"""What nodes say on `diagnostics`, as records."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from pydantic import ConfigDict, ValidationError

from rigsync.spec.clock import ClockReport
from rigsync.spec.record import StampFaults
from rigsync.spec.vocabulary import StampSource, Word

OK, WARN, ERROR = range(3)


class Control(Word):
    """Whose commands a handover passes on."""

    PERSON = "person"
    POLICY = "policy"
    NOBODY = "nobody"


class DriverStatus(StampFaults):
    """Counts run from `started_ns`. A device may add keys of its own."""

    model_config = ConfigDict(extra="allow")

    stamp_source: StampSource
    started_ns: int = 0
    published: int = 0
    lost: int = 0
    connected: bool = False
    device_error: str = ""
    warnings: str = ""  # the device's own, and the counts that have just risen
    settled: bool | None = None  # None without a counter
    drift_ppm: float | None = None
    calibration: str | None = None  # of an arm
    # Of a follower.
    drive: bool | None = None
    armed: bool | None = None
    disarm_reason: str | None = None
    disarmed_by_operator: bool | None = None
    # Of a handover.
    control: Control | None = None
    checkpoint: str | None = None

    @property
    def awaits_arming(self) -> bool:
        """Tell whether the driver can move an arm but has not been armed."""
        return bool(self.drive and not self.armed)


class Diagnostic(NamedTuple):
    """One status as it is sent. A stream may be named like a node, so its values tell its kind."""

    name: str
    level: int
    message: str
    values: Mapping[str, str]
    age_s: float = 0.0

    def record(self) -> DriverStatus | ClockReport | None:
        """Parse it as a driver's status or a clock report, or return None if it is neither."""
        if "stamp_source" not in self.values:
            return ClockReport.of_status(self.name, self.message, self.values)
        try:
            return DriverStatus.model_validate(self.values)
        except ValidationError:
            return None
