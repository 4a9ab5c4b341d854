"""Read HDF5 files: ALOHA's, with one episode each, and robomimic's, with many.

LIBERO and Isaac Lab write robomimic's layout too.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from rigsync.bags.discovery import natural_order
from rigsync.bags.opening import HDF5_SUFFIXES
from rigsync.bags.tables.hdf5_arrays import (
    SWAPPED_JPEG,
    arrays_in,
    holds_images,
    opened,
    read_arrays,
)
from rigsync.bags.tables.table import (
    Description,
    InputDataset,
    Table,
)
from rigsync.spec.errors import DataError
from rigsync.spec.vocabulary import UNKNOWN

_STATE = "observation.state"
_ALOHA_STATE = "observations/qpos"
# Recorders that were derived from ALOHA's keep its layout, under names of their own.
_STATE_NAMES = r"((observations?|obs)/)?(qpos|state|joint_(pos|positions?|states?))"
_TASK_ATTRIBUTES = ("language_instruction", "instruction", "task", "prompt")
_RATE_ATTRIBUTES = ("fps", "frame_rate", "control_freq", "frequency", "hz")


def open_hdf5(path: Path) -> InputDataset:
    """Open the dataset that an HDF5 file belongs to, as the file's content shows.

    A robomimic file is a dataset by itself. An ALOHA file is one episode of a dataset that holds
    every file of the same layout in its folder. Raise a `DataError` if it is neither, or is
    unreadable.
    """
    with opened(path) as file:
        if isinstance(file.get("data"), h5py.Group) and _demos_in(file):
            return RobomimicFile(path)
        if (layout := _layout(file)).state_name:
            return _aloha_folder(path.parent, path.parent.stat().st_mtime_ns, layout)
    cause = f"{path} has neither ALOHA's /observations/qpos nor robomimic's /data/demo_N/obs"
    raise DataError(cause, "If it holds one episode, name its joints observations/qpos.")


class _Layout(NamedTuple):
    """What the files of one ALOHA dataset share: a stated rate, and their arrays' shapes."""

    fps: float | None
    shapes: tuple[tuple[str, tuple[int, ...]], ...]

    @property
    def state_name(self) -> str:
        """Return the name of the array that holds the joint positions, or '' if there is none."""
        names = [name for name, _ in self.shapes if re.fullmatch(_STATE_NAMES, name)]
        return _ALOHA_STATE if _ALOHA_STATE in names else next(iter(names), "")


class AlohaFolder(InputDataset):
    """The files of a folder that have one layout, with an episode in each."""

    format = "ALOHA HDF5"
    usual_fps = 50

    def __init__(self, folder: Path, layout: _Layout) -> None:
        self.path, self._layout = folder, layout

    @cached_property
    def description(self) -> Description:
        robot = "aloha" if self._layout.state_name == _ALOHA_STATE else UNKNOWN
        return Description(self._layout.fps, robot, _features(self._layout, _aloha_key))

    @cached_property
    def episodes(self) -> list[Path]:
        """List the folder's HDF5 files that have this layout, in natural order.

        Files that cannot be read are left out silently.
        """
        episodes = []
        for path in sorted(self.path.iterdir(), key=lambda path: natural_order(path.name)):
            if path.suffix.lower() in HDF5_SUFFIXES:
                with contextlib.suppress(DataError), opened(path) as file:
                    episodes += [path] if _layout(file) == self._layout else []
        return episodes

    def read(self, episode: Path) -> Table:
        """Read one file's rows, under LeRobot's names. Its frames stay on disk.

        If the file states no task, the folder's name stands in. Raise a `DataError` if it is
        damaged, or if its cameras or its action have another number of rows than its joints.
        """
        with opened(episode) as file:
            state_name = self._layout.state_name
            file_format = SWAPPED_JPEG if state_name == _ALOHA_STATE else "image"
            arrays = read_arrays(episode, file, state_name, file_format, self._layout.fps)
        return Table(
            rows=arrays.rows,
            times_s=arrays.times_s,
            columns={_aloha_key(name): values for name, values in arrays.columns.items()},
            cameras={_aloha_key(name): camera for name, camera in arrays.cameras.items()},
            files=[episode],
            task=_stated_task(episode) or self._task,
        )

    @property
    def notes(self) -> list[str]:
        """Return a note that the folder's name is taken for the task, unless every file has one."""
        if all(map(_stated_task, self.episodes)):
            return []
        return [f"assumed: the task is '{self._task}', after the folder. --task gives another"]

    @property
    def _task(self) -> str:
        """Return the folder's name as a task, for files that state none."""
        return self.path.resolve().name.replace("_", " ")


