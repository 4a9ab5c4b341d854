"""List the episodes of a collection, and add reviewers' verdicts and corrections to them."""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rigsync.bags.discovery import natural_order
from rigsync.bags.sidecar import Entry, apply_changes, digest
from rigsync.collection.collection import Collection
from rigsync.collection.listing import Listing
from rigsync.collection.rows import episode_row
from rigsync.episodes.demonstrations import Demonstration
from rigsync.quality.inspection import rules_on, trail_of
from rigsync.quality.programs import program_over
from rigsync.quality.trail import REMARKS, Verdict, verdicts_in
from rigsync.review.blind import (
    BLIND_KINDS,
    blind_columns,
    blind_entries,
    blind_summary,
    open_entries,
)
from rigsync.review.corrections import differences
from rigsync.spec.errors import DataError, RigsyncError
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.vocabulary import Standing, Tag


def in_order(summaries: list[Listing], is_worst_first: bool = False) -> list[Listing]:
    """Return the episodes sorted with the oldest first, or with `is_worst_first` by their rank.

    In the second order, those without a rank come last, the oldest first.
    """
    by_age = sorted(
        summaries, key=lambda s: (s.date, s.start_ns or 0, natural_order(s.name), s.episode_id)
    )
    return sorted(by_age, key=lambda s: s.rank or math.inf) if is_worst_first else by_age


def state_of(summary: Listing) -> str:
    """Return the one word by which lists show where an episode stands.

    It is "unreadable"; "unfit" if a person accepted it but it cannot be converted; its verdict,
    such as "passed"; or else "unchecked".
    """
    if summary.problem:
        return "unreadable"
    return "unfit" if summary.is_unfit else summary.standing or "unchecked"


class ReviewerView(NamedTuple):
    """An episode as one reviewer may see it. Only `demonstration` is the same for all."""

    summary: Listing
    demonstration: Demonstration
    record: EpisodeRecord
    entries: list[Entry]

    @property
    def revision(self) -> int:
        """Count the verdicts and corrections by people that this reviewer may see."""
        return _revision_of(self.entries)

    @property
    def rejections(self) -> list[Verdict]:
        """Return each person's rejection that is in force, the newest last.

        An acceptance ends all the rejections before it, and only a person's latest is listed. Those
        by the checks are not.
        """
        decisive = trail_of(self.demonstration, self.entries).person
        if not (decisive and decisive.standing is Standing.EXCLUDED):
            return []
        by_name: dict[str, Verdict] = {}
        for verdict in [*verdicts_in(self.entries, self.summary.episode_id), decisive]:
            if verdict.by == "person" and verdict.standing is Standing.EXCLUDED:
                by_name.pop(verdict.name, None)
                by_name[verdict.name] = verdict
            elif verdict.by == "person":
                by_name.clear()
        return list(by_name.values())

    def refuse_overruling(self, reviewer: str) -> None:
        """Raise a `DataError` if a rejection by any person but `reviewer` is in force."""
        causes = [
            f"{verdict.name} has rejected {verdict.episode_id}: {verdict.why or 'no reason given'}"
            for verdict in self.rejections
            if verdict.name != reviewer
        ]
        if causes:
            raise DataError("; ".join(causes), "Accept it again on the page, or add --overrule.")


