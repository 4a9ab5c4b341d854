"""The rig: its streams, and how they are aligned and recorded."""

from __future__ import annotations

import re
from ipaddress import IPv4Address
from typing import Any

from pydantic import Field, model_validator

from rigsync.spec.checks import Task, Thresholds, find_task
from rigsync.spec.clock import ClockSettings, ClockSource
from rigsync.spec.console import ConsoleSettings
from rigsync.spec.model import FirstVersion, Id, Model, StreamName, Topic, problem, suggest
from rigsync.spec.stream import STATE_KINDS, Milliseconds, Stream
from rigsync.spec.vocabulary import (
    UNKNOWN,
    DeltaFrame,
    Faces,
    Kind,
    OnGap,
    Rotation,
)

RATE_MATCH = 0.01
STATE_FEATURE = "observation.state"
# Names that the dataset formats use themselves, or that LeRobot takes for images or actions.
TAKEN_FEATURES = (
    r"action.*|(sync|rollout)(\..*)?|.*image.*|observation(\.(\w+_)?depth)?|language_instruction"
    r"|(frame_|episode_|task_)?index|task|timestamp|reward|discount|is_(first|last|terminal)"
)


class Identity(Model):
    """The rig file's `rig:`, which says which rig this is.

    Attributes:
        id: The rig's name.
        robot: The embodiment, which datasets give as their robot type.
        site, kit_serial, protocol_version: As the program file lists them.
    """

    id: Id
    robot: str
    site: Id = UNKNOWN
    kit_serial: str = UNKNOWN
    protocol_version: str = UNKNOWN


class RecordingSettings(Model):
    """The rig file's `recording:`.

    Attributes:
        pre_roll_s, post_roll_s: Time kept before and after the episode, on top of the largest
            latency, the action shift and one period of the slowest required stream. While a
            camera's latency is not given, the post-roll is at least 0.5 s.
        reserve_gb: Free space below which a start is refused. Below a quarter of it, an open
            episode is closed with the reason `disk_full`.
        extra_topics: Further topics to record.
        shared_topics: Stream topics on which several nodes may publish at once.
    """

    pre_roll_s: float = Field(default=0.5, ge=0, le=10)
    post_roll_s: float = Field(default=0.3, ge=0, le=10)
    reserve_gb: float = Field(default=2, ge=0)
    extra_topics: tuple[Topic, ...] = ()
    shared_topics: tuple[Topic, ...] = ()


class Action(Model):
    """What the action is made of.

    Attributes:
        streams: Joined in this order; by default, every command. A `joints`, `gripper` or `pose`
            stream gives its value at the next step, and the manifest calls it derived.
        delta: Subtract the state at the step from joint positions and poses. Joints pair by name,
            and namesakes by `follows` or by their motion. Grippers and velocities stay as they are.
        absolute: Joints that `delta` leaves alone.
        rotation: How poses give their rotation. Roll, pitch and yaw are about fixed axes.
        frame: A pose delta is along the axes of the stream's frame (`target = delta * state`), or
            with `tool` along the tool's (`target = state * delta`).
    """

    streams: tuple[str, ...] | None = None
    delta: bool = False
    absolute: tuple[str, ...] = ()
    rotation: Rotation = Rotation.QUATERNION
    frame: DeltaFrame = DeltaFrame.BASE


