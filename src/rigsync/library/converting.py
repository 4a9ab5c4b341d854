"""Write a dataset, or bring one up to date. What happens to each bag is told on stderr."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rigsync.bags.bag import Bag
from rigsync.datasets.convert import DatasetResult, recipe_in
from rigsync.datasets.convert import convert as update
from rigsync.datasets.journal import STAGING
from rigsync.datasets.prepare import BagResult, ConvertOptions
from rigsync.fleet.scratch import runner_for
from rigsync.library.options import Place, Reading, Words, input_of, listed, path_of
from rigsync.library.progress import progress
from rigsync.library.reading import draft_for, selection_of
from rigsync.library.sources import executor_of
from rigsync.quality.programs import use_program
from rigsync.spec.errors import UsageError

if TYPE_CHECKING:
    from typing_extensions import Unpack

DRAFT_NAME = "rig.yaml"


def convert(
    source: Place | Sequence[Place],
    out: Place,
    *,
    format: str | None = None,
    codec: str | None = None,
    outcome: Words = None,
    tag: Words = None,
    allow: Words = None,
    program: Place | None = None,
    sync_columns: bool | None = None,
    identities: bool | None = None,
    forget: bool = False,
    dry_run: bool = False,
    workers: int | None = 1,
    ray: str | None = None,
    **told: Unpack[Reading],
) -> DatasetResult:
    """Write the dataset `out` from bags, a store or a dataset. One bad bag stops no other."""
    require_folder(out := Path(out).expanduser())
    if (sidecars := path_of(told.get("sidecars"))) and not sidecars.is_dir():
        raise UsageError(f"--sidecars {sidecars} is no folder", "Check the path, or leave it out.")
    manifest, recipe = recipe_in(out)
    if recipe.flags and not forget:
        print(f"{out} remembers: {' '.join(recipe.flags)}", file=sys.stderr)
    held = [entry.source for entry in manifest.episodes] if manifest else []
    given = input_of(source, told, () if forget else recipe.selection.where, held)
    sources, reading, rig, definitions = given.sources, given.reading, given.rig, given.definitions
    bags, catalog, total = sources.bags, sources.catalog, len(sources.bags)
    named = use_program(Path(program)) if program else None
    for bag in bags:
        bag.program = bag.program or named
    selection = selection_of(*map(listed, (told.get("where"), outcome, tag, allow)))
    settings = ConvertOptions(
        format, reading, selection, codec, sync_columns, identities, forget, dry_run
    )
    shared = sources.paths if catalog else [*sources.paths, out / STAGING]
    with (
        executor_of(ray, workers, total, shared) as executor,
        progress("Converting", total) as tell,
    ):
        has_rig = not forget and any(
            each.rig and not each.like for each in recipe.readings.values()
        )
        if rig or definitions or not has_rig or (out / DRAFT_NAME).exists():
            draft_for(bags, rig, executor, definitions, out / DRAFT_NAME)
        given.require_streams()
        done = 0

        def show(result: BagResult) -> None:
            nonlocal done
            done += 1
            tell(done)
            if total == 1 and result.status == "failed" and result.error:
                raise result.error
            print(f"[{done}/{total}] {describe(result)}", file=sys.stderr)

        def advance(share: float) -> None:
            tell(done + share)

        run = runner_for(executor, catalog.store if catalog else None)
        report = update(
            bags, out, settings, run, show, advance if executor is map else None, executor
        )
    if not dry_run:
        _keep_draft(bags, report, out / DRAFT_NAME)
    for ids, what in (report.damaged, "damaged files"), (report.stale, "an older rigsync's work"):
        if ids:
            held_text = f"{out} holds {what} in {len(ids)} of its episodes, such as {ids[0]}"
            print(f"warning: {held_text}. Give their bags, to have them redone.", file=sys.stderr)
    return report


def _keep_draft(bags: Sequence[Bag], report: DatasetResult, path: Path) -> None:
    converted = {r.bag for r in report.results if r.parts and r.reading and r.reading.draft}
    draft = next((bag.draft for bag in bags if bag.draft and bag.path in converted), None)
    if draft and not path.exists():
        path.write_text(draft, encoding="utf-8")
        print(f"To change the draft, edit {path} and convert again.", file=sys.stderr)


def require_folder(out: Path) -> None:
    """A URL would silently become a folder named `s3:`."""
    if re.fullmatch(r"\w+:", out.parts[0] if out.parts else ""):
        raise UsageError("--out is a URL", "Give a folder on this host, and copy it afterwards.")


def describe(result: BagResult) -> str:
    steps = sum(part.entry.steps for part in result.parts)
    detail = f": {result.error}" if result.error else f", {steps} steps" if steps else ""
    line = f"{result.bag}: {result.status.replace('_', ' ')}{detail}"
    if result.change:
        line += (
            f"\n      its episodes in the dataset are {result.change}"
            + f": {result.why}" * bool(result.parts)
        )
    return "\n      note: ".join([line, *result.notes])