class RobomimicFile(InputDataset):
    """Its episodes go by the paths `FILE/demo_N`."""

    format = "robomimic HDF5"
    usual_fps = 20  # robosuite's control rate

    def __init__(self, path: Path) -> None:
        """Read which demonstrations, features, splits and settings the file has."""
        self.path = path
        with opened(path) as file:
            self._demos = _demos_in(file)
            attributes = dict(file.attrs) | dict(file["data"].attrs)
            first = file["data"][self._demos[0]]
            self._features = _features(_layout(first), _robomimic_key)
            self._state_names = _state_parts(list(first["obs"]))
            self._masks = {
                name: set(mask.asstr()[()]) for name, mask in file.get("mask", {}).items()
            }
        environment = _json_in(attributes.get("env_args"))
        self._settings = attributes | environment | _json_in(environment.get("env_kwargs"))
        self._stated_task = _json_in(attributes.get("problem_info")).get("language_instruction")

    @cached_property
    def description(self) -> Description:
        fps, simulation = _stated_fps(self._settings), _json_in(self._settings.get("sim_args"))
        if fps is None and simulation.get("dt"):  # Isaac Lab's
            fps = 1 / (simulation["dt"] * simulation.get("decimation", 1))
        robots = np.ravel(self._settings.get("robots", [])).tolist()
        return Description(fps, "_".join(map(str, robots)).lower() or UNKNOWN, self._features)

    @property
    def episodes(self) -> list[Path]:
        return [self.path / name for name in self._demos]

    def read(self, episode: Path) -> Table:
        """Read the rows of the episode `FILE/demo_N`, under LeRobot's names. Frames stay on disk.

        The observations of the arm and the gripper are joined into `observation.state`. Raise a
        `DataError` if there is no such episode, or it is damaged.
        """
        if episode.name not in self._demos:
            cause = f"{self.path} has no {episode.name}"
            raise DataError(cause, f"Name one such as {self.episodes[0]}.")
        with opened(self.path) as file:
            demo = file["data"][episode.name]
            counted = "actions" if "actions" in demo else f"obs/{next(iter(demo['obs']))}"
            arrays = read_arrays(self.path, demo, counted, "image", self.description.fps)
            attributes = dict(demo.attrs)
        columns = dict(arrays.columns)
        if parts := [columns.pop(name) for name in self._state_names if name in columns]:
            columns = {_STATE: np.hstack(parts)} | columns
        success = attributes.get("success")
        return Table(
            rows=arrays.rows,
            times_s=arrays.times_s,
            columns={_robomimic_key(name): values for name, values in columns.items()},
            cameras={
                _robomimic_key(name.replace("obs/", "obs/images/", 1)): camera
                for name, camera in arrays.cameras.items()
            },
            files=[self.path],
            task=str(_json_in(attributes.get("ep_meta")).get("lang") or self._task),
            splits=[name for name, demos in self._masks.items() if episode.name in demos],
            details={} if success is None else {"success": bool(success)},
        )

    @property
    def notes(self) -> list[str]:
        notes = []
        if self._state_names:
            notes.append(f"{_STATE} is made of {' and '.join(self._state_names)}")
        if not self._stated_task:
            notes.append(f"assumed: the task is '{self._task}'. --task gives another")
        if self._settings.get("macros_image_convention") == "opengl":
            notes.append("its images are stored upside down, and stay so")
        return notes

    @property
    def _task(self) -> str:
        """Return the task that the file states, or else its environment's or its own name."""
        stated = "".join(self._stated_task or "").strip('"')
        return stated or str(self._settings.get("env_name") or self.path.stem.replace("_", " "))


