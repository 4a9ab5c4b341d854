"""What a user says about bags, in the terms of the code: how to read them, and which to take."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from rigsync.bags.bag import Bag
from rigsync.episodes.drafting.sharing import needs_draft, share_drafts
from rigsync.episodes.executors import Executor
from rigsync.episodes.takes import Bounds, ReadOptions, plain_wording
from rigsync.nodes.bridge import to_rgb
from rigsync.quality.gate import USUAL_OUTCOMES, Selection
from rigsync.quality.refusal import ALLOWABLE
from rigsync.spec.errors import UsageError
from rigsync.spec.labels import seconds
from rigsync.spec.model import plain_text, require_known
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import Outcome, Tag

Words = str | Sequence[str] | None


def listed(given: Any) -> list[str]:
    """One text or path, or several."""
    return list(map(str, [given] if isinstance(given, str | os.PathLike) else given or ()))


def draft_for(
    bags: Sequence[Bag],
    rig: RigFile | None = None,
    executor: Executor = map,
    definitions: Path | None = None,
    kept: Path | None = None,
) -> None:
    """Without `rig`, foreign bags get the draft that is `kept`, or else a new one."""
    if rig and definitions:
        raise UsageError("--definitions is for drafts", "Give the stream 'definitions: PATH'.")
    if rig:
        return
    if kept and kept.is_file():
        text, lines = RigFile.load(kept).text, [f"Reading foreign bags by {kept}"]
        for bag in filter(needs_draft, bags):
            bag.draft = text
    else:
        lines = share_drafts(bags, executor, str(definitions.resolve()) if definitions else None)
    print(*lines, sep="\n", end="\n" * bool(lines), file=sys.stderr)


def reading_of(
    rig: Path | None = None,
    changes: list[str] | None = None,
    task: str | None = None,
    cut: str | None = None,
    wordings: list[str] | None = None,
) -> ReadOptions:
    is_topic = bool(cut and re.match(r"[/A-Za-z]", cut))
    pairs = [text.partition("=") for text in wordings or ()]
    for old, _, new in pairs:
        if not new.strip():
            raise UsageError(f"--reword '{old}' gives no new wording", "Write it as 'OLD=NEW'.")
    return ReadOptions(
        rig_file=RigFile.load(rig) if rig else None,
        changes=tuple(changes or ()),
        task=task and _task(task),
        wordings={plain_wording(old): _task(new) for old, _, new in pairs},
        times=_times(cut) if cut and not is_topic else (),
        marker_topic=cut if is_topic else None,
        fallback=to_rgb,
    )


def _task(text: str) -> str:
    try:
        return plain_text(text)
    except ValueError as error:
        raise UsageError(f"{text!r} is no task", str(error)) from None


def _times(text: str) -> tuple[Bounds, ...]:
    """Ranges, or else the times at which one episode ends and the next begins."""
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


def selection_of(where: Words, outcomes: Words, tags: Words, allow: Words) -> Selection:
    return Selection(
        where=tuple(listed(where)),
        outcomes=tuple(sorted({*USUAL_OUTCOMES, *words_of("--outcome", outcomes, list(Outcome))})),
        tags=words_of("--tag", tags, list(Tag)),
        allow=words_of("--allow", allow, [bar.value for bar in ALLOWABLE]),
    )


def words_of(option: str, given: Words, valid: Collection[str]) -> tuple[Any, ...]:
    """Once each and in order. `a,b` is two, and a field may have its full name."""
    typed = (word.strip().lower() for text in listed(given) for word in text.split(","))
    words = {w.replace("-", "_").removesuffix("_id").removesuffix("_serial") for w in typed}
    require_known(words, valid, f"{option} does not know")
    return tuple(sorted(words))


def word_of(option: str, given: str, valid: Collection[str]) -> Any:
    if len(words := words_of(option, given, valid)) > 1:
        raise UsageError(f"{option} takes one word", "Choose one.")
    return words[0]
