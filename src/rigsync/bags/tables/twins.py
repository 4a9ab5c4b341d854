"""Tell apart twins: episodes of datasets that have the very same states and actions.

Their images are all that differs, and those cannot go into an id, since LeRobot's tools encode them
anew. So twins are numbered in their order, and whatever keeps such an id also keeps the episode's
appearance, by which it is found again.
"""

from __future__ import annotations

import base64
import contextlib
from collections.abc import Mapping, Sequence
from itertools import count

import av
import numpy as np
from numpy.typing import NDArray

from rigsync.bags.sidecar import digest
from rigsync.bags.tables.table import Table
from rigsync.spec.errors import RigsyncError
from rigsync.spec.stream import Stream
from rigsync.spec.vocabulary import Kind

# By colour camera, the middle frame as 8 x 8 RGB pixels in base64. That is too few to show a face.
Appearance = dict[str, str]

_SIDE_PIXELS = 8
# Encoding a video again keeps the mean of so large a cell within a few levels of 255.
_MAX_ALIKE_LEVELS = 8


def appearance_of(table: Table) -> Appearance:
    """Decode the middle frame of each colour camera of an episode, unless it cannot be read."""
    appearance = {}
    stream = Stream(topic="/camera", kind=Kind.CAMERA, rate_hz=1)
    for key, camera in table.cameras.items():
        if camera.is_depth:
            continue
        with contextlib.suppress(RigsyncError, av.FFmpegError, OSError):
            frame = camera.reader(stream, 0, False)(table.rows // 2).frame
            rgb = frame.reformat(format="rgb24")
            small = rgb.reformat(_SIDE_PIXELS, _SIDE_PIXELS, interpolation="AREA")
            appearance[key] = base64.b64encode(small.to_ndarray().tobytes()).decode()
    return appearance


def matched_ids(
    twins: Sequence[tuple[str, Appearance]], known: Mapping[str, Appearance]
) -> list[str]:
    """Return a distinct id for each of one dataset's twins, given as (usual id, appearance).

    One that looks like a `known` episode gets its id, the closest pairs first. Any other keeps its
    usual id if that is free, and else gets a new one.
    """
    pairs = sorted(
        (_difference(appearance, known[known_id]), known_id != usual_id, place, known_id)
        for place, (usual_id, appearance) in enumerate(twins)
        for known_id in known
    )
    ids: dict[int, str] = {}
    for levels, _, place, known_id in pairs:
        if levels <= _MAX_ALIKE_LEVELS and place not in ids and known_id not in ids.values():
            ids[place] = known_id
    for place, (usual_id, appearance) in enumerate(twins):
        if place not in ids:
            taken = {*known, *ids.values()}
            new_ids = (f"episode-{digest(usual_id, appearance, number)}" for number in count())
            ids[place] = (
                usual_id if usual_id not in taken else next(i for i in new_ids if i not in taken)
            )
    return [ids[place] for place in range(len(twins))]


def _difference(first: Appearance, second: Appearance) -> int:
    """Return the largest difference of a pixel, in levels of 255, in the cameras that both have.

    With no camera in common, nothing shows that they differ, so they count as just alike.
    """

    def pixels(text: str) -> NDArray[np.int16]:
        return np.frombuffer(base64.b64decode(text), np.uint8).astype(np.int16)

    shared = first.keys() & second.keys()
    levels = (int(np.abs(pixels(first[key]) - pixels(second[key])).max()) for key in shared)
    return max(levels, default=_MAX_ALIKE_LEVELS)