class Rig(Model):
    """The content of a rig file.

    Attributes:
        schema: The version of the file's format.
        fps: Steps a second. At most 1% above the lead's rate.
        lead: The camera on whose frames the steps fall.
        reference: The stream that latencies are measured against. By default it is the first
            `joints` stream, or else the lead.
        action_shift_ms: The action of the step at t is the command at t plus this.
        only_corrections: Of a policy's rollout, keep only the takeovers.
        rename, scale, offset: How cameras and dimensions, by name, meet those of `--like`. A value
            is multiplied by its scale, and then the offset is added.
        trim_idle_s: Cut rest from both ends of an episode, keeping this much.
        cut_claps: Of videos, keep only the time between the first and the last clap.
        faces: Whether faces are blurred in datasets, reports and views. By default they are blurred
            in video files and kept elsewhere. Recordings never change.
        max_fill_steps: The longest run of missing samples that is filled.
        on_gap: Whether a longer run rejects the episode or splits it.
        max_wait_ms: How long after its stamp live alignment waits for a sample.
        program: The path of a program file, relative to the rig file. It then has the `tasks`.
        hosts: Each host's IPv4 address, for a rig that spans hosts. The first one records.
    """

    version: FirstVersion = Field(alias="schema")
    rig: Identity
    fps: int = Field(ge=1, le=1000)
    lead: str | None = None
    reference: str | None = None
    action_shift_ms: Milliseconds = 0.0
    action: Action = Action()
    only_corrections: bool = False
    rename: dict[str, str] = {}
    scale: dict[str, float] = {}
    offset: dict[str, float] = {}
    trim_idle_s: float | None = Field(default=None, ge=0, le=3600)
    cut_claps: bool = False
    faces: Faces | None = None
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

    @model_validator(mode="after")
    def _check(self) -> Rig:
        """Refuse a lead, rate, reference, action or check limit that does not fit the streams.

        Refuse also a rig that has no required stream, or both tasks and a program file.
        """
        cameras = [name for name, stream in self.streams.items() if stream.is_image]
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
        dimensions = [
            dimension for name in self.streams for dimension in self.dimension_names(name)
        ]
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
        """Refuse a command that follows no state, and a feature name that is taken."""
        states = list(self.of_kind(*STATE_KINDS))
        for name, stream in self.streams.items():
            if stream.follows not in (None, *states):
                cause, remedy = f"no state '{stream.follows}'", suggest(str(stream.follows), states)
                raise problem(("streams", name, "follows"), cause, remedy)
        for key, names in self.features.items():
            is_shared = len(names) > 1 and any(self.streams[n].kind is Kind.TEXT for n in names)
            if is_shared or re.fullmatch(TAKEN_FEATURES, key):
                cause = f"the feature name '{key}' is taken"
                raise problem(("streams", names[-1]), cause, "Give it another 'feature'.")
        return self

    @model_validator(mode="after")
    def _check_handovers(self) -> Rig:
        """Refuse a command whose `policy` or `person` is no free command with the same joints.

        The policy's stream is also made optional, in place.
        """
        plain = [n for n, s in self.of_kind(Kind.COMMAND).items() if not s.policy]
        for name, stream in self.handovers.items():
            for key, source in ("policy", stream.policy), ("person", stream.person):
                at, own = ("streams", name, key), self.streams.get(source or name)
                if source and not (own and source in plain):
                    raise problem(at, f"no command '{source}'", suggest(source, plain))
                if own and (own.joints, own.field_units) != (stream.joints, stream.field_units):
                    raise problem(at, f"'{source}' has other joints or units", "Give it the same.")
                plain = [candidate for candidate in plain if candidate != source]
            # Demonstrations are recorded with no policy running.
            policy = str(stream.policy)
            self.streams[policy] = self.streams[policy].model_copy(update={"required": False})
        return self

    @model_validator(mode="after")
    def _check_hosts(self) -> Rig:
        """Refuse unknown hosts, unusable addresses, and hosts with no common clock."""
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
        """Return the host that records, which is the first one listed, or None if none is."""
        return next(iter(self.hosts), None)

    def host_of(self, name: str) -> str | None:
        """Return the host on which a stream's driver runs: its own, or the main one.

        A rig that lists no hosts gives None.
        """
        return self.streams[name].host or self.main_host

    def of_kind(self, *kinds: Kind) -> dict[str, Stream]:
        """Return the streams of these kinds, in file order."""
        return {name: stream for name, stream in self.streams.items() if stream.kind in kinds}

    @property
    def handovers(self) -> dict[str, Stream]:
        """Return, by name, the command streams that switch between a policy's and a person's."""
        return {name: stream for name, stream in self.streams.items() if stream.policy}

    def with_keys(self, keys: dict[str, dict[str, Any]]) -> Rig:
        """Return the rig with these keys of these streams changed. The values are not checked."""
        streams = {name: s.model_copy(update=keys.get(name)) for name, s in self.streams.items()}
        return self.model_copy(update={"streams": streams})

    @property
    def executed(self) -> Rig:
        """Return the rig with only those commands that reach the robot, and all its other streams.

        Where one command switches between a policy's and a person's, those two are left out.
        """
        offered = {name for s in self.handovers.values() for name in (s.policy, s.person)}
        streams = {name: stream for name, stream in self.streams.items() if name not in offered}
        return self.model_copy(update={"streams": streams}) if offered else self

    @property
    def features(self) -> dict[str, list[str]]:
        """Map each dataset feature, such as `observation.state`, to the names of its streams.

        The state comes first, and the streams are in file order. Images and commands are left out.
        """
        features: dict[str, list[str]] = {}
        for name, stream in self.streams.items():
            if not (stream.is_image or stream.space):
                usual = "state" if stream.kind in STATE_KINDS else stream.kind.value
                key = stream.feature or (name if stream.kind in (Kind.VECTOR, Kind.TEXT) else usual)
                # Policies take every `observation.` key as an input, and none can take text.
                is_whole = "." in key or stream.kind is Kind.TEXT
                features.setdefault(key if is_whole else f"observation.{key}", []).append(name)
        return dict(sorted(features.items(), key=lambda item: item[0] != STATE_FEATURE))

    @property
    def action_streams(self) -> tuple[str, ...]:
        """Name the streams of the action: those chosen, or else all executed commands."""
        chosen = self.action.streams
        return tuple(self.executed.of_kind(Kind.COMMAND)) if chosen is None else chosen

    def thresholds(self, task_id: str, instruction: str) -> Thresholds:
        """Return the limits for checking an episode: the rig's `checks`, overridden by its task's.

        The task is found by its id, or else by its wording. An unknown task overrides nothing.
        """
        task = self.tasks.get(find_task(self.tasks, task_id, instruction) or "")
        own = task.checks.model_dump(exclude_unset=True) if task else {}
        return self.checks.model_copy(update=own)

    def states_for(self, name: str, column: int) -> list[tuple[str, int]]:
        """List the (stream, column) of each state that may measure a column of the command `name`.

        There are several where arms share their joints' names and `follows` does not pick one, and
        none if no state fits. A stream that is no command gives its own column.
        """
        stream = self.streams[name]
        if stream.kind is not Kind.COMMAND:
            return [(name, column)]
        field, states = stream.fields[column], []
        for state_name, state in self.of_kind(*STATE_KINDS).items():
            if stream.follows in (None, state_name) and state.field not in (
                ("velocity",),
                ("effort",),
            ):
                is_named = bool(stream.joints or stream.preset) and state.preset is stream.preset
                if is_named and field in state.fields:
                    states.append((state_name, state.fields.index(field)))
                elif stream.follows and len(state.fields) == len(stream.fields):
                    states.append((state_name, column))
        return states

    def column_names(self, name: str) -> tuple[str, ...]:
        """Return the names of a stream's columns in a dataset.

        With a `window`, each dimension comes once for each sample, as in `fx[-1]`. Those are oldest
        first, and end with `[0]`.
        """
        names, window = self.dimension_names(name), self.streams[name].window
        return (
            tuple(f"{n}[{age}]" for age in range(1 - window, 1) for n in names)
            if window > 1
            else names
        )

    def dimension_names(self, name: str) -> tuple[str, ...]:
        """Return what datasets call a stream's dimensions: its `names`, or else `stream.field`."""
        stream = self.streams[name]
        return stream.names or tuple(f"{name}.{field}" for field in stream.fields)
