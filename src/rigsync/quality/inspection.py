"""Check takes. `check`, the converter node and `convert` all come here."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from rigsync.bags.bag import Bag
from rigsync.bags.one_clock import ClockError
from rigsync.bags.opening import is_of_dataset
from rigsync.bags.pictures.footage import picture_reader
from rigsync.bags.pictures.picture import Picture
from rigsync.bags.sidecar import Entry, digest
from rigsync.calibration.sessions import measure_latencies
from rigsync.episodes.executors import Executor
from rigsync.episodes.latencies import Latency
from rigsync.episodes.recording import Recording
from rigsync.episodes.takes import ReadOptions, Take, marked_takes, planned_takes
from rigsync.quality.cameras import latency_findings, measure_movement
from rigsync.quality.checks import Assessment
from rigsync.quality.finding import Evidence, Finding, NotApplicable, Severity, Skip
from rigsync.quality.gate import Selection, refusals
from rigsync.quality.pictures import PictureLog, picture_findings
from rigsync.quality.programs import program_over
from rigsync.quality.refusal import Refusal
from rigsync.quality.trail import Trail, Verdict
from rigsync.spec.checks import rules_in_use
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.vocabulary import UNKNOWN, Kind

# Is shown each picture once it is written: the stream, its index in the series, and the picture.
Watcher = Callable[[str, int, Picture], object]


@dataclass(frozen=True)
class Checked:
    """`rules` is what the checks say now. `person` overrides it."""

    bag: Path
    rules: Verdict
    person: Verdict | None = None
    latencies: dict[str, Latency] = field(default_factory=dict)  # of the cameras

    @property
    def verdict(self) -> Verdict:
        return self.person or self.rules

    @property
    def findings(self) -> Sequence[Finding]:
        return self.rules.findings


class Inspection:
    """The checks of one take. Making it runs all that need no picture.

    Whoever decodes the pictures shows them to `watch`, and then calls `finish`.
    """

    def __init__(self, take: Take) -> None:
        self.take = take
        self.limits = take.whole.rig.thresholds(take.record.task_id, take.record.instruction)
        self.assessment = Assessment(self.limits.off)
        self.logs: dict[str, PictureLog] = {}
        self._evidence: Evidence | None = None
        self.assessment.run("checksum", self._checksums())
        self._recording = recording = self._usable_streams()
        if recording is None:
            return
        self._evidence = Evidence(
            recording.rig,
            take.record,
            is_ours=not take.bag.is_foreign,
            is_whole=take.trimmed == (None, None),
            limits=self.limits,
            samples=recording.clock.as_received(),
            series=recording.series,
            alignment=recording.alignment,
            span_ns=recording.span_ns,
            origin_ns=recording.origin_ns,
            measured=[name for name, own in recording.latencies.items() if own.is_from_motion],
            is_dataset=is_of_dataset(take.bag.path),
        )
        self.assessment.run_all(self._evidence)
        for name, stream in recording.rig.of_kind(Kind.CAMERA, Kind.DEPTH).items():
            is_video = bool(recording.series[name].video)
            self.logs[name] = PictureLog(self.limits, stream.kind is Kind.DEPTH, is_video)

    def watch(self, name: str, index: int, picture: Picture) -> None:
        self.logs[name].add(index, picture)

    def look(self) -> None:
        """Decode every picture of the episode, as coarsely as the checks allow."""
        with ThreadPoolExecutor(max(len(self.logs), 1)) as pool:
            list(pool.map(self._look_at, self.logs))

    def finish(self) -> Verdict:
        if self._evidence and self._recording:
            for name, log in self.logs.items():
                if not (log.seen or log.errors):  # A format need not hold pictures.
                    self._look_at(name)
                self.assessment.run("pictures", picture_findings(self._evidence, name, log))
            self.assessment.run("latency", latency_findings(self._evidence, self._recording))
        return self.so_far

    @property
    def so_far(self) -> Verdict:
        return Verdict.of_rules(self.take.record.episode_id, self.assessment, basis_of(self.take))

    def _look_at(self, name: str) -> None:
        assert self._recording and self._evidence
        series, log = self._recording.series[name], self.logs[name]
        bag, fallback = self._recording.bag, self._recording.fallback
        picture_at = picture_reader(bag, series, fallback, halvings=3, defer=True)
        for index in np.flatnonzero(self._evidence.inside(name, series.stamps_ns)).tolist():
            try:
                log.add(index, picture_at(index))
            except DataError as error:
                log.errors[index] = error
                if series.video:
                    return

    def _checksums(self) -> Iterator[Finding]:
        if not self.take.record.checksums:
            raise NotApplicable(Skip.NO_CHECKSUMS)
        for name in self.take.bag.changed_files():
            yield _fault("checksum", f"{name} has changed since it was recorded")

    def _usable_streams(self) -> Recording | None:
        """Report the streams that cannot be aligned, and go on with the rest."""
        whole, findings = self.take.whole, []
        while error := _clock_error(whole):
            findings += [_fault("other_clock", error.cause, error.remedy, n) for n in error.streams]
            whole = whole.without(error.streams)
        texts = list(whole.rig.of_kind(Kind.TEXT))  # Text may be absent, and no check reads it.
        absent = [name for name in whole.rig.streams if name not in (*whole.series, *texts)]
        for name in absent:
            stream, misfit = whole.rig.streams[name], whole.misfits.get(name)
            cause = misfit.cause if misfit else f"there is no usable sample on {stream.topic}"
            remedy = misfit.remedy if misfit else "Check its publisher, or set 'required: false'."
            severity: Severity = "reject" if stream.required else "note"
            findings.append(_fault("missing_stream", cause, remedy, name, severity))
        for text in whole.bag.warnings:
            remedy = "Keep the rest, or copy it again."
            findings.append(_fault("cut_off", text, remedy, severity="review"))
        self.assessment.run("streams", findings)
        rest = whole.without(absent + texts)
        if not any(stream.required for stream in rest.rig.streams.values()):
            return None
        return rest.between(*self.take.trimmed)


def check(
    bags: Sequence[Bag], reading: ReadOptions, executor: Executor = map, latency: bool | None = None
) -> Iterator[Checked]:
    """Check each take, and add a verdict that is new to its trail where there is one.

    Latency is measured once a session. `latency` has it measured anew, or not at all.
    """
    if latency is not False:
        measure_latencies([(bag, reading) for bag in bags], executor, bool(latency)).save()
    for checked in executor(partial(_check_bag, reading, latency is not False), bags):
        yield from checked


def rules_on(take: Take) -> Verdict:
    inspection = Inspection(take)
    inspection.look()
    return inspection.finish()


def unreadable(episode_id: str, error: DataError | OSError, basis: str = "") -> Verdict:
    told = (error.cause, error.remedy) if isinstance(error, DataError) else (str(error),)
    return Verdict.of_rules(episode_id, Assessment(findings=[_fault("unreadable", *told)]), basis)


def watcher_after(verdict: Verdict | None) -> Watcher | None:
    """No damaged picture may be copied unseen. Only a clean check says that there is none."""
    if verdict and verdict.by == "rule" and "undecodable" not in verdict.skipped:
        doubts = [f for f in verdict.findings if f.severity != "note" or f.check == "undecodable"]
        if not doubts:
            return None
    return lambda name, index, picture: picture.preview()


def basis_of(take: Take) -> str:
    return digest(rules_in_use(), take.fingerprint)


def trail_of(take: Take, entries: list[Entry] | None = None) -> Trail:
    """From the bag's sidecar, or from these `entries` of it."""
    first = take.bag.recorded or take.record.model_copy(update={"episode_id": take.bag.id})
    entries = take.bag.entries if entries is None else entries
    return Trail.of(first, entries, take.record.episode_id, basis_of(take))


