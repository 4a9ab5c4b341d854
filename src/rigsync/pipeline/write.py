"""Stage 7, for one source: load, align and check it, and write its episodes to a staging folder.

It may run in any process. Checks that need images see them as they are written, so that each is
decoded once.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rigsync import __version__
from rigsync.bags.bag import Bag
from rigsync.datasets.episode import Episode
from rigsync.datasets.format import DatasetFormat
from rigsync.datasets.like.conform import conform
from rigsync.datasets.staging import FORMATS, stage
from rigsync.episodes.demonstrations import (
    Demonstration,
    marked_demonstrations,
    planned_demonstrations,
)
from rigsync.episodes.executors import titled
from rigsync.episodes.parts import has_decisions_on_parts
from rigsync.pipeline.align import align
from rigsync.pipeline.fingerprint import (
    REVISION,
    current_trail,
    fingerprint_of,
    refusal_of,
    settings_of,
    source_name,
)
from rigsync.pipeline.held_out import is_held_out
from rigsync.pipeline.jobs import BagResult, Job, Known
from rigsync.pipeline.load import require_intact
from rigsync.pipeline.partial_copies import bag_files_of, is_part_of
from rigsync.pipeline.recipe import Waiver
from rigsync.pipeline.source_recipe import SourceRecipe
from rigsync.pipeline.tasks import respelt
from rigsync.pipeline.twins import sighting_of
from rigsync.quality.inspection import Inspection, trail_of, watcher_after
from rigsync.quality.trail import Trail, Verdict
from rigsync.spec.errors import DataError, RejectedError, RigsyncError, StoreError, UsageError
from rigsync.spec.options import Options
from rigsync.spec.refusal import ExclusionReason, Refusal
from rigsync.spec.vocabulary import UNKNOWN, Standing

# Called with the share of the current source that is done, when the work runs in this process.
Progress = Callable[[float], None]
# These speak of one demonstration. Any other reason excludes every part of its recording.
_OF_ONE_PART = (
    ExclusionReason.OUTCOME,
    ExclusionReason.CHECK,
    ExclusionReason.REVIEW,
    ExclusionReason.UNFIT,
    ExclusionReason.NO_TASK,
    ExclusionReason.OTHER_SPLIT,
)
# These come from the data as it is read, so a slip in the options can cause them.
_BY_THE_CHECKS = (ExclusionReason.CHECK, ExclusionReason.REVIEW, ExclusionReason.UNFIT)


class _Unwritten(NamedTuple):
    """A demonstration that gave no episode. `reason` is the gate's, or None if aligning failed."""

    episode_id: str
    reason: ExclusionReason | None
    error: RigsyncError


class _ExcludedError(Exception):
    """The gate keeps a demonstration out."""

    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


@titled("Converting")
def write(progress: Progress | None, staging: Path, job: Job) -> BagResult:
    """Check, align and encode one source's episodes into `staging`, and return what happened.

    The dataset itself is not changed. The result's status is "unchanged" if the dataset has the
    episodes as they would be, "converted" if any was staged, and "left_out" if all are excluded.
    Its `change` says whether the source's earlier episodes are to be replaced or removed. An error
    of rigsync's or of the disk gives "failed" and is not raised, except for a `StoreError`.

    `progress` is called with the share that is done. A dry run stages no files.
    """
    result = BagResult(job.bag.path, is_of_videos=job.bag.is_of_videos)
    with _failure_into(result), job.bag.opened() as bag:
        result.source = source_name(bag.id, job.privacy)
        if job.options.marker_topic == UNKNOWN:
            cause = "An earlier rigsync cut it into episodes, and did not note where"
            raise UsageError(cause, "Give its --cut or --labels once more.")
        result.recipe = SourceRecipe.of(job.options, bag)
        known = job.known.get(result.source, Known(result.recipe))
        result.waiver = _waiver_before(bag, known, job).with_options(job.options)
        job = job.with_waiver(result.waiver)
        demonstrations = planned_demonstrations(bag, job.options)
        result.fingerprint = fingerprint_of(demonstrations, job.options, job.privacy)
        if not bag.recorded:  # Its id is a digest of its files, so a partial copy had another.
            others = ((name, old) for name, old in job.known.items() if name != result.source)
            result.completes = [name for name, old in others if is_part_of(old.entry, bag)]
        if _is_unchanged(known, demonstrations[0], result.fingerprint, job.options):
            result.status = "unchanged"
            result.episode_ids = list(known.episode_ids)
            return result
        unwritten = _write_demonstrations(demonstrations, job, progress, staging, result)
        if result.parts:
            result.sighting = sighting_of(bag)
        if result.bar in (ExclusionReason.NO_SIDECAR, ExclusionReason.UNFINISHED):
            # An incomplete copy cannot speak for the whole bag, so any earlier episodes stay.
            result.source = ""
        elif known.entry:
            _note_change(result, known, unwritten, result.recipe.flags_unlike(known.recipe))
    return result


