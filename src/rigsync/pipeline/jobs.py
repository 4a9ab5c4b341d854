"""What a worker is given to write one source, and what it reports back."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from rigsync.bags.bag import Bag
from rigsync.datasets.format import Part
from rigsync.datasets.manifest import EpisodeEntry
from rigsync.datasets.privacy import Privacy
from rigsync.pipeline.recipe import Sighting, Waiver
from rigsync.pipeline.source_recipe import SourceRecipe
from rigsync.spec.errors import RigsyncError
from rigsync.spec.options import Options
from rigsync.spec.refusal import ExclusionReason, Refusal


class Known(NamedTuple):
    """What a dataset has of one source: how it was read, and its first episode, if any."""

    recipe: SourceRecipe
    entry: EpisodeEntry | None = None
    is_damaged: bool = False
    episode_ids: tuple[str, ...] = ()
    needs_review: bool = False  # whether any of its episodes went in by `--allow review`
    waiver: Waiver = Waiver()


class Job(NamedTuple):
    """A source to write. `known` has those of the dataset's sources that it may turn out to be."""

    bag: Bag
    options: Options
    privacy: Privacy | None
    known: dict[str, Known]

    def __str__(self) -> str:
        return str(self.bag)

    def with_waiver(self, waiver: Waiver) -> Job:
        """Return the job as it is for a source with this waiver."""
        selection = self.options.selection.allowing(*waiver.allow)
        options = self.options.changed(selection=selection, identities=waiver.identities)
        return self._replace(options=options, privacy=None if waiver.identities else self.privacy)


@dataclass
class BagResult:
    """What became of one source. One that failed keeps the episodes that it already had.

    `bar` is the gate's reason against it. `change` is what happens to its earlier episodes, and
    `why`. `completes` has the ids of earlier, partly copied versions of it, which it replaces.
    """

    bag: Path
    status: Literal["converted", "unchanged", "left_out", "failed"] = "converted"
    error: RigsyncError | None = None
    bar: ExclusionReason | None = None
    change: Literal["replaced", "removed"] | None = None
    why: str = ""
    notes: list[str] = field(default_factory=list)
    source: str = ""
    fingerprint: str = ""
    recipe: SourceRecipe | None = None
    waiver: Waiver = field(default_factory=Waiver)
    is_of_videos: bool = False
    sighting: Sighting | None = None
    completes: list[str] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    episode_ids: list[str] = field(default_factory=list)  # of its demonstrations in the dataset
    refusals: list[Refusal] = field(default_factory=list)  # of those that stay out

    def exclude_like(self, copy: BagResult) -> None:
        """Mark the source as left out, for the reason for which a copy of it is."""
        self.status = "left_out"
        self.error = copy.error
        self.bar = copy.bar
        self.refusals = copy.refusals
        self.parts = []
        self.episode_ids = []

    def fail(self, error: RigsyncError) -> None:
        """Mark the source as failed with this error, and drop its new episodes and pending change.

        The episodes that it already has in the dataset then stay.
        """
        self.status = "failed"
        self.error = error
        self.parts = []
        self.episode_ids = []
        self.change = None
        if self.bar is ExclusionReason.OTHER_SPLIT:  # It would hide the failure from the user.
            self.bar = None
