"""`rigsync push`."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from rigsync.bags.bag import Bag
from rigsync.bags.hub import hub_address
from rigsync.cli.options import AsJson, show
from rigsync.collection.folder import as_remembered
from rigsync.datasets.folder import claim
from rigsync.datasets.manifest import load_index, load_provenance
from rigsync.datasets.push import push
from rigsync.fleet.releases.audit import excluded_since
from rigsync.fleet.releases.build import verify_datasets
from rigsync.fleet.releases.release import load_release
from rigsync.fleet.store.store import is_store
from rigsync.library.options import options_of
from rigsync.library.sources import catalog_of, find
from rigsync.pipeline.convert import convert
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.options import Options
from rigsync.spec.secrets import without_secrets
from rigsync.spec.vocabulary import UNKNOWN


def command(
    root: Annotated[Path, typer.Argument(metavar="DIR", help="A dataset, or a release's split.")],
    name: Annotated[str, typer.Argument(metavar="USER/NAME", help="Its repository on the Hub.")],
    sources: Annotated[
        list[str],
        typer.Option(
            "--source", metavar="BAG", help="The bags or the store that it was made from."
        ),
    ],
    public: Annotated[bool, typer.Option("--public", help="Let anyone read it.")] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Remove old episodes there, and its history.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Upload a dataset to the Hugging Face Hub, if all its episodes still pass the gate.

    Nothing is pushed if converting its sources again would change an episode.
    The repository is private unless you add --public.
    """
    repository, revision, folder = hub_address(name)
    if revision or folder:
        raise UsageError("A push takes a whole repository", f"Name just {repository}.")
    manifest = load_index(root)
    _require_up_to_date(root, sources)
    with claim(root):
        if load_index(root) != manifest:
            raise DataError(f"{root} has changed meanwhile", "Push it again.")
        url = push(root, repository, public, replace)
    result = {"url": url, "episodes": len(manifest.episodes), "public": public}
    show(as_json, result, [f"Pushed to {url}, which is {'public' if public else 'private'}."])


def _named(sources: list[str]) -> str:
    """Spell the sources for a message, without any passwords."""
    return " ".join(map(without_secrets, sources))


def _require_up_to_date(root: Path, sources: list[str]) -> None:
    """Raise a `DataError` if making a dataset again from `sources` would change its episodes.

    That happens after a withdrawal, for example. A release's dataset is instead held against its
    store's current verdicts and recorded checksums.
    """
    if release := load_provenance(root, 0).get("settings", {}).get("release"):
        store = next(filter(is_store, sources), sources[0])
        problems = list(_of_release(root, release, store))
        remedy = "Make a new release, or convert this one again if its files are damaged."
    else:
        problems = list(_of_conversion(root, sources))
        remedy = f"Bring it up to date first: `rigsync convert {_named(sources)} --out {root}`."
    if problems:
        more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        raise DataError(f"Nothing was pushed. {problems[0]}{more}", remedy)


def _of_conversion(root: Path, sources: list[str]) -> Iterator[str]:
    """Yield a message for each source of the dataset `root` that converting again would change.

    It is a dry run. A source that is itself a rigsync dataset, and names people or sites, is
    checked against the other sources too, and raises a `DataError` if it is out of date. Raise a
    `UsageError` if a source that it was made from is not among those given.
    """
    # A copy keeps an episode's id, so a dataset's episode and its bag may both be given.
    held = {(entry.source, bool(entry.origin)) for entry in load_index(root).episodes}
    options = options_of().changed(dry_run=True)
    bags: dict[tuple[str, bool], Bag] = {}
    earlier_datasets = set()
    given = [bag for source in sources for bag in find(source, options).bags]
    for handle in given:
        with contextlib.suppress(DataError, OSError), handle.opened() as bag:
            key = bag.id, bag.holds_latest_frames
            if key in held and bags.setdefault(key, handle) is handle and _names_anyone(bag):
                earlier_datasets.add(bag.folder.resolve())
    for source, _ in sorted(held - bags.keys()):
        cause = f"The bag of {source} is not in {_named(sources)}, and {root} was made from it"
        raise UsageError(cause, "Give each folder, or the store, with a --source.")
    for dataset in sorted(earlier_datasets):  # Only its own bags can tell who has withdrawn.
        others = [source for source in sources if Path(source).resolve() != dataset]
        if not others:
            cause = f"{root} was made from {dataset}, which rigsync made from other recordings"
            raise UsageError(cause, "Give their folder, or the store, with a further --source.")
        _require_up_to_date(dataset, others)
    changes = _changes(list(bags.values()), bags.values(), root, options)
    if changes and len(given) > len(bags):
        # Its latencies may have been pooled with those of bags that it does not hold.
        changes = _changes(as_remembered(given, root, options), bags.values(), root, options)
    yield from changes


def _changes(bags: list[Bag], held: Iterable[Bag], root: Path, options: Options) -> list[str]:
    """Convert `bags` into `root` as a dry run, and return "PATH: why" for each that would change.

    Only those among `held`, which the dataset already holds, are reported. A failure counts as a
    change.
    """
    fresh = [copy.copy(bag) for bag in bags]
    for bag in fresh:
        bag.unsaved = []  # What another dry run has measured must not count.
    paths = {bag.path for bag in held}
    results = {result.bag: result for result in convert(fresh, root, options).results}
    return [
        f"{path}: {result.error.cause if result.error else result.why}"
        for path, result in results.items()
        if path in paths and result.status != "unchanged"
    ]


def _names_anyone(bag: Bag) -> bool:
    """Tell whether an episode of a rigsync dataset may be of a site or operator who could withdraw.

    It may if it names either, or came from a program or a release. Any other source gives False.
    """
    if not bag.ancestry:
        return False
    names = (bag.ancestry.record.get(key, UNKNOWN) for key in ("site_id", "operator_id"))
    return bool(bag.ancestry.program_file or bag.ancestry.is_released) or set(names) != {UNKNOWN}


def _of_release(root: Path, name: str, url: str) -> Iterator[str]:
    """Yield each reason why a release's dataset may no longer be pushed.

    `root` is the folder of one split, `name` the release and `url` its store. The reasons are
    episodes of that split that are now excluded, and changed files in any split. Raise a
    `DataError` if the release holds withdrawn episodes, or trains on a site that is now held out.
    """
    catalog = catalog_of(url)
    release = load_release(catalog.store, name)
    yield from excluded_since(release, root.resolve().name, catalog)
    yield from verify_datasets(catalog.store, release, root.resolve().parent)
