"""Live alignment: the same steps and samples, each as soon as no later arrival can change it."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from rigsync.spec.rig import Rig
from rigsync.timing.sampling import Sampler
from rigsync.timing.steps import SECOND_NS, Stepper

T = TypeVar("T")

# Samples are kept this long behind the steps, since a newly measured latency may reach back.
HISTORY_NS = SECOND_NS
# Stamps are kept this long, so that frames can be counted from a start that is heard of late.
NOTICE_NS = 30 * SECOND_NS
# Steps this far from the clock are no longer worth deciding: it jumped, or we were frozen.
ADRIFT_NS = 3 * SECOND_NS
UNKNOWN_RATE_HZ = 1000


@dataclass(frozen=True)
class LiveSample(Generic[T]):
    """What a stream gives a step: `weight` of the way from `before` to `after`."""

    before: T
    after: T
    weight: float
    stamp_ns: int
    skew_ns: int
    window: list[T]  # The samples of the stream's window, oldest first.


@dataclass(frozen=True)
class LiveStep(Generic[T]):
    """Every stream is either in `picks`, or in `missed` with the reason."""

    time_ns: int
    picks: dict[str, LiveSample[T]]
    missed: dict[str, str]


class _RecentSamples(Generic[T]):
    def __init__(self, sampler: Sampler, capacity: int, rests_at_zero: bool) -> None:
        self.rests_at_zero = rests_at_zero
        self.sampler = sampler
        self.capacity = capacity
        self.stamps: list[int] = []
        self.items: list[T] = []

    def add(self, stamp_ns: int, item: T) -> None:
        """Insert a sample in stamp order, unless one with that stamp is already there.

        Beyond the buffer's capacity, the oldest are dropped.
        """
        index = bisect_left(self.stamps, stamp_ns)
        if self.stamps[index : index + 1] != [stamp_ns]:
            self.stamps.insert(index, stamp_ns)
            self.items.insert(index, item)
            self.drop(len(self.stamps) - self.capacity)

    def drop(self, count: int) -> None:
        """Forget the oldest `count` samples."""
        if count > 0:
            del self.stamps[:count], self.items[:count]

    def around(self, step_ns: int) -> slice:
        """Return the slice of the samples that a step can use, allowing for the stream's latency.

        They are the last at or before the step, the rest of its window, and the first after it.
        """
        index = bisect_right(self.stamps, step_ns + self.sampler.offset_ns)
        return slice(max(index - self.sampler.window, 0), index + 1)

    def settled_at(self, step_ns: int) -> int:
        """Return the time up to which samples must be known before a step's value is final."""
        wanted = step_ns + self.sampler.offset_ns
        near = self.stamps[self.around(step_ns)]
        if near and near[-1] > wanted:
            return wanted
        return self.sampler.settled_at(step_ns, near[-1] if near else None)

    def pick(self, step_ns: int, lost: bool) -> LiveSample[T] | str:
        """Return the stream's sample for a step, or a phrase that says why it has none.

        `lost` says that this is the lead camera and its frame was lost, and forces such a phrase.
        """
        near = self.around(step_ns)
        stamps, items = self.stamps[near], self.items[near]
        if not stamps:
            return "nothing has arrived"
        at_rest = (
            np.array([not np.any(np.asarray(i)) for i in items]) if self.rests_at_zero else None
        )
        match = self.sampler.match(
            np.array(stamps, np.int64), np.array([step_ns], np.int64), at_rest
        )
        skew_ns = int(match.skew_ns[0])
        if lost or not match.valid[0]:
            side = "before" if skew_ns < 0 else "after"
            what = "frame lost" if lost else "no sample within tolerance"
            return f"{what}; the closest is {abs(skew_ns) / 1e6:.1f} ms {side} the step"
        before, after = items[match.before[0]], items[match.after[0]]
        return LiveSample(
            before,
            after,
            float(match.weight[0]),
            stamps[match.closest[0]],
            skew_ns,
            items[: self.sampler.window],
        )


