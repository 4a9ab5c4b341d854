"""How cameras drift from day to day, and where seats depart from the program."""

from __future__ import annotations

import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from rigsync.collection.collection import Collection
from rigsync.collection.tables import Row
from rigsync.fleet.reports.facts import DIMENSIONS
from rigsync.fleet.reports.table import Alert
from rigsync.spec.program_rules import Flag, shared_flags
from rigsync.spec.vocabulary import UNKNOWN

_KIND = ["rig", "claims", "flags"]


def camera_days(collection: Collection, condition: str, parameters: Sequence[Any]) -> list[Row]:
    """Return the worst measurement of each rig, camera, measure and day, sorted in that order.

    A measure is a latency or an image shift. The worst is the furthest from `expected`, with those
    marked `is_off` first; an average would hide a drift that began late. Only dated episodes that
    meet the SQL `condition` count.
    """
    # Beside a single max(), SQLite gives the other columns of the row that has it.
    query = f"""
        SELECT {DIMENSIONS["rig"]} AS rig, camera, measure, day, count(*) AS measurements,
            measurements.value, uncertainty, expected, is_off,
            max(is_off * 1e9 + abs(measurements.value - expected))
        FROM measurements JOIN episodes USING (episode_id)
        WHERE day != '{UNKNOWN}' AND {condition}
        GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4"""
    return [
        dict(row) | {"is_off": bool(row["is_off"])} for row in collection.query(query, parameters)
    ]


def cameras(days: list[Row]) -> Iterator[Row]:
    """Yield the latest row of each rig, camera and measure, from daily rows in that order.

    Each gains `days_off`, the number of days on which it was out of tolerance, and `off_since`, the
    first day of a drift that still lasts, or None.
    """
    for _, series in itertools.groupby(days, lambda d: (d["rig"], d["camera"], d["measure"])):
        rows = list(series)
        drift = list(itertools.takewhile(lambda row: row["is_off"], reversed(rows)))
        yield rows[-1] | {
            "days_off": sum(row["is_off"] for row in rows),
            "off_since": drift[-1]["day"] if drift else None,
        }


def camera_alerts(series: list[Row]) -> Iterator[Alert]:
    """Yield an alert for each camera whose latency or position was off when last measured."""
    wording = {
        "latency_ms": "has a latency of {value:.0f} ms where {expected:.0f} is assumed",
        "shift_px": "is {value:.1f} px from its reference image",
    }
    for row in series:
        if row["off_since"]:
            message = f"{wording[row['measure']].format(**row)}, off since {row['off_since']}"
            yield Alert("camera", f"{row['rig']} {row['camera']}", message)


def flags(every: pa.Table) -> list[Row]:
    """Return a row for each departure from the program file, the commonest first.

    `every` has a row an episode. A result has the `flag`'s code, its `message` and the number of
    `episodes` marked `is_chosen` that raise it. The unmarked ones serve to find a kit or a
    calibration that two rigs share.
    """
    counts: Counter[Flag] = Counter()
    for kind, raised in _raised(every):
        counts.update(dict.fromkeys(raised, int(kind["is_chosen_sum"])))
    ranked = sorted((-count, flag) for flag, count in counts.items())
    return [{"flag": flag.code, "episodes": -n, "message": flag.message} for n, flag in ranked]


def flagged(every: pa.Table, chosen: pa.Table, message: str) -> pa.Table:
    """Return the rows of `chosen` whose episodes raise the program flag with this message.

    `every` has all episodes, which it takes to find a kit or a calibration that two rigs share.
    Only the flags of its rows marked `is_chosen` are looked at.
    """
    kinds = [kind for kind, raised in _raised(every) if message in (f.message for f in raised)]
    keys = pa.Table.from_pylist(kinds, every.select(_KIND).schema)
    return chosen.join(keys, _KIND, join_type="left semi")


def _raised(every: pa.Table) -> Iterator[tuple[Row, list[Flag]]]:
    """Yield each group of like episodes with its flags, which are departures from the program.

    A group shares its rig, its kit and calibration ids, and its stored flags. It gets a further
    flag for each such id that another rig uses too. Its row counts the episodes that match the
    filter as `is_chosen_sum`, and a group with none is skipped.
    """
    kinds = every.group_by(_KIND).aggregate([("is_chosen", "sum")]).to_pylist()
    seats: dict[str, set[str]] = defaultdict(set)
    for kind in kinds:
        for claim in json.loads(kind["claims"]):
            seats[claim].add(kind["rig"])
    for kind in (kind for kind in kinds if kind["is_chosen_sum"]):
        shared = shared_flags({claim: seats[claim] for claim in json.loads(kind["claims"])})
        yield kind, [*map(Flag._make, json.loads(kind["flags"])), *shared]


def flag_alerts(rows: list[Row]) -> Iterator[Alert]:
    """Yield one alert for each flag code, from its first row, which is its commonest message.

    The codes "deviation" and "withdrawn" get no alert.
    """
    for code in dict.fromkeys(row["flag"] for row in rows):
        first, *rest = (row for row in rows if row["flag"] == code)
        if code not in ("deviation", "withdrawn"):
            count = f"{first['episodes']} episode{'s' if first['episodes'] != 1 else ''}"
            more = f"; {len(rest)} more of this kind" if rest else ""
            yield Alert("program", code.replace("_", " "), f"{first['message']} ({count}{more})")
