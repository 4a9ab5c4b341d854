"""Convert bags into a dataset. The command and the converter node both come here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from rigsync import __version__
from rigsync.bags.bag import Bag
from rigsync.bags.sidecar import digest
from rigsync.datasets.build import build_episodes
from rigsync.datasets.dataset import FORMATS, Dataset, stage
from rigsync.datasets.episode import Episode
from rigsync.datasets.format import DatasetFormat, Part
from rigsync.datasets.privacy import Privacy
from rigsync.episodes.executors import Executor
from rigsync.episodes.takes import ReadOptions, Take, marked_takes, planned_takes
from rigsync.quality.gate import Selection, refusals
from rigsync.quality.inspection import Inspection, basis_of, watcher_after
from rigsync.quality.refusal import Bar, Refusal
from rigsync.quality.trail import Verdict, in_force, verdicts_in
from rigsync.spec.errors import DataError, RejectedError, RigsyncError, StoreError, UsageError
from rigsync.spec.program import Program

# Called with the share of the current bag that is done, when the work runs in this process.
Progress = Callable[[float], None]


@dataclass(frozen=True)
class ConvertOptions:
    """The verdicts of a `release` are final: its episodes are not checked again."""

    format: str = "lerobot-v3"
    reading: ReadOptions = field(default_factory=ReadOptions)
    selection: Selection = field(default_factory=Selection)
    codec: str = "h264"
    sync_columns: bool = True
    release: str = ""
    privacy: Privacy | None = None
    program: Program | None = None

    def source_of(self, episode_id: str) -> str:
        """What the dataset knows a bag by."""
        return self.privacy.alias(episode_id) if self.privacy else episode_id

    @property
    def written(self) -> dict[str, object]:
        """What decides an episode's files, apart from its bag, record and rig."""
        written = {"format": self.format, "codec": self.codec, "sync_columns": self.sync_columns}
        return written | ({"release": self.release} if self.release else {})


@dataclass
class BagResult:
    """What became of one bag. A bag that failed keeps the episodes that it already had."""

    bag: Path
    status: Literal["converted", "unchanged", "left_out", "failed"] = "converted"
    error: RigsyncError | None = None
    notes: list[str] = field(default_factory=list)
    source: str = ""
    fingerprint: str = ""
    parts: list[Part] = field(default_factory=list)


@dataclass(frozen=True)
class DatasetResult:
    """The totals are those of the whole dataset."""

    results: list[BagResult]
    total_episodes: int
    total_frames: int


class Job(NamedTuple):
    """`done` has the fingerprints of those of the dataset's sources that the bag may be."""

    bag: Bag
    done: dict[str, str]

    def __str__(self) -> str:
        return str(self.bag)


Work = Callable[[Path, Job], BagResult]
# Runs the work on each job, and sees that its parts end up in the staging folder.
Runner = Callable[[Work, list[Job], Path], Iterable[BagResult]]


def on_shared_disk(executor: Executor = map) -> Runner:
    return lambda work, jobs, staging: executor(partial(work, staging), jobs)


def convert(
    bags: Sequence[Bag],
    out: Path,
    settings: ConvertOptions,
    run: Runner | None = None,
    on_result: Callable[[BagResult], None] = lambda result: None,
    progress: Progress | None = None,
) -> DatasetResult:
    """Bring `out` up to date with `bags`, in their order. One bad bag does not stop the rest."""
    results: list[BagResult] = []
    first_with: dict[str, Path] = {}
    # Bags that are in the dataset already change together: one renumbering, and a new layout.
    redone: list[BagResult] = []
    with Dataset(out, settings.format) as dataset:
        done = dataset.sources

        def commit(batch: list[BagResult]) -> None:
            try:
                dataset.put({result.source: (result.fingerprint, result.parts) for result in batch})
            except DataError as error:
                for result in batch:
                    result.status, result.error, result.parts = "failed", error, []
            for result in batch:
                on_result(result)
            batch.clear()

        jobs = [Job(bag, _subset(done, bag, settings)) for bag in bags]
        work = partial(_prepare, settings, progress)
        for result in (run or on_shared_disk())(work, jobs, dataset.staging):
            results.append(result)
            if result.status == "failed":
                on_result(result)
            elif (first := first_with.setdefault(result.source, result.bag)) != result.bag:
                result.status, result.parts = "left_out", []
                result.error = RejectedError(f"It is a copy of {first}", "Give only one of them.")
                on_result(result)
            elif result.status == "unchanged":
                on_result(result)
            elif result.source in done:
                redone.append(result)
            else:
                commit(redone)
                commit([result])
        commit(redone)
        return DatasetResult(results, dataset.total_episodes, dataset.total_frames)


def _subset(done: dict[str, str], bag: Bag, settings: ConvertOptions) -> dict[str, str]:
    if bag.known_id is None:
        return done
    source = settings.source_of(bag.known_id)
    return {source: done[source]} if source in done else {}


