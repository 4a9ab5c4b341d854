"""`rigsync up`: run a rig until Ctrl-C."""

from __future__ import annotations

import signal
import time
from pathlib import Path
from typing import Annotated

import typer

from rigsync.spec.rig_file import RigFile

PATIENCE_S = 10.0


def command(
    rig: Annotated[Path, typer.Option(help="The rig file.")],
    data: Annotated[Path, typer.Option(help="The folder for bags and the dataset.")],
    isolate: Annotated[
        bool,
        typer.Option(
            help="Keep a rig of rigsync's own drivers on this host, in a ROS domain of its own."
        ),
    ] = True,
) -> None:
    """Run a rig until Ctrl-C."""
    RigFile.load(rig)  # a wrong file is reported even where ROS is missing
    from rigsync.nodes.client import run_rig

    # A flag instead of KeyboardInterrupt, so that a second Ctrl-C cannot cut the closing short.
    signals: list[int] = []
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, lambda received, _: signals.append(received))

    with run_rig(rig, data, isolate=isolate, ready=False) as running:
        plan = running.plan
        domain_id = plan.environment["ROS_DOMAIN_ID"] or "0"
        _say(f"Starting {plan.rig_id} under {plan.namespace}, ROS_DOMAIN_ID={domain_id}")
        complain_at_s = time.monotonic() + PATIENCE_S
        printed_problems: list[str] = []
        while not signals and (problems := running.waiting_for()):
            if time.monotonic() > complain_at_s and problems != printed_problems:
                _say(f"Waiting: {'; '.join(problems)}")
                printed_problems = problems
            time.sleep(0.1)
        if not signals and all(node.name != "recorder" for node in plan.nodes):
            _say("This host's part is up. The first under 'hosts' records.")
        elif not signals:
            _say(f"Ready, recording into {plan.data}.")
            while not signals and not (view := running.console_view(0.1)):
                pass
            if not signals and view:
                _say(f"Console page: {view.page}\nIn a terminal: rigsync console")
        while not signals:
            time.sleep(0.1)
    _say("Stopped.")


def _say(text: str) -> None:
    """Print a line at once."""
    print(text, flush=True)
