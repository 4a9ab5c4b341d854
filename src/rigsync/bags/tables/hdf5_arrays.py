"""Read the arrays of one episode in an HDF5 file as columns, cameras and times."""

from __future__ import annotations

import contextlib
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from rigsync.bags.images.image import Image, ImageDecoder
from rigsync.bags.sidecar import digest
from rigsync.bags.tables.table import (
    Camera,
    check_claim,
    elapsed_s,
    reading,
)
from rigsync.spec.errors import DataError
from rigsync.spec.stream import Stream

_IMAGE_FILE_STARTS = (b"\xff\xd8\xff", b"\x89PNG")
_TIME_NAMES = r"(observations?/|obs/)?(time_?stamps?|times?|stamps?|t)(_[mun]?s)?"
# ALOHA's recorder hands RGB to OpenCV as if it were BGR, so its JPEGs have red for blue.
SWAPPED_JPEG = "rgb8; jpeg compressed rgb8"
_UNITS_PER_S = {"s|secs?|seconds?": 1.0, "ms|msec|milli.*": 1e3, "[uµμ]s|usec|micro.*": 1e6}
_UNITS_PER_S["ns|nsec|nano.*"] = 1e9
_UNIX_TIMES_S = (1.2e9, 4.1e9)  # from 2008 to 2099
# A clock that counts from a machine's start can pass for a Unix time, but not at such a rate.
_PLAUSIBLE_RATES_HZ = (0.5, 20_000)
# Where nothing shows the unit, these find it for 0.7 to 600 Hz, and for 2.5 Hz to 2.5 kHz.
_USUAL_CAMERA_RATE_HZ = 20
_USUAL_SENSOR_RATE_HZ = 80


class Arrays(NamedTuple):
    """One episode's arrays, by their names within it."""

    rows: int
    times_s: NDArray[np.float64] | None
    columns: dict[str, NDArray[Any]]
    cameras: dict[str, Camera]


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
        if self.file_format == SWAPPED_JPEG:
            return "JPEGs with red and blue exchanged, as ALOHA's recorder writes them"
        return None if self.file_format else "pixels in the order red, green, blue"

    def signature(self) -> str:
        """Return a digest of up to three of its images. A change to any other goes unnoticed."""
        with opened(self.path) as file:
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
def opened(path: Path) -> Iterator[h5py.File]:
    """Open an HDF5 file to read, and turn its errors into a `DataError`."""
    with reading(path, "HDF5 file"), h5py.File(path, "r") as file:
        yield file


def arrays_in(group: h5py.Group) -> dict[str, h5py.Dataset]:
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


def read_arrays(
    path: Path, group: h5py.Group, counted: str, file_format: str, stated_fps: float | None
) -> Arrays:
    """Read the arrays that have as many rows as the one named `counted`, as columns and cameras.

    The first one that is named like a time gives `times_s`, and is no column. Images stay on disk,
    and `file_format` labels those that are stored as files.

    Raise a `DataError` if a camera or the action has another number of rows, or if an array is too
    large. Any other array with another number of rows is skipped.
    """
    rows, size_bytes, times_s = len(group[counted]), 0, None
    has_cameras = any(holds_images(name, array) for name, array in arrays_in(group).items())
    columns, cameras = {}, dict[str, Camera]()
    for name, array in arrays_in(group).items():
        is_camera = holds_images(name, array)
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
            if times_s is None and re.fullmatch(_TIME_NAMES, name):
                times_s = _times_s(array, stated_fps, has_cameras)
            else:
                columns[name] = array[()].reshape(rows, -1)
        elif h5py.check_string_dtype(array.dtype) and array.ndim == 1:
            check_claim(path, array.nbytes, rows)
            columns[name] = array.asstr(errors="replace")[()][:, None]
    return Arrays(rows, times_s, columns, cameras)


def holds_images(name: str, array: h5py.Dataset) -> bool:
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


def _times_s(
    array: h5py.Dataset, stated_fps: float | None, has_cameras: bool
) -> NDArray[np.float64] | None:
    """Return a time array as seconds from its first row, or None if it holds no usable times.

    The unit is the one in its name or attributes, or else the one that fits `stated_fps`, or else
    that of a Unix time. With none of those, it is the one that gives the most usual rate.
    """
    times = array[()].reshape(len(array), -1)[:, 0]
    steps = np.diff(times.astype(np.longdouble))
    if not (len(steps) and (steps > 0).all()):
        return None
    if units_per_s := _stated_units_per_s(array):
        return np.asarray((times - times[0]) / units_per_s, np.float64)
    if times[0] in (0, 1) and (steps == 1).all():
        return None  # It only counts the rows.
    if stated_fps:
        return elapsed_s(times, stated_fps)
    for units_per_s in _UNITS_PER_S.values():
        rate_hz = units_per_s / float(np.median(steps))
        is_date = _UNIX_TIMES_S[0] < float(times[0]) / units_per_s < _UNIX_TIMES_S[1]
        if is_date and _PLAUSIBLE_RATES_HZ[0] < rate_hz < _PLAUSIBLE_RATES_HZ[1]:
            return elapsed_s(times, rate_hz)
    return elapsed_s(times, _USUAL_CAMERA_RATE_HZ if has_cameras else _USUAL_SENSOR_RATE_HZ)


def _stated_units_per_s(array: h5py.Dataset) -> float | None:
    """Return how many of a time array's units make a second, if its attributes or name say so."""
    for unit in array.attrs.get("units"), array.attrs.get("unit"), array.name.rpartition("_")[2]:
        text = unit.decode(errors="replace") if isinstance(unit, bytes) else str(unit)
        for spellings, units_per_s in _UNITS_PER_S.items():
            if re.fullmatch(spellings, text.strip().lower()):
                return units_per_s
    return None
