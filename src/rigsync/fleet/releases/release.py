"""A release: a selection of a store's episodes, each as it was at the time. Format version 1.

releases/NAME/release.json            the manifest, under its own SHA-256
releases/NAME/builds/DIGEST.json      the checksums of a dataset that was converted from it
"""

from __future__ import annotations

import hashlib
import json
import re
from functools import cached_property
from typing import Any, Literal

from rigsync.bags.images.image import Fallback
from rigsync.bags.sidecar import digest
from rigsync.datasets.privacy import Privacy
from rigsync.fleet.store.objects import MissingObjectError
from rigsync.fleet.store.store import Store, Stored
from rigsync.fleet.store.stored_bag import StoredBag
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.model import Id, Model, suggest
from rigsync.spec.options import Options, Selection
from rigsync.spec.splits import Splits
from rigsync.spec.vocabulary import UNKNOWN

_NUMBER = r"(0|[1-9][0-9]{0,8})"
_NAME = re.compile(rf"((?:[a-z][a-z0-9_-]{{0,47}}-)?){_NUMBER}\.{_NUMBER}\.{_NUMBER}")


class Pinned(Model):
    """One episode. `files` and `entries` pin it, and the other fields say what those hold.

    `files` are the SHA-256 of its bag, and `entries` the digests of its sidecar, in order.
    """

    episode_id: Id
    split: Id
    files: dict[str, str]
    entries: tuple[str, ...]
    origin: dict[str, str]  # by field of the record, such as site_id; and its reviewer
    labels: dict[str, Any]
    duration_s: float
    verdict: dict[str, str]
    calibration: dict[str, dict[str, Any]]  # by stream


class PinnedBag(StoredBag):
    """The stored episode, without what its sidecar has gained since the release."""

    def __init__(self, store: Store, pinned: Pinned) -> None:
        super().__init__(store, pinned.episode_id)
        self._pinned = pinned

    @cached_property
    def stored(self) -> Stored:
        """Return the episode with only the sidecar entries that the release pinned.

        Raise a `DataError` if its files have changed or an entry is gone.
        """
        now, pinned = self.store.episode(self.id), self._pinned
        entries = {digest(entry): entry for entry in now.entries}
        if now.checksums != pinned.files or not entries.keys() >= set(pinned.entries):
            cause = f"{self.id} in {self.store.name} is no longer as it was released"
            raise DataError(cause, f"Restore episodes/{self.id} from a backup.")
        return Stored(now.marker, [entries[name] for name in pinned.entries], now.names)


class Conversion(Model):
    """All that decides an episode's files, but for the format."""

    changes: tuple[str, ...] = ()
    wordings: dict[str, str] = {}
    codec: str = "h264"
    sync_columns: bool = True
    drop: tuple[str, ...] = ()


class LeftOut(Model):
    episode_id: str
    reason: str
    detail: str


class Release(Model):
    """`salt` makes the pseudonyms in its datasets. It never leaves the store."""

    name: str
    made: str
    software_version: str
    program_version: int | None = None
    salt: str
    selection: Selection
    splits: Splits
    conversion: Conversion
    episodes: tuple[Pinned, ...]
    left_out: tuple[LeftOut, ...] = ()

    @property
    def by_split(self) -> dict[str, list[Pinned]]:
        """Group its episodes by the name of their split."""
        groups: dict[str, list[Pinned]] = {}
        for episode in self.episodes:
            groups.setdefault(episode.split, []).append(episode)
        return groups

    @property
    def privacy(self) -> Privacy:
        """Return the rules that hide identities in this release's datasets.

        They give pseudonyms from the release's salt, and remove the fields that it drops and every
        value that its episodes have in them.
        """
        fields = self.conversion.drop
        values = {episode.origin[field] for episode in self.episodes for field in fields} - {
            UNKNOWN,
            "",
        }
        return Privacy(fields, tuple(sorted(values)), self.salt)

    def settings(self, format: str, fallback: Fallback | None = None) -> Options:
        """Return the options with which this release is converted to a format.

        `fallback` decodes images of unusual encodings. The fields to drop are not among the
        options: `privacy` has them.
        """
        how = self.conversion
        return Options(
            format=format,
            changes=how.changes,
            wordings=how.wordings,
            fallback=fallback,
            selection=self.selection,
            codec=how.codec,
            sync_columns=how.sync_columns,
            release=self.name,
        )


class _File(Model):
    version: Literal[1] = 1
    sha256: str
    release: dict[str, Any]


def parse_name(name: str) -> tuple[str, tuple[int, ...]]:
    """Split a release's name into its series and its three numbers.

    The series keeps its hyphen, and may be empty: "cups-1.2.0" gives ("cups-", (1, 2, 0)). Raise a
    `UsageError` if it is no valid name.
    """
    if not (match := _NAME.fullmatch(name)):
        remedy = "Write MAJOR.MINOR.PATCH, such as 1.0.0; or with a series, such as cups-1.0.0."
        raise UsageError(f"'{name}' is no name for a release", remedy)
    return match[1], tuple(map(int, match.groups()[1:]))


def release_names(store: Store) -> list[str]:
    """List the names of a store's releases, sorted by series and then by version.

    Raise a `UsageError` if this is no rigsync store.
    """
    store.require_header()
    names = filter(_NAME.fullmatch, store.names("releases"))
    return sorted((name for name in names if store.exists(_key(name))), key=parse_name)


def refuse_taken(store: Store, name: str) -> None:
    """Raise a `UsageError` if the store already has a release of this name."""
    if store.exists(_key(name)):
        raise _taken(store, name)


def save_release(store: Store, release: Release) -> None:
    """Store a release with its checksum and read it back. Refuse a name that is taken."""
    content = release.model_dump(mode="json")
    text = _File(sha256=_sha256(content), release=content).model_dump_json(indent=1)
    if not store.put(_key(release.name), text.encode()):
        raise _taken(store, release.name)
    load_release(store, release.name)


def load_release(store: Store, name: str) -> Release:
    """Read the named release from a store, and verify its checksum.

    Raise a `UsageError` if the name is invalid or unknown, and a `DataError` if the release has
    been changed since it was made or cannot be parsed.
    """
    parse_name(name)
    try:
        file = _File.model_validate(json.loads(store.read(_key(name))))
        if file.sha256 == _sha256(file.release) and file.release["name"] == name:
            return Release.model_validate(file.release)
    except MissingObjectError:
        remedy = suggest(name, release_names(store), cutoff=1)
        raise UsageError(f"{store.name} has no release {name}", remedy) from None
    except (ValueError, KeyError):
        pass
    remedy = "If a newer rigsync wrote it, upgrade; otherwise restore it from a backup."
    raise DataError(f"{store.name}/{_key(name)} was changed, or cannot be read", remedy)


def _taken(store: Store, name: str) -> UsageError:
    """Make the error for a release name that the store already has."""
    return UsageError(
        f"{store.name} has a release {name}, which never changes", "Raise the version."
    )


def _sha256(content: dict[str, Any]) -> str:
    """Return the SHA-256 of a value as JSON with sorted keys."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _key(name: str) -> str:
    """Return where in a store the release of this name lies."""
    return f"releases/{name}/release.json"
