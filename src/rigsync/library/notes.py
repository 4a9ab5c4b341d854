"""Say once what holds for many episodes."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

_NUMBER = r"(?<![\w.])[-+]?\d[\d.e+-]*"
# How a finding begins: its check, and then its stream or its time.
_FINDING = r"(to review: )?\w+( in '\w+'|(?= at \d))"


@dataclass
class _Kind:
    example: str
    remedy: str
    episodes: dict[str, None] = field(default_factory=dict)


class Notes:
    """Gathers notes by their kind. Those that differ only in their figures are of one kind."""

    def __init__(self) -> None:
        self._kinds: dict[str, _Kind] = {}

    def add(self, episode: str, note: str, remedy: str = "") -> None:
        finding = re.match(_FINDING, note)
        key = finding[0] if finding else re.sub(_NUMBER, "#", note)
        self._kinds.setdefault(key, _Kind(note, remedy)).episodes[episode] = None

    def lines(self) -> list[str]:
        """Return each kind once, the commonest first, with its count and its first example."""
        lines = []
        for kind in sorted(self._kinds.values(), key=lambda kind: -len(kind.episodes)):
            first, count = next(iter(kind.episodes)), len(kind.episodes)
            where = first if count == 1 else f"{count} episodes, such as {first}"
            lines.append(f"note: {kind.example} ({where})")
            if kind.remedy:
                lines.append(f"      {kind.remedy}")
        return lines
