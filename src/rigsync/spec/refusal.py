"""Why an episode stays out of a dataset. Every such reason is worded here.

Reasons:
    withdrawn: Its site or operator has withdrawn, whenever it was recorded. Nothing overrides this.
    rights, pilot, consent, deviation: The program does not cover it, or excludes it.
    corrected: It once had a withdrawn id or a held-out site, and was corrected to another. Check
        the correction before you allow it.
    discarded: It was discarded. Restore it to take it.
    unfinished: Its recording has not ended. Stop or recover it.
    no_sidecar: rigsync recorded it, and it was copied without its sidecar.
    no_program: Its program file cannot be found. Give that with `--program`.
    held_out: Its site is held out, and a release gives it a split of its own. A folder of only such
        bags converts, into a dataset that then takes no other site.
    tag, outcome: It has a tag, or an outcome other than `success` or `unknown`. `--tag` and
        `--outcome` take it.
    reviewer, check: A person or the checks rejected it. Accept it to take it.
    unfit: A person accepted it, but it has a gap, a damaged image or the like. Trim it, or allow it
        in a release whose `--set` mends it.
    no_task: It names no task. Give `--task`, or relabel it.
    review: The checks ask for a review. Accept it, or allow it.
    unchecked: It has no verdict. Converting and releasing check it first.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from rigsync.spec.errors import RejectedError
from rigsync.spec.vocabulary import Word


class ExclusionReason(Word):
    """The gravest first."""

    WITHDRAWN = "withdrawn"
    RIGHTS = "rights"
    PILOT = "pilot"
    CONSENT = "consent"
    DEVIATION = "deviation"
    CORRECTED = "corrected"
    DISCARDED = "discarded"
    UNFINISHED = "unfinished"
    NO_SIDECAR = "no_sidecar"
    NO_PROGRAM = "no_program"
    HELD_OUT = "held_out"
    TAG = "tag"
    OUTCOME = "outcome"
    REVIEWER = "reviewer"
    CHECK = "check"
    UNFIT = "unfit"
    NO_TASK = "no_task"
    REVIEW = "review"
    UNCHECKED = "unchecked"
    OTHER_SPLIT = "other_split"


# What --allow takes. A withdrawal is not among them.
ALLOWABLE = (
    *(
        ExclusionReason.REVIEW,
        ExclusionReason.RIGHTS,
        ExclusionReason.CONSENT,
        ExclusionReason.PILOT,
        ExclusionReason.DEVIATION,
        ExclusionReason.CORRECTED,
    ),
    *(
        ExclusionReason.HELD_OUT,
        ExclusionReason.NO_PROGRAM,
        ExclusionReason.NO_SIDECAR,
        ExclusionReason.UNFIT,
    ),
)

_BY_PROGRAM = "The program bars it: {detail}", "If that is wrong, correct the program file."
_WORDING = {
    **dict.fromkeys(
        [
            ExclusionReason.WITHDRAWN,
            ExclusionReason.RIGHTS,
            ExclusionReason.PILOT,
            ExclusionReason.CONSENT,
            ExclusionReason.DEVIATION,
        ],
        _BY_PROGRAM,
    ),
    ExclusionReason.CORRECTED: (
        "It was recorded under another id, and {detail}",
        "Once you have checked the correction, add --allow corrected.",
    ),
    ExclusionReason.DISCARDED: ("It was discarded", "Its bag is kept."),
    ExclusionReason.UNFINISHED: (
        "Its recording has not ended",
        "Stop it, or run `rigsync recover`.",
    ),
    ExclusionReason.NO_SIDECAR: (
        "Its sidecar is missing, which would say whether it was discarded or rejected",
        "Copy the whole bag folder, or run `rigsync recover` after a crash. "
        "To take it as it is, add --allow no_sidecar.",
    ),
    ExclusionReason.NO_PROGRAM: (
        "It was recorded under the program '{subject}', whose file is not here to say who consents",
        "Give that with --program (for a store, to `rigsync ingest`), or add --allow no_program.",
    ),
    ExclusionReason.HELD_OUT: (
        "Site {subject} is held out",
        "`rigsync release` gives it a split of its own; or add --allow held_out.",
    ),
    ExclusionReason.UNFIT: (
        "It was accepted, but cannot be converted: {detail}",
        "Trim that part away. {remedy}",
    ),
    ExclusionReason.TAG: ("It is tagged {subject}", "To take it too, add --tag {subject}."),
    ExclusionReason.OUTCOME: (
        "Its outcome is {subject}",
        "To take it too, add --outcome {subject}.",
    ),
    ExclusionReason.REVIEWER: (
        "{subject} marked it excluded: {detail}",
        "To take it after all, accept it with `rigsync review`.",
    ),
    ExclusionReason.CHECK: ("It fails the check {detail}", "{remedy}"),
    ExclusionReason.REVIEW: (
        "It waits for a reviewer: {detail}",
        "{remedy} Judge it with `rigsync review` or `rigsync serve`, or add --allow review.",
    ),
    ExclusionReason.OTHER_SPLIT: ("It belongs to the split {subject}", "It is converted there."),
    ExclusionReason.UNCHECKED: ("It has not been checked yet", "Run `rigsync check`."),
    ExclusionReason.NO_TASK: (
        "It names no task",
        'Give one with --task "pick up the cube", or with --labels.',
    ),
}


# A reviewer's words and an error's paths can name people, so others get only the kind of reason.
_PUBLIC_WORDING = {
    ExclusionReason.REVIEWER: "A reviewer rejected it",
    ExclusionReason.REVIEW: "It waits for a reviewer",
    ExclusionReason.CHECK: "It fails a check",
    ExclusionReason.UNFIT: "It cannot be converted",
}


def public_wording(reason: ExclusionReason, checks: Iterable[str] = ()) -> str:
    """Word an exclusion for a page that others read, followed by the names in `checks`.

    Only the kind of reason is given, since a reviewer's words or a path could name someone.
    """
    wording = _PUBLIC_WORDING.get(reason, f"It is excluded as '{reason}'")
    names = ", ".join(dict.fromkeys(checks))
    return f"{wording}: {names}" if names else wording


class Refusal(NamedTuple):
    """`subject` is the tag, outcome, reviewer or check. `detail` and `remedy` are their words."""

    reason: ExclusionReason
    subject: str = ""
    detail: str = ""
    remedy: str = ""

    def __str__(self) -> str:
        return str(self.error())

    def error(self) -> RejectedError:
        """Make the error that says why the episode is refused, and how to admit it."""
        return RejectedError(*(t.format(**self._asdict()).strip() for t in _WORDING[self.reason]))


# The reasons that are a person's decision on the episode itself.
BY_PEOPLE = ExclusionReason.REVIEWER, ExclusionReason.DISCARDED, ExclusionReason.WITHDRAWN
