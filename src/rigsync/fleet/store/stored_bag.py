"""An episode of a store as a `Bag`. Its files are fetched only if its messages are read."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from rigsync.bags.bag import Bag
from rigsync.bags.discovery import bag_files
from rigsync.bags.metadata import METADATA_NAME
from rigsync.bags.sidecar import Entry
from rigsync.fleet.store.store import Store, Stored
from rigsync.spec.program import Program
from rigsync.spec.record import EpisodeRecord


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
        return self.store.episode(self.id)

    def require_stored(self) -> Stored:
        """Read its record and entries now, and raise an error if the store has no such episode."""
        return self.stored

    @property
    def files(self) -> list[Path]:
        return bag_files(self.store.fetch(self.id, self.scratch, self.stored))

    @cached_property
    def checksums(self) -> dict[str, str]:
        """Fetching verifies them."""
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
        self.store.append(self.id, kind, **content)
        vars(self).pop("stored", None)

    def peers(self) -> list[Bag]:
        return [StoredBag(self.store, name) for name in self._session if name != self.id]
