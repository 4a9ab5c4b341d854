"""`rigsync preflight`."""

from __future__ import annotations

import importlib
import time
from pathlib import Path
from typing import Annotated

import typer

from rigsync.cli.options import AsJson, show
from rigsync.launcher.plan import SNAPSHOT_NAME
from rigsync.launcher.running import RigAddress, running_rigs
from rigsync.spec.errors import UsageError
from rigsync.spec.rig_file import RigFile
from rigsync.spec.yaml_file import read_text


def command(
    rig: Annotated[Path, typer.Option(help="The rig file.")],
    data: Annotated[
        Path | None,
        typer.Option(help="The data folder. Default: the running rig's, or else this folder."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Tell whether this seat is fit to record. Arms nothing and moves nothing.

    A running rig is judged by the rig file that it was started with.
    Exit 1 if a check fails; warnings do not count.
    """
    began_s = time.monotonic()
    rig_file = on_disk = RigFile.load(rig)
    importlib.import_module("rigsync.nodes.client")  # It says what to do where ROS is missing.
    from rigsync.launcher.preflight import PreflightCheck, judge
    from rigsync.nodes.preflight import survey

    checks = []
    if running := _running(rig, data):
        rig_file = RigFile(read_text(running.data / SNAPSHOT_NAME), str(rig))
        if rig_file.rig != on_disk.rig:
            message = "It has changed since the rig started. Restart the rig to use it."
            checks.append(PreflightCheck("rig_file", str(rig), "warn", message))
    folder = running.data if running else (data or Path()).resolve()
    checks += judge(rig_file, survey(rig_file, running, began_s), folder)
    failed, warned = (sum(c.result == result for c in checks) for result in ("fail", "warn"))
    lines = [f"{c.result.upper():4}  {c.subject}, {c.check}: {c.message}" for c in checks]
    lines += [f"{'NOT fit' if failed else 'Fit'} to record. Failed: {failed}. Warnings: {warned}."]
    show(as_json, {"fit": not failed, "checks": [check._asdict() for check in checks]}, lines)
    raise typer.Exit(1 if failed else 0)


def _running(rig: Path, data: Path | None) -> RigAddress | None:
    """Return the rig that is running from this rig file, or None.

    If several are, the data folder `data` picks one; a single one is returned whatever its folder.
    Raise a `UsageError` if several remain.
    """
    rigs = [running for running in running_rigs() if running.rig_path == rig.resolve()]
    rigs = [rig for rig in rigs if data and rig.data == data.resolve()] or rigs
    if len(rigs) > 1:
        remedy = f"Pick one with --data: {', '.join(str(rig.data) for rig in rigs)}."
        raise UsageError(f"Several rigs run from {rig}", remedy)
    return rigs[0] if rigs else None
