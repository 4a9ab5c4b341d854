"""`rigsync check`."""

from __future__ import annotations

import json
import sys
from collections import Counter
from typing import Annotated

import typer

from rigsync.cli.options import (
    AsJson,
    BagsOrStore,
    Changes,
    Cut,
    Definitions,
    Labels,
    Ray,
    RigOverride,
    Sidecars,
    Task,
    Where,
    Workers,
)
from rigsync.library.checking import check
from rigsync.quality.inspection import Checked


def command(
    paths: BagsOrStore,
    where: Where = None,
    rig: RigOverride = None,
    changes: Changes = None,
    definitions: Definitions = None,
    task: Task = None,
    labels: Labels = None,
    cut: Cut = None,
    sidecars: Sidecars = None,
    latency: Annotated[
        bool | None,
        typer.Option(help="Measure camera latency anew, in every bag. Default: once a session."),
    ] = None,
    workers: Workers = None,
    ray: Ray = None,
    as_json: AsJson = False,
) -> None:
    """Find what is wrong with episodes. Exit 1 if any is rejected."""
    # A cluster diverts it. In a terminal the bar does too, and prints above itself.
    output = None if sys.stdout.isatty() else sys.stdout
    episodes = check(
        paths, where=where, rig=rig, set=changes, definitions=definitions, task=task,
        labels=labels, cut=cut, sidecars=sidecars, latency=latency, workers=workers, ray=ray,
        on_result=lambda each: as_json or print(_describe(each), file=output, flush=True),
    )  # fmt: skip
    counts = Counter(checked.verdict.standing.printed for checked in episodes)
    if as_json:
        print(json.dumps({"episodes": [_as_json(checked) for checked in episodes]}))
    elif len(episodes) > 1:
        print(", ".join(f"{counts[word]} {word}" for word in ("pass", "review", "reject")))
    raise typer.Exit(1 if counts["reject"] else 0)


def _describe(checked: Checked) -> str:
    person = f", by {checked.person.name}: {checked.person.why}" if checked.person else ""
    word = checked.verdict.standing.printed.upper()
    lines = [f"{word:6}  {checked.bag} ({checked.rules.episode_id}){person}"]
    for finding in checked.rules.findings:
        lines += [f"  {finding.severity}: {finding}", f"          {finding.remedy}"]
    lines += [f"  latency of {name}: {latency}" for name, latency in checked.latencies.items()]
    if checked.rules.skipped:
        lines.append(f"  skipped: {', '.join(checked.rules.skipped)}")
    return "\n".join(lines)


def _as_json(checked: Checked) -> dict[str, object]:
    return {
        "bag": str(checked.bag),
        "episode_id": checked.rules.episode_id,
        "verdict": checked.verdict.standing.printed,
        "by": checked.verdict.name,
        "findings": [finding.model_dump() for finding in checked.rules.findings],
        "latencies": {name: latency.facts for name, latency in checked.latencies.items()},
        "skipped": [{"check": name, "reason": why} for name, why in checked.rules.skipped.items()],
    }
