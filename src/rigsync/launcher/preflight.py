"""Whether a seat is fit to record, judged from a few seconds of its topics.

A stream whose device is away gets no further checks, and one with `required: false` only warns. The
disk's minutes leave out the dataset and extra topics. With `--json`, it prints `fit` and `checks`,
each with its `check`, `subject`, `result` (`pass`, `warn` or `fail`) and `message`.

Checks:
    device: Fails if it is missing, busy or forbidden, or if an arm's calibration file is missing or
        not the one that its servos hold. Warns if the driver does.
    stream: Fails if it is silent, is over 5% off `rate_hz`, has two publishers that send, or its
        last sample is unusable. Warns of a second publisher that sends nothing, and of a command
        that is sent on change and has not been heard.
    stamps: Fails if they repeat or run backward, or if the freshest is over 500 ms old or is ahead
        by over 5 ms plus the clock's tolerance. Warns if a stream other than a command has none.
    live: Fails if over half the samples arrive later than `max_wait_ms` after their stamps, and
        names a value that would do. Warns from 2% on, and of trajectories, which only offline steps
        use.
    router: Fails if the rig needs a Zenoh router and none answers.
    middleware: Warns if machines that were not named can be heard.
    calibration: Warns if a camera's latency is neither given nor measurable, or if a calibration is
        over 90 days old.
    camera_moved: Fails if a camera with `mount: fixed` has moved over 2 px, at a width of 640,
        since its reference image. Warns if it has none, or the images cannot tell.
    clock: Fails if a host's state is `no_master` or worse, or it does not report.
    program: Fails if the program file cannot be read. Warns if the seat would be flagged.
    disk: Fails if under 10 minutes of recording fit, and warns under 60.
"""

from __future__ import annotations

import datetime
import math
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from rigsync.bags.images.image import ImageDecoder
from rigsync.bags.messages.fields import header_stamp_ns, joint_names, read_values
from rigsync.devices.camera_moved import camera_moved, reference_path
from rigsync.devices.device import Probe
from rigsync.devices.servo.calibration import calibration_path
from rigsync.episodes.latencies import moving_streams, remedy_for
from rigsync.recorder.protocol import SeatProtocol
from rigsync.recorder.publishers import MIXED_TURNS
from rigsync.spec.camera import load_calibration
from rigsync.spec.clock import ClockReport
from rigsync.spec.diagnostics import DriverStatus
from rigsync.spec.errors import RigsyncError
from rigsync.spec.record import Guards
from rigsync.spec.rig_file import RigFile
from rigsync.spec.stream import Stream, absolute
from rigsync.spec.vocabulary import Kind, Mount, Stamps
from rigsync.sync.topics import RawMessage
from rigsync.timing.estimate import Doubt
from rigsync.timing.stalls import silence_limit_s

RATE_TOLERANCE = 0.05
EARLY_MS, LATE_MS = 5.0, 500.0  # How far a stamp may lie after and before its arrival.
DISK_FAIL_MIN, DISK_WARN_MIN = 10, 60
RECENT_DAYS = 90
IMAGE_STRIDE = 10
# The shares of a stream's samples that may come too late for the live steps. A busy host delays a
# few now and then, while a slow camera or link delays most.
LATE_WARN_SHARE, LATE_FAIL_SHARE = 0.02, 0.5
BACKLOG_S = 0.5  # What a new subscriber gets at first has waited for it to be found.

Result = Literal["pass", "warn", "fail"]
Judgement = tuple[Result, str]


class PreflightCheck(NamedTuple):
    check: str
    subject: str
    result: Result
    message: str


