"""A bag: its files, its messages, and what rigsync stored in and beside it.

Every other source of episodes is a subclass. A store's gives its own `files` and `entries`, and a
dataset's its own `read_samples` and `read_series`, which is all that later stages read.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rigsync.bags.containers.compression import scratch_folder
from rigsync.bags.containers.container import Channel, Container
from rigsync.bags.discovery import bag_files, open_container
from rigsync.bags.metadata import METADATA_NAME
from rigsync.bags.sidecar import (
    RECORD_METADATA,
    RIG_METADATA,
    SIDECAR_NAME,
    Entry,
    apply_changes,
    cached_sha256,
    digest,
    new_entry,
    read_entries,
    sha256_of,
)
from rigsync.bags.sidecar_places import SidecarPlaces, write_to
from rigsync.spec.errors import DataError
from rigsync.spec.program import Program
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.vocabulary import UNKNOWN, LatencyFrom

if TYPE_CHECKING:
    from rigsync.bags.samples import BagSamples, Samples
    from rigsync.bags.series import Series
    from rigsync.bags.tables.identity import Ancestry
    from rigsync.spec.rig import Rig
    from rigsync.timing.estimate import Estimate


class ClockOffset(NamedTuple):
    """How far a device's own clock was ahead of the recording's, and how that was found."""

    estimate: Estimate
    method: LatencyFrom


class ScanPlan(NamedTuple):
    """Where the jobs of one call keep a bag's scan, and a topic that it is to read as well."""

    folder: Path
    marker_topic: str | None


