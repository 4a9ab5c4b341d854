"""The alarm. It latches, because a stream that comes back has still spoilt the episode.

During an episode it sounds when a stream stops for 0.35 s or three periods, when the recorder or
the driver of an on-change command stops for 0.7 s, when a follower disarms by itself, a policy
loses control or a clock loses its lock, and when a front loses the console for 2 s. Lost data and
an interruption raise it at once, also between episodes. It needs CPU to spare: on an overloaded
host it comes later than 1 s, and a driver that merely stalls raises it too.
"""

from __future__ import annotations

from collections.abc import Mapping

from rigsync.console.vitals import AlarmCause


class Alarm:
    def __init__(self) -> None:
        self.faults: dict[str, AlarmCause] = {}
        self._muted: set[str] = set()
        self._tolerated: set[str] = set()

    @property
    def is_sounding(self) -> bool:
        """Tell whether any fault has not been muted."""
        return not self._muted >= set(self.faults)

    def begin(self, faults: Mapping[str, AlarmCause]) -> None:
        """Clear the alarm for a new episode, and ignore its present minor faults until gone."""
        self.clear()
        self._tolerated = {key for key, fault in faults.items() if fault.is_minor}

    def watch(self, faults: Mapping[str, AlarmCause]) -> None:
        """Update the alarm with the faults that are present now, by key.

        A fault that has gone is dropped, unless it latches: then it stays until `clear`. A minor
        fault that has lasted since the episode's start is ignored.
        """
        self._tolerated &= set(faults)
        self.faults = {key: fault for key, fault in self.faults.items() if fault.latches}
        self.faults |= {key: fault for key, fault in faults.items() if key not in self._tolerated}
        self._muted &= set(self.faults)

    def add(self, key: str, text: str) -> None:
        """Add a fault, which stays until it is cleared."""
        self.faults[key] = AlarmCause(text)

    def mute(self) -> None:
        """Silence the alarm until another fault comes."""
        self._muted = set(self.faults)

    def clear(self) -> None:
        """Forget all faults."""
        self.faults, self._muted = {}, set()
