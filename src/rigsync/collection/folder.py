"""Bags and datasets outside a store, as a collection."""

from __future__ import annotations

import contextlib
import copy
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rigsync.bags.bag import Bag
from rigsync.bags.containers.compression import scratch_folder
from rigsync.bags.discovery import bag_files
from rigsync.bags.opening import find_episodes, is_virtual, open_bag, state_of_take
from rigsync.bags.sidecar import SIDECAR_NAME, new_entry
from rigsync.collection.collection import Collection, create_tables, forget, insert
from rigsync.collection.rows import length_s, rows_of
from rigsync.collection.tables import Row
from rigsync.episodes.demonstrations import Demonstration
from rigsync.episodes.drafting.sharing import share_drafts
from rigsync.episodes.executors import Executor
from rigsync.episodes.parts import Part, as_entry_on_part, find_parts
from rigsync.episodes.recording import Recording
from rigsync.pipeline.compare import compare
from rigsync.pipeline.load import load
from rigsync.pipeline.measure import measure
from rigsync.pipeline.plan import Source
from rigsync.pipeline.recipe import recipe_in
from rigsync.quality.collection.comparison import MIN_EPISODES
from rigsync.quality.collection.ranking import Rank
from rigsync.quality.programs import program_over, program_places
from rigsync.spec.errors import (
    DataError,
    RigsyncError,
    StoreError,
    UnknownEpisodeError,
    UsageError,
)
from rigsync.spec.options import Options


@dataclass
class _Content:
    """What takes a pass over a bag's messages to know. It holds while its `files` look the same."""

    files: object
    parts: list[Part] | None = None
    lengths_s: dict[str, float | None] = field(default_factory=dict)  # by episode

    def find_parts(self, whole: Recording, topic: str) -> list[Part]:
        """Return the parts into which the markers on `topic`, or for "idle" rests, cut a bag.

        They are found at the first call, and later calls return the same whatever their arguments.
        """
        if self.parts is None:
            self.parts = find_parts(whole, topic)
        return self.parts


@dataclass
class _Reading:
    """What was read of a bag. It holds while its content and the `watched` files look the same."""

    content: _Content
    watched: dict[Path, object] = field(default_factory=dict)
    bag_id: str | None = None
    episodes: dict[str, dict[str, list[Row]]] = field(default_factory=dict)  # rows, by id and table
    problem: str = ""


