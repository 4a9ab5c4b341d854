"""Where the episodes under review come from, and the folder of bags as one such place."""

from __future__ import annotations

import contextlib
import threading
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rigsync.bags.bag import Bag
from rigsync.bags.discovery import bag_files
from rigsync.bags.opening import find_episodes, is_virtual, open_bag
from rigsync.bags.sidecar import SIDECAR_NAME, Entry, digest, new_entry
from rigsync.bags.tables.episode import DatasetEpisode
from rigsync.episodes.demonstrations import Demonstration, planned_demonstrations
from rigsync.episodes.drafting.sharing import share_drafts
from rigsync.quality.gate import USABLE, refusals
from rigsync.quality.inspection import trail_of
from rigsync.quality.programs import program_over, program_places
from rigsync.quality.trail import golden_in, verdicts_in
from rigsync.spec.errors import DataError, RigsyncError, UnknownEpisodeError, UsageError
from rigsync.spec.options import Options
from rigsync.spec.program import Program
from rigsync.spec.refusal import ExclusionReason
from rigsync.spec.vocabulary import UNKNOWN, Standing

# A long look at the folder is followed by a long rest.
_MAX_BUSY_SHARE = 0.1
_MAX_REST_S = 30.0


@dataclass(frozen=True)
class Listing:
    """One row of the list. It is flat, so that a catalog can give it without opening a bag.

    `is_due` says that the present rules have yet to judge it. `left_out` is the first reason
    against it, and `refusal` says that in words. `problem` says why it cannot be opened at all.
    `is_unfit` says that it was accepted but cannot be converted. A foreign bag has a `name`.
    """

    episode_id: str
    standing: Standing | None = None
    why: str = ""
    reviewers: tuple[str, ...] = ()
    is_due: bool = False
    left_out: str = ""
    refusal: str = ""
    problem: str = ""
    is_unfit: bool = False
    name: str = ""
    instruction: str = UNKNOWN
    operator_id: str = UNKNOWN
    rig_id: str = UNKNOWN
    site_id: str = UNKNOWN
    date: str = UNKNOWN
    start_ns: int | None = None
    duration_s: float | None = None
    outcome: str = UNKNOWN
    tags: tuple[str, ...] = ()
    discarded: bool = False

    @classmethod
    def of(
        cls, demonstration: Demonstration, entries: list[Entry], program: Program | None
    ) -> Listing:
        record, trail = demonstration.record, trail_of(demonstration, entries)
        verdict, against = trail.verdict, refusals(record, trail, program, USABLE)
        people = [v.name for v in verdicts_in(entries, record.episode_id) if v.by == "person"]
        bag = demonstration.bag
        name = next(iter(bag.checksums), "") if bag.known_id else bag.path.resolve().name
        return cls(
            record.episode_id,
            standing=verdict.standing if verdict else None,
            why=verdict.why if verdict else "",
            reviewers=tuple(dict.fromkeys([*people, *golden_in(entries, record.episode_id)])),
            is_due=trail.is_due and not (trail.person and trail.person.standing == "excluded"),
            left_out=against[0].reason.value if against else "",
            refusal=str(against[0]) if against else "",
            is_unfit=any(refusal.reason is ExclusionReason.UNFIT for refusal in against),
            name=name if bag.is_foreign else "",
            instruction=record.instruction,
            operator_id=record.operator_id,
            rig_id=record.rig_id,
            site_id=record.site_id,
            date=record.date,
            start_ns=record.start_ns,
            outcome=record.outcome.value,
            tags=tuple(tag.value for tag in record.tags),
            discarded=record.discarded,
        )


def length_s(demonstration: Demonstration) -> float | None:
    """Before any trim. A foreign bag outside a store has to be read for it."""
    record = demonstration.record
    if record.start_ns and record.stop_ns:
        return (record.stop_ns - record.start_ns) / 1e9
    with contextlib.suppress(DataError, UsageError):
        if isinstance(demonstration.bag, DatasetEpisode):
            stamps_ns = demonstration.bag.stamps_ns
            return float(stamps_ns[-1] - stamps_ns[0]) / 1e9 + 1 / demonstration.bag.roles.rate_hz
        if not demonstration.bag.recorded:
            return (demonstration.whole.span_ns[1] - demonstration.whole.span_ns[0]) / 1e9
    return None


class Library(ABC):
    """Episodes by id. Any thread may call. An id that is not listed is an UnknownEpisodeError."""

    reading: Options
    trouble = ""  # why the list may be out of date

    @abstractmethod
    def summaries(self) -> list[Listing]:
        """Every episode, in any order. What `append` added shows at once."""

    @abstractmethod
    def bag(self, episode_id: str) -> Bag:
        """Return an episode's bag as it is now."""

    def append(self, episode_id: str, kind: str, /, **content: Any) -> None:
        """Add an entry to an episode's sidecar.

        A verdict's `content` has an `episode_id` too, which is why the first is positional.
        """
        self.bag(episode_id).append(kind, **content)

    def open(self, episode_id: str) -> Demonstration:
        """Return an episode with every correction so far. No message is read yet."""
        return planned_demonstrations(self.bag(episode_id), self.reading)[0]


@dataclass(frozen=True)
class _Shelved:
    """What is known of a bag, for as long as its files and the `watched` ones look as they did."""

    summary: Listing
    files: object = None
    checksums: dict[str, str] | None = None
    watched: tuple[Path, ...] = ()
    states: object = None


