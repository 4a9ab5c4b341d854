"""What the bytes of a raw Image mean, by its encoding."""

from __future__ import annotations

from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange
from numpy.typing import NDArray

from rigsync.spec.errors import DataError

MAX_PIXELS = 1 << 26
SMALL_WIDTH = 320  # Motion is measured on images that are at most this many pixels across.
_BT601_OR_UNSTATED = (2, 5, 6)  # FFmpeg's AVColorSpace

# Encoding: type of a value, values a pixel, and the FFmpeg format if there is one.
_COLOUR = {
    "rgb8": ("u1", 3, "rgb24"),
    "bgr8": ("u1", 3, "bgr24"),
    "rgba8": ("u1", 4, "rgba"),
    "bgra8": ("u1", 4, "bgra"),
    "rgb16": ("u2", 3, "rgb48le"),
    "bgr16": ("u2", 3, "bgr48le"),
    "mono8": ("u1", 1, "gray"),
    "8uc1": ("u1", 1, "gray"),
    "mono16": ("u2", 1, "gray16le"),
    "yuyv": ("u1", 2, "yuyv422"),
    "yuv422_yuy2": ("u1", 2, "yuyv422"),
    "uyvy": ("u1", 2, "uyvy422"),
    "yuv422": ("u1", 2, "uyvy422"),
} | {
    f"bayer_{pattern}{bits}": (f"u{bits // 8}", 1, "")
    for pattern in ("rggb", "bggr", "gbrg", "grbg")
    for bits in (8, 16)
}
# Brightness, then both colours in turn; by how many pixels share a colour along each side.
_TWO_PLANES = {"nv12": 2, "nv21": 2, "nv24": 1}
# By REP 118, integers are millimetres and floats are metres.
_DEPTH = {"16uc1": ("u2", 1, ""), "mono16": ("u2", 1, ""), "32fc1": ("f4", 1, "")}


def is_known(encoding: str) -> bool:
    """Tell whether `raw_frame` decodes this ROS image encoding, or can say what is missing."""
    return encoding.lower() in {*_COLOUR, *_TWO_PLANES, *_DEPTH, "8uc3", "8uc4"}


def is_depth(encoding: str) -> bool:
    """Tell whether a ROS image encoding can only mean depth: 16UC1 or 32FC1, but not mono16."""
    return encoding.lower() in ("16uc1", "32fc1")


def has_usual_colours(frame: av.VideoFrame) -> bool:
    """Tell whether it is the limited-range BT.601 in 4:2:0 that decoders assume of a video."""
    return (
        frame.format.name == "yuv420p"
        and frame.color_range != ColorRange.JPEG
        and frame.colorspace in _BT601_OR_UNSTATED
    )


def plane_pixels(plane: Any) -> NDArray[np.uint8]:
    """View one 8-bit plane of a frame as an array of pixels, without its padding."""
    return np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]


def small_size(width: int, height: int) -> tuple[int, int]:
    """Return the width and height at which motion is measured on images of this size."""
    return min(width, SMALL_WIDTH), max(round(height * min(SMALL_WIDTH / width, 1)), 1)


def shrunk(frame: av.VideoFrame) -> av.VideoFrame:
    """Return a video's 4:2:0 frame at its `small_size`, and any other frame as it is.

    Shrinking each plane before the colours are converted takes a fraction of the time.
    """
    if frame.format.name != "yuv420p" or frame.width <= SMALL_WIDTH:
        return frame
    import cv2  # It is slow to load, and most commands never come here.

    small = av.VideoFrame(*small_size(frame.width, frame.height), frame.format.name)
    small.color_range = frame.color_range
    small.colorspace = frame.colorspace
    for source, target in zip(frame.planes, small.planes, strict=True):
        size = target.width, target.height
        plane_pixels(target)[:] = cv2.resize(
            plane_pixels(source), size, interpolation=cv2.INTER_AREA
        )
    return small


def check_size(width: int, height: int) -> None:
    """Raise a `DataError` for an image that is empty, or too large to decode safely."""
    if min(width, height) < 1 or width * height > MAX_PIXELS or max(width, height) > 16384:
        cause = f"{width}x{height} is empty, or past the limit of {MAX_PIXELS >> 20} megapixels"
        raise DataError(cause, "Correct the node that publishes it.")


