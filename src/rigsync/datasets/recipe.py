"""What a dataset was told, so that a later conversion need not be told again.

The dataset holds it without names of people, hosts or folders. The whole of it stays with the user
who converted, under a token.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from rigsync.bags.bag import Bag
from rigsync.bags.pictures.picture import Fallback
from rigsync.bags.sidecar import digest
from rigsync.datasets.privacy import Privacy, public_changes, public_rig
from rigsync.episodes.recording import own_rig_file
from rigsync.episodes.takes import Bounds, ReadOptions, plain_wording
from rigsync.quality.gate import Selection
from rigsync.spec.errors import UsageError
from rigsync.spec.home import own_key, seal, unseal
from rigsync.spec.labels import LabelRow
from rigsync.spec.model import Model
from rigsync.spec.rig_file import RigFile
from rigsync.spec.secrets import yaml_without_secrets
from rigsync.spec.vocabulary import UNKNOWN
from rigsync.spec.yaml_file import as_typed

_SEALED = "private:"
_PRIVATE_FILTER = re.compile(
    r"\s*(operator|kit|reviewer|session|notes|cl|verdict_why|streams)", re.I
)
_FLAGS = {"rig": "--rig", "changes": "--set", "task": "--task", "wordings": "--reword"}
_FLAGS |= {"labels": "--labels", "times": "--cut", "marker_topic": "--cut", "draft": "rig.yaml"}


class BagRecipe(Model):
    """The options under which one bag is read. `like` stands for the rig file that the bag holds.

    With `is_inferred`, it was worked out from the provenance of a dataset that had no recipe.
    """

    like: str = ""
    rig: tuple[str, str] | None = None  # its text and its origin
    draft: str = ""  # a digest of the drafted one, which lies in the dataset to be edited
    changes: tuple[str, ...] = ()
    task: str | None = None
    wordings: dict[str, str] = {}
    labels: tuple[LabelRow, ...] = ()
    times: tuple[Bounds, ...] = ()
    marker_topic: str | None = None
    is_inferred: bool = False

    @classmethod
    def inferred(cls, provenance: dict[str, Any]) -> BagRecipe:
        record, was = provenance["record"], provenance.get("reworded_from")
        labels = {key: record[key] for key in ("outcome", "operator_id", "recorded_on")}
        return cls(
            rig=(provenance["rig_file"], "The dataset's rig file"),
            changes=provenance["rig_changes"],
            task=was or record["instruction"],
            wordings={plain_wording(was): record["instruction"]} if was else {},
            labels=(LabelRow("", "", None, None, None, labels),),
            # Only the start of a cut was kept.
            marker_topic=UNKNOWN if re.search(r"-\d+ms$", record["episode_id"]) else None,
            is_inferred=True,
        )

    def of_bag(self, bag: Bag) -> BagRecipe:
        """Without what was inferred, but is only what the bag itself says or once said."""
        if not self.is_inferred:
            return self
        assert self.rig
        said = [bag.recorded.model_dump(mode="json")] if bag.recorded else []
        said += [entry["changes"] for entry in bag.entries if entry["kind"] == "record"]

        def is_new(key: str, value: object) -> bool:
            return value not in (None, UNKNOWN, *(each.get(key) for each in said))

        texts = (self.rig[0], bag.rig_text) if bag.rig_text else ()
        is_own = len({public_rig(own_rig_file(text).rig) for text in texts}) == 1
        labels = {key: value for key, value in self.labels[0].changes.items() if is_new(key, value)}
        return self._with(
            rig=None if is_own else self.rig,
            task=self.task if is_new("instruction", self.task) else None,
            labels=(replace(self.labels[0], changes=labels),) if labels else (),
            is_inferred=False,
        )

    def told(self, options: ReadOptions, path: Path | None) -> BagRecipe:
        """With what a call says anew of the bag at `path`. `--set` and `--reword` add up."""
        changes = {each.partition("=")[0].strip(): each for each in self.changes}
        for each in options.changes:  # A later one may lie inside an earlier one, so order counts.
            changes.pop(key := each.partition("=")[0].strip(), None)
            changes[key] = each
        rig, rows = options.rig_file, options.labels.get(path, ()) if path else ()
        origin = rig and str((rig.folder / Path(rig.origin).name).absolute())
        rows = [replace(row, where="", bag="", rig=row.rig and row.rig.absolute()) for row in rows]
        has_cut = options.times or options.marker_topic
        is_recut = has_cut or any(row.start_s or row.end_s for row in rows)
        return self._with(
            rig=(yaml_without_secrets(rig.text), origin) if rig else self.rig,
            changes=tuple(changes.values()),
            task=options.task or self.task,
            wordings={**self.wordings, **options.wordings},
            labels=tuple(rows) or self.labels,
            times=options.times if is_recut else self.times,
            marker_topic=options.marker_topic if is_recut else self.marker_topic,
        )

    def options(self, bag: Bag, fallback: Fallback | None) -> ReadOptions:
        if self.marker_topic == UNKNOWN:
            cause = "An earlier rigsync cut it into episodes, and did not note where"
            raise UsageError(cause, "Give its --cut or --labels once more.")
        rig_file = RigFile(*self.rig, is_stored=True) if self.rig else None
        labels = {bag.path: list(self.labels)}
        told = self.changes, self.task, self.wordings, labels, self.times, self.marker_topic
        return ReadOptions(rig_file, *told, fallback)

    def passed_on(self, bag: Bag) -> BagRecipe:
        """What holds for a new bag too. Times, labels and another rig's calibration do not."""
        if self.like == likeness(bag):
            return self._with(labels=(), times=(), task=None if bag.record else self.task)
        changes = tuple(each for each in self.changes if "latency_ms" not in each)
        return BagRecipe(changes=changes, wordings=self.wordings)

    def flags_unlike(self, other: BagRecipe) -> list[str]:
        return sorted({flag for k, flag in _FLAGS.items() if getattr(self, k) != getattr(other, k)})

    def public(self) -> BagRecipe:
        rows, privacy = [], Privacy((), (), own_key())
        for row in self.labels:
            operator = {k: privacy.hidden(v) for k, v in row.changes.items() if k == "operator_id"}
            rig = row.rig and Path(row.rig.name)
            rows.append(replace(row, rig=rig, changes=row.changes | operator))
        rig_text = self.rig and public_rig(own_rig_file(self.rig[0]).rig)
        return self._with(
            rig=rig_text and (rig_text, "The dataset's rig file"),
            changes=public_changes(self.changes),
            labels=tuple(rows),
        )

    def _with(self, **changes: Any) -> BagRecipe:
        """Through JSON, so that it equals its stored self."""
        text = self.model_copy(update=changes).model_dump_json()
        return BagRecipe.model_validate_json(text)


