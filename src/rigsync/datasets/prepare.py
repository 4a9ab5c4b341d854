"""Take one bag through the gate and stage its episodes. It may run in any process."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from rigsync import __version__
from rigsync.bags.bag import Bag
from rigsync.bags.sidecar import digest, sha256_of
from rigsync.datasets.build import build_episodes
from rigsync.datasets.dataset import FORMATS, stage
from rigsync.datasets.episode import Episode
from rigsync.datasets.format import DatasetFormat, Part
from rigsync.datasets.manifest import EpisodeEntry, SourceFile
from rigsync.datasets.privacy import Privacy
from rigsync.datasets.recipe import BagRecipe, likeness
from rigsync.episodes.takes import ReadOptions, Take, marked_takes, planned_takes
from rigsync.quality.gate import Selection
from rigsync.quality.inspection import Inspection, refusal_of, trail_of, watcher_after
from rigsync.quality.programs import program_over
from rigsync.quality.refusal import Bar, Refusal
from rigsync.quality.trail import Trail, Verdict
from rigsync.spec.checks import rules_in_use
from rigsync.spec.errors import DataError, RejectedError, RigsyncError, StoreError, UsageError
from rigsync.spec.revisions import READING, WRITING
from rigsync.spec.vocabulary import Standing

REVISION = f"{READING}.{WRITING}"
# Called with the share of the current bag that is done, when the work runs in this process.
Progress = Callable[[float], None]


@dataclass(frozen=True)
class ConvertOptions:
    """What is None or empty is as the dataset's recipe has it, unless the call is to `forget` that.

    A `release` is its own recipe, and its episodes have passed the gate already.
    """

    format: str | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)
    selection: Selection = field(default_factory=Selection)
    codec: str | None = None
    sync_columns: bool | None = None
    identities: bool | None = None
    forget: bool = False
    dry_run: bool = False
    release: str = ""
    privacy: Privacy | None = None

    def source_of(self, episode_id: str) -> str:
        """What the dataset knows a bag by."""
        return self.privacy.alias(episode_id) if self.privacy else episode_id

    @property
    def written(self) -> dict[str, object]:
        """What decides an episode's files, apart from its bag, record and rig."""
        written = {"format": self.format, "codec": self.codec, "sync_columns": self.sync_columns}
        given = {"release": self.release, "identities": self.identities}
        return written | {key: value for key, value in given.items() if value}


class Known(NamedTuple):
    """What a dataset has of one bag: how it was read, and its first episode, if any."""

    reading: BagRecipe
    entry: EpisodeEntry | None = None
    is_damaged: bool = False


class Job(NamedTuple):
    """`known` has the dataset's sources that the bag may be. A new bag gets one of `latest`."""

    bag: Bag
    known: dict[str, Known]
    latest: list[BagRecipe]

    def __str__(self) -> str:
        return str(self.bag)


@dataclass
class BagResult:
    """What became of one bag. A bag that failed keeps the episodes that it already had.

    `change` is what happens to those, and `why`. It `completes` the sources that were a part of it.
    """

    bag: Path
    status: Literal["converted", "unchanged", "left_out", "failed"] = "converted"
    error: RigsyncError | None = None
    bar: Bar | None = None
    change: Literal["replaced", "removed"] | None = None
    why: str = ""
    notes: list[str] = field(default_factory=list)
    source: str = ""
    fingerprint: str = ""
    reading: BagRecipe | None = None
    completes: list[str] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)

    def fail(self, error: RigsyncError) -> None:
        self.status, self.error, self.parts, self.change = "failed", error, [], None


class _BarredError(Exception):
    """Its argument is the gate's `Refusal`."""


def prepare(
    settings: ConvertOptions, progress: Progress | None, staging: Path, job: Job
) -> BagResult:
    result = BagResult(job.bag.path)
    with _failure_into(result), job.bag.opened() as bag:
        result.source = settings.source_of(bag.id)
        known, before, now = _readings(settings, job, bag)
        draft = digest(bag.draft) if bag.draft and not now.rig else ""
        result.reading = now = now.model_copy(update={"like": likeness(bag), "draft": draft})
        takes = planned_takes(bag, now.options(bag, settings.reading.fallback))
        result.fingerprint = _fingerprint(takes, now.marker_topic, settings)
        if _is_unchanged(known, takes[0], result.fingerprint, settings):
            result.status = "unchanged"
            return result
        retold = now.flags_unlike(before) if known.entry else []
        if not bag.recorded:
            result.completes = [s for s, k in job.known.items() if _is_part_of(k.entry, bag)]
        _stage_takes(takes, now.marker_topic, settings, progress, staging, result)
        if result.bar in (Bar.NO_SIDECAR, Bar.UNFINISHED):  # It cannot speak for the whole bag.
            result.source = ""
        elif known.entry and result.parts:
            result.change, result.why = "replaced", _why_redone(known, retold)
        elif known.entry and result.error:
            # Only a verdict on the episode removes it. A slip in the options must not.
            if not result.bar or (retold and result.bar in (Bar.CHECK, Bar.REVIEW, Bar.UNFIT)):
                raise DataError(*result.error.args)
            result.change, result.why = "removed", result.error.cause
    return result


