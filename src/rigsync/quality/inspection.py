"""Run the checks on one demonstration, and look up the verdicts that it has."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from rigsync.bags.images.footage import image_reader
from rigsync.bags.images.image import Image
from rigsync.bags.images.image_log import ImageLog
from rigsync.bags.one_clock import ClockError
from rigsync.bags.opening import is_of_dataset
from rigsync.bags.sidecar import Entry, digest
from rigsync.episodes.demonstrations import Demonstration
from rigsync.episodes.recording import Recording
from rigsync.quality.cameras import latency_findings
from rigsync.quality.checks import Assessment
from rigsync.quality.collection.comparison import stored_comparison
from rigsync.quality.finding import Evidence, Finding, NotApplicable, Severity, Skip
from rigsync.quality.images import image_findings
from rigsync.quality.programs import inherited_refusals
from rigsync.quality.trail import Trail, Verdict
from rigsync.spec.checks import rules_in_use
from rigsync.spec.errors import DataError
from rigsync.spec.vocabulary import Kind

# Is shown each image once it is written: the stream, its index in the series, and the image.
Watcher = Callable[[str, int, Image], object]


class Inspection:
    """The checks of one demonstration. Creating it runs all that need no image.

    Whoever decodes the images passes each to `watch`, and then calls `finish`.
    """

    def __init__(self, demonstration: Demonstration) -> None:
        """Read a demonstration's samples, and run all the checks that need no decoded image."""
        self.demonstration = demonstration
        self.limits = demonstration.whole.rig.thresholds(
            demonstration.record.task_id, demonstration.record.instruction
        )
        self.assessment = Assessment(self.limits.off)
        self.logs: dict[str, ImageLog] = {}
        self._errors: dict[str, dict[int, DataError]] = {}  # by camera, and index in its series
        self._evidence: Evidence | None = None
        self.assessment.run("checksum", self._checksums())
        self.assessment.run("comparison", stored_comparison(demonstration))
        self._recording = recording = self._usable_streams()
        if recording is None:
            return
        self._evidence = Evidence(
            recording.rig,
            demonstration.record,
            is_ours=not demonstration.bag.is_foreign,
            is_whole=demonstration.trimmed == (None, None),
            limits=self.limits,
            samples=recording.clock.as_received(),
            series=recording.series,
            alignment=recording.alignment,
            span_ns=recording.span_ns,
            origin_ns=recording.origin_ns,
            measured=[name for name, own in recording.latencies.items() if own.is_from_motion],
            is_dataset=is_of_dataset(demonstration.bag.path),
        )
        self.assessment.run_all(self._evidence)
        for name, stream in recording.rig.of_kind(Kind.CAMERA, Kind.DEPTH).items():
            series = recording.series[name]
            depth_range_m = self.limits.depth_range_m if stream.kind is Kind.DEPTH else None
            self.logs[name] = ImageLog(len(series.stamps_ns), bool(series.video), depth_range_m)
            self._errors[name] = {}

    def watch(self, name: str, index: int, image: Image) -> None:
        """Note what the image at `index` of the camera `name` shows, for `finish` to check."""
        self.logs[name].add(index, image)

    def look(self) -> None:
        """Decode every image of the episode, as coarsely as the checks allow, for `finish`.

        An image that cannot be decoded is noted, and raises no error.
        """
        with ThreadPoolExecutor(max(len(self.logs), 1)) as pool:
            list(pool.map(self._look_at, self.logs))

    def finish(self) -> Verdict:
        """Run the checks on the images and on the latency, and return the verdict of all checks.

        A camera of which no image has been seen is decoded now. The verdict is not stored.
        """
        if self._evidence and self._recording:
            for name, log in self.logs.items():
                errors = self._errors[name]
                # A format need not hold images, and those that reading decoded are not watched.
                if not (log.facts["is_seen"].any() or errors):
                    self._look_at(name)
                findings = image_findings(self._evidence, name, log.facts, errors)
                self.assessment.run("pictures", findings)
            self.assessment.run("latency", latency_findings(self._evidence, self._recording))
        return self.so_far

    @property
    def so_far(self) -> Verdict:
        """Return the verdict of the checks that have run until now."""
        return Verdict.of_rules(
            self.demonstration.record.episode_id, self.assessment, basis_of(self.demonstration)
        )

    def _look_at(self, name: str) -> None:
        """Decode each of a camera's images within the episode into its log, or note the error.

        A video is given up at its first error. Images that reading has already decoded are not
        decoded again.
        """
        assert self._recording and self._evidence
        series, log = self._recording.series[name].for_measuring, self.logs[name]
        is_inside = self._evidence.inside(name, series.stamps_ns)
        if series.image_facts is not None:
            log.facts[is_inside] = series.image_facts[is_inside]
            return
        bag, fallback = self._recording.bag, self._recording.fallback
        image_at = image_reader(bag, series, fallback, halvings=3, defer=not series.video)
        for index in np.flatnonzero(is_inside).tolist():
            try:
                log.add(index, image_at(index))
            except DataError as error:
                self._errors[name][index] = error
                if series.video:
                    return

    def _checksums(self) -> Iterator[Finding]:
        """Yield a finding for each file that has changed since it was recorded.

        Raise `NotApplicable` if no checksums were stored.
        """
        if not self.demonstration.record.checksums:
            raise NotApplicable(Skip.NO_CHECKSUMS)
        for name in self.demonstration.bag.changed_files():
            yield _fault("checksum", f"{name} has changed since it was recorded")

    def _usable_streams(self) -> Recording | None:
        """Return the recording to check: cut and trimmed, with only the streams that can be used.

        Streams that are on another clock or have no usable sample are dropped, and so are text
        streams. Each but the text gets a finding, as does a file that is cut off. Return None if no
        required stream is left.
        """
        whole, findings = self.demonstration.whole, []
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
        return rest.between(*self.demonstration.trimmed)


