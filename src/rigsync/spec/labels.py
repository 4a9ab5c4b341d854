"""A CSV, as spreadsheets save it, that says what is in each old bag or in a part of one."""

from __future__ import annotations

import csv
import datetime
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from rigsync.spec.errors import UsageError
from rigsync.spec.model import Id, plain_text, suggest
from rigsync.spec.vocabulary import Outcome
from rigsync.spec.yaml_file import read_text

MAX_BYTES = 16 << 20
COLUMNS = ("bag", "start", "end", "task", "outcome", "operator", "date", "rig")
_SYNONYMS = {"stop": "end", "instruction": "task", "result": "outcome"}
_DATE = r"(\d{1,4})([-./])(\d{1,2})\2(\d{1,4})(?:[ T].*)?"


@dataclass(frozen=True)
class LabelRow:
    """One row. `changes` are fields of the episode record."""

    where: str
    bag: str
    start_s: float | None
    end_s: float | None
    rig: Path | None
    changes: dict[str, Any]


def read_labels(path: Path) -> list[LabelRow]:
    """Read a labels CSV. Each row names a bag, perhaps with times, a task and an outcome.

    Raise a `UsageError` that names the line of any row that is not valid.
    """
    rows, decimal_comma = _table(path)
    day_first = _day_first([row.get("date", "") for _, row in rows])
    parsers: dict[str, Callable[[str], Any]] = {
        "start": lambda text: seconds(text, decimal_comma),
        "end": lambda text: seconds(text, decimal_comma),
        "task": plain_text,
        "outcome": _outcome,
        "operator": _operator,
        "date": lambda text: _date(text, day_first),
        "rig": lambda text: path.parent / text.replace("\\", "/"),
    }
    labels = []
    for line, row in rows:
        where, cells = f"{path}, line {line}", {}
        for column, text in row.items():
            try:
                cells[column] = parsers.get(column, str)(text)
            except ValueError as error:
                raise UsageError(f"{where}: {text!r} is no {column}", str(error)) from None
        if "bag" not in cells:
            raise UsageError(f"{where} names no bag", "Name one, or remove the row.")
        if cells.get("start", 0) >= cells.get("end", float("inf")):
            raise UsageError(f"{where} ends before it starts", "Correct its start or end.")
        fields = {"task": "instruction", "outcome": "outcome"}
        fields |= {"operator": "operator_id", "date": "recorded_on"}
        changes = {field: cells[column] for column, field in fields.items() if column in cells}
        bag = cells["bag"].replace("\\", "/").rstrip("/")
        start_s, end_s, rig = map(cells.get, ("start", "end", "rig"))
        labels.append(LabelRow(where, bag, start_s, end_s, rig, changes))
    return labels


def labels_by_bag(
    labels: list[LabelRow], folder: Path, bags: list[Path]
) -> dict[Path, list[LabelRow]]:
    """Group the rows of a labels file by the bag that they name. A bag with no row is left out.

    A row names its bag by its path from the CSV's `folder`, or by the end of its path. A row for a
    bag that exists but is not among `bags` is ignored.

    Raise a `UsageError` if any other row fits no bag or several, or overlaps another row in time.
    """
    named: dict[str, list[Path]] = {}
    for bag in bags:
        for parts in {bag.resolve().parts, bag.resolve().with_suffix("").parts}:
            for first in range(len(parts)):
                named.setdefault(str(Path(*parts[first:])), []).append(bag)
    by_bag: dict[Path, list[LabelRow]] = {}
    for label in labels:
        path = (folder / label.bag).resolve()
        matches = named.get(str(path)) or named.get(str(Path(label.bag)), [])
        if not matches and path.is_file():
            matches = named.get(str(path.parent), [])
        if len(matches) > 1:
            cause = f"{label.where}: '{label.bag}' could be {matches[0]} or {matches[1]}"
            raise UsageError(cause, "Give more of its path.")
        if not matches and (
            not path.exists() or any(path in bag.resolve().parents for bag in bags)
        ):
            remedy = "Correct its name, remove the row, or give that bag too."
            raise UsageError(f"{label.where}: there is no bag '{label.bag}'", remedy)
        for bag in matches:
            for earlier in by_bag.setdefault(bag, []):
                ends = (row.end_s or float("inf") for row in (label, earlier))
                if max(label.start_s or 0, earlier.start_s or 0) < min(ends):
                    cause = f"{label.where} covers the same time as {earlier.where}"
                    raise UsageError(cause, "Remove one, or correct their start and end.")
            by_bag[bag].append(label)
    return by_bag


def seconds(text: str, decimal_comma: bool = False) -> float:
    """Parse a time as seconds, minutes:seconds or hours:minutes:seconds, and return seconds.

    A comma is read as the decimal point. `1,500` is ambiguous without `decimal_comma`, and `1.500`
    with it.

    Raise a `ValueError` if it is malformed, ambiguous or implausibly large.
    """
    text = text.strip().removesuffix("s").strip()
    if "," in text and (decimal_comma or not re.search(r",\d{3}\b", text)):
        text = text.replace(",", ".")
    elif decimal_comma and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):
        raise ValueError("It could be thousands or thousandths: use a comma or no separator.")
    if not re.fullmatch(r"(\d+:){0,2}(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?", text) or len(text) > 24:
        raise ValueError("Write seconds, such as 83.5, or minutes and seconds, such as 1:23.5.")
    total = sum(float(part) * 60.0**n for n, part in enumerate(reversed(text.split(":"))))
    if total > 1e7:
        raise ValueError("Count the seconds from the bag's first message.")
    return total


