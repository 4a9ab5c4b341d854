"""Read a rig's streams from a bag as they arrived, faults and all. Images stay on disk."""

from __future__ import annotations

import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rigsync.bags.bag import Bag
from rigsync.bags.containers.container import Batch, Channel, Container
from rigsync.bags.images.image import is_whole
from rigsync.bags.long_arrays import GrowingArray, MostlyConstantArray, map_rows, take_rows, windows
from rigsync.bags.messages.decoder import Decoder
from rigsync.bags.messages.fields import (
    FieldValues,
    header_stamp_ns,
    joint_names,
    read_text,
    read_values,
)
from rigsync.bags.messages.frames import FrameTree
from rigsync.bags.read_ahead import read_ahead
from rigsync.spec.errors import RigsyncError, UsageError
from rigsync.spec.model import suggest
from rigsync.spec.rig import Rig
from rigsync.spec.stream import POSE_FIELDS, Stream, absolute
from rigsync.spec.vocabulary import Kind, Stamps
from rigsync.timing.restarts import restart_s
from rigsync.timing.sampling import Times

_BATCH_MESSAGES = 16384
_BATCH_BYTES = 4 << 20
# On one clock, the quickest delivery of a recording lies between these.
_MAX_AHEAD_NS, _MAX_DELIVERY_NS = 50_000_000, 1_000_000_000


@dataclass(frozen=True)
class Samples:
    """One row a message, or a point of a trajectory. `header_ns` is -1 with no header.

    `stamps_ns` is the header stamp, or else the time published, or else received; a point applies
    `delay_ns` after it. For numbers, `values` has a column a field, and `present` says which the
    message held. For images, `values` says where to find each: the index of its channel in the
    bag, its place, and a checksum of part of it; and `present` is false for one that was cut short.

    A bag's long columns lie in temporary files, and its constant ones are read-only.
    """

    stamps_ns: Times
    header_ns: Times
    received_ns: Times
    delay_ns: Times
    values: NDArray[Any]
    present: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.header_ns)

    def __getitem__(self, rows: Any) -> Samples:
        """Return the samples at these rows."""
        return Samples(*(take_rows(column, rows) for column in vars(self).values()))

    @classmethod
    def join(cls, parts: Sequence[Samples]) -> Samples:
        """Join one or more batches of samples into one, sorted by receive time."""
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        joined = cls(*map(np.concatenate, columns)) if len(parts) > 1 else parts[0]
        neighbours = windows(joined.received_ns[:-1], joined.received_ns[1:])
        in_order = all((earlier <= later).all() for earlier, later in neighbours)
        return joined if in_order else joined[np.argsort(joined.received_ns, kind="stable")]

    def lags_ns(self) -> Times:
        """Return, as a new array, how long after its stamp each sample was received."""
        lags_ns = np.empty(len(self), np.int64)
        for lags, received, stamps in windows(lags_ns, self.received_ns, self.stamps_ns):
            np.subtract(received, stamps, out=lags)
        return lags_ns

    @property
    def restamped(self) -> NDArray[np.bool_]:
        """Flag the samples whose header stamp equals the one before although their content differs.

        An exact duplicate is not flagged.
        """
        content = self.values[:, -1:] if self.values.dtype.kind == "i" else self.values
        rows = np.flatnonzero(
            (np.diff(self.header_ns + self.delay_ns) == 0) & (self.header_ns[1:] > 0)
        )
        flags = np.zeros(len(self), bool)
        flags[rows + 1] = (np.abs(content[rows + 1] - content[rows]) > 0).any(axis=1)
        return flags

    @property
    def has_stuck_stamps(self) -> bool:
        """Tell whether over 5% of its samples, and over two, repeat a stamp with new content."""
        return bool(self.restamped.sum() > max(2, 0.05 * len(self)))

    def as_received(self) -> Samples:
        """Return the samples stamped with their receive times, as `stamps: received` reads them."""
        return replace(self, stamps_ns=self.received_ns, header_ns=np.full(len(self), -1))

    @property
    def stamp_sources(self) -> dict[str, int]:
        """Count the stamps by source: "header", "published" or "received". Zeros are left out."""
        header = self.header_ns > 0
        published = ~header & (self.stamps_ns != self.received_ns)
        masks = {"header": header, "published": published, "received": ~header & ~published}
        return {source: int(mask.sum()) for source, mask in masks.items() if mask.any()}


