"""What a list of episodes shows of each."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rigsync.spec.refusal import ExclusionReason
from rigsync.spec.vocabulary import UNKNOWN, Standing

_SAME_AS_COLUMN = (
    *("episode_id", "refusal", "name", "instruction", "operator_id", "rig_id", "site_id"),
    *("start_ns", "duration_s", "outcome", "rank"),
)


@dataclass(frozen=True)
class Listing:
    """One row of the list. It is flat, so that a collection can give it without opening a bag.

    Attributes:
        is_due: The present checks have yet to judge the episode.
        left_out: The gate's gravest reason against it, which `refusal` puts into words.
        problem: Why it cannot be opened at all.
        is_unfit: A person accepted it, but it cannot be converted.
        name: That of a foreign bag or of a part. rigsync's own bags go by their ids.
        folder: Where its bag lies below a folder that is served, to tell equal names apart.
        rank: Its place in the ranking, where 1 is the worst, once the collection is ranked.
    """

    episode_id: str
    standing: Standing | None = None
    why: str = ""
    reviewers: tuple[str, ...] = ()
    is_due: bool = False
    left_out: str = ""
    refusal: str = ""
    problem: str = ""
    is_unfit: bool = False
    name: str = ""
    folder: str = ""
    instruction: str = UNKNOWN
    operator_id: str = UNKNOWN
    rig_id: str = UNKNOWN
    site_id: str = UNKNOWN
    date: str = UNKNOWN
    start_ns: int | None = None
    duration_s: float | None = None
    outcome: str = UNKNOWN
    tags: tuple[str, ...] = ()
    discarded: bool = False
    rank: int | None = None
    rank_reasons: str = ""

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> Listing:
        """Make the listing from a row of the table `episodes`.

        A bag that is unfinished or lacks its sidecar gets a `problem`, and is never due for a
        check.
        """
        reasons = set(json.loads(row["bars"]))
        # A verdict would give such a bag a sidecar, and so pass it off as whole.
        is_incomplete = bool(reasons & {ExclusionReason.UNFINISHED, ExclusionReason.NO_SIDECAR})
        return cls(
            **{name: row[name] for name in _SAME_AS_COLUMN},
            standing=row["standing"] and Standing(row["standing"]),
            why=row["verdict_why"],
            reviewers=tuple(json.loads(row["reviewers"])),
            is_due=bool(row["is_due"]) and not is_incomplete,
            left_out=row["left_out"] or "",
            problem=f"{row['episode_id']}: {row['refusal']}" if is_incomplete else "",
            is_unfit=ExclusionReason.UNFIT in reasons,
            folder=row["folder"] or "",
            date=row["day"],
            tags=tuple(json.loads(row["tags"])),
            discarded=bool(row["discarded"]),
            rank_reasons=row["rank_reasons"] or "",
        )
