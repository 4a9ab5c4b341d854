"""Stage 7, for the dataset: commit what the workers have written, so that a kill loses nothing."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from rigsync.bags.opening import dataset_of, is_lerobot, is_of_dataset
from rigsync.datasets.dataset import Dataset
from rigsync.datasets.manifest import Layout
from rigsync.datasets.privacy import Privacy
from rigsync.datasets.timing import StreamTiming, timing_of
from rigsync.pipeline.fingerprint import REVISION, source_name
from rigsync.pipeline.held_out import is_for_evaluation, keep_held_out_apart
from rigsync.pipeline.jobs import BagResult, Job, Known
from rigsync.pipeline.left_out import left_out_after
from rigsync.pipeline.plan import Source
from rigsync.pipeline.recipe import Recipe, Waiver
from rigsync.pipeline.source_recipe import SourceRecipe
from rigsync.pipeline.twins import mark_of
from rigsync.spec.errors import DataError, RejectedError
from rigsync.spec.home import own_key
from rigsync.spec.options import Options
from rigsync.spec.refusal import BY_PEOPLE, ExclusionReason

# A commit rewrites the whole index, so new sources gather until they are this share of all so far.
# A kill loses the ones that have gathered, and so they wait for no longer than this.
_BATCH_SHARE = 0.5
_MAX_BATCH_S = 10.0


@dataclass(frozen=True)
class DatasetResult:
    """What a conversion did with each source, and the totals of the whole dataset.

    `damaged` and `stale` are the ids of episodes that it could not redo. `removed` names the
    sources that their own dataset no longer has. With `--split`, `splits` has the result of each
    dataset, and the rest sums them up.
    """

    results: list[BagResult]
    total_episodes: int
    total_frames: int
    damaged: list[str]
    stale: list[str]
    timing: list[StreamTiming]
    removed: list[str] = field(default_factory=list)
    splits: dict[str, DatasetResult] = field(default_factory=dict)


class Update:
    """One conversion's changes to a dataset.

    New sources go in every few seconds, so that a killed conversion resumes. What replaces or
    removes episodes waits for the end. So does everything where the call has new options: if those
    fail on an episode, nothing changes.
    """

    def __init__(
        self,
        dataset: Dataset,
        old: Recipe,
        sources: Sequence[Source],
        options: Options,
        privacy: Privacy | None,
        on_result: Callable[[BagResult], None],
    ) -> None:
        """Prepare to bring an open dataset up to date with these sources. Nothing is written yet.

        `old` holds the options that the dataset remembers, to which `options` are added. Without
        `privacy`, names get this user's pseudonyms; with the option `identities` they are never
        hidden. `on_result` is called once for each source, when its result is committed or given
        up.
        """
        self._dataset = dataset
        self._on_result = on_result
        self._is_release = bool(options.release)
        self._recipe = recipe = old.with_options(options)
        self._privacy = None if options.identities else privacy or Privacy((), (), own_key())
        self._entries = {entry.source: entry for entry in reversed(dataset.entries)}
        self._damaged = dataset.damaged_sources()
        self._known = {source: Known(old.readings[token]) for source, token in old.sources.items()}
        ids = defaultdict(list)
        for entry in dataset.entries:
            ids[entry.source].append(entry.id)
        unreviewed = {entry.source for entry in dataset.entries if entry.needs_review}
        for source, entry in self._entries.items():
            reading = self._known[source].recipe if source in self._known else SourceRecipe()
            self._known[source] = Known(
                reading,
                entry,
                source in self._damaged,
                tuple(ids[source]),
                source in unreviewed,
                recipe.waivers.get(source, Waiver()),
            )
        selection = recipe.selection.allowing(*options.selection.allow)
        self._settings = {
            "format": dataset.format,
            "selection": selection.allowing(ExclusionReason.HELD_OUT)
            if is_for_evaluation(sources, dataset)
            else selection,
            "codec": recipe.codec,
            "sync_columns": recipe.sync_columns,
            "identities": options.identities,
            "template": recipe.template,
            "split": recipe.split,
        }
        last = next(iter(old.latest()), SourceRecipe())
        reads_anew = last.with_options(options) != last or options.labels_file
        writes_anew = (old.codec, old.sync_columns) != (recipe.codec, recipe.sync_columns)
        writes_anew = writes_anew or old.template != recipe.template
        has_new_options = not options.release and (reads_anew or writes_anew or options.forget)
        self.is_all_or_none = bool(self._entries and has_new_options)
        self._results: list[BagResult] = []
        self._waiting: list[BagResult] = []
        self._batch: list[BagResult] = []
        self._committed_s = time.monotonic()
        self._first_with: dict[str, BagResult] = {}
        self._marks: dict[str, str] = {}  # of the LeRobot dataset that each source lies in
        self._rejected_copies: list[BagResult] = []

    def job(self, source: Source) -> Job:
        """Return all that a worker needs to write one source.

        That is its options, completed by the dataset's format, codec and selection, and what the
        dataset already holds, by which the worker can tell that the source is unchanged.
        """
        known = self._known
        if source.bag.known_id is not None:
            name = source_name(source.bag.known_id, self._privacy)
            known = {name: known[name]} if name in known else {}
        return Job(source.bag, source.options.changed(**self._settings), self._privacy, known)

    def commit(self, result: BagResult) -> None:
        """Take one source's result: add its episodes soon, or keep them for `finish`.

        They wait if they replace or remove episodes, do not fit the dataset's layout, follow a
        result that waits, or if the call has new options for an existing dataset. A second copy of
        a source is left out, but if a person has rejected it, `finish` takes the first out too. A
        `DataError` in adding them marks `result` as failed, and is not raised.
        """
        if result.source and (first := self._first_with.get(result.source)):
            if result.bar in BY_PEOPLE and first.status != "left_out":
                result.change = None
                self._rejected_copies.append(result)
            else:
                error = RejectedError(f"It is a copy of {first.bag}", "Give only one of them.")
                result = BagResult(result.bag, "left_out", error, is_of_videos=result.is_of_videos)
        self._results.append(result)
        if result.status != "failed":
            self._first_with.setdefault(result.source, result)
        if is_lerobot(result.bag.parent):
            mark = {"source_dataset": mark_of(result.bag.parent, self._dataset.root)}
            self._marks.setdefault(result.source, mark["source_dataset"])
            result.parts = [replace(p, entry=p.entry.model_copy(update=mark)) for p in result.parts]
        must_wait = self._waiting or self.is_all_or_none or result.change
        if not (result.parts or result.change):
            self._remember([result])
            self._on_result(result)
        elif must_wait or not self._dataset.fits(result.parts):
            self._waiting.append(result)
        else:
            self._add(result)

    @property
    def obstacle(self) -> str:
        """Say why new options cannot hold for the whole dataset, or return '' if nothing failed."""
        failed = (r for r in self._results if r.status == "failed" and r.source in self._entries)
        return next((f"{result.bag} failed" for result in failed), "")

    @property
    def coming_layouts(self) -> list[Layout]:
        """List the layouts of the episodes that stay, and of those that wait to replace others."""
        changes = {result.source: result for result in self._waiting if result.change}
        layouts = [part.layout for result in changes.values() for part in result.parts]
        if (layout := self._dataset.layout) and self._entries.keys() - changes.keys():
            layouts.append(layout)
        return layouts

    @property
    def confirmed_marks(self) -> set[str]:
        """Return the marks of the source datasets that still hold an episode taken from them."""
        return {
            mark
            for source, mark in self._marks.items()
            if source in self._entries and self._entries[source].source_dataset == mark
        }

    def finish(self, obstacle: str, confirmed_marks: Collection[str]) -> DatasetResult:
        """Commit the results that have waited, and return every result with the dataset's totals.

        Replacements and removals go first, then the new sources. After those, episodes of partly
        copied bags and episodes that their source dataset has lost are removed, and the options and
        the list of excluded sources are stored.

        `obstacle` and `confirmed_marks` are those of all splits. If the call has new options and
        there is an obstacle, nothing changes, and every waiting result is marked as failed.
        """
        changes = [result for result in self._waiting if result.change]
        new = [result for result in self._waiting if not result.change]
        removed = []
        if self.is_all_or_none and not self._commit_whole(changes, obstacle):
            error = DataError("The dataset was left as it was", "Put right the bags that failed.")
            for result in new:
                result.fail(error)
                self._on_result(result)
        else:
            if not self.is_all_or_none:
                self._commit_apart(changes)
            for result in new:
                self._add(result)
            self.commit_batch()
            self._remove_partial_copies()
            self._remove_rejected_copies()
            removed = self._remove_what_left_its_source(confirmed_marks)
            self._dataset.note_source_datasets(self._marks)
            if any(result.status != "failed" for result in self._results):
                self._recipe.keep_only(self._dataset.sources)
                self._dataset.put({}, self._stored_recipe())
                self._list_left_out()
        dataset = self._dataset
        done = {result.source for result in self._results if result.status != "failed"}
        untouched = [entry for entry in dataset.entries if entry.source not in done]
        return DatasetResult(
            results=self._results,
            total_episodes=dataset.total_episodes,
            total_frames=dataset.total_frames,
            damaged=[entry.id for entry in untouched if entry.source in self._damaged],
            stale=[entry.id for entry in untouched if entry.revision != REVISION],
            timing=timing_of(dataset.entries),
            removed=removed,
        )

    def _add(self, result: BagResult) -> None:
        """Add a new source to the batch, and commit that if it is large or old enough.

        A source that the dataset might refuse is committed alone, so that it fails no other. So is
        the first, which sets the layout.
        """
        entries = [*self._dataset.entries, *(part.entry for part in result.parts)]
        is_certain = self._dataset.entries and self._dataset.fits(result.parts)
        if not is_certain or any(entry.is_held_out for entry in entries):
            self.commit_batch()
            self._commit([result])
            return
        self._batch.append(result)
        is_large = len(self._batch) + 1 > _BATCH_SHARE * len(self._results)
        if is_large or time.monotonic() - self._committed_s >= _MAX_BATCH_S:
            self.commit_batch()

    def commit_batch(self) -> None:
        """Commit the new sources that have gathered, if there are any."""
        batch, self._batch = self._batch, []
        self._commit(batch)
        self._committed_s = time.monotonic()

    def _list_left_out(self) -> None:
        """Write to the dataset which episodes are left out and why, unless it is a release."""
        if not self._is_release:  # It has an account of its own.
            before = self._dataset.left_out
            self._dataset.set_left_out(left_out_after(before, self._results, not self._privacy))

    def _commit_whole(self, changes: list[BagResult], obstacle: str) -> bool:
        """Commit all of `changes` in one step and return True, or mark them all as failed.

        Nothing is committed, and the answer is False, if there is an `obstacle`.
        """
        if obstacle:
            cause = f"The dataset was left as it was, since {obstacle}"
            for result in changes:
                remedy = "Correct the options, and give all of its sources."
                if not result.parts:
                    remedy = f"It should leave the dataset, and is still in it. {remedy}"
                result.fail(DataError(cause, remedy))
                self._on_result(result)
            return False
        self._commit(changes)
        return all(result.status != "failed" for result in changes)

    def _commit_apart(self, changes: list[BagResult]) -> None:
        """Commit replacements and removals in one step, or in two if their layout differs.

        The removals then go first, so that they hold even if the replacements are refused.
        """
        if self._dataset.fits([part for result in changes for part in result.parts]):
            self._commit(changes)
        else:
            self._commit([result for result in changes if not result.parts])
            self._commit([result for result in changes if result.parts])

    def _commit(self, batch: list[BagResult]) -> None:
        """Put a batch of written sources into the dataset in one step, and report each result.

        A source without episodes loses those that it had. After a `DataError`, which is not raised,
        all of them are marked as failed.
        """
        sources = dict(self._recipe.sources)
        try:
            if not (self._is_release or ExclusionReason.HELD_OUT in self._recipe.selection.allow):
                keep_held_out_apart(batch, self._dataset)
            self._remember(batch)
            if batch:
                arriving = {result.source: (result.fingerprint, result.parts) for result in batch}
                self._dataset.put(arriving, self._stored_recipe())
        except DataError as error:
            self._recipe = self._recipe.model_copy(update={"sources": sources})
            for result in batch:
                result.fail(error)
        for result in batch:
            self._on_result(result)

    def _remember(self, results: list[BagResult]) -> None:
        """Note the options of each source that did not fail, for the dataset to store later."""
        for result in results:
            if result.source and result.recipe and result.status != "failed":
                self._recipe.note(result.source, result.recipe)
                self._recipe.waivers.pop(result.source, None)
                if result.episode_ids and result.waiver != Waiver():
                    self._recipe.waivers[result.source] = result.waiver
                if result.sighting:
                    mark = {"dataset": mark_of(result.bag.parent, self._dataset.root)}
                    self._recipe.sightings[result.source] = result.sighting.model_copy(update=mark)

    def _stored_recipe(self) -> dict[str, object] | None:
        """Return the options for the dataset's manifest to remember, or None for a release."""
        return None if self._is_release else self._recipe.stored()

    def _remove_partial_copies(self) -> None:
        """Remove the episodes that were made from bags before all of those had been copied.

        That happens once the complete bag has been read without failing, even if it is excluded.
        Its result is then marked as "replaced" or "removed". A partial copy that was itself given
        in this call stays.
        """
        completed = {
            source: result
            for result in self._results
            if result.status != "failed"
            for source in result.completes
            if source not in self._first_with
        }
        self._dataset.remove(completed)
        for result in completed.values():
            result.change = "replaced" if result.episode_ids else "removed"
            result.why = "it had been converted before all of it was copied"

    def _remove_rejected_copies(self) -> None:
        """Remove the sources of which a person has rejected a second copy, and mark the results."""
        self._dataset.remove(copy.source for copy in self._rejected_copies)
        for copy in self._rejected_copies:
            first = self._first_with[copy.source]
            first.exclude_like(copy)
            if copy.source in self._entries:
                first.change = "removed"
                first.why = f"its copy {copy.bag} was rejected"

    def _remove_what_left_its_source(self, confirmed_marks: Collection[str]) -> list[str]:
        """Remove the episodes that a source LeRobot dataset no longer has, and return their names.

        The names are those by which the output knows its sources. A deletion is certain only if all
        of the source dataset was read, and it is still the same dataset: its mark must be
        among `confirmed_marks`. Otherwise nothing is removed.
        """
        by_root: dict[Path, list[BagResult]] = defaultdict(list)
        for result in self._results:
            if is_of_dataset(result.bag) and is_lerobot(result.bag.parent):
                by_root[result.bag.parent].append(result)
        gone = []
        for root, results in by_root.items():
            source, mark = dataset_of(results[0].bag), mark_of(root, self._dataset.root)
            is_read = {result.bag for result in results if result.source} >= set(source.episodes)
            earlier = {
                name for name, entry in self._entries.items() if entry.source_dataset == mark
            }
            if source.is_whole and is_read and mark in confirmed_marks:
                gone += sorted(earlier - {result.source for result in self._results})
        self._dataset.remove(gone)
        return gone
