"""Read a rosbag2 sqlite3 file."""

from __future__ import annotations

import contextlib
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path

from rigsync.bags.containers.compression import ERRORS, check_size, plain_message, scratch_folder
from rigsync.bags.containers.container import (
    MAX_RECORD_BYTES,
    Batch,
    Channel,
    Message,
    Outline,
    Place,
    batched,
    damaged,
)
from rigsync.spec.stream import absolute

MAGIC = b"SQLite format 3\0"
_MESSAGES = f"""
    SELECT id, topic_id, timestamp, length(data), iif(length(data) > {MAX_RECORD_BYTES}, x'', data)
    FROM messages ORDER BY id"""


class SqliteFile:
    def __init__(self, path: Path) -> None:
        """Prepare to read a rosbag2 database, without opening it.

        One with a write-ahead log is copied to a temporary folder, so that reading cannot change
        it.
        """
        self.path = self._database = path
        self.channels: list[Channel] = []
        self.warnings: list[str] = []
        log = path.with_name(path.name + "-wal")
        if log.is_file() and log.stat().st_size:
            # A crash left the newest messages in the log, and reading that needs write access.
            folder = scratch_folder(self)
            self._database = Path(shutil.copyfile(path, folder / path.name))
            shutil.copyfile(log, folder / log.name)

    def messages(self) -> Iterator[Message]:
        """Yield every message in row order, and fill in `channels` and `warnings` on the way.

        Each is (channel, receive time, 0, serialized bytes, place in the file); no publish time is
        read. A file that is cut off is read as far as it can be. Raise a `DataError` if that gives
        no message, or for any other damage.
        """
        count, cut_off = 0, self._is_cut_off()
        try:
            with contextlib.closing(self._connect()) as database:
                channels = self._read_channels(database)
                for row, topic, received_ns, size, data in database.execute(_MESSAGES):
                    check_size(size)
                    if not isinstance(data, bytes) or not 0 <= received_ns < 1 << 62:
                        raise ValueError(f"row {row} is no message")
                    count += 1
                    yield channels[topic], int(received_ns), 0, plain_message(data), (row, 0)
        except (sqlite3.Error, ValueError, KeyError, TypeError, AttributeError, *ERRORS) as error:
            if not (cut_off and count):
                raise damaged(self.path, f"{'it is cut off; ' if cut_off else ''}{error}") from None
        if cut_off:
            self.warnings = [f"{self.path.name} is cut off; its first {count} messages were read"]

    def batches(self) -> Iterator[tuple[Channel, Batch]]:
        return batched(self.messages())

    def fetcher(self) -> Callable[[Place], bytes]:
        """Return a function that reads one message's bytes again, by its row in the database."""

        def fetch(place: Place) -> bytes:
            with contextlib.closing(self._connect()) as database:
                query = database.execute("SELECT data FROM messages WHERE id = ?", place[:1])
                return plain_message(query.fetchone()[0])

        return fetch

    def metadata(self) -> dict[str, dict[str, str]]:
        """Return an empty dict, since named metadata records are read only from MCAP files."""
        return {}

    def indexed_outline(self) -> Outline | None:
        """Return the topics that have messages and the last receive time, by one SQL query.

        That reads no message's bytes. Return None if the database has no message, or cannot be
        read.
        """
        query = "SELECT topic_id, max(timestamp) FROM messages GROUP BY topic_id"
        try:
            with contextlib.closing(self._connect()) as database:
                channels = self._read_channels(database)
                lasts_ns = dict(database.execute(query).fetchall())
            topics = frozenset(channels[number].topic for number in lasts_ns)
            return Outline(topics, int(max(lasts_ns.values())))
        except (sqlite3.Error, ValueError, KeyError, TypeError, AttributeError):
            return None

    def _connect(self) -> sqlite3.Connection:
        """Open the database so that nothing is written beside it."""
        # Immutable: no lock, journal or other file appears beside the bag.
        mode = "?immutable=1" if self._database == self.path else ""
        database = sqlite3.connect(self._database.resolve().as_uri() + mode, uri=True)
        # This also lets a file open that is shorter than its header says.
        database.execute("PRAGMA writable_schema = ON")
        return database

    def _is_cut_off(self) -> bool:
        """Tell whether the file is shorter than its header says."""
        with self.path.open("rb") as file:
            header = file.read(32)
        page_bytes, pages = int.from_bytes(header[16:18], "big"), int.from_bytes(header[28:], "big")
        return self.path.stat().st_size < (page_bytes if page_bytes > 1 else 65536) * pages

    def _read_channels(self, database: sqlite3.Connection) -> dict[int, Channel]:
        """Read the database's topics as channels, by topic id, and store them in `channels` too.

        Raise a `ValueError` if the database is not a bag.
        """
        # A view under one of these names could run for ever.
        tables = {
            row[0] for row in database.execute("SELECT name FROM sqlite_master WHERE rootpage")
        }
        if not {"topics", "messages"} <= tables:
            raise ValueError("it is a database, but not a bag")
        definitions = {}
        if "message_definitions" in tables:
            query = "SELECT topic_type, encoded_message_definition FROM message_definitions"
            definitions = dict(database.execute(query).fetchall())
        topics = database.execute("SELECT id, name, type, serialization_format FROM topics")
        channels = {
            number: Channel(absolute(topic), str(kind), encoding, str(definitions.get(kind, "")))
            for number, topic, kind, encoding in topics
        }
        self.channels = list(channels.values())
        return channels
