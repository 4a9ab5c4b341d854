"""What the stages learn of all episodes together, for a caller that reports on them."""

from __future__ import annotations

from dataclasses import dataclass, field

from rigsync.calibration.sessions import Latencies
from rigsync.quality.collection.comparison import Comparison


@dataclass
class Overview:
    """The pipeline fills it in before it gives the first episode's result."""

    latencies: Latencies = field(default_factory=Latencies)
    comparison: Comparison = field(default_factory=Comparison)