@dataclass
class HeardStream:
    """What arrived on one stream's topic, up to `until_ns`."""

    problem: str = ""
    hint: str = ""  # why another node's messages may never arrive
    publishers: int = 0
    size_bytes: int = 0
    until_ns: int = 0
    stamps_ns: list[int] = field(default_factory=list)  # the header's, or 0
    arrivals_ns: list[int] = field(default_factory=list)
    newest: Any = None
    images: list[Any] = field(default_factory=list)  # some of them, to be decoded
    turns: int = 0  # how often a message came from another publisher than the one before
    last_raw: RawMessage | None = None

    def add(self, stream: Stream, message: Any, raw: RawMessage) -> None:
        """Count one message, given both decoded and raw, and keep its times and some of the images.

        A message that names joints, but none of the stream's, adds only to the size and the changes
        of publisher, and sets `problem`.
        """
        self.size_bytes += len(raw.data)
        self.turns += bool(self.last_raw and raw.is_from_another_than(self.last_raw))
        self.last_raw = raw
        # On a shared topic, another node's joints say nothing of this stream.
        if (names := joint_names(message)) and stream.joints and not {*names} & {*stream.joints}:
            self.problem = f"{stream.topic} has the joints {', '.join(names)}. Correct 'joints'."
            return
        self.stamps_ns.append(int(header_stamp_ns(message)))
        self.arrivals_ns.append(raw.receive_ns)
        self.newest = message
        if stream.is_image and len(self.stamps_ns) % IMAGE_STRIDE == 0:
            self.images = [*self.images[-IMAGE_STRIDE:], message]

    @property
    def span_s(self) -> float:
        """Return the seconds from the first message heard to the last, or 0 for none."""
        return (self.arrivals_ns[-1] - self.arrivals_ns[0]) / 1e9 if self.arrivals_ns else 0.0


@dataclass
class Survey:
    """All that was learnt of a seat. Only this host's devices are probed, and only when idle."""

    streams: dict[str, HeardStream] = field(default_factory=lambda: defaultdict(HeardStream))
    probes: Mapping[str, Probe | RigsyncError] = field(default_factory=dict)
    drivers: dict[str, DriverStatus] = field(default_factory=dict)  # the last, by stream
    clocks: dict[str, ClockReport] = field(default_factory=dict)
    guards: Guards | None = None
    router: str | RigsyncError = ""  # where Zenoh's router answered, or why it did not

    def is_away(self, name: str) -> bool:
        """Tell whether a stream's driver or probe has reported its device as failing."""
        status = self.drivers.get(name)
        return bool(status and status.device_error) or isinstance(
            self.probes.get(name), RigsyncError
        )


def judge(rig_file: RigFile, survey: Survey, data: Path) -> list[PreflightCheck]:
    """Turn what was heard of a rig into preflight's checks, each a pass, a warning or a failure.

    `data` is the folder whose free space is checked. A failure of a stream that is not required is
    only a warning, and a silent policy is not checked. If no Zenoh router answered, that is the
    only result.
    """
    rig, checks = rig_file.rig, []
    if isinstance(survey.router, RigsyncError):
        return [PreflightCheck("router", "Zenoh", "fail", str(survey.router))]
    if survey.router:
        checks.append(PreflightCheck("router", "Zenoh", "pass", f"It answers at {survey.router}"))
    if guards := survey.guards:
        checks.append(PreflightCheck("middleware", guards.middleware, *_middleware(guards)))
    shared = set(map(absolute, rig.recording.shared_topics))
    for name, stream in rig.streams.items():
        heard = survey.streams[name]
        verdicts = {
            "device": _device(name, survey) if stream.driver else iter(()),
            "stream": _stream(stream, heard, absolute(stream.topic) in shared),
            "stamps": _stamps(stream, heard, rig.clock.tolerance_ms),
            "live": _live(stream, heard, rig.max_wait_ms),
            "calibration": _calibration(rig_file, name, survey),
            "camera_moved": _moved(rig_file, name, heard),
        }
        if heard.newest is None and any(name == s.policy for s in rig.handovers.values()):
            continue  # Demonstrations need no policy.
        for check, outcomes in verdicts.items():
            for result, message in _until_error(outcomes):
                result = "warn" if result == "fail" and not stream.required else result
                checks.append(PreflightCheck(check, name, result, message))
            if check == "device" and heard.newest is None and survey.is_away(name):
                break  # That its topic is silent too would only bury the cause.
    for host in rig.hosts or survey.clocks or ["this host"]:
        checks.append(PreflightCheck("clock", host, *_clock(survey.clocks.get(host))))
    checks += [
        PreflightCheck("program", rig.rig.id, *verdict)
        for verdict in _until_error(_program(rig_file))
    ]
    return [*checks, PreflightCheck("disk", str(data), *_disk(rig_file, survey, data))]


def _middleware(guards: Guards) -> Judgement:
    """Give a preflight verdict on the ROS middleware: a warning if unnamed hosts can be heard.

    The message also says how lost messages are counted.
    """
    losses = f"Losses are counted from {guards.loss_from.replace('_', ' ')}"
    if guards.named_hosts_only:
        return "pass", losses
    return "warn", f"{losses}. Other machines can be heard, so give each seat its own domain."


