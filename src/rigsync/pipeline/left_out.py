"""What a dataset tells others of the episodes that it leaves out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from rigsync.bags.sidecar import digest
from rigsync.datasets.manifest import LeftOut
from rigsync.pipeline.jobs import BagResult
from rigsync.spec.refusal import ExclusionReason, Refusal, public_wording

_BY_A_CHECK = ExclusionReason.CHECK, ExclusionReason.REVIEW
# These speak of the episode. Any other reason may speak of a person, whom a name would give away.
_NAMEABLE = (*_BY_A_CHECK, ExclusionReason.REVIEWER, ExclusionReason.UNFIT, ExclusionReason.OUTCOME)


def may_name(reason: ExclusionReason) -> bool:
    """Tell whether others may learn which recording was left out for this reason."""
    return reason in _NAMEABLE


def left_out_after(
    before: Mapping[str, LeftOut], results: Iterable[BagResult], has_identities: bool
) -> dict[str, LeftOut]:
    """Return a dataset's list of excluded sources, as it is after a conversion's results.

    The keys are digests of the sources' names. A source that failed or is unchanged keeps its
    entry, and belonging to another split is not listed. A file's name is given only with
    `has_identities`, and only if its reasons say nothing about a person.
    """
    left_out = dict(before)
    for result in results:
        if not result.source or result.status in ("failed", "unchanged"):
            continue
        key = digest(result.source)
        refusals = [own for own in result.refusals if own.reason is not ExclusionReason.OTHER_SPLIT]
        if refusals:
            name = result.bag.name if all(may_name(own.reason) for own in refusals) else ""
            left_out[key] = LeftOut(reasons=list(map(_wording, refusals)), name=name)
        else:
            left_out.pop(key, None)
    return {
        key: source if has_identities else LeftOut(reasons=source.reasons)
        for key, source in sorted(left_out.items())
    }


def _wording(refusal: Refusal) -> str:
    """Say why an episode is left out, in words that are safe to publish."""
    is_by_check = refusal.reason in _BY_A_CHECK and refusal.subject
    return public_wording(refusal.reason, [refusal.subject] if is_by_check else [])
