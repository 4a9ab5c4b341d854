"""Questions about releases: what differs, who has withdrawn, and which bags can go cold."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from rigsync.episodes.demonstrations import Demonstration
from rigsync.episodes.recording import Recording
from rigsync.fleet.releases.build import builds_of
from rigsync.fleet.releases.release import Pinned, Release, load_release, parse_name, release_names
from rigsync.fleet.store.catalog import Catalog
from rigsync.fleet.store.stored_bag import StoredBag
from rigsync.quality.gate import refusals
from rigsync.quality.inspection import trail_of
from rigsync.spec.errors import DataError
from rigsync.spec.program import Program
from rigsync.spec.program_rules import withdrawals
from rigsync.spec.refusal import ExclusionReason
from rigsync.spec.splits import HELD_OUT
from rigsync.spec.vocabulary import Standing

_DAY_NS = 86_400 * 10**9
_SETTLED = """
SELECT episode_id, size_bytes, discarded, is_due, standing, verdict_by, bars FROM episodes
WHERE ingested_ns <= ? ORDER BY start_ns, episode_id
"""


@dataclass(frozen=True)
class ReleaseChanges:
    """`removed` says why, `moved` gives both splits, and `changed` names the parts that differ.

    `breaking` is why results on one release cannot be set beside results on the other.
    """

    added: list[str]
    removed: dict[str, str]
    moved: dict[str, tuple[str, str]]
    changed: dict[str, list[str]]
    settings: dict[str, tuple[object, object]]
    breaking: list[str]


@dataclass(frozen=True)
class ColdBag:
    """`folders` hold its files and nothing else, so the episode stays in catalogs and reports."""

    episode_id: str
    reason: str
    bytes: int
    folders: list[str]


def compare(old: Release, new: Release) -> ReleaseChanges:
    """Return the episodes and settings that differ from the `old` release to the `new` one.

    The result's `breaking` names the changes after which results on the two cannot be compared:
    other conversion settings, an episode in another split, or a site that is no longer held out.
    """
    olds, news = (
        {episode.episode_id: episode for episode in release.episodes} for release in (old, new)
    )
    why = {
        excluded.episode_id: f"{excluded.reason}: {excluded.detail}" for excluded in new.left_out
    }
    both = [(name, olds[name], new) for name, new in news.items() if name in olds]
    moved = {name: (a.split, b.split) for name, a, b in both if a.split != b.split}
    before, after = _settings(old), _settings(new)
    settings = {key: (before[key], after[key]) for key in after if before[key] != after[key]}
    breaking = [f"{key} changed" for key in settings if key.startswith("conversion.")]
    if moved:
        breaking.append(f"{len(moved)} episodes moved to another split")
    freed = sorted(set(old.splits.held_out_sites) - set(new.splits.held_out_sites))
    breaking += [f"site {site} is no longer held out" for site in freed]
    return ReleaseChanges(
        added=[name for name in news if name not in olds],
        removed={name: why.get(name, "not selected") for name in olds if name not in news},
        moved=moved,
        changed={name: parts for name, a, b in both if (parts := _differing(a, b))},
        settings=settings,
        breaking=breaking,
    )


def withdrawn_in(release: Release, program: Program | None) -> dict[str, int]:
    """Count a release's episodes for each site and operator that has withdrawn.

    Keys read like "site north" or "operator op-01", and one with no episode in the release is
    absent. Without a program file the result is empty.
    """
    if program is None:
        return {}
    ids = (
        (episode.origin["site_id"], episode.origin["operator_id"]) for episode in release.episodes
    )
    return dict(Counter(who for pair in ids for who in withdrawals(program, *pair)))


def warnings_on(release: Release, program: Program | None) -> list[str]:
    """Return a warning for each way in which a release conflicts with this program file.

    A conflict is episodes of a site or operator that has withdrawn, or training on a site that is
    now held out. Without a program file there is none.
    """
    withdrawn = withdrawn_in(release, program).items()
    warnings = [f"holds episodes of {who}, now withdrawn: {count}" for who, count in withdrawn]
    return warnings + [f"trains on site {s}, now held out" for s in _trained_on(release, program)]


def require_convertible(release: Release, catalog: Catalog) -> None:
    """Raise a `DataError` if a release conflicts with the store's current program file.

    It does if it holds episodes of a site or operator that has withdrawn, also by a later
    correction of their ids, or if it trains on a site that is now held out. A release never
    changes, so the error names a successor to convert or to make.
    """
    program, ids = catalog.program, {episode.episode_id for episode in release.episodes}
    warnings = warnings_on(release, program)
    if not warnings and (since := ids & set(catalog.ids(["bars=withdrawn"]))):
        warnings = [f"holds episodes that were corrected to a withdrawn id, such as {min(since)}"]
    if warnings:
        series, _ = parse_name(release.name)
        versions = [v for s, v in map(parse_name, release_names(catalog.store)) if s == series]
        newest = series + ".".join(map(str, max(versions)))
        major, minor, patch = max(versions)
        following = (
            f"{major + 1}.0.0" if _trained_on(release, program) else f"{major}.{minor}.{patch + 1}"
        )
        call = f"rigsync release make {catalog.store} {series}{following}"
        remedy = f"Make one that the program allows: `{call}`, with this one's options."
        if newest != release.name and not warnings_on(load_release(catalog.store, newest), program):
            remedy = f"Convert {newest} instead."
        raise DataError(f"{release.name} {'; '.join(warnings)}", remedy)


def excluded_since(release: Release, split: str, catalog: Catalog) -> Iterator[str]:
    """Yield "ID: cause" for each episode of a release's split that would be excluded today.

    Each is judged by its current record and verdicts and the current program file, and only the
    gravest cause is given. Being held out is no cause, and an unknown split yields nothing. Raise a
    `DataError` if any of the release is withdrawn, or it trains on a site that is now held out.
    """
    require_convertible(release, catalog)
    selection = release.selection.allowing(ExclusionReason.HELD_OUT)
    for pinned in release.by_split.get(split, ()):
        bag = StoredBag(catalog.store, pinned.episode_id)
        demonstration = Demonstration(Recording(bag), bag.stored.record)
        for refusal in refusals(
            demonstration.record, trail_of(demonstration), catalog.program, selection
        )[:1]:
            yield f"{pinned.episode_id}: {refusal.error().cause}"


def _trained_on(release: Release, program: Program | None) -> list[str]:
    """Return the sites that the program holds out, but that a release has in another split.

    Any split but the held-out one counts, a validation split too. Without a program there are none.
    """
    trained = {
        episode.origin["site_id"] for episode in release.episodes if episode.split != HELD_OUT
    }
    return sorted(filter(program.holds_out, trained)) if program else []


def cold_bags(catalog: Catalog, days: float) -> list[ColdBag]:
    """List the bags, ingested at least `days` ago, that can move to cold storage. Nothing is moved.

    A bag qualifies if it is withdrawn, discarded or rejected by a person, or if it is in a
    converted release and awaits no check or review. It never does while it is in the golden set,
    which all reviewers judge, or in a series' newest release that has yet to be converted.
    """
    store, needed = catalog.store, set(catalog.golden)
    converted: dict[str, str] = {}
    newest: dict[str, Release] = {}
    for name in release_names(store):
        release = newest[name.rpartition("-")[0]] = load_release(store, name)
        if builds_of(store, name):
            converted |= {episode.episode_id: name for episode in release.episodes}
    for release in newest.values():
        if not builds_of(store, release.name):
            needed |= {episode.episode_id for episode in release.episodes}
    cold = []
    for row in catalog.query(_SETTLED, [max(time.time_ns() - round(days * _DAY_NS), 0)]):
        name = row["episode_id"]
        is_rejected = (row["standing"], row["verdict_by"]) == (Standing.EXCLUDED, "person")
        is_open = row["is_due"] or row["standing"] == Standing.NEEDS_REVIEW
        reasons = {
            "withdrawn": "withdrawn" in row["bars"],
            "discarded": row["discarded"],
            "excluded by a reviewer": is_rejected,
            f"converted in {converted.get(name)}": name in converted and not is_open,
        }
        reason = next((reason for reason, holds in reasons.items() if holds), None)
        if reason and name not in needed:
            folders = [f"{store.name}/{copy}" for copy in store.copies(name)]
            if folders:
                cold.append(ColdBag(name, reason, row["size_bytes"], folders))
    return cold


def _settings(release: Release) -> dict[str, object]:
    """Return a release's settings as one flat dict, with keys such as `conversion.codec`."""
    parts = release.model_dump(mode="json", include={"selection", "splits", "conversion"})
    flat = {
        f"{part}.{key}": value
        for part, settings in parts.items()
        for key, value in settings.items()
    }
    return flat | {"program_version": release.program_version}


def _differing(old: Pinned, new: Pinned) -> list[str]:
    """Name the parts in which two releases' records of one episode differ.

    The parts compared are `files`, `origin`, `labels`, `verdict` and `calibration`, and not the
    split.
    """
    parts = ("files", "origin", "labels", "verdict", "calibration")
    return [part for part in parts if getattr(old, part) != getattr(new, part)]
