"""Check episodes, and measure their latencies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from rigsync.library.options import Place, SourceOptions, input_of
from rigsync.library.progress import with_progress
from rigsync.library.reading import Words
from rigsync.library.sources import executor_of
from rigsync.quality import inspection

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from rigsync.calibration.calibrate import LatencyReport


def check(
    source: Place | Sequence[Place],
    *,
    latency: bool | None = None,
    workers: int | None = 1,
    ray: str | None = None,
    on_result: Callable[[inspection.Checked], object] = lambda checked: None,
    **told: Unpack[SourceOptions],
) -> list[inspection.Checked]:
    """Find what is wrong with each episode of bags, a store or a dataset, and keep the verdicts."""
    given, found = input_of(source, told), []
    bags = given.sources.bags
    with executor_of(ray, workers, len(bags), given.sources.paths) as executor:
        given.prepare(executor)
        for checked in inspection.check(
            bags, given.reading, with_progress("Checking", executor), latency
        ):
            found.append(checked)
            on_result(checked)
    return found


def calibrate(
    source: Place | Sequence[Place],
    *,
    where: Words = None,
    rig: Place | None = None,
    workers: int | None = 1,
) -> LatencyReport:
    """Measure each camera's latency from all of these recordings of one rig. Nothing is stored."""
    from rigsync.calibration import calibrate as measuring  # OpenCV is slow to load.

    given = input_of(source, {"where": where, "rig": rig})
    with executor_of(None, workers, len(given.sources.bags), ()) as executor:
        given.prepare(executor)
        return measuring.calibrate(
            given.sources.bags, given.reading.rig_file, with_progress("Measuring", executor)
        )
