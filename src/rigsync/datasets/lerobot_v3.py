"""LeRobot v3.0, with one data file an episode and one video an episode and camera.

Appending then rewrites nothing large. Every episode also starts at time zero in its video, so
lerobot's float32 search for a frame holds however long the dataset or the episode is.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rigsync.datasets.episode import Episode
from rigsync.datasets.format import Part
from rigsync.datasets.journal import Change
from rigsync.datasets.lerobot_meta import (
    camera_key,
    features,
    numbering_stats,
    stats_of,
    tasks_table,
)
from rigsync.datasets.manifest import Layout, Manifest
from rigsync.datasets.statistics import Summary, load_summaries
from rigsync.datasets.video import ENCODER, encode_cameras

FILES_PER_CHUNK = 1000
EPISODES_PER_TABLE = 100

_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_DATA = f"data/{_FILE}.parquet"
_VIDEO = f"videos/{{video_key}}/{_FILE}.mp4"
_EPISODES = f"meta/episodes/{_FILE}.parquet"
_INFO, _STATS, _TASKS = "meta/info.json", "meta/stats.json", "meta/tasks.parquet"
# Episode tables have hundreds of short columns, which these would outweigh.
_LEAN = {"store_schema": False, "use_dictionary": False, "write_statistics": False}


class LeRobotV3:
    encoder = ENCODER

    def stage(
        self, episode: Episode, folder: Path, on_step: Callable[[], None]
    ) -> tuple[dict[str, Path], dict[str, Summary]]:
        videos = {name: folder / f"{n}.mp4" for n, name in enumerate(episode.cameras)}
        colours = encode_cameras(episode, videos, on_step)
        steps = np.arange(episode.steps, dtype=np.int64)
        arrays = {key: vector.values for key, vector in episode.vectors.items()}
        arrays |= {"timestamp": (steps / episode.fps).astype(np.float32), "frame_index": steps}
        columns = {key: _column(values) for key, values in arrays.items()}
        columns["sync.episode_id"] = pa.repeat(episode.id, episode.steps)
        pq.write_table(pa.table(columns), folder / "data.parquet", compression="none")
        files = {camera_key(name): path for name, path in videos.items()}
        summaries = {key: Summary.of(values) for key, values in arrays.items()}
        summaries |= {camera_key(name): summary for name, summary in colours.items()}
        return {"data": folder / "data.parquet", **files}, summaries

    def episode_files(self, layout: Layout, index: int) -> dict[str, str]:
        place = _place(index)
        keys = map(camera_key, layout.cameras)
        videos = {key: _VIDEO.format(video_key=key, **place) for key in keys}
        return {"data": _DATA.format(**place), **videos}

    def cut(self, change: Change, manifest: Manifest, keep: int) -> None:
        if keep:
            shorter = manifest.model_copy(update={"episodes": manifest.episodes[:keep]})
            change.replace(_json(change, _info(shorter)), _INFO, while_withdrawing=True)
        else:
            for path in (_INFO, _STATS, _TASKS):
                change.withdraw(path)
        for index in reversed(range(keep, len(manifest.episodes))):
            if index % EPISODES_PER_TABLE == 0:
                change.withdraw(_table_path(index))
            elif index == keep:
                table = _parquet(change, _rows_up_to(change.root, keep - 1), **_LEAN)
                change.replace(table, _table_path(keep), while_withdrawing=True)
        for index in reversed(range(keep, len(manifest.episodes))):
            for path in self.episode_files(manifest.layout, index).values():
                change.withdraw(path)

    def append(
        self, change: Change, manifest: Manifest, parts: list[Part], total: dict[str, Summary]
    ) -> dict[str, Path]:
        layout, entries = manifest.layout, manifest.episodes
        first = len(entries) - len(parts)
        tasks = {task: n for n, task in enumerate(dict.fromkeys(e.task for e in entries))}
        task_indexes = [tasks[entry.task] for entry in entries]
        lengths = [entry.steps for entry in entries]
        start = sum(lengths[:first])
        declared = features(layout)
        columns = [key for key, feature in declared.items() if feature["dtype"] != "video"]
        rows = []
        for index, part in enumerate(parts, first):
            steps, task = lengths[index], task_indexes[index]
            data = _read(part.files["data"])
            numbered = {key: data[key] for key in data.column_names} | {
                "episode_index": np.full(steps, index, np.int64),
                "index": np.arange(start, start + steps, dtype=np.int64),
                "task_index": np.full(steps, task, np.int64),
            }
            files = part.files | {"data": _parquet(change, pa.table(numbered).select(columns))}
            for role, path in reversed(self.episode_files(layout, index).items()):
                change.add(files[role], path)
            stats = stats_of(load_summaries(part.files["summary"]), declared, steps)
            stats |= numbering_stats([index], [task], [steps], start)
            rows.append(_episode_row(part, index, start, stats))
            start += steps
        stats = stats_of(total, declared, start)
        stats |= numbering_stats(range(len(entries)), task_indexes, lengths, 0)
        return {
            _TASKS: _parquet(change, tasks_table(list(tasks))),
            **_episode_tables(change, first, rows),
            _STATS: _json(change, stats),
            _INFO: _json(change, _info(manifest)),  # Last: it says how many episodes there are.
        }


def _place(number: int) -> dict[str, int]:
    return {"chunk_index": number // FILES_PER_CHUNK, "file_index": number % FILES_PER_CHUNK}


def _table_path(index: int) -> str:
    return _EPISODES.format(**_place(index // EPISODES_PER_TABLE))


def _rows_up_to(root: Path, index: int) -> pa.Table:
    """The table that holds episode `index`, without any later rows."""
    return _read(root / _table_path(index)).slice(0, index % EPISODES_PER_TABLE + 1)


def _episode_tables(change: Change, keep: int, rows: list[dict[str, Any]]) -> dict[str, Path]:
    """The last table that stays, and any further ones, with `rows` added."""
    pieces = [_rows_up_to(change.root, keep - 1)] if keep else []
    if rows:
        pieces.append(pa.Table.from_pylist(rows, pieces[0].schema if keep else None))
    table = pa.concat_tables(pieces)
    first = table["episode_index"][0].as_py()
    return {
        _table_path(first + n): _parquet(change, table.slice(n, EPISODES_PER_TABLE), **_LEAN)
        for n in range(0, len(table), EPISODES_PER_TABLE)
    }


def _episode_row(
    part: Part, index: int, start: int, stats: dict[str, dict[str, Any]]
) -> dict[str, Any]:
    entry = part.entry
    video = _place(index) | {"from_timestamp": 0.0, "to_timestamp": entry.steps / part.layout.fps}
    groups: dict[str, dict[str, Any]] = {
        "data": _place(index),
        **{f"videos/{camera_key(name)}": video for name in part.layout.cameras},
        **{f"stats/{key}": figures for key, figures in stats.items()},
        "meta/episodes": _place(index // EPISODES_PER_TABLE),
    }
    return {
        "episode_index": index,
        "tasks": [entry.task],
        "length": entry.steps,
        "outcome": entry.outcome,
        "dataset_from_index": start,
        "dataset_to_index": start + entry.steps,
        **{f"{name}/{key}": group[key] for name, group in groups.items() for key in group},
    }


def _info(manifest: Manifest) -> dict[str, Any]:
    entries = manifest.episodes
    return {
        "codebase_version": "v3.0",
        "robot_type": manifest.layout.robot,
        "fps": manifest.layout.fps,
        "total_episodes": len(entries),
        "total_frames": sum(entry.steps for entry in entries),
        "total_tasks": len({entry.task for entry in entries}),
        "chunks_size": FILES_PER_CHUNK,
        "data_files_size_in_mb": 100,
        "video_files_size_in_mb": 200,
        "splits": {"train": f"0:{len(entries)}"},
        "data_path": _DATA,
        "video_path": _VIDEO if manifest.layout.cameras else None,
        "features": features(manifest.layout),
    }


def _column(values: np.ndarray[Any, Any]) -> pa.Array:
    """lerobot wants a fixed-size list, but a plain column where there is one dimension."""
    flat = pa.array(values.ravel())
    width = len(flat) // len(values)
    return flat if width == 1 else pa.FixedSizeListArray.from_arrays(flat, width)


def _read(path: Path) -> pa.Table:
    with pq.ParquetFile(path) as file:
        return file.read(use_threads=False)


def _parquet(change: Change, table: pa.Table, **options: bool) -> Path:
    path = change.new_file()
    pq.write_table(table.combine_chunks(), path, row_group_size=len(table), **options)
    return path


def _json(change: Change, content: Any) -> Path:
    path = change.new_file()
    path.write_text(json.dumps(content, indent=2) + "\n")
    return path
