"""A store's episodes, for review. Bags are fetched when they are opened."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shutil
import sqlite3
import threading
import time
from pathlib import Path
from typing import Any

from rigsync.bags.bag import Bag
from rigsync.fleet.store.catalog import Catalog, cache_folder
from rigsync.fleet.store.stored_bag import StoredBag
from rigsync.review.library import Library, Listing
from rigsync.spec.errors import StoreError
from rigsync.spec.options import Options
from rigsync.spec.refusal import ExclusionReason
from rigsync.spec.vocabulary import Standing

CACHE_BYTES = 20 * 10**9
_REFRESH_S = 2.0
_AWAY_S = 30.0
_IN_USE_S = 600.0
# The columns that a `Listing` takes as they are.
_AS_LISTED = ["episode_id", "refusal", "name", "instruction", "operator_id", "rig_id", "site_id"]
_AS_LISTED += ["start_ns", "duration_s", "outcome"]


class StoreLibrary(Library):
    """Any number of them may serve one store at once."""

    def __init__(self, catalog: Catalog, reading: Options) -> None:
        self.catalog, self._store, self.reading = catalog, catalog.store, reading
        self._bags = cache_folder(self._store) / "bags"
        self._summaries: dict[str, Listing] = {}
        self._revision, self._next_refresh_s = 0, 0.0
        self._refreshing = threading.Lock()

    def summaries(self) -> list[Listing]:
        if time.monotonic() >= self._next_refresh_s:
            is_first = not self._next_refresh_s
            # While one thread asks the store, the others get what is known.
            if self._refreshing.acquire(blocking=is_first):
                try:
                    self._refresh()
                finally:
                    self._refreshing.release()
        return list(self._summaries.values())

    def bag(self, episode_id: str) -> Bag:
        bag = _CachedBag(self._store, episode_id, program=self.catalog.program)
        bag.require_stored()  # An id that is unknown must name no folder.
        bag.scratch = self._bags / episode_id
        return bag

    def append(self, episode_id: str, kind: str, /, **content: Any) -> None:
        self._store.append(episode_id, kind, **content)
        with self._refreshing:
            self._refresh()

    def _refresh(self) -> None:
        try:
            self.catalog.refresh()
        except StoreError as error:
            if not self._next_refresh_s:
                raise
            self._next_refresh_s = time.monotonic() + _AWAY_S  # The list stays as it was.
            self.trouble = str(error)
            return
        self.trouble = ""
        changed = self.catalog.query("SELECT * FROM episodes WHERE revision > ?", [self._revision])
        self._revision = max((row["revision"] for row in changed), default=self._revision)
        fresh = {name: Listing(name, problem=why) for name, why in self.catalog.problems().items()}
        fresh |= {row["episode_id"]: _summary(row) for row in changed}
        if fresh:
            self._summaries = self._summaries | fresh
        self._next_refresh_s = time.monotonic() + _REFRESH_S


class _CachedBag(StoredBag):
    """Its `scratch` is one of the folders of a cache, which all servers on this host share."""

    @property
    def files(self) -> list[Path]:
        self.scratch.mkdir(parents=True, exist_ok=True)
        with (self.scratch / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            is_new = not any(self.scratch.glob("[!.]*"))
            files = super().files
            os.utime(self.scratch, (time.time(),) * 2)
        if is_new:
            self._evict()
        return files

    def _evict(self) -> None:
        """Delete cached bags until the cache is small enough, those opened longest ago first."""
        bags = []
        for folder in self.scratch.parent.iterdir():
            with contextlib.suppress(FileNotFoundError):
                bags.append((folder.stat().st_mtime, _size(folder), folder))
        total = sum(size for _, size, _ in bags)
        for opened_s, size, folder in sorted(bags):
            if total > CACHE_BYTES and time.time() - opened_s > _IN_USE_S:
                shutil.rmtree(folder, ignore_errors=True)
                total -= size


def _size(folder: Path) -> int:
    return sum(entry.stat().st_size for entry in os.scandir(folder))


def _summary(row: sqlite3.Row) -> Listing:
    return Listing(
        **{name: row[name] for name in _AS_LISTED},
        standing=row["standing"] and Standing(row["standing"]),
        why=row["verdict_why"],
        reviewers=tuple(json.loads(row["reviewers"])),
        is_due=bool(row["is_due"]),
        left_out=row["left_out"] or "",
        is_unfit=ExclusionReason.UNFIT in json.loads(row["bars"]),
        date=row["day"],
        tags=tuple(json.loads(row["tags"])),
        discarded=bool(row["discarded"]),
    )
