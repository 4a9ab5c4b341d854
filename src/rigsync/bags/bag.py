"""A bag on disk: its files, its messages, and what rigsync stored in and beside it."""

from __future__ import annotations

import functools
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from rigsync.bags.container import Channel, Container
from rigsync.bags.mcap_file import McapFile
from rigsync.bags.sidecar import (
    RECORD_METADATA,
    RIG_METADATA,
    SIDECAR_NAME,
    read_entries,
    sha256_of,
)
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.record import EpisodeRecord

_SUFFIXES = (".mcap",)


class Bag:
    """One recording: a bag folder or a single file. It is only ever read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files = _bag_files(path) if path.is_dir() else [path]
        self.sidecar = (path if path.is_dir() else path.parent) / SIDECAR_NAME

    @functools.cached_property
    def containers(self) -> list[Container]:
        if not self.files:
            raise DataError(f"{self.path} holds no bag file", "Copy the whole bag folder.")
        return [McapFile(file) for file in self.files]

    @property
    def channels(self) -> list[Channel]:
        """Complete once the messages have been read."""
        return [channel for container in self.containers for channel in container.channels]

    @property
    def warnings(self) -> list[str]:
        return [warning for container in self.containers for warning in container.warnings]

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
    def record(self) -> EpisodeRecord | None:
        """The episode record with the sidecar's changes; None for a foreign bag."""
        text = self._metadata.get(RECORD_METADATA, {}).get("text")
        if text is None:
            return None
        record = EpisodeRecord.parse(text, self.path)
        for entry in read_entries(self.sidecar):
            if entry["kind"] == "record":
                try:
                    record = record.changed(**entry["changes"])
                except (ValueError, KeyError, TypeError):
                    cause = f"{self.sidecar} changes the record in a way that is not valid"
                    raise DataError(cause, "If a newer rigsync wrote it, upgrade.") from None
        return record

    @functools.cached_property
    def _metadata(self) -> dict[str, dict[str, str]]:
        return {k: v for container in self.containers for k, v in container.metadata().items()}


def find_bags(paths: Iterable[Path]) -> list[Path]:
    """Every bag in `paths`, once each: bag files, bag folders, and folders of bags."""
    found: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise UsageError(f"{path} does not exist", "Check the path.")
        bags = list(bags_under(path)) if path.is_dir() else [path]
        if not bags:
            remedy = f"Give a bag folder, a bag file ({', '.join(_SUFFIXES)}) or a folder of bags."
            raise UsageError(f"{path} holds no bag", remedy)
        for bag in bags:
            found.setdefault(bag.resolve(), bag)
    return list(found.values())


def bags_under(folder: Path) -> Iterator[Path]:
    """The bags in and below `folder`, in natural order."""
    for root, folders, names in os.walk(folder):
        folders[:] = sorted((name for name in folders if name[0] != "."), key=_natural)
        files = _bag_files(Path(root))
        if "metadata.yaml" in names or (files and SIDECAR_NAME in names):
            yield Path(root)
        else:
            yield from files


def _bag_files(folder: Path) -> list[Path]:
    # The folder is asked, not metadata.yaml, whose paths go stale when a bag is renamed.
    files = [f for f in folder.iterdir() if f.name.endswith(_SUFFIXES) and f.name[0] != "."]
    return sorted(files, key=lambda file: _natural(file.name))


def _natural(name: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
