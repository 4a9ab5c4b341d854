"""The whole pipeline: bring a dataset up to date with recordings.

`convert_together` goes through these steps. The package's docstring explains the words.

1. Lock each output dataset, and read the options that it remembers.
2. Settle each source's rig file, labels and options (`plan`).
3. Over all sources, measure the cameras' latencies (`measure`), compare the episodes (`compare`),
   and choose one spelling for each task (`with_one_spelling`).
4. For each source, in a worker, decide what becomes of it and stage its episodes (`write`).
5. In this process, add new sources in batches (`Update.commit`). Replace and remove episodes at
   the end (`finish_together`).

What becomes of a source, as `BagResult.status` and `BagResult.change` report it:

- Skipped ("unchanged"): the dataset holds it undamaged, under the same fingerprint. That is a
  digest of its record, rig, cuts and latencies, of the output's settings, of the code's revisions,
  and of whether the gate admits it. Any `--allow review` that let it in must still hold.
- Written ("converted"): otherwise, each demonstration that the gate admits is aligned and staged.
  The gate is asked before that, and again after the checks if those had yet to run. Any episodes
  that the source had in the dataset are "replaced", all together and in their place.
- Excluded ("left_out"): no demonstration is admitted, or none can be aligned. Any episodes that it
  had are "removed", but only for a reason that the gate gives. They stay if this copy of the bag is
  unfinished or lacks its sidecar, or if it is the second copy in one call.
- Failed ("failed"): it cannot be read, has no task, or does not fit the dataset's layout. It also
  fails if an episode that it has in the dataset can no longer be aligned, or is excluded by the
  checks under other options than last time, unless a verdict removes another of its episodes
  (`write._note_change`). Its earlier episodes stay. If the call has options that the dataset does
  not remember, and such a source is already in that dataset, no other source is changed either.
  One that cannot even be opened has no id, and counts as not given.

Episodes whose source is not given stay as they are, with two exceptions: those of a partly copied
bag whose complete copy is given, and those that were deleted from a LeRobot dataset that is given
in full. Both are removed. The filter `--where` is the caller's to apply, when it finds the bags.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rigsync.bags.bag import Bag
from rigsync.bags.opening import is_lerobot, is_of_dataset
from rigsync.datasets.dataset import Dataset
from rigsync.datasets.manifest import MANIFEST, load_provenance
from rigsync.datasets.privacy import Privacy
from rigsync.episodes.executors import Executor
from rigsync.pipeline.codec import codec_that_copies
from rigsync.pipeline.commit import DatasetResult, Update
from rigsync.pipeline.compare import compare
from rigsync.pipeline.earlier import converted_neighbours
from rigsync.pipeline.finish import finish_together, wait_together
from rigsync.pipeline.jobs import BagResult, Job
from rigsync.pipeline.measure import measure
from rigsync.pipeline.overview import Overview
from rigsync.pipeline.plan import Source, commonest_rig_first, one_scan_each, plan
from rigsync.pipeline.recipe import Recipe, recipe_in
from rigsync.pipeline.tasks import with_one_spelling
from rigsync.pipeline.upgrade import upgrade_dataset
from rigsync.pipeline.write import Progress, write
from rigsync.quality.collection.comparison import REPLACED_CHECK, Comparison
from rigsync.spec.errors import UsageError
from rigsync.spec.home import dry_run
from rigsync.spec.options import Options
from rigsync.spec.splits import Split
from rigsync.spec.template import Template

RELEASE_LABEL = "release.json"
DRAFT_NAME = "rig.yaml"
REPORT_NAME = "report.html"

Work = Callable[[Path, Job], BagResult]
# Runs the work on each job, and sees that the files which it writes end up in the staging folder.
Runner = Callable[[Work, list[Job], Path], Iterable[BagResult]]


@dataclass(frozen=True)
class Execution:
    """Where the work runs, and who hears of it. Without a `runner`, `executor` also writes.

    `progress` is given the share of the current source that is done. It can serve only where the
    work runs in this process.
    """

    executor: Executor = map
    runner: Runner | None = None
    on_result: Callable[[BagResult], None] = lambda result: None
    progress: Progress | None = None


def convert(
    bags: Sequence[Bag],
    out: Path,
    options: Options,
    execution: Execution | None = None,
    privacy: Privacy | None = None,
    overview: Overview | None = None,
) -> DatasetResult:
    """Bring the dataset in `out` up to date with these recordings, and create it if need be.

    New recordings are added, unchanged ones skipped, changed ones replaced, and those that are now
    excluded removed. A recording that fails is reported in the result and keeps its episodes. It
    stops no other, unless the call has new options and the dataset already holds it: then nothing
    changes. Measurements and verdicts are added to the recordings' sidecar files.

    Options that are not given are those that the dataset remembers. `overview` is filled in with
    the latencies and the comparison. A release gives its own `privacy`; by default, names get this
    user's pseudonyms.
    """
    outputs = {out: options.split}
    return convert_together(bags, outputs, options, execution, privacy, overview)[out]


def convert_together(
    bags: Sequence[Bag],
    outputs: Mapping[Path, Split | None],
    options: Options,
    execution: Execution | None = None,
    privacy: Privacy | None = None,
    overview: Overview | None = None,
) -> dict[Path, DatasetResult]:
    """Bring several datasets up to date with the same recordings, and return each one's result.

    `outputs` gives each folder the split whose episodes it takes, or None for all episodes. The
    recordings are planned, measured and compared once, and only writing is done for each folder, as
    `convert` describes. A drafted rig file is saved as `rig.yaml` for the user to edit, and a
    report is deleted if episodes were replaced or removed.

    Raise a `UsageError` if a folder belongs to a release, lies in an input, holds other files than
    a dataset, or is being written by another process.
    """
    execution, overview = execution or Execution(), overview or Overview()
    executor = execution.executor
    first, split = next(iter(outputs.items()))
    draft = (first.parent if split else first) / DRAFT_NAME  # All splits are read alike.
    for out in outputs:
        _require_writable(out, bags, options)
    with ExitStack() as stack:
        stack.enter_context(dry_run(options.dry_run))
        # Lock the outputs, and read the options that they remember.
        datasets = {
            out: stack.enter_context(Dataset(out, options.format, options.dry_run))
            for out in outputs
        }
        recipes = {
            out: Recipe() if options.release else upgrade_dataset(dataset, recipe_in(out)[1], bags)
            for out, dataset in datasets.items()
        }
        recipe = Recipe.shared_by([recipes[out] for out in outputs if datasets[out].entries])
        if template := recipe.with_options(options).template:
            options = _as_template_needs(options, template)

        # Settle how each recording is read, and then learn what takes all of them to tell.
        sources = plan(bags, options, executor, recipe, draft, overview.on_planned, first)
        sources = commonest_rig_first(sources)
        stack.enter_context(one_scan_each(sources))
        if not options.release:  # A release has pinned what was measured and judged.
            entries = [entry for dataset in datasets.values() for entry in dataset.entries]
            # Bags that are already converted help to measure latencies, and are not written again.
            earlier: list[Source] = []
            if neighbours := converted_neighbours(bags, entries):
                as_before = Options(fallback=options.fallback, dry_run=options.dry_run)
                earlier = plan(neighbours, as_before, executor, recipe, draft)
            overview.latencies = measure([*sources, *earlier], executor)
            overview.comparison = compare(sources, executor)
            kept_tasks = [*template.tasks] if template else []
            kept_tasks += [entry.task for entry in entries]
            sources = with_one_spelling(sources, kept_tasks, overview.comparison, executor)
            is_fresh = options.forget or not entries
            if is_fresh and not options.codec and datasets[first].format.startswith("lerobot"):
                options = options.changed(codec=codec_that_copies(sources))

        # Workers load, align, check and write each recording, and this process commits them.
        # `write` decides what becomes of a source, and `update` when the dataset changes.
        run = execution.runner or on_shared_disk(executor)
        updates = {}
        for out, dataset in datasets.items():
            # A split that was empty until now starts from what the others remember.
            own_recipe = recipes[out] if dataset.entries else recipe.model_copy(deep=True)
            own_options = options.changed(split=outputs[out])
            on_result = execution.on_result
            updates[out] = Update(dataset, own_recipe, sources, own_options, privacy, on_result)
        wait_together(updates)
        for out, update in updates.items():
            jobs = list(map(update.job, sources))
            for result in run(partial(write, execution.progress), jobs, datasets[out].staging):
                _add_notes(result, overview.comparison)
                update.commit(result)
            update.commit_batch()
        reports = finish_together(updates)
        for report in () if options.dry_run else reports.values():
            _keep_draft(sources, report, draft)
            _remove_outdated_report(report, draft.with_name(REPORT_NAME))
    return reports


def on_shared_disk(executor: Executor = map) -> Runner:
    """Return the runner for workers that can write to the staging folder themselves."""
    return lambda work, jobs, staging: executor(partial(work, staging), jobs)


def _as_template_needs(options: Options, template: Template) -> Options:
    """Return the options with the template's rate, and without `sync.` columns.

    The template is the form of the dataset that `--like` names. Its codec is taken only if this
    call gives the template and no codec. The `sync.` columns have one entry for each stream, which
    differ between the sources.
    """
    return options.changed(
        changes=(*options.changes, f"fps={template.fps}"),
        codec=options.codec or (options.template and options.template.codec),
        sync_columns=False,
    )


def _add_notes(result: BagResult, comparison: Comparison) -> None:
    """Add the notes from comparing the episodes to a source's result, if it wrote any episode.

    They take the place of its own notes on dimensions that never move, which one episode alone
    cannot judge.
    """
    compared = [
        episode_id for episode_id in result.episode_ids if episode_id in comparison.findings
    ]
    if compared and result.parts:
        result.notes = [note for note in result.notes if not note.startswith(REPLACED_CHECK)]
        result.notes += [
            str(note) for episode_id in compared for note in comparison.notes(episode_id)
        ]


def _require_writable(out: Path, bags: Sequence[Bag], options: Options) -> None:
    """Refuse an output that belongs to a release, or lies in a dataset that is being read."""
    settings = load_provenance(out, 0).get("settings", ()) if (out / MANIFEST).is_file() else ()
    is_release = "release" in settings or (out.resolve().parent / RELEASE_LABEL).is_file()
    if is_release and not options.release:
        remedy = "Choose another folder, or make a new release."
        raise UsageError(f"{out} belongs to a release, which never changes", remedy)
    for source in {bag.path.resolve().parent for bag in bags if is_of_dataset(bag.path)}:
        if source == out.resolve() or (is_lerobot(source) and source in out.resolve().parents):
            cause = f"{out} would be written into the input, which never changes"
            raise UsageError(cause, "Choose another --out.")


def _remove_outdated_report(result: DatasetResult, path: Path) -> None:
    """Delete the report at `path` if the conversion replaced or removed any episode.

    It may show an episode that has since been rejected or withdrawn.
    """
    if result.removed or any(source.change for source in result.results):
        path.unlink(missing_ok=True)


def _keep_draft(sources: Sequence[Source], report: DatasetResult, path: Path) -> None:
    """Save at `path` the first drafted rig file that gave episodes, and tell the user to edit it.

    Do nothing if that file exists, or if no episode was written from a draft.
    """
    converted = {r.bag for r in report.results if r.parts and r.recipe and r.recipe.draft}
    draft = next((bag.draft for bag, _ in sources if bag.draft and bag.path in converted), None)
    if draft and not path.exists():
        path.write_text(draft, encoding="utf-8")
        print(f"To change the draft, edit {path} and convert again.", file=sys.stderr)
