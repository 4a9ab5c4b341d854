"""`rigsync push`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from rigsync.bags.bag import Bag
from rigsync.bags.hub import hub_address
from rigsync.cli.options import AsJson, show
from rigsync.datasets.convert import convert
from rigsync.datasets.folder import claim
from rigsync.datasets.manifest import Manifest, load_index, load_provenance
from rigsync.datasets.prepare import ConvertOptions
from rigsync.datasets.push import push
from rigsync.fleet.releases.audit import barred_since
from rigsync.fleet.releases.build import verify_datasets
from rigsync.fleet.releases.release import load_release
from rigsync.library.converting import DRAFT_NAME
from rigsync.library.reading import draft_for, reading_of
from rigsync.library.sources import catalog_of, sources_of
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.secrets import without_secrets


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
    """Upload a dataset to the Hugging Face Hub, if all its episodes still pass the gate."""
    repository, revision, folder = hub_address(name)
    if revision or folder:
        raise UsageError("A push takes a whole repository", f"Name just {repository}.")
    manifest = load_index(root)
    release = load_provenance(root, 0).get("settings", {}).get("release")
    if release:
        problems = list(_of_release(root, release, sources[0]))
        remedy = "Make a new release, or convert this one again if its files are damaged."
    else:
        problems = list(_of_conversion(root, manifest, sources))
        remedy = f"Bring it up to date first: `rigsync convert {_named(sources)} --out {root}`."
    if problems:
        more = f" (and {len(problems) - 1} more)" * (len(problems) > 1)
        raise DataError(f"Nothing was pushed. {problems[0]}{more}", remedy)
    with claim(root):
        if load_index(root) != manifest:
            raise DataError(f"{root} has changed meanwhile", "Push it again.")
        url = push(root, repository, public, replace)
    told = {"url": url, "episodes": len(manifest.episodes), "public": public}
    show(as_json, told, [f"Pushed to {url}, which is {'public' if public else 'private'}."])


def _named(sources: list[str]) -> str:
    return " ".join(map(without_secrets, sources))


def _of_conversion(root: Path, manifest: Manifest, sources: list[str]) -> Iterator[str]:
    """Whatever converting its bags again would change."""
    held = {entry.source for entry in manifest.episodes}
    found: dict[str, Bag] = {}
    for handle in sources_of(sources).bags:
        with contextlib.suppress(DataError, OSError), handle.opened() as bag:
            found.setdefault(bag.id, handle)
    for source in sorted(held - found.keys()):
        cause = f"The bag of {source} is not in {_named(sources)}"
        raise UsageError(cause, "Give each folder, or the store, with a --source.")
    bags = [bag for source, bag in found.items() if source in held]
    if (root / DRAFT_NAME).exists():
        draft_for(bags, kept=root / DRAFT_NAME)
    for result in convert(bags, root, ConvertOptions(reading=reading_of(), dry_run=True)).results:
        if result.status != "unchanged":
            yield f"{result.bag}: {result.error.cause if result.error else result.why}"


def _of_release(root: Path, name: str, url: str) -> Iterator[str]:
    catalog = catalog_of(url)
    release = load_release(catalog.store, name)
    yield from barred_since(release, root.resolve().name, catalog)
    yield from verify_datasets(catalog.store, release, root.resolve().parent)
