"""What every kind of bag file offers its readers."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from rigsync.spec.errors import DataError

# Nothing larger is ever allocated on the word of a length field. An 8K RGBA frame is 133 MB.
MAX_RECORD_BYTES = 512 << 20
CACHED_CHUNKS = 4
BATCH_BYTES = 1 << 20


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


class EvenPayloads(Sequence[bytes]):
    """Payloads of one length, a row each, so that a fast topic needs no object for each message."""

    def __init__(self, rows: NDArray[np.uint8]) -> None:
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, row: Any) -> Any:
        """Return one message's payload as bytes. A slice gives its payloads joined, not a list."""
        return self.rows[row].tobytes()


class Batch(NamedTuple):
    """Messages of one channel, as columns. A row of `times_ns` is received, then published."""

    times_ns: NDArray[np.int64]
    payloads: Sequence[bytes]
    places: NDArray[np.int64]

    @classmethod
    def of(cls, messages: Sequence[Message]) -> Batch:
        """Gather messages of one channel into a batch."""
        times_ns = np.array([message[1:3] for message in messages], np.int64)
        places = np.array([message[4] for message in messages], np.int64)
        return cls(times_ns, [message[3] for message in messages], places)

    @classmethod
    def join(cls, batches: Sequence[Batch]) -> Batch:
        """Join batches of one channel into one, in order."""
        times_ns, payloads, places = zip(*batches, strict=True)
        blocks = [payload.rows for payload in payloads if isinstance(payload, EvenPayloads)]
        is_even = len(blocks) == len(batches) and len({block.shape[1] for block in blocks}) == 1
        joined = EvenPayloads(np.concatenate(blocks)) if is_even else list(chain(*payloads))
        return cls(np.concatenate(times_ns), joined, np.concatenate(places))


class Outline(NamedTuple):
    """The topics of a file that have a message, and when its last message was received."""

    topics: frozenset[str]
    last_received_ns: int


class Container(Protocol):
    """One file. `channels` and `warnings` are complete once `messages` has been read through."""

    path: Path
    channels: list[Channel]
    warnings: list[str]

    def __init__(self, path: Path) -> None: ...

    def messages(self) -> Iterator[Message]:
        """Yield every message, in file order.

        Each is (channel, receive time, publish time or 0, serialized bytes, place in the file),
        with times in ns. Raise a `DataError` if the file is damaged. One that is only cut off is
        read up to the cut, and gets a warning.
        """

    def batches(self) -> Iterator[tuple[Channel, Batch]]:
        """Yield every message in batches, in file order within each channel."""

    def fetcher(self) -> Callable[[Place], bytes]:
        """Return a function, for one thread, that reads a message's bytes again by its place."""

    def metadata(self) -> dict[str, dict[str, str]]:
        """Return the file's metadata records as key-value maps by name; the last of a name wins."""

    def indexed_outline(self) -> Outline | None:
        """Return the topics that have messages and the last receive time, from the file's index.

        Return None if it has no sound index.
        """


def outline_of(container: Container) -> Outline:
    """Return the topics of a bag file that have messages, and its last receive time.

    They come from its index. A file that lacks one is scanned.
    """
    if outline := container.indexed_outline():
        return outline
    topics = set()
    last_received_ns = 0
    for channel, batch in container.batches():
        topics.add(channel.topic)
        last_received_ns = max(last_received_ns, int(batch.times_ns[:, 0].max()))
    return Outline(frozenset(topics), last_received_ns)


def batched(messages: Iterable[Message]) -> Iterator[tuple[Channel, Batch]]:
    """Group messages into batches of about 1 MiB by channel, in order within each channel.

    It serves a container that has no quicker way.
    """
    waiting: dict[Channel, list[Message]] = defaultdict(list)
    for message in messages:
        (own := waiting[message[0]]).append(message)
        if len(own) * (len(message[3]) + 256) > BATCH_BYTES:
            yield message[0], Batch.of(waiting.pop(message[0]))
    for channel, own in waiting.items():
        yield channel, Batch.of(own)


def damaged(path: Path, what: str) -> DataError:
    """Return, without raising it, the error that says that a file is damaged, and how."""
    return DataError(f"{path} is damaged: {what}", "Copy it again from where it was recorded.")


def take_fields(data: bytes, at: int = 0, count: int | None = None) -> tuple[list[bytes], int]:
    """Read `count` fields from byte `at`, or all the rest. Return them and the offset of their end.

    Each field is preceded by its length, as four little-endian bytes. Raise a `ValueError` if a
    field runs past the end of the data, and a `struct.error` if its length does.
    """
    fields: list[bytes] = []
    while at < len(data) if count is None else len(fields) < count:
        end = at + 4 + struct.unpack_from("<I", data, at)[0]
        if end > len(data):
            raise ValueError("a field is longer than its record")
        fields.append(data[at + 4 : end])
        at = end
    return fields, at
