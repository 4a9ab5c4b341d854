"""The options that a dataset was made with, so that a later conversion need not repeat them.

The dataset holds them without names of people, hosts or folders. The whole of them stays with the
user who converted, under a token.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from rigsync.datasets.manifest import MANIFEST, Manifest, damaged, load_index
from rigsync.pipeline.source_recipe import READING_FLAGS, Identity, SourceRecipe
from rigsync.spec.home import seal, unseal
from rigsync.spec.model import Model
from rigsync.spec.options import Options, Selection
from rigsync.spec.refusal import ExclusionReason
from rigsync.spec.splits import Split
from rigsync.spec.template import Template
from rigsync.spec.yaml_file import BLUR_FACES, KEEP_FACES, as_typed

_SEALED = "private:"
_PRIVATE_FILTER = re.compile(
    r"\s*(operator|kit|reviewer|session|notes|cl|verdict_why|streams|name|folder|refusal)", re.I
)
# These reasons protect people, so `--allow` lifts them only for the sources that it is given with.
_PERSONAL_REASONS = {
    ExclusionReason.RIGHTS,
    ExclusionReason.PILOT,
    ExclusionReason.CONSENT,
    ExclusionReason.DEVIATION,
    ExclusionReason.CORRECTED,
    ExclusionReason.NO_PROGRAM,
    ExclusionReason.NO_SIDECAR,
}


class Waiver(Model):
    """The protections of people that a user has lifted for one source. No other inherits them."""

    allow: tuple[ExclusionReason, ...] = ()
    identities: bool = False

    def with_options(self, options: Options) -> Waiver:
        """Return it with a call's `--allow` added, and its `--identities` or `--no-identities`."""
        allow = {*self.allow, *_PERSONAL_REASONS.intersection(options.selection.allow)}
        identities = self.identities if options.identities is None else options.identities
        return Waiver(allow=tuple(sorted(allow)), identities=identities)


class Sighting(Model):
    """What tells a dataset's episode from another with its motion. See `twins.py`."""

    motion: str
    appearance: dict[str, str]
    dataset: str = ""  # a digest of the way to the dataset that it is from