class Review:
    """`sample_share` of the episodes that the rules passed are queued too.

    The collection's golden episodes are queued to every reviewer, who sees only their own work.
    """

    def __init__(self, collection: Collection, sample_share: float = 0.1) -> None:
        """Prepare to review a collection.

        `sample_share` of the episodes that the checks passed are queued too. Their ids alone decide
        which.
        """
        self.collection = collection
        self._golden_entries: dict[str, tuple[Listing, list[Entry]]] = {}
        self._writing = threading.Lock()
        # Drawn from the id alone, so that every reviewer, on every day, gets the same sample.
        self._is_sampled = functools.cache(
            lambda episode_id: int(digest("sample", episode_id), 16) < sample_share * 16**16
        )

    @property
    def golden(self) -> frozenset[str]:
        """Return the ids of the episodes that each reviewer judges without seeing others' work.

        They serve to measure how well reviewers agree. Only a store has any.
        """
        return self.collection.golden

    def summaries(self, reviewer: str) -> list[Listing]:
        """Return a listing of every episode, in any order, as this reviewer may see it.

        Golden episodes, which everyone judges independently, hide the other reviewers' verdicts.
        """
        return [
            self._blind(summary, reviewer) if summary.episode_id in self.golden else summary
            for summary in self.collection.listings()
        ]

    def view(self, episode_id: str, reviewer: str) -> ReviewerView:
        """Open an episode, with only those verdicts and corrections that `reviewer` may see.

        Only a golden episode, which everyone judges independently, hides those of other reviewers.
        """
        # Entries first: the record may then be newer than its revision, but never older.
        entries = self._entries(episode_id, reviewer)
        demonstration = self.collection.open(episode_id)
        record, trail = demonstration.record, trail_of(demonstration, entries)
        summary = Listing.of(
            episode_row(demonstration, entries, trail, program_over(demonstration))
        )
        if episode_id in self.golden:
            summary = blind_summary(summary, entries)
            record = apply_changes(record, list(filter(_is_correction, entries)), episode_id)
        return ReviewerView(summary, demonstration, record, entries)

    def is_queued(self, summary: Listing) -> bool:
        """Tell whether an episode waits for this reviewer.

        It does if it needs review, or if it is in the sample of passed episodes and nobody has
        judged it. A discarded one does not, nor ever an unreadable one. A golden episode waits
        until this reviewer has judged it. `summary` is one of `summaries`, and so already speaks
        for one reviewer.
        """
        if summary.episode_id in self.golden:
            return not (summary.reviewers or summary.problem)
        if summary.discarded or summary.problem:
            return False
        if summary.standing is Standing.PASSED and not summary.reviewers:
            return self._is_sampled(summary.episode_id)
        return summary.standing is Standing.NEEDS_REVIEW

    def matching(self, summaries: list[Listing], where: Sequence[str]) -> list[Listing]:
        """Return those of one reviewer's `summaries` that match every filter.

        A golden episode is matched as that reviewer sees it, or a filter would give away a verdict.
        """
        if not where:
            return summaries
        blind = {s.episode_id: blind_columns(s) for s in summaries if s.episode_id in self.golden}
        ids = set(self.collection.ids(where)) - self.golden
        ids |= self.collection.ids_if_changed(where, blind)
        return [summary for summary in summaries if summary.episode_id in ids]

    def judge(
        self,
        episode_id: str,
        reviewer: str,
        accept: bool,
        why: str = "",
        seen: int | None = None,
        overrule: bool = False,
    ) -> None:
        """Store a reviewer's verdict: excluded, or with `accept` passed, or repaired if corrected.

        A rejection without a `why` takes that of the last rejection, or of the checks. Accepting an
        episode that the checks rejected before it changed runs them again first. Raise a
        `DataError` if a person has changed the episode since revision `seen`, or if it would accept
        what another has rejected without `overrule`.
        """
        view = self.view(episode_id, reviewer)
        self._entries(episode_id, reviewer, seen)  # After the view, which may show a newer change.
        trail = trail_of(view.demonstration, view.entries)
        rejection = view.rejections[-1] if view.rejections else None
        rules = trail.rules
        if accept and not overrule:
            view.refuse_overruling(reviewer)
        if accept and trail.is_due and rules and rules.standing is Standing.EXCLUDED:
            # Only the checks can say whether the correction has mended it.
            self.collection.append(episode_id, "verdict", **rules_on(view.demonstration).content)
        doubt = rejection or (rules if rules and rules.standing is not Standing.PASSED else None)
        why = " ".join(why.split()) or (doubt.why if doubt and not accept else "")
        with self._writing:
            entries = self._entries(episode_id, reviewer, view.revision if seen is None else seen)
            is_repaired = episode_id not in self.golden and any(
                entry["changes"].keys() - REMARKS for entry in filter(_is_correction, entries)
            )
            accepted = Standing.REPAIRED if is_repaired else Standing.PASSED
            standing = accepted if accept else Standing.EXCLUDED
            self._append(episode_id, "verdict", reviewer, standing=standing.value, why=why)

    def correct(
        self,
        episode_id: str,
        reviewer: str,
        changes: Mapping[str, Any],
        tags: Mapping[Tag, bool] | None = None,
        seen: int | None = None,
        lead_latency_ms: float | None = None,
    ) -> None:
        """Store a reviewer's corrections to an episode's record, unless they change nothing.

        `tags` adds those that map to True, removes those that map to False, and keeps the others.
        `lead_latency_ms` is that of the timeline on which the reviewer placed a trim or subtask, by
        default the current one. On a golden episode the correction is blind, and leaves the record
        as it is for others. Raise a `UsageError` for an invalid change, and a `DataError` if a
        person has changed the episode since revision `seen`.
        """
        view = self.view(episode_id, reviewer)
        # Checking a trim reads the bag, which others need not wait for.
        edits = differences(view.demonstration, view.record, changes, tags)
        with self._writing:
            self._entries(episode_id, reviewer, view.revision if seen is None else seen)
            if edits.keys() & {"trim_s", "subtasks"}:
                now_ms = view.demonstration.whole.lead_latency_ms
                seen_ms = now_ms if lead_latency_ms is None else lead_latency_ms
                self._append(episode_id, "record", reviewer, changes=edits, lead_latency_ms=seen_ms)
            elif edits:
                self._append(episode_id, "record", reviewer, changes=edits)

    def correct_all(
        self,
        episode_ids: list[str],
        reviewer: str,
        changes: Mapping[str, Any],
        tags: Mapping[Tag, bool] | None = None,
    ) -> int:
        """Apply the same corrections to several episodes' records, and return how many changed.

        These are facts and no opinions, so they count openly even for episodes under blind review.
        If they are invalid for one episode, none is changed. If a write fails, the earlier ones
        stay, and the `DataError` counts them.
        """
        planned = {}
        for episode_id in episode_ids:
            demonstration = self.collection.open(episode_id)
            if edits := differences(demonstration, demonstration.record, changes, tags):
                planned[episode_id] = edits
        for done, (episode_id, edits) in enumerate(planned.items()):
            try:
                self.collection.append(
                    episode_id, "record", changes=edits, by="person", name=reviewer
                )
            except RigsyncError as error:
                cause = f"{error.cause}; {done} of {len(planned)} were corrected before it"
                raise DataError(cause, error.remedy) from None
        return len(planned)

    def _append(self, episode_id: str, kind: str, reviewer: str, **content: Any) -> None:
        """Store a reviewer's "verdict" or "record" entry in an episode's sidecar.

        On a golden episode, which everyone judges independently, it gets a kind that hides it from
        other reviewers.
        """
        if kind == "verdict":
            content["episode_id"] = episode_id
        stored_as = BLIND_KINDS[kind] if episode_id in self.golden else kind
        self.collection.append(episode_id, stored_as, **content, by="person", name=reviewer)
        self._golden_entries.pop(episode_id, None)

    def _blind(self, summary: Listing, reviewer: str) -> Listing:
        """Return the listing of an episode under blind review, without other reviewers' verdicts.

        Its sidecar entries are cached until the listing changes. An unreadable episode's listing is
        returned as it is.
        """
        if summary.problem:
            return summary
        # Kept, since a store would be asked for each golden episode at every look at the list.
        known = self._golden_entries.get(summary.episode_id)
        if known is None or known[0] != summary:
            with self._writing:
                known = summary, self.collection.bag(summary.episode_id).entries
                self._golden_entries[summary.episode_id] = known
        return blind_summary(summary, blind_entries(known[1], reviewer))

    def _entries(self, episode_id: str, reviewer: str, seen: int | None = None) -> list[Entry]:
        """Return those of an episode's sidecar entries that a reviewer may see.

        `seen` is the number of entries by people that the reviewer had before them. Raise a
        `DataError` if there are more now.
        """
        stored = self.collection.open(episode_id).entries
        is_golden = episode_id in self.golden
        entries = blind_entries(stored, reviewer) if is_golden else open_entries(stored)
        if seen is not None and seen < _revision_of(entries):
            name = next(e["name"] for e in reversed(entries) if e.get("by") == "person")
            cause = f"{name} has just changed this episode"
            raise DataError(cause, "Look at its history, and repeat yours if it still holds.")
        return entries


def _is_correction(entry: Entry) -> bool:
    """Tell whether a sidecar entry is a person's correction of the episode's record."""
    return entry["kind"] == "record" and entry.get("by") == "person"


def _revision_of(entries: list[Entry]) -> int:
    """Count the sidecar entries that people made, which serves as a revision number."""
    return sum(entry.get("by") == "person" for entry in entries)
