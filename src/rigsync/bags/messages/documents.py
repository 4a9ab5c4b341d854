"""Protobuf and JSON messages, in the shape that the decoder gives ROS messages."""

from __future__ import annotations

import base64
import functools
import json
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

_TIME_KEYS = (("sec", "nsec"), ("secs", "nsecs"), ("seconds", "nanos"))


@functools.lru_cache(maxsize=256)
def parser_of(encoding: str, kind: str, definition: str) -> Callable[[bytes], Any]:
    """Return a parser of JSON or Protobuf messages, which raises `ValueError` for other bytes."""
    if encoding == "json":
        return lambda data: _shaped(json.loads(data))
    from google.protobuf.message import DecodeError  # Slow to load, and most bags are CDR.
    from mcap.records import Schema
    from mcap_protobuf.decoder import DecoderFactory

    schema = Schema(1, definition.encode(errors="surrogateescape"), encoding, kind)
    decode: Any = DecoderFactory().decoder_for(encoding, schema)

    def parse(data: bytes) -> Any:
        try:
            return _shaped(_from_protobuf(decode(data)))
        except DecodeError as error:
            raise ValueError(error) from None

    return parse


def stacked(messages: Sequence[Any]) -> Iterator[tuple[NDArray[np.intp], Any]]:
    """Yield the indices of messages that share a layout, and those as one with a row for each."""
    groups: dict[object, list[int]] = {}
    for row, message in enumerate(messages):
        groups.setdefault(_layout(message), []).append(row)
    for rows in groups.values():
        yield np.array(rows), _stack([messages[row] for row in rows])


def _from_protobuf(value: Any) -> Any:
    """Turn a protobuf message into plain dicts and lists."""
    if hasattr(value, "DESCRIPTOR"):
        # An absent part reads as zeros, except one that could nest for ever.
        return {
            field.name: _from_protobuf(getattr(value, field.name))
            for field in value.DESCRIPTOR.fields
            if not (field.message_type and field.has_presence)
            or value.HasField(field.name)
            or not any(inner.message_type for inner in field.message_type.fields)
        }
    if isinstance(value, str | bytes | int | float):
        return value
    if hasattr(value, "items"):
        return {str(key): _from_protobuf(item) for key, item in sorted(value.items())}
    return list(map(_from_protobuf, value))


def _shaped(value: Any) -> Any:
    """Give decoded JSON the shape of a ROS message: attributes, NumPy arrays and times.

    A list of numbers becomes a float array, null becomes NaN, and an image's base64 is decoded.
    """
    if isinstance(value, dict):
        for sec, nanosec in _TIME_KEYS:
            if value.keys() == {sec, nanosec}:
                return SimpleNamespace(sec=int(value[sec]), nanosec=int(value[nanosec]))
        if isinstance(value.get("data"), str) and value.keys() & {"format", "step"}:
            value = value | {"data": base64.b64decode(value["data"])}  # An image in JSON.
        return SimpleNamespace(**{key: _shaped(item) for key, item in value.items()})
    if isinstance(value, bytes):
        return np.frombuffer(value, np.uint8)
    if isinstance(value, list):
        is_numbers = all(item is None or isinstance(item, int | float) for item in value)
        return np.array(value, np.float64) if is_numbers else list(map(_shaped, value))
    return np.nan if value is None else value


def _layout(value: Any) -> object:
    """Return a message's structure: its fields, texts and array shapes, without its numbers."""
    if isinstance(value, SimpleNamespace):
        return tuple((key, _layout(item)) for key, item in vars(value).items())
    if isinstance(value, list):
        return tuple(map(_layout, value))
    return value if isinstance(value, str) else np.shape(value)


def _stack(values: Sequence[Any]) -> Any:
    """Merge messages of one shape into one whose numbers have a row for each message."""
    first = values[0]
    if isinstance(first, SimpleNamespace):
        return SimpleNamespace(**{k: _stack([getattr(v, k) for v in values]) for k in vars(first)})
    if isinstance(first, list):
        return list(map(_stack, zip(*values, strict=True)))
    return first if isinstance(first, str) else np.array(values)
