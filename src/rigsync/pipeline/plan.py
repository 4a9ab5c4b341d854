"""Stage 1: settle how each recording is to be read."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from rigsync.bags.bag import Bag
from rigsync.bags.scans import sharing_scans
from rigsync.bags.videos.takes import require_same_pattern
from rigsync.episodes.demonstrations import planned_demonstrations
from rigsync.episodes.drafting.sharing import by_rig, needs_draft, share_drafts
from rigsync.episodes.executors import Executor
from rigsync.pipeline.recipe import Recipe
from rigsync.pipeline.source_recipe import Identity, identify
from rigsync.pipeline.twins import tell_twins_apart
from rigsync.quality.programs import use_program
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.labels import labels_by_bag, read_labels
from rigsync.spec.model import require_known
from rigsync.spec.options import Options
from rigsync.spec.rig_file import RigFile
from rigsync.spec.yaml_file import left_out_stream


class Source(NamedTuple):
    """A recording, and the options that hold for it."""

    bag: Bag
    options: Options

    def __str__(self) -> str:
        return str(self.bag)


# Is given the planned sources, and the lines that sum up any new draft.
OnPlanned = Callable[[Sequence[Source], Sequence[str]], None]


def show_draft(sources: Sequence[Source], draft_summary: Sequence[str]) -> None:
    """Print the lines that sum up a newly drafted rig file to stderr. `sources` is not used."""
    for line in draft_summary:
        print(line, file=sys.stderr)


def plan(
    bags: Sequence[Bag],
    options: Options,
    executor: Executor = map,
    recipe: Recipe | None = None,
    kept_draft: Path | None = None,
    on_planned: OnPlanned | None = None,
    out: Path = Path(),
) -> list[Source]:
    """Pair each recording with the options by which it is to be read, in the order given.

    Each gets its own rows of the labels file, and whatever `recipe`, the options that the output
    dataset remembers, holds for it. The bags are changed too: one with no program gets that of the
    options, and one with no rig file gets a draft, unless a rig file is given or remembered. The
    draft is the file `kept_draft` if it exists, or else a new one, which takes a scan. `on_planned`
    is called with the result and a summary of any new draft. An episode of a dataset gets another
    id if its own belongs to one with other images, among `bags` or in the output `out`.

    Raise a `UsageError` if the labels or a `--without` do not fit the bags.
    """
    if options.program:
        program = use_program(options.program)
        for bag in bags:
            if not bag.known_id and bag.is_of_videos:
                require_same_pattern(bag.program, program)
            bag.program = bag.program or program
    tell_twins_apart(bags, recipe.sightings if recipe else {}, out, executor)
    draft_summary = _draft(bags, options, executor, recipe, kept_draft)
    _require_streams(bags, options)
    labels = {}
    if file := options.labels_file:
        labels = labels_by_bag(read_labels(file), file.parent, [bag.path for bag in bags])
    sources = [Source(b, options.changed(labels=tuple(labels.get(b.path, ())))) for b in bags]
    if recipe is not None:
        sources = _as_remembered(sources, recipe, executor)
    if on_planned:
        on_planned(sources, draft_summary)
    return sources


def _as_remembered(sources: list[Source], recipe: Recipe, executor: Executor) -> list[Source]:
    """Complete each source's options by those that the dataset remembers for it."""
    bags = [source.bag for source in sources]
    # A recipe knows recordings by their content, which takes a pass over a foreign bag's bytes.
    identities = executor(identify, bags) if recipe.readings else [Identity()] * len(bags)
    return [
        Source(source.bag, recipe.options_for(identity, source.options))
        for source, identity in zip(sources, identities, strict=True)
    ]


def one_scan_each(sources: Sequence[Source]) -> contextlib.AbstractContextManager[None]:
    """Let the stages that run within this block share one scan of each recording."""
    return sharing_scans((source.bag, source.options.marker_topic) for source in sources)


def commonest_rig_first(sources: list[Source]) -> list[Source]:
    """Put the robot with the most recordings first, since it sets a new dataset's layout.

    Robots are told apart by their drafted rig files. With two or more, a warning is printed.
    Otherwise the order stays as it is.
    """
    if len({source.bag.draft for source in sources} - {None}) < 2:
        return sources
    rigs = by_rig([source.bag for source in sources])
    counts = "; ".join(f"{len(bags)} like {bags[0]}" for bags in rigs)
    remedy = "Convert the bags that do not fit the first on their own, with another --out."
    print(f"These bags are of {len(rigs)} rigs: {counts}. {remedy}", file=sys.stderr)
    places = {bags[0].draft: place for place, bags in enumerate(rigs)}
    return sorted(sources, key=lambda source: places[source.bag.draft])


def _draft(
    bags: Sequence[Bag],
    options: Options,
    executor: Executor,
    recipe: Recipe | None,
    kept_draft: Path | None,
) -> list[str]:
    """Set the `draft` of each bag that has no rig file, and return lines that sum up a new draft.

    The file `kept_draft` is used if it exists. Otherwise one is drafted for each rig, unless the
    dataset remembers a rig file for such bags and the options neither give definitions nor
    `forget`. Nothing is done if the options give a rig file.

    Raise a `UsageError` if message definitions are given together with a rig file.
    """
    if options.rig and options.definitions:
        raise UsageError("--definitions is for drafts", "Give the stream 'definitions: PATH'.")
    if options.rig:
        return []
    if kept_draft and kept_draft.is_file():
        text = RigFile.load(kept_draft).text
        for bag in filter(needs_draft, bags):
            bag.draft = text
    elif options.definitions or options.forget or not (recipe and recipe.has_rig_for_foreign_bags):
        definitions = str(options.definitions.resolve()) if options.definitions else None
        return share_drafts(bags, executor, definitions)
    return []


def _require_streams(bags: Sequence[Bag], options: Options) -> None:
    """Refuse a `--without` that names no stream of any bag.

    A bag may lack a stream that is left out, so a misspelt name would otherwise pass unseen.
    """
    left_out = set(filter(None, map(left_out_stream, options.changes)))
    known: set[str] = set()
    for handle in bags:
        if known >= left_out:
            return
        with contextlib.suppress(DataError, OSError), handle.opened() as bag:
            known |= planned_demonstrations(bag, options.changed(changes=()))[
                0
            ].whole.rig.streams.keys()
    require_known(left_out, sorted(known), "No bag has a stream")
