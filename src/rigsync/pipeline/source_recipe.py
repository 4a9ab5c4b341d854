"""The options by which one source was read, and which of them a new source inherits."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from rigsync.bags.bag import Bag
from rigsync.bags.sidecar import digest
from rigsync.datasets.privacy import public_changes, public_rig
from rigsync.episodes.executors import titled
from rigsync.episodes.recording import own_rig_file
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.home import anonymous, own_key
from rigsync.spec.options import Options
from rigsync.spec.secrets import yaml_without_secrets
from rigsync.spec.vocabulary import UNKNOWN, Faces

# The options that are remembered for each source, and how a user gives each.
READING_FLAGS = {
    "rig": "--rig",
    "changes": "--set",
    "task": "--task",
    "wordings": "--reword",
    "labels": "--labels",
    "times": "--cut",
    "marker_topic": "--cut",
}


class Identity(NamedTuple):
    """What a recipe knows a recording by.

    `like` is a digest of the rig file that it holds, and `own_task` one of the task that it names.
    """

    id: str = ""
    like: str = ""
    has_record: bool = False
    own_task: str = ""


@titled("Identifying")
def identify(handle: Bag) -> Identity:
    """Open a recording, and return its id, a digest of its rig file, and whether it has a record.

    A dataset looks up the options that it remembers by these. A recording that cannot be read gets
    an empty identity here, and is reported by its own job.
    """
    with contextlib.suppress(DataError, UsageError, OSError), handle.opened() as bag:
        return Identity(bag.id, likeness(bag), bag.record is not None, _own_task(bag))
    return Identity()


def likeness(bag: Bag) -> str:
    """Digest the rig file that a recording holds. A foreign bag gives the empty text."""
    return digest(yaml_without_secrets(bag.rig_text)) if bag.rig_text else ""


def _own_task(bag: Bag) -> str:
    """Digest the task that a dataset, or a video's name, gives a recording. With none, give ''."""
    task = getattr(bag, "task", "")
    return digest(task) if task else ""


class SourceRecipe(Options):
    """The options under which one source was read, with the rig file that it was read by."""

    like: str = ""
    own_task: str = ""  # a digest of the source's own task, in place of which `task` was given
    draft: str = ""  # a digest of the draft, which lies in the dataset to be edited
    is_inferred: bool = False  # from the provenance of a dataset that had no recipe

    @classmethod
    def of(cls, options: Options, bag: Bag) -> SourceRecipe:
        """Describe how a bag is read under these options, for storing with a dataset.

        Only the rig file, its changes, the task, rewordings, labels and cuts are kept, with digests
        of the bag's own rig file and of its draft.
        """
        draft = digest(bag.draft) if bag.draft and not options.rig else ""
        reading = {key: getattr(options, key) for key in READING_FLAGS}
        own_task = _own_task(bag) if options.task else ""
        return cls().as_stored(**reading, like=likeness(bag), own_task=own_task, draft=draft)

    def with_options(self, options: Options) -> SourceRecipe:
        """Return a copy of these remembered options, with those of a new call laid over them.

        `--set` and `--reword` add up, key by key. The others replace the old value if they are
        given, and any new cut replaces both the times and the marker topic.
        """
        changes = {change.partition("=")[0].strip(): change for change in self.changes}
        for change in options.changes:  # One may lie inside an earlier one, so order counts.
            key = change.partition("=")[0].strip()
            changes.pop(key, None)
            changes[key] = change
        rig = self.rig
        if options.rig:
            rig = yaml_without_secrets(options.rig[0]), str(Path(options.rig[1]).absolute())
        rows = [
            replace(row, where="", bag="", rig=row.rig and row.rig.absolute())
            for row in options.labels
        ]
        is_recut = options.times or options.marker_topic or any(r.start_s or r.end_s for r in rows)
        return self.as_stored(
            rig=rig,
            changes=tuple(changes.values()),
            task=options.task or self.task,
            wordings={**self.wordings, **options.wordings},
            labels=tuple(rows) or self.labels,
            times=options.times if is_recut else self.times,
            marker_topic=options.marker_topic if is_recut else self.marker_topic,
        )

    def passed_on(self, identity: Identity) -> SourceRecipe:
        """Return those of one source's options that also hold for a new source with this identity.

        Times, labels, the task and `--keep-faces` never do. If the two hold the same rig file or
        none, all else does. Otherwise only the rewordings do, and the `--set` changes that give no
        latency.
        """
        changes = tuple(change for change in self.changes if not _may_show_faces(change))
        if self.like == identity.like:
            return self.as_stored(changes=changes, labels=(), times=(), task=None)
        changes = tuple(change for change in changes if "latency_ms" not in change)
        return SourceRecipe(changes=changes, wordings=self.wordings)

    def flags_unlike(self, other: SourceRecipe) -> list[str]:
        """List the options, such as `--set`, in which two ways of reading a source differ.

        Another drafted rig file is listed as `rig.yaml`.
        """
        flags = READING_FLAGS | {"draft": "rig.yaml"}
        return sorted(
            {flag for key, flag in flags.items() if getattr(self, key) != getattr(other, key)}
        )

    def public(self) -> SourceRecipe:
        """Return a copy of these options that is safe to share in a dataset.

        Operators get pseudonyms, paths lose their folders, and the rig file and its changes lose
        whatever names a host or a device.
        """
        rows = []
        for row in self.labels:
            changes = dict(row.changes)
            if changes.get("operator_id", UNKNOWN) != UNKNOWN:
                changes["operator_id"] = anonymous(changes["operator_id"], own_key())
            rows.append(replace(row, rig=row.rig and Path(row.rig.name), changes=changes))
        rig_text = self.rig and public_rig(own_rig_file(self.rig[0]).rig)
        return self.as_stored(
            rig=rig_text and (rig_text, "The dataset's rig file"),
            changes=public_changes(self.changes),
            labels=tuple(rows),
        )

    def as_stored(self, **changes: Any) -> SourceRecipe:
        """Return it with these changes, passed through JSON so that it equals its stored self."""
        return SourceRecipe.model_validate_json(self.model_copy(update=changes).model_dump_json())


def _may_show_faces(change: str) -> bool:
    """Tell whether a `--set` change gives `faces` any other value than `blur`."""
    key, _, value = change.partition("=")
    return key.strip() == "faces" and value.strip(" '\"") != Faces.BLUR
