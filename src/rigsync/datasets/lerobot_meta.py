"""How LeRobot describes features, statistics and tasks."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from rigsync.datasets.manifest import Layout
from rigsync.datasets.statistics import QUANTILES, Summary
from rigsync.datasets.video import pixel_format

Table = dict[str, dict[str, Any]]

_SCALARS = {
    "sync.episode_id": "string",
    "timestamp": "float32",
    "frame_index": "int64",
    "episode_index": "int64",
    "index": "int64",
    "task_index": "int64",
}


def camera_key(stream: str) -> str:
    return f"observation.images.{stream}"


def features(layout: Layout) -> Table:
    declared: Table = {
        key: {"dtype": vector.dtype, "shape": [len(vector.names)], "names": vector.names}
        for key, vector in layout.vectors.items()
    }
    for name, camera in layout.cameras.items():
        declared[camera_key(name)] = {
            "dtype": "video",
            "shape": [camera.height, camera.width, 3],
            "names": ["height", "width", "channels"],
            "info": {
                "video.height": camera.height,
                "video.width": camera.width,
                "video.codec": layout.encoder["codec"],
                "video.pix_fmt": pixel_format(camera.height, camera.width),
                "video.fps": layout.fps,
                "video.channels": 3,
                "has_audio": False,
                "is_depth_map": False,
            },
        }
    for key, dtype in _SCALARS.items():
        declared[key] = {"dtype": dtype, "shape": [1], "names": None}
    return declared


def stats_of(summaries: dict[str, Summary], declared: Table, steps: int) -> Table:
    """Statistics by feature. A camera's have the shape [3, 1, 1] and run from 0 to 1."""
    stats = {}
    for key, summary in summaries.items():
        figures = summary.figures()
        if key in declared and declared[key]["dtype"] == "video":
            figures = {name: (levels / 255).reshape(-1, 1, 1) for name, levels in figures.items()}
        stats[key] = {name: values.tolist() for name, values in figures.items()}
        stats[key]["count"] = [steps]
    return stats


def numbering_stats(
    episodes: Sequence[int], tasks: Sequence[int], lengths: Sequence[int], start: int
) -> Table:
    """Statistics of the columns that number a run of episodes, whose first row is `start`."""
    steps, counts = sum(lengths), np.array(lengths)
    summaries = {
        "episode_index": Summary.of(np.array(episodes), counts),
        "task_index": Summary.of(np.array(tasks), counts),
    }
    shares = {"min": 0.0, "max": 1.0, "mean": 0.5, **QUANTILES}
    index = {name: [start + share * (steps - 1)] for name, share in shares.items()}
    index |= {"std": [((steps**2 - 1) / 12) ** 0.5], "count": [steps]}
    return stats_of(summaries, {}, steps) | {"index": index}


def tasks_table(tasks: list[str]) -> pa.Table:
    """Unless pandas is told that `task` is the index, lerobot hands out numbers as tasks."""
    types = {"task_index": ("int64", "int64"), "task": ("unicode", "object")}
    columns = [
        {"name": n, "field_name": n, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for n, (kind, dtype) in types.items()
    ]
    pandas = {"index_columns": ["task"], "column_indexes": [], "columns": columns}
    content = {"task_index": np.arange(len(tasks), dtype=np.int64), "task": tasks}
    return pa.table(content, metadata={"pandas": json.dumps(pandas)})
