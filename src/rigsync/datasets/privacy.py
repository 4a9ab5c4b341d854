"""Datasets get shared, so they do not say who recorded an episode, or on which machines."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any

import yaml

from rigsync.datasets.episode import Episode
from rigsync.spec.home import anonymous, pseudonym
from rigsync.spec.rig import Rig
from rigsync.spec.vocabulary import UNKNOWN

REVIEWER = "reviewer"
FIELDS = ("operator_id", "site_id", "rig_id", "scene_id", "session_id", "kit_serial", REVIEWER)
_ALWAYS_HIDDEN = ("operator_id", "kit_serial")

# What stays of a record is listed, so that a field that is added later is private until it is.
_PUBLIC_RECORD = (
    *("version", "take", "instruction", "embodiment", "control_rate_hz", "action_space"),
    *("camera_layout", "software_version", "start_ns", "stop_ns", "recorded_on", "outcome"),
    *("reason", "discarded", "tags", "trim_s"),
)
_PUBLIC_STREAM = (
    *("kind", "units", "frame", "latency_ms", "stamp_source", "stamp_faults"),
    *("messages", "lost", "dropped", "calibration"),
)
_PUBLIC_CLOCK = ("source", "worst_state", "max_offset_ns", "steps")
# These keys of a rig file name hosts and devices. None has a part in reading a bag.
_PRIVATE_KEYS = {"hosts", "clock", "console", "kit_serial", "driver", "host", "camera_info"}


def public_rig(rig: Rig) -> str:
    """Return the YAML of a rig file that reads a bag as `rig` does, and names no host or device.

    Paths lose their folders. The ids of the rig and its site stay.
    """

    def public(keys: dict[str, Any]) -> dict[str, Any]:
        paths = {k: PurePath(keys[k]).name for k in ("program", "definitions") if keys.get(k)}
        return {key: value for key, value in keys.items() if key not in _PRIVATE_KEYS} | paths

    keys = public(rig.model_dump(mode="json", by_alias=True, exclude_unset=True))
    streams = {name: public(stream) for name, stream in keys["streams"].items()}
    keys |= {"rig": public(keys["rig"]), "streams": streams}
    return yaml.safe_dump(keys, sort_keys=False, default_flow_style=None, allow_unicode=True)


def public_changes(changes: tuple[str, ...]) -> tuple[str, ...]:
    """Return the `--set` changes that name no host or device."""
    return tuple(
        change for change in changes if not _PRIVATE_KEYS & set(re.findall(r"\w+", change))
    )


@dataclass(frozen=True)
class Privacy:
    """People, hosts and serials get pseudonyms, and `fields` are dropped altogether.

    `values` are all that those fields hold, in any episode of the dataset.
    """

    fields: tuple[str, ...]
    values: tuple[str, ...]
    salt: str

    def alias(self, episode_id: str) -> str:
        """Return an episode's public id: a pseudonym if any fields are dropped, and else its own.

        Its own holds its rig's name, and often its site's.
        """
        return pseudonym(episode_id, self.salt) if self.fields else episode_id

    def hidden(self, name: str) -> str:
        """Return the pseudonym of a person, a host or a serial. "unknown" stays as it is."""
        return name if name == UNKNOWN else anonymous(name, self.salt)

    def episode(self, episode: Episode, rig: Rig) -> Episode:
        """Return the episode with only the provenance that its dataset may show.

        People, hosts and serials get pseudonyms, and the rig file is replaced by a public form of
        `rig`. If any fields are dropped, the episode's id becomes a pseudonym too, and file names,
        notes and changes to the rig file go.
        """
        whole, record = episode.provenance, self._record(episode.provenance["record"])
        changes = list(public_changes(whole["rig_changes"]))
        shown: dict[str, Any] = whole | {
            "record": record,
            "rig_file": public_rig(rig),
            "rig_changes": changes,
        }
        if not self.fields:
            return replace(episode, provenance=shown)
        keys = yaml.safe_load(shown["rig_file"])
        keys |= {"rig": {"id": UNKNOWN, "robot": rig.rig.robot}, "program": None, "tasks": {}}
        checksums = {
            f"file-{n}": checksum for n, checksum in enumerate(whole["bag"]["sha256"].values())
        }
        shown |= {
            "bag": {"name": record["episode_id"], "sha256": checksums},
            "rig_file": yaml.safe_dump(self._scrubbed(keys), sort_keys=False),
            "rig_changes": [],
            "notes": [],
            "dropped": list(self.fields),
        }
        shown.pop("reworded_from", None)
        piece = episode.id.removeprefix(whole["record"]["episode_id"])
        return replace(episode, id=record["episode_id"] + piece, provenance=shown)

    def verdict(self, summary: dict[str, Any]) -> dict[str, Any]:
        """Return a verdict's summary with an empty `why`, and a pseudonym for a reviewer's name.

        If reviewers are among the dropped fields, the name is "unknown".
        """
        if summary["by"] == "person":
            summary = summary | {
                "name": UNKNOWN if REVIEWER in self.fields else self.hidden(summary["name"])
            }
        return summary | {"why": ""}

    def is_in(self, text: str) -> bool:
        """Tell whether a text has one of the dropped values as a word."""
        return bool(self.values and self._word.search(text))

    def _record(self, record: dict[str, Any]) -> dict[str, Any]:
        """Return the part of an episode's record that may be shared, with identities hidden."""
        kept = {key: record[key] for key in _PUBLIC_RECORD}
        kept["episode_id"] = self.alias(record["episode_id"])
        kept |= {"rollout": self._scrubbed(record["rollout"])} if record["rollout"] else {}
        names = [record[key].casefold() for key in _ALWAYS_HIDDEN if record[key] != UNKNOWN]
        for key in (*FIELDS[:-1], "task_id", "protocol_version"):
            value = UNKNOWN if key in self.fields else self._scrubbed(record[key])
            is_named = any(name in value.casefold() for name in names)  # as in "op-01-monday"
            kept[key] = self.hidden(value) if is_named else value
        kept["streams"] = {
            name: self._scrubbed({key: stream[key] for key in _PUBLIC_STREAM})
            | {"camera_info": self._lens(stream["camera_info"])}
            for name, stream in record["streams"].items()
        }
        kept["clocks"] = {
            self.hidden(host): {key: clock[key] for key in _PUBLIC_CLOCK}
            for host, clock in record["clocks"].items()
        }
        return kept

    def _lens(self, info: dict[str, Any] | None) -> Any:
        """Return a camera's calibration without its name, which is often its serial."""
        return info and self._scrubbed(info) | {"camera_name": self.hidden(info["camera_name"])}

    def _scrubbed(self, data: Any) -> Any:
        """Replace every text in nested data that holds a dropped identity by `unknown`."""
        if isinstance(data, dict):
            return {key: self._scrubbed(value) for key, value in data.items()}
        if isinstance(data, list):
            return list(map(self._scrubbed, data))
        is_dropped = isinstance(data, str) and self.is_in(data)
        return UNKNOWN if is_dropped else data

    @cached_property
    def _word(self) -> re.Pattern[str]:
        """Match a dropped value as a word: `lab` is in `lab1` and `lab-1`, but not in `label`."""
        words = "|".join(map(re.escape, self.values))
        return re.compile(rf"(?<![^\W\d_])(?:{words})(?![^\W\d_])", re.IGNORECASE)
