"""What the stages learn of all episodes together, for a caller that reports on them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from rigsync.calibration.sessions import Latencies
from rigsync.pipeline.plan import Source
from rigsync.quality.collection.comparison import Comparison


def _show_draft(sources: Sequence[Source], draft_summary: Sequence[str]) -> None:
    for line in draft_summary:
        print(line, file=sys.stderr)


@dataclass
class Overview:
    """The pipeline fills it in before it gives the first episode's result.

    `on_planned` hears of the sources before any is measured, and of what was drafted for them.
    """

    on_planned: Callable[[Sequence[Source], Sequence[str]], None] = _show_draft
    latencies: Latencies = field(default_factory=Latencies)
    comparison: Comparison = field(default_factory=Comparison)
