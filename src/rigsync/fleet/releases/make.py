"""Choose the episodes of a release, and hold its version to what has changed."""

from __future__ import annotations

import functools
import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from rigsync import __version__
from rigsync.bags.images.image import Fallback
from rigsync.bags.sidecar import digest, now
from rigsync.collection.rows import kept_s, length_s
from rigsync.datasets.privacy import FIELDS, REVIEWER
from rigsync.episodes.demonstrations import Demonstration
from rigsync.episodes.executors import Executor
from rigsync.episodes.recording import Recording, own_rig_file
from rigsync.fleet.releases.audit import compare
from rigsync.fleet.releases.release import (
    Conversion,
    LeftOut,
    Pinned,
    Release,
    load_release,
    parse_name,
    refuse_taken,
    release_names,
)
from rigsync.fleet.store.catalog import Catalog
from rigsync.fleet.store.store import Store
from rigsync.fleet.store.stored_bag import StoredBag
from rigsync.pipeline.check import check
from rigsync.pipeline.measure import measure
from rigsync.pipeline.plan import plan as plan_sources
from rigsync.quality.gate import refusals
from rigsync.quality.inspection import trail_of
from rigsync.quality.trail import Trail
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.model import suggest
from rigsync.spec.options import Options, Selection, plain_wording
from rigsync.spec.program import Program
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.refusal import ExclusionReason
from rigsync.spec.splits import Splits
from rigsync.spec.vocabulary import UNKNOWN

# What a release's manifest calls them, where that differs.
_REASONS = {
    **dict.fromkeys(
        [
            ExclusionReason.DISCARDED,
            ExclusionReason.UNFINISHED,
            ExclusionReason.TAG,
            ExclusionReason.OUTCOME,
            ExclusionReason.NO_TASK,
        ],
        "labels",
    ),
    **dict.fromkeys([ExclusionReason.REVIEWER, ExclusionReason.CHECK], "verdict"),
}
_READERS = 16


@dataclass(frozen=True)
class ReleaseRequest:
    """What the user asked for."""

    name: str
    selection: Selection
    splits: Splits
    conversion: Conversion


@dataclass(frozen=True)
class _Candidate:
    """`texts` are what a dataset shows of it, and `shape` is what its episodes must share."""

    pinned: Pinned
    texts: tuple[str, ...]
    shape: str


def draft_release(
    catalog: Catalog,
    plan: ReleaseRequest,
    fallback: Fallback | None = None,
    executor: Executor = map,
) -> Release:
    """Select a store's episodes as `plan` asks, and return them as a release that is not yet saved.

    Missing latencies and verdicts are worked out first, and those are written to the store.
    Episodes that do not qualify are in `left_out`, and the release may be empty. `fallback` decodes
    images of unusual encodings. Raise a `DataError` if a bag cannot be checked. Raise a
    `UsageError` if the name is invalid, taken or too small a step in version, if the episodes
    cannot share a dataset, or if a dropped name would still show.
    """
    store, program, chosen = catalog.store, catalog.program, plan.selection
    parse_name(plan.name)
    refuse_taken(store, plan.name)
    splits = _with_held_out(plan.splits, catalog)
    reading, kept = Options(fallback=fallback), catalog.ids([*chosen.where, "discarded=false"])
    measure(plan_sources(catalog.bags(kept), reading), executor)
    due = catalog.bags(due_ids(catalog.refresh(), plan))
    for checked in check(due, reading, executor, latency=False):
        for finding in checked.rules.findings:
            if finding.check == "unreadable":
                remedy = f"{finding.remedy} Or add --where episode!={checked.bag}."
                raise DataError(f"{checked.bag} cannot be checked: {finding.message}", remedy)

    def judge(episode_id: str) -> _Candidate | LeftOut:
        return _judge(StoredBag(store, episode_id), plan, splits, program)

    ids = catalog.refresh().ids(chosen.where)
    with ThreadPoolExecutor(_READERS) as pool:
        judged = list((map if store.is_folder else pool.map)(judge, ids))
    candidates = [outcome for outcome in judged if isinstance(outcome, _Candidate)]
    _require_one_shape(candidates)
    left_out = [outcome for outcome in judged if isinstance(outcome, LeftOut)]
    for name, problem in catalog.problems().items():
        left_out.append(LeftOut(episode_id=name, reason="unreadable", detail=problem))
    before = _release_before(store, plan.name)
    release = Release(
        name=plan.name,
        made=now(),
        software_version=__version__,
        program_version=program.version if program else None,
        salt=before.salt if before else secrets.token_hex(16),
        selection=chosen,
        splits=splits,
        conversion=plan.conversion,
        episodes=tuple(candidate.pinned for candidate in candidates),
        left_out=tuple(left_out),
    )
    if (privacy := release.privacy).fields:
        texts = {
            plan.name,
            *splits.shares,
            *(t for candidate in candidates for t in candidate.texts),
        }
        for text in filter(privacy.is_in, sorted(texts)):
            remedy = "Rename it, with --reword or --set if need be; or narrow --where."
            raise UsageError(f"The dataset would show '{text}', which names what you drop", remedy)
    if before and release.episodes:
        _require_version(before, release)
    return release


