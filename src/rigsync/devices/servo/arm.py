"""One arm on one serial port: a leader that gives commands, or a follower that gives its state."""

from __future__ import annotations

import contextlib
import datetime
import time
from pathlib import Path
from typing import ClassVar

from pydantic import Field

from rigsync.devices.device import (
    MAX_BLOCK_S,
    Device,
    DeviceError,
    Measurement,
    Options,
    Probe,
    Sample,
)
from rigsync.devices.host_clock import HostClock
from rigsync.devices.servo.bus import Bus, DynamixelBus, FeetechBus
from rigsync.devices.servo.calibration import (
    RECALIBRATE,
    UNITS,
    Joint,
    Servo,
    calibration_path,
    read_calibration,
)
from rigsync.devices.servo.follower import Follower, Limits
from rigsync.spec.errors import RigsyncError
from rigsync.spec.model import suggest
from rigsync.spec.rig import Rig, absolute
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import Kind, Space, StampSource
from rigsync.spec.yaml_file import read_text
from rigsync.timing.device_clock import DeviceClock

SILENT_S = 0.5
MIN_FOLLOWER_HZ = 20  # Twice within the age that a command may have.
REPLAYED = "/replay/"


class ArmOptions(Options):
    port: str
    baud: int = Field(default=1_000_000, ge=1)
    calibration: str | None = None
    servos: dict[str, Servo] | None = None
    follows: str | None = None
    drive: bool = False
    approach_deg_s: float = Field(default=30.0, gt=0, le=90)
    max_speed_deg_s: float = Field(default=300.0, gt=0, le=1000)
    max_step_deg: float = Field(default=20.0, gt=0, le=90)

    @property
    def address(self) -> str:
        return self.port


def driven_arms(rig: Rig) -> list[str]:
    """The streams that have `drive: true`."""
    drivers = {name: s.driver.model_dump() for name, s in rig.streams.items() if s.driver}
    return [name for name, keys in drivers.items() if "drive" in keys and ArmOptions(**keys).drive]


