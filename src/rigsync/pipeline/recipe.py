"""The options that a dataset was made with, so that a later conversion need not repeat them.

The dataset holds them without names of people, hosts or folders. The whole of them stays with the
user who converted, under a token.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from rigsync.bags.bag import Bag
from rigsync.bags.sidecar import digest
from rigsync.datasets.manifest import MANIFEST, Manifest, damaged, load_index
from rigsync.datasets.privacy import public_changes, public_rig
from rigsync.episodes.executors import titled
from rigsync.episodes.recording import own_rig_file
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.home import anonymous, own_key, seal, unseal
from rigsync.spec.model import Model
from rigsync.spec.options import Options, Selection
from rigsync.spec.secrets import yaml_without_secrets
from rigsync.spec.splits import Split
from rigsync.spec.template import Template
from rigsync.spec.vocabulary import UNKNOWN
from rigsync.spec.yaml_file import as_typed

_SEALED = "private:"
_PRIVATE_FILTER = re.compile(
    r"\s*(operator|kit|reviewer|session|notes|cl|verdict_why|streams|name|folder|refusal)", re.I
)
# The options that are remembered for each source, and how a user gives each.
_READING_FLAGS = {
    "rig": "--rig",
    "changes": "--set",
    "task": "--task",
    "wordings": "--reword",
    "labels": "--labels",
    "times": "--cut",
    "marker_topic": "--cut",
}


class Identity(NamedTuple):
    """What a recipe knows a recording by. `like` is a digest of the rig file that it holds."""

    id: str = ""
    like: str = ""
    has_record: bool = False


@titled("Identifying")
def identify(handle: Bag) -> Identity:
    """Open a recording, and return its id, a digest of its rig file, and whether it has a record.

    A dataset looks up the options that it remembers by these. A recording that cannot be read gets
    an empty identity here, and is reported by its own job.
    """
    with contextlib.suppress(DataError, UsageError, OSError), handle.opened() as bag:
        return Identity(bag.id, likeness(bag), bag.record is not None)
    return Identity()


def likeness(bag: Bag) -> str:
    """Digest the rig file that a recording holds. A foreign bag gives the empty text."""
    return digest(yaml_without_secrets(bag.rig_text)) if bag.rig_text else ""


class SourceRecipe(Options):
    """The options under which one source was read, with the rig file that it was read by."""

    like: str = ""
    draft: str = ""  # a digest of the draft, which lies in the dataset to be edited
    is_inferred: bool = False  # from the provenance of a dataset that had no recipe

    @classmethod
    def of(cls, options: Options, bag: Bag) -> SourceRecipe:
        """Describe how a bag is read under these options, for storing with a dataset.

        Only the rig file, its changes, the task, rewordings, labels and cuts are kept, with digests
        of the bag's own rig file and of its draft.
        """
        draft = digest(bag.draft) if bag.draft and not options.rig else ""
        reading = {key: getattr(options, key) for key in _READING_FLAGS}
        return cls().as_stored(**reading, like=likeness(bag), draft=draft)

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

        Times and labels never do. If the two hold the same rig file or none, all else does, though
        the task only for a source that has no record. Otherwise only the rewordings do, and the
        `--set` changes that give no latency.
        """
        if self.like == identity.like:
            return self.as_stored(
                labels=(), times=(), task=None if identity.has_record else self.task
            )
        changes = tuple(change for change in self.changes if "latency_ms" not in change)
        return SourceRecipe(changes=changes, wordings=self.wordings)

    def flags_unlike(self, other: SourceRecipe) -> list[str]:
        """List the options, such as `--set`, in which two ways of reading a source differ.

        Another drafted rig file is listed as `rig.yaml`.
        """
        flags = _READING_FLAGS | {"draft": "rig.yaml"}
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


