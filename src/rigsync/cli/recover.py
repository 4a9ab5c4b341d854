"""`rigsync recover`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from rigsync.cli.options import AsJson, show
from rigsync.recorder.recovery import recover
from rigsync.spec.errors import UsageError


def command(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A data folder, a folder of bags, or one bag's.")
    ],
    as_json: AsJson = False,
) -> None:
    """Finish the bags that a crash left open. The original files are kept.

    Exit 1 if a bag cannot be recovered.
    """
    if not folder.is_dir():
        cause = f"{folder} is no folder" if folder.exists() else f"{folder} does not exist"
        raise UsageError(cause, "Name the data folder, or the folder of one bag.")
    results = []
    for result in recover(folder):
        results.append(result)
        if result.error:
            print(f"error: {result}", file=sys.stderr)
        elif not as_json:
            print(result)
    bags = [{"bag": r.bag, "status": r.status, "message": str(r)} for r in results]
    none = f"No bag that rigsync recorded is unfinished in {folder}"
    show(as_json, {"bags": bags}, [] if results else [none])
    if any(result.error for result in results):
        raise typer.Exit(1)
