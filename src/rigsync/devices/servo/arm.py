"""One arm on one serial port: a leader that gives commands, or a follower that gives its state."""

from __future__ import annotations

import contextlib
from typing import ClassVar

from pydantic import Field

from rigsync.devices.arm import Arm, ArmOptions
from rigsync.devices.device import DeviceError, Measurement, Probe, Sample
from rigsync.devices.servo import settings
from rigsync.devices.servo.bus import Bus, DynamixelBus, FeetechBus
from rigsync.devices.servo.calibration import (
    COUNTS_PER_TURN,
    RECALIBRATE,
    UNITS,
    Joint,
    Servo,
    calibration_path,
    read_calibration,
)
from rigsync.devices.servo.follower import ServoFollower
from rigsync.spec.model import suggest
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import Kind, Space, StampSource
from rigsync.timing.device_clock import DeviceClock

USUAL_BAUDS = (1_000_000, 57_600)  # Dynamixels leave the factory at the second, and so does GELLO.


class ServoOptions(ArmOptions):
    """An arm of Feetech or Dynamixel servos. Its stream needs `joints`, `units` and `rate_hz`.

    The unit `deg` is LeRobot's degrees, at 4095 counts a turn, from `zero` or else the middle of
    the range. `rad` has the same zero, at 4096 counts a turn. `range_m100_100` and `range_0_100`
    are the calibrated range, clamped. As in LeRobot, a calibration file's `drive_mode` mirrors only
    those two, and only on Feetech servos.

    Attributes:
        port: Best a path under `/dev/serial/by-id/`.
        baud: By default 1000000, or else 57600.
        calibration: A LeRobot calibration file. A relative path lies in `$HF_LEROBOT_CALIBRATION`
            or `~/.cache/huggingface/lerobot/calibration`.
        expect: By joint, settings and the values that they must have, as in `{elbow: {p_gain:
            100}}`. They replace the built-in bounds on `mode`, `drive_mode`, `return_delay`,
            `range_min`, `range_max`, `p_gain`, a gripper's `current_limit` or `torque_limit`, and a
            shadow's `secondary_id`.
    """

    port: str
    baud: int | None = Field(default=None, ge=1)
    calibration: str | None = None
    servos: dict[str, Servo] | None = None
    expect: dict[str, dict[str, int]] = {}

    @property
    def address(self) -> str:
        """Return the path of the arm's serial port."""
        return self.port


