"""Read a LeRobot dataset of v2.0, v2.1 or v3.0 as it is found."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from rigsync.bags.opening import LEROBOT_INFO
from rigsync.bags.tables.lerobot_files import LeRobotFiles, Listed, VideoPlace
from rigsync.bags.tables.parquet_columns import ImageColumn, as_rows, holds_images, read_parquet
from rigsync.bags.tables.table import (
    SUBTASK_COLUMN,
    TASK_COLUMN,
    Camera,
    Description,
    InputDataset,
    Table,
    check_claim,
    elapsed_s,
    is_lfs_pointer,
    number_ranges,
    reading,
    unreadable,
)
from rigsync.bags.tables.video_clip import VideoClip
from rigsync.spec.errors import DataError
from rigsync.spec.vocabulary import UNKNOWN

_VERSIONS = ("v2.0", "v2.1", "v3.0")
_NUMBERING = ("timestamp", "frame_index", "episode_index", "index", TASK_COLUMN)
_EPISODE_ID = "sync.episode_id"
_MM_PER_UNIT = {"mm": 1.0, "m": 1000.0}
# What LeRobot itself keeps in info.json, in the episode list and in meta/. A copy has its own.
_OWN_INFO = (
    r"codebase_version|robot_type|fps|total_.*|splits|features|chunks_size|.*_path|.*_size_in_mb"
)
_OWN_DETAILS = r"episode_index|tasks|length|outcome|dataset_(from|to)_index|.*/.*|__.*"
_OWN_FILES = r"(info|stats)\.json|(episodes(_stats)?|tasks)\.(jsonl|parquet)|episodes/.*|(.*/)?\..*"


class LeRobotDataset(InputDataset):
    """Its episodes go by the paths `ROOT/episode_N`."""

    usual_fps = 30

    def __init__(self, root: Path) -> None:
        """Read a LeRobot dataset's metadata.

        Raise a `DataError` if it is damaged, or of a version other than v2.0, v2.1 and v3.0.
        """
        self.path = root
        with reading(root / LEROBOT_INFO, "JSON object"):
            self._info = dict(json.loads((root / LEROBOT_INFO).read_bytes()))
        self.version = "v" + str(self._info.get("codebase_version")).removeprefix("v")
        self.format = f"LeRobot {self.version}"
        if self.version not in _VERSIONS:
            cause = f"{root} is {self.format}, which rigsync does not read"
            raise DataError(cause, f"Convert it to one of {', '.join(_VERSIONS)}.")
        fps, features = self._info.get("fps"), self._info.get("features")
        if not (isinstance(fps, int | float) and fps >= 1 and isinstance(features, dict)):
            raise DataError(f"{root / LEROBOT_INFO} lacks its `fps` or `features`", "Add them.")
        self._features = {k: v for k, v in features.items() if isinstance(v, dict)}
        self._listed = self._read_episode_list()
        self._tasks = self._read_tasks()
        self._files = LeRobotFiles(root, self._info, self._listed)

    @cached_property
    def description(self) -> Description:
        return Description(
            fps=self._info["fps"],
            robot=str(self._info.get("robot_type") or UNKNOWN),
            features=self._features,
            tasks=[self._tasks[index] for index in sorted(self._tasks)],
            info={k: v for k, v in self._info.items() if not re.fullmatch(_OWN_INFO, k)},
            extra_files=self._extra_files(),
        )

    @cached_property
    def episodes(self) -> list[Path]:
        """Return the path `ROOT/episode_N` of each episode whose rows are here, in order.

        Those that were deleted from the episode list are left out. Raise a `DataError` if none is
        left.
        """
        numbers = sorted(self._files.data.keys() - self._unlisted)
        if not numbers:
            first = self._files.expected_data(min(self._listed, default=0))
            if any(self.path.glob("**/*.lance")):
                cause = f"{self.path} is a Lance dataset, which rigsync does not read"
                raise DataError(cause, "Export it as LeRobot's Parquet and video files.")
            error = unreadable(first, "Parquet file")
            raise DataError(f"{self.path} holds no episode's rows: {error.cause}", error.remedy)
        return [self.path / f"episode_{number:06d}" for number in numbers]

    def read(self, episode: Path) -> Table:
        """Read the rows of the episode `ROOT/episode_N`, in frame order. No video is opened.

        Raise a `DataError` if its Parquet file is absent, damaged or too large, or has no row of
        it.
        """
        number = int(episode.name.rpartition("_")[2])
        path = self._files.data.get(number) or self._files.expected_data(number)
        is_shared = not self._files.has_file_per_episode
        rows = read_parquet(
            path, filters=pc.field("episode_index") == number if is_shared else None
        )
        check_claim(path, 0, len(rows))
        if not len(rows):
            raise DataError(f"{path} holds no row of episode {number}", "Copy it again.")
        with reading(path, "table of LeRobot's"):
            return self._table(number, path, rows)

    def possible_twins(self, episode: Path) -> list[Path]:
        """List the episodes of the same listed length, which may have the same rows."""
        number = int(episode.name.rpartition("_")[2])
        alike = self._episodes_by_length.get(self._listed.get(number, {}).get("length"), {})
        return list((alike | {number: episode}).values())

    @property
    def is_whole(self) -> bool:
        """Tell whether it has an episode list, and the rows of every episode in it.

        The videos are not checked.
        """
        return bool(self._listed) and self._listed.keys() <= self._files.data.keys()

    @cached_property
    def _episodes_by_length(self) -> dict[int | None, dict[int, Path]]:
        """Group the episodes, each under its number, by the lengths that the episode list gives."""
        episodes: dict[int | None, dict[int, Path]] = defaultdict(dict)
        for n in sorted(self._files.data):
            episodes[self._listed.get(n, {}).get("length")][n] = self.path / f"episode_{n:06d}"
        return episodes

    @cached_property
    def notes(self) -> list[str]:
        here, notes = self._files.data.keys(), []
        counts = self._info.get("total_episodes", len(self._listed)), len(self._listed), len(here)
        if len(set(counts)) > 1:
            text = (
                "info.json counts {} episodes, the episode list has {}, and {} have their rows here"
            )
            notes.append(text.format(*counts))
        absent = sorted(self._listed.keys() - here)
        notes += self._absence("the rows", absent, [*map(self._files.expected_data, absent)])
        if unlisted := sorted(self._unlisted):
            notes.append(
                f"left out, since the episode list does not name them: episodes "
                f"{number_ranges(unlisted)}. To take one, name {self.path}/episode_N"
            )
        for key in self._video_keys:
            absent = sorted(here - self._unlisted - self._files.videos(key).keys())
            paths = [self._files.expected_video(key, number) for number in absent]
            if self._files.videos(key):
                notes += self._absence(f"the videos of {key}", absent, paths)
            else:
                notes.append(f"left out: {key}, which has no video files{_lfs_hint(paths)}")
        return notes

    def _absence(self, what: str, numbers: list[int], paths: list[Path]) -> list[str]:
        """Return a note that `what` is absent for these episodes, or none if there are none."""
        if not numbers:
            return []
        count = "1 episode" if len(numbers) == 1 else f"{len(numbers)} episodes"
        return [f"absent: {what} of {count} ({number_ranges(numbers)}){_lfs_hint(paths)}"]

    @property
    def _video_keys(self) -> list[str]:
        return [key for key, feature in self._features.items() if feature.get("dtype") == "video"]

    @cached_property
    def _unlisted(self) -> set[int]:
        """Return the numbers of episodes that have data but were deleted from the list.

        One that was only renamed is not among them.
        """
        here = self._files.data
        unlisted = here.keys() - self._listed.keys() if self._listed else set()
        absent = self._listed.keys() - here.keys()
        if not (absent and self._files.has_file_per_episode):
            return unlisted
        return {number for number in unlisted if _number_in(here[number]) not in absent}

    def _table(self, number: int, path: Path, rows: pa.Table) -> Table:
        """Turn the Parquet rows of one episode into a table of columns and cameras."""
        if "frame_index" in rows.column_names and (np.diff(_flat(rows["frame_index"])) < 0).any():
            rows = rows.take(np.argsort(_flat(rows["frame_index"]), kind="stable"))
        listed = self._entry_for(number, rows)
        stamps = _flat(rows["timestamp"]) if "timestamp" in rows.column_names else None
        even_s = np.arange(len(rows)) / self._info["fps"]
        cameras: dict[str, Camera] = {}
        columns, files = {}, [path]
        for key in dict.fromkeys([*self._features, *rows.column_names]):
            feature = self._features.get(key, {})
            if feature.get("dtype") == "video" and (places := self._files.videos(key)):
                place = places.get(number) or VideoPlace(self._files.expected_video(key, number))
                row_times_s = even_s if stamps is None else stamps.astype(float)
                is_as_listed = listed.get("length") == len(rows)
                cameras[key] = VideoClip(key, *place, row_times_s, is_as_listed, _scale(feature))
                files += [place.path] if number in places else []
            elif key not in rows.column_names or feature.get("dtype") == "video":
                continue
            elif holds_images(rows[key]):
                unit = (feature.get("info") or {}).get("depth_unit", "")
                is_depth = _is_depth(feature) and 3 not in feature.get("shape", ())
                cameras[key] = ImageColumn(self.path, rows[key], is_depth, _MM_PER_UNIT.get(unit))
            elif feature.get("dtype") == "language":  # Other formats can hold it only as text.
                columns[f"{key}_json"] = as_rows(rows[key])
            elif key not in _NUMBERING and not key.startswith(("sync.", "__")):
                columns[key] = as_rows(rows[key], str(feature.get("dtype")))
        if "language_persistent_json" in columns:
            marks = json.loads(columns["language_persistent_json"][0, 0]) or []
            columns[SUBTASK_COLUMN] = _subtasks(marks, even_s if stamps is None else stamps)
        listed_tasks = _texts(listed.get("tasks", listed.get("task")))
        task_columns = self._task_columns(rows, listed_tasks)
        return Table(
            rows=len(rows),
            times_s=None if stamps is None else elapsed_s(stamps, self._info["fps"]),
            columns=columns,
            cameras=cameras,
            files=files,
            task=task_columns[TASK_COLUMN][0],
            task_columns=task_columns,
            listed_tasks=listed_tasks,
            splits=self._splits_of(listed.get("episode_index", number)),
            details={key: listed[key] for key in self._detail_keys if key in listed},
            episode_id=_flat(rows[_EPISODE_ID])[0] if _EPISODE_ID in rows.column_names else None,
            outcome=listed.get("outcome"),
        )

    def _entry_for(self, number: int, rows: pa.Table) -> Listed:
        """Return an episode's entry in the episode list, or {} if it has none.

        A renamed file holds its old number inside, so both numbers are tried. An entry whose length
        fits the rows is preferred.
        """
        numbers = [number]
        if "episode_index" in rows.column_names:
            numbers.append(int(_flat(rows["episode_index"])[0]))
        if max(self._listed, default=0) not in self._files.data:
            numbers.reverse()  # The files were moved up, and the list was left as it was.
        entries = [self._listed[number] for number in numbers if number in self._listed]
        fitting = [entry for entry in entries if entry.get("length") == len(rows)]
        return next(iter([*fitting, *entries]), {})

    def _task_columns(self, rows: pa.Table, listed_tasks: list[str]) -> dict[str, list[str]]:
        """Return each row's text for `task_index` and GR00T's `annotation.*` columns, by column.

        `task_index` is always there. A row whose task is unknown takes the first of `listed_tasks`,
        or else the dataset's only task, or else ''. An annotation is included only if all of its
        values are indices into the task table.
        """
        only_task = list(self._tasks.values()) if len(self._tasks) == 1 else []
        usual = next(iter([*listed_tasks, *only_task]), "")
        columns = {TASK_COLUMN: [usual] * len(rows)}
        for key in rows.column_names:
            if key == TASK_COLUMN:
                columns[key] = [self._tasks.get(n, usual) for n in _flat(rows[key]).tolist()]
            elif key.startswith("annotation."):
                indices = as_rows(rows[key])
                is_index = indices.dtype.kind == "i" and indices.shape[1] == 1
                if is_index and set(indices.ravel().tolist()) <= self._tasks.keys():
                    columns[key] = [self._tasks[n] for n in indices.ravel().tolist()]
        return columns

    def _splits_of(self, number: int) -> list[str]:
        """Return the names of the splits in `info.json` that hold this episode."""
        splits = self._info.get("splits")
        return [
            name
            for name, ranges in (splits.items() if isinstance(splits, dict) else ())
            for first, end in re.findall(r"(\d+)\s*:\s*(\d+)", str(ranges))
            if int(first) <= number < int(end)
        ]

    @cached_property
    def _detail_keys(self) -> list[str]:
        """Return the episode list's keys that are not LeRobot's own and fit a Parquet column."""
        values = defaultdict(list)
        for entry in self._listed.values():
            for key in entry:
                if not re.fullmatch(_OWN_DETAILS, key):
                    values[key].append(entry[key])
        return [key for key in values if _fits_one_column(values[key])]

    def _extra_files(self) -> dict[str, Path]:
        """Return the files that a converted copy carries along, by their path in the copy.

        They are the licence, the dataset card and whatever in `meta/` is not LeRobot's own. A link
        that leads out of the dataset is left out.
        """
        meta = self.path / "meta"
        files = {
            f"meta/{name}": path
            for path in sorted(meta.rglob("*"))
            if not re.fullmatch(_OWN_FILES, name := path.relative_to(meta).as_posix())
        }
        files |= {path.name: path for path in sorted(self.path.glob("LICEN[CS]E*"))}
        # The copy has a card of its own, but the source's holds the credit and the licence.
        is_ours = (self.path / "provenance").is_dir()
        files["README.source.md"] = self.path / ("README.source.md" if is_ours else "README.md")
        # A dataset of links leads into one folder, as the Hub's cache does, or into another
        # dataset. A link to anywhere else is not data.
        linked = (self.path / LEROBOT_INFO).resolve().parent
        folders = self.path.resolve(), linked.parent if linked.name == "meta" else linked
        return {
            name: path
            for name, path in files.items()
            if path.is_file() and any(map(path.resolve().is_relative_to, folders))
        }

    def _read_episode_list(self) -> dict[int, Listed]:
        """Read the metadata of each episode, by its number."""
        entries = []
        for path in sorted(self.path.glob("meta/episodes/*/*.parquet")):
            with reading(path, "Parquet file"):
                names = [n for n in pq.read_schema(path).names if not n.startswith("stats/")]
            entries += read_parquet(path, columns=names).to_pylist()
        if not entries or self.version != "v3.0":
            entries = _json_lines(self.path / "meta/episodes.jsonl") or entries
        with reading(self.path / "meta", "list of episodes"):
            return {int(entry.get("episode_index", n)): entry for n, entry in enumerate(entries)}

    def _read_tasks(self) -> dict[int, str]:
        """Read the dataset's task texts, by their index."""
        table, entries = self.path / "meta/tasks.parquet", []
        if not table.is_file() or self.version != "v3.0":
            entries = _json_lines(self.path / "meta/tasks.jsonl")
        if table.is_file() and not entries:
            entries = read_parquet(table).to_pylist()
        # pandas stores a task's text as the table's index, which has no name in some versions.
        return {
            entry.get(TASK_COLUMN, n): str(entry.get("task", entry.get("__index_level_0__")) or "")
            for n, entry in enumerate(entries)
        }


