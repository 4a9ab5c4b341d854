"""The append-only file beside a bag, for everything that is learnt after the bag closed."""

from __future__ import annotations

import datetime
import fcntl
import functools
import hashlib
import json
import os
import sys
from pathlib import Path
from typing import Any

from rigsync.spec.errors import DataError
from rigsync.spec.home import read_cache, write_cache
from rigsync.spec.record import EpisodeRecord

SIDECAR_NAME = "sidecar.jsonl"
VERSION = 1

Entry = dict[str, Any]

# MCAP metadata records in our own bags; each holds one key, `text`. The last of a name wins.
RIG_METADATA = "rigsync.rig"
RECORD_METADATA = "rigsync.record"


def now() -> str:
    """Return the present time in UTC, as ISO 8601 text."""
    return datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="milliseconds")


def new_entry(kind: str, **content: Any) -> Entry:
    """Make a sidecar entry of this kind, with the format's version and the time."""
    return {"version": VERSION, "time": now(), "kind": kind, **content}


def append_entry(sidecar: Path, kind: str, **content: Any) -> None:
    """Add one line, durably. An entry of kind `record` holds `changes` to the episode record."""
    write_entry(sidecar, new_entry(kind, **content))


def write_entry(sidecar: Path, entry: Entry) -> None:
    """Add an entry as it is, durably."""
    line = json.dumps(entry) + "\n"
    with sidecar.open("ab+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        sidecar.stat()  # It fails if the bag was pruned during the wait.
        size = file.seek(0, os.SEEK_END)
        if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
            # A writer died mid-line. The mark tells readers that this is no later damage.
            line = "\0\n" + line
        file.write(line.encode())
        file.flush()
        os.fsync(file.fileno())


def read_entries(sidecar: Path) -> list[Entry]:
    """Return every entry of a sidecar that was written whole, oldest first.

    Raise a `DataError` for a line that is no known entry.
    """
    if not sidecar.is_file():
        return []
    lines = sidecar.read_bytes().split(b"\n")
    entries = []
    for number, line in enumerate(lines, 1):
        if not line.strip() or line.endswith(b"\0"):
            continue
        try:
            entry = json.loads(line)
            known = entry["version"] == VERSION and "kind" in entry
        except (ValueError, KeyError, TypeError):
            if number == len(lines):
                break
            known = False
        if not known:
            remedy = "If a newer rigsync wrote it, upgrade; otherwise restore the file."
            raise DataError(f"{sidecar}, line {number}, is no sidecar entry", remedy)
        entries.append(entry)
    return entries


def apply_changes(record: EpisodeRecord, entries: list[Entry], origin: object) -> EpisodeRecord:
    """Return `record` with the changes that a sidecar's entries make to it.

    Raise a `DataError` if the result is not a valid record.
    """
    for entry in entries:
        if entry["kind"] == "record":
            try:
                record = record.changed(**entry["changes"])
            except (ValueError, KeyError, TypeError):
                cause = f"{origin} changes the record in a way that is not valid"
                raise DataError(cause, "If a newer rigsync wrote it, upgrade.") from None
    return record


def digest(*content: object) -> str:
    """Return a short name for JSON content."""
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def cached_sha256(path: Path) -> str:
    """Return a file's checksum, and read the file only if it has changed since the last call."""
    status = path.stat()
    state = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return _sha256_in_state(path.resolve(), state)


@functools.lru_cache(maxsize=4096)
def _sha256_in_state(path: Path, state: tuple[int, ...]) -> str:
    """Return a file's checksum from the cache, or compute and cache it."""
    name = f"checksums/{digest(str(path), state)}"
    if len(checksum := (read_cache(name) or b"").decode(errors="replace")) != 64:
        checksum = sha256_of(path)
        write_cache(name, checksum.encode())
    return checksum


def sha256_of(path: Path, size: int = sys.maxsize) -> str:
    """Return the checksum that records hold for a file; or that of its first `size` bytes."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(min(1 << 20, size - file.tell())):
            digest.update(block)
    return digest.hexdigest()
