"""Read a rig's streams from a bag as they arrived, faults and all. Pictures stay on disk."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigsync.bags.bag import Bag
from rigsync.bags.container import Channel, Message
from rigsync.bags.fields import header_stamp_ns, joint_names, read_values
from rigsync.bags.wire import Decoder
from rigsync.spec.errors import UsageError
from rigsync.spec.model import suggest
from rigsync.spec.rig import Rig, Stream, absolute
from rigsync.timing.sampling import Times

_BATCH_MESSAGES = 16384
_BATCH_BYTES = 4 << 20


@dataclass(frozen=True)
class Samples:
    """One row a message. A time that the message or the bag does not have is 0.

    For numbers, `values` has a column a field, and `present` says which the message held. For
    pictures, `values` says where to find each: the index of its channel in the bag, then its place.
    """

    header_ns: Times
    published_ns: Times
    received_ns: Times
    values: NDArray[Any]
    present: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.header_ns)

    def __getitem__(self, rows: Any) -> Samples:
        return Samples(*(column[rows] for column in vars(self).values()))

    @classmethod
    def join(cls, parts: Sequence[Samples]) -> Samples:
        return cls(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))

    @property
    def stamps_ns(self) -> Times:
        """The header stamp, or else the time it was published, or else received."""
        fallback = np.where(self.published_ns > 0, self.published_ns, self.received_ns)
        return np.where(self.header_ns != 0, self.header_ns, fallback)

    @property
    def stamp_sources(self) -> dict[str, int]:
        """How many stamps came from each source."""
        header = self.header_ns != 0
        published = ~header & (self.published_ns > 0) & (self.published_ns != self.received_ns)
        masks = {"header": header, "published": published, "received": ~header & ~published}
        return {source: int(mask.sum()) for source, mask in masks.items() if mask.any()}


class SampleReader:
    """Turns one stream's messages into samples, for bags and for the live synchronizer."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.joints_seen: dict[str, None] = {}

    def values_of(self, message: Any) -> tuple[list[int], NDArray[np.float64]]:
        self.joints_seen |= dict.fromkeys(joint_names(message) or ())
        return read_values(self.stream, message)

    def read(self, decoder: Decoder, messages: Sequence[Message], channel_index: int) -> Samples:
        """Messages that hold none of the stream's joints are someone else's, and left out."""
        _, received_ns, published_ns, payloads, places = zip(*messages, strict=True)
        header_ns = np.zeros(len(messages), np.int64)
        if self.stream.is_picture:
            header_ns[:] = [header_stamp_ns(decoder.one(data)) for data in payloads]
            values = np.array([(channel_index, *place) for place in places], np.int64)
            present = np.ones((len(messages), 1), bool)
        else:
            values = np.full((len(messages), len(self.stream.fields)), np.nan)
            present = np.zeros(values.shape, bool)
            for rows, batch in decoder.batches(payloads):
                columns, numbers = self.values_of(batch)
                header_ns[rows] = header_stamp_ns(batch)
                values[rows[:, None], columns] = numbers
                present[rows[:, None], columns] = True
        times = np.array(published_ns, np.int64), np.array(received_ns, np.int64)
        return Samples(header_ns, *times, values, present)[present.any(axis=1)]


def read_samples(bag: Bag, rig: Rig) -> dict[str, Samples]:
    """The streams that have any message, from one pass over the bag."""
    readers = {name: SampleReader(stream) for name, stream in rig.streams.items()}
    streams_of = defaultdict(list)
    for name, stream in rig.streams.items():
        streams_of[absolute(stream.topic)].append(name)
    parts: dict[str, list[Samples]] = defaultdict(list)

    def decode(channel: Channel, messages: list[Message]) -> None:
        for name in streams_of[channel.topic] if messages else ():
            index = bag.channels.index(channel)
            parts[name].append(readers[name].read(Decoder(channel), messages, index))
        messages.clear()

    for container in bag.containers:
        waiting: dict[Channel, list[Message]] = defaultdict(list)
        for message in container.messages():
            channel = message[0]
            if channel.topic in streams_of:
                batch = waiting[channel]
                batch.append(message)
                if len(batch) >= _BATCH_MESSAGES or len(batch) * len(message[3]) > _BATCH_BYTES:
                    decode(channel, batch)
        for channel, batch in waiting.items():
            decode(channel, batch)

    for name, reader in readers.items():
        _check_found(bag, name, reader)
    joined = {name: Samples.join(parts.pop(name)) for name in rig.streams if name in parts}
    return {
        name: samples[np.argsort(samples.received_ns, kind="stable")]
        for name, samples in joined.items()
        if len(samples)
    }


def _check_found(bag: Bag, name: str, reader: SampleReader) -> None:
    stream = reader.stream
    topics = sorted({channel.topic for channel in bag.channels})
    # Our own bag lacks a topic only when nothing was published: that is a gap, not a wrong name.
    recorded_with_it = stream.topic in (bag.rig_text or "")
    if absolute(stream.topic) not in topics and stream.required and not recorded_with_it:
        cause = f"{bag.path} has no topic {stream.topic} for the stream '{name}'"
        raise UsageError(cause, suggest(absolute(stream.topic), topics))
    for joint in stream.joints if reader.joints_seen else ():
        if joint not in reader.joints_seen:
            cause = f"{stream.topic} in {bag.path} has no joint '{joint}' for the stream '{name}'"
            raise UsageError(cause, suggest(joint, list(reader.joints_seen)))
