"""`rigsync view`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from rigsync.cli.options import BlurFaces, Changes, KeepFaces, RigOverride, Where
from rigsync.library.options import options_of
from rigsync.library.sources import find
from rigsync.pipeline.check import checked_trail, exclusion
from rigsync.pipeline.load import load
from rigsync.pipeline.measure import measure
from rigsync.pipeline.plan import plan
from rigsync.spec.errors import UsageError
from rigsync.spec.refusal import ExclusionReason
from rigsync.spec.secrets import without_secrets


def command(
    source: Annotated[str, typer.Argument(metavar="BAG", help="Bags, a dataset, or a store.")],
    episode: Annotated[int, typer.Option(min=0, help="Which of them, counted from 0.")] = 0,
    where: Where = None,
    rig: RigOverride = None,
    changes: Changes = None,
    keep_faces: KeepFaces = False,
    blur_faces: BlurFaces = False,
    save: Annotated[Path | None, typer.Option(help="Write this .rrd, and open no viewer.")] = None,
) -> None:
    """Open an episode in Rerun, with its raw and aligned streams and its findings.

    A withdrawn episode opens with a warning, and --save refuses it.
    """
    from rigsync.review import rerun_log

    if save and (save.suffix != ".rrd" or not save.parent.is_dir()):
        raise UsageError(f"Cannot save to {save}", "Name an .rrd file in a folder that exists.")
    options = options_of(
        {
            "where": where,
            "rig": rig,
            "set": changes,
            "keep_faces": keep_faces,
            "blur_faces": blur_faces,
        }
    )
    bags = find(source, options).bags
    if episode >= len(bags):
        cause = f"{without_secrets(source)} has no episode {episode}"
        raise UsageError(cause, f"Give 0 to {len(bags) - 1}.")
    if len(bags) > 1:
        print(f"{bags[episode]}, one of {len(bags)}; --episode picks another", file=sys.stderr)
    sources = plan(bags, options)
    measure(sources)
    with sources[episode].bag.opened() as bag:
        demonstration = load(bag, sources[episode].options)[0]
        trail = checked_trail(demonstration)
        findings = trail.rules.findings if trail.rules else ()
        if (
            reason := exclusion(demonstration, trail, options.selection)
        ) and reason.reason is ExclusionReason.WITHDRAWN:
            if save:  # A file gets passed on.
                raise reason.error()
            print(f"warning: {reason}", file=sys.stderr)
        if save:
            rerun_log.save(demonstration, findings, save)
            print(save)
        else:
            rerun_log.show(demonstration, findings)
