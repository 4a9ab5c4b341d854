"""Offline alignment: every step of an episode at once, and what to do about gaps."""

from __future__ import annotations

from array import array
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rigsync.spec.rig import Rig
from rigsync.timing.sampling import Flags, Match, Sampler, Times
from rigsync.timing.steps import Stepper

# Steps follow the lead's frames, so a wrong rate_hz would stretch or shrink time.
MAX_TIME_ERROR = 0.05


@dataclass(frozen=True)
class Gap:
    """Steps `first` to `end` (exclusive) have no sample of a required stream."""

    stream: str
    first: int
    end: int


@dataclass(frozen=True)
class Alignment:
    steps_ns: Times
    matches: dict[str, Match]

    def __getitem__(self, steps: slice) -> Alignment:
        """Return the alignment of only these steps."""
        return Alignment(self.steps_ns[steps], {n: m[steps] for n, m in self.matches.items()})

    def gaps(self, rig: Rig) -> list[Gap]:
        """Return the runs of more than `rig.max_fill_steps` steps that lack a required stream."""
        return [
            Gap(name, first, end)
            for name, match in self.matches.items()
            if rig.streams[name].required
            for first, end in runs(~match.valid)
            if end - first > rig.max_fill_steps
        ]

    def split(self, gaps: list[Gap]) -> list[Alignment]:
        """Return an alignment for each run of steps that none of `gaps` covers, in order."""
        usable = np.ones(len(self.steps_ns), bool)
        for gap in gaps:
            usable[gap.first : gap.end] = False
        return [self[first:end] for first, end in runs(usable)]


def align(
    rig: Rig,
    stamps_ns: Mapping[str, Times],
    start_ns: int,
    stop_ns: int,
    at_rest: Mapping[str, Flags | None] | None = None,
) -> Alignment:
    """Choose the step times in `[start_ns, stop_ns)`, and match each stream's samples to them.

    Steps fall on the frames of the rig's lead camera, or evenly at its fps if it has none. Each
    stream given has rising stamps, at least one. `at_rest` flags, by stream, the zero velocity
    commands, which hold however old they are. A step with no sample is kept, and marked not valid.
    """
    lead = stamps_ns.get(rig.lead or "", np.empty(0, np.int64))
    # Arrays of the standard library take a fifth of a list's memory, and give plain integers.
    lead_stamps_ns = array("q", lead.astype(np.int64).tobytes())
    stepper = Stepper(rig, start_ns)
    times_ns, lost = array("q"), bytearray()
    while (step := stepper.peek(lead_stamps_ns)).time_ns < stop_ns:
        stepper.take(step)
        if step.time_ns >= start_ns:
            times_ns.append(step.time_ns)
            lost.append(step.lead_lost)
    steps_ns = np.array(times_ns, np.int64)
    matches = {
        n: Sampler.of(rig, n).match(stamps, steps_ns, (at_rest or {}).get(n))
        for n, stamps in stamps_ns.items()
    }
    if rig.lead in matches:
        matches[rig.lead] = replace(matches[rig.lead], valid=~np.array(lost, bool))
    return Alignment(steps_ns, matches)


def shared_span(
    rig: Rig, stamps_ns: Mapping[str, Times], at_rest: Mapping[str, Flags | None] | None = None
) -> tuple[int, int]:
    """Return the `[start, stop)` of step times over which every required stream has samples.

    Latencies are taken off the stamps, and only the streams in `stamps_ns` count. One whose values
    hold until replaced, or whose last sample is flagged in `at_rest`, does not end the span. If all
    are such, it ends with the latest sample.
    """
    spans = {
        name: stamps[[min(rig.streams[name].window, len(stamps)) - 1, -1]]
        - Sampler.of(rig, name).offset_ns
        for name, stamps in stamps_ns.items()
        if rig.streams[name].required
    }
    resting = [name for name, flags in (at_rest or {}).items() if flags is not None and flags[-1]]
    ends = [s[1] for n, s in spans.items() if not (rig.streams[n].on_change or n in resting)]
    last_ns = min(ends) if ends else max(span[1] for span in spans.values())
    return int(max(span[0] for span in spans.values())), int(last_ns) + 1


def time_error(steps_ns: Times, fps: int) -> float:
    """Return by what share, beyond one step, counting steps at `fps` misses the time they took.

    Too many and too few steps both count as positive. The result is slightly negative where they
    miss by under one step, and 0 for fewer than two steps.
    """
    elapsed = (steps_ns[-1] - steps_ns[0]) / 1e9 * fps if len(steps_ns) else 0
    return float((abs(len(steps_ns) - 1 - elapsed) - 1) / elapsed) if elapsed else 0.0


def runs(flags: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """Return the first and one-past-last index of each run of true values."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
