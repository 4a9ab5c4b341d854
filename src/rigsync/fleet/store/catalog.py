"""A store's episodes in a SQLite file on this host. It is a cache: deleting it loses nothing."""

from __future__ import annotations

import datetime
import fcntl
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rigsync import __version__
from rigsync.bags.sidecar import digest
from rigsync.collection.collection import Collection, create_tables, forget, insert
from rigsync.collection.tables import TABLES, Row
from rigsync.fleet.store.programs import program_versions, stored_program
from rigsync.fleet.store.store import Store, Stored
from rigsync.spec.checks import rules_in_use
from rigsync.spec.errors import DataError, UnknownEpisodeError, UsageError
from rigsync.spec.home import cache
from rigsync.spec.options import Options
from rigsync.spec.record import EpisodeRecord

if TYPE_CHECKING:
    from rigsync.episodes.executors import Executor
    from rigsync.fleet.store.stored_bag import StoredBag

_BATCH = 1000
_READERS = 16
_OF_PROGRAM = ("flags", "bars", "left_out", "refusal", "fate")
# No entry can be taken back, so one rig's bad one must not stop everybody's catalog.
_SENSELESS = (ValueError, TypeError, LookupError, AttributeError, OverflowError)
# A notice is done once the object that it announces has been read.
_BOOKKEEPING = """
CREATE TABLE IF NOT EXISTS state (key TEXT PRIMARY KEY, value);
CREATE TABLE IF NOT EXISTS notices (
    episode_id TEXT, name TEXT, page INTEGER, done INTEGER, PRIMARY KEY (episode_id, name));
CREATE INDEX IF NOT EXISTS seat_and_day ON episodes (episode_id, site_id, rig_id, day);
"""
_SESSIONS = """
SELECT episode_id, json_array(site_id, day, session_id, rig_id)
FROM episodes ORDER BY start_ns, episode_id
"""


def cache_folder(store: Store) -> Path:
    """Return the folder in the user's cache that belongs to this store.

    The folder is not created. Raise a `UsageError` if this is no rigsync store.
    """
    return cache() / digest(store.name, store.id)