class _Gathered:
    """Gathers a stream's samples. Constant columns take no room, and long ones lie in files."""

    def __init__(self, like: Samples) -> None:
        """Start with no samples. All will have as many values as those of `like`."""
        self._stamps_ns = GrowingArray(like.stamps_ns)
        self._header_offsets_ns = MostlyConstantArray(like.header_ns, 0)  # from `stamps_ns`
        self._received_ns = GrowingArray(like.received_ns)
        self._delay_ns = MostlyConstantArray(like.delay_ns, 0)
        self._values = GrowingArray(like.values)
        self._present = MostlyConstantArray(like.present, True)

    def add(self, part: Samples) -> None:
        """Append samples to those gathered so far."""
        self._stamps_ns.append(part.stamps_ns)
        self._header_offsets_ns.append(part.header_ns - part.stamps_ns)
        self._received_ns.append(part.received_ns)
        self._delay_ns.append(part.delay_ns)
        self._values.append(part.values)
        self._present.append(part.present)

    def samples(self) -> Samples:
        """Return all that was gathered, sorted by receive time. Nothing may be added afterwards."""
        stamps_ns = self._stamps_ns.finish()
        offsets_ns = self._header_offsets_ns.finish()
        gathered = Samples(
            stamps_ns,
            map_rows(np.add, stamps_ns, offsets_ns) if offsets_ns.any() else stamps_ns,
            self._received_ns.finish(),
            self._delay_ns.finish(),
            self._values.finish(),
            self._present.finish(),
        )
        return Samples.join([gathered])


