"""The one rule for what may enter a dataset. It reads nothing but its arguments."""

from __future__ import annotations

from collections.abc import Iterator

from rigsync.quality.trail import Trail
from rigsync.spec.options import Selection
from rigsync.spec.program import Program
from rigsync.spec.program_rules import release_exclusions, withdrawals
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.refusal import ExclusionReason, Refusal
from rigsync.spec.vocabulary import UNKNOWN, Outcome, Standing

# Where one of these rejects, no episode can be written, whoever accepts it.
_UNWRITABLE = {
    *("unreadable", "checksum", "missing_stream", "other_clock", "gap", "late_start", "early_end"),
    *("rate", "too_short", "undecodable", "size_change", "absurd_value"),
}


# What a release takes unasked, and so what lists and reports call usable. Splits deal with sites.
USABLE = Selection(allow=(ExclusionReason.HELD_OUT,))


def refusals(
    record: EpisodeRecord, trail: Trail, program: Program | None, selection: Selection
) -> list[Refusal]:
    """List every reason to keep an episode out of a dataset, the gravest first.

    With none, it goes in. The reasons come from the program file, such as a withdrawn consent; from
    the record, such as an outcome or tag that `selection` does not take, or a missing task; and
    from the verdicts in `trail`, or the lack of one. Those in `selection.allow` are left out, and
    `selection.where` is not applied.
    """
    against = [*_of_program(record, trail, program), *_of_labels(record, selection)]
    against += [*trail.inherited, *_of_verdicts(record, trail)]
    if record.instruction.strip() in ("", UNKNOWN):
        against.append(Refusal(ExclusionReason.NO_TASK))
    against = [refusal for refusal in against if refusal.reason not in selection.allow]
    return sorted(against, key=lambda refusal: list(ExclusionReason).index(refusal.reason))


def _of_program(record: EpisodeRecord, trail: Trail, program: Program | None) -> Iterator[Refusal]:
    """Yield the reasons that the program file gives against an episode, such as a withdrawal.

    It is a reason too if the record names a program and `program` is not that one, or if a site or
    operator that the record had before a correction has withdrawn or is held out.
    """
    if record.program and record.program.id != (program and program.id):
        yield Refusal(ExclusionReason.NO_PROGRAM, record.program.id)
    if program is None:
        return
    yield from (
        Refusal(ExclusionReason(flag.code), detail=flag.message)
        for flag in release_exclusions(program, record)
    )
    if is_held_out := program.holds_out(record.site_id):
        yield Refusal(ExclusionReason.HELD_OUT, record.site_id)
    withdrawn = withdrawals(program, record.site_id, record.operator_id)
    for site_id, operator_id in trail.former_ids:
        for who, flag in withdrawals(program, site_id, operator_id).items():
            if who not in withdrawn:
                yield Refusal(ExclusionReason.CORRECTED, detail=flag.message)
        if program.holds_out(site_id) and not is_held_out:
            yield Refusal(ExclusionReason.CORRECTED, detail=f"site {site_id} is held out")


def _of_labels(record: EpisodeRecord, selection: Selection) -> Iterator[Refusal]:
    """Yield the reasons that an episode's own record gives against it.

    It may be discarded, unfinished or without its sidecar, or have a tag or an outcome that
    `selection` does not take.
    """
    if record.discarded:
        yield Refusal(ExclusionReason.DISCARDED)
    if record.start_ns is not None and not record.checksums:  # The sidecar holds them.
        yield Refusal(
            ExclusionReason.UNFINISHED if record.stop_ns is None else ExclusionReason.NO_SIDECAR
        )
    yield from (
        Refusal(ExclusionReason.TAG, str(tag)) for tag in record.tags if tag not in selection.tags
    )
    if record.outcome not in selection.outcomes:
        yield Refusal(ExclusionReason.OUTCOME, str(record.outcome))


def _of_verdicts(record: EpisodeRecord, trail: Trail) -> Iterator[Refusal]:
    """Yield the reasons that the reviewers' and the checks' verdicts give against an episode.

    A reviewer's verdict overrides that of the checks, except for faults with which no episode can
    be written. Having no verdict is a reason too. An interruption alone calls for no review, since
    the outcome already covers it.
    """
    verdict = trail.verdict
    if verdict is None:
        yield Refusal(ExclusionReason.UNCHECKED)
    elif verdict.standing is Standing.EXCLUDED and verdict.by == "person":
        yield Refusal(ExclusionReason.REVIEWER, verdict.name, verdict.why or "no reason given")
    elif verdict.standing is Standing.EXCLUDED:
        worst = verdict.worst
        details = (worst.check, str(worst), worst.remedy) if worst else (UNKNOWN, verdict.why)
        yield Refusal(ExclusionReason.CHECK, *details)
    else:
        doubts = [finding.check for finding in verdict.findings if finding.severity == "review"]
        is_covered_by_outcome = record.outcome is Outcome.INTERRUPTED and doubts == ["record"]
        if verdict.standing is Standing.NEEDS_REVIEW and not is_covered_by_outcome:
            remedy = verdict.worst.remedy if verdict.worst else ""
            yield Refusal(ExclusionReason.REVIEW, detail=verdict.why, remedy=remedy)
        for fault in trail.rules.findings if trail.rules and not trail.is_due else ():
            if fault.severity == "reject" and fault.check in _UNWRITABLE:
                yield Refusal(ExclusionReason.UNFIT, fault.check, str(fault), fault.remedy)
