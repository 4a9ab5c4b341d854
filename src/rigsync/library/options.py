"""The keywords that the library's functions share. Each is the command's option of that name."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypedDict

from rigsync.episodes.takes import ReadOptions, planned_takes
from rigsync.library.reading import reading_of
from rigsync.library.sources import Sources, sources_of
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.model import suggest

Place = str | os.PathLike[str]
Words = str | Sequence[str] | None


class Reading(TypedDict, total=False):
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


def listed(given: Any) -> list[str]:
    """One text or path, or several."""
    return list(map(str, [given] if isinstance(given, str | os.PathLike) else given or ()))


def path_of(given: Place | None) -> Path | None:
    return Path(given).expanduser() if given else None


@dataclass(frozen=True)
class NamedBags:
    """The bags that a call names, and how they are to be read."""

    sources: Sources
    reading: ReadOptions
    rig: Path | None
    definitions: Path | None
    without: list[str]

    def require_streams(self) -> None:
        """A bag may lack a stream that is left out, so a misspelt name would else pass unseen."""
        known, whole = set[str](), replace(self.reading, changes=())
        for handle in self.sources.bags:
            if known >= set(self.without):
                return
            with contextlib.suppress(DataError, OSError), handle.opened() as bag:
                known |= planned_takes(bag, whole)[0].whole.rig.streams.keys()
        for name in set(self.without) - known:
            raise UsageError(f"No bag has a stream '{name}'", suggest(name, sorted(known)))


def input_of(
    source: Place | Sequence[Place],
    told: Reading,
    usual_where: Sequence[str] = (),
    also: Sequence[str] = (),
) -> NamedBags:
    known = list(Reading.__annotations__)
    for key in told.keys() - known:
        raise UsageError(f"There is no option '{key}'", suggest(key, known))
    rig, labels = path_of(told.get("rig")), path_of(told.get("labels"))
    sources = sources_of(
        list(map(os.path.expanduser, listed(source))),
        listed(told.get("where")),
        labels,
        path_of(told.get("sidecars")),
        usual_where,
        also,
        reading_of(rig=rig),
    )
    without = listed(told.get("without"))
    changes = listed(told.get("set")) + [f"streams.{name}=null" for name in without]
    task, cut, wordings = told.get("task"), told.get("cut"), listed(told.get("reword"))
    reading = reading_of(sources.bags, rig, changes, task, labels, cut, wordings)
    return NamedBags(sources, reading, rig, path_of(told.get("definitions")), without)
