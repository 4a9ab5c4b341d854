"""Write the HTML report of a check or of a conversion."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from rigsync.bags.sidecar import digest
from rigsync.datasets.manifest import MANIFEST, load_index
from rigsync.pipeline.check import Checked
from rigsync.pipeline.commit import DatasetResult
from rigsync.pipeline.convert import REPORT_NAME
from rigsync.pipeline.left_out import may_name
from rigsync.pipeline.overview import Overview
from rigsync.pipeline.recipe import recipe_in
from rigsync.quality.finding import Finding
from rigsync.review.report import Listed, report_page
from rigsync.spec.errors import UsageError
from rigsync.spec.refusal import ExclusionReason, public_wording
from rigsync.spec.vocabulary import UNKNOWN


def write_check_report(path: Path, episodes: Sequence[Checked], overview: Overview) -> None:
    """Write the HTML report on checked episodes, or raise a `UsageError` if that fails."""
    listed = [
        Listed(
            episode.rules.episode_id,
            _name(episode.bag, episode.exclusion),
            _reason(episode.exclusion, episode.findings),
        )
        for episode in episodes
    ]
    _write(path, listed, overview)


def write_dataset_report(out: Path, result: DatasetResult, overview: Overview) -> None:
    """Write the HTML report on a conversion's episodes into the dataset's folder `out`.

    Nothing is written if the dataset is empty or the episodes were not ranked, as when they are too
    few or a store's. A dataset that was made with `--like` gets no thumbnails.
    """
    if not (overview.comparison.ranks and result.total_episodes):
        return
    roots = [out / name for name in result.splits] or [out]
    manifests = [load_index(root) for root in roots if (root / MANIFEST).is_file()]
    listed = []
    for source in result.results:
        listed += [Listed(episode_id, source.bag.name) for episode_id in source.episode_ids]
        if source.error:
            reason = public_wording(source.bar or ExclusionReason.UNFIT)
            listed.append(Listed(UNKNOWN, _name(source.bag, source.bar), reason))
            continue
        for parts in filter(None, (m.left_out.get(digest(source.source)) for m in manifests)):
            listed += [
                Listed(UNKNOWN, f"A part of {source.bag.name}", why) for why in parts.reasons
            ]
    # Thumbnails are of the sources, and would show a camera that --like has left out.
    has_images = not any(recipe_in(root)[1].template for root in roots)
    _write(out / REPORT_NAME, listed, overview, has_images)


def _name(bag: Path, exclusion: ExclusionReason | None) -> str:
    """Return a recording's file name, or "An episode" if its exclusion reason is private.

    A name could tell who has withdrawn or lacks consent.
    """
    return bag.name if exclusion is None or may_name(exclusion) else "An episode"


def _reason(exclusion: ExclusionReason | None, findings: Sequence[Finding] = ()) -> str:
    """Say why an episode is left out, in words safe to publish, or '' if it is not."""
    if exclusion is None:
        return ""
    checks = (finding.check for finding in findings if finding.severity != "note")
    return public_wording(exclusion, checks)


def _write(
    path: Path, listed: Sequence[Listed], overview: Overview, has_images: bool = True
) -> None:
    """Write the HTML report to a file, unless that holds the same already.

    Raise a `UsageError` if the file cannot be written.
    """
    page = report_page(
        listed, overview.comparison, overview.latencies.sessions, has_images
    ).encode()
    try:
        if not (path.is_file() and path.read_bytes() == page):
            path.write_bytes(page)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}", "Name another file.") from error
