"""Append each finished episode to the rig's dataset, with the CPU that recording leaves over."""

from __future__ import annotations

import os

from rigsync.nodes.shell import ERROR, OK, WARN, Shell
from rigsync.pipeline.convert import Settings, convert
from rigsync.pipeline.watch import BagWatch
from rigsync.spec.errors import RigsyncError

LOOK_PERIOD_S = 0.5
RETRY_PERIOD_S = 10.0


class _StoppedError(Exception):
    """The rig is shutting down. The episode is converted at its next start."""


def run(shell: Shell) -> None:
    os.nice(19)
    watch = BagWatch(shell.data / "bags")

    def stop_if_asked(_: float) -> None:
        if shell.stopping.is_set():
            raise _StoppedError

    while not shell.stopping.wait(LOOK_PERIOD_S):
        if not (bags := watch.changed()):
            continue
        try:
            report = convert(bags, shell.data / "dataset", Settings(), progress=stop_if_asked)
        except _StoppedError:
            return
        except RigsyncError as error:
            # The dataset cannot be opened, perhaps because `rigsync convert` holds it.
            shell.log.error(str(error))
            shell.report("converter", ERROR, str(error))
            shell.stopping.wait(RETRY_PERIOD_S)
            continue
        watch.mark_done()
        for result in report.results:
            if result.status != "unchanged":
                text = f"{result.bag}: {result.error or 'added to the dataset'}"
                level = {"converted": OK, "left_out": WARN}.get(result.status, ERROR)
                shell.log.info(text)
                values = {"status": result.status, "total_episodes": report.total_episodes}
                shell.report("converter", level, text, values)
