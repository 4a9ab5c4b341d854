"""What every kind of bag file offers its readers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from rigsync.spec.errors import DataError

# Nothing larger is ever allocated on the word of a length field. An 8K RGBA frame is 133 MB.
MAX_RECORD_BYTES = 512 << 20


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

    def messages(self) -> Iterator[Message]:
        """Every message, in file order."""

    def fetcher(self) -> Callable[[Place], bytes]:
        """A function, for one thread, that reads a message again."""

    def metadata(self) -> dict[str, dict[str, str]]:
        """The named records of the file; the last of a name wins."""


def damaged(path: Path, what: str) -> DataError:
    return DataError(f"{path} is damaged: {what}", "Copy it again from where it was recorded.")
