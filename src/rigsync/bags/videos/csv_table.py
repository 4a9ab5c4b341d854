"""Read the numbers of a CSV log, as loggers and spreadsheets save it."""

from __future__ import annotations

import contextlib
import csv
import datetime
import json
import math
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from rigsync.spec.errors import DataError
from rigsync.timing.estimate import Floats

_DELIMITERS = ",;\t| "
_MAX_TITLE_LINES = 50
# The names of a time column, the most telling first.
_TIME_NAMES = (
    r"(seconds|time)_elapsed|elapsed(_time)?",
    r"time_?stamp|time|stamp|t|ts|seconds|millis|micros|date_?time",
    r"\w+_time(_?stamp)?|time(stamp)?_\w+",
)
_UNIT_SUFFIX = r"(.+?)_([mun]?s|secs?|[mc]?m|deg|rad|g|dps|(?:deg|rad)_?s|m_?s2|mps2)"
_BLANK_OR_COMMENT = r"$|#(?!N/A|DIV/|VALUE|REF|NUM|NAME|NULL)"  # Those are a spreadsheet's errors.
_NO_VALUE = {"", "na", "n/a", "#n/a", "null", "none", "-", "--"}
_FIRST_DAY = datetime.date(2020, 1, 1)  # A recent day keeps the seconds small, and so precise.


class Title(NamedTuple):
    """A column's title as written, its name in snake case, and the unit that it gives, if any."""

    text: str
    name: str
    unit: str


class Header(NamedTuple):
    """`lines` counts the lines above the data, and `time` is the index of the time column."""

    delimiter: str
    lines: int
    titles: list[Title]
    time: int


@dataclass(frozen=True)
class Table:
    """`values` is (rows, columns), with NaN for an empty cell. `lines` numbers each row's line."""

    values: Floats
    lines: Floats
    has_clock_times: bool  # The times were dates or hours, and are now seconds.
    notes: list[str]


def has_time_column(path: Path) -> bool:
    """Tell whether a CSV has a time column, and so is a log and not, say, a list of labels.

    A file that cannot be read gives False.
    """
    with contextlib.suppress(DataError):
        return bool(read_header(path))
    return False


def read_header(path: Path) -> Header:
    """Find a CSV's delimiter, column titles and time column, within its first 50 lines.

    Whatever a logger or a person wrote above the titles is skipped. A line without numbers just
    below them gives their units. Raise a `DataError` if the file is unreadable, or if no line names
    a time column and at least one other.
    """
    with _opened(path) as file:
        lines = list(islice(file, _MAX_TITLE_LINES))
    headers = []
    for number, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            titles = list(map(_title, next(_rows([line], delimiter), [])))
            time = _time_column(titles)
            if time is not None and sum(bool(title.name) for title in titles) > 1:
                headers.append(Header(delimiter, number + 1, titles, time))
                break
    if not headers:
        remedy = "Title that column 'time' or 'timestamp', or move the file away."
        raise DataError(f"{path} has no time column", remedy)
    # A line above the titles may speak of time too, but has fewer cells or only spaces between.
    header = max(headers, key=lambda header: (header.delimiter != " ", len(header.titles)))
    below = next(_rows(lines[header.lines :], header.delimiter), [])
    if any(below) and not any(re.match(r"\s*[-+]?[.,]?\d", cell) for cell in below):
        units = [cell.strip("()[] ").lower() for cell in below] + [""] * len(header.titles)
        pairs = zip(header.titles, units, strict=False)
        titles = [title._replace(unit=title.unit or unit) for title, unit in pairs]
        return header._replace(lines=header.lines + 1, titles=titles)
    return header


def read_table(path: Path, header: Header, columns: list[int]) -> Table:
    """Read the time column and then these `columns` as numbers. Any other may hold what it likes.

    Blank lines, comments and repeated titles are skipped. Rows without a time, and an unreadable
    last line, are dropped with a note. Raise a `DataError` if any other line cannot be read, or if
    decimal marks are mixed.
    """
    wanted, cells = [header.time, *columns], _Cells()
    values, lines, notes = array("d"), array("d"), []
    untimed_lines = []
    unread: DataError | None = None
    with _opened(path) as file:
        rows = _rows(islice(file, header.lines, None), header.delimiter)
        for line, row in enumerate(rows, header.lines + 1):
            is_comment = re.match(_BLANK_OR_COMMENT, "".join(row).strip())
            if is_comment or row[header.time :][:1] == [header.titles[header.time].text]:
                continue
            try:
                numbers = cells.read(row, wanted, len(header.titles))
            except ValueError as error:
                if unread is None:
                    unread = DataError(f"{path}, line {line}: {error}", "Correct that line.")
                    notes.append(f"line {line} ends it, and is not read: {error}")
                    continue
            else:
                if not math.isfinite(numbers[0]):
                    untimed_lines.append(line)
                    continue
            if unread:  # Only a last line may be a total, or be cut short by a flat battery.
                raise unread
            values.extend(numbers)
            lines.append(line)
    if untimed_lines:
        notes.append(
            f"rows without a time are not read: {len(untimed_lines)}, from line {untimed_lines[0]}"
        )
    if len(cells.marks) > 1:
        cause = f"{path} has both {cells.marks['.']} and {cells.marks[',']}"
        raise DataError(cause, "Save it with one decimal mark, and no thousands separator.")
    table = np.frombuffer(values).reshape(-1, len(wanted))
    return Table(table, np.frombuffer(lines), cells.has_clock_times, notes)


