"""Go through episodes as aligned arrays, without writing a dataset."""

from __future__ import annotations

import copy
import functools
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from rigsync.bags.images.image import Image
from rigsync.datasets import episode as built
from rigsync.datasets.cameras import convert_colours
from rigsync.datasets.episode import camera_key
from rigsync.episodes.demonstrations import Demonstration
from rigsync.library.options import Place
from rigsync.library.sources import find
from rigsync.pipeline.align import align
from rigsync.pipeline.check import checked_trail, exclusion
from rigsync.pipeline.compare import compare
from rigsync.pipeline.load import load, require_intact
from rigsync.pipeline.measure import measure
from rigsync.pipeline.plan import Source, plan
from rigsync.spec.errors import DataError
from rigsync.spec.options import Options
from rigsync.spec.refusal import ExclusionReason

# Each holds its numbers in memory, and a file and a decoder for every camera.
_MOST_OPEN_EPISODES = 64


class Images:
    """One camera's image at each step, decoded when it is asked for. In order is quickest.

    Each is height x width x RGB in uint8; or for depth, height x width in uint16 millimetres.
    """

    def __init__(self, track: built.CameraTrack, steps: int) -> None:
        channels = () if track.is_depth else (3,)
        self.shape = (steps, track.height, track.width, *channels)
        self._track, self._next, self._reformatter = track, -1, VideoReformatter()
        self._images: Iterator[Image] = iter(())

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, steps: Any) -> NDArray[Any]:
        """Decode the images of these steps: a number, a slice, a list of numbers or a mask."""
        chosen = np.arange(len(self))[steps]
        images = [self._at(step) for step in chosen.ravel().tolist()]
        return np.array(images).reshape(*chosen.shape, *self.shape[1:])

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        """Decode every image, and return them as one array."""
        return np.asarray(self[:], dtype)

    def _at(self, step: int) -> NDArray[Any]:
        """Decode the image of one step, as RGB or as depth in millimetres."""
        if step != self._next:
            self._images = self._track.pictures(step)
        self._next = -1  # in case that decoding fails
        frame = next(self._images).frame
        self._next = step + 1
        if self._track.is_depth:
            return frame.to_ndarray()
        return convert_colours(self._reformatter, frame, "bgr24").to_ndarray()[..., ::-1]