def options_for(settings: ConvertOptions, job: Job, bag: Bag) -> ReadOptions:
    """How `prepare` will read the job's bag."""
    return _readings(settings, job, bag)[2].options(bag, settings.reading.fallback)


def _readings(settings: ConvertOptions, job: Job, bag: Bag) -> tuple[Known, BagRecipe, BagRecipe]:
    """What the dataset has of the bag, how it was read before, and how it is to be read now."""
    known = job.known.get(settings.source_of(bag.id)) or Known(_inherited(bag, job.latest))
    before = known.reading.of_bag(bag)
    now = (BagRecipe() if settings.forget else before).told(settings.reading, bag.path)
    return known, before, now


def _inherited(bag: Bag, latest: list[BagRecipe]) -> BagRecipe:
    like = likeness(bag) if latest else ""
    return min(latest, key=lambda each: each.like != like, default=BagRecipe()).passed_on(bag)


def _is_unchanged(known: Known, take: Take, fingerprint: str, settings: ConvertOptions) -> bool:
    if not known.entry or known.is_damaged or known.entry.fingerprint != fingerprint:
        return False
    is_allowed = Bar.REVIEW in settings.selection.allow
    return not known.entry.needs_review or is_allowed or bool(trail_of(take).person)


def _why_redone(known: Known, retold: list[str]) -> str:
    if known.is_damaged:
        return "its files in the dataset were missing or damaged"
    if known.entry and known.entry.revision != REVISION:
        return "it was made by a rigsync that has since been corrected"
    return f"{' and '.join(retold) or 'its latency, record, checks or encoding'} changed"


def _is_part_of(entry: EpisodeEntry | None, bag: Bag) -> bool:
    """Whether the episode was made from this bag before all of it had been copied."""
    if not (entry and entry.bag_files):
        return False
    return all(
        any(
            head == old.head and sha256_of(file, old.size) == old.sha256
            for file, head in bag.heads.items()
        )
        for old in entry.bag_files
    )


def _stage_takes(
    takes: list[Take],
    marker_topic: str | None,
    settings: ConvertOptions,
    progress: Progress | None,
    staging: Path,
    result: BagResult,
) -> None:
    against: list[tuple[Bar | None, RigsyncError]] = []
    # Whatever bars the whole bag comes first, since its markers may give no take to bar.
    whole = _refusal(takes[0], _trail(takes[0], settings), settings) if marker_topic else None
    if whole and whole.bar not in (Bar.OUTCOME, Bar.CHECK, Bar.REVIEW, Bar.UNFIT, Bar.NO_TASK):
        against, takes = [(whole.bar, whole.error())], []
    takes = marked_takes(takes, marker_topic) if takes else []
    for number, take in enumerate(takes):
        try:
            shares = (number / len(takes), 1 / len(takes))
            _stage_take(take, settings, staging, result, partial(_counter, progress, *shares))
            continue
        except _BarredError as barred:
            against.append((barred.args[0].bar, barred.args[0].error()))
        except RejectedError as error:
            against.append((None, error))
        if len(takes) > 1:
            result.notes.append(f"the part from {take.bounds[0] or 0:.1f} s: {against[-1][1]}")
    if not result.parts:
        result.status, (result.bar, result.error) = "left_out", against[0]


