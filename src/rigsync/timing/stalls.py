"""Tell a stream that has fallen silent from a listener that was itself held up."""

from __future__ import annotations

import math

STALL_S = 0.5
# Fast DDS may take one heartbeat, 3 s, to send again what a stalled reader missed.
CATCH_UP_S = 3.5


def silence_limit_s(rate_hz: float | None, least_s: float = 1.0) -> float:
    """Return how long a stream may pause before it counts as silent.

    That is three periods or `least_s`, whichever is longer, and `least_s` if it has no rate.
    """
    return max(least_s, 3 / rate_hz if rate_hz else 0)


class StallWatch:
    """After a stall of our own all others seem silent, until what they sent has arrived."""

    def __init__(self) -> None:
        self.is_catching_up = False
        self._ticked_s, self._caught_up_s = math.inf, -math.inf

    def tick(self, now_s: float) -> None:
        """Note a round of the listener's loop at `now_s`, and update `is_catching_up`.

        That is true for 3.5 s after any pause of over 0.5 s between two rounds.
        """
        if now_s - self._ticked_s > STALL_S:
            self._caught_up_s = now_s + CATCH_UP_S
        self._ticked_s, self.is_catching_up = now_s, now_s < self._caught_up_s
