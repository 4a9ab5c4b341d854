"""`rigsync convert`."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from rigsync.bags.bag import Bag
from rigsync.cli.options import AsJson, RigOverride, Where, Workers
from rigsync.cli.reading import (
    Changes,
    Cut,
    Definitions,
    Labels,
    Sidecars,
    Task,
    Wordings,
    draft_for,
    reading_of,
)
from rigsync.cli.sources import BagsOrStore, Ray, executor_of, sources_of
from rigsync.datasets.convert import (
    BagResult,
    ConvertOptions,
    DatasetResult,
    convert,
)
from rigsync.datasets.dataset import CODECS, FORMATS
from rigsync.datasets.journal import STAGING
from rigsync.fleet.scratch import runner_for
from rigsync.quality.gate import USUAL_OUTCOMES, Selection
from rigsync.quality.refusal import Bar
from rigsync.spec.errors import UsageError
from rigsync.spec.vocabulary import Outcome, Tag

DRAFT_NAME = "rig.yaml"

Format = Annotated[str, typer.Option(help=", ".join(FORMATS))]
Codec = Annotated[str, typer.Option(help=", ".join(CODECS))]
Outcomes = Annotated[
    list[Outcome] | None,
    typer.Option(case_sensitive=False, help="Take this outcome too. May be repeated."),
]
Tags = Annotated[
    list[Tag] | None,
    typer.Option(case_sensitive=False, help="Take episodes with this tag too. May be repeated."),
]
SyncColumns = Annotated[
    bool, typer.Option(help="Leave them out to merge with a dataset that lerobot wrote.")
]


def command(
    paths: BagsOrStore,
    out: Annotated[Path, typer.Option(help="The dataset folder: new, empty or ours.")],
    format: Format = "lerobot-v3",
    where: Where = None,
    rig: RigOverride = None,
    changes: Changes = None,
    definitions: Definitions = None,
    task: Task = None,
    labels: Labels = None,
    cut: Cut = None,
    wordings: Wordings = None,
    sidecars: Sidecars = None,
    outcome: Outcomes = None,
    tag: Tags = None,
    codec: Codec = "h264",
    sync_columns: SyncColumns = True,
    workers: Workers = None,
    ray: Ray = None,
    as_json: AsJson = False,
) -> None:
    """Write a dataset from bags or a store, or bring one up to date."""
    require_folder(out)
    sources = sources_of(paths, where, labels, sidecars)
    bags, catalog, total = sources.bags, sources.catalog, len(sources.bags)
    reading = reading_of(bags, rig, changes, task, labels, cut, wordings)
    program = catalog.program if catalog else None
    selection = selection_of(where, outcome, tag)
    settings = ConvertOptions(format, reading, selection, codec, sync_columns, program=program)
    shared = sources.paths if catalog else [*sources.paths, out / STAGING]
    console = Console(stderr=True)
    with (
        executor_of(ray, workers, total, shared) as executor,
        Progress(console=console, transient=True, disable=not console.is_terminal) as bar,
    ):
        draft_for(bags, rig, executor, definitions, out / DRAFT_NAME)
        row, done = bar.add_task("Converting", total=total), 0

        def show(result: BagResult) -> None:
            nonlocal done
            done += 1
            bar.update(row, completed=done)
            if total == 1 and result.status == "failed" and result.error:
                raise result.error
            print(f"[{done}/{total}] {describe(result)}", file=sys.stderr)

        def advance(share: float) -> None:
            bar.update(row, completed=done + share)

        run = runner_for(executor, catalog.store if catalog else None)
        report = convert(bags, out, settings, run, show, advance if executor is map else None)
    _keep_draft(bags, report, out / DRAFT_NAME)
    print(json.dumps(_as_json(report, out)) if as_json else _summary(report, out))
    raise typer.Exit(_exit_code(report))


def _keep_draft(bags: Sequence[Bag], report: DatasetResult, path: Path) -> None:
    converted = {result.bag for result in report.results if result.status == "converted"}
    draft = next((bag.draft for bag in bags if bag.draft and bag.path in converted), None)
    if draft and not path.exists():
        path.write_text(draft, encoding="utf-8")
        print(f"To change the draft, edit {path} and convert again.", file=sys.stderr)


def selection_of(
    where: list[str] | None,
    outcomes: list[Outcome] | None,
    tags: list[Tag] | None,
    allow: tuple[Bar, ...] = (),
) -> Selection:
    return Selection(
        where=tuple(where or ()),
        outcomes=tuple(sorted({*USUAL_OUTCOMES, *(outcomes or ())})),
        tags=tuple(sorted(set(tags or ()))),
        allow=allow,
    )


def require_folder(out: Path) -> None:
    """A URL would silently become a folder named `s3:`."""
    if re.fullmatch(r"\w+:", out.parts[0] if out.parts else ""):
        raise UsageError("--out is a URL", "Give a folder on this host, and copy it afterwards.")


def describe(result: BagResult) -> str:
    steps = sum(part.entry.steps for part in result.parts)
    detail = f": {result.error}" if result.error else f", {steps} steps" if steps else ""
    line = f"{result.bag}: {result.status.replace('_', ' ')}{detail}"
    return "\n      note: ".join([line, *result.notes])


def _summary(report: DatasetResult, out: Path) -> str:
    if not report.total_episodes:
        return "No episode qualified, so no dataset was written."
    count = f"{report.total_episodes} episode{'s' * (report.total_episodes > 1)}"
    return f"{out} holds {count}, {report.total_frames} steps."


def _as_json(report: DatasetResult, out: Path) -> dict[str, object]:
    bags = [
        {
            "bag": str(result.bag),
            "status": result.status,
            "reason": str(result.error) if result.error else None,
            "episodes": [part.entry.id for part in result.parts],
            "notes": result.notes,
        }
        for result in report.results
    ]
    totals = {"total_episodes": report.total_episodes, "total_frames": report.total_frames}
    return {"dataset": str(out), **totals, "bags": bags}


def _exit_code(report: DatasetResult) -> int:
    if all(isinstance(result.error, UsageError) for result in report.results):
        return 2
    statuses = {result.status for result in report.results}
    return 1 if "failed" in statuses or statuses == {"left_out"} else 0
