"""Decode serialised messages, many at a time.

Messages of one topic nearly always share a layout: the same strings and the same array lengths.
Those are decoded together into one message whose numbers are arrays with a row each, so code that
reads fields with NumPy serves a single message and a batch alike.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rosbags.interfaces import Nodetype

from rigsync.bags.containers.container import Channel, EvenPayloads
from rigsync.bags.messages.definitions import layouts_of
from rigsync.bags.messages.documents import parser_of, stacked
from rigsync.spec.errors import DataError, RigsyncError

_NUMBERS = {"bool": "u1", "byte": "u1", "char": "u1", "octet": "u1"} | {
    name: np.dtype(name).str[1:]
    for bits in (8, 16, 32, 64)
    for name in (f"int{bits}", f"uint{bits}", f"float{max(bits, 32)}")
}
_DTYPES = {(order, kind): np.dtype(order + c) for order in "<>" for kind, c in _NUMBERS.items()}
_LETTERS = {np.dtype(letter).str[1:]: letter for letter in "BbHhIiQqfd"}
_SCALARS = {
    (order, kind): struct.Struct(order + _LETTERS[_NUMBERS[kind]]) for order, kind in _DTYPES
}
# Looking up a member of an enumeration is slow enough to show in a profile.
_NAME, _BASE, _SEQUENCE = Nodetype.NAME, Nodetype.BASE, Nodetype.SEQUENCE
# Past this many layouts in one batch, looking for equal ones costs more than it saves.
_MAX_LAYOUTS = 64
_FEW_ROWS = 256  # For fewer, one more call of NumPy costs more than it saves.
_GIVE_DEFINITIONS = "Name the folder of its .msg files with --definitions, or the stream's key."


class Decoder:
    """Decodes the messages of one channel. `definitions` is where the user's .msg files lie."""

    def __init__(self, channel: Channel, definitions: str | None = None) -> None:
        """Prepare to decode a channel's CDR, ROS 1, protobuf or JSON messages.

        `definitions` is a .msg file or a folder of them, for a ROS type that the bag does not
        define. Raise a `DataError` for another encoding, or a type that is unknown or cannot be
        parsed.
        """
        self.channel = channel
        self._ros1 = channel.encoding == "ros1"
        self._type = re.sub(r"^(\w+)/(\w+)$", r"\1/msg/\2", channel.type)
        self._parse: Callable[[bytes], Any] | None = None
        if channel.encoding not in ("cdr", "ros1", "protobuf", "json"):
            cause = f"{channel.topic} is encoded as '{channel.encoding}'"
            raise DataError(cause, "Record it as CDR, protobuf or JSON, or leave it out.")
        try:
            if channel.encoding in ("protobuf", "json"):
                self._parse = parser_of(channel.encoding, channel.type, channel.definition)
                return
            self._layouts = layouts_of(self._type, channel.definition, definitions)
        except RigsyncError:
            raise
        except Exception as error:  # A parser raises whatever its grammar trips over.
            cause = f"The definition of {channel.type} on {channel.topic} cannot be parsed"
            raise DataError(f"{cause} ({error!s:.80})", "Correct it, or leave it out.") from None
        if not self._layouts:
            cause = f"The bag does not define {channel.type}, the type of {channel.topic}"
            raise DataError(cause, _GIVE_DEFINITIONS)

    def one(self, data: bytes) -> Any:
        """Decode one message into an object with its fields as attributes.

        A ROS message's arrays of numbers are views of `data`.

        Raise a `DataError` if the bytes do not fit the message's type.
        """
        if self._parse is None:
            return self._walk(data, ())[0]
        try:
            return self._parse(data)
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            raise self._misread(error) from None

    def batches(self, messages: Sequence[bytes]) -> Iterator[tuple[NDArray[np.intp], Any]]:
        """Decode messages in groups that have the same texts and the same array lengths.

        Yield each group's indices, and one message whose numbers have a row for each of them. The
        groups do not come in order. Raise a `DataError` if a message does not fit its type.
        """
        if self._parse:
            yield from stacked(list(map(self.one, messages)))
            return
        for rows, block in _by_length(messages):
            for _ in range(_MAX_LAYOUTS):
                message, layout = self._walk(block.reshape(-1).data, (len(rows),))
                if not _varying_columns(block)[layout].any():
                    yield rows, message
                    rows = rows[:0]
                    break
                same = (block.take(layout, axis=1) == block[0, layout]).all(axis=1)
                message, _ = self._walk(block[same].tobytes(), (int(same.sum()),))
                yield rows[same], message
                rows, block = rows[~same], block[~same]
            for row in rows:
                yield row[None], self._walk(messages[row], (1,))[0]

    def _walk(self, data: bytes | memoryview, rows: tuple[int, ...]) -> tuple[Any, list[int]]:
        """Decode `data` by the first of the type's possible definitions that fits.

        `rows` is () for one message, and (n,) for n of equal size. Return the message, and the
        offsets of the bytes that must be equal in all rows for it to be right: header, lengths and
        texts.

        Raise a `DataError` if no definition fits, or if one is missing.
        """
        for types in self._layouts:
            try:
                cursor = _Cursor(types, data, rows, self._ros1)
                message = cursor.message(self._type)
                # As in ROS 2 itself, CDR may have spare bytes at its end. rclpy leaves some.
                if self._ros1 and cursor.at < cursor.size:
                    raise ValueError("it is longer than its type")
                return message, cursor.layout
            except KeyError as error:
                cause = f"{self.channel.type} on {self.channel.topic} needs the type {error}"
                raise DataError(cause, _GIVE_DEFINITIONS) from None
            except (ValueError, struct.error, RecursionError) as error:
                problem = self._misread(error)
        raise problem

    def _misread(self, error: Exception) -> DataError:
        """Return the error for a message that does not fit its type."""
        cause = f"A message on {self.channel.topic} is no {self.channel.type}: {error!s:.80}"
        return DataError(cause, "The bag is damaged, or its publisher used another type.")


