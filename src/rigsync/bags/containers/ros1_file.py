"""Read a ROS 1 bag (format 2.0) from front to back, so that it needs no index."""

from __future__ import annotations

import functools
import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from rigsync.bags.containers.compression import ERRORS, check_size, expand
from rigsync.bags.containers.container import (
    CACHED_CHUNKS,
    Batch,
    Channel,
    Message,
    Outline,
    Place,
    batched,
    damaged,
    take_fields,
)
from rigsync.spec.stream import absolute

MAGIC = b"#ROSBAG V2.0\n"
_MESSAGE, _BAG_HEADER, _CHUNK, _CHUNK_INFO, _CONNECTION = b"\2", b"\3", b"\5", b"\6", b"\7"

Header = dict[bytes, bytes]


class Ros1File:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.channels: list[Channel] = []
        self.warnings: list[str] = []

    def messages(self) -> Iterator[Message]:
        """Yield every message in file order, and fill in `channels` and `warnings` on the way.

        Each is (channel, receive time, 0, serialized bytes, place in the file), as ROS 1 keeps no
        publish time. A file that is cut off is read up to its last whole chunk. Other damage raises
        a `DataError`.
        """
        channels: dict[bytes, Channel] = {}
        position = 0
        try:
            for position, block in self._chunks():
                offset = 0
                while offset < len(block):
                    (raw_header, data), end = take_fields(block, offset, 2)
                    header = _header(raw_header)
                    if header[b"op"] == _MESSAGE:
                        channel = channels[header[b"conn"]]
                        yield channel, _time_ns(header[b"time"]), 0, data, (position, offset)
                    elif header[b"op"] != _CONNECTION:
                        raise ValueError("a chunk holds a record of another kind")
                    elif header[b"conn"] not in channels:
                        channels[header[b"conn"]] = _channel(header, _header(data))
                        self.channels = list(channels.values())
                    offset = end
        except (struct.error, ValueError, KeyError, *ERRORS) as error:
            raise damaged(self.path, f"{error} (after byte {position})") from None

    def batches(self) -> Iterator[tuple[Channel, Batch]]:
        return batched(self.messages())

    def fetcher(self) -> Callable[[Place], bytes]:
        """Return a function that reads one message's bytes again, by its place in the file."""

        @functools.lru_cache(maxsize=CACHED_CHUNKS)
        def block_at(position: int) -> bytes:
            with self.path.open("rb") as file:
                file.seek(position)
                return _expand(_header(_field(file)), _field(file))

        return lambda place: take_fields(block_at(place[0]), place[1], 2)[0][1]

    def metadata(self) -> dict[str, dict[str, str]]:
        """Return an empty dict, since a ROS 1 bag has no named metadata records."""
        return {}

    def indexed_outline(self) -> Outline | None:
        try:
            return self._index_outline()
        except (struct.error, ValueError, KeyError, OverflowError, *ERRORS):
            return None

    def _index_outline(self) -> Outline | None:
        """Return the topics that have messages and the last receive time, from the bag's index.

        Return None if it has no index, or the index counts no message.
        """
        topics = {}
        used: set[bytes] = set()
        last_received_ns = 0
        with self.path.open("rb") as file:
            file.seek(len(MAGIC))
            bag_header = _header(_field(file))
            if not (index_at := int.from_bytes(bag_header[b"index_pos"], "little")):
                return None
            file.seek(index_at)
            counts = bag_header[b"conn_count"], bag_header[b"chunk_count"]
            for _ in range(sum(int.from_bytes(count, "little") for count in counts)):
                header = _header(_field(file))
                data = _field(file)
                if header[b"op"] == _CHUNK_INFO:
                    used.update(conn for conn, count in struct.iter_unpack("<4sI", data) if count)
                    last_received_ns = max(last_received_ns, _time_ns(header[b"end_time"]))
                else:
                    topics[header[b"conn"]] = absolute(header[b"topic"].decode())
        return Outline(frozenset(topics[conn] for conn in used), last_received_ns) if used else None

    def _chunks(self) -> Iterator[tuple[int, bytes]]:
        """Yield the position and the decompressed content of each chunk.

        A file that is cut off ends early, and sets `warnings`. Raise a `ValueError` if a record's
        length is wrong.
        """
        size, index_at = self.path.stat().st_size, 0
        with self.path.open("rb") as file:
            position = file.seek(len(MAGIC))
            while position < (index_at or size):
                try:
                    header, data = _header(_field(file)), _field(file)
                except EOFError:
                    if 0 < index_at < size:
                        raise ValueError("a record's length is wrong") from None
                    break
                if header[b"op"] == _BAG_HEADER:
                    (index_at,) = struct.unpack("<Q", header[b"index_pos"])
                elif header[b"op"] == _CHUNK:
                    if not data:
                        break  # The recorder fills in a chunk's length when it closes it.
                    yield position, _expand(header, data)
                position = file.tell()
        if position != index_at:
            self.warnings = [f"{self.path.name} is cut off at byte {position}; the rest was read"]


def _field(file: BinaryIO) -> bytes:
    """Read one length-prefixed field, or raise `EOFError` if the file ends inside it."""
    head = file.read(4)
    length = int.from_bytes(head, "little")
    start = file.tell()
    if len(head) < 4 or start + length > file.seek(0, 2):
        raise EOFError
    check_size(length)
    file.seek(start)
    return file.read(length)


def _time_ns(field: bytes) -> int:
    """Parse a ROS 1 time of eight bytes into nanoseconds."""
    sec, nanosec = struct.unpack("<II", field)
    return int(sec * 10**9 + nanosec)


def _header(data: bytes) -> Header:
    """Parse a ROS 1 record header into its fields, by name."""
    return dict(field.partition(b"=")[::2] for field in take_fields(data)[0])


def _expand(header: Header, data: bytes) -> bytes:
    """Decompress a chunk by the method that its header names."""
    return expand(data, header[b"compression"], *struct.unpack("<I", header[b"size"]))


def _channel(header: Header, details: Header) -> Channel:
    """Make a channel from a ROS 1 connection record."""
    kind = re.sub(r"^(\w+)/(\w+)$", r"\1/msg/\2", details[b"type"].decode())
    definition = details[b"message_definition"].decode(errors="replace")
    return Channel(absolute(header[b"topic"].decode()), kind, "ros1", definition)
