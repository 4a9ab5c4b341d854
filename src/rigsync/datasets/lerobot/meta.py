"""How LeRobot describes features, statistics and tasks."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from rigsync.datasets.lerobot.video import DEPTH_ENCODER, DEPTH_SCALE, pixel_format
from rigsync.datasets.manifest import CameraLayout, Layout
from rigsync.datasets.statistics import QUANTILES, Summary

ByFeature = dict[str, dict[str, Any]]

EPISODE_ID = "sync.episode_id"
STATS = "meta/stats.json"

_SCALARS = {
    "timestamp": "float32",
    "frame_index": "int64",
    "episode_index": "int64",
    "index": "int64",
    "task_index": "int64",
}


def camera_key(stream: str) -> str:
    return f"observation.images.{stream}"


def features(layout: Layout, more: dict[str, str] | None = None) -> ByFeature:
    """`more` are further columns with their types."""
    declared: ByFeature = {
        key: {"dtype": vector.dtype, "shape": [len(vector.names)], "names": vector.names}
        for key, vector in layout.vectors.items()
    }
    declared |= {
        camera_key(name): _video(camera, layout) for name, camera in layout.cameras.items()
    }
    has_sync = any(key.startswith("sync.") for key in layout.vectors)
    texts = dict.fromkeys([*layout.texts, *[EPISODE_ID] * has_sync], "string")
    for key, dtype in (texts | _SCALARS | (more or {})).items():
        declared[key] = {"dtype": dtype, "shape": [1], "names": None}
    return declared


def _video(camera: CameraLayout, layout: Layout) -> dict[str, Any]:
    channels = 1 if camera.is_depth else 3
    info = {
        "video.height": camera.height,
        "video.width": camera.width,
        "video.codec": (DEPTH_ENCODER if camera.is_depth else layout.encoder)["codec"],
        "video.pix_fmt": pixel_format(camera.height, camera.width, camera.is_depth),
        "video.fps": layout.fps,
        "video.channels": channels,
        "has_audio": False,
        "is_depth_map": camera.is_depth,
    }
    if camera.is_depth:
        info |= {"depth_unit": "mm"} | {f"video.{key}": v for key, v in DEPTH_SCALE.items()}
    shape, names = [camera.height, camera.width, channels], ["height", "width", "channels"]
    return {"dtype": "video", "shape": shape, "names": names, "info": info}


def stats_of(summaries: dict[str, Summary], declared: ByFeature, steps: int) -> ByFeature:
    """Statistics by feature. A camera's are [3, 1, 1] from 0 to 1; depth is [1, 1, 1] in mm."""
    stats = {}
    for key, summary in summaries.items():
        figures = summary.figures()
        if key in declared and declared[key]["dtype"] == "video":
            full = 1 if declared[key]["info"]["is_depth_map"] else 255
            figures = {name: (levels / full).reshape(-1, 1, 1) for name, levels in figures.items()}
        stats[key] = {name: values.tolist() for name, values in figures.items()}
        stats[key]["count"] = [steps]
    return stats


def numbering_stats(
    episodes: Sequence[int], tasks: Sequence[int], lengths: Sequence[int], start: int
) -> ByFeature:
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