def _waiver_before(bag: Bag, known: Known, job: Job) -> Waiver:
    """Return the waiver that a dataset remembers for a source, or for a partial copy of it."""
    if known.entry or bag.recorded:
        return known.waiver
    waived = (old for old in job.known.values() if old.waiver != known.waiver)
    return next((old.waiver for old in waived if is_part_of(old.entry, bag)), known.waiver)


def _write_demonstrations(
    demonstrations: list[Demonstration],
    job: Job,
    progress: Progress | None,
    staging: Path,
    result: BagResult,
) -> list[_Unwritten]:
    """Cut a source by its markers, stage each demonstration that is admitted, and fill in `result`.

    Each that is excluded or cannot be aligned is returned, and added to `result.refusals`. If none
    is staged, the status becomes "left_out", with the first reason other than belonging to another
    split. Any other error is raised.
    """
    options = job.options
    unwritten: list[_Unwritten] = []
    # A reason against the whole recording comes first, since its markers may give no part at all.
    if options.marker_topic and not has_decisions_on_parts(demonstrations[0].bag.entries):
        whole = refusal_of(demonstrations[0], current_trail(demonstrations[0], options), options)
        if whole and whole.reason not in _OF_ONE_PART:
            unwritten.append(_Unwritten(demonstrations[0].bag.id, whole.reason, whole.error()))
            result.refusals.append(whole)
    demonstrations = (
        [] if unwritten else marked_demonstrations(demonstrations, options.marker_topic)
    )
    for number, demonstration in enumerate(demonstrations):
        counter = partial(
            _step_counter, progress, number / len(demonstrations), 1 / len(demonstrations)
        )
        episode_id = demonstration.record.episode_id
        try:
            _write_demonstration(demonstration, job, staging, result, counter)
            continue
        except _ExcludedError as excluded:
            refusal = excluded.refusal
            unwritten.append(_Unwritten(episode_id, refusal.reason, refusal.error()))
            result.refusals.append(refusal)
        except RejectedError as error:
            unwritten.append(_Unwritten(episode_id, None, error))
            result.refusals.append(Refusal(ExclusionReason.UNFIT))
        if len(demonstrations) > 1 and unwritten[-1].reason is not ExclusionReason.OTHER_SPLIT:
            result.notes.append(
                f"the part from {demonstration.bounds[0] or 0:.1f} s: {unwritten[-1].error}"
            )
    if not result.parts:
        result.status = "left_out"
        first = min(unwritten, key=lambda part: part.reason is ExclusionReason.OTHER_SPLIT)
        result.bar = first.reason
        result.error = first.error
    return unwritten