def _by_length(messages: Sequence[bytes]) -> Iterator[tuple[NDArray[np.intp], NDArray[np.uint8]]]:
    """Yield the indices of messages of one length, and their bytes with a row each."""
    if isinstance(messages, EvenPayloads):
        yield np.arange(len(messages)), messages.rows
        return
    lengths = np.fromiter(map(len, messages), np.intp, len(messages))
    order = np.argsort(lengths, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1) if len(order) else ():
        block = np.frombuffer(b"".join(messages[row] for row in rows.tolist()), np.uint8)
        yield rows, block.reshape(len(rows), lengths[rows[0]])


def _varying_columns(block: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Flag the columns of a block, of shape (messages, bytes), that are not equal in all rows."""
    is_changed = block[1:] != block[:-1]
    # Folding the rows in halves works on long runs of bytes, unlike `any` along the rows.
    while len(is_changed) > _FEW_ROWS:
        half = len(is_changed) // 2
        is_changed[:half] |= is_changed[-half:]
        is_changed = is_changed[:-half]
    return np.asarray(is_changed.any(axis=0))


class _Cursor:
    """Walks the first message of `data`, and views the same bytes of every other row."""

    def __init__(
        self, types: dict[str, Any], data: bytes | memoryview, rows: tuple[int, ...], ros1: bool
    ):
        """Start at the first field of one serialized message, or of `rows` of equal size.

        Raise a `ValueError` if a ROS 2 message lacks its CDR header.
        """
        self.types, self.data, self.rows, self.ros1 = types, data, rows, ros1
        self.size = len(data) // (rows[0] if rows else 1)
        if not ros1 and (self.size < 4 or data[:2] not in (b"\0\0", b"\0\1")):
            raise ValueError("it has no CDR header")
        self.order = "<" if ros1 or data[1] else ">"
        self.at = 0 if ros1 else 4
        # The bytes that decide where everything else lies.
        self.layout: list[int] = [] if ros1 else [0, 1]

    def message(self, kind: str) -> SimpleNamespace:
        """Read the next nested message of this type."""
        fields = self.types[kind][1]
        if self.ros1:
            fields = [field for field in fields if not field[0].startswith("structure_needs")]
        return SimpleNamespace(**{name: self._field(*shape) for name, shape in fields})

    def _field(self, node: Nodetype, detail: Any) -> Any:
        """Read the next field: a nested message, a text, a number, or an array of those.

        Raise a `ValueError` if the field is longer than the message.
        """
        if node == _NAME:
            return self.message(detail)
        if node == _BASE:
            return self._text() if detail[0] == "string" else self._numbers(detail[0], None)
        (item_node, item), count = detail
        if node == _SEQUENCE:
            count = self._length()
        if count > self.size - self.at:
            raise ValueError("an array is longer than the message")
        if item_node == _BASE and item[0] != "string":
            return self._numbers(item[0], count)
        return [self._field(item_node, item) for _ in range(count)]

    def _numbers(self, kind: str, count: int | None) -> Any:
        """Read the next number, or `count` of them, for every message that is decoded at once."""
        if count is None and not self.rows:
            scalar = _SCALARS[self.order, kind]
            return scalar.unpack_from(self.data, self._advance(scalar.size, 1))[0]
        dtype = _DTYPES[self.order, kind]
        start = self._advance(dtype.itemsize, 1 if count is None else count)
        shape = self.rows if count is None else (*self.rows, count)
        strides = (self.size,) * len(self.rows) + (() if count is None else (dtype.itemsize,))
        return np.ndarray(shape, dtype, self.data, start, strides)

    def _length(self) -> int:
        """Read the length that precedes a text or a sequence."""
        start = self._advance(4, 1)
        if self.rows:
            self.layout += range(start, self.at)
        length: int = _SCALARS[self.order, "uint32"].unpack_from(self.data, start)[0]
        return length

    def _text(self) -> str:
        """Read the next text."""
        start = self._advance(1, self._length())
        if self.rows:
            self.layout += range(start, self.at)
        return bytes(self.data[start : self.at]).removesuffix(b"\0").decode(errors="replace")

    def _advance(self, item_bytes: int, count: int) -> int:
        """Move past any padding and `count` items, and return the offset at which they begin.

        Raise a `ValueError` if that lies past the message's end.
        """
        padding = 0 if self.ros1 or not count else -(self.at - 4) % item_bytes
        start = self.at + padding
        self.at = start + item_bytes * count
        if self.at > self.size:
            raise ValueError("it is shorter than its type")
        return start