class LiveAligner(Generic[T]):
    """`add` samples as they arrive, each stream in order, and `poll` with the rig clock."""

    def __init__(self, rig: Rig) -> None:
        """Prepare a bounded buffer of recent samples for each of the rig's streams."""
        self.rig = rig
        self._max_wait_ns = round(rig.max_wait_ms * 1e6)
        samplers = {name: Sampler.of(rig, name) for name in rig.streams}
        offsets_ns = [0, *(sampler.offset_ns for sampler in samplers.values())]
        self._adrift_ns = ADRIFT_NS + self._max_wait_ns + max(offsets_ns) - min(offsets_ns)
        held_s = (HISTORY_NS + self._adrift_ns) / SECOND_NS
        self._buffers: dict[str, _RecentSamples[T]] = {}
        for name, stream in rig.streams.items():
            rate_hz = stream.rate_hz or (2 * rig.fps if stream.is_image else UNKNOWN_RATE_HZ)
            self._buffers[name] = _RecentSamples(
                samplers[name], int(2 * rate_hz * held_s) + 1 + stream.window, stream.is_velocity
            )
        self._stepper: Stepper | None = None
        self._decided_ns = 0
        self._past_frames_ns: deque[int] = deque()  # of the lead, which its buffer has let go

    def add(self, stream: str, stamp_ns: int, item: T) -> None:
        """Add a sample. Of two with one stamp the first counts, as offline."""
        self._buffers[stream].add(stamp_ns, item)

    def newest(self) -> dict[str, T]:
        """Return the item with the latest stamp of each stream that has one, by stream name."""
        return {name: buffer.items[-1] for name, buffer in self._buffers.items() if buffer.items}

    def anchor(self, start_ns: int) -> None:
        """Count steps from `start_ns`, as offline alignment does for an episode that starts there.

        The start may lie in the past. No step is then given before it, or for a time already
        decided.
        """
        self._stepper = stepper = Stepper(self.rig, start_ns)
        lead = self._buffers.get(self.rig.lead or "")
        frames_ns = [*self._past_frames_ns, *(lead.stamps if lead else ())]
        while (step := stepper.peek(frames_ns)).time_ns < self._decided_ns - HISTORY_NS // 2:
            stepper.take(step)
        self._decided_ns = max(self._decided_ns, start_ns - 1)

    def retime(self, rig: Rig) -> None:
        """Go on with the latencies of `rig`, whose streams are otherwise the same."""
        self.rig = rig
        for name, buffer in self._buffers.items():
            buffer.sampler = Sampler.of(rig, name)
        if self._stepper:
            self.anchor(self._decided_ns + 1)

    def poll(self, now_ns: int) -> Iterator[LiveStep[T]]:
        """Yield, in order and once each, the steps that have become final by the time `now_ns`.

        A stream is awaited for at most `max_wait_ms`, and is then listed in the step's `missed` if
        it has no sample. The steps begin anew from `now_ns` if they were never anchored, or if it
        is several seconds from the last step. If time went back so far, all samples are dropped
        too.
        """
        if self._stepper is None or abs(now_ns - self._decided_ns) > self._adrift_ns:
            self._restart(now_ns)
        lead = self._buffers.get(self.rig.lead or "")
        while stepper := self._stepper:
            step = stepper.peek(lead.stamps if lead else ())
            if lead and self._known_until(lead, now_ns) < step.settled_ns:
                return
            if not all(
                self._known_until(buffer, now_ns) >= buffer.settled_at(step.time_ns)
                for buffer in self._buffers.values()
            ):
                return
            stepper.take(step)
            if step.time_ns > self._decided_ns:
                yield self._decide(step.time_ns, step.lead_lost)

    def _known_until(self, buffer: _RecentSamples[T], now_ns: int) -> int:
        """Return the time up to which a stream's samples are taken to have all arrived.

        That is its newest stamp, up to a second ahead of now, or `max_wait_ms` ago if that is
        later.
        """
        # A stream whose clock is far ahead must not pull the steps into the future.
        newest_ns = min(buffer.stamps[-1], now_ns + SECOND_NS) if buffer.stamps else 0
        return max(newest_ns, now_ns - self._max_wait_ns - 1)

    def _decide(self, step_ns: int, lead_lost: bool) -> LiveStep[T]:
        """Sample every stream at one step, and forget the samples that no later step can need."""
        self._decided_ns = step_ns
        step: LiveStep[T] = LiveStep(step_ns, {}, {})
        for name, buffer in self._buffers.items():
            pick = buffer.pick(step_ns, lead_lost and name == self.rig.lead)
            if isinstance(pick, str):
                step.missed[name] = pick
            else:
                step.picks[name] = pick
            old = buffer.around(step_ns - HISTORY_NS).start
            if name == self.rig.lead:
                self._past_frames_ns += buffer.stamps[:old]
            buffer.drop(old)
        while self._past_frames_ns and self._past_frames_ns[0] < step_ns - NOTICE_NS:
            self._past_frames_ns.popleft()
        return step

    def _restart(self, now_ns: int) -> None:
        """Begin the steps anew from now, and drop all samples if time has gone backward."""
        if now_ns < self._decided_ns:
            for buffer in self._buffers.values():
                buffer.drop(len(buffer.stamps))
            self._past_frames_ns.clear()
        self._decided_ns = 0
        self.anchor(now_ns)
