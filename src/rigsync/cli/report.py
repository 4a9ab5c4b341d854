"""`rigsync report`."""

from __future__ import annotations

import json
import sys
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rigsync.cli.options import AsJson, Where
from rigsync.cli.sources import catalog_of
from rigsync.fleet.reports.report import StoreReport, report
from rigsync.fleet.reports.table import TABLES, Row, as_csv, known_table
from rigsync.spec.errors import UsageError

_OVERVIEW_ROWS = 14
_SHARES = ("yield", "share", "quota_progress", "progress", "p95_of_limit", "agreement")
# An overview has to fit a terminal. A table that is asked for has these too.
_DETAILS = ("usable_episodes", "size_gb", "ingest_median_min", "unchecked", "leading_reasons")
_SHORT = {
    "raw_hours": "raw h",
    "usable_hours": "usable h",
    "pending_hours": "pending h",
    "quota_progress": "quota",
    "ingest_p95_min": "ingest\np95 min",
    "review_backlog": "to\nreview",
}


def command(
    store: Annotated[str, typer.Argument(metavar="STORE", help="A store's folder or URL.")],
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
    made = report(catalog_of(store), where or ())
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
    console = Console(width=None if sys.stdout.isatty() else 200, markup=False, highlight=False)
    total = {name: _cell(name, value) for name, value in made["total"].items()}
    console.print(
        "Episodes: {episodes}. Hours: {raw_hours} raw, {usable_hours} usable. Yield: {yield}. "
        "To review: {review_backlog}. Unchecked: {unchecked}.".format_map(total)
    )
    for name, rows in made["tables"].items():
        if is_overview and (not rows or name == "camera_days"):
            continue
        shown = rows
        if is_overview and name != "alerts":
            shown = rows[-_OVERVIEW_ROWS:] if name == "day" else rows[:_OVERVIEW_ROWS]
        console.print(f"\n{name}", style="bold")
        columns = [c for c in TABLES[name] if not (is_overview and c in _DETAILS)]
        console.print(_table(columns, shown))
        if len(shown) < len(rows):
            console.print(f"and {len(rows) - len(shown)} more: --table {name}", style="dim")


def _table(columns: list[str], rows: list[Row]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    columns = [c for c in columns if not rows or any(row[c] not in (None, "") for row in rows)]
    for column in columns:
        is_text = any(isinstance(row[column], str) for row in rows)
        title = _SHORT.get(column, column.replace("_", " "))
        table.add_column(title, justify="left" if is_text else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(_cell(column, row[column])) for column in columns))
    return table


def _cell(column: str, value: Any) -> str:
    if value is None:
        return "-"
    if column in _SHARES:
        return f"{value:.0%}"
    if isinstance(value, float):
        return f"{value:,.{3 if 0 < abs(value) < 0.1 else 2 if abs(value) < 10 else 1}f}"
    # Text comes from other sites, and must not steer the terminal.
    return "".join(each if each.isprintable() else " " for each in str(value))
