"""The rig: its streams, and how they are aligned and recorded."""

from __future__ import annotations

import datetime
import re
from ipaddress import IPv4Address
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, NonNegativeInt, field_validator, model_validator

from rigsync.spec.checks import Task, Thresholds, find_task
from rigsync.spec.clock import ClockSettings, ClockSource
from rigsync.spec.console import ConsoleSettings
from rigsync.spec.kinds import PRESETS, Preset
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
POSE_FIELDS = tuple(each.name for each in PRESETS["pose"].dimensions)
STATE_FEATURE = "observation.state"
STATE_KINDS = (Kind.JOINTS, Kind.GRIPPER, Kind.POSE)
_POSITION_SPACES = (Space.JOINT_POSITION, Space.GRIPPER, Space.POSE)
_JOINT_SPACES = (Space.JOINT_POSITION, Space.JOINT_VELOCITY, Space.JOINT_EFFORT)
# Names that the dataset formats use themselves, or that LeRobot takes for pictures or actions.
_TAKEN_FEATURES = (
    r"action.*|(sync|rollout)(\..*)?|.*image.*|observation(\.(\w+_)?depth)?|language_instruction"
    r"|(frame_|episode_|task_)?index|task|timestamp|reward|discount|is_(first|last|terminal)"
)
MAX_COLUMNS = 1 << 16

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
    child_frame: str | None = None
    follows: str | None = None
    policy: str | None = None
    person: str | None = None
    feature: str | None = Field(default=None, pattern=r"^[A-Za-z]\w{0,63}(\.\w{1,64})?$")
    width: int | None = Field(default=None, ge=1, le=MAX_COLUMNS)
    window: int = Field(default=1, ge=1, le=MAX_COLUMNS)
    definitions: str | None = None
    undecided: str | None = None
    mm_per_unit: float | None = Field(default=None, gt=0, le=1e6)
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

    @model_validator(mode="before")
    @classmethod
    def _settled(cls, data: Any) -> Any:
        """A draft's open question stops the file from being used, and text is never awaited."""
        if isinstance(data, dict) and data.get("undecided"):
            raise problem("undecided", str(data["undecided"]), "Then remove this line.")
        is_text = isinstance(data, dict) and str(data.get("kind")).lower() == Kind.TEXT
        return data | {"required": False} if is_text else data

    @model_validator(mode="after")
    def _check_keys_fit_the_kind(self) -> Stream:
        is_vector, is_pose = self.kind is Kind.VECTOR, self.preset is PRESETS["pose"]
        for key, fits, what in (
            ("child_frame", is_pose, "a pose"),
            ("follows", self.kind is Kind.COMMAND, "a command"),
            ("policy", self.space is Space.JOINT_POSITION, "a joint_position command"),
            ("person", bool(self.policy), "a command with a 'policy'"),
            ("feature", not (self.is_picture or self.space), "a state, a vector or text"),
            ("width", is_vector, "'kind: vector'"),
            ("window", self.is_vector, "a vector, such as a wrench,"),
            ("mm_per_unit", self.kind is Kind.DEPTH, "depth"),
        ):
            if not fits and getattr(self, key) != Stream.model_fields[key].default:
                raise problem(key, f"only {what} has '{key}'", "Remove it or change 'kind'.")
        if self.child_frame and self.frame == UNKNOWN:
            raise problem("child_frame", "it is in no 'frame'", "Add one, such as 'frame: base'.")
        if (self.window > 1 or self.kind is Kind.TEXT) and self.rule not in (None, Rule.HOLD):
            raise problem("rule", "a window or text is always held", "Remove 'rule'.")
        if self.window > 1 and not self.rate_hz:
            raise problem("window", "a window needs the stream's rate", "Add 'rate_hz'.")
        if self.window * len(self.fields) > MAX_COLUMNS:
            raise problem("window", f"it has over {MAX_COLUMNS} numbers", "Make it shorter.")
        return self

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
    def is_vector(self) -> bool:
        """Whether it holds numbers that are neither the state nor a command."""
        return not (self.is_picture or self.kind in (*STATE_KINDS, Kind.COMMAND, Kind.TEXT))

    @property
    def preset(self) -> Preset | None:
        return PRESETS.get(self.space or self.kind)

    @property
    def on_change(self) -> bool:
        """Text, and a position command with no rate, hold until replaced and are never silent."""
        return self.kind is Kind.TEXT or (self.space in _POSITION_SPACES and self.rate_hz is None)

    @property
    def is_velocity(self) -> bool:
        """A zero of such a command holds until it is replaced: a dead-man switch sends no more."""
        return self.space in (Space.TWIST, Space.JOINT_VELOCITY)

    @property
    def topics(self) -> tuple[str, ...]:
        """A chain of frames has its fixed links on a topic of their own."""
        topic = absolute(self.topic)
        return (topic, f"{topic}_static") if self.child_frame else (topic,)

    @property
    def fields(self) -> tuple[str, ...]:
        """The dimensions of one sample; none for a picture."""
        if self.is_picture:
            return ()
        if preset := self.preset:
            return tuple(each.name for each in preset.dimensions)
        if self.kind is Kind.VECTOR and not self.joints:
            numbered = tuple(map(str, range(self.width or 0)))
            return numbered or self.names or self.field or ("value",)
        return self.joints or ("text" if self.kind is Kind.TEXT else "position",)

    @property
    def field_units(self) -> tuple[str, ...]:
        """One unit for each of `fields`. A joint may be in radians or metres, so it has none."""
        usual = tuple(each.unit for each in self.preset.dimensions) if self.preset else (UNKNOWN,)
        units = self.units or usual
        return units * len(self.fields) if len(units) == 1 else units

    @property
    def camera_settings(self) -> dict[str, str]:
        """What a kit can prescribe. A device's address is left out: it may hold a password."""
        options = self.driver.model_dump(exclude={"device", "source"}) if self.driver else {}
        settings = options | {"rate_hz": self.rate_hz, "mount": self.mount}
        return {k: str(v) for k, v in settings.items() if v is not None and self.is_picture}

    @property
    def has_latency(self) -> bool:
        """One that is not given is unknown, and counts as zero only until it is measured."""
        return "latency_ms" in self.model_fields_set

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
    only_corrections: bool = False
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
        usable = list(self.executed.of_kind(Kind.COMMAND, *STATE_KINDS))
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
    def _check_features(self) -> Rig:
        states = list(self.of_kind(*STATE_KINDS))
        for name, stream in self.streams.items():
            if stream.follows not in (None, *states):
                cause, remedy = f"no state '{stream.follows}'", suggest(str(stream.follows), states)
                raise problem(("streams", name, "follows"), cause, remedy)
        for key, names in self.features.items():
            is_shared = len(names) > 1 and any(self.streams[n].kind is Kind.TEXT for n in names)
            if is_shared or re.fullmatch(_TAKEN_FEATURES, key):
                cause = f"the feature name '{key}' is taken"
                raise problem(("streams", names[-1]), cause, "Give it another 'feature'.")
        return self

    @model_validator(mode="after")
    def _check_handovers(self) -> Rig:
        plain = [n for n, s in self.of_kind(Kind.COMMAND).items() if not s.policy]
        for name, stream in self.handovers.items():
            for key, source in ("policy", stream.policy), ("person", stream.person):
                at, own = ("streams", name, key), self.streams.get(source or name)
                if source and not (own and source in plain):
                    raise problem(at, f"no command '{source}'", suggest(source, plain))
                if own and (own.joints, own.field_units) != (stream.joints, stream.field_units):
                    raise problem(at, f"'{source}' has other joints or units", "Give it the same.")
                plain = [each for each in plain if each != source]
            # Demonstrations are recorded with no policy running.
            policy = str(stream.policy)
            self.streams[policy] = self.streams[policy].model_copy(update={"required": False})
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
    def handovers(self) -> dict[str, Stream]:
        """The commands that pass on either a policy's or a person's."""
        return {name: stream for name, stream in self.streams.items() if stream.policy}

    @property
    def executed(self) -> Rig:
        """Without the commands that are only offered to a handover. Steps are made of the rest."""
        offered = {name for s in self.handovers.values() for name in (s.policy, s.person)}
        streams = {name: stream for name, stream in self.streams.items() if name not in offered}
        return self.model_copy(update={"streams": streams}) if offered else self

    @property
    def features(self) -> dict[str, list[str]]:
        """The streams of each feature, in file order, but for pictures and the action."""
        found: dict[str, list[str]] = {}
        for name, stream in self.streams.items():
            if not (stream.is_picture or stream.space):
                usual = "state" if stream.kind in STATE_KINDS else stream.kind.value
                key = stream.feature or (name if stream.kind in (Kind.VECTOR, Kind.TEXT) else usual)
                # Policies take every `observation.` key as an input, and none can take text.
                is_whole = "." in key or stream.kind is Kind.TEXT
                found.setdefault(key if is_whole else f"observation.{key}", []).append(name)
        return dict(sorted(found.items(), key=lambda item: item[0] != STATE_FEATURE))

    @property
    def action_streams(self) -> tuple[str, ...]:
        chosen = self.action.streams
        return tuple(self.executed.of_kind(Kind.COMMAND)) if chosen is None else chosen

    def thresholds(self, task_id: str, instruction: str) -> Thresholds:
        """The rig's `checks`, with those of the task that has this id or else this wording."""
        task = self.tasks.get(find_task(self.tasks, task_id, instruction) or "")
        own = task.checks.model_dump(exclude_unset=True) if task else {}
        return self.checks.model_copy(update=own)

    def states_for(self, name: str, column: int) -> list[tuple[str, int]]:
        """Each stream and column that may measure what a column of the stream `name` commands.

        There are several where arms share their joints' names and `follows` does not pick one.
        """
        stream = self.streams[name]
        if stream.kind is not Kind.COMMAND:
            return [(name, column)]
        field, found = stream.fields[column], []
        for other, state in self.of_kind(*STATE_KINDS).items():
            if stream.follows in (None, other) and state.field not in (("velocity",), ("effort",)):
                is_named = bool(stream.joints or stream.preset) and state.preset is stream.preset
                if is_named and field in state.fields:
                    found.append((other, state.fields.index(field)))
                elif stream.follows and len(state.fields) == len(stream.fields):
                    found.append((other, column))
        return found

    def column_names(self, name: str) -> tuple[str, ...]:
        """The stream's columns in a dataset. A window's are oldest first, and end with [0]."""
        names, window = self.dimension_names(name), self.streams[name].window
        return (
            tuple(f"{n}[{age}]" for age in range(1 - window, 1) for n in names)
            if window > 1
            else names
        )

    def dimension_names(self, name: str) -> tuple[str, ...]:
        """What datasets call the dimensions of one stream."""
        stream = self.streams[name]
        return stream.names or tuple(f"{name}.{field}" for field in stream.fields)
