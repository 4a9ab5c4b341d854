"""`rigsync convert`."""

from __future__ import annotations

import contextlib
import json
import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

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
from rigsync.datasets.convert import DatasetResult, convert, recipe_in
from rigsync.datasets.dataset import CODECS, FORMATS
from rigsync.datasets.journal import STAGING
from rigsync.datasets.prepare import BagResult, ConvertOptions
from rigsync.datasets.timing import timing_line
from rigsync.episodes.takes import ReadOptions, planned_takes
from rigsync.fleet.scratch import runner_for
from rigsync.quality.gate import USUAL_OUTCOMES, Selection
from rigsync.quality.programs import use_program
from rigsync.quality.refusal import ALLOWABLE
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.model import suggest
from rigsync.spec.vocabulary import Outcome, Tag

DRAFT_NAME = "rig.yaml"

Format = Annotated[str | None, typer.Option(help=f"{', '.join(FORMATS)}. Default: lerobot-v3.")]
Codec = Annotated[str | None, typer.Option(help=f"{', '.join(CODECS)}. Default: h264.")]
Allow = Annotated[
    list[str] | None,
    typer.Option(metavar="WORD", help=f"Take episodes held up by: {', '.join(ALLOWABLE)}."),
]
Outcomes = Annotated[
    list[Outcome] | None,
    typer.Option(case_sensitive=False, help="Take this outcome too. May be repeated."),
]
Tags = Annotated[
    list[Tag] | None,
    typer.Option(case_sensitive=False, help="Take episodes with this tag too. May be repeated."),
]
SyncColumns = Annotated[
    bool | None, typer.Option(help="Leave them out to merge with a dataset that lerobot wrote.")
]


def command(
    paths: BagsOrStore,
    out: Annotated[Path, typer.Option(help="The dataset folder: new, empty or ours.")],
    format: Format = None,
    where: Where = None,
    rig: RigOverride = None,
    changes: Changes = None,
    without: Annotated[
        list[str] | None,
        typer.Option(metavar="STREAM", help="Leave out a stream. May be repeated."),
    ] = None,
    definitions: Definitions = None,
    task: Task = None,
    labels: Labels = None,
    cut: Cut = None,
    wordings: Wordings = None,
    sidecars: Sidecars = None,
    outcome: Outcomes = None,
    tag: Tags = None,
    allow: Allow = None,
    program: Annotated[
        Path | None, typer.Option(help="The program file that the bags name, if it is elsewhere.")
    ] = None,
    codec: Codec = None,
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
    as_json: AsJson = False,
) -> None:
    """Write a dataset from bags or a store, or bring one up to date."""
    require_folder(out)
    if sidecars and not sidecars.is_dir():
        raise UsageError(f"--sidecars {sidecars} is no folder", "Check the path, or leave it out.")
    manifest, recipe = recipe_in(out)
    if recipe.flags and not forget:
        print(f"{out} remembers: {' '.join(recipe.flags)}", file=sys.stderr)
    held = [entry.source for entry in manifest.episodes] if manifest else []
    usual = () if forget else recipe.selection.where
    sources = sources_of(paths, where, labels, sidecars, usual, held, reading_of(rig=rig))
    bags, catalog, total = sources.bags, sources.catalog, len(sources.bags)
    given = use_program(program) if program else None
    for bag in bags:
        bag.program = bag.program or given
    changes = [*(changes or ()), *(f"streams.{name}=null" for name in without or ())]
    reading = reading_of(bags, rig, changes, task, labels, cut, wordings)
    selection = selection_of(where, outcome, tag, allow)
    settings = ConvertOptions(
        format, reading, selection, codec, sync_columns, identities, forget, dry_run
    )
    shared = sources.paths if catalog else [*sources.paths, out / STAGING]
    console = Console(stderr=True)
    with (
        executor_of(ray, workers, total, shared) as executor,
        Progress(console=console, transient=True, disable=not console.is_terminal) as bar,
    ):
        has_rig = not forget and any(
            each.rig and not each.like for each in recipe.readings.values()
        )
        if rig or definitions or not has_rig or (out / DRAFT_NAME).exists():
            draft_for(bags, rig, executor, definitions, out / DRAFT_NAME)
        _require_streams(without or [], bags, reading)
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
        report = convert(
            bags, out, settings, run, show, advance if executor is map else None, executor
        )
    if not dry_run:
        _keep_draft(bags, report, out / DRAFT_NAME)
    for ids, what in (report.damaged, "damaged files"), (report.stale, "an older rigsync's work"):
        if ids:
            told = f"{out} holds {what} in {len(ids)} of its episodes, such as {ids[0]}"
            print(f"warning: {told}. Give their bags, to have them redone.", file=sys.stderr)
    print(json.dumps(_as_json(report, out)) if as_json else _summary(report, out, dry_run))
    if report.timing and not as_json:
        print(timing_line(report.timing))
    raise typer.Exit(_exit_code(report))


