"""The report on a store or a folder. The terminal, CSV and the dashboard all draw from it.

As JSON it has `store`, `program`, `where`, `sites`, `total` and `tables`, each a list of rows.
Shares are from 0 to 1, and what is not known is null. The dashboard reads `/api/report?where=...`,
and links each table as `/api/report/TABLE.csv`.

Tables:
    reasons: Each lost episode under the first cause that applies. The row `trimmed` has the hours
        cut from usable episodes.
    quotas: Counted over the whole store. `expected` is the day on which a quota is met at the pace
        of the last 14 days, and it is `behind` if that is after `due`.
    lengths: Each operator's episode lengths, judged task by task from five episodes on. The flag
        `slow` means a `team_ratio` over 1.3, against the median of the others' means. `uneven`
        means a `variation` over 0.35, and `near_limit` a `p95_of_limit` of 0.9 or more.
    camera_days, cameras: Each camera's worst `latency_ms` and `shift_px` of each day, with the
        `uncertainty`; and the latest day, with `off_since` while a drift lasts. Outside a running
        rig, measuring the shift needs `rigsync check --rig`, because the reference image lies
        beside the rig file.
    reviewers, golden_sites: The share of blind verdicts that agree with more than half of those on
        their episode. `compared` leaves out episodes that only one reviewer has judged.
    checkpoints: Each policy's share of rollouts with a `success`, with an `unaided` one, and with
        an `intervention`. `_low` and `_high` are Wilson's 95% interval. Discarded, tagged and
        interrupted episodes do not count, but those that the checks reject do.
    flags: Every departure from the program file.

Alerts:
    dominates: A site with over twice the other sites' mean of usable hours, and over 30% of all.
    lags: A site with under half the other sites' median of usable hours per rig, with a yield 10
        points below their median from 10 episodes on, or without an episode.
    losing: A rig that has lost all its judged episodes, five or more, since the last day with a
        usable one.
    silent: A site of the program whose last episode is a week old.
    ingest: A site whose 95th percentile of ingest delay is over 24 hours.
    quota, length, camera: A quota that is behind, an operator who is flagged, or a camera that is
        off.
    agreement: Agreement of under 80%, in five or more verdicts.
    program: The commonest flag of each kind.
    unreadable: An episode whose objects are damaged. It is in no other table.
"""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypedDict

from rigsync.collection.collection import Collection
from rigsync.collection.tables import Row
from rigsync.collection.where import where_sql
from rigsync.fleet.reports import output, people, rollouts, seats, sites
from rigsync.fleet.reports.facts import DIMENSIONS, TRIMMED, having, read_facts, trimmed
from rigsync.fleet.reports.table import TABLES, Alert, tidy
from rigsync.spec.model import require_known


class StoreReport(TypedDict):
    store: str
    program: dict[str, Any] | None
    where: list[str]
    sites: list[str]  # whatever the filter
    total: Row
    tables: dict[str, list[Row]]


def report(
    collection: Collection,
    where: Sequence[str] = (),
    today: datetime.date | None = None,
    is_blind: bool = False,
) -> StoreReport:
    """Return the totals, tables and alerts on the episodes that match every `where` filter.

    Quotas, reviewers' agreement, silent sites, unreadable episodes and the list of sites ignore the
    filters. `today` defaults to the UTC date. With `is_blind` it is fit for reviewers to see:
    golden episodes, which each judges independently, count as pending. The collection is not
    refreshed, but it is ranked if a filter asks about `rank`.
    """
    collection.rank_if_asked(where)
    today = today or datetime.datetime.now(datetime.timezone.utc).date()
    program, filtered = collection.program, where_sql(where)
    with ThreadPoolExecutor(1) as pool:  # SQLite works without the GIL.
        camera_days = pool.submit(seats.camera_days, collection, *filtered)
        every = read_facts(collection, *filtered, is_blind=is_blind)
    total = output.output(chosen := having(every, "is_chosen"))
    quotas = [output.quota_row(every, quota, today) for quota in program.quotas] if program else []
    tables = {
        name: list(output.output_by(chosen, name, quotas, total["usable_hours"]))
        for name in DIMENSIONS
    }
    tables |= {
        "reasons": list(output.reasons(chosen, total["raw_hours"])),
        "quotas": quotas,
        "lengths": list(people.lengths(chosen)),
        "camera_days": camera_days.result(),
        "checkpoints": list(rollouts.checkpoints(collection, *filtered)),
        "flags": seats.flags(every),
    }
    tables["cameras"] = list(seats.cameras(tables["camera_days"]))
    tables["reviewers"], tables["golden_sites"], disagreements = people.agreement(collection)
    alerts = [
        *(Alert("unreadable", name, why) for name, why in collection.problems().items()),
        *seats.camera_alerts(tables["cameras"]),
        *sites.losing_seats(chosen),
        *sites.site_alerts(tables["site"], tables["rig"]),
        *(sites.silent_sites(every, program, today) if program else ()),
        *output.quota_alerts(quotas),
        *people.length_alerts(tables["lengths"]),
        *disagreements,
        *seats.flag_alerts(tables["flags"]),
    ]
    tables["alerts"] = [alert._asdict() for alert in alerts]
    about = None
    if program:
        held_out = sorted(program.held_out_sites)
        about = {"id": program.id, "version": program.version, "held_out": held_out}
    return StoreReport(
        store=collection.name,
        program=about,
        where=list(where),
        sites=sorted(every["site"].unique().to_pylist()),
        total=tidy(total, total),
        tables={name: [tidy(row, TABLES[name]) for row in tables[name]] for name in TABLES},
    )


def episodes_behind(collection: Collection, where: Sequence[str], row: Sequence[str]) -> set[str]:
    """Return the ids of the episodes that one row of the dashboard's report counts.

    They match every `where` filter and every KEY=VALUE of `row`. A key is a dimension, as in
    `site=north`; or `fate`, with a status or "trimmed"; or `flag`, with its message; or `only`,
    which keeps real attempts. Any other raises a `UsageError`. Golden episodes count as pending, so
    that their verdicts stay hidden.
    """
    every = read_facts(collection, *where_sql(where), with_ids=True, is_blind=True)
    chosen = having(every, "is_chosen")
    for key, _, value in (part.partition("=") for part in row):
        require_known([key], [*DIMENSIONS, "fate", "flag", "only"], "The report has no rows by")
        if key == "flag":
            chosen = seats.flagged(every, chosen, value)
        elif key == "only":  # The table of lengths counts only attempts.
            chosen = having(chosen, "is_attempt")
        elif (key, value) == ("fate", TRIMMED):
            chosen = trimmed(chosen)
        else:
            chosen = having(chosen, key, value)
    return set(chosen["episode_id"].to_pylist())
