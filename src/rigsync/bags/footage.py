"""Read a camera's pictures back from its bag, one at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from rigsync.bags.bag import Bag
from rigsync.bags.pictures import Picture, PictureDecoder
from rigsync.bags.series import Series
from rigsync.bags.wire import Decoder
from rigsync.spec.errors import DataError


def read_pictures(bag: Bag, name: str, series: Series, indices: Iterable[int]) -> Iterator[Picture]:
    """The pictures at `indices` of the series, all of one size. Any thread may call this."""
    sources = []
    for container in bag.containers:
        fetch = container.fetcher()
        sources += [(channel, fetch) for channel in container.channels]
    decoder = PictureDecoder()
    last: tuple[int, Picture] | None = None
    for index in indices:
        if last is None or last[0] != index:
            source, position, offset = series.values[index].tolist()
            channel, fetch = sources[source]
            try:
                picture = decoder.decode(Decoder(channel).one(fetch((position, offset))))
                if last and _size(picture) != _size(last[1]):
                    cause = f"the size changes from {_size(last[1])} to {_size(picture)}"
                    raise DataError(cause, "Keep a camera's settings fixed while recording.")
            except DataError as error:
                at_s = (series.stamps_ns[index] - series.stamps_ns[0]) / 1e9
                cause = f"Picture {index} of '{name}', {at_s:.2f} s in: {error.cause}"
                raise DataError(cause, error.remedy) from None
            last = index, picture
        yield last[1]


def _size(picture: Picture) -> str:
    return f"{picture.frame.width}x{picture.frame.height}"
