"""What the commands work on, bags or a store; and where the work runs."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from rigsync.bags.bag import Bag
from rigsync.bags.discovery import find_bags
from rigsync.episodes.executors import Executor, local_executor
from rigsync.fleet.cluster import Cluster
from rigsync.fleet.store.catalog import Catalog
from rigsync.fleet.store.store import Store, is_store
from rigsync.spec.errors import DataError, UsageError

# Text, because a Path would spoil "s3://".
BagsOrStore = Annotated[
    list[str],
    typer.Argument(metavar="BAG...", help="Bag folders, bag files, folders of bags, or one store."),
]
Ray = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Work on this Ray cluster: HOST:PORT or auto.")
]


@dataclass(frozen=True)
class Sources:
    """`paths` are what a worker must be able to see. Bags of a store have its `catalog`."""

    bags: Sequence[Bag]
    paths: list[Path]
    catalog: Catalog | None = None


def sources_of(
    texts: list[str],
    where: list[str] | None = None,
    labels: Path | None = None,
    sidecars: Path | None = None,
) -> Sources:
    if not any(map(is_store, texts)):
        if where:
            raise UsageError("--where picks from a store", "Name a store, or the bags you want.")
        paths = list(map(Path, texts))
        bags = [Bag(path, sidecars) for path in find_bags(paths)]
        return Sources(bags, [*paths, sidecars] if sidecars else paths)
    if len(texts) > 1:
        raise UsageError("A store cannot be given with anything else", "Give one at a time.")
    if labels or sidecars:
        remedy = "Correct a store's episodes in `rigsync serve STORE`."
        raise UsageError("--labels and --sidecars are for bags from elsewhere", remedy)
    catalog = catalog_of(texts[0])
    ids, problems = catalog.ids(where or ()), catalog.problems()
    for name, problem in problems.items() if where else ():
        print(f"warning: --where cannot tell whether {name} fits: {problem}", file=sys.stderr)
    if not (ids := ids if where else [*ids, *problems]):
        remedy = "Widen --where." if where else "Send some with `rigsync ingest`."
        raise DataError(f"{catalog.store} has no {'such ' * bool(where)}episode", remedy)
    return Sources(catalog.bags(ids), paths_of(catalog.store), catalog)


def catalog_of(url: str) -> Catalog:
    return Catalog(Store(url)).refresh(
        lambda done, due: print(f"Reading the store: {done} of {due} episodes", file=sys.stderr)
    )


def paths_of(store: Store) -> list[Path]:
    return [Path(store.name)] if store.is_folder else []


def executor_of(
    ray: str | None, workers: int | None, tasks: int, paths: Sequence[Path]
) -> AbstractContextManager[Executor]:
    return local_executor(workers, tasks) if ray is None else Cluster(ray, workers, paths)