def _program(rig_file: RigFile) -> Iterator[Judgement]:
    """Yield preflight verdicts on whether the rig is set up as its program file says.

    Each mismatch is a warning. Nothing is yielded for a rig with no program file.
    """
    seat = SeatProtocol(rig_file)
    yield from (("warn", warning) for warning in seat.warnings())
    if seat.program and not seat.warnings():
        yield "pass", f"The seat is as version {seat.program.version} of {seat.program.id} says"


def _until_error(verdicts: Iterator[Judgement]) -> Iterator[Judgement]:
    """Pass verdicts on, and turn a rigsync error into a last, failing one."""
    try:
        yield from verdicts
    except RigsyncError as error:
        yield "fail", str(error)


def _device(name: str, survey: Survey) -> Iterator[Judgement]:
    """Yield preflight verdicts on whether a stream's driver reports and its device is connected.

    The device's own warnings follow a pass. If probing the device failed, raise that error.
    """
    probe, status = survey.probes.get(name, Probe()), survey.drivers.get(name)
    if isinstance(probe, RigsyncError):
        raise probe
    if status is None:
        yield "fail", "Its driver does not report. Look at the rig's output on its host."
    elif status.device_error or not status.connected:
        yield "fail", status.device_error or "It is not connected yet. Run this again."
    else:
        yield "pass", f"{probe.found or 'connected'}, with {status.stamp_source} stamps"
        yield from (("warn", note) for note in probe.warnings or [status.warnings] if note)


def _stream(stream: Stream, heard: HeardStream, is_shared: bool) -> Iterator[Judgement]:
    """Yield verdicts on whether a stream arrives, from one publisher, at its rate and with values.

    With `is_shared`, several publishers are allowed. An image that cannot be decoded raises its
    error.
    """
    if heard.publishers > 1 and not is_shared:
        cause = f"{heard.publishers} nodes publish {stream.topic}"
        if _has_one_sender(stream, heard):
            advice = "One that crashed stays listed for 20 s."
            if heard.last_raw and not (heard.last_raw.sequence or heard.last_raw.publisher):
                advice += " With this middleware, any other keeps episodes from starting."
            yield "warn", f"{cause}, but only one sends. {advice}"
        else:
            yield "fail", f"{cause}. Give each rig its own ROS_DOMAIN_ID, or use 'shared_topics'."
    if heard.newest is None:
        if stream.on_change and heard.publishers:
            yield "warn", f"No command on {stream.topic} yet. Move the leader."
        else:
            verb = "arrives on" if heard.publishers else "publishes"
            silence = f"Nothing {verb} {stream.topic}{heard.hint}. Check its source."
            yield "fail", heard.problem or silence
        return
    if stream.is_image:
        for image in *heard.images, heard.newest:
            ImageDecoder(stream).decode(image)
    elif stream.kind is not Kind.COMMAND and (unknown := _without_value(stream, heard.newest)):
        yield "fail", f"{stream.topic} gives no value for {unknown}. Check 'joints' and 'field'."
    silent_s = (heard.until_ns - heard.arrivals_ns[-1]) / 1e9
    if stream.rate_hz is None:
        yield "pass", f"{len(heard.arrivals_ns)} messages; it declares no rate"
    elif silent_s > silence_limit_s(stream.rate_hz):
        yield "fail", f"It fell silent {silent_s:.1f} s ago. Check its source."
    elif len(heard.arrivals_ns) < 2:
        yield "warn", "One message is too few to measure a rate."
    else:
        # Arrivals bunch on a busy host, so stamps are the better measure where they can be used.
        span_s = (heard.stamps_ns[-1] - heard.stamps_ns[0]) / 1e9
        if span_s <= 0 or not all(heard.stamps_ns) or stream.stamps is Stamps.RECEIVED:
            span_s = max(heard.span_s, 1e-9)
        found_hz = (len(heard.arrivals_ns) - 1) / span_s
        if abs(found_hz / stream.rate_hz - 1) <= RATE_TOLERANCE:
            yield "pass", f"{found_hz:.1f} Hz"
        else:
            remedy = "Check its settings, its cable and the host's load, or correct 'rate_hz'."
            yield "fail", f"It runs at {found_hz:.1f} Hz, not {stream.rate_hz:g}. {remedy}"


