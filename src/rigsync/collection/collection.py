"""The episodes of a folder, a dataset or a store, as SQLite tables and as bags to open."""

from __future__ import annotations

import contextlib
import sqlite3
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rigsync.collection.listing import Listing
from rigsync.collection.tables import TABLES, Row
from rigsync.collection.where import needs_rank, where_sql
from rigsync.spec.errors import DataError, StoreError
from rigsync.spec.options import Options
from rigsync.spec.program import Program

if TYPE_CHECKING:
    from rigsync.bags.bag import Bag
    from rigsync.episodes.demonstrations import Demonstration
    from rigsync.episodes.executors import Executor

# A page asks for the list all the time, so a long refresh is followed by a long rest.
_MAX_BUSY_SHARE = 0.1
_MAX_REST_S = 30.0


class Collection(ABC):
    """Episodes by id. Any thread may call. An id that is not listed is an `UnknownEpisodeError`.

    Attributes:
        path: The SQLite file, which is only a cache.
        options: How each episode is read when it is opened.
        golden: The episodes that every reviewer judges blind. Only a store has any.
        trouble: Why the list may be out of date.
    """

    shortest_rest_s = 0.0

    def __init__(self, name: str, path: Path, options: Options) -> None:
        self.name = name
        self.path = path
        self.options = options
        self.program: Program | None = None
        self.golden = frozenset[str]()
        self.trouble = ""
        self._listings: dict[str, Listing] = {}
        self._listed_revision = 0
        self._next_refresh_s: float | None = None
        self._refreshing = threading.Lock()
        self._listing = threading.Lock()

    @abstractmethod
    def refresh(self) -> Collection:
        """Bring the tables up to date, and return the collection."""

    @abstractmethod
    def bag(self, episode_id: str) -> Bag:
        """Return the bag that holds an episode, as it is now."""

    @abstractmethod
    def append(self, episode_id: str, kind: str, /, **content: Any) -> None:
        """Add an entry to an episode's sidecar. The next `listings` shows its effect."""

    @abstractmethod
    def rank(self, executor: Executor = map) -> None:
        """Compare the episodes with each other, and fill in the columns of the ranking."""

    def rank_if_asked(self, where: Sequence[str]) -> None:
        """Rank the episodes if a filter asks about `rank`, and otherwise do nothing.

        Ranking looks at the images of each episode. It raises a `UsageError` for a store, or for
        too few episodes.
        """
        if needs_rank(where):
            self.rank()

    def open(self, episode_id: str) -> Demonstration:
        """Open an episode with every correction so far applied. No image is read yet.

        Raise an `UnknownEpisodeError` if there is none with this id.
        """
        from rigsync.pipeline.load import load  # It loads PyAV, which a query need not wait for.

        return load(self.bag(episode_id), self.options)[0]

    def listings(self) -> list[Listing]:
        """Return a summary of every episode, in any order. Unreadable ones have a `problem`.

        The tables are refreshed first if that is due, so the list may be some seconds old. If a
        store cannot be reached, the last list is returned and `trouble` says why; without one, the
        `StoreError` is raised.
        """
        # While one thread refreshes, the others get what is known, unless that is known to be old.
        if self._refreshing.acquire(blocking=self._next_refresh_s is None):
            try:
                if self._next_refresh_s is None or time.monotonic() >= self._next_refresh_s:
                    self._refresh_and_rest()
            finally:
                self._refreshing.release()
        with self._listing:
            self._list_changes()
            unreadable = [Listing(name, problem=why) for name, why in self.problems().items()]
            return [*self._listings.values(), *unreadable]

    def select(self, where: Sequence[str] = (), columns: str = "*") -> list[sqlite3.Row]:
        """Return the rows of the episodes that match every filter, oldest first.

        A filter is as `site=north`, and one that cannot be used raises a `UsageError`. `columns` is
        SQL. The tables are not refreshed.
        """
        condition, parameters = where_sql(where)
        # Those with no time of their own stay in the order of their files.
        order = "ORDER BY start_ns, CASE WHEN start_ns IS NULL THEN rowid END, episode_id"
        return self.query(f"SELECT {columns} FROM episodes WHERE {condition} {order}", parameters)

    def ids(self, where: Sequence[str] = ()) -> list[str]:
        """Return the ids of the episodes that match every filter, oldest first."""
        return [row[0] for row in self.select(where, "episode_id")]

    def ids_if_changed(self, where: Sequence[str], changes: Mapping[str, Row]) -> set[str]:
        """Return the ids in `changes` that would match every filter if they had these values.

        `changes` gives column values by episode id. Nothing is really changed.
        """
        condition, parameters = where_sql(where)
        with self.connect() as db:
            # A temporary table hides the real one of the same name, for this connection alone.
            db.execute("CREATE TEMP TABLE episodes AS SELECT * FROM main.episodes LIMIT 0")
            for episode_id, values in changes.items():
                is_it = "WHERE episode_id = ?"
                db.execute(
                    f"INSERT INTO episodes SELECT * FROM main.episodes {is_it}", [episode_id]
                )
                columns = ", ".join(f"{column} = ?" for column in values)
                db.execute(f"UPDATE episodes SET {columns} {is_it}", [*values.values(), episode_id])
            matching = db.execute(f"SELECT episode_id FROM episodes WHERE {condition}", parameters)
            return {row[0] for row in matching}

    def problems(self) -> dict[str, str]:
        """Return the error of each episode that cannot be read, and so is in no other table.

        The key is its id in a store, and its bag's path in a folder, where a second copy of a bag
        is listed too.
        """
        return {row[0]: row[1] for row in self.query("SELECT * FROM problems ORDER BY episode_id")}

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[sqlite3.Row]:
        """Run one SQL statement on the tables, and return its rows."""
        with self.connect() as db:
            return db.execute(sql, parameters).fetchall()

    @contextlib.contextmanager
    def connect(self) -> Iterator[sqlite3.Connection]:
        """Open an SQLite connection for this block, for several statements or temporary tables.

        It is closed afterwards without a commit. Raise a `DataError` if the database fails.
        """
        try:
            with contextlib.closing(sqlite3.connect(self.path, timeout=60)) as db:
                db.row_factory = sqlite3.Row
                db.execute("PRAGMA synchronous = NORMAL")
                db.execute("PRAGMA mmap_size = 2000000000")
                yield db
        except sqlite3.DatabaseError as error:
            remedy = f"Check the free space, or delete {self.path.parent}: it is only a cache."
            raise DataError(f"The catalog fails ({error})", remedy) from error

    def _mark_stale(self) -> None:
        """Make the next `listings` wait for a refresh that begins after now."""
        with self._refreshing:
            self._next_refresh_s = None

    def _refresh_and_rest(self) -> None:
        """Refresh, and set the time of the next refresh, without sleeping.

        The wait is ten times what this one took, at least `shortest_rest_s` and at most 30 s. A
        store that cannot be reached leaves the list as it was, and sets `trouble`; if there is no
        list yet, its `StoreError` is raised.
        """
        started_s = time.monotonic()
        try:
            self.refresh()
            self.trouble = ""
            rest_s = max((time.monotonic() - started_s) / _MAX_BUSY_SHARE, self.shortest_rest_s)
        except StoreError as error:
            if not self._listings:
                raise
            self.trouble = str(error)  # The list stays as it was.
            rest_s = _MAX_REST_S
        self._next_refresh_s = time.monotonic() + min(rest_s, _MAX_REST_S)

    def _list_changes(self) -> None:
        """Bring the cached listings up to date with the table, and drop those that have gone.

        Only the rows that have changed are read, since a store may have 100,000.
        """
        with self.connect() as db:
            db.execute("BEGIN")  # All three statements see the same moment.
            since = [self._listed_revision]
            for row in db.execute("SELECT * FROM episodes WHERE revision > ?", since):
                self._listings[row["episode_id"]] = Listing.of(row)
                self._listed_revision = max(self._listed_revision, row["revision"])
            if db.execute("SELECT count(*) FROM episodes").fetchone()[0] < len(self._listings):
                remaining = {row[0] for row in db.execute("SELECT episode_id FROM episodes")}
                for episode_id in self._listings.keys() - remaining:
                    del self._listings[episode_id]


