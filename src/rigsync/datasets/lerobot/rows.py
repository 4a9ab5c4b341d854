"""The rows and videos of an episode, which are the same in every version of LeRobot."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rigsync.bags.images.image import Image
from rigsync.datasets.cameras import write_cameras
from rigsync.datasets.episode import Episode, instructions
from rigsync.datasets.format import DatasetFormat, Part, Staged
from rigsync.datasets.journal import Change
from rigsync.datasets.lerobot import meta
from rigsync.datasets.lerobot.meta import ByFeature, features, numbering_stats, stats_of
from rigsync.datasets.lerobot.stills import stills_column
from rigsync.datasets.lerobot.video import CODECS, DEPTH_SCALE, encode_video
from rigsync.datasets.manifest import EpisodeEntry, Layout, Manifest
from rigsync.datasets.statistics import Summary, load_summaries
from rigsync.timing.align import runs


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
        """Return the values that put this episode's files into the path templates."""
        raise NotImplementedError

    def episode_files(self, layout: Layout, index: int) -> dict[str, str]:
        """Return the paths of an episode's Parquet file, as "data", and videos, by feature."""
        place, keys = self.place(index), video_keys(layout).values()
        videos = {key: self.video_path.format(video_key=key, **place) for key in keys}
        return {"data": self.data_path.format(**place), **videos}

    def usage(self, layout: Layout) -> str:
        """Return Markdown for the dataset card on how to open the dataset with lerobot."""
        text = (
            f"LeRobot {self.version}.\n\n"
            "```python\nfrom lerobot.datasets.lerobot_dataset import LeRobotDataset\n\n"
            'dataset = LeRobotDataset("local/dataset", root="PATH/TO/THIS/FOLDER")\n```\n\n'
            f"Normalisation statistics are in `{meta.STATS}`."
        )
        if any(layout.cameras[name].is_depth for name in video_keys(layout)):
            text += f" Depths beyond {DEPTH_SCALE['depth_max']:g} m read as 0, which is invalid."
        return text

    def info(self, manifest: Manifest, **own: int) -> dict[str, Any]:
        """Return what `info.json` holds, with the version's `own` keys."""
        entries, layout = manifest.episodes, manifest.layout
        return {
            "codebase_version": self.version,
            "robot_type": layout.robot,
            "fps": layout.fps,
            "total_episodes": len(entries),
            "total_frames": sum(entry.steps for entry in entries),
            "total_tasks": len(task_numbers(manifest)),
            "splits": _splits(entries),
            "features": self.features(layout),
            **own,
            "data_path": self.data_path,
            "video_path": self.video_path if video_keys(layout) else None,
            **layout.origin.info,
        }

    def features(self, layout: Layout) -> ByFeature:
        """Return the features as `info.json` declares them."""
        return features(layout, self.subtask_types if layout.has_subtasks else None)

    def encoder(self, episode: Episode, codec: str) -> dict[str, Any]:
        """Return the settings of the named codec for colour videos. The episode plays no part."""
        return CODECS[codec]

    def stage(
        self, episode: Episode, layout: Layout, folder: Path, on_step: Callable[[], None]
    ) -> Staged:
        """Encode an episode's videos and rows into `folder`, calling `on_step` for each step.

        Return the files, as "data" and by each video's feature, and the statistics by feature. A
        camera that its source stored as images goes into the rows. The columns that depend on the
        episode's place in the dataset are left to `add_rows`.
        """
        videos = {name: folder / f"{n}.mp4" for n, name in enumerate(video_keys(layout))}
        stills: dict[str, pa.Array] = {}

        def write(name: str, images: Iterator[Image]) -> Summary:
            camera = episode.cameras[name]
            if name in videos:
                return encode_video(name, camera, images, videos[name], layout)
            column, levels = stills_column(images, camera, meta.mm_per_depth_unit(layout, name))
            stills[layout.camera_keys[name]] = column
            return levels

        levels = write_cameras(episode, write, on_step)
        steps = np.arange(episode.steps, dtype=np.int64)
        times_s = (steps / episode.fps).astype(meta.numbering_types(layout)["timestamp"])
        arrays = {key: vector.values for key, vector in episode.vectors.items()}
        arrays |= {"timestamp": times_s, "frame_index": steps}
        shapes = {key: vector.shape for key, vector in episode.vectors.items()}
        columns = {key: _column(values, shapes.get(key, ())) for key, values in arrays.items()}
        columns |= {key: pa.array(texts, pa.string()) for key, texts in episode.texts.items()}
        columns |= dict(sorted(stills.items()))
        columns[meta.EPISODE_ID] = pa.repeat(episode.id, episode.steps)
        pq.write_table(pa.table(columns), folder / "data.parquet", compression="none")
        files = {layout.camera_keys[name]: path for name, path in videos.items()}
        summaries = {key: Summary.of(values) for key, values in arrays.items()}
        summaries |= {layout.camera_keys[name]: summary for name, summary in levels.items()}
        return {"data": folder / "data.parquet", **files}, summaries

    def read_sync(self, path: Path, layout: Layout, step: int) -> dict[str, list[Any]]:
        """Return every column of one step of a Parquet file, not just `sync.`, each as a list."""
        row = read_parquet(path).slice(step, 1).to_pylist()[0]
        return {key: value if isinstance(value, list) else [value] for key, value in row.items()}

    def language_columns(
        self, entry: EpisodeEntry, layout: Layout, data: pa.Table
    ) -> dict[str, pa.Array]:
        """Return the columns in which this version holds subtasks and other language."""
        raise NotImplementedError

    def add_rows(self, change: Change, manifest: Manifest, parts: list[Part]) -> Iterator[Numbered]:
        """Plan in `change` to add `parts`, the last episodes of `manifest`, and yield each.

        Each one's rows are rewritten with its episode, row and task numbers and its language
        columns. Its videos are added before its rows. Nothing happens until the result is iterated.

        `timestamp` is always `frame_index / fps`, because lerobot finds images by it.
        """
        first = len(manifest.episodes) - len(parts)
        start = sum(entry.steps for entry in manifest.episodes[:first])
        tasks, declared = task_numbers(manifest), self.features(manifest.layout)
        columns = [key for key, feature in declared.items() if feature["dtype"] != "video"]
        for index, part in enumerate(parts, first):
            entry = part.entry
            steps, task = entry.steps, tasks[entry.task]
            data = read_parquet(part.files["data"])
            numbered = {key: data[key] for key in data.column_names} | {
                "episode_index": np.full(steps, index, np.int64),
                "index": np.arange(start, start + steps, dtype=np.int64),
                "task_index": np.full(steps, task, np.int64),
            }
            for key, changes in entry.origin.task_columns.items() if entry.origin else ():
                indices = [tasks[text] for text in instructions(entry.task, changes, steps)]
                numbered[key] = np.array(indices, declared[key]["dtype"])
            numbered |= self.language_columns(entry, manifest.layout, data)
            table = {key: numbered[key] for key in columns}
            files = part.files | {"data": new_parquet(change, pa.table(table))}
            for role, path in reversed(self.episode_files(manifest.layout, index).items()):
                change.add(files[role], path)
            stats = stats_of(load_summaries(part.files["summary"]), manifest.layout, steps)
            yield Numbered(
                part, index, start, stats | numbering_stats([index], [task], [steps], start)
            )
            start += steps