def _json_lines(path: Path) -> list[Listed]:
    """Read a JSON Lines file. One that is absent has no entries.

    Raise a `DataError` if a line is no JSON object.
    """
    entries = []
    for number, line in enumerate(path.read_bytes().splitlines() if path.is_file() else (), 1):
        try:
            entries += [dict(json.loads(line))] if line.strip() else []
        except (ValueError, TypeError):
            if is_lfs_pointer(path):
                raise unreadable(path, "JSON Lines file") from None
            raise DataError(f"{path}, line {number}, is no JSON object", "Correct it.") from None
    return entries


def _flat(column: pa.ChunkedArray) -> NDArray[Any]:
    """Return the first value of each row, since some writers store a number as a list of one."""
    return as_rows(column)[:, 0]


def _number_in(path: Path) -> int | None:
    """Return the episode number in a Parquet file's first row, or None."""
    try:
        return int(_flat(read_parquet(path, columns=["episode_index"])["episode_index"])[0])
    except (DataError, LookupError):
        return None


def _texts(given: object) -> list[str]:
    """Return the texts in a value that may be one text or a list."""
    texts = given if isinstance(given, list) else [given]
    return [text for text in texts if isinstance(text, str)]


def _fits_one_column(values: list[Any]) -> bool:
    """Tell whether Parquet can hold these values as one column."""
    try:
        return "struct<>" not in str(pa.array(values).type)  # Parquet has no empty struct.
    except (ValueError, TypeError, OverflowError):
        return False


