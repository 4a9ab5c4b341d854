"""Bring a dataset up to date with bags. The commands and the converter node all come here."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from rigsync.bags.bag import Bag
from rigsync.bags.opening import is_lerobot, is_of_dataset
from rigsync.calibration.sessions import measure_latencies
from rigsync.datasets.dataset import Dataset
from rigsync.datasets.manifest import MANIFEST, Manifest, damaged, load_index, load_provenance
from rigsync.datasets.prepare import (
    REVISION,
    BagResult,
    ConvertOptions,
    Job,
    Known,
    Progress,
    options_for,
    prepare,
)
from rigsync.datasets.privacy import Privacy
from rigsync.datasets.recipe import BagRecipe, Recipe
from rigsync.datasets.timing import StreamTiming, timing_of
from rigsync.episodes.executors import Executor
from rigsync.episodes.takes import ReadOptions, planned_takes
from rigsync.quality.programs import program_over
from rigsync.quality.refusal import Bar
from rigsync.spec.errors import DataError, RejectedError, RigsyncError, UsageError
from rigsync.spec.home import own_key

RELEASE_LABEL = "release.json"

Work = Callable[[Path, Job], BagResult]
# Runs the work on each job, and sees that its parts end up in the staging folder.
Runner = Callable[[Work, list[Job], Path], Iterable[BagResult]]


@dataclass(frozen=True)
class DatasetResult:
    """The totals are the whole dataset's. The ids are of episodes that it could not redo."""

    results: list[BagResult]
    total_episodes: int
    total_frames: int
    damaged: list[str]
    stale: list[str]
    timing: list[StreamTiming]


def on_shared_disk(executor: Executor = map) -> Runner:
    return lambda work, jobs, staging: executor(partial(work, staging), jobs)


def recipe_in(out: Path) -> tuple[Manifest | None, Recipe]:
    """Of the dataset in `out`, if there is one."""
    if not (out / MANIFEST).is_file():
        return None, Recipe()
    manifest = load_index(out)
    try:
        if manifest.recipe is not None:
            return manifest, Recipe.of_stored(manifest.recipe)
        told = ((e.source, load_provenance(out, n)) for n, e in enumerate(manifest.episodes))
        return manifest, Recipe.inferred(told)
    except (ValueError, KeyError) as error:
        raise damaged(out / MANIFEST) from error


def convert(
    bags: Sequence[Bag],
    out: Path,
    options: ConvertOptions,
    run: Runner | None = None,
    on_result: Callable[[BagResult], None] = lambda result: None,
    progress: Progress | None = None,
    executor: Executor = map,
) -> DatasetResult:
    """Bring `out` up to date with `bags`, in their order. One bad bag does not stop the rest.

    `executor` measures the latencies that are lacking. Without `run`, it also converts.
    """
    if not options.release:
        _refuse_release(out)
    for given in {bag.path.resolve().parent for bag in bags if is_of_dataset(bag.path)}:
        if given == out.resolve() or (is_lerobot(given) and given in out.resolve().parents):
            cause = f"{out} would be written into the input, which never changes"
            raise UsageError(cause, "Choose another --out.")
    with Dataset(out, options.format, options.dry_run) as dataset:
        update = _Update(dataset, bags, options, on_result)
        jobs, work = list(map(update.job, bags)), partial(prepare, update.settings, progress)
        if not options.release:  # It has pinned what was measured.
            told = [(job.bag, partial(options_for, update.settings, job)) for job in jobs]
            latencies = measure_latencies(told, executor)
            if options.dry_run:
                latencies.apply()
            else:
                latencies.save()
        for result in (run or on_shared_disk(executor))(work, jobs, dataset.staging):
            update.take(result)
        return update.finish()


def _refuse_release(out: Path) -> None:
    settings = load_provenance(out, 0).get("settings", ()) if (out / MANIFEST).is_file() else ()
    if "release" in settings or (out.resolve().parent / RELEASE_LABEL).is_file():
        remedy = "Choose another folder, or make a new release."
        raise UsageError(f"{out} belongs to a release, which never changes", remedy)