class Recipe(Model):
    """A dataset's options. `sources` gives each source's token in `readings`, the latest last.

    It lists the sources that were left out too, since their labels may be the reason.
    """

    selection: Selection = Selection()
    codec: str = "h264"
    sync_columns: bool = True
    identities: bool = False
    template: Template | None = None
    split: Split | None = None
    readings: dict[str, SourceRecipe] = {}
    sources: dict[str, str] = {}

    @classmethod
    def shared_by(cls, recipes: Sequence[Recipe]) -> Recipe:
        """Join the options that several splits remember into one recipe, which names no split.

        It knows the sources of them all. The settings are the first one's, which also wins where
        they share a source. With no recipe, it holds the defaults.
        """
        readings: dict[str, SourceRecipe] = {}
        sources: dict[str, str] = {}
        for recipe in reversed(recipes):
            readings |= recipe.readings
            sources = {name: token for name, token in sources.items() if name not in recipe.sources}
            sources |= recipe.sources
        joined = {"readings": readings, "sources": sources, "split": None}
        return recipes[0].model_copy(update=joined) if recipes else cls()

    @property
    def has_rig_for_foreign_bags(self) -> bool:
        """Tell whether the dataset remembers a `--rig` given for bags that hold no rig file."""
        return any(reading.rig and not reading.like for reading in self.readings.values())

    def with_options(self, options: Options) -> Recipe:
        """Return a copy of the dataset's remembered settings, with a call's options added.

        Outcomes, tags and allowed reasons only widen, so a forgotten flag removes nothing. A new
        filter, codec or other setting replaces the old one. With `options.forget`, all start from
        their defaults. A split that is set never changes, nor do the options of each source.
        """
        old = Recipe(readings=self.readings, sources=self.sources) if options.forget else self
        kept, new = old.selection, options.selection
        selection = Selection(
            where=new.where or kept.where,
            outcomes=tuple(sorted({*kept.outcomes, *new.outcomes})),
            tags=tuple(sorted({*kept.tags, *new.tags})),
            allow=kept.allowing(*new.allow).allow,
        )
        given = options.model_dump(
            include={"codec", "sync_columns", "identities"}, exclude_none=True
        )
        # No option may move an episode between splits, since a policy may have trained on it.
        given |= {
            "template": options.template or old.template,
            "split": self.split or options.split,
        }
        return old.model_copy(update={"selection": selection, **given})

    def options_for(self, identity: Identity, options: Options) -> Options:
        """Return a call's options for one source, completed by those that the dataset remembers.

        A known source gets those that it was last read with. A new one inherits from the latest
        source that holds the same rig file, or else from the latest of all, but never its times or
        labels. With `options.forget`, nothing is taken over.
        """
        if options.forget:
            before = SourceRecipe()
        elif identity.id in self.sources:
            before = self.readings[self.sources[identity.id]]
        else:
            latest = sorted(self.latest(), key=lambda reading: reading.like != identity.like)
            before = latest[0].passed_on(identity) if latest else SourceRecipe()
        now = before.with_options(options)
        return options.changed(**{key: getattr(now, key) for key in _READING_FLAGS})

    def note(self, source: str, reading: SourceRecipe) -> None:
        """Remember the options that a source was read with, as the latest, in place of older ones.

        If no option applied to it, the source is forgotten. Otherwise the options are also saved in
        full in this user's private folder, since the dataset holds them only without names.
        """
        self.sources.pop(source, None)
        if reading.flags_unlike(SourceRecipe()):
            self.sources[source] = token = seal(reading.model_dump_json(exclude_defaults=True))
            self.readings[token] = reading

    def latest(self) -> list[SourceRecipe]:
        """Return the options last used for each rig file that the sources hold, the latest first.

        Sources that hold none count as one group. Options that were inferred from an old dataset
        form a group of their own, and keep only their `--set` changes and rewordings.
        """
        recipes: dict[str, SourceRecipe] = {}
        for reading in map(self.readings.__getitem__, reversed(self.sources.values())):
            if reading.is_inferred:
                reading = SourceRecipe(like="?", changes=reading.changes, wordings=reading.wordings)
            recipes.setdefault(reading.like, reading)
        return list(recipes.values())

    def stored(self) -> dict[str, Any]:
        """Return the remembered options as JSON data for the manifest, without private names.

        A filter that may name someone is saved in this user's private folder, and replaced by a
        token. Defaults, and options that no source uses any more, are left out.
        """
        where = [_SEALED + seal(f) if _PRIVATE_FILTER.match(f) else f for f in self.selection.where]
        public = {
            "selection": self.selection.model_copy(update={"where": tuple(where)}),
            "readings": {
                t: self.readings[t].public() for t in dict.fromkeys(self.sources.values())
            },
        }
        return self.model_copy(update=public).model_dump(mode="json", exclude_defaults=True)

    @classmethod
    def of_stored(cls, content: dict[str, Any]) -> Recipe:
        """Read the options that a manifest remembers, with any private parts that this user has.

        Any other user gets the public forms, and a token in place of a private filter.
        """
        recipe = cls.model_validate(content)
        for token in recipe.readings:
            if text := unseal(token):
                recipe.readings[token] = SourceRecipe.model_validate_json(text)
        where = tuple(unseal(text.removeprefix(_SEALED)) or text for text in recipe.selection.where)
        selection = recipe.selection.model_copy(update={"where": where})
        return recipe.model_copy(update={"selection": selection})

    @property
    def flags(self) -> list[str]:
        """List the remembered options that are not defaults, in short, as a user would type them.

        Of the options for reading, only the latest source's are listed. Some, such as `--rig`, come
        without their value.
        """
        chosen, usual = self.selection, Selection()
        flags = [f"--where {text}" for text in chosen.where]
        flags += [f"--outcome {word}" for word in chosen.outcomes if word not in usual.outcomes]
        flags += [f"--tag {tag}" for tag in chosen.tags]
        flags += [f"--allow {reason}" for reason in chosen.allow]
        if self.codec != Recipe().codec:
            flags.append(f"--codec {self.codec}")
        if not self.sync_columns:
            flags.append("--no-sync-columns")
        if self.template:
            flags.append("--like")
        if self.identities:
            flags.append("--identities")
        for reading in self.latest()[:1]:
            flags += map(as_typed, reading.changes)
            flags += [f"--task '{reading.task}'"] if reading.task else []
            flags += sorted(
                {*reading.flags_unlike(SourceRecipe())} - {"--set", "--task", "rig.yaml"}
            )
        return flags


def recipe_in(out: Path) -> tuple[Manifest | None, Recipe]:
    """Return the manifest of the dataset in `out`, and the options that it remembers.

    If there is no dataset, return None and the default options. Raise a `DataError` if the manifest
    or the stored options are damaged.
    """
    if not (out / MANIFEST).is_file():
        return None, Recipe()
    manifest = load_index(out)
    try:
        return manifest, Recipe.of_stored(manifest.recipe or {})
    except (ValueError, KeyError) as error:
        raise damaged(out / MANIFEST) from error