def _table(path: Path) -> tuple[list[tuple[int, dict[str, str]]], bool]:
    """Read a labels CSV into (line number, filled cells by column) for each row below the header.

    Also return whether decimals have commas, which is assumed where ";" separates the cells. The
    separator and the header are searched for in the first 50 lines.

    Raise a `UsageError` if no row is a header.
    """
    text = read_text(path, MAX_BYTES)
    for delimiter in ",;\t|":
        for line, cells in _rows(path, text, delimiter, strict=False):
            if line > 50:
                break
            names = list(map(_column, cells))
            if "bag" in names and len(set(names) & set(COLUMNS)) > 1:
                _check_header(f"{path}, line {line}", names)
                rows = (row for row in _rows(path, text, delimiter, strict=True) if row[0] > line)
                return list(_records(path, rows, names, cells)), delimiter == ";"
    remedy = f"Name the columns: bag, and any of {', '.join(COLUMNS[1:])}."
    raise UsageError(f"{path} has no header row with 'bag' and another column", remedy)


def _column(title: str) -> str:
    """Return the column that a header cell means, such as "start" for "Start time (s)".

    Letter case, a remark in brackets and an ending such as "time" or "file" are dropped, and
    synonyms are replaced. An unknown title is only tidied.
    """
    name = re.sub(r"[\W_]+", "_", re.sub(r"[(\[].*", "", title.lower())).strip("_")
    name = re.sub(
        r"(?<=start)_(s|time)$|(?<=end)_(s|time)$|(?<=bag|rig)_(file|path|name)$", "", name
    )
    name = re.sub(r"(?<=stop)_(s|time)$|(?<=operator)_(id|name)$", "", name)
    return _SYNONYMS.get(name, name)


def _rows(path: Path, text: str, delimiter: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each row of a CSV that is not empty.

    Raise a `UsageError` if the CSV is malformed.
    """
    reader = csv.reader(
        io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    try:
        for cells in reader:
            if any(cells := [" ".join(cell.split()) for cell in cells]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UsageError(
            f"{path}, line {reader.line_num}: {error}", "Look for a quote that is not closed."
        ) from None


def _check_header(where: str, names: list[str]) -> None:
    """Refuse a column that seems misspelt, or is given twice."""
    for name in filter(None, names):
        remedy = suggest(name, list(COLUMNS), cutoff=0.8)
        if name not in COLUMNS and remedy.startswith("Did"):
            raise UsageError(f"{where}: unknown column '{name}'", remedy)
        for meant in sorted(set(name.split("_")) & set(COLUMNS) - set(names)):
            remedy = f"Name it '{meant}', or something that does not hold that word."
            raise UsageError(f"{where}: the column '{name}' would be ignored", remedy)
        if name in COLUMNS and names.count(name) > 1:
            raise UsageError(f"{where}: the column '{name}' is given twice", "Keep one.")


def _records(
    path: Path, rows: Iterator[tuple[int, list[str]]], names: list[str], header: list[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's line number and its known cells by column, without comments and headers.

    Raise a `UsageError` if a row has more cells than the header.
    """
    for line, cells in rows:
        # A row that is numbered "#3" is no comment.
        is_prose = not any(cells[1:]) or (cells[0][:2] == "# " and len(cells) != len(names))
        if cells == header or (cells[0].startswith("#") and is_prose):
            continue
        if any(cells[len(names) :]):
            cause = f"{path}, line {line}, has more cells than the header"
            raise UsageError(cause, "Put quotes round text that holds the separator.")
        yield line, {n: c for n, c in zip(names, cells, strict=False) if c and n in COLUMNS}


def _outcome(text: str) -> Outcome:
    """Parse an outcome, or raise a `ValueError` that suggests a known one."""
    try:
        return Outcome(text)
    except ValueError:
        raise ValueError(suggest(text, [outcome.value for outcome in Outcome])) from None


def _operator(text: str) -> str:
    """Turn a name into an id, with '_' for spaces, or raise a `ValueError`."""
    try:
        return TypeAdapter(Id).validate_python(text.replace(" ", "_"))
    except ValueError:
        raise ValueError("Use up to 64 letters, digits, '_', '.' and '-'.") from None


def _day_first(dates: list[str]) -> bool | None:
    """Tell whether a column's dates put the day first. None if they do not show, or disagree."""
    matches = [re.fullmatch(_DATE, date) for date in dates]
    pairs = [(int(match[1]), int(match[3])) for match in matches if match and len(match[1]) < 3]
    orders = {first > 12 for first, second in pairs if max(first, second) > 12}
    return orders.pop() if len(orders) == 1 else None


def _date(text: str, day_first: bool | None) -> datetime.date:
    """Parse a date whose four-digit year comes first or last. A time after it is ignored.

    `day_first` is what the file's other dates show, or None if they do not tell. A date with dots
    then has its day first.

    Raise a `ValueError` if it is no date, or if its day and month could be either way round.
    """
    remedy = "Write dates as YYYY-MM-DD."
    if not (match := re.fullmatch(_DATE, text)) or 4 not in (len(match[1]), len(match[4])):
        raise ValueError(remedy)
    first, second, third = int(match[1]), int(match[3]), int(match[4])
    if len(match[1]) == 4:
        return datetime.date(first, second, third)
    if day_first is None and match[2] != "." and first != second:
        raise ValueError(f"The day and the month could be either way round. {remedy}")
    day, month = (second, first) if day_first is False else (first, second)
    return datetime.date(third, month, day)
