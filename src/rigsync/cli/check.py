"""`rigsync check`."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from rigsync.cli.options import (
    AsJson,
    BagsOrStore,
    Ray,
    Verbose,
    Workers,
    show,
    with_source_options,
)
from rigsync.library.checking import check
from rigsync.library.notes import FEW_EPISODES, Notes
from rigsync.pipeline.check import Checked
from rigsync.quality.finding import Severity
from rigsync.spec.vocabulary import LatencyFrom

_MOST_RANKED = 5


@with_source_options
def command(
    paths: BagsOrStore,
    latency: Annotated[
        bool | None,
        typer.Option(help="Measure camera latency anew, in every bag. Default: once a session."),
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Also write this HTML file.")] = None,
    workers: Workers = None,
    ray: Ray = None,
    verbose: Verbose = False,
    as_json: AsJson = False,
    **keywords: Any,
) -> None:
    """Find what is wrong with episodes, and rank them. Exit 1 if any is rejected.

    Verdicts and measured latencies are kept, for later commands to use.
    """
    episodes = check(
        paths, latency=latency, report=report, workers=workers, ray=ray, verbose=verbose, **keywords
    )
    counts = Counter(checked.verdict.standing.printed for checked in episodes)
    if verbose or len(episodes) <= FEW_EPISODES:
        lines = list(map(_describe, episodes))
    else:
        lines = _causes(episodes, "reject") + _causes(episodes, "review")
    lines += [*_causes(episodes, "note"), *_latencies(episodes), *_clock_offsets(episodes)]
    lines += [*_shared_deviations(episodes), *_worst(episodes, verbose)]
    if verbose:
        lines += _why_skipped(episodes)
    if len(episodes) > 1:
        lines.append(", ".join(f"{counts[word]} {word}" for word in ("pass", "review", "reject")))
    show(as_json, {"episodes": list(map(_as_json, episodes))}, lines)
    raise typer.Exit(1 if counts["reject"] else 0)


def _describe(checked: Checked) -> str:
    """Describe one episode's verdict for the terminal, with each finding graver than a note."""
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


def _causes(episodes: list[Checked], severity: Severity) -> list[str]:
    """Return lines that give each cause of this severity once, with the episodes that have it.

    A person's verdict stands in place of the checks' findings. Notes are still listed, unless the
    person rejected the episode.
    """
    causes = Notes(severity)
    for checked in episodes:
        if person := checked.person:
            if person.standing.printed == severity:
                causes.add(checked.bag.name, f"by {person.name}: {person.why}")
            if severity != "note" or person.standing.printed == "reject":
                continue
        for finding in checked.findings:
            if finding.severity == severity:
                causes.add(checked.bag.name, str(finding), finding.remedy)
    return causes.lines()


def _shared_deviations(episodes: list[Checked]) -> list[str]:
    """Return a line for each way in which a whole group of episodes differs from the rest."""
    groups = Notes("a group differs")
    for checked in episodes:
        for reason in checked.rank.shared if checked.rank else ():
            groups.add(checked.bag.name, reason)
    return groups.lines()


def _worst(episodes: list[Checked], verbose: bool) -> list[str]:
    """Return a title and a line for each episode that stands out but is not rejected, worst first.

    Only five are listed unless `verbose` is set. If none stands out, there is no title either.
    """
    ranks = [
        (checked.rank.place, f"  {checked.bag.name}: {'; '.join(checked.rank.reasons[:2])}")
        for checked in episodes
        if checked.rank and checked.rank.reasons and checked.verdict.standing.printed != "reject"
    ]
    if not ranks:
        return []
    title = f"{len(ranks)} unlike the rest, worst first. This is advice, and keeps nothing out:"
    return [title, *(line for _, line in sorted(ranks)[: None if verbose else _MOST_RANKED])]


def _latencies(episodes: list[Checked]) -> list[str]:
    """Return a sorted line for each distinct latency of a stream.

    A line counts the episodes that share it, unless all do.
    """
    counts = Counter(
        f"latency of {name}: {latency}"
        for checked in episodes
        if not checked.is_of_videos
        for name, latency in checked.latencies.items()
    )
    return sorted(
        line if count == len(episodes) else f"{line} ({count} of them)"
        for line, count in counts.items()
    )


def _clock_offsets(episodes: list[Checked]) -> list[str]:
    """Return a line for each stream of each episode on video, except the reference camera's."""
    lines = (
        f"{checked.bag.name}: clock offset of {name}: {offset}"
        for checked in episodes
        if checked.is_of_videos
        for name, offset in checked.latencies.items()
        if offset.origin is not LatencyFrom.REFERENCE
    )
    return list(dict.fromkeys(lines))  # The parts of a cut recording share its offsets.


def _why_skipped(episodes: list[Checked]) -> list[str]:
    """Return a line for each reason why checks were skipped, with the names of those checks."""
    names: dict[str, set[str]] = {}
    for checked in episodes:
        for name, why in checked.rules.skipped.items():
            names.setdefault(why, set()).add(name)
    return [f"Skipped {', '.join(sorted(name))}: {why}" for why, name in names.items()]


def _as_json(checked: Checked) -> dict[str, object]:
    """Return one episode's results as `--json` prints them."""
    return {
        "bag": str(checked.bag),
        "episode_id": checked.rules.episode_id,
        "verdict": checked.verdict.standing.printed,
        "by": checked.verdict.name,
        "findings": [finding.model_dump() for finding in checked.findings],
        "rank": checked.rank and asdict(checked.rank),
        "latencies": {name: latency.facts for name, latency in checked.latencies.items()},
        "skipped": [{"check": name, "reason": why} for name, why in checked.rules.skipped.items()],
    }