def due_ids(catalog: Catalog, plan: ReleaseRequest) -> list[str]:
    """Return the ids of the selected episodes that the checks have yet to judge as they are.

    Discarded episodes are left out.
    """
    return catalog.ids([*plan.selection.where, "is_due=true", "discarded=false"])


def _release_before(store: Store, name: str) -> Release | None:
    """Load the next lower release of the same series as `name`, or return None if there is none."""
    series, version = parse_name(name)
    names = [n for n in release_names(store) if (series, ()) < parse_name(n) < (series, version)]
    return load_release(store, names[-1]) if names else None


def _with_held_out(splits: Splits, catalog: Catalog) -> Splits:
    """Return a copy of the splits that also holds out the program file's held-out sites.

    Raise a `UsageError` if `splits` names a site that neither an episode nor the program has.
    """
    program = catalog.program
    known = {row[0] for row in catalog.query("SELECT DISTINCT site_id FROM episodes")}
    known |= set(program.sites if program else ())
    for site in set(splits.held_out_sites) - known:  # A typing error would put it into training.
        raise UsageError(f"There is no site '{site}' to hold out", suggest(site, sorted(known)))
    sites = {*splits.held_out_sites, *(program.held_out_sites if program else ())}
    return splits.model_copy(update={"held_out_sites": tuple(sorted(sites))})


def _judge(
    bag: StoredBag, plan: ReleaseRequest, splits: Splits, program: Program | None
) -> _Candidate | LeftOut:
    """Return a stored episode as a candidate for a release, or the first reason to leave it out.

    A candidate has its split, and a snapshot of its checksums, sidecar, labels, verdict and
    calibration. Reasons that the plan allows are passed over. No check is run, and nothing is
    stored.
    """
    stored, record, how = bag.stored, bag.stored.record, plan.conversion
    trail = trail_of(demonstration := Demonstration(Recording(bag), record))
    for reason, detail in _objections(record, trail, plan.selection, splits, program):
        if reason not in plan.selection.allow:
            return LeftOut(episode_id=record.episode_id, reason=reason, detail=detail)
    split, verdict = splits.of(record), trail.verdict
    assert verdict and split
    task = how.wordings.get(plain_wording(record.instruction), record.instruction)
    origin = {field: getattr(record, field) for field in FIELDS if field != REVIEWER}
    calibrations, used = {"latency_ms", "calibration", "camera_info"}, demonstration.whole.latencies
    pinned = Pinned(
        episode_id=record.episode_id,
        split=split,
        files=stored.checksums,
        entries=tuple(map(digest, stored.entries)),
        origin=origin | {REVIEWER: verdict.name if verdict.by == "person" else UNKNOWN},
        labels=record.model_dump(mode="json", include={"outcome", "tags", "trim_s", "task_id"})
        | record.model_dump(mode="json", include={"subtasks"}, exclude_defaults=True)
        | {"instruction": task, "date": record.date},
        duration_s=kept_s(demonstration, length_s(demonstration) or 0),
        verdict=verdict.model_dump(mode="json", include={"standing", "by", "name", "why", "time"}),
        calibration={
            name: stream.model_dump(mode="json", include=calibrations, exclude_none=True)
            | ({"latency_ms": used[name].latency_ms} if name in used else {})
            for name, stream in record.streams.items()
        },
    )
    shape, names = _shape(stored.marker.rig, how.changes)
    return _Candidate(pinned, (task, *(subtask.text for subtask in record.subtasks), *names), shape)


