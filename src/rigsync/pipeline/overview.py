"""What the stages learn of all episodes together, for a caller that reports on them."""

from __future__ import annotations

from dataclasses import dataclass, field

from rigsync.calibration.sessions import Latencies
from rigsync.pipeline.plan import OnPlanned, show_draft
from rigsync.quality.collection.comparison import Comparison


@dataclass
class Overview:
    """The pipeline fills it in before it gives the first episode's result.

    `on_planned` hears of the sources before any is measured, and of what was drafted for them.
    """

    on_planned: OnPlanned = show_draft
    latencies: Latencies = field(default_factory=Latencies)
    comparison: Comparison = field(default_factory=Comparison)