class ServoArm(Device[ArmOptions]):
    """Writes nothing to the servos but through `follower`."""

    options_model = ArmOptions
    kinds = (Kind.JOINTS, Kind.COMMAND)
    bus_type: ClassVar[type[Bus]]

    def __init__(self, rig_file: RigFile, options: dict[str, ArmOptions]) -> None:
        super().__init__(rig_file, options)
        self.name, *others = options
        self.stream, self.own = self.streams[self.name], options[self.name]
        self._rig_file, self._at = rig_file, ("streams", self.name)
        if others:
            cause = f"'{self.name}' is on this port already"
            raise rig_file.error(("streams", others[0], "driver", "port"), cause, "Use its own.")
        self._check_stream()
        self._check_follows()
        self._period_s = 1 / (self.stream.rate_hz or 1)
        self._bus = self.bus_type(self.own.port, self.own.baud)
        self._host = HostClock()
        self._joints: list[Joint] = []
        self._due_s = self._heard_s = 0.0
        own = self.own
        limits = Limits(own.approach_deg_s, own.max_speed_deg_s, own.max_step_deg, self._period_s)
        self.follower = Follower(self._bus, limits, self._forbidden) if own.follows else None

    def open(self) -> None:
        self._connect()
        if self.follower:
            self.follower.connect(self._joints)
        if "tick" in self._bus.registers:
            self.clocks[self.name] = DeviceClock(1000, wrap=1 << 15)
        self._due_s = self._heard_s = time.monotonic()

    def read(self) -> list[Sample]:
        wait_s = self._due_s - time.monotonic()
        time.sleep(min(max(wait_s, 0), MAX_BLOCK_S))
        if wait_s > MAX_BLOCK_S:
            return []
        skipped = int(max(time.monotonic() - self._due_s, 0) / self._period_s)
        self._due_s += (skipped + 1) * self._period_s
        clock = self.clocks.get(self.name)
        stamp_ns, _ = self._host.now()  # The request is nearer to the sampling than the reply is.
        state = self._bus.read(self._ids, "position", *(["tick"] if clock else []))
        if state and clock:
            stamp_ns = clock.stamp(state[1][0], *self._host.now())
        self.lost[self.name] += skipped + (state is None)
        if self.follower:
            self.follower.step(state[0] if state else None)
        if state is None:
            if time.monotonic() - self._heard_s > SILENT_S:
                self._bus.insist(self._ids, "position")
                self._heard_s = time.monotonic()
            return []
        self._heard_s = time.monotonic()
        values = [joint.value(counts) for joint, counts in zip(self._joints, state[0], strict=True)]
        return [Measurement(self.name, stamp_ns, values)]

    def close(self) -> None:
        """Torque stays on: without it the arm would fall."""
        if self.follower and self.follower.armed:
            self.follower.disarm("the arm was disconnected")
            with contextlib.suppress(DeviceError):
                if state := self._bus.read(self._ids, "position"):
                    self.follower.step(state[0])
        self._bus.close()

    def diagnostics(self, stream: str) -> dict[str, object]:
        values: dict[str, object] = {"calibration": self.own.calibration or "the rig file"}
        warnings = self._faults()
        if follower := self.follower:
            values |= {
                "drive": self.own.drive,
                "armed": follower.armed,
                "disarm_reason": follower.reason,
                "disarmed_by_operator": follower.by_operator,
                "disarms": follower.disarms,
            }
            warnings += filter(None, [follower.loose])
        return values | {"warning": "; ".join(warnings)}

    def probe(self) -> Probe:
        try:
            self._connect()
        finally:
            self._bus.close()
        found = f"{len(self._joints)} servos on {self.own.port}"
        warnings = tuple(f"{fault}. Check its load and power supply." for fault in self._faults())
        if self.own.calibration is None:
            return Probe(found, "the rig file", warnings=warnings)
        path = calibration_path(self.own.calibration)
        return Probe(found, path.stem, datetime.date.fromtimestamp(path.stat().st_mtime), warnings)

    @property
    def _ids(self) -> list[int]:
        return [joint.servo.id for joint in self._joints]

    def _faults(self) -> list[str]:
        faults = [(joint.name, self._bus.faults.get(joint.servo.id)) for joint in self._joints]
        return [f"{name} reports: {fault}" for name, fault in faults if fault]

    def _connect(self) -> None:
        """Reads only."""
        bus, own = self._bus, self.own
        bus.open()
        path = calibration_path(own.calibration or "")
        servos = own.servos or read_calibration(path)
        if missing := [name for name in self.stream.joints if name not in servos]:
            raise DeviceError(f"{path} has no '{missing[0]}'", suggest(missing[0], list(servos)))
        # A servo with a drive mode of its own has mirrored its counts already.
        mirrors = "drive_mode" not in bus.registers or own.servos is not None
        self._joints = [
            Joint(name, servos[name], unit, mirrors and bool(servos[name].drive_mode))
            for name, unit in zip(self.stream.joints, self.stream.field_units, strict=True)
        ]
        if len(set(self._ids)) < len(self._ids):
            raise DeviceError("Two joints have one servo id", "Correct the calibration.")
        for joint, model in self._each("model"):
            if model not in bus.models:
                cause = f"{joint.name} is a servo of model {model}, which '{own.type}' cannot read"
                raise DeviceError(cause, "Check 'type' and 'port'.")
        stored = {"homing_offset", "range_min", "range_max", "drive_mode"} & set(bus.registers)
        for key in sorted(stored) if own.calibration else ():
            for joint, value in self._each(key):
                if value != (expected := getattr(joint.servo, key)):
                    cause = (
                        f"{path} is not the calibration of the arm on {own.port}: "
                        f"{joint.name} has {key} {value}, not {expected}"
                    )
                    raise DeviceError(cause, f"Are two ports swapped? If not: {RECALIBRATE}")
        for joint, mode in self._each("mode") if own.drive else ():
            if mode not in bus.position_modes:
                cause = f"{joint.name} is in operating mode {mode}, which takes no positions"
                raise DeviceError(cause, "Set position mode with LeRobot or the maker's tool.")

    def _each(self, register: str) -> list[tuple[Joint, int]]:
        return list(zip(self._joints, self._bus.insist(self._ids, register), strict=True))

    def _forbidden(self) -> str:
        """A rig file from a bag, a copy or an override cannot vouch: the one on disk must agree."""
        if not self.own.drive:
            return "the rig was started without 'drive: true'"
        try:
            text, running = read_text(Path(self._rig_file.origin)), self._rig_file
            # Parsing would cost the loop a period or two.
            on_disk = running if text == running.text and not running.changes else RigFile(text)
            if self.name in driven_arms(on_disk.rig):
                return ""
        except (RigsyncError, ValueError):
            pass
        return "the rig file on disk does not say 'drive: true'"

    def _check_stream(self) -> None:
        stream, own, at, error = self.stream, self.own, self._at, self._rig_file.error
        if stream.space not in (None, Space.JOINT_POSITION):
            raise error((*at, "space"), "a leader gives positions", "Use 'joint_position'.")
        if stream.rate_hz is None:
            raise error(at, "servos are polled at a rate", "Add 'rate_hz: 100'.")
        for unit in set(stream.field_units) - set(UNITS):
            raise error((*at, "units"), f"servos have no unit '{unit}'", suggest(unit, list(UNITS)))
        if bool(own.calibration) == bool(own.servos):
            remedy = "Give either 'calibration', a file of LeRobot's, or 'servos'."
            raise error((*at, "driver"), "the arm needs one calibration", remedy)
        for name in set(stream.joints) - set(own.servos or stream.joints):
            raise error((*at, "driver", "servos"), f"no servo '{name}'", "List every joint.")

    def _check_follows(self) -> None:
        stream, name, rig = self.stream, self.own.follows, self._rig_file.rig
        at, error = (*self._at, "driver", "follows"), self._rig_file.error
        if name is None:
            if self.own.drive:
                raise error(at[:-1], "'drive' needs commands", "Add 'follows: COMMAND_STREAM'.")
            return
        if stream.kind is Kind.COMMAND:
            raise error(at, "a leader follows nothing", "Move 'follows' to the joints stream.")
        commands = [n for n, s in rig.streams.items() if s.space is Space.JOINT_POSITION]
        if name not in commands:
            raise error(at, f"'{name}' is no joint_position command", suggest(name, commands))
        command = rig.streams[name]
        if absolute(command.topic).startswith(REPLAYED):
            raise error(at, "an arm never follows a replay", "Follow a live topic.")
        if min(stream.rate_hz or 0, command.rate_hz or MIN_FOLLOWER_HZ) < MIN_FOLLOWER_HZ:
            remedy = f"Give both a 'rate_hz' of {MIN_FOLLOWER_HZ} or more."
            raise error(at, f"'{self.name}' or '{name}' is too slow to drive an arm", remedy)
        units = dict(zip(command.joints, command.field_units, strict=True))
        for joint, unit in zip(stream.joints, stream.field_units, strict=True):
            if units.get(joint) != unit:
                cause = f"'{name}' does not give {joint} in {unit}"
                raise error(at, cause, "Give both streams the same joints and units.")


class FeetechArm(ServoArm):
    bus_type = FeetechBus
    stamp_source = StampSource.HOST


class DynamixelArm(ServoArm):
    bus_type = DynamixelBus
    stamp_source = StampSource.DEVICE
