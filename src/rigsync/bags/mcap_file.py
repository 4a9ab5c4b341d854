"""Read an MCAP file from front to back, with or without its index or its end.

The mcap library builds several objects a message, which dominates the time at 1 kHz, and cannot
say where a message lay. The tests hold this reader to that library.
"""

from __future__ import annotations

import functools
import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from mcap.opcode import Opcode

from rigsync.bags.compression import ERRORS, ZSTD_MAGIC, check_size, expand, plain_message
from rigsync.bags.container import CACHED_CHUNKS, Channel, Message, Place, damaged, take_fields
from rigsync.spec.rig import absolute

MAGIC = b"\x89MCAP0\r\n"
_RECORD = struct.Struct("<BQ")
_MESSAGE = struct.Struct("<HIQQ")
_CHUNK = struct.Struct("<QQQI")
_MALFORMED = (struct.error, ValueError, KeyError, *ERRORS)


class McapFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.channels: list[Channel] = []
        self.warnings: list[str] = []

    def messages(self) -> Iterator[Message]:
        schemas: dict[int, tuple[str, str]] = {0: ("", "")}
        channels: dict[int, Channel] = {}
        message_op, unpack_record, unpack_message = (
            int(Opcode.MESSAGE),
            _RECORD.unpack_from,
            _MESSAGE.unpack_from,
        )
        wanted = (Opcode.CHUNK, Opcode.MESSAGE, Opcode.SCHEMA, Opcode.CHANNEL, Opcode.STATISTICS)
        count = 0
        for position, record in self._records(wanted):
            try:
                block, offset = _expand(record), 0
                size = len(block)
                while offset < size:
                    opcode, length = unpack_record(block, offset)
                    end = offset + 9 + length
                    if end > size:
                        raise ValueError("a record is longer than its chunk")
                    if opcode == message_op:
                        channel, _, received_ns, published_ns = unpack_message(block, offset + 9)
                        if (received_ns | published_ns) >> 62 or length < _MESSAGE.size:
                            raise ValueError("a message has no valid time")
                        data = block[offset + 31 : end]
                        if data[:4] == ZSTD_MAGIC:
                            data = plain_message(data)
                        count += 1
                        yield channels[channel], received_ns, published_ns, data, (position, offset)
                    elif opcode in (Opcode.SCHEMA, Opcode.CHANNEL):
                        _declare(opcode, block[offset + 9 : end], schemas, channels)
                        self.channels = list(channels.values())
                    elif opcode == Opcode.STATISTICS:
                        (stated,) = struct.unpack_from("<Q", block, offset + 9)
                        if stated not in (0, count):
                            self.warnings = [f"{self.path.name} has {count} of {stated} messages"]
                    offset = end
            except _MALFORMED as error:
                raise self._damaged(position, error) from None

    def fetcher(self) -> Callable[[Place], bytes]:
        @functools.lru_cache(maxsize=CACHED_CHUNKS)
        def block_at(position: int) -> bytes:
            with self.path.open("rb") as file:
                file.seek(position)
                head = file.read(_RECORD.size)
                return _expand(head + file.read(_RECORD.unpack(head)[1]))

        def fetch(place: Place) -> bytes:
            position, offset = place
            block = block_at(position)
            end = offset + 9 + _RECORD.unpack_from(block, offset)[1]
            return plain_message(block[offset + 31 : end])

        return fetch

    def metadata(self) -> dict[str, dict[str, str]]:
        found = {}
        for position, record in self._records((Opcode.METADATA,)):
            try:
                name, pairs = take_fields(record, _RECORD.size, 2)[0]
                words = [word.decode() for word in take_fields(pairs)[0]]
                found[name.decode()] = dict(zip(words[::2], words[1::2], strict=True))
            except _MALFORMED as error:
                raise self._damaged(position, error) from None
        return found

    def _records(self, opcodes: tuple[Opcode, ...]) -> Iterator[tuple[int, bytes]]:
        """The position and bytes of each whole top-level record of these kinds."""
        size = self.path.stat().st_size
        with self.path.open("rb") as file:
            position = file.seek(len(MAGIC))
            while len(head := file.read(_RECORD.size)) == _RECORD.size:
                opcode, length = _RECORD.unpack(head)
                end = position + _RECORD.size + length
                if opcode == Opcode.FOOTER and end + len(MAGIC) >= size:
                    return
                if opcode == 0 or end > size:
                    break
                if opcode in opcodes:
                    try:
                        check_size(length)
                    except ValueError as error:
                        raise self._damaged(position, error) from None
                    yield position, head + file.read(length)
                position = file.seek(end)
            if _ends_properly(file, size):
                raise self._damaged(position, ValueError("a record's length is wrong"))
        self.warnings = [f"{self.path.name} is cut off at byte {position}; the rest was read"]

    def _damaged(self, position: int, error: Exception) -> Exception:
        what = f"id {error} was never declared" if isinstance(error, KeyError) else error
        return damaged(self.path, f"{what} (record at byte {position})")


def _ends_properly(file: BinaryIO, size: int) -> bool:
    file.seek(max(size - len(MAGIC), len(MAGIC)))
    return file.read() == MAGIC


def _expand(record: bytes) -> bytes:
    """The records inside a chunk; any other record as it is."""
    if record[0] != Opcode.CHUNK:
        return record
    _, _, size, checksum = _CHUNK.unpack_from(record, _RECORD.size)
    at = _RECORD.size + _CHUNK.size
    name_end = at + 4 + struct.unpack_from("<I", record, at)[0]
    compression = record[at + 4 : name_end]
    block = record[name_end + 8 : name_end + 8 + struct.unpack_from("<Q", record, name_end)[0]]
    block = expand(block, compression, size)
    if checksum and zlib.crc32(block) != checksum:
        raise ValueError("a chunk fails its checksum")
    return block


def _declare(
    opcode: int, body: bytes, schemas: dict[int, tuple[str, str]], channels: dict[int, Channel]
) -> None:
    number, schema = struct.unpack_from("<HH", body)
    if opcode == Opcode.SCHEMA:
        name, _, definition = take_fields(body, 2, 3)[0]
        schemas[number] = name.decode(), definition.decode(errors="replace")
    elif number not in channels:
        topic, encoding = take_fields(body, 4, 2)[0]
        kind, text = schemas[schema]
        channels[number] = Channel(absolute(topic.decode()), kind, encoding.decode(), text)
