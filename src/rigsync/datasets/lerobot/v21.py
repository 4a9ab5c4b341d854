"""LeRobot v2.1, with the `modality.json` and `stats.json` that GR00T adds to it."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from rigsync.bags.tables.table import SUBTASK_COLUMN
from rigsync.datasets.episode import Episode, instructions
from rigsync.datasets.format import Part, Staged
from rigsync.datasets.journal import Change
from rigsync.datasets.lerobot.meta import Table, camera_key, common_info, usage
from rigsync.datasets.lerobot.rows import LeRobot, task_numbers, total_stats
from rigsync.datasets.manifest import Entry, Layout, Manifest
from rigsync.datasets.statistics import QUANTILES, Summary
from rigsync.spec.errors import DataError, UsageError

EPISODES_PER_CHUNK = 1000
# lerobot 0.3.3 checks float32 timestamps to 0.1 ms, and past this they are 0.12 ms apart.
MAX_EPISODE_S = 1024

_DATA = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
_VIDEO = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
_EPISODE_STATS = "meta/episodes_stats.jsonl"


class LeRobotV21(LeRobot):
    def usage(self, layout: Layout) -> str:
        return usage("v2.1", layout)

    def stage(
        self, episode: Episode, layout: Layout, folder: Path, on_step: Callable[[], None]
    ) -> Staged:
        for name, camera in episode.cameras.items():
            if camera.is_depth:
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

    def episode_files(self, layout: Layout, index: int) -> dict[str, str]:
        place = {"episode_chunk": index // EPISODES_PER_CHUNK, "episode_index": index}
        keys = map(camera_key, layout.cameras)
        videos = {key: _VIDEO.format(video_key=key, **place) for key in keys}
        return {"data": _DATA.format(**place), **videos}

    def subtask_columns(self, entry: Entry, fps: int) -> dict[str, pa.Array]:
        """This version has no form of its own for them."""
        return {SUBTASK_COLUMN: pa.array(instructions(entry.task, entry.subtasks, entry.steps))}

    def append(
        self, change: Change, manifest: Manifest, parts: list[Part], total: dict[str, Summary]
    ) -> dict[str, Path]:
        stats = [
            {"episode_index": added.index, "stats": _without_quantiles(added.stats)}
            for added in self.add_rows(change, manifest, parts)
        ]
        episodes = (
            {"episode_index": n, "tasks": [e.task], "length": e.steps, "outcome": e.outcome}
            for n, e in enumerate(manifest.episodes)
        )
        tasks = ({"task_index": n, "task": task} for task, n in task_numbers(manifest).items())
        keep = len(manifest.episodes) - len(parts)
        return {
            # First: lerobot loads every data file that it finds, and fails on one not listed here.
            "meta/episodes.jsonl": _lines(change, episodes),
            "meta/tasks.jsonl": _lines(change, tasks),
            _EPISODE_STATS: _lines(change, stats, keep),
            "meta/stats.json": change.new_json(total_stats(manifest, total)),
            "meta/modality.json": change.new_json(_modality(manifest.layout)),
            "meta/info.json": change.new_json(_info(manifest)),
        }


def _without_quantiles(stats: Table) -> Table:
    return {key: {n: v for n, v in s.items() if n not in QUANTILES} for key, s in stats.items()}


def _lines(change: Change, rows: Iterable[Any], kept_stats: int = 0) -> Path:
    """A JSON Lines file, which starts with the statistics of the first `kept_stats` episodes."""
    path = change.new_file()
    with path.open("w") as file:
        if kept_stats:
            with (change.root / _EPISODE_STATS).open() as earlier:
                file.writelines(islice(earlier, kept_stats))
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def _info(manifest: Manifest) -> dict[str, Any]:
    info, episodes = (
        common_info("v2.1", manifest, {SUBTASK_COLUMN: "string"}),
        len(manifest.episodes),
    )
    for key in map(camera_key, manifest.layout.cameras):
        video = info["features"][key]["info"]
        video["video.is_depth_map"] = video.pop("is_depth_map")
    return info | {
        "total_videos": episodes * len(manifest.layout.cameras),
        "total_chunks": -(-episodes // EPISODES_PER_CHUNK),
        "chunks_size": EPISODES_PER_CHUNK,
        "data_path": _DATA,
        "video_path": _VIDEO if manifest.layout.cameras else None,
    }


def _modality(layout: Layout) -> dict[str, Table]:
    observed = (key for key in layout.vectors if key.startswith("observation."))
    return {
        "state": {name: group for key in observed for name, group in _groups(layout, key).items()},
        "action": _groups(layout, "action"),
        "video": {name: {"original_key": camera_key(name)} for name in layout.cameras},
        "annotation": {"human.task_description": {"original_key": "task_index"}},
    }


def _groups(layout: Layout, key: str) -> Table:
    """The ranges of dimensions in one feature: a stream's, with deltas apart from the rest."""
    groups: Table = {}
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
