"""Clear the shared memory that our killed nodes left behind, and no one else's.

Fast DDS gives each participant a segment NAME, and keeps NAME_el locked while it lives. It never
removes those of a process that died. Our nodes mark theirs with an empty file.
"""

from __future__ import annotations

import atexit
import contextlib
import fcntl
import re
from pathlib import Path

SHARED_MEMORY = Path("/dev/shm")
_MARK = "rigsync_"
_SEGMENT = re.compile(r"(fastdds|fastrtps)_[0-9a-f]+")


def locked_by(pid: int | str = "self") -> list[Path]:
    """The segments and ports that a process owns."""
    found = []
    for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
        with contextlib.suppress(OSError):
            lock = descriptor.readlink()
            if lock.parent == SHARED_MEMORY and lock.name.endswith("_el"):
                found.append(lock.with_name(lock.name.removesuffix("_el")))
    return found


def segments_of(pid: int | str = "self") -> list[Path]:
    return [path for path in locked_by(pid) if _SEGMENT.fullmatch(path.name)]


def mark_segments() -> None:
    """Call once ROS is up in this process."""
    for segment in segments_of():
        with contextlib.suppress(OSError):
            mark = segment.with_name(_MARK + segment.name)
            mark.touch()
            atexit.register(clear_stale_segments)


def clear_stale_segments() -> None:
    for mark in SHARED_MEMORY.glob(f"{_MARK}fast*"):
        name = mark.name.removeprefix(_MARK)
        lock = mark.with_name(f"{name}_el")
        # Also when the lock is held, or the files are another user's.
        with contextlib.suppress(OSError):
            with contextlib.suppress(FileNotFoundError), lock.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for path in mark.with_name(name), lock, mark:
                path.unlink(missing_ok=True)
