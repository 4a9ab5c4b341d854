"""Open many episodes at once: as a list, as a table, or as the steps that a policy trains on."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from rigsync.library.episodes import AlignedEpisode, Excluded, Position, Walk
from rigsync.library.options import Place, SourceKeywords, Words, options_of
from rigsync.spec.errors import UsageError

if TYPE_CHECKING:
    import pyarrow as pa
    from typing_extensions import Unpack

Row = dict[str, Any]
_COLUMNS = {
    "id": "string",
    "name": "string",
    "task": "string",
    "outcome": "string",
    "steps": "int64",
    "length_s": "float64",
    "rank": "int64",
    "rank_reasons": "string",
}


@dataclass(frozen=True)
class _Listed:
    position: Position
    row: Row


class Episodes(Sequence[AlignedEpisode]):
    """The episodes that `convert` would take. Each is read again when it is indexed.

    Attributes:
        excluded: The episodes that are left out, each with its reason.
    """

    def __init__(self, listed: Sequence[_Listed], excluded: Sequence[Excluded]) -> None:
        self._listed = list(listed)
        self.excluded = list(excluded)

    def __len__(self) -> int:
        return len(self._listed)

    @overload
    def __getitem__(self, index: int) -> AlignedEpisode: ...

    @overload
    def __getitem__(self, index: slice) -> Episodes: ...

    def __getitem__(self, index: int | slice) -> AlignedEpisode | Episodes:
        """Open and return the episode at an index. A slice gives a smaller collection."""
        if isinstance(index, slice):
            return Episodes(self._listed[index], self.excluded)
        return self._listed[index].position.open()

    def __repr__(self) -> str:
        return f"<{len(self)} episodes, and {len(self.excluded)} excluded>"

    @property
    def table(self) -> pa.Table:
        """Return an Arrow table with a row for each episode.

        Its columns are `id`, `name`, `task`, `outcome`, `steps`, `length_s`, `rank` and
        `rank_reasons`. `rank` 1 is the worst. It is null if there are too few episodes to compare,
        or they are a store's.
        """
        import pyarrow as pa  # It is slow to load.

        return pa.Table.from_pylist([listed.row for listed in self._listed], pa.schema(_COLUMNS))

    def filter(self, keep: Callable[[Row], bool]) -> Episodes:
        """Return the episodes whose row of `table`, given as a dict, `keep` accepts."""
        return Episodes(
            [listed for listed in self._listed if keep(dict(listed.row))], self.excluded
        )

    def steps(self, action_window: int | None = None) -> Steps:
        """Return every step of every episode, as a map-style dataset for a `DataLoader`.

        Args:
            action_window: How many actions each step gives, beginning with its own. With None,
                `action` is that of the step alone, and has no axis for the window.

        Raises:
            RigsyncError: If the window is below 1.
        """
        if action_window is not None and action_window < 1:
            raise UsageError(f"action_window is {action_window}", "Give 1 or more.")
        return Steps(self._listed, action_window)


class Steps(Sequence[Mapping[str, Any]]):
    """Each step maps a feature's name to its value, and has a `task` and an `episode_index`.

    With a window, `action` has a row for each of its steps. Past the end of the episode the last
    action is repeated, which `action_is_pad` marks, as in LeRobot.
    """

    def __init__(self, listed: Sequence[_Listed], action_window: int | None) -> None:
        self._positions = [episode.position for episode in listed]
        self._starts = np.cumsum([0, *(episode.row["steps"] for episode in listed)])
        self._action_window = action_window

    def __len__(self) -> int:
        """Return the number of steps in all the episodes together."""
        return int(self._starts[-1])

    def __getitem__(self, index: Any) -> Any:
        """Return one step's features, `task` and `episode_index`, counting through all episodes.

        With an action window, `action` has a row for this step and each that follows in the window.
        Past the episode's end its last action is repeated, which `action_is_pad` marks. A slice
        gives a list.
        """
        index = range(len(self))[index]
        if isinstance(index, range):
            return [self[number] for number in index]
        number = int(np.searchsorted(self._starts, index, side="right")) - 1
        episode, step = self._positions[number].open_once(), index - int(self._starts[number])
        values = {feature: _copied(column[step]) for feature, column in episode.items()}
        if self._action_window and "action" in episode:
            window = step + np.arange(self._action_window)
            values["action"] = episode["action"][np.minimum(window, episode.steps - 1)]
            values["action_is_pad"] = window >= episode.steps
        return values | {"task": values.get("step_task", episode.task), "episode_index": number}


def open(
    source: Place | Sequence[Place],
    *,
    outcome: Words = None,
    tag: Words = None,
    allow: Words = None,
    **keywords: Unpack[SourceKeywords],
) -> Episodes:
    """Check and align recordings, and return their episodes as a collection. No dataset is written.

    Measured latencies and the checks' verdicts are kept in sidecars, for later calls to use.

    Args:
        source: Bags, folders of bags, datasets, or one store.
        outcome: Further outcomes to take, beside success and unknown.
        tag: Tags whose episodes are taken too.
        allow: Reasons of the gate that are not to keep an episode out, such as "review".
        keywords: The other options of `rigsync convert`, such as `set`, `cut` and `where`.

    Returns:
        The episodes that `convert` would take, with measured latencies removed. They need no task.

    Raises:
        RigsyncError: If a path or an option is wrong. A bad episode raises nothing.
    """
    walk = Walk(source, options_of(keywords, outcome, tag, allow))
    listed, excluded = [], []
    for walked in walk:
        if isinstance(walked, Excluded):
            excluded.append(walked)
            continue
        rank = walk.comparison.ranks.get(walked.position.episode_id)
        row = {
            "id": walked.id,
            "name": walked.position.source.bag.path.name,
            "task": walked.task,
            "outcome": walked.outcome,
            "steps": walked.steps,
            "length_s": walked.steps / walked.fps,
            "rank": rank and rank.place,
            "rank_reasons": rank and "; ".join(rank.reasons),
        }
        listed.append(_Listed(walked.position, row))
    return Episodes(listed, excluded)


def read(
    source: Place | Sequence[Place],
    *,
    outcome: Words = None,
    tag: Words = None,
    allow: Words = None,
    **keywords: Unpack[SourceKeywords],
) -> Iterator[AlignedEpisode]:
    """Return an iterator over the checked and aligned episodes of bags, datasets or a store.

    Those that are left out are named on stderr. It takes the arguments of `open` and raises the
    same errors, but reads each episode only once. Latencies are measured at the call, before the
    first episode is asked for.
    """
    walk = Walk(source, options_of(keywords, outcome, tag, allow))

    def admitted() -> Iterator[AlignedEpisode]:
        for walked in walk:
            if isinstance(walked, Excluded):
                print(f"{walked.path}: left out: {walked.reason}", file=sys.stderr)
            else:
                yield walked

    return admitted()


def _copied(value: Any) -> Any:
    """Copy an array, so that a caller's augmentation cannot change the episode."""
    return value.copy() if isinstance(value, np.ndarray) else value
