"""One `tf.Example` as a TFRecord file, without TensorFlow and without holding its images.

A protobuf field is its number, its length and its bytes. So a message is a list of pieces, and a
piece may be a file whose size is all that the fields around it need to know.
"""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

Message = list[bytes | Path]

_RECORD_HEAD, _RECORD_TAIL = 12, 4
_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3  # The fields of a tf.train.Feature


def bytes_entry(value: bytes) -> bytes:
    """Encode one value of a bytes list. A file of them makes a feature with `spooled`."""
    return _head(1, len(value)) + value


def spooled(entries: Path) -> Message:
    """Encode a `tf.train.Feature` whose list of bytes lies ready in a file."""
    return _field(_BYTES_LIST, [entries])


def texts(values: Iterable[str]) -> Message:
    """Encode texts as a `tf.train.Feature` with a list of bytes."""
    return _field(_BYTES_LIST, [b"".join(bytes_entry(value.encode()) for value in values)])


def numbers(values: NDArray[Any]) -> Message:
    """Encode an array, flattened, as a TFRecord feature: floats as float32, the rest as int64."""
    if values.dtype.kind == "f":
        return _field(_FLOAT_LIST, _field(1, [values.astype("<f4").tobytes()]))
    unsigned = values.astype(np.int64).ravel().view(np.uint64)
    return _field(_INT64_LIST, _field(1, [b"".join(map(_varint, unsigned.tolist()))]))


def example(features: dict[str, Message]) -> Message:
    """Encode features, by name, as a `tf.train.Example`."""
    entries = (_field(1, [key.encode()]) + _field(2, value) for key, value in features.items())
    return _field(1, [piece for entry in entries for piece in _field(1, entry)])


def size_of(message: Message) -> int:
    """Return a message's length in bytes, including its pieces that are files."""
    return sum(len(p) if isinstance(p, bytes) else p.stat().st_size for p in message)


def write_record(path: Path, message: Message) -> None:
    """Write a TFRecord file that holds one record."""
    length, checksum = struct.pack("<Q", size_of(message)), 0
    with path.open("wb") as file:
        file.write(length + _masked(google_crc32c.value(length)))
        for block in _blocks(message):
            checksum = google_crc32c.extend(checksum, block)
            file.write(block)
        file.write(_masked(checksum))


def _blocks(message: Message) -> Iterator[bytes]:
    """Yield a message's bytes in blocks, reading those of its pieces that are files."""
    for piece in message:
        if isinstance(piece, bytes):
            yield piece
            continue
        with piece.open("rb") as file:
            while block := file.read(1 << 20):
                yield block


def _masked(checksum: int) -> bytes:
    """Return a CRC in the masked form that TFRecord stores."""
    return struct.pack("<I", ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _field(number: int, content: Message) -> Message:
    """Encode a length-delimited protobuf field."""
    return [_head(number, size_of(content)), *content]


def _head(number: int, size: int) -> bytes:
    """Encode the tag and the length of a length-delimited protobuf field."""
    return bytes([number << 3 | 2]) + _varint(size)


def _varint(value: int) -> bytes:
    """Encode a number as a protobuf varint."""
    digits = bytearray()
    while value > 0x7F:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    digits.append(value)
    return bytes(digits)


def read_numbers(path: Path, wanted: dict[bytes, str]) -> dict[str, list[Any]]:
    """Read numeric features from the one `tf.Example` of a shard, stepping over its images.

    `wanted` maps each feature's stored name to its key in the result. Each list holds all steps,
    flattened. A feature that the shard lacks is left out.
    """
    lists: dict[str, list[Any]] = {}
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        ((_, features),) = _read_fields(data, slice(_RECORD_HEAD, len(data) - _RECORD_TAIL))
        for _, entry in _read_fields(data, features):
            (_, name), (_, feature) = _read_fields(data, entry)
            if key := wanted.get(data[name]):
                ((kind, values),) = _read_fields(data, feature)
                ((_, packed),) = _read_fields(data, values)
                lists[key] = (
                    _floats(data[packed]) if kind == _FLOAT_LIST else _integers(data[packed])
                )
    return lists


def _read_fields(data: mmap.mmap, span: slice) -> Iterator[tuple[int, slice]]:
    """Yield the number and the span of each length-delimited protobuf field in `span`."""
    at = span.start
    while at < span.stop:
        size, start = _read_varint(data, at + 1)
        yield data[at] >> 3, slice(start, start + size)
        at = start + size


def _floats(data: bytes) -> list[float]:
    """Decode packed 32-bit floats."""
    return [value for (value,) in struct.iter_unpack("<f", data)]


def _integers(data: bytes) -> list[int]:
    """Decode packed signed varints."""
    values, at = [], 0
    while at < len(data):
        value, at = _read_varint(data, at)
        values.append(value - (value >> 63 << 64))
    return values


def _read_varint(data: bytes | mmap.mmap, at: int) -> tuple[int, int]:
    """Decode the varint at an offset, and return it with the offset after it."""
    value = shift = 0
    while data[at] & 0x80:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1
