"""Tell two publishers that send at once from one that has restarted."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable

from rigsync.sync.topics import RawMessage
from rigsync.timing.stalls import silence_limit_s

# One publisher that restarts takes over once. Two that run take turns.
MIXED_TURNS = 3
MIXED_WINDOW_S = 2.0
SHORTEST_RESTART_S = 0.25
# A new publisher's messages may come this long before the look at the graph that finds it.
GRAPH_LAG_S = 1.5
# One that only paused is found out: by this many times the declared rate, or by outliving a lease.
MIXED_RATE_FACTOR = 1.3
EXCUSED_S = 25.0


class PublisherWatch:
    """Follows one topic. The graph lists a publisher that crashed for up to 20 s more.

    Where messages name their publisher or are numbered, two that send are seen to take turns.
    Otherwise the graph must tell: each publisher counts, unless the topic fell silent before its
    successor came. Times are monotonic seconds.
    """

    def __init__(self, rate_hz: float | None) -> None:
        """Start watching a topic for publishers that restart or that mix."""
        self._listed: set[bytes] = set()
        self._pause_s = silence_limit_s(rate_hz, SHORTEST_RESTART_S) if rate_hz else math.inf
        self._crashed: set[bytes] = set()
        self._newest: RawMessage | None = None
        self._resumed_s = self._excused_s = -math.inf
        too_many = math.ceil(MIXED_RATE_FACTOR * (rate_hz or 0) * MIXED_WINDOW_S) + 2
        self._sent_ns: deque[int] = deque(maxlen=too_many)
        self._turns_s: deque[float] = deque(maxlen=MIXED_TURNS)
        self._heard_s = math.inf

    @property
    def listed(self) -> int:
        """Return how many publishers the graph lists."""
        return len(self._listed)

    def hear(self, messages: list[RawMessage], now_s: float) -> None:
        """Note any pause or change of publisher in the new messages, which must not be empty."""
        # By their own times, since a listener that stalled has heard nothing either.
        if self._newest and (messages[0].sent_ns - self._newest.sent_ns) / 1e9 > self._pause_s:
            has_successor = self._excused_s > self._heard_s  # It was listed before it sent.
            self._resumed_s = -math.inf if has_successor else now_s
        for message in messages:
            if self._newest and message.is_from_another_than(self._newest):
                self._turns_s.append(now_s)
            self._newest = message
        if self._crashed:
            self._sent_ns.extend(message.sent_ns for message in messages)
        self._heard_s = now_s

    def see(self, ids: Iterable[bytes], now_s: float) -> None:
        """Note the ids of the publishers that the ROS graph lists now.

        If a new one appears after the topic fell silent, the earlier ones are taken to have
        crashed, and for a while do not count as second publishers.
        """
        listed = set(ids)
        was_silent = now_s - self._heard_s > self._pause_s or now_s - self._resumed_s < GRAPH_LAG_S
        if listed - self._listed and was_silent:
            self._crashed = self._listed
            self._excused_s = now_s
            self._resumed_s = -math.inf
            self._sent_ns.clear()
        self._listed = listed
        self._crashed = self._crashed & listed

    def is_mixed(self, now_s: float) -> bool:
        """Tell whether several publishers are sending here at once.

        It is false until the graph lists two and a message has come. Where messages tell their
        publisher, they must have taken turns lately. Otherwise each listed publisher counts, unless
        it seems to have just crashed.
        """
        if self.listed < 2 or self._newest is None:
            return False
        if not (self._newest.sequence or self._newest.publisher):
            is_excused = now_s - self._excused_s < EXCUSED_S and not self._is_too_fast()
            return len(self._listed - self._crashed) > 1 or not is_excused
        return len(self._turns_s) == MIXED_TURNS and now_s - self._turns_s[0] < MIXED_WINDOW_S

    def _is_too_fast(self) -> bool:
        """Tell whether recent messages came much faster than one publisher would send."""
        sent_ns = self._sent_ns
        return len(sent_ns) == sent_ns.maxlen and sent_ns[-1] - sent_ns[0] < MIXED_WINDOW_S * 1e9
