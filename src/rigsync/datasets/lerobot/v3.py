"""LeRobot v3.0, with one data file an episode and one video an episode and camera.

Appending then rewrites nothing large. Every episode also starts at time zero in its video, so
lerobot's float32 search for a frame holds however long the dataset or the episode is.
"""

from __future__ import annotations

import json
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa

from rigsync.bags.opening import LEROBOT_INFO
from rigsync.datasets.episode import subtask_marks
from rigsync.datasets.format import Part
from rigsync.datasets.journal import Change
from rigsync.datasets.lerobot.meta import STATS, ByFeature, tasks_table
from rigsync.datasets.lerobot.rows import (
    LeRobot,
    Numbered,
    episode_facts,
    new_parquet,
    read_parquet,
    task_numbers,
    total_stats,
    video_keys,
)
from rigsync.datasets.manifest import EpisodeEntry, Layout, Manifest
from rigsync.datasets.statistics import Summary

FILES_PER_CHUNK = 1000
EPISODES_PER_TABLE = 100

_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_EPISODES = f"meta/episodes/{_FILE}.parquet"
_TASKS = "meta/tasks.parquet"
_SIZES = {
    "chunks_size": FILES_PER_CHUNK,
    "data_files_size_in_mb": 100,
    "video_files_size_in_mb": 200,
}
# lerobot's two language columns, and the fields of each row in them.
_LANGUAGE = {
    "language_persistent": ("role", "content", "style", "timestamp", "camera", "tool_calls"),
    "language_events": ("role", "content", "style", "camera", "tool_calls"),
}
_NOT_TEXT = {"timestamp": pa.float32(), "tool_calls": pa.list_(pa.string())}
# Episode tables have hundreds of short columns, which these would outweigh.
_LEAN = {"store_schema": False, "use_dictionary": False, "write_statistics": False}


class LeRobotV3(LeRobot):
    version = "v3.0"
    data_path = f"data/{_FILE}.parquet"
    video_path = f"videos/{{video_key}}/{_FILE}.mp4"
    subtask_types = dict.fromkeys(_LANGUAGE, "language")

    def place(self, index: int) -> dict[str, int]:
        """Return the `chunk_index` and `file_index` of an episode, which has files of its own."""
        return _place(index)

    def features(self, layout: Layout) -> ByFeature:
        """Return the features as `info.json` declares them.

        A source's language columns come as JSON text, and get their own name and type back here.
        """
        declared = super().features(layout)
        for key in _LANGUAGE:
            if f"{key}_json" in declared:
                declared[key] = declared.pop(f"{key}_json") | {"dtype": "language"}
        return declared

    def language_columns(
        self, entry: EpisodeEntry, layout: Layout, data: pa.Table
    ) -> dict[str, pa.Array]:
        """Return an episode's `language_persistent` and `language_events` columns, if it has any.

        Those of a source dataset are restored from their JSON in `data`. Otherwise, in a dataset
        with subtasks, each step lists every subtask, and a reader takes the last that has begun.
        """
        columns = {}
        usual = [subtask_marks(entry.subtasks, layout.fps), []]
        for (key, fields), marks in zip(_LANGUAGE.items(), usual, strict=True):
            kind = pa.list_(
                pa.struct([(name, _NOT_TEXT.get(name, pa.string())) for name in fields])
            )
            if f"{key}_json" in data.column_names:
                columns[key] = pa.array(map(json.loads, data[f"{key}_json"].to_pylist()), kind)
            elif layout.has_subtasks and f"{key}_json" not in layout.texts:
                columns[key] = pa.repeat(pa.scalar(marks, kind), entry.steps)
        return columns

    def index_files(self, manifest: Manifest) -> list[str]:
        """List the paths of the files that describe the whole dataset, with every episode table."""
        firsts = range(0, len(manifest.episodes), EPISODES_PER_TABLE)
        return [*manifest.checksums, *map(_table_path, firsts)]

    def cut(self, change: Change, manifest: Manifest, keep: int) -> None:
        """Plan in `change` to take out all but the first `keep` episodes of `manifest`.

        `info.json` and the episode tables are shortened first, so that a loader never misses a
        file. If no episode stays, they go, with the statistics and the tasks.
        """
        if keep:
            shorter = manifest.model_copy(update={"episodes": manifest.episodes[:keep]})
            info = change.new_json(self.info(shorter, **_SIZES))
            change.replace(info, LEROBOT_INFO, while_withdrawing=True)
        else:
            for path in (LEROBOT_INFO, STATS, _TASKS):
                change.withdraw(path)
        for index in reversed(range(keep, len(manifest.episodes))):
            if index % EPISODES_PER_TABLE == 0:
                change.withdraw(_table_path(index))
            elif index == keep:
                table = new_parquet(change, _rows_up_to(change.root, keep - 1), **_LEAN)
                change.replace(table, _table_path(keep), while_withdrawing=True)
        self.withdraw_episodes(change, manifest, keep)

    def append(
        self, change: Change, manifest: Manifest, parts: list[Part], total: dict[str, Summary]
    ) -> dict[str, Path]:
        """Plan in `change` to add `parts`, and return the new files of `meta/` by their paths.

        They are in the order to publish them. Of the episode tables, only the last ones are
        rewritten.
        """
        rows = list(map(_episode_row, self.add_rows(change, manifest, parts)))
        return {
            _TASKS: new_parquet(change, tasks_table(list(task_numbers(manifest)))),
            **_episode_tables(change, len(manifest.episodes) - len(parts), rows),
            STATS: change.new_json(total_stats(manifest, total)),
            # Last: it says how many episodes there are.
            LEROBOT_INFO: change.new_json(self.info(manifest, **_SIZES)),
        }


