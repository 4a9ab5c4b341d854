"""The alarm. It latches, because a stream that comes back has still spoilt the episode."""

from __future__ import annotations

from collections.abc import Mapping

from rigsync.live.vitals import Fault


class Alarm:
    def __init__(self) -> None:
        self.texts: dict[str, str] = {}
        self.is_sounding = False
        self._known: set[str] = set()

    def begin(self, faults: Mapping[str, Fault]) -> None:
        """An episode starts, with these faults."""
        self.clear()
        self._known = {key for key, fault in faults.items() if fault.is_minor}

    def watch(self, faults: Mapping[str, Fault]) -> None:
        self._known &= set(faults)
        for key, fault in faults.items():
            if key not in self._known:
                self.sound(key, fault.text)

    def sound(self, key: str, text: str) -> None:
        self.is_sounding |= key not in self.texts
        self.texts[key] = text

    def clear(self) -> None:
        self.texts, self.is_sounding = {}, False