class AlignedEpisode(Mapping[str, Any]):
    """The features that `convert` would write, by their names in LeRobot. Each has a row a step.

    `names` and `units` are those of each numeric feature's columns. `timing` is by stream.
    """

    def __init__(self, episode: built.Episode, position: Position) -> None:
        """Expose an aligned episode's steps as arrays and images, by feature name."""
        self.position = position
        self.id, self.task, self.outcome = episode.id, episode.task, episode.outcome
        self.fps, self.steps = episode.fps, episode.steps
        self.names = {key: vector.names for key, vector in episode.vectors.items()}
        self.units = {key: vector.units for key, vector in episode.vectors.items()}
        self.timing: dict[str, dict[str, Any]] = episode.provenance["timing"]
        self.notes: list[str] = episode.provenance["notes"]
        self._features = {
            **{key: vector.values for key, vector in episode.vectors.items()},
            **{
                track.key or camera_key(name): Images(track, episode.steps)
                for name, track in episode.cameras.items()
            },
            **episode.texts,
        }
        if len(set(episode.step_tasks)) > 1:
            self._features["step_task"] = episode.step_tasks
        if episode.subtasks:
            self._features["subtask"] = built.instructions(self.task, episode.subtasks, self.steps)

    def __getitem__(self, feature: str) -> Any:
        """Return the array or the lazily decoded images of a feature."""
        return self._features[feature]

    def __iter__(self) -> Iterator[str]:
        """Iterate over the names of the features, and not over the steps."""
        return iter(self._features)

    def __len__(self) -> int:
        """Return the number of features. The number of steps is `steps`."""
        return len(self._features)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only where it lies, since its images are still on disk.

        Unpickling reads and aligns the episode again.
        """
        return Position.open, (self.position,)

    def __repr__(self) -> str:
        return f"<Episode {self.id}: {self.task!r}, {self.steps} steps of {', '.join(self)}>"


@dataclass(frozen=True, eq=False)
class Position:
    """Where an episode lies: in which recording, demonstration, and piece between gaps."""

    source: Source
    episode_id: str  # of the demonstration
    piece: int = 0

    def open(self) -> AlignedEpisode:
        """Read and align the episode anew, even if it is excluded from datasets.

        Raise a `DataError` if the source no longer holds it.
        """
        # Images are read later, so what the copy unpacks lasts as long as they do.
        for demonstration in load(copy.copy(self.source.bag), self.source.options):
            if demonstration.record.episode_id == self.episode_id:
                return AlignedEpisode(align(demonstration)[self.piece], self)
        raise DataError(f"{self.source} has changed since it was opened", "Open it again.")

    def open_once(self) -> AlignedEpisode:
        """Return the aligned episode from a cache of the last 64, or else open it.

        Each thread and process gets its own, since decoders cannot be shared.
        """
        return _opened(self, os.getpid(), threading.get_ident())


@functools.lru_cache(maxsize=_MOST_OPEN_EPISODES)
def _opened(position: Position, process: int, thread: int) -> AlignedEpisode:
    """Open an episode. The process and thread only key the cache, so none shares one."""
    return position.open()


@dataclass(frozen=True)
class Excluded:
    """An episode that is left out: the `path` of its recording, and the `reason`."""

    path: Path
    reason: str
    _position: Position | None = field(default=None, repr=False)

    def open(self) -> AlignedEpisode:
        """Align it all the same, to have a look.

        Raises:
            RigsyncError: If it cannot be read or aligned, or its operator has withdrawn it.
        """
        if self._position is None:
            raise DataError(f"{self.path} cannot be opened", self.reason)
        return self._position.open()


class Walk:
    """Runs the pipeline up to alignment. Iterating gives each episode, admitted or not."""

    def __init__(self, source: Place | Sequence[Place], options: Options) -> None:
        """Find the source's bags, measure their latencies and compare their episodes.

        What is measured goes into their sidecars, unless this is a dry run. An episode without a
        task will be admitted too.
        """
        self._selection = options.selection.allowing(ExclusionReason.NO_TASK)
        self._sources = plan(find(source, options).bags, options)
        measure(self._sources)
        self.comparison = compare(self._sources)

    def __iter__(self) -> Iterator[AlignedEpisode | Excluded]:
        """Yield each episode aligned, or as an `Excluded` that says why it is left out.

        Checks that are out of date are run first. An unreadable bag, and a second copy of a bag,
        are left out and raise nothing.
        """
        first_with: dict[str, Path] = {}
        for source in self._sources:
            bag = copy.copy(source.bag)
            try:
                if (first := first_with.setdefault(bag.id, bag.path)) != bag.path:
                    raise DataError(f"It is a copy of {first}", "Give only one of them.")
                demonstrations = load(bag, source.options)
            except (DataError, OSError) as error:
                yield Excluded(bag.path, str(error))
                continue
            for demonstration in demonstrations:
                yield from self._episodes_of(
                    demonstration, Position(source, demonstration.record.episode_id)
                )

    def _episodes_of(
        self, demonstration: Demonstration, position: Position
    ) -> Sequence[AlignedEpisode | Excluded]:
        """Return a demonstration's aligned episodes, or one `Excluded` that says why there is none.

        Gaps may split it into several, and checks that are out of date are run first. An `Excluded`
        can still be opened, unless the episode is withdrawn or unreadable.
        """
        try:
            if refusal := exclusion(demonstration, checked_trail(demonstration), self._selection):
                may_look = refusal.reason is not ExclusionReason.WITHDRAWN
                return [
                    Excluded(
                        demonstration.bag.path, str(refusal.error()), position if may_look else None
                    )
                ]
            require_intact(demonstration)
            pieces = enumerate(align(demonstration))
            return [AlignedEpisode(piece, replace(position, piece=n)) for n, piece in pieces]
        except (DataError, OSError) as error:
            return [Excluded(demonstration.bag.path, str(error))]
