"""`rigsync list`.

`--where` takes any field of the episode record, as corrected, and the keys below.

Keys:
    day: UTC day of the start.
    duration_s, kept_s, time_limit_s: Length; length after a trim, taking the pre-roll as set; the
        task's limit.
    checkpoint, takeovers: Of a rollout.
    size_bytes, ingested_ns: Of the stored bag.
    configuration: Embodiment, control rate, cameras and action spaces.
    standing, verdict_by, verdict_why: The verdict in force; `rule` or `person`.
    rejected_for: The check behind the rules' worst finding.
    is_due, reviewers: Whether it awaits a check; who has judged it.
    flags: Codes under the newest program.
    bars, left_out: All of the gate's reasons against it, and the first. `left_out=unknown` picks
        the usable episodes.
    fate: `usable`, `pending`, or its row in a report's `reasons`.
    name, timing: A foreign bag's name; the least sure of its cameras' latencies.
    rank, rank_reasons: Its place in the ranking of whole bags, where 1 is the worst. Not in a
        store.
    claims: Such as `kit K-001` and `calibration 3f9a`.
"""

from __future__ import annotations

import json
import math
import sys
from pathlib import Path
from typing import Annotated

import typer

from rigsync.bags.hub import fetched, is_on_hub
from rigsync.cli.options import AsJson, Cut, RigOverride, Where
from rigsync.cli.tables import as_table, terminal
from rigsync.collection.collection import Collection
from rigsync.collection.rows import timing_word
from rigsync.collection.tables import PENDING_FATE, USABLE_FATE, Row
from rigsync.collection.where import needs_rank
from rigsync.datasets.manifest import MANIFEST, read_manifest
from rigsync.library.options import options_of
from rigsync.library.progress import WithProgress
from rigsync.library.sources import collection_of, executor_of
from rigsync.spec.secrets import without_secrets
from rigsync.spec.vocabulary import UNKNOWN

_COLUMNS = {
    "episode": "episode_id",
    "name": "nullif(name, '')",
    "take": "take",
    "task": "instruction",
    "outcome": "outcome",
    "length_s": "kept_s",
    "standing": """CASE WHEN bars LIKE '%"unfit"%' THEN 'unfit'
        ELSE coalesce(standing, 'unchecked') END""",
    "timing": "timing",
    "fate": "fate",
}


def command(
    source: Annotated[
        str, typer.Argument(metavar="DIR|STORE", help="A folder of bags, a dataset, or a store.")
    ],
    where: Where = None,
    rig: RigOverride = None,
    cut: Cut = None,
    worst_first: Annotated[
        bool, typer.Option("--worst-first", help="Rank them, and sort by that.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List episodes, and count the good ones of each task."""
    problems: dict[str, str] = {}
    source = str(fetched(Path(source))) if is_on_hub(source) else source
    if Path(source, MANIFEST).is_file() and not (where or rig or cut or worst_first):
        episodes = _converted(Path(source))
    else:
        collection = collection_of(source, options_of({"rig": rig, "cut": cut}))
        episodes, problems = _listed(collection, where or [], worst_first), collection.problems()
    tasks = _by_task(episodes)
    if as_json:
        print(json.dumps({"episodes": episodes, "tasks": tasks, "unreadable": problems}))
        return
    for table in (episodes, tasks) if episodes else ():
        terminal().print(as_table(list(table[0]), table))
        print()
    print(f"Episodes: {len(episodes)}. Good: {sum(row['good'] for row in tasks)}.")
    if any(episode["task"] == UNKNOWN for episode in episodes):
        call = f"rigsync review {without_secrets(source)} --where instruction={UNKNOWN} --task TEXT"
        print(f"`convert --task` names a task for one dataset only. To name it for good: `{call}`.")
    for name, problem in problems.items():
        print(f"warning: {name} is not listed: {problem}", file=sys.stderr)


def _listed(collection: Collection, where: list[str], is_worst_first: bool) -> list[Row]:
    """Return a row for each episode that matches the filters, the oldest or the worst first.

    The collection is ranked, and rows have `rank` and `rank_reasons`, only if the order or a filter
    needs that.
    """
    columns = _COLUMNS
    if is_worst_first or needs_rank(where):
        with executor_of(None, None, len(collection.ids()), []) as executor:
            collection.rank(WithProgress(executor))
        columns = _COLUMNS | {"rank": "rank", "rank_reasons": "rank_reasons"}
    rows = collection.select(where, ", ".join(columns.values()))
    episodes = [dict(zip(columns, row, strict=True)) for row in rows]
    if is_worst_first:
        episodes.sort(key=lambda episode: episode["rank"] or math.inf)
    return episodes


def _converted(root: Path) -> list[Row]:
    """Return the rows to show for a dataset that rigsync wrote, from its manifest."""
    manifest = read_manifest(root)
    return [
        {
            "index": entry["index"],
            "episode": entry["id"],
            "take": entry["provenance"].get("record", {}).get("take"),
            "task": entry["task"],
            "outcome": entry["outcome"],
            "length_s": entry["steps"] / manifest["layout"]["fps"],
            "standing": entry["provenance"].get("verdict", {}).get("standing"),
            "timing": timing_word(
                own["latency_from"]
                for name, own in entry["timing"].items()
                if name in entry["mounts"]
            ),
            "fate": USABLE_FATE,
        }
        for entry in manifest["episodes"]
    ]


def _by_task(episodes: list[Row]) -> list[Row]:
    """Return a sorted row for each task, with its counts `good`, `pending` and `left_out`."""
    tasks: dict[str, Row] = {}
    for episode in episodes:
        row = tasks.setdefault(episode["task"], {"good": 0, "pending": 0, "left_out": 0})
        row[{USABLE_FATE: "good", PENDING_FATE: "pending"}.get(episode["fate"], "left_out")] += 1
    return [{"task": task, **tasks[task]} for task in sorted(tasks)]
