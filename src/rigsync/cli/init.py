"""`rigsync init`."""

from __future__ import annotations

import contextlib
import io
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from rigsync.bags.opening import find_episodes, open_bag
from rigsync.cli.options import Definitions
from rigsync.episodes.drafting.draft import draft_rig
from rigsync.pipeline.plan import plan, show_draft
from rigsync.spec.errors import DataError
from rigsync.spec.options import Options

RUNNING_ROBOT = "The running robot"


def command(
    path: Annotated[
        Path | None,
        typer.Argument(metavar="[BAG]", help="A bag, or a folder of bags. Default: listen to ROS."),
    ] = None,
    definitions: Definitions = None,
    seconds: Annotated[
        float, typer.Option(min=1, max=600, help="Without a bag, how long to listen.")
    ] = 10.0,
    isolate: Annotated[
        bool, typer.Option(help="Without a bag, hear only this machine and ROS_STATIC_PEERS.")
    ] = True,
) -> None:
    """Print a draft rig file: for a bag as `convert` would, or else for the running robot.

    For a bag that rigsync recorded, it prints the rig file stored in it.
    """
    if path:
        _print_draft(path, definitions)
        return
    from rigsync.nodes.listening import record_all_topics

    print(f"Listening for {seconds:g} s. Move every joint, as in a demonstration.", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="rigsync-init-") as folder:
        heard = Path(folder, "robot.mcap")
        record_all_topics(heard, seconds, isolate)
        # The user has no such file, so no message names it.
        notes = io.StringIO()
        try:
            with contextlib.redirect_stderr(notes):
                _print_draft(heard, definitions)
        except DataError as error:
            raise DataError(error.cause.replace(str(heard), RUNNING_ROBOT), error.remedy) from None
        print(notes.getvalue().replace(str(heard), RUNNING_ROBOT.lower()), end="", file=sys.stderr)


def _print_draft(path: Path, definitions: Path | None) -> None:
    """Print the rig file that is drafted for most of the bags in a path.

    If no bag needs a draft, the first one's stored rig file is printed. Notes on the draft go to
    stderr.
    """
    bags = list(map(open_bag, find_episodes([path])))
    plan(bags, Options(definitions=definitions), on_planned=show_draft)
    texts = [bag.draft for bag in bags if bag.draft] or [bags[0].rig_text or ""]
    text = max(dict.fromkeys(texts), key=texts.count) or draft_rig(bags[0]).text
    print(text, end="")
    if "    undecided: " in text:
        print("Decide what it marks 'undecided' before you use it.", file=sys.stderr)
