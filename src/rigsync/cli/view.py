"""`rigsync view`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from rigsync.calibration.sessions import measure_latencies
from rigsync.cli.options import Changes, RigOverride, Where
from rigsync.episodes.takes import planned_takes
from rigsync.library.reading import draft_for, reading_of
from rigsync.library.sources import sources_of
from rigsync.quality.inspection import rules_on, trail_of
from rigsync.spec.errors import UsageError
from rigsync.spec.secrets import without_secrets


def command(
    source: Annotated[str, typer.Argument(metavar="BAG", help="Bags, a dataset, or a store.")],
    episode: Annotated[int, typer.Option(min=0, help="Which of them, counted from 0.")] = 0,
    where: Where = None,
    rig: RigOverride = None,
    changes: Changes = None,
    save: Annotated[Path | None, typer.Option(help="Write this .rrd, and open no viewer.")] = None,
) -> None:
    """Open an episode in Rerun, with its raw and aligned streams and its findings."""
    from rigsync.review import rerun_log

    if save and (save.suffix != ".rrd" or not save.parent.is_dir()):
        raise UsageError(f"Cannot save to {save}", "Name an .rrd file in a folder that exists.")
    reading = reading_of(rig=rig, changes=changes)
    bags = sources_of([source], where, reading=reading).bags
    if episode >= len(bags):
        cause = f"{without_secrets(source)} has no episode {episode}"
        raise UsageError(cause, f"Give 0 to {len(bags) - 1}.")
    if len(bags) > 1:
        print(f"{bags[episode]}, one of {len(bags)}; --episode picks another", file=sys.stderr)
    draft_for(bags, reading.rig_file)
    measure_latencies([(bag, reading) for bag in bags]).save()
    with bags[episode].opened() as bag:
        trail = trail_of(take := planned_takes(bag, reading)[0])
        verdict = trail.rules if trail.rules and not trail.is_due else rules_on(take)
        if save:
            rerun_log.save(take, verdict.findings, save)
            print(save)
        else:
            rerun_log.show(take, verdict.findings)
