"""RVL, the run-length depth coding of compressed_depth_image_transport (Wilson, 2017)."""

from __future__ import annotations

import struct

import numpy as np
from numpy.typing import NDArray

from rigsync.bags.images.pixels import check_size
from rigsync.spec.errors import DataError

_SIZE = struct.Struct("<II")


def decode_rvl(data: bytes) -> NDArray[np.uint16]:
    """Decode a depth image that is compressed with RVL.

    After the size come, in turn: a count of zeros, a count of others, and their changes.

    Raise a `DataError` if the data is damaged.
    """
    try:
        width, height = _SIZE.unpack_from(data)
        check_size(width, height)
        numbers = _numbers(data[_SIZE.size :])
        runs: list[int] = []
        is_change, at, left = np.zeros(len(numbers), bool), 0, width * height
        while left > 0:
            zeros, others = numbers[at : at + 2].tolist()
            is_change[at + 2 : at + 2 + others] = True
            runs += zeros, others
            at, left = at + 2 + others, left - zeros - others
        if left:
            raise ValueError
        folded = numbers[is_change]  # The lowest bit is the sign.
        depths = np.zeros(width * height, np.uint16)
        depths[np.repeat(np.arange(len(runs)) % 2 > 0, runs)] = np.cumsum(
            folded >> 1 ^ -(folded & 1)
        )
    except (ValueError, struct.error):
        raise DataError("its RVL data is damaged", "Record it again, or as PNG.") from None
    return depths.reshape(height, width)


def _numbers(data: bytes) -> NDArray[np.int64]:
    """Decode the variable-length numbers of RVL depth data.

    Each is three bits a nibble, lowest first. A nibble's fourth bit says that more follow.

    Raise a `ValueError` if a number is too long.
    """
    words = np.frombuffer(data, "<u4", len(data) // 4).astype(">u4").view(np.uint8)
    nibbles = np.column_stack([words >> 4, words & 15]).ravel()
    ends = np.flatnonzero(nibbles < 8)
    lengths = np.diff(ends, prepend=-1)
    if lengths.max() > 10:
        raise ValueError
    numbers = nibbles[ends].astype(np.int64)
    for back in range(1, lengths.max()):
        longer = np.flatnonzero(lengths > back)
        numbers[longer] = numbers[longer] << 3 | nibbles[ends[longer] - back] & 7
    return numbers
