"""Read HDF5 files: ALOHA's, with one episode each, and robomimic's, with many.

LIBERO and Isaac Lab write robomimic's layout too.
"""

from __future__ import annotations

import contextlib
import json
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from rigsync.bags.discovery import natural_order
from rigsync.bags.images.image import Image, ImageDecoder
from rigsync.bags.opening import HDF5_SUFFIXES
from rigsync.bags.sidecar import digest
from rigsync.bags.tables.table import (
    Camera,
    Description,
    InputDataset,
    Table,
    check_claim,
    elapsed_s,
    reading,
)
from rigsync.spec.errors import DataError
from rigsync.spec.stream import Stream
from rigsync.spec.vocabulary import UNKNOWN

_STATE = "observation.state"
_ALOHA_STATE = "observations/qpos"
# Recorders that were derived from ALOHA's keep its layout, under names of their own.
_STATE_NAMES = r"((observations?|obs)/)?(qpos|state|joint_(pos|positions?|states?))"
_TASK_ATTRIBUTES = ("language_instruction", "instruction", "task", "prompt")
_IMAGE_FILE_STARTS = (b"\xff\xd8\xff", b"\x89PNG")
_TIME_NAMES = r"(observations?/|obs/)?(time_?stamps?|times?|stamps?|t)(_[mun]?s)?"
_RATE_ATTRIBUTES = ("fps", "frame_rate", "control_freq", "frequency", "hz")
# ALOHA's recorder hands RGB to OpenCV as if it were BGR, so its JPEGs have red for blue.
_SWAPPED_JPEG = "rgb8; jpeg compressed rgb8"


class _Arrays(NamedTuple):
    """One episode's arrays, by their names within it."""

    rows: int
    times_s: NDArray[np.float64] | None
    columns: dict[str, NDArray[Any]]
    cameras: dict[str, Camera]


def open_hdf5(path: Path) -> InputDataset:
    """Open the dataset that an HDF5 file belongs to, as the file's content shows.

    A robomimic file is a dataset by itself. An ALOHA file is one episode of a dataset that holds
    every file of the same layout in its folder. Raise a `DataError` if it is neither, or is
    unreadable.
    """
    with _opened(path) as file:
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
                with contextlib.suppress(DataError), _opened(path) as file:
                    episodes += [path] if _layout(file) == self._layout else []
        return episodes

    def read(self, episode: Path) -> Table:
        """Read one file's rows, under LeRobot's names. Its frames stay on disk.

        If the file states no task, the folder's name stands in. Raise a `DataError` if it is
        damaged, or if its cameras or its action have another number of rows than its joints.
        """
        with _opened(episode) as file:
            state_name = self._layout.state_name
            file_format = _SWAPPED_JPEG if state_name == _ALOHA_STATE else "image"
            arrays = _read_arrays(episode, file, state_name, file_format)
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
        with _opened(path) as file:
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
        with _opened(self.path) as file:
            demo = file["data"][episode.name]
            counted = "actions" if "actions" in demo else f"obs/{next(iter(demo['obs']))}"
            arrays = _read_arrays(self.path, demo, counted, "image")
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


