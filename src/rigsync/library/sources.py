"""What a job works on, bags or a store; and where the work runs."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from rigsync.bags.bag import Bag
from rigsync.bags.opening import (
    dataset_of,
    datasets_under,
    find_episodes,
    find_takes,
    is_lerobot,
    is_of_dataset,
    open_bag,
)
from rigsync.bags.sidecar import SIDECAR_NAME, digest
from rigsync.bags.sidecar_places import results_folder
from rigsync.collection.collection import Collection
from rigsync.collection.where import needs_rank
from rigsync.episodes.executors import Executor, local_executor
from rigsync.fleet.cluster import Cluster
from rigsync.fleet.store.catalog import Catalog
from rigsync.fleet.store.store import Store, is_store
from rigsync.library.notes import counted, of_robot
from rigsync.library.options import Place, listed
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.home import is_dry_run, remember
from rigsync.spec.options import Options

if TYPE_CHECKING:
    from rigsync.collection.folder import FolderCollection


# Each of these is some seconds of work.
_LARGE_BYTES = 20 << 20
_MANY_TASKS = 64
_FEW_TASKS = 8


@dataclass(frozen=True)
class Found:
    """The recordings that a call names. `paths` are what a worker must be able to see."""

    bags: Sequence[Bag]
    paths: list[Path]
    catalog: Catalog | None = None  # for those of a store


def find(source: Place | Sequence[Place], options: Options, also: Sequence[str] = ()) -> Found:
    """Select the recordings that match the options' filters, and `also` those with these ids.

    `source` is bags, folders or datasets, or else one store. Without a filter all are taken,
    unreadable ones too; with one, those get a warning on stderr. Raise a `DataError` if nothing
    matches, and a `UsageError` if sources and options do not go together.
    """
    texts = [os.path.expanduser(text) for text in listed(source)]  # noqa: PTH111  A Path spoils URLs.
    if not any(map(is_store, texts)):
        return _matching_in_folders(texts, options, also)
    if len(texts) > 1:
        raise UsageError("A store cannot be given with anything else", "Give one at a time.")
    if options.labels_file or options.sidecars:
        remedy = "Correct a store's episodes in `rigsync serve STORE`."
        raise UsageError("--labels and --sidecars are for bags from elsewhere", remedy)
    catalog, where = catalog_of(texts[0]), options.selection.where
    catalog.rank_if_asked(where)
    ids, problems = catalog.ids(where), catalog.problems()
    if where:
        _warn_of(catalog)
    stored = {*catalog.ids(), *problems} if also else set()
    ids = [*(name for name in also if name in stored), *ids, *(() if where else problems)]
    if not ids and where:
        raise DataError(f"{catalog.store} has no such episode", "Widen --where.")
    if not ids:
        raise DataError(f"{catalog.store} has no episode", "Send some with `rigsync ingest`.")
    return Found(catalog.bags(list(dict.fromkeys(ids))), paths_of(catalog.store), catalog)


def collection_of(text: str, options: Options | None = None) -> Collection:
    """Return an up-to-date index of the episodes in the store, folder or dataset named by `text`.

    The options' filters are not applied. Raise a `UsageError` if they would cut a store's bags.
    """
    options = options or Options()
    if is_store(text):
        refuse_cuts(options)
        return catalog_of(text, options)
    return _folder_collection(text, _of_folders([Path(text)], None).bags, options)


def refuse_cuts(options: Options) -> None:
    """Raise a `UsageError` if the options cut bags into parts by times or by a marker topic.

    It is called for a store, whose catalog lists only whole bags.
    """
    if options.marker_topic or options.times:
        raise UsageError("A store lists whole bags", "Review the parts before `rigsync ingest`.")


def _matching_in_folders(texts: list[str], options: Options, also: Sequence[str]) -> Found:
    """Find the recordings in these paths that match the filters, or have an id in `also`.

    Without a filter, all are returned. A filter sees the recordings before any relabelling or cut.
    Raise a `DataError` if nothing matches, and a `UsageError` if a filter comes with `--labels`, or
    a filter on rank with a cut.
    """
    sources = _of_folders(list(map(Path, texts)), options.sidecars)
    if not (where := options.selection.where):
        return sources
    if options.labels_file:
        remedy = "Filter the CSV instead, and add --forget if the dataset remembers a filter."
        raise UsageError("--where does not see what --labels says", remedy)
    if needs_rank(where) and (options.marker_topic or options.times):
        remedy = "Reject the worst parts with `rigsync review --cut HOW --where 'rank<=N'`."
        raise UsageError("--where picks whole recordings here, and cannot rank their parts", remedy)
    # A filter sees the recordings as they are, and not as this call relabels or cuts them.
    as_they_are = Options(rig=options.rig, fallback=options.fallback, dry_run=is_dry_run())
    collection = _folder_collection(", ".join(texts), sources.bags, as_they_are)
    _warn_of(collection)
    collection.rank_if_asked(where)
    if not (paths := collection.matching_paths(where, also)):
        raise DataError(f"{collection.name} has no such episode", "Widen --where.")
    return Found([bag for bag in sources.bags if bag.path in paths], sources.paths)


def _folder_collection(name: str, bags: Sequence[Bag], options: Options) -> FolderCollection:
    """Index these bags as a collection, and bring the index up to date."""
    # It loads PyAV, which the report on a store never needs.
    from rigsync.collection.folder import FolderCollection

    return FolderCollection(name, options, bags).refresh()


def _warn_of(collection: Collection) -> None:
    """Print a warning for each bag that a filter cannot judge since it is unreadable."""
    for name, problem in collection.problems().items():
        print(f"warning: --where cannot tell whether {name} fits: {problem}", file=sys.stderr)


def _of_folders(paths: list[Path], sidecars: Path | None) -> Found:
    """Find the recordings in these paths, and say on stderr what is read and what is left out.

    A bag that lies in a store is read as that store's episode, and comes before any copy outside
    it. `sidecars` is a shared folder of verdicts, which is created and remembered for later
    commands. The folder for results on foreign bags is created too, unless this is a dry run.
    """
    own, stored = [], dict[Path, dict[str, None]]()
    for path in find_episodes(paths):
        folders = [(whole := path.resolve()), *whole.parents]
        episode = next((f for f in folders if f.parent.name == "episodes"), None)
        if episode and is_store(root := episode.parents[1]):
            stored.setdefault(root, {})[episode.name] = None
        else:
            own.append(open_bag(path, sidecars))
    _describe_datasets(own)
    if any(bag.is_of_videos for bag in own):
        from rigsync.bags.videos.summary import describe_takes  # It loads PyAV.

        for line in describe_takes(paths, own):
            print(line, file=sys.stderr)
    elif own:
        _name_takes_beside_bags(paths)
    given = {path.resolve() for path in paths}
    for dataset in (dataset for path in paths if path.is_dir() for dataset in datasets_under(path)):
        if dataset.resolve() not in given:
            print(f"left out: {dataset}, a dataset. Name it to have it read.", file=sys.stderr)
    in_stores = [bag for root, ids in stored.items() for bag in catalog_of(str(root)).bags([*ids])]
    if sidecars:
        use_sidecars(sidecars)
    kept = results_folder()
    has_foreign = any(not (bag.path / SIDECAR_NAME).exists() for bag in own)
    with contextlib.suppress(OSError):  # Workers find there what is measured of a foreign bag.
        if not is_dry_run():
            kept.mkdir(parents=True, exist_ok=True)
    more = [sidecars, *([kept] if has_foreign and kept.exists() else [])]
    return Found([*in_stores, *own], [*paths, *filter(None, more), *stored])


def _name_takes_beside_bags(paths: list[Path]) -> None:
    """Warn on stderr of video files that are left out because their folder also holds bags."""
    for folder in (path for path in paths if path.is_dir() and not is_lerobot(path)):
        with contextlib.suppress(UsageError, OSError):  # Nobody has asked for them to be read.
            if takes := find_takes(folder):
                cause = f"videos beside the bags, such as {takes[0]}"
                print(f"left out: {cause}. Give them a folder of their own.", file=sys.stderr)


def _describe_datasets(bags: Sequence[Bag]) -> None:
    """Print on stderr, once for each dataset among the bags, its format, size and notes.

    A dataset that cannot be read is passed over, since its episodes report that.
    """
    # Each episode of a dataset has the same parent, so one stands for them all.
    for bag in {bag.path.parent: bag for bag in reversed(bags) if is_of_dataset(bag.path)}.values():
        from rigsync.bags.tables.episode import roles_in  # It loads PyAV and pyarrow.

        with contextlib.suppress(DataError):  # Its episodes report that.
            dataset = dataset_of(bag.path)
            roles = roles_in(dataset, bag.path)
            episodes = counted(len(dataset.episodes), "episode")
            what = f"{episodes}{of_robot(dataset.description.robot)} at {roles.rate_hz:.3g} fps"
            lines = (f"{dataset.path}: {dataset.format}, {what}", *roles.notes, *dataset.notes)
            print(*lines, sep="\n  ", file=sys.stderr)


def use_sidecars(folder: Path) -> None:
    """Create a shared folder of verdicts, and remember it so that later commands find it."""
    folder.mkdir(parents=True, exist_ok=True)
    remember(f"sidecars/folders/{digest(str(folder.resolve()))}", folder)


def catalog_of(url: str, options: Options | None = None) -> Catalog:
    """Return the local index of a store's episodes, brought up to date.

    A long refresh prints its progress on stderr. Raise a `UsageError` if `url` is no store.
    """
    return Catalog(Store(url), options).refresh(
        lambda done, due: print(f"Reading the store: {done} of {due} episodes", file=sys.stderr)
    )


def paths_of(store: Store) -> list[Path]:
    """Return the store's folder in a list, or an empty list for a remote store."""
    return [Path(store.name)] if store.is_folder else []


def executor_of(
    ray: str | None, workers: int | None, tasks: int, paths: Sequence[Path]
) -> AbstractContextManager[Executor]:
    """Return a context manager that gives a `map`-like function to run tasks with.

    With a `ray` address, they run on that cluster, whose nodes must see `paths`, at most `workers`
    at once. Otherwise they run in `workers` local processes, and never more than `tasks`. By
    default there is one a core, unless the job is small. A single worker is this process itself.
    """
    if ray is not None:
        return Cluster(ray, workers, paths)
    return local_executor(workers or (None if _is_large(tasks, paths) else 1), tasks)


def _is_large(tasks: int, paths: Sequence[Path]) -> bool:
    """Tell whether a job on these files and folders repays the second that a worker takes to start.

    A job on no local file, as on a remote store, counts as large from `_FEW_TASKS` on.
    """
    if tasks >= _MANY_TASKS or (tasks >= _FEW_TASKS and not paths):
        return True
    size_bytes = 0
    for file in (file for path in paths for file in chain([path], path.rglob("*"))):
        with contextlib.suppress(OSError):
            size_bytes += file.stat().st_size
        if size_bytes >= _LARGE_BYTES:
            return True
    return False
