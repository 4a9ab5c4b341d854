"""The `rigsync` command: its list of subcommands, and how errors reach the user."""

from __future__ import annotations

import gc
import importlib
import io
import json
import os
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from rigsync import __version__
from rigsync.fleet.cluster import end_process_if_joined
from rigsync.spec.errors import RigsyncError, UsageError

# Each is a module of this folder with a `command`: a function, or a Typer group. The summaries are
# here, so that listing them loads none of those.
COMMANDS_BY_JOB = {
    "Make a dataset": {
        "convert": "Write a dataset, or bring one up to date.",
        "check": "Find what is wrong with episodes.",
        "list": "List episodes, and count the good ones of each task.",
        "serve": "Review episodes in a browser, until Ctrl-C.",
        "review": "Accept, reject, restore or relabel episodes.",
        "push": "Upload a dataset to the Hugging Face Hub.",
    },
    "Look closer": {
        "inspect": "List a bag's topics and its record.",
        "init": "Print the rig file that is drafted for a bag.",
        "calibrate": "Measure each camera's latency from recordings.",
        "plot": "Draw a bag's timing.",
        "view": "Open a bag or a dataset in Rerun.",
        "replay": "Play a bag, and compare live alignment with offline.",
        "trace": "Find the bag that a frame of a dataset came from.",
    },
    "Run a rig": {
        "demo": "Record on a simulated rig, and write a dataset.",
        "devices": "List attached cameras and serial ports.",
        "board": "Calibrate cameras with a printed board.",
        "preflight": "Tell whether this seat is fit to record.",
        "up": "Run a rig until Ctrl-C.",
        "console": "Run episodes from the keyboard or a pedal.",
        "episode": "Start, stop and discard episodes.",
        "arm": "Let the followers move, or hand them to a policy.",
        "recover": "Finish the bags that a crash left open.",
    },
    "Run many sites": {
        "ingest": "Send finished episodes to a store.",
        "report": "Show hours, yield, quotas, drift and policies' rates.",
        "release": "Freeze a selection of a store, and convert it.",
        "plan": "Work out a fleet's hours, storage, staff and cost.",
    },
}
COMMANDS = [name for commands in COMMANDS_BY_JOB.values() for name in commands]


class _CommandsByJob(TyperGroup):
    """Lists the commands under a heading for each job."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """List the commands in `--help`, under a heading for each job."""
        width = max(map(len, COMMANDS))
        for job, commands in COMMANDS_BY_JOB.items():
            with formatter.section(job):
                formatter.write_dl([(name.ljust(width), text) for name, text in commands.items()])


def _show_version(wanted: bool) -> None:
    """Print the version and exit, if `--version` was given."""
    if wanted:
        print(__version__)
        raise typer.Exit


def _root(
    debug: bool = typer.Option(False, "--debug", help="Show tracebacks."),
    version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Show the version."
    ),
) -> None:
    """Record robot demonstrations on one clock, and turn them into training datasets."""


def build(arguments: list[str]) -> typer.Typer:
    """Build the Typer application for these command-line arguments, without running it.

    Only the subcommand that is named first is imported, to start quickly. If there is none, the
    application can only list the commands and show the version.
    """
    called = arguments[0] if arguments[:1] and arguments[0] in COMMANDS else None
    app = typer.Typer(
        cls=None if called else _CommandsByJob,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode="rich" if called else None,  # Rich would double the time to list them.
    )
    app.callback()(_root)
    if called is None:
        for name in COMMANDS:
            app.command(name)(_misplaced)
    elif isinstance(
        command := importlib.import_module(f"rigsync.cli.{called}").command, typer.Typer
    ):
        app.add_typer(command, name=called)
    else:
        app.command(called)(command)
    return app


def _misplaced() -> None:
    """Raise a `UsageError`, since a command that runs this was not named first."""
    raise UsageError("The command does not come first", "Write its name right after `rigsync`.")


def _as_process(arguments: list[str]) -> typer.Typer:
    """Build the application, and set up a process in which nothing else runs.

    Standard output becomes UTF-8, and what has been imported is frozen for the garbage collector.
    """
    # Arrow's own allocator would hold on to twice the memory that a long episode's rows take.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if isinstance(sys.stdout, io.TextIOWrapper):  # No locale may refuse a task's or a file's name.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    # Modules last as long as the process, so the collector need never look through them.
    gc.disable()
    app = build(arguments)
    gc.freeze()
    gc.enable()
    return app


def main(argv: list[str] | None = None) -> None:
    """Run the command line in `argv`, or else in `sys.argv`, and end by raising `SystemExit`.

    Exit 1 means a problem in the data, and 2 a wrong call. Without `argv`, a process that has used
    Ray is ended at once.
    """
    try:
        _run(argv)
    except SystemExit as end:
        if argv is None and isinstance(end.code, int):
            end_process_if_joined(end.code)
        raise


def _run(argv: list[str] | None) -> None:
    """Run a command line, and turn any error into one message on stderr and an exit code.

    With `--json` the error is also printed as JSON, and with `--debug` it is raised instead. None
    means the process's own arguments.
    """
    given = sys.argv[1:] if argv is None else argv
    arguments = [argument for argument in given if argument != "--debug"]
    try:
        app = _as_process(arguments) if argv is None else build(arguments)
        app(arguments, prog_name="rigsync")
    except Exception as error:
        if "--debug" in given:
            raise
        if isinstance(error, RigsyncError):
            problem = error
        elif isinstance(error, OSError):
            problem = RigsyncError(str(error), "Check the path, its permissions and free space.")
        else:
            problem = RigsyncError(f"Unexpected {error!r}", "Run again with --debug and report it.")
        print(f"error: {problem}", file=sys.stderr)
        if "--json" in arguments:
            print(json.dumps({"error": problem.cause, "remedy": problem.remedy}))
        sys.exit(problem.exit_code)
