"""The block of episodes that is being recorded, and the verdicts on them."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from rigsync.bags.sidecar import SIDECAR_NAME, append_entry, apply_changes, read_entries
from rigsync.bags.writer import write_durably
from rigsync.console.view import LastView, Light, Tone
from rigsync.quality.finding import RANKS
from rigsync.quality.trail import Verdict, in_force, verdicts_in
from rigsync.spec.errors import RigsyncError
from rigsync.spec.model import Model
from rigsync.spec.program_rules import Flag
from rigsync.spec.record import EpisodeRecord, Shift
from rigsync.spec.vocabulary import Outcome, Reason, Standing

BLOCK_NAME = "block.json"
MAX_PARKED = 50
SHOWN_FINDINGS = 2
_VERDICTS: dict[Standing, tuple[str, Tone]] = {
    Standing.PASSED: ("Passed", "good"),
    Standing.REPAIRED: ("Passed", "good"),
    Standing.NEEDS_REVIEW: ("Needs review", "warn"),
    Standing.EXCLUDED: ("Rejected", "bad"),
}


class Ended:
    """A closed episode, kept current with its sidecar."""

    def __init__(self, bag: Path, record: EpisodeRecord) -> None:
        self.record = record
        self.sidecar = bag / SIDECAR_NAME
        self.verdict: Verdict | None = None
        self._size = -1
        self._undoing: dict[str, Any] = {}  # of the last correction

    def refresh(self) -> None:
        """Read the episode's corrections and verdict again, if its sidecar has grown.

        If the file cannot be read, what was known stays, and nothing is raised.
        """
        # A sidecar that cannot be read leaves the episode without a verdict, which is shown.
        with contextlib.suppress(OSError, RigsyncError):
            if (size := self.sidecar.stat().st_size) != self._size:
                entries, self._size = read_entries(self.sidecar), size
                self.record = apply_changes(self.record, entries, self.sidecar)
                self.verdict = in_force(verdicts_in(entries, self.record.episode_id))

    @property
    def can_undo(self) -> bool:
        """Tell whether the episode is discarded, or has a correction that can be taken back."""
        return self.record.discarded or bool(self._undoing)

    def correct(self, **changes: str) -> None:
        """Append changes of the episode's record to its sidecar, and remember how to undo them.

        Only the last correction can be undone.
        """
        self._undoing = self.record.model_dump(mode="json", include=set(changes))
        self._append(changes)

    def undo(self) -> None:
        """Undo a discard, or else the last correction."""
        if self.record.discarded:
            self._append({"discarded": False})
        else:
            self._append(self._undoing)
            self._undoing = {}

    def _append(self, changes: dict[str, Any]) -> None:
        """Append changes of the episode's record to its sidecar file, and read the record again."""
        append_entry(self.sidecar, "record", changes=changes)
        self.refresh()

    @property
    def counts(self) -> bool:
        """Tell whether the episode counts: it is not rejected, discarded or interrupted.

        A failure counts, since it is a demonstration too.
        """
        rejected = self.verdict is not None and self.verdict.standing is Standing.EXCLUDED
        return not (rejected or self.record.discarded or self.record.outcome is Outcome.INTERRUPTED)

    def view(self, is_awaited: bool, exclusions: Sequence[Flag]) -> LastView:
        """Describe this episode and its verdict for the console.

        Without a verdict it shows "Checking" if one `is_awaited`. `exclusions` are the program's
        reasons to keep the episode out of releases, and the first is shown unless it is rejected
        anyway.
        """
        record, verdict = self.record, self.verdict
        words = [f"Take {record.take}", str(record.outcome)]
        if record.reason not in (Reason.NONE, Reason.UNKNOWN):
            words.append(record.reason.replace("_", " "))
        if record.stop_ns and record.start_ns:
            words.append(f"{(record.stop_ns - record.start_ns) / 1e9:.1f} s")
        if record.discarded:
            light = Light(text="Discarded", tone="muted")
            return LastView(title=f"Take {record.take}", verdict=light)
        if verdict is None:
            light = Light(text="Checking" if is_awaited else "No verdict yet", tone="muted")
            return LastView(title=" · ".join(words), verdict=light)
        text, tone = _VERDICTS[verdict.standing]
        worst_first = sorted(verdict.findings, key=lambda finding: -RANKS[finding.severity])
        # A finding's own remedy is for whoever looks after the rig.
        findings = [f"{message}." for message in worst_first[:SHOWN_FINDINGS]]
        if verdict.standing is Standing.EXCLUDED:
            findings.append("Record it again. If this repeats, call whoever looks after the rig.")
        elif exclusions:
            text, tone = "Barred", "warn"
            findings.insert(0, f"No release will take it: {exclusions[0].message}.")
        light = Light(text=text, tone=tone)
        return LastView(title=" · ".join(words), verdict=light, findings=tuple(findings))


