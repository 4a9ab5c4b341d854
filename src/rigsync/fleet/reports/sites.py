"""Alerts on sites and seats that dominate, lag, lose their episodes or fall silent."""

from __future__ import annotations

import datetime
import statistics
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from rigsync.collection.tables import PENDING_FATE, USABLE_FATE, Row
from rigsync.fleet.reports.facts import groups, having, losses
from rigsync.fleet.reports.table import Alert
from rigsync.spec.program import Program
from rigsync.spec.vocabulary import UNKNOWN

DOMINANT_RATIO = 2.0
DOMINANT_SHARE = 0.3
LAGGING_RATIO = 0.5
LAGGING_YIELD = 0.1
LATE_INGEST_MIN = 24 * 60
MIN_EPISODES = 10  # Fewer say nothing of a site's yield.
MIN_LOST_IN_A_ROW = 5  # Fewer may be a bad morning.
SILENT_DAYS = 7  # Longer than a weekend with a holiday.


def site_alerts(sites: list[Row], rigs: list[Row]) -> Iterator[Alert]:
    """Yield alerts on sites that upload late, dominate the hours, or lag in output or yield.

    `sites` and `rigs` are the report's rows by site and by rig. Each site is held against the
    others alone, so that it cannot hide in their average. Hours that await a verdict count as
    usable, since a site is not to blame for a backlog of checks.
    """
    seats = [row["rig"].partition("/")[0] for row in rigs]
    hours = {row["site"]: row["usable_hours"] + row["pending_hours"] for row in sites}
    per_rig = {name: own / seats.count(name) for name, own in hours.items()}
    for row in sites:
        name, others = row["site"], [peer for peer in sites if peer is not row]
        if (row["ingest_p95_min"] or 0) > LATE_INGEST_MIN:
            delay = f"{row['ingest_p95_min'] / 60:.0f} hours"
            yield Alert("ingest", name, f"takes {delay} or more to ingest one episode in twenty")
        if not others:
            continue
        usual_hours = statistics.mean(hours[peer["site"]] for peer in others)
        if hours[name] > max(DOMINANT_RATIO * usual_hours, DOMINANT_SHARE * sum(hours.values())):
            share = hours[name] / sum(hours.values())
            yield Alert("dominates", name, f"holds {share:.0%} of all usable hours")
        usual_hours = statistics.median(per_rig[peer["site"]] for peer in others)
        if per_rig[name] < LAGGING_RATIO * usual_hours:
            what = f"{per_rig[name] / usual_hours:.0%} as many usable hours per rig as other sites"
            yield Alert("lags", name, f"has {what}")
        yields = [peer["yield"] for peer in others if _has_yield(peer)]
        if _has_yield(row) and yields and row["yield"] < statistics.median(yields) - LAGGING_YIELD:
            usual = f"{statistics.median(yields):.0%} at other sites"
            yield Alert("lags", name, f"has a yield of {row['yield']:.0%}, against {usual}")


def losing_seats(facts: pa.Table) -> Iterator[Alert]:
    """Yield an alert for each rig that has lost five or more episodes since its last usable day.

    `facts` has a row an episode, and a lost one is one that is excluded. Undated episodes, and
    those that await a verdict, are ignored. The alert names the commonest reason.
    """
    dated = facts.select(["rig", "day", "fate"]).filter(pc.not_equal(facts["day"], UNKNOWN))
    for rig, own in groups(dated.filter(pc.not_equal(dated["fate"], PENDING_FATE)), "rig"):
        last_usable_day = pc.max(having(own, "fate", USABLE_FATE)["day"]).as_py() or ""
        lost = own.filter(pc.greater(own["day"], last_usable_day))
        if len(lost) >= MIN_LOST_IN_A_ROW:
            since, cause = pc.min(lost["day"]).as_py(), losses(lost)[0][0]
            yield Alert("losing", rig, f"has lost all {len(lost)} episodes since {since} ({cause})")


def silent_sites(every: pa.Table, program: Program, today: datetime.date) -> Iterator[Alert]:
    """Yield an alert for each site of the program with no episode at all, or none for a week.

    `every` has a row an episode, and its day of recording counts, not that of its upload. Sites
    that have withdrawn, or have only undated episodes, get no alert.
    """
    last_days = {
        name: max(set(pc.unique(own["day"]).to_pylist()) - {UNKNOWN}, default=None)
        for name, own in groups(every.select(["site", "day"]), "site")
    }
    for name in (name for name, site in program.sites.items() if not site.withdrawn):
        if name not in last_days:
            yield Alert("lags", name, "has sent no episode")
        elif (day := last_days[name]) and day <= str(today - datetime.timedelta(SILENT_DAYS)):
            yield Alert("silent", name, f"has sent no episode since {day}")


def _has_yield(row: Row) -> bool:
    """Tell whether a row has a yield that rests on enough episodes."""
    return row["episodes"] >= MIN_EPISODES and row["yield"] is not None
