"""Episodes as SQLite tables, which filters, lists and reports ask."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rigsync.fleet.store.tables import TABLES, Row
from rigsync.fleet.store.where import where_sql
from rigsync.spec.errors import DataError
from rigsync.spec.program import Program


class Index:
    """The episodes of a store or a folder, as SQLite tables. Any thread may use it."""

    name: str
    path: Path
    program: Program | None = None
    golden = frozenset[str]()  # Only a store has the reviewers for a golden set.

    @contextlib.contextmanager
    def connect(self) -> Iterator[sqlite3.Connection]:
        """Open a connection, for several statements or for temporary tables."""
        try:
            with contextlib.closing(sqlite3.connect(self.path, timeout=60)) as db:
                db.row_factory = sqlite3.Row
                db.execute("PRAGMA synchronous = NORMAL")
                db.execute("PRAGMA mmap_size = 2000000000")
                yield db
        except sqlite3.DatabaseError as error:
            remedy = f"Check the free space, or delete {self.path.parent}: it is only a cache."
            raise DataError(f"The catalog fails ({error})", remedy) from error

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[sqlite3.Row]:
        with self.connect() as db:
            return db.execute(sql, parameters).fetchall()

    def select(self, where: Sequence[str] = (), columns: str = "*") -> list[sqlite3.Row]:
        """Return the rows of the episodes that match every filter, oldest first."""
        condition, parameters = where_sql(where)
        # Those with no time of their own stay in the order of their files.
        order = "ORDER BY start_ns, CASE WHEN start_ns IS NULL THEN rowid END, episode_id"
        return self.query(f"SELECT {columns} FROM episodes WHERE {condition} {order}", parameters)

    def ids(self, where: Sequence[str] = ()) -> list[str]:
        return [row[0] for row in self.select(where, "episode_id")]

    def problems(self) -> dict[str, str]:
        """Return the error of each episode that cannot be read, and so is in no other table."""
        return {row[0]: row[1] for row in self.query("SELECT * FROM problems ORDER BY episode_id")}


def create_tables(db: sqlite3.Connection) -> None:
    db.execute("PRAGMA journal_mode = WAL")  # Queries go on during a refresh.
    for table, columns in TABLES.items():
        typed = ", ".join(f"{name} {kind}" for name, kind in columns.items())
        db.execute(f"CREATE TABLE IF NOT EXISTS {table} ({typed})")
        db.execute(f"CREATE INDEX IF NOT EXISTS {table}_by_id ON {table} (episode_id)")
    db.execute("CREATE TABLE IF NOT EXISTS problems (episode_id TEXT PRIMARY KEY, problem TEXT)")


def insert(db: sqlite3.Connection, tables: dict[str, list[Row]], shared: Row) -> None:
    """Insert one episode's rows, and add the `shared` values to each."""
    for table, rows in tables.items():
        columns = TABLES[table]
        values = [list(map((row | shared).get, columns)) for row in rows]
        db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})", values)
