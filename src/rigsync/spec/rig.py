"""The rig: its streams, and how they are aligned and recorded."""

from __future__ import annotations

import datetime
from ipaddress import IPv4Address
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, NonNegativeInt, field_validator, model_validator

from rigsync.spec.checks import Task, Thresholds, find_task
from rigsync.spec.clock import ClockSettings, ClockSource
from rigsync.spec.console import ConsoleSettings
from rigsync.spec.model import FieldPath, Id, Model, StreamName, Topic, problem, suggest
from rigsync.spec.vocabulary import (
    UNKNOWN,
    DeltaFrame,
    Kind,
    Mount,
    OnGap,
    Points,
    Rotation,
    Rule,
    Space,
    Stamps,
)

RATE_MATCH = 0.01
POSE_FIELDS = ("x", "y", "z", "qx", "qy", "qz", "qw")
WRENCH_FIELDS = ("fx", "fy", "fz", "tx", "ty", "tz")
TWIST_FIELDS = ("vx", "vy", "vz", "wx", "wy", "wz")

_POSITION_SPACES = (Space.JOINT_POSITION, Space.GRIPPER, Space.POSE)
_JOINT_SPACES = (Space.JOINT_POSITION, Space.JOINT_VELOCITY, Space.JOINT_EFFORT)
# What the standard messages carry, by REP 103. A joint may be radians or metres, so it is unknown.
_FIXED_UNITS = {
    POSE_FIELDS: ("m",) * 3 + ("1",) * 4,
    WRENCH_FIELDS: ("N",) * 3 + ("N m",) * 3,
    TWIST_FIELDS: ("m/s",) * 3 + ("rad/s",) * 3,
}

Pixels = Annotated[int, Field(ge=2, le=8192)]
Milliseconds = Annotated[float, Field(ge=-60_000, le=60_000)]


def absolute(topic: str) -> str:
    """Bags and rig files may leave out a topic's leading slash."""
    return "/" + topic.lstrip("/")


class Driver(Model):
    """Which device module publishes a stream. That module checks the other keys."""

    model_config = ConfigDict(extra="allow")
    type: str


class Calibration(Model):
    """Where a stream's calibration came from."""

    id: str = UNKNOWN
    date: datetime.date | None = None
    method: str = UNKNOWN
    uncertainty_ms: float | None = Field(default=None, ge=0)


