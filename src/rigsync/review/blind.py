"""What one reviewer may see of a golden episode: nothing that another made of it."""

from __future__ import annotations

import json
from dataclasses import replace

from rigsync.bags.sidecar import Entry
from rigsync.collection.listing import Listing
from rigsync.collection.tables import PENDING_FATE, Row
from rigsync.quality.trail import in_force, verdicts_in
from rigsync.spec.vocabulary import Standing

# What a verdict and a correction are stored as on a golden episode.
BLIND_KINDS = {"verdict": "golden", "record": "golden_record"}
_OPEN_KINDS = {blind: kind for kind, blind in BLIND_KINDS.items()}


def open_entries(entries: list[Entry]) -> list[Entry]:
    """Return a sidecar's entries without the verdicts and corrections of blind reviews."""
    return [entry for entry in entries if entry["kind"] not in _OPEN_KINDS]


def blind_entries(entries: list[Entry], reviewer: str) -> list[Entry]:
    """Return a sidecar's entries as one reviewer may see them in a blind review.

    Other people's verdicts and blind corrections are removed, while the checks' entries and open
    corrections stay. The reviewer's own blind entries get the ordinary kinds, so that they count.
    """
    return [
        entry | {"kind": _OPEN_KINDS.get(entry["kind"], entry["kind"])}
        for entry in entries
        if entry.get("by") != "person" or entry["kind"] == "record" or entry["name"] == reviewer
    ]


def blind_summary(summary: Listing, entries: list[Entry]) -> Listing:
    """Return a copy of an episode's listing that gives away no other reviewer's verdict.

    `entries` are those that this reviewer may see, and their corrections and verdict are applied.
    Exclusion reasons are cleared. Until the reviewer has judged it, the episode shows as passed if
    the checks passed it, and else as needing review.
    """
    for entry in entries:
        if entry["kind"] == "record" and entry.get("by") == "person":
            changes = {k: v for k, v in entry["changes"].items() if hasattr(summary, k)}
            summary = replace(summary, **changes)
    verdict = in_force(verdicts_in(entries, summary.episode_id))
    summary = replace(summary, left_out="", refusal="", is_due=False, is_unfit=False)
    if verdict and verdict.by == "person":
        own = (verdict.name,)
        return replace(summary, standing=verdict.standing, why=verdict.why, reviewers=own)
    # No other episode is queued while excluded or unchecked, so either would give it away.
    is_passed = verdict and verdict.standing is Standing.PASSED
    standing = Standing.PASSED if is_passed else Standing.NEEDS_REVIEW
    return replace(summary, standing=standing, why=verdict.why if verdict else "", reviewers=())


def blind_columns(summary: Listing) -> Row:
    """Return the values by which filters see an episode that is under blind review.

    They replace columns of its row in `episodes`, and come from `summary`, the listing as one
    reviewer sees it. The episode always reads as pending, with no exclusion reason.
    """
    corrected = ("instruction", "operator_id", "rig_id", "site_id", "outcome", "discarded")
    return {name: getattr(summary, name) for name in corrected} | {
        "tags": json.dumps(summary.tags),
        "standing": summary.standing and summary.standing.value,
        "verdict_by": "person" if summary.reviewers else "rule",
        "verdict_why": summary.why,
        "reviewers": json.dumps(summary.reviewers, ensure_ascii=False),
        "is_due": False,
        "bars": "[]",
        "left_out": None,
        "refusal": "",
        "fate": PENDING_FATE,
    }
