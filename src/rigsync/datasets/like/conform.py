"""Give an aligned episode a template's features, names, order, units and image sizes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from rigsync.bags.images.image import Image, fit
from rigsync.datasets.episode import CameraTrack, DatasetOrigin, Episode, EpisodeOrigin, Vector
from rigsync.datasets.like.matching import is_gripper, match_cameras, match_joints
from rigsync.datasets.like.template import sizes_in
from rigsync.datasets.like.units import arm_unit, factor_between
from rigsync.episodes.recording import Recording
from rigsync.spec.errors import DataError
from rigsync.spec.options import first_spellings, plain_wording
from rigsync.spec.rig import STATE_FEATURE
from rigsync.spec.stream import Stream
from rigsync.spec.template import Dimension, Template
from rigsync.timing.activity import moving


def conform(episode: Episode, recording: Recording, template: Template) -> Episode:
    """Return an episode in the form of another dataset, which `template` describes.

    It gets that dataset's robot name, features, dimension order, units, camera names, image sizes
    and spelling of its task. Whatever the template lacks is dropped, as are texts and `sync.`
    columns. Changes to the features and cameras are added to the transforms in its provenance.
    `recording` gives the rig file's `rename`, `scale` and `offset`.

    Raise a `DataError` if the episode cannot be made to fit.
    """
    transforms: list[str] = []
    keys = {key: _own_feature(episode, key) for key in template.vectors}
    vectors = {
        key: _conformed_vector(episode, recording, template, key, transforms) for key in keys
    }
    rig, own_names = recording.rig, list(episode.cameras)
    indices = match_cameras(list(template.cameras), [rig.rename.get(n, n) for n in own_names])
    names = {own_names[index]: name for index, name in zip(indices, template.cameras, strict=True)}
    cameras = {}
    for own_name, name in names.items():
        track, wanted = episode.cameras[own_name], template.cameras[name]
        if track.is_depth != wanted.is_depth:
            raise DataError(f"Only one of {own_name} and {name} is depth", "Check its 'kind'.")
        if own_name != name:
            transforms.append(f"Camera {own_name} as {name}")
        if (track.width, track.height) != (size := (wanted.width, wanted.height)):
            transforms.append(
                f"{name}: {track.width}x{track.height} resized to {size[0]}x{size[1]}"
            )
            stream = rig.streams[own_name].model_copy(update={"crop": None, "size": size})
            track = replace(track, pictures=partial(_resized, track, stream), packets=None)
        cameras[name] = replace(track, crop=None, **wanted.model_dump())
    kept = {*keys.values(), *names}
    features = [key for key in episode.vectors if not key.startswith("sync.")]
    if dropped := [key for key in (*features, *own_names, *episode.texts) if key not in kept]:
        transforms.append(f"Left out, to be like the other dataset: {', '.join(dropped)}")
    if episode.origin and (marks := set(episode.origin.splits) - {"train"}):
        transforms.append(f"No longer marked as {', '.join(sorted(marks))}, as its source was")
    spellings = first_spellings(template.tasks)
    step_tasks = episode.origin.task_columns.get("task_index", ()) if episode.origin else ()
    timing = episode.provenance["timing"]
    return replace(
        episode,
        robot=template.robot,
        task=spellings.get(plain_wording(episode.task), episode.task),
        vectors=vectors,
        cameras=cameras,
        texts={},
        action={},
        origin=EpisodeOrigin(task_columns={"task_index": step_tasks}, splits=["train"])
        if len(step_tasks) > 1
        else None,
        dataset_origin=DatasetOrigin(features=template.features),
        extra_files={},
        provenance=episode.provenance
        | {
            "transforms": [*episode.provenance["transforms"], *transforms],
            "timing": {names.get(name, name): own for name, own in timing.items()},
        },
    )


def _own_feature(episode: Episode, key: str) -> str:
    """Return the episode's own name for a wanted feature.

    Datasets call the state and the action by several names, as openpi's do.

    Raise a `DataError` if the episode has no such feature.
    """
    usual = ("action", "actions") if "action" in key else (STATE_FEATURE, "state")
    for candidate in (key, *usual) if key in usual else (key,):
        if candidate in episode.vectors:
            return candidate
    raise DataError(f"It has no feature {key}", "Give a stream that 'feature' in the rig file.")


def _conformed_vector(
    episode: Episode, recording: Recording, template: Template, key: str, transforms: list[str]
) -> Vector:
    """Return one feature with the template's dimensions and units, and note that in `transforms`.

    A `scale` or `offset` in the rig file replaces the inferred conversion. Raise a `DataError` if a
    dimension has no certain partner or unit.
    """
    own_key, wanted = _own_feature(episode, key), template.vectors[key].dimensions
    rig, vector = recording.rig, episode.vectors[own_key]
    sizes = sizes_in(recording.bag, own_key, vector)
    own = [
        Dimension(name=name, unit=unit, size=size)
        for name, unit, size in zip(vector.names, vector.units, sizes, strict=True)
    ]
    renamed = [rig.rename.get(dimension.name, dimension.name) for dimension in own]
    indices = match_joints([dimension.name for dimension in wanted], renamed, f"joint in {key}")
    arm_units = arm_unit([own[index] for index in indices]), arm_unit(wanted)
    columns, changes = [], []
    for index, target in zip(indices, wanted, strict=True):
        source, values = own[index], vector.values[:, index].astype(float)
        # A gripper that stays shut is near zero in every unit.
        is_shut = is_gripper(source.name) and source.size < target.size / 1e4
        is_shut = is_shut and not moving(values[:, None], episode.fps).any()
        scale, offset = rig.scale.get(source.name, 1.0), rig.offset.get(source.name, 0.0)
        if not (source.name in rig.scale or source.name in rig.offset or is_shut):
            scale = factor_between(source, target, arm_units)
        columns.append(values * scale + offset)
        formula = source.name if scale == 1 else f"{source.name} * {scale:.5g}"
        formula += f" {offset:+g}" if offset else ""
        if formula != target.name:
            changes.append(f"{target.name} = {formula}")
    if dropped := [dimension.name for index, dimension in enumerate(own) if index not in indices]:
        changes.append(f"without {', '.join(dropped)}")
    if changes:
        transforms.append(f"{key}: {'; '.join(changes)}")
    values, dtype = np.column_stack(columns), np.dtype(template.vectors[key].dtype)
    return Vector(
        tuple(dimension.name for dimension in wanted),
        tuple(dimension.unit for dimension in wanted),
        (values if dtype.kind == "f" else np.rint(values)).astype(dtype),
    )


def _resized(track: CameraTrack, stream: Stream, first: int = 0) -> Iterator[Image]:
    """Yield a camera's images from step `first` on, at the stream's size."""
    return (fit(image, stream) for image in track.pictures(first))
