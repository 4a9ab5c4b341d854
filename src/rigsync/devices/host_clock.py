"""Read the rig clock, and notice when it is stepped."""

from __future__ import annotations

import time

STEP_NS = 100_000


class HostClock:
    """Slewing moves the monotonic clock too, so the two part only in a step or a suspend."""

    def __init__(self) -> None:
        self.steps = 0
        self.last_step_ns = 0
        self._epoch_ns = _epoch_ns()

    def now(self) -> tuple[int, int]:
        """Return the wall time in ns, and the wall time at which the monotonic clock was zero.

        If the wall clock has been stepped since the last call, also add one to `steps`, and keep
        the step's size in `last_step_ns`.
        """
        before_ns, now_ns, after_ns = _bracket()
        # Being preempted between the readings widens this range, and so never looks like a step.
        if not before_ns - STEP_NS <= now_ns - self._epoch_ns <= after_ns + STEP_NS:
            epoch_ns = _epoch_ns()
            self.steps += 1
            self.last_step_ns, self._epoch_ns = epoch_ns - self._epoch_ns, epoch_ns
        return after_ns + self._epoch_ns, self._epoch_ns


def _bracket() -> tuple[int, int, int]:
    """Return three readings in ns: the monotonic clock, the wall clock, and the monotonic again."""
    return time.monotonic_ns(), time.time_ns(), time.monotonic_ns()


def _epoch_ns() -> int:
    """Return the wall clock minus the monotonic clock, from the tightest of some readings."""
    before_ns, now_ns, after_ns = min((_bracket() for _ in range(9)), key=lambda b: b[2] - b[0])
    return now_ns - (before_ns + after_ns) // 2
