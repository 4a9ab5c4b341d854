"""Compare the episodes of each rig, and keep what speaks against one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

from rigsync.episodes.demonstrations import Demonstration
from rigsync.quality.collection.changes import CHECKS
from rigsync.quality.collection.profile import Profile
from rigsync.quality.collection.ranking import Deviation, Rank, deviations, ranked
from rigsync.quality.finding import Finding

# With fewer, no majority tells which of them are the odd ones.
MIN_EPISODES = 4
ENTRY_KIND = "comparison"
# One episode cannot tell whether a dimension is dead, so the comparison's finding replaces its own.
REPLACED_CHECK = "dead_dimension"


@dataclass(frozen=True)
class Comparison:
    """All are by episode id. An episode that was compared is in `findings`, even with none."""

    findings: dict[str, list[Finding]] = field(default_factory=dict)
    ranks: dict[str, Rank] = field(default_factory=dict)
    profiles: dict[str, Profile] = field(default_factory=dict)

    def notes(self, episode_id: str) -> list[Finding]:
        """Return an episode's findings that are only notes."""
        return [
            finding for finding in self.findings.get(episode_id, ()) if finding.severity == "note"
        ]

    def doubts(self, episode_id: str) -> list[Finding]:
        """Return an episode's findings that are graver than notes."""
        return [
            finding for finding in self.findings.get(episode_id, ()) if finding.severity != "note"
        ]


def compare_profiles(profiles: Iterable[Profile]) -> Comparison:
    """Compare episodes that have the same joints and cameras, and return their findings and ranks.

    A group of fewer than `MIN_EPISODES` gets neither. An episode is scored against the others of
    its task, or against its whole group if that task is rare. All are then ranked in one list, the
    worst first.
    """
    distinct = {profile.episode_id: profile for profile in profiles}
    findings: dict[str, list[Finding]] = {}
    by_episode: dict[str, list[Deviation]] = {}
    for of_rig in _groups(distinct.values(), lambda p: (tuple(p.joints), tuple(p.views))):
        findings |= {profile.episode_id: [] for profile in of_rig}
        for check in CHECKS:
            for profile, finding in check(of_rig):
                if finding.check not in profile.off:
                    findings[profile.episode_id].append(finding)
        # An episode whose task is rare is ranked against all episodes of its rig.
        for peers in (of_rig, *_groups(of_rig, lambda profile: profile.task)):
            by_episode |= zip((peer.episode_id for peer in peers), deviations(peers), strict=True)
    return Comparison(findings, ranked(by_episode), distinct)


def stored_comparison(demonstration: Demonstration) -> list[Finding]:
    """Return the findings that the last comparison with other episodes stored for a demonstration.

    Only those graver than notes are stored. The list is empty if it was never compared.
    """
    for entry in reversed(demonstration.bag.entries):
        if entry["kind"] == ENTRY_KIND and entry["episode_id"] == demonstration.record.episode_id:
            return list(map(Finding.model_validate, entry["findings"]))
    return []


def _groups(profiles: Iterable[Profile], key: Callable[[Profile], Hashable]) -> list[list[Profile]]:
    """Group episodes' profiles by a key, keeping the groups large enough to compare."""
    groups = defaultdict(list)
    for profile in profiles:
        groups[key(profile)].append(profile)
    return [group for group in groups.values() if len(group) >= MIN_EPISODES]
