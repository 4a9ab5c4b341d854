"""`rigsync episode`: control the rig that runs on this host."""

from __future__ import annotations

import contextlib
import json
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from rigsync.cli.options import AsJson, show
from rigsync.launcher.control_socket import ask
from rigsync.launcher.running import find_rig
from rigsync.spec.vocabulary import Reason

command = typer.Typer(help="Control the rig that runs on this host.", no_args_is_help=True)

StatusJson = dict[str, Any]  # As JSON: the recorder's own model is slow to load.
Which = Annotated[
    str | None, typer.Option("--rig", help="Among several rigs: its file, id or data folder.")
]


@command.command("shift", help="Set the task and the ids for the episodes that follow.")
@command.command("start", help="Start an episode. The task and the ids hold until you change them.")
def start_or_shift(
    context: typer.Context,
    task: Annotated[str | None, typer.Option(help="The instruction, as datasets hold it.")] = None,
    task_id: Annotated[str | None, typer.Option(help="The task's id in your protocol.")] = None,
    operator: Annotated[str | None, typer.Option(help="The operator's id.")] = None,
    scene: Annotated[str | None, typer.Option(help="The scene's id.")] = None,
    session: Annotated[str | None, typer.Option(help="The recording session's id.")] = None,
    rig: Which = None,
    as_json: AsJson = False,
) -> None:
    """Set the task and ids that are given on the running rig, and as `start` begin an episode.

    Those that are not given keep their values.
    """
    changes = _given(
        instruction=task, task_id=task_id, operator_id=operator, scene_id=scene, session_id=session
    )
    starts = context.info_name == "start"
    now = _ask(rig, "start" if starts else "shift", **changes)
    _show(now, as_json, f"Recording {now['bag']}" if starts else _shift_text(now))


class _Stop(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse the arguments. If they are wrong, also say that the recording goes on."""
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            if hasattr(error, "message"):  # A wrong call, and not --help.
                print("Nothing was stopped. Recording goes on.", file=sys.stderr)
            raise


@command.command(cls=_Stop)
def stop(
    outcome: Annotated[str | None, typer.Option(help="success, partial or failure.")] = None,
    reason: Annotated[
        str | None, typer.Option(help=f"The rig file's, or one of: {', '.join(Reason)}.")
    ] = None,
    notes: Annotated[str | None, typer.Option(help="Free text.")] = None,
    rig: Which = None,
    as_json: AsJson = False,
) -> None:
    """Stop the episode, and return once it is safe on disk."""
    ending = _given(outcome=outcome, reason=reason, notes=notes)
    now = _ask(rig, "stop", **ending)
    for name, stream in now["episode"]["streams"].items():
        if stream["lost"]:
            print(f"warning: '{name}' lost {stream['lost']} messages", file=sys.stderr)
    _show(now, as_json, f"Saved {now['bag']} ({now['episode']['outcome']})")


@command.command()
def subtask(
    text: Annotated[str, typer.Argument(help="By default, the task's next.")] = "",
    rig: Which = None,
    as_json: AsJson = False,
) -> None:
    """Mark that a subtask of the open episode begins now."""
    now = _ask(rig, "subtask", text=text)
    _show(now, as_json, f"Subtask: {now['episode']['subtasks'][-1]['text']}")


@command.command()
def discard(rig: Which = None, as_json: AsJson = False) -> None:
    """Mark the open episode, or else the last one, as discarded. Nothing is deleted."""
    now = _ask(rig, "discard")
    _show(now, as_json, f"Discarded {now['bag']}")


@command.command()
def status(rig: Which = None, as_json: AsJson = False) -> None:
    """Say what the rig is doing. Exit 1 if a start would be refused because of a stream."""
    now = _ask(rig, "status")
    _show(now, as_json, f"state: {now['state']}\nbag: {now['bag'] or 'none'}\n{_shift_text(now)}")
    if now["problems"]:
        raise typer.Exit(1)


def _ask(wanted: str | None, command: str, **arguments: str) -> StatusJson:
    """Send a command to a running rig's recorder, and return the status that it answers with.

    `wanted` picks the rig by its id, file or data folder, and None means the only one. ROS carries
    the command if the recorder is on another host.
    """
    if (address := find_rig(wanted)).has_recorder:
        return dict(json.loads(ask(address, command, arguments)))
    from rigsync.nodes.client import RigClient

    with contextlib.closing(RigClient(address)) as client:
        return client.command(command, arguments).model_dump(mode="json")


def _given(**values: str | None) -> dict[str, str]:
    """Return those of the keywords that are not None."""
    return {key: value for key, value in values.items() if value is not None}


def _shift_text(now: StatusJson) -> str:
    """Spell the task and ids that a recorder's status has for the next episodes, one to a line."""
    return "\n".join(f"{key}: {value}" for key, value in now["shift"].items())


def _show(now: StatusJson, as_json: bool, text: str) -> None:
    """Print a status's problems and warnings on stderr, and then `text` or the status as JSON."""
    for warning in *now["problems"], *now["warnings"]:
        print(f"warning: {warning}", file=sys.stderr)
    show(as_json, now, [text])
