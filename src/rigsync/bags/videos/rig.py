"""The rig file of a take, so that every option that changes a rig applies to videos too."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import yaml

from rigsync.bags.videos.clip import Clip
from rigsync.bags.videos.log import Log, LogStream, Reading
from rigsync.bags.videos.takes import is_head_camera
from rigsync.bags.videos.ties import HANDHELD_NAME
from rigsync.spec.rig import RATE_MATCH
from rigsync.spec.vocabulary import UNKNOWN

_MAX_LATE_S = 10  # People start and stop cameras one after the other.
# A phone in dim light falls to 10 frames a second, and the nearest frame is then 50 ms away.
_VARIABLE_RATE_TOLERANCE_MS = 55
_IMU_AXES: dict[Reading, list[str]] = {
    "imu": ["wx", "wy", "wz", "ax", "ay", "az"],
    "gyro": ["wx", "wy", "wz"],
    "accel": ["ax", "ay", "az"],
}


def stream_name(device: str, reading: Reading) -> str:
    """Return the name of the stream for one reading of a logging device."""
    return f"{device}_{reading}"


def rig_text(clips: Mapping[str, Clip], logs: Mapping[str, Log]) -> str:
    """Return the YAML of a rig file with a stream for each camera and each logged reading.

    The action is the gripper's next state: its logged pose or position, and its width. The fps is
    the slowest camera's. Checks that do not apply to such videos are switched off.

    Where the first camera's rate varies, steps fall on an even grid and take the nearest frame.
    """
    streams = {name: _camera(name, clip) for name, clip in clips.items()}
    actions = []
    for device, log in logs.items():
        for reading, stream in log.streams.items():
            name = stream_name(device, reading)
            streams[name] = _logged(name, reading, stream)
            if reading not in _IMU_AXES:
                actions.append(name)
    first, clip = next(iter(clips.items()))
    fps = max(1, math.floor(min(clip.rate_hz for clip in clips.values()) * (1 + RATE_MATCH / 2)))
    has_even_steps = clip.is_steady and abs(math.remainder(clip.rate_hz, fps)) < RATE_MATCH * fps
    # The clocks are tied take by take, so there is no latency of a session left to measure.
    off = ["latency"] if all(c.is_steady for c in clips.values()) else ["latency", "rate", "loss"]
    rig = {
        "schema": 1,
        "rig": {"id": "videos", "robot": "handheld_gripper" if actions else "human"},
        "fps": fps,
        "lead": first if has_even_steps else None,
        "checks": {"off": off, "max_late_s": _MAX_LATE_S},
        "action": {"streams": actions},
        "streams": {
            name: {"topic": f"/{name}", **stream, "latency_ms": 0}
            for name, stream in streams.items()
        },
    }
    return yaml.safe_dump(rig, sort_keys=False, default_flow_style=None)


def _camera(name: str, clip: Clip) -> dict[str, Any]:
    """Return the rig-file keys of a camera's stream."""
    mount = "wrist" if re.search(HANDHELD_NAME, name) else UNKNOWN
    if is_head_camera(name):
        mount = "head"
    stream = {"kind": "camera", "rate_hz": clip.rate_hz, "mount": mount}
    if not clip.is_steady:
        stream["tolerance_ms"] = max(_VARIABLE_RATE_TOLERANCE_MS, round(750 / clip.rate_hz))
    return stream


def _logged(name: str, reading: Reading, stream: LogStream) -> dict[str, Any]:
    """Return the rig-file keys of a logged reading's stream."""
    periods_s = np.diff(np.unique(stream.times_s))
    rate_hz = 1 / periods_s[periods_s < 3 * np.median(periods_s)].mean()
    keys = {"rate_hz": float(f"{rate_hz:.3g}"), "units": list(stream.units)}
    if reading in _IMU_AXES:
        names = [f"{name}.{axis}" for axis in _IMU_AXES[reading]]
        return {"kind": "vector", "names": names, "feature": "imu", **keys}
    if reading == "position":
        return {"kind": "joints", "joints": ["x", "y", "z"], **keys}
    return {"kind": "pose" if reading == "pose" else "gripper", **keys}