def rules_on(demonstration: Demonstration) -> Verdict:
    """Run every check on a demonstration, decoding its images, and return the verdict unstored."""
    inspection = Inspection(demonstration)
    inspection.look()
    return inspection.finish()


def unreadable(episode_id: str, error: DataError | OSError, basis: str = "") -> Verdict:
    """Make the verdict that rejects an episode because reading it raised this error.

    `basis` is the digest of what was judged. With none, the verdict never counts as current.
    """
    if isinstance(error, DataError):
        finding = _fault("unreadable", error.cause, error.remedy)
    else:
        finding = _fault("unreadable", str(error))
    return Verdict.of_rules(episode_id, Assessment(findings=[finding]), basis)


def watcher_after(verdict: Verdict | None) -> Watcher | None:
    """Return a callback that decodes each image as it is written, or None if that is needless.

    Images may be copied without decoding, and a damaged one must not get through. It is needless
    only if `verdict` is that of the checks, and they found no damaged image and nothing graver than
    a note.
    """
    if verdict and verdict.by == "rule" and "undecodable" not in verdict.skipped:
        doubts = [f for f in verdict.findings if f.severity != "note" or f.check == "undecodable"]
        if not doubts:
            return None
    return lambda name, index, image: image.preview()


def basis_of(demonstration: Demonstration) -> str:
    """Digest all that a verdict on this demonstration depends on."""
    return digest(
        rules_in_use(), demonstration.fingerprint, *map(str, stored_comparison(demonstration))
    )


def trail_of(demonstration: Demonstration, entries: list[Entry] | None = None) -> Trail:
    """Return the stored verdicts of the reviewers and of the checks on a demonstration.

    They come from its sidecar, or from `entries` if those are given. No check is run: `is_due` says
    whether that is needed. For an episode of a dataset, the result also has the reasons against the
    recording that it was made from.
    """
    first = demonstration.bag.recorded or demonstration.record
    entries = demonstration.entries if entries is None else entries
    trail = Trail.of(first, entries, demonstration.record.episode_id, basis_of(demonstration))
    return trail._replace(inherited=tuple(inherited_refusals(demonstration.bag)))


def _clock_error(recording: Recording) -> ClockError | None:
    """Return the error if a recording's streams are not on one clock, or else None."""
    try:
        recording.require_one_clock()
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
    """Make a finding, by default one that rejects the episode as damaged."""
    return Finding(check=check, severity=severity, stream=stream, message=message, remedy=remedy)