def likeness(bag: Bag) -> str:
    return digest(yaml_without_secrets(bag.rig_text)) if bag.rig_text else ""


class Recipe(Model):
    """`sources` gives a token of `readings` for each bag that was told anything, the latest last.

    It lists the bags that were left out too: their labels may be the reason.
    """

    selection: Selection = Selection()
    codec: str = "h264"
    sync_columns: bool = True
    identities: bool = False
    readings: dict[str, BagRecipe] = {}
    sources: dict[str, str] = {}

    @classmethod
    def inferred(cls, provenances: Iterable[tuple[str, dict[str, Any]]]) -> Recipe:
        """That of a dataset which has none, from each episode's source and provenance."""
        recipe = cls()
        for source, told in provenances:
            if "rig_file" in told:
                record, written = told["record"], told["settings"]
                taken = Selection(outcomes=(record["outcome"],), tags=record["tags"])
                recipe = recipe.told(taken, written.get("codec"), written.get("sync_columns"))
                recipe.sources[source] = token = digest(told["rig_file"], source)
                recipe.readings[token] = BagRecipe.inferred(told)
        return recipe

    def told(
        self,
        selection: Selection,
        codec: str | None = None,
        sync_columns: bool | None = None,
        identities: bool | None = None,
    ) -> Recipe:
        """A selection only widens, so that a flag that is forgotten removes nothing."""
        old = self.selection
        merged = Selection(
            where=selection.where or old.where,
            outcomes=tuple(sorted({*old.outcomes, *selection.outcomes})),
            tags=tuple(sorted({*old.tags, *selection.tags})),
            allow=old.allowing(*selection.allow).allow,
        )
        given = {"codec": codec, "sync_columns": sync_columns, "identities": identities}
        given = {key: value for key, value in given.items() if value is not None}
        return self.model_copy(update={"selection": merged, **given})

    def note(self, source: str, reading: BagRecipe) -> None:
        self.sources.pop(source, None)
        if reading.flags_unlike(BagRecipe()):
            self.sources[source] = token = seal(reading.model_dump_json(exclude_defaults=True))
            self.readings[token] = reading

    def latest(self) -> list[BagRecipe]:
        """One of each likeness, the latest first."""
        found: dict[str, BagRecipe] = {}
        for reading in map(self.readings.__getitem__, reversed(self.sources.values())):
            if reading.is_inferred:
                reading = BagRecipe(like="?", changes=reading.changes, wordings=reading.wordings)
            found.setdefault(reading.like, reading)
        return list(found.values())

    def stored(self) -> dict[str, Any]:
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
        """With what is private, if this user has it."""
        recipe = cls.model_validate(content)
        for token in recipe.readings:
            if text := unseal(token):
                recipe.readings[token] = BagRecipe.model_validate_json(text)
        where = tuple(unseal(each.removeprefix(_SEALED)) or each for each in recipe.selection.where)
        selection = recipe.selection.model_copy(update={"where": where})
        return recipe.model_copy(update={"selection": selection})

    @property
    def flags(self) -> list[str]:
        """As a user would type it, in short."""
        chosen, usual = self.selection, Selection()
        flags = [f"--where {each}" for each in chosen.where]
        flags += [f"--outcome {each}" for each in chosen.outcomes if each not in usual.outcomes]
        flags += [*(f"--tag {tag}" for tag in chosen.tags), *(f"--allow {b}" for b in chosen.allow)]
        flags += [f"--codec {self.codec}"] * (self.codec != Recipe().codec)
        flags += ["--no-sync-columns"] * (not self.sync_columns)
        flags += ["--identities"] * self.identities
        for reading in self.latest()[:1]:
            flags += map(as_typed, reading.changes)
            flags += [f"--task '{reading.task}'"] if reading.task else []
            flags += sorted({*reading.flags_unlike(BagRecipe())} - {"--set", "--task", "rig.yaml"})
        return flags