class SampleReader:
    """Turns one stream's messages into samples, for bags and for the live synchronizer."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.joints_seen: dict[str, None] = {}
        self.frames_seen: set[str] = set()
        self.texts: dict[str, int] = {}  # A sample of text holds its number here.
        self.tree = FrameTree(stream) if stream.child_frame else None

    def values_of(self, message: Any, rows: tuple[int, ...] = ()) -> list[FieldValues]:
        """Return the stream's values in a message: one reading, or one for each trajectory point.

        A batch of messages has the shape `rows`. A text is given as its number in `texts`, to which
        a new one is added. The joints and frames that the message names are remembered too.

        Raise a `UsageError` if the message does not hold the stream's kind of values.
        """
        if self.stream.kind is Kind.TEXT:
            number = self.texts.setdefault(read_text(self.stream, message), len(self.texts))
            return [FieldValues([0], np.full((*rows, 1), float(number)))]
        readings = read_values(self.stream, message, rows)
        held = [
            self.stream.fields[column] for reading in readings[:1] for column in reading.columns
        ]
        self.joints_seen |= dict.fromkeys([*(joint_names(message) or ()), *held])
        if self.stream.fields == POSE_FIELDS and hasattr(message, "header"):
            self.frames_seen.add(message.header.frame_id)
        return readings

    def read(self, channel: Channel, messages: Batch, channel_index: int) -> Samples:
        """Decode a batch of one channel's messages into samples of the stream.

        Messages that hold none of the stream's joints are someone else's, and left out. An image's
        sample holds only where to find it again, which includes `channel_index`. Transforms are
        remembered and give no sample here: `poses` returns theirs.
        """
        decoder = Decoder(channel, self.stream.definitions)
        (received_ns, published_ns), payloads = messages.times_ns.T, messages.payloads
        use_header = self.stream.stamps is not Stamps.RECEIVED
        unstamped_ns = np.where(use_header & (published_ns > 0), published_ns, received_ns)

        def samples(rows: Any, stamps: Any, delay: Any, values: Any, present: Any) -> Samples:
            zeros = np.zeros(len(values), np.int64)
            header_ns = zeros + stamps if use_header else zeros - 1
            stamps_ns = np.where(header_ns > 0, header_ns, unstamped_ns[rows])
            return Samples(stamps_ns, header_ns, received_ns[rows], zeros + delay, values, present)

        if self.stream.is_image:
            images = list(map(decoder.one, payloads))
            stamps = np.array(list(map(header_stamp_ns, images)), np.int64)
            channels = np.full(len(images), channel_index)
            where = np.column_stack([channels, messages.places, list(map(_checksum, images))])
            return samples(..., stamps, 0, where, np.array([[is_whole(image)] for image in images]))
        width = len(self.stream.fields)
        parts = [samples(slice(0), 0, 0, np.empty((0, width)), np.empty((0, width), bool))]
        for rows, batch in decoder.batches(payloads):
            if self.tree:
                self.tree.add(batch, received_ns[rows], channel.topic.endswith("_static"))
                continue
            for columns, numbers, delay_ns in self.values_of(batch, rows.shape):
                values = np.full((len(rows), width), np.nan)
                present = np.zeros(values.shape, bool)
                held = slice(None) if columns == list(range(width)) else columns  # It is quicker.
                values[:, held], present[:, held] = numbers, True
                if columns:
                    parts.append(samples(rows, header_stamp_ns(batch), delay_ns, values, present))
        return Samples.join(parts[1:] or parts)

    def poses(self) -> Samples:
        """Return, as samples, the poses from the transforms that `read` took in, each pose once.

        A pose waits until every moving transform of its chain is known up to its stamp. Call this
        only for a stream that has a `child_frame`.
        """
        assert self.tree
        times_ns, values = self.tree.take()
        (stamps_ns, received_ns), zeros = times_ns.T, np.zeros(len(values), np.int64)
        present = np.ones(values.shape, bool)
        poses = Samples(stamps_ns, stamps_ns, received_ns, zeros, values, present)
        return poses.as_received() if self.stream.stamps is Stamps.RECEIVED else poses


def _checksum(image: Any) -> int:
    """Return a CRC of some of an image message's bytes, by which repeated content is known.

    It is 0 if the message's `data` is no NumPy array.
    """
    data = getattr(image, "data", None)
    return (
        zlib.crc32(data[:: len(data) // 2048 | 1].tobytes()) if isinstance(data, np.ndarray) else 0
    )


class BagSamples(NamedTuple):
    """`misfits` are the streams whose topic or joints the bag lacks, each with what to tell."""

    streams: dict[str, Samples]
    first_received_ns: int
    misfits: dict[str, RigsyncError]
    texts: dict[str, list[str]]
    restarts_s: dict[str, float]  # by stream, how far the recorder's own clock went back


def read_samples(
    bag: Bag,
    rig: Rig,
    batches_of: Callable[[Container], Iterable[tuple[Channel, Batch]]] | None = None,
) -> BagSamples:
    """Read the samples of every stream that has any message, in one scan of the bag.

    A stream whose topic or joints the bag lacks is reported in the result's `misfits`. `batches_of`
    gives the messages of each file, for a caller that watches them or has them. It runs on another
    thread, ahead of the decoding.

    Raise a `DataError` if the bag is damaged, and a `UsageError` if a topic does not hold its
    stream's kind of values.
    """
    readers = {name: SampleReader(stream) for name, stream in rig.streams.items()}
    streams_of = defaultdict(list)
    for name, stream in rig.streams.items():
        for topic in stream.topics:
            streams_of[topic].append(name)
    parts: dict[str, _Gathered] = {}
    first_ns = 1 << 62
    # Receive times in the order written, by topic and by publisher where a file tells those apart.
    written: dict[tuple[str, int], list[Times]] = defaultdict(list)

    def wanted_batches(container: Container) -> Iterator[tuple[Channel, Batch]]:
        nonlocal first_ns
        for channel, batch in batches_of(container) if batches_of else container.batches():
            first_ns = min(first_ns, int(batch.times_ns[:, 0].min()))
            if channel.topic in streams_of:
                yield channel, batch

    def decode(container: Container, channel: Channel, batch: Batch) -> None:
        namesakes = [namesake for namesake in container.channels if namesake.topic == channel.topic]
        received_ns = batch.times_ns[:, 0]
        is_rising = (received_ns[1:] >= received_ns[:-1]).all()
        some_ns = received_ns[:: len(received_ns) // 1024 + 1 if is_rising else 1]
        written[channel.topic, namesakes.index(channel)].append(some_ns.copy())
        for name in streams_of[channel.topic]:
            part = readers[name].read(channel, batch, bag.channels.index(channel))
            if name not in parts:
                parts[name] = _Gathered(part)
            parts[name].add(part)

    for container in bag.containers:
        with read_ahead(_grouped(wanted_batches(container))) as groups:
            for channel, batches in groups:
                decode(container, channel, Batch.join(batches))

    misfits: dict[str, RigsyncError] = {
        n: error for n, reader in readers.items() if (error := _misfit(bag, n, reader))
    }
    joined = {
        name: Samples.join([reader.poses()]) if reader.tree else parts.pop(name).samples()
        for name, reader in readers.items()
        if reader.tree or name in parts
    }
    texts = {name: list(reader.texts) for name, reader in readers.items()}
    restarts_s = {
        name: fall_s
        for (topic, _), times_ns in written.items()
        if (fall_s := restart_s(np.concatenate(times_ns)))
        for name in streams_of[topic]
    }
    streams = {
        name: timed_by_one_host(stream_samples)
        for name, stream_samples in joined.items()
        if len(stream_samples)
    }
    return BagSamples(streams, first_ns, misfits, texts, restarts_s)


def _grouped(
    batches: Iterable[tuple[Channel, Batch]],
) -> Generator[tuple[Channel, list[Batch]], None, None]:
    """Group each channel's batches, in order, until they hold enough to decode quickly."""
    waiting: dict[Channel, list[Batch]] = defaultdict(list)
    counts: Counter[Channel] = Counter()
    for channel, batch in batches:
        waiting[channel].append(batch)
        counts[channel] += len(batch.payloads)
        size_bytes = counts[channel] * len(batch.payloads[-1])
        if counts[channel] >= _BATCH_MESSAGES or size_bytes > _BATCH_BYTES:
            del counts[channel]
            yield channel, waiting.pop(channel)
    yield from waiting.items()


