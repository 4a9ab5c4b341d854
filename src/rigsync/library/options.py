"""The keywords that the library's functions share. Each is the command's option of that name."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict

from rigsync.episodes.executors import Executor
from rigsync.episodes.takes import ReadOptions, planned_takes
from rigsync.library.reading import Words, draft_for, listed, reading_of
from rigsync.library.sources import Sources, sources_of
from rigsync.spec.errors import DataError
from rigsync.spec.labels import labels_by_bag, read_labels
from rigsync.spec.model import require_known

Place = str | os.PathLike[str]


class SourceOptions(TypedDict, total=False):
    """Which episodes to take, and how to read them."""

    where: Words
    rig: Place | None
    set: Words
    without: Words
    definitions: Place | None
    task: str | None
    reword: Words
    labels: Place | None
    cut: str | None
    sidecars: Place | None


def path_of(given: Place | None) -> Path | None:
    return Path(given).expanduser() if given else None


@dataclass(frozen=True)
class NamedBags:
    """The bags that a call names, and how they are to be read."""

    sources: Sources
    reading: ReadOptions
    definitions: Path | None
    without: list[str]

    def prepare(
        self, executor: Executor = map, kept: Path | None = None, drafts: bool = True
    ) -> None:
        """Give foreign bags their draft, as `draft_for` does, and check `without` against them."""
        if drafts:
            draft_for(self.sources.bags, self.reading.rig_file, executor, self.definitions, kept)
        self._require_streams()

    def _require_streams(self) -> None:
        """A bag may lack a stream that is left out, so a misspelt name would else pass unseen."""
        known, whole = set[str](), replace(self.reading, changes=())
        for handle in self.sources.bags:
            if known >= set(self.without):
                return
            with contextlib.suppress(DataError, OSError), handle.opened() as bag:
                known |= planned_takes(bag, whole)[0].whole.rig.streams.keys()
        require_known(self.without, sorted(known), "No bag has a stream")


def input_of(
    source: Place | Sequence[Place],
    told: SourceOptions,
    usual_where: Sequence[str] = (),
    also: Sequence[str] = (),
) -> NamedBags:
    require_known(told, SourceOptions.__annotations__, "There is no option")
    without, labels = listed(told.get("without")), path_of(told.get("labels"))
    changes = listed(told.get("set")) + [f"streams.{name}=null" for name in without]
    task, cut, wordings = told.get("task"), told.get("cut"), listed(told.get("reword"))
    reading = reading_of(path_of(told.get("rig")), changes, task, cut, wordings)
    sources = sources_of(
        list(map(os.path.expanduser, listed(source))),
        listed(told.get("where")),
        labels,
        path_of(told.get("sidecars")),
        usual_where,
        also,
        ReadOptions(reading.rig_file),  # A filter sees the bags as they are, not as relabelled.
    )
    if labels:
        paths = [bag.path for bag in sources.bags]
        reading = replace(reading, labels=labels_by_bag(read_labels(labels), labels.parent, paths))
    return NamedBags(sources, reading, path_of(told.get("definitions")), without)
