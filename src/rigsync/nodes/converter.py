"""Check each finished episode and append it to the dataset, on the CPU that recording leaves."""

from __future__ import annotations

import contextlib
import os
from collections import deque
from pathlib import Path

from rigsync.bags.bag import Bag
from rigsync.bags.metadata import METADATA_NAME
from rigsync.bags.sidecar import SIDECAR_NAME, read_entries
from rigsync.collection.folder import as_remembered
from rigsync.episodes.demonstrations import planned_demonstrations
from rigsync.episodes.watch import BagWatch
from rigsync.nodes.bridge import to_rgb
from rigsync.nodes.shell import Shell
from rigsync.pipeline.check import check
from rigsync.pipeline.commit import DatasetResult
from rigsync.pipeline.convert import Execution, convert
from rigsync.pipeline.jobs import BagResult
from rigsync.quality.cameras import measure_movement
from rigsync.quality.inspection import trail_of
from rigsync.quality.programs import use_program
from rigsync.spec.diagnostics import ERROR, OK, WARN
from rigsync.spec.errors import RigsyncError
from rigsync.spec.memory import trim_heap
from rigsync.spec.options import Options
from rigsync.spec.program import Program, program_path
from rigsync.spec.vocabulary import Standing
from rigsync.sync.measured import MeasuredLatencies

LOOK_PERIOD_S = 0.5
RETRY_PERIOD_S = 10.0
_READING = Options(fallback=to_rgb)


class _StoppedError(Exception):
    """The rig is shutting down. The episode is converted at its next start."""


def run(shell: Shell) -> None:
    """Run the converter node: check each finished bag, and keep the rig's dataset up to date.

    It lowers this process's priority first. An edit of the program file has every bag looked at
    again, and an error is reported and tried again later rather than raised.
    """
    _give_way()
    watch = BagWatch(shell.data / "bags")
    measured = MeasuredLatencies(shell.rig_file, shell.data)
    path, program = program_path(shell.rig_file), None
    logged: deque[str] = deque(maxlen=100)  # A bag is looked at again whenever its sidecar grows.

    while not shell.stopping.wait(LOOK_PERIOD_S):
        try:
            # A withdrawal holds for the episodes that are in the dataset already.
            if path and (edited := use_program(path)) != program:
                program, watch = edited, BagWatch(shell.data / "bags")
            if not (bags := watch.changed()):
                continue
            report = _take_in(shell, bags, program, measured)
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


def _take_in(
    shell: Shell, paths: list[Path], program: Program | None, measured: MeasuredLatencies
) -> DatasetResult:
    """Check these bags, convert them into the rig's dataset, and return the conversion's result.

    It also saves the measured latencies for the running rig, and notes in each bag whether a fixed
    camera has moved. Raise a `_StoppedError` if the node is told to stop meanwhile.
    """
    # The operator is waiting for this, so it comes first and leaves latency for later.
    _judge(shell, [path for path in paths if not _has_verdict(path)])
    bags, dataset = list(map(Bag, paths)), shell.data / "dataset"
    for bag in bags:
        bag.program = program
    execution = Execution(progress=lambda _: _stop_if_asked(shell))
    report = convert(as_remembered(bags, dataset, _READING), dataset, _READING, execution)
    _pass_on(measured, paths)
    for path in paths:
        _stop_if_asked(shell)
        measure_movement(Bag(path), shell.rig_file)
    # The operator is to hear of a given latency that has now proved wrong.
    _judge(shell, [r.bag for r in report.results[-1:] if _is_due(r.bag)])
    return report


def _stop_if_asked(shell: Shell) -> None:
    """Raise an internal error that ends the work if the node is shutting down."""
    if shell.stopping.is_set():
        raise _StoppedError


def _pass_on(measured: MeasuredLatencies, paths: list[Path]) -> None:
    """Save the latencies measured on the newest of these bags, for live alignment to use.

    Errors of reading or writing are ignored, since the conversion has reported them.
    """
    with contextlib.suppress(RigsyncError, OSError):  # The conversion has reported it.
        bag = Bag(max(paths, key=lambda path: (path / METADATA_NAME).stat().st_mtime_ns))
        measured.keep(bag.rig_text, bag.entries)


def _tell(shell: Shell, result: BagResult, total_episodes: int, logged: deque[str]) -> None:
    """Report what became of one bag on `/diagnostics`, and log it unless that text is in `logged`.

    A text that is logged is added to `logged`.
    """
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
    """Lower this process's priority, so that recording always comes first."""
    os.nice(19)
    # Desktop kernels share the CPU evenly between sessions, and `up` gives each node its own.
    # A tenth of a driver's share still brings the operator a verdict on a busy machine.
    if os.getsid(0) == os.getpid():
        with contextlib.suppress(OSError):
            Path("/proc/self/autogroup").write_text("10")


def _has_verdict(bag: Path) -> bool:
    """Tell whether a bag's sidecar holds a verdict. An unreadable one holds none."""
    try:
        return any(entry["kind"] == "verdict" for entry in read_entries(bag / SIDECAR_NAME))
    except RigsyncError:
        return False


def _is_due(bag: Path) -> bool:
    """Tell whether a bag's first episode waits to be checked. An unreadable bag does not."""
    with contextlib.suppress(RigsyncError, OSError):
        return trail_of(planned_demonstrations(Bag(bag), _READING)[0]).is_due
    return False


def _judge(shell: Shell, bags: list[Path]) -> None:
    """Run the quality checks on these bags, and store, log and report each episode's verdict.

    Latencies are not measured. Raise a `_StoppedError` if the node is told to stop meanwhile.
    """
    for checked in check(list(map(Bag, bags)), _READING, latency=False):
        verdict = checked.verdict
        level = {Standing.NEEDS_REVIEW: WARN, Standing.EXCLUDED: ERROR}.get(verdict.standing, OK)
        shell.log.info(f"{checked.bag}: {verdict.standing.printed}, {verdict.why}")
        values = {"episode_id": verdict.episode_id, "verdict": verdict.standing.printed}
        shell.report("checker", level, verdict.why, values)
        _stop_if_asked(shell)
