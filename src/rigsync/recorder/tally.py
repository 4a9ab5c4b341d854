"""Count what an episode kept of a topic, and what it lost."""

from __future__ import annotations

from dataclasses import dataclass, field

from rigsync.sync.topics import RawMessage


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

    @property
    def dropped(self) -> int:
        """The losses that are the recorder's own."""
        gaps = max(0, self._gaps - self._early_gaps) if self.reliable and self._countable else 0
        return self.refused + self.undelivered + gaps

    @property
    def lost(self) -> int | None:
        """None where the middleware cannot tell, unless we know of losses in another way."""
        known = self.refused + self.undelivered + self.overdue
        if self._countable and self._last_sequences:
            return known + max(0, self._gaps)
        return known or None

    def end_pre_roll(self) -> None:
        """What was missed before the start is lost, but is not held against the episode."""
        self._early_gaps = self._gaps

    def follow(self, messages: list[RawMessage], publishers: int) -> None:
        for _, _, _, sequence, publisher in messages:
            if not sequence or (publishers > 1 and not publisher):
                self._countable = False
            last = self._last_sequences.get(publisher, sequence - 1)
            if sequence > last:
                self._gaps += sequence - last - 1
            elif publisher:
                self._gaps -= 1  # it was late, not lost
                continue
            self._last_sequences[publisher] = sequence
