"""Go through episodes as aligned arrays, without writing a dataset."""

from __future__ import annotations

import contextlib
import copy
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from rigsync.bags.pictures.picture import Picture
from rigsync.datasets import episode as built
from rigsync.datasets.cameras import convert_colours
from rigsync.datasets.episode import camera_key
from rigsync.episodes.takes import Take
from rigsync.library.options import Place, SourceKeywords, Words, options_of
from rigsync.library.sources import find
from rigsync.pipeline.check import checked_trail, exclusion
from rigsync.pipeline.load import align, load, require_intact
from rigsync.pipeline.measure import measure
from rigsync.pipeline.plan import plan
from rigsync.spec.errors import DataError
from rigsync.spec.options import Selection
from rigsync.spec.refusal import Bar

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Pictures:
    """One camera's picture at each step, decoded when it is asked for. In order is quickest.

    Each is height x width x RGB in uint8; or for depth, height x width in uint16 millimetres.
    """

    def __init__(self, track: built.CameraTrack, steps: int) -> None:
        self.shape = (steps, track.height, track.width, *[3] * (not track.is_depth))
        self._track, self._next, self._reformatter = track, -1, VideoReformatter()
        self._pictures: Iterator[Picture] = iter(())

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, steps: Any) -> NDArray[Any]:
        """By a number, a slice, a list of numbers or a mask."""
        chosen = np.arange(len(self))[steps]
        found = [self._at(step) for step in chosen.ravel().tolist()]
        return np.array(found).reshape(*chosen.shape, *self.shape[1:])

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)

    def _at(self, step: int) -> NDArray[Any]:
        if step != self._next:
            self._pictures = self._track.pictures(step)
        self._next = -1  # in case that decoding fails
        frame = next(self._pictures).frame
        self._next = step + 1
        if self._track.is_depth:
            return frame.to_ndarray()
        return convert_colours(self._reformatter, frame, "bgr24").to_ndarray()[..., ::-1]


class AlignedEpisode(Mapping[str, Any]):
    """The features that `convert` would write, by their names in LeRobot. Each has a row a step.

    `names` and `units` are those of each numeric feature's columns. `timing` is by stream.
    """

    def __init__(self, episode: built.Episode) -> None:
        self.id, self.task, self.outcome = episode.id, episode.task, episode.outcome
        self.fps, self.steps = episode.fps, episode.steps
        self.names = {key: vector.names for key, vector in episode.vectors.items()}
        self.units = {key: vector.units for key, vector in episode.vectors.items()}
        self.timing: dict[str, dict[str, Any]] = episode.provenance["timing"]
        self.notes: list[str] = episode.provenance["notes"]
        self._features = {
            **{key: vector.values for key, vector in episode.vectors.items()},
            **{
                track.key or camera_key(name): Pictures(track, episode.steps)
                for name, track in episode.cameras.items()
            },
            **episode.texts,
        }
        if len(set(episode.step_tasks)) > 1:
            self._features["step_task"] = episode.step_tasks
        if episode.subtasks:
            self._features["subtask"] = built.instructions(self.task, episode.subtasks, self.steps)

    def __getitem__(self, feature: str) -> Any:
        return self._features[feature]

    def __iter__(self) -> Iterator[str]:
        return iter(self._features)

    def __len__(self) -> int:
        return len(self._features)

    def __repr__(self) -> str:
        return f"<Episode {self.id}: {self.task!r}, {self.steps} steps of {', '.join(self)}>"


def read(
    source: Place | Sequence[Place],
    *,
    outcome: Words = None,
    tag: Words = None,
    allow: Words = None,
    **keywords: Unpack[SourceKeywords],
) -> Iterator[AlignedEpisode]:
    """Go through the episodes that `convert` would take. Those left out are named on stderr.

    Args:
        source: Bags, folders of bags, datasets, or one store.
        outcome: Further outcomes to take, beside success and unknown.
        tag: Tags whose episodes are taken too.
        allow: Reasons of the gate that are not to keep an episode out, such as "review".
        keywords: The other options of `rigsync convert`, such as `set`, `cut` and `where`.

    Returns:
        An iterator of aligned episodes, with measured latencies removed. They need no task.

    Raises:
        RigsyncError: If a path or an option is wrong. A bad episode raises nothing.
    """
    options = options_of(keywords, outcome, tag, allow)
    selection = options.selection.allowing(Bar.NO_TASK)
    sources = plan(find(source, options).bags, options)
    measure(sources)

    def episodes() -> Iterator[AlignedEpisode]:
        first_with: dict[str, Path] = {}
        for handle, own_options in sources:
            with _naming_failure(handle.path):
                # Images are read later, so what the copy unpacks lasts as long as they do.
                bag = copy.copy(handle)
                if (first := first_with.setdefault(bag.id, bag.path)) != bag.path:
                    raise DataError(f"It is a copy of {first}", "Give only one of them.")
                for take in load(bag, own_options):
                    with _naming_failure(handle.path):
                        yield from _admitted(take, selection)

    return episodes()


def _admitted(take: Take, selection: Selection) -> Iterator[AlignedEpisode]:
    if refusal := exclusion(take, checked_trail(take), selection):
        raise refusal.error()
    require_intact(take)
    yield from map(AlignedEpisode, align(take))


@contextlib.contextmanager
def _naming_failure(bag: object) -> Iterator[None]:
    try:
        yield
    except (DataError, OSError) as error:
        print(f"{bag}: left out: {error}", file=sys.stderr)