def raw_frame(
    message: Any, encoding: str, depth: bool, mm_per_unit: float | None = None
) -> av.VideoFrame:
    """Decode a raw Image message as `encoding`, with any row padding and in either byte order.

    `encoding` overrides the message's own. With `depth`, the frame is in 16-bit millimetres, scaled
    as `depth_frame` does. A Bayer mosaic comes out as RGB.

    Raise a `DataError` if the encoding is ambiguous, or does not fit `depth` or the data.
    """
    encoding, table = encoding.lower(), _DEPTH if depth else _COLOUR
    if encoding in _TWO_PLANES and not depth:
        return _two_planes(message, encoding)
    if encoding not in table:
        if depth or encoding in _DEPTH:
            kind = "camera" if depth else "depth"
            raise DataError(f"{encoding} is {'no ' if depth else ''}depth", f"Set 'kind: {kind}'.")
        cause = f"the encoding {message.encoding} does not say which channel is red"
        raise DataError(cause, "Give the stream 'encoding: bgr8' or 'encoding: rgb8'.")
    code, channels, layout = table[encoding]
    own = (_COLOUR | _DEPTH | {"8uc3": _COLOUR["bgr8"]}).get(message.encoding.lower())
    if own and int(own[0][1]) * own[1] != int(code[1]) * channels:
        cause = f"the pixels of {message.encoding} are not the size of those of {encoding}"
        raise DataError(cause, "Correct the stream's 'encoding'.")
    dtype = np.dtype((">" if getattr(message, "is_bigendian", False) else "<") + code)
    height, width, data = message.height, message.width, np.frombuffer(message.data, np.uint8)
    check_size(width, height)
    row_bytes = width * channels * dtype.itemsize
    # Some publishers leave `step` at 0 or give it in pixels; tight rows are unambiguous.
    step = row_bytes if len(data) == height * row_bytes else message.step
    if step < row_bytes or height * step != len(data):
        cause = f"{len(data)} bytes are no {width}x{height} {encoding} image"
        raise DataError(cause, "Correct the node that publishes it, or the stream's 'encoding'.")
    pixels = np.ndarray((height, width * channels), dtype, data, 0, (step, dtype.itemsize))
    if depth:
        return depth_frame(pixels, mm_per_unit)
    return demosaic(pixels, encoding) if not layout else frame_of(pixels, width, layout)


def _two_planes(message: Any, encoding: str) -> av.VideoFrame:
    """Decode an Image message whose luma plane is followed by interleaved chroma, as in NV12.

    Raise a `DataError` if the data does not fit the image's size.
    """
    height, width, data = message.height, message.width, np.frombuffer(message.data, np.uint8)
    check_size(width, height)
    shared = _TWO_PLANES[encoding]
    step, rest = divmod(len(data) * shared**2, height * (shared**2 + 2))
    if rest or step < width or height % shared or width % shared:
        cause = f"{len(data)} bytes are no {width}x{height} {encoding} image"
        raise DataError(cause, "Correct the node that publishes it, or the stream's 'encoding'.")
    frame = av.VideoFrame(width, height, encoding)
    for plane, source, row_bytes in zip(
        frame.planes, np.split(data, [height * step]), (width, 2 * width // shared), strict=True
    ):
        target = np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)
        target[:, :row_bytes] = source.reshape(plane.height, -1)[:, :row_bytes]
    return frame


def frame_of(rows: NDArray[Any], width: int, layout: str) -> av.VideoFrame:
    """Copy rows of pixels into a new frame, `width` pixels wide, of a packed FFmpeg format.

    `layout` names that format, such as "rgb24", and the pixels must already be in it.
    """
    frame = av.VideoFrame(width, len(rows), layout)
    plane, rows = frame.planes[0], rows.reshape(len(rows), -1)
    target = np.frombuffer(memoryview(plane), rows.dtype.newbyteorder("<")).reshape(len(rows), -1)
    target[:, : rows.shape[1]] = rows
    if layout.endswith("422") and width % 2:
        # The last pixel has half a pair of colours. The other half is its neighbour's.
        target[:, 2 * width : 2 * width + 2] = rows[:, -4:-2] if width > 1 else 128
    return frame


def no_image(width: int, height: int, is_depth: bool) -> av.VideoFrame:
    """Return what stands for an absent camera: invalid depth, or magenta and green stripes."""
    if is_depth:
        return depth_frame(np.zeros((height, width), np.uint16))
    stripes = np.add.outer(np.arange(height), np.arange(width)) // max(width // 8, 1) % 2
    return frame_of(np.array([[255, 0, 255], [0, 255, 0]], np.uint8)[stripes], width, "rgb24")


def depth_frame(depths: NDArray[Any], mm_per_unit: float | None = None) -> av.VideoFrame:
    """Make a 16-bit frame of depths in millimetres, with 0 if invalid or past 65.535 m.

    Without `mm_per_unit`, floats are taken as metres. Integers are then taken as millimetres, and
    copied as they are.
    """
    if depths.dtype.kind == "f" or mm_per_unit not in (None, 1):
        with np.errstate(invalid="ignore", over="ignore"):
            millimetres = np.rint(depths * float(mm_per_unit or 1000))
            depths = np.where((depths > 0) & (millimetres <= 65535), millimetres, 0).astype("<u2")
    return frame_of(depths, depths.shape[1], "gray16le")


def demosaic(mosaic: NDArray[Any], encoding: str) -> av.VideoFrame:
    """Turn the pixels of a Bayer sensor into an RGB frame.

    Raise a `DataError` if the mosaic is under 3 pixels across.
    """
    import cv2  # It is slow to load, and most rigs never come here.

    if min(mosaic.shape) < 3:
        raise DataError("the mosaic is under 3 pixels across", "Correct its publisher.")
    code = getattr(cv2, f"COLOR_Bayer{encoding[6:10].upper()}2RGB")
    rgb = cv2.cvtColor(mosaic.astype(mosaic.dtype.newbyteorder("=")), code)
    return frame_of(rgb, mosaic.shape[1], "rgb24" if mosaic.itemsize == 1 else "rgb48le")
