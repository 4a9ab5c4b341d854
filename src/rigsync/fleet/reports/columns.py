"""The columns of the tables by site, rig, operator, task, day, configuration and protocol.

A configuration is the embodiment, the rate, the cameras and the action spaces.

Columns:
    episodes, raw_hours, size_gb: All that the store holds, from each start to its stop.
    usable_episodes, usable_hours: Passed, not discarded or tagged, with the outcome success or
        none, and not excluded by the program. Hours are after a reviewer's trim; `trim_idle_s` is
        not taken off.
    pending_hours: Would be usable, but has no verdict or awaits review.
    yield: Usable hours over the raw hours that are not pending.
    share: Of all usable hours in the report.
    quota_progress: Of the quota for exactly this site or task.
    ingest_median_min, ingest_p95_min: From the episode's stop until the store had it, by the clocks
        of the rig and of the host that ingested.
    review_backlog, unchecked: Episodes that the checks want a person to see, and episodes without a
        verdict. The random sample of passed episodes is not counted.
    leading_reasons: The three commonest of `reasons`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

import pyarrow as pa

from rigsync.collection.tables import PENDING_FATE, USABLE_FATE
from rigsync.fleet.reports.facts import hours, losses, of_fate, percentile, share, total


class Column(NamedTuple):
    """`of` works it out from the facts of a row's episodes; without, it takes other rows too.

    With a `title`, the dashboard shows it, and so does the terminal's overview if it is no text.
    """

    of: Callable[[pa.Table], object] | None
    form: Literal["count", "number", "hours", "share", "minutes", "text"]
    title: str = ""


def _usable_hours(facts: pa.Table) -> float:
    """Add up the hours of the usable episodes, after trims. `facts` has a row an episode."""
    return hours(of_fate(facts, USABLE_FATE), "kept_s")


def _yield(facts: pa.Table) -> float | None:
    """Return the usable hours after trims, as a share of the raw hours that have been judged.

    `facts` has a row an episode. Those that await a check or a review do not count, and the result
    is None if no hours are left.
    """
    return share(_usable_hours(facts), hours(of_fate(facts, PENDING_FATE, others=True)))


def _leading_reasons(facts: pa.Table) -> str:
    """Spell the three commonest reasons for excluding episodes, as in "discarded (4), no task (2)".

    `facts` has a row an episode. The text is empty if none was excluded.
    """
    return ", ".join(f"{name} ({n})" for name, n in losses(facts)[:3])


COLUMNS = {
    "episodes": Column(len, "count", "episodes"),
    "usable_episodes": Column(lambda facts: len(of_fate(facts, USABLE_FATE)), "count"),
    "raw_hours": Column(hours, "hours", "raw h"),
    "usable_hours": Column(_usable_hours, "hours", "usable h"),
    "pending_hours": Column(
        lambda facts: hours(of_fate(facts, PENDING_FATE)), "hours", "pending h"
    ),
    "yield": Column(_yield, "share", "yield"),
    "share": Column(None, "share", "share"),
    "quota_progress": Column(None, "share", "quota"),
    "size_gb": Column(lambda facts: total(facts, "size_bytes") / 1e9, "number"),
    "ingest_median_min": Column(lambda facts: percentile(facts["delay_min"], 50), "minutes"),
    "ingest_p95_min": Column(lambda f: percentile(f["delay_min"], 95), "minutes", "ingest\np95"),
    "review_backlog": Column(
        lambda facts: int(total(facts, "awaits_review")), "count", "to\nreview"
    ),
    "unchecked": Column(lambda facts: int(total(facts, "is_unchecked")), "count"),
    "leading_reasons": Column(_leading_reasons, "text", "leading reasons"),
}
