"""Keep the columns of a long recording in temporary files, and work through them in windows.

An array that outgrows `MAX_MEMORY_BYTES` is written to a nameless file and mapped from there. It is
an ordinary NumPy array, so any code may use it. What that code touches stays in memory until the
system needs the room, whereas the functions here give each window back as they go. If the temporary
folder is full or cannot be written, the array simply stays in memory.
"""

from __future__ import annotations

import contextlib
import io
import math
import mmap
import pickle
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

# Five minutes of seven joints at 1 kHz, so that a usual episode needs no file.
MAX_MEMORY_BYTES = 16 << 20
WINDOW_BYTES = 4 << 20
# Temporary copies leave this much of the disk to unpacked bags and to the dataset.
MIN_FREE_BYTES = 1 << 30


class _Mapping(mmap.mmap):
    """A shared mapping of a temporary file. Unlike a private one, it loses nothing on release."""


class GrowingArray:
    """An array that is gathered a few rows at a time, and is never held twice."""

    def __init__(self, like: NDArray[Any]) -> None:
        """Start with no rows. All rows will have the type and the shape of those of `like`."""
        self._dtype = like.dtype
        self._row_shape = like.shape[1:]
        self._row_count = 0
        self._file: io.FileIO | None = None
        self._unwritten = bytearray()  # what follows the file's content

    @classmethod
    def of(cls, array: NDArray[Any]) -> GrowingArray:
        """Start with a copy of these rows."""
        growing = cls(array)
        for (rows,) in windows(array):
            growing.append(rows)
        return growing

    def append(self, rows: NDArray[Any]) -> None:
        """Add rows at the end."""
        self._row_count += len(rows)
        self._unwritten += np.ascontiguousarray(rows, self._dtype).data
        if self._file or len(self._unwritten) > MAX_MEMORY_BYTES:
            with contextlib.suppress(OSError):
                self._write()

    def finish(self) -> NDArray[Any]:
        """Return all the rows as one writable array. Nothing may be appended afterwards."""
        content: bytearray | mmap.mmap = self._unwritten
        if self._file:
            with self._file as file:
                if self._unwritten:  # The disk ran full.
                    file.seek(0)
                    self._unwritten[:0] = file.readall()
                else:
                    content = _Mapping(file.fileno(), 0)
        return np.ndarray((self._row_count, *self._row_shape), self._dtype, content)

    def _write(self) -> None:
        """Move the unwritten bytes to the file, as far as the disk has room for them."""
        if shutil.disk_usage(tempfile.gettempdir()).free - len(self._unwritten) < MIN_FREE_BYTES:
            return
        if self._file is None:
            self._file = tempfile.TemporaryFile(prefix="rigsync-", buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)  # Reading may end in an error.
        while self._unwritten:
            del self._unwritten[: self._file.write(self._unwritten)]


class MostlyConstantArray:
    """A growing array that takes no room for as long as all of its entries equal `usual`."""

    def __init__(self, like: NDArray[Any], usual: int) -> None:
        self._usual = like.dtype.type(usual)
        self._row_shape = like.shape[1:]
        self._usual_count = 0
        self._rows: GrowingArray | None = None

    def append(self, rows: NDArray[Any]) -> None:
        """Add rows at the end."""
        if self._rows is None:
            if (rows == self._usual).all():
                self._usual_count += len(rows)
                return
            self._rows = GrowingArray.of(self.finish())
        self._rows.append(rows)

    def finish(self) -> NDArray[Any]:
        """Return all the rows as one array, which is read-only if they are all as usual."""
        if self._rows is not None:
            return self._rows.finish()
        return np.broadcast_to(self._usual, (self._usual_count, *self._row_shape))


def windows(*arrays: NDArray[Any]) -> Iterator[tuple[NDArray[Any], ...]]:
    """Yield views of the same few megabytes of rows from each of these equally long arrays.

    Arrays without rows give one empty window.
    """
    row_bytes = sum(array.itemsize * math.prod(array.shape[1:]) for array in arrays)
    window_rows = WINDOW_BYTES // max(row_bytes, 1) + 1
    for first in range(0, max(len(arrays[0]), 1), window_rows):
        try:
            yield tuple(array[first : first + window_rows] for array in arrays)
        finally:
            for array in arrays:
                _release(array)