def _write_demonstration(
    demonstration: Demonstration,
    job: Job,
    staging: Path,
    result: BagResult,
    counter: Callable[[int], Callable[[], None] | None],
) -> None:
    """Check, align and stage one demonstration, and add its episodes and notes to `result`.

    The checks run only if it has neither a reviewer's verdict nor a current one of theirs.
    `counter` is given the number of steps, and returns what to call after each.

    Raise an `_ExcludedError` if it is excluded, which may show only once its images have been
    encoded, and a `RejectedError` if it cannot be aligned.
    """
    options = job.options
    trail = current_trail(demonstration, options)
    _admit(demonstration, trail, options)
    require_intact(demonstration)

    # The checks that need no image run first, so that nothing is encoded in vain.
    inspection = None if trail.verdict else Inspection(demonstration)
    if inspection and refusal_of(demonstration, trail._replace(rules=inspection.so_far), options):
        _judge(demonstration, trail, inspection.so_far, options)
    watch = inspection.watch if inspection else watcher_after(trail.verdict)
    episodes = align(demonstration, settings_of(options) | {"software_version": __version__}, watch)

    assert options.format and options.codec
    on_step = counter(sum(episode.steps for episode in episodes))
    folder = None if options.dry_run else staging
    shared = [_as_shared(episode, demonstration, job) for episode in episodes]
    parts = [stage(episode, options.format, folder, on_step, options.codec) for episode in shared]
    if inspection:
        trail = _judge(demonstration, trail, inspection.finish(), options)

    verdict = trail.verdict
    assert verdict
    summary = verdict.model_dump(mode="json", include={"standing", "by", "name", "why"})
    for part in parts if folder else ():
        part.add_provenance(verdict=job.privacy.verdict(summary) if job.privacy else summary)
    facts = {
        "revision": REVISION,
        "needs_review": verdict.standing is Standing.NEEDS_REVIEW,
        "is_held_out": is_held_out(demonstration),
        "bag_files": [] if demonstration.bag.recorded else bag_files_of(demonstration.bag),
    }
    result.parts += [replace(part, entry=part.entry.model_copy(update=facts)) for part in parts]
    result.episode_ids.append(demonstration.record.episode_id)
    for finding in verdict.findings:
        result.notes.append(str(finding) if finding.severity == "note" else f"to review: {finding}")
    result.notes += [note for note in episodes[0].provenance["notes"] if note not in result.notes]
    if options.template:  # How its cameras and joints were matched.
        result.notes += shared[0].provenance["transforms"][
            len(episodes[0].provenance["transforms"]) :
        ]


def _note_change(
    result: BagResult, known: Known, unwritten: list[_Unwritten], changed_flags: list[str]
) -> None:
    """Set in `result` whether a source's earlier episodes are replaced or removed, and why.

    They are replaced if it gave new episodes, and removed if it is now excluded. `changed_flags`
    are the options for reading it that differ from last time.

    Raise a `DataError`, so that all the episodes stay, if one would be lost because it could not be
    aligned, or because the checks exclude it under changed options. Either may be a slip in the
    options. But a verdict against another of them must take effect, and then nothing is raised.
    New cuts may not move an episode's steps to another split either.
    """
    assert known.entry

    def may_be_slip(part: _Unwritten) -> bool:
        return part.reason is None or bool(changed_flags and part.reason in _BY_THE_CHECKS)

    # An episode that was split at gaps lies in the dataset as `ID.0`, `ID.1` and so on.
    held = {*known.episode_ids, *(re.sub(r"\.\d+$", "", name) for name in known.episode_ids)}
    lost = [part for part in unwritten if part.episode_id in held]
    ids = {*result.episode_ids, *(part.episode_id for part in unwritten)}
    is_recut = {"--cut", "--labels"} & set(changed_flags) and not held & ids
    if is_recut and any(part.reason is ExclusionReason.OTHER_SPLIT for part in unwritten):
        cause = (
            "Cutting it anew would move it to another split, and a policy may have trained on it"
        )
        raise DataError(cause, "Convert into a new folder.")
    if not (lost or result.parts):  # It is cut in other places than before.
        lost = [part for part in unwritten if part.error is result.error]
    if lost and all(map(may_be_slip, lost)):
        raise DataError(*lost[0].error.args)
    if result.parts:
        result.change = "replaced"
        if known.is_damaged:
            result.why = "its files in the dataset were missing or damaged"
        elif known.entry.revision != REVISION:
            result.why = "it was made by a rigsync that has since been corrected"
        else:
            what = " and ".join(changed_flags) or "its latency, record, checks or encoding"
            result.why = f"{what} changed"
    else:
        result.change = "removed"
        result.why = next(part.error.cause for part in lost if not may_be_slip(part))


