"""An episode as a member of its recording session, and the evidence that its sidecar keeps.

Evidence depends on one episode alone. Keeping it spares decoding the episode again, and changes no
result.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

from rigsync.bags.bag import Bag
from rigsync.bags.one_clock import stamp_leads_ns
from rigsync.bags.opening import dataset_of, is_of_dataset
from rigsync.bags.sidecar import Entry, digest
from rigsync.episodes.demonstrations import planned_demonstrations
from rigsync.episodes.executors import titled
from rigsync.episodes.latencies import METHOD, measurable, moving_streams
from rigsync.episodes.recording import Recording
from rigsync.spec import revisions
from rigsync.spec.errors import DataError, RejectedError, UsageError
from rigsync.spec.options import Options
from rigsync.spec.rig import Rig
from rigsync.timing.estimate import Doubt
from rigsync.timing.latency_evidence import Evidence

_DAY_NS = 86_400 * 10**9

# How a bag is to be read; or a function that tells, once the bag is open.
Reading = Options | Callable[[Bag], Options]
Failure = DataError | UsageError


@dataclass(frozen=True)
class Motion:
    """What the liveliest `most_s` of an episode say of each stream, by its `measurable` key.

    `leads_ms` is how far each stream's stamps lie after the arrival of its messages.
    """

    most_s: float
    evidence: dict[str, Evidence]
    leads_ms: dict[str, float]


@dataclass(frozen=True)
class Member:
    """One episode of a session.

    `inputs` is a digest of all that its evidence depends on. `kept` is the evidence that its
    sidecar has for those inputs, and `result` the newest latencies there.
    """

    reading: Options
    rig: Rig
    session: str
    is_foreign: bool
    start_ns: int
    seconds: float
    inputs: str
    kept: dict[float, Motion]
    result: Entry | None
    checksums: dict[str, str] | None

    def entry(self, motion: Motion) -> dict[str, Any]:
        """Return the content of the sidecar entry, of kind `motion`, that keeps this evidence."""
        return {
            "inputs": self.inputs,
            "bag": [self.start_ns, self.seconds],
            "most_s": motion.most_s,
            "evidence": {key: _as_json(evidence) for key, evidence in motion.evidence.items()},
            "leads_ms": motion.leads_ms,
        }


@contextlib.contextmanager
def opened(handle: Bag, reading: Options) -> Iterator[Recording]:
    """Open a bag as one uncut recording for this block, under the options `reading`.

    An `OSError`, also one from within the block, is raised as a `DataError`.
    """
    try:
        with handle.opened() as bag:
            yield planned_demonstrations(bag, reading)[0].whole
    except OSError as error:
        cause = f"Cannot read {handle}: {error.strerror}"
        raise DataError(cause, "Check its permissions.") from None


@titled("Reading")
def look_at(job: tuple[Bag, Reading]) -> Member | Failure:
    """Return a bag's recording session, time and stored latency evidence, without decoding images.

    `job` is the bag with its options, or with a function that gives them once it is open. An error
    in reading it is returned, and not raised.
    """
    handle, how = job
    try:
        with handle.opened() as bag:
            reading = how if isinstance(how, Options) else how(bag)
            return _member(planned_demonstrations(bag, reading)[0].whole, reading)
    except (DataError, UsageError) as error:
        return error
    except OSError as error:
        return DataError(f"Cannot read {handle}: {error.strerror}", "Check its permissions.")


@titled("Measuring latency")
def read_motion(job: tuple[Bag, Options, float]) -> Motion | Failure:
    """Decode a bag, and return its evidence on the latency of each camera and force sensor.

    `job` is the bag, its options, and how many seconds to read, which are those with the most
    motion. The result is rounded as a sidecar would keep it. An error in reading is returned, and
    not raised.
    """
    from rigsync.calibration.evidence import motion_evidence  # OpenCV is slow to load.

    bag, reading, most_s = job
    try:
        with opened(bag, reading) as recording:
            for error in recording.misfits.values():
                raise error
            rig = recording.given_rig
            keys = measurable(rig)
            evidence = motion_evidence(recording, most_s)
            leads_ns = stamp_leads_ns(rig, recording.clock.as_received())
    except (DataError, UsageError) as error:
        return error
    return Motion(
        most_s,
        {keys[name]: _from_json(_as_json(own)) for name, own in evidence.items()},
        {
            key: round(leads_ns[name] / 1e6 + rig.streams[name].latency_ms, 1)
            for name, key in keys.items()
            if name in leads_ns
        },
    )


def _member(recording: Recording, reading: Options) -> Member:
    """Describe a recording for pooling: its session, its time, and its stored evidence.

    Raise a `DataError` if it is still being recorded.
    """
    bag = recording.bag
    record = bag.record
    if record and not record.checksums:
        raise DataError(
            f"The recording of {bag} has not ended", "Stop it, or run `rigsync recover`."
        )
    rig = recording.given_rig
    inputs = _inputs(rig)
    entries = bag.entries
    kept = [e for e in entries if e["kind"] == "motion" and e.get("inputs") == inputs]
    if record and record.start_ns is not None and record.stop_ns is not None:
        start_ns, seconds = record.start_ns, round((record.stop_ns - record.start_ns) / 1e9, 2)
    elif kept:  # It takes a pass over a foreign bag to find these.
        start_ns, seconds = kept[-1]["bag"]
    else:
        start_ns, seconds = _span(recording)
    return Member(
        reading=reading,
        rig=rig,
        session=digest(_session_of(bag, start_ns), recording.rig_file.text, measurable(rig)),
        is_foreign=bag.is_foreign,
        start_ns=start_ns,
        seconds=seconds,
        inputs=inputs,
        kept={entry["most_s"]: _motion_in(entry) for entry in kept},
        result=next((entry for entry in reversed(entries) if entry["kind"] == "latency"), None),
        checksums=None if record else bag.checksums,
    )


def _session_of(bag: Bag, start_ns: int) -> str | int:
    """Return what the episodes of one recording session share.

    That is a dataset's path, the session's folder for a bag that rigsync recorded, or else the
    number of the UTC day of `start_ns`.
    """
    if is_of_dataset(bag.path):  # It holds no dates, and two of one robot may be from two labs.
        return str(dataset_of(bag.path).path.resolve())
    if bag.record and not bag.is_foreign:
        return str(bag.record.folder.parent)
    return start_ns // _DAY_NS


def _inputs(rig: Rig) -> str:
    """Digest the code's revisions and those keys of a rig that bear on an episode's evidence."""
    places = [rig.streams[name] for name in moving_streams(rig)]
    joints = [
        [s.topics, s.stamps, s.fields, s.field, s.continuous, s.latency_ns - places[0].latency_ns]
        for s in places
    ]
    sensors = sorted([key, rig.streams[name].encoding] for name, key in measurable(rig).items())
    return digest(METHOD, revisions.READING, joints, sensors)


def _span(recording: Recording) -> tuple[int, float]:
    """Return the first stamp in ns and the length in seconds of the fullest stream of joints.

    No latency has a bearing on these. A rig without joints or the like uses its fullest stream.
    Raise an error if a stream does not fit the rig file, or none of these has a usable sample.
    """
    for error in recording.misfits.values():
        raise error
    names = moving_streams(recording.rig) or list(recording.rig.streams)
    if recording.bag.holds_latest_frames:  # Its cameras' series would take decoding them.
        recording = recording.without(recording.rig.streams.keys() - set(names))
    stamps_ns = [recording.series[name].stamps_ns for name in names if name in recording.series]
    if not stamps_ns:
        raise RejectedError(f"The stream '{names[0]}' has no usable sample", "Leave the bag out.")
    first_ns, last_ns = max(stamps_ns, key=len)[[0, -1]].tolist()
    return first_ns, round((last_ns - first_ns) / 1e9, 2)


def _motion_in(entry: Entry) -> Motion:
    """Read an episode's evidence back from its sidecar entry."""
    evidence = {key: _from_json(own) for key, own in entry["evidence"].items()}
    return Motion(entry["most_s"], evidence, entry["leads_ms"])


def _as_json(evidence: Evidence) -> dict[str, Any]:
    """Return one episode's evidence in the rounded form in which a sidecar stores it.

    Evidence that gives no estimate keeps only the reason, and numbers that are not finite are left
    out.
    """
    if evidence.doubt:
        return {"doubt": evidence.doubt.name}
    numbers = {key: value for key, value in asdict(evidence).items() if isinstance(value, float)}
    rounded = {
        key: round(float(value), 3) for key, value in numbers.items() if math.isfinite(value)
    }
    return rounded | {
        "parts": evidence.parts,
        "costs": [round(float(c), 2) for c in evidence.costs],
    }


def _from_json(content: dict[str, Any]) -> Evidence:
    """Read one stream's evidence back from its stored form."""
    if "doubt" in content:
        return Evidence(doubt=Doubt[content["doubt"]])
    return replace(Evidence(**content), costs=tuple(content["costs"]))
