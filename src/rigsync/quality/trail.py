"""The verdicts on an episode: lines in its bag's sidecar, only ever added."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import ConfigDict, ValidationError

from rigsync.bags.sidecar import Entry
from rigsync.quality.checks import Assessment
from rigsync.quality.finding import Finding, worst_of
from rigsync.spec.errors import DataError
from rigsync.spec.model import Model
from rigsync.spec.revisions import CHECKING
from rigsync.spec.vocabulary import Standing


class Verdict(Model):
    """`name` is the reviewer, or the rules with their version. `time` is set when it is stored.

    A rule's `basis` stands for all that it judged by, so that it need not be run again.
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
        """As a sidecar takes it."""
        return self.model_dump(mode="json", exclude={"time"})

    @property
    def worst(self) -> Finding | None:
        return worst_of(self.findings)


def verdicts_in(entries: list[Entry], episode_id: str) -> list[Verdict]:
    """Oldest first."""
    try:
        verdicts = [Verdict.model_validate(e) for e in entries if e["kind"] == "verdict"]
    except ValidationError:
        remedy = "If a newer rigsync wrote it, upgrade; otherwise restore the file."
        raise DataError(f"A verdict on {episode_id} cannot be read", remedy) from None
    return [verdict for verdict in verdicts if verdict.episode_id == episode_id]


def in_force(trail: list[Verdict]) -> Verdict | None:
    """A person's last verdict, whatever the rules said since; or else the rules' last."""
    return max(reversed(trail), key=lambda verdict: verdict.by == "person", default=None)


def last_of_rules(trail: list[Verdict]) -> Verdict | None:
    return next((each for each in reversed(trail) if each.by == "rule"), None)
