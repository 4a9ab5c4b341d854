"""What a report needs to know of each episode, as an Arrow table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rigsync.collection.collection import Collection
from rigsync.collection.tables import PENDING_FATE, USABLE_FATE
from rigsync.spec.vocabulary import UNKNOWN

DIMENSIONS = {
    "site": "site_id",
    "rig": "site_id || '/' || rig_id",
    "operator": "operator_id",
    "task": f"coalesce(nullif(task_id, '{UNKNOWN}'), listed_id, instruction)",
    "day": "day",
    "configuration": "configuration",
    "protocol": "protocol_version",
}
_TEXTS = DIMENSIONS | {"fate": "fate", "flags": "flags", "claims": "claims"}
TRIMMED = "trimmed"  # It is no fate, but stands beside them as a reason for lost hours.
NUMBERS = {
    "raw_s": "coalesce(duration_s, 0)",
    "kept_s": "coalesce(kept_s, 0)",
    "size_bytes": "size_bytes",
    "delay_min": "(ingested_ns - stop_ns) / 60e9",
    "limit_s": "coalesce(time_limit_s, listed_limit_s)",
    "awaits_review": "standing IS 'needs_review' AND NOT discarded",
    "is_unchecked": "standing IS NULL AND NOT discarded",
    "is_attempt": "NOT discarded AND tags = '[]' AND outcome != 'interrupted' AND duration_s > 0",
}
_SOURCE = f"""episodes LEFT JOIN listed ON listed_id = CASE task_id WHEN '{UNKNOWN}'
    THEN (SELECT listed_id FROM listed WHERE wording = instruction) ELSE task_id END"""


def read_facts(
    collection: Collection,
    condition: str,
    parameters: Sequence[Any],
    with_ids: bool = False,
    is_blind: bool = False,
) -> pa.Table:
    """Return an Arrow table with a row for every episode, and the columns that reports need.

    The SQL `condition` removes no row: `is_chosen` is 1 where it holds. `fate` is "usable",
    "pending" or the reason for exclusion. The other columns are those of `DIMENSIONS` and
    `NUMBERS`, `flags`, `claims`, and with `with_ids` also `episode_id`. With `is_blind`, golden
    episodes, which all reviewers judge independently, count as pending, so that no figure gives
    away their verdicts.
    """
    texts = _TEXTS | ({"episode_id": "episode_id"} if with_ids else {})
    if is_blind:
        texts["fate"] = f"CASE WHEN episode_id IN golden THEN '{PENDING_FATE}' ELSE fate END"
    columns = texts | NUMBERS | {"is_chosen": condition}
    tasks = collection.program.tasks.items() if collection.program else ()
    with collection.connect() as db:
        db.execute("CREATE TEMP TABLE listed (listed_id TEXT PRIMARY KEY, wording, listed_limit_s)")
        listed = [(name, task.instruction, task.checks.time_limit_s) for name, task in tasks]
        db.executemany("INSERT INTO listed VALUES (?, ?, ?)", listed)
        db.execute("CREATE TEMP TABLE golden (golden_id TEXT PRIMARY KEY)")
        db.executemany("INSERT INTO golden VALUES (?)", [[name] for name in collection.golden])
        db.row_factory = None
        query = f"SELECT {', '.join(columns.values())} FROM {_SOURCE}"
        rows = db.execute(query, parameters).fetchall()
    kinds = [(name, pa.string() if name in texts else pa.float64()) for name in columns]
    return pa.Table.from_batches(
        [pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct(kinds)))]
    )


def having(facts: pa.Table, column: str, value: object = 1) -> pa.Table:
    """Return the rows in which a column equals `value`. The default, 1, means true."""
    return facts.filter(pc.equal(facts[column], value))


def groups(facts: pa.Table, key: str) -> Iterator[tuple[str, pa.Table]]:
    """Yield each value of the column `key`, in sorted order, with the table of its rows."""
    ordered, at = facts.sort_by(key), 0
    for run in pc.value_counts(ordered[key]).to_pylist():
        yield run["values"], ordered.slice(at, run["counts"])
        at += run["counts"]


def total(facts: pa.Table, column: str) -> float:
    """Add up a column, giving 0 for no rows."""
    return float(pc.sum(facts[column], min_count=0).as_py())


def hours(facts: pa.Table, column: str = "raw_s") -> float:
    """Add up a column of seconds, and return hours."""
    return total(facts, column) / 3600


def of_fate(facts: pa.Table, fate: str, others: bool = False) -> pa.Table:
    """Return the columns `raw_s` and `kept_s` of the episodes whose status is `fate`.

    A status is "usable", "pending" or a reason for exclusion. With `others`, it gives the episodes
    of every other status instead.
    """
    test = pc.not_equal if others else pc.equal
    return facts.select(["raw_s", "kept_s"]).filter(test(facts["fate"], fate))


def trimmed(facts: pa.Table) -> pa.Table:
    """Return the usable episodes of which a reviewer's trim has cut something off."""
    usable = having(facts, "fate", USABLE_FATE)
    return usable.filter(pc.less(usable["kept_s"], usable["raw_s"]))


def losses(facts: pa.Table) -> list[tuple[str, int]]:
    """Return each reason for exclusion with its number of episodes, the commonest first.

    `facts` has a row an episode. Usable and pending ones are not counted.
    """
    counts = [tuple(counted.values()) for counted in pc.value_counts(facts["fate"]).to_pylist()]
    lost = (count for count in counts if count[0] not in (USABLE_FATE, PENDING_FATE))
    return sorted(lost, key=lambda pair: (-pair[1], pair[0]))


def share(part: float, whole: float) -> float | None:
    """Return part divided by whole, or None if the whole is 0."""
    return part / whole if whole else None


def percentile(values: Any, percent: float) -> float | None:
    """Return a percentile, from 0 to 100, of the values that are not null, or None if none is."""
    value: float | None = pc.quantile(values, percent / 100)[0].as_py()
    return value
