"""Episodes in a folder or an object store. Layout, version 1:

    rigsync-store.json                  the layout's version, and the store's id
    episodes/ID/bag-N/FILE              the bag; N passes 1 only where a copy was damaged
    episodes/ID/episode.json            written last: without it there is no episode
    episodes/ID/entries/DIGEST.json     one later sidecar entry
    log/PAGE/ID@NAME                    announces episode.json or an entry, for catalogs
    programs/, claims/, releases/       see their modules

Nothing depends on the writers' clocks agreeing, or on a lock.

Every reader merges an episode's entries in the same order: first what rigs uploaded, in the order
of their sidecars, then what was added in the store, each after all that its writer had seen. Clocks
only break ties.
"""

from __future__ import annotations

import contextlib
import json
import uuid
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from rigsync.bags.hub import is_on_hub
from rigsync.bags.sidecar import Entry, apply_changes, digest, new_entry, now
from rigsync.fleet.store.objects import MissingObjectError, Objects
from rigsync.fleet.store.uploads import Pace
from rigsync.spec.errors import DataError, StoreError, UnknownEpisodeError, UsageError
from rigsync.spec.model import Id
from rigsync.spec.record import EpisodeRecord

STORE_NAME = "rigsync-store.json"
MARKER = "episode"
_NOTICES_A_PAGE = 500  # on average
_ID = TypeAdapter(Id)
_M = TypeVar("_M", bound=BaseModel)


class _StoreHeader(BaseModel):
    version: Literal[1] = 1
    id: str


class StoredFile(BaseModel):
    sha256: str
    bytes: int


class Marker(BaseModel):
    """`record` is as recorded, `rig` the rig file, and `entries` the sidecar at ingest."""

    version: Literal[1] = 1
    record: dict[str, Any]
    rig: str
    files: dict[str, StoredFile]
    entries: list[Entry]
    ingested: str


class _Later(BaseModel):
    """`place` counts the entries that its writer had before it."""

    version: Literal[1] = 1
    origin: Literal["upload", "store"]
    place: int
    entry: Entry

    @property
    def order(self) -> tuple[object, ...]:
        """Return the entry's sort key: uploaded ones first, then by place and by time."""
        # What was decided in the store comes last, so no upload can override it.
        return self.origin == "store", self.place, str(self.entry.get("time")), digest(self.entry)


@dataclass(frozen=True)
class Stored:
    """An episode without its bag. `entries` is its whole sidecar, and `names` their objects."""

    marker: Marker
    entries: list[Entry]
    names: frozenset[str]

    @property
    def checksums(self) -> dict[str, str]:
        """Return the SHA-256 of each of the episode's files, by name."""
        return {name: file.sha256 for name, file in self.marker.files.items()}

    @cached_property
    def recorded(self) -> EpisodeRecord:
        """Parse the episode's record as it was when uploaded."""
        origin = f"Episode {self.marker.record.get('episode_id')}"
        return EpisodeRecord.parse(json.dumps(self.marker.record), origin)

    @cached_property
    def record(self) -> EpisodeRecord:
        """Return its record with every correction."""
        return apply_changes(self.recorded, self.entries, f"Episode {self.recorded.episode_id}")


def sealed(model: BaseModel) -> bytes:
    """Return a model as JSON bytes, with an added `digest` key by which a reader detects damage."""
    content = model.model_dump()
    return json.dumps(content | {"digest": digest(content)}).encode()


def is_store(source: str | Path) -> bool:
    """Tell whether a command's argument means a store, and not bags.

    Any URL but one of the Hugging Face Hub counts, without being contacted. A folder counts if it
    holds `rigsync-store.json`.
    """
    is_url = "://" in str(source) and not is_on_hub(source)
    return is_url or (Path(source) / STORE_NAME).is_file()