def _lfs_hint(paths: list[Path]) -> str:
    """Return advice for a note if any of the first ten files is a Git LFS pointer, or else ''."""
    is_evident = any(map(is_lfs_pointer, paths[:10]))
    return ". Git LFS pointers stand in their place: run `git lfs pull`" if is_evident else ""


def _is_depth(feature: dict[str, Any]) -> bool:
    """Tell whether `info.json` declares a video feature to be depth."""
    info = (feature.get("video_info") or {}) | (feature.get("info") or {})
    return bool(info.get("is_depth_map") or info.get("video.is_depth_map"))


def _scale(feature: dict[str, Any]) -> dict[str, Any] | None:
    """Return a video feature's `info` if that says how its depth is quantised.

    Otherwise return None: the video then holds colours or shades of grey.
    """
    info = feature.get("info") or {}
    return info if "video.depth_max" in info else None


def _subtasks(marks: list[dict[str, Any]], times_s: NDArray[Any]) -> NDArray[Any]:
    """Return the text of the subtask in force at each of these times, as one column.

    `marks` are LeRobot's language annotations. The text is '' before the first subtask.
    """
    subtasks = sorted((m["timestamp"], m["content"]) for m in marks if m["style"] == "subtask")
    begun = np.searchsorted([time_s for time_s, _ in subtasks], times_s, side="right")
    return np.array(["", *(text for _, text in subtasks)], object)[begun, None]
