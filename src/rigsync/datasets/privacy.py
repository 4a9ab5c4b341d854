"""Keep who recorded an episode, and where, out of a dataset."""

from __future__ import annotations

import hmac
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from rigsync.datasets.episode import Episode
from rigsync.spec.vocabulary import UNKNOWN

REVIEWER = "reviewer"
FIELDS = ("operator_id", "site_id", "rig_id", "scene_id", "session_id", "kit_serial", REVIEWER)

# Free text, host names and device serials can give away any field, so they go with each.
_PUBLIC_RECORD = (
    *("version", "take", "instruction", "embodiment", "control_rate_hz", "action_space"),
    *("camera_layout", "software_version", "start_ns", "stop_ns", "recorded_on", "outcome"),
    *("reason", "discarded", "tags", "trim_s"),
)
_PUBLIC_STREAM = (
    *("kind", "units", "frame", "latency_ms", "stamp_source", "stamp_faults"),
    *("messages", "lost", "dropped"),
)
_PUBLIC_PROVENANCE = (
    "first_step_ns",
    "last_step_ns",
    "streams",
    "settings",
    "action",
    "stamps_ns",
    "transforms",
)


@dataclass(frozen=True)
class Privacy:
    """`values` are all that the dropped `fields` hold, in any episode of the dataset.

    What stays is listed here, so that a field that is added later is private until it is listed.
    """

    fields: tuple[str, ...]
    values: tuple[str, ...]
    salt: str

    def alias(self, name: str) -> str:
        """An episode's id holds its rig's, and so often its site's."""
        return hmac.new(self.salt.encode(), name.encode(), "sha256").hexdigest()[:20]

    def episode(self, episode: Episode) -> Episode:
        whole = episode.provenance
        record, alias = whole["record"], self.alias(whole["record"]["episode_id"])
        kept = {key: record[key] for key in _PUBLIC_RECORD} | {"episode_id": alias}
        for key in (*FIELDS[:-1], "task_id", "protocol_version"):
            kept[key] = UNKNOWN if key in self.fields else self._scrubbed(record[key])
        kept["streams"] = {
            name: {key: stream[key] for key in _PUBLIC_STREAM}
            | {key: self._scrubbed(stream[key]) for key in ("calibration", "camera_info")}
            for name, stream in record["streams"].items()
        }
        checksums = {f"file-{n}": each for n, each in enumerate(whole["bag"]["sha256"].values())}
        provenance = {key: whole[key] for key in _PUBLIC_PROVENANCE if key in whole} | {
            "bag": {"name": alias, "sha256": checksums},
            "record": kept,
            "dropped": list(self.fields),
        }
        piece = episode.id.removeprefix(record["episode_id"])
        return replace(episode, id=alias + piece, provenance=provenance)

    def verdict(self, told: dict[str, Any]) -> dict[str, Any]:
        is_private = told["by"] == "person" and (
            REVIEWER in self.fields or self._holds(told["name"])
        )
        return told | {"name": UNKNOWN if is_private else told["name"], "why": ""}

    def is_in(self, text: str) -> bool:
        """Whether a text that a dataset cannot do without has a private value as a word."""
        return bool(self.values and self._word.search(text))

    def _scrubbed(self, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: self._scrubbed(value) for key, value in data.items()}
        return UNKNOWN if isinstance(data, str) and self._holds(data) else data

    def _holds(self, text: str) -> bool:
        folded = text.casefold()
        return any(value.casefold() in folded for value in self.values)

    @cached_property
    def _word(self) -> re.Pattern[str]:
        words = "|".join(map(re.escape, self.values))
        return re.compile(rf"(?<![^\W_])(?:{words})(?![^\W_])", re.IGNORECASE)