def create_tables(db: sqlite3.Connection) -> None:
    """Create whichever of a collection's tables the database lacks."""
    db.execute("PRAGMA journal_mode = WAL")  # Queries go on during a refresh.
    for table, columns in TABLES.items():
        typed = ", ".join(f"{name} {kind}" for name, kind in columns.items())
        db.execute(f"CREATE TABLE IF NOT EXISTS {table} ({typed})")
        db.execute(f"CREATE INDEX IF NOT EXISTS {table}_by_id ON {table} (episode_id)")
    db.execute("CREATE INDEX IF NOT EXISTS by_revision ON episodes (revision)")
    db.execute("CREATE TABLE IF NOT EXISTS problems (episode_id TEXT PRIMARY KEY, problem TEXT)")


def insert(db: sqlite3.Connection, tables: dict[str, list[Row]], shared: Row) -> None:
    """Insert one episode's rows, given by table, with the `shared` values added to each.

    A missing column is NULL, and a key that is no column is ignored. Nothing is committed.
    """
    for table, rows in tables.items():
        columns = TABLES[table]
        values = [list(map((row | shared).get, columns)) for row in rows]
        db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})", values)


def forget(db: sqlite3.Connection, episode_id: str) -> None:
    """Delete an episode's rows from every table."""
    for table in (*TABLES, "problems"):
        db.execute(f"DELETE FROM {table} WHERE episode_id = ?", [episode_id])
