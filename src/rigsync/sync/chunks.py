"""Play a policy's actions on time: one at once, or a chunk with each row at its own step."""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rigsync.spec.errors import DataError, UsageError
from rigsync.sync.observer import Observer
from rigsync.sync.synchronizer import SyncedStep
from rigsync.timing.sampling import Values, blend

# The last row is repeated while the policy thinks, for this long after it was due.
HOLD_NS = 1_000_000_000

Commands = dict[str, dict[str, float]]  # by stream, and then by joint


@dataclass
class _Chunk:
    """Row k is due k steps after `step`, whose values are the states that a delta is added to."""

    rows: Values
    step: SyncedStep
    last_due_ns: int
    given_ns: int
    has_played: bool = False


class ActionSchedule:
    """The commands that a policy's answers ask for at each moment.

    A dataset pairs each step with the action to take at that step. So row k of a chunk is due k
    steps after the event time of the observation, and a delta in it counts from the state at that
    later moment. Commands run straight from row to row. Threads may call `add` while another
    calls `commands`.
    """

    def __init__(self, observer: Observer, blend_ms: float) -> None:
        """Start an empty schedule of actions. Refuse a negative or infinite blend time."""
        if not 0 <= blend_ms < math.inf:
            raise UsageError(f"blend_ms is {blend_ms}", "Give 0 or more.")
        self._observer, self._blend_ns = observer, round(blend_ms * 1e6)
        self._step_ns = 1e9 / observer.rig.fps
        self._chunks: tuple[_Chunk, ...] = ()  # oldest first; all but the last are fading out
        self._adding = threading.Lock()

    def add(self, action: ArrayLike, step: SyncedStep, now_ns: int) -> int:
        """Schedule a policy's action for the observation `step`, and return how many rows are past.

        A single action replaces all that was scheduled, and gives 0. A chunk fades in over the
        running one, with row k due k steps after the observation.

        Args:
            action: One action, which holds at once, or a chunk of the shape (rows, dimensions).
                A leading batch axis of one is dropped.

        Raises:
            UsageError: It has the wrong shape.
            DataError: It is not finite, or comes too late to have any effect.
        """
        rows = np.array(action, np.float64, ndmin=2)
        while rows.ndim > 2 and len(rows) == 1:
            rows = rows[0]
        width = len(self._observer.names.get("action", ()))
        if rows.shape[1:] != (width,) or not len(rows):
            cause = f"The action has the shape {np.shape(action)}"
            raise UsageError(cause, f"Give {width} numbers, or a chunk of (rows, {width}).")
        for row in rows:
            self._observer.commands(row, step)  # It refuses what is no command.
        chunk = _Chunk(rows, step, step.time_ns + round((len(rows) - 1) * self._step_ns), now_ns)
        age_s = (now_ns - step.time_ns) / 1e9
        if len(rows) == 1:
            if _has_expired(chunk, now_ns):
                cause = f"The action answers an observation of {age_s:.2f} s ago, which is too old"
                raise DataError(cause, "Take a new observation, or give `act` the whole chunk.")
            self._begin(chunk, fades_in=False)
            return 0
        if chunk.last_due_ns < now_ns:
            cause = f"All {len(rows)} rows are past: their observation is {age_s:.2f} s old"
            raise DataError(cause, "Predict more rows, or answer sooner.")
        self._begin(chunk, fades_in=True)
        return self._first_row_from(chunk, now_ns)

    def _begin(self, chunk: _Chunk, fades_in: bool) -> None:
        """Put a chunk of actions in force, blending it into the running ones if it `fades_in`.

        Otherwise it replaces them at once. Raise a `DataError` if a chunk in force answers a later
        observation.
        """
        with self._adding:
            in_force = self._in_force(chunk.given_ns)
            if in_force and chunk.step.time_ns < in_force[-1].step.time_ns:
                cause = "A later observation has been answered already"
                raise DataError(cause, "Drop this answer, or run one inference at a time.")
            self._chunks = (*in_force, chunk) if fades_in else (chunk,)

    def commands(self, now_ns: int, states: Mapping[str, Any]) -> Commands:
        """Return the absolute commands for this moment, by stream and then by joint.

        They are interpolated between rows, and blended between chunks. `states` holds each stream's
        newest values, which a chunk keeps as the base of its deltas until its last row is due. The
        result is empty before the first action, and once the last row has been held for `HOLD_NS`.
        """
        commands: Commands = {}
        for chunk in self._in_force(now_ns):
            # A last row that is held keeps its base, or a delta would move the arm on and on.
            if now_ns <= chunk.last_due_ns or (len(chunk.rows) > 1 and not chunk.has_played):
                chunk.step = replace(chunk.step, values={**chunk.step.values, **states})
            chunk.has_played = True
            place = max(now_ns - chunk.step.time_ns, 0) / self._step_ns
            before, after = (
                self._observer.commands(chunk.rows[min(row, len(chunk.rows) - 1)], chunk.step)
                for row in (int(place), int(place) + 1)
            )
            own = self._between(before, after, place % 1)
            commands = self._between(commands, own, self._share(chunk, now_ns)) if commands else own
        return commands

    def remaining(self, from_ns: int) -> Values:
        """Return the rows of the newest chunk that are due at that time or later."""
        if not self._chunks:
            return np.empty((0, len(self._observer.names.get("action", ()))))
        chunk = self._chunks[-1]
        return chunk.rows[self._first_row_from(chunk, from_ns) :].copy()

    def _first_row_from(self, chunk: _Chunk, time_ns: int) -> int:
        """Return the index of a chunk's first action that is due at or after a time.

        It lies beyond the last row if all are past.
        """
        return max(0, math.ceil((time_ns - chunk.step.time_ns) / self._step_ns))

    def _in_force(self, now_ns: int) -> list[_Chunk]:
        """Return the newest chunk that has fully faded in, and those after it.

        The list is empty if the newest of all has been held past its last row for `HOLD_NS`.
        """
        chunks: list[_Chunk] = []
        for chunk in self._chunks:
            chunks = [chunk] if self._share(chunk, now_ns) == 1 else [*chunks, chunk]
        return [] if chunks and _has_expired(chunks[-1], now_ns) else chunks

    def _share(self, chunk: _Chunk, now_ns: int) -> float:
        """Return how far a chunk has faded in, from 0 to 1.

        It follows a smoothstep, which adds no jump in velocity.
        """
        if now_ns >= chunk.given_ns + self._blend_ns or not self._blend_ns:
            return 1.0
        progress = max(now_ns - chunk.given_ns, 0) / self._blend_ns
        return progress**2 * (3 - 2 * progress)

    def _between(self, before: Commands, after: Commands, weight: float) -> Commands:
        """Interpolate commands, from `before` at a `weight` of 0 to `after` at 1.

        It is done as in a dataset, so the short way round for a continuous joint.
        """
        commands = {}
        for name, stream in self._observer.commanded.items():
            start, end = (np.array([list(action[name].values())]) for action in (before, after))
            (values,) = blend(stream, start, end, np.array([weight]))
            commands[name] = dict(zip(stream.fields, values.tolist(), strict=True))
        return commands


def _has_expired(chunk: _Chunk, now_ns: int) -> bool:
    """Tell whether a chunk's last action was due too long ago to be held any longer."""
    return now_ns - chunk.last_due_ns >= HOLD_NS
