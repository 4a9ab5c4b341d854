"""Check episodes, and measure their latencies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from rigsync.library.options import Place, SourceKeywords, Words, options_of
from rigsync.library.progress import with_progress
from rigsync.library.sources import executor_of, find
from rigsync.pipeline import check as stage
from rigsync.pipeline.plan import plan

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from rigsync.calibration.calibrate import LatencyReport


def check(
    source: Place | Sequence[Place],
    *,
    latency: bool | None = None,
    workers: int | None = 1,
    ray: str | None = None,
    on_result: Callable[[stage.Checked], object] = lambda checked: None,
    **keywords: Unpack[SourceKeywords],
) -> list[stage.Checked]:
    """Find what is wrong with each episode, and keep the verdicts.

    Args:
        source: Bags, folders of bags, datasets, or one store.
        latency: True to measure latencies anew, and False not to measure them at all.
        workers: How many processes to use. None takes one for every two cores.
        ray: The address of a Ray cluster to work on.
        on_result: Called with each episode's result as soon as it is known.
        keywords: The options of `rigsync check`, such as `rig`, `set` and `where`.

    Returns:
        Each episode's `bag`, `verdict`, `findings` and `latencies`, in the order of the input.

    Raises:
        RigsyncError: If a path or an option is wrong. A bad episode raises nothing.
    """
    options = options_of(keywords)
    found, results = find(source, options), []
    with executor_of(ray, workers, len(found.bags), found.paths) as executor:
        for checked in stage.check(
            found.bags, options, with_progress("Checking", executor), latency
        ):
            results.append(checked)
            on_result(checked)
    return results


def calibrate(
    source: Place | Sequence[Place],
    *,
    where: Words = None,
    rig: Place | None = None,
    workers: int | None = 1,
) -> LatencyReport:
    """Measure each camera's latency from all of these recordings of one rig. Nothing is stored.

    Args:
        source: Bags, folders of bags, datasets, or one store.
        where: Filters such as "site=north", all of which an episode must fit.
        rig: A rig file, in place of the stored or drafted one.
        workers: How many processes to use. None takes one for every two cores.

    Returns:
        A report whose `streams` have a `latency_ms` and an `uncertainty_ms`, or else a `reason`.

    Raises:
        RigsyncError: If no recording can be read, or they are of several rigs.
    """
    from rigsync.calibration import calibrate as measuring  # OpenCV is slow to load.

    options = options_of({"where": where, "rig": rig})
    bags = find(source, options).bags
    with executor_of(None, workers, len(bags), ()) as executor:
        plan(bags, options, executor)
        return measuring.calibrate(bags, options.rig_file, with_progress("Measuring", executor))
