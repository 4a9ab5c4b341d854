"""Read a camera's pictures back from its bag, one at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigsync.bags.bag import Bag
from rigsync.bags.h264 import decode_video, index_video, is_video
from rigsync.bags.pictures import Fallback, Picture, PictureDecoder
from rigsync.bags.samples import Samples
from rigsync.bags.series import Series, to_series
from rigsync.bags.wire import Decoder
from rigsync.spec.errors import DataError, RejectedError
from rigsync.spec.rig import Rig


def read_series(bag: Bag, rig: Rig, name: str, samples: Samples) -> Series:
    """As `to_series`, but of a video only the pictures that can be decoded."""
    message = _messages(bag, samples.values)
    if not (rig.streams[name].is_picture and is_video(message(0))):
        return to_series(rig, name, samples)
    video = index_video(lambda row: bytes(message(row).data), samples.stamps_ns)
    note = f"{name}: {video.undecodable} pictures lack the packets before them and were not used"
    notes = (note,) if video.undecodable else ()
    stamps_ns = np.sort(samples.stamps_ns[video.rows])
    return Series(rig.streams[name], stamps_ns, samples.values, notes, video)


def read_pictures(
    bag: Bag, name: str, series: Series, indices: Iterable[int], fallback: Fallback | None = None
) -> Iterator[Picture]:
    """The pictures at `indices` of the series, all of one size. Any thread may call this."""
    picture_at = picture_reader(bag, series, fallback)
    last: tuple[int, Picture] | None = None
    for index in indices:
        if last is None or last[0] != index:
            try:
                picture = picture_at(index)
                if last and _size(picture) != _size(last[1]):
                    cause = f"the size changes from {_size(last[1])} to {_size(picture)}"
                    raise DataError(cause, "Keep a camera's settings fixed while recording.")
            except DataError as error:
                at_s = (series.stamps_ns[index] - series.stamps_ns[0]) / 1e9
                cause = f"Picture {index} of '{name}', {at_s:.2f} s in: {error.cause}"
                # If even the first cannot be read, the bag is at fault and not this episode.
                raise (RejectedError if last else DataError)(cause, error.remedy) from None
            last = index, picture
        yield last[1]


def picture_reader(
    bag: Bag, series: Series, fallback: Fallback | None = None, coarse: bool = False
) -> Callable[[int], Picture]:
    """A function, for one thread, from an index of the series to its picture."""
    message, video = _messages(bag, series.values), series.video
    if video is None:
        decoder = PictureDecoder(series.stream, fallback, coarse)
        return lambda index: decoder.decode(message(index))
    frames: Iterator[Any] = iter(())
    number = len(video.rows)

    def from_video(index: int) -> Picture:
        nonlocal frames, number
        if index <= number:
            frames = decode_video(lambda row: bytes(message(row).data), video, index)
        number = len(video.rows)  # After an error, the next call starts from a keyframe.
        number, frame = next(item for item in frames if item[0] == index)
        return Picture(frame)

    return from_video


def _messages(bag: Bag, places: NDArray[Any]) -> Callable[[int], Any]:
    sources = []
    for container in bag.containers:
        fetch = container.fetcher()
        sources += [(channel, fetch) for channel in container.channels]

    def message(row: int) -> Any:
        source, position, offset = places[row].tolist()
        channel, fetch = sources[source]
        return Decoder(channel).one(fetch((position, offset)))

    return message


def _size(picture: Picture) -> str:
    return f"{picture.frame.width}x{picture.frame.height}"
