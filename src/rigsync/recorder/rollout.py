"""Who had control during an episode, from the commands that the handover passed on."""

from __future__ import annotations

from rigsync.devices.handover import POLICY_FRAME
from rigsync.spec.record import Rollout
from rigsync.sync.topics import RawMessage


class ControlLog:
    def __init__(self, start_ns: int) -> None:
        self._start_ns = start_ns
        self._switches_ns: list[int] = []
        self._checkpoints: dict[str, int] = {}  # each with the stamp of its first command

    def hear(self, commands: list[RawMessage]) -> None:
        """Note from these commands when control passed between a person and a policy.

        The policies' checkpoints are noted too. A person's command from before the episode's start
        wipes what was noted until then.
        """
        for command in commands:
            if by_policy := command.frame.startswith(POLICY_FRAME):
                name = command.frame.removeprefix(POLICY_FRAME)
                self._checkpoints.setdefault(name, command.stamp_ns)
            if by_policy != len(self._switches_ns) % 2:
                self._switches_ns.append(command.stamp_ns)
            if not by_policy and command.stamp_ns <= self._start_ns:  # That was in the pre-roll.
                self._switches_ns, self._checkpoints = [], {}

    def rollout(self, stop_ns: int) -> Rollout | None:
        """Return which policies had control, when it changed hands, and the number of takeovers.

        Return None if no policy had control before `stop_ns`, as in a demonstration. A takeover
        after the stop is not counted, since it only resets the scene.
        """
        names = [name for name, first_ns in self._checkpoints.items() if first_ns < stop_ns]
        if not names:
            return None
        takeovers = sum(switch_ns < stop_ns for switch_ns in self._switches_ns[1::2])
        switches_ns = tuple(self._switches_ns)
        return Rollout(checkpoint=" + ".join(names), switches_ns=switches_ns, takeovers=takeovers)
