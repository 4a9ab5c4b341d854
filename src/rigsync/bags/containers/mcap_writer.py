"""Write an uncompressed, indexed MCAP file without copying its large messages.

The mcap library's writer copies each image several times on its way into a chunk, and builds
several objects a message. This one uses that library's records for everything but chunks and
messages. The tests hold it to the library's writer, byte for byte.
"""

from __future__ import annotations

import struct
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

from mcap import records
from mcap.data_stream import RecordBuilder
from mcap.opcode import Opcode

from rigsync.bags.containers.mcap_format import CHUNK, FOOTER, INDEX, MAGIC, MESSAGE, RECORD

CHUNK_BYTES = 1 << 20  # The library's default. A reader takes a whole chunk for one image.
# A smaller message is copied, which keeps a chunk far below the 1024 pieces of one system call.
_MIN_UNCOPIED_BYTES = 1 << 16
_MESSAGE_HEAD = struct.Struct(RECORD.format + MESSAGE.format[1:])
_INDEX_ENTRY = struct.Struct("<QQ")  # A message's receive time, and its offset in the chunk.
_NO_COMPRESSION = struct.Struct("<4xQ")  # An empty name, and the size of the chunk's records.
_MESSAGE_OPCODE = int(Opcode.MESSAGE)  # Looking up a member of an enumeration is slow.
_FOOTER_CRC_AT = FOOTER.size - len(MAGIC) - 4

# Bytes that follow one another in a file. Nobody changes them once they are handed over.
Pieces = Sequence[bytes | bytearray]


