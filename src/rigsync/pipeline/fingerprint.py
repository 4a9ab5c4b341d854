"""What decides a source's episodes. While its digest stays the same, none is written again."""

from __future__ import annotations

from rigsync.bags.sidecar import digest
from rigsync.datasets.privacy import Privacy
from rigsync.episodes.demonstrations import (
    Demonstration,
)
from rigsync.pipeline.check import exclusion
from rigsync.quality.collection.comparison import ENTRY_KIND, stored_comparison
from rigsync.quality.inspection import trail_of
from rigsync.quality.programs import program_over
from rigsync.quality.trail import Trail
from rigsync.spec.checks import rules_in_use
from rigsync.spec.options import Options
from rigsync.spec.refusal import ExclusionReason, Refusal
from rigsync.spec.revisions import READING, WRITING

REVISION = f"{READING}.{WRITING}"


def source_name(episode_id: str, privacy: Privacy | None) -> str:
    """Return the name by which a dataset knows a recording.

    That is its id, or a pseudonym of it if `privacy` drops any fields.
    """
    return privacy.alias(episode_id) if privacy else episode_id


def fingerprint_of(
    demonstrations: list[Demonstration], options: Options, privacy: Privacy | None
) -> str:
    """Digest all that a source's episodes depend on. While that stays the same, none is redone.

    It covers each demonstration's record, rig, cut and latencies, what comparing it found, and
    whether it is admitted to the dataset; and also the output's settings and the revisions of the
    code and the checks. `demonstrations` are all those of one source, before markers cut it.
    """
    parts = [
        (
            planned.fingerprint,
            not refusal_of(planned, current_trail(planned, options), options),
            *map(str, stored_comparison(planned)),
        )
        for planned in demonstrations
    ]
    markers = _basis_of_parts(demonstrations[0], options) if options.marker_topic else None
    rules = None if options.release else rules_in_use()
    return source_name(digest(REVISION, rules, parts, settings_of(options), markers), privacy)


def _basis_of_parts(uncut: Demonstration, options: Options) -> list[object]:
    """Return all that may decide which parts of a recording are admitted, as data to digest.

    That is the marker topic, the selection, reviewers' decisions, the program's version, the
    rewordings, and the parts that a comparison questioned. The parts themselves are not looked for,
    since that would read the bag.
    """
    entries, program = uncut.bag.entries, program_over(uncut)
    decisions = [entry for entry in entries if entry.get("by") == "person"]
    selection = options.selection.model_dump(mode="json", exclude={"where"})
    compared = {e["episode_id"]: e["findings"] for e in entries if e["kind"] == ENTRY_KIND}
    doubted = sorted(episode_id for episode_id, findings in compared.items() if findings)
    version = program and program.version
    return [options.marker_topic, selection, decisions, version, options.wordings, *doubted]


def settings_of(options: Options) -> dict[str, object]:
    """Return the options that decide an episode's files, apart from how it is read.

    The keys are `format`, `codec` and `sync_columns`, and where they are set, `release`,
    `identities` and `like`, which is a digest of the template.
    """
    always = {
        "format": options.format,
        "codec": options.codec,
        "sync_columns": options.sync_columns,
    }
    like = options.template and digest(options.template.model_dump(exclude={"tasks"}))
    if_given = {"release": options.release, "identities": options.identities, "like": like}
    return always | {key: value for key, value in if_given.items() if value}


def current_trail(demonstration: Demonstration, options: Options) -> Trail:
    """Return a demonstration's stored verdicts, without that of the checks if it is out of date.

    A release keeps even an outdated one. No check is run.
    """
    trail = trail_of(demonstration)
    return trail._replace(rules=None) if trail.is_due and not options.release else trail


def refusal_of(demonstration: Demonstration, trail: Trail, options: Options) -> Refusal | None:
    """Return the gravest reason to keep a demonstration out of this dataset, or None to admit it.

    Belonging to another split comes before any other reason. Having no verdict in `trail` is no
    reason, since it is checked while it is written. A release admits everything.
    """
    if options.release:
        return None
    if (
        options.split
        and (name := options.split.splits.of(demonstration.record)) != options.split.name
    ):
        # Markers have yet to cut it, and each part has a split of its own.
        is_uncut = options.marker_topic and demonstration.bounds == (None, None)
        if not is_uncut:
            return Refusal(ExclusionReason.OTHER_SPLIT, str(name))
    return exclusion(demonstration, trail, options.selection.allowing(ExclusionReason.UNCHECKED))
