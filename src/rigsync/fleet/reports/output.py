"""What sites, rigs and the rest have brought in, what was lost, and how far quotas have come."""

from __future__ import annotations

import datetime
import math
import statistics
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from rigsync.collection.tables import USABLE_FATE, Row
from rigsync.fleet.reports.columns import COLUMNS
from rigsync.fleet.reports.facts import NUMBERS, groups, having, hours, losses, of_fate, share
from rigsync.fleet.reports.table import Alert
from rigsync.spec.program import Program, Quota
from rigsync.spec.vocabulary import UNKNOWN

DOMINANT_RATIO, DOMINANT_SHARE = 2.0, 0.3
LAGGING_RATIO = 0.5
LAGGING_YIELD = 0.1
LATE_INGEST_MIN = 24 * 60
MIN_EPISODES = 10  # Fewer say nothing of a site's yield.
PACE_DAYS = 14


def output(facts: pa.Table) -> Row:
    return {name: column.of(facts) for name, column in COLUMNS.items() if column.of}


def output_by(
    facts: pa.Table, dimension: str, quotas: list[Row], all_hours: float
) -> Iterator[Row]:
    counterpart = {"site": "task", "task": "site"}.get(dimension)
    own = {q[dimension]: q["progress"] for q in quotas if counterpart and q[counterpart] is None}
    for name, among in groups(facts.select([dimension, "fate", *NUMBERS]), dimension):
        row = {dimension: name, **output(among), "quota_progress": own.get(name)}
        yield row | {"share": share(row["usable_hours"], all_hours)}


def reasons(facts: pa.Table, raw_hours: float) -> Iterator[Row]:
    for name, count in losses(facts):
        lost = hours(of_fate(facts, name))
        yield {"reason": name, "episodes": count, "hours": lost, "share": share(lost, raw_hours)}


def quota_row(every: pa.Table, quota: Quota, today: datetime.date) -> Row:
    """Over the whole store, whatever the filter."""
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


def site_alerts(sites: list[Row], rigs: list[Row]) -> Iterator[Alert]:
    """Find the sites whose output lags.

    Each site is held against the others alone, so that it cannot hide in their average.
    """
    seats = [row["rig"].partition("/")[0] for row in rigs]
    per_rig = {row["site"]: row["usable_hours"] / seats.count(row["site"]) for row in sites}
    for row in sites:
        name, others = row["site"], [peer for peer in sites if peer is not row]
        if (row["ingest_p95_min"] or 0) > LATE_INGEST_MIN:
            delay = f"{row['ingest_p95_min'] / 60:.0f} hours"
            yield Alert("ingest", name, f"takes {delay} or more to ingest one episode in twenty")
        if not others:
            continue
        usual_hours = statistics.mean(peer["usable_hours"] for peer in others)
        if row["usable_hours"] > DOMINANT_RATIO * usual_hours and row["share"] > DOMINANT_SHARE:
            yield Alert("dominates", name, f"holds {row['share']:.0%} of all usable hours")
        usual_hours = statistics.median(per_rig[peer["site"]] for peer in others)
        if per_rig[name] < LAGGING_RATIO * usual_hours:
            what = f"{per_rig[name] / usual_hours:.0%} as many usable hours per rig as other sites"
            yield Alert("lags", name, f"has {what}")
        yields = [peer["yield"] for peer in others if _has_yield(peer)]
        if _has_yield(row) and yields and row["yield"] < statistics.median(yields) - LAGGING_YIELD:
            usual = f"{statistics.median(yields):.0%} at other sites"
            yield Alert("lags", name, f"has a yield of {row['yield']:.0%}, against {usual}")


def silent_sites(every: pa.Table, program: Program) -> Iterator[Alert]:
    heard = pc.unique(every["site"]).to_pylist()
    for name, site in program.sites.items():
        if name not in heard and not site.withdrawn:
            yield Alert("lags", name, "has sent no episode")


def _has_yield(row: Row) -> bool:
    return row["episodes"] >= MIN_EPISODES and row["yield"] is not None
