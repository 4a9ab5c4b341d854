"""Stage 3: compare the episodes with each other, before any is judged alone."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from itertools import filterfalse
from typing import NamedTuple

from rigsync.bags.bag import Bag
from rigsync.bags.sidecar import new_entry
from rigsync.episodes.demonstrations import Demonstration
from rigsync.episodes.executors import Executor, titled
from rigsync.pipeline.load import load
from rigsync.pipeline.plan import Source
from rigsync.quality.collection.comparison import (
    ENTRY_KIND,
    MIN_EPISODES,
    Comparison,
    compare_profiles,
    stored_comparison,
)
from rigsync.quality.collection.profile import Profile, profile_of
from rigsync.quality.finding import Finding
from rigsync.quality.gate import USABLE, refusals
from rigsync.quality.inspection import trail_of
from rigsync.quality.programs import program_over
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.refusal import BY_PEOPLE


class _Profiled(NamedTuple):
    profile: Profile
    stored_comparison: list[Finding]


def compare(sources: Sequence[Source], executor: Executor = map) -> Comparison:
    """Compare the recordings' episodes with each other, and return their findings and ranks.

    Findings that call for a review are added to the sidecars, where the checks pick them up; a dry
    run keeps them in memory. With fewer than `MIN_EPISODES` recordings and no cuts or labels, the
    result is empty, and what earlier comparisons found is ignored for this job.

    A store's episodes are not compared: they come from many rigs, and each would be fetched twice.
    """
    sources = [source for source in sources if source.bag.known_id is None]
    is_cut = any(s.options.marker_topic or s.options.times or s.options.labels for s in sources)
    if len(sources) < MIN_EPISODES and not is_cut:
        for source in sources:
            _set_aside_earlier_comparisons(source.bag)
        return Comparison()
    profiled = list(executor(_profile_source, sources))
    comparison = compare_profiles(episode.profile for own in profiled for episode in own)
    for source, own in zip(sources, profiled, strict=True):
        for profile, stored in own:
            doubts = comparison.doubts(profile.episode_id)
            if doubts != stored:
                is_lasting = (
                    profile.episode_id in comparison.findings and not source.options.dry_run
                )
                _store(source.bag, profile.episode_id, doubts, is_lasting)
    return comparison


def _set_aside_earlier_comparisons(handle: Bag) -> None:
    """Forget, for this job alone, what an earlier comparison with other episodes found."""
    with contextlib.suppress(DataError, UsageError, OSError), handle.opened() as bag:
        for entry in bag.entries:
            if entry["kind"] == ENTRY_KIND and entry["findings"]:
                _store(handle, entry["episode_id"], [], is_lasting=False)


@titled("Comparing")
def _profile_source(source: Source) -> list[_Profiled]:
    """Return the summary figures of each demonstration in a recording, and its stored findings.

    One that was rejected by a person, discarded or withdrawn says nothing of what is usual, and is
    left out. So is one that cannot be read, which the later stages report.
    """
    profiled = []
    with contextlib.suppress(DataError, UsageError, OSError), source.bag.opened() as bag:
        for demonstration in filterfalse(_is_ruled_out, load(bag, source.options)):
            with contextlib.suppress(DataError):
                profile = profile_of(demonstration).model_copy(update={"name": bag.path.name})
                profiled.append(_Profiled(profile, stored_comparison(demonstration)))
    return profiled


def _is_ruled_out(demonstration: Demonstration) -> bool:
    """Tell whether a demonstration was rejected by a person, discarded or withdrawn."""
    record, trail = demonstration.record_for_gate, trail_of(demonstration)
    against = refusals(record, trail, program_over(demonstration), USABLE)
    return any(refusal.reason in BY_PEOPLE for refusal in against)


def _store(bag: Bag, episode_id: str, doubts: list[Finding], is_lasting: bool) -> None:
    """Put the comparison's findings on an episode into its sidecar.

    Unless the entry `is_lasting` and the disk can be written, it counts for this job alone.
    """
    content = {"episode_id": episode_id, "findings": [doubt.model_dump() for doubt in doubts]}
    if is_lasting:
        with contextlib.suppress(DataError, UsageError):
            bag.append(ENTRY_KIND, **content)
            return
    bag.unsaved.append(new_entry(ENTRY_KIND, **content))
