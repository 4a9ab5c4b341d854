"""Store a camera as image files in a column, for a source dataset that stored it so."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from av.video.reformatter import VideoReformatter

from rigsync.bags.images.image import Image
from rigsync.datasets.cameras import LevelCounts, convert_colours
from rigsync.datasets.episode import CameraTrack
from rigsync.datasets.statistics import Summary

_IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def stills_column(
    images: Iterator[Image], camera: CameraTrack, mm_per_unit: int
) -> tuple[pa.Array, Summary]:
    """Return an Arrow column with an image file for each step, and the pixels' statistics.

    An image that no option has changed keeps its bytes, and any other is encoded without loss.
    `mm_per_unit` is the unit in which depth is then stored.
    """
    levels, to_yuv, files = LevelCounts(camera.is_depth), VideoReformatter(), []
    for image in images:
        if camera.is_depth:
            levels.add_depth(image.frame.to_ndarray())
        else:
            levels.add_yuv(convert_colours(to_yuv, image.frame, "yuv444p"))
        file = image.file or _lossless_file(image, camera.is_depth, mm_per_unit)
        files.append({"bytes": file, "path": None})
    return pa.array(files, _IMAGE), levels.summary()


def _lossless_file(image: Image, is_depth: bool, mm_per_unit: int) -> bytes:
    """Encode an image without loss: colour as PNG, and depth as TIFF in units of `mm_per_unit`."""
    import cv2  # It is slow to load, and most copies never come here.

    if not is_depth:
        colours = convert_colours(VideoReformatter(), image.frame, "bgr24").to_ndarray()
        return cv2.imencode(".png", colours)[1].tobytes()
    millimetres = image.frame.to_ndarray()
    depths = millimetres if mm_per_unit == 1 else (millimetres / mm_per_unit).astype(np.float32)
    return cv2.imencode(".tiff", depths)[1].tobytes()
