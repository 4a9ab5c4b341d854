"""Read an episode's `sync.` columns back from a dataset of any format."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rigsync.datasets.dataset import FORMATS
from rigsync.datasets.lerobot.rows import read_parquet
from rigsync.datasets.manifest import Manifest, damaged
from rigsync.datasets.rlds.features import vector_path

_RECORD_HEAD, _RECORD_TAIL = 12, 4


def read_sync(root: Path, manifest: Manifest, index: int, step: int) -> dict[str, list[Any]]:
    """By column, one value a stream."""
    layout = manifest.layout
    widths = {key: len(v.names) for key, v in layout.vectors.items() if key.startswith("sync.")}
    files = FORMATS[manifest.format]().episode_files(layout, index)
    path = root / (files.get("data") or files["shard"])
    try:
        if "data" in files:
            row = read_parquet(path).slice(step, 1).to_pylist()[0]
            return {key: row[key] if width > 1 else [row[key]] for key, width in widths.items()}
        lists = _read_lists(path, {vector_path(key).encode(): key for key in widths})
        return {key: lists[key][step * width :][:width] for key, width in widths.items()}
    except (OSError, ValueError, LookupError, struct.error) as error:
        raise damaged(path) from error


def _read_lists(path: Path, wanted: dict[bytes, str]) -> dict[str, list[Any]]:
    """From the one `tf.Example` of a shard, stepping over its pictures."""
    lists: dict[str, list[Any]] = {}
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        ((_, features),) = _fields(data, slice(_RECORD_HEAD, len(data) - _RECORD_TAIL))
        for _, entry in _fields(data, features):
            (_, name), (_, feature) = _fields(data, entry)
            if key := wanted.get(data[name]):
                ((kind, values),) = _fields(data, feature)
                ((_, packed),) = _fields(data, values)
                lists[key] = _floats(data[packed]) if kind == 2 else _integers(data[packed])
    return lists


def _fields(data: mmap.mmap, span: slice) -> Iterator[tuple[int, slice]]:
    at = span.start
    while at < span.stop:
        size, start = _varint(data, at + 1)
        yield data[at] >> 3, slice(start, start + size)
        at = start + size


def _floats(data: bytes) -> list[float]:
    return [value for (value,) in struct.iter_unpack("<f", data)]


def _integers(data: bytes) -> list[int]:
    values, at = [], 0
    while at < len(data):
        value, at = _varint(data, at)
        values.append(value - (value >> 63 << 64))
    return values


def _varint(data: bytes | mmap.mmap, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 0x80:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1
