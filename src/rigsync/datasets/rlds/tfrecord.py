"""Write one `tf.Example` as a TFRecord file, without TensorFlow and without holding its pictures.

A protobuf field is its number, its length and its bytes. So a message is a list of pieces, and a
piece may be a file whose size is all that the fields around it need to know.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

Message = list[bytes | Path]

_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3  # The fields of a tf.train.Feature


def bytes_entry(value: bytes) -> bytes:
    """One value of a bytes list. A file of them makes a feature with `spooled`."""
    return _head(1, len(value)) + value


def spooled(entries: Path) -> Message:
    return _field(_BYTES_LIST, [entries])


def texts(values: Iterable[str]) -> Message:
    return _field(_BYTES_LIST, [b"".join(bytes_entry(value.encode()) for value in values)])


def numbers(values: NDArray[Any]) -> Message:
    """Floats as float32; integers and booleans as int64. Rows are joined."""
    if values.dtype.kind == "f":
        return _field(_FLOAT_LIST, _field(1, [values.astype("<f4").tobytes()]))
    unsigned = values.astype(np.int64).ravel().view(np.uint64)
    return _field(_INT64_LIST, _field(1, [b"".join(map(_varint, unsigned.tolist()))]))


def example(features: dict[str, Message]) -> Message:
    entries = (_field(1, [key.encode()]) + _field(2, value) for key, value in features.items())
    return _field(1, [piece for entry in entries for piece in _field(1, entry)])


def size_of(message: Message) -> int:
    return sum(len(p) if isinstance(p, bytes) else p.stat().st_size for p in message)


def write_record(path: Path, message: Message) -> None:
    length, checksum = struct.pack("<Q", size_of(message)), 0
    with path.open("wb") as file:
        file.write(length + _masked(google_crc32c.value(length)))
        for block in _blocks(message):
            checksum = google_crc32c.extend(checksum, block)
            file.write(block)
        file.write(_masked(checksum))


def _blocks(message: Message) -> Iterator[bytes]:
    for piece in message:
        if isinstance(piece, bytes):
            yield piece
            continue
        with piece.open("rb") as file:
            while block := file.read(1 << 20):
                yield block


def _masked(checksum: int) -> bytes:
    return struct.pack("<I", ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _field(number: int, content: Message) -> Message:
    return [_head(number, size_of(content)), *content]


def _head(number: int, size: int) -> bytes:
    return bytes([number << 3 | 2]) + _varint(size)


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value > 0x7F:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    digits.append(value)
    return bytes(digits)
