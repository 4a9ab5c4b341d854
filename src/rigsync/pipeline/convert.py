"""Convert bags into a dataset. The command and the converter node both come here."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from rigsync import __version__
from rigsync.bags.bag import Bag
from rigsync.datasets.dataset import Dataset, Part, stage
from rigsync.pipeline.episodes import RejectedError, build_episodes
from rigsync.pipeline.executors import Executor
from rigsync.pipeline.recording import Recording
from rigsync.spec.errors import DataError, RigsyncError, UsageError
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import UNKNOWN, Outcome

USUAL_OUTCOMES = (Outcome.SUCCESS, Outcome.UNKNOWN)

# Called with the share of the current bag that is done, when the work runs in this process.
Progress = Callable[[float], None]


@dataclass(frozen=True)
class Settings:
    """`rig_file` and `task` replace what the bags hold."""

    format: str = "lerobot-v3"
    rig_file: RigFile | None = None
    task: str | None = None
    outcomes: tuple[Outcome, ...] = USUAL_OUTCOMES


@dataclass
class Result:
    """What became of one bag. A bag that failed keeps the episodes that it already had."""

    bag: Path
    status: Literal["converted", "unchanged", "left_out", "failed"] = "converted"
    error: RigsyncError | None = None
    notes: list[str] = field(default_factory=list)
    source: str = ""
    fingerprint: str = ""
    parts: list[Part] = field(default_factory=list)


@dataclass(frozen=True)
class Report:
    """The totals are those of the whole dataset."""

    results: list[Result]
    total_episodes: int
    total_frames: int


def convert(
    bags: Sequence[Path],
    out: Path,
    settings: Settings,
    executor: Executor = map,
    on_result: Callable[[Result], None] | None = None,
    progress: Progress | None = None,
) -> Report:
    """Bring `out` up to date with `bags`, in their order. One bad bag does not stop the rest."""
    results = []
    first_with: dict[str, Path] = {}
    with Dataset(out, settings.format) as dataset:
        work = partial(_prepare, settings, dataset.sources, dataset.staging, progress)
        for result in executor(work, bags):
            if result.status != "failed":
                _commit(dataset, result, first_with.setdefault(result.source, result.bag))
            results.append(result)
            if on_result:
                on_result(result)
        return Report(results, dataset.total_episodes, dataset.total_frames)


def _commit(dataset: Dataset, result: Result, first_bag: Path) -> None:
    if first_bag != result.bag:
        result.status, result.parts = "left_out", []
        result.error = RejectedError(f"It is a copy of {first_bag}", "Give only one of them.")
    elif result.status != "unchanged":
        try:
            dataset.put({result.source: (result.fingerprint, result.parts)})
        except DataError as error:
            result.status, result.error, result.parts = "failed", error, []


def _prepare(
    settings: Settings, done: dict[str, str], staging: Path, progress: Progress | None, path: Path
) -> Result:
    """Everything that one bag needs short of the dataset's lock. It may run in any process."""
    result = Result(path)
    try:
        recording = Recording(Bag(path), settings.rig_file)
        record = _record(recording, settings)
        result.source = record.episode_id
        _admit(record, settings, path)
        chosen = {"format": settings.format, "task": settings.task}
        result.fingerprint = _digest(
            record.model_dump(mode="json", exclude_defaults=True),
            recording.rig.model_dump(mode="json", exclude_defaults=True),
        )
        if done.get(result.source) == result.fingerprint:
            result.status = "unchanged"
            return result
        _verify(recording.bag, record)
        episodes = build_episodes(recording, record, chosen | {"software_version": __version__})
        result.notes = episodes[0].provenance["notes"]
        on_step = _counter(progress, sum(episode.steps for episode in episodes))
        result.parts = [stage(episode, settings.format, staging, on_step) for episode in episodes]
    except RejectedError as error:
        result.status, result.error = "left_out", error
    except RigsyncError as error:
        result.status, result.error = "failed", error
    except OSError as error:
        result.status = "failed"
        result.error = DataError(f"Cannot read {path}: {error.strerror}", "Check its permissions.")
    return result


def _record(recording: Recording, settings: Settings) -> EpisodeRecord:
    """A foreign bag is known by its content, so that moving it does not make it new."""
    bag = recording.bag
    record = bag.record or EpisodeRecord.of_rig(
        recording.rig,
        episode_id=f"bag-{_digest(*bag.checksums.values())}",
        software_version=UNKNOWN,
    )
    return record.changed(instruction=settings.task) if settings.task else record


def _admit(record: EpisodeRecord, settings: Settings, path: Path) -> None:
    if record.discarded:
        raise RejectedError("It was discarded", "Its bag is kept.")
    if record.start_ns is not None and record.stop_ns is None:
        raise RejectedError("Its recording has not ended", "Stop the episode first.")
    if record.outcome not in settings.outcomes:
        remedy = f"To take it too, add --outcome {record.outcome}."
        raise RejectedError(f"Its outcome is {record.outcome}", remedy)
    if record.instruction.strip() in ("", UNKNOWN):
        raise UsageError(f"{path} names no task", 'Give one with --task "pick up the cube".')


def _verify(bag: Bag, record: EpisodeRecord) -> None:
    for file in bag.files:
        if record.checksums.get(file.name) not in (None, bag.checksums[file.name]):
            raise DataError(f"{file} has changed since it was recorded", "Restore it from a copy.")


def _counter(progress: Progress | None, steps: int) -> Callable[[], None] | None:
    done = iter(range(1, steps + 1))
    return (lambda: progress(next(done) / steps)) if progress else None


def _digest(*content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]
