"""Hold on to what a survey scans, so that drafting reads its guessed streams with no second scan.

Which numbers are wanted is known only once the whole bag has been surveyed, so their messages wait
in a temporary file. Images are too large for that, and are reduced to samples at once.
"""

from __future__ import annotations

import pickle
from collections import defaultdict
from collections.abc import Iterator
from typing import IO

from rigsync.bags.bag import Bag
from rigsync.bags.containers.container import Batch, Channel, Container
from rigsync.bags.samples import SampleReader, Samples, read_samples, timed_by_one_host
from rigsync.episodes.drafting.survey import IMAGE_TYPES, short_type
from rigsync.spec.errors import DataError
from rigsync.spec.rig import Rig
from rigsync.spec.stream import Stream
from rigsync.spec.vocabulary import Kind

# Larger messages are point clouds and maps, which no draft takes.
_MAX_MESSAGE_BYTES = 64 << 10
# The limit of the temporary file. It holds about two hours of joints and a wrench at 1 kHz.
_MAX_SPOOL_BYTES = 4 << 30


class Spool:
    """One scan of a bag. `file` is an empty, unbuffered temporary file."""

    def __init__(self, bag: Bag, file: IO[bytes]) -> None:
        self._bag = bag
        self._file = file
        self._images: dict[str, list[Samples]] = defaultdict(list)
        self._places: dict[Container, list[tuple[Channel, int, int]]] = defaultdict(list)
        self._lost_topics: set[str] = set()

    def scan(self) -> Iterator[tuple[Channel, Batch]]:
        """Yield every message of the bag in batches, and hold on to what `samples` will need."""
        for container in self._bag.containers:
            for channel, batch in container.batches():
                if channel.topic not in self._lost_topics:
                    try:
                        self._hold(container, channel, batch)
                    except (DataError, OSError):
                        self._lost_topics.add(channel.topic)
                yield channel, batch

    def samples(self, rig: Rig) -> dict[str, Samples]:
        """Return the samples of a rig's streams, by name, from what a finished `scan` has kept.

        If one of their topics could not be kept, the bag is read again instead.
        """
        topics = {topic for stream in rig.streams.values() for topic in stream.topics}
        if topics & self._lost_topics:
            return read_samples(self._bag, rig).streams

        def batches_of(container: Container) -> Iterator[tuple[Channel, Batch]]:
            for channel, offset, size in self._places[container]:
                if channel.topic in topics:
                    self._file.seek(offset)
                    yield channel, pickle.loads(self._file.read(size))

        samples = read_samples(self._bag, rig, batches_of).streams
        for name, stream in rig.streams.items():
            if parts := self._images.get(stream.topics[0]):
                samples[name] = timed_by_one_host(Samples.join(parts))
        return {name: samples[name] for name in rig.streams if name in samples}

    def _hold(self, container: Container, channel: Channel, batch: Batch) -> None:
        """Keep a batch for later: images as samples, and the rest in the temporary file.

        A topic whose messages are too large, or that meets a full file, is marked as lost.
        """
        if short_type(channel) in IMAGE_TYPES:
            reader = SampleReader(Stream.model_construct(topic=channel.topic, kind=Kind.CAMERA))
            index = self._bag.channels.index(channel)
            self._images[channel.topic].append(reader.read(channel, batch, index))
            return
        offset = self._file.tell()
        if len(batch.payloads[0]) > _MAX_MESSAGE_BYTES or offset > _MAX_SPOOL_BYTES:
            self._lost_topics.add(channel.topic)
            return
        content = pickle.dumps(batch, pickle.HIGHEST_PROTOCOL)
        if self._file.write(content) != len(content):
            raise OSError("The disk is full")
        self._places[container].append((channel, offset, len(content)))
