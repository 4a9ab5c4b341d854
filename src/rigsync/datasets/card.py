"""The dataset card, made from the manifest alone."""

from __future__ import annotations

import html
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from rigsync.datasets.manifest import MANIFEST, EpisodeEntry, LeftOut, Manifest
from rigsync.datasets.timing import StreamTiming, advice, timing_of
from rigsync.spec.vocabulary import UNKNOWN, LatencyFrom

CARD = "README.md"

_MAX_ROWS = 30
_MAX_NAMES = 10  # of the sources that are left out for one reason
_NO_ACTION = "There is no action: this dataset holds only what was observed, and the task."
_GOT = {LatencyFrom.UNVERIFIED: "timing unverified", LatencyFrom.STAMPS: "as stamped"}


def card(manifest: Manifest, usage: str) -> str:
    """Return the dataset card as Markdown, under the header that the Hugging Face Hub reads.

    `usage` is the Markdown that says how to open a dataset of this format.
    """
    layout, entries = manifest.layout, manifest.episodes
    steps = sum(entry.steps for entry in entries)
    is_lerobot = manifest.format.startswith("lerobot")
    tag = "LeRobot" if is_lerobot else manifest.format.upper()
    header = f"task_categories: [robotics]\ntags: [{tag}, rigsync]"
    if is_lerobot:
        header += "\nconfigs: [{config_name: default, data_files: data/*/*.parquet}]"
    about = [
        ("Embodiment", layout.robot),
        ("Control rate", f"{layout.fps} Hz"),
        ("Episodes", len(entries)),
        ("Steps", f"{steps} ({steps / layout.fps / 60:.1f} minutes)"),
    ]
    cameras = [
        (
            name,
            ", ".join(sorted({entry.mounts.get(name, UNKNOWN) for entry in entries})),
            f"{camera.width}x{camera.height}",
            "Depth in mm; 0 is invalid" if camera.is_depth else "RGB",
        )
        for name, camera in layout.cameras.items()
    ]
    dimensions = [
        (key, ", ".join(f"{n} ({u})" for n, u in zip(v.names, v.units, strict=True)))
        for key, v in layout.vectors.items()
    ]
    action = [
        (stream, ", ".join(f"{key}: {json.dumps(value)}" for key, value in meaning.items()))
        for stream, meaning in layout.action.items()
    ]
    has_action = any("action" in key.lower() for key in layout.vectors)
    sections = {
        "Opening it": usage,
        "Tasks": _counts("Task", (entry.task for entry in entries)),
        "Subtasks": _counts("Subtask", (t for e in entries for t in _subtasks(e))),
        "Outcomes": _counts("Outcome", (entry.outcome for entry in entries)),
        "Cameras": _table(("Camera", "Mount", "Size", "Holds"), cameras),
        "Timing": _timing(timing_of(entries)),
        "Features": _table(("Feature", "Dimensions and units"), dimensions),
        "Action": _table(("Stream", "Meaning"), action) if has_action else _NO_ACTION,
        "Transforms": _counts("Transform", (t for entry in entries for t in entry.transforms)),
        "Left out": _left_out(list(manifest.left_out.values())),
        "Provenance": (
            f"`{MANIFEST}` lists every episode. `provenance/episodes/` holds each one's bag "
            "checksums, record, rig file and settings.\n\n"
            "rigsync keeps this card up to date until you edit it, to add a licence for example."
        ),
    }
    parts = [f"---\n{header}\n---", f"# Demonstrations on {_cell(layout.robot)}"]
    parts += [_table(("Property", "Value"), about)]
    parts += [f"## {title}\n\n{text}" for title, text in sections.items() if text]
    return "\n\n".join(parts) + "\n"


def _timing(timing: list[StreamTiming]) -> str:
    """Return the card's section on timing as Markdown, or the empty text if there is no stream."""
    titles = "Stream", "Latency, ms", "Got", "95% interval, ms", "Skew left, ms", "Invalid steps"
    rows = [
        (
            row.stream,
            row.latency,
            _GOT.get(row.latency_from, row.latency_from),
            "" if row.uncertainty_ms is None else f"±{row.uncertainty_ms:.1f}",
            f"{row.skew_ms:.1f}",
            f"{row.invalid_share:.2%}",
            row.episodes,
        )
        for row in timing
    ]
    table = _table((*titles, "Episodes"), rows)
    if not rows:
        return table
    explanation = (
        "Each stream's latency has been taken off its stamps. The skew is the 99th percentile "
        "of how far a value lies from its step, in the worst episode. Steps fall on the frames of "
        "one camera, so any other camera stays up to half a frame off."
    )
    return table + "\n\n" + " ".join([explanation, *map(_cell, advice(timing))])


def _left_out(sources: Sequence[LeftOut]) -> str:
    """Return a Markdown table of how many episodes are excluded for each reason.

    It names the first few sources of each, among those that have a name. With none it is empty.
    """
    counts = Counter(reason for source in sources for reason in source.reasons)
    rows = []
    for reason, count in sorted(counts.items(), key=lambda row: (-row[1], row[0])):
        names = sorted(
            source.name for source in sources if source.name and reason in source.reasons
        )
        more = f" and {len(names) - _MAX_NAMES} more" if len(names) > _MAX_NAMES else ""
        rows.append((reason, count, ", ".join(names[:_MAX_NAMES]) + more))
    columns = 3 if any(source.name for source in sources) else 2
    return _table(("Why", "Episodes", "From")[:columns], [row[:columns] for row in rows])


def _subtasks(entry: EpisodeEntry) -> list[str]:
    """Return an episode's subtask texts, once each, without the episode's own task."""
    return list(dict.fromkeys(text for _, text in entry.subtasks if text != entry.task))


def _counts(title: str, values: Iterable[str]) -> str:
    """Return a Markdown table of how often each value occurs, for the `_MAX_ROWS` commonest."""
    counts = Counter(values).most_common()
    more = len(counts) - _MAX_ROWS
    rest = f"\n\nThe manifest lists {more} more." if more > 0 else ""
    return _table((title, "Episodes"), counts[:_MAX_ROWS]) + rest


def _table(titles: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Return a Markdown table, or nothing if it has no rows."""
    lines = [titles, ["---"] * len(titles), *rows] if rows else []
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(value: object) -> str:
    """Escape a value for a Markdown table, so that it makes no tag, link, image or emphasis."""
    text = html.escape(" ".join(str(value).split()), quote=False)
    return re.sub(r"[\\|`*~$\[\]]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", text)
