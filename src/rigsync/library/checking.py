"""Check episodes, and measure their latencies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from rigsync.library.describing import introduce_bags
from rigsync.library.options import Place, SourceKeywords, Words, options_of, path_of
from rigsync.library.progress import WithProgress
from rigsync.library.reports import write_check_report
from rigsync.library.sources import executor_of, find
from rigsync.pipeline import check as stage
from rigsync.pipeline.overview import Overview
from rigsync.pipeline.plan import plan
from rigsync.spec.errors import UsageError

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from rigsync.calibration.calibrate import LatencyReport


def check(
    source: Place | Sequence[Place],
    *,
    latency: bool | None = None,
    report: Place | None = None,
    workers: int | None = 1,
    ray: str | None = None,
    on_result: Callable[[stage.Checked], object] = lambda checked: None,
    verbose: bool = False,
    **keywords: Unpack[SourceKeywords],
) -> list[stage.Checked]:
    """Find what is wrong with each episode, and keep the verdicts.

    Args:
        source: Bags, folders of bags, datasets, or one store.
        latency: True to measure latencies anew, and False not to measure them at all. By
            default, what an earlier call has measured is used again.
        report: An HTML file to write, with the timing, the ranking and what is left out.
        workers: How many processes to use. None takes one a core, unless the job is small.
        ray: The address of a Ray cluster to work on.
        on_result: Called with each episode's result as soon as it is known.
        verbose: Print what a drafted rig file takes, and what it leaves out.
        keywords: The options of `rigsync check`, such as `rig`, `set` and `where`.

    Returns:
        Each episode's `bag`, `verdict`, `findings` and `latencies`, in the order of the input.

    Raises:
        RigsyncError: If a path or an option is wrong. A bad episode raises nothing.
    """
    options = options_of(keywords)
    if (report_path := path_of(report)) and report_path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"The report cannot be written to {report}", "End its name with .html.")
    sources = find(source, options)
    overview = Overview(partial(introduce_bags, verbose))
    results = []
    with executor_of(ray, workers, len(sources.bags), sources.paths) as executor:
        showing = WithProgress(executor)
        for checked in stage.check(sources.bags, options, showing, latency, overview):
            results.append(checked)
            on_result(checked)
    if report_path:
        write_check_report(report_path, results, overview)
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
        workers: How many processes to use. None takes one a core, unless the job is small.

    Returns:
        A report whose `streams` have a `latency_ms` and an `uncertainty_ms`, or else a `reason`.

    Raises:
        RigsyncError: If no recording can be read, or they are of several rigs.
    """
    from rigsync.calibration import calibrate as measuring  # OpenCV is slow to load.

    options = options_of({"where": where, "rig": rig})
    found = find(source, options)
    bags = found.bags
    with executor_of(None, workers, len(bags), found.paths) as executor:
        plan(bags, options, executor)
        return measuring.calibrate(bags, options.rig_file, WithProgress(executor))
