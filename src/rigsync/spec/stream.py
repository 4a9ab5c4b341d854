"""One stream of a rig file: its topic, what it means, and how it is sampled."""

from __future__ import annotations

import datetime
from typing import Annotated, Any

from pydantic import ConfigDict, Field, NonNegativeInt, field_validator, model_validator

from rigsync.spec.kinds import PRESETS, Preset
from rigsync.spec.model import FieldPath, Model, Several, Topic, problem, suggest
from rigsync.spec.vocabulary import (
    UNKNOWN,
    Kind,
    Mount,
    Points,
    Rule,
    Space,
    Stamps,
)

POSE_FIELDS = tuple(dimension.name for dimension in PRESETS["pose"].dimensions)
STATE_KINDS = (Kind.JOINTS, Kind.GRIPPER, Kind.POSE)
_POSITION_SPACES = (Space.JOINT_POSITION, Space.GRIPPER, Space.POSE)
_JOINT_SPACES = (Space.JOINT_POSITION, Space.JOINT_VELOCITY, Space.JOINT_EFFORT)
MAX_COLUMNS = 1 << 16

Pixels = Annotated[int, Field(ge=2, le=8192)]
Milliseconds = Annotated[float, Field(ge=-60_000, le=60_000)]


def absolute(topic: str) -> str:
    """Return a topic with one leading slash, which bags and rig files may leave out."""
    return "/" + topic.lstrip("/")


class Driver(Model):
    """Which device module publishes a stream. That module checks the other keys.

    Attributes:
        type: The driver. Without one, something else publishes the topic.
    """

    model_config = ConfigDict(extra="allow")
    type: str


class Calibration(Model):
    """Where a stream's calibration came from.

    Attributes:
        id: The calibration's name, which no other seat should share.
        date, method, uncertainty_ms: When and how the latency was measured, and the half-width of
            its 95% interval. `rigsync calibrate --write` sets them.
    """

    id: str = UNKNOWN
    date: datetime.date | None = None
    method: str = UNKNOWN
    uncertainty_ms: float | None = Field(default=None, ge=0)


