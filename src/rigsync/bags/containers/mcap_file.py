"""Read an MCAP file from front to back, with or without its index or its end.

The mcap library builds several objects a message, which dominates the time at 1 kHz, and cannot
say where a message lay. The tests hold this reader to that library.
"""

from __future__ import annotations

import functools
import os
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from mcap.opcode import Opcode
from numpy.typing import NDArray

from rigsync.bags.containers.compression import (
    ERRORS,
    ZSTD_MAGIC,
    check_size,
    expand,
    plain_message,
)
from rigsync.bags.containers.container import (
    BATCH_BYTES,
    CACHED_CHUNKS,
    Batch,
    Channel,
    EvenPayloads,
    Message,
    Outline,
    Place,
    batched,
    damaged,
    take_fields,
)
from rigsync.bags.containers.mcap_format import CHUNK, FOOTER, INDEX, MAGIC, MESSAGE, RECORD
from rigsync.spec.errors import DataError
from rigsync.spec.stream import absolute

_MESSAGE_HEAD = np.dtype(
    [
        ("opcode", "u1"),
        ("length", "<i8"),
        ("channel", "<u2"),
        ("count", "<u4"),
        ("received_ns", "<i8"),
        ("published_ns", "<i8"),
    ]
)
# Of the statistics: the count of all messages, and the last receive time. Counts by channel follow.
_STATISTICS = struct.Struct("<Q26xQ")
_ZSTD_WORD = np.frombuffer(ZSTD_MAGIC, "<u4")  # Numbers compare faster than texts.
_MAX_EVEN_BYTES = 4096
_MALFORMED = (struct.error, ValueError, KeyError, *ERRORS)

# A record's position, its bytes once expanded, and the offset of each message in those.
_Block = tuple[int, bytes, NDArray[np.int64]]


class McapFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.channels: list[Channel] = []
        self.warnings: list[str] = []
        self.channel_metadata: dict[Channel, dict[str, str]] = {}
        self.read_bytes = 0  # where the record begins that is being read
        self._by_id: dict[int, Channel] = {}

    def messages(self) -> Iterator[Message]:
        """Yield every message in file order, and fill in `channels` and `warnings` on the way.

        Each is (channel, receive time, publish time, serialized bytes, place in the file). A file
        that is cut off is read up to the cut. Other damage raises a `DataError`.
        """
        for position, block, offsets in self._blocks():
            for offset in offsets.tolist():
                yield self._message(position, block, offset)

    def numbered_messages(self) -> Iterator[tuple[Message, int]]:
        """Yield each message with its sequence number."""
        for position, block, offsets in self._blocks():
            for offset in offsets.tolist():
                sequence = MESSAGE.unpack_from(block, offset + 9)[1]
                yield self._message(position, block, offset), sequence

    def batches(self) -> Iterator[tuple[Channel, Batch]]:
        # Small chunks and bare messages are taken together, or NumPy would cost more than it saves.
        waiting, size = [], 0
        for block in self._blocks():
            waiting.append(block)
            if (size := size + len(block[1])) > BATCH_BYTES:
                yield from self._by_channel(waiting)
                waiting, size = [], 0
        if waiting:
            yield from self._by_channel(waiting)

    def fetcher(self) -> Callable[[Place], bytes]:
        """Return a function that reads one message's bytes again, by its place in the file."""

        @functools.lru_cache(maxsize=CACHED_CHUNKS)
        def block_at(position: int) -> bytes:
            with self.path.open("rb") as file:
                file.seek(position)
                head = file.read(RECORD.size)
                return _expand(head + file.read(RECORD.unpack(head)[1]))

        def fetch(place: Place) -> bytes:
            position, offset = place
            return _payload(block_at(position), offset)

        return fetch

    def metadata(self) -> dict[str, dict[str, str]]:
        """Return the file's metadata records as key-value maps by name; the last of a name wins.

        Raise a `DataError` if one is malformed.
        """
        records = {}
        for position, record in self._records((Opcode.METADATA,)):
            try:
                name, pairs = take_fields(record, RECORD.size, 2)[0]
                records[name.decode()] = _mapping(pairs)
            except _MALFORMED as error:
                raise self._damaged(position, error) from None
        return records

    def indexed_outline(self) -> Outline | None:
        try:
            return self._summary_outline()
        except (DataError, *_MALFORMED):
            return None

    def _summary_outline(self) -> Outline | None:
        """Return the topics that have messages and the last receive time, from the file's summary.

        Return None if there is no footer or summary, or if its counts are zero or do not add up.
        """
        with self.path.open("rb") as file:
            file.seek(-FOOTER.size, os.SEEK_END)
            opcode, _, summary_at, _, _, magic = FOOTER.unpack(file.read())
        if (opcode, magic) != (Opcode.FOOTER, MAGIC) or not 0 < summary_at < 1 << 62:
            return None
        topics = {}
        counts: dict[int, int] = {}
        total = last_received_ns = 0
        for _, record in self._records((Opcode.CHANNEL, Opcode.STATISTICS), summary_at):
            body = record[RECORD.size :]
            if record[0] == Opcode.CHANNEL:
                (topic,), _ = take_fields(body, 4, 1)
                topics[int.from_bytes(body[:2], "little")] = absolute(topic.decode())
            else:
                total, last_received_ns = _STATISTICS.unpack_from(body)
                (pairs,), _ = take_fields(body, _STATISTICS.size, 1)
                counts = dict(struct.iter_unpack("<HQ", pairs))
        if not total or sum(counts.values()) != total:
            return None
        used = frozenset(topics[number] for number, count in counts.items() if count)
        return Outline(used, last_received_ns)

    def _blocks(self) -> Iterator[_Block]:
        """Yield the position, expanded bytes and message offsets of each chunk or lone message.

        This also fills in `channels`, and sets `warnings` if the file is cut off or has another
        number of messages than it states.

        Raise a `DataError` at the first damaged record.
        """
        # Channels are compared by identity, and a saved scan may have left copies in the list.
        self.channels = list(self._by_id.values())
        schemas: dict[int, tuple[str, str]] = {0: ("", "")}
        message_op, unpack, count = int(Opcode.MESSAGE), RECORD.unpack_from, 0
        least = MESSAGE.size
        wanted = (Opcode.CHUNK, Opcode.MESSAGE, Opcode.SCHEMA, Opcode.CHANNEL, Opcode.STATISTICS)
        for position, record in self._records(wanted):
            offsets = []
            try:
                block, offset = _expand(record), 0
                size = len(block)
                listed = (
                    self._listed(position + len(record), block) if record is not block else None
                )
                while listed is None and offset < size:
                    opcode, length = unpack(block, offset)
                    end = offset + 9 + length
                    if end > size:
                        raise ValueError("a record is longer than its chunk")
                    if opcode == message_op:
                        if length < least:
                            raise ValueError("a message has no valid time")
                        offsets.append(offset)
                    elif opcode in (Opcode.SCHEMA, Opcode.CHANNEL):
                        self._declare(opcode, block[offset + 9 : end], schemas)
                    elif opcode == Opcode.STATISTICS:
                        (stated,) = struct.unpack_from("<Q", block, offset + 9)
                        if stated not in (0, count):
                            self.warnings = [f"{self.path.name} has {count} of {stated} messages"]
                    offset = end
            except _MALFORMED as error:
                raise self._damaged(position, error) from None
            starts = np.array(offsets, np.int64) if listed is None else listed
            if len(starts):
                count += len(starts)
                yield position, block, starts

    def _listed(self, position: int, block: bytes) -> NDArray[np.int64] | None:
        """Return the offsets of a chunk's messages, from the index records at `position` after it.

        Return None unless those messages really fill the expanded chunk `block` from end to end.

        That saves stepping from each message to the next, which is most of the work at 1 kHz.
        """
        parts = []
        with self.path.open("rb") as file:
            file.seek(position)
            while len(head := file.read(INDEX.size)) == INDEX.size:
                opcode, length, _, size = INDEX.unpack(head)
                if opcode != Opcode.MESSAGE_INDEX or length != size + 6 or size > len(block):
                    break
                entries = file.read(size)
                parts.append(np.frombuffer(entries, "<i8", len(entries) // 16 * 2)[1::2])
        offsets = np.sort(np.concatenate([np.empty(0, np.int64), *parts]), kind="stable")
        if not len(offsets) or offsets[0] or offsets[-1] + _MESSAGE_HEAD.itemsize > len(block):
            return None
        heads = _at(block, offsets, _MESSAGE_HEAD)
        is_sound = (heads["opcode"] == Opcode.MESSAGE) & (heads["length"] >= MESSAGE.size)
        is_next = offsets + 9 + heads["length"] == np.append(offsets[1:], len(block))
        return offsets if (is_sound & is_next).all() else None

    def _declare(self, opcode: int, body: bytes, schemas: dict[int, tuple[str, str]]) -> None:
        """Add a schema record to `schemas`, or a channel record to the file's `channels`.

        A channel whose id is already known is ignored.
        """
        number, schema = struct.unpack_from("<HH", body)
        if opcode == Opcode.SCHEMA:
            name, _, definition = take_fields(body, 2, 3)[0]
            schemas[number] = name.decode(), definition.decode(errors="surrogateescape")
        elif number not in self._by_id:
            topic, encoding, pairs = take_fields(body, 4, 3)[0]
            kind, text = schemas[schema]
            channel = Channel(absolute(topic.decode()), kind, encoding.decode(), text)
            self._by_id[number], self.channel_metadata[channel] = channel, _mapping(pairs)
            self.channels = list(self._by_id.values())

    def _message(self, position: int, block: bytes, offset: int) -> Message:
        """Parse the message record at `offset` in a block, which lies at `position` in the file.

        Raise a `DataError` if it is malformed.
        """
        try:
            channel, _, received_ns, published_ns = MESSAGE.unpack_from(block, offset + 9)
            if (received_ns | published_ns) >> 62:
                raise ValueError("a message has no valid time")
            data = _payload(block, offset)
            return self._by_id[channel], received_ns, published_ns, data, (position, offset)
        except _MALFORMED as error:
            raise self._damaged(position, error) from None

    def _by_channel(self, blocks: list[_Block]) -> Iterator[tuple[Channel, Batch]]:
        """Sort the messages of these blocks into one batch for each channel."""
        positions, contents, offsets = zip(*blocks, strict=True)
        data, counts = b"".join(contents), list(map(len, offsets))
        places = np.column_stack([np.repeat(positions, counts), np.concatenate(offsets)])
        starts = places[:, 1] + np.repeat(np.cumsum([0, *map(len, contents[:-1])]), counts)
        heads = _at(data, starts, _MESSAGE_HEAD)
        ids = heads["channel"].copy()
        times_ns = np.column_stack([heads["received_ns"], heads["published_ns"]])
        firsts = starts + _MESSAGE_HEAD.itemsize
        sizes = heads["length"] - MESSAGE.size
        present = np.flatnonzero(np.bincount(ids)).tolist()
        is_compressed = _at(data, np.minimum(firsts, len(data) - 4), _ZSTD_WORD.dtype) == _ZSTD_WORD
        if is_compressed.any() or (times_ns >> 62).any() or present - self._by_id.keys():
            # One at a time, to expand each message or to name the damaged one.
            yield from batched(
                self._message(p, b, n) for p, b, offsets in blocks for n in offsets.tolist()
            )
            return
        for channel in present:
            rows = np.flatnonzero(ids == channel)
            payloads = _payloads(data, firsts[rows], sizes[rows])
            batch = Batch(times_ns.take(rows, axis=0), payloads, places.take(rows, axis=0))
            yield self._by_id[channel], batch

    def _records(
        self, opcodes: tuple[Opcode, ...], start: int = len(MAGIC)
    ) -> Iterator[tuple[int, bytes]]:
        """Yield the position and bytes of each whole top-level record of these kinds, from `start`.

        A file that is cut off ends early, and sets `warnings`. Raise a `DataError` if a record is
        too large, or if its length is wrong in a file that was not cut off.
        """
        size = self.path.stat().st_size
        with self.path.open("rb") as file:
            position = self.read_bytes = file.seek(start)
            while len(head := file.read(RECORD.size)) == RECORD.size:
                opcode, length = RECORD.unpack(head)
                end = position + RECORD.size + length
                if opcode == Opcode.FOOTER and end + len(MAGIC) >= size:
                    return
                if opcode == 0 or end > size:
                    break
                if opcode in opcodes:
                    try:
                        check_size(length)
                    except ValueError as error:
                        raise self._damaged(position, error) from None
                    yield position, os.pread(file.fileno(), end - position, position)
                position = self.read_bytes = file.seek(end)
            if _ends_properly(file, size):
                raise self._damaged(position, ValueError("a record's length is wrong"))
        self.warnings = [f"{self.path.name} is cut off at byte {position}; the rest was read"]

    def _damaged(self, position: int, error: Exception) -> Exception:
        """Return the error for a record at this byte position that cannot be parsed."""
        what = f"id {error} was never declared" if isinstance(error, KeyError) else error
        return damaged(self.path, f"{what} (record at byte {position})")


def _payload(block: bytes, offset: int) -> bytes:
    """Return the serialized message in the MCAP record at `offset`, decompressed if need be."""
    return plain_message(block[offset + 31 : offset + 9 + RECORD.unpack_from(block, offset)[1]])


def _payloads(data: bytes, firsts: NDArray[np.int64], sizes: NDArray[np.int64]) -> Sequence[bytes]:
    """Return the payloads that begin at these offsets in `data`, as one block if they are even."""
    if 0 < sizes.min() == sizes.max() <= _MAX_EVEN_BYTES:
        rows = _at(data, firsts, np.dtype(f"V{sizes[0]}"))
        return EvenPayloads(rows.view(np.uint8).reshape(len(firsts), -1))
    spans = zip(firsts.tolist(), (firsts + sizes).tolist(), strict=True)
    return [data[first:end] for first, end in spans]


def _at(data: bytes, starts: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return one value of `dtype` for each byte offset in `starts`, read from `data`."""
    size = dtype.itemsize
    # NumPy gathers a record quickest as plain bytes, and a number as what it is.
    gathered = f"V{size}" if dtype.names else dtype
    everywhere: NDArray[Any] = np.ndarray(len(data) - size + 1, gathered, data, strides=(1,))
    values: NDArray[Any] = everywhere[starts].view(dtype)
    return values


def _ends_properly(file: BinaryIO, size: int) -> bool:
    """Tell whether a file ends with MCAP's closing magic, as a finished one does."""
    file.seek(max(size - len(MAGIC), len(MAGIC)))
    return file.read() == MAGIC


def _expand(record: bytes) -> bytes:
    """Return the records inside a chunk. Any other record is returned as it is.

    Raise a `ValueError` if the chunk fails its checksum.
    """
    if record[0] != Opcode.CHUNK:
        return record
    _, _, size, checksum = CHUNK.unpack_from(record, RECORD.size)
    at = RECORD.size + CHUNK.size
    name_end = at + 4 + struct.unpack_from("<I", record, at)[0]
    compression = record[at + 4 : name_end]
    block = record[name_end + 8 : name_end + 8 + struct.unpack_from("<Q", record, name_end)[0]]
    block = expand(block, compression, size)
    if checksum and zlib.crc32(block) != checksum:
        raise ValueError("a chunk fails its checksum")
    return block


def _mapping(pairs: bytes) -> dict[str, str]:
    """Parse an MCAP map of texts."""
    words = [word.decode() for word in take_fields(pairs)[0]]
    return dict(zip(words[::2], words[1::2], strict=True))
