"""A simulated arm that obeys commands, under the same rules as a real one."""

from __future__ import annotations

import math
import time

from rigsync.devices.arm import Arm, ArmOptions
from rigsync.devices.device import Measurement, Sample
from rigsync.devices.follower import Follower
from rigsync.devices.sim.arm import REST
from rigsync.devices.sim.base import ArmNumber, joint_columns
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import Kind, StampSource

RESPONSE_S = 0.05  # The time constant with which a joint nears its goal.


class FollowerOptions(ArmOptions):
    """A simulated arm that obeys commands once it is armed.

    Cameras show a pink block, which its operator follows 0.4 s behind.

    Attributes:
        arm: Which of the two simulated arms it is.
    """

    arm: ArmNumber = 1


class _Servos(Follower):
    goals: list[float]

    def _degrees(self, values: list[float]) -> list[float]:
        """Convert a command from radians to degrees, without clamping it to any range."""
        return list(map(math.degrees, values))

    def _switch_on(self) -> list[float]:
        """Return the present goals in degrees. A simulated arm has no torque to switch on."""
        return self.goals

    def _move(self, goals: list[float], positions: list[float]) -> list[float]:
        """Keep these goals for the simulated joints to approach, and return them unchanged."""
        self.goals = goals
        return goals

    def _rest(self, positions: list[float]) -> bool:
        """Make the joints' present positions their goals, and return True."""
        self.goals = positions
        return True


class SimFollower(Arm[FollowerOptions]):
    options_model = FollowerOptions
    kinds = (Kind.JOINTS,)
    stamp_source = StampSource.HOST
    follower: _Servos

    def __init__(self, rig_file: RigFile, options: dict[str, FollowerOptions]) -> None:
        super().__init__(rig_file, options)
        self.follower = _Servos(self._limits)
        self._angles = [math.degrees(REST[column]) for column in joint_columns(rig_file, self.name)]
        self.follower.goals, self._read_ns = self._angles, 0

    def open(self) -> None:
        """Start the reading schedule, disarmed. The simulated joints stay where they were."""
        self._begin()

    def read(self) -> list[Sample]:
        """Move the simulated joints towards their goals, step the follower, and return one sample.

        The angles are in radians. The result is empty if no reading is due within `MAX_BLOCK_S`.
        """
        if not self._await_turn():
            return []
        before_ns, self._read_ns = self._read_ns, time.time_ns()
        left = math.exp(-abs(self._read_ns - before_ns) / 1e9 / RESPONSE_S)
        pairs = zip(self._angles, self.follower.goals, strict=True)
        self._angles = [goal + (angle - goal) * left for angle, goal in pairs]
        self.follower.step(self._angles)
        return [Measurement(self.name, self._read_ns, list(map(math.radians, self._angles)))]