def _has_one_sender(stream: Stream, heard: HeardStream) -> bool:
    """Tell whether only one of a topic's publishers seems to be sending.

    It goes by how often the publisher changed or, where messages do not tell that, by whether the
    rate is no more than the declared one. If nothing was heard, it is true only of a stream with a
    rigsync driver.
    """
    if heard.last_raw is None:
        return stream.driver is not None  # Nothing but its own driver reaches that topic.
    if heard.last_raw.sequence or heard.last_raw.publisher:
        return heard.turns < MIXED_TURNS
    # Of messages that do not name their publisher, a second one shows only in the rate.
    most = (stream.rate_hz or 0) * (1 + RATE_TOLERANCE) * heard.span_s
    return 0 < len(heard.arrivals_ns) - 1 <= most


def _live(stream: Stream, heard: HeardStream, max_wait_ms: float) -> Iterator[Judgement]:
    """Yield verdicts on whether a stream's samples arrive within `max_wait_ms` of their stamps.

    Later ones would be missing from the live steps, though the offline ones have them. There is a
    warning too for points that lie in the future. Lateness is not judged if the stream is sent on
    change, has no usable stamps, or was heard only briefly.
    """
    if heard.newest is None:
        return
    if not stream.is_image and any(r.delay_ns for r in read_values(stream, heard.newest)):
        yield "warn", "Its points lie in the future, so only offline steps have them."
    is_stamped = all(heard.stamps_ns) and stream.stamps is not Stamps.RECEIVED
    if stream.on_change or not is_stamped or heard.span_s <= BACKLOG_S:
        return
    arrivals_ns = np.array(heard.arrivals_ns)
    ages_ms = (arrivals_ns - heard.stamps_ns)[arrivals_ns - arrivals_ns[0] > BACKLOG_S * 1e9] / 1e6
    if stream.stamps is Stamps.TRANSLATE:
        ages_ms -= ages_ms.min()
    elif ages_ms.min() > LATE_MS:
        return  # Its clock is wrong, which `_stamps` says.
    late_share, worst_ms = np.mean(ages_ms > max_wait_ms), np.percentile(ages_ms, 99)
    if late_share <= LATE_WARN_SHARE:
        yield "pass", f"Its samples arrive within {max(worst_ms, 0):.0f} ms of their stamps"
        return
    cause = (
        f"{late_share:.0%} of its samples arrive too late for the live steps, up to "
        f"{worst_ms:.0f} ms after their stamps"
    )
    remedy = f"Raise 'max_wait_ms' from {max_wait_ms:g} to {10 * math.ceil(worst_ms / 10) + 10}."
    yield "fail" if late_share > LATE_FAIL_SHARE else "warn", f"{cause}. {remedy}"


def _without_value(stream: Stream, message: Any) -> str:
    """Name the stream's fields for which a message has no finite value, joined by commas, or ''."""
    known = {
        stream.fields[column]
        for reading in read_values(stream, message)
        for column, value in zip(reading.columns, reading.values, strict=True)
        if np.isfinite(value)
    }
    return ", ".join(name for name in stream.fields if name not in known)


def _stamps(stream: Stream, heard: HeardStream, tolerance_ms: float) -> Iterator[Judgement]:
    """Yield a verdict on whether a stream's stamps rise, and lie on this host's clock.

    `tolerance_ms` is how far the hosts' clocks may differ. Nothing is yielded if the stream was not
    heard, is sent on change, or is timed by its arrival.
    """
    # A latched command may be hours old.
    if not heard.stamps_ns or stream.on_change or stream.stamps is Stamps.RECEIVED:
        return
    stamps_ns = np.array(heard.stamps_ns)
    if not stamps_ns.all():
        result: Result = "pass" if stream.kind is Kind.COMMAND else "warn"
        yield result, "It has no stamps, so the time of publishing is used."
    elif faults := int(np.sum(np.diff(stamps_ns) <= 0)):
        yield "fail", f"{faults} stamps repeat or run backward. Check its driver and its clock."
    elif stream.stamps is Stamps.TRANSLATE:
        yield "pass", "rising, on a clock of its own"
    else:
        age_ms = float(np.min(heard.arrivals_ns - stamps_ns)) / 1e6
        if -EARLY_MS - tolerance_ms <= age_ms <= LATE_MS:
            yield "pass", f"rising, and {age_ms:.1f} ms old on arrival at best"
        else:
            cause = f"Stamps are {abs(age_ms):.0f} ms {'behind' if age_ms > 0 else 'ahead of'}"
            yield "fail", f"{cause} this host. Synchronise the clocks, or set 'stamps: translate'."


