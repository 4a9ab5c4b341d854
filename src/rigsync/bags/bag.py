"""A bag on disk: its files, its messages, and what rigsync stored in and beside it."""

from __future__ import annotations

import functools
import re
from collections import Counter
from pathlib import Path

from rigsync.bags.containers.container import Channel, Container
from rigsync.bags.discovery import METADATA_NAME, bag_files, open_container
from rigsync.bags.sidecar import (
    RECORD_METADATA,
    RIG_METADATA,
    SIDECAR_NAME,
    apply_changes,
    digest,
    read_entries,
    sha256_of,
)
from rigsync.spec.errors import DataError
from rigsync.spec.record import EpisodeRecord


class Bag:
    """One recording: a bag folder or a single file. It is only ever read."""

    def __init__(self, path: Path, sidecars: Path | None = None) -> None:
        self.path = path
        self.files = bag_files(path) if path.is_dir() else [path]
        self._sidecars = sidecars

    @functools.cached_property
    def containers(self) -> list[Container]:
        if not self.files:
            raise DataError(f"{self.path} holds no bag file", "Copy the whole bag folder.")
        return [open_container(file, self) for file in self.files]

    @property
    def channels(self) -> list[Channel]:
        """Complete once the messages have been read."""
        return [channel for container in self.containers for channel in container.channels]

    @property
    def warnings(self) -> list[str]:
        warnings = [warning for container in self.containers for warning in container.warnings]
        metadata = self.path / METADATA_NAME
        if metadata.is_file():
            with metadata.open(errors="replace") as file:
                listed = set(re.findall(r"[^\s/'\"]+\.(?:mcap|db3)\b", file.read(1 << 22)))
            if len(listed) > len(self.files):
                warnings.append(f"{metadata} lists {len(listed)} files; {len(self.files)} are here")
        return warnings

    def count(self) -> dict[tuple[str, str], int]:
        """How many messages each topic and type really has."""
        read = Counter(message[0] for part in self.containers for message in part.messages())
        counts: Counter[tuple[str, str]] = Counter()
        for channel in self.channels:
            counts[channel.topic, channel.type] += read[channel]
        return dict(sorted(counts.items()))

    @functools.cached_property
    def checksums(self) -> dict[str, str]:
        """SHA-256 of each file, as it is now."""
        return {file.name: sha256_of(file) for file in self.files}

    @property
    def rig_text(self) -> str | None:
        """The rig file that it was recorded with; None for a foreign bag."""
        return self._metadata.get(RIG_METADATA, {}).get("text")

    @functools.cached_property
    def recorded(self) -> EpisodeRecord | None:
        """The episode record as the recorder wrote it; None for a foreign bag."""
        text = self._metadata.get(RECORD_METADATA, {}).get("text")
        return None if text is None else EpisodeRecord.parse(text, self.path)

    @functools.cached_property
    def record(self) -> EpisodeRecord | None:
        """With the sidecar's changes."""
        return self.recorded and self.corrected(self.recorded)

    @property
    def id(self) -> str:
        """A foreign bag is known by its content, so that moving it does not make it new."""
        return self.record.episode_id if self.record else f"bag-{digest(*self.checksums.values())}"

    @functools.cached_property
    def sidecar(self) -> Path | None:
        """Beside our own bags. A foreign bag has one only in a folder that the user names."""
        if RECORD_METADATA in self._metadata:
            return (self.path if self.path.is_dir() else self.path.parent) / SIDECAR_NAME
        return self._sidecars / f"{self.id}.jsonl" if self._sidecars else None

    def corrected(self, record: EpisodeRecord) -> EpisodeRecord:
        """`record` with the sidecar's changes."""
        return apply_changes(
            record, read_entries(self.sidecar) if self.sidecar else [], self.sidecar
        )

    @functools.cached_property
    def _metadata(self) -> dict[str, dict[str, str]]:
        return {k: v for container in self.containers for k, v in container.metadata().items()}