def video_keys(layout: Layout) -> dict[str, str]:
    """Return the feature of each camera that is stored as video, by stream."""
    return {n: key for n, key in layout.camera_keys.items() if not layout.cameras[n].is_stills}


def task_numbers(manifest: Manifest) -> dict[str, int]:
    """Return each task's number by its text, in the order of first use.

    A source dataset's tasks come first and keep their numbers, since other columns may use them.
    """
    used = (task for entry in manifest.episodes for task in entry.tasks)
    return {task: n for n, task in enumerate(dict.fromkeys([*manifest.layout.origin.tasks, *used]))}


def episode_facts(index: int, entry: EpisodeEntry) -> dict[str, Any]:
    """Return an episode's `episode_index`, `tasks`, `length` and `outcome`, for the episode list.

    Whatever else the list of its source dataset said of it is added, and wins.

    `outcome` is our own column. lerobot's merge keeps it, and its delete drops it.
    """
    own = {"episode_index": index, "tasks": entry.tasks, "length": entry.steps}
    return own | {"outcome": entry.outcome} | (entry.origin.details if entry.origin else {})


def _splits(entries: list[EpisodeEntry]) -> dict[str, str]:
    """Return each split's ranges of episodes, such as "0:5+8:10", by the split's name.

    An episode that is not from a dataset is for training, and so are all if no source names a
    split.
    """
    own = [entry.origin.splits if entry.origin else ["train"] for entry in entries]
    splits = {}
    for name in dict.fromkeys(name for names in own for name in names):
        ranges = runs(np.array([name in names for names in own]))
        splits[name] = "+".join(f"{first}:{end}" for first, end in ranges)
    return splits or {"train": f"0:{len(entries)}"}


def total_stats(manifest: Manifest, total: dict[str, Summary]) -> ByFeature:
    """Return the statistics of the whole dataset, as `stats.json` holds them."""
    tasks, entries = task_numbers(manifest), manifest.episodes
    lengths = [entry.steps for entry in entries]
    numbering = numbering_stats(range(len(entries)), [tasks[e.task] for e in entries], lengths, 0)
    return stats_of(total, manifest.layout, sum(lengths)) | numbering


def read_parquet(path: Path) -> pa.Table:
    with pq.ParquetFile(path) as file:
        return file.read(use_threads=False)


def new_parquet(change: Change, table: pa.Table, **options: bool) -> Path:
    """Write a table to a new scratch file of a change, and return its path."""
    path = change.new_file()
    pq.write_table(table.combine_chunks(), path, row_group_size=len(table), **options)
    return path


def _column(values: np.ndarray[Any, Any], shape: tuple[int, ...]) -> pa.Array:
    """Turn an array with a row for each step into an Arrow column, nested as `shape` says.

    lerobot wants fixed-size lists, but a plain column where there is one dimension.
    """
    column = pa.array(values.ravel())
    width = len(column) // len(values)
    if not shape:
        return column if width == 1 else pa.FixedSizeListArray.from_arrays(column, width)
    for size in reversed(shape):  # Its arrays of several dimensions are lists of any length.
        column = pa.ListArray.from_arrays(np.arange(0, len(column) + 1, size), column)
    return column
