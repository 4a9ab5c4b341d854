"""`rigsync report`."""

from __future__ import annotations

import json
import sys
from typing import Annotated

import typer

from rigsync.cli.options import AsJson, OneSource, Where
from rigsync.cli.tables import as_table, cell, terminal
from rigsync.fleet.reports.columns import COLUMNS
from rigsync.fleet.reports.report import StoreReport, report
from rigsync.fleet.reports.table import TABLES, as_csv, is_only_unknown, known_table
from rigsync.library.sources import collection_of
from rigsync.spec.errors import UsageError

_OVERVIEW_ROWS = 14
# An overview has to fit a terminal. A table that is asked for has these too.
_DETAILS = {name for name, column in COLUMNS.items() if not column.title or column.form == "text"}


def command(
    source: OneSource,
    where: Where = None,
    table: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help=f"Only this, in full: {', '.join(TABLES)}."),
    ] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print one table. Default: site.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show hours, yield, quotas, operators, camera drift and reviewers' agreement."""
    names = [known_table(name) for name in table or ()]
    if csv and (as_json or len(names) > 1):
        raise UsageError("--csv prints one table", "Give one --table, and leave out --json.")
    made = report(collection_of(source), where or ())
    if names:
        made["tables"] = {name: made["tables"][name] for name in names}
    if csv:
        name = names[0] if names else "site"
        sys.stdout.write(as_csv(name, made["tables"][name]))
    elif as_json:
        print(json.dumps(made))
    else:
        _show(made, is_overview=not names)


def _show(made: StoreReport, is_overview: bool) -> None:
    """Print a report. An overview shortens the tables, and leaves out the empty ones.

    It also leaves out the detailed columns, the daily camera table, and a table whose only row is
    of an unknown site or the like. Alerts are never shortened.
    """
    console = terminal()
    total = {name: cell(name, value) for name, value in made["total"].items()}
    console.print(
        "Episodes: {episodes}. Hours: {raw_hours} raw, {usable_hours} usable. Yield: {yield}. "
        "To review: {review_backlog}. Unchecked: {unchecked}.".format_map(total)
    )
    for name, rows in made["tables"].items():
        if is_overview and (not rows or name == "camera_days" or is_only_unknown(name, rows)):
            continue
        shown = rows
        if is_overview and name != "alerts":
            shown = rows[-_OVERVIEW_ROWS:] if name == "day" else rows[:_OVERVIEW_ROWS]
        console.print(f"\n{name}", style="bold")
        columns = [c for c in TABLES[name] if not (is_overview and c in _DETAILS)]
        console.print(as_table(columns, shown))
        if len(shown) < len(rows):
            console.print(f"and {len(rows) - len(shown)} more: --table {name}", style="dim")
