"""An episode of a store as a `Bag`. Its files are fetched only if its messages are read."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rigsync.bags.bag import Bag, ClockOffset
from rigsync.bags.containers.container import Container
from rigsync.bags.discovery import bag_files
from rigsync.bags.metadata import METADATA_NAME
from rigsync.bags.sidecar import Entry
from rigsync.bags.videos.takes import folder_take, is_video
from rigsync.fleet.store.store import Store, Stored
from rigsync.spec.program import Program
from rigsync.spec.record import DAY_NS, EpisodeRecord

if TYPE_CHECKING:
    from rigsync.bags.samples import BagSamples, Samples
    from rigsync.bags.series import Series
    from rigsync.spec.rig import Rig


class StoredBag(Bag):
    """`session` names the episodes of its recording session, oldest first."""

    def __init__(
        self,
        store: Store,
        episode_id: str,
        session: Sequence[str] = (),
        program: Program | None = None,
    ) -> None:
        """Name an episode of a store, without reading it yet.

        `session` has the ids of the episodes that were recorded in the same session, oldest first.
        """
        super().__init__(Path(episode_id))
        self.store, self.known_id, self._session = store, episode_id, session
        self.program = program

    @cached_property
    def stored(self) -> Stored:
        """Return the episode's record and sidecar entries, read from the store at first use."""
        return self.store.episode(self.id)

    def require_stored(self) -> Stored:
        """Return its record and entries, and raise an `UnknownEpisodeError` if the store has none.

        The store is asked only if they have not been read yet.
        """
        return self.stored

    @property
    def files(self) -> list[Path]:
        """Download the episode's files to the scratch folder if needed, and return the data files.

        Raise a `DataError` if one is damaged or missing in the store.
        """
        folder = self.store.fetch(self.id, self.scratch, self.stored)
        return (
            [folder / name for name in self.checksums] if self.is_of_videos else bag_files(folder)
        )

    @property
    def is_of_videos(self) -> bool:
        """Tell, from the stored file names alone, whether the episode is made of video files."""
        return any(is_video(Path(name)) for name in self.stored.checksums)

    @cached_property
    def containers(self) -> list[Container]:
        """Download its bag files and open a reader for each. An episode of videos has none."""
        return [] if self.is_of_videos else super().containers

    def read_samples(self, rig: Rig) -> BagSamples:
        """Read the stamps and numbers of a rig's streams, downloading the bag or videos first."""
        return self._take.read_samples(rig) if self.is_of_videos else super().read_samples(rig)

    def read_series(self, rig: Rig, name: str, samples: Samples) -> Series:
        """Put one stream's usable samples in order for alignment, whether of a bag or of videos."""
        if self.is_of_videos:
            return self._take.read_series(rig, name, samples)
        return super().read_series(rig, name, samples)

    def clock_offsets(self, rig: Rig) -> dict[str, ClockOffset]:
        """Return the offset of each stream's clock for an episode of videos, and none for a bag.

        The videos are downloaded for it.
        """
        return self._take.clock_offsets(rig) if self.is_of_videos else {}

    @cached_property
    def _take(self) -> Bag:
        """Download its video files, and open them as a bag on the same clock as at their upload."""
        from rigsync.bags.videos.episode import VideoEpisode  # It loads PyAV.

        midnight_ns = (self.recorded.start_ns or 0) // DAY_NS * DAY_NS
        take = VideoEpisode(folder_take(self.path, self.files), start_ns=midnight_ns)
        take.checksums = self.checksums
        return take

    @cached_property
    def checksums(self) -> dict[str, str]:
        """Return the stored SHA-256 of each data file. They are verified when it is fetched.

        The bag's `metadata.yaml` is left out.
        """
        return {name: sha for name, sha in self.stored.checksums.items() if name != METADATA_NAME}

    @property
    def rig_text(self) -> str:
        """Return the text of the rig file that was stored with it. Every stored episode has one."""
        return self.stored.marker.rig

    @cached_property
    def recorded(self) -> EpisodeRecord:
        """Return its record as uploaded, without later corrections. It is never None."""
        return self.stored.recorded

    @property
    def entries(self) -> list[Entry]:
        """Return its sidecar entries from the store, and then those held only in memory."""
        return [*self.stored.entries, *self.unsaved]

    def append(self, kind: str, /, **content: Any) -> None:
        """Add an entry to the episode's sidecar in the store."""
        self.store.append(self.id, kind, **content)
        vars(self).pop("stored", None)

    def peers(self) -> list[Bag]:
        """Return the other bags of the recording session that it was given, or none without one."""
        return [StoredBag(self.store, name) for name in self._session if name != self.id]
