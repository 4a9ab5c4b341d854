"""Runs in the environment of TensorFlow Datasets."""

import json

import numpy as np
import tensorflow_datasets as tfds
from probe import serve
from tensorflow_datasets.core.utils import gcs_utils

gcs_utils._is_gcs_disabled = True  # Else it asks Google's servers about every dataset.


def flat(fields, prefix=""):
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def read(root, out, name=None, undecoded=()):
    """Save every field, with one row a step or, in `episode_metadata`, one an episode."""
    builder = tfds.builder(name, data_dir=root) if name else tfds.builder_from_directory(root)
    skipped = {field: tfds.decode.SkipDecoding() for field in undecoded}
    decoders = {"steps": {"observation": skipped}} if skipped else None
    columns = {}
    for episode in builder.as_dataset(split="train", decoders=decoders):
        pieces = [dict(flat(steps)) for steps in episode.pop("steps").batch(4096)]
        pieces.append({key: value[None] for key, value in flat(episode)})
        for piece in pieces:
            for key, values in piece.items():
                values = values.numpy()
                if values.dtype == object:
                    is_image = key.removeprefix("observation.") in undecoded
                    values = [value.hex() if is_image else value.decode() for value in values]
                columns.setdefault(key, []).append(values)
    columns = {key: np.concatenate(values) for key, values in columns.items()}
    np.savez(out, metadata=json.dumps(builder.info.metadata), **columns)


if __name__ == "__main__":
    serve(read)