def _is_unchanged(
    known: Known, demonstration: Demonstration, fingerprint: str, options: Options
) -> bool:
    """Tell whether the dataset holds this source undamaged and under this fingerprint.

    A source with an episode that went in while it needed a review counts as changed once `--allow
    review` no longer holds, unless that is its only episode and a person has judged it since.
    """
    if not known.entry or known.is_damaged or known.entry.fingerprint != fingerprint:
        return False
    is_allowed = ExclusionReason.REVIEW in options.selection.allow
    if is_allowed or not known.needs_review:
        return True
    return len(known.episode_ids) == 1 and bool(trail_of(demonstration).person)


def _judge(demonstration: Demonstration, trail: Trail, rules: Verdict, options: Options) -> Trail:
    """Return `trail` with the checks' new verdict, or raise if the demonstration is now excluded.

    The verdict is also added to the sidecar, so that lists of episodes have one to show. That is
    done only for an uncut recording under an unchanged rig file that has none yet, and not in a dry
    run.
    """
    is_plain = demonstration.bounds == (None, None) and not demonstration.whole.rig_file.changes
    if is_plain and not options.dry_run and not trail_of(demonstration).rules:
        # It has no basis, and so is never reused: converting need not see every image.
        with contextlib.suppress(RigsyncError):  # Its disk or store may be read-only.
            demonstration.bag.append("verdict", **rules.content | {"basis": ""})
    trail = trail._replace(rules=rules)
    _admit(demonstration, trail, options)
    return trail


def _as_shared(episode: Episode, demonstration: Demonstration, job: Job) -> Episode:
    """Return an episode in the form in which its dataset is to hold it.

    As the job asks, it loses its `sync.` columns, takes the form of the `--like` dataset and the
    common spelling of its task, and has private names hidden. Where the `sync.` columns cannot be
    read back, the stamps go into the provenance.

    Raise a `UsageError` if the rig file has keys that only --like uses, and that is not given.
    """
    writer = FORMATS[str(job.options.format)]
    if not job.options.sync_columns or writer.read_sync is DatasetFormat.read_sync:
        stamps = {"stamps_ns": episode.vectors["sync.stamp_ns"].values.tolist()}  # For `trace`.
        episode = replace(episode, provenance=episode.provenance | stamps)
    if not job.options.sync_columns:
        vectors = {key: v for key, v in episode.vectors.items() if not key.startswith("sync.")}
        episode = replace(episode, vectors=vectors)
    rig = demonstration.whole.rig
    if job.options.template:
        episode = conform(episode, demonstration.whole, job.options.template)
    elif rig.rename or rig.scale or rig.offset:
        raise UsageError("'rename', 'scale' and 'offset' are for --like", "Add it, or remove them.")
    episode = respelt(episode, job.options.spellings)
    return (
        job.privacy.episode(episode, demonstration.whole.rig_file.rig) if job.privacy else episode
    )


@contextlib.contextmanager
def _failure_into(result: BagResult) -> Iterator[None]:
    """Catch an error of rigsync's or an `OSError` in the block, and mark `result` as failed.

    A `StoreError` is raised, since it would hit every other source too.
    """
    try:
        yield
    except StoreError:  # It would be the same for every other source.
        raise
    except RigsyncError as error:
        result.fail(error)
    except OSError as error:
        cause = f"Cannot read {error.filename or result.bag}: {error.strerror}"
        result.fail(DataError(cause, "Check its permissions."))


def _admit(demonstration: Demonstration, trail: Trail, options: Options) -> None:
    """Raise an `_ExcludedError` if a demonstration is excluded from the dataset.

    If its gravest fault is a missing task, raise a `UsageError` instead, so that the source fails
    and keeps its earlier episodes.
    """
    if refusal := refusal_of(demonstration, trail, options):
        if refusal.reason is ExclusionReason.NO_TASK:
            raise UsageError(*refusal.error().args)
        raise _ExcludedError(refusal)


def _step_counter(
    progress: Progress | None, done_before: float, share: float, steps: int
) -> Callable[[], None] | None:
    """Return a callback for each of `steps` steps, or None if there is no `progress` to tell.

    Its calls take `progress` evenly from `done_before` to `done_before + share`.
    """
    done = iter(range(1, steps + 1))
    return (lambda: progress(done_before + share * next(done) / steps)) if progress else None
