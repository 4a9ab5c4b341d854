"""What sites, rigs and the rest have brought in, what was lost, and how far quotas have come."""

from __future__ import annotations

import datetime
import math
from collections.abc import Iterator

import pyarrow as pa

from rigsync.collection.tables import USABLE_FATE, Row
from rigsync.fleet.reports.columns import COLUMNS
from rigsync.fleet.reports.facts import (
    NUMBERS,
    TRIMMED,
    groups,
    having,
    hours,
    losses,
    of_fate,
    share,
    trimmed,
)
from rigsync.fleet.reports.table import Alert
from rigsync.spec.program import Quota
from rigsync.spec.vocabulary import UNKNOWN

PACE_DAYS = 14


def output(facts: pa.Table) -> Row:
    """Return these episodes' counts, hours, yield, size and upload delays, by column name.

    `facts` has a row an episode. `share` and `quota_progress` are absent, since they depend on
    other episodes too.
    """
    return {name: column.of(facts) for name, column in COLUMNS.items() if column.of}


def output_by(
    facts: pa.Table, dimension: str, quotas: list[Row], all_hours: float
) -> Iterator[Row]:
    """Yield a row of counts, hours and yield for each value of a `dimension`, such as "site".

    `facts` has a row an episode. A row's `share` is its usable hours over `all_hours`. Its
    `quota_progress` is that of the quota for just this site or just this task, or else None.
    """
    counterpart = {"site": "task", "task": "site"}.get(dimension)
    own = {q[dimension]: q["progress"] for q in quotas if counterpart and q[counterpart] is None}
    for name, among in groups(facts.select([dimension, "fate", *NUMBERS]), dimension):
        row = {dimension: name, **output(among), "quota_progress": own.get(name)}
        yield row | {"share": share(row["usable_hours"], all_hours)}


def reasons(facts: pa.Table, raw_hours: float) -> Iterator[Row]:
    """Yield the episodes and hours lost to each reason, and then those lost to trims.

    `facts` has a row an episode. Each result has `reason`, `episodes`, `hours`, and their `share`
    of `raw_hours`. There is no row for trims if nothing was trimmed.
    """
    for name, count in losses(facts):
        lost = hours(of_fate(facts, name))
        yield {"reason": name, "episodes": count, "hours": lost, "share": share(lost, raw_hours)}
    if len(cut := trimmed(facts)):
        lost = hours(cut) - hours(cut, "kept_s")
        yield {
            "reason": TRIMMED,
            "episodes": len(cut),
            "hours": lost,
            "share": share(lost, raw_hours),
        }


def quota_row(every: pa.Table, quota: Quota, today: datetime.date) -> Row:
    """Return a quota's progress as a table row, counted over the whole store whatever the filter.

    `every` has a row an episode, and only usable ones count. `expected` is the day on which the
    quota will be met at the pace of the last 14 days, or None if it is met or no end is in sight.
    `state` is "met", "behind" if it will miss its due date, or else "open".
    """
    counted = having(every.select(["fate", "site", "task", "day", "kept_s"]), "fate", USABLE_FATE)
    for dimension in "site", "task":
        if name := getattr(quota, dimension):
            counted = having(counted, dimension, name)
    by_day = {
        day: hours(among, "kept_s") if quota.hours else len(among)
        for day, among in groups(counted, "day")
    }
    target, done = quota.hours or quota.episodes or 0, sum(by_day.values())
    ages = {
        (today - datetime.date.fromisoformat(day)).days: amount
        for day, amount in by_day.items()
        if amount and day != UNKNOWN
    }
    recent = sum(amount for age, amount in ages.items() if age < PACE_DAYS)
    pace = recent / min(PACE_DAYS, max([0, *ages]) + 1)
    days_needed = math.ceil((target - done) / pace) if pace and done < target else None
    expected = None
    if days_needed is not None and days_needed < 36_500:
        expected = today + datetime.timedelta(days_needed)
    is_behind = quota.due is not None and (expected is None or expected > quota.due)
    return {
        "site": quota.site,
        "task": quota.task,
        "unit": "hours" if quota.hours else "episodes",
        "target": target,
        "done": done if quota.hours else round(done),
        "progress": done / target,
        "due": quota.due and str(quota.due),
        "expected": expected and str(expected),
        "state": "met" if done >= target else "behind" if is_behind else "open",
    }


def quota_alerts(quotas: list[Row]) -> Iterator[Alert]:
    """Yield an alert for each quota that is behind."""
    for row in quotas:
        if row["state"] == "behind":
            scope = " ".join(filter(None, (row["site"], row["task"]))) or "the program"
            pace = f"expected on {row['expected']}" if row["expected"] else "no end is in sight"
            what = f"{row['progress']:.0%} of {row['target']:g} {row['unit']} due on {row['due']}"
            yield Alert("quota", scope, f"has {what}; {pace}")
