"""Read the form of a dataset from its first episodes."""

from __future__ import annotations

import contextlib
import functools
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigsync.bags.opening import find_episodes, open_bag
from rigsync.bags.tables.episode import DatasetEpisode
from rigsync.bags.tables.roles import is_state_or_action
from rigsync.bags.tables.table import InputDataset
from rigsync.datasets.build import build_episodes
from rigsync.datasets.episode import Episode, Vector
from rigsync.datasets.manifest import MANIFEST, load_index
from rigsync.episodes.demonstrations import planned_demonstrations
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.options import Options
from rigsync.spec.template import Dimension, Template, TemplateCamera, TemplateVector

_SAMPLED_EPISODES = 20
_WRENCH_FEATURE = "observation.wrench"


def template_of(path: Path) -> Template:
    """Describe the form of a dataset, or of the one that a LeRobot checkpoint was trained on.

    That is its rate, robot, codec, state, action, cameras and tasks, for other episodes to be
    given. It is read from the first episodes. Raise a `UsageError` if the path holds no episode
    that can be read, or the checkpoint's dataset is not on this machine.
    """
    root = _training_dataset(path) or path
    sources = [open_bag(episode) for episode in find_episodes([root])]
    episodes = [source for source in sources if isinstance(source, DatasetEpisode)]
    if not episodes:
        raise UsageError(f"--like {path} is no dataset", "Name a dataset or a checkpoint.")
    source, episode = _first_aligned(episodes)
    declared = load_index(root).layout.vectors if (root / MANIFEST).is_file() else {}
    vectors = {}
    for key, vector in episode.vectors.items():
        # Values cannot tell a force's unit, so a wrench counts only where that is declared.
        is_wrench = key == _WRENCH_FEATURE and key in declared
        if key in source.roles.keys.values() and (is_state_or_action(key) or is_wrench):
            units = declared[key].units if key in declared else vector.units
            dimensions = zip(vector.names, units, sizes_in(source, key, vector), strict=True)
            vectors[key] = TemplateVector(
                dtype=vector.values.dtype.name,
                dimensions=tuple(Dimension(name=n, unit=u, size=s) for n, u, s in dimensions),
            )
    cameras = {
        name: TemplateCamera(
            key=track.key,
            width=track.width,
            height=track.height,
            is_depth=track.is_depth,
            is_stills=track.is_stills,
        )
        for name, track in episode.cameras.items()
    }
    kept = {*vectors, *(camera.key for camera in cameras.values())}
    features = {key: own for key, own in episode.dataset_origin.features.items() if key in kept}
    return Template(
        fps=episode.fps,
        robot=episode.robot,
        codec="av1" if '"av1"' in json.dumps(features) else "h264",
        vectors=vectors,
        cameras=cameras,
        features=features,
        tasks=tuple(episode.dataset_origin.tasks),
    )


def sizes_in(source: object, key: str, vector: Vector) -> list[float]:
    """Return the largest magnitude in each column of the feature `key`, to guess its units by.

    If `source` is an episode of a dataset, that dataset's first episodes give them. Otherwise, or
    if those have other columns, `vector` does.
    """
    sizes = _dataset_sizes(source.dataset, key) if isinstance(source, DatasetEpisode) else []
    return sizes if len(sizes) == len(vector.names) else _largest(vector.values)


@functools.lru_cache(maxsize=32)
def _dataset_sizes(dataset: InputDataset, key: str) -> list[float]:
    """Return the largest magnitude in each dimension of a dataset's feature.

    Only the first episodes count, so that the sizes stay the same as the dataset grows. The list is
    empty if none can be read, or their widths differ.
    """
    columns = []
    for path in dataset.episodes[:_SAMPLED_EPISODES]:
        with contextlib.suppress(DataError, KeyError):
            columns.append(dataset.read(path).columns[key])
    is_even = len({column.shape[1] for column in columns}) == 1
    return _largest(np.vstack(columns)) if is_even else []


def _largest(values: NDArray[Any]) -> list[float]:
    """Return the largest finite magnitude in each column, to three digits."""
    finite = np.where(np.isfinite(values), np.abs(values), 0)
    return [float(f"{size:.3g}") for size in finite.max(axis=0)]


def _first_aligned(episodes: list[DatasetEpisode]) -> tuple[DatasetEpisode, Episode]:
    """Return the first of these episodes that can be read, both as a source and aligned.

    Raise a `UsageError` if none can be read.
    """
    errors = []
    for source in episodes:
        try:
            (demonstration,) = planned_demonstrations(source, Options())
            return source, build_episodes(demonstration, demonstration.recording(), {})[0]
        except DataError as error:
            errors.append(error)
    raise UsageError(f"No episode of --like can be read: {errors[0].cause}", errors[0].remedy)


def _training_dataset(path: Path) -> Path | None:
    """Return the dataset that a checkpoint was trained on, or None if the path is no checkpoint.

    Raise a `UsageError` if that dataset is not on this machine.
    """
    folders = path, path / "pretrained_model", path / "checkpoints/last/pretrained_model"
    file = next(filter(Path.is_file, (folder / "train_config.json" for folder in folders)), None)
    if file is None:
        return None
    home = Path(os.environ.get("HF_LEROBOT_HOME", "~/.cache/huggingface/lerobot")).expanduser()
    with contextlib.suppress(ValueError, LookupError, TypeError):
        dataset = json.loads(file.read_bytes())["dataset"]
        if (root := Path(dataset.get("root") or home / dataset["repo_id"])).is_dir():
            return root
    raise UsageError(f"The dataset that {file} names is not here", "Give --like that dataset.")