class Catalog(Collection):
    """A store's episodes. Call `refresh` first. Any number of processes may share the file.

    `program` is the store's newest, as of the last refresh.
    """

    shortest_rest_s = 2.0  # Each refresh is a request to the store.

    def __init__(self, store: Store, options: Options | None = None) -> None:
        """Prepare the index of a store's episodes, in the user's cache. Call `refresh` next.

        `options` say how an episode is read when it is opened. Raise a `UsageError` if this is no
        rigsync store.
        """
        # Another version of rigsync may fill the columns otherwise, so it gets a file of its own.
        name = f"catalog-{digest(TABLES, __version__, rules_in_use())}.sqlite"
        super().__init__(store.name, cache_folder(store) / name, options or Options())
        self.store = store

    def refresh(self, progress: Callable[[int, int], None] | None = None) -> Catalog:
        """Bring the index up to date with the store's episodes and program file, and return it.

        It waits while another process refreshes, and one that is interrupted goes on where it was.
        With over 1,000 episodes to read, `progress` is called with the number done and the total.
        Raise a `StoreError` if the store is gone or cannot be reached.
        """
        self.store.require()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with self.connect() as db:
                create_tables(db)
                db.executescript(_BOOKKEEPING)
                self._read_program(db)
                self._read_log(db)
                self._read_episodes(db, progress)
        return self

    def bag(self, episode_id: str) -> StoredBag:
        """Return a stored episode as a bag, whose files go into a local cache when first read.

        Raise an `UnknownEpisodeError` if the store lacks it.
        """
        from rigsync.fleet.store.cached_bag import CachedBag  # See `_rows`.

        bag = CachedBag(self.store, episode_id, program=self.program)
        bag.require_stored()  # An id that is unknown must name no folder.
        bag.scratch = cache_folder(self.store) / "bags" / episode_id
        return bag

    def append(self, episode_id: str, kind: str, /, **content: Any) -> None:
        """Add an entry to an episode's sidecar in the store, and mark the index as stale."""
        self.store.append(episode_id, kind, **content)
        self._mark_stale()

    def rank(self, executor: Executor = map) -> None:
        """Raise a `UsageError`, since the episodes of a store are not ranked."""
        cause = "A store's episodes are not ranked, since they come from many rigs"
        raise UsageError(cause, "Rank one rig's data folder, or a dataset.")

    def bags(self, ids: Sequence[str]) -> list[StoredBag]:
        """Return a bag for each id, in order, without asking the store whether it is there.

        Each knows the other episodes of its recording session, with which its latencies are pooled.
        """
        from rigsync.fleet.store.stored_bag import StoredBag  # See `_rows`.

        sessions: dict[str, list[str]] = {}
        session_of = {}
        for name, key in self.query(_SESSIONS):
            session_of[name] = sessions.setdefault(key, [])
            session_of[name].append(name)
        return [StoredBag(self.store, n, session_of.get(n, ()), self.program) for n in ids]

    def _read_program(self, db: sqlite3.Connection) -> None:
        """Load the store's newest program file, and apply it to every episode if it has changed.

        Applying it rewrites each episode's flags, exclusion reasons and status in the index, and
        commits.
        """
        version = max(program_versions(self.store), default=0)
        if version != (self.program.version if self.program else 0):
            self.program = stored_program(self.store, version) if version else None
            self.golden = frozenset(self.program.golden if self.program else ())
        if version != _state(db, "program"):
            from rigsync.collection.rows import program_columns  # See `_rows`.

            changes = (
                program_columns(EpisodeRecord.parse(text, name), trail, self.program) | {"id": name}
                for name, text, trail in db.execute("SELECT episode_id, record, trail FROM records")
            )
            columns = ", ".join(f"{name} = :{name}" for name in _OF_PROGRAM)
            revision = _state(db, "revision") + 1
            update = f"UPDATE episodes SET {columns}, revision = {revision} WHERE episode_id = :id"
            db.executemany(update, changes)
            _commit(db, "revision", revision)
            _commit(db, "program", version)

    def _read_log(self, db: sqlite3.Connection) -> None:
        """Copy the new notices from the store's log. Each names an episode that has changed."""
        first = _state(db, "page")
        for page in self.store.pages():
            if int(page) >= first:
                notices = [(*notice, int(page)) for notice in self.store.notices(page)]
                db.executemany("INSERT OR IGNORE INTO notices VALUES (?, ?, ?, 0)", notices)
                _commit(db, "page", int(page))

    def _read_episodes(
        self, db: sqlite3.Connection, progress: Callable[[int, int], None] | None
    ) -> None:
        """Index anew each episode that the store's log says has changed, committing in batches.

        `progress` gets the number done and the total, but only if there is more than one batch. Log
        notices that are dealt with are then deleted from the index, except on the newest page.
        """
        waiting = "SELECT DISTINCT episode_id FROM notices WHERE NOT done"
        due = [row[0] for row in db.execute(waiting)]
        with ThreadPoolExecutor(_READERS) as pool:
            read = map if self.store.is_folder else pool.map
            for first in range(0, len(due), _BATCH):
                if progress and len(due) > _BATCH:
                    progress(first, len(due))
                batch, revision = due[first : first + _BATCH], _state(db, "revision") + 1
                for episode_id, stored in zip(batch, read(self._stored, batch), strict=True):
                    self._replace(db, episode_id, stored, revision)
                _commit(db, "revision", revision)
        db.execute("DELETE FROM notices WHERE done AND page < ?", [_state(db, "page")])
        db.commit()

    def _stored(self, episode_id: str) -> Stored | DataError | None:
        """Return an episode's record and sidecar from the store, or the `DataError` in doing so.

        The result is None for an episode that has been announced but is not there yet.
        """
        try:
            return self.store.episode(episode_id)
        except UnknownEpisodeError:
            return None  # Announced, and yet to come.
        except DataError as error:
            return error

    def _replace(
        self,
        db: sqlite3.Connection,
        episode_id: str,
        stored: Stored | DataError | None,
        revision: int,
    ) -> None:
        """Replace an episode's rows in the index, and mark the log's notices of it as done.

        If `stored` is None, the rows are only deleted. If it is an error, or makes no sense, the
        episode goes into the table `problems`. In both cases its notices stay open, so that the
        next refresh tries again. Nothing is committed.
        """
        forget(db, episode_id)
        if stored is None:
            return
        own = {"episode_id": episode_id, "revision": revision}
        try:
            if isinstance(stored, DataError):
                raise stored
            insert(db, self._rows(stored), own)
        except (DataError, UsageError, *_SENSELESS) as error:
            problem = str(error)
            if isinstance(error, _SENSELESS):
                cause = f"The sidecar of {episode_id} makes no sense ({type(error).__name__})"
                problem = f"{cause}. If a newer rigsync wrote it, upgrade."
            forget(db, episode_id)
            db.execute("INSERT INTO problems VALUES (?, ?)", [episode_id, problem])
            return
        done = "UPDATE notices SET done = 1 WHERE episode_id = ? AND name = ?"
        db.executemany(done, [(episode_id, name) for name in stored.names])

    def _rows(self, stored: Stored) -> dict[str, list[Row]]:
        """Return an episode's rows by table, without fetching its bag."""
        # These load PyAV, which a query need not wait for.
        from rigsync.collection.rows import length_s, rows_of
        from rigsync.episodes.demonstrations import Demonstration
        from rigsync.episodes.recording import Recording
        from rigsync.fleet.store.stored_bag import StoredBag

        bag = StoredBag(self.store, stored.record.episode_id)
        bag.stored, bag.record = stored, stored.record
        demonstration = Demonstration(Recording(bag), stored.record)
        tables = rows_of(demonstration, self.program, length_s(demonstration))
        ingested = datetime.datetime.fromisoformat(stored.marker.ingested)
        tables["episodes"][0] |= {
            "size_bytes": sum(file.bytes for file in stored.marker.files.values()),
            "ingested_ns": round(ingested.timestamp() * 1000) * 10**6,
        }
        return tables


def _state(db: sqlite3.Connection, key: str) -> int:
    """Read a number from the catalog's state table, or 0 if it is not there."""
    row = db.execute("SELECT value FROM state WHERE key = ?", [key]).fetchone()
    return int(row[0]) if row else 0


def _commit(db: sqlite3.Connection, key: str, value: int) -> None:
    """Write a number to the catalog's state table, and commit the transaction."""
    db.execute("INSERT OR REPLACE INTO state VALUES (?, ?)", [key, value])
    db.commit()
