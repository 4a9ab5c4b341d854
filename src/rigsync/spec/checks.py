"""`checks:` and `tasks:`. A rig file has its own tasks, or takes those of its program file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationInfo, field_serializer

from rigsync.spec.model import Model, problem, suggest
from rigsync.spec.plugins import Plugins
from rigsync.spec.revisions import CHECKING, READING

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
RecordField = Literal[
    "session_id", "operator_id", "scene_id", "task_id", "site_id", "kit_serial", "protocol_version"
]

# No sensor reads this much, in any unit.
ABSURD = 1e10

# What our findings are called. `off` can name these, and any plug-in.
CHECK_NAMES = """
    absurd_value
    backward_stamps black checksum clock_drift clock_jump clock_lock cut_off depth_range device
    dropped duplicate_stamps early_end empty_grasp force_envelope force_spike frozen gap idle jump
    late_start latency loss missing_stream not_finite other_clock out_of_range rate record
    saturated size_change skew task time_limit too_short tracking undecodable zero_stamps
    action_is_state dead_dimension repeated second_publisher stamp_offset
    cameras_swapped camera_moved unit_change zero_change duplicate drift
""".split()  # noqa: SIM905


# Ours are one entry, which gives them all. Any other entry is one check, under the entry's name.
OUR_CHECKS = "rigsync"
CHECK_PLUGINS = Plugins[Any]("rigsync.checks")


def rules_in_use() -> object:
    """Return the revisions of the code that reads and checks episodes, and of check plug-ins.

    A stored verdict holds only while these stay the same.
    """
    return READING, CHECKING, CHECK_PLUGINS.versions


def _check_name(name: str, info: ValidationInfo) -> str:
    """Return a check's name in lower case, and refuse an unknown one in a file that a user typed.

    A stored file may name any check: what a bag stores must open on a host that lacks the rig's
    plug-ins.
    """
    if (plain := name.strip().lower()) not in CHECK_NAMES and (info.context or {}).get("is_typed"):
        known = [
            *CHECK_NAMES,
            *(check_plugin.lower() for check_plugin in CHECK_PLUGINS if check_plugin != OUR_CHECKS),
        ]
        if plain not in known:
            raise problem((), f"there is no check '{name}'", suggest(name, known))
    return plain


class Thresholds(Model):
    """The settings under `checks:`. A dimension is named as in `arm.gripper`.

    Attributes:
        off: Checks whose findings are dropped.
        required_fields: Fields of the record that must be known.
        max_loss_share: The share of samples that may be lost or repeated.
        max_rate_error_share: How far a stream's rate may be from its `rate_hz`.
        max_late_s: How much later a stream of a foreign bag may start, or how much earlier it may
            end.
        max_clock_change_ms: How far stamps may leap or drift against their arrival times.
        max_latency_error_ms: How far a given latency may be from the measured one.
        limits: The lowest and highest value of a dimension.
        max_speeds: The highest speed of a dimension, in its unit a second.
        closed_at: The value of a gripper's dimension when it has closed on nothing.
        max_frozen_s: How long a reading or an image may stay the same when it should change.
        max_tracking_share: How far a joint may be from its commands, as a share of its travel.
        max_force_n, max_torque_nm: The limits of a force sensor's readings.
        max_spike_share: The share of those limits by which one sample may spike.
        depth_range_m: The nearest and the farthest depth that count as valid.
        min_depth_share: The share of pixels that must lie within that range.
        min_duration_s: The shortest episode.
        time_limit_s: The longest episode. The console ends one that reaches it, as a failure.
        max_idle_s: The longest rest that gets no note.
    """

    off: tuple[Annotated[str, AfterValidator(_check_name)], ...] = ()
    required_fields: tuple[RecordField, ...] = ()
    max_loss_share: Share = 0.02
    max_rate_error_share: Share = 0.03
    max_late_s: Positive = 0.5
    max_clock_change_ms: Positive = 20.0
    max_latency_error_ms: Positive = 10.0
    limits: dict[str, tuple[float, float]] = {}
    max_speeds: dict[str, Positive] = {}
    closed_at: dict[str, float] = {}
    max_frozen_s: Positive = 0.25
    max_tracking_share: Share = 0.15
    max_force_n: Positive = 150.0
    max_torque_nm: Positive = 20.0
    max_spike_share: Share = 0.15
    depth_range_m: tuple[float, float] = (0.05, 10.0)
    min_depth_share: Share = 0.2
    min_duration_s: float = Field(default=1.0, ge=0)
    time_limit_s: Positive | None = None
    max_idle_s: Positive = 5.0


class Task(Model):
    """A task of the protocol.

    Attributes:
        instruction: Its fixed wording.
        success: The rule by which operators and reviewers judge the outcome.
        subtasks: Its parts, in order. The first begins with the episode. None is stored unless the
            operator marks one.
        checks: Any keys of the rig file's `checks`, which they replace key by key.
    """

    instruction: str = Field(min_length=1)
    success: str = ""
    subtasks: tuple[Annotated[str, Field(min_length=1, max_length=1000)], ...] = ()
    checks: Thresholds = Thresholds()

    @field_serializer("checks")
    def _only_its_own(self, checks: Thresholds) -> dict[str, Any]:
        """Serialize only the check limits that the task itself has set."""
        # A stored default would come back as a key that replaces the rig's.
        return checks.model_dump(mode="json", exclude_unset=True)


def find_task(tasks: Mapping[str, Task], task_id: str, instruction: str) -> str | None:
    """Return `task_id` if `tasks` has it, or else the id of the task worded so, or else None."""
    worded = (name for name, task in tasks.items() if task.instruction == instruction)
    return task_id if task_id in tasks else next(worded, None)
