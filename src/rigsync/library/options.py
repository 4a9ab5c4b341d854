"""Parse what a user typed, or passed as keywords, into `Options`."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from rigsync.nodes.bridge import to_rgb
from rigsync.spec.errors import UsageError
from rigsync.spec.labels import seconds
from rigsync.spec.model import plain_text, require_known
from rigsync.spec.options import USUAL_OUTCOMES, Bounds, Options, Selection, plain_wording
from rigsync.spec.refusal import ALLOWABLE
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import Outcome, Tag
from rigsync.spec.yaml_file import BLUR_FACES, CUT_CLAPS, KEEP_FACES

Place = str | os.PathLike[str]
Words = str | Sequence[str] | None


class SourceKeywords(TypedDict, total=False):
    """The keywords that `read`, `check` and `convert` share, each named as its option is."""

    where: Words
    rig: Place | None
    set: Words | Mapping[str, object]
    without: Words
    definitions: Place | None
    task: str | None
    reword: Words | Mapping[str, str]
    labels: Place | None
    cut: str | None
    sidecars: Place | None
    keep_faces: bool
    blur_faces: bool


def options_of(
    keywords: SourceKeywords | None = None,
    outcome: Words = None,
    tag: Words = None,
    allow: Words = None,
) -> Options:
    """Check and parse the options that say which episodes to take and how to read them.

    `keywords` are named as on the command line, and a rig file among them is loaded. `outcome`,
    `tag` and `allow` each admit further episodes. Raise a `UsageError` for an option that is
    unknown or not valid, or that contradicts another.
    """
    given = keywords or {}
    require_known(given, SourceKeywords.__annotations__, "There is no option")
    changes = listed(given.get("set"))
    changes += [f"streams.{name}=null" for name in listed(given.get("without"))]
    rig, task, cut = path_of(given.get("rig")), given.get("task"), given.get("cut")
    if given.get("keep_faces") and given.get("blur_faces"):
        raise UsageError("--keep-faces contradicts --blur-faces", "Leave out one of them.")
    if given.get("keep_faces") or given.get("blur_faces"):
        changes.append(KEEP_FACES if given.get("keep_faces") else BLUR_FACES)
    if cut == "claps":
        changes.append(CUT_CLAPS)
        cut = None
    is_topic = bool(cut and re.match(r"[/A-Za-z]", cut))
    options = Options(
        selection=selection_of(given.get("where"), outcome, tag, allow),
        sidecars=path_of(given.get("sidecars")),
        changes=tuple(changes),
        definitions=path_of(given.get("definitions")),
        task=task and _task(task),
        wordings=_wordings(listed(given.get("reword"))),
        labels_file=path_of(given.get("labels")),
        times=_times(cut) if cut and not is_topic else (),
        marker_topic=cut if is_topic else None,
        fallback=to_rgb,
    )
    return options.with_rig(RigFile.load(rig)) if rig else options


def path_of(given: Place | None) -> Path | None:
    """Return a path with '~' expanded, or None if none is given."""
    return Path(given).expanduser() if given else None


def listed(given: Any) -> list[str]:
    """Return one text or path, several, or a mapping of them as a list of texts.

    A mapping gives KEY=VALUE for each item, with any value that is no text as JSON. None gives an
    empty list.
    """
    if isinstance(given, Mapping):
        return [
            f"{key}={value if isinstance(value, str) else json.dumps(value)}"
            for key, value in given.items()
        ]
    return list(map(str, [given] if isinstance(given, str | os.PathLike) else given or ()))


def selection_of(where: Words, outcomes: Words, tags: Words, allow: Words) -> Selection:
    """Parse `--where`, `--outcome`, `--tag` and `--allow` into the choice of episodes to take.

    The outcomes are added to the usual ones, success and unknown. Raise a `UsageError` for an
    unknown word. The filters are not checked here.
    """
    return Selection(
        where=tuple(listed(where)),
        outcomes=tuple(sorted({*USUAL_OUTCOMES, *words_of("--outcome", outcomes, list(Outcome))})),
        tags=words_of("--tag", tags, list(Tag)),
        allow=words_of("--allow", allow, [reason.value for reason in ALLOWABLE]),
    )


def words_of(option: str, given: Words, valid: Collection[str]) -> tuple[Any, ...]:
    """Return an option's words, sorted and once each. `a,b` is two, and `site_id` is `site`.

    Case is ignored, a hyphen reads as an underscore, and an ending `_serial` is dropped too. Raise
    a `UsageError`, which names `option`, for a word that is not `valid`.
    """
    typed = (word.strip().lower() for text in listed(given) for word in text.split(","))
    words = {w.replace("-", "_").removesuffix("_id").removesuffix("_serial") for w in typed}
    require_known(words, valid, f"{option} does not know")
    return tuple(sorted(words))


def word_of(option: str, given: str, valid: Collection[str]) -> Any:
    """Return the one word of an option that takes only one.

    Raise a `UsageError` if several are given, or an unknown one.
    """
    if len(words := words_of(option, given, valid)) > 1:
        raise UsageError(f"{option} takes one word", "Choose one.")
    return words[0]


def _wordings(texts: list[str]) -> dict[str, str]:
    """Parse each `--reword OLD=NEW` into a mapping from the old text to the new.

    The key is in lower case, with single spaces and no final full stop. Raise a `UsageError` if the
    new wording is empty.
    """
    wordings = {}
    for old, _, new in (text.partition("=") for text in texts):
        if not new.strip():
            raise UsageError(f"--reword '{old}' gives no new wording", "Write it as 'OLD=NEW'.")
        wordings[plain_wording(old)] = _task(new)
    return wordings


def _task(text: str) -> str:
    """Return a task with single spaces, or raise a `UsageError` if it has a control character."""
    try:
        return plain_text(text)
    except ValueError as error:
        raise UsageError(f"{text!r} is no task", str(error)) from None


def trim_of(text: str) -> Bounds:
    """Parse a range such as `2.5-14` into the start and the end, in seconds, that a trim keeps.

    An end that is left open is None, so `-` undoes a trim. Raise a `UsageError` if the text is no
    range. The order of the two is not checked.
    """
    try:
        start_s, end_s = (seconds(time) if time.strip() else None for time in text.split("-"))
    except ValueError:
        raise UsageError(f"--trim '{text}' is no range", "Write 2.5-14, 2.5- or -14.") from None
    return start_s, end_s


def _times(text: str) -> tuple[Bounds, ...]:
    """Parse `--cut` into each episode's start and end in seconds, where None is the bag's end.

    The text is ranges, as in `0-12,15-30`, or the times at which one episode ends and the next
    begins, as in `12,30`. Raise a `UsageError` if they are malformed or overlap.
    """
    try:
        items = [[seconds(t) if t.strip() else None for t in i.split("-")] for i in text.split(",")]
        if all(len(item) == 1 for item in items):
            edges = [0.0, *(item[0] for item in items if item[0]), None]
            items = [edges[n : n + 2] for n in range(len(edges) - 1)]
        ranges = tuple((start or 0.0, end) for start, end in items)
    except ValueError:
        raise UsageError(f"--cut '{text}' is no list of times", "Write 0-12,15.5-30.") from None
    order = [float("inf") if time is None else time for bounds in ranges for time in bounds]
    if order != sorted(order):
        raise UsageError(f"The times of --cut '{text}' overlap", "Give them in rising order.")
    return ranges
