"""An image's true exposure time, written in its bottom left corner as dark and light cells."""

from __future__ import annotations

import zlib

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]

_ROWS, _COLUMNS = 4, 18
_TIME_BYTES = 7  # Microseconds since the epoch. The other two bytes are a checksum.
_DARK, _LIGHT = 40, 215


def write_time_code(image: Pixels, exposure_ns: int) -> None:
    """Paint the exposure time and a checksum into an image's lower left corner, in place."""
    payload = (exposure_ns // 1000).to_bytes(_TIME_BYTES, "big")
    bits = np.unpackbits(np.frombuffer(payload + _checksum(payload), np.uint8))
    area, cell = _area(image)
    levels = np.where(bits, _LIGHT, _DARK).reshape(_ROWS, _COLUMNS, 1)
    area[:] = levels.repeat(cell, axis=0).repeat(cell, axis=1)


def read_time_code(image: Pixels) -> int | None:
    """Return the exposure time in ns that is painted into a simulated camera's image.

    The image is (height, width, 3), and uncropped. Return None if the code fails its checksum, or
    the image is too small to hold one.
    """
    area, cell = _area(image)
    if area.shape[:2] != (_ROWS * cell, _COLUMNS * cell):
        return None
    levels = area.reshape(_ROWS, cell, _COLUMNS, -1).mean(axis=(1, 3))
    code = np.packbits(levels > (_DARK + _LIGHT) / 2).tobytes()
    payload, checksum = code[:_TIME_BYTES], code[_TIME_BYTES:]
    return int.from_bytes(payload, "big") * 1000 if checksum == _checksum(payload) else None


def _area(image: Pixels) -> tuple[Pixels, int]:
    """Return a view of the pixels that hold the time code, and a cell's side in pixels."""
    cell = max(3, image.shape[1] // 106)
    return image[-_ROWS * cell :, : _COLUMNS * cell], cell


def _checksum(payload: bytes) -> bytes:
    """Return two bytes of the payload's CRC-32."""
    return zlib.crc32(payload).to_bytes(4, "big")[:2]