def _stated_task(path: Path) -> str:
    """Return the task that an HDF5 file's attributes state, or an empty text."""
    with opened(path) as file:
        values = [file.attrs.get(name) for name in _TASK_ATTRIBUTES]
    texts = (
        value.decode(errors="replace") if isinstance(value, bytes) else value for value in values
    )
    return next((text for text in texts if isinstance(text, str) and text.strip()), "")


@lru_cache(maxsize=16)
def _aloha_folder(folder: Path, modified_ns: int, layout: _Layout) -> AlohaFolder:
    """Return the dataset of a folder's ALOHA files that have this layout, from a cache.

    Files of one layout share one object, so that their rate and roles are found once. `modified_ns`
    only keeps the cache fresh.
    """
    return AlohaFolder(folder, layout)


def _layout(group: h5py.Group) -> _Layout:
    """Return an episode's stated frame rate or None, and each array's name and shape of a row.

    A camera's shape is given as ().
    """
    arrays = arrays_in(group).items()
    shapes = (
        (name, () if holds_images(name, array) else array.shape[1:]) for name, array in arrays
    )
    return _Layout(_stated_fps(dict(group.attrs)), tuple(shapes))


def _features(layout: _Layout, key_of: Callable[[str], str]) -> dict[str, dict[str, Any]]:
    """Return `{key_of(name): {"shape": [...]}}` for each array whose rows have several dimensions.

    Columns are read flat, and this declaration lets them keep their shape.
    """
    return {key_of(name): {"shape": list(shape)} for name, shape in layout.shapes if len(shape) > 1}


def _aloha_key(name: str) -> str:
    """Return the LeRobot feature name for an array of an ALOHA file."""
    key = re.sub(r"^obs(ervations)?/", "observation/", name).replace("/", ".")
    return {"observation.qpos": _STATE, "observation.qvel": "observation.velocity"}.get(key, key)


def _robomimic_key(name: str) -> str:
    """Return the LeRobot feature name for an array of a robomimic file."""
    key = re.sub(r"^obs\.", "observation.", name.replace("/", "."))
    return {"actions": "action", "rewards": "next.reward", "dones": "next.done"}.get(key, key)


def _state_parts(names: list[str]) -> list[str]:
    """Pick the observations that say where the robot is: its joints or hand, and its gripper."""

    def matching(pattern: str) -> list[str]:
        return [f"obs/{name}" for name in names if re.fullmatch(rf"(\w+_)?({pattern})", name)]

    arm = matching("joint_(pos|positions?|states)|qpos") or matching("eef?_(pos|quat|states)")
    grippers = matching("gripper_(q?pos|positions?|states)")
    return [name for name in arm if name not in grippers] + grippers


def _demos_in(file: h5py.File) -> list[str]:
    """List the demonstrations in a robomimic file, in natural order."""
    demos = file["data"].items()
    names = [name for name, demo in demos if isinstance(demo, h5py.Group) and demo.get("obs")]
    return sorted(names, key=natural_order)


def _stated_fps(settings: dict[str, Any]) -> float | None:
    """Return the frame rate that a file's attributes give, if any."""
    rates = (settings.get(name) for name in _RATE_ATTRIBUTES)
    return next(
        (float(r) for r in rates if isinstance(r, int | float | np.number) and r >= 1), None
    )


def _json_in(value: object) -> dict[str, Any]:
    """Return a dict, or the JSON object that a text holds. Any other value gives an empty dict."""
    with contextlib.suppress(ValueError):
        value = json.loads(value) if isinstance(value, str | bytes) else value
    return value if isinstance(value, dict) else {}
