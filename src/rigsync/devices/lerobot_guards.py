"""Guards against two habits of LeRobot's robots: dropping the arm, and repeating a lost reading."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

TORQUE_OPTION = "disable_torque_on_disconnect"
# Robot, arm and bus: a two-armed robot keeps its buses this many attributes down.
BUS_DEPTH = 2


def keep_torque(config: Any, given: Mapping[str, Any]) -> bool:
    """Change a LeRobot configuration in place, so that torque stays on when it disconnects.

    Nested configurations are changed too, except where `given`, the rig file's settings, sets the
    option itself. Return whether each arm of the robot has the option at all, whatever its value.
    """
    values = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    if TORQUE_OPTION in values and TORQUE_OPTION not in given:
        setattr(config, TORQUE_OPTION, False)
    arms_have_option = []
    for name, value in values.items():
        if dataclasses.is_dataclass(value):
            has_option = keep_torque(value, given.get(name) or {})
            if hasattr(value, "port"):
                arms_have_option.append(has_option)
    return all(arms_have_option) if arms_have_option else TORQUE_OPTION in values


class ReplyWatch:
    """Finds the motors whose state a Damiao or Robstride bus repeated for want of a reply.

    Such a bus replaces a motor's entry in `_last_known_states` with each reply. So an entry that
    is still the same object is stale, while a motor that stands still is not.
    """

    def __init__(self, plugin: Any) -> None:
        self._buses = _caching_buses(plugin, BUS_DEPTH)
        self._before: list[dict[str, Any]] = []

    def mark(self) -> None:
        """Note the motors' states, just before a reading."""
        self._before = [dict(bus._last_known_states) for bus in self._buses]

    def silent_motors(self) -> list[str]:
        """Return the motors that have not answered since `mark`, each as "motor on port"."""
        return [
            f"{motor} on {bus.port}"
            for bus, before in zip(self._buses, self._before, strict=True)
            for motor, state in bus._last_known_states.items()
            if state is before.get(motor)
        ]


def _caching_buses(owner: Any, depth: int) -> list[Any]:
    """Find the motor buses in a LeRobot object that hide a lost reply behind the last state.

    They are known by their `_last_known_states`, and are looked for in `owner` itself and up to
    `depth` attributes down.
    """
    if hasattr(owner, "_last_known_states"):
        return [owner]
    parts = getattr(owner, "__dict__", {}).values() if depth else ()
    return [bus for part in parts for bus in _caching_buses(part, depth - 1)]
