"""Write one episode as a rosbag2 folder: an MCAP file, metadata.yaml and the sidecar."""

from __future__ import annotations

import hashlib
import io
import os
from collections import Counter
from pathlib import Path
from typing import Any

from mcap.writer import CompressionType, Writer

from rigsync import __version__
from rigsync.bags.metadata import METADATA_NAME, Channel, metadata_yaml
from rigsync.bags.sidecar import RECORD_METADATA, RIG_METADATA, SIDECAR_NAME, append_entry
from rigsync.spec.record import EpisodeRecord


def sync_folder(folder: Path) -> None:
    """Make the names in `folder` survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_durably(path: Path, text: str) -> None:
    """Readers see the old file or the whole new one, whenever the writer dies."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
    sync_folder(path.parent)


def mark_discarded(folder: Path) -> None:
    append_entry(folder / SIDECAR_NAME, "record", changes={"discarded": True})


class _HashingFile(io.BufferedWriter):
    """Sums what passes through, so that a stop need not read the bag again."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path, "x"))
        self.digest = hashlib.sha256()

    def write(self, data: Any, /) -> int:
        self.digest.update(data)
        return super().write(data)


class BagWriter:
    """A bag is finished once its sidecar holds checksums. `finish` writes that entry last."""

    def __init__(self, folder: Path, rig_text: str, record: EpisodeRecord) -> None:
        self._folder = folder
        self._new_folders = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True)
        self._name = f"{record.episode_id}.mcap"
        self._file = _HashingFile(folder / self._name)
        # Pictures are most of a bag, and do not compress.
        self._mcap = Writer(self._file, compression=CompressionType.NONE)
        self._schema_ids: dict[str, int] = {}
        self._channel_ids: dict[str, int] = {}
        self._channels: list[Channel] = []
        self._counts: Counter[str] = Counter()
        self._first_ns = self._last_ns = record.start_ns or 0
        self._mcap.start(profile="ros2", library=f"rigsync {__version__}")
        self._mcap.add_metadata(RIG_METADATA, {"text": rig_text})
        self._mcap.add_metadata(RECORD_METADATA, {"text": record.model_dump_json()})
        self.flush()

    def write(
        self, channel: Channel, data: bytes, publish_ns: int, receive_ns: int, sequence: int
    ) -> None:
        if not self._counts:
            self._first_ns = self._last_ns = receive_ns
        self._first_ns = min(self._first_ns, receive_ns)
        self._last_ns = max(self._last_ns, receive_ns)
        self._counts[channel.topic] += 1
        self._mcap.add_message(
            self._channel_ids.get(channel.topic) or self._register(channel),
            log_time=receive_ns,
            data=data,
            publish_time=publish_ns or receive_ns,
            sequence=sequence & 0xFFFFFFFF,
        )

    def flush(self) -> None:
        """What was written now survives the death of this process."""
        self._mcap.flush()  # type: ignore[no-untyped-call]

    def sync(self) -> None:
        """What was flushed now survives a power cut."""
        os.fsync(self._file.fileno())
        while self._new_folders:
            new = self._new_folders.pop()
            sync_folder(new.parent)
            if new == self._folder:
                sync_folder(new)

    def finish(self, record: EpisodeRecord) -> EpisodeRecord:
        """Close the bag durably. Returns `record` with its checksums."""
        self._mcap.add_metadata(RECORD_METADATA, {"text": record.model_dump_json()})
        self._mcap.finish()  # type: ignore[no-untyped-call]
        self._file.flush()
        self.sync()
        self._file.close()
        counts = {channel: self._counts[channel.topic] for channel in self._channels}
        metadata = metadata_yaml(self._name, counts, self._first_ns, self._last_ns)
        write_durably(self._folder / METADATA_NAME, metadata)
        if record.discarded:
            mark_discarded(self._folder)
        checksums = {
            self._name: self._file.digest.hexdigest(),
            METADATA_NAME: hashlib.sha256(metadata.encode()).hexdigest(),
        }
        append_entry(self._folder / SIDECAR_NAME, "record", changes={"checksums": checksums})
        sync_folder(self._folder)
        return record.changed(checksums=checksums)

    def abandon(self) -> None:
        """Let go of a file that can no longer be written. What is on disk stays."""
        self._file.raw.close()

    def _register(self, channel: Channel) -> int:
        if channel.type_name not in self._schema_ids:
            self._schema_ids[channel.type_name] = self._mcap.register_schema(
                channel.type_name, "ros2msg", channel.definition.encode()
            )
        metadata = {"offered_qos_profiles": channel.qos_yaml, "topic_type_hash": channel.type_hash}
        self._channels.append(channel)
        self._channel_ids[channel.topic] = self._mcap.register_channel(
            channel.topic, "cdr", self._schema_ids[channel.type_name], metadata
        )
        return self._channel_ids[channel.topic]