class Recipe(Model):
    """A dataset's options. `sources` gives each source's token in `readings`, the latest last.

    It lists the sources that were left out too, since their labels may be the reason.
    """

    selection: Selection = Selection()
    codec: str = "h264"
    sync_columns: bool = True
    template: Template | None = None
    split: Split | None = None
    readings: dict[str, SourceRecipe] = {}
    sources: dict[str, str] = {}
    waivers: dict[str, Waiver] = {}  # by source
    sightings: dict[str, Sighting] = {}  # by source

    @classmethod
    def shared_by(cls, recipes: Sequence[Recipe]) -> Recipe:
        """Join the options that several splits remember into one recipe, which names no split.

        It knows the sources of them all. The settings are the first one's, which also wins where
        they share a source. With no recipe, it holds the defaults.
        """
        readings: dict[str, SourceRecipe] = {}
        sources: dict[str, str] = {}
        waivers: dict[str, Waiver] = {}
        sightings: dict[str, Sighting] = {}
        for recipe in reversed(recipes):
            sightings |= recipe.sightings
            waivers |= recipe.waivers
            readings |= recipe.readings
            sources = {name: token for name, token in sources.items() if name not in recipe.sources}
            sources |= recipe.sources
        joined = {
            "readings": readings,
            "sources": sources,
            "waivers": waivers,
            "sightings": sightings,
            "split": None,
        }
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
        What belongs in a source's `Waiver` is not taken.
        """
        old = self
        if options.forget:
            old = Recipe(readings=self.readings, sources=self.sources, sightings=self.sightings)
        kept, new = old.selection, options.selection
        selection = Selection(
            where=new.where or kept.where,
            outcomes=tuple(sorted({*kept.outcomes, *new.outcomes})),
            tags=tuple(sorted({*kept.tags, *new.tags})),
            allow=tuple(sorted({*kept.allow, *new.allow} - _PERSONAL_REASONS)),
        )
        given = options.model_dump(include={"codec", "sync_columns"}, exclude_none=True)
        # No option may move an episode between splits, since a policy may have trained on it.
        given |= {
            "template": options.template or old.template,
            "split": self.split or options.split,
        }
        return old.model_copy(update={"selection": selection, **given})

    def options_for(self, identity: Identity, options: Options) -> Options:
        """Return a call's options for one source, completed by those that the dataset remembers.

        A known source gets those that it was last read with. A new one inherits from the latest
        source that holds the same rig file, or else from the latest of all, as `passed_on` says.
        Its task is that of `_task_for`, and its faces are blurred if those of any source were asked
        to be. With `options.forget`, nothing is taken over.
        """
        if options.forget:
            before = SourceRecipe()
        elif identity.id in self.sources:
            before = self.readings[self.sources[identity.id]]
        else:
            latest = sorted(self.latest(), key=lambda reading: reading.like != identity.like)
            before = latest[0].passed_on(identity) if latest else SourceRecipe()
            before = before.as_stored(task=self._task_for(identity))
            blurred = any(BLUR_FACES in reading.changes for reading in self.readings.values())
            if blurred and BLUR_FACES not in before.changes:
                before = before.as_stored(changes=(*before.changes, BLUR_FACES))
        now = before.with_options(options)
        return options.changed(**{key: getattr(now, key) for key in READING_FLAGS})

    def _task_for(self, identity: Identity) -> str | None:
        """Return the `--task` that a new source inherits, or None if that would be a guess.

        It must be the only one that was given for sources with the same rig file and the same task
        of their own, if any. A bag that rigsync recorded inherits none.
        """
        readings = (self.readings[token] for token in set(self.sources.values()))
        tasks = {
            reading.task
            for reading in readings
            if reading.task
            and not reading.is_inferred
            and (reading.like, reading.own_task) == (identity.like, identity.own_task)
        }
        return tasks.pop() if len(tasks) == 1 and not identity.has_record else None

    def keep_only(self, held: Collection[str]) -> None:
        """Forget the waivers and sightings of all sources but these, which the dataset holds."""
        for source in self.waivers.keys() - set(held):
            del self.waivers[source]
        for source in self.sightings.keys() - set(held):
            del self.sightings[source]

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
    def of_stored(cls, content: dict[str, Any], held: Collection[str]) -> Recipe:
        """Read the options that a manifest remembers, with any private parts that this user has.

        Any other user gets the public forms, and a token in place of a private filter. Earlier
        releases kept one waiver for the whole dataset, which goes to the `held` sources.
        """
        recipe = cls.model_validate({key: content[key] for key in content if key != "identities"})
        former = Options(selection=recipe.selection, identities=content.get("identities"))
        if (waiver := Waiver().with_options(former)) != Waiver():
            recipe = recipe.with_options(Options())
            recipe.waivers.update(dict.fromkeys(held, waiver))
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
        for reading in self.latest()[:1]:
            flags += [as_typed(change) for change in reading.changes if change != KEEP_FACES]
            flags += [f"--task '{reading.task}'"] if reading.task else []
            flags += sorted(
                {*reading.flags_unlike(SourceRecipe())} - {"--set", "--task", "rig.yaml"}
            )
        waived = {f"--allow {reason}" for own in self.waivers.values() for reason in own.allow}
        if any(waiver.identities for waiver in self.waivers.values()):
            waived.add("--identities")
        if any(KEEP_FACES in reading.changes for reading in self.readings.values()):
            waived.add(as_typed(KEEP_FACES))
        if waived:
            flags.append(f"(only for the sources that had it: {' '.join(sorted(waived))})")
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
        held = [entry.source for entry in manifest.episodes]
        return manifest, Recipe.of_stored(manifest.recipe or {}, held)
    except (ValueError, KeyError) as error:
        raise damaged(out / MANIFEST) from error