class _Cells:
    """Parses the rows of one file. `marks` has an example of each decimal mark that came up."""

    def __init__(self) -> None:
        self.marks: dict[str, str] = {}
        self.has_clock_times = False
        self._was_full = False

    def read(self, row: list[str], wanted: list[int], width: int) -> list[float]:
        """Parse the wanted cells of a row, the time first, or raise a `ValueError`.

        `width` is the number of titles. A short row is filled with NaN, unless it seems cut off: it
        follows a full row, ends in a value and lacks a wanted cell.
        """
        if any(cell.strip() for cell in row[width:]):
            raise ValueError(f"it has {len(row)} cells under {width} titles")
        if len(row) <= max(wanted) and self._was_full and row[-1].strip():
            raise ValueError(f"it has {len(row)} cells under {width} titles")
        self._was_full = len(row) >= width
        row = row + [""] * (width - len(row))
        return [self._time(row[wanted[0]]), *(self._number(row[column]) for column in wanted[1:])]

    def _number(self, cell: str) -> float:
        """Parse a number with a decimal point or comma, and remember which of them it had.

        An empty cell, or one such as "n/a" or "-", gives NaN.

        Raise a `ValueError` for any other text.
        """
        text = cell.strip().replace("\N{MINUS SIGN}", "-")
        if text.lower() in _NO_VALUE:
            return math.nan
        try:
            number = float(text.replace(",", "."))
        except ValueError:
            raise ValueError(f"'{text}' is no plain number, as in -1234.5") from None
        if "." in text or "," in text:
            self.marks.setdefault("." if "." in text else ",", text)
        return number

    def _time(self, cell: str) -> float:
        """Parse a time: a number as it is, or a clock time, with or without its date, into seconds.

        A clock time sets `has_clock_times`. Only the differences between such times mean anything.
        An empty cell gives NaN.

        Raise a `ValueError` for any other text.
        """
        if ":" not in cell:
            return self._number(cell)
        self.has_clock_times = True
        clock = r"(?:(\d{4})[-/](\d\d)[-/](\d\d)[T ])?(?:(\d+):)?(\d+):(\d+(?:[.,]\d+)?)"
        zone = r" ?(?:Z|UTC|([-+])(\d\d):?(\d\d))?"
        if not (match := re.fullmatch(clock + zone, cell.strip())):
            raise ValueError(f"'{cell}' is neither seconds nor like 2026-03-01 14:05:09.250")
        year, month, day, hours, minutes, seconds, sign, zone_hours, zone_minutes = match.groups()
        days = (datetime.date(int(year), int(month), int(day)) - _FIRST_DAY).days if year else 0
        whole_minutes = (days * 24 + int(hours or 0)) * 60 + int(minutes)
        if sign:
            whole_minutes -= int(sign + zone_hours) * 60 + int(sign + zone_minutes)
        return whole_minutes * 60 + float(seconds.replace(",", "."))


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[TextIO]:
    """Open a text file as UTF-8, 16 or 32, and turn I/O and CSV errors into a `DataError`.

    Numbers read the same in a legacy encoding, so bytes that cannot be decoded are only replaced.
    """
    try:
        with path.open("rb") as raw:
            encoding = json.detect_encoding(raw.read(4))
        with path.open(encoding=encoding, errors="replace") as file:
            yield file
    except (OSError, csv.Error) as error:
        raise DataError(f"Cannot read {path}: {error}", "Check that it is a CSV.") from None


def _rows(lines: Iterator[str] | list[str], delimiter: str) -> Iterator[list[str]]:
    """Parse lines as CSV."""
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _title(text: str) -> Title:
    """Split a title such as `Gyro X (deg/s)`, `pos.x [mm]` or `widthMm` into name and unit."""
    bracketed = re.fullmatch(r"(.*?)[(\[](.*)[)\]]\s*", text)
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", bracketed[1] if bracketed else text)
    name = "_".join(re.findall(r"[^\W_]+", words.lower()))
    if bracketed:
        return Title(text, name, bracketed[2].strip().lower())
    suffixed = re.fullmatch(_UNIT_SUFFIX, name)
    return Title(text, suffixed[1], suffixed[2]) if suffixed else Title(text, name, "")


def _time_column(titles: list[Title]) -> int | None:
    """Return the index of the column that holds the time, or None."""
    for names in _TIME_NAMES:
        for column, title in enumerate(titles):
            if re.fullmatch(names, title.name):
                return column
    return None