class FolderCollection(Collection):
    """The given bags, and those under a `watched` folder, where bags may come and go.

    Call `refresh` first. If the options cut the bags, each part is an episode. A bag that cannot be
    read, or is a copy of another, is among the `problems`, under its path.
    """

    def __init__(
        self, name: str, options: Options, bags: Sequence[Bag] = (), watched: Path | None = None
    ) -> None:
        """Create empty tables, in a temporary folder, for these bags and those under `watched`.

        No bag is read until `refresh`.
        """
        super().__init__(name, scratch_folder(self) / "index.sqlite", options)
        self._given = {bag.path: bag for bag in bags}
        self._watched = watched
        self._handles: dict[Path, Bag] = {}  # Only copies of these are read, so none goes stale.
        self._readings: dict[Path, _Reading] = {}
        self._paths: dict[str, Path] = {}  # by episode
        self._ranks: dict[str, Rank] = {}
        self._revision = 0
        self._writing = threading.Lock()
        with self.connect() as db:
            create_tables(db)

    @classmethod
    def watching(cls, folder: Path, options: Options) -> FolderCollection:
        """Return the collection of whatever a folder holds, now or later. Nothing is read yet."""
        return cls(str(folder), options, watched=folder)

    def refresh(self) -> FolderCollection:
        """Index the bags that are new or changed, drop those that have gone, and return itself.

        A bag that cannot be read goes into `problems`, and an empty watched folder is no error.
        """
        paths = list(self._given)
        if self._watched:
            with contextlib.suppress(UsageError):  # The first episode may be yet to come.
                paths += find_episodes([self._watched])
        new = {path: self._new_handle(path) for path in paths if path not in self._handles}
        if not self.options.rig:
            share_drafts(list(new.values()))
        self._handles = self._handles | new
        for path in self._readings.keys() - set(paths):
            self._store(path, None, self._readings[path])
        for path in paths:
            self._update(path)
        return self

    def bag(self, episode_id: str) -> Bag:
        """Return a fresh handle of the bag that holds an episode. The parts of a cut bag share it.

        Raise an `UnknownEpisodeError` for an unknown id, and a `DataError` if the bag is
        unreadable.
        """
        return self._copy_of(self._find(episode_id))

    def open(self, episode_id: str) -> Demonstration:
        """Open an episode, which may be one part of a cut bag, with every correction so far.

        Raise an `UnknownEpisodeError` for an unknown id, and a `DataError` if the bag is
        unreadable.
        """
        path = self._find(episode_id)
        episodes = load(self._copy_of(path), self.options, self._readings[path].content.find_parts)
        return next(episode for episode in episodes if episode.record.episode_id == episode_id)

    def append(self, episode_id: str, kind: str, /, **content: Any) -> None:
        """Add an entry to an episode's sidecar, and update its rows at once.

        If the sidecar cannot be written, an entry made by the checks is kept in memory for as long
        as this collection lasts. For any other entry, the error is raised.
        """
        demonstration = self.open(episode_id)
        bag = demonstration.bag
        if demonstration.part_number:
            kind, content = as_entry_on_part(kind, content, episode_id, demonstration.bounds)
        try:
            bag.append(kind, **content)
        except RigsyncError:
            if content.get("by") != "rule":
                raise
            bag.unsaved.append(new_entry(kind, **content))  # It lasts as long as this collection.
        self._update(bag.path, is_stale=True)

    def rank(self, executor: Executor = map) -> None:
        """Compare the episodes with each other, and fill in `rank`, where 1 is the worst.

        Latencies are measured first. They, and findings that hold an episode for review, go into
        the sidecars unless this is a dry run. Raise a `UsageError` if the episodes are too few.
        """
        paths = dict.fromkeys(self._paths.copy().values())
        sources = [Source(self._copy_of(path), self.options) for path in paths]
        measure(sources, executor)
        self._ranks = compare(sources, executor).ranks
        for path in paths:
            self._update(path, is_stale=True)
        if not self._ranks:
            cause = f"Ranking needs {MIN_EPISODES} episodes of one rig, and {self.name} has fewer"
            raise UsageError(cause, "Leave the rank out, or give more episodes.")

    def matching_paths(self, where: Sequence[str], also: Iterable[str] = ()) -> set[Path]:
        """Return the paths of the bags that match every filter, or whose id is in `also`.

        Copies are included, since only one of them may have the sidecar that holds a rejection.
        """
        wanted = {*self.ids(where), *also}
        return {path for path, reading in self._readings.items() if reading.bag_id in wanted}

    def _new_handle(self, path: Path) -> Bag:
        """Return a handle for a bag, of which no other job has a share."""
        if path not in self._given:
            return open_bag(path, self.options.sidecars)
        handle = copy.copy(self._given[path])  # The job that follows may have a draft of its own.
        handle.unsaved = list(handle.unsaved)
        return handle

    def _copy_of(self, path: Path) -> Bag:
        """Return a fresh handle of a bag, and refuse one whose sidecar is a link."""
        # Links to bags are followed, but a linked sidecar would have us write to any file at all.
        if (sidecar := (path if path.is_dir() else path.parent) / SIDECAR_NAME).is_symlink():
            raise DataError(f"{sidecar} is a link that leads outside its bag", "Copy it there.")
        return copy.copy(self._handles[path])

    def _find(self, episode_id: str) -> Path:
        """Return the path of an episode's bag, and make sure that it still holds that episode.

        The collection is refreshed if the id is new and a refresh is due. Raise an
        `UnknownEpisodeError` if the episode is unknown or its bag has changed, and a `DataError` if
        the bag is unreadable.
        """
        if episode_id not in self._paths:
            self.listings()
        path = self._paths.get(episode_id)
        if path is None or not (path.exists() or is_virtual(path) or path in self._given):
            raise UnknownEpisodeError(f"There is no episode '{episode_id}'")
        reading = self._update(path)
        if reading.problem:
            raise DataError(reading.problem, "It cannot be reviewed until then.")
        if episode_id not in reading.episodes:
            raise UnknownEpisodeError(f"The bag of '{episode_id}' has changed")
        return path

    def _update(self, path: Path, is_stale: bool = False) -> _Reading:
        """Return what is known of a bag, after reading it into the tables again if it has changed.

        With `is_stale` it is read again in any case. A bag that cannot be read gets a `problem`.
        """
        while True:
            known, files = self._readings.get(path), _state_of_bag(path)
            content = known.content if known and known.content.files == files else _Content(files)
            if known and content is known.content and not is_stale and self._is_current(known):
                return known
            if (
                known
                and files
                and content is not known.content
                and self._handles[path].is_of_videos
            ):
                self._handles[path] = self._new_handle(path)  # It may have gained a camera.
            reading = self._read(path, content)
            if self._store(path, reading, known):
                return reading

    def _is_current(self, reading: _Reading) -> bool:
        """Tell whether a bag's sidecars and program files are as they were when it was read.

        It is also false once the bag is a copy whose original has gone.
        """
        # A copy takes the place of its original once that has gone.
        is_orphan = any(episode_id not in self._paths for episode_id in reading.episodes)
        return not is_orphan and all(_state(f) == state for f, state in reading.watched.items())

    def _read(self, path: Path, content: _Content) -> _Reading:
        """Return a bag's rows by episode and table, or else the `problem` that prevents reading it.

        The tables are not changed. Only a `StoreError` is raised.
        """
        reading = _Reading(content)
        try:
            with self._copy_of(path).opened() as bag:
                reading.watched = {sidecar: _state(sidecar) for sidecar in bag.sidecars}
                reading.bag_id = bag.id
                demonstrations = load(bag, self.options, content.find_parts)
                reading.watched |= {f: _state(f) for f in program_places(demonstrations[0])}
                size_bytes = sum(file.stat().st_size for file in bag.files) // len(demonstrations)
                reading.episodes = {
                    episode.record.episode_id: self._rows(episode, content, size_bytes)
                    for episode in demonstrations
                }
        except StoreError:
            raise
        except (RigsyncError, OSError) as error:
            reading.problem = str(error)
        return reading

    def _rows(
        self, demonstration: Demonstration, content: _Content, size_bytes: int
    ) -> dict[str, list[Row]]:
        """Return an episode's rows by table, with its size and its rank.

        `content` caches its length. If its program file has a higher version than the collection's,
        it becomes the collection's.
        """
        episode_id, program = demonstration.record.episode_id, program_over(demonstration)
        if program and program.version > (self.program.version if self.program else 0):
            self.program = program
        if episode_id not in content.lengths_s:
            content.lengths_s[episode_id] = length_s(demonstration)
        tables = rows_of(demonstration, program, content.lengths_s[episode_id])
        tables["episodes"][0]["size_bytes"] = size_bytes
        if self._watched and self._watched in (folder := demonstration.bag.path.parent).parents:
            tables["episodes"][0]["folder"] = str(folder.relative_to(self._watched))
        if rank := self._ranks.get(episode_id):
            tables["episodes"][0] |= {"rank": rank.place, "rank_reasons": "; ".join(rank.reasons)}
        return tables

    def _store(self, path: Path, reading: _Reading | None, known: _Reading | None) -> bool:
        """Replace a bag's rows in the tables by those of `reading`, or delete them if that is None.

        Return False, and change nothing, if another thread has replaced `known` meanwhile. A bag
        whose episodes another path already has is listed among the problems, as a copy.
        """
        with self._writing, self.connect() as db:
            if self._readings.get(path) is not known:
                return False
            forget(db, str(path))
            episodes = reading.episodes if reading else {}
            for episode_id in known.episodes if known else ():
                if self._paths.get(episode_id) == path:
                    forget(db, episode_id)
                    if episode_id not in episodes:
                        del self._paths[episode_id]
            self._revision += 1
            problem = reading.problem if reading else ""
            for episode_id, tables in episodes.items():
                if (original := self._paths.setdefault(episode_id, path)) == path:
                    insert(db, tables, {"episode_id": episode_id, "revision": self._revision})
                else:
                    problem = f"{path} is a copy of {original}. Keep only one of them."
            if problem:
                db.execute("INSERT INTO problems VALUES (?, ?)", [str(path), problem])
            db.commit()
            if reading:
                self._readings[path] = reading
            else:
                del self._readings[path]
        return True


def as_remembered(bags: list[Bag], dataset: Path, options: Options) -> list[Bag]:
    """Select the bags that a dataset holds, or that match the `--where` filter that it remembers.

    If there is no dataset, or it remembers no filter, all of the bags are returned.
    """
    manifest, recipe = recipe_in(dataset)
    if not (manifest and (where := recipe.selection.where)):
        return bags
    collection = FolderCollection(str(dataset), options, bags).refresh()
    collection.rank_if_asked(where)
    paths = collection.matching_paths(where, (entry.source for entry in manifest.episodes))
    return [bag for bag in bags if bag.path in paths]


def _state_of_bag(path: Path) -> object:
    """Return a value that changes whenever a bag's data files do, or None if it has none."""
    if not path.is_dir():
        return state_of_take(path) or _state(path)
    try:
        return list(map(_state, bag_files(path))) or state_of_take(path)
    except OSError:
        return None


def _state(file: Path) -> object:
    """Return a file's name, link flag, size and modification time, or None if it is absent."""
    try:
        status = file.stat()
    except OSError:
        return None
    return file.name, file.is_symlink(), status.st_size, status.st_mtime_ns
