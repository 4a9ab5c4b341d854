"""Work out which of a dataset's columns are its state and its action, and its true rate.

The answer is a rig file, so that every option that changes a rig applies to a dataset too. It is
taken from the first few episodes, and holds for them all.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray

from rigsync.bags.tables.table import Description, Table
from rigsync.spec.checks import ABSURD
from rigsync.spec.rig import RATE_MATCH
from rigsync.spec.stream import MAX_COLUMNS
from rigsync.timing.sampling import measured_rate_hz

_ACTION = r"^(?!obs).*(?<![a-z])actions?(?![a-z])"
_STATE = r"state|joint|qpos|proprio|pose|position|eef|tcp|cartesian"
_NO_POSITION = r"vel|speed|effort|torque|force|wrench|current|accel|env|object|^states"
_GRIPPER = r"grip|finger"
_OBSERVED = rf"^obs|{_STATE}|{_GRIPPER}|{_NO_POSITION}|tactile|imu"
_LABEL = r"^(next|annotation|rollout)\.|reward|done|success|discount|time|stamp|index|^is_"
# No robot has more joints. A wider column is a point cloud or the like.
_MAX_JOINTS = 256
# A dimension with more values than this moves. One with fewer is a switch or a mode.
_MIN_LEVELS = 5
# `tracking` would have to assume what an action means. `loss` and `repeated` stand in for `skew`.
_CHECKS_OFF = ["tracking", "skew"]


@dataclass(frozen=True)
class Roles:
    """`keys` gives the column or camera behind each topic of the rig file.

    A column that has no topic, such as a reward or a flag, is a label: it stays with its row.
    """

    rig_text: str
    keys: dict[str, str]
    rate_hz: float
    notes: list[str]


def find_roles(samples: Sequence[Table], description: Description, usual_fps: float) -> Roles:
    """Infer a rig file for a dataset from `samples`, which are some of its episodes.

    Cameras and the observed or commanded columns become streams, by their names and motion. Other
    columns are labels, and get none. `usual_fps` is the rate to assume if the dataset gives neither
    a rate nor times. The result's `notes` say what was chosen and assumed.
    """
    rate_hz, fps, notes = _rates(samples, description.fps, usual_fps)
    is_resampled = abs(rate_hz - round(rate_hz / fps) * fps) > RATE_MATCH * rate_hz
    columns = _timed_columns(samples)
    actions = [key for key in columns if re.search(_ACTION, key.lower())]
    states = _state_keys({key: v for key, v in columns.items() if key not in actions})
    actions.sort(key=lambda key: (key not in ("action", "actions"), -columns[key].shape[1]))
    streams: dict[str, dict[str, Any]] = {}
    keys: dict[str, str] = {}

    def add(key: str, wanted_name: str, stream: dict[str, Any]) -> None:
        name = _stream_name(wanted_name, streams)
        streams[name] = {"topic": f"/{name}", "rate_hz": rate_hz, **stream}
        keys[f"/{name}"] = key

    for key, camera in samples[0].cameras.items():
        stream: dict[str, Any] = {"kind": "depth" if camera.is_depth else "camera"}
        if camera.is_depth and camera.mm_per_unit:
            stream["mm_per_unit"] = camera.mm_per_unit
        add(key, re.sub(r"^observation\.(images?\.)?", "", key), stream)
    for key in dict.fromkeys([*states, *actions, *columns]):
        names = dimension_names(key, description, columns[key].shape[1])
        name = key.removeprefix("observation.")
        if key in states and _moving_dimensions(columns[key]):
            kind = "gripper" if re.search(_GRIPPER, key.lower()) else "joints"
            stream = {"kind": kind, "joints": names, **_wrapping(names, columns[key])}
        elif key in actions and len(names) <= _MAX_JOINTS:
            stream = {"kind": "command", "space": "joint_position", "joints": names}
            # A change or a switch cannot be interpolated, and a position need not be unless
            # steps and rows run at different rates.
            is_position = any(_is_near(columns[key], columns[state]) for state in states)
            stream["rule"] = "linear" if is_resampled and is_position else "nearest"
        else:
            stream = {"kind": "vector", "width": len(names), "feature": "other"}
            if key in actions or columns[key].dtype.kind != "f":
                stream["rule"] = "nearest"
        add(
            key,
            "state" if [key] == states[:1] else "action" if [key] == actions[:1] else name,
            stream,
        )
    cameras = [name for name, stream in streams.items() if stream["kind"] == "camera"]
    rig = {
        "schema": 1,
        "rig": {"id": "dataset", "robot": description.robot},
        "fps": fps,
        # Steps on a camera's frames would be uneven where its rate is no multiple of theirs.
        "lead": None if is_resampled else min(cameras, key=lambda n: "wrist" in n, default=None),
        "checks": {"off": _CHECKS_OFF},
        "streams": streams,
    }
    summary = f"state: {', '.join(states) or 'none'}; action: {', '.join(actions) or 'none'}"
    notes = [f"{summary}; cameras: {', '.join(cameras) or 'none'}", *notes]
    for name in cameras:
        if assumption := samples[0].cameras[keys[f"/{name}"]].assumption:
            remedy = f"If red and blue come out wrong, add --set streams.{name}.encoding=bgr8"
            notes.append(f"assumed: {name} holds {assumption}. {remedy}")
    return Roles(
        yaml.safe_dump(rig, sort_keys=False, default_flow_style=None), keys, rate_hz, notes
    )


def is_state_or_action(key: str) -> bool:
    """Tell by a column's name alone whether it holds the robot's motion."""
    return bool(
        re.search(f"{_ACTION}|{_STATE}", key.lower()) and not re.search(_LABEL, key.lower())
    )


def declared_names(key: str, description: Description, width: int) -> list[str]:
    """Return the names that a dataset declares for the dimensions of the column `key`, as one list.

    The list is empty unless there are exactly `width`. Older datasets group them, as in {"motors":
    [...]} or [[...]].
    """

    def flat(names: Any) -> list[str]:
        if isinstance(names, dict):
            return [
                n for key, own in names.items() for n in flat(own if isinstance(own, list) else key)
            ]
        return [n for own in names for n in flat(own)] if isinstance(names, list) else [str(names)]

    names = flat(description.features.get(key, {}).get("names") or [])
    return names if len(names) == width else []


def dimension_names(key: str, description: Description, width: int) -> list[str]:
    """Return a unique name for each of the `width` dimensions of the column `key`.

    They are the declared names if all differ and none is blank. Otherwise all are numbered after
    the key's last part, as in `state_0`.
    """
    names = [name.strip() for name in declared_names(key, description, width)]
    if len(set(names) - {""}) == width:
        return names
    return [f"{key.split('.')[-1]}_{number}" for number in range(width)]


def has_true_times(table: Table, rate_hz: float | None) -> bool:
    """Tell whether an episode's times were measured, and not just counted from its rate.

    They were if any lies over 1 ms off an even `rate_hz`. With no rate, any times count as
    measured.
    """
    if table.times_s is None or rate_hz is None:
        return table.times_s is not None
    return bool(np.abs(table.times_s - np.arange(table.rows) / rate_hz).max() > 0.001)


def _rates(
    samples: Sequence[Table], declared_fps: float | None, usual_fps: float
) -> tuple[float, int, list[str]]:
    """Return the rate of the rows, the whole number of steps a second that fits, and notes.

    Measured times outrank `declared_fps`, unless the two agree within 1%. With neither, `usual_fps`
    is assumed.
    """
    rates_hz = [
        measured_rate_hz(np.rint(table.times_s * 1e9).astype(np.int64))
        for table in samples
        if table.times_s is not None and has_true_times(table, declared_fps)
    ]
    if not (rates_hz or declared_fps):
        note = f"assumed: {usual_fps:g} rows a second, since it gives neither times nor a rate"
        return (
            usual_fps,
            round(usual_fps),
            [f"{note}. An attribute `fps` in the file gives another"],
        )
    rate_hz = round(float(np.median(rates_hz)), 2) if rates_hz else declared_fps or usual_fps
    if declared_fps and abs(rate_hz / declared_fps - 1) <= RATE_MATCH:
        rate_hz = declared_fps
    fps = max(1, math.floor(rate_hz * (1 + RATE_MATCH)) if rate_hz < 50 else round(rate_hz))
    if not declared_fps:
        return rate_hz, fps, [f"its times show {rate_hz:.4g} rows a second, so it has {fps} fps"]
    if rate_hz == declared_fps and abs(fps / rate_hz - 1) <= RATE_MATCH:
        return rate_hz, fps, []
    fps = min(fps, round(declared_fps))
    note = f"it declares {declared_fps:g} fps, and its rows came at {rate_hz:.4g} Hz"
    return rate_hz, fps, [f"{note}, so it is resampled to an even {fps} fps by its timestamps"]


def _timed_columns(samples: Sequence[Table]) -> dict[str, NDArray[Any]]:
    """Return the numeric columns that were observed or commanded, with all samples' rows stacked.

    They are known by their names, or by holding several floats of which some move. Labels such as
    rewards are left out, and so are columns that are too wide, mostly empty or clock readings.
    """
    columns = {}
    for key, first in samples[0].columns.items():
        name, width = key.lower(), first.shape[1]
        if first.dtype.kind not in "fiu" or width > MAX_COLUMNS or re.search(_LABEL, name):
            continue
        parts = [table.columns.get(key, first[:0]) for table in samples]
        values = np.vstack([part for part in parts if part.shape[1] == width])
        is_named = re.search(f"{_ACTION}|{_OBSERVED}", name)
        is_signal = first.dtype.kind == "f" and width > 1 and _moving_dimensions(values) > 0
        # A column that is mostly empty, or that holds clock readings, cannot be interpolated.
        if (is_named or is_signal) and (np.abs(values) < ABSURD).all(axis=1).mean() > 0.5:
            columns[key] = values
    return columns


def _state_keys(columns: dict[str, NDArray[Any]]) -> list[str]:
    """Pick the columns that say where the robot is: by name, or by motion if none so named moves.

    A moving `observation.state` or `state` comes first and grippers last. Otherwise the one with
    the most moving dimensions is first.
    """
    candidates = {
        key: _moving_dimensions(values)
        for key, values in columns.items()
        if values.shape[1] <= _MAX_JOINTS and not re.search(_NO_POSITION, key.lower())
    }
    keys = [key for key in candidates if re.search(f"{_STATE}|{_GRIPPER}", key.lower())]
    if not any(candidates[key] for key in keys):
        keys += [key for key in candidates if candidates[key] > 1]

    def rank(key: str) -> tuple[bool, bool, int]:
        is_usual = key in ("observation.state", "state") and candidates[key] > 0
        return not is_usual, bool(re.search(_GRIPPER, key.lower())), -candidates[key]

    return sorted(keys, key=rank)


def _moving_dimensions(values: NDArray[Any]) -> int:
    """Count the columns that take enough different values to be joints in motion."""
    ordered = np.sort(values[:: len(values) // 2000 + 1, :_MAX_JOINTS], axis=0)
    return int(((ordered[1:] > ordered[:-1]).sum(axis=0) >= _MIN_LEVELS).sum())


def _is_near(action: NDArray[Any], state: NDArray[Any]) -> bool:
    """Tell whether an action stays close to a state of the same shape, as a target for it would."""
    if action.shape != state.shape:
        return False
    return bool(
        np.nanmedian(np.abs(action - state), axis=0).sum() < 0.25 * np.nanstd(state, axis=0).sum()
    )


def _wrapping(names: list[str], values: NDArray[Any]) -> dict[str, list[str]]:
    """Return `{"continuous": [...]}` with the names of the angles that wrap at pi, or else {}."""
    with np.errstate(invalid="ignore"):
        is_turn = np.abs(np.abs(np.diff(values, axis=0)) - 2 * np.pi) < 0.3
        is_angle = ~(np.abs(values) > np.pi + 0.01).any(axis=0)
    wrapping = [
        name for name, wraps in zip(names, is_turn.any(axis=0) & is_angle, strict=True) if wraps
    ]
    return {"continuous": wrapping} if wrapping else {}


def _stream_name(wanted: str, taken: Collection[str]) -> str:
    """Turn a feature's name into a valid stream name that is not yet taken."""
    name = "_".join(re.findall("[A-Za-z0-9]+", wanted))[-56:].lstrip("_")
    name = name if name[:1].isalpha() else f"camera_{name}".rstrip("_")
    numbered = (f"{name}_{number}" for number in range(2, len(taken) + 3))
    return next(free for free in (name, *numbered) if free not in taken)