class Stream(Model):
    """One topic, what it means, and how it is sampled.

    Attributes:
        topic: Its message type comes from the bag or the graph. Several streams may share a topic.
        kind: What it measures. `wrench`, `imu` and `odometry` are presets of `vector`.
        rate_hz: The lead needs it. A position command without it is sent on change.
        joints: Picked by name, in this order. For a message without names, name every value.
        continuous: Joints that wrap round, and are interpolated the short way.
        space: What a command's numbers mean.
        names: What datasets call the dimensions; by default, `<stream>.<field>`.
        units: One for all dimensions, or one each. Values are not converted. Poses, twists and
            presets are in SI by default.
        frame: The coordinate frame. It is only a label, unless there is a `child_frame`.
        child_frame: Take this frame's pose in `frame` from `/tf`, through `/tf_static` too.
        follows: For a command, the state stream that it moves. By default that is found by name and
            motion.
        policy, person: For a handover, the two commands that it chooses between.
        feature: The feature that a state, vector or text joins. A plain word gets `observation.`
            before it, except for text.
        width: How many numbers a `vector` has, unless `names` or `field` show it.
        window: For a vector, how many samples each step takes, oldest first, ending with the last
            at or before the step. That keeps a short contact of a fast sensor.
        definitions: A `.msg` file, or a folder of them, for a type that the bag does not define.
        undecided: A question that a draft could not settle. Set the keys that it names, and remove
            it.
        mm_per_unit: The scale of depth. By default, whole numbers are millimetres and floats are
            metres.
        mount: Where a camera is.
        field: The paths of the numbers in a message, such as `velocity` or `fingers[0].width`. A
            path may also end at a standard message.
        points: For a `JointTrajectory` of several points, `next` takes the point being approached,
            and `due` takes each from its `time_from_start`.
        stamps: `received` ignores the header. `translate` moves stamps from another clock by their
            quickest deliveries, so the least transport delay joins the latency. Offsets of 37 s or
            of a time zone are removed exactly.
        encoding: Overrides the message's own, as `bgr8` does for an `8UC3` image, or `s16le` for
            `AudioData`. As in image_transport, `compressed rgb8` means that red and blue are
            exchanged, and `bgr8` here says that they are not.
        crop: `[left, top, width, height]` of the image, in datasets and for policies.
        size: `[width, height]`, to which the image is resized after the crop.
        rule: How it is sampled at a step. The default follows from its kind.
        tolerance_ms: How far the rule may reach. By default that is 0.75 period for `nearest`. For
            the others it is 8 periods, kept between 20 and 80 ms, and at least 3 periods. Without
            `rate_hz` the period is `1/fps`.
        latency_ms: How much later than the physical event the stamp is. If it is not given, it is
            measured for cameras and force sensors, and is 0 for the rest.
        required: A required stream's silence refuses a start, and its gaps reject or split an
            episode.
        camera_info: A camera's calibration file, in the YAML of ROS's `camera_calibration`,
            relative to the rig file. It describes images before `crop` and `size`. Drivers publish
            it if its model is `plumb_bob`.
        host: The host that runs its driver; by default, the first of `hosts`.
    """

    topic: Topic
    kind: Kind
    rate_hz: float | None = Field(default=None, ge=0.01, le=100_000)
    joints: Several[str] = ()
    continuous: Several[str] = ()
    space: Space | None = None
    names: Several[str] = ()
    units: Several[str] = ()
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
    field: Several[FieldPath] = ()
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

    @field_validator("driver", mode="before")
    @classmethod
    def _one_word_is_a_driver(cls, value: Any) -> Any:
        """Read a bare word as a driver of that type with no options."""
        return {"type": value} if isinstance(value, str) else value

    @model_validator(mode="before")
    @classmethod
    def _settled(cls, data: Any) -> Any:
        """Refuse a stream that still has a draft's `undecided` key, and make text optional."""
        if isinstance(data, dict) and data.get("undecided"):
            raise problem("undecided", str(data["undecided"]), "Then remove this line.")
        is_text = isinstance(data, dict) and str(data.get("kind")).lower() == Kind.TEXT
        return data | {"required": False} if is_text else data

    @model_validator(mode="after")
    def _check_keys_fit_the_kind(self) -> Stream:
        """Refuse any key that this kind of stream has no use for, or that lacks a key it needs."""
        is_vector, is_pose = self.kind is Kind.VECTOR, self.preset is PRESETS["pose"]
        for key, fits, what in (
            ("child_frame", is_pose, "a pose"),
            ("space", self.kind is Kind.COMMAND, "a command"),
            ("follows", self.kind is Kind.COMMAND, "a command"),
            ("policy", self.space is Space.JOINT_POSITION, "a joint_position command"),
            ("person", bool(self.policy), "a command with a 'policy'"),
            ("feature", not (self.is_image or self.space), "a state, a vector or text"),
            ("width", is_vector, "'kind: vector'"),
            ("window", self.is_vector, "a vector, such as a wrench,"),
            *((key, self.is_image, "an image") for key in ("crop", "size", "camera_info")),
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
        """Refuse a stream whose space, joints, rule, names and units do not fit together."""
        if self.kind is Kind.COMMAND and self.space is None:
            spaces = ", ".join(Space)
            raise problem((), "a command needs a 'space'", f"Add 'space:' with one of: {spaces}.")
        if (self.kind is Kind.JOINTS or self.space in _JOINT_SPACES) and not self.joints:
            raise problem((), "no joints are named", "Add 'joints: [first, second]', in order.")
        if self.joints and self.fields != self.joints:
            raise problem("joints", "this kind of stream has no joints", "Remove 'joints'.")
        if len(set(self.joints)) < len(self.joints):
            raise problem("joints", "a joint is named twice", "Name each joint once.")
        for joint in set(self.continuous) - set(self.joints):
            raise problem("continuous", f"no joint '{joint}'", suggest(joint, list(self.joints)))
        if self.is_image and self.rule is Rule.LINEAR:
            raise problem("rule", "images cannot be interpolated", "Use nearest or hold.")
        width = len(self.fields)
        for key, given, allowed in ("names", self.names, {0}), ("units", self.units, {0, 1}):
            if len(given) not in allowed | {width}:
                cause = f"{len(given)} {key} for {width} dimensions"
                raise problem(key, cause, f"Give one for each of: {', '.join(self.fields)}.")
        return self

    @property
    def is_image(self) -> bool:
        """Tell whether the stream is a colour or depth camera."""
        return self.kind in (Kind.CAMERA, Kind.DEPTH)

    @property
    def is_vector(self) -> bool:
        """Tell whether it holds numbers that are neither the state nor a command."""
        return not (self.is_image or self.kind in (*STATE_KINDS, Kind.COMMAND, Kind.TEXT))

    @property
    def preset(self) -> Preset | None:
        """Return the standard fields of its kind or space, or None if it has none."""
        return PRESETS.get(self.space or self.kind)

    @property
    def on_change(self) -> bool:
        """Tell whether its values hold until replaced, as text and positions with no rate do."""
        return self.kind is Kind.TEXT or (self.space in _POSITION_SPACES and self.rate_hz is None)

    @property
    def is_velocity(self) -> bool:
        """Tell whether it is a velocity command.

        A zero of such a command holds until it is replaced: a dead-man switch sends no more.
        """
        return self.space in (Space.TWIST, Space.JOINT_VELOCITY)

    @property
    def topics(self) -> tuple[str, ...]:
        """Return the topics that it is read from.

        A chain of frames has its fixed links on a topic of their own.
        """
        topic = absolute(self.topic)
        return (topic, f"{topic}_static") if self.child_frame else (topic,)

    @property
    def fields(self) -> tuple[str, ...]:
        """Return the names of the dimensions of one sample. An image has none."""
        if self.is_image:
            return ()
        if preset := self.preset:
            return tuple(dimension.name for dimension in preset.dimensions)
        if self.kind is Kind.VECTOR and not self.joints:
            numbered = tuple(map(str, range(self.width or 0)))
            return numbered or self.names or self.field or ("value",)
        return self.joints or ("text" if self.kind is Kind.TEXT else "position",)

    @property
    def field_units(self) -> tuple[str, ...]:
        """Return one unit for each dimension: as given, or else its kind's standard, or "unknown".

        A joint may be in radians or metres, so it has no standard unit.
        """
        usual = (
            tuple(dimension.unit for dimension in self.preset.dimensions)
            if self.preset
            else (UNKNOWN,)
        )
        units = self.units or usual
        return units * len(self.fields) if len(units) == 1 else units

    @property
    def camera_settings(self) -> dict[str, str]:
        """Return a camera's driver options, `rate_hz` and `mount` as text. Other streams give none.

        A program file can prescribe these for a kit. A device's address is left out: it may hold a
        password.
        """
        options = self.driver.model_dump(exclude={"device", "source"}) if self.driver else {}
        settings = options | {"rate_hz": self.rate_hz, "mount": self.mount}
        return {k: str(v) for k, v in settings.items() if v is not None and self.is_image}

    @property
    def has_latency(self) -> bool:
        """Tell whether the rig file gives its latency.

        One that is not given is unknown, and counts as zero only until it is measured.
        """
        return "latency_ms" in self.model_fields_set

    @property
    def latency_ns(self) -> int:
        """Return its latency in whole nanoseconds."""
        return round(self.latency_ms * 1e6)
