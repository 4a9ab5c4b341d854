"""The only code that writes to servos. `Follower` decides when."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from rigsync.devices.device import DeviceError
from rigsync.devices.follower import SAG_DEG, Follower, Limits, resting_goal
from rigsync.devices.servo.bus import Bus
from rigsync.devices.servo.calibration import COUNTS_PER_DEG, COUNTS_PER_TURN, Joint

# An ALOHA follower sleeps with its shoulder 11 degrees outside its range.
MAX_OUTSIDE_DEG = 15


class ServoFollower(Follower):
    """`verify` raises a `DeviceError` if the servos' settings are not fit for driving."""

    def __init__(self, limits: Limits, bus: Bus, verify: Callable[[], None]) -> None:
        super().__init__(limits)
        self.joints: list[Joint] = []
        self._bus, self._verify = bus, verify
        self._entering: set[int] = set()  # ids of the servos that creep into their range

    def follow(self, counts: list[int] | None) -> None:
        """Take one control step, given the joints' encoder counts, or None if they were not read.

        While armed, it first reads every servo's torque switch, and disarms if one is off. If that
        reading fails, nothing is sent in this step.
        """
        if counts and self.armed:
            owners = {id_: joint.name for joint in self.joints for id_ in joint.servo.ids}
            if torques := self._bus.read(list(owners), "torque"):
                for name, torque in zip(owners.values(), torques[0], strict=True):
                    if not torque:
                        self.disarm(f"{name} lost its torque")
            else:
                counts = None
        self.step([count / COUNTS_PER_DEG for count in counts] if counts else None)

    def _degrees(self, values: list[float]) -> list[float]:
        """Convert a command to degrees from encoder count zero, clamped to each joint's range."""
        return [j.counts(v) / COUNTS_PER_DEG for j, v in zip(self.joints, values, strict=True)]

    def _switch_on(self) -> list[float]:
        """Switch the torque on so that the arm holds still, and return the goals in degrees.

        A joint that is a little outside its range creeps into it at the approach speed.

        Raise a `DeviceError` if the servos' settings are unsafe, a joint is over `MAX_OUTSIDE_DEG`
        outside its range or has switched itself off for a fault, or a write is not confirmed.
        """
        self._verify()
        goals, self._entering = {}, set()
        for joint, torque, old, position in self._state():
            servo, outside_deg = joint.servo, _outside_deg(joint, position)
            for id_ in () if torque else servo.ids:
                if fault := self._bus.faults[id_]:
                    cause = f"{joint.name} has switched itself off ({fault})"
                    raise DeviceError(cause, "Let it cool, and switch its power off and on.")
            # Torque makes a Dynamixel forget its turns. It would then go the long way round.
            has_turned = outside_deg and not 0 <= position < COUNTS_PER_TURN
            if outside_deg > MAX_OUTSIDE_DEG or has_turned:
                cause = f"{joint.name} is outside its calibrated range"
                raise DeviceError(cause, "Move it in by hand.")
            if outside_deg:
                self._entering.add(servo.id)
            goals[servo.id] = round(servo.within(_resting(old, position) if torque else position))
        # A servo takes no goal outside its range, so it must slow that first move down itself.
        slow = max(1, int(self._limits.approach_deg_s / self._bus.speed_unit_deg_s))
        self._set("speed", {id_: slow if id_ in self._entering else 0 for id_ in goals})
        self._set("goal", goals)
        self._set("torque", dict.fromkeys(goals, 1))
        return [goal / COUNTS_PER_DEG for goal in goals.values()]

    def _move(self, goals: list[float], positions: list[float]) -> list[float]:
        """Send these goals in degrees, kept within each joint's range, and return what was sent.

        A joint that is still creeping into its range ignores its goal, and is sent the nearest
        point in range to its measured position. Once it is nearly there, its servo's speed limit is
        lifted.
        """
        counts = {}
        for joint, goal, position in zip(self.joints, goals, positions, strict=True):
            id_ = joint.servo.id
            if id_ in self._entering:
                goal = position
                if _outside_deg(joint, position * COUNTS_PER_DEG) <= SAG_DEG:
                    self._entering.remove(id_)
                    self._bus.write("speed", {id_: 0})
            counts[id_] = joint.servo.within(goal * COUNTS_PER_DEG)
        self._bus.write("goal", {id_: round(goal) for id_, goal in counts.items()})
        return [goal / COUNTS_PER_DEG for goal in counts.values()]

    def _rest(self, positions: list[float]) -> bool:
        """Make each powered joint hold where it now is, and return False if the bus failed.

        Positions are read anew, so `positions` is not used. A joint keeps its goal if it is within
        `SAG_DEG` of it, or is further than that outside its range.
        """
        try:
            goals = {
                joint.servo.id: round(joint.servo.within(position))
                for joint, torque, old, position in self._state()
                if torque and _resting(old, position) != old
                if _outside_deg(joint, position) <= SAG_DEG
            }
            if goals:
                self._set("goal", goals)
        except DeviceError:
            return False
        return True

    def _state(self) -> list[tuple[Joint, int, int, int]]:
        """Read and return (joint, torque switch, goal, position) for each joint, in encoder counts.

        Raise a `DeviceError` if a servo is silent.
        """
        ids = [joint.servo.id for joint in self.joints]
        torques, goals, positions = self._bus.insist(ids, "torque", "goal", "position")
        return list(zip(self.joints, torques, goals, positions, strict=True))

    def _set(self, register: str, values: Mapping[int, int]) -> None:
        """Write a register, with `values` by servo id, and read it back from each joint's motors.

        Raise a `DeviceError` if a motor does not confirm its value.
        """
        self._bus.write(register, values)
        joints = {id_: j for j in self.joints if j.servo.id in values for id_ in j.servo.ids}
        (read_back,) = self._bus.insist(list(joints), register)
        for joint, value in zip(joints.values(), read_back, strict=True):
            if value != values[joint.servo.id]:
                cause = f"{joint.name} does not confirm its {register}"
                raise DeviceError(cause, "Check its cable and power.")


def _outside_deg(joint: Joint, counts: float) -> float:
    """Return how many degrees these encoder counts lie outside the joint's range."""
    return abs(joint.servo.within(counts) - counts) / COUNTS_PER_DEG


def _resting(goal: int, position: int) -> int:
    """Return `goal` if the joint is within `SAG_DEG` of it, else `position`, in encoder counts."""
    return round(resting_goal(goal / COUNTS_PER_DEG, position / COUNTS_PER_DEG) * COUNTS_PER_DEG)
