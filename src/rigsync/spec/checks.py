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
    """`limits`, `max_speeds` and `closed_at` are by dimension, such as `arm.gripper`."""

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
    """A task of the protocol. Its `checks` replace those of the rig, key by key."""

    instruction: str = Field(min_length=1)
    success: str = ""  # the rule by which operators and reviewers judge the outcome
    subtasks: tuple[Annotated[str, Field(min_length=1, max_length=1000)], ...] = ()  # in order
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