def _require_streams(names: list[str], bags: Sequence[Bag], reading: ReadOptions) -> None:
    """A bag may lack a stream that is left out, so a misspelt name would else pass unseen."""
    known: set[str] = set()
    for handle in bags:
        if known >= set(names):
            return
        with contextlib.suppress(DataError, OSError), handle.opened() as bag:
            known |= planned_takes(bag, replace(reading, changes=()))[0].whole.rig.streams.keys()
    for name in set(names) - known:
        raise UsageError(f"No bag has a stream '{name}'", suggest(name, sorted(known)))


def _keep_draft(bags: Sequence[Bag], report: DatasetResult, path: Path) -> None:
    converted = {r.bag for r in report.results if r.parts and r.reading and r.reading.draft}
    draft = next((bag.draft for bag in bags if bag.draft and bag.path in converted), None)
    if draft and not path.exists():
        path.write_text(draft, encoding="utf-8")
        print(f"To change the draft, edit {path} and convert again.", file=sys.stderr)


def selection_of(
    where: list[str] | None,
    outcomes: list[Outcome] | None,
    tags: list[Tag] | None,
    allow: list[str] | None,
) -> Selection:
    return Selection(
        where=tuple(where or ()),
        outcomes=tuple(sorted({*USUAL_OUTCOMES, *(outcomes or ())})),
        tags=tuple(sorted(set(tags or ()))),
        allow=words_of("--allow", allow, [bar.value for bar in ALLOWABLE]),
    )


def words_of(option: str, given: list[str] | None, valid: Any) -> tuple[Any, ...]:
    """Once each and in order. `a,b` is two, and a field may have its full name."""
    words = {w.strip().lower().replace("-", "_") for text in given or () for w in text.split(",")}
    words = {word.removesuffix("_id").removesuffix("_serial") for word in words}
    for word in sorted(words - set(valid)):
        raise UsageError(f"{option} does not know '{word}'", suggest(word, list(valid)))
    if len(words) > 1 and option in ("--split-by", "--codec"):
        raise UsageError(f"{option} takes one word", "Choose one.")
    return tuple(sorted(words))


def require_folder(out: Path) -> None:
    """A URL would silently become a folder named `s3:`."""
    if re.fullmatch(r"\w+:", out.parts[0] if out.parts else ""):
        raise UsageError("--out is a URL", "Give a folder on this host, and copy it afterwards.")


def describe(result: BagResult) -> str:
    steps = sum(part.entry.steps for part in result.parts)
    detail = f": {result.error}" if result.error else f", {steps} steps" if steps else ""
    line = f"{result.bag}: {result.status.replace('_', ' ')}{detail}"
    if result.change:
        line += f"\n      {result.change} in the dataset" + f": {result.why}" * bool(result.parts)
    return "\n      note: ".join([line, *result.notes])


def _summary(report: DatasetResult, out: Path, dry_run: bool) -> str:
    counts = Counter(r.change or "added" for r in report.results if r.change or r.parts)
    done = ", ".join(f"{count} {change}" for change, count in counts.items())
    if not (report.total_episodes or done):
        return "No episode qualified, so no dataset was written."
    count = f"{report.total_episodes} episode{'s' * (report.total_episodes != 1)}"
    holds = f"{out} {'would hold' if dry_run else 'holds'} {count}, {report.total_frames} steps."
    return f"{holds} Bags{' to be' * dry_run}: {done}." if done else f"{holds} Nothing changed."


def _as_json(report: DatasetResult, out: Path) -> dict[str, object]:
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
    totals = {"total_episodes": report.total_episodes, "total_frames": report.total_frames}
    left = {"damaged": report.damaged, "stale": report.stale}
    timing = [asdict(each) for each in report.timing]
    return {"dataset": str(out), **totals, "bags": bags, "timing": timing, **left}


def _exit_code(report: DatasetResult) -> int:
    if all(isinstance(result.error, UsageError) for result in report.results):
        return 2
    statuses = {result.status for result in report.results}
    return 1 if report.damaged or "failed" in statuses or statuses == {"left_out"} else 0
