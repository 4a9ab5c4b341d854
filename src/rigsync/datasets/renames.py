"""Carry out the renames that a journal lists: python renames.py STAGING_FOLDER

It imports only the standard library, so that it can run as a process of its own at little cost.
"""

from __future__ import annotations

import fcntl
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Files leave in the first phase and arrive in the second. No path does both within a phase, so a
# rename whose source is gone has been done, and a phase can be run again from its start.
PHASES = ("withdraw", "publish")


def carry_out(staging: Path) -> None:
    """Do what is left of the change whose journal lies in a dataset's staging folder, if any."""
    if not staging.is_dir():
        return
    with _opened(staging) as descriptor:
        # The process that a killed conversion started may still be at work.
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        try:
            for phase, following in zip(PHASES, (*PHASES[1:], "done"), strict=True):
                if (journal := journal_path(staging, phase)).exists():
                    flush([staging])
                    _rename(staging, json.loads(journal.read_text())[phase])
                    journal.replace(journal_path(staging, following))
        finally:  # Closing would not unlock while a forked process still holds the descriptor.
            fcntl.flock(descriptor, fcntl.LOCK_UN)


def journal_path(staging: Path, phase: str) -> Path:
    """Return the path of the journal that says a change is in this phase."""
    return staging / f"{phase}.json"


def flush(paths: Iterable[Path]) -> None:
    """Make whichever of these files and folders exist durable."""
    for path in paths:
        with suppress(FileNotFoundError), _opened(path) as descriptor:
            os.fsync(descriptor)


def _rename(staging: Path, moves: list[list[str]]) -> None:
    """Make these moves within the dataset durably, and delete the folders that they empty."""
    root = staging.parent
    for source, target in moves:
        if (root / source).exists():
            (root / target).parent.mkdir(parents=True, exist_ok=True)
            (root / source).replace(root / target)
    parents = {Path(path).parent for move in moves for path in move}
    folders = parents.union(*(parent.parents for parent in parents))
    flush(root / folder for folder in folders)
    for folder in sorted(folders, reverse=True):
        if folder.parts and folder.parts[0] != staging.name:
            with suppress(OSError):
                (root / folder).rmdir()  # Succeeds only where the change has emptied it.


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    """Give a descriptor of a file or a folder for this block."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


if __name__ == "__main__":
    carry_out(Path(sys.argv[1]))
