"""Decode a dataset's camera once, for all that the stages need to know of its frames.

Reading a dataset takes every frame, to find those that its recording loop took twice. The same pass
notes what the checks ask, and keeps small copies of the frames for measuring the latency.
"""

from __future__ import annotations

import io
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from rigsync.bags.bag import Bag
from rigsync.bags.images.footage import image_reader
from rigsync.bags.images.image_log import ImageLog
from rigsync.bags.images.pixels import shrunk
from rigsync.bags.series import Series
from rigsync.bags.sidecar import digest
from rigsync.spec.errors import DataError
from rigsync.spec.home import read_cache, write_cache
from rigsync.spec.revisions import CHECKING, READING
from rigsync.timing.sampling import Values

_CELLS = 20, 15
# That holds 18 s of a VGA camera at 30 Hz. Later frames are decoded again if they are needed.
_MAX_SMALL_BYTES = 64 << 20


class Survey(NamedTuple):
    """What one pass over a camera's frames has found.

    `changes` has how much each frame differs from the one before, in 8-bit levels, and `facts` a
    row of `IMAGE_FACTS` for each. `small_frames` are the first frames of a video, `shrunk`. There
    are none if the rest came from the cache.
    """

    changes: Values
    facts: NDArray[Any]
    small_frames: list[av.VideoFrame]


def survey(bag: Bag, series: Series) -> Survey | None:
    """Decode all frames of a colour camera, or take what that found from the cache.

    Return None if a frame is damaged. The checks then name it.
    """
    key = digest(READING, CHECKING, bag.content_key, bag.checksums, series.stream.topic)
    if cached := read_cache(f"surveys/{key}"):
        changes, facts = np.load(io.BytesIO(cached)).values()
        return Survey(changes, facts, [])
    try:
        result = _decode_all(bag, series)
    except DataError:
        return None
    np.savez(content := io.BytesIO(), result.changes, result.facts)
    write_cache(f"surveys/{key}", content.getvalue())
    return result


def _decode_all(bag: Bag, series: Series) -> Survey:
    """Decode each frame as coarsely as its codec allows, or raise a `DataError`."""
    count, is_video = len(series.stamps_ns), series.video is not None
    image_at = image_reader(bag, series, halvings=3, defer=not is_video)
    log, reformatter = ImageLog(count, is_video), VideoReformatter()
    changes = np.zeros(count - 1)
    small_frames: list[av.VideoFrame] = []
    small_bytes = 0
    last_cells = None
    for row in range(count):
        frame = log.add(row, image_at(row))
        if is_video:
            frame = shrunk(frame)
            small_bytes += sum(plane.buffer_size for plane in frame.planes)
            if small_bytes <= _MAX_SMALL_BYTES:
                small_frames.append(frame)
        coarse = reformatter.reformat(frame, *_CELLS, "gray", interpolation="AREA", threads=1)
        cells = coarse.to_ndarray().astype(float)
        if last_cells is not None:
            changes[row - 1] = np.sqrt(np.mean((cells - last_cells) ** 2))
        last_cells = cells
    return Survey(changes, log.facts, small_frames)
