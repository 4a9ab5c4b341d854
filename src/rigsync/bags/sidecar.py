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
    """Return a sidecar entry: a dict of `version`, `time` (now), `kind` and the `content`."""
    return {"version": VERSION, "time": now(), "kind": kind, **content}


def append_entry(sidecar: Path, kind: str, **content: Any) -> None:
    """Append an entry of this kind, with the time, to a sidecar file as one JSON line, durably.

    The file is created if need be. An entry of kind `record` holds `changes` to the episode record.
    """
    write_entry(sidecar, new_entry(kind, **content))


def write_entry(sidecar: Path, entry: Entry) -> None:
    """Append an entry to a sidecar file as one JSON line, and sync it to the disk.

    This creates the file but not its folder, and waits for any other writer's lock. A last line
    that an earlier writer left unfinished is marked, so that readers skip it.
    """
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

    An absent file has none. Raise a `DataError` for any other line that is no entry of this format
    version.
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
    """Return `record` with the `changes` of each entry of kind `record` applied, in order.

    Raise a `DataError`, which names `origin`, if they do not give a valid record.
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
    """Return 16 hex digits of the SHA-256 of the arguments as JSON. The order of keys matters."""
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def cached_sha256(path: Path) -> str:
    """Return a file's SHA-256 in hex, and read the file only if it has changed since it was cached.

    The cache is on disk, so it lasts between runs. A change is known by the inode, size and times.
    """
    status = path.stat()
    state = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return _sha256_in_state(path.resolve(), state)


@functools.lru_cache(maxsize=4096)
def _sha256_in_state(path: Path, state: tuple[int, ...]) -> str:
    """Return a file's SHA-256 from the cache on disk, or compute and cache it.

    `state` is only a part of the cache's key, and must change whenever the file does.
    """
    name = f"checksums/{digest(str(path), state)}"
    if len(checksum := (read_cache(name) or b"").decode(errors="replace")) != 64:
        checksum = sha256_of(path)
        write_cache(name, checksum.encode())
    return checksum


def sha256_of(path: Path, size: int = sys.maxsize) -> str:
    """Return the SHA-256 of a file in hex, or that of its first `size` bytes."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(min(1 << 20, size - file.tell())):
            digest.update(block)
    return digest.hexdigest()
