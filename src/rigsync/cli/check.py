"""`rigsync check`."""

from __future__ import annotations

import sys
from collections import Counter
from typing import Annotated, Any

import typer

from rigsync.cli.options import AsJson, BagsOrStore, Ray, Workers, show, with_source_options
from rigsync.library.checking import check
from rigsync.library.notes import Notes
from rigsync.pipeline.check import Checked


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
    **keywords: Any,
) -> None:
    """Find what is wrong with episodes. Exit 1 if any is rejected."""
    # A cluster diverts it. In a terminal the bar does too, and prints above itself.
    output = None if sys.stdout.isatty() else sys.stdout

    def tell(checked: Checked) -> None:
        if not as_json:
            print(_describe(checked), file=output, flush=True)

    episodes = check(paths, latency=latency, workers=workers, ray=ray, on_result=tell, **keywords)
    counts = Counter(checked.verdict.standing.printed for checked in episodes)
    lines = [*_notes(episodes), *_latencies(episodes), *_why_skipped(episodes)]
    if len(episodes) > 1:
        lines.append(", ".join(f"{counts[word]} {word}" for word in ("pass", "review", "reject")))
    show(as_json, {"episodes": list(map(_as_json, episodes))}, lines)
    raise typer.Exit(1 if counts["reject"] else 0)


def _describe(checked: Checked) -> str:
    word, remark = checked.verdict.standing.printed.upper(), ""
    if checked.person:
        remark = f", by {checked.person.name}: {checked.person.why}"
    elif count := sum(finding.severity == "note" for finding in checked.findings):
        remark = ", 1 note" if count == 1 else f", {count} notes"
    lines = [f"{word:6}  {checked.bag} ({checked.rules.episode_id}){remark}"]
    for finding in checked.findings:
        if finding.severity != "note":
            lines += [f"  {finding.severity}: {finding}", f"          {finding.remedy}"]
    return "\n".join(lines)


def _notes(episodes: list[Checked]) -> list[str]:
    notes = Notes()
    for checked in episodes:
        for finding in checked.findings:
            if finding.severity == "note":
                notes.add(checked.bag.name, str(finding), finding.remedy)
    return notes.lines()


def _latencies(episodes: list[Checked]) -> list[str]:
    """Give each figure once, with the number of episodes that share it."""
    counts = Counter(
        f"latency of {name}: {latency}"
        for checked in episodes
        for name, latency in checked.latencies.items()
    )
    return [line if n == len(episodes) else f"{line} ({n} of them)" for line, n in counts.items()]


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
