"""Rows as a table in the terminal."""

from __future__ import annotations

import sys
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rigsync.fleet.reports.columns import COLUMNS
from rigsync.fleet.reports.table import RATES

_SHARES = {name for name, column in COLUMNS.items() if column.form == "share"}
_SHARES |= {"progress", "p95_of_limit", "agreement", *RATES}
_SHORT = {"length_s": "length, s"} | {
    name: column.title + (" min" if column.form == "minutes" else "")
    for name, column in COLUMNS.items()
    if column.title
}


def terminal() -> Console:
    """Return a Rich console that prints text as it is, and wide when piped."""
    return Console(width=None if sys.stdout.isatty() else 200, markup=False, highlight=False)


def as_table(columns: list[str], rows: list[dict[str, Any]]) -> Table:
    """Make a table for the terminal, without the columns that are empty throughout."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    columns = [c for c in columns if not rows or any(row[c] not in (None, "") for row in rows)]
    for column in columns:
        is_text = any(isinstance(row[column], str) for row in rows)
        title = _SHORT.get(column, column.replace("_", " "))
        table.add_column(title, justify="left" if is_text else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell(column, row[column])) for column in columns))
    return table


def cell(column: str, value: Any) -> str:
    """Format one value for a table in the terminal, with no control characters.

    None is "-". In a `column` of shares the value becomes a percentage, and other floats get one to
    three decimals, by their size.
    """
    if value is None:
        return "-"
    if column in _SHARES:
        return f"{value:.0%}"
    if isinstance(value, float):
        return f"{value:,.{3 if 0 < abs(value) < 0.1 else 2 if abs(value) < 10 else 1}f}"
    # Text comes from other sites, and must not steer the terminal.
    return "".join(character if character.isprintable() else " " for character in str(value))
