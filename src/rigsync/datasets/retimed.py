"""An episode that comes from a dataset keeps all of it that re-timing does not have to change."""

from __future__ import annotations

import json
import math
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigsync.bags.tables.episode import DatasetEpisode
from rigsync.bags.tables.roles import declared_names, dimension_names
from rigsync.bags.tables.table import SUBTASK_COLUMN, TASK_COLUMN
from rigsync.datasets.episode import (
    DatasetOrigin,
    Episode,
    EpisodeOrigin,
    Vector,
    runs_of,
    subtask_marks,
    subtasks_in,
)
from rigsync.episodes.recording import Recording, own_rig_file
from rigsync.spec.stream import Stream
from rigsync.spec.vocabulary import UNKNOWN, Kind, Outcome
from rigsync.timing.align import Alignment

Rows = NDArray[np.intp]

_LANGUAGE_MARKS = "language_persistent_json"
# A label that differs from its usual value in fewer rows than this marks events, such as the end.
_EVENT_SHARE = 0.1
# Re-timing cuts less than this from either end. Whatever lies further out was trimmed on purpose.
_MAX_EVENT_MOVE_S = 0.5


def as_in_source(episode: Episode, recording: Recording, part: Alignment) -> Episode:
    """Return an aligned episode with the keys, types, labels and tasks of the dataset it is from.

    `part` holds its steps. An episode that is not from a dataset is returned as it is.
    """
    source, rig = recording.bag, recording.rig
    if not isinstance(source, DatasetEpisode):
        return episode
    table, description = source.table, source.dataset.description
    rows = source.rows_of_steps(rig, part.steps_ns)
    vectors = _stream_vectors(source, recording, part)
    is_action_rebuilt = bool(rig.action.model_dump(exclude_defaults=True))
    if is_action_rebuilt and "action" in episode.vectors:
        commands = [source.key_of(stream) for stream in rig.of_kind(Kind.COMMAND).values()]
        vectors = {key: vector for key, vector in vectors.items() if key not in commands}
        vectors[next(iter(commands), "action")] = episode.vectors["action"]
    texts = {}
    for key, column in table.columns.items():
        if key not in source.roles.keys.values():
            values = _labels_at(column, rows, round(_MAX_EVENT_MOVE_S * source.roles.rate_hz))
            if values.dtype == object:
                texts[key] = values[:, 0].tolist()
            else:
                vectors[key] = _whole_column(source, key, values)
    subtasks = subtasks_in(episode.task, texts.pop(SUBTASK_COLUMN, []))
    if _LANGUAGE_MARKS in texts:
        marks = _retimed_marks(source, texts[_LANGUAGE_MARKS][0], rows, episode)
        texts[_LANGUAGE_MARKS] = [marks] * episode.steps
    # A text that was neither reworded nor corrected stays as it is, spaces and all.
    task = table.task if episode.task == source.task else episode.task

    def reworded(text: str) -> str:
        return task if text == table.task else text

    task_columns = {
        key: runs_of([reworded(column[row]) for row in rows])
        for key, column in table.task_columns.items()
        if key != TASK_COLUMN or task == table.task or len(set(column)) > 1
    }
    order = {key: place for place, key in enumerate(table.columns)}
    vectors = dict(sorted(vectors.items(), key=lambda item: order.get(item[0], -1)))
    vectors |= {key: vector for key, vector in episode.vectors.items() if key.startswith("sync.")}
    cameras = {}
    for name, track in episode.cameras.items():
        key = source.key_of(rig.streams[name])
        is_stills = description.features.get(key, {}).get("dtype") == "image"
        cameras[name] = replace(track, key=key, is_stills=is_stills)
    return replace(
        episode,
        task=task,
        outcome=table.outcome
        if episode.outcome == UNKNOWN and table.outcome in list(Outcome)
        else episode.outcome,
        vectors=vectors,
        cameras=cameras,
        texts=texts,
        action=episode.action if is_action_rebuilt else {},  # A dataset does not say what it means.
        subtasks=episode.subtasks or subtasks,
        origin=EpisodeOrigin(
            tasks=list(map(reworded, table.listed_tasks)),
            task_columns=task_columns,
            splits=table.splits,
            details=table.details,
        ),
        dataset_origin=DatasetOrigin(
            features=_unchanged_features(source, recording, is_action_rebuilt),
            tasks=description.tasks,
            info=description.info,
        ),
        extra_files=description.extra_files,
        number_in_source=source.number,
    )


