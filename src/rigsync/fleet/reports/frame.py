"""The catalog's episodes as arrays, each with what became of it."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rigsync.fleet.store.catalog import Catalog
from rigsync.spec.vocabulary import UNKNOWN

Numbers = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]

USABLE, PENDING = "usable", "pending"
DIMENSIONS = {
    "site": "site_id",
    "rig": "site_id || '/' || rig_id",
    "operator": "operator_id",
    "task": f"CASE task_id WHEN '{UNKNOWN}' THEN instruction ELSE task_id END",
    "day": "day",
    "configuration": "configuration",
    "protocol": "protocol_version",
}
# The first cause that applies, so that the causes add up to what was lost.
_FATE = f"""CASE
    WHEN discarded THEN 'discarded'
    WHEN tags != '[]' THEN 'tagged ' || json_extract(tags, '$[0]')
    WHEN outcome NOT IN ('success', '{UNKNOWN}') THEN
        outcome || CASE WHEN reason IN ('none', '{UNKNOWN}') THEN '' ELSE ': ' || reason END
    WHEN standing = 'excluded' AND verdict_by = 'person' THEN
        rtrim('reviewer: ' || lower(substr(trim(verdict_why), 1, 40)), ': .')
    WHEN standing = 'excluded' THEN 'check: ' || coalesce(rejected_for, '{UNKNOWN}')
    WHEN bars != '[]' THEN 'program: ' || json_extract(bars, '$[0]')
    WHEN standing IN ('passed', 'repaired') THEN '{USABLE}'
    ELSE '{PENDING}' END"""
_OWN_NUMBERS = {
    "raw_s": "coalesce(duration_s, 0)",
    "kept_s": "coalesce(kept_s, 0)",
    "size_bytes": "size_bytes",
    "delay_s": "(ingested_ns - stop_ns) / 1e9",
}
_OWN_LABELS = {"operator": DIMENSIONS["operator"], "day": DIMENSIONS["day"], "flags": "flags"}
_SHARED_NUMBERS = {
    "limit_s": "time_limit_s",
    "awaits_review": "standing IS 'needs_review' AND NOT discarded",
    "is_unchecked": "standing IS NULL AND NOT discarded",
    "is_attempt": "NOT discarded AND tags = '[]' AND outcome != 'interrupted' AND duration_s > 0",
}
_SHARED_LABELS = {name: sql for name, sql in DIMENSIONS.items() if name not in _OWN_LABELS}
_SHARED_LABELS |= {"fate": _FATE, "claims": "claims"}


class Labels(NamedTuple):
    """A column of text: the sorted `names`, and each episode's place among them."""

    names: list[str]
    codes: Indices

    @classmethod
    def of(cls, values: Sequence[str]) -> Labels:
        places = {name: place for place, name in enumerate(sorted(set(values)))}
        return cls(list(places), np.fromiter(map(places.__getitem__, values), np.intp, len(values)))

    def renamed(self, names: Sequence[str]) -> Labels:
        """With one of `names` for each of its own. Those that become equal are merged."""
        merged = Labels.of(names)
        return Labels(merged.names, merged.codes[self.codes])

    def being(self, *names: str) -> Mask:
        return np.array([name in names for name in self.names], bool)[self.codes]

    def groups(self, among: Indices) -> Iterator[tuple[str, Indices]]:
        """Each name that occurs `among` these episodes, with those that have it."""
        narrow = self.codes[among].astype(np.min_scalar_type(len(self.names)))  # for a radix sort
        ordered = among[np.argsort(narrow, kind="stable")]
        for part in np.split(ordered, np.flatnonzero(np.diff(self.codes[ordered])) + 1):
            if len(part):
                yield self.names[self.codes[part[0]]], part


@dataclass(frozen=True)
class Frame:
    """Every episode of the store. `chosen` are those that the filter lets through."""

    labels: dict[str, Labels]
    numbers: dict[str, Numbers]
    fate: Labels
    usable: Mask
    pending: Mask
    chosen: Indices

    @classmethod
    def read(cls, catalog: Catalog, condition: str, parameters: Sequence[Any]) -> Frame:
        """One scan and NumPy take a fraction of the time of a GROUP BY for each dimension.

        Each value that is fetched costs too, so those that many episodes share come as one.
        """
        shared = {**_SHARED_LABELS, **_SHARED_NUMBERS, "chosen": condition}
        wanted = {**_OWN_LABELS, **_OWN_NUMBERS, "kind": f"json_array({','.join(shared.values())})"}
        with catalog.connect() as db:
            db.row_factory = None
            query = f"SELECT {', '.join(wanted.values())} FROM episodes"
            own = _columns(wanted, db.execute(query, parameters).fetchall())
        kinds = Labels.of(own["kind"].tolist())
        of_kind = _columns(shared, list(map(json.loads, kinds.names)))
        labels = {name: Labels.of(own[name].tolist()) for name in _OWN_LABELS}
        labels |= {name: kinds.renamed(of_kind[name].tolist()) for name in _SHARED_LABELS}
        numbers = {name: own[name].astype(float) for name in _OWN_NUMBERS}
        numbers |= {name: of_kind[name].astype(float)[kinds.codes] for name in _SHARED_NUMBERS}
        tasks = catalog.program.tasks if catalog.program else {}
        ids = {task.instruction: name for name, task in tasks.items()}
        labels["task"] = labels["task"].renamed([ids.get(n, n) for n in labels["task"].names])
        for name, task in tasks.items():
            is_open = labels["task"].being(name) & np.isnan(numbers["limit_s"])
            numbers["limit_s"][is_open] = task.checks.time_limit_s or np.nan
        fate, chosen = labels.pop("fate"), np.flatnonzero((of_kind["chosen"] == 1)[kinds.codes])
        return cls(labels, numbers, fate, fate.being(USABLE), fate.being(PENDING), chosen)

    def hours(self, name: str, among: Indices) -> float:
        return float(self.numbers[name][among].sum()) / 3600

    def usable_hours(self, among: Indices) -> float:
        return self.hours("kept_s", among[self.usable[among]])


def share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def percentile(values: Numbers, percent: float) -> float | None:
    """As NumPy's, which takes several times as long on a report's many small groups."""
    if not len(values):
        return None
    below, beyond = divmod(percent / 100 * (len(values) - 1), 1)
    pair = np.sort(values)[int(below) :][:2]
    return float(pair[0] + beyond * (pair[-1] - pair[0]))


def _columns(names: Collection[str], rows: list[Any]) -> dict[str, NDArray[Any]]:
    return dict(zip(names, np.array(rows, object).reshape(-1, len(names)).T, strict=True))