class _Update:
    """New bags go in one by one, so that a killed conversion resumes.

    What replaces or removes episodes waits for the end, and happens in one change. So does
    everything, where the call has new options: if those fail on an episode, nothing changes.
    """

    def __init__(
        self,
        dataset: Dataset,
        bags: Sequence[Bag],
        options: ConvertOptions,
        on_result: Callable[[BagResult], None],
    ) -> None:
        self._dataset, self._on_result = dataset, on_result
        old = Recipe() if options.release else recipe_in(dataset.root)[1]
        start = Recipe(readings=old.readings, sources=old.sources) if options.forget else old
        told = options.selection, options.codec, options.sync_columns, options.identities
        self._recipe = recipe = start.told(*told)
        self._entries = {entry.source: entry for entry in reversed(dataset.entries)}
        self._damaged = dataset.damaged_sources()
        self._latest = old.latest()
        self._known = {s: Known(old.readings[token]) for s, token in old.sources.items()}
        for source, entry in self._entries.items():
            reading = self._known[source].reading if source in self._known else BagRecipe()
            self._known[source] = Known(reading, entry, source in self._damaged)
        privacy = None if recipe.identities else options.privacy or Privacy((), (), own_key())
        self.settings = replace(
            options,
            format=dataset.format,
            selection=recipe.selection.allowing(*[Bar.HELD_OUT] * self._is_for_evaluation(bags)),
            codec=recipe.codec,
            sync_columns=recipe.sync_columns,
            identities=recipe.identities,
            privacy=privacy,
        )
        last = self._latest[0] if self._latest else BagRecipe()
        is_retold = last.told(options.reading, None) != last or options.reading.labels
        is_recoded = (old.codec, old.sync_columns) != (recipe.codec, recipe.sync_columns)
        is_new = not options.release and (is_retold or is_recoded or options.forget)
        self._is_all_or_none = bool(self._entries and is_new)
        self._results: list[BagResult] = []
        self._waiting: list[BagResult] = []
        self._first_with: dict[str, Path] = {}

    def job(self, bag: Bag) -> Job:
        known = self._known
        if bag.known_id is not None:
            source = self.settings.source_of(bag.known_id)
            known = {source: known[source]} if source in known else {}
        return Job(bag, known, self._latest)

    def take(self, result: BagResult) -> None:
        self._results.append(result)
        if result.source and result.source in self._first_with:
            cause = f"It is a copy of {self._first_with[result.source]}"
            error = RejectedError(cause, "Give only one of them.")
            self._results[-1] = BagResult(result.bag, "left_out", error)
            return self._on_result(self._results[-1])
        if result.status != "failed":
            self._first_with[result.source] = result.bag
        if not (result.parts or result.change):
            self._note([result])
            return self._on_result(result)
        must_wait = self._waiting or self._is_all_or_none or result.change
        if must_wait or not self._dataset.fits(result.parts):
            return self._waiting.append(result)
        return self._commit([result])

    def finish(self) -> DatasetResult:
        changes = [result for result in self._waiting if result.change]
        new = [result for result in self._waiting if not result.change]
        if self._is_all_or_none and not self._commit_whole(changes):
            error = DataError("The dataset was left as it was", "Put right the bags that failed.")
            for result in new:
                result.fail(error)
                self._on_result(result)
        else:
            if not self._is_all_or_none:
                self._commit_apart(changes)
            for result in new:
                self._commit([result])
            self._remove_halves()
            if any(result.status != "failed" for result in self._results):
                self._dataset.put({}, self._stored_recipe())
        dataset = self._dataset
        totals = dataset.total_episodes, dataset.total_frames
        done = {result.source for result in self._results if result.status != "failed"}
        left = [entry for entry in dataset.entries if entry.source not in done]
        damaged_ids = [entry.id for entry in left if entry.source in self._damaged]
        stale_ids = [entry.id for entry in left if entry.revision != REVISION]
        return DatasetResult(
            self._results, *totals, damaged_ids, stale_ids, timing_of(dataset.entries)
        )

    def _commit_whole(self, changes: list[BagResult]) -> bool:
        for lost in self._results:
            if lost.status == "failed" and lost.source in self._entries:
                cause = f"The dataset was left as it was, since {lost.bag} failed"
                for result in changes:
                    result.fail(DataError(cause, "Correct the options, or reject that episode."))
                    self._on_result(result)
                return False
        self._commit(changes)
        return all(result.status != "failed" for result in changes)

    def _commit_apart(self, changes: list[BagResult]) -> None:
        """An episode that must go does not stay because another cannot be redone."""
        if self._dataset.fits([part for result in changes for part in result.parts]):
            return self._commit(changes)
        self._commit([result for result in changes if not result.parts])
        return self._commit([result for result in changes if result.parts])

    def _commit(self, batch: list[BagResult]) -> None:
        sources = dict(self._recipe.sources)
        try:
            self._keep_held_out_apart(batch)
            self._note(batch)
            if batch:
                arriving = {result.source: (result.fingerprint, result.parts) for result in batch}
                self._dataset.put(arriving, self._stored_recipe())
        except DataError as error:
            self._recipe = self._recipe.model_copy(update={"sources": sources})
            for result in batch:
                result.fail(error)
        for result in batch:
            self._on_result(result)

    def _note(self, results: list[BagResult]) -> None:
        for result in results:
            if result.source and result.reading and result.status != "failed":
                self._recipe.note(result.source, result.reading)

    def _stored_recipe(self) -> dict[str, object] | None:
        return None if self.settings.release else self._recipe.stored()

    def _remove_halves(self) -> None:
        halves = {s: r for r in self._results if r.status != "failed" for s in r.completes}
        halves = {s: result for s, result in halves.items() if s not in self._first_with}
        self._dataset.remove(halves)
        for result in halves.values():
            result.change = "replaced" if result.parts else "removed"
            result.why = "it had been converted before all of it was copied"

    def _is_for_evaluation(self, bags: Sequence[Bag]) -> bool:
        """A held-out site may convert its own folder, into a dataset that holds nothing else."""
        with contextlib.suppress(RigsyncError, OSError):
            given = set()
            for handle in bags:
                with handle.opened() as bag:
                    if bag.known_id or not (bag.recorded and bag.recorded.program):
                        return False
                    take = planned_takes(bag, ReadOptions())[0]
                    program = program_over(take)
                    if not (program and program.holds_out(take.record.site_id)):
                        return False
                    given.add(bag.id)
            return all(e.is_held_out or source in given for source, e in self._entries.items())
        return False

    def _keep_held_out_apart(self, batch: list[BagResult]) -> None:
        if self.settings.release or Bar.HELD_OUT in self._recipe.selection.allow:
            return
        given = {result.source for result in batch}
        is_held_out = any(e.is_held_out and e.source not in given for e in self._dataset.entries)
        if is_held_out and any(not p.entry.is_held_out for result in batch for p in result.parts):
            cause = f"{self._dataset.root} holds a held-out site, and must not be trained on"
            raise DataError(cause, "Choose another folder.")
