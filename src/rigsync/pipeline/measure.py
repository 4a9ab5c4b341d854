"""Stage 2: measure each camera's latency, pooled over all of its episodes."""

from __future__ import annotations

from collections.abc import Sequence

from rigsync.calibration.sessions import Latencies, measure_latencies
from rigsync.episodes.executors import Executor
from rigsync.pipeline.plan import Source


def measure(sources: Sequence[Source], executor: Executor = map, anew: bool = False) -> Latencies:
    """Measure the latencies, and give each recording its own for the later stages.

    They are saved unless this is a dry run. With `anew`, evidence that is kept is not used.
    """
    latencies = measure_latencies(sources, executor, anew)
    if any(source.options.dry_run for source in sources):
        latencies.apply()
    else:
        latencies.save()
    return latencies
