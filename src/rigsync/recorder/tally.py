"""Count what an episode kept of a topic, and what it lost."""

from __future__ import annotations

from dataclasses import dataclass, field

from rigsync.sync.topics import RawMessage

# An interval this many periods long lacks a message, and one this short makes up for a late one.
LONG_PERIODS, SHORT_PERIODS = 1.5, 0.5


@dataclass
class Tally:
    """The messages of one topic that were kept, and those that never reached the bag."""

    reliable: bool = False  # a reliable publisher skips only a reader that fell too far behind
    kept: int = 0
    refused: int = 0  # past the queue to the disk
    undelivered: int = 0  # sent by our driver after the last one that arrived
    overdue: int = 0  # due at the declared rate after the stream fell silent
    _gaps: int = 0
    _early_gaps: int = 0
    _countable: bool = True
    _last_sequences: dict[bytes, int] = field(default_factory=dict)
    # Where messages are not numbered.
    _first_events: int | None = None
    _last_stamp_ns: int = 0
    _skipped_periods: int | None = None

    @property
    def dropped(self) -> int:
        """Count the lost messages that are the recorder's own fault.

        They are those that overflowed its queue to the disk, those sent but still missing at the
        end, and gaps in a reliable topic after the episode's start.
        """
        gaps = max(0, self._gaps - self._early_gaps) if self.reliable and self._countable else 0
        return self.refused + self.undelivered + gaps

    @property
    def lost(self) -> int | None:
        """Count all lost messages of the topic, whether or not the recorder is to blame.

        Return None if the middleware cannot tell and no loss is known.
        """
        known = self.refused + self.undelivered + self.overdue
        is_estimated = self._first_events is not None or self._skipped_periods is not None
        if is_estimated or (self._countable and self._last_sequences):
            # The events and the stamps show the same losses.
            return known + max(0, self._gaps, self._skipped_periods or 0)
        return known or None

    def end_pre_roll(self) -> None:
        """Note that the episode starts.

        What was missed before the start is lost, but is not held against the episode.
        """
        self._early_gaps = self._gaps

    def follow(self, messages: list[RawMessage], publishers: int) -> None:
        """Add the gaps in these messages' sequence numbers, for each publisher, to the losses.

        A message that only comes late is taken off again. `publishers` is how many the topic has:
        with several that messages do not name, gaps can no longer be counted.
        """
        for _, _, _, sequence, publisher in messages:
            if publishers > 1 and not publisher:
                self._countable = False
            last = self._last_sequences.get(publisher, sequence - 1)
            if sequence > last:
                self._gaps += sequence - last - 1
            elif publisher:
                self._gaps -= 1  # it was late, not lost
                continue
            self._last_sequences[publisher] = sequence

    def estimate(
        self, stamps_ns: list[int], rate_hz: float | None, lost_events: int | None
    ) -> None:
        """Update the losses of a topic whose messages are not numbered, given its new stamps.

        `lost_events` is the middleware's running total of losses, and gaps in the stamps are
        counted at `rate_hz`. Either is skipped if it is None.

        The total misses what overflowed our own queue. The stamps cannot tell a lost message from
        one that was never sent, so what only they show is not held against the recorder.
        """
        if lost_events is not None:
            if self._first_events is None:
                self._first_events = lost_events
            self._gaps = lost_events - self._first_events
        if not rate_hz:
            self._last_stamp_ns = 0
            return
        skipped = self._skipped_periods or 0
        for stamp_ns in stamps_ns:
            periods = (stamp_ns - (self._last_stamp_ns or stamp_ns)) * rate_hz / 1e9
            if periods > LONG_PERIODS:
                skipped += round(periods) - 1
            elif periods < SHORT_PERIODS and skipped and self._last_stamp_ns:
                skipped -= 1
            self._last_stamp_ns = stamp_ns
        self._skipped_periods = skipped
