"""Bring what an earlier version of rigsync stored in a dataset up to date."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rigsync.bags.bag import Bag
from rigsync.bags.sidecar import digest
from rigsync.bags.upgrade import former_id
from rigsync.datasets.dataset import Dataset
from rigsync.datasets.manifest import load_provenance
from rigsync.datasets.privacy import public_rig
from rigsync.episodes.recording import own_rig_file
from rigsync.pipeline.recipe import Recipe
from rigsync.pipeline.source_recipe import SourceRecipe
from rigsync.spec.errors import DataError
from rigsync.spec.labels import LabelRow
from rigsync.spec.options import Options, Selection, plain_wording
from rigsync.spec.vocabulary import UNKNOWN

_FORMER_ID = r"episode-\d+-[0-9a-f]{16}"


def upgrade_dataset(dataset: Dataset, recipe: Recipe, bags: Sequence[Bag]) -> Recipe:
    """Return the options that a dataset remembers, brought up to date from an older rigsync's.

    If it has episodes and remembers none, they are inferred from the provenance. Sources with ids
    of an older form are renamed in place, in `dataset` and in `recipe`. Only what concerns `bags`
    can be upgraded, and it is stored with the next change.
    """
    if dataset.entries and not dataset.has_recipe:
        recipe = _inferred_recipe(dataset)
    has_former_ids = any(re.fullmatch(_FORMER_ID, s) for s in (*dataset.sources, *recipe.sources))
    has_inferred = any(reading.is_inferred for reading in recipe.readings.values())
    for handle in bags if has_former_ids or has_inferred else ():
        with contextlib.suppress(DataError, OSError), handle.opened() as bag:
            if has_former_ids and bag.holds_latest_frames:
                dataset.rename_source(former_id(bag), bag.id)
                if token := recipe.sources.pop(former_id(bag), None):
                    recipe.sources[bag.id] = token
                if waiver := recipe.waivers.pop(former_id(bag), None):
                    recipe.waivers[bag.id] = waiver
            reading = recipe.readings.get(recipe.sources.get(bag.id, ""))
            if reading and reading.is_inferred:
                recipe.readings[recipe.sources[bag.id]] = _without_own_facts(reading, bag)
    return recipe


def _inferred_recipe(dataset: Dataset) -> Recipe:
    """Work out the options that an old dataset was made with from each episode's provenance."""
    recipe = Recipe()
    for index, entry in enumerate(dataset.entries):
        provenance = load_provenance(dataset.root, index)
        if "rig_file" in provenance:
            record, settings = provenance["record"], provenance["settings"]
            options = Options(
                selection=Selection(outcomes=(record["outcome"],), tags=record["tags"]),
                codec=settings.get("codec"),
                sync_columns=settings.get("sync_columns"),
            )
            recipe = recipe.with_options(options)
            recipe.sources[entry.source] = token = digest(provenance["rig_file"], entry.source)
            recipe.readings[token] = _inferred_reading(provenance)
    return recipe


def _inferred_reading(provenance: dict[str, Any]) -> SourceRecipe:
    """Work out from an episode's provenance how its source was read."""
    record, former_task = provenance["record"], provenance.get("reworded_from")
    labels = {key: record[key] for key in ("outcome", "operator_id", "recorded_on")}
    return SourceRecipe(
        rig=(provenance["rig_file"], "The dataset's rig file"),
        changes=provenance["rig_changes"],
        task=former_task or record["instruction"],
        wordings={plain_wording(former_task): record["instruction"]} if former_task else {},
        labels=(LabelRow("", "", None, None, None, labels),),
        # Only the start of a cut was kept, so the user has to give it again.
        marker_topic=UNKNOWN if re.search(r"-\d+ms$", record["episode_id"]) else None,
        is_inferred=True,
    )


def _without_own_facts(reading: SourceRecipe, bag: Bag) -> SourceRecipe:
    """Return options that were inferred from provenance, without what the bag itself supplied.

    A rig file, task or label that the bag holds, or once held, was not given by the user, and must
    not override the bag from now on.
    """
    assert reading.rig
    stated = [bag.recorded.model_dump(mode="json")] if bag.recorded else []
    stated += [entry["changes"] for entry in bag.entries if entry["kind"] == "record"]

    def is_new(key: str, value: object) -> bool:
        return value not in (None, UNKNOWN, *(fields.get(key) for fields in stated))

    texts = (reading.rig[0], bag.rig_text) if bag.rig_text else ()
    is_own_rig = len({public_rig(own_rig_file(text).rig) for text in texts}) == 1
    labels = {key: value for key, value in reading.labels[0].changes.items() if is_new(key, value)}
    return reading.as_stored(
        rig=None if is_own_rig else reading.rig,
        task=reading.task if is_new("instruction", reading.task) else None,
        labels=(replace(reading.labels[0], changes=labels),) if labels else (),
        is_inferred=False,
    )
