"""Stage 6: check each episode, and decide whether it may enter a dataset."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from rigsync.bags.bag import Bag
from rigsync.episodes.demonstrations import Demonstration
from rigsync.episodes.executors import Executor, titled
from rigsync.episodes.latencies import Latency
from rigsync.pipeline.compare import compare
from rigsync.pipeline.load import load
from rigsync.pipeline.measure import measure
from rigsync.pipeline.overview import Overview
from rigsync.pipeline.plan import Source, one_scan_each, plan
from rigsync.quality.cameras import measure_movement
from rigsync.quality.collection.comparison import REPLACED_CHECK
from rigsync.quality.collection.ranking import Rank
from rigsync.quality.finding import Finding
from rigsync.quality.gate import refusals
from rigsync.quality.inspection import rules_on, trail_of, unreadable
from rigsync.quality.programs import program_over
from rigsync.quality.trail import Trail, Verdict
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.options import Options, Selection
from rigsync.spec.refusal import ExclusionReason, Refusal
from rigsync.spec.vocabulary import UNKNOWN


@dataclass(frozen=True)
class Checked:
    """One episode's verdicts: `rules` is that of the checks, and `person` overrides it."""

    bag: Path
    rules: Verdict
    person: Verdict | None = None
    latencies: dict[str, Latency] = field(default_factory=dict)  # of the cameras, and of any logs
    exclusion: ExclusionReason | None = None  # why `convert` would leave it out, if it had a task
    rank: Rank | None = None
    compared: Sequence[Finding] | None = None  # the notes from comparing it with the others
    is_of_videos: bool = False  # Its latencies are then the offsets of its devices' clocks.

    @property
    def verdict(self) -> Verdict:
        """Return a person's verdict if there is one, or else that of the checks."""
        return self.person or self.rules

    @property
    def findings(self) -> Sequence[Finding]:
        """Return the checks' findings, with the fresh comparison in place of a stored one."""
        if self.compared is None:
            return self.rules.findings
        return [*(f for f in self.rules.findings if f.check != REPLACED_CHECK), *self.compared]


def check(
    bags: Sequence[Bag],
    options: Options,
    executor: Executor = map,
    latency: bool | None = None,
    overview: Overview | None = None,
) -> Iterator[Checked]:
    """Check every episode of these recordings, and yield its verdicts. No dataset is written.

    Camera latencies are measured and the episodes compared first, which fills in `overview`. New
    results and verdicts are added to the recordings' sidecar files. A recording that cannot be read
    gives one rejecting verdict.

    With `latency` None, earlier measurements are reused. With true, latencies are measured anew.
    With false, neither they nor the movement of fixed cameras are measured.
    """
    overview = overview or Overview()
    sources = plan(bags, options, executor, on_planned=overview.on_planned)
    with one_scan_each(sources):
        if latency is not False:
            overview.latencies = measure(sources, executor, anew=bool(latency))
        overview.comparison = comparison = compare(sources, executor)
        for results in executor(partial(_check_source, latency is not False), sources):
            for checked in results:
                if rank := comparison.ranks.get(episode_id := checked.rules.episode_id):
                    yield replace(checked, rank=rank, compared=comparison.notes(episode_id))
                else:
                    yield checked


def check_episode(demonstration: Demonstration) -> Checked:
    """Run every check on one demonstration, and tell whether `convert` would exclude it.

    The checks run even if a current verdict is stored. A verdict that differs from the stored one
    is added to the sidecar, unless that cannot be written or the bag does not fit a drafted rig
    file. The exclusion is by the default selection, and ignores a missing task.
    """
    verdict, bag, trail = rules_on(demonstration), demonstration.bag, trail_of(demonstration)
    # A draft that was made from other bags, and does not fit, says nothing about this one.
    is_fair = not (bag.draft and demonstration.whole.misfits)
    if is_fair and (trail.rules is None or trail.rules.content != verdict.content):
        # A bag on a read-only disk, or one that is still open, can be checked all the same.
        with contextlib.suppress(DataError, UsageError):
            bag.append("verdict", **verdict.content)
    try:
        refusal = exclusion(
            demonstration,
            trail._replace(rules=verdict),
            Selection().allowing(ExclusionReason.NO_TASK),
        )
    except UsageError:  # The checks can do without a program file that cannot be read.
        refusal = Refusal(ExclusionReason.NO_PROGRAM)
    whole = demonstration.whole
    latencies = whole.latencies_and_offsets if bag.is_of_videos else whole.camera_timings
    reason = refusal.reason if refusal else None
    return Checked(
        bag.path, verdict, trail.person, latencies, reason, is_of_videos=bag.is_of_videos
    )


def checked_trail(demonstration: Demonstration) -> Trail:
    """Return a demonstration's verdicts, with that of the checks brought up to date.

    If that is missing or out of date, the checks run now. They decode every image, and store their
    verdict in the sidecar.
    """
    trail = trail_of(demonstration)
    return (
        trail._replace(rules=check_episode(demonstration).rules, is_due=False)
        if trail.is_due
        else trail
    )


def exclusion(demonstration: Demonstration, trail: Trail, selection: Selection) -> Refusal | None:
    """Return the gravest reason to keep a demonstration out of a dataset, or None to admit it.

    It is judged by its record, its program file and the verdicts in `trail`. Reasons that
    `selection` allows do not count. No check is run.
    """
    record = demonstration.record_for_gate
    return next(iter(refusals(record, trail, program_over(demonstration), selection)), None)


@titled("Checking")
def _check_source(measures_movement: bool, source: Source) -> list[Checked]:
    """Check each episode of one recording, and store the verdicts that are new.

    With `measures_movement`, first note in its sidecar how far its fixed cameras have shifted. A
    recording that cannot be read gives one rejecting verdict, which is not stored.
    """
    try:
        with source.bag.opened() as bag:
            demonstrations = load(bag, source.options)
            if measures_movement:
                measure_movement(bag, demonstrations[0].whole.rig_file)
            return list(map(check_episode, demonstrations))
    except (DataError, OSError) as error:
        verdict = unreadable(source.bag.known_id or UNKNOWN, error)
        return [Checked(source.bag.path, verdict, exclusion=ExclusionReason.CHECK)]
