"""LeRobot v2.1, with the `modality.json` and `stats.json` that GR00T adds to it."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from rigsync.bags.opening import LEROBOT_INFO
from rigsync.bags.tables.table import SUBTASK_COLUMN
from rigsync.datasets.episode import Episode, instructions
from rigsync.datasets.format import Part, Staged
from rigsync.datasets.journal import Change
from rigsync.datasets.lerobot.meta import STATS, ByFeature
from rigsync.datasets.lerobot.rows import (
    LeRobot,
    episode_facts,
    task_numbers,
    total_stats,
    video_keys,
)
from rigsync.datasets.manifest import EpisodeEntry, Layout, Manifest
from rigsync.datasets.statistics import QUANTILES, Summary
from rigsync.spec.errors import DataError, UsageError

EPISODES_PER_CHUNK = 1000
# lerobot 0.3.3 checks float32 timestamps to 0.1 ms, and past this they are 0.12 ms apart.
MAX_EPISODE_S = 1024

_MODALITY = "meta/modality.json"
_EPISODE_STATS = "meta/episodes_stats.jsonl"


class LeRobotV21(LeRobot):
    version = "v2.1"
    data_path = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
    video_path = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
    subtask_types = {SUBTASK_COLUMN: "string"}

    def place(self, index: int) -> dict[str, int]:
        """Return the `episode_chunk` and `episode_index` that fill in this episode's paths."""
        return {"episode_chunk": index // EPISODES_PER_CHUNK, "episode_index": index}

    def stage(
        self, episode: Episode, layout: Layout, folder: Path, on_step: Callable[[], None]
    ) -> Staged:
        """Encode an episode's videos and rows into `folder`, and return the files and statistics.

        Raise a `UsageError` for a depth video, and a `DataError` for an episode over
        `MAX_EPISODE_S`, neither of which lerobot can read in this version.
        """
        for name, camera in episode.cameras.items():
            if camera.is_depth and not camera.is_stills:
                raise UsageError(
                    f"'{name}' is depth, and LeRobot v2.1 reads every video as 8-bit colour",
                    "Use --format lerobot-v3 or rlds, or a rig file that leaves it out.",
                )
        if episode.steps - 1 > MAX_EPISODE_S * episode.fps:
            raise DataError(
                f"Episode {episode.id} lasts {episode.steps / episode.fps:.1f} s, and lerobot "
                f"cannot open a v2.1 dataset with an episode over {MAX_EPISODE_S} s",
                "Cut the bag into shorter episodes, or use --format lerobot-v3.",
            )
        return super().stage(episode, layout, folder, on_step)

    def language_columns(
        self, entry: EpisodeEntry, layout: Layout, data: pa.Table
    ) -> dict[str, pa.Array]:
        """Return one text column with each step's subtask, or the task where none holds.

        This version has no form of its own for subtasks.
        """
        return {SUBTASK_COLUMN: pa.array(instructions(entry.task, entry.subtasks, entry.steps))}

    def append(
        self, change: Change, manifest: Manifest, parts: list[Part], total: dict[str, Summary]
    ) -> dict[str, Path]:
        """Plan in `change` to add `parts`, and return the new files of `meta/` by their paths.

        They are in the order to publish them. GR00T's `modality.json` is among them, unless one was
        copied from a source dataset.
        """
        # lerobot wants the lists and the files to agree, which no order of renames can keep up.
        change.must_outlive_us = True
        stats = [
            {"episode_index": added.index, "stats": _without_quantiles(added.stats)}
            for added in self.add_rows(change, manifest, parts)
        ]
        episodes = (episode_facts(index, entry) for index, entry in enumerate(manifest.episodes))
        tasks = ({"task_index": n, "task": task} for task, n in task_numbers(manifest).items())
        keep = len(manifest.episodes) - len(parts)
        files = {
            # First: lerobot loads every data file that it finds, and fails on one not listed here.
            "meta/episodes.jsonl": _lines(change, episodes),
            "meta/tasks.jsonl": _lines(change, tasks),
            _EPISODE_STATS: _lines(change, stats, keep),
            STATS: change.new_json(total_stats(manifest, total)),
        }
        if _MODALITY not in manifest.copied_files:
            files[_MODALITY] = change.new_json(_modality(manifest.layout))
        return files | {LEROBOT_INFO: change.new_json(self._info(manifest))}

    def _info(self, manifest: Manifest) -> dict[str, Any]:
        """Return the content of `info.json`, in the terms of version 2.1."""
        episodes, cameras = len(manifest.episodes), video_keys(manifest.layout)
        info = self.info(
            manifest,
            total_videos=episodes * len(cameras),
            total_chunks=-(-episodes // EPISODES_PER_CHUNK),
            chunks_size=EPISODES_PER_CHUNK,
        )
        for key in cameras.values():
            video = info["features"][key]["info"]
            video["video.is_depth_map"] = video.pop("is_depth_map")
        return info


def _without_quantiles(stats: ByFeature) -> ByFeature:
    """Return statistics without their quantiles."""
    return {key: {n: v for n, v in s.items() if n not in QUANTILES} for key, s in stats.items()}


def _lines(change: Change, rows: Iterable[Any], kept_stats: int = 0) -> Path:
    """Write `rows` as JSON Lines to a scratch file of `change`, and return its path.

    The file starts with the first `kept_stats` lines of the dataset's `episodes_stats.jsonl`.
    """
    path = change.new_file()
    with path.open("w") as file:
        if kept_stats:
            with (change.root / _EPISODE_STATS).open() as earlier:
                file.writelines(islice(earlier, kept_stats))
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def _modality(layout: Layout) -> dict[str, ByFeature]:
    """Return the content of `modality.json`, by which GR00T finds states, actions and videos."""
    observed = (key for key in layout.vectors if key.startswith("observation."))
    return {
        "state": {name: group for key in observed for name, group in _groups(layout, key).items()},
        "action": _groups(layout, "action"),
        "video": {name: {"original_key": key} for name, key in layout.camera_keys.items()},
        "annotation": {"human.task_description": {"original_key": "task_index"}},
    }


def _groups(layout: Layout, key: str) -> ByFeature:
    """Return one feature's ranges of columns for `modality.json`, by the name of their stream.

    Each has `start`, `end` and `original_key`, and a delta has `absolute` false. A stream with both
    deltas and absolute columns gives several. A feature that the layout lacks gives none.
    """
    groups: ByFeature = {}
    if vector := layout.vectors.get(key):
        start, streams = 0, vector.streams or [name.split(".")[0] for name in vector.names]
        meanings = layout.action if key == "action" else {}
        are_deltas = [
            bool(meaning.get("delta")) and place not in meaning.get("absolute_columns", ())
            for stream, run in groupby(streams)
            for meaning in [meanings.get(stream, {})]
            for place, _ in enumerate(run)
        ]
        for (stream, is_delta), run in groupby(zip(streams, are_deltas, strict=True)):
            end = start + len(list(run))
            name = f"{stream}_{start}" if stream in groups else stream
            groups[name], start = {"start": start, "end": end, "original_key": key}, end
            if is_delta:
                groups[name]["absolute"] = False
    return groups
