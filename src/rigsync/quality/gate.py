"""The one rule for what may enter a dataset. It reads nothing but its arguments."""

from __future__ import annotations

from collections.abc import Iterator

from rigsync.quality.refusal import Bar, Refusal
from rigsync.quality.trail import Verdict
from rigsync.spec.model import Model
from rigsync.spec.program import Program
from rigsync.spec.program_rules import release_bars
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.vocabulary import UNKNOWN, Outcome, Standing, Tag

USUAL_OUTCOMES = (Outcome.SUCCESS, Outcome.UNKNOWN)


class Selection(Model):
    """What the user asks for. `where` picks the episodes of a store that come to the gate."""

    where: tuple[str, ...] = ()
    outcomes: tuple[Outcome, ...] = USUAL_OUTCOMES
    tags: tuple[Tag, ...] = ()
    allow: tuple[Bar, ...] = ()


def refusals(
    record: EpisodeRecord, verdict: Verdict | None, program: Program | None, selection: Selection
) -> list[Refusal]:
    """Every reason against an episode, the gravest first. With none, it goes in."""
    bars = release_bars(program, record) if program else ()
    found = [Refusal(Bar(flag.code), detail=flag.message) for flag in bars]
    found += [*_of_labels(record, selection), *_of_verdict(verdict)]
    if record.instruction.strip() in ("", UNKNOWN):
        found.append(Refusal(Bar.NO_TASK))
    return [each for each in found if each.bar not in selection.allow]


def _of_labels(record: EpisodeRecord, selection: Selection) -> Iterator[Refusal]:
    if record.discarded:
        yield Refusal(Bar.DISCARDED)
    if record.start_ns is not None and record.stop_ns is None:
        yield Refusal(Bar.UNFINISHED)
    yield from (Refusal(Bar.TAG, str(tag)) for tag in record.tags if tag not in selection.tags)
    if record.outcome not in selection.outcomes:
        yield Refusal(Bar.OUTCOME, str(record.outcome))


def _of_verdict(verdict: Verdict | None) -> Iterator[Refusal]:
    if verdict is None:
        yield Refusal(Bar.UNCHECKED)
    elif verdict.standing is Standing.NEEDS_REVIEW:
        yield Refusal(Bar.REVIEW, detail=verdict.why)
    elif verdict.standing is Standing.EXCLUDED and verdict.by == "person":
        yield Refusal(Bar.REVIEWER, verdict.name, verdict.why or "no reason given")
    elif verdict.standing is Standing.EXCLUDED:
        worst = verdict.worst
        told = (worst.check, str(worst), worst.remedy) if worst else (UNKNOWN, verdict.why)
        yield Refusal(Bar.CHECK, *told)
