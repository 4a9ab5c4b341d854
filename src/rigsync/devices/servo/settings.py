"""The settings that servos must have before they are driven. They are read, never changed.

The bounds on gains and on the return delay are ours, set around the makers' and LeRobot's values.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rigsync.devices.device import DeviceError
from rigsync.devices.servo.bus import Bus, DynamixelBus
from rigsync.devices.servo.calibration import COUNTS_PER_DEG, Joint

SETTINGS = (
    *("mode", "drive_mode", "return_delay", "range_min", "range_max", "secondary_id"),
    *("p_gain", "i_gain", "d_gain", "current_limit", "torque_limit"),
)
SHADOW_SLACK_DEG = 2
# Dynamixel's operating modes and models.
POSITION, CURRENT_BASED_POSITION = 3, 5
XM430 = (1020, 1030)
WITHOUT_CURRENT_SENSOR = (1060, 1070, 1080, 1090, 1160)  # XL430, XC430 and their twins
FAR = 1 << 31


class Need(NamedTuple):
    register: str
    low: int
    high: int
    fix: int
    harm: str


def verify(bus: Bus, joints: Sequence[Joint], expected: Mapping[str, Mapping[str, int]]) -> None:
    """Read the servos' settings, and raise a `DeviceError` with the fix if one is unsafe to drive.

    `expected` gives exact values by joint and then by register, which replace the built-in limits
    for those registers. A joint's second motor must also match the first in its settings and
    position. Nothing is written.
    """
    ids = [id_ for joint in joints for id_ in joint.servo.ids]
    names = ["model", "position", *(name for name in SETTINGS if name in bus.registers)]
    rows = zip(*bus.insist(ids, *names), strict=True)
    readings = {id_: dict(zip(names, row, strict=True)) for id_, row in zip(ids, rows, strict=True)}
    for joint in joints:
        servo, has = joint.servo, readings[joint.servo.id]
        own = expected.get(joint.name, {})
        needs = [need for need in _needs(bus, joint, has) if need.register not in own]
        needs += [_exactly(name, value, "it is not as expected") for name, value in own.items()]
        _require(bus, joint.name, servo.id, has, needs)
        if servo.shadow is not None:
            name, shadow = f"The shadow of {joint.name}", readings[servo.shadow]
            _require(bus, name, servo.shadow, shadow, list(_shadow_needs(servo.id, has)))
            apart_deg = abs(shadow["position"] - has["position"]) / COUNTS_PER_DEG
            if apart_deg > SHADOW_SLACK_DEG:
                cause = f"{name} reads {apart_deg:.0f} degrees from it, so the two would fight"
                remedy = f"Correct the homing offset of servo {servo.shadow}, as Interbotix's "
                raise DeviceError(cause, f"{remedy}driver does when it starts.")


def refuse_unlisted_shadows(bus: Bus, joints: Sequence[Joint]) -> None:
    """Raise a `DeviceError` if a joint has a second servo that the rig file does not list.

    Such a servo has the next id, and one that is not listed would go unchecked. Do nothing on a bus
    whose servos have no secondary id.
    """
    listed = {id_ for joint in joints for id_ in joint.servo.ids}
    for joint in joints if "secondary_id" in bus.registers else ():
        id_ = joint.servo.id + 1
        if id_ not in listed and bus.read([id_], "secondary_id") == [[joint.servo.id]]:
            cause = f"Servo {id_} obeys {joint.name} too, but the rig file does not know it"
            raise DeviceError(cause, f"Add 'shadow: {id_}' to {joint.name} under 'servos'.")


def _needs(bus: Bus, joint: Joint, has: Mapping[str, int]) -> Iterator[Need]:
    """Yield the range that each of a servo's settings must lie in, with a fix and the harm if not.

    `has` holds the servo's present values by register, since its model and mode decide what it
    needs.
    """
    is_gripper, squeezes = "gripper" in joint.name.lower(), "it would squeeze until it overloads"
    no_positions, gain = "it takes no positions", "it would sag or shake"
    if isinstance(bus, DynamixelBus):
        if is_gripper and has["model"] not in WITHOUT_CURRENT_SENSOR:
            yield _exactly("mode", CURRENT_BASED_POSITION, squeezes)
        if is_gripper and has["model"] in XM430:
            yield Need("current_limit", 1, 300, 200, squeezes)  # Interbotix's values for ALOHA
        yield Need("mode", POSITION, CURRENT_BASED_POSITION, POSITION, no_positions)
        profile = "its speed cannot be limited, or a goal switches it on"
        yield Need("drive_mode", 0, 1, has["drive_mode"] & 1, profile)
        yield Need("p_gain", 200, 2000, 800, gain)
    else:
        if is_gripper:
            yield Need("torque_limit", 1, 500, 500, squeezes)  # LeRobot's value
        yield _exactly("mode", 0, no_positions)
        yield Need("p_gain", 8, 64, 16, gain)
    yield Need("return_delay", 0, 25, 0, "it answers late")
    if has["mode"] in (0, POSITION):  # The other modes have no limits.
        low, high, harm = joint.servo.range_min, joint.servo.range_max, "it would ignore some goals"
        yield Need("range_min", -FAR, low, low, harm)
        yield Need("range_max", high, FAR, high, harm)


def _shadow_needs(main_id: int, main: Mapping[str, int]) -> Iterator[Need]:
    """Yield the settings that a joint's second motor needs so as not to fight the first.

    `main` holds the first motor's values by register.
    """
    fights = "the joint's two motors would fight"
    yield _exactly("secondary_id", main_id, fights)
    yield _exactly("drive_mode", main["drive_mode"] ^ 1, fights)  # They face each other.
    for name in "mode", "range_min", "range_max", "p_gain", "i_gain", "d_gain":
        yield _exactly(name, main[name], fights)


def _exactly(register: str, value: int, harm: str) -> Need:
    """Describe a register that must hold one value, and the harm if it does not."""
    return Need(register, value, value, value, harm)


def _require(bus: Bus, name: str, id_: int, has: Mapping[str, int], needs: list[Need]) -> None:
    """Raise a `DeviceError`, with the fix, for the first register that is out of range.

    `has` holds the values that were read from the servo `id_`, and `name` is what the message calls
    it.
    """
    for register, low, high, fix, harm in needs:
        if not low <= has[register] <= high:
            where = f"address {bus.registers[register].address} of servo {id_}"
            cause = f"{name} has {register} {has[register]}, so {harm}"
            raise DeviceError(cause, f"Set {where} to {fix} with {bus.tool}.")