def _stream_vectors(
    source: DatasetEpisode, recording: Recording, part: Alignment
) -> dict[str, Vector]:
    """Sample each stream of numbers, and give it back its column's key and type."""
    vectors: dict[str, Vector] = {}
    for name, match in part.matches.items():
        series = recording.series[name]
        if (stream := series.stream).is_image:
            continue
        key = source.key_of(stream)
        dtype = source.table.columns[key].dtype
        values = series.windows(match.closest) if stream.window > 1 else series.at(match)
        values = (values if dtype.kind == "f" else np.rint(values)).astype(dtype)
        if _is_reshaped(source, stream):
            names = stream.names or stream.fields
            names = recording.rig.column_names(name) if stream.window > 1 else names
            vector = Vector(names, stream.field_units * stream.window, values)
        else:
            vector = replace(_whole_column(source, key, values), units=stream.field_units)
        # A `feature` that the user gave renames it, and joins it to any other of that name.
        key = _given_feature(source, recording, name) or key
        if earlier := vectors.get(key):
            joined = np.hstack([earlier.values, vector.values])
            vector = Vector(earlier.names + vector.names, earlier.units + vector.units, joined)
        vectors[key] = vector
    return vectors


def _whole_column(source: DatasetEpisode, key: str, values: NDArray[Any]) -> Vector:
    """Return a column of the source dataset as a feature, with the names and shape that it had."""
    description, width = source.dataset.description, values.shape[1]
    names = declared_names(key, description, width) or dimension_names(key, description, width)
    shape = tuple(description.features.get(key, {}).get("shape") or ())
    shape = shape if len(shape) > 1 and math.prod(shape) == width else ()
    is_label = key not in source.roles.keys.values()
    return Vector(tuple(names), (UNKNOWN,) * width, values, shape=shape, is_label=is_label)


def _own_stream(source: DatasetEpisode, stream: Stream) -> Stream:
    """Return the stream on the same topic in the dataset's own rig, without the user's options."""
    own = own_rig_file(source.rig_text).rig.streams.values()
    return next(candidate for candidate in own if candidate.topics == stream.topics)


def _is_reshaped(source: DatasetEpisode, stream: Stream) -> bool:
    """Tell whether the rig file renames, picks or windows a stream's dimensions."""
    own = _own_stream(source, stream)
    return bool(stream.names) or stream.window > 1 or stream.fields != own.fields


def _given_feature(source: DatasetEpisode, recording: Recording, name: str) -> str | None:
    """Return the feature into which the rig file moves a stream, or None if it stays."""
    stream = recording.rig.streams[name]
    if stream.feature == _own_stream(source, stream).feature:
        return None
    return next((key for key, names in recording.rig.features.items() if name in names), None)


def _unchanged_features(
    source: DatasetEpisode, recording: Recording, is_action_rebuilt: bool
) -> dict[str, dict[str, Any]]:
    """Return the source's declarations, without those of columns that the options change."""
    features = dict(source.dataset.description.features)
    for name, stream in recording.rig.streams.items():
        if stream.is_image:
            continue
        if _is_reshaped(source, stream) or (is_action_rebuilt and stream.kind is Kind.COMMAND):
            features.pop(source.key_of(stream), None)
        features.pop(_given_feature(source, recording, name) or "", None)
    return features


def _labels_at(column: NDArray[Any], rows: Rows, reach: int) -> NDArray[Any]:
    """Return a label column's value at each step, where `rows` has the source row of each step.

    In a column of one value a row, a rare event in a row that no step takes, such as `next.done` in
    the last, moves to the nearest step within `reach` rows.
    """
    values = column[rows]
    if column.shape[1] > 1:
        return values
    usual, count = Counter(column[:, 0].tolist()).most_common(1)[0]
    if count >= (1 - _EVENT_SHARE) * len(column):
        for row in np.setdiff1d(np.flatnonzero(column[:, 0] != usual), rows):
            step = np.abs(rows - row).argmin()
            if abs(rows[step] - row) <= reach and values[step, 0] == usual:
                values[step] = column[row]
    return values


def _retimed_marks(source: DatasetEpisode, marks_json: str, rows: Rows, episode: Episode) -> str:
    """Return the JSON of LeRobot's language marks, with each moved to the time of its new step.

    `rows` has the source row of each step. Marks after the last step are dropped. If the episode
    has subtasks of its own, as from a reviewer, they replace the source's.
    """
    row_times_s = (source.stamps_ns[rows] - source.stamps_ns[0]) / 1e9
    marks = []
    for mark in sorted(json.loads(marks_json) or [], key=lambda mark: mark["timestamp"]):
        step = int(np.searchsorted(row_times_s, mark["timestamp"] - 1e-4))
        if step < len(rows) and not (episode.subtasks and mark["style"] == "subtask"):
            marks.append(mark | {"timestamp": step / episode.fps})
    # Of the subtasks that began before the first step, only the last still holds.
    begun = [mark for mark in marks if mark["style"] == "subtask" and not mark["timestamp"]]
    marks = [mark for mark in marks if not any(mark is ended for ended in begun[:-1])]
    return json.dumps(marks + subtask_marks(episode.subtasks, episode.fps))
