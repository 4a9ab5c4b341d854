"""The verdicts on an episode: lines in its bag's sidecar, only ever added."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from pydantic import ConfigDict, ValidationError

from rigsync.bags.sidecar import Entry
from rigsync.quality.checks import Assessment
from rigsync.quality.finding import Finding, worst_of
from rigsync.spec.errors import DataError
from rigsync.spec.model import Model
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.refusal import Refusal
from rigsync.spec.revisions import CHECKING
from rigsync.spec.vocabulary import Standing

# A correction of these says something about an episode, and repairs nothing.
REMARKS = {"tags", "notes", "subtasks"}


class Verdict(Model):
    """A person's or the checks' decision on one episode.

    `name` is the reviewer, or the checks with their version. `time` is set when it is stored.
    `basis` is a digest of all that the checks judged by, so that they need not run again while it
    stays the same.
    """

    model_config = ConfigDict(extra="ignore")

    episode_id: str
    standing: Standing
    by: Literal["rule", "person"]
    name: str
    why: str = ""
    findings: tuple[Finding, ...] = ()
    skipped: dict[str, str] = {}
    basis: str = ""
    time: str = ""

    @classmethod
    def of_rules(cls, episode_id: str, assessment: Assessment, basis: str) -> Verdict:
        """Make the verdict of the checks from what they found."""
        return cls(
            episode_id=episode_id,
            standing=assessment.standing,
            by="rule",
            name=f"rigsync checks {CHECKING}",
            why=assessment.why,
            findings=tuple(assessment.findings),
            skipped=assessment.skipped,
            basis=basis,
        )

    @property
    def content(self) -> dict[str, Any]:
        """Return the verdict as JSON data for a sidecar entry, without `time`."""
        return self.model_dump(mode="json", exclude={"time"})

    @property
    def worst(self) -> Finding | None:
        """Return the gravest of its findings, or None if it has none."""
        return worst_of(self.findings)


def verdicts_in(entries: list[Entry], episode_id: str) -> list[Verdict]:
    """Return the verdicts on one episode among a sidecar's entries, oldest first.

    Raise a `DataError` if one cannot be read.
    """
    try:
        verdicts = [Verdict.model_validate(e) for e in entries if e["kind"] == "verdict"]
    except ValidationError:
        remedy = "If a newer rigsync wrote it, upgrade; otherwise restore the file."
        raise DataError(f"A verdict on {episode_id} cannot be read", remedy) from None
    return [verdict for verdict in verdicts if verdict.episode_id == episode_id]


class Trail(NamedTuple):
    """The current verdicts on an episode: that of its reviewers, and that of the checks.

    `is_due` says that the checks have not judged the episode as it is now. `former_ids` are all
    pairs of site and operator that its record has had. `inherited` are the reasons against the
    recording that it was copied from.
    """

    person: Verdict | None = None
    rules: Verdict | None = None
    is_due: bool = False
    former_ids: tuple[tuple[str, str], ...] = ()
    inherited: tuple[Refusal, ...] = ()

    @classmethod
    def of(cls, first: EpisodeRecord, entries: list[Entry], episode_id: str, basis: str) -> Trail:
        """Gather the reviewers' and the checks' current verdicts on an episode from its sidecar.

        `entries` are those that count for the episode, oldest first. `first` is the record of its
        bag before any correction, from which every site and operator that it has had is traced.
        `basis` is a digest of all that the checks would judge by now: if their last verdict has
        another, or there is none, the result `is_due`.
        """
        own = verdicts_in(entries, episode_id)
        rules = next((verdict for verdict in reversed(own) if verdict.by == "rule"), None)
        ids = [(first.site_id, first.operator_id)]
        for changes in (entry["changes"] for entry in entries if entry["kind"] == "record"):
            ids.append((changes.get("site_id", ids[-1][0]), changes.get("operator_id", ids[-1][1])))
        person = _of_people(entries, episode_id)
        return cls(person, rules, not rules or rules.basis != basis, tuple(dict.fromkeys(ids)))

    @property
    def verdict(self) -> Verdict | None:
        """Return a reviewer's verdict, whatever the checks found since, or else theirs, or None."""
        return self.person or self.rules


def in_force(verdicts: list[Verdict]) -> Verdict | None:
    """Return the last verdict of a person, or else the last one of the checks, or else None."""
    return max(reversed(verdicts), key=lambda verdict: verdict.by == "person", default=None)


def golden_in(entries: list[Entry], episode_id: str) -> dict[str, Verdict]:
    """Return each reviewer's last blind verdict on an episode, by the reviewer's name.

    A golden episode is one that several reviewers judge without seeing each other's verdicts.
    """
    blind = [entry | {"kind": "verdict"} for entry in entries if entry["kind"] == "golden"]
    return {verdict.name: verdict for verdict in verdicts_in(blind, episode_id)}


def _of_people(entries: list[Entry], episode_id: str) -> Verdict | None:
    """Return the reviewers' verdict on an episode, or None if no person has judged it.

    That is the last ordinary verdict. A later blind review can make it stricter, never milder, and
    a blind correction of anything but the notes counts as asking for a review.
    """
    opened = [n for n, e in enumerate(entries) if (e["kind"], e.get("by")) == ("verdict", "person")]
    last = verdicts_in([entries[n] for n in opened], episode_id)[-1:]
    later = entries[opened[-1] + 1 if opened else 0 :]
    votes = [*last, *golden_in(later, episode_id).values()]
    for entry in later:
        if entry["kind"] == "golden_record" and entry["changes"].keys() - {"notes"}:
            why = f"its {', '.join(entry['changes'])} was corrected blind, as a golden episode"
            doubt: dict[str, Any] = {"standing": Standing.NEEDS_REVIEW, "by": "person", "why": why}
            votes.append(Verdict(episode_id=episode_id, name=entry["name"], **doubt))
    ranks = {Standing.EXCLUDED: 2, Standing.NEEDS_REVIEW: 1}
    return max(votes, key=lambda verdict: ranks.get(verdict.standing, 0), default=None)
