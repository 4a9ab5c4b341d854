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
        super().__init__(Path(episode_id))
        self.store, self.known_id, self._session = store, episode_id, session
        self.program = program

    @cached_property
    def stored(self) -> Stored:
        """Read the episode's marker and sidecar entries from the store."""
        return self.store.episode(self.id)

    def require_stored(self) -> Stored:
        """Read its record and entries now, and raise an error if the store has no such episode."""
        return self.stored

    @property
    def files(self) -> list[Path]:
        """Download the episode's files to the scratch folder, and return their paths."""
        folder = self.store.fetch(self.id, self.scratch, self.stored)
        return (
            [folder / name for name in self.checksums] if self.is_of_videos else bag_files(folder)
        )

    @property
    def is_of_videos(self) -> bool:
        return any(is_video(Path(name)) for name in self.stored.checksums)

    @cached_property
    def containers(self) -> list[Container]:
        return [] if self.is_of_videos else super().containers

    def read_samples(self, rig: Rig) -> BagSamples:
        return self._take.read_samples(rig) if self.is_of_videos else super().read_samples(rig)

    def read_series(self, rig: Rig, name: str, samples: Samples) -> Series:
        if self.is_of_videos:
            return self._take.read_series(rig, name, samples)
        return super().read_series(rig, name, samples)

    def clock_offsets(self, rig: Rig) -> dict[str, ClockOffset]:
        return self._take.clock_offsets(rig) if self.is_of_videos else {}

    @cached_property
    def _take(self) -> Bag:
        """Fetch its videos, and read them on the same clock as when they were ingested."""
        from rigsync.bags.videos.episode import VideoEpisode  # It loads PyAV.

        midnight_ns = (self.recorded.start_ns or 0) // DAY_NS * DAY_NS
        take = VideoEpisode(folder_take(self.path, self.files), start_ns=midnight_ns)
        take.checksums = self.checksums
        return take

    @cached_property
    def checksums(self) -> dict[str, str]:
        """Return the stored SHA-256 of each data file. They are verified when it is fetched."""
        return {name: sha for name, sha in self.stored.checksums.items() if name != METADATA_NAME}

    @property
    def rig_text(self) -> str:
        return self.stored.marker.rig

    @cached_property
    def recorded(self) -> EpisodeRecord:
        return self.stored.recorded

    @property
    def entries(self) -> list[Entry]:
        return [*self.stored.entries, *self.unsaved]

    def append(self, kind: str, /, **content: Any) -> None:
        """Add an entry to the episode's sidecar in the store."""
        self.store.append(self.id, kind, **content)
        vars(self).pop("stored", None)

    def peers(self) -> list[Bag]:
        """Return the other bags of its session."""
        return [StoredBag(self.store, name) for name in self._session if name != self.id]
