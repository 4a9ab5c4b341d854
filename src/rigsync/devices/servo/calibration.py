"""LeRobot's calibration files, and the units that follow from them."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError, model_validator

from rigsync.devices.device import DeviceError
from rigsync.spec.errors import UsageError
from rigsync.spec.model import Model, problem
from rigsync.spec.yaml_file import read_text

COUNTS_PER_TURN = 4096
COUNTS_PER_DEG = COUNTS_PER_TURN / 360
# LeRobot divides a turn by 4095, and policies trained on its data expect that.
_COUNTS_PER_UNIT = {"deg": (COUNTS_PER_TURN - 1) / 360, "rad": COUNTS_PER_TURN / math.tau}
_RANGES = {"range_m100_100": (-100.0, 100.0), "range_0_100": (0.0, 100.0)}
UNITS = (*_COUNTS_PER_UNIT, *_RANGES)
RECALIBRATE = "Run lerobot-calibrate for this arm, or correct 'calibration'."

Counts = Annotated[int, Field(gt=-(1 << 15), lt=1 << 15)]


class Servo(Model):
    """One entry of a calibration file, in counts. `zero` and `shadow` are ours.

    Attributes:
        id: The servo's id on the bus.
        drive_mode: 1 reverses the joint.
        homing_offset: The offset that LeRobot stored in the servo.
        range_min, range_max: The joint's range, in counts.
        zero: The count at which the angle is 0; by default, the middle of the range.
        shadow: The id of a second servo on the joint. One that is left out is found and refused.
    """

    id: int = Field(ge=0, le=252)
    drive_mode: int = 0
    homing_offset: int = 0
    range_min: Counts
    range_max: Counts
    zero: Counts | None = None
    shadow: int | None = Field(default=None, ge=0, le=252)

    @model_validator(mode="after")
    def _check(self) -> Servo:
        """Refuse a servo whose range of counts is empty."""
        if self.range_min >= self.range_max:
            raise problem((), "the range is empty", "Make range_min less than range_max.")
        return self

    @property
    def ids(self) -> tuple[int, ...]:
        """Return its bus id, and that of the second motor of its joint if it has one."""
        return (self.id,) if self.shadow is None else (self.id, self.shadow)

    @property
    def middle(self) -> float:
        """Return the middle of its range, in encoder counts."""
        return (self.range_min + self.range_max) / 2

    def within(self, counts: float) -> float:
        """Clamp encoder counts to its range."""
        return min(max(counts, self.range_min), self.range_max)


@dataclass(frozen=True)
class Joint:
    """A servo as a stream shows it. As in LeRobot, angles are not clamped."""

    name: str
    servo: Servo
    unit: str
    mirrored: bool

    def value(self, counts: float) -> float:
        """Convert encoder counts to the joint's unit.

        Degrees and radians are not clamped. A unit that is a share of the calibrated range is.
        """
        if self.unit in _COUNTS_PER_UNIT:
            return (counts - self._zero) / self._counts_per_unit
        (first, last), servo = self._ends, self.servo
        share = (servo.within(counts) - servo.range_min) / (servo.range_max - servo.range_min)
        return first + share * (last - first)

    def counts(self, value: float) -> float:
        """Convert a value in the joint's unit to encoder counts, clamped to its range."""
        servo = self.servo
        if self.unit in _COUNTS_PER_UNIT:
            return servo.within(self._zero + value * self._counts_per_unit)
        first, last = self._ends
        share = (value - first) / (last - first)
        return servo.within(servo.range_min + share * (servo.range_max - servo.range_min))

    @property
    def _zero(self) -> float:
        """Return the encoder count of angle zero, which by default is the range's middle."""
        return self.servo.middle if self.servo.zero is None else self.servo.zero

    @property
    def _counts_per_unit(self) -> float:
        """Return the encoder counts in one unit of angle, negative for a mirrored joint."""
        return _COUNTS_PER_UNIT[self.unit] * (-1 if self.mirrored else 1)

    @property
    def _ends(self) -> tuple[float, float]:
        """Return the joint's values at the servo's lowest and highest counts."""
        low, high = _RANGES[self.unit]
        return (high, low) if self.mirrored else (low, high)


def calibration_path(name: str) -> Path:
    """Return the path of a calibration file.

    A relative name lies in LeRobot's calibration folder, wherever its variables put that.
    """
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    hub = os.environ.get("HF_HOME", f"{cache}/huggingface")
    home = os.environ.get("HF_LEROBOT_HOME", f"{hub}/lerobot")
    folder = os.environ.get("HF_LEROBOT_CALIBRATION", f"{home}/calibration")
    return Path(folder).expanduser() / Path(name).expanduser()


def read_calibration(path: Path) -> dict[str, Servo]:
    """Read a calibration file of LeRobot's, and return each servo's entry by joint name.

    Raise a `DeviceError` if the file is missing, unreadable or not such a calibration.
    """
    try:
        return TypeAdapter(dict[str, Servo]).validate_json(read_text(path))
    except UsageError as error:
        cause = error.cause
    except ValidationError as errors:
        first = errors.errors()[0]
        where = "".join(f"{part}: " for part in first["loc"])
        cause = f"{path} is no LeRobot calibration ({where}{first['msg']})"
    raise DeviceError(cause, RECALIBRATE)
