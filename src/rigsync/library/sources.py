"""What a job works on, bags or a store; and where the work runs."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rigsync.bags.bag import Bag
from rigsync.bags.opening import dataset_of, datasets_under, find_episodes, is_of_dataset, open_bag
from rigsync.bags.sidecar import SIDECAR_NAME, digest
from rigsync.episodes.executors import Executor, local_executor
from rigsync.fleet.cluster import Cluster
from rigsync.fleet.store.catalog import Catalog
from rigsync.fleet.store.index import Index
from rigsync.fleet.store.store import Store, is_store
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.home import home, remember

if TYPE_CHECKING:
    from rigsync.episodes.takes import ReadOptions
    from rigsync.fleet.folder import FolderIndex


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
    usual_where: Sequence[str] = (),
    also: Sequence[str] = (),
    reading: ReadOptions | None = None,
) -> Sources:
    """What `where` picks, or else `usual_where`; and `also` those of these ids."""
    if not any(map(is_store, texts)):
        sources = _of_folders(list(map(Path, texts)), sidecars)
        if not (where := where or list(usual_where)):
            return sources
        if labels:
            remedy = "Filter the CSV instead, and add --forget if the dataset remembers a filter."
            raise UsageError("--where does not see what --labels says", remedy)
        index = _folder_index(", ".join(texts), sources.bags, reading)
        _warn_of(index)
        if not (bags := index.fitting(where, also)):
            raise DataError(f"{index.name} has no such episode", "Widen --where.")
        return Sources(bags, sources.paths)
    if len(texts) > 1:
        raise UsageError("A store cannot be given with anything else", "Give one at a time.")
    if labels or sidecars:
        remedy = "Correct a store's episodes in `rigsync serve STORE`."
        raise UsageError("--labels and --sidecars are for bags from elsewhere", remedy)
    catalog, where = catalog_of(texts[0]), where or list(usual_where)
    ids, problems = catalog.ids(where), catalog.problems()
    if where:
        _warn_of(catalog)
    stored = {*catalog.ids(), *problems} if also else set()
    ids = [*(name for name in also if name in stored), *ids, *(() if where else problems)]
    if not ids:
        remedy = "Widen --where." if where else "Send some with `rigsync ingest`."
        raise DataError(f"{catalog.store} has no {'such ' * bool(where)}episode", remedy)
    return Sources(catalog.bags(list(dict.fromkeys(ids))), paths_of(catalog.store), catalog)


def index_of(text: str, reading: ReadOptions | None = None) -> Catalog | FolderIndex:
    if is_store(text):
        return catalog_of(text)
    return _folder_index(text, _of_folders([Path(text)], None).bags, reading)


def _folder_index(name: str, bags: Sequence[Bag], reading: ReadOptions | None) -> FolderIndex:
    # They load PyAV, which a store's report need not wait for.
    from rigsync.episodes.takes import ReadOptions
    from rigsync.fleet.folder import FolderIndex

    return FolderIndex(name, bags, reading or ReadOptions())


def _warn_of(index: Index) -> None:
    for name, problem in index.problems().items():
        print(f"warning: --where cannot tell whether {name} fits: {problem}", file=sys.stderr)


def _of_folders(paths: list[Path], sidecars: Path | None) -> Sources:
    """A bag that lies in a store is that store's episode, and outranks any copy outside it."""
    own, stored = [], dict[Path, dict[str, None]]()
    for path in find_episodes(paths):
        folders = [(whole := path.resolve()), *whole.parents]
        episode = next((f for f in folders if f.parent.name == "episodes"), None)
        if episode and is_store(root := episode.parents[1]):
            stored.setdefault(root, {})[episode.name] = None
        else:
            own.append(open_bag(path, sidecars))
    _describe_datasets(own)
    given = {path.resolve() for path in paths}
    for dataset in (each for path in paths if path.is_dir() for each in datasets_under(path)):
        if dataset.resolve() not in given:
            print(f"left out: {dataset}, a dataset. Name it to have it read.", file=sys.stderr)
    in_stores = [bag for root, ids in stored.items() for bag in catalog_of(str(root)).bags([*ids])]
    if sidecars:
        use_sidecars(sidecars)
    kept = home() / "sidecars"
    has_foreign = any(not (bag.path / SIDECAR_NAME).exists() for bag in own)
    with contextlib.suppress(OSError):  # Workers find there what is measured of a foreign bag.
        kept.mkdir(parents=True, exist_ok=True)
    more = [sidecars, *[kept] * (has_foreign and kept.exists())]
    return Sources([*in_stores, *own], [*paths, *filter(None, more), *stored])


def _describe_datasets(bags: Sequence[Bag]) -> None:
    """Say once for each dataset how it is read, and what is absent from it."""
    # Each episode of a dataset has the same parent, so one stands for them all.
    for bag in {bag.path.parent: bag for bag in reversed(bags) if is_of_dataset(bag.path)}.values():
        from rigsync.bags.tables.episode import roles_in  # It loads PyAV and pyarrow.

        with contextlib.suppress(DataError):  # Its episodes report that.
            dataset = dataset_of(bag.path)
            lines = (*roles_in(dataset, bag.path).notes, *dataset.notes)
            print(f"{dataset.path}: {dataset.format}", *lines, sep="\n  ", file=sys.stderr)


def use_sidecars(folder: Path) -> None:
    """From now on its verdicts are found without being named."""
    folder.mkdir(parents=True, exist_ok=True)
    remember(f"sidecars/folders/{digest(str(folder.resolve()))}", folder)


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