class Store(Objects):
    """Any thread or process may call, on any number of hosts."""

    @cached_property
    def id(self) -> str:
        """Return the store's own id, or raise a `UsageError` if this is no rigsync store."""
        if not self.exists(STORE_NAME):
            remedy = "Check its name, or make one with `rigsync ingest SRC STORE`."
            raise UsageError(f"{self.name} is no rigsync store", remedy)
        return self._parsed(STORE_NAME, _StoreHeader).id

    def require_header(self) -> str:
        """Raise a `UsageError` unless this is a store, and return its id."""
        return self.id

    def require(self) -> None:
        """Raise a `StoreError` if the store's header file is gone, as it is under a lost mount."""
        if not self.exists(STORE_NAME):
            raise StoreError(f"The store {self} is gone", "Mount it again.")

    def create(self) -> Store:
        """Write the header that makes this a store, unless it is there, and return the store."""
        if not self.exists(STORE_NAME):
            self.put(STORE_NAME, sealed(_StoreHeader(id=uuid.uuid4().hex)))
        self.require_header()
        return self

    def episode(self, episode_id: str) -> Stored:
        """Read an episode's record, rig file, checksums and sidecar entries, but not its bag.

        Entries that were uploaded come first, and then those made in the store. Raise an
        `UnknownEpisodeError` for an unknown id, and a `DataError` if an object is damaged.
        """
        folder = f"episodes/{episode_id}"
        try:
            _ID.validate_python(episode_id)
            marker = self._parsed(f"{folder}/{MARKER}.json", Marker)
        except (MissingObjectError, ValidationError):
            raise UnknownEpisodeError(f"{self.name} has no episode '{episode_id}'") from None
        names = [name for name in self.names(f"{folder}/entries") if name.endswith(".json")]
        later = [self._parsed(f"{folder}/entries/{name}", _Later) for name in names]
        later += [_Later(origin="upload", place=n, entry=e) for n, e in enumerate(marker.entries)]
        entries = {
            digest(appended.entry): appended.entry
            for appended in sorted(later, key=lambda e: e.order)
        }
        stems = frozenset([MARKER, *(name.removesuffix(".json") for name in names)])
        return Stored(marker, list(entries.values()), stems)

    def fetch(self, episode_id: str, folder: Path, stored: Stored | None = None) -> Path:
        """Download an episode's files into `folder`, verify them, and return the folder.

        Files that are already there are kept unverified. Passing `stored` spares reading the
        episode's description again. Raise a `DataError` if a file is damaged or missing in the
        store.
        """
        stored = stored or self.episode(episode_id)
        folder.mkdir(parents=True, exist_ok=True)
        for name, file in stored.marker.files.items():
            if Path(name).name != name or name.startswith("."):
                raise self._damaged(f"episodes/{episode_id}/{MARKER}.json")
            if not (folder / name).is_file():
                partial = folder / f".{uuid.uuid4().hex}.partial"
                try:
                    if not self.has_sound_copy(episode_id, name, file.sha256, partial):
                        cause = f"{name} of {episode_id} in {self.name} is damaged or missing"
                        remedy = "Repair it from the rig's copy: `rigsync ingest --verify`."
                        raise DataError(cause, remedy)
                    partial.replace(folder / name)
                finally:
                    partial.unlink(missing_ok=True)
        return folder

    def append(self, episode_id: str, kind: str, /, **content: Any) -> None:
        """Add an entry of this `kind` to an episode's sidecar in the store, after all the others.

        Raise an `UnknownEpisodeError` if the store has no such episode.
        """
        place = len(self.episode(episode_id).entries)
        self._add(episode_id, _Later(origin="store", place=place, entry=new_entry(kind, **content)))

    def upload_entries(self, stored: Stored, entries: list[Entry]) -> int:
        """Upload those of a rig's sidecar `entries` that `stored` lacks, and return how many."""
        new = [(n, entry) for n, entry in enumerate(entries) if entry not in stored.entries]
        for place, entry in new:
            self._add(stored.record.episode_id, _Later(origin="upload", place=place, entry=entry))
        return len(new)

    def copies(self, episode_id: str) -> list[str]:
        """Return the keys of the folders that hold an episode's bag, such as `episodes/ID/bag-1`.

        There is a later one only where an earlier one was damaged, and it holds only the files that
        were sent again.
        """
        folder = f"episodes/{episode_id}"
        return [f"{folder}/{name}" for name in self.names(folder) if name.startswith("bag-")]

    def has_sound_copy(
        self,
        episode_id: str,
        name: str,
        sha256: str,
        copy_to: Path | None = None,
        pace: Pace | None = None,
    ) -> bool:
        """Tell whether one of the copies of a bag's file reads back with that checksum.

        Each is read in full, the last first. With `copy_to` the bytes are also written to that
        file, and are sound only if the result is True. `pace` is called with each block's size, and
        may sleep.
        """
        for copy in reversed(self.copies(episode_id)):
            with contextlib.suppress(MissingObjectError):
                if self.sha256(f"{copy}/{name}", copy_to, pace) == sha256:
                    return True
        return False

    def publish(self, episode_id: str, **marker: Any) -> bool:
        """Write the `episode.json` that makes an episode appear, and announce it in the change log.

        The caller must have uploaded and verified its files. `marker` gives its `record`, `rig`,
        `files` and `entries`. Return False if another writer has published it already.
        """
        content = sealed(Marker(ingested=now(), **marker))
        return self._announced(episode_id, MARKER, f"episodes/{episode_id}/{MARKER}.json", content)

    def pages(self) -> list[str]:
        """List the names of the change log's pages, oldest first.

        Once a page has a successor, it gains nothing that matters.
        """
        return [name for name in self.names("log") if name.isdecimal()]

    def notices(self, page: str) -> list[tuple[str, str]]:
        """List a page of the change log as episode ids, each with the name of a stored object.

        The object may be yet to come.
        """
        parts = (name.partition("@") for name in self.names(f"log/{page}"))
        return [(episode_id, name) for episode_id, _, name in parts if name]

    def _add(self, episode_id: str, later: _Later) -> None:
        """Store a sidecar entry under its digest, and announce it in the store's change log."""
        name = digest(later.entry)
        key = f"episodes/{episode_id}/entries/{name}.json"
        self._announced(episode_id, name, key, sealed(later))

    def _announced(self, episode_id: str, name: str, key: str, content: bytes) -> bool:
        """Store an object and a notice of it in the log, and tell whether it was new.

        The notice goes first, so that no crash leaves an object that catalogs would miss. An object
        that is there already is kept. Raise a `DataError` if a new one reads back wrong.
        """
        notice = f"{episode_id}@{name}"
        turns_page = int(digest(notice), 16) % _NOTICES_A_PAGE == 0
        page, last = -1, self._last_page() + turns_page
        while page < last:  # Readers may be done with a page that was turned meanwhile.
            page = last
            self.put(f"log/{page:08d}/{notice}", b"\n")
            last = self._last_page()
        is_new = self.put(key, content)
        if is_new and self.read(key) != content:
            raise self._damaged(key)
        return is_new

    def _last_page(self) -> int:
        """Return the number of the newest page of the change log, or 0 if there is none."""
        return max(map(int, self.pages()), default=0)

    def _parsed(self, key: str, model: type[_M]) -> _M:
        """Read a JSON object of the store as this model, and refuse one whose digest is wrong."""
        try:
            content = dict(json.loads(self.read(key)))
            if content.pop("digest", None) == digest(content):
                return model.model_validate(content)
        except (ValueError, TypeError):
            pass
        raise self._damaged(key)

    def _damaged(self, key: str) -> DataError:
        """Make the error for an object of the store that cannot be parsed."""
        remedy = "If a newer rigsync wrote it, upgrade; otherwise delete it and ingest again."
        return DataError(f"{self.name}/{key} cannot be read", remedy)