class FolderLibrary(Library):
    """The bags under a folder, one episode each. Bags that come later are noticed."""

    def __init__(self, folder: Path, reading: Options, sidecars: Path | None = None) -> None:
        self._folder, self.reading, self._sidecars = folder, reading, sidecars
        self._shelf: dict[Path, _Shelved] = {}
        self._paths: dict[str, Path] = {}
        # What the rules said of bags that have nowhere to store it.
        self._unsaved: dict[Path, list[Entry]] = {}
        self._drafts: dict[Path, str] = {}
        self._looking, self._shelving = threading.Lock(), threading.Lock()
        self._next_look_s = 0.0

    def summaries(self) -> list[Listing]:
        # While one thread looks through the folder, the others get what is known.
        if self._looking.acquire(blocking=not self._next_look_s):
            try:
                if (started_s := time.monotonic()) >= self._next_look_s:
                    self._look()
                    rest_s = (time.monotonic() - started_s) / _MAX_BUSY_SHARE
                    self._next_look_s = time.monotonic() + min(rest_s, _MAX_REST_S)
            finally:
                self._looking.release()
        with self._shelving:
            return [self._listed(path, shelved.summary) for path, shelved in self._shelf.items()]

    def bag(self, episode_id: str) -> Bag:
        return self._bag(self._find(episode_id))

    def append(self, episode_id: str, kind: str, /, **content: Any) -> None:
        bag = self.bag(episode_id)
        try:
            bag.append(kind, **content)
        except RigsyncError:
            if content.get("by") != "rule":
                raise
            bag.unsaved.append(new_entry(kind, **content))
        self._shelve(bag.path, again=True)

    def _find(self, episode_id: str) -> Path:
        if episode_id not in self._paths:
            self.summaries()
        path = self._paths.get(episode_id)
        if path is None or not (path.exists() or is_virtual(path)):
            raise UnknownEpisodeError(f"There is no episode '{episode_id}'")
        shelved = self._shelve(path)
        if problem := shelved.summary.problem:
            raise DataError(problem, "It cannot be reviewed until then.")
        if shelved.summary.episode_id != episode_id:
            raise UnknownEpisodeError(f"The bag of '{episode_id}' has changed")
        return path

    def _listed(self, path: Path, summary: Listing) -> Listing:
        if (first := self._paths.setdefault(summary.episode_id, path)) == path:
            return summary
        problem = f"{path} is a copy of {first}. Keep only one of them here."
        return replace(summary, episode_id=_id_by_place(path), problem=problem, is_due=False)

    def _look(self) -> None:
        paths: list[Path] = []
        with contextlib.suppress(UsageError):  # The first episode may be yet to come.
            paths = find_episodes([self._folder])
        self._draft([path for path in paths if path not in self._shelf])
        for path in paths:
            self._shelve(path)
        with self._shelving:
            shelf = self._shelf = {path: self._shelf[path] for path in paths}
            self._paths = {
                shelved.summary.episode_id: path for path, shelved in reversed(shelf.items())
            }

    def _draft(self, paths: list[Path]) -> None:
        bags = []
        for path in () if self.reading.rig_file else paths:
            with contextlib.suppress(RigsyncError, OSError):
                bags.append(self._bag(path))
        share_drafts(bags)
        self._drafts |= {bag.path: bag.draft for bag in bags if bag.draft}

    def _shelve(self, path: Path, again: bool = False) -> _Shelved:
        while True:
            known = self._shelf.get(path)
            states = known and (known.files, known.states)
            if known and not again and states == (_files(path), [*map(_state, known.watched)]):
                return known
            fresh = self._read(path)
            with self._shelving:
                # Otherwise another thread has read it meanwhile, and either may be the newer.
                if self._shelf.get(path) is known:
                    self._shelf[path] = fresh
                    return fresh

    def _bag(self, path: Path) -> Bag:
        bag, known = open_bag(path, self._sidecars), self._shelf.get(path)
        # Links to bags are followed, but a linked sidecar would have us write to any file at all.
        if (sidecar := (path if path.is_dir() else path.parent) / SIDECAR_NAME).is_symlink():
            raise DataError(f"{sidecar} is a link that leads outside its bag", "Copy it there.")
        bag.unsaved, bag.draft = self._unsaved.setdefault(path, []), self._drafts.get(path)
        if known and known.checksums and known.files == _files(path):
            bag.checksums = known.checksums  # A foreign bag's id costs a pass over all its bytes.
        return bag

    def _read(self, path: Path) -> _Shelved:
        files, checksums, watched, states = _files(path), None, list[Path](), list[object]()
        try:
            bag = self._bag(path)
            watched += bag.sidecars
            states += map(_state, watched)
            checksums = None if bag.record else bag.checksums
            demonstration = planned_demonstrations(bag, self.reading)[0]
            watched += (places := program_places(demonstration))
            states += map(_state, places)
            summary = Listing.of(demonstration, bag.entries, program_over(demonstration))
            known = self._shelf.get(path)
            duration_s = known.summary.duration_s if known and known.files == files else None
            summary = replace(summary, duration_s=duration_s or length_s(demonstration))
            if bag.record and not bag.record.checksums:  # A verdict would pass it off as whole.
                summary = replace(summary, problem=f"{path}: {summary.refusal}", is_due=False)
        except (RigsyncError, OSError) as error:
            summary = Listing(_id_by_place(path), problem=str(error))
        return _Shelved(summary, files, checksums, tuple(watched), states)


def _id_by_place(path: Path) -> str:
    return f"unreadable-{digest(str(path))}"


def _files(path: Path) -> object:
    try:
        return [_state(file) for file in (bag_files(path) if path.is_dir() else [path])]
    except OSError:
        return None


def _state(file: Path) -> object:
    try:
        return file.name, file.is_symlink(), (status := file.stat()).st_size, status.st_mtime_ns
    except OSError:
        return None
