"""`rigsync arm`: let the followers of the running rig move, or make them hold still."""

from __future__ import annotations

import contextlib
from typing import Annotated, Literal

import typer

from rigsync.cli.episode import Which
from rigsync.cli.options import AsJson, show
from rigsync.launcher.running import find_rig
from rigsync.spec.errors import UsageError


def command(
    off: Annotated[bool, typer.Option("--off", help="Disarm: hold still, with torque on.")] = False,
    to: Annotated[
        Literal["policy", "person"] | None,
        typer.Option(help="Hand control to one of the two. It neither arms nor disarms."),
    ] = None,
    reconnect: Annotated[
        bool,
        typer.Option(
            "--reconnect",
            help="Connect every LeRobot robot that was lost. Support them: torque may go off.",
        ),
    ] = False,
    rig: Which = None,
    as_json: AsJson = False,
) -> None:
    """Let the follower arms follow their leaders. --off is not an emergency stop.

    It acts on the rig that runs on this host.
    Give at most one of --off, --to and --reconnect.
    """
    if sum(map(bool, (off, to, reconnect))) > 1:
        raise UsageError("--off, --to and --reconnect are different commands", "Give one.")
    address = find_rig(rig)
    from rigsync.nodes.client import RigClient

    with contextlib.closing(RigClient(address)) as client:
        if reconnect:
            names = client.reconnect()
            show(as_json, {"streams": names}, [f"Asked to reconnect, if lost: {', '.join(names)}"])
            return
        if to:
            names = client.hand_over() if to == "policy" else client.take_over()
        else:
            names = client.disarm() if off else client.arm()
    done = f"The {to} has control of" if to else "Disarmed" if off else "Armed"
    result = {"control": to} if to else {"armed": not off}
    show(as_json, result | {"streams": names}, [f"{done}: {', '.join(names)}"])
