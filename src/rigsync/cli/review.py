"""`rigsync review`."""

from __future__ import annotations

import copy
import getpass
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from rigsync.bags.bag import Bag
from rigsync.bags.hub import is_on_hub
from rigsync.cli.options import AsJson, OneSource, RigOverride, Where, show
from rigsync.datasets.manifest import MANIFEST
from rigsync.fleet.store.index import Index
from rigsync.library.options import options_of
from rigsync.library.sources import index_of
from rigsync.pipeline.plan import plan
from rigsync.quality.programs import program_over
from rigsync.review.library import Library, Listing
from rigsync.review.review import Review, state_of
from rigsync.spec.errors import UnknownEpisodeError, UsageError
from rigsync.spec.options import Options
from rigsync.spec.vocabulary import Outcome, Tag

_Tags = Annotated[list[Tag] | None, typer.Option(case_sensitive=False, help="May be repeated.")]


def command(
    source: OneSource,
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="EPISODE...", help="Ids, their ends, numbers or bags' names."),
    ] = None,
    where: Where = None,
    accept: Annotated[bool, typer.Option("--accept", help="Whatever the checks say.")] = False,
    reject: Annotated[str | None, typer.Option(metavar="WHY", help="Keep them out.")] = None,
    restore: Annotated[bool, typer.Option("--restore", help="Undo a discard.")] = False,
    task: Annotated[str | None, typer.Option(help="Correct the instruction.")] = None,
    outcome: Annotated[Outcome | None, typer.Option(case_sensitive=False)] = None,
    tag: _Tags = None,
    untag: _Tags = None,
    fields: Annotated[
        list[str] | None,
        typer.Option("--field", metavar="KEY=VALUE", help="Correct another, as in scene_id=shelf."),
    ] = None,
    overrule: Annotated[
        bool, typer.Option("--overrule", help="Accept what another person rejected.")
    ] = False,
    by: Annotated[str, typer.Option(help="Your name. Default: your login.")] = "",
    rig: RigOverride = None,
    as_json: AsJson = False,
) -> None:
    """Accept, reject, restore or relabel episodes, as the review page does."""
    given = {"instruction": task, "outcome": outcome, "discarded": False if restore else None}
    changes: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    for key, equals, value in (assignment.partition("=") for assignment in fields or ()):
        if not equals:
            raise UsageError(f"--field '{key}' gives no value", "Write KEY=VALUE.")
        changes[key.strip()] = value
    tags = dict.fromkeys(untag or (), False) | dict.fromkeys(tag or (), True)
    verdicts = accept + (reject is not None)
    if verdicts > 1 or not (verdicts or changes or tags):
        raise UsageError("Say what to do", "Give --accept or --reject WHY, or a correction.")
    if not (names or where):
        raise UsageError("No episode is named", "Name some from `rigsync list`, or give --where.")
    if is_on_hub(source):
        raise UsageError("A verdict cannot be kept on the Hub", "Review the bags where they lie.")
    if Path(source, MANIFEST).is_file():
        raise UsageError(f"{source} is a dataset", "Review its bags, and convert them again.")
    reading = options_of({"rig": rig})
    index = index_of(source, reading)
    ids, reviewer = _chosen(index, names or [], where or []), by.strip() or getpass.getuser()
    bags = dict(zip(ids, index.bags(ids), strict=True))
    plan(list(bags.values()), reading)
    review = Review(_Chosen(bags, reading), golden=index.golden)
    for episode_id in ids if accept and not overrule else ():  # So that all are done, or none.
        review.view(episode_id, reviewer).refuse_overruling(reviewer)
    review.correct_all(ids, reviewer, changes, tags)
    results = []
    for episode_id in ids:
        if verdicts:
            review.judge(episode_id, reviewer, accept, reject or "", overrule=overrule)
        now = review.view(episode_id, reviewer).summary
        results.append({"episode": episode_id, "standing": state_of(now), "left_out": now.refusal})
        if not as_json:
            print(f"{now.name or episode_id}: {state_of(now)}. {now.refusal}".strip())
    show(as_json, {"episodes": results}, [])


def _chosen(index: Index, names: list[str], where: list[str]) -> list[str]:
    rows = index.select(where, "episode_id, take, name")
    if not (rows or names):
        raise UnknownEpisodeError(f"{index.name} has no such episode", "Widen --where.")
    ids = [] if names else [row[0] for row in rows]
    for name in names:
        matching = [row[0] for row in rows if name in (row[0], row[2], Path(row[2]).stem)]
        if number := re.fullmatch(r"(?:take_|episode_|demo_)?(\d{1,5})", name):
            matching = matching or [row[0] for row in rows if _number(*row[1:]) == int(number[1])]
        elif len(name) > 5:
            matching = matching or [row[0] for row in rows if row[0].endswith(name)]
        if len(matching) != 1:
            cause = f"'{name}' fits {len(matching) or 'no'} episodes of {index.name}"
            raise UnknownEpisodeError(cause, "Take its id from `rigsync list`, or add --where.")
        ids += matching
    return list(dict.fromkeys(ids))


def _number(take: int | None, name: str) -> int | None:
    """Return the number of a take, or of an episode in a dataset."""
    in_dataset = re.fullmatch(r"(?:episode|demo)_(\d+)", Path(name).stem)
    return int(in_dataset[1]) if in_dataset else take


class _Chosen(Library):
    def __init__(self, bags: Mapping[str, Bag], reading: Options) -> None:
        self._bags, self.reading = bags, reading

    def summaries(self) -> list[Listing]:
        takes = map(self.open, self._bags)
        return [Listing.of(take, take.bag.entries, program_over(take)) for take in takes]

    def bag(self, episode_id: str) -> Bag:
        return copy.copy(self._bags[episode_id])
