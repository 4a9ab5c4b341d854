"""The `rigsync` command: its list of subcommands, and how errors reach the user."""

from __future__ import annotations

import gc
import importlib
import json
import sys

import typer

from rigsync import __version__
from rigsync.spec.errors import RigsyncError

# Each is a module of this folder with a `command`: a function, or a Typer group.
COMMANDS = (
    "demo",
    "devices",
    "up",
    "preflight",
    "console",
    "episode",
    "arm",
    "recover",
    "inspect",
    "init",
    "calibrate",
    "board",
    "check",
    "list",
    "review",
    "convert",
    "ingest",
    "report",
    "plan",
    "release",
    "trace",
    "push",
    "serve",
    "replay",
    "plot",
    "view",
)


def _show_version(wanted: bool) -> None:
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
    """The application. Only the subcommand that is called is imported, to start quickly."""
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_root)
    for name in [name for name in COMMANDS if [name] == arguments[:1]] or COMMANDS:
        command = importlib.import_module(f"rigsync.cli.{name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def _loaded(arguments: list[str]) -> typer.Typer:
    """Modules last as long as the process, so the collector need never look through them."""
    gc.disable()
    app = build(arguments)
    gc.freeze()
    gc.enable()
    return app


def main(argv: list[str] | None = None) -> None:
    """Run the command line. Exit 1 means a problem in the data, and 2 a wrong call."""
    given = sys.argv[1:] if argv is None else argv
    arguments = [argument for argument in given if argument != "--debug"]
    try:
        app = _loaded(arguments) if argv is None else build(arguments)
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