class _Chunk:
    """The records of a chunk that is being filled, and the index of its messages."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self.times_ns: list[int] = []
        self.index_entries: dict[int, bytearray] = defaultdict(bytearray)  # by channel id
        self._last_piece = bytearray()
        self._pieces: list[bytes | bytearray] = [self._last_piece]

    def add(self, head: bytes, data: bytes = b"") -> None:
        """Append a record that consists of `head` and `data`. Large data is only referred to."""
        self.size_bytes += len(head) + len(data)
        self._last_piece += head
        if len(data) < _MIN_UNCOPIED_BYTES:
            self._last_piece += data
        else:
            self._last_piece = bytearray()
            self._pieces += data, self._last_piece

    def record(self) -> Pieces:
        """Return the whole chunk record, with the CRC of its content. It must hold a message."""
        crc = 0
        for piece in self._pieces:
            crc = zlib.crc32(piece, crc)
        fields = CHUNK.pack(min(self.times_ns), max(self.times_ns), self.size_bytes, crc)
        fields += _NO_COMPRESSION.pack(self.size_bytes)
        return [RECORD.pack(Opcode.CHUNK, len(fields) + self.size_bytes) + fields, *self._pieces]


class McapWriter:
    """Lays out one MCAP file. `write` appends pieces to that file, and raises if it cannot."""

    def __init__(self, write: Callable[[Pieces], None], profile: str, library: str) -> None:
        """Start the file with its header, which names this profile and library."""
        self._write_pieces = write
        self._size_bytes = 0
        self._chunk = _Chunk()
        # The records that the summary repeats or lists, already serialized.
        self._summary: dict[Opcode, list[bytes]] = defaultdict(list)
        self._counts: Counter[int] = Counter()  # of the messages written, by channel id
        self._span_ns: list[int] = []  # their first and last receive times
        self._write([MAGIC, _serialized(records.Header(profile, library))])

    def add_schema(self, name: str, encoding: str, definition: bytes) -> int:
        """Declare a message type, and return the id of its schema."""
        schema_id = len(self._summary[Opcode.SCHEMA]) + 1
        self._declare(Opcode.SCHEMA, records.Schema(schema_id, definition, encoding, name))
        return schema_id

    def add_channel(
        self, topic: str, encoding: str, schema_id: int, metadata: Mapping[str, str]
    ) -> int:
        """Declare a topic, and return the id of its channel."""
        channel_id = len(self._summary[Opcode.CHANNEL]) + 1
        channel = records.Channel(channel_id, topic, encoding, dict(metadata), schema_id)
        self._declare(Opcode.CHANNEL, channel)
        return channel_id

    def add_message(
        self, channel_id: int, data: bytes, publish_ns: int, receive_ns: int, sequence: int
    ) -> None:
        """Add a message to the open chunk, and write that chunk if it is then full."""
        chunk = self._chunk
        length = MESSAGE.size + len(data)
        head = _MESSAGE_HEAD.pack(
            _MESSAGE_OPCODE, length, channel_id, sequence, receive_ns, publish_ns
        )
        chunk.times_ns.append(receive_ns)
        chunk.index_entries[channel_id] += _INDEX_ENTRY.pack(receive_ns, chunk.size_bytes)
        chunk.add(head, data)
        if chunk.size_bytes > CHUNK_BYTES:
            self.flush()

    def add_metadata(self, name: str, pairs: Mapping[str, str]) -> None:
        """Write a metadata record at once, and so ahead of the messages of the open chunk."""
        record = _serialized(records.Metadata(name, dict(pairs)))
        index = records.MetadataIndex(self._size_bytes, len(record), name)
        self._summary[Opcode.METADATA_INDEX].append(_serialized(index))
        self._write([record])

    def flush(self) -> None:
        """Write the open chunk and the index of its messages, unless it holds no message."""
        chunk = self._chunk
        if not chunk.times_ns:
            return
        self._chunk = _Chunk()
        record = chunk.record()
        record_bytes = sum(map(len, record))
        indexes = bytearray()
        index_offsets = {}
        for channel_id, entries in chunk.index_entries.items():
            index_offsets[channel_id] = self._size_bytes + record_bytes + len(indexes)
            length = INDEX.size - RECORD.size + len(entries)
            indexes += INDEX.pack(Opcode.MESSAGE_INDEX, length, channel_id, len(entries)) + entries
            self._counts[channel_id] += len(entries) // _INDEX_ENTRY.size
        chunk_index = records.ChunkIndex(
            message_start_time=min(chunk.times_ns),
            message_end_time=max(chunk.times_ns),
            chunk_start_offset=self._size_bytes,
            chunk_length=record_bytes,
            message_index_offsets=index_offsets,
            message_index_length=len(indexes),
            compression="",
            compressed_size=chunk.size_bytes,
            uncompressed_size=chunk.size_bytes,
        )
        self._summary[Opcode.CHUNK_INDEX].append(_serialized(chunk_index))
        times_ns = [*self._span_ns, chunk_index.message_start_time, chunk_index.message_end_time]
        self._span_ns = [min(times_ns), max(times_ns)]
        self._write([*record, indexes])

    def finish(self) -> None:
        """Write the open chunk, the summary and the footer. Nothing may be added afterwards."""
        self.flush()
        self._write([_serialized(records.DataEnd(data_section_crc=0))])
        self._summary[Opcode.STATISTICS] = [_serialized(self._statistics())]
        summary_at = self._size_bytes
        summary = bytearray()
        group_offsets = bytearray()
        for opcode in (
            Opcode.SCHEMA,
            Opcode.CHANNEL,
            Opcode.STATISTICS,
            Opcode.CHUNK_INDEX,
            Opcode.ATTACHMENT_INDEX,
            Opcode.METADATA_INDEX,
        ):
            group = b"".join(self._summary[opcode])
            offset = records.SummaryOffset(opcode, summary_at + len(summary), len(group))
            group_offsets += _serialized(offset)
            summary += group
        footer = records.Footer(summary_at, summary_at + len(summary), summary_crc=0)
        summary += group_offsets
        # The CRC covers the footer too, up to its own field.
        footer.summary_crc = zlib.crc32(_serialized(footer)[:_FOOTER_CRC_AT], zlib.crc32(summary))
        self._write([summary, _serialized(footer), MAGIC])

    def _declare(self, opcode: Opcode, record: records.McapRecord) -> None:
        """Put a schema or a channel into the open chunk, and keep it for the summary."""
        self._summary[opcode].append(_serialized(record))
        self._chunk.add(self._summary[opcode][-1])

    def _statistics(self) -> records.Statistics:
        """Count what has been written."""
        first_ns, last_ns = self._span_ns or (0, 0)
        return records.Statistics(
            attachment_count=0,
            channel_count=len(self._summary[Opcode.CHANNEL]),
            channel_message_counts=self._counts,
            chunk_count=len(self._summary[Opcode.CHUNK_INDEX]),
            message_count=self._counts.total(),
            message_start_time=first_ns,
            message_end_time=last_ns,
            metadata_count=len(self._summary[Opcode.METADATA_INDEX]),
            schema_count=len(self._summary[Opcode.SCHEMA]),
        )

    def _write(self, pieces: Pieces) -> None:
        """Append pieces to the file, and keep count of its size."""
        self._write_pieces(pieces)
        self._size_bytes += sum(map(len, pieces))


def _serialized(record: records.McapRecord) -> bytes:
    """Return the bytes of one of the mcap library's records."""
    builder = RecordBuilder()
    record.write(builder)
    return bytes(builder.end())  # type: ignore[no-untyped-call]
