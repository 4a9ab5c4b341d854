"""What an RLDS episode's fields are called, and how TFDS's `features.json` declares them."""

from __future__ import annotations

from typing import Any

from rigsync.datasets.episode import Episode
from rigsync.datasets.manifest import Layout
from rigsync.spec.errors import UsageError
from rigsync.spec.vocabulary import Mount

Node = dict[str, Any]

_SCALARS = {
    "steps/reward": "float32",
    "steps/discount": "float32",
    "steps/is_first": "bool",
    "steps/is_last": "bool",
    "steps/is_terminal": "bool",
    "episode_metadata/control_rate_hz": "int64",
}
_METADATA_TEXTS = ("file_path", "episode_id", "outcome", "embodiment", "provenance")


def image_fields(episode: Episode) -> dict[str, str]:
    """Return the name of each camera's RLDS field, by stream.

    The first camera of each sort gets Open X's `image`, `wrist_image`, `depth` or `wrist_depth`.
    Any other is named by its stream. Raise a `UsageError` if two cameras would share a field.
    """
    fields: dict[str, str] = {}
    for name, camera in episode.cameras.items():
        kind = "depth" if camera.is_depth else "image"
        usual = f"wrist_{kind}" if _is_on_wrist(name, episode.mounts[name]) else kind
        own = name if name.endswith(kind) else f"{name}_{kind}"
        free = [field for field in (usual, own) if field not in fields.values()]
        if not free:
            raise UsageError(f"Two cameras would be the RLDS field '{own}'", f"Rename '{name}'.")
        fields[name] = free[0]
    return fields


def _is_on_wrist(name: str, mount: str) -> bool:
    """Tell whether a camera is on a wrist: by its mount, or by its name if that is unknown."""
    return mount == Mount.WRIST or (mount == Mount.UNKNOWN and "wrist" in name)


def vector_path(key: str) -> str:
    """Return a vector feature's path within an RLDS episode."""
    return "steps/" + key.replace(".", "/")


def image_path(layout: Layout, stream: str) -> str:
    """Return a camera's path within an RLDS episode."""
    return f"steps/observation/{layout.encoder['fields'][stream]}"


def features(layout: Layout) -> Node:
    """Describe the dataset's features as TensorFlow Datasets does in `features.json`."""
    leaves = {}
    for key, vector in layout.vectors.items():
        about = ", ".join(f"{n} ({u})" for n, u in zip(vector.names, vector.units, strict=True))
        tensor = {"dtype": vector.dtype, "shape": _shape(len(vector.names)), "encoding": "none"}
        leaves[vector_path(key)] = _node("tensor_feature.Tensor", tensor=tensor, description=about)
    for name, camera in layout.cameras.items():
        dtype, channels, encoding = (
            ("uint16", 1, "png") if camera.is_depth else ("uint8", 3, "jpeg")
        )
        shape = _shape(camera.height, camera.width, channels)
        leaves[image_path(layout, name)] = _node(
            "image_feature.Image",
            image={"dtype": dtype, "shape": shape, "encodingFormat": encoding},
            description=f"{name} (mm, 0 is invalid)" if camera.is_depth else f"{name} (RGB)",
        )
    for path, dtype in _SCALARS.items():
        leaves[path] = _node(
            "scalar.Scalar", tensor={"dtype": dtype, "shape": {}, "encoding": "none"}
        )
    texts = map(vector_path, ["language_instruction", *layout.texts])
    for path in (*texts, *(f"episode_metadata/{t}" for t in _METADATA_TEXTS)):
        leaves[path] = _node("text_feature.Text", text={})
    episode = _nested(leaves)
    top = episode["featuresDict"]["features"]
    steps = {"feature": top["steps"], "length": "-1"}
    top["steps"] = _node("dataset_feature.Dataset", sequence=steps)
    return episode


def _nested(leaves: dict[str, Node]) -> Node:
    """Turn features that are named by paths into nested feature dicts."""
    groups: dict[str, dict[str, Node]] = {}
    for path, leaf in leaves.items():
        name, _, rest = path.partition("/")
        groups.setdefault(name, {})[rest] = leaf
    children = {name: group.get("") or _nested(group) for name, group in groups.items()}
    return _node("features_dict.FeaturesDict", featuresDict={"features": children})


def _node(kind: str, **body: Any) -> Node:
    """Return one node of `features.json`, for a feature class of TensorFlow Datasets."""
    return {"pythonClassName": f"tensorflow_datasets.core.features.{kind}", **body}


def _shape(*sizes: int) -> Node:
    """Return a shape as `features.json` spells it."""
    return {"dimensions": list(map(str, sizes))}
