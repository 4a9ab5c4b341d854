"""What every kind of bag file offers its readers."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from rigsync.spec.errors import DataError

# Nothing larger is ever allocated on the word of a length field. An 8K RGBA frame is 133 MB.
MAX_RECORD_BYTES = 512 << 20
CACHED_CHUNKS = 4


@dataclass(frozen=True, eq=False)
class Channel:
    """A topic as one file declares it. `definition` is the type's text, if the file holds it."""

    topic: str
    type: str
    encoding: str = "cdr"
    definition: str = ""


# Where a message lies in its file, in terms that only its container knows.
Place = tuple[int, int]
# Channel, receive time, publish time (0 if unknown), bytes and place. A plain tuple, for speed.
Message = tuple[Channel, int, int, bytes, Place]


class Container(Protocol):
    """One file. `channels` and `warnings` are complete once `messages` has been read through."""

    path: Path
    channels: list[Channel]
    warnings: list[str]

    def __init__(self, path: Path) -> None: ...

    def messages(self) -> Iterator[Message]:
        """Every message, in file order."""

    def fetcher(self) -> Callable[[Place], bytes]:
        """A function, for one thread, that reads a message again."""

    def metadata(self) -> dict[str, dict[str, str]]:
        """The named records of the file; the last of a name wins."""


def damaged(path: Path, what: str) -> DataError:
    return DataError(f"{path} is damaged: {what}", "Copy it again from where it was recorded.")


def take_fields(data: bytes, at: int = 0, count: int | None = None) -> tuple[list[bytes], int]:
    """`count` length-prefixed fields from `at`, or as many as there are, and where they end."""
    fields: list[bytes] = []
    while at < len(data) if count is None else len(fields) < count:
        end = at + 4 + struct.unpack_from("<I", data, at)[0]
        if end > len(data):
            raise ValueError("a field is longer than its record")
        fields.append(data[at + 4 : end])
        at = end
    return fields, at
