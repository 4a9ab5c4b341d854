"""Convert a release into one dataset a split, and prove that sources and datasets are unchanged."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from rigsync import __version__
from rigsync.bags.sidecar import digest, sha256_of
from rigsync.bags.sidecar_places import REVIEW_FOLDER
from rigsync.datasets.card import CARD
from rigsync.datasets.dataset import Dataset
from rigsync.datasets.staging import FORMATS
from rigsync.episodes.executors import Executor, titled
from rigsync.fleet.releases.release import Pinned, PinnedBag, Release
from rigsync.fleet.scratch import runner_for
from rigsync.fleet.store.store import Store
from rigsync.pipeline.commit import DatasetResult
from rigsync.pipeline.convert import RELEASE_LABEL, Execution, convert
from rigsync.pipeline.fingerprint import REVISION, source_name
from rigsync.pipeline.jobs import BagResult
from rigsync.spec.errors import DataError, UnknownEpisodeError, UsageError
from rigsync.spec.model import Model, require_known
from rigsync.spec.options import Options

_LIBRARIES = ("av", "numpy", "pyarrow")


class ReleaseLabel(Model):
    """Says what a folder of datasets is. It is shared with them, so it holds nothing private."""

    version: Literal[1] = 1
    release: str
    made: str
    format: str
    episodes: dict[str, int]  # by split


class Build(Model):
    """The SHA-256 of every file of a whole conversion, but for the cards, which users may edit."""

    version: Literal[1] = 1
    format: str
    software: dict[str, str]
    files: dict[str, str]


@dataclass(frozen=True)
class BuildResult:
    """`differing` are the files that are not as in the nearest earlier build of that format."""

    reports: dict[str, DatasetResult]
    state: Literal["incomplete", "first", "identical", "other_software", "differs"]
    differing: list[str]


def build_release(
    store: Store,
    release: Release,
    out: Path,
    settings: Options,
    executor: Executor = map,
    on_result: Callable[[BagResult], None] = lambda result: None,
) -> BuildResult:
    """Write a release as one dataset for each split under `out`, or resume doing so.

    The result's `state` is "incomplete" if an episode failed. Otherwise the files' checksums are
    compared with the earlier builds in that format: it is "first", "identical", "other_software",
    or "differs" if the same software gave other bytes. Only "first" and "other_software" are
    recorded in the store. Raise a `UsageError` if `out` holds anything but this release in this
    format.
    """
    _claim(out, release, format := str(settings.format))
    reports = {}
    for split, episodes in release.by_split.items():
        bags = [PinnedBag(store, episode) for episode in episodes]
        _keep_order(out / split, [source_name(bag.id, release.privacy) for bag in bags], settings)
        execution = Execution(runner=runner_for(executor, store), on_result=on_result)
        reports[split] = convert(bags, out / split, settings, execution, release.privacy)
    if any(result.error for report in reports.values() for result in report.results):
        return BuildResult(reports, "incomplete", [])
    software = {"rigsync": __version__, "revision": REVISION}
    software |= {name: version(name) for name in _LIBRARIES}
    build = Build(format=format, software=software, files=_checksums(out, release))
    earlier = [
        known_build
        for known_build in builds_of(store, release.name)
        if known_build.format == build.format
    ]
    differing = _nearest(build.files, earlier)
    if earlier and not differing:
        return BuildResult(reports, "identical", [])
    if any(known_build.software == software for known_build in earlier):
        return BuildResult(reports, "differs", differing)
    key = f"releases/{release.name}/builds/{digest(build.model_dump())}.json"
    store.put(key, build.model_dump_json(indent=1).encode())
    return BuildResult(reports, "other_software" if earlier else "first", differing)


def builds_of(store: Store, name: str) -> list[Build]:
    """Return the store's records of the datasets that were built from the named release.

    Each has a format, software versions and file checksums. An identical rebuild adds no record,
    and a release that was never converted whole has none. Raise a `DataError` if a record was
    changed or is unreadable.
    """
    builds = []
    for file in store.names(f"releases/{name}/builds"):
        key = f"releases/{name}/builds/{file}"
        try:
            builds.append(build := Build.model_validate_json(store.read(key)))
            is_sound = file == f"{digest(build.model_dump())}.json"
        except ValueError:
            is_sound = False
        if not is_sound:
            remedy = "If a newer rigsync wrote it, upgrade; otherwise delete it and convert again."
            raise DataError(f"{store.name}/{key} was changed, or cannot be read", remedy)
    return builds


def verify_sources(store: Store, release: Release, executor: Executor = map) -> Iterator[str]:
    """Read a release's bags back from the store, and yield a message for each faulty episode.

    An episode is faulty if a file is damaged or missing, or if a sidecar entry that it had at the
    release is gone. Only its first fault is named.
    """
    yield from filter(None, executor(partial(_source_problem, store), release.episodes))


def verify_datasets(store: Store, release: Release, out: Path) -> Iterator[str]:
    """Yield each file in `out` that differs from the most similar recorded build of a release.

    Dataset cards, hidden files and review folders are ignored. If no build is recorded in the
    folder's format, one message says so instead. Raise a `UsageError` if the folder holds another
    release, or none.
    """
    label = _label_in(out)
    if label != _label(release, label.format):
        cause = f"{out} holds release {label.release} of {label.made}"
        raise UsageError(cause, f"Name the folder that {release.name} of this store went into.")
    builds = [
        known_build
        for known_build in builds_of(store, release.name)
        if known_build.format == label.format
    ]
    if not builds:
        yield f"{release.name} has never been converted to {label.format} as a whole"
    files = _checksums(out, release)
    for name in _nearest(files, builds):
        yield f"{out / name} is {'changed or extra' if name in files else 'missing'}"


@titled("Reading")
def _source_problem(store: Store, pinned: Pinned) -> str | None:
    """Return the first fault of a released episode in the store, or None if it is intact.

    Each of its files is read back in full and compared with the release's checksum.
    """
    try:
        PinnedBag(store, pinned).require_stored()
        for name, sha256 in pinned.files.items():
            if not store.has_sound_copy(pinned.episode_id, name, sha256):
                return f"{name} of {pinned.episode_id} is damaged or missing"
    except (DataError, UnknownEpisodeError) as error:
        return error.cause
    return None


def _label(release: Release, format: str) -> ReleaseLabel:
    """Make the label of a release's folder: its name, date, format and episode counts by split."""
    counts = {split: len(episodes) for split, episodes in release.by_split.items()}
    return ReleaseLabel(release=release.name, made=release.made, format=format, episodes=counts)


