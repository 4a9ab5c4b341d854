"""What sites, rigs and the rest have brought in, what was lost, and how far quotas have come."""

from __future__ import annotations

import datetime
import math
import statistics
from collections.abc import Iterator
from typing import Any

import numpy as np

from rigsync.fleet.reports.frame import Frame, Indices, percentile, share
from rigsync.fleet.reports.table import Alert, Row
from rigsync.spec.program import Program, Quota
from rigsync.spec.vocabulary import UNKNOWN

DOMINANT_RATIO, DOMINANT_SHARE = 2.0, 0.3
LAGGING_RATIO = 0.5
LAGGING_YIELD = 0.1
LATE_INGEST_MIN = 24 * 60
MIN_EPISODES = 10  # Fewer say nothing of a site's yield.
PACE_DAYS = 14


def output(frame: Frame, among: Indices) -> Row:
    raw_hours, usable_hours = frame.hours("raw_s", among), frame.usable_hours(among)
    delays_s = frame.numbers["delay_s"][among]
    delays_min = delays_s[~np.isnan(delays_s)] / 60
    return {
        "episodes": len(among),
        "usable_episodes": int(frame.usable[among].sum()),
        "raw_hours": raw_hours,
        "usable_hours": usable_hours,
        "pending_hours": frame.hours("raw_s", among[frame.pending[among]]),
        "yield": share(usable_hours, raw_hours),
        "size_gb": float(frame.numbers["size_bytes"][among].sum()) / 1e9,
        "ingest_median_min": percentile(delays_min, 50),
        "ingest_p95_min": percentile(delays_min, 95),
        "review_backlog": int(frame.numbers["awaits_review"][among].sum()),
        "unchecked": int(frame.numbers["is_unchecked"][among].sum()),
        "leading_reasons": ", ".join(f"{name} ({n})" for name, n, _ in _losses(frame, among)[:3]),
    }


def output_by(frame: Frame, dimension: str, quotas: list[Row]) -> Iterator[Row]:
    total_hours = frame.usable_hours(frame.chosen)
    other = {"site": "task", "task": "site"}.get(dimension)
    own = {q[dimension]: q["progress"] for q in quotas if other and q[other] is None}
    for name, among in frame.labels[dimension].groups(frame.chosen):
        row = {dimension: name, **output(frame, among), "quota_progress": own.get(name)}
        yield row | {"share": share(row["usable_hours"], total_hours)}


def reasons(frame: Frame) -> Iterator[Row]:
    raw_hours = frame.hours("raw_s", frame.chosen)
    for name, count, hours in _losses(frame, frame.chosen):
        yield {"reason": name, "episodes": count, "hours": hours, "share": share(hours, raw_hours)}


def quota_row(frame: Frame, quota: Quota, today: datetime.date) -> Row:
    """Over the whole store, whatever the filter."""
    counted, days = frame.usable, frame.labels["day"]
    for dimension in "site", "task":
        if name := getattr(quota, dimension):
            counted = counted & frame.labels[dimension].being(name)
    amounts = frame.numbers["kept_s"] / 3600 * counted if quota.hours else counted
    by_day = dict(zip(days.names, np.bincount(days.codes, amounts).tolist(), strict=True))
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
    for row in quotas:
        if row["state"] == "behind":
            scope = " ".join(filter(None, (row["site"], row["task"]))) or "the program"
            pace = f"expected on {row['expected']}" if row["expected"] else "no end is in sight"
            what = f"{row['progress']:.0%} of {row['target']:g} {row['unit']} due on {row['due']}"
            yield Alert("quota", scope, f"has {what}; {pace}")


def site_alerts(sites: list[Row], rigs: list[Row]) -> Iterator[Alert]:
    """Each site is held against the others alone, so that it cannot hide in their average."""
    seats = [row["rig"].partition("/")[0] for row in rigs]
    per_rig = {row["site"]: row["usable_hours"] / seats.count(row["site"]) for row in sites}
    for row in sites:
        name, others = row["site"], [other for other in sites if other is not row]
        if (row["ingest_p95_min"] or 0) > LATE_INGEST_MIN:
            delay = f"{row['ingest_p95_min'] / 60:.0f} hours"
            yield Alert("ingest", name, f"takes {delay} or more to ingest one episode in twenty")
        if not others:
            continue
        usual_hours = statistics.mean(other["usable_hours"] for other in others)
        if row["usable_hours"] > DOMINANT_RATIO * usual_hours and row["share"] > DOMINANT_SHARE:
            yield Alert("dominates", name, f"holds {row['share']:.0%} of all usable hours")
        usual_hours = statistics.median(per_rig[other["site"]] for other in others)
        if per_rig[name] < LAGGING_RATIO * usual_hours:
            what = f"{per_rig[name] / usual_hours:.0%} as many usable hours per rig as other sites"
            yield Alert("lags", name, f"has {what}")
        yields = [other["yield"] for other in others if _has_yield(other)]
        if _has_yield(row) and yields and row["yield"] < statistics.median(yields) - LAGGING_YIELD:
            usual = f"{statistics.median(yields):.0%} at other sites"
            yield Alert("lags", name, f"has a yield of {row['yield']:.0%}, against {usual}")


def silent_sites(frame: Frame, program: Program) -> Iterator[Alert]:
    for name, site in program.sites.items():
        if name not in frame.labels["site"].names and not site.withdrawn:
            yield Alert("lags", name, "has sent no episode")


def _has_yield(row: Row) -> bool:
    return row["episodes"] >= MIN_EPISODES and row["yield"] is not None


def _losses(frame: Frame, among: Indices) -> list[tuple[str, int, Any]]:
    """Each cause with its episodes and hours, the most frequent first."""
    lost = among[~(frame.usable[among] | frame.pending[among])]
    counts = np.bincount(codes := frame.fate.codes[lost])
    hours = np.bincount(codes, frame.numbers["raw_s"][lost]) / 3600
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    return [(frame.fate.names[code], int(counts[code]), float(hours[code])) for code in order]
