"""RLDS as TFDS stores it, with one shard an episode.

A shard does not know its number, and its name does not say how many there are. So appending
touches no earlier shard, and renumbering only renames.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from av.video.reformatter import VideoReformatter

from rigsync.bags.images.image import Image
from rigsync.datasets.cameras import LevelCounts, convert_colours, write_cameras
from rigsync.datasets.episode import CameraTrack, Episode, instructions
from rigsync.datasets.format import DatasetFormat, Part, Staged
from rigsync.datasets.journal import Change
from rigsync.datasets.manifest import Layout, Manifest
from rigsync.datasets.rlds import tfrecord
from rigsync.datasets.rlds.features import features, image_fields, image_path, vector_path
from rigsync.datasets.statistics import Summary
from rigsync.spec.errors import DataError
from rigsync.spec.vocabulary import Outcome

NAME = "rigsync"
JPEG_QUALITY = 95
MAX_EPISODE_BYTES = 2**31 - 1  # The largest message that protobuf reads.
MAX_EPISODES = 99_999  # With more shards, TFDS expects six digits in every name.

_INFO = "dataset_info.json"
_FRAMING_BYTES = 16
_MEASURE_EVERY = 30  # Decoding an image only to measure it costs far more than storing it.
_TERMINAL = (Outcome.SUCCESS, Outcome.FAILURE, Outcome.UNKNOWN)


class Rlds(DatasetFormat):
    def encoder(self, episode: Episode, codec: str) -> dict[str, Any]:
        """Return the JPEG settings, and each camera's field under `fields`. `codec` is ignored."""
        return {"codec": "jpeg", "quality": JPEG_QUALITY, "fields": image_fields(episode)}

    def usage(self, layout: Layout) -> str:
        """Return Markdown for the dataset card on how to open it, and on each camera's field."""
        fields = layout.encoder["fields"].items()
        return (
            "RLDS, with the step fields of Open X-Embodiment.\n\n"
            "```python\nimport tensorflow_datasets as tfds\n\n"
            'builder = tfds.builder_from_directory("PATH/TO/THIS/FOLDER")\n'
            'episodes = builder.as_dataset(split="train")\n```\n\n'
            "Normalisation statistics are in `metadata.json`. A dot in a feature's name is a level "
            "within a step."
            + "".join(f" Camera `{name}` is `observation.{field}`." for name, field in fields)
        )

    def stage(
        self, episode: Episode, layout: Layout, folder: Path, on_step: Callable[[], None]
    ) -> Staged:
        """Write an episode into `folder` as one TFRecord file, calling `on_step` for each step.

        Return that file as "shard", and the statistics by feature. Raise a `DataError` if it would
        take more than the 2 GiB that protobuf reads.
        """
        spools = {name: folder / f"{n}.images" for n, name in enumerate(episode.cameras)}

        def write(name: str, images: Iterator[Image]) -> Summary:
            return _spool(images, episode.cameras[name], spools[name])

        levels = write_cameras(episode, write, on_step)
        images = {image_path(layout, name): tfrecord.spooled(spools[name]) for name in spools}
        example = tfrecord.example(_fields(episode) | images)
        if (size := tfrecord.size_of(example)) > MAX_EPISODE_BYTES:
            raise DataError(
                f"Episode {episode.id} takes {size / 2**30:.2f} GiB, and RLDS holds 2 GiB at most",
                "Give its cameras a smaller 'size', lower 'fps', or cut it into shorter episodes.",
            )
        tfrecord.write_record(folder / "shard", example)
        for spool in spools.values():
            spool.unlink()
        summaries = {key: Summary.of(vector.values) for key, vector in episode.vectors.items()}
        summaries |= {f"observation.{layout.encoder['fields'][n]}": s for n, s in levels.items()}
        return {"shard": folder / "shard"}, summaries

    def episode_files(self, layout: Layout, index: int) -> dict[str, str]:
        """Return the path of an episode's one TFRecord file, as "shard"."""
        return {"shard": _shard(index)}

    def cut(self, change: Change, manifest: Manifest, keep: int) -> None:
        """Plan in `change` to take out all but the first `keep` episodes of `manifest`.

        `dataset_info.json` is shortened first, so that it never lists a shard that is gone. If no
        episode stays, all the files that describe the dataset go.
        """
        if keep:
            info = _info(manifest.layout, keep, _bytes_of_first(change.root, keep))
            change.replace(change.new_json(info), _INFO, while_withdrawing=True)
        super().cut(change, manifest, keep)

    def append(
        self, change: Change, manifest: Manifest, parts: list[Part], total: dict[str, Summary]
    ) -> dict[str, Path]:
        """Plan in `change` to add `parts`, and return TFDS's three new JSON files by their paths.

        They are in the order to publish them. Raise a `DataError` for more than `MAX_EPISODES`.
        """
        layout, episodes = manifest.layout, len(manifest.episodes)
        if episodes > MAX_EPISODES:
            cause = f"An RLDS folder holds {MAX_EPISODES:,} episodes at most"
            raise DataError(cause, "Convert the rest into another folder.")
        super().append(change, manifest, parts, total)
        size = _bytes_of_first(change.root, episodes - len(parts))
        size += sum(part.files["shard"].stat().st_size - _FRAMING_BYTES for part in parts)
        return {
            "features.json": change.new_json(features(layout)),
            "metadata.json": change.new_json(_metadata(manifest, total)),
            _INFO: change.new_json(_info(layout, episodes, size)),  # Last: it lists the shards.
        }

    def read_sync(self, path: Path, layout: Layout, step: int) -> dict[str, list[Any]]:
        """Return each `sync.` feature's values at one step of a shard, without reading images."""
        widths = {key: len(v.names) for key, v in layout.vectors.items() if key.startswith("sync.")}
        lists = tfrecord.read_numbers(path, {vector_path(key).encode(): key for key in widths})
        return {key: lists[key][step * width :][:width] for key, width in widths.items()}


