"""How well each checkpoint of a policy did, with 95% intervals."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from rigsync.collection.collection import Collection
from rigsync.collection.tables import Row
from rigsync.fleet.reports.facts import NUMBERS

_Z = 1.96
_AMONG = {"success": "judged", "unaided": "judged", "intervention": "rollouts"}


def checkpoints(collection: Collection, condition: str, parameters: Sequence[Any]) -> Iterator[Row]:
    """Yield a row for each policy checkpoint, over its rollouts that meet the SQL `condition`.

    `success` and `unaided`, which is success without a takeover, are shares of the rollouts with a
    known outcome. `intervention` is the share of all that had a takeover. Each has a 95% interval
    under `_low` and `_high`. Discarded, tagged, interrupted and empty rollouts are ignored. One
    that the checks reject counts all the same, or a policy could hide its worst.
    """
    query = f"""
        SELECT checkpoint, count(*) AS rollouts, sum(outcome != 'unknown') AS judged,
            sum(outcome = 'success') AS success, sum(takeovers > 0) AS intervention,
            sum(outcome = 'success' AND takeovers = 0) AS unaided
        FROM episodes WHERE checkpoint IS NOT NULL AND {NUMBERS["is_attempt"]} AND {condition}
        GROUP BY 1 ORDER BY 1"""
    for row in map(dict, collection.query(query, parameters)):
        for rate, among in _AMONG.items():
            keys = rate, f"{rate}_low", f"{rate}_high"
            row.update(zip(keys, _with_interval(row[rate], row[among]), strict=True))
        yield row


def _with_interval(count: int, total: int) -> tuple[float | None, ...]:
    """Return `count / total` and the two ends of its 95% Wilson interval.

    That interval holds for few rollouts, and for shares of 0 or 1. All three are None if `total` is
    0.
    """
    if not total:
        return None, None, None
    middle = (count + _Z**2 / 2) / (total + _Z**2)
    half = _Z * math.sqrt(count * (total - count) / total + _Z**2 / 4) / (total + _Z**2)
    return count / total, max(middle - half, 0.0), min(middle + half, 1.0)
