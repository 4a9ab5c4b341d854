"""The options that say how bags are read, for `convert` and `check`."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from rigsync.bags.bag import Bag
from rigsync.episodes.drafting.sharing import needs_draft, share_drafts
from rigsync.episodes.executors import Executor
from rigsync.episodes.takes import Bounds, ReadOptions, plain_wording
from rigsync.nodes.bridge import to_rgb
from rigsync.spec.errors import UsageError
from rigsync.spec.labels import labels_by_bag, read_labels, seconds
from rigsync.spec.model import plain_text
from rigsync.spec.rig_file import RigFile

Task = Annotated[str | None, typer.Option(help="The instruction, in place of the recorded one.")]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key of each rig file, as in fps=15."),
]
Labels = Annotated[
    Path | None, typer.Option(help="A CSV: bag, start, end, task, outcome, operator, date, rig.")
]
Cut = Annotated[
    str | None,
    typer.Option(help="Cut into episodes: by a marker /topic, or at seconds such as 0-12,15.5-30."),
]
Sidecars = Annotated[
    Path | None, typer.Option(help="A folder in which to share the verdicts on foreign bags.")
]
Definitions = Annotated[
    Path | None,
    typer.Option(exists=True, help="A .msg file, or a folder of them, for types that a bag lacks."),
]
Wordings = Annotated[
    list[str] | None, typer.Option("--reword", metavar="OLD=NEW", help="Map a task's wording.")
]


def draft_for(
    bags: Sequence[Bag],
    rig: Path | None,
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
    bags: Sequence[Bag] = (),
    rig: Path | None = None,
    changes: list[str] | None = None,
    task: str | None = None,
    labels: Path | None = None,
    cut: str | None = None,
    wordings: list[str] | None = None,
) -> ReadOptions:
    paths = [bag.path for bag in bags]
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
        labels=labels_by_bag(read_labels(labels), labels.parent, paths) if labels else {},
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
