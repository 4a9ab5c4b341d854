"""Read a camera's images back from its bag, one at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from rigsync.bags.bag import Bag
from rigsync.bags.images.image import Deferred, Fallback, Image, ImageDecoder
from rigsync.bags.images.pixels import has_usual_colours
from rigsync.bags.images.video import VideoIndex, decode_video, index_video, video_codec
from rigsync.bags.messages.decoder import Decoder
from rigsync.bags.samples import Samples
from rigsync.bags.series import Series, to_series
from rigsync.spec.errors import DataError, RejectedError
from rigsync.spec.rig import Rig
from rigsync.spec.stream import Stream


def read_series(bag: Bag, rig: Rig, name: str, samples: Samples) -> Series:
    """Sort a stream's usable samples by stamp, and give a camera's series a reader of its images.

    Of a video topic, only the frames that can be decoded are kept, and a note counts the others.
    """
    stream = rig.streams[name]
    if not stream.is_image:
        return to_series(rig, name, samples)
    message, footage = _messages(bag, stream, samples.values), partial(_message_reader, bag)
    if not (codec := video_codec(message(0))):
        return replace(to_series(rig, name, samples), footage=footage)
    video = index_video(codec, lambda row: bytes(message(row).data), samples.stamps_ns)
    note = f"{name}: {video.undecodable} images lack the packets before them and were not used"
    notes = (note,) if video.undecodable else ()
    stamps_ns = np.sort(samples.stamps_ns[video.rows])
    return Series(stream, stamps_ns, samples.values, notes, video, footage)


def read_images(
    bag: Bag, name: str, series: Series, indices: Iterable[int], fallback: Fallback | None = None
) -> Iterator[Image]:
    """Yield the images at `indices` of the series, all of one size. Any thread may call this.

    JPEG and video are decoded when a frame is asked for, which that same thread must do. `fallback`
    converts raw encodings that are not known, and `name` serves for the errors.

    Raise a `DataError` if an image cannot be decoded, or if the size changes. For any but the first
    image it is a `RejectedError`, since only this episode is then at fault.
    """
    indices = list(indices)
    image_at = image_reader(bag, series, fallback, defer=True)
    copyable = series.video.copyable(indices) if series.video else None

    def located(index: int, read: Callable[[Any], Any], argument: Any) -> Any:
        try:
            return read(argument)
        except DataError as error:
            at_s = (series.stamps_ns[index] - series.stamps_ns[0]) / 1e9
            cause = f"Image {index} of '{name}', {at_s:.2f} s in: {error.cause}"
            # If even the first cannot be read, the bag is at fault and not this episode.
            kind = DataError if index == indices[0] else RejectedError
            raise kind(cause, error.remedy) from None

    def after(last: Image | None, index: int) -> Image:
        image = image_at(index)
        if last and image.size != last.size:
            image.preview()  # The size that a damaged one states means nothing.
            cause = "the size changes from {}x{} to {}x{}".format(*last.size, *image.size)
            raise DataError(cause, "Keep a camera's settings fixed while recording.")
        if isinstance(source := image.source, Deferred):
            image.source = source._replace(decode=partial(located, index, source.decode))
        return image

    image = None
    for step, index in enumerate(indices):
        if image is None or index != indices[step - 1]:
            image = located(index, partial(after, image), index)
        if copyable and image.packet and not copyable[step]:
            image = replace(image, packet=None)
        yield image


def image_reader(
    bag: Bag,
    series: Series,
    fallback: Fallback | None = None,
    halvings: int = 0,
    defer: bool = False,
) -> Callable[[int], Image]:
    """Return a function, for one thread, from an index of a camera's series to its image.

    `fallback` converts raw encodings that are not known. A JPEG's size is halved `halvings` times.
    With `defer`, decoding may wait until the frame is asked for. `bag` is not used: the series
    knows its source.
    """
    assert series.footage
    return series.footage(series, fallback, halvings, defer)


def _message_reader(
    bag: Bag, series: Series, fallback: Fallback | None, halvings: int, defer: bool
) -> Callable[[int], Image]:
    """Return a function that gives a camera's image at an index, from the bag's messages."""
    message = _messages(bag, series.stream, series.values)
    if series.video is None:
        decoder = ImageDecoder(series.stream, fallback, halvings)
        return lambda index: decoder.decode(message(index), defer)
    video = _Video(lambda row: bytes(message(row).data), series.video)
    return video.deferred if defer else lambda index: Image(video.frame(index))


class _Video:
    """Decodes onwards from the last image, or from a keyframe where that is nearer."""

    def __init__(self, packet: Callable[[int], bytes], index: VideoIndex) -> None:
        # A packet is asked for twice: to be copied, and to be decoded.
        self._packet, self._index = lru_cache(maxsize=1)(packet), index
        self._frames: Iterator[tuple[int, av.VideoFrame]] = iter(())
        self._last: tuple[int, av.VideoFrame] | None = None
        self._examples: dict[bytes, tuple[int, int, bool]] = {}

    def frame(self, number: int, coarse: bool = False) -> av.VideoFrame:
        """Decode one frame of the video, going on from the last one where that is quicker.

        `coarse` is ignored. Raise a `DataError` if the video is damaged.
        """
        last, self._last = self._last, None  # After an error, the next call starts afresh.
        if not (last and self._index.keyframe_before(number) - 1 <= last[0] <= number):
            self._frames, last = decode_video(self._packet, self._index, number), None
        if not last or last[0] != number:
            last = next(item for item in self._frames if item[0] == number)
        self._last = last
        return last[1]

    def deferred(self, number: int) -> Image:
        """Return an image that is decoded only when needed, with its packet if that may be copied.

        Only video in the usual colours may. The first frame with new codec parameters is decoded at
        once, to learn the size.
        """
        start = self._index.keyframe_before(number)
        parameters = self._index.keyframes[start]
        if parameters not in self._examples:
            frame = self.frame(number)
            self._examples[parameters] = frame.width, frame.height, has_usual_colours(frame)
        width, height, is_usual = self._examples[parameters]
        can_copy = is_usual and self._index.copy_codec
        packet = self._packet(self._index.rows[number]) if can_copy else None
        if packet and number == start and parameters not in packet:
            packet = parameters + packet
        source = Deferred(width, height, partial(self.frame, number))
        return Image(source, None, packet, number == start)


def _messages(bag: Bag, stream: Stream, places: NDArray[Any]) -> Callable[[int], Any]:
    """Return a function that fetches and decodes the message at one row of `places`."""
    sources, decoder_of = [], cache(Decoder)
    for container in bag.containers:
        fetch = container.fetcher()
        sources += [(channel, fetch) for channel in container.channels]

    def message(row: int) -> Any:
        source, position, offset, _ = places[row].tolist()
        channel, fetch = sources[source]
        return decoder_of(channel, stream.definitions).one(fetch((position, offset)))

    return message
