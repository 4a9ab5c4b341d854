"""Reduce a video to its brightness and its liveliness, by which it is timed without sound."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from av.video.reformatter import VideoReformatter

from rigsync.bags.sidecar import digest
from rigsync.bags.videos.clip import Clip
from rigsync.spec.home import read_cache, write_cache
from rigsync.spec.revisions import READING
from rigsync.timing.estimate import Floats
from rigsync.timing.shared_motion import Curve

_CELLS = 40, 30  # Few enough to average a sensor's noise and a codec's keyframes away.


class Activity(NamedTuple):
    """Each frame's mean brightness, and its mean change since the frame before, in 8-bit levels."""

    times_s: Floats
    levels: Floats
    changes: Floats

    @property
    def brightness(self) -> Curve:
        return Curve(self.times_s, self.levels)

    @property
    def speed(self) -> Curve:
        """Return the change a second, midway between each two frames."""
        middles_s = (self.times_s[1:] + self.times_s[:-1]) / 2
        return Curve(middles_s, self.changes[1:] / np.diff(self.times_s))


def activity_of(clip: Clip) -> Activity:
    """Measure the mean brightness of each frame of a clip, and its change from the frame before.

    That takes decoding every frame, so the result is cached on disk.
    """
    name = f"video-activity/{digest(READING, clip.checksums)}"
    if not (content := read_cache(name)):
        content = _measure(clip, range(len(clip.times_s))).tobytes()
        write_cache(name, content)
    return Activity(clip.times_s, *np.frombuffer(content).reshape(-1, 2).T)


def activity_between(clip: Clip, start_s: float, end_s: float) -> Activity:
    """Measure the brightness and the change of each frame from `start_s` up to `end_s`.

    The times are on the clip's own clock. The first frame's change is 0, and nothing is cached.
    """
    first, end = np.searchsorted(clip.times_s, [start_s, end_s]).tolist()
    return Activity(clip.times_s[first:end], *_measure(clip, range(first, end)).T)


def _measure(clip: Clip, rows: Iterable[int]) -> Floats:
    """Return (frames, 2): each frame's mean brightness, and its mean change from the one before.

    Both are in 8-bit levels, and the first frame's change is 0.
    """
    frame_at, shrink = clip.stored_frames(), VideoReformatter().reformat
    figures, last = [], None
    for row in rows:
        small = shrink(frame_at(row), *_CELLS, "gray", interpolation="AREA", threads=1)
        cells = small.to_ndarray().astype(np.float64)
        figures.append((cells.mean(), 0.0 if last is None else np.abs(cells - last).mean()))
        last = cells
    return np.array(figures).reshape(-1, 2)
