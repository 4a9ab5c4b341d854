"""Bags outside a store, indexed as a store's are, so that filters and reports serve both."""

from __future__ import annotations

import copy
import sqlite3
from collections.abc import Collection, Sequence
from pathlib import Path

from rigsync.bags.bag import Bag
from rigsync.bags.containers.compression import scratch_folder
from rigsync.datasets.convert import recipe_in
from rigsync.episodes.drafting.sharing import share_drafts
from rigsync.episodes.takes import ReadOptions, planned_takes
from rigsync.fleet.store.index import Index, create_tables, insert
from rigsync.fleet.store.rows import rows_of
from rigsync.quality.programs import program_over
from rigsync.spec.errors import DataError, RigsyncError, StoreError


class FolderIndex(Index):
    """As the `bags` were when it was made. One that cannot be read is a problem by its path."""

    def __init__(self, name: str, bags: Sequence[Bag], reading: ReadOptions) -> None:
        self.name, self.path = name, scratch_folder(self) / "index.sqlite"
        self._bags: dict[str, Bag] = {}
        drafted = list(map(copy.copy, bags))  # The job that follows may have a draft of its own.
        if not reading.rig_file:
            share_drafts(drafted)
        with self.connect() as db:
            create_tables(db)
            for handle, own in zip(bags, drafted, strict=True):
                try:
                    self._bags[self._add(db, own, reading)] = handle
                except StoreError:
                    raise
                except (RigsyncError, OSError) as error:
                    db.execute("INSERT INTO problems VALUES (?, ?)", [str(handle), str(error)])
            db.commit()

    def _add(self, db: sqlite3.Connection, handle: Bag, reading: ReadOptions) -> str:
        with handle.opened() as bag:
            if bag.id in self._bags:
                raise DataError(f"It is a copy of {self._bags[bag.id]}", "Keep only one of them.")
            program = program_over(take := planned_takes(bag, reading)[0])
            size_bytes = sum(file.stat().st_size for file in bag.files)
            insert(db, rows_of(take, program), {"episode_id": bag.id, "size_bytes": size_bytes})
        if program and program.version > (self.program.version if self.program else 0):
            self.program = program
        return take.record.episode_id

    def bags(self, ids: Sequence[str]) -> list[Bag]:
        return [self._bags[episode_id] for episode_id in ids]

    def fitting(self, where: Sequence[str], also: Collection[str] = ()) -> list[Bag]:
        """In the order given: those that fit every filter, and those that `also` names."""
        wanted = {*self.ids(where), *also}
        return [bag for episode_id, bag in self._bags.items() if episode_id in wanted]


def as_remembered(bags: list[Bag], dataset: Path, reading: ReadOptions) -> list[Bag]:
    """Those that the dataset holds, or that fit the filter which it remembers."""
    manifest, recipe = recipe_in(dataset)
    if not (manifest and (where := recipe.selection.where)):
        return bags
    held = [entry.source for entry in manifest.episodes]
    return FolderIndex(str(dataset), bags, reading).fitting(where, held)
