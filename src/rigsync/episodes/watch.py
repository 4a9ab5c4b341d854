"""Notice the bags under a folder that have been finished, or relabelled since."""

from __future__ import annotations

import time
from pathlib import Path

from rigsync.bags.sidecar import SIDECAR_NAME

# A long look is followed by a long rest, so that a full disk costs no more than this share.
_MAX_BUSY_SHARE = 0.05


class BagWatch:
    """The recorder writes a bag's sidecar last, and every later change makes it grow."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._done: dict[Path, int] = {}
        self._seen: dict[Path, int] = {}
        self._next_look_s = 0.0

    def changed(self) -> list[Path]:
        """Return the sorted bag folders whose sidecar is new or has another size since `mark_done`.

        To limit the load, a call that comes too soon after the last search returns an empty list,
        whatever has changed.
        """
        if time.monotonic() < self._next_look_s:
            return []
        started_s = time.thread_time()
        self._seen = {}
        for sidecar in self._folder.rglob(SIDECAR_NAME):
            try:
                self._seen[sidecar.parent] = sidecar.stat().st_size
            except FileNotFoundError:
                continue
        self._next_look_s = time.monotonic() + (time.thread_time() - started_s) / _MAX_BUSY_SHARE
        return sorted(bag for bag, size in self._seen.items() if size != self._done.get(bag, 0))

    def mark_done(self) -> None:
        """Remember the bags last seen as handled, so that only later changes count."""
        self._done = self._seen
