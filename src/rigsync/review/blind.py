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
    """Return the entries that count for the episode, without the blind ones."""
    return [entry for entry in entries if entry["kind"] not in _OPEN_KINDS]


def blind_entries(entries: list[Entry], reviewer: str) -> list[Entry]:
    """Return the entries as if `reviewer` were the first to see the episode, with their own
    counted.
    """
    return [
        entry | {"kind": _OPEN_KINDS.get(entry["kind"], entry["kind"])}
        for entry in entries
        if entry.get("by") != "person" or entry["kind"] == "record" or entry["name"] == reviewer
    ]


def blind_summary(summary: Listing, entries: list[Entry]) -> Listing:
    """Return `summary` as it would be under `blind_entries`."""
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
    """Return the columns that verdicts and blind corrections decide, from a blind summary."""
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
