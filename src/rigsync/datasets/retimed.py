"""An episode that comes from a dataset keeps every column of it, under the same names."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rigsync.bags.tables.table import SUBTASK_COLUMN
from rigsync.bags.tables.table_bag import TableBag
from rigsync.datasets.episode import Episode, Vector, subtasks_in
from rigsync.episodes.recording import Recording
from rigsync.spec.vocabulary import UNKNOWN
from rigsync.timing.align import Alignment

_STORED_AS = {"f": np.float32, "i": np.int64, "u": np.int64, "b": np.bool_}


def with_own_columns(episode: Episode, recording: Recording, part: Alignment) -> Episode:
    """An action that the user asked to have changed is left as it was built."""
    bag, rig = recording.bag, recording.rig
    if not isinstance(bag, TableBag):
        return episode
    pictures_ns = part.steps_ns + (rig.streams[rig.lead].latency_ns if rig.lead else 0)
    is_rebuilt = rig.action.model_dump(exclude_defaults=True) or rig.action_shift_ms
    built = ("sync.", "action") if is_rebuilt else "sync."
    vectors, texts = {}, {}
    for key, values in bag.columns_at(part.steps_ns, pictures_ns).items():
        if values.dtype.kind in _STORED_AS:
            names, dtype = tuple(bag.names_of(key)), _STORED_AS[values.dtype.kind]
            vectors[key] = Vector(names, (UNKNOWN,) * len(names), values.astype(dtype))
        else:
            texts[key] = values[:, 0].tolist()
    vectors |= {key: each for key, each in episode.vectors.items() if key.startswith(built)}
    subtasks = subtasks_in(episode.task, texts.pop(SUBTASK_COLUMN, []))
    action = episode.action if is_rebuilt else {}  # A dataset does not say what its action means.
    return replace(
        episode, vectors=vectors, texts=texts, action=action, subtasks=episode.subtasks or subtasks
    )
