"""Convert into one dataset for each split, as `DIR/train` and `DIR/val`."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from rigsync.datasets.manifest import MANIFEST, load_index
from rigsync.datasets.timing import timing_of
from rigsync.library.options import Words, listed
from rigsync.pipeline.commit import DatasetResult
from rigsync.pipeline.jobs import BagResult
from rigsync.pipeline.recipe import recipe_in
from rigsync.spec.errors import UsageError
from rigsync.spec.refusal import ExclusionReason
from rigsync.spec.splits import TRAIN, Split, Splits, parse_shares


def splits_for(out: Path, given: Words) -> Splits | None:
    """Return the splits that are given, as in `val=0.1`, or else those that `out` already has.

    The result is None if there are neither. Raise a `UsageError` if splits are given and the folder
    holds a dataset that is unsplit, or split in another way.
    """
    manifests = sorted(out.glob(f"*/{MANIFEST}"))
    recipes = [recipe_in(manifest.parents[1])[1] for manifest in manifests]
    kept = next((recipe.split.splits for recipe in recipes if recipe.split), None)
    if not (texts := [part for text in listed(given) for part in text.split(",")]):
        return kept
    splits = Splits(shares=parse_shares(texts))
    is_unsplit = (out / MANIFEST).is_file() or not all(recipe.split for recipe in recipes)
    if is_unsplit or kept not in (None, splits):
        cause = f"{out} is not split that way, and a policy may have trained on it"
        raise UsageError(cause, "Choose another folder.")
    return splits


def outputs_of(out: Path, splits: Splits | None) -> dict[Path, Split | None]:
    """Return the folder of each dataset that is written, with its split.

    Those are `out/train` and a folder for each other split. Without splits it is `out` itself, with
    None.
    """
    if splits is None:
        return {out: None}
    return {out / name: Split(splits=splits, name=name) for name in (TRAIN, *splits.shares)}


def sum_of_splits(by_folder: Mapping[Path, DatasetResult]) -> DatasetResult:
    """Sum up the conversion results of all splits, and warn on stderr of each that is empty.

    A source gets one result, with the first status that it has of failed, converted, unchanged and
    left out. Each split's own result stays under `splits`.
    """
    reports = {folder.name: report for folder, report in by_folder.items()}
    total = sum(report.total_episodes for report in reports.values())
    for name in (name for name, report in reports.items() if not report.total_episodes):
        why = "Each episode's id decides its split, so that it stays there as others are added."
        remedy = "Add episodes, or give other shares and another folder."
        print(f"warning: none of {total} episodes fell to {name}. {why} {remedy}", file=sys.stderr)
    by_source: dict[Path, list[BagResult]] = {}
    for result in (result for report in reports.values() for result in report.results):
        by_source.setdefault(result.bag, []).append(result)
    roots = [folder for folder in by_folder if (folder / MANIFEST).is_file()]
    return DatasetResult(
        results=list(map(_merged, by_source.values())),
        total_episodes=total,
        total_frames=sum(report.total_frames for report in reports.values()),
        damaged=[episode_id for report in reports.values() for episode_id in report.damaged],
        stale=[episode_id for report in reports.values() for episode_id in report.stale],
        timing=timing_of([entry for root in roots for entry in load_index(root).episodes]),
        removed=[episode_id for report in reports.values() for episode_id in report.removed],
        splits=reports,
    )


def _merged(results: list[BagResult]) -> BagResult:
    """Merge one source's results from all splits into one, with the episodes of them all.

    The rest comes from the first by status: failed, converted, unchanged, left out. Being left out
    for belonging to another split comes last.
    """
    order = ["failed", "converted", "unchanged", "left_out"]
    first = min(
        results,
        key=lambda result: (order.index(result.status), result.bar is ExclusionReason.OTHER_SPLIT),
    )
    parts = [part for result in results for part in result.parts]
    ids = [episode_id for result in results for episode_id in result.episode_ids]
    return replace(first, parts=parts, episode_ids=ids)
