"""`rigsync check`."""

from __future__ import annotations

import sys
from collections import Counter
from typing import Annotated, Any

import typer

from rigsync.cli.options import AsJson, BagsOrStore, Ray, Workers, show, with_source_options
from rigsync.library.checking import check
from rigsync.quality.inspection import Checked


@with_source_options
def command(
    paths: BagsOrStore,
    latency: Annotated[
        bool | None,
        typer.Option(help="Measure camera latency anew, in every bag. Default: once a session."),
    ] = None,
    workers: Workers = None,
    ray: Ray = None,
    as_json: AsJson = False,
    **told: Any,
) -> None:
    """Find what is wrong with episodes. Exit 1 if any is rejected."""
    # A cluster diverts it. In a terminal the bar does too, and prints above itself.
    output = None if sys.stdout.isatty() else sys.stdout

    def tell(checked: Checked) -> None:
        if not as_json:
            print(_describe(checked), file=output, flush=True)

    episodes = check(paths, latency=latency, workers=workers, ray=ray, on_result=tell, **told)
    counts = Counter(checked.verdict.standing.printed for checked in episodes)
    lines = _why_skipped(episodes)
    if len(episodes) > 1:
        lines.append(", ".join(f"{counts[word]} {word}" for word in ("pass", "review", "reject")))
    show(as_json, {"episodes": list(map(_as_json, episodes))}, lines)
    raise typer.Exit(1 if counts["reject"] else 0)


def _describe(checked: Checked) -> str:
    word, remark = checked.verdict.standing.printed.upper(), ""
    if checked.person:
        remark = f", by {checked.person.name}: {checked.person.why}"
    elif word == "PASS" and checked.findings:
        remark = ", with notes on what is too slight to keep it out"
    lines = [f"{word:6}  {checked.bag} ({checked.rules.episode_id}){remark}"]
    for finding in checked.rules.findings:
        lines += [f"  {finding.severity}: {finding}", f"          {finding.remedy}"]
    lines += [f"  latency of {name}: {latency}" for name, latency in checked.latencies.items()]
    if checked.rules.skipped:
        lines.append(f"  skipped: {', '.join(checked.rules.skipped)}")
    return "\n".join(lines)


def _why_skipped(episodes: list[Checked]) -> list[str]:
    """Once for all episodes, since they mostly share their reasons."""
    names: dict[str, set[str]] = {}
    for checked in episodes:
        for name, why in checked.rules.skipped.items():
            names.setdefault(why, set()).add(name)
    return [f"Skipped {', '.join(sorted(each))}: {why}" for why, each in names.items()]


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
