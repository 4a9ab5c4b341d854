"""Carry a source dataset's further files into its copy, under the copy's episode numbers.

A file is known to be about episodes in two ways. It is named after one, as `episode_000003.json`
is, or it is a table with a column such as `episode_index`. Any other file is copied as it is.
"""

from __future__ import annotations

import csv
import io
import json
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from rigsync.datasets.format import Part
from rigsync.datasets.journal import Change
from rigsync.datasets.manifest import EpisodeEntry, Manifest

Row = dict[str, Any]

_NUMBER_COLUMNS = ("episode_index", "episode_idx", "episode_id", "episode", "ep_idx")
_NUMBER_IN_NAME = re.compile(r"(?:(?<=episode_)|(?<=episode-))\d+")


class _EpisodeFiles(NamedTuple):
    """Where an episode's further files lie, by their path in a dataset, and its number in them."""

    files: dict[str, Path]
    number: int


class _Table(NamedTuple):
    """A file's rows by episode number. `encode` gives a file of the same form with other rows."""

    column: str
    rows: dict[int | None, list[Row]]
    encode: Callable[[list[Row]], bytes]


def copy_extra_files(
    change: Change, manifest: Manifest, before: Sequence[EpisodeEntry], parts: Sequence[Part]
) -> None:
    """Plan in `change` the further files of the source datasets, and list them in `manifest`.

    `parts` are its last episodes. Those that it had `before` take theirs from the dataset itself.
    """
    copied = manifest.copied_files
    here = {path: change.root / path for path in copied if (change.root / path).is_file()}
    # Entries are looked up as objects, since a replaced episode has the id of the old one.
    files = {
        id(part.entry): _EpisodeFiles(part.extra_files, part.number_in_source) for part in parts
    }
    files |= {id(entry): _EpisodeFiles(here, number) for number, entry in enumerate(before)}
    episodes = [files[id(entry)] for entry in manifest.episodes]
    manifest.copied_files = _plan_files(change, copied, episodes)


def _plan_files(change: Change, copied: list[str], episodes: Sequence[_EpisodeFiles]) -> list[str]:
    """Plan in `change` the further files of a dataset of these episodes, and return their paths.

    `copied` are the paths that it has now. Rows and files about an episode follow it to its new
    number, and leave with it. Of any other file, the first that the dataset was given stays.
    """
    table_in = cache(_read_table)
    # The episodes that stay share one list of files, which may be long.
    lists = {id(episode.files): episode.files for episode in episodes}
    named = {key: _named_after_episodes(files) for key, files in lists.items()}
    paths = []
    for index, episode in enumerate(episodes):
        for name in named[id(episode.files)].get(episode.number, ()):
            paths.append(path := _renamed(name, index))
            _copy_for_episode(change, episode.files[name], path, episode.number, index)
    for path in set(filter(_NUMBER_IN_NAME.search, copied)) - set(paths):
        if (change.root / path).is_file():
            change.withdraw(path)

    shared = dict.fromkeys([*copied, *(path for files in lists.values() for path in files)])
    for path in (path for path in shared if not _NUMBER_IN_NAME.search(path)):
        paths.append(path)
        sources = [files[path] for files in lists.values() if path in files]
        if table := next(filter(None, map(table_in, sources)), None):
            rows = list(table.rows.get(None, ()))
            for index, episode in enumerate(episodes):
                if path in episode.files and (own := table_in(episode.files[path])):
                    rows += _renumbered(own, episode.number, index)
            (file := change.new_file()).write_bytes(table.encode(rows))
            change.replace(file, path)
        elif path not in copied:
            _copy(change, sources[0], path)
    return paths


def _copy(change: Change, source: Path, path: str) -> None:
    """Plan in `change` to copy a file to `path` in the dataset, unless it is that very file."""
    if source != change.root / path:
        change.replace(Path(shutil.copyfile(source, change.new_file())), path)


def _copy_for_episode(change: Change, source: Path, path: str, number: int, index: int) -> None:
    """Plan to copy a file that is named after episode `number`, which is now episode `index`."""
    table = _read_table(source) if number != index else None
    if table and set(table.rows) == {number}:
        (file := change.new_file()).write_bytes(table.encode(_renumbered(table, number, index)))
        change.replace(file, path)
    else:
        _copy(change, source, path)