def _objections(
    record: EpisodeRecord,
    trail: Trail,
    chosen: Selection,
    splits: Splits,
    program: Program | None,
) -> Iterator[tuple[str, str]]:
    """Yield a code and a sentence for each reason against an episode in a release.

    Beside the usual exclusion reasons, these are that its split is unknown, or that it may be
    of a held-out site under another id. Being held out is itself no reason. `trail` holds its
    verdicts and its former ids.
    """
    for refusal in refusals(record, trail, program, chosen.allowing(ExclusionReason.HELD_OUT)):
        yield _REASONS.get(refusal.reason, refusal.reason.value), refusal.error().cause
    is_kept_in = bool(splits.held_out_sites) and not splits.holds_out(record.site_id)
    for site_id, _ in trail.former_ids:  # --hold-out may name more than the program does.
        if is_kept_in and splits.holds_out(site_id):
            yield "corrected", f"It was recorded as of site {site_id}, which is held out"
    if is_kept_in and program and record.site_id not in program.sites:
        yield "split", f"Site {record.site_id} is not in the program, and may be a held-out one"
    if splits.of(record) is None:
        yield "split", "Its record lacks the site, or what the release is split by"


@functools.lru_cache(maxsize=256)
def _shape(rig_text: str, changes: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
    """Return a text that describes a rig file's dataset layout, and the names that it uses.

    The text gives the robot, the frame rate, and each stream's kind and crop, after the `--set`
    changes. The names are those of the robot, streams, frames and dimensions, which a dataset would
    show.
    """
    rig = own_rig_file(rig_text, changes).rig
    streams = ", ".join(
        f"{name} ({stream.kind}{f', crop {stream.crop}' if stream.crop else ''})"
        for name, stream in rig.streams.items()
    )
    names = [rig.rig.robot, *rig.streams, *(stream.frame for stream in rig.streams.values())]
    names += [dimension for name in rig.streams for dimension in rig.dimension_names(name)]
    return f"{rig.rig.robot} at {rig.fps} fps with {streams}", tuple(names)


def _require_one_shape(candidates: list[_Candidate]) -> None:
    """Raise a `UsageError` unless all episodes have the same robot, frame rate and streams."""
    examples = {candidate.shape: candidate.pinned.episode_id for candidate in candidates}
    if len(examples) > 1:
        kinds = "; ".join(f"{name} is {shape}" for shape, name in list(examples.items())[:2])
        remedy = "Make a release of each with --where, or make them alike with --set."
        raise UsageError(f"These episodes cannot share a dataset: {kinds}", remedy)


def _require_version(before: Release, release: Release) -> None:
    """Raise a `UsageError` if a release's version rises too little for its changes since `before`.

    A breaking change needs a new major version, or a new minor one below 1.0.0. Added episodes need
    a new minor version. Any version will do for other changes.
    """
    series, (major, minor, _) = parse_name(before.name)
    change = compare(before, release)
    needed: tuple[int, ...]
    if change.breaking:
        needed = (major + 1, 0, 0) if major else (0, minor + 1, 0)
        what = "; ".join(change.breaking)
    elif change.added:
        needed, what = (major, minor + 1, 0), "episodes were added"
    else:
        return
    if parse_name(release.name)[1] < needed:
        remedy = f"If you mean that, call it {series}{'.'.join(map(str, needed))}."
        raise UsageError(f"{release.name} is too small a step from {before.name}: {what}", remedy)
