"""The topics that a rig records, and the recent past of each."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass, field

from rigsync.bags.metadata import RecordedTopic
from rigsync.recorder.publishers import PublisherWatch
from rigsync.spec.rig import Rig
from rigsync.spec.stream import absolute
from rigsync.sync.topics import (
    DIAGNOSTICS_TOPIC,
    RawMessage,
    camera_info_topic,
    live_topic,
)
from rigsync.timing.estimate import SEARCH_S


@dataclass(eq=False)
class Source:
    """One live topic. Times in seconds are monotonic, so a step of the clock does no harm."""

    live_topic: str
    bag_topic: str
    rate_hz: float | None = None
    keeps_last: bool = False
    # What the graph says; whoever subscribes keeps these current.
    channel: RecordedTopic | None = None
    publishers: PublisherWatch = field(init=False)
    lost_events: int | None = None  # the middleware's count so far, where it numbers no messages
    has_header: bool = False
    problem: str = ""
    hint: str = ""  # why another node's messages may never arrive

    heard: int = 0
    first_heard_s: float = math.inf
    last_heard_s: float = -math.inf
    newest: RawMessage | None = None
    # How many messages our driver said it had published, and when it said so.
    published: tuple[int, int] = (0, 0)
    _recent: deque[tuple[float, list[RawMessage]]] = field(default_factory=deque)
    _held: dict[bytes, RawMessage] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Start watching the topic's publishers."""
        self.publishers = PublisherWatch(self.rate_hz)

    @property
    def lag_ns(self) -> int:
        """Return how old the newest sample was when rigsync's own driver sent it.

        It is 0 for another node's topic, whose stamps may be on any clock, and for one with no rate
        or no message.
        """
        if not (self.newest and self.rate_hz and self._is_ours):
            return 0
        return max(0, self.newest.sent_ns - self.newest.stamp_ns)

    def hear(self, messages: list[RawMessage], now_s: float) -> None:
        """Count new messages, and keep them for the pre-roll."""
        self.publishers.hear(messages, now_s)
        self.newest = messages[-1]
        self._recent.append((now_s, messages))
        self.heard += len(messages)
        self.first_heard_s = min(self.first_heard_s, now_s)
        self.last_heard_s = now_s

    def forget(self, before_s: float) -> None:
        """Drop the messages that were heard before the monotonic time `before_s` from the pre-roll.

        Those that stay in force are held back: each publisher's last on a latched topic, or else
        the very last with `keeps_last`.
        """
        while self._recent and self._recent[0][0] < before_s:
            _, messages = self._recent.popleft()
            if self.channel and any(offer.latched for offer in self.channel.offers):
                for message in messages:
                    self._hold(message)
            elif self.keeps_last:
                self._held = {b"": messages[-1]}

    def pre_roll(self, from_ns: int) -> list[RawMessage]:
        """Return the messages that a new episode's bag begins with: held ones, then recent ones.

        Held messages are old ones that are still in force, such as a latched topic's last. Their
        receive time is moved up to `from_ns`, or a player would wait hours after them. Nothing is
        filtered by `from_ns`, or removed.
        """
        held = [m._replace(receive_ns=max(m.receive_ns, from_ns)) for m in self._held.values()]
        recent = [message for _, messages in self._recent for message in messages]
        if recent:
            held = [m._replace(receive_ns=min(m.receive_ns, recent[0].receive_ns)) for m in held]
        return held + recent

    def owed(self, until_ns: int) -> int:
        """Return how many messages rigsync's driver says it has sent after the last that arrived.

        It is 0 if everything up to `until_ns`, or up to the driver's report, has arrived, or if
        messages are not numbered. Gaps in sequence numbers cannot show a missing tail, but a
        driver's count is its last number.
        """
        (count, said_ns), newest = self.published, self.newest
        if newest is None or not newest.sequence or newest.sent_ns >= min(until_ns, said_ns):
            return 0
        return max(0, count - newest.sequence)

    def is_behind(self, until_ns: int) -> bool:
        """Tell whether messages from before `until_ns` may still come.

        A stream with a rate and a publisher is behind until its newest message reaches that time.
        Any other is behind only if its driver has reported messages that have not arrived.
        """
        if self.rate_hz and self.publishers.listed and self.newest:
            return self.newest.sent_ns - self.lag_ns < until_ns
        return self.owed(until_ns) > 0

    def overdue(self, from_ns: int, until_ns: int) -> int:
        """Return how many messages the declared rate promised after the last one, up to `until_ns`.

        Time before `from_ns` does not count. It is 0 for a topic that has no rate, or was never
        heard.
        """
        if not (self.rate_hz and self.newest):
            return 0
        last_ns = self.newest.stamp_ns if self._is_ours else self.newest.receive_ns
        return max(0, int((until_ns - max(from_ns, last_ns)) * self.rate_hz / 1e9))

    @property
    def _is_ours(self) -> bool:
        """Tell whether a rigsync driver has reported publishing on this topic."""
        return self.published[1] > 0

    def _hold(self, message: RawMessage) -> None:
        """Keep each publisher's newest message, forgetting the oldest publishers."""
        # Each publisher of a latched topic has a last word. Where the middleware does not name
        # publishers, as many messages are kept as there are publishers.
        key = message.publisher or message.publish_ns.to_bytes(8, "big")
        self._held.pop(key, None)
        self._held[key] = message
        while len(self._held) > max(1, self.publishers.listed):
            del self._held[next(iter(self._held))]


def sources_of(rig: Rig, namespace: str) -> dict[str, Source]:
    """Return a new `Source` for every topic that the rig records, by its name on the running rig.

    Besides the streams, those are the cameras' CameraInfo, diagnostics, /tf, /tf_static and the
    extra topics.
    """
    sources: dict[str, Source] = {}

    def add(live: str, bag: str, rate_hz: float | None = None, keeps_last: bool = False) -> None:
        source = sources.setdefault(live, Source(live, bag, rate_hz))
        source.keeps_last |= keeps_last

    for name, stream in rig.streams.items():
        live, bag = live_topic(rig, name, namespace), absolute(stream.topic)
        add(live, bag, stream.rate_hz, stream.on_change)
        if stream.is_image:
            add(camera_info_topic(live), camera_info_topic(bag), stream.rate_hz, keeps_last=True)
    add(f"{namespace.rstrip('/')}/{DIAGNOSTICS_TOPIC}", absolute(DIAGNOSTICS_TOPIC))
    for topic in map(absolute, (DIAGNOSTICS_TOPIC, "tf", "tf_static", *rig.recording.extra_topics)):
        add(topic, topic)
    return sources


def rolls_s(rig: Rig) -> tuple[float, float]:
    """Return the seconds to record before an episode's start and after its stop.

    They are the rig file's margins, plus the farthest that a step reaches: the largest latency, the
    action's shift and one period of the slowest required stream. While a camera's latency is
    unknown, the second is long enough for any that may be measured later.
    """
    streams = rig.streams.values()
    reach_s = (max(abs(stream.latency_ms) for stream in streams) + abs(rig.action_shift_ms)) / 1e3
    period_s = max((1 / s.rate_hz for s in streams if s.rate_hz and s.required), default=0.0)
    # A latency that is measured later must still find the last steps' images in the bag.
    unknown_s = SEARCH_S if any(s.is_image and not s.has_latency for s in streams) else 0.0
    margins_s = rig.recording.pre_roll_s, max(rig.recording.post_roll_s, unknown_s)
    return margins_s[0] + reach_s + period_s, margins_s[1] + reach_s + period_s