def map_rows(function: Callable[..., NDArray[Any]], *arrays: NDArray[Any]) -> NDArray[Any]:
    """Return `function(*arrays)` as a new array, for a function that takes each row by itself.

    It is worked out in windows, and lies in a file if it is long.
    """
    mapped = GrowingArray(function(*(array[:0] for array in arrays)))
    for window in windows(*arrays):
        mapped.append(function(*window))
    return mapped.finish()


def take_rows(array: NDArray[Any], rows: Any) -> NDArray[Any]:
    """Return `array[rows]`. If `array` lies in a file, so does a long selection from it."""
    if _mapping_of(array) is None or not isinstance(rows, np.ndarray) or rows.ndim != 1:
        selected: NDArray[Any] = array[rows]
        return selected
    indices = np.flatnonzero(rows) if rows.dtype == bool else rows
    taken = GrowingArray(array)
    # Indices nearly always rise evenly, so each share of them falls into about one window.
    for some_indices in np.array_split(indices, array.nbytes // WINDOW_BYTES + 1):
        taken.append(array[some_indices])
        _release(array)
    return taken.finish()


def dump(content: object, file: IO[bytes]) -> None:
    """Pickle `content` for `load`, without bringing its long arrays into memory.

    The file gets their count, then each of them as a run of windows that ends in None, and then
    the rest of `content`.
    """
    rest = io.BytesIO()
    pickler = _Pickler(rest)
    pickler.dump(content)
    pickle.dump(len(pickler.long_arrays), file)
    for array in pickler.long_arrays.values():
        for (rows,) in windows(array):
            pickle.dump(rows, file, pickle.HIGHEST_PROTOCOL)
        pickle.dump(None, file)
    file.write(rest.getbuffer())


def load(file: IO[bytes]) -> Any:
    """Return what `dump` wrote, with each long array in a temporary file of its own again."""
    long_arrays = []
    for _ in range(pickle.load(file)):
        growing = GrowingArray.of(pickle.load(file))
        while (rows := pickle.load(file)) is not None:
            growing.append(rows)
        long_arrays.append(growing.finish())
    return _Unpickler(file, long_arrays).load()


class _Pickler(pickle.Pickler):
    """Writes a number in place of each array that lies in a file, and one row of a constant one."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.long_arrays: dict[int, NDArray[Any]] = {}  # by `id`, in the order of their numbers

    def persistent_id(self, value: Any) -> int | None:
        """Return the number of an array that lies in a file, or None for any other value."""
        if _mapping_of(value) is None:
            return None
        self.long_arrays[id(value)] = value
        return list(self.long_arrays).index(id(value))

    def reducer_override(self, value: Any) -> Any:
        """Store an array that repeats one row as that row, which NumPy would write out in full."""
        if isinstance(value, np.ndarray) and value.ndim and len(value) > 1 and not value.strides[0]:
            return np.broadcast_to, (value[:1].copy(), value.shape)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    """Puts the long arrays back where `_Pickler` wrote their numbers."""

    def __init__(self, file: IO[bytes], long_arrays: list[NDArray[Any]]) -> None:
        super().__init__(file)
        self._long_arrays = long_arrays

    def persistent_load(self, number: int) -> NDArray[Any]:
        """Return the long array of this number."""
        return self._long_arrays[number]


def _release(array: NDArray[Any]) -> None:
    """Give back the memory of an array that lies in a file. It is read again when it is used."""
    if (mapping := _mapping_of(array)) is not None:
        mapping.madvise(mmap.MADV_DONTNEED)


def _mapping_of(array: NDArray[Any]) -> mmap.mmap | None:
    """Return the mapping of the temporary file that an array is a view of, or else None."""
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return owner if isinstance(owner, _Mapping) else None
