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
        """Yield a shallow copy of the bag with a temporary folder of its own, for one job.

        Whatever the copy unpacks or fetches into that folder is deleted when the block ends.
        """
        with tempfile.TemporaryDirectory(prefix="rigsync-") as folder:
            bag = copy.copy(self)
            bag.scratch = Path(folder)
            yield bag

    @functools.cached_property
    def scratch(self) -> Path:
        """Create, once, a temporary folder for whatever has to be unpacked or fetched.

        It is deleted when this object is garbage collected.
        """
        return scratch_folder(self)

    @property
    def files(self) -> list[Path]:
        """Return the paths of the files that hold its data."""
        if self._files is None:
            self._files = bag_files(self.path) if self.path.is_dir() else [self.path]
        return self._files

    @functools.cached_property
    def containers(self) -> list[Container]:
        """Open a reader for each of the bag's files, once. Compressed files are unpacked first.

        Raise a `DataError` if it has no file, or if one is not in a known bag format.
        """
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
        """Tell whether it is a demonstration recorded as plain video files. A ROS bag is not.

        Such videos show people, and their frames are already timed by their exposures.
        """
        return False

    def clock_offsets(self, rig: Rig) -> dict[str, ClockOffset]:
        """Return, by stream name, the clock offset that reading has already taken off the stamps.

        It is empty for a ROS bag. Only video files, each on its own clock, have such offsets.
        """
        return {}

    def file_named(self, name: str) -> Path:
        """Return the path of the file that `checksums` lists as `name`. It need not exist."""
        return self.folder / name

    def fetch(self) -> list[Path]:
        """Return the paths of its files on this host.

        A local bag has nothing to do. A subclass whose files lie elsewhere downloads them first.
        """
        return self.files

    def read_samples(self, rig: Rig) -> BagSamples:
        """Read the stamps and numbers of a rig's streams, as they arrived. Images stay on disk.

        A stream with no message is left out, and one whose topic or joints the bag lacks is
        reported in the result's `misfits`. Inside `sharing_scans`, an earlier scan is reused.

        Raise a `DataError` if the bag is damaged.
        """
        from rigsync.bags.scans import samples_of  # It loads PyAV, which a report never needs.

        return samples_of(self, rig)

    def read_series(self, rig: Rig, name: str, samples: Samples) -> Series:
        """Sort the usable samples of the stream `name` by stamp, ready for alignment.

        The result's `notes` count the samples that were dropped. A camera's series can also read
        its images from the bag.
        """
        from rigsync.bags.images.footage import read_series

        return read_series(self, rig, name, samples)

    def count(self) -> dict[tuple[str, str], int]:
        """Count the messages by (topic, type), by reading them all and not from any index.

        A topic that is declared but has no message counts 0.
        """
        read = Counter(message[0] for part in self.containers for message in part.messages())
        counts: Counter[tuple[str, str]] = Counter()
        for channel in self.channels:
            counts[channel.topic, channel.type] += read[channel]
        return dict(sorted(counts.items()))

    @functools.cached_property
    def checksums(self) -> dict[str, str]:
        """Return the SHA-256 of each data file as it is on disk, by file name.

        A bag that rigsync recorded is always read. For any other, a checksum may come from a cache.
        """
        checksum = sha256_of if self.recorded else cached_sha256
        return {file.name: checksum(file) for file in self.files}

    @functools.cached_property
    def heads(self) -> dict[Path, str]:
        """Return a digest of each file's first 4096 bytes, by path.

        A copy that is still incomplete already has the same digest.
        """
        return {file: sha256_of(file, 4096)[:16] for file in self.files}

    def changed_files(self) -> list[str]:
        """List the names of the data files whose checksum is none of those in the bag's record.

        Files that are missing are not listed. The list is empty if no checksums were stored.
        """
        stored = self.record.checksums if self.record else {}
        return [n for n, sha in self.checksums.items() if stored and sha not in stored.values()]

    @property
    def rig_text(self) -> str | None:
        """Return the rig file stored in the bag as text, or None if another tool recorded it."""
        return self._metadata.get(RIG_METADATA, {}).get("text")

    @functools.cached_property
    def recorded(self) -> EpisodeRecord | None:
        """Return the episode record stored in the bag, without later corrections.

        Return None if it holds none, as when another tool recorded it.
        """
        text = self._metadata.get(RECORD_METADATA, {}).get("text")
        return None if text is None else EpisodeRecord.parse(text, self.path)

    @property
    def is_foreign(self) -> bool:
        """Tell whether a tool other than rigsync recorded the bag.

        In a store, such a bag has a record all the same, whose software version is unknown.
        """
        return self.recorded is None or self.recorded.software_version == UNKNOWN

    @functools.cached_property
    def record(self) -> EpisodeRecord | None:
        """Return its record with the sidecar's corrections, or None if it has no record."""
        return self.recorded and self.corrected(self.recorded)

    @property
    def id(self) -> str:
        """Return the episode id that the source or the bag's record gives.

        Without one it is `bag-` and a digest of the files' content, and so survives a move.
        """
        own = self.known_id or (self.recorded and self.recorded.episode_id)
        return own or f"bag-{digest(*self.checksums.values())}"

    @property
    def content_key(self) -> str:
        """Return the key under which results from its content are cached.

        It must change whenever the content does. A bag never changes, so this is its id.
        """
        return self.id

    @property
    def ancestry(self) -> Ancestry | None:
        """Return the provenance of an episode of a dataset that rigsync wrote. A bag gives None."""
        return None

    @property
    def folder(self) -> Path:
        """Return the folder that its files lie in."""
        return self.path if self.path.is_dir() else self.path.parent

    @functools.cached_property
    def sidecar_places(self) -> SidecarPlaces | None:
        """Return where later decisions and results are filed, for a bag from another tool.

        Return None for a bag that rigsync recorded, which has one sidecar file in its own folder.
        """
        if RECORD_METADATA in self._metadata:
            return None
        return SidecarPlaces.of(self.folder, self.id, self.content_key, self._shared_sidecars)

    @functools.cached_property
    def sidecars(self) -> list[Path]:
        """Return every path that may hold its sidecar entries, whether the file exists or not."""
        return self.sidecar_places.files if self.sidecar_places else [self.folder / SIDECAR_NAME]

    @property
    def entries(self) -> list[Entry]:
        """Read the entries of all its sidecar files, oldest first, and then those in `unsaved`.

        Entries from several files and from `adopted` are merged by time, without duplicates. Raise
        a `DataError` if a sidecar is damaged.
        """
        histories = [
            entries for entries in (*map(read_entries, self.sidecars), self.adopted) if entries
        ]
        if len(histories) > 1:
            merged = {digest(entry): entry for entries in histories for entry in entries}
            histories = [sorted(merged.values(), key=lambda entry: str(entry.get("time")))]
        return [*(histories[0] if histories else ()), *self.unsaved]

    def append(self, kind: str, /, **content: Any) -> None:
        """Add an entry of this `kind` and `content`, with the time, to its sidecar, durably.

        Raise a `DataError` if the recording has not been finished, or the file cannot be written.
        """
        if self.record and not self.record.checksums:  # A sidecar would pass it off as finished.
            remedy = "Stop it, or run `rigsync recover`."
            raise DataError(f"The recording of {self} has not ended", remedy)
        if self.sidecar_places:
            self.sidecar_places.write(new_entry(kind, **content))
        else:
            write_to(self.sidecars[0], new_entry(kind, **content))

    def peers(self) -> list[Bag]:
        """Return the other bags that have a sidecar and lie in the same parent folder.

        They may be of the same session, which is not checked. A bag with no record has no peers.
        """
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
        """Return `record` with the corrections in the bag's sidecar applied, oldest first.

        Raise a `DataError` if they make it invalid.
        """
        return apply_changes(record, self.entries, f"The sidecar of {self}")

    @functools.cached_property
    def _metadata(self) -> dict[str, dict[str, str]]:
        """Return the named metadata records of all its files."""
        return {k: v for container in self.containers for k, v in container.metadata().items()}
