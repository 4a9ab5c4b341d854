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

_SCALARS: dict[str, str] = {
    "timestamp": "float32",
    "frame_index": "int64",
    "episode_index": "int64",
    "index": "int64",
    "task_index": "int64",
}


def features(layout: Layout, more: dict[str, str] | None = None) -> ByFeature:
    """Return the `features` of LeRobot's `info.json`: the type, shape and names of each.

    They cover every column and camera. `more` gives further scalar columns with their types. What a
    source dataset declared stays as it was, as far as it is still true.
    """
    source, declared = layout.origin.features, dict[str, dict[str, Any]]()
    for key, vector in layout.vectors.items():
        true = {"dtype": vector.dtype, "shape": list(vector.shape) or [len(vector.names)]}
        names = None if vector.shape or "dtype" in source.get(key, {}) else vector.names
        declared[key] = true | {"names": names} | source.get(key, {}) | true
    for name, key in layout.camera_keys.items():
        declared[key] = _camera(layout.cameras[name], layout, source.get(key, {}))
    has_sync = any(key.startswith("sync.") for key in layout.vectors)
    texts = dict.fromkeys([*layout.texts, *([EPISODE_ID] if has_sync else [])], "string")
    for key, dtype in (texts | numbering_types(layout) | (more or {})).items():
        declared[key] = {"dtype": dtype, "shape": [1], "names": None}
    return declared


def numbering_types(layout: Layout) -> dict[str, str]:
    """Return the type of each column that numbers the rows. A source's wider time stays wide."""
    is_wide = layout.origin.features.get("timestamp", {}).get("dtype") == "float64"
    return _SCALARS | {"timestamp": "float64"} if is_wide else _SCALARS


def _camera(camera: CameraLayout, layout: Layout, source: dict[str, Any]) -> dict[str, Any]:
    """Describe a camera as a feature of `info.json`, keeping what its `source` dataset stated."""
    channels = 1 if camera.is_depth else 3
    shape, names = [camera.height, camera.width, channels], ["height", "width", "channels"]
    stated = list(source.get("shape") or ())
    if len(stated) == 3 and stated[0] <= 4 < stated[2]:
        shape, names = [channels, *shape[:2]], ["channels", *names[:2]]
    names = source.get("names") or names  # Without names, lerobot cannot make a policy.
    if camera.is_stills:
        return source | {"shape": shape, "names": names}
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
    feature = source | {"dtype": "video", "shape": shape, "names": names, "info": info}
    if "video_info" in source:  # GR00T reads the rate from this older place.
        feature["video_info"] = {
            key: info.get(key, info.get(key.removeprefix("video."), value))
            for key, value in source["video_info"].items()
        }
    return feature


def stats_of(summaries: dict[str, Summary], layout: Layout | None, steps: int) -> ByFeature:
    """Return each feature's min, max, mean, std, quantiles and count, as lists for LeRobot.

    The count is `steps`. With a `layout`, colours are shaped [3, 1, 1] and run from 0 to 1, and
    depth is shaped [1, 1, 1] in its stored unit. Without one, all are flat and unscaled.
    """
    shapes: dict[str, tuple[int, ...]] = {}
    scales: dict[str, float] = {}
    if layout:
        shapes = {key: vector.shape for key, vector in layout.vectors.items() if vector.shape}
        for name, key in layout.camera_keys.items():
            shapes[key] = (-1, 1, 1)
            scales[key] = mm_per_depth_unit(layout, name) if layout.cameras[name].is_depth else 255
    stats = {}
    for key, summary in summaries.items():
        stats[key] = {
            name: (values / scales.get(key, 1)).reshape(shapes.get(key, -1)).tolist()
            for name, values in summary.figures().items()
        }
        stats[key]["count"] = [steps]
    return stats


def mm_per_depth_unit(layout: Layout, name: str) -> int:
    """Return the millimetres in one stored unit of a camera's depth: 1, or 1000 for metres.

    Our depth videos are in millimetres. Depth images keep the unit of their source.
    """
    info = layout.origin.features.get(layout.camera_keys[name], {}).get("info") or {}
    return 1000 if layout.cameras[name].is_stills and info.get("depth_unit") == "m" else 1


def numbering_stats(
    episodes: Sequence[int], tasks: Sequence[int], lengths: Sequence[int], start: int
) -> ByFeature:
    """Compute the statistics of `episode_index`, `task_index` and `index` for a run of episodes.

    The three sequences give each episode's number, task number and count of steps. `start` is the
    number of the first one's first row.
    """
    steps, counts = sum(lengths), np.array(lengths)
    summaries = {
        "episode_index": Summary.of(np.array(episodes), counts),
        "task_index": Summary.of(np.array(tasks), counts),
    }
    shares = {"min": 0.0, "max": 1.0, "mean": 0.5, **QUANTILES}
    index = {name: [start + share * (steps - 1)] for name, share in shares.items()}
    index |= {"std": [((steps**2 - 1) / 12) ** 0.5], "count": [steps]}
    return stats_of(summaries, None, steps) | {"index": index}


def tasks_table(tasks: list[str]) -> pa.Table:
    """Make LeRobot's table of tasks, with pandas metadata that makes `task` the index.

    Unless pandas takes `task` as the index, lerobot hands out numbers as tasks.
    """
    types = {"task_index": ("int64", "int64"), "task": ("unicode", "object")}
    columns = [
        {"name": n, "field_name": n, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for n, (kind, dtype) in types.items()
    ]
    pandas = {"index_columns": ["task"], "column_indexes": [], "columns": columns}
    content = {"task_index": np.arange(len(tasks), dtype=np.int64), "task": tasks}
    return pa.table(content, metadata={"pandas": json.dumps(pandas)})
