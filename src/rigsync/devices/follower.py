"""Every rule on when an arm may move, and how fast. It is no emergency stop."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from rigsync.devices.device import DeviceError

FRESH_NS = 100_000_000
CAUGHT_UP_DEG = 1
SAG_DEG = 3  # How far its load may pull a resting joint from its goal.


@dataclass(frozen=True)
class Limits:
    """`forbidden` gives the reason why this arm must not be driven at all, or nothing."""

    joints: Sequence[str]
    forbidden: Callable[[], str]
    approach_deg_s: float
    max_speed_deg_s: float
    max_step_deg: float
    period_s: float


class Follower(ABC):
    """Switches nothing on until it is armed. Lists have one angle a joint, in degrees.

    Attributes:
        listen: Called just before each step, to pass on what has arrived through `hear`.
        veto: Why the commands cannot be trusted. Whoever listens keeps it current.
        reason: Why it is not armed.
    """

    def __init__(self, limits: Limits) -> None:
        self.listen: Callable[[], None] = lambda: None
        self.now_ns: Callable[[], int] = time.time_ns
        self.veto = ""
        self.armed = self.by_operator = False
        self.reason = "the driver has started"
        self.disarms = 0
        self._limits = limits
        self._may_write = self._is_resting = False
        self._goals: list[float] = []
        self._targets: list[float] = []
        self._approaching: set[int] = set()
        self._command_ns = self._stepped_ns = 0

    def connect(self) -> None:
        """Start afresh and disarmed, after the arm has been connected.

        Earlier goals and commands are forgotten. If driving is forbidden at this moment, nothing is
        written to the arm until it is connected again.
        """
        self.disarm("the arm was connected again")
        self._goals, self._targets, self._command_ns, self._stepped_ns = [], [], 0, 0
        self._may_write, self._is_resting = not self._limits.forbidden(), False

    def hear(self, stamp_ns: int, positions: Mapping[str, float]) -> None:
        """Make a command's positions, by joint name, the targets that later steps move towards.

        A command is silently ignored if it is not stamped within 100 ms of now, is older than a
        fresh one already taken, lacks a finite value for any joint, or comes before the arm was
        first read. A joint whose target jumps by over 180 degrees goes there at the slow approach
        speed.
        """
        values = [positions.get(name, math.nan) for name in self._limits.joints]
        is_overtaken = stamp_ns < self._command_ns and self._is_fresh(self._command_ns)
        is_valid = self._is_fresh(stamp_ns) and all(map(math.isfinite, values))
        if is_overtaken or not is_valid or not self._stepped_ns:
            return
        targets = self._degrees(values)
        # A command that wraps round must not whip the joint through a full turn.
        jumps = (abs(new - old) for new, old in zip(targets, self._targets, strict=False))
        self._approaching |= {index for index, jump in enumerate(jumps) if jump > 180}
        self._targets, self._command_ns = targets, stamp_ns

    def approach(self) -> None:
        """Limit each joint to the slow approach speed until it has caught up with the commands.

        They may lie far from where the arm is. This call itself moves nothing.
        """
        self._approaching = set(range(len(self._limits.joints)))

    def arm(self) -> str:
        """Switch the torque on and start following, slowly at first. Return why not, or ''.

        It refuses if the rig file forbids driving, the commands cannot be trusted, the last command
        or reading is over 100 ms old, or the arm cannot be switched on. An arm that is armed
        already is left as it is.
        """
        refusal = self._limits.forbidden() or self._hindrance()
        if not refusal and not self._may_write:
            refusal = "the rig file did not say 'drive: true' when the arm was connected"
        if refusal or self.armed:
            return refusal
        try:
            self._goals = self._switch_on()
        except DeviceError as error:
            return str(error).rstrip(".")
        self.armed, self.reason, self._stepped_ns = True, "", self.now_ns()
        self.approach()
        return ""

    def disarm(self, reason: str, by_operator: bool = False) -> None:
        """Stop following commands, note the reason, and count it. Do nothing if not armed.

        Nothing is sent to the arm now. The next `step` brings it to rest, with its torque on.
        """
        if self.armed:
            self.armed, self.reason, self.by_operator = False, reason, by_operator
            self.disarms += 1
            self._is_resting = False

    def step(self, positions: list[float] | None) -> None:
        """Take in new commands and move the arm one step, or disarm it if it may not go on.

        Call it once a period with the joints' measured angles in degrees, or with None if they
        could not be read, in which case nothing is sent. A disarmed arm is told once to hold still,
        unless driving it is forbidden.
        """
        self.listen()
        if self.armed and (hindrance := self._hindrance()):
            self.disarm(hindrance)
        if positions is None:
            return
        now_ns = self.now_ns()
        # Lost time is not made up for, or a hiccup would end in a jerk.
        elapsed_s = min(max(now_ns - self._stepped_ns, 0) / 1e9, 2 * self._limits.period_s)
        self._stepped_ns = now_ns
        if self.armed:
            goals = [self._advance(*goal, elapsed_s) for goal in enumerate(positions)]
            self._goals = self._move(goals, positions)
        elif self._may_write and not self._is_resting:
            self._is_resting = self._rest(positions)

    @abstractmethod
    def _degrees(self, values: list[float]) -> list[float]:
        """Convert a command from the stream's units to degrees, within the arm's range if known."""

    @abstractmethod
    def _switch_on(self) -> list[float]:
        """Make the arm hold its place, and return its goals in degrees.

        Raise a `DeviceError` if it cannot.
        """

    @abstractmethod
    def _move(self, goals: list[float], positions: list[float]) -> list[float]:
        """Send these goals in degrees, or more careful ones, and return those that were sent.

        `positions` are the joints' measured angles.
        """

    @abstractmethod
    def _rest(self, positions: list[float]) -> bool:
        """Make each powered joint hold still near its measured position, as `resting_goal` says.

        Return True when that is done, or False to be called again at the next step.
        """

    def _is_fresh(self, stamp_ns: int) -> bool:
        """Tell whether a time lies within `FRESH_NS` of now, before or after."""
        return abs(self.now_ns() - stamp_ns) < FRESH_NS

    def _hindrance(self) -> str:
        """Return why the arm may not follow commands now, or an empty text if it may."""
        if self.veto:
            return self.veto
        if not self._is_fresh(self._stepped_ns):
            return "the arm has not been read for 100 ms"
        if not self._is_fresh(self._command_ns):
            return "there is no valid command under 100 ms old"
        return ""

    def _advance(self, index: int, position: float, elapsed_s: float) -> float:
        """Return a joint's next goal in degrees, moved from its last goal towards its target.

        The goal moves no faster than the speed limit allows in `elapsed_s`, and aims no further
        than `max_step_deg` from the measured `position`. A joint that has caught up with its target
        is also freed from the slow approach speed.
        """
        goal, target, limits = self._goals[index], self._targets[index], self._limits
        if abs(target - goal) <= CAUGHT_UP_DEG:
            self._approaching.discard(index)
        speed = limits.max_speed_deg_s
        if index in self._approaching:
            speed = min(speed, limits.approach_deg_s)
        # Near the measured position, so that a joint that was blocked does not leap when freed.
        return _towards(goal, _towards(position, target, limits.max_step_deg), speed * elapsed_s)


def resting_goal(goal_deg: float, position_deg: float) -> float:
    """Return the goal that stops a joint: the present one if within `SAG_DEG`, else its position.

    A goal that followed the position would let a loaded arm sink, so one that holds is kept.
    """
    return goal_deg if abs(goal_deg - position_deg) <= SAG_DEG else position_deg


def _towards(start: float, end: float, most: float) -> float:
    """Move from `start` towards `end`, by no more than `most`."""
    return min(max(end, start - most), start + most)