class ServoArm(Arm[ServoOptions]):
    options_model = ServoOptions
    bus_type: ClassVar[type[Bus]]
    follower: ServoFollower | None = None

    def __init__(self, rig_file: RigFile, options: dict[str, ServoOptions]) -> None:
        """Prepare the bus, unopened, and a follower if the arm follows a command stream."""
        super().__init__(rig_file, options)
        self._bus = self.bus_type(self.settings.port)
        self._polled = ["position", "tick"] if "tick" in self._bus.registers else ["position"]
        self._joints: list[Joint] = []
        self._last_counts: list[float] = []
        if self.settings.follows:
            self.follower = ServoFollower(self._limits, self._bus, self._verify)

    def open(self) -> None:
        """Open the serial port, check the servos against the calibration, and start disarmed.

        Nothing is written to the servos. Raise a `DeviceError` if they do not answer, do not match,
        or are not fit to be driven when they are to be.
        """
        self._connect()
        if self.follower:
            self.follower.joints = self._joints
        if "tick" in self._polled:
            self.clocks[self.name] = DeviceClock(1000, wrap=1 << 15)
        self._last_counts = [joint.servo.middle for joint in self._joints]
        self._begin()

    def read(self) -> list[Sample]:
        """Return the next reading of the joints in the stream's units, and step any follower.

        The result is empty if no reading is due within `MAX_BLOCK_S`, or if the servos did not
        answer, which counts as lost. A leader's angles are kept free of leaps by whole turns.

        Raise a `DeviceError` if the port fails, or a servo has been silent for half a second.
        """
        if not self._await_turn():
            return []
        state = self._bus.read(self._ids, *self._polled)
        stamp_ns = self._bus.asked_ns  # The request is nearer to the sampling than the reply is.
        if state and (clock := self.clocks.get(self.name)):
            stamp_ns = clock.stamp(state[1][0], *self.host.now())
        if self.follower:
            self.follower.follow(state[0] if state else None)
        if self._is_gone(state is not None):
            self._bus.insist(self._ids, "position")
        if state is None:
            return []
        counts = self._unwrapped(state[0]) if self.stream.kind is Kind.COMMAND else state[0]
        values = [joint.value(count) for joint, count in zip(self._joints, counts, strict=True)]
        return [Measurement(self.name, stamp_ns, values)]

    def close(self) -> None:
        """Disarm any follower, leave the arm holding its position, and close the bus.

        Torque stays on: without it the arm would fall.
        """
        if self.follower and self.follower.armed:
            self.follower.disarm("the arm was disconnected")
            with contextlib.suppress(DeviceError):
                if state := self._bus.read(self._ids, "position"):
                    self.follower.follow(state[0])
        self._bus.close()

    def diagnostics(self, stream: str) -> dict[str, object]:
        """Return any follower's state, the `calibration` used, and faults as a `warning`."""
        calibration, warning = (
            self.settings.calibration or "the rig file",
            "; ".join(self._faults()),
        )
        return super().diagnostics(stream) | {"calibration": calibration, "warning": warning}

    def probe(self) -> Probe:
        """Check the servos against the calibration without writing to them, and close the port.

        Return how many there are, with a warning for each fault that one reports. Raise a
        `DeviceError` as `open` does.
        """
        try:
            self._connect()
        finally:
            self._bus.close()
        description = f"{len(self._joints)} servos on {self.settings.port}"
        warnings = tuple(f"{fault}. Check its load and power supply." for fault in self._faults())
        return Probe(description, warnings)

    @property
    def _ids(self) -> list[int]:
        """Return the bus id of each joint's main servo, in the joints' order."""
        return [joint.servo.id for joint in self._joints]

    def _unwrapped(self, counts: list[int]) -> list[float]:
        """Shift each encoder count by whole turns to lie nearest the last, and remember the result.

        A servo counts its turns from where it was switched on, or not at all.
        """
        self._last_counts = [
            count - COUNTS_PER_TURN * round((count - last) / COUNTS_PER_TURN)
            for count, last in zip(counts, self._last_counts, strict=True)
        ]
        return self._last_counts

    def _faults(self) -> list[str]:
        """Return a sentence for each servo that last reported a hardware fault."""
        faults = [(j.name, self._bus.faults.get(id_)) for j in self._joints for id_ in j.servo.ids]
        return [f"{name} reports: {fault}" for name, fault in faults if fault]

    def _verify(self) -> None:
        """Raise a `DeviceError` unless the servos' settings are safe and as expected."""
        settings.verify(self._bus, self._joints, self.settings.expect)

    def _connect(self) -> None:
        """Open the bus, load the calibration and match its joints to the servos, writing nothing.

        Raise a `DeviceError` if a joint is missing, an id is shared, a model is unknown, or the
        servos hold another calibration than the file. With `drive`, their settings must be safe to
        drive with too.
        """
        bus, own = self._bus, self.settings
        bus.open(own.baud or USUAL_BAUDS[0])
        path = calibration_path(own.calibration or "")
        servos = own.servos or read_calibration(path)
        if missing := [name for name in self.stream.joints if name not in servos]:
            raise DeviceError(f"{path} has no '{missing[0]}'", suggest(missing[0], list(servos)))
        self._joints = [
            Joint(name, servos[name], unit, bool(servos[name].drive_mode) and self._mirrors(unit))
            for name, unit in zip(self.stream.joints, self.stream.field_units, strict=True)
        ]
        ids = [id_ for joint in self._joints for id_ in joint.servo.ids]
        if len(set(ids)) < len(ids):
            raise DeviceError("Two joints have one servo id", "Correct the calibration.")
        self._find_baud()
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
        if own.drive:
            settings.refuse_unlisted_shadows(bus, self._joints)
            self._verify()

    def _find_baud(self) -> None:
        """Leave the bus open at the given `baud`, or else a usual rate at which servos answer.

        Raise a `DeviceError` if none answers, or the bus is too slow for the stream's `rate_hz`.
        """
        bus, baud = self._bus, self.settings.baud
        bauds = [baud] if baud else USUAL_BAUDS
        for tried_baud in bauds:
            if tried_baud != bus.baud:
                bus.close()
                bus.open(tried_baud)
            if any(bus.read([id_], "model") for id_ in self._ids[:2]):
                break
        else:
            cause = f"No servo answers on {bus.path} at {' or '.join(map(str, bauds))} baud"
            raise DeviceError(cause, "Check the arm's power supply, 'port' and 'baud'.")
        # A follower also has its torque read and its goals written, which takes as long again.
        busy_ms = bus.transfer_ms(len(self._ids), *self._polled) * (1 + self.settings.drive)
        if busy_ms > 1e3 * self._limits.period_s:
            cause = f"At {bus.baud} baud, this arm can be read {1e3 // busy_ms:g} times a second"
            remedy = f"Lower 'rate_hz', or set the servos to 1000000 baud with {bus.tool}."
            raise DeviceError(cause, remedy)

    def _mirrors(self, unit: str) -> bool:
        """Tell whether a joint in this unit is to be mirrored when its calibration says so.

        One that is listed under `servos` in the rig file always is. With a calibration file it is
        as in LeRobot, which mirrors no angle, nor a servo that has a drive mode of its own.
        """
        is_range = unit.startswith("range")
        return bool(self.settings.servos) or (is_range and "drive_mode" not in self._bus.registers)

    def _each(self, register: str) -> list[tuple[Joint, int]]:
        """Read one register of every joint's servo, and pair each joint with its value."""
        return list(zip(self._joints, self._bus.insist(self._ids, register)[0], strict=True))

    def _check_stream(self) -> None:
        """Raise a `UsageError` for a space, unit, calibration or `expect` unfit for servos."""
        stream, own, error = self.stream, self.settings, self.rig_error
        if stream.space not in (None, Space.JOINT_POSITION):
            raise error("space", "a leader gives positions", "Use 'joint_position'.")
        for unit in set(stream.field_units) - set(UNITS):
            raise error("units", f"servos have no unit '{unit}'", suggest(unit, list(UNITS)))
        if bool(own.calibration) == bool(own.servos):
            remedy = "Give either 'calibration', a file of LeRobot's, or 'servos'."
            raise error("driver", "the arm needs one calibration", remedy)
        for name in set(stream.joints) - set(own.servos or stream.joints):
            raise error("driver.servos", f"no servo '{name}'", "List every joint.")
        known = [name for name in settings.SETTINGS if name in self.bus_type.registers]
        expected = [name for registers in own.expect.values() for name in registers]
        for given, valid in (own.expect, list(stream.joints)), (expected, known):
            for name in set(given) - set(valid):
                raise error("driver.expect", f"no '{name}'", suggest(name, valid))
        if "secondary_id" not in known and any(s.shadow for s in (own.servos or {}).values()):
            raise error("driver.servos", "these servos have no shadows", "Remove it.")


class FeetechArm(ServoArm):
    bus_type = FeetechBus
    stamp_source = StampSource.HOST


class DynamixelArm(ServoArm):
    bus_type = DynamixelBus
    stamp_source = StampSource.DEVICE
