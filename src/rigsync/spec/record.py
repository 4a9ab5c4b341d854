"""The episode record: who recorded what, on which rig, and how it went."""

from __future__ import annotations

import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationError

from rigsync import __version__
from rigsync.spec.camera import CameraCalibration
from rigsync.spec.checks import Task
from rigsync.spec.clock import ClockRecord
from rigsync.spec.errors import DataError
from rigsync.spec.model import Id, Model, OwnReason, plain_text
from rigsync.spec.rig import Rig
from rigsync.spec.secrets import without_secrets
from rigsync.spec.stream import Calibration
from rigsync.spec.vocabulary import UNKNOWN, Kind, Mount, Outcome, Reason, Space, StampSource, Tag

DAY_NS = 86_400 * 10**9
# Videos whose names give no date are stamped from this midnight on, in 1971.
UNDATED_NS = 365 * DAY_NS


class Shift(Model):
    """What is set once a shift and holds for every episode until it is changed."""

    session_id: Id = UNKNOWN
    operator_id: Id = UNKNOWN
    scene_id: Id = UNKNOWN
    task_id: Id = UNKNOWN
    instruction: str = UNKNOWN


class StampFaults(Model):
    """How often a driver had reason to doubt a stream's stamps, or was without its device."""

    device_resets: int = 0
    clock_steps: int = 0
    backward_stamps: int = 0
    unsettled_stamps: int = 0
    disconnects: int = 0
    reconnects: int = 0
    offline_ms: int = 0
    disarms: int = 0


class StreamRecord(Model):
    """One stream as recorded. `lost` is None where the middleware cannot tell."""

    kind: Kind
    units: tuple[str, ...] = ()
    frame: str = UNKNOWN
    latency_ms: float = 0.0
    calibration: Calibration | None = None
    camera_info: CameraCalibration | None = None
    settings: dict[str, str] = {}  # of a camera
    stamp_source: StampSource = StampSource.UNKNOWN
    stamp_faults: StampFaults | None = None
    messages: int | None = None
    lost: int | None = None
    dropped: int = 0  # those of `lost` that the recorder itself could not keep


class Guards(Model):
    """The recorder's safeguards that were in force for an episode, given its middleware."""

    middleware: str
    loss_from: Literal["sequence_numbers", "events_and_stamps", "stamps"]
    second_publisher_from: Literal["messages", "graph"]
    receive_time: Literal["arrival", "take"]
    type_hashes: bool
    named_hosts_only: bool  # It heard only its own machine, and those that were named.


class ProgramRecord(Model):
    """The program in force, with the episode's own task, so that the bag needs no other file."""

    id: str
    version: int
    tasks: dict[str, Task] = {}


class Subtask(Model):
    """It lasts until the next one. Without a text, the episode's own task holds again."""

    start_ns: int = Field(ge=0, lt=2**63)  # on the rig clock
    text: Annotated[str, AfterValidator(plain_text), Field(max_length=1000)] = ""


def _in_order(subtasks: tuple[Subtask, ...]) -> tuple[Subtask, ...]:
    """Sort subtasks by their start. Of two at one time, the later holds."""
    by_start = {subtask.start_ns: subtask for subtask in subtasks}
    return tuple(by_start[start_ns] for start_ns in sorted(by_start))


class Rollout(Model):
    """An episode in which a policy had control.

    `switches_ns` are the stamps of the commands with which the policy and the person got it in
    turn, the policy first. `takeovers` counts the person's turns that began before the stop.
    """

    checkpoint: str
    switches_ns: tuple[int, ...]
    takeovers: int


