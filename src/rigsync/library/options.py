"""The keywords that the library's functions share. Each is the command's option of that name."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from rigsync.episodes.takes import ReadOptions
from rigsync.library.reading import reading_of
from rigsync.library.sources import Sources, sources_of
from rigsync.spec.errors import UsageError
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
    changes = listed(told.get("set")) + [f"streams.{n}=null" for n in listed(told.get("without"))]
    task, cut, wordings = told.get("task"), told.get("cut"), listed(told.get("reword"))
    reading = reading_of(sources.bags, rig, changes, task, labels, cut, wordings)
    return NamedBags(sources, reading, rig, path_of(told.get("definitions")))