def _label_in(out: Path) -> ReleaseLabel:
    """Read the label of a release's folder, or raise a `UsageError` if it has none."""
    try:
        return ReleaseLabel.model_validate_json((out / RELEASE_LABEL).read_bytes())
    except (OSError, ValueError):
        cause = f"{out} is no folder that a release went into: it has no sound {RELEASE_LABEL}"
        raise UsageError(cause, "Choose another folder.") from None


def _claim(out: Path, release: Release, format: str) -> None:
    """Label a new or empty folder as this release's, or make sure that it is so labelled.

    Another release's episodes must not stay behind: they may be withdrawn, or held out. Raise a
    `UsageError` if the format is unknown, or the folder holds another release, another format or
    unlabelled files.
    """
    require_known([format], FORMATS, "There is no format")
    label = _label(release, format)
    if not out.exists() or not {path.name for path in out.iterdir()} - {"lost+found"}:
        out.mkdir(parents=True, exist_ok=True)
        (out / RELEASE_LABEL).write_text(label.model_dump_json(indent=2) + "\n")
    elif (there := _label_in(out)) != label:
        cause = f"{out} holds release {there.release} of {there.made}, as {there.format}"
        raise UsageError(cause, "Choose a new or empty folder.")


def _keep_order(folder: Path, sources: list[str], settings: Options) -> None:
    """Delete a dataset's episodes from the first one that is out of order or damaged to the end.

    `sources` are the ids of its recordings, in the order that it should have. Episodes past a hole
    or a damaged file are redone, so that indices and bytes never vary.
    """
    with Dataset(folder, settings.format) as dataset:
        there, damaged = list(dataset.sources), dataset.damaged_sources(is_thorough=True)
        strays = (n for n, s in enumerate(there) if sources[n : n + 1] != [s] or s in damaged)
        dataset.remove(there[next(strays, len(there)) :])


def _checksums(out: Path, release: Release) -> dict[str, str]:
    """Return the SHA-256 of each file in a release's datasets, by its path relative to `out`.

    Dataset cards, hidden files and review folders are left out, since users and tools change them.
    """
    cards = {out / split / CARD for split in release.by_split}
    paths = sorted(path for split in release.by_split for path in (out / split).rglob("*"))
    names = {path: path.relative_to(out).as_posix() for path in paths if path not in cards}
    # Hidden files are those of git, of the Hugging Face Hub's client and the like.
    return {
        n: sha256_of(path)
        for path, n in names.items()
        if path.is_file() and "/." not in n and f"/{REVIEW_FOLDER}/" not in n
    }


def _nearest(files: dict[str, str], builds: list[Build]) -> list[str]:
    """Name the files that differ from the most similar of the recorded builds.

    `files` maps paths to checksums, and a file that only one side has differs too. With no builds
    the result is empty.
    """
    differences = (
        sorted(name for name in files | build.files if files.get(name) != build.files.get(name))
        for build in builds
    )
    return min(differences, key=len, default=[])
