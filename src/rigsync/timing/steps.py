"""When steps fall. Each depends only on the past, so live and offline agree."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from rigsync.spec.rig import RATE_MATCH, Rig
from rigsync.timing.sampling import Sampler

SECOND_NS = 10**9


class Step(NamedTuple):
    """A step, and the lead stamp up to which frames must be known before it is final."""

    time_ns: int
    lead_lost: bool
    settled_ns: int


class Stepper:
    """Walks the steps from `start_ns` on: `peek` at the next one, then `take` it."""

    def __init__(self, rig: Rig, start_ns: int) -> None:
        """Prepare to choose step times from a start, on the lead camera's frames if any."""
        self.start_ns = start_ns
        self._fps = rig.fps
        self._interval_ns = round(SECOND_NS / rig.fps)
        self._lead = Sampler.of(rig, rig.lead) if rig.lead else None
        self._stride = stride(rig)
        self._tick = start_ns * rig.fps // SECOND_NS
        self._previous_ns: int | None = None
        self._on_frames = False

    def peek(self, lead_stamps_ns: Sequence[int]) -> Step:
        """Return the next step without advancing, given the lead camera's rising stamps.

        It falls on a lead frame, less the latency, or has `lead_lost` set if there is none in time.
        With no lead camera, steps fall evenly at the fps. The first step may lie before the start.
        """
        tick_ns = (self._tick * SECOND_NS + self._fps // 2) // self._fps
        if self._lead is None:
            return Step(tick_ns, False, 0)
        if self._stride:
            return self._next_period(lead_stamps_ns, self._lead.offset_ns)
        return self._nearest_tick(lead_stamps_ns, self._lead, tick_ns)

    def take(self, step: Step) -> None:
        """Advance past a step that `peek` returned, so that the next one follows it."""
        self._tick += 1
        self._previous_ns = step.time_ns
        self._on_frames |= not step.lead_lost

    def _next_period(self, stamps: Sequence[int], latency_ns: int) -> Step:
        """Return the step on the lead camera's frame that comes one step interval after the last.

        If there is none, the step falls when it was due, with `lead_lost` set. Until some step has
        fallen on a frame, any earlier frame since the last step or the start is taken too.
        """
        previous_ns = self.start_ns if self._previous_ns is None else self._previous_ns
        due_ns = previous_ns + self._interval_ns
        half_period_ns = self._interval_ns // (2 * self._stride)
        earliest_ns = due_ns - half_period_ns if self._on_frames else previous_ns
        latest = due_ns + half_period_ns + latency_ns
        index = bisect_left(stamps, earliest_ns + latency_ns)
        if index < len(stamps) and stamps[index] <= latest:
            return Step(stamps[index] - latency_ns, False, stamps[index])
        return Step(due_ns, True, latest)

    def _nearest_tick(self, stamps: Sequence[int], lead: Sampler, tick_ns: int) -> Step:
        """Return the step on the unused lead frame that is nearest to `tick_ns`, within tolerance.

        If there is none, the step falls one interval after the last, or else on the tick, with
        `lead_lost` set.
        """
        wanted = tick_ns + lead.offset_ns
        index = bisect_left(stamps, wanted)
        previous_ns = self._previous_ns
        near = [
            stamp
            for stamp in stamps[max(index - 1, 0) : index + 1]
            if abs(stamp - wanted) <= lead.tolerance_ns
            and (previous_ns is None or stamp - lead.offset_ns > previous_ns)
        ]
        if not near:
            lost_ns = tick_ns if previous_ns is None else previous_ns + self._interval_ns
            return Step(lost_ns, True, wanted + lead.tolerance_ns)
        stamp = min(near, key=lambda stamp: abs(stamp - wanted))
        return Step(stamp - lead.offset_ns, False, wanted + abs(stamp - wanted))


def stride(rig: Rig) -> int:
    """Return how many of the lead camera's frames make one step.

    Return 0 if that is no whole number to within 1%, or if the rig has no lead with a rate.
    """
    rate_hz = rig.streams[rig.lead].rate_hz if rig.lead else None
    frames = round((rate_hz or 0) / rig.fps)
    return frames if rate_hz and abs(rate_hz - frames * rig.fps) <= RATE_MATCH * rate_hz else 0