def _calibration(rig_file: RigFile, name: str, survey: Survey) -> Iterator[Judgement]:
    """Yield verdicts on whether a stream's latency, lens and servo calibrations are recent.

    One that is over `RECENT_DAYS` old is a warning, as is a camera's latency that can be neither
    looked up nor measured. What a stream does not have gives no verdict.
    """
    stream = rig_file.rig.streams[name]
    if stream.calibration and stream.calibration.date:
        yield _recent("The latency", stream.calibration.date, "Run `rigsync calibrate --write`.")
    elif stream.kind is Kind.CAMERA and stream.has_latency:
        yield "pass", f"Its latency is given as {stream.latency_ms:g} ms"
    elif stream.kind is Kind.CAMERA and moving_streams(rig_file.rig):
        yield "pass", "The rig measures its latency from the first episodes"
    elif stream.kind is Kind.CAMERA:
        yield "warn", f"Its latency is unknown. {remedy_for(Doubt.NO_JOINTS.value)}"
    if (lens := load_calibration(rig_file, name)) and lens.scan:
        yield _recent("The board scan", lens.scan.date, "Run `rigsync board scan`.")
    # An arm's driver connects only if the servos hold the calibration that the rig file names.
    status = survey.drivers.get(name)
    if status and status.connected and status.calibration:
        path = calibration_path(status.calibration)
        if path.is_file():
            date = datetime.date.fromtimestamp(path.stat().st_mtime)
            yield _recent(f"The calibration {path.stem}", date, "Repeat it.")


def _recent(what: str, date: datetime.date, remedy: str) -> Judgement:
    """Give a preflight verdict on a date: a warning with `remedy` if over `RECENT_DAYS` ago."""
    days = (datetime.date.today() - date).days
    if days > RECENT_DAYS:
        return "warn", f"{what} is {days} days old. {remedy}"
    return "pass", f"{what} is of {date}"


def _moved(rig_file: RigFile, name: str, heard: HeardStream) -> Iterator[Judgement]:
    """Yield a verdict on whether a fixed camera has moved since its reference image was taken.

    It is a warning if there is no reference, or the images cannot tell. Other streams, and a camera
    that was not heard, give none.
    """
    stream = rig_file.rig.streams[name]
    if stream.kind is not Kind.CAMERA or stream.mount is not Mount.FIXED or heard.newest is None:
        return
    if (reference := reference_path(rig_file, name)) is None:
        yield "warn", "It has no reference image. Take one with `rigsync board scan`."
        return
    image = ImageDecoder(stream).decode(heard.newest).frame.to_ndarray(format="rgb24")
    movement = camera_moved(reference, image)
    if movement.moved:
        yield "fail", f"It has {movement.message}. Put it back, or run `rigsync board scan`."
    elif movement.moved is None:
        yield "warn", f"Cannot tell: {movement.message}."
    else:
        yield "pass", movement.message


def _clock(report: ClockReport | None) -> Judgement:
    """Give a preflight verdict on a host's clock, which fails unless it is reported sound."""
    if report is None:
        return "fail", "Its clock node does not report. Start that host's part of the rig."
    return "pass" if report.state.is_sound else "fail", f"{report.state}: {report.message}"


def _disk(rig_file: RigFile, survey: Survey, data: Path) -> Judgement:
    """Give a preflight verdict on how many minutes of recording fit on the disk of `data`.

    It fails under `DISK_FAIL_MIN`, and warns under `DISK_WARN_MIN` or if no stream was heard.
    """
    free_bytes = shutil.disk_usage(next(p for p in (data, *data.parents) if p.exists())).free
    topics = {absolute(s.topic): survey.streams[n] for n, s in rig_file.rig.streams.items()}
    bytes_per_s = sum(heard.size_bytes / max(heard.span_s, 1.0) for heard in topics.values())
    if not bytes_per_s:
        return "warn", f"{free_bytes / 1e9:.1f} GB free, but no stream to measure that in minutes."
    minutes = free_bytes / bytes_per_s / 60
    text = f"{minutes:.0f} minutes left: {free_bytes / 1e9:.1f} GB at {bytes_per_s / 1e6:.2f} MB/s"
    if minutes >= DISK_WARN_MIN:
        return "pass", text
    return "fail" if minutes < DISK_FAIL_MIN else "warn", f"{text}. Free some space."
