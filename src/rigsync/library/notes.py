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
        """Count an episode under a note's cause. Notes that differ only in figures share one.

        The first note of a cause, and its `remedy`, are kept as the example. Findings of one check
        in one stream share a cause too.
        """
        finding = re.match(_FINDING, note)
        key = finding[0] if finding else re.sub(_NUMBER, "#", note.replace(episode, ""))
        cause = self._causes.setdefault(key, _Cause(note, remedy))
        cause.episodes[episode] = None
        cause.has_other_figures |= note != cause.example

    def lines(self) -> list[str]:
        """Return a line for each cause, the commonest first, with its first example and episodes.

        Up to three episodes are named, and more are counted. A remedy follows on its own line, the
        first time only.
        """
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
    """Return " of ROBOT", to follow a count such as "3 bags", or '' if the robot is unknown."""
    return "" if robot == UNKNOWN else f" of {robot}"


def _named(cause: _Cause) -> str:
    """Name up to three episodes that share a cause, or else count them and name the first.

    If their figures differ, the wording shows that the cause's example is the first one's.
    """
    first, *others = cause.episodes
    if len(cause.episodes) > _MOST_NAMED:
        return f"{len(cause.episodes)} episodes, such as {first}"
    if others and cause.has_other_figures:
        return f"{first}; with other figures, {', '.join(others)}"
    return ", ".join(cause.episodes)
