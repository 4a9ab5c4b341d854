"""The latencies that a rig has measured on its own episodes, for all that aligns live."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from rigsync.bags.sidecar import Entry, digest
from rigsync.bags.writer import write_durably
from rigsync.episodes.latencies import Latency, latencies
from rigsync.spec.model import Model
from rigsync.spec.rig import Rig
from rigsync.spec.rig_file import RigFile
from rigsync.spec.secrets import yaml_without_secrets

LATENCIES_NAME = "latencies.json"
_LOOK_PERIOD_S = 0.5


class _Kept(Model):
    """`entries` has, for each stream, the sidecar's entry that measured it."""

    version: Literal[1] = 1
    rig: str
    entries: dict[str, Entry] = {}


class MeasuredLatencies:
    """The converter keeps them in the data folder. They last until the rig file changes."""

    def __init__(self, rig_file: RigFile, data: Path | None) -> None:
        """Load the latencies that were measured for this rig in its data folder.

        With no folder, no file in it, or a file for another text of the rig file, only the rig
        file's own latencies are known.
        """
        self._given, self._path = rig_file.rig, data and data / LATENCIES_NAME
        self._text = yaml_without_secrets(rig_file.text)  # as bags hold it
        self._kept = _Kept(rig=digest(self._text))
        self._look_s, self._written_ns = 0.0, 0
        self.latencies: dict[str, Latency] = latencies(self._given, [])
        self.refresh()

    @property
    def rig(self) -> Rig:
        """Return the rig with each stream's latency as it is now known."""
        known = self.latencies.items()
        return self._given.with_keys(
            {n: {"latency_ms": latency.latency_ms} for n, latency in known}
        )

    def refresh(self) -> bool:
        """Reload the measured latencies, and tell whether one that alignment uses has changed.

        It is cheap to call often, since it looks at the file at most twice a second. A file that is
        missing, damaged or for another rig file is ignored.
        """
        if not self._path or time.monotonic() < self._look_s:
            return False
        self._look_s, before = time.monotonic() + _LOOK_PERIOD_S, self.rig
        with contextlib.suppress(OSError, ValidationError):  # It will be measured again.
            if (written_ns := self._path.stat().st_mtime_ns) != self._written_ns:
                self._written_ns = written_ns
                kept = _Kept.model_validate_json(self._path.read_bytes())
                if kept.rig == self._kept.rig:
                    self._take(kept)
        return self.rig != before

    def keep(self, rig_text: str | None, entries: Sequence[Entry]) -> None:
        """Adopt the latencies in a bag's sidecar `entries`, and save them in the data folder.

        Nothing changes if `rig_text`, the bag's rig file, is not this rig's, or there is no data
        folder. A stream's result is not replaced by that of an older bag, or of one that could not
        measure it.
        """
        own = dict(self._kept.entries)
        for entry in entries if rig_text == self._text else ():
            for name, key in entry.get("keys", {}).items() if entry["kind"] == "latency" else ():
                old = own.get(name)
                is_worse = old and name in old["streams"] and name not in entry["streams"]
                if not (old and (is_worse or entry["bag"][0] < old["bag"][0])):
                    own[name] = entry | {"keys": {name: key}, "shared": []}
        if self._path and own != self._kept.entries:
            self._take(_Kept(rig=self._kept.rig, entries=own))
            write_durably(self._path, self._kept.model_dump_json(indent=2) + "\n")

    def _take(self, kept: _Kept) -> None:
        """Adopt these stored measurements, and work the latencies out from them."""
        self._kept, self.latencies = kept, latencies(self._given, list(kept.entries.values()))
