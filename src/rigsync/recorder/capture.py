"""One open episode: counts what it is given, and writes it on threads of its own."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path

from rigsync.bags.metadata import RecordedTopic
from rigsync.bags.writer import BagWriter
from rigsync.recorder.sources import Source
from rigsync.recorder.tally import Tally
from rigsync.spec.record import EpisodeRecord
from rigsync.sync.topics import RawMessage

QUEUE_BYTES = 1 << 30  # After a freeze, all that waited comes at once.
MESSAGE_OVERHEAD_BYTES = 300
# A kill may cost 0.25 s. The rest of that is for a machine that is busy.
FLUSH_PERIOD_S = 0.08
SYNC_PERIOD_S = 0.5


class Capture:
    """`add` never waits for the disk. Past `QUEUE_BYTES` it drops messages, and counts them."""

    def __init__(self, folder: Path, rig_text: str, record: EpisodeRecord) -> None:
        """Start the thread that writes an episode's bag into this folder."""
        self.folder = folder
        self.record = record
        self.tallies: dict[str, Tally] = defaultdict(Tally)  # by live topic
        self.error: Exception | None = None
        self.opened = threading.Event()
        self.closed = threading.Event()
        self._writer: BagWriter | None = None
        self._queue: deque[tuple[RecordedTopic, list[RawMessage], int] | EpisodeRecord] = deque()
        # Each counter has one writing thread, so they need no lock.
        self._added_bytes = self._written_bytes = 0
        self._final = record
        self._finishing = threading.Event()
        threading.Thread(target=self._run, args=(rig_text,), daemon=True).start()

    @property
    def is_out_of_space(self) -> bool:
        """Tell whether the disk is full, with just room left to finish the bag."""
        return bool(self._writer and self._writer.is_out_of_space)

    def add(self, source: Source, channel: RecordedTopic, messages: list[RawMessage]) -> None:
        """Count a topic's new messages, at least one, and its losses, and queue them for the bag.

        It never waits for the disk. If the queue would pass `QUEUE_BYTES`, the whole batch is
        dropped and counted as refused.
        """
        tally = self.tallies[source.live_topic]
        tally.reliable = all(offer.reliable for offer in channel.offers)
        if messages[-1].sequence:
            tally.follow(messages, source.publishers.listed)
        else:
            is_alone = not source.publishers.is_mixed(time.monotonic())
            stamps_ns = [
                message.stamp_ns if source.has_header else message.sent_ns for message in messages
            ]
            tally.estimate(stamps_ns, source.rate_hz if is_alone else None, source.lost_events)
        size = sum([len(message.data) for message in messages]) + MESSAGE_OVERHEAD_BYTES * len(
            messages
        )
        if self._added_bytes - self._written_bytes + size > QUEUE_BYTES:
            tally.refused += len(messages)
            return
        tally.kept += len(messages)
        self._added_bytes += size
        self._queue.append((channel, messages, size))

    def note(self, record: EpisodeRecord) -> None:
        """Queue the record as it stands for the bag, so that a crash does not forget a fault."""
        self._queue.append(record)

    def finish(self, record: EpisodeRecord) -> None:
        """Ask the writing thread to finish the bag with this record, and return at once.

        `closed` is set once the bag is durable, or `error` says why it is not.
        """
        self._final = record
        self._finishing.set()

    def _run(self, rig_text: str) -> None:
        """Open the bag, write the queue into it until the episode ends, and finish it.

        An error is kept in `error` and not raised, and the bag is then left unfinished. Either way
        `opened` and `closed` are set at the end.
        """
        try:
            with contextlib.closing(BagWriter(self.folder, rig_text, self.record)) as writer:
                self._writer = writer
                self.opened.set()
                with self._syncing(writer):
                    self._write_until_finished(writer)
                if not self.error:
                    self.record = writer.finish(self._final)
        except Exception as error:
            self.error = error
        finally:
            self._queue.clear()
            self.opened.set()
            self.closed.set()

    def _write_until_finished(self, writer: BagWriter) -> None:
        """Write and flush the queue at short intervals, until the end or an error."""
        is_last, due_s = False, time.monotonic()
        while not (is_last or self.error):
            is_last = self._finishing.wait(due_s - time.monotonic())
            due_s = time.monotonic() + FLUSH_PERIOD_S
            for _ in range(len(self._queue)):
                item = self._queue.popleft()
                if isinstance(item, EpisodeRecord):
                    writer.note(item)
                    continue
                channel, messages, size = item
                for data, publish_ns, receive_ns, sequence, _ in messages:
                    writer.write(channel, data, publish_ns, receive_ns, sequence)
                self._written_bytes += size
            writer.flush()

    @contextlib.contextmanager
    def _syncing(self, writer: BagWriter) -> Iterator[None]:
        """Sync the bag to disk in a thread of its own meanwhile.

        A slow fsync must not hold up the flushes, which are what survives a kill.
        """
        done = threading.Event()

        def keep_syncing() -> None:
            due_s = time.monotonic()
            try:
                while not done.wait(due_s - time.monotonic()):
                    due_s = time.monotonic() + SYNC_PERIOD_S
                    writer.sync()
            except OSError as error:  # Linux reports a failed write to one fsync only.
                self.error = error

        thread = threading.Thread(target=keep_syncing, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
