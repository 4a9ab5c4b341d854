"""Play a bag through the live synchronizer, and compare its steps with the offline ones.

The bag's receive times are the clock, so the result does not depend on the speed of play.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from rigsync.bags.containers.container import Channel, Message
from rigsync.episodes.recording import Recording
from rigsync.sync.stamps import offline_stamps
from rigsync.sync.synchronizer import DRAIN_PERIOD_NS, SyncedStep, Synchronizer
from rigsync.timing.steps import SECOND_NS


@dataclass(frozen=True)
class Moment:
    """What arrived in one round of the synchronizer, and the steps that became final."""

    now_ns: int
    messages: list[Message]
    steps: list[SyncedStep]


@dataclass(frozen=True)
class Difference:
    at_s: float
    stream: str | None
    message: str


@dataclass
class LiveVersusOffline:
    """`delays_ms` holds, for each live step, how long after its time it went out."""

    steps: int = 0
    differences: list[Difference] = field(default_factory=list)
    delays_ms: list[float] = field(default_factory=list)


class Replay:
    """Iterate `moments` to the end; `comparison` is then complete."""

    def __init__(self, recording: Recording) -> None:
        """Prepare to compare live steps with the offline alignment of this recording."""
        self.recording = recording
        self._rows = {t: row for row, t in enumerate(recording.alignment.steps_ns.tolist())}
        self.comparison = LiveVersusOffline(len(self._rows))

    def moments(self) -> Iterator[Moment]:
        """Play the bag through the live synchronizer, and yield each tick's messages and steps.

        It does not wait in real time. Each step is compared with the offline one on the way, so
        `comparison` is complete once this has been iterated to its end. Use it once only.
        """
        rig, (start_ns, stop_ns) = self.recording.rig, self.recording.span_ns
        synchronizer = Synchronizer(rig, offline_stamps(self.recording))
        synchronizer.aligner.anchor(start_ns)
        topics = {name: stream.topics for name, stream in rig.streams.items()}
        arrivals = self._arrivals(set(itertools.chain(*topics.values())))
        waiting = next(arrivals, None)
        for now_ns in itertools.count(start_ns - SECOND_NS // 2, DRAIN_PERIOD_NS):
            arrived, by_channel = [], defaultdict[Channel, list[Message]](list)
            while waiting and waiting[1] <= now_ns:
                arrived.append(waiting)
                by_channel[waiting[0]].append(waiting)
                waiting = next(arrivals, None)
            for (channel, messages), name in itertools.product(by_channel.items(), topics):
                if channel.topic in topics[name]:
                    synchronizer.add(name, channel, messages)
            steps = list(synchronizer.poll(now_ns))
            inside = [step for step in steps if step.time_ns < stop_ns]
            for step in inside:
                self._compare(step, now_ns)
            yield Moment(now_ns, arrived, inside)
            if len(inside) < len(steps):
                break
        for step_ns in self._rows:
            self._differ(step_ns, None, "this step exists only offline")
        self.comparison.differences.sort(key=lambda difference: difference.at_s)

    def _arrivals(self, topics: set[str]) -> Iterator[Message]:
        """Yield these topics' messages in the order received, which need not be the file's.

        Their receive and publish times are moved onto the recording's common clock.
        """
        index = []
        for container in self.recording.bag.containers:
            fetch = container.fetcher()
            index += [
                (channel, received_ns, published_ns, fetch, place)
                for channel, received_ns, published_ns, _, place in container.messages()
                if channel.topic in topics
            ]
        index.sort(key=lambda entry: entry[1])
        times_ns = self.recording.clock.from_received(np.array([e[1:3] for e in index], np.int64))
        for (channel, _, known, fetch, place), times in zip(index, times_ns.tolist(), strict=True):
            yield channel, times[0], times[1] if known else 0, fetch(place), place

    def _compare(self, step: SyncedStep, now_ns: int) -> None:
        """Note a live step's delay, and each stream whose sample differs from the offline step's.

        The offline step of the same time is ticked off. If there is none, that is noted as a
        difference.
        """
        self.comparison.delays_ms.append((now_ns - step.time_ns) / 1e6)
        row = self._rows.pop(step.time_ns, None)
        if row is None:
            self._differ(step.time_ns, None, "this step exists only live")
            return
        for name, match in self.recording.alignment.matches.items():
            stamps_ns = self.recording.series[name].stamps_ns
            stamp_ns = int(stamps_ns[match.closest[row]]) if match.valid[row] else None
            if step.stamp_ns.get(name) != stamp_ns:
                live = f"missed it ({step.missed[name]})" if name in step.missed else "differs"
                needed_ns = int(stamps_ns[match.after[row]])
                self._differ(step.time_ns, name, f"live {live}{self._lateness(name, needed_ns)}")

    def _lateness(self, name: str, stamp_ns: int) -> str:
        """Return a clause, starting with "; ", on how long after `stamp_ns` that sample arrived.

        It is '' if the stream has no sample with that stamp.
        """
        samples = self.recording.samples[name]
        late_ms = (samples.received_ns[samples.stamps_ns == stamp_ns][:1] - stamp_ns) / 1e6
        return "".join(f"; the sample arrived {ms:.0f} ms after its stamp" for ms in late_ms)

    def _differ(self, step_ns: int, stream: str | None, message: str) -> None:
        """Note a difference between the live and the offline alignment at a step."""
        at_s = round((step_ns - self.recording.origin_ns) / 1e9, 3)
        self.comparison.differences.append(Difference(at_s, stream, message))
