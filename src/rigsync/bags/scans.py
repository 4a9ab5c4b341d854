"""Scan a bag once, however many stages need its stamps and numbers.

A scan is a pass over all of a bag's messages. Its result waits in a temporary folder and not in
memory, so that any worker can take it up and many bags need no more memory than one. Where that
folder cannot be used, as on another host or a full disk, the bag is simply scanned again.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rigsync.bags import long_arrays
from rigsync.bags.bag import Bag, ScanPlan
from rigsync.bags.containers.container import Batch, Channel, Container
from rigsync.bags.long_arrays import MIN_FREE_BYTES
from rigsync.bags.samples import BagSamples, read_samples
from rigsync.bags.sidecar import digest
from rigsync.spec.errors import DataError
from rigsync.spec.rig import Rig
from rigsync.spec.stream import absolute

# Stages differ in these keys of a stream, which change none of its samples.
_TIMING_KEYS = {"latency_ms", "calibration"}


class TopicMessage(NamedTuple):
    channel: Channel
    received_ns: int
    data: bytes


class _Scan(NamedTuple):
    """All that one scan learns. `channels` and `warnings` have a list for each file."""

    samples: BagSamples | DataError
    channels: list[list[Channel]]
    warnings: list[list[str]]


@contextlib.contextmanager
def sharing_scans(bags: Iterable[tuple[Bag, str | None]]) -> Iterator[None]:
    """Let every job on these bags reuse the first one's scan, until the block ends.

    Each bag comes with the topic of its episode markers or None, which the same scan then reads.
    This sets each bag's `scan_plan`, and clears it and deletes the saved scans at the end. Bags
    with a `known_id`, such as a store's, are left alone.
    """
    # A store's bag would have to be fetched to tell whether its scan is still good.
    local = [(bag, marker_topic) for bag, marker_topic in bags if bag.known_id is None]
    with tempfile.TemporaryDirectory(prefix="rigsync-scans-") as folder:
        for bag, marker_topic in local:
            bag.scan_plan = ScanPlan(Path(folder), marker_topic and absolute(marker_topic))
        try:
            yield
        finally:
            for bag, _ in local:
                bag.scan_plan = None


def samples_of(bag: Bag, rig: Rig) -> BagSamples:
    """Read the samples of a rig's streams from a bag, or take them from an earlier scan.

    Only a bag inside `sharing_scans` saves and reuses scans. Either way, its `channels` and
    `warnings` are complete afterwards.

    Raise a `DataError` if the bag is damaged.
    """
    if bag.scan_plan is None:
        return read_samples(bag, rig)
    streams = {n: s.model_dump(mode="json", exclude=_TIMING_KEYS) for n, s in rig.streams.items()}
    scan: _Scan | None = _load(bag, streams)
    if scan is None:
        scan = _scan(bag, rig, bag.scan_plan.marker_topic)
        _save(bag, streams, scan)
    for container, channels, warnings in zip(
        bag.containers, scan.channels, scan.warnings, strict=True
    ):
        container.channels = channels
        container.warnings = warnings
    if isinstance(scan.samples, DataError):
        raise scan.samples
    return scan.samples


def messages_on(bag: Bag, topic: str) -> list[TopicMessage]:
    """Return all messages of one small topic, still serialized, or [] if there are none.

    `topic` needs its leading slash. The whole bag is read, unless an earlier scan inside
    `sharing_scans` saved the messages.
    """
    if messages := _load(bag, topic):
        return list(messages)
    messages = [
        message
        for container in bag.containers
        for channel, batch in container.batches()
        if channel.topic == topic
        for message in _unbatched(channel, batch)
    ]
    _save(bag, topic, messages)
    return messages


def _scan(bag: Bag, rig: Rig, marker_topic: str | None) -> _Scan:
    """Read a rig's samples, and save the messages on `marker_topic` for later calls.

    If the messages are damaged, the result holds the `DataError` in place of the samples.
    """
    markers: list[TopicMessage] = []

    def batches_of(container: Container) -> Iterator[tuple[Channel, Batch]]:
        for channel, batch in container.batches():
            if channel.topic == marker_topic:
                markers.extend(_unbatched(channel, batch))
            yield channel, batch

    samples: BagSamples | DataError
    try:
        samples = read_samples(bag, rig, batches_of)
    except DataError as error:  # Every later stage would meet the same damage.
        samples = error
    else:
        if markers:
            _save(bag, marker_topic, markers)
    channels = [container.channels for container in bag.containers]
    return _Scan(samples, channels, [container.warnings for container in bag.containers])


def _unbatched(channel: Channel, batch: Batch) -> Iterator[TopicMessage]:
    """Yield a batch's messages one by one."""
    for row, received_ns in enumerate(batch.times_ns[:, 0].tolist()):
        yield TopicMessage(channel, received_ns, batch.payloads[row])


def _path_of(bag: Bag, subject: object) -> Path | None:
    """Return the file in which what was read of a bag is saved under `subject`.

    The name changes when the bag's files do. Return None if the bag shares no scans or their folder
    is another user's, and raise an `OSError` if this host lacks that folder.
    """
    # Loading a pickle runs code, so another user's folder of that name must not be trusted.
    if bag.scan_plan is None or bag.scan_plan.folder.lstat().st_uid != os.getuid():
        return None
    statuses = {str(file.resolve()): file.stat() for file in bag.files}
    states = {name: (status.st_size, status.st_mtime_ns) for name, status in statuses.items()}
    return bag.scan_plan.folder / digest(str(bag.path), states, subject)


def _load(bag: Bag, subject: object) -> Any:
    """Return what an earlier scan saved of a bag under this subject, or None."""
    with contextlib.suppress(OSError):
        if path := _path_of(bag, subject):
            with path.open("rb") as file:
                return long_arrays.load(file)
    return None


def _save(bag: Bag, subject: object, content: object) -> None:
    """Pickle what was read of a bag under `subject` for `_load`, whole or not at all.

    Silently do nothing if the bag shares no scans, the subject is already saved, under 1 GiB is
    free, or writing fails.
    """
    with contextlib.suppress(OSError):
        path = _path_of(bag, subject)
        if path and shutil.disk_usage(path.parent).free > MIN_FREE_BYTES:
            with tempfile.NamedTemporaryFile(dir=path.parent) as file:
                long_arrays.dump(content, file)
                file.flush()
                os.link(file.name, path)
