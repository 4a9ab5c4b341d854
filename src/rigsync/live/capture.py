"""One open episode: counts what it is given, and writes it on a thread of its own."""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from rigsync.bags.metadata import Channel
from rigsync.bags.writer import BagWriter
from rigsync.live.topics import RawMessage
from rigsync.spec.record import EpisodeRecord

QUEUE_BYTES = 512 << 20
MESSAGE_OVERHEAD_BYTES = 300
FLUSH_PERIOD_S = 0.2
SYNC_PERIOD_S = 0.8


@dataclass
class Tally:
    """The messages of one topic that were kept, and those that never reached the bag."""

    kept: int = 0
    dropped: int = 0
    _gaps: int = 0
    _countable: bool = True
    _last_sequences: dict[bytes, int] = field(default_factory=dict)

    @property
    def lost(self) -> int | None:
        """None where the middleware cannot tell, unless we know of losses of our own."""
        return self.dropped + max(0, self._gaps) if self._countable else self.dropped or None

    def follow(self, messages: list[RawMessage], publishers: int) -> None:
        for message in messages:
            if not message.sequence or (publishers > 1 and not message.publisher):
                self._countable = False
            last = self._last_sequences.get(message.publisher, message.sequence - 1)
            if message.sequence > last:
                self._gaps += message.sequence - last - 1
            elif message.publisher:
                self._gaps -= 1  # it was late, not lost
                continue
            self._last_sequences[message.publisher] = message.sequence


class Capture:
    """`add` never waits for the disk. Past `queue_bytes` it drops messages, and counts them."""

    def __init__(
        self, folder: Path, rig_text: str, record: EpisodeRecord, queue_bytes: int = QUEUE_BYTES
    ) -> None:
        self.folder = folder
        self.record = record
        self.tallies: dict[str, Tally] = {}  # by live topic
        self.error: Exception | None = None
        self.opened = threading.Event()
        self.closed = threading.Event()
        self._queue: queue.SimpleQueue[tuple[Channel, list[RawMessage], int] | EpisodeRecord]
        self._queue = queue.SimpleQueue()
        self._queue_bytes = queue_bytes
        # Each counter has one writing thread, so they need no lock.
        self._added_bytes = self._written_bytes = 0
        threading.Thread(target=self._run, args=(rig_text,), daemon=True).start()

    def add(
        self, live_topic: str, channel: Channel, messages: list[RawMessage], publishers: int
    ) -> None:
        tally = self.tallies.setdefault(live_topic, Tally())
        tally.follow(messages, publishers)
        size = sum(len(message.data) + MESSAGE_OVERHEAD_BYTES for message in messages)
        if self._added_bytes - self._written_bytes + size > self._queue_bytes:
            tally.dropped += len(messages)
            return
        tally.kept += len(messages)
        self._added_bytes += size
        self._queue.put((channel, messages, size))

    def finish(self, record: EpisodeRecord) -> None:
        """`closed` is set once the bag is durable, or `error` says why it is not."""
        self._queue.put(record)

    def _run(self, rig_text: str) -> None:
        writer = None
        try:
            writer = BagWriter(self.folder, rig_text, self.record)
            self.opened.set()
            self.record = writer.finish(self._write_until_finished(writer))
        except Exception as error:
            self.error = error
            if writer:
                with contextlib.suppress(OSError):
                    writer.abandon()
        finally:
            self.opened.set()
            self.closed.set()

    def _write_until_finished(self, writer: BagWriter) -> EpisodeRecord:
        flush_at_s = sync_at_s = time.monotonic()
        while True:
            with contextlib.suppress(queue.Empty):
                item = self._queue.get(timeout=max(0.0, flush_at_s - time.monotonic()))
                if isinstance(item, EpisodeRecord):
                    return item
                channel, messages, size = item
                for data, _, publish_ns, receive_ns, sequence, _ in messages:
                    writer.write(channel, data, publish_ns, receive_ns, sequence)
                self._written_bytes += size
            now_s = time.monotonic()
            if now_s >= flush_at_s:
                flush_at_s = now_s + FLUSH_PERIOD_S
                writer.flush()
                if now_s >= sync_at_s:
                    sync_at_s = now_s + SYNC_PERIOD_S
                    writer.sync()
