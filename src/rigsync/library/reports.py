"""Write the HTML report of a check or of a conversion."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from rigsync.pipeline.check import Checked
from rigsync.pipeline.commit import DatasetResult
from rigsync.pipeline.overview import Overview
from rigsync.pipeline.recipe import recipe_in
from rigsync.quality.finding import Finding
from rigsync.review.report import REPORT_NAME, Listed, report_page
from rigsync.spec.errors import UsageError
from rigsync.spec.refusal import ExclusionReason, public_wording
from rigsync.spec.vocabulary import UNKNOWN


def write_check_report(path: Path, episodes: Sequence[Checked], overview: Overview) -> None:
    listed = [
        Listed(
            episode.rules.episode_id, episode.bag.name, _reason(episode.exclusion, episode.findings)
        )
        for episode in episodes
    ]
    _write(path, listed, overview)


def write_dataset_report(out: Path, result: DatasetResult, overview: Overview) -> None:
    """Report on this call's episodes. With too few to compare, only an outdated report is removed.

    An earlier report may show an episode that has since been rejected or withdrawn.
    """
    if not (overview.comparison.ranks and result.total_episodes):
        if result.removed or any(source.change for source in result.results):
            (out / REPORT_NAME).unlink(missing_ok=True)
        return
    listed = []
    for source in result.results:
        listed += [Listed(episode_id, source.bag.name) for episode_id in source.episode_ids]
        if source.error:
            reason = public_wording(source.bar or ExclusionReason.UNFIT)
            listed.append(Listed(UNKNOWN, source.bag.name, reason))
    # Thumbnails are of the sources, and would show a camera that --like has left out.
    roots = [out / name for name in result.splits] or [out]
    has_images = not any(recipe_in(root)[1].template for root in roots)
    _write(out / REPORT_NAME, listed, overview, has_images)


def _reason(exclusion: ExclusionReason | None, findings: Sequence[Finding] = ()) -> str:
    if exclusion is None:
        return ""
    checks = (finding.check for finding in findings if finding.severity != "note")
    return public_wording(exclusion, checks)


def _write(
    path: Path, listed: Sequence[Listed], overview: Overview, has_images: bool = True
) -> None:
    """Write the HTML report to a file, unless that holds the same already."""
    page = report_page(
        listed, overview.comparison, overview.latencies.sessions, has_images
    ).encode()
    try:
        if not (path.is_file() and path.read_bytes() == page):
            path.write_bytes(page)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}", "Name another file.") from error