class Block(Model):
    """`outcomes` is by episode id, and holds the episodes that count."""

    version: Literal[1] = 1
    number: int = 1
    shift: Shift = Shift()
    outcomes: dict[str, str] = {}
    closed_after: str = ""  # the last episode of the block before
    parked: tuple[Block, ...] = ()  # those of other picks, which go on when they are picked again

    @classmethod
    def load(cls, data: Path) -> Block:
        """Read the current block, the batch of episodes being counted, from the data folder.

        Only a count is lost with this file, so a missing or damaged one gives a new, empty block.
        """
        try:
            return cls.model_validate_json((data / BLOCK_NAME).read_bytes())
        except (OSError, ValidationError):
            return cls()

    def save(self, data: Path) -> None:
        """Write the block into the data folder, so that it outlasts a restart."""
        write_durably(data / BLOCK_NAME, self.model_dump_json(indent=2) + "\n")

    def of(self, shift: Shift) -> Block:
        """Return the block of episodes for this session, operator, scene and task.

        That is this block if they are its own. Otherwise it is the earlier block that had them, or
        a new one, and this block is kept in its `parked` list to go on later.
        """
        if shift == self.shift:
            return self
        blocks = [*self.parked, self.model_copy(update={"parked": ()})]
        block = next((block for block in blocks if block.shift == shift), Block(shift=shift))
        others = [parked for parked in blocks if parked is not block]
        return block.model_copy(update={"parked": tuple(others[-MAX_PARKED:])})

    def following(self, last_episode_id: str) -> Block:
        """Return the next block, empty, which starts after this episode."""
        fresh = {"number": self.number + 1, "outcomes": {}, "closed_after": last_episode_id}
        return self.model_copy(update=fresh)

    def has_closed(self, episode_id: str) -> bool:
        """Tell whether this episode was the last of a block that the operator has since closed."""
        return any(block.closed_after == episode_id for block in (self, *self.parked))

    def with_episode(self, ended: Ended) -> Block:
        """Return a copy of the block with this episode's outcome counted, or taken out.

        An episode that is rejected, discarded or interrupted is taken out, of the parked blocks
        too. The last episode of a closed block changes nothing. A new episode with another session,
        operator, scene or task is counted in the block for those, which is returned instead.
        """
        record = ended.record
        if not ended.counts:
            rest = {k: v for k, v in self.outcomes.items() if k != record.episode_id}
            parked = tuple(block.with_episode(ended) for block in self.parked)
            return self.model_copy(update={"outcomes": rest, "parked": parked})
        if self.has_closed(record.episode_id):
            return self
        outcome = str(record.outcome)
        # A label that is corrected in review must not start another block.
        is_known = record.episode_id in self.outcomes
        shift = Shift(**record.model_dump(include=set(Shift.model_fields)))
        block = self if is_known else self.of(shift)
        return block.model_copy(update={"outcomes": block.outcomes | {record.episode_id: outcome}})
