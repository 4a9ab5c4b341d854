"""Keep the episodes of sites that are held out for evaluation apart from those to train on."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from rigsync.datasets.dataset import Dataset
from rigsync.episodes.demonstrations import Demonstration, planned_demonstrations
from rigsync.pipeline.jobs import BagResult
from rigsync.pipeline.plan import Source
from rigsync.quality.programs import program_over
from rigsync.spec.errors import DataError, RigsyncError
from rigsync.spec.options import Options


def is_held_out(demonstration: Demonstration) -> bool:
    """Tell whether an episode is for evaluation only, and must be kept out of training.

    It is if the program file holds out its site, or the dataset that it is copied from did so.
    """
    program, ancestry = program_over(demonstration), demonstration.bag.ancestry
    by_program = program and program.holds_out(demonstration.record.site_id)
    return bool(by_program or (ancestry and ancestry.is_held_out))


def is_for_evaluation(sources: Sequence[Source], dataset: Dataset) -> bool:
    """Tell whether a dataset would hold nothing but episodes that are held out of training.

    A held-out site may convert its own episodes, into a dataset that holds nothing else. The answer
    is False if a source is in a store or cannot be read.
    """
    with contextlib.suppress(RigsyncError, OSError):
        given = set()
        for source in sources:
            with source.bag.opened() as bag:
                may_be = bag.ancestry or (bag.recorded and bag.recorded.program)
                if bag.known_id or not may_be:
                    return False
                if not is_held_out(planned_demonstrations(bag, Options())[0]):
                    return False
                given.add(bag.id)
        return all(entry.is_held_out or entry.source in given for entry in dataset.entries)
    return False


def keep_held_out_apart(batch: Sequence[BagResult], dataset: Dataset) -> None:
    """Raise a `DataError` rather than add training episodes to a dataset of held-out ones."""
    given = {result.source for result in batch}
    holds_any = any(entry.is_held_out and entry.source not in given for entry in dataset.entries)
    if holds_any and any(not part.entry.is_held_out for result in batch for part in result.parts):
        cause = f"{dataset.root} holds a held-out site, and must not be trained on"
        raise DataError(cause, "Choose another folder.")
