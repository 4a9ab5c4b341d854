"""`rigsync arm`: let the followers of the running rig move, or make them hold still."""

from __future__ import annotations

import contextlib
import json
from typing import Annotated

import typer

from rigsync.cli.episode import Which
from rigsync.cli.options import AsJson
from rigsync.launcher.running import find_rig


def command(
    off: Annotated[bool, typer.Option("--off", help="Disarm: hold still, with torque on.")] = False,
    rig: Which = None,
    as_json: AsJson = False,
) -> None:
    """Let the follower arms follow their leaders. --off is not an emergency stop."""
    address = find_rig(rig)
    from rigsync.nodes.client import RigClient

    with contextlib.closing(RigClient(address)) as client:
        names = client.disarm() if off else client.arm()
    text = f"{'Disarmed' if off else 'Armed'}: {', '.join(names)}"
    print(json.dumps({"armed": not off, "streams": names}) if as_json else text)
