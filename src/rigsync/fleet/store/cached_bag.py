"""A store's bags as a reviewer opens them: fetched once, and kept in a cache of bounded size."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import time
from pathlib import Path

from rigsync.fleet.store.stored_bag import StoredBag

CACHE_BYTES = 20 * 10**9
_IN_USE_S = 600.0


class CachedBag(StoredBag):
    """Its `scratch` is one of the folders of a cache, which all servers on this host share."""

    @property
    def files(self) -> list[Path]:
        """Fetch the episode's files into the cache if needed, and return their paths.

        Fetching a new episode may evict the ones that were used longest ago.
        """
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
        """Delete cached bags until the cache is small enough, those opened longest ago first.

        A bag that was opened in the last ten minutes stays, even if the cache is then too large.
        """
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
    """Add up the bytes of the files that lie directly in a folder."""
    return sum(entry.stat().st_size for entry in os.scandir(folder))