class Stream(Model):
    """One topic, what it means, and how it is sampled."""

    topic: Topic
    kind: Kind
    rate_hz: float | None = Field(default=None, ge=0.01, le=100_000)
    joints: tuple[str, ...] = ()
    continuous: tuple[str, ...] = ()
    space: Space | None = None
    names: tuple[str, ...] = ()
    units: tuple[str, ...] = ()
    frame: str = UNKNOWN
    mount: Mount = Mount.UNKNOWN
    field: tuple[FieldPath, ...] = ()
    points: Points | None = None
    stamps: Stamps = Stamps.HEADER
    encoding: str | None = None
    crop: tuple[NonNegativeInt, NonNegativeInt, Pixels, Pixels] | None = None
    size: tuple[Pixels, Pixels] | None = None
    rule: Rule | None = None
    tolerance_ms: float | None = Field(default=None, ge=0, le=3_600_000)
    latency_ms: Milliseconds = 0.0
    required: bool = True
    calibration: Calibration | None = None
    camera_info: str | None = None
    driver: Driver | None = None
    host: str | None = None

    @field_validator("joints", "continuous", "names", "units", "field", mode="before")
    @classmethod
    def _one_word_is_a_list(cls, value: Any) -> Any:
        return [word.strip() for word in value.split(",")] if isinstance(value, str) else value

    @field_validator("driver", mode="before")
    @classmethod
    def _one_word_is_a_driver(cls, value: Any) -> Any:
        return {"type": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check(self) -> Stream:
        if self.kind is Kind.COMMAND and self.space is None:
            spaces = ", ".join(Space)
            raise problem((), "a command needs a 'space'", f"Add 'space:' with one of: {spaces}.")
        if self.kind is not Kind.COMMAND and self.space is not None:
            raise problem("space", "only a command has a space", "Remove it or change 'kind'.")
        if (self.kind is Kind.JOINTS or self.space in _JOINT_SPACES) and not self.joints:
            raise problem((), "no joints are named", "Add 'joints: [first, second]', in order.")
        if self.joints and self.fields != self.joints:
            raise problem("joints", "this kind of stream has no joints", "Remove 'joints'.")
        if len(set(self.joints)) < len(self.joints):
            raise problem("joints", "a joint is named twice", "Name each joint once.")
        for joint in set(self.continuous) - set(self.joints):
            raise problem("continuous", f"no joint '{joint}'", suggest(joint, list(self.joints)))
        if self.is_picture and self.rule is Rule.LINEAR:
            raise problem("rule", "pictures cannot be interpolated", "Use nearest or hold.")
        if not self.is_picture and (self.crop or self.size):
            raise problem((), "only pictures have a crop or size", "Remove it.")
        if not self.is_picture and self.camera_info:
            raise problem("camera_info", "only pictures have a camera_info", "Remove it.")
        width = len(self.fields)
        for key, given, allowed in ("names", self.names, {0}), ("units", self.units, {0, 1}):
            if len(given) not in allowed | {width}:
                cause = f"{len(given)} {key} for {width} dimensions"
                raise problem(key, cause, f"Give one for each of: {', '.join(self.fields)}.")
        return self

    @property
    def is_picture(self) -> bool:
        return self.kind in (Kind.CAMERA, Kind.DEPTH)

    @property
    def on_change(self) -> bool:
        """A position command with no rate holds until replaced, and is never silent."""
        return self.space in _POSITION_SPACES and self.rate_hz is None

    @property
    def fields(self) -> tuple[str, ...]:
        """The dimensions of one sample; none for a picture."""
        if self.is_picture:
            return ()
        if self.kind is Kind.WRENCH:
            return WRENCH_FIELDS
        if self.kind is Kind.POSE or self.space is Space.POSE:
            return POSE_FIELDS
        if self.space is Space.TWIST:
            return TWIST_FIELDS
        return self.joints or ("position",)

    @property
    def field_units(self) -> tuple[str, ...]:
        """One unit for each of `fields`."""
        units = self.units or _FIXED_UNITS.get(self.fields, (UNKNOWN,))
        return units * len(self.fields) if len(units) == 1 else units

    @property
    def camera_settings(self) -> dict[str, str]:
        """What a kit can prescribe. A device's address is left out: it may hold a password."""
        options = self.driver.model_dump(exclude={"device", "source"}) if self.driver else {}
        settings = options | {"rate_hz": self.rate_hz, "mount": self.mount}
        return {k: str(v) for k, v in settings.items() if v is not None and self.is_picture}

    @property
    def latency_ns(self) -> int:
        return round(self.latency_ms * 1e6)


class Identity(Model):
    id: Id
    robot: str
    site: Id = UNKNOWN
    kit_serial: str = UNKNOWN
    protocol_version: str = UNKNOWN


class RecordingSettings(Model):
    pre_roll_s: float = Field(default=0.5, ge=0, le=10)
    post_roll_s: float = Field(default=0.3, ge=0, le=10)
    reserve_gb: float = Field(default=2, ge=0)
    extra_topics: tuple[Topic, ...] = ()
    shared_topics: tuple[Topic, ...] = ()


class Action(Model):
    """What the action is made of. A state among `streams` gives its value at the next step."""

    streams: tuple[str, ...] | None = None
    delta: bool = False
    absolute: tuple[str, ...] = ()
    rotation: Rotation = Rotation.QUATERNION
    frame: DeltaFrame = DeltaFrame.BASE


class Rig(Model):
    """The content of a rig file."""

    version: Literal[1] = Field(alias="schema")
    rig: Identity
    fps: int = Field(ge=1, le=1000)
    lead: str | None = None
    reference: str | None = None
    action_shift_ms: Milliseconds = 0.0
    action: Action = Action()
    trim_idle_s: float | None = Field(default=None, ge=0, le=3600)
    max_fill_steps: int = Field(default=2, ge=0)
    on_gap: OnGap = OnGap.REJECT
    max_wait_ms: float = Field(default=50.0, ge=0, le=10_000)
    recording: RecordingSettings = RecordingSettings()
    checks: Thresholds = Thresholds()
    tasks: dict[Id, Task] = {}
    program: str | None = None
    clock: ClockSettings = ClockSettings()
    console: ConsoleSettings = ConsoleSettings()
    hosts: dict[StreamName, IPv4Address] = {}
    streams: dict[StreamName, Stream] = Field(min_length=1)

    @field_validator("version", mode="before")
    @classmethod
    def _known_version(cls, value: Any) -> int:
        if str(value).strip() != "1":
            remedy = "This rigsync reads schema 1: correct the number, or upgrade rigsync."
            raise problem((), f"schema {value} is not known", remedy)
        return 1

    @model_validator(mode="after")
    def _check(self) -> Rig:
        cameras = [name for name, stream in self.streams.items() if stream.is_picture]
        if self.lead is not None:
            if self.lead not in cameras:
                raise problem("lead", f"'{self.lead}' is no camera", suggest(self.lead, cameras))
            rate_hz = self.streams[self.lead].rate_hz
            if rate_hz is None:
                raise problem(("streams", self.lead), "the lead has no rate", "Add 'rate_hz'.")
            if self.fps > rate_hz * (1 + RATE_MATCH):
                cause = f"fps {self.fps} is above the {rate_hz:g} Hz of the lead '{self.lead}'"
                raise problem("fps", cause, "Lower fps, or lead with a faster camera.")
        if self.reference is not None and self.reference not in self.streams:
            remedy = suggest(self.reference, list(self.streams))
            raise problem("reference", f"no stream '{self.reference}'", remedy)
        usable = list(self.of_kind(Kind.COMMAND, Kind.JOINTS, Kind.GRIPPER, Kind.POSE))
        for name in set(self.action_streams) - set(usable):
            raise problem("action", f"'{name}' is no command or state", suggest(name, usable))
        joints = [joint for name in self.action_streams for joint in self.streams[name].joints]
        for joint in set(self.action.absolute) - set(joints):
            raise problem("action", f"the action has no joint '{joint}'", suggest(joint, joints))
        dimensions = [each for name in self.streams for each in self.dimension_names(name)]
        sections = {("tasks", name, "checks"): task.checks for name, task in self.tasks.items()}
        for at, checks in [(("checks",), self.checks), *sections.items()]:
            for key in "limits", "max_speeds", "closed_at":
                for name in set(getattr(checks, key)) - set(dimensions):
                    raise problem((*at, key, name), f"no '{name}'", suggest(name, dimensions))
        if self.program and self.tasks:
            raise problem("tasks", "the program file has the tasks", "Move these there.")
        if not any(stream.required for stream in self.streams.values()):
            raise problem("streams", "no stream is required", "Make at least one required.")
        return self

    @model_validator(mode="after")
    def _check_hosts(self) -> Rig:
        for name, stream in self.streams.items():
            if stream.host is not None and stream.host not in self.hosts:
                remedy = f"List it under 'hosts'. {suggest(stream.host, list(self.hosts))}"
                raise problem(("streams", name, "host"), f"no host '{stream.host}'", remedy)
        addresses = list(self.hosts.values())
        for name, address in self.hosts.items():
            is_special = address.is_loopback or address.is_multicast or address.is_unspecified
            if is_special or addresses.count(address) > 1:
                remedy = "Give the address at which the other hosts reach it."
                raise problem(("hosts", name), f"{address} is not one host's own", remedy)
        if len(self.hosts) > 1 and self.clock.source is ClockSource.HOST:
            remedy = "Add 'clock: {source: ptp}' or 'clock: {source: chrony}'."
            raise problem("hosts", "several hosts need one clock", remedy)
        return self

    @property
    def main_host(self) -> str | None:
        """The host that records; None for a rig that lists no hosts."""
        return next(iter(self.hosts), None)

    def host_of(self, name: str) -> str | None:
        return self.streams[name].host or self.main_host

    def of_kind(self, *kinds: Kind) -> dict[str, Stream]:
        """The streams of these kinds, in file order."""
        return {name: stream for name, stream in self.streams.items() if stream.kind in kinds}

    @property
    def action_streams(self) -> tuple[str, ...]:
        chosen = self.action.streams
        return tuple(self.of_kind(Kind.COMMAND)) if chosen is None else chosen

    def thresholds(self, task_id: str, instruction: str) -> Thresholds:
        """The rig's `checks`, with those of the task that has this id or else this wording."""
        task = self.tasks.get(find_task(self.tasks, task_id, instruction) or "")
        own = task.checks.model_dump(exclude_unset=True) if task else {}
        return self.checks.model_copy(update=own)

    def state_for(self, name: str, joint: str | None) -> str | None:
        """The stream that measures a joint, or the pose, that the stream `name` commands.

        Where two arms share names, commands and states pair up in file order.
        """
        stream = self.streams[name]
        if stream.kind is not Kind.COMMAND:
            return name

        def has_it(other: Stream) -> bool:
            if joint is None:
                return other.fields == POSE_FIELDS
            return joint in other.joints and other.field not in (("velocity",), ("effort",))

        alike = [n for n, s in self.streams.items() if s.space is stream.space and has_it(s)]
        states = [n for n, s in self.streams.items() if s.space is None and has_it(s)]
        if len(states) == len(alike):
            return states[alike.index(name)]
        return states[0] if len(states) == 1 else None

    def dimension_names(self, name: str) -> tuple[str, ...]:
        """What datasets call the dimensions of one stream."""
        stream = self.streams[name]
        return stream.names or tuple(f"{name}.{field}" for field in stream.fields)
