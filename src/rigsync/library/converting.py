"""Write a dataset, or bring one up to date. What happens to each bag is printed on stderr."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rigsync.bags.bag import Bag
from rigsync.bags.opening import dataset_of, is_lerobot, is_of_dataset
from rigsync.datasets.journal import STAGING
from rigsync.datasets.like.template import template_of
from rigsync.fleet.scratch import runner_for
from rigsync.library.describing import introduce_bags
from rigsync.library.notes import FEW_EPISODES, Notes
from rigsync.library.options import Place, SourceKeywords, Words, options_of, path_of
from rigsync.library.progress import WithProgress
from rigsync.library.reports import write_dataset_report
from rigsync.library.sources import Found, executor_of, find
from rigsync.library.splitting import outputs_of, splits_for, sum_of_splits
from rigsync.pipeline import convert as pipeline
from rigsync.pipeline.commit import DatasetResult
from rigsync.pipeline.jobs import BagResult
from rigsync.pipeline.overview import Overview
from rigsync.pipeline.recipe import recipe_in
from rigsync.spec import home
from rigsync.spec.errors import UsageError
from rigsync.spec.options import Options
from rigsync.spec.refusal import ExclusionReason

if TYPE_CHECKING:
    from typing_extensions import Unpack


def convert(
    source: Place | Sequence[Place],
    out: Place,
    *,
    format: str | None = None,
    codec: str | None = None,
    like: Place | None = None,
    split: Words = None,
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
    verbose: bool = False,
    **keywords: Unpack[SourceKeywords],
) -> DatasetResult:
    """Write a dataset, or bring one up to date. One bad recording stops no other.

    An existing dataset remembers the options that it was made with, and loses the episodes of any
    given source that is now excluded. Progress and warnings are printed on stderr.

    Args:
        source: Bags, folders of bags, datasets, or one store.
        out: The dataset's folder: new, empty, or written by rigsync.
        format: "lerobot-v3", "lerobot-v2.1", "rlds" or a plug-in's.
        codec: The codec of colour videos.
        like: A dataset, or a checkpoint, whose features, units and sizes every episode is given.
            A new dataset made from both bags and datasets takes those of the first dataset.
        split: Shares such as "val=0.1". `out` then gets a dataset for each, and one for `train`.
        outcome: Further outcomes to take, beside success and unknown.
        tag: Tags whose episodes are taken too.
        allow: Reasons of the gate that are not to keep an episode out, such as "review".
        program: The program file that the bags name, if it is elsewhere.
        sync_columns: False leaves out the `sync.` columns.
        identities: True names operators, hosts and serials, in place of pseudonyms.
        forget: Do without the options that the dataset remembers.
        dry_run: Say what would change, and change nothing.
        workers: How many processes to use. None takes one a core, unless the job is small.
        ray: The address of a Ray cluster to work on.
        verbose: Print a line for each source, however many there are.
        keywords: The other options of `rigsync convert`, such as `task`, `set` and `cut`.

    Returns:
        The dataset's totals and `timing`, and `results` with each source's `status` and `error`.

    Raises:
        RigsyncError: If a path or an option is wrong, or the only source cannot be converted.
    """
    out = Path(out).expanduser()
    require_folder(out)
    options = options_of(keywords, outcome, tag, allow).changed(
        format=format,
        codec=codec,
        program=path_of(program),
        sync_columns=sync_columns,
        identities=identities,
        forget=forget,
        dry_run=dry_run,
    )
    if options.sidecars and not options.sidecars.is_dir():
        cause = f"--sidecars {options.sidecars} is no folder"
        raise UsageError(cause, "Check the path, or leave it out.")
    if dry_run:
        print("This is a dry run: nothing that follows is really done.", file=sys.stderr)
    with home.dry_run(dry_run):
        splits = splits_for(out, split)
        outputs = outputs_of(out, splits)
        roots = list(outputs)
        sources, is_new = _find_sources(source, roots, options)
        if like := like or (_first_dataset_among_bags(sources.bags) if is_new else None):
            options = options.changed(template=template_of(Path(like).expanduser()))
        if is_new and not format and (version := _older_lerobot_among(sources.bags)):
            remedy = "To write v2.1, which openpi and GR00T read, add --format lerobot-v2.1."
            print(f"{out} will be LeRobot v3.0; its source is {version}. {remedy}", file=sys.stderr)
        overview = Overview(partial(introduce_bags, True))
        total = len(sources.bags)
        shared = (
            sources.paths if sources.catalog else [*sources.paths, *(r / STAGING for r in roots)]
        )
        with (
            executor_of(ray, workers, total, shared) as executor,
            showing_results(total, True, verbose) as show,
        ):
            showing = WithProgress(executor)
            runner = runner_for(showing, sources.catalog.store if sources.catalog else None)
            progress = showing.advance_within if executor is map else None
            execution = pipeline.Execution(showing, runner, show, progress)
            reports = pipeline.convert_together(
                sources.bags, outputs, options, execution, overview=overview
            )
            report = sum_of_splits(reports) if splits else reports[out]
    if not dry_run:
        write_dataset_report(out, report, overview)
    for ids, what in (report.damaged, "damaged files"), (report.stale, "an older rigsync's work"):
        if ids:
            held_text = f"{out} holds {what} in {len(ids)} of its episodes, such as {ids[0]}"
            print(f"warning: {held_text}. Convert their sources to redo them.", file=sys.stderr)
    for episode_id in report.removed:
        print(f"removed: {episode_id}, which its source dataset no longer has", file=sys.stderr)
    return report


def _find_sources(
    source: Place | Sequence[Place], roots: Sequence[Path], options: Options
) -> tuple[Found, bool]:
    """Return the recordings to convert, and whether none of `roots` holds a dataset yet.

    The filter that the dataset remembers applies, and its remembered options are printed on stderr,
    unless `options.forget` is set. Recordings that it already holds are included whatever the
    filter.
    """
    stored = [recipe_in(root) for root in roots]
    manifests = [manifest for manifest, _ in stored if manifest]
    recipe = next((recipe for manifest, recipe in stored if manifest), stored[0][1])
    if recipe.flags and not options.forget:
        print(f"{roots[0]} remembers: {' '.join(recipe.flags)}", file=sys.stderr)
    # What the dataset holds passes the gate again, whatever the filter selects.
    held = [entry.source for manifest in manifests for entry in manifest.episodes]
    selection = recipe.with_options(options).selection
    return find(source, options.changed(selection=selection), held), not manifests


def _first_dataset_among_bags(bags: Sequence[Bag]) -> Path | None:
    """Return the folder of the first dataset if bags and datasets are mixed, and else None.

    It says so on stderr. Bags and a dataset can share one output only if the bags take the
    dataset's form.
    """
    episodes = [bag.path for bag in bags if is_of_dataset(bag.path)]
    if not 0 < len(episodes) < len(bags):
        return None
    root = dataset_of(episodes[0]).path
    print(f"Bags are mixed with a dataset, so all are written --like {root}", file=sys.stderr)
    return root


def _older_lerobot_among(bags: Sequence[Bag]) -> str | None:
    """Return the format of the first source that is a LeRobot v2 dataset, or None."""
    firsts = {bag.path.parent: bag.path for bag in bags if is_of_dataset(bag.path)}
    formats = (dataset_of(path).format for root, path in firsts.items() if is_lerobot(root))
    return next((format for format in formats if " v2." in format), None)


def require_folder(out: Path) -> None:
    """Raise a `UsageError` if the output is a URL, which would silently become a folder `s3:`.

    The folder need not exist.
    """
    if re.fullmatch(r"\w+:", out.parts[0] if out.parts else ""):
        raise UsageError("--out is a URL", "Give a folder on this host, and copy it afterwards.")


@contextlib.contextmanager
def showing_results(
    total: int, fails_alone: bool = False, verbose: bool = False
) -> Iterator[Callable[[BagResult], None]]:
    """Give a function that prints each of `total` bags' results on stderr, for this block.

    The bags are gone through once for each split. Each gets a line if they are few or `verbose` is
    set, and otherwise failures and exclusions are summed up by cause when the block ends. With
    `fails_alone`, the failure of the only bag is raised, as that of the whole call.
    """
    done, notes = 0, Notes()
    summaries = {word: Notes(word) for word in ("failed", "left out", "removed", "replaced")}

    def show(result: BagResult) -> None:
        """Count one bag's result, and print it or keep it for the summary.

        A result that belongs to another split is only counted. With `fails_alone`, the only bag's
        failure is raised.
        """
        nonlocal done
        done += 1
        if fails_alone and total == 1 and result.status == "failed" and result.error:
            raise result.error
        if result.bar is ExclusionReason.OTHER_SPLIT:
            return
        if verbose or total <= FEW_EPISODES:
            print(f"[{(done - 1) % total + 1}/{total}] {_describe(result)}", file=sys.stderr)
        elif result.change:
            summaries[result.change].add(result.bag.name, result.why)
        elif error := result.error:
            word = result.status.replace("_", " ")
            summaries[word].add(result.bag.name, error.cause, error.remedy)
        for note in result.notes:
            if total == 1:
                print(f"      note: {note}", file=sys.stderr)
            else:
                notes.add(result.bag.name, note)

    yield show
    for summary in (*summaries.values(), notes):
        for line in summary.lines():
            print(line, file=sys.stderr)


def _describe(result: BagResult) -> str:
    """Say what became of one source, and of the episodes that it had in the dataset."""
    steps = sum(part.entry.steps for part in result.parts)
    detail = f": {result.error}" if result.error else f", {steps} steps" if steps else ""
    line = f"{result.bag}: {result.status.replace('_', ' ')}{detail}"
    if result.change:
        why = f": {result.why}" if result.parts else ""
        line += f"\n      its episodes in the dataset are {result.change}{why}"
    return line
