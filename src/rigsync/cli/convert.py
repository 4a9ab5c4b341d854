"""`rigsync convert`."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from rigsync.bags.finding import find_bags
from rigsync.cli.options import AsJson, Bags, RigOverride, Workers
from rigsync.cli.reading import Changes, Cut, Labels, Sidecars, Task, Wordings, reading_of
from rigsync.datasets.dataset import CODECS, FORMATS
from rigsync.pipeline.convert import USUAL_OUTCOMES, Report, Result, Settings, convert
from rigsync.pipeline.executors import local_executor
from rigsync.spec.errors import UsageError
from rigsync.spec.vocabulary import Outcome, Tag


def command(
    paths: Bags,
    out: Annotated[Path, typer.Option(help="The dataset folder: new, empty or ours.")],
    format: Annotated[str, typer.Option(help=", ".join(FORMATS))] = "lerobot-v3",
    rig: RigOverride = None,
    changes: Changes = None,
    task: Task = None,
    labels: Labels = None,
    cut: Cut = None,
    wordings: Wordings = None,
    sidecars: Sidecars = None,
    outcome: Annotated[
        list[Outcome] | None,
        typer.Option(case_sensitive=False, help="Take this outcome too. May be repeated."),
    ] = None,
    tag: Annotated[
        list[Tag] | None,
        typer.Option(
            case_sensitive=False, help="Take episodes with this tag too. May be repeated."
        ),
    ] = None,
    codec: Annotated[str, typer.Option(help=", ".join(CODECS))] = "h264",
    sync_columns: Annotated[
        bool, typer.Option(help="Leave them out to merge with a dataset that lerobot wrote.")
    ] = True,
    workers: Workers = None,
    as_json: AsJson = False,
) -> None:
    """Write a dataset from bags, or bring one up to date."""
    bags = find_bags(paths)
    reading = reading_of(bags, rig, changes, task, labels, cut, sidecars, wordings)
    outcomes = (*USUAL_OUTCOMES, *(outcome or ()))
    settings = Settings(format, reading, outcomes, codec, sync_columns, tuple(tag or ()))
    console = Console(stderr=True)
    with (
        local_executor(workers, len(bags)) as executor,
        Progress(console=console, transient=True, disable=not console.is_terminal) as bar,
    ):
        row, done = bar.add_task("Converting", total=len(bags)), 0

        def show(result: Result) -> None:
            nonlocal done
            done += 1
            bar.update(row, completed=done)
            if len(bags) == 1 and result.status == "failed" and result.error:
                raise result.error
            print(f"[{done}/{len(bags)}] {_describe(result)}", file=sys.stderr)

        def advance(share: float) -> None:
            bar.update(row, completed=done + share)

        report = convert(bags, out, settings, executor, show, advance if executor is map else None)
    print(json.dumps(_as_json(report, out)) if as_json else _summary(report, out))
    raise typer.Exit(_exit_code(report))


def _describe(result: Result) -> str:
    steps = sum(part.entry.steps for part in result.parts)
    detail = f": {result.error}" if result.error else f", {steps} steps" if steps else ""
    line = f"{result.bag}: {result.status.replace('_', ' ')}{detail}"
    return "\n      note: ".join([line, *result.notes])


def _summary(report: Report, out: Path) -> str:
    if not report.total_episodes:
        return "No episode qualified, so no dataset was written."
    count = f"{report.total_episodes} episode{'s' * (report.total_episodes > 1)}"
    return f"{out} holds {count}, {report.total_frames} steps."


def _as_json(report: Report, out: Path) -> dict[str, object]:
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


def _exit_code(report: Report) -> int:
    if all(isinstance(result.error, UsageError) for result in report.results):
        return 2
    statuses = {result.status for result in report.results}
    return 1 if "failed" in statuses or statuses == {"left_out"} else 0