class Bag:
    """One recording: a bag folder or a single file. It is only ever read, and only on demand.

    Until then it is a small handle, which can be sent to another process.
    """

    holds_latest_frames = False  # as a loop took them, each with the loop's time for its stamp
    known_id: str | None = None  # if the source can tell the id without reading anything
    draft: str | None = None  # of a rig file, if it holds none and shares one with other bags
    program: Program | None = None  # if the source or the user gives one
    scan_plan: ScanPlan | None = None  # while several stages share one scan of it

    def __init__(self, path: Path, sidecars: Path | None = None) -> None:
        self.path = path
        self._shared_sidecars = sidecars
        self._files: list[Path] | None = None
        self.unsaved: list[Entry] = []  # entries that count, though no sidecar here holds them
        self.adopted: list[Entry] = []  # older decisions, which lie under a name that it had

    def __str__(self) -> str:
        return str(self.path)

    @contextlib.contextmanager
    def opened(self) -> Iterator[Bag]:
        """Give a copy of the bag for one job, and delete whatever it unpacked or fetched
        afterwards.
        """
        with tempfile.TemporaryDirectory(prefix="rigsync-") as folder:
            bag = copy.copy(self)
            bag.scratch = Path(folder)
            yield bag

    @functools.cached_property
    def scratch(self) -> Path:
        """Return a temporary folder for whatever has to be unpacked or fetched."""
        return scratch_folder(self)

    @property
    def files(self) -> list[Path]:
        """Return the paths of the files that hold its data."""
        if self._files is None:
            self._files = bag_files(self.path) if self.path.is_dir() else [self.path]
        return self._files

    @functools.cached_property
    def containers(self) -> list[Container]:
        """Open a reader for each of its files, or raise a `DataError` if it has none."""
        if not self.files:
            raise DataError(f"{self.path} holds no bag file", "Copy the whole bag folder.")
        return [open_container(file, lambda: self.scratch) for file in self.files]

    @property
    def channels(self) -> list[Channel]:
        """Return the channels of all its files. The list is complete once they have been read."""
        return [channel for container in self.containers for channel in container.channels]

    @property
    def warnings(self) -> list[str]:
        """Return what is cut off or missing among its files. Complete once they have been read."""
        warnings = [warning for container in self.containers for warning in container.warnings]
        metadata = self.path / METADATA_NAME
        if metadata.is_file():
            with metadata.open(errors="replace") as file:
                listed = set(re.findall(r"[^\s/'\"]+\.(?:mcap|db3)\b", file.read(1 << 22)))
            if len(listed) > len(self.files):
                warnings.append(f"{metadata} lists {len(listed)} files; {len(self.files)} are here")
        return warnings

    @property
    def is_of_videos(self) -> bool:
        """Tell whether it is a take of video files, which show people and time their exposures."""
        return False

    def clock_offsets(self, rig: Rig) -> dict[str, ClockOffset]:
        """Return the offsets that reading has taken off the stamps, by stream."""
        return {}

    def file_named(self, name: str) -> Path:
        """Return the file that has this name among its `checksums`."""
        return self.folder / name

    def fetch(self) -> list[Path]:
        """Make sure that its files are on this host, and return them."""
        return self.files

    def read_samples(self, rig: Rig) -> BagSamples:
        """Read the stamps and numbers of a rig's streams, as they arrived. Images stay on disk."""
        from rigsync.bags.scans import samples_of  # It loads PyAV, which a report never needs.

        return samples_of(self, rig)

    def read_series(self, rig: Rig, name: str, samples: Samples) -> Series:
        """Put one stream's usable samples in order, ready for alignment."""
        from rigsync.bags.images.footage import read_series

        return read_series(self, rig, name, samples)

    def count(self) -> dict[tuple[str, str], int]:
        """Return how many messages each topic and type really has."""
        read = Counter(message[0] for part in self.containers for message in part.messages())
        counts: Counter[tuple[str, str]] = Counter()
        for channel in self.channels:
            counts[channel.topic, channel.type] += read[channel]
        return dict(sorted(counts.items()))

    @functools.cached_property
    def checksums(self) -> dict[str, str]:
        """Return the SHA-256 of each file, by name. That of a foreign bag may come from a cache."""
        checksum = sha256_of if self.recorded else cached_sha256
        return {file.name: checksum(file) for file in self.files}

    @functools.cached_property
    def heads(self) -> dict[Path, str]:
        """Return a digest of how each file begins, which a copy has before it is whole."""
        return {file: sha256_of(file, 4096)[:16] for file in self.files}

    def changed_files(self) -> list[str]:
        """List the files that no longer have the checksum that the recorder stored."""
        stored = self.record.checksums if self.record else {}
        return [n for n, sha in self.checksums.items() if stored and sha not in stored.values()]

    @property
    def rig_text(self) -> str | None:
        """Return the rig file that it was recorded with; None for a foreign bag."""
        return self._metadata.get(RIG_METADATA, {}).get("text")

    @functools.cached_property
    def recorded(self) -> EpisodeRecord | None:
        """Return the episode record as the recorder wrote it; None for a foreign bag."""
        text = self._metadata.get(RECORD_METADATA, {}).get("text")
        return None if text is None else EpisodeRecord.parse(text, self.path)

    @property
    def is_foreign(self) -> bool:
        """Tell whether something else recorded it.

        In a store, such a bag has a record all the same.
        """
        return self.recorded is None or self.recorded.software_version == UNKNOWN

    @functools.cached_property
    def record(self) -> EpisodeRecord | None:
        """Return its record with the sidecar's corrections, or None if it has no record."""
        return self.recorded and self.corrected(self.recorded)

    @property
    def id(self) -> str:
        """Return its id. A foreign bag's comes from its content, and so survives a move."""
        own = self.known_id or (self.recorded and self.recorded.episode_id)
        return own or f"bag-{digest(*self.checksums.values())}"

    @property
    def content_key(self) -> str:
        """Return a name that changes whenever its content does, to cache results under."""
        return self.id

    @property
    def ancestry(self) -> Ancestry | None:
        """Return what rigsync knew of it, if it is an episode of a dataset that rigsync wrote."""
        return None

    @property
    def folder(self) -> Path:
        """Return the folder that its files lie in."""
        return self.path if self.path.is_dir() else self.path.parent

    @functools.cached_property
    def sidecar_places(self) -> SidecarPlaces | None:
        """Return where a foreign bag's sidecars lie.

        A bag that rigsync recorded has its own, and gives None.
        """
        if RECORD_METADATA in self._metadata:
            return None
        return SidecarPlaces.of(self.folder, self.id, self.content_key, self._shared_sidecars)

    @functools.cached_property
    def sidecars(self) -> list[Path]:
        """Return every file that may hold its sidecar entries."""
        return self.sidecar_places.files if self.sidecar_places else [self.folder / SIDECAR_NAME]

    @property
    def entries(self) -> list[Entry]:
        """Return the entries of its sidecar, oldest first."""
        histories = [
            entries for entries in (*map(read_entries, self.sidecars), self.adopted) if entries
        ]
        if len(histories) > 1:
            merged = {digest(entry): entry for entries in histories for entry in entries}
            histories = [sorted(merged.values(), key=lambda entry: str(entry.get("time")))]
        return [*(histories[0] if histories else ()), *self.unsaved]

    def append(self, kind: str, /, **content: Any) -> None:
        """Add an entry to its sidecar, durably.

        Raise a `DataError` if the bag is still being recorded.
        """
        if self.record and not self.record.checksums:  # A sidecar would pass it off as finished.
            remedy = "Stop it, or run `rigsync recover`."
            raise DataError(f"The recording of {self} has not ended", remedy)
        if self.sidecar_places:
            self.sidecar_places.write(new_entry(kind, **content))
        else:
            write_to(self.sidecars[0], new_entry(kind, **content))

    def peers(self) -> list[Bag]:
        """Return the bags beside it that may be of its session. A foreign bag has none."""
        if not self.recorded:
            return []
        sidecars = sorted(self.sidecars[0].parent.parent.glob(f"*/{SIDECAR_NAME}"))
        peers = {
            sidecar: Bag(sidecar.parent) for sidecar in sidecars if sidecar not in self.sidecars
        }
        for sidecar, peer in peers.items():
            peer.sidecars = [sidecar]  # Its entries are then read without opening it.
        return list(peers.values())

    def corrected(self, record: EpisodeRecord) -> EpisodeRecord:
        """Return `record` with the sidecar's corrections."""
        return apply_changes(record, self.entries, f"The sidecar of {self}")

    @functools.cached_property
    def _metadata(self) -> dict[str, dict[str, str]]:
        """Return the named metadata records of all its files."""
        return {k: v for container in self.containers for k, v in container.metadata().items()}
