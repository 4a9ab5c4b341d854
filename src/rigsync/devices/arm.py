"""What arms share: they are polled at a rate, and may follow a command stream once armed."""

from __future__ import annotations

import time
from abc import abstractmethod
from pathlib import Path
from typing import ClassVar, TypeVar

from pydantic import Field, TypeAdapter

from rigsync.devices.device import MAX_BLOCK_S, Device, Options
from rigsync.devices.follower import Follower, Limits
from rigsync.devices.host_clock import HostClock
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
    follows: str | None = None
    drive: bool = False
    approach_deg_s: float = Field(default=30.0, gt=0, le=90)
    max_speed_deg_s: float = Field(default=300.0, gt=0, le=1000)
    max_step_deg: float = Field(default=20.0, gt=0, le=90)


OptionsT = TypeVar("OptionsT", bound=ArmOptions)


def driven_arms(rig: Rig) -> list[str]:
    """The streams that have `drive: true`."""
    drives = {name: getattr(stream.driver, "drive", None) for name, stream in rig.streams.items()}
    return [name for name, it in drives.items() if it and TypeAdapter(bool).validate_python(it)]


class Arm(Device[OptionsT]):
    """A leader gives commands, and a follower its state. Only `follower` may move it."""

    kinds: ClassVar[tuple[Kind, ...]] = (Kind.JOINTS, Kind.COMMAND)
    follower: Follower | None = None

    def __init__(self, rig_file: RigFile, options: dict[str, OptionsT]) -> None:
        super().__init__(rig_file, options)
        self.name, *others = options
        self.stream, own = self.streams[self.name], options[self.name]
        self.own, self._rig_file, self._at = own, rig_file, ("streams", self.name)
        if others:
            cause = f"'{self.name}' is on this port already"
            raise rig_file.error(("streams", others[0], "driver", "port"), cause, "Use its own.")
        if self.stream.rate_hz is None:
            raise rig_file.error(self._at, "this device is polled at a rate", "Add 'rate_hz'.")
        self._check_stream()
        self._check_follows()
        period_s = 1 / self.stream.rate_hz
        self._limits = Limits(own.approach_deg_s, own.max_speed_deg_s, own.max_step_deg, period_s)
        self._host = HostClock()
        self._due_s = self._heard_s = 0.0

    def diagnostics(self, stream: str) -> dict[str, object]:
        if (follower := self.follower) is None:
            return {}
        return {
            "drive": self.own.drive,
            "armed": follower.armed,
            "disarm_reason": follower.reason,
            "disarmed_by_operator": follower.by_operator,
            "disarms": follower.disarms,
        }

    def _begin(self) -> None:
        """Call once it is connected."""
        if self.follower:
            self.follower.connect()
        self._due_s = self._heard_s = time.monotonic()

    def _await_turn(self) -> bool:
        """False if the next reading is not due within `MAX_BLOCK_S`. Missed turns are lost."""
        wait_s, period_s = self._due_s - time.monotonic(), self._limits.period_s
        time.sleep(min(max(wait_s, 0), MAX_BLOCK_S))
        if wait_s > MAX_BLOCK_S:
            return False
        skipped = int(max(time.monotonic() - self._due_s, 0) / period_s)
        self._due_s += (skipped + 1) * period_s
        self.lost[self.name] += skipped
        return True

    def _is_gone(self, has_answered: bool) -> bool:
        """Call after each reading. True once none has worked for `SILENT_S`."""
        self.lost[self.name] += not has_answered
        if has_answered:
            self._heard_s = time.monotonic()
        return time.monotonic() - self._heard_s > SILENT_S

    def _forbidden(self) -> str:
        """A rig file from a bag, a copy or an override cannot vouch: the one on disk must agree."""
        if not self.own.drive:
            return "the rig was started without 'drive: true'"
        try:
            text, running = read_text(Path(self._rig_file.origin)), self._rig_file
            # Parsing would cost the loop a period or two.
            on_disk = running if text == running.text and not running.changes else RigFile(text)
            if self.name in driven_arms(on_disk.rig):
                return ""
        except (RigsyncError, ValueError):
            pass
        return "the rig file on disk does not say 'drive: true'"

    @abstractmethod
    def _check_stream(self) -> None:
        """Raise the rig file's error for what this kind of arm cannot do."""

    def _check_follows(self) -> None:
        stream, name, rig = self.stream, self.own.follows, self._rig_file.rig
        at, error = (*self._at, "driver", "follows"), self._rig_file.error
        if name is None:
            if self.own.drive:
                raise error(at[:-1], "'drive' needs commands", "Add 'follows: COMMAND_STREAM'.")
            return
        if stream.kind is Kind.COMMAND:
            raise error(at, "a leader follows nothing", "Move 'follows' to the joints stream.")
        commands = [n for n, s in rig.streams.items() if s.space is Space.JOINT_POSITION]
        if name not in commands:
            raise error(at, f"'{name}' is no joint_position command", suggest(name, commands))
        command = rig.streams[name]
        if absolute(command.topic).startswith(REPLAYED):
            raise error(at, "an arm never follows a replay", "Follow a live topic.")
        if min(stream.rate_hz or 0, command.rate_hz or MIN_FOLLOWER_HZ) < MIN_FOLLOWER_HZ:
            remedy = f"Give both a 'rate_hz' of {MIN_FOLLOWER_HZ} or more."
            raise error(at, f"'{self.name}' or '{name}' is too slow to drive an arm", remedy)
        units = dict(zip(command.joints, command.field_units, strict=True))
        for joint, unit in zip(stream.joints, stream.field_units, strict=True):
            if units.get(joint) != unit:
                cause = f"'{name}' does not give {joint} in {unit}"
                raise error(at, cause, "Give both streams the same joints and units.")
