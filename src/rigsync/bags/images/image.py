"""Turn image messages into images."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from rigsync.bags.images import pixels
from rigsync.bags.images.rvl import decode_rvl
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.stream import Stream
from rigsync.spec.vocabulary import Kind

_JPEG_START, _JPEG_END, _PNG_START = b"\xff\xd8", b"\xff\xd9", b"\x89PNG"
_STILLS = {_JPEG_START: "mjpeg", _PNG_START: "png", b"RIFF": "webp", b"II*\0": "tiff"}
_JPEG_SIZE_MARKERS = (0xC0, 0xC1, 0xC2)  # Baseline, extended and progressive
# compressedDepth puts this before its PNG: a format number, and the two terms of 1 / depth.
_DEPTH_HEADER = struct.Struct("<iff")

# Gives the RGB pixels of an Image whose encoding is not in our table.
Fallback = Callable[[Any], NDArray[np.uint8]]


class Deferred(NamedTuple):
    """A frame that is not decoded yet. `decode(coarse)` may give a smaller one if `coarse`."""

    width: int
    height: int
    decode: Callable[[bool], av.VideoFrame]


@dataclass
class Image:
    """A frame in the camera's own pixel format, and the JPEG that it came from, if any.

    Depth is `gray16le` in millimetres, with 0 for invalid. `packet` is its compressed video,
    where that can be copied after the packets of the images before it.
    """

    source: av.VideoFrame | Deferred
    jpeg: bytes | None = None
    packet: bytes | None = None
    is_keyframe: bool = False
    file: bytes | None = None  # the image as a dataset stored it, which a copy stores unchanged

    @property
    def size(self) -> tuple[int, int]:
        """Return the width and the height, without decoding the image."""
        return self.source.width, self.source.height

    @property
    def frame(self) -> av.VideoFrame:
        """Return its pixels as a PyAV frame, and decode them now if that was put off."""
        # Not a cached_property: before Python 3.12, its one lock would make cameras take turns.
        if isinstance(self.source, Deferred):
            self.source = self.source.decode(False)
        return self.source

    def preview(self) -> av.VideoFrame:
        """Return the frame at whichever size costs least: an undecoded JPEG comes at an eighth.

        Damage raises the same `DataError` as a full decoding would. The result is not kept.
        """
        return self.source.decode(True) if isinstance(self.source, Deferred) else self.source


class ImageDecoder:
    """Decodes one camera's Image or CompressedImage messages, from rclpy or from a bag.

    A JPEG comes out at its size after up to three `halvings`, for a fraction of the work.
    """

    def __init__(self, stream: Stream, fallback: Fallback | None = None, halvings: int = 0) -> None:
        self._encoding, self._is_depth = stream.encoding, stream.kind is Kind.DEPTH
        self._fallback, self._halvings = fallback, halvings
        self._mm_per_unit = stream.mm_per_unit
        self._jpeg_codecs: dict[int, Any] = {}

    def decode(self, message: Any, defer: bool = False) -> Image:
        """Decode a raw or compressed ROS image message. Depth comes out in millimetres.

        With `defer`, a JPEG is decoded, and found damaged, only when its frame is asked for.

        Raise a `DataError` if it is no image message, or cannot be decoded.
        """
        if all(hasattr(message, name) for name in ("encoding", "step", "data")):
            return Image(self._raw(message))
        if not (hasattr(message, "format") and hasattr(message, "data")):
            raise DataError("it is no image message", "Correct the stream's 'topic' or 'kind'.")
        return self.from_file(bytes(message.data), message.format, defer)

    def from_file(self, data: bytes, label: str, defer: bool = False) -> Image:
        """Decode the bytes of a JPEG, PNG, WebP or TIFF, or of compressed depth for a depth stream.

        `label` is a CompressedImage's `format`, which may call for demosaicing or for exchanging
        red and blue. With `defer`, a plain JPEG is decoded only when its frame is asked for.

        Raise a `DataError` if it is damaged, or holds depth where colour is expected.
        """
        # image_transport writes "SOURCE ENCODING; jpeg compressed STORED ENCODING".
        source, _, stored = label.lower().partition(";")
        if self._is_depth:
            return Image(self._depth(data, source, stored))
        if "depth" in stored:
            raise DataError("it is depth", "Set 'kind: depth'.")
        is_mosaic = source.startswith("bayer_") and "mono" not in stored
        is_swapped = (self._encoding or stored.partition("compressed")[2].strip()).startswith("rgb")
        if defer and not (is_mosaic or is_swapped) and (size := _jpeg_size(data)):
            return Image(Deferred(*size, partial(self._still, data, label)), data)
        frame = self._still(data, label)
        if is_mosaic and "gray" in frame.format.name:
            return Image(pixels.demosaic(frame.to_ndarray(), source))
        if is_swapped:
            # OpenCV was handed red for blue, and image_transport's subscriber undoes that too.
            return Image(pixels.frame_of(frame.to_ndarray(format="rgb24"), frame.width, "bgr24"))
        return Image(frame, data if data.startswith(_JPEG_START) else None)

    def from_pixels(self, image: NDArray[Any]) -> Image:
        """Make an image from a height x width array of depths, greys or colours.

        Colours are RGB unless the stream's `encoding` is BGR, and alpha is dropped. Depths are
        converted to millimetres. Raise a `DataError` if other pixels are not 8-bit, or if the image
        is empty or too large.
        """
        height, width = image.shape[:2]
        pixels.check_size(width, height)
        image = image.reshape(height, width, -1)
        if self._is_depth:
            return Image(pixels.depth_frame(image[..., 0], self._mm_per_unit))
        if image.dtype != np.uint8:
            raise DataError(f"its pixels are {image.dtype}", "Store colour images as uint8.")
        if image.shape[2] < 3:
            return Image(pixels.frame_of(image[..., 0], width, "gray"))
        layout = "bgr24" if (self._encoding or "").startswith("bgr") else "rgb24"
        return Image(pixels.frame_of(image[..., :3], width, layout))

    def _raw(self, message: Any) -> av.VideoFrame:
        """Decode an uncompressed Image message. An unknown encoding goes to the fallback.

        Raise a `DataError` if nothing can decode it.
        """
        encoding = self._encoding or message.encoding
        if pixels.is_known(encoding):
            return pixels.raw_frame(message, encoding, self._is_depth, self._mm_per_unit)
        if self._fallback is None or self._is_depth:
            cause = f"the encoding '{encoding}' is not known"
            raise DataError(cause, "Convert it where cv_bridge is installed, or set 'encoding'.")
        pixels.check_size(message.width, message.height)
        return pixels.frame_of(self._fallback(message), message.width, "rgb24")

    def _depth(self, data: bytes, source: str, stored: str) -> av.VideoFrame:
        """Decode a compressed depth image, PNG or RVL, into millimetres.

        Raise a `DataError` if it holds no 16-bit depth.
        """
        has_header = "rvl" in stored or data.find(_PNG_START) == _DEPTH_HEADER.size
        header = data[: _DEPTH_HEADER.size] if has_header else b""
        codes: Any
        if "rvl" in stored:
            codes = decode_rvl(data[len(header) :])
        else:
            frame = self._still(data[len(header) :], stored or source)
            if not frame.format.name.startswith("gray16"):
                raise DataError(f"{frame.format.name} is no 16-bit depth", "Set 'kind: camera'.")
            codes = frame.to_ndarray()
        if source == "32fc1" and header:
            _, scale, shift = _DEPTH_HEADER.unpack(header)
            with np.errstate(all="ignore"):
                codes = np.where(codes > 0, scale / (codes - shift), 0.0)
        return pixels.depth_frame(codes, self._mm_per_unit)

    def _still(self, data: bytes, label: str, coarse: bool = False) -> av.VideoFrame:
        """Decode a JPEG, PNG, WebP or TIFF.

        With `coarse`, a JPEG comes at an eighth of its size.

        Raise a `DataError` if it is none of those, damaged or too large.
        """
        name = next((name for start, name in _STILLS.items() if data.startswith(start)), None)
        if name is None:
            cause = f"its '{label}' data is no JPEG, PNG, WebP or TIFF"
            raise DataError(cause, "Record one of those, or raw.")
        is_jpeg = name == "mjpeg"
        halvings = 0
        if is_jpeg:
            halvings = 3 if coarse else self._halvings
        # Only JPEG's decoder can be kept: PNG's adds each image to the one before it.
        codec: Any = self._jpeg_codecs.get(halvings) if is_jpeg else None
        if codec is None:
            codec = av.CodecContext.create(name, "r")
            if is_jpeg:
                self._jpeg_codecs[halvings] = codec
            codec.options = {"max_pixels": str(pixels.MAX_PIXELS)}
            if name != "tiff":  # It would take any tag that it does not know for damage.
                codec.options["err_detect"] = "explode+crccheck"
            if halvings:
                codec.options["lowres"] = str(halvings)
            codec.thread_count = 1
        try:
            whole = not is_jpeg or data.rfind(_JPEG_END) > 0
            frames: list[av.VideoFrame] = codec.decode(av.Packet(data)) if whole else []
        except av.FFmpegError:
            frames = []
        if not frames:
            cause = f"it is damaged, or past the limit of {pixels.MAX_PIXELS >> 20} megapixels"
            raise DataError(cause, "Check the camera's USB bandwidth, then its cable.")
        return frames[0]


def _jpeg_size(data: bytes) -> tuple[int, int] | None:
    """Return the width and height that a JPEG's header states, without decoding it.

    Return None for other data, an unusual kind of JPEG, or a size that is zero or over the limit.
    """
    at = 2 if data.startswith(_JPEG_START) else len(data)
    while at + 9 <= len(data) and data[at] == 0xFF:
        marker, length, _, height, width = struct.unpack_from(">BHBHH", data, at + 1)
        if marker in _JPEG_SIZE_MARKERS:
            return (width, height) if 0 < width * height <= pixels.MAX_PIXELS else None
        if not 0xC4 <= marker < 0xFF or 0xD0 <= marker <= 0xDA:
            break
        at += 2 + length
    return None


def is_whole(message: Any) -> bool:
    """Tell whether an image message is not empty and, if it is a JPEG, has its start and its end.

    Nothing is decoded. A message whose `data` is no NumPy array counts as whole.
    """
    data = getattr(message, "data", None)
    if not isinstance(data, np.ndarray):
        return True
    if data[:4].tobytes() == _PNG_START or not re.search(
        "jpe?g", str(getattr(message, "format", ""))
    ):
        return len(data) > 0
    ends = _JPEG_END in data[-64:].tobytes() or _JPEG_END in data.tobytes()
    return data[:2].tobytes() == _JPEG_START and ends


def fit(image: Image, stream: Stream) -> Image:
    """Return the image cut to the stream's `crop`, and then resized to its `size`.

    With neither, it is the same image. Otherwise it is a new one in RGB or depth, without the
    original's JPEG or packet.

    Raise a `UsageError` if the crop reaches outside the image.
    """
    if not (stream.crop or stream.size):
        return image
    import cv2  # It is slow to load, and most rigs never come here.

    frame, is_depth = image.frame, stream.kind is Kind.DEPTH
    left, top, width, height = stream.crop or (0, 0, frame.width, frame.height)
    if left + width > frame.width or top + height > frame.height:
        cause = f"The crop of {stream.topic} leaves its {frame.width}x{frame.height} image"
        raise UsageError(cause, "Give it as [left, top, width, height].")
    layout = "gray16le" if is_depth else "rgb24"
    kept: Any = frame.to_ndarray(format=layout)[top : top + height, left : left + width]
    if stream.size:
        # Averaging depths would invent surfaces, and blur invalid pixels into valid ones.
        method = cv2.INTER_NEAREST_EXACT if is_depth else cv2.INTER_AREA
        kept = cv2.resize(kept, stream.size, interpolation=method)
    return Image(pixels.frame_of(kept, kept.shape[1], layout))
