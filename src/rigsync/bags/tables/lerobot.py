"""Read the episodes of a LeRobot dataset: v2.0, v2.1 or v3.0."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rigsync.bags.opening import LEROBOT_INFO
from rigsync.bags.tables.table import SUBTASK_COLUMN, Frame, Table, check_claim
from rigsync.spec.errors import DataError
from rigsync.spec.vocabulary import UNKNOWN

_NUMBERING = ("timestamp", "frame_index", "episode_index", "index", "task_index")
_PACKETS = {"h264": "h264_mp4toannexb", "hevc": "hevc_mp4toannexb", "av1": "null", "vp9": "null"}
_TOP_DEPTH_CODE = 4095


def episode_numbers(root: Path) -> list[int]:
    return sorted(_meta(root)[1])


def read_episode(root: Path, number: int) -> Table:
    info, episodes, tasks = _meta(root)
    about, features = episodes[number], info["features"]

    def located(template: str, prefix: str, **more: str) -> Path:
        place = {key: about.get(f"{prefix}/{key}") for key in ("chunk_index", "file_index")}
        chunk = number // info.get("chunks_size", 1000)
        name = Path(template.format(episode_index=number, episode_chunk=chunk, **place, **more))
        if name.is_absolute() or ".." in name.parts:
            raise DataError(
                f"{root / LEROBOT_INFO} names {name}, outside the dataset", "Correct it."
            )
        return root / name

    files = [located(info["data_path"], "data")]
    rows = _read(files[0], filters=pc.field("episode_index") == number)
    check_claim(files[0], 0, len(rows))
    columns, cameras = {}, dict[str, Any]()
    for key, feature in features.items():
        if feature["dtype"] == "video":
            files.append(located(info["video_path"], f"videos/{key}", video_key=key))
            start_s = about.get(f"videos/{key}/from_timestamp", 0.0)
            scale = feature.get("info") or {}
            cameras[key] = partial(_video, files[-1], start_s, info["fps"], len(rows), scale)
        elif feature["dtype"] == "image":
            cameras[key] = partial(_stills, rows[key])
        elif feature["dtype"] == "language":  # Under its own name, lerobot would misread the text.
            columns[f"{key}_json"] = _array(rows[key], "string")
            if key == "language_persistent":
                columns[SUBTASK_COLUMN] = _subtasks(rows[key], rows["timestamp"])
        elif key not in _NUMBERING and not key.startswith("sync.") and key in rows.column_names:
            columns[key] = _array(rows[key], feature["dtype"])
    said = [tasks.get(index, UNKNOWN) for index in rows["task_index"].to_pylist()]
    if len(set(said)) > 1:  # An episode of ours has one task.
        columns["step_task"] = np.array(said, object)[:, None]
    return Table(
        robot=info.get("robot_type") or UNKNOWN,
        fps=info["fps"],
        task=said[0],
        times_s=rows["timestamp"].to_numpy().astype(float),
        columns=columns,
        names={key: _names(features[key].get("names")) for key in columns if key in features},
        cameras=cameras,
        depths={key for key in cameras if _is_depth(features[key].get("info") or {})},
        files=files,
    )


def _meta(root: Path) -> tuple[dict[str, Any], dict[int, dict[str, Any]], dict[int, str]]:
    return _read_meta(root, (root / LEROBOT_INFO).stat().st_mtime_ns)


@lru_cache(maxsize=4)
def _read_meta(root: Path, _: int) -> tuple[dict[str, Any], dict[int, Any], dict[int, str]]:
    info = json.loads((root / LEROBOT_INFO).read_bytes())
    if (version := str(info.get("codebase_version"))) not in ("v2.0", "v2.1", "v3.0"):
        raise DataError(f"{root} is LeRobot {version}", "Convert it to v2.0, v2.1 or v3.0.")
    if version == "v3.0":
        episodes = []
        for path in sorted(root.glob("meta/episodes/*/*.parquet")):
            wanted = [name for name in pq.read_schema(path).names if not name.startswith("stats/")]
            episodes += _read(path, columns=wanted).to_pylist()
        tasks = _read(root / "meta/tasks.parquet").to_pylist()
    else:
        episodes, tasks = (
            [json.loads(line) for line in (root / name).read_bytes().splitlines() if line.strip()]
            for name in ("meta/episodes.jsonl", "meta/tasks.jsonl")
        )
    # pandas stores a task's text as the table's index, which has no name in some versions.
    texts = {each["task_index"]: each.get("task") or each["__index_level_0__"] for each in tasks}
    return info, {each["episode_index"]: each for each in episodes}, texts


def _read(path: Path, **options: Any) -> pa.Table:
    about = pq.read_metadata(path)
    groups = map(about.row_group, range(about.num_row_groups))
    chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
    check_claim(path, sum(max(8 * c.num_values, c.total_uncompressed_size) for c in chunks))
    # A text that is stored once may stand in every row.
    texts = [each.name for each in about.schema.to_arrow_schema() if each.type == pa.string()]
    table = pq.read_table(path, read_dictionary=texts, use_threads=False, **options)
    parts = [part for name in texts if name in table.column_names for part in table[name].chunks]
    lengths = (pc.binary_length(part.dictionary).take(part.indices) for part in parts)
    check_claim(path, sum(pc.sum(each, min_count=0).as_py() for each in lengths))
    return table


def _array(column: pa.ChunkedArray, dtype: str) -> Any:
    values = column.to_pylist()
    if dtype in np.sctypeDict:
        return np.array(values, dtype).reshape(len(values), -1)
    texts = (each if isinstance(each, str) else json.dumps(each, default=str) for each in values)
    return np.array(list(texts), object)[:, None]


def _subtasks(said: pa.ChunkedArray, times_s: pa.ChunkedArray) -> Any:
    marks = [each for each in said[0].as_py() or () if each["style"] == "subtask"]
    marks.sort(key=lambda each: each["timestamp"])
    begun = np.searchsorted([each["timestamp"] for each in marks], times_s.to_numpy(), side="right")
    return np.array(["", *(each["content"] for each in marks)], object)[begun, None]


def _names(given: Any) -> list[str]:
    """Older datasets group them, as in {"motors": [...]}."""
    if isinstance(given, dict):
        return [n for key, own in given.items() for n in (own if isinstance(own, list) else [key])]
    return [str(n) for each in given or () for n in (each if isinstance(each, list) else [each])]


def _is_depth(info: dict[str, Any]) -> bool:
    return "video.depth_max" in info


def _stills(column: pa.ChunkedArray) -> Iterator[Frame]:
    return (Frame(row, "image", each["bytes"].as_py() or b"") for row, each in enumerate(column))


def _video(
    path: Path, start_s: float, fps: float, count: int, scale: dict[str, Any]
) -> Iterator[Frame]:
    """Its packets as they are, where a bag could hold them so."""
    with av.open(str(path)) as video:
        stream: Any = video.streams.video[0]
        codec, first_s = (
            stream.codec.canonical_name,
            float((stream.start_time or 0) * stream.time_base),
        )
        video.seek(round((first_s + start_s + 0.5 / fps) / stream.time_base), stream=stream)
        is_copied = codec in _PACKETS and not _is_depth(scale)
        items: Any = video.demux(stream) if is_copied else video.decode(stream)
        unboxing = av.BitStreamFilterContext(_PACKETS.get(codec, "null"), stream)
        # MP4 may keep AV1's sequence header apart, after four bytes of its own.
        head = (stream.codec_context.extradata or b"")[4:] * (codec == "av1")
        for item in (each for each in items if each.pts is not None):
            row = round((item.pts * stream.time_base - first_s - start_s) * fps)
            if row >= count and (not is_copied or item.is_keyframe):
                return
            if is_copied:
                before = head * item.is_keyframe
                yield Frame(row, codec, before + b"".join(map(bytes, unboxing.filter(item))))
            else:
                is_depth = _is_depth(scale)
                pixels = item.to_ndarray(format=None if is_depth else "rgb24")
                yield Frame(row, "", _millimetres(pixels, scale) if is_depth else pixels)


def _millimetres(codes: Any, scale: dict[str, Any]) -> Any:
    near_m, far_m, shift_m = (scale[f"video.{key}"] for key in ("depth_min", "depth_max", "shift"))
    share = codes / _TOP_DEPTH_CODE
    depths_m = near_m + share * (far_m - near_m)
    if scale["video.use_log"]:
        depths_m = (near_m + shift_m) * ((far_m + shift_m) / (near_m + shift_m)) ** share - shift_m
    return np.where(codes > 0, np.rint(depths_m * 1000), 0).clip(0, 65_535).astype(np.uint16)
