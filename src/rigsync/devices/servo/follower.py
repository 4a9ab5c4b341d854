"""The only code that moves an arm, and every rule on when it may. It is no emergency stop."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from rigsync.devices.servo.bus import Bus
from rigsync.devices.servo.calibration import COUNTS_PER_DEG, COUNTS_PER_TURN, Joint

FRESH_NS = 100_000_000
# Torque pulls a joint into its range, so it is switched on only this near to it.
RANGE_SLACK = 2 * COUNTS_PER_DEG
CAUGHT_UP = 1 * COUNTS_PER_DEG
SAG = 3 * COUNTS_PER_DEG  # How far its load may pull a resting joint from its goal.


@dataclass(frozen=True)
class Limits:
    approach_deg_s: float
    max_speed_deg_s: float
    max_step_deg: float
    period_s: float


class Follower:
    """Holds its place until it is armed. `arm` and `disarm` touch no hardware: `step` does.

    Attributes:
        listen: Called just before each step, to pass on what has arrived through `hear`.
        veto: Why the commands cannot be trusted. Whoever listens keeps it current.
        reason: Why it is not armed.
    """

    def __init__(self, bus: Bus, limits: Limits, forbidden: Callable[[], str]) -> None:
        self.listen: Callable[[], None] = lambda: None
        self.now_ns: Callable[[], int] = time.time_ns
        self.veto = ""
        self.armed = self.by_operator = False
        self.reason = "the driver has started"
        self.disarms = 0
        self.loose = ""  # which joint is not being held, and why
        self._bus, self._limits, self._forbidden = bus, limits, forbidden
        self._joints: list[Joint] = []
        self._may_write = False
        self._goals: dict[int, float] = {}  # in counts, by servo id
        self._held: set[int] = set()
        self._approaching: set[int] = set()
        self._targets: dict[int, float] = {}
        self._command_ns = self._stepped_ns = 0

    def connect(self, joints: list[Joint]) -> None:
        self.disarm("the arm was connected again")
        self._joints, self._targets, self._command_ns, self._stepped_ns = joints, {}, 0, 0
        self._may_write = not self._forbidden()
        self._held.clear()
        self._goals.clear()

    def hear(self, stamp_ns: int, positions: Mapping[str, float]) -> None:
        """A command that lacks a joint, or holds NaN or infinity for one, is ignored whole."""
        values = [positions.get(joint.name, math.nan) for joint in self._joints]
        is_overtaken = stamp_ns < self._command_ns and self._is_fresh(self._command_ns)
        if is_overtaken or not self._is_fresh(stamp_ns) or not all(map(math.isfinite, values)):
            return
        for joint, value in zip(self._joints, values, strict=True):
            id_, target = joint.servo.id, joint.counts(value)
            # A leader's encoder that wraps round must not whip the joint through a full turn.
            if abs(target - self._targets.get(id_, target)) > COUNTS_PER_TURN / 2:
                self._approaching.add(id_)
            self._targets[id_] = target
        self._command_ns = stamp_ns

    def arm(self) -> str:
        """Returns why it refuses, or nothing."""
        refusal = self._forbidden() or self._hindrance() or self.loose
        if not refusal and not self._may_write:
            refusal = "the rig file did not say 'drive: true' when the arm was connected"
        if not refusal and not self.armed:
            self.armed, self.reason = True, ""
            self._approaching = {joint.servo.id for joint in self._joints}
        return refusal

    def disarm(self, reason: str, by_operator: bool = False) -> None:
        if self.armed:
            self.armed, self.reason, self.by_operator = False, reason, by_operator
            self.disarms += 1
            self._held.clear()
            self._goals.clear()
            self.loose = "it is still coming to rest"

    def step(self, positions: list[int] | None) -> None:
        """Call once a period with the joints' counts, or with None if they could not be read."""
        ids = [joint.servo.id for joint in self._joints]
        torques = self._bus.read(ids, "torque") if positions and self._may_write else None
        self.listen()
        if self.armed and (hindrance := self._hindrance()):
            self.disarm(hindrance)
        if positions is None or (self._may_write and torques is None):
            return
        now_ns = self.now_ns()
        # Lost time is not made up for, or a hiccup would end in a jerk.
        elapsed_s = min(max(now_ns - self._stepped_ns, 0) / 1e9, 2 * self._limits.period_s)
        self._stepped_ns = now_ns
        if torques is None:
            return
        for joint, torque in zip(self._joints, torques[0], strict=True):
            if not torque:
                self.disarm(f"{joint.name} lost its torque")
                self._held.discard(joint.servo.id)
                self._goals.pop(joint.servo.id, None)
        if self.armed:
            for joint, position in zip(self._joints, positions, strict=True):
                self._advance(joint, position, elapsed_s)
            self._bus.write("goal", {id_: round(goal) for id_, goal in self._goals.items()})
        elif len(self._held) < len(ids):
            states = zip(self._joints, positions, torques[0], strict=True)
            troubles = [self._hold(*state) for state in states]
            self.loose = next(filter(None, troubles), "")

    def _is_fresh(self, stamp_ns: int) -> bool:
        return abs(self.now_ns() - stamp_ns) < FRESH_NS

    def _hindrance(self) -> str:
        if self.veto:
            return self.veto
        if not self._is_fresh(self._stepped_ns):
            return "the arm has not been read for 100 ms"
        if not self._is_fresh(self._command_ns):
            return "there is no valid command under 100 ms old"
        return ""

    def _advance(self, joint: Joint, position: int, elapsed_s: float) -> None:
        id_, limits = joint.servo.id, self._limits
        goal, target = self._goals[id_], self._targets[id_]
        if abs(target - goal) <= CAUGHT_UP:
            self._approaching.discard(id_)
        speed = limits.max_speed_deg_s
        if id_ in self._approaching:
            speed = min(speed, limits.approach_deg_s)
        # Near the measured position, so that a joint that was blocked does not leap when freed.
        wanted = joint.servo.within(_towards(position, target, limits.max_step_deg))
        self._goals[id_] = _towards(goal, wanted, speed * elapsed_s)

    def _hold(self, joint: Joint, position: int, torque: int) -> str:
        """Set the goal to where the joint is, and only then switch on. Returns what hinders it."""
        id_, bus = joint.servo.id, self._bus
        if id_ in self._held:
            return ""
        if abs(joint.servo.within(position) - position) > RANGE_SLACK:
            return f"{joint.name} is outside its calibrated range: move it in by hand"
        if not torque and bus.faults[id_]:
            return f"{joint.name} has switched itself off ({bus.faults[id_]})"
        # A goal that followed the position would let a loaded arm sink. So it is chosen once,
        # and one that holds the joint already outlasts any number of restarts.
        if id_ not in self._goals:
            old = bus.read([id_], "goal") if torque else [[position]]
            if old is None:
                return f"{joint.name} does not tell its goal"
            is_holding = abs(old[0][0] - position) <= SAG
            self._goals[id_] = joint.servo.within(old[0][0] if is_holding else position)
        goal = round(self._goals[id_])
        for register, value in ("goal", goal), ("torque", 1):
            bus.write(register, {id_: value})
            if bus.read([id_], register) != [[value]]:
                return f"{joint.name} does not confirm its {register}"
        self._held.add(id_)
        return ""


def _towards(start: float, end: float, most_deg: float) -> float:
    most = most_deg * COUNTS_PER_DEG
    return min(max(end, start - most), start + most)
