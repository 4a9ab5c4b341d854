"""The rows and videos of an episode, which are the same in every version of LeRobot."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rigsync.datasets.episode import Episode
from rigsync.datasets.format import DatasetFormat, Part, Staged
from rigsync.datasets.journal import Change
from rigsync.datasets.lerobot import meta
from rigsync.datasets.lerobot.meta import ByFeature, camera_key, features, numbering_stats, stats_of
from rigsync.datasets.lerobot.video import CODECS, DEPTH_SCALE, encode_cameras
from rigsync.datasets.manifest import EpisodeEntry, Layout, Manifest
from rigsync.datasets.statistics import Summary, load_summaries


@dataclass(frozen=True)
class Numbered:
    """An episode in its place: `start` is the number of its first row."""

    part: Part
    index: int
    start: int
    stats: ByFeature


class LeRobot(DatasetFormat):
    """A version gives its paths as `info.json` holds them, and the `place` that fills them in."""

    version: str
    data_path: str
    video_path: str
    subtask_types: dict[str, str]  # of its `subtask_columns`

    def place(self, index: int) -> dict[str, int]:
        raise NotImplementedError

    def episode_files(self, layout: Layout, index: int) -> dict[str, str]:
        place, keys = self.place(index), map(camera_key, layout.cameras)
        videos = {key: self.video_path.format(video_key=key, **place) for key in keys}
        return {"data": self.data_path.format(**place), **videos}

    def usage(self, layout: Layout) -> str:
        text = (
            f"LeRobot {self.version}.\n\n"
            "```python\nfrom lerobot.datasets.lerobot_dataset import LeRobotDataset\n\n"
            'dataset = LeRobotDataset("local/dataset", root="PATH/TO/THIS/FOLDER")\n```\n\n'
            f"Normalisation statistics are in `{meta.STATS}`."
        )
        if any(camera.is_depth for camera in layout.cameras.values()):
            text += f" Depths beyond {DEPTH_SCALE['depth_max']:g} m read as 0, which is invalid."
        return text

    def info(self, manifest: Manifest, **own: int) -> dict[str, Any]:
        """What `info.json` holds, with the version's `own` keys."""
        entries, layout = manifest.episodes, manifest.layout
        return {
            "codebase_version": self.version,
            "robot_type": layout.robot,
            "fps": layout.fps,
            "total_episodes": len(entries),
            "total_frames": sum(entry.steps for entry in entries),
            "total_tasks": len({entry.task for entry in entries}),
            "splits": {"train": f"0:{len(entries)}"},
            "features": features(layout, self.subtask_types if layout.has_subtasks else None),
            **own,
            "data_path": self.data_path,
            "video_path": self.video_path if layout.cameras else None,
        }

    def encoder(self, episode: Episode, codec: str) -> dict[str, Any]:
        return CODECS[codec]

    def stage(
        self, episode: Episode, layout: Layout, folder: Path, on_step: Callable[[], None]
    ) -> Staged:
        videos = {name: folder / f"{n}.mp4" for n, name in enumerate(episode.cameras)}
        levels = encode_cameras(episode, videos, on_step, layout.encoder)
        steps = np.arange(episode.steps, dtype=np.int64)
        arrays = {key: vector.values for key, vector in episode.vectors.items()}
        arrays |= {"timestamp": (steps / episode.fps).astype(np.float32), "frame_index": steps}
        columns = {key: _column(values) for key, values in arrays.items()}
        columns |= {key: pa.array(texts, pa.string()) for key, texts in episode.texts.items()}
        columns[meta.EPISODE_ID] = pa.repeat(episode.id, episode.steps)
        pq.write_table(pa.table(columns), folder / "data.parquet", compression="none")
        files = {camera_key(name): path for name, path in videos.items()}
        summaries = {key: Summary.of(values) for key, values in arrays.items()}
        summaries |= {camera_key(name): summary for name, summary in levels.items()}
        return {"data": folder / "data.parquet", **files}, summaries

    def read_sync(self, path: Path, layout: Layout, step: int) -> dict[str, list[Any]]:
        row = read_parquet(path).slice(step, 1).to_pylist()[0]
        return {key: value if isinstance(value, list) else [value] for key, value in row.items()}

    def subtask_columns(self, entry: EpisodeEntry, fps: int) -> dict[str, pa.Array]:
        raise NotImplementedError

    def add_rows(self, change: Change, manifest: Manifest, parts: list[Part]) -> Iterator[Numbered]:
        """Number `parts`, the last episodes of `manifest`. Add their videos, then their rows."""
        first = len(manifest.episodes) - len(parts)
        start = sum(entry.steps for entry in manifest.episodes[:first])
        tasks, declared = task_numbers(manifest), features(manifest.layout)
        columns = [key for key, feature in declared.items() if feature["dtype"] != "video"]
        for index, part in enumerate(parts, first):
            steps, task = part.entry.steps, tasks[part.entry.task]
            data = read_parquet(part.files["data"])
            numbered = {key: data[key] for key in data.column_names} | {
                "episode_index": np.full(steps, index, np.int64),
                "index": np.arange(start, start + steps, dtype=np.int64),
                "task_index": np.full(steps, task, np.int64),
            }
            table = {key: numbered[key] for key in columns}
            if manifest.layout.has_subtasks:
                table |= self.subtask_columns(part.entry, manifest.layout.fps)
            files = part.files | {"data": new_parquet(change, pa.table(table))}
            for role, path in reversed(self.episode_files(manifest.layout, index).items()):
                change.add(files[role], path)
            stats = stats_of(load_summaries(part.files["summary"]), declared, steps)
            yield Numbered(
                part, index, start, stats | numbering_stats([index], [task], [steps], start)
            )
            start += steps


def task_numbers(manifest: Manifest) -> dict[str, int]:
    return {task: n for n, task in enumerate(dict.fromkeys(e.task for e in manifest.episodes))}


def total_stats(manifest: Manifest, total: dict[str, Summary]) -> ByFeature:
    tasks, entries = task_numbers(manifest), manifest.episodes
    lengths = [entry.steps for entry in entries]
    numbering = numbering_stats(range(len(entries)), [tasks[e.task] for e in entries], lengths, 0)
    return stats_of(total, features(manifest.layout), sum(lengths)) | numbering


def read_parquet(path: Path) -> pa.Table:
    with pq.ParquetFile(path) as file:
        return file.read(use_threads=False)


def new_parquet(change: Change, table: pa.Table, **options: bool) -> Path:
    path = change.new_file()
    pq.write_table(table.combine_chunks(), path, row_group_size=len(table), **options)
    return path


def _column(values: np.ndarray[Any, Any]) -> pa.Array:
    """lerobot wants a fixed-size list, but a plain column where there is one dimension."""
    flat = pa.array(values.ravel())
    width = len(flat) // len(values)
    return flat if width == 1 else pa.FixedSizeListArray.from_arrays(flat, width)
