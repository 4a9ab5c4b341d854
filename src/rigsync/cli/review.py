"""`rigsync review`."""

from __future__ import annotations

import getpass
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from rigsync.bags.hub import is_on_hub
from rigsync.cli.options import AsJson, Cut, OneSource, RigOverride, Where, show
from rigsync.collection.collection import Collection
from rigsync.datasets.manifest import MANIFEST
from rigsync.library.options import options_of, trim_of
from rigsync.library.sources import collection_of
from rigsync.review.review import Review, state_of
from rigsync.spec.errors import UnknownEpisodeError, UsageError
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
    trim: Annotated[
        str | None,
        typer.Option(metavar="START-END", help="Keep these seconds from the bag's start: 2.5-14."),
    ] = None,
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
    cut: Cut = None,
    as_json: AsJson = False,
) -> None:
    """Accept, reject, restore or relabel episodes, as the review page does.

    Name the episodes, or pick them with --where.
    For a dataset that rigsync wrote, review its bags and convert them again.
    """
    given = {"instruction": task, "outcome": outcome, "discarded": False if restore else None}
    changes: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    if trim is not None:
        changes["trim_s"] = trim_of(trim)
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
    collection = collection_of(source, options_of({"rig": rig, "cut": cut}))
    collection.rank_if_asked(where or ())
    ids, reviewer = _chosen(collection, names or [], where or []), by.strip() or getpass.getuser()
    review = Review(collection)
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


def _chosen(collection: Collection, names: list[str], where: list[str]) -> list[str]:
    """Return the ids of the named episodes among those that match, or without names of all that do.

    A name is an id, a bag's name, an episode's number, or the last six or more characters of an id.
    Raise an `UnknownEpisodeError` if a name fits no episode or several, or if nothing matches.
    """
    rows = collection.select(where, "episode_id, take, name")
    if not (rows or names):
        raise UnknownEpisodeError(f"{collection.name} has no such episode", "Widen --where.")
    ids = [] if names else [row[0] for row in rows]
    for name in names:
        matching = [row[0] for row in rows if name in (row[0], row[2], Path(row[2]).stem)]
        if number := re.fullmatch(r"(?:take_|episode_|demo_)?(\d{1,5})", name):
            matching = matching or [row[0] for row in rows if _number(*row[1:]) == int(number[1])]
        elif len(name) > 5:
            matching = matching or [row[0] for row in rows if row[0].endswith(name)]
        if len(matching) != 1:
            cause = f"'{name}' fits {len(matching) or 'no'} episodes of {collection.name}"
            raise UnknownEpisodeError(cause, "Take its id from `rigsync list`, or add --where.")
        ids += matching
    return list(dict.fromkeys(ids))


def _number(take: int | None, name: str) -> int | None:
    """Return the number by which a user may name an episode.

    It is N for a `name` such as `bag#N`, `episode_N` or `demo_N`, and else the recorder's count
    `take`, which may be None.
    """
    if part := re.search(r"#(\d+)$", name):
        return int(part[1])
    in_dataset = re.fullmatch(r"(?:episode|demo)_(\d+)", Path(name).stem)
    return int(in_dataset[1]) if in_dataset else take
