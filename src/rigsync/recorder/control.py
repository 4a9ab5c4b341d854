"""How anything controls a rig: the recorder itself, or a client that reaches it over ROS."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, Protocol, TypeVar

from pydantic import ConfigDict, ValidationError

from rigsync.spec.errors import DataError, RigsyncError, UsageError, error_of
from rigsync.spec.model import Model, OwnReason, suggest
from rigsync.spec.record import EpisodeRecord, Shift
from rigsync.spec.vocabulary import Outcome, Reason

# Relative to the rig's namespace.
COMMAND_SERVICE = "episode/command"

M = TypeVar("M", bound=Model)


class Status(Model):
    """`episode`, `bag` and `start_ns` describe the open episode, or else the last one."""

    model_config = ConfigDict(extra="ignore")

    state: Literal["idle", "recording", "stopping"]
    start_ns: int | None = None
    bag: Path | None = None
    episode: EpisodeRecord | None = None
    shift: Shift = Shift()
    problems: tuple[str, ...] = ()  # each would refuse a start
    warnings: tuple[str, ...] = ()
    alarms: tuple[str, ...] = ()  # those warnings that mean lost data; the next start clears them


class Ending(Model):
    """How an episode ended."""

    outcome: Outcome = Outcome.UNKNOWN
    reason: OwnReason = Reason.UNKNOWN
    notes: str = ""


class Mark(Model):
    """The subtask that begins now. With no text, it is the task's next."""

    text: str = ""


class RigControl(Protocol):
    """Each call returns once it has happened, or raises a `RigsyncError`."""

    def status(self) -> Status: ...

    def set_shift(self, **shift: str) -> Status:
        """Change the labels of later episodes, such as operator and task, and return the status.

        The keys are the fields of `Shift`. They hold until they are changed again.
        """

    def start(self, **shift: str) -> Status:
        """Start recording an episode, and return the status.

        `shift` first changes labels as `set_shift` does, for later episodes too.
        """

    def stop(self, **ending: str) -> Status:
        """End the open episode, and return the status once it is on disk.

        `ending` may give its `outcome`, `reason` and `notes`.
        """

    def subtask(self, **mark: str) -> Status:
        """Mark that a subtask of the open episode begins now, and return the status.

        Without a `text`, it is the next one that the task lists.
        """

    def discard(self) -> Status:
        """End the open episode as discarded, or else mark the last one so, and return the status.

        Its bag is kept.
        """


class ArmControl(Protocol):
    """Reaches the followers' drivers directly, so it needs no recorder. It is no emergency stop.

    Each call returns the streams that it switched, or raises a `RigsyncError`.
    """

    def arm(self) -> list[str]:
        """Arm every follower that has `drive: true`, so that it moves, and return their streams.

        If one refuses, all end up disarmed, and an error is raised.
        """

    def disarm(self) -> list[str]:
        """Make every driven follower hold still with its torque on, and return their streams."""

    def hand_over(self) -> list[str]:
        """Give the policy control of the arms' commands, and return the streams that were switched.

        If one refuses, the person gets them all, and an error is raised.
        """

    def take_over(self) -> list[str]:
        """Give the person control of the arms' commands, and return the streams switched."""


def checked(model: type[M], values: Mapping[str, object]) -> M:
    """Validate a caller's values as `model`, and raise a `UsageError` if they do not fit."""
    try:
        return model.model_validate(dict(values))
    except ValidationError as errors:
        error = errors.errors()[0]
    where = "".join(f"{part}: " for part in error["loc"])
    if error["type"] == "rigsync":
        raise UsageError(where + error["ctx"]["cause"], error["ctx"]["remedy"])
    expected = error["msg"].replace("Input should", "It should")
    raise UsageError(f"{where}{error['input']!r:.60} is not valid", f"{expected}.")


def answer(control: RigControl, request: Mapping[str, str]) -> tuple[bool, str]:
    """Carry out `request["command"]` on the recorder, with the other keys as its arguments.

    Return True and the status as JSON, or False and JSON with `error`, `remedy` and `exit_code`. An
    unknown command, a bad argument, a refusal and a disk error are all returned so, and not raised.
    """
    with_arguments: dict[str, tuple[type[Model], Callable[..., Status]]] = {
        "start": (Shift, control.start),
        "stop": (Ending, control.stop),
        "shift": (Shift, control.set_shift),
        "subtask": (Mark, control.subtask),
        "discard": (Model, control.discard),
        "status": (Model, control.status),
    }
    arguments = dict(request)
    command = arguments.pop("command", "")
    try:
        if command not in with_arguments:
            raise UsageError(f"No command '{command}'", suggest(command, list(with_arguments)))
        model, method = with_arguments[command]
        checked(model, arguments)
        return True, method(**arguments).model_dump_json()
    except OSError as error:
        failure: RigsyncError = DataError(str(error), "Check the data folder and its free space.")
    except RigsyncError as error:
        failure = error
    goes_on = command in ("stop", "discard") and control.status().state == "recording"
    remedy = failure.remedy + (" Recording goes on." if goes_on else "")
    reply = {"error": failure.cause, "remedy": remedy, "exit_code": failure.exit_code}
    return False, json.dumps(reply)


def read_answer(success: bool, text: str) -> Status:
    """Parse a recorder's JSON reply: return the status on `success`, else raise the error in it."""
    if success:
        return Status.model_validate_json(text)
    raise error_of(json.loads(text))
