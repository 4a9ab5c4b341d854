"""Write a dataset, or bring one up to date. What happens to each bag is told on stderr."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rigsync.bags.bag import Bag
from rigsync.bags.opening import dataset_of, is_lerobot
from rigsync.bags.tables.episode import DatasetEpisode
from rigsync.datasets.convert import DatasetResult, recipe_in
from rigsync.datasets.convert import convert as update
from rigsync.datasets.journal import STAGING
from rigsync.datasets.prepare import BagResult, ConvertOptions, Progress
from rigsync.episodes.drafting.sharing import by_rig
from rigsync.fleet.scratch import runner_for
from rigsync.library.notes import Notes
from rigsync.library.options import Place, SourceOptions, input_of, path_of
from rigsync.library.progress import progress
from rigsync.library.reading import Words, selection_of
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
    **told: Unpack[SourceOptions],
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
    bags, catalog, paths = given.sources.bags, given.sources.catalog, given.sources.paths
    if not (format or manifest) and (version := _older_lerobot_among(bags)):
        remedy = "To write v2.1, which openpi and GR00T read, add --format lerobot-v2.1."
        print(f"{out} will be LeRobot v3.0, and its source is {version}. {remedy}", file=sys.stderr)
    named = use_program(Path(program).expanduser()) if program else None
    for bag in bags:
        bag.program = bag.program or named
    selection = selection_of(told.get("where"), outcome, tag, allow)
    settings = ConvertOptions(
        format, given.reading, selection, codec, sync_columns, identities, forget, dry_run
    )
    has_rig = not forget and any(each.rig and not each.like for each in recipe.readings.values())
    draft = out / DRAFT_NAME
    with (
        executor_of(
            ray, workers, len(bags), paths if catalog else [*paths, out / STAGING]
        ) as executor,
        telling(len(bags), fails_alone=True) as (show, advance),
    ):
        given.prepare(executor, draft, bool(given.definitions) or not has_rig or draft.exists())
        if len({bag.draft for bag in bags} - {None}) > 1:
            bags = _commonest_first(bags)
        run = runner_for(executor, catalog.store if catalog else None)
        report = update(
            bags, out, settings, run, show, advance if executor is map else None, executor
        )
    if not dry_run:
        _keep_draft(bags, report, draft)
    for ids, what in (report.damaged, "damaged files"), (report.stale, "an older rigsync's work"):
        if ids:
            held_text = f"{out} holds {what} in {len(ids)} of its episodes, such as {ids[0]}"
            print(f"warning: {held_text}. Give their bags, to have them redone.", file=sys.stderr)
    return report


def _older_lerobot_among(bags: Sequence[Bag]) -> str | None:
    firsts = {bag.path.parent: bag.path for bag in bags if isinstance(bag, DatasetEpisode)}
    formats = (dataset_of(path).format for root, path in firsts.items() if is_lerobot(root))
    return next((format for format in formats if " v2." in format), None)


def _commonest_first(bags: Sequence[Bag]) -> list[Bag]:
    rigs = by_rig(bags)
    told = "; ".join(f"{len(each)} like {each[0]}" for each in rigs)
    remedy = "Convert the bags that do not fit the first on their own, with another --out."
    print(f"These bags are of {len(rigs)} rigs: {told}. {remedy}", file=sys.stderr)
    return [bag for each in rigs for bag in each]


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


@contextlib.contextmanager
def telling(
    total: int, fails_alone: bool = False
) -> Iterator[tuple[Callable[[BagResult], None], Progress]]:
    """Yields what shows each bag's result, and what shows how far the present bag is.

    With `fails_alone`, the failure of the only bag is raised, as that of the whole call.
    """
    done, notes = 0, Notes()

    def show(result: BagResult) -> None:
        nonlocal done
        tell(done := done + 1)
        if fails_alone and total == 1 and result.status == "failed" and result.error:
            raise result.error
        print(f"[{done}/{total}] {_describe(result)}", file=sys.stderr)
        for note in result.notes:
            if total == 1:
                print(f"      note: {note}", file=sys.stderr)
            else:
                notes.add(result.bag.name, note)

    with progress("Converting", total) as tell:
        yield show, lambda share: tell(done + share)
    for line in notes.lines():
        print(line, file=sys.stderr)


def _describe(result: BagResult) -> str:
    steps = sum(part.entry.steps for part in result.parts)
    detail = f": {result.error}" if result.error else f", {steps} steps" if steps else ""
    line = f"{result.bag}: {result.status.replace('_', ' ')}{detail}"
    if result.change:
        why = f": {result.why}" if result.parts else ""
        line += f"\n      its episodes in the dataset are {result.change}{why}"
    return line