def _check_bag(reading: ReadOptions, measures: bool, handle: Bag) -> list[Checked]:
    try:
        with handle.opened() as bag:
            takes = marked_takes(planned_takes(bag, reading), reading.marker_topic)
            if measures:
                measure_movement(bag, takes[0].whole.rig_file)
            return [_check_take(take) for take in takes]
    except (DataError, OSError) as error:
        return [Checked(handle.path, unreadable(handle.known_id or UNKNOWN, error))]


def refusal_of(take: Take, trail: Trail, selection: Selection) -> Refusal | None:
    """The gate's gravest reason against a take, if it has one."""
    record = take.record.model_copy(update={"episode_id": take.bag.id})  # A part is of its bag.
    return next(iter(refusals(record, trail, program_over(take), selection)), None)


def checked_trail(take: Take) -> Trail:
    """With a verdict of the rules as they are now, which is made and kept if there is none."""
    trail = trail_of(take)
    return trail._replace(rules=_check_take(take).rules, is_due=False) if trail.is_due else trail


def _check_take(take: Take) -> Checked:
    verdict, bag, trail = rules_on(take), take.bag, trail_of(take)
    # A draft that was made from other bags, and does not fit, says nothing about this one.
    is_fair = not (bag.draft and take.whole.misfits)
    if is_fair and (trail.rules is None or trail.rules.content != verdict.content):
        # A bag on a read-only disk, or one that is still open, can be checked all the same.
        with contextlib.suppress(DataError, UsageError):
            bag.append("verdict", **verdict.content)
    return Checked(bag.path, verdict, trail.person, take.whole.camera_latencies)


def _clock_error(recording: Recording) -> ClockError | None:
    try:
        recording.clock  # noqa: B018
    except ClockError as error:
        return error
    return None


def _fault(
    check: str,
    message: str,
    remedy: str = "Restore it from a copy.",
    stream: str | None = None,
    severity: Severity = "reject",
) -> Finding:
    return Finding(check=check, severity=severity, stream=stream, message=message, remedy=remedy)