def timed_by_one_host(samples: Samples) -> Samples:
    """Time the samples that have no header stamp by their arrival, if published on another clock.

    That is assumed if the quickest took over 1 s to arrive, or came over 50 ms early. Otherwise the
    samples are returned as they are. Under simulated time the recorder logs by the simulator, while
    publishers use the wall clock.
    """
    is_unstamped = samples.header_ns <= 0
    lags_ns = samples.received_ns[is_unstamped] - samples.stamps_ns[is_unstamped]
    if not len(lags_ns) or -_MAX_AHEAD_NS <= lags_ns.min() <= _MAX_DELIVERY_NS:
        return samples
    return replace(
        samples, stamps_ns=np.where(is_unstamped, samples.received_ns, samples.stamps_ns)
    )


def _misfit(bag: Bag, name: str, reader: SampleReader) -> UsageError | None:
    """Return, without raising it, the error that says why a stream does not fit the bag, or None.

    The cause may be an absent topic or joint, a broken chain of transforms, or poses in several
    frames. An absent topic is no error if the stream is optional or the bag was recorded with it,
    or for a command in another tool's bag that holds until replaced and has a state to stand for
    it.
    """
    stream = reader.stream
    topics = sorted({channel.topic for channel in bag.channels})
    # Our own bag lacks a topic only when nothing was published: that is a gap, not a wrong name.
    recorded_with_it = not bag.is_foreign and stream.topic in (bag.rig_text or "")
    if absolute(stream.topic) not in topics and stream.required and not recorded_with_it:
        if bag.is_foreign and stream.on_change and stream.follows:
            return None  # Nobody changed it, so its state stands for it.
        cause = f"{bag.path} has no topic {stream.topic} for the stream '{name}'"
        return UsageError(cause, suggest(absolute(stream.topic), topics))
    if reader.tree and stream.topics[0] in topics:
        return reader.tree.problem
    for joint in stream.joints if reader.joints_seen else ():
        if joint not in reader.joints_seen:
            cause = f"{stream.topic} in {bag.path} has no joint '{joint}' for the stream '{name}'"
            return UsageError(cause, suggest(joint, list(reader.joints_seen)))
    if len(frames := sorted(reader.frames_seen - {""})) > 1:
        cause = f"The poses on {stream.topic} in {bag.path} are in the frames {', '.join(frames)}"
        return UsageError(cause, "Publish them in one frame.")
    return None
