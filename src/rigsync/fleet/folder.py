"""Bags outside a store, indexed as a store's are, so that filters and reports serve both."""

from __future__ import annotations

import copy
import sqlite3
from collections.abc import Collection, Sequence
from pathlib import Path

from rigsync.bags.bag import Bag
from rigsync.bags.containers.compression import scratch_folder
from rigsync.episodes.demonstrations import Demonstration, planned_demonstrations
from rigsync.episodes.drafting.sharing import share_drafts
from rigsync.fleet.store.index import Index, create_tables, insert
from rigsync.fleet.store.rows import rows_of
from rigsync.pipeline.recipe import recipe_in
from rigsync.quality.programs import program_over
from rigsync.spec.errors import DataError, RigsyncError, StoreError
from rigsync.spec.options import Options


class FolderIndex(Index):
    """An index of bags as they were when it was made. Unreadable ones are among its `problems`."""

    def __init__(self, name: str, bags: Sequence[Bag], reading: Options) -> None:
        self.name, self.path = name, scratch_folder(self) / "index.sqlite"
        self._bags: list[tuple[str, Bag]] = []
        drafted = list(map(copy.copy, bags))  # The job that follows may have a draft of its own.
        if not reading.rig_file:
            share_drafts(drafted)
        with self.connect() as db:
            create_tables(db)
            for handle, own in zip(bags, drafted, strict=True):
                try:
                    with own.opened() as bag:
                        self._bags.append((bag.id, handle))
                        self._add(db, planned_demonstrations(bag, reading)[0])
                except StoreError:
                    raise
                except (RigsyncError, OSError) as error:
                    db.execute("INSERT INTO problems VALUES (?, ?)", [str(handle), str(error)])
            db.commit()

    def bags(self, ids: Sequence[str]) -> list[Bag]:
        first = dict(reversed(self._bags))
        return [first[episode_id] for episode_id in ids]

    def fitting(self, where: Sequence[str], also: Collection[str] = ()) -> list[Bag]:
        """Return the bags that match every filter, and those whose id is in `also`.

        Copies are included, since only one may have the sidecar that holds a rejection.
        """
        wanted = {*self.ids(where), *also}
        return [bag for episode_id, bag in self._bags if episode_id in wanted]

    def _add(self, db: sqlite3.Connection, demonstration: Demonstration) -> None:
        bag, program = demonstration.bag, program_over(demonstration)
        if db.execute("SELECT 1 FROM episodes WHERE episode_id = ?", [bag.id]).fetchone():
            raise DataError(f"It is a copy of {self.bags([bag.id])[0]}", "Keep only one of them.")
        size_bytes = sum(file.stat().st_size for file in bag.files)
        insert(
            db, rows_of(demonstration, program), {"episode_id": bag.id, "size_bytes": size_bytes}
        )
        if program and program.version > (self.program.version if self.program else 0):
            self.program = program


def as_remembered(bags: list[Bag], dataset: Path, reading: Options) -> list[Bag]:
    """Select the bags that a dataset holds, or that match the filter which it remembers."""
    manifest, recipe = recipe_in(dataset)
    if not (manifest and (where := recipe.selection.where)):
        return bags
    held = [entry.source for entry in manifest.episodes]
    return FolderIndex(str(dataset), bags, reading).fitting(where, held)
