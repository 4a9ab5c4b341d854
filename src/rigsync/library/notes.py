"""Say once what holds for many episodes."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from rigsync.spec.vocabulary import UNKNOWN

# Up to this many episodes each get lines of their own. More are summed up by cause.
FEW_EPISODES = 8
_MOST_NAMED = 3
_NUMBER = r"(?<![A-Za-z.])[-+]?\d[\d.e+-]*"
# How a finding begins: its check, and then its stream or its time.
_FINDING = r"(.*?: )?\w+( in '\w+'|(?= at \d))|duplicate:"


@dataclass
class _Cause:
    example: str
    remedy: str
    episodes: dict[str, None] = field(default_factory=dict)
    has_other_figures: bool = False


class Notes:
    """Gathers remarks by their cause. Those that differ only in their figures have one cause.

    Every line begins with the `label`.
    """

    def __init__(self, label: str = "note") -> None:
        self._label = label
        self._causes: dict[str, _Cause] = {}

    def add(self, episode: str, note: str, remedy: str = "") -> None:
        """Count an episode under a note's cause. Notes that differ only in figures share one."""
        finding = re.match(_FINDING, note)
        key = finding[0] if finding else re.sub(_NUMBER, "#", note.replace(episode, ""))
        cause = self._causes.setdefault(key, _Cause(note, remedy))
        cause.episodes[episode] = None
        cause.has_other_figures |= note != cause.example

    def lines(self) -> list[str]:
        """Return each cause once, the commonest first, with its count and its first example."""
        lines, remedies = [], set()
        for cause in sorted(self._causes.values(), key=lambda cause: -len(cause.episodes)):
            lines.append(f"{self._label}: {cause.example} ({_named(cause)})")
            if cause.remedy and cause.remedy not in remedies:
                lines.append(f"{' ' * len(self._label)}  {cause.remedy}")
                remedies.add(cause.remedy)
        return lines


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in `1 bag` or `3 bags`."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def of_robot(robot: str) -> str:
    """Return the words that name a robot after a count, or none if the robot is unknown."""
    return "" if robot == UNKNOWN else f" of {robot}"


def _named(cause: _Cause) -> str:
    """Name the episodes that have a cause, so that its example is taken for the first one's."""
    first, *others = cause.episodes
    if len(cause.episodes) > _MOST_NAMED:
        return f"{len(cause.episodes)} episodes, such as {first}"
    if others and cause.has_other_figures:
        return f"{first}; with other figures, {', '.join(others)}"
    return ", ".join(cause.episodes)