def _shard(index: int) -> str:
    """Return the name of an episode's TFRecord file."""
    return f"{NAME}-train.tfrecord-{index:05d}"


def _bytes_of_first(root: Path, episodes: int) -> int:
    """Add up the sizes of the dataset's first `episodes` shards, without their TFRecord framing."""
    return sum((root / _shard(n)).stat().st_size - _FRAMING_BYTES for n in range(episodes))


def _spool(images: Iterator[Image], camera: CameraTrack, path: Path) -> Summary:
    """Write a camera's images to `path` as entries of a TFRecord list, and return their statistics.

    Depth becomes PNG and colour JPEG, and a camera's own JPEG is copied. Of colour images, only
    every `_MEASURE_EVERY`th is measured.
    """
    levels, to_yuv, to_bgr = LevelCounts(camera.is_depth), VideoReformatter(), VideoReformatter()
    with path.open("wb") as file:
        for step, image in enumerate(images):
            if camera.is_depth:
                levels.add_depth(millimetres := image.frame.to_ndarray())
                data = _compress(".png", millimetres)
            else:
                if step % _MEASURE_EVERY == 0:
                    levels.add_yuv(convert_colours(to_yuv, image.frame, "yuv444p"))
                data = image.jpeg or _compress(
                    ".jpg", convert_colours(to_bgr, image.frame, "bgr24").to_ndarray()
                )
            file.write(tfrecord.bytes_entry(data))
    return levels.summary()


def _compress(suffix: str, pixels: Any) -> bytes:
    """Encode pixels as a JPEG or a PNG, by the suffix."""
    import cv2  # It is slow to load, and JPEG cameras never come here.

    options = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY] if suffix == ".jpg" else []
    return cv2.imencode(suffix, pixels, options)[1].tobytes()


def _fields(episode: Episode) -> dict[str, tfrecord.Message]:
    """Encode every field of an RLDS episode but the images, by path, with its steps in one list.

    The reward is 1 at the last step of a success, and else 0. A piece that ends before its
    demonstration did has no reward and no terminal step.
    """
    steps = np.arange(episode.steps)
    is_last = steps == steps[-1]
    is_end = is_last & (not episode.is_cut_short)
    numbers = {vector_path(key): vector.values for key, vector in episode.vectors.items()} | {
        "steps/reward": (is_end & (episode.outcome == Outcome.SUCCESS)).astype(np.float32),
        "steps/discount": np.ones(episode.steps, np.float32),
        "steps/is_first": steps == 0,
        "steps/is_last": is_last,
        "steps/is_terminal": is_end & (episode.outcome in _TERMINAL),
        "episode_metadata/control_rate_hz": np.array([episode.fps]),
    }
    subtasks = instructions(episode.task, episode.subtasks, episode.steps)
    texts = {
        "steps/language_instruction": subtasks if episode.subtasks else episode.step_tasks,
        "episode_metadata/file_path": [episode.provenance.get("bag", {}).get("name", episode.id)],
        "episode_metadata/episode_id": [episode.id],
        "episode_metadata/outcome": [episode.outcome],
        "episode_metadata/embodiment": [episode.robot],
        "episode_metadata/provenance": [json.dumps(episode.provenance)],
    }
    texts |= {vector_path(key): values for key, values in episode.texts.items()}
    fields = {path: tfrecord.numbers(values) for path, values in numbers.items()}
    return fields | {path: tfrecord.texts(values) for path, values in texts.items()}


def _metadata(manifest: Manifest, total: dict[str, Summary]) -> dict[str, Any]:
    """Return what TFDS hands out as `builder.info.metadata`."""
    statistics = {
        key: {name: values.tolist() for name, values in summary.figures().items()}
        for key, summary in total.items()
    }
    steps = sum(entry.steps for entry in manifest.episodes)
    return manifest.layout.model_dump() | {"steps": steps, "statistics": statistics}


def _info(layout: Layout, episodes: int, size: int) -> dict[str, Any]:
    """Return the content of `dataset_info.json`."""
    split = {
        "name": "train",
        "numBytes": str(size),
        "shardLengths": ["1"] * episodes,
        "filepathTemplate": "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_INDEX}",
    }
    return {
        "name": NAME,
        "version": "1.0.0",
        "description": f"Demonstrations on {layout.robot} at {layout.fps} Hz. See README.md.",
        "fileFormat": "tfrecord",
        "splits": [split],
    }
