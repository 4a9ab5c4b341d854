"""Check each finished episode and append it to the dataset, on the CPU that recording leaves."""

from __future__ import annotations

import contextlib
import os
from collections import deque
from pathlib import Path

from rigsync.bags.bag import Bag
from rigsync.bags.metadata import METADATA_NAME
from rigsync.bags.sidecar import SIDECAR_NAME, read_entries
from rigsync.datasets.convert import convert
from rigsync.datasets.prepare import BagResult, ConvertOptions
from rigsync.episodes.takes import ReadOptions, planned_takes
from rigsync.episodes.watch import BagWatch
from rigsync.fleet.folder import as_remembered
from rigsync.launcher.memory import trim_heap
from rigsync.nodes.bridge import to_rgb
from rigsync.nodes.shell import ERROR, OK, WARN, Shell
from rigsync.quality.cameras import measure_movement
from rigsync.quality.inspection import check, trail_of
from rigsync.quality.programs import use_program
from rigsync.spec.errors import RigsyncError
from rigsync.spec.program import program_path
from rigsync.spec.vocabulary import Standing
from rigsync.sync.measured import MeasuredLatencies

LOOK_PERIOD_S = 0.5
RETRY_PERIOD_S = 10.0
_READING = ReadOptions(fallback=to_rgb)


class _StoppedError(Exception):
    """The rig is shutting down. The episode is converted at its next start."""


def run(shell: Shell) -> None:
    _give_way()
    watch, dataset = BagWatch(shell.data / "bags"), shell.data / "dataset"
    measured = MeasuredLatencies(shell.rig_file, shell.data)
    path, program = program_path(shell.rig_file), None
    logged: deque[str] = deque(maxlen=100)  # A bag is looked at again whenever its sidecar grows.

    def stop_if_asked(_: float) -> None:
        if shell.stopping.is_set():
            raise _StoppedError

    while not shell.stopping.wait(LOOK_PERIOD_S):
        try:
            # A withdrawal holds for the episodes that are in the dataset already.
            if path and (edited := use_program(path)) != program:
                program, watch = edited, BagWatch(shell.data / "bags")
            if not (bags := watch.changed()):
                continue
            # The operator is waiting for this, so it comes first and leaves latency for later.
            _judge(shell, [bag for bag in bags if not _has_verdict(bag)])
            handles = list(map(Bag, bags))
            for handle in handles:
                handle.program = program
            handles = as_remembered(handles, dataset, _READING)
            report = convert(
                handles, dataset, ConvertOptions(reading=_READING), progress=stop_if_asked
            )
            _pass_on(measured, bags)
            for bag in bags:
                stop_if_asked(0)
                measure_movement(Bag(bag), shell.rig_file)
            # The operator is to hear of a given latency that has now proved wrong.
            _judge(shell, [r.bag for r in report.results[-1:] if _is_due(r.bag)])
        except _StoppedError:
            return
        except RigsyncError as error:
            # The dataset cannot be opened, perhaps because `rigsync convert` holds it.
            shell.log.error(str(error))
            shell.report("converter", ERROR, str(error))
            shell.stopping.wait(RETRY_PERIOD_S)
            continue
        trim_heap()
        for result in report.results:
            if result.status != "unchanged":
                _tell(shell, result, report.total_episodes, logged)
        # A disk that was full may have room later. Other failures would only recur.
        if any(isinstance(r.error and r.error.__cause__, OSError) for r in report.results):
            shell.stopping.wait(RETRY_PERIOD_S)
        else:
            watch.mark_done()


def _pass_on(measured: MeasuredLatencies, paths: list[Path]) -> None:
    """The newest episode has the result that holds now."""
    with contextlib.suppress(RigsyncError, OSError):  # The conversion has reported it.
        bag = Bag(max(paths, key=lambda path: (path / METADATA_NAME).stat().st_mtime_ns))
        measured.keep(bag.rig_text, bag.entries)


def _tell(shell: Shell, result: BagResult, total_episodes: int, logged: deque[str]) -> None:
    done = (
        f"{result.change} in the dataset: {result.why}" if result.change else "added to the dataset"
    )
    text = f"{result.bag}: {result.error or done}"
    level = {"converted": OK, "left_out": WARN}.get(result.status, ERROR)
    values = {"status": result.status, "total_episodes": total_episodes}
    shell.report("converter", level, text, values)
    if text in logged:
        return
    logged.append(text)
    if level == ERROR:  # rclpy allows each line of code one severity.
        shell.log.error(text)
    else:
        shell.log.info(text)


def _give_way() -> None:
    os.nice(19)
    # Desktop kernels share the CPU evenly between sessions, and `up` gives each node its own.
    # A tenth of a driver's share still brings the operator a verdict on a busy machine.
    if os.getsid(0) == os.getpid():
        with contextlib.suppress(OSError):
            Path("/proc/self/autogroup").write_text("10")


def _has_verdict(bag: Path) -> bool:
    try:
        return any(entry["kind"] == "verdict" for entry in read_entries(bag / SIDECAR_NAME))
    except RigsyncError:
        return False


def _is_due(bag: Path) -> bool:
    with contextlib.suppress(RigsyncError, OSError):
        return trail_of(planned_takes(Bag(bag), _READING)[0]).is_due
    return False


def _judge(shell: Shell, bags: list[Path]) -> None:
    for checked in check(list(map(Bag, bags)), _READING, latency=False):
        verdict = checked.verdict
        level = {Standing.NEEDS_REVIEW: WARN, Standing.EXCLUDED: ERROR}.get(verdict.standing, OK)
        shell.log.info(f"{checked.bag}: {verdict.standing.printed}, {verdict.why}")
        values = {"episode_id": verdict.episode_id, "verdict": verdict.standing.printed}
        shell.report("checker", level, verdict.why, values)
        if shell.stopping.is_set():
            raise _StoppedError
