"""`rigsync serve`."""

from __future__ import annotations

import contextlib
import signal
import threading
from pathlib import Path
from typing import Annotated

import typer

from rigsync.cli.options import RigOverride
from rigsync.cli.reading import Changes, Sidecars, reading_of
from rigsync.pipeline.executors import local_executor
from rigsync.pipeline.library import FolderLibrary
from rigsync.pipeline.review import Review
from rigsync.pipeline.review_checks import Checker
from rigsync.spec.errors import UsageError

_PORT = 8780


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A data folder, or any with bags.")],
    rig: RigOverride = None,
    changes: Changes = None,
    sidecars: Sidecars = None,
    sample: Annotated[
        float, typer.Option(min=0, max=1, help="The share of passed episodes to queue too.")
    ] = 0.1,
    host: Annotated[
        str, typer.Option(help="Any but the loopback address needs $RIGSYNC_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(help=f"Default: the first that is free from {_PORT} on.")
    ] = None,
) -> None:
    """Review episodes in a browser, until Ctrl-C."""
    # Imported here, and in this order, so that only this command asks for the extra 'web'.
    from rigsync.web.server import required_token, serving  # isort: skip
    from rigsync.web.review import review_app

    token = required_token(host)
    if not folder.is_dir():
        raise UsageError(f"{folder} is no folder", "Give the folder that holds the bags.")
    library = FolderLibrary(folder, reading_of([], rig, changes, None, None, None, sidecars))
    if sidecars:
        sidecars.mkdir(parents=True, exist_ok=True)
    print(f"Reading {folder}", flush=True)
    summaries = library.summaries()
    problems = [each.problem for each in summaries if each.problem]
    if problems:
        print(
            f"{len(problems)} of {len(summaries)} bags cannot be opened. The first: {problems[0]}"
        )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Checks run in another process, where they cannot make the pictures stutter.
    with contextlib.suppress(KeyboardInterrupt), local_executor(2, 2) as executor:
        checker = Checker(library, executor)
        app = review_app(Review(library, sample), checker)
        first, tries = (_PORT, 20) if port is None else (port, 1)
        with checker.running(), serving(app, host, first, tries=tries) as address:
            hint = "?token=TOKEN (that of $RIGSYNC_TOKEN)" if token else ""
            print(
                f"Review {len(summaries) - len(problems)} episodes at {address}{hint}", flush=True
            )
            threading.Event().wait()