@dataclass
class ImageArray(Camera):
    """An array with an image for each row: pixels, or a file of `file_format` padded with zeros."""

    path: Path
    name: str
    file_format: str | None
    is_depth: bool = False

    @property
    def assumption(self) -> str | None:
        if self.is_depth:
            return None
        if self.file_format == _SWAPPED_JPEG:
            return "JPEGs with red and blue exchanged, as ALOHA's recorder writes them"
        return None if self.file_format else "pixels in the order red, green, blue"

    def signature(self) -> str:
        """Return a digest of up to three of its images. A change to any other goes unnoticed."""
        with _opened(self.path) as file:
            images = file[self.name]
            rows = range(0, len(images), len(images) // 3 + 1)
            return digest([zlib.crc32(images[row].tobytes()) for row in rows])

    def reader(self, stream: Stream, halvings: int, defer: bool) -> Callable[[int], Image]:
        decoder = ImageDecoder(stream, halvings=halvings)
        images = h5py.File(self.path, "r")[self.name]  # The file closes when this is dropped.

        def read(row: int) -> Image:
            with reading(self.path, "HDF5 file"):
                image = images[row]
            if self.file_format:
                return decoder.from_file(bytes(image).rstrip(b"\0"), self.file_format, defer)
            is_channel_first = image.ndim == 3 and image.shape[0] <= 4 < image.shape[2]
            return decoder.from_pixels(np.moveaxis(image, 0, 2) if is_channel_first else image)

        return read


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    """Open an HDF5 file to read, and turn its errors into a `DataError`."""
    with reading(path, "HDF5 file"), h5py.File(path, "r") as file:
        yield file


def _arrays_in(group: h5py.Group) -> dict[str, h5py.Dataset]:
    """Return the arrays at any depth in a group, by their paths within it.

    Scalars are left out, and so are the arrays that only restate others, such as `next_obs/`.
    """
    items: dict[str, Any] = {}
    group.visititems(items.__setitem__)
    return {
        name: item
        for name, item in items.items()
        if getattr(item, "shape", None) and not re.match("compress_len|next_obs/|initial_st", name)
    }


def _read_arrays(path: Path, group: h5py.Group, counted: str, file_format: str) -> _Arrays:
    """Read the arrays that have as many rows as the one named `counted`, as columns and cameras.

    The first one that is named like a time gives `times_s`, and is no column. Images stay on disk,
    and `file_format` labels those that are stored as files.

    Raise a `DataError` if a camera or the action has another number of rows, or if an array is too
    large. Any other array with another number of rows is skipped.
    """
    rows, size_bytes, times_s = len(group[counted]), 0, None
    columns, cameras = {}, dict[str, Camera]()
    for name, array in _arrays_in(group).items():
        is_camera = _is_camera(name, array)
        if len(array) != rows:
            if is_camera or name in ("action", "actions"):
                cause = f"{path} has {len(array)} rows of {array.name}, and {rows} of {counted}"
                raise DataError(cause, "They cannot be paired: cut them to the same steps.")
        elif is_camera:
            check_claim(path, array.nbytes // max(rows, 1), rows)
            is_depth = array.dtype == np.uint16 or (array.dtype.kind == "f" and "depth" in name)
            is_file = array.ndim < 3
            cameras[name] = ImageArray(path, array.name, file_format if is_file else None, is_depth)
        elif array.dtype.kind in "fiub":
            size_bytes += array.nbytes
            check_claim(path, size_bytes, rows)
            values = array[()].reshape(rows, -1)
            if times_s is None and re.fullmatch(_TIME_NAMES, name):
                times_s = elapsed_s(values)
            else:
                columns[name] = values
        elif h5py.check_string_dtype(array.dtype) and array.ndim == 1:
            check_claim(path, array.nbytes, rows)
            columns[name] = array.asstr(errors="replace")[()][:, None]
    return _Arrays(rows, times_s, columns, cameras)


def _is_camera(name: str, array: h5py.Dataset) -> bool:
    """Tell by its name and shape whether an HDF5 array holds images."""
    if name.startswith("observations/images") or _holds_image_files(array):
        return True
    is_image_sized = array.ndim in (3, 4) and sorted(array.shape[1:])[-2] >= 16
    return is_image_sized and (array.dtype in (np.uint8, np.uint16) or "depth" in name)


def _holds_image_files(array: h5py.Dataset) -> bool:
    """Tell by its first row whether an array holds JPEGs or PNGs, padded or not."""
    is_padded = array.ndim == 2 and array.dtype == np.uint8
    if not (len(array) and (is_padded or (array.ndim == 1 and array.dtype.kind in "OS"))):
        return False
    return bytes(array[0, :4] if is_padded else array[0]).startswith(_IMAGE_FILE_STARTS)


def _stated_task(path: Path) -> str:
    """Return the task that an HDF5 file's attributes state, or an empty text."""
    with _opened(path) as file:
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
    arrays = _arrays_in(group).items()
    shapes = ((name, () if _is_camera(name, array) else array.shape[1:]) for name, array in arrays)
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