def _named_after_episodes(paths: Iterable[str]) -> dict[int, list[str]]:
    """Group the paths that name an episode by its number."""
    by_number = defaultdict(list)
    for path in paths:
        if match := _NUMBER_IN_NAME.search(path):
            by_number[int(match[0])].append(path)
    return by_number


def _renamed(path: str, index: int) -> str:
    """Return a path with this episode number in place of its own, padded alike."""
    return _NUMBER_IN_NAME.sub(lambda match: str(index).zfill(len(match[0])), path)


def _renumbered(table: _Table, number: int, index: int) -> list[Row]:
    """Return a table's rows about episode `number`, with `index` in its place."""
    return [
        row | {table.column: type(row[table.column])(index)} for row in table.rows.get(number, ())
    ]


def _read_table(path: Path) -> _Table | None:
    """Read a file as a table about episodes. Return None if it is anything else, or malformed."""
    readers = {".jsonl": _json_lines, ".json": _json, ".csv": _csv, ".parquet": _parquet}
    if path.suffix.lower() not in readers:
        return None
    try:
        rows, encode = readers[path.suffix.lower()](path)
    except (ValueError, csv.Error):
        return None
    if not (column := _number_column(rows)):
        return None
    by_number = defaultdict(list)
    for row in rows:
        by_number[_number_in(row, column)].append(row)
    return _Table(column, by_number, encode)


def _number_column(rows: object) -> str | None:
    """Return the key under which a list of objects holds episode numbers, or None."""
    if not (isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
        return None
    for column in _NUMBER_COLUMNS:
        if any(_number_in(row, column) is not None for row in rows):
            return column
    return None


def _number_in(row: Row, column: str) -> int | None:
    """Return the whole number in a row's cell, or None if it holds none."""
    text = str(row.get(column)).strip()
    return int(text) if text.isdecimal() else None


_Content = tuple[list[Row], Callable[[list[Row]], bytes]]


def _json_lines(path: Path) -> _Content:
    """Read a JSON Lines file."""
    rows = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    return rows, lambda new: "".join(json.dumps(row) + "\n" for row in new).encode()


def _json(path: Path) -> _Content:
    """Read a JSON list of rows, or an object that has a list of rows under one key."""
    content = json.loads(path.read_bytes())
    keys = (
        [key for key in content if _number_column(content[key])]
        if isinstance(content, dict)
        else []
    )
    if keys:
        return content[keys[0]], lambda new: json.dumps(content | {keys[0]: new}, indent=2).encode()
    if isinstance(content, dict) and _NUMBER_IN_NAME.search(path.name):  # It is its only row.
        return [content], lambda new: json.dumps(new[0], indent=2).encode()
    return content, lambda new: json.dumps(new, indent=2).encode()


def _csv(path: Path) -> _Content:
    """Read a CSV whose first line has the titles."""
    text = path.read_text("utf-8-sig", errors="surrogateescape")
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    reader = csv.DictReader(io.StringIO(text), delimiter=delimiter)
    rows = list(reader)

    def encode(new: list[Row]) -> bytes:
        titles = dict.fromkeys([*(reader.fieldnames or ()), *(k for row in new for k in row if k)])
        file = io.StringIO()
        writer = csv.DictWriter(file, list(titles), delimiter=delimiter, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(new)
        return file.getvalue().encode(errors="surrogateescape")

    return rows, encode


def _parquet(path: Path) -> _Content:
    """Read a Parquet file's rows, or none if no column of it may hold episode numbers."""
    schema = pq.read_schema(path)
    is_of_episodes = set(_NUMBER_COLUMNS) & set(schema.names)
    rows = pq.read_table(path, partitioning=None).to_pylist() if is_of_episodes else []

    def encode(new: list[Row]) -> bytes:
        file = io.BytesIO()
        pq.write_table(pa.Table.from_pylist(new, schema), file)
        return file.getvalue()

    return rows, encode
