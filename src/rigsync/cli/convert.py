"""`rigsync convert`.

With `--json` it prints each bag's `status`, `reason`, `bar`, `change`, `why`, `episodes` and
`notes`, and the ids of `stale`, `damaged` and `removed` episodes.

Statuses:
    converted: Its episodes are in the dataset, in place of any that it had.
    unchanged: They were there already, with the same rig, record and settings.
    left_out: The gate refuses it, and removes the episodes that it had; or it is a copy of another
        bag given.
    failed: Unreadable, changed since it was recorded, or of a different layout. The other bags go
        on.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from rigsync.bags.opening import is_of_dataset
from rigsync.cli.options import (
    AsJson,
    BagsOrStore,
    Ray,
    Verbose,
    Workers,
    show,
    with_source_options,
)
from rigsync.datasets.lerobot.video import CODECS
from rigsync.datasets.staging import FORMATS
from rigsync.datasets.timing import timing_line
from rigsync.library.converting import convert
from rigsync.library.notes import counted
from rigsync.pipeline.commit import DatasetResult
from rigsync.spec.errors import UsageError
from rigsync.spec.refusal import ALLOWABLE
from rigsync.spec.vocabulary import Outcome, Tag

Format = Annotated[str | None, typer.Option(help=f"{', '.join(FORMATS)}. Default: lerobot-v3.")]
Codec = Annotated[
    str | None,
    typer.Option(
        help=f"{', '.join(CODECS)}. Default: a source dataset's own if its video can be copied, or "
        "else h264. h264_copy also copies a camera's H.264 whose keyframes are up to 60 frames "
        "apart, which is quick to write and slower to train on."
    ),
]
Allow = Annotated[
    list[str] | None,
    typer.Option(metavar="WORD", help=f"Take episodes held up by: {', '.join(ALLOWABLE)}."),
]
Outcomes = Annotated[
    list[Outcome] | None,
    typer.Option(
        case_sensitive=False, metavar="WORD", help=f"Take this outcome too: {', '.join(Outcome)}."
    ),
]
Tags = Annotated[
    list[Tag] | None,
    typer.Option(
        case_sensitive=False, metavar="WORD", help=f"Take this tag too: {', '.join(Tag)}."
    ),
]
SyncColumns = Annotated[
    bool | None, typer.Option(help="Leave them out to merge with a dataset that lerobot wrote.")
]


@with_source_options
def command(
    paths: BagsOrStore,
    out: Annotated[Path, typer.Option(help="The dataset folder: new, empty or ours.")],
    format: Format = None,
    outcome: Outcomes = None,
    tag: Tags = None,
    allow: Allow = None,
    program: Annotated[
        Path | None, typer.Option(help="The program file that the bags name, if it is elsewhere.")
    ] = None,
    codec: Codec = None,
    like: Annotated[
        Path | None,
        typer.Option(help="Take the fps, features, units and sizes of this dataset or checkpoint."),
    ] = None,
    split: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=SHARE", help="Write OUT/train and OUT/NAME, as in val=0.1."),
    ] = None,
    sync_columns: SyncColumns = None,
    identities: Annotated[
        bool | None, typer.Option(help="Name operators, hosts and serials. Default: pseudonyms.")
    ] = None,
    forget: Annotated[
        bool, typer.Option("--forget", help="Do without the options that the dataset remembers.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would change, and change nothing.")
    ] = False,
    workers: Workers = None,
    ray: Ray = None,
    verbose: Verbose = False,
    as_json: AsJson = False,
    **keywords: Any,
) -> None:
    """Write a dataset from bags, datasets or a store, or bring one up to date.

    The dataset remembers its options, and one bad source stops no other.
    Exit 1 if a source fails, all are left out, or the dataset is damaged.
    """
    report = convert(
        paths, out, format=format, outcome=outcome, tag=tag, allow=allow, program=program,
        codec=codec, sync_columns=sync_columns, identities=identities, forget=forget,
        dry_run=dry_run, workers=workers, ray=ray, verbose=verbose, like=like, split=split,
        **keywords,
    )  # fmt: skip
    timing = [timing_line(report.timing)] if report.timing else []
    splits = [f"  {name}: {own.total_episodes}" for name, own in report.splits.items()]
    show(as_json, _as_json(report, out), [_summary(report, out, dry_run), *splits, *timing])
    raise typer.Exit(_exit_code(report))


def _summary(report: DatasetResult, out: Path, dry_run: bool) -> str:
    """Say in one line what the dataset holds, and what this conversion changed."""
    counts: Counter[str] = Counter(
        r.change or "added" for r in report.results if r.change or r.parts
    )
    counts += Counter(removed=len(report.removed))
    done = ", ".join(f"{count} {change}" for change, count in counts.items())
    if not (report.total_episodes or done):
        return "No episode qualified, so no dataset was written."
    count = counted(report.total_episodes, "episode")
    holds = f"{out} {'would hold' if dry_run else 'holds'} {count}, {report.total_frames} steps."
    if not done:
        return f"{holds} Nothing changed."
    return f"{holds} {_name_of_sources(report)}{' to be' if dry_run else ''}: {done}."


def _name_of_sources(report: DatasetResult) -> str:
    """Call the sources what the user gave: bags, episodes of a dataset or on video, or both."""
    are_episodes = [r.is_of_videos or is_of_dataset(r.bag) for r in report.results]
    if all(are_episodes):
        return "Episodes"
    return "Bags and episodes" if any(are_episodes) else "Bags"


def _as_json(report: DatasetResult, out: Path) -> dict[str, object]:
    """Return a conversion's results as `--json` prints them."""
    bags = [
        {
            "bag": str(result.bag),
            "status": result.status,
            "reason": str(result.error) if result.error else None,
            "bar": result.bar,
            "change": result.change,
            "why": result.why or None,
            "episodes": [part.entry.id for part in result.parts],
            "notes": result.notes,
        }
        for result in report.results
    ]
    totals: dict[str, object] = {
        "total_episodes": report.total_episodes,
        "total_frames": report.total_frames,
    }
    if report.splits:
        totals["splits"] = {name: own.total_episodes for name, own in report.splits.items()}
    left = {"damaged": report.damaged, "stale": report.stale, "removed": report.removed}
    timing = [asdict(timing) for timing in report.timing]
    return {"dataset": str(out), **totals, "bags": bags, "timing": timing, **left}


def _exit_code(report: DatasetResult) -> int:
    """Return a conversion's exit code: 2 if every source gave a `UsageError`, or there was none.

    Otherwise it is 1 if a source failed, all were left out or the dataset has damaged files, and
    else 0.
    """
    if all(isinstance(result.error, UsageError) for result in report.results):
        return 2
    statuses = {result.status for result in report.results}
    return 1 if report.damaged or "failed" in statuses or statuses == {"left_out"} else 0
