"""What arms share: they are polled at a rate, and may follow a command stream once armed."""

from __future__ import annotations

import time
from functools import partial
from pathlib import Path
from typing import ClassVar, TypeVar

from pydantic import Field, TypeAdapter

from rigsync.devices.device import MAX_BLOCK_S, Device, Options
from rigsync.devices.follower import Follower, Limits
from rigsync.spec.errors import RigsyncError
from rigsync.spec.model import suggest
from rigsync.spec.rig import Rig
from rigsync.spec.rig_file import RigFile
from rigsync.spec.stream import absolute
from rigsync.spec.vocabulary import Kind, Space
from rigsync.spec.yaml_file import read_text

SILENT_S = 0.5
MIN_FOLLOWER_HZ = 20  # Twice within the age that a command may have.
REPLAYED = "/replay/"


class ArmOptions(Options):
    """The keys of an arm that can follow commands.

    Attributes:
        follows: The command stream to obey: a leader, or a `JointState` topic of another node, such
            as a policy. It needs the same joints and units, and both need 20 Hz or more.
        drive: Without it, nothing is ever written to the servos.
        approach_deg_s: The speed after arming, until each joint has caught up.
        max_speed_deg_s: The speed from then on.
        max_step_deg: How far a goal may lead the measured position. This also bounds the push on an
            obstacle and the gripper's force.
    """

    follows: str | None = None
    drive: bool = False
    approach_deg_s: float = Field(default=30.0, gt=0, le=90)
    max_speed_deg_s: float = Field(default=300.0, gt=0, le=1000)
    max_step_deg: float = Field(default=20.0, gt=0, le=90)


OptionsT = TypeVar("OptionsT", bound=ArmOptions)


def driven_arms(rig: Rig) -> list[str]:
    """Return the names of the streams whose driver has `drive: true`, and so may move an arm."""
    drives = {name: getattr(stream.driver, "drive", None) for name, stream in rig.streams.items()}
    return [name for name, it in drives.items() if it and TypeAdapter(bool).validate_python(it)]


class Arm(Device[OptionsT]):
    """A leader gives commands, and a follower its state. Only `follower` may move it."""

    kinds: ClassVar[tuple[Kind, ...]] = (Kind.JOINTS, Kind.COMMAND)
    follower: Follower | None = None

    def __init__(self, rig_file: RigFile, options: dict[str, OptionsT]) -> None:
        """Check the arm's part of the rig file, and set its limits. Nothing is opened yet.

        Raise a `UsageError` if another stream uses the same port, if there is no `rate_hz`, or if
        the arm could not safely follow the commands that it is given.
        """
        super().__init__(rig_file, options)
        for other in list(options)[1:]:
            cause = f"'{self.name}' is on this port already"
            raise self.rig_error("driver.port", cause, "Use its own.", other)
        own, period_s = self.settings, 1 / self.declared_rate_hz(self.name)
        self._check_stream()
        self._check_follows()
        speeds = own.approach_deg_s, own.max_speed_deg_s, own.max_step_deg
        self._limits = Limits(self.stream.joints, self._forbidden, *speeds, period_s)
        self._due_s = self._heard_s = 0.0

    def diagnostics(self, stream: str) -> dict[str, object]:
        """Return whether the arm may be driven and is armed, and why and how often it was disarmed.

        The keys are `drive`, `armed`, `disarm_reason`, `disarmed_by_operator` and `disarms`. The
        result is empty for an arm that follows no commands.
        """
        if (follower := self.follower) is None:
            return {}
        return {
            "drive": self.settings.drive,
            "armed": follower.armed,
            "disarm_reason": follower.reason,
            "disarmed_by_operator": follower.by_operator,
            "disarms": follower.disarms,
        }

    def _begin(self) -> None:
        """Start the reading schedule, and reset any follower to disarmed.

        Call it once the arm is open.
        """
        if self.follower:
            self.follower.connect()
        self._due_s = self._heard_s = time.monotonic()

    def _await_turn(self) -> bool:
        """Sleep until the next reading is due, and tell whether to take it now.

        Readings whose time was missed are counted as lost. Return False, after sleeping
        `MAX_BLOCK_S`, if the next is not due by then.
        """
        wait_s, period_s = self._due_s - time.monotonic(), self._limits.period_s
        time.sleep(min(max(wait_s, 0), MAX_BLOCK_S))
        if wait_s > MAX_BLOCK_S:
            return False
        skipped = int(max(time.monotonic() - self._due_s, 0) / period_s)
        self._due_s += (skipped + 1) * period_s
        self.lost[self.name] += skipped
        return True

    def _is_gone(self, has_answered: bool) -> bool:
        """Note whether a reading worked, and tell whether none has for `SILENT_S`.

        One that failed is counted as lost.
        """
        self.lost[self.name] += not has_answered
        if has_answered:
            self._heard_s = time.monotonic()
        return time.monotonic() - self._heard_s > SILENT_S

    def _forbidden(self) -> str:
        """Say why the arm must not be driven, or return '' if it may be.

        Both the running rig and its rig file on disk, which is read anew, must say `drive: true`. A
        rig file from a bag, a copy or an override cannot vouch by itself, and one that cannot be
        read forbids driving.
        """
        if not self.settings.drive:
            return "the rig was started without 'drive: true'"
        try:
            text, running = read_text(Path(self.rig_file.origin)), self.rig_file
            # Parsing would cost the loop a period or two.
            on_disk = running if text == running.text and not running.changes else RigFile(text)
            if self.name in driven_arms(on_disk.rig):
                return ""
        except (RigsyncError, ValueError):
            pass
        return "the rig file on disk does not say 'drive: true'"

    def _check_stream(self) -> None:
        """Check nothing. A subclass raises a `UsageError` here for unsuitable settings."""

    def _check_follows(self) -> None:
        """Raise a `UsageError` if this arm could not safely follow the stream named by `follows`.

        That must be a live `joint_position` command with this arm's joints in the same units, and
        neither stream may be slower than `MIN_FOLLOWER_HZ`. An arm that follows nothing passes,
        unless it has `drive: true`.
        """
        stream, name, rig = self.stream, self.settings.follows, self.rig_file.rig
        error = partial(self.rig_error, "driver.follows")
        if name is None:
            if self.settings.drive:
                raise error("'drive' needs commands", "Add 'follows: COMMAND_STREAM'.")
            return
        if stream.kind is Kind.COMMAND:
            raise error("a leader follows nothing", "Move 'follows' to the joints stream.")
        commands = [n for n, s in rig.streams.items() if s.space is Space.JOINT_POSITION]
        if name not in commands:
            raise error(f"'{name}' is no joint_position command", suggest(name, commands))
        command = rig.streams[name]
        if absolute(command.topic).startswith(REPLAYED):
            raise error("an arm never follows a replay", "Follow a live topic.")
        if min(stream.rate_hz or 0, command.rate_hz or MIN_FOLLOWER_HZ) < MIN_FOLLOWER_HZ:
            remedy = f"Give both a 'rate_hz' of {MIN_FOLLOWER_HZ} or more."
            raise error(f"'{self.name}' or '{name}' is too slow to drive an arm", remedy)
        units = dict(zip(command.joints, command.field_units, strict=True))
        for joint, unit in zip(stream.joints, stream.field_units, strict=True):
            if units.get(joint) != unit:
                cause = f"'{name}' does not give {joint} in {unit}"
                raise error(cause, "Give both streams the same joints and units.")