def _place(number: int) -> dict[str, int]:
    """Return the chunk and the file in which the file with this number lies."""
    return {"chunk_index": number // FILES_PER_CHUNK, "file_index": number % FILES_PER_CHUNK}


def _table_path(index: int) -> str:
    """Return the path of the `meta/episodes` table that lists this episode."""
    return _EPISODES.format(**_place(index // EPISODES_PER_TABLE))


def _rows_up_to(root: Path, index: int) -> pa.Table:
    """Return the table that holds episode `index`, without any later rows."""
    return read_parquet(root / _table_path(index)).slice(0, index % EPISODES_PER_TABLE + 1)


def _episode_tables(change: Change, keep: int, rows: list[dict[str, Any]]) -> dict[str, Path]:
    """Write the `meta/episodes` tables that change when `rows` follow the first `keep` episodes.

    Return their scratch files by their paths in the dataset: the last table that stays, and any
    further ones.
    """
    pieces = [_rows_up_to(change.root, keep - 1)] if keep else []
    # What source datasets say of their episodes need not have the same keys.
    pieces += [pa.Table.from_pylist(list(alike)) for _, alike in groupby(rows, key=list)]
    table = pa.concat_tables(pieces, promote_options="permissive")
    first = table["episode_index"][0].as_py()
    return {
        _table_path(first + n): new_parquet(change, table.slice(n, EPISODES_PER_TABLE), **_LEAN)
        for n in range(0, len(table), EPISODES_PER_TABLE)
    }


def _episode_row(added: Numbered) -> dict[str, Any]:
    """Return an episode's row of `meta/episodes`: where its files lie, and its statistics."""
    part, index, start = added.part, added.index, added.start
    entry = part.entry
    video = _place(index) | {"from_timestamp": 0.0, "to_timestamp": entry.steps / part.layout.fps}
    groups: dict[str, dict[str, Any]] = {
        "data": _place(index),
        **{f"videos/{key}": video for key in video_keys(part.layout).values()},
        **{f"stats/{key}": figures for key, figures in added.stats.items()},
        "meta/episodes": _place(index // EPISODES_PER_TABLE),
    }
    return {
        **episode_facts(index, entry),
        "dataset_from_index": start,
        "dataset_to_index": start + entry.steps,
        **{f"{name}/{key}": group[key] for name, group in groups.items() for key in group},
    }