def _stage_take(
    take: Take,
    settings: ConvertOptions,
    staging: Path,
    result: BagResult,
    counter: Callable[[int], Callable[[], None] | None],
) -> None:
    _admit(take, trail := _trail(take, settings), settings)
    for name in take.bag.changed_files():
        raise DataError(f"{name} has changed since it was recorded", "Restore it from a copy.")
    recording = take.recording()
    recording.span_ns  # noqa: B018  A rig file that does not fit is the caller's fault.
    inspection = None if trail.verdict else Inspection(take)
    if inspection and _refusal(take, trail._replace(rules=inspection.so_far), settings):
        _judge(take, trail, inspection.so_far, settings)
    written = settings.written | {"software_version": __version__}
    watch = inspection.watch if inspection else watcher_after(trail.verdict)
    episodes = build_episodes(take, recording, written, watch)
    on_step = counter(sum(episode.steps for episode in episodes))
    assert settings.format and settings.codec
    place = None if settings.dry_run else staging
    shown = [_as_shown(episode, take, settings) for episode in episodes]
    parts = [stage(each, settings.format, place, on_step, settings.codec) for each in shown]
    if inspection:
        trail = _judge(take, trail, inspection.finish(), settings)
    verdict, program = trail.verdict, program_over(take)
    assert verdict
    told = verdict.model_dump(mode="json", include={"standing", "by", "name", "why"})
    facts = {
        "revision": REVISION,
        "needs_review": verdict.standing is Standing.NEEDS_REVIEW,
        "is_held_out": bool(program and program.holds_out(take.record.site_id)),
        "bag_files": [] if take.bag.recorded else _bag_files(take.bag),
    }
    for part in parts if place else ():
        part.add_provenance(verdict=settings.privacy.verdict(told) if settings.privacy else told)
    result.notes += [f"{'to review: ' * (f.severity != 'note')}{f}" for f in verdict.findings]
    result.notes += [n for n in episodes[0].provenance["notes"] if n not in result.notes]
    result.parts += [replace(part, entry=part.entry.model_copy(update=facts)) for part in parts]


def _judge(take: Take, trail: Trail, rules: Verdict, settings: ConvertOptions) -> Trail:
    """Admit a take by what the checks found, and keep that for lists if they have no verdict."""
    is_plain = take.bounds == (None, None) and not take.whole.rig_file.changes
    if is_plain and not settings.dry_run and not trail_of(take).rules:
        # It has no basis, and so is never reused: converting need not see every picture.
        with contextlib.suppress(RigsyncError):  # Its disk or store may be read-only.
            take.bag.append("verdict", **rules.content | {"basis": ""})
    _admit(take, trail := trail._replace(rules=rules), settings)
    return trail


def _bag_files(bag: Bag) -> list[SourceFile]:
    return [SourceFile(h, f.stat().st_size, bag.checksums[f.name]) for f, h in bag.heads.items()]


def _as_shown(episode: Episode, take: Take, settings: ConvertOptions) -> Episode:
    writer = FORMATS[str(settings.format)]
    if not settings.sync_columns or writer.read_sync is DatasetFormat.read_sync:
        stamps = {"stamps_ns": episode.vectors["sync.stamp_ns"].values.tolist()}  # For `trace`.
        episode = replace(episode, provenance=episode.provenance | stamps)
    if not settings.sync_columns:
        vectors = {key: v for key, v in episode.vectors.items() if not key.startswith("sync.")}
        episode = replace(episode, vectors=vectors)
    rig = take.whole.rig_file.rig
    return settings.privacy.episode(episode, rig) if settings.privacy else episode


@contextlib.contextmanager
def _failure_into(result: BagResult) -> Iterator[None]:
    try:
        yield
    except StoreError:  # It would be the same for every other bag.
        raise
    except RigsyncError as error:
        result.fail(error)
    except OSError as error:
        cause = f"Cannot read {error.filename or result.bag}: {error.strerror}"
        result.fail(DataError(cause, "Check its permissions."))


def _fingerprint(takes: list[Take], topic: str | None, settings: ConvertOptions) -> str:
    """It changes when the episodes would: so also when a verdict or a choice bars one of them."""
    each = [(t.fingerprint, not _refusal(t, _trail(t, settings), settings)) for t in takes]
    # Which takes the markers will give is not known yet, so any verdict may be on one.
    judged = [entry for entry in takes[0].bag.entries if entry.get("by") == "person"]
    chosen = settings.selection.model_dump(mode="json", exclude={"where"})
    program = topic and program_over(takes[0])
    marked = topic and [topic, chosen, judged, program and program.version, takes[0].wordings]
    rules = None if settings.release else rules_in_use()
    return settings.source_of(digest(REVISION, rules, each, settings.written, marked))


def _trail(take: Take, settings: ConvertOptions) -> Trail:
    """Without the rules' verdict, unless they judged just this take."""
    trail = trail_of(take)
    return trail._replace(rules=None) if trail.is_due and not settings.release else trail


def _refusal(take: Take, trail: Trail, settings: ConvertOptions) -> Refusal | None:
    """What has no verdict is checked while it is converted."""
    if settings.release:
        return None
    return refusal_of(take, trail, settings.selection.allowing(Bar.UNCHECKED))


def _admit(take: Take, trail: Trail, settings: ConvertOptions) -> None:
    if refusal := _refusal(take, trail, settings):
        if refusal.bar is Bar.NO_TASK:
            raise UsageError(*refusal.error().args)
        raise _BarredError(refusal)


def _counter(
    progress: Progress | None, before: float, share: float, steps: int
) -> Callable[[], None] | None:
    done = iter(range(1, steps + 1))
    return (lambda: progress(before + share * next(done) / steps)) if progress else None
