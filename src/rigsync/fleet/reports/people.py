"""How long operators take, and how far reviewers agree."""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rigsync.collection.collection import Collection
from rigsync.collection.tables import Row
from rigsync.fleet.reports.facts import groups, having, percentile, share
from rigsync.fleet.reports.table import Alert

FAR_ABOVE_TEAM = 1.3
MAX_VARIATION = 0.35
NEAR_LIMIT = 0.9
MIN_AGREEMENT = 0.8
MIN_EPISODES = 5  # Fewer say nothing of a person.


def lengths(facts: pa.Table) -> Iterator[Row]:
    """Yield a row for each operator on how long their episodes are, and how much that varies.

    `facts` has a row an episode, and discarded, tagged, interrupted and empty ones are ignored. A
    row's `flags` names "slow", "uneven" and "near_limit" where they hold over enough episodes.
    Variation and the ratio to the team are taken task by task, so that a mix of tasks flags nobody.
    """
    attempts = having(facts, "is_attempt").select(["task", "operator", "raw_s", "limit_s"])
    by_task: dict[str, dict[str, Any]] = defaultdict(dict)
    for task, of_task in groups(attempts, "task"):
        for name, among in groups(of_task, "operator"):
            by_task[task][name] = among["raw_s"].to_numpy()
    means_s = {task: {n: s.mean() for n, s in by_name.items()} for task, by_name in by_task.items()}
    for name, among in groups(attempts, "operator"):
        own_s, of_limit = among["raw_s"].to_numpy(), pc.divide(among["raw_s"], among["limit_s"])
        of_limit, team, squares, freedom = of_limit.drop_null(), list[float](), 0.0, 0
        for task in (task for task in by_task if name in by_task[task]):
            lengths_s, others_s = by_task[task][name], means_s[task].copy()
            squares += float(((lengths_s / others_s.pop(name) - 1) ** 2).sum())
            freedom += len(lengths_s) - 1
            team += (lengths_s / statistics.median(others_s.values())).tolist() if others_s else []
        variance = share(squares, freedom)
        row: Row = {
            "operator": name,
            "episodes": len(among),
            "mean_s": float(own_s.mean()),
            "sd_s": float(own_s.std(ddof=1)) if len(among) > 1 else None,
            "p5_s": percentile(own_s, 5),
            "p95_s": percentile(own_s, 95),
            "variation": None if variance is None else variance**0.5,
            "team_ratio": statistics.fmean(team) if team else None,
            "p95_of_limit": percentile(of_limit, 95),
        }
        raised = {
            "slow": len(team) >= MIN_EPISODES and row["team_ratio"] > FAR_ABOVE_TEAM,
            "uneven": freedom >= MIN_EPISODES - 1 and row["variation"] > MAX_VARIATION,
            "near_limit": len(of_limit) >= MIN_EPISODES and row["p95_of_limit"] >= NEAR_LIMIT,
        }
        yield row | {"flags": ", ".join(flag for flag, is_up in raised.items() if is_up)}


def length_alerts(rows: list[Row]) -> Iterator[Alert]:
    """Yield an alert for each operator whose episodes are slow, uneven or near the time limit."""
    wording = {
        "slow": "takes {team_ratio:.2f} times as long as the team",
        "uneven": "varies in length with a coefficient of {variation:.2f}",
        "near_limit": "reaches {p95_of_limit:.0%} of the time limit in one episode in twenty",
    }
    for row in rows:
        if row["flags"]:
            phrases = (wording[flag].format(**row) for flag in row["flags"].split(", "))
            yield Alert("length", row["operator"], ", and ".join(phrases))


def agreement(collection: Collection) -> tuple[list[Row], list[Row], list[Alert]]:
    """Measure how well reviewers agree on the golden episodes, which each judges independently.

    Return rows by reviewer, rows by site, and alerts on low agreement and on golden episodes that
    the store lacks. A verdict agrees if more than half of those on its episode say the same, and an
    episode's only verdict is not compared. The report's filter does not apply.
    """
    golden = set(collection.program.golden if collection.program else ())
    votes: dict[str, dict[str, str]] = defaultdict(dict)
    site_of = {}
    with collection.connect() as db:
        for name in golden:
            for (site,) in db.execute("SELECT site_id FROM episodes WHERE episode_id = ?", [name]):
                site_of[name] = site
        query = "SELECT episode_id, reviewer, standing FROM judgements WHERE kind = 'golden'"
        for name, reviewer, standing in db.execute(query):
            if name in site_of:
                votes[name][reviewer] = standing
        # Those who review, and have yet to judge any of the set, are listed too.
        everyone = [row[0] for row in db.execute("SELECT DISTINCT reviewer FROM judgements")]
    reviewers: dict[str, list[bool | None]] = {name: [] for name in everyone if golden}
    sites: dict[str, list[bool | None]] = {site: [] for site in site_of.values()}
    for name, cast in votes.items():
        counts = Counter(cast.values())
        for reviewer, standing in cast.items():
            agrees = 2 * counts[standing] > len(cast) if len(cast) > 1 else None
            reviewers[reviewer].append(agrees)
            sites[site_of[name]].append(agrees)
    sizes = Counter(site_of.values())
    by_reviewer = [_agreement("reviewer", n, len(site_of), reviewers[n]) for n in sorted(reviewers)]
    by_site = [_agreement("site", name, sizes[name], sites[name]) for name in sorted(sites)]
    alerts = [
        Alert("agreement", row[key], f"{verb} {row['agreement']:.0%} of the golden judgements")
        for key, verb, rows in [
            ("reviewer", "is with the majority in", by_reviewer),
            ("site", "has reviewers agreeing in", by_site),
        ]
        for row in rows
        if row["compared"] >= MIN_EPISODES and row["agreement"] < MIN_AGREEMENT
    ]
    if missing := sorted(golden - site_of.keys()):
        what = f"names {len(missing)} that the store lacks, such as {missing[0]}"
        alerts.append(Alert("agreement", "the golden set", what))
    return by_reviewer, by_site, alerts


def _agreement(key: str, name: str, golden: int, agreed: list[bool | None]) -> Row:
    """Make a table row of how often a reviewer's or a site's verdicts were with the majority.

    `key` is the column that gets `name`, and `golden` the number of episodes that there were to
    judge. `agreed` has an item for each verdict, which is None if there was no other to compare
    with. The row's `agreement` is None if none was compared.
    """
    compared = [agrees for agrees in agreed if agrees is not None]
    counts = {"golden": golden, "judged": len(agreed), "compared": len(compared)}
    return {key: name, **counts, "agreement": share(sum(compared), len(compared))}
