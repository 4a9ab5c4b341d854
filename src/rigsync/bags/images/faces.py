"""Blur the faces in a camera's frames.

A frame's blur depends only on the frames around it, so it is the same in a dataset, in a thumbnail
and in any order of reading.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from rigsync.bags.images.face_detector import Box, find_faces, require_detector
from rigsync.bags.images.image import Fallback, Image
from rigsync.bags.images.pixels import frame_of
from rigsync.bags.series import Series
from rigsync.spec.errors import DataError

_CARRY_S = 0.3  # A face stays blurred this long before and after it is seen, to bridge misses.
_CLOSE_LOOK_S = 0.2  # Small faces are sought this often, so that each frame has three such looks.
_MARGIN = 0.3  # Of a face's size, on each side, which takes in the hair and the ears.
_GROWTH_PER_S = 2.0  # Of a face's size. A face that was not seen may have moved meanwhile.
_CELLS = 4  # A blurred box keeps this many values along each side.
_PLANAR_FORMATS = ("gray", *(f"yuv{j}{s}p" for j in ("", "j") for s in (420, 422, 444)))


def with_faces_blurred(series: Series) -> Series:
    """Return a copy of a camera's series whose images have their faces blurred as they are read.

    Nothing is detected until then. The original stays available as `unblurred`.
    """
    video = series.video and replace(series.video, keyframes={})  # No packet may be copied.
    return replace(series, video=video, footage=partial(_reader, series), unblurred=series)


def _reader(
    unblurred: Series, series: Series, fallback: Fallback | None, halvings: int, defer: bool
) -> Callable[[int], Image]:
    """Return a function that gives the image at an index of `unblurred`, with its faces blurred.

    Faces seen within 0.3 s of a frame are blurred in it too. `series` and `defer` are ignored.
    Raise a `UsageError` if the detector is not installed. The function raises a `DataError` for a
    frame that cannot be searched.
    """
    require_detector()
    assert unblurred.footage
    image_at = unblurred.footage(unblurred, fallback, halvings, False)
    # The detector runs ahead on a reader of its own, which spares holding the frames between.
    ahead = unblurred.footage(unblurred, fallback, 0, False)
    times_s = (unblurred.stamps_ns - unblurred.stamps_ns[0]) / 1e9
    looks_closely = np.diff(times_s // _CLOSE_LOOK_S, prepend=-1) > 0

    @lru_cache(maxsize=1024)
    def faces_in(index: int) -> list[Box] | None:
        try:
            return find_faces(ahead(index).frame, looks_closely[index])
        except DataError:
            return None

    def blurred(index: int) -> Image:
        frame = image_at(index).frame
        first, end = np.searchsorted(times_s, times_s[index] + np.array([-_CARRY_S, _CARRY_S]))
        faces = {row: faces_in(row) for row in range(first, end)}
        if faces[index] is None:
            raise DataError("it cannot be searched for faces", "Copy the recording again.")
        boxes = [box.grown(_MARGIN) for box in faces[index] or ()]
        for row, box in _lost_faces(faces, index):
            boxes.append(box.grown(_MARGIN + _GROWTH_PER_S * abs(times_s[row] - times_s[index])))
        # A new image, without the JPEG, the packet or the file that a writer would copy.
        return Image(_blur(frame, boxes) if boxes else frame)

    return blurred


def _lost_faces(faces: dict[int, list[Box] | None], index: int) -> Iterator[tuple[int, Box]]:
    """Yield (frame, box) for each face in the nearby frames that is lost on the way to `index`.

    `faces` has the boxes of consecutive frames, by number. A face is lost where the next frame
    towards `index`, from either side, has no box like it.
    """
    for row, boxes in faces.items():
        if row != index:
            nearer = faces[row + 1 if row < index else row - 1] or ()
            yield from ((row, box) for box in boxes or () if not any(map(box.is_like, nearer)))


def _blur(frame: av.VideoFrame, boxes: list[Box]) -> av.VideoFrame:
    """Return a copy of a frame with the boxes blurred, in RGB unless it is planar YUV or grey.

    A decoder still needs the frame itself, to predict the next.
    """
    if frame.format.name not in _PLANAR_FORMATS:
        pixels = np.array(frame.to_ndarray(format="rgb24"))
        _blur_pixels(pixels, boxes)
        return frame_of(pixels, frame.width, "rgb24")
    copy = av.VideoFrame(frame.width, frame.height, frame.format.name)
    copy.colorspace, copy.color_range = frame.colorspace, frame.color_range
    for source, target in zip(frame.planes, copy.planes, strict=True):
        _plane(target)[:] = _plane(source)
        _blur_pixels(_plane(target), boxes)
    return copy


def _plane(plane: Any) -> NDArray[np.uint8]:
    """View one plane of a frame as an array of pixels, without its padding."""
    return np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]


def _blur_pixels(pixels: NDArray[Any], boxes: list[Box]) -> None:
    """Blur each box of `pixels` in place.

    It is shrunk to a few cells and stretched back, which no deconvolution can undo.
    """
    import cv2  # It is slow to load, and most rigs never come here.

    height, width = pixels.shape[:2]
    for box in boxes:
        left, top, right, bottom = np.clip(box, 0, 1) * (width, height, width, height)
        part = pixels[int(top) : int(np.ceil(bottom)), int(left) : int(np.ceil(right))]
        if part.size:
            cells = cv2.resize(part, (_CELLS, _CELLS), interpolation=cv2.INTER_AREA)
            part[:] = cv2.resize(cells, (part.shape[1], part.shape[0]))
