"""The report's tables and their columns, and any of them as CSV."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable
from typing import NamedTuple

from rigsync.collection.tables import Row
from rigsync.fleet.reports.columns import COLUMNS
from rigsync.fleet.reports.facts import DIMENSIONS
from rigsync.spec.model import require_known
from rigsync.spec.vocabulary import UNKNOWN

RATES = [r + end for r in ("success", "unaided", "intervention") for end in ("", "_low", "_high")]
_COLUMNS = {
    "alerts": "kind subject message",
    **{dimension: " ".join([dimension, *COLUMNS]) for dimension in DIMENSIONS},
    "reasons": "reason episodes hours share",
    "quotas": "site task unit target done progress due expected state",
    "lengths": "operator episodes mean_s sd_s p5_s p95_s variation team_ratio p95_of_limit flags",
    "cameras": "rig camera measure day value uncertainty expected days_off off_since",
    "camera_days": "rig camera measure day measurements value uncertainty expected is_off",
    "reviewers": "reviewer golden judged compared agreement",
    "golden_sites": "site golden judged compared agreement",
    "checkpoints": "checkpoint rollouts judged " + " ".join(RATES),
    "flags": "flag episodes message",
}
TABLES = {name: tuple(columns.split()) for name, columns in _COLUMNS.items()}
# Some locales split at semicolons or tabs and miss our quotes, so a cell may start there too.
_FORMULA = re.compile(r"(?:^|[;\t\r\n])(?=[\s\"]*[-=+@\uff0d\uff1d\uff0b\uff20])")


class Alert(NamedTuple):
    kind: str
    subject: str
    message: str


def known_table(name: str) -> str:
    """Return the name if the report has such a table, or else raise a `UsageError`."""
    require_known([name], TABLES, "The report has no table")
    return name


def is_only_unknown(table: str, rows: list[Row]) -> bool:
    """Tell whether a table's one row is of no known site, operator or the like, and so no news."""
    # A rig's name begins with its site, and a configuration's with its robot.
    return len(rows) == 1 and re.split("[/ ]", str(rows[0][TABLES[table][0]]))[0] == UNKNOWN


def tidy(row: Row, columns: Iterable[str]) -> Row:
    """Keep these columns of a row, with floats rounded to six decimals."""
    return {c: round(row[c], 6) if isinstance(row[c], float) else row[c] for c in columns}


def as_csv(table: str, rows: list[Row]) -> str:
    """Return the named table's rows as CSV text with a header, safe from spreadsheet formulas."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(TABLES[table])
    writer.writerows([_inert(row[column]) for column in TABLES[table]] for row in rows)
    return text.getvalue()


def _inert(value: object) -> object:
    """Put an apostrophe before whatever a spreadsheet could take for the start of a formula."""
    return _FORMULA.sub(r"\g<0>'", value) if isinstance(value, str) else value
