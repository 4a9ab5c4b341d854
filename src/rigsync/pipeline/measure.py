"""Stage 2: measure each camera's latency, pooled over all of its episodes."""

from __future__ import annotations

from collections.abc import Sequence

from rigsync.calibration.sessions import Latencies, measure_latencies
from rigsync.episodes.executors import Executor
from rigsync.pipeline.plan import Source


def measure(sources: Sequence[Source], executor: Executor = map, anew: bool = False) -> Latencies:
    """Measure the cameras' latencies from the motion, pooled over each session, and return them.

    Each recording's result is added to its sidecar, where the later stages read it. In a dry run or
    on a read-only disk it is kept on the `Bag` object alone. With `anew`, the images are decoded
    again even if an earlier measurement is stored.
    """
    latencies = measure_latencies(sources, executor, anew)
    if any(source.options.dry_run for source in sources):
        latencies.apply()
    else:
        latencies.save()
    return latencies