def _prepare(
    settings: ConvertOptions, progress: Progress | None, staging: Path, job: Job
) -> BagResult:
    """Everything that one bag needs short of the dataset's lock. It may run in any process."""
    result = BagResult(job.bag.path)
    with _outcome_into(result), job.bag.opened() as bag:
        takes = planned_takes(bag, settings.reading)
        result.source = settings.source_of(bag.id)
        result.fingerprint = _fingerprint(takes, settings)
        if job.done.get(result.source) == result.fingerprint:
            result.status = "unchanged"
            return result
        takes, rejections = marked_takes(takes, settings.reading.marker_topic), []
        for number, take in enumerate(takes):
            try:
                shares = (number / len(takes), 1 / len(takes))
                _convert_take(take, settings, staging, result, partial(_counter, progress, *shares))
            except RejectedError as error:
                rejections.append(error)
                if len(takes) > 1:
                    result.notes.append(f"the part from {take.bounds[0] or 0:.1f} s: {error}")
        if not result.parts:
            raise rejections[0]
    return result


def _convert_take(
    take: Take,
    settings: ConvertOptions,
    staging: Path,
    result: BagResult,
    counter: Callable[[int], Callable[[], None] | None],
) -> None:
    _admit(take, verdict := _stored_verdict(take, settings), settings)
    for name in take.bag.changed_files():
        raise DataError(f"{name} has changed since it was recorded", "Restore it from a copy.")
    recording = take.recording()
    recording.span_ns  # noqa: B018  A rig file that does not fit is the caller's fault.
    inspection = None if verdict else Inspection(take)
    if inspection:
        _admit(take, inspection.so_far, settings)
    written = settings.written | {"software_version": __version__}
    watch = inspection.watch if inspection else watcher_after(verdict)
    episodes = build_episodes(take, recording, written, watch)
    on_step = counter(sum(episode.steps for episode in episodes))
    shown = [_as_shown(episode, settings) for episode in episodes]
    parts = [stage(e, settings.format, staging, on_step, settings.codec) for e in shown]
    if verdict := inspection.finish() if inspection else verdict:
        _admit(take, verdict, settings)
        told = verdict.model_dump(mode="json", include={"standing", "by", "name", "why"})
        for part in parts:
            part.add_provenance(
                verdict=settings.privacy.verdict(told) if settings.privacy else told
            )
        result.notes += [
            f"{'to review: ' * (each.severity != 'note')}{each}" for each in verdict.findings
        ]
    result.notes += [n for n in episodes[0].provenance["notes"] if n not in result.notes]
    if settings.program and take.record.site_id in settings.program.held_out_sites:
        remedy = "`rigsync release` keeps it out of training"
        result.notes.append(f"site {take.record.site_id} is held out; {remedy}")
    result.parts += parts


def _as_shown(episode: Episode, settings: ConvertOptions) -> Episode:
    if not settings.sync_columns or FORMATS[settings.format].read_sync is DatasetFormat.read_sync:
        stamps = {"stamps_ns": episode.vectors["sync.stamp_ns"].values.tolist()}  # For `trace`.
        episode = replace(episode, provenance=episode.provenance | stamps)
    if not settings.sync_columns:
        vectors = {key: v for key, v in episode.vectors.items() if not key.startswith("sync.")}
        episode = replace(episode, vectors=vectors)
    return settings.privacy.episode(episode) if settings.privacy else episode


@contextmanager
def _outcome_into(result: BagResult) -> Iterator[None]:
    try:
        yield
    except RejectedError as error:
        result.status, result.error, result.parts = "left_out", error, []
    except StoreError:  # It would be the same for every other bag.
        raise
    except RigsyncError as error:
        result.status, result.error, result.parts = "failed", error, []
    except OSError as error:
        cause = f"Cannot read {error.filename or result.bag}: {error.strerror}"
        result.status, result.parts = "failed", []
        result.error = DataError(cause, "Check its permissions.")


def _fingerprint(takes: list[Take], settings: ConvertOptions) -> str:
    """It changes when the episodes would: so also when a verdict or a choice bars one of them."""
    each = [
        (take.fingerprint, not _refusal(take, _stored_verdict(take, settings), settings))
        for take in takes
    ]
    topic = settings.reading.marker_topic
    # Which takes the markers will give is not known yet, so any verdict may be on one.
    judged = [entry for entry in takes[0].bag.entries if entry.get("by") == "person"]
    marked = topic and [topic, sorted(settings.selection.outcomes), judged]
    return settings.source_of(digest(each, settings.written, marked))


def _stored_verdict(take: Take, settings: ConvertOptions) -> Verdict | None:
    """A person's, or the rules' if they judged just this take."""
    verdict = in_force(verdicts_in(take.bag.entries, take.record.episode_id))
    if verdict is None or verdict.by == "person" or settings.release:
        return verdict
    return verdict if verdict.basis == basis_of(take) else None


def _refusal(take: Take, verdict: Verdict | None, settings: ConvertOptions) -> Refusal | None:
    """What has no verdict is checked while it is converted."""
    found = refusals(take.record, verdict, settings.program, settings.selection)
    return next((each for each in found if each.bar not in (Bar.UNCHECKED, Bar.REVIEW)), None)


def _admit(take: Take, verdict: Verdict | None, settings: ConvertOptions) -> None:
    if refusal := _refusal(take, verdict, settings):
        error = refusal.error()
        raise UsageError(*error.args) if refusal.bar is Bar.NO_TASK else error


def _counter(
    progress: Progress | None, before: float, share: float, steps: int
) -> Callable[[], None] | None:
    done = iter(range(1, steps + 1))
    return (lambda: progress(before + share * next(done) / steps)) if progress else None
