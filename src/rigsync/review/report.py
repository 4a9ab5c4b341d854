"""One self-contained HTML page on a collection of episodes, to send to a colleague."""

from __future__ import annotations

import base64
import io
from collections import Counter
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

import numpy as np

from rigsync.bags.images.face_detector import require_detector
from rigsync.calibration.sessions import Session, cameras_of
from rigsync.quality.collection.comparison import Comparison
from rigsync.quality.collection.profile import Profile

_MOST_RANKED = 50
_BINS = 20
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 68em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; width: 100% }
td, th { border-bottom: 1px solid #d0d7de; padding: .3em .6em; text-align: left }
img { max-width: 100%; vertical-align: middle; margin-right: 2px }
figure { display: inline-block; margin: .5em 1em .5em 0; font-size: 13px; width: 200px }
figcaption { overflow-wrap: anywhere }
rect { fill: #1f5fa8 }
"""


class Listed(NamedTuple):
    """One episode. With a `reason` it is left out, and the page shows nothing else of it."""

    episode_id: str
    name: str
    reason: str = ""


def report_page(
    episodes: Sequence[Listed],
    comparison: Comparison,
    sessions: Sequence[Session],
    has_images: bool = True,
) -> str:
    """Return an HTML report on the episodes' tasks, timing, exclusions, ranking and distributions.

    It has no script, and loads nothing. An episode with a `reason` is only listed as left out, and
    an empty section is omitted. Without `has_images`, the ranking has no thumbnails.
    """
    kept = [episode for episode in episodes if not episode.reason]
    profiles = [comparison.profiles[e.episode_id] for e in kept if e.episode_id in comparison.ranks]
    left_out = [
        (escape(episode.name), escape(episode.reason)) for episode in episodes if episode.reason
    ]
    tasks = Counter(profile.task for profile in profiles).most_common()
    sections = {
        "Tasks": _table(("Task", "Episodes"), [(escape(task), str(n)) for task, n in tasks]),
        "Timing": _timing(sessions),
        "Left out": _table(("Episode", "Why"), left_out),
        "Ranking": _ranking(kept, comparison, has_images),
        "Distributions": _distributions(profiles),
    }
    body = "".join(f"<h2>{title}</h2>{text}" for title, text in sections.items() if text)
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f"<title>rigsync report</title><style>{_STYLE}</style>"
        f"<h1>{len(kept)} of {len(episodes)} episodes are fit to train on</h1>{body}</html>\n"
    )


def _timing(sessions: Sequence[Session]) -> str:
    """Return the report's section on camera latency as HTML: a plot, or why there is none.

    It is '' if the sessions have no camera to time.
    """
    cameras = cameras_of(sessions)
    if all(episode.doubt for session, name in cameras for episode in session.evidence[name]):
        # A plot would be empty, and would take longer than converting a few short episodes.
        results = {
            (escape(name), escape(f"Unverified: {run.estimate.reason}"))
            for session, name in cameras
            for run in session.runs[name]
        }
        return _table(("Camera", "Latency"), sorted(results))
    from rigsync.review.latency_plot import plot_latencies  # Matplotlib loads slowly.

    plot_latencies(sessions, "Camera latency", image := io.BytesIO())
    return (
        "<p>A delay of 0 pairs images and joints as they were recorded. "
        "The orange line is the measured latency.</p>"
        + _image("png", image.getvalue(), "How well each delay fits the motion")
    )


def _ranking(kept: Sequence[Listed], comparison: Comparison, has_images: bool) -> str:
    """Return an HTML table of the 50 worst-ranked episodes, or '' if none has a rank.

    With `has_images` each gets thumbnails. Raise an error if one is lacking because the face
    detector is not installed.
    """
    ranked = [episode for episode in kept if episode.episode_id in comparison.ranks]
    ranked.sort(key=lambda episode: comparison.ranks[episode.episode_id].place)
    rows = []
    for episode in ranked[:_MOST_RANKED]:
        views = comparison.profiles[episode.episode_id].views if has_images else {}
        if not all(view.preview for view in views.values()):
            require_detector()
        rank = comparison.ranks[episode.episode_id]
        shared = (f"like many others: {reason}" for reason in rank.shared)
        reasons = (*rank.reasons, *shared) or ("nothing stands out",)
        images = "".join(_image("jpeg", view.preview, camera) for camera, view in views.items())
        rows.append((escape(episode.name), images, "<br>".join(map(escape, reasons))))
    if not rows:
        return ""
    advice = f"The worst {len(rows)} come first. Motion cannot show whether a task failed."
    return f"<p>{advice}</p>" + _table(("Episode", "Halfway", "How it stands out"), rows)


def _distributions(profiles: Sequence[Profile]) -> str:
    """Return histograms of the episodes' lengths and of each joint's values, as HTML.

    It is '' if there are no episodes.
    """
    if not profiles:
        return ""
    figures = [_histogram("Length, s", [profile.length_s for profile in profiles])]
    for name in dict.fromkeys(name for profile in profiles for name in profile.joints):
        joints = [profile.joints[name] for profile in profiles if name in profile.joints]
        figures.append(_histogram(name, [value for joint in joints for value in joint.samples]))
    return "".join(figures)


def _histogram(title: str, values: Sequence[float]) -> str:
    """Return a histogram as an HTML figure."""
    counts, _ = np.histogram(np.round(values, 6), _BINS)
    bars = "".join(
        f'<rect x="{10 * number}" y="{60 - height:.0f}" width="9" height="{height:.0f}"/>'
        for number, height in enumerate(60 * counts / counts.max())
    )
    caption = f"{escape(title)}: {min(values):.4g} to {max(values):.4g}"
    return (
        f'<figure><svg viewBox="0 0 200 60">{bars}</svg><figcaption>{caption}</figcaption></figure>'
    )


def _table(titles: Sequence[str], rows_of_html: Iterable[Sequence[str]]) -> str:
    """Make an HTML table of cells that are HTML already, or '' if there are no rows."""
    rows = "".join(f"<tr><td>{'<td>'.join(cells)}" for cells in rows_of_html)
    return f"<table><tr><th>{'<th>'.join(titles)}{rows}</table>" if rows else ""


def _image(format: str, content: bytes, description: str) -> str:
    """Make an HTML image tag that holds the image's bytes inline."""
    address = f"data:image/{format};base64,{base64.b64encode(content).decode()}"
    return f'<img alt="{escape(description)}" src="{address}">'
