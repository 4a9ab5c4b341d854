"""Read a Parquet file's columns as NumPy arrays and as images."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from rigsync.bags.images.image import Image, ImageDecoder
from rigsync.bags.sidecar import digest
from rigsync.bags.tables.table import Camera, check_claim, reading
from rigsync.spec.errors import DataError
from rigsync.spec.stream import Stream


def read_parquet(path: Path, **options: Any) -> pa.Table:
    """Read a Parquet file, with its text columns dictionary-encoded. `options` go to `read_table`.

    Raise a `DataError` if it is unreadable, or would grow to over 512 MiB and 50 times its size.
    """
    with reading(path, "Parquet file"):
        about = pq.read_metadata(path)
        groups = map(about.row_group, range(about.num_row_groups))
        chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
        check_claim(path, sum(max(8 * c.num_values, c.total_uncompressed_size) for c in chunks))
        # A text that is stored once may stand in every row.
        texts = [
            field.name for field in about.schema.to_arrow_schema() if field.type == pa.string()
        ]
        table = pq.read_table(
            path, read_dictionary=texts, use_threads=False, partitioning=None, **options
        )
    parts = [part for name in texts if name in table.column_names for part in table[name].chunks]
    lengths = (pc.binary_length(part.dictionary).take(part.indices) for part in parts)
    check_claim(path, sum(pc.sum(length, min_count=0).as_py() for length in lengths))
    return table


def as_rows(column: pa.ChunkedArray, declared_dtype: str = "") -> NDArray[Any]:
    """Return a column as rows x width: numbers where each row has as many, and else one text a row.

    Nested lists are flattened, and whatever is no plain text becomes JSON. Numbers take
    `declared_dtype` if it is a float type, or holds them exactly.
    """
    values = column.combine_chunks()
    is_ragged = False
    while True:
        if isinstance(values, pa.ExtensionArray):
            values = values.storage
        if not hasattr(values.type, "value_field"):
            break
        is_ragged |= values.null_count > 0 or len(pc.unique(pc.list_value_length(values))) > 1
        values = values.flatten()
    is_number = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
    if is_ragged or not len(values) or not (is_number or pa.types.is_boolean(values.type)):
        texts = [
            value if isinstance(value, str) else json.dumps(value, default=str)
            for value in column.to_pylist()
        ]
        return np.array(texts, object)[:, None]
    if pa.types.is_boolean(values.type):
        values = values.fill_null(False)
    numbers: NDArray[Any] = values.to_numpy(zero_copy_only=False).reshape(len(column), -1)
    if declared_dtype in np.sctypeDict and np.dtype(declared_dtype).kind in "fiub":
        with np.errstate(all="ignore"):
            declared = numbers.astype(declared_dtype)
        if declared.dtype.kind == "f" or np.array_equal(declared, numbers):
            return declared
    return numbers


def holds_images(column: pa.ChunkedArray) -> bool:
    """Tell whether a column is a struct with a field `bytes`, as LeRobot stores image files."""
    return bool(pa.types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0)


@dataclass
class ImageColumn(Camera):
    """Image files that lie in a column, or in the dataset's folder under the column's paths."""

    root: Path
    column: pa.ChunkedArray
    is_depth: bool = False
    mm_per_unit: float | None = None

    def signature(self) -> str:
        """Return a digest of the byte length of each image, in the column or in a file beside it.

        A change that keeps every length goes unnoticed.
        """
        lengths = pc.binary_length(pc.struct_field(self.column, "bytes")).to_pylist()
        for row, length in enumerate(lengths):
            if not length:
                with contextlib.suppress(DataError):  # Reading the image will report it.
                    lengths[row] = self._path_at(row).stat().st_size
        return digest(lengths)

    def reader(self, stream: Stream, halvings: int, defer: bool) -> Callable[[int], Image]:
        decoder = ImageDecoder(stream, halvings=halvings)

        def read(row: int) -> Image:
            data = self._file_at(row)
            if self.is_depth:
                image = decoder.from_pixels(_depths_in(data))
            else:
                image = decoder.from_file(data, "image", defer)
            # Options that change the pixels make the file unfit to be copied.
            is_as_stored = not stream.encoding and stream.mm_per_unit == self.mm_per_unit
            return replace(image, file=data) if is_as_stored else image

        return read

    def _file_at(self, row: int) -> bytes:
        """Return the bytes of one row's image file, whether they lie in the table or beside it.

        Raise a `DataError` if the file is not inside the dataset.
        """
        if data := (self.column[row].as_py() or {}).get("bytes"):
            return bytes(data)
        return self._path_at(row).read_bytes()

    def _path_at(self, row: int) -> Path:
        """Return the image file that a row names. Raise a `DataError` if the dataset lacks it."""
        relative = Path((self.column[row].as_py() or {}).get("path") or "")
        if relative.is_absolute() or ".." in relative.parts or not (self.root / relative).is_file():
            raise DataError("its image is not in the dataset", "Copy or download it again.")
        return self.root / relative


def _depths_in(data: bytes) -> NDArray[Any]:
    """Decode a depth image file into an array of its stored values.

    Raise a `DataError` if it is damaged or holds no depth.
    """
    import cv2  # It is slow to load. FFmpeg does not read the float TIFF that LeRobot writes.

    depths = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if depths is None or depths.ndim != 2:
        raise DataError("it is damaged, or no depth image", "Copy or download it again.")
    return depths
