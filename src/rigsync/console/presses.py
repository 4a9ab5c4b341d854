"""Tell a press from a pedal's bounce and a held key's repeats.

A terminal cannot mark repeats. There, a connection that stalls while a key is held can make a
second press.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from rigsync.console.view import Input

# A terminal cannot mark repeats. They begin within 0.66 s (X11), and then follow closely.
FIRST_REPEAT_S = 0.7
QUIET_S = 0.3


class Debouncer:
    def __init__(self) -> None:
        self._counted_s: dict[str, float] = {}
        self._moved_s: dict[str, float] = {}

    def counts(self, key: str, released: bool, now_s: float) -> bool:
        """Note a key event, and tell whether it is a new press and not a release, bounce or repeat.

        A press counts if the key has been quiet for `QUIET_S`, and was last counted
        `FIRST_REPEAT_S` ago or more. Times are compared in either direction, since the clocks of a
        page and a terminal may differ either way.
        """
        quiet_s = abs(now_s - self._moved_s.get(key, -math.inf))
        self._moved_s[key] = now_s
        since_s = abs(now_s - self._counted_s.get(key, -math.inf))
        if released or quiet_s < QUIET_S or since_s < FIRST_REPEAT_S:
            return False
        self._counted_s[key] = now_s
        return True


class Buttons:
    """Turns the button states of Joy messages into presses and releases."""

    def __init__(self) -> None:
        self._last: list[bool] = []

    def changes(self, buttons: Sequence[int], time_s: float) -> list[Input]:
        """Return the presses and releases since the last joystick message.

        A button that is down in the first message may be stuck, so that is no press.
        """
        last, self._last = self._last, [bool(state) for state in buttons]
        return [
            Input(key=f"button{number}", released=was, time_s=time_s)
            for number, (was, is_down) in enumerate(zip(last, self._last, strict=False))
            if was != is_down
        ]