class EpisodeRecord(Shift):
    """Text that is not known says "unknown", and numbers that are not known are None."""

    version: Literal[1] = 1
    episode_id: Id
    site_id: Id = UNKNOWN
    rig_id: Id = UNKNOWN
    kit_serial: str = UNKNOWN
    take: int | None = Field(default=None, ge=1)
    protocol_version: str = UNKNOWN
    program: ProgramRecord | None = None
    embodiment: str = UNKNOWN
    control_rate_hz: int | None = None
    action_space: dict[str, Space] = {}
    camera_layout: dict[str, Mount] = {}
    streams: dict[str, StreamRecord] = {}
    clocks: dict[str, ClockRecord] = {}  # by host
    guards: Guards | None = None
    software_version: str = UNKNOWN
    start_ns: int | None = None
    stop_ns: int | None = None
    recorded_on: datetime.date | None = None  # for a bag that has no `start_ns`
    outcome: Outcome = Outcome.UNKNOWN
    reason: Reason | OwnReason = Field(default=Reason.UNKNOWN, union_mode="left_to_right")
    notes: str = ""
    rollout: Rollout | None = None
    discarded: bool = False
    tags: tuple[Tag, ...] = ()
    trim_s: tuple[float | None, float | None] = (None, None)  # from the bag's first message
    subtasks: Annotated[tuple[Subtask, ...], AfterValidator(_in_order)] = ()
    checksums: dict[str, str] = {}

    @classmethod
    def of_rig(
        cls, rig: Rig, cameras: dict[str, CameraCalibration | None] | None = None, **known: Any
    ) -> EpisodeRecord:
        """Make an episode's record from what the rig file says, with the cameras' calibrations.

        `known` gives further fields, which win over the rig's, and must include `episode_id`.
        """
        streams = {
            name: StreamRecord(
                kind=stream.kind,
                units=stream.field_units,
                frame=stream.frame,
                latency_ms=stream.latency_ms,
                calibration=stream.calibration,
                camera_info=(cameras or {}).get(name),
                settings={k: without_secrets(v) for k, v in stream.camera_settings.items()},
            )
            for name, stream in rig.streams.items()
        }
        from_rig = {
            "site_id": rig.rig.site,
            "rig_id": rig.rig.id,
            "kit_serial": rig.rig.kit_serial,
            "protocol_version": rig.rig.protocol_version,
            "embodiment": rig.rig.robot,
            "control_rate_hz": rig.fps,
            "action_space": {n: s.space for n, s in rig.streams.items() if s.space},
            "camera_layout": {n: s.mount for n, s in rig.streams.items() if s.is_image},
            "streams": streams,
            "software_version": __version__,
        }
        return cls.model_validate(from_rig | known)

    @classmethod
    def parse(cls, text: str, origin: object) -> EpisodeRecord:
        """Return a stored record, from its JSON.

        Raise a `DataError` if it is not valid.
        """
        try:
            return cls.model_validate_json(text)
        except ValidationError as errors:
            error = errors.errors()[0]
            where = ".".join(map(str, error["loc"]))
            cause = f"The episode record of {origin} cannot be read ({where}: {error['msg']})"
            raise DataError(cause, "If a newer rigsync wrote it, upgrade.") from None

    def changed(self, **changes: Any) -> EpisodeRecord:
        """Return a checked copy with `changes`."""
        return self.model_validate(self.model_dump() | changes)

    @property
    def date(self) -> str:
        """Return the UTC day of the start, as YYYY-MM-DD.

        With no start, or the stand-in time of an undated video, it is `recorded_on` or else
        "unknown".
        """
        if self.start_ns is None or 0 <= self.start_ns - UNDATED_NS < DAY_NS:
            return str(self.recorded_on or UNKNOWN)
        start = datetime.datetime.fromtimestamp(self.start_ns // 10**9, datetime.timezone.utc)
        return start.date().isoformat()

    @property
    def folder(self) -> Path:
        """Return the bag's path within the data folder: site/date/session/rig/take_NNNN.

        With no take number, the last part is the episode's id.
        """
        take = f"take_{self.take:04d}" if self.take else self.episode_id
        return Path(self.site_id, self.date, self.session_id, self.rig_id, take)
