"""`rigsync calibrate`."""

from __future__ import annotations

import datetime
import sys
from typing import Annotated

import typer

from rigsync.calibration.calibrate import LatencyReport
from rigsync.calibration.keep import apply_to_episodes, write_rig_file
from rigsync.cli.options import AsJson, BagsOrStore, RigOverride, Where, Workers, show
from rigsync.library.checking import calibrate
from rigsync.library.sources import find
from rigsync.spec.errors import UsageError
from rigsync.spec.options import Options
from rigsync.spec.secrets import without_secrets
from rigsync.timing.estimate import Estimate

Day = Annotated[
    datetime.datetime | None,
    typer.Option(formats=["%Y-%m-%d"], help="Limits --apply-to. A UTC day, itself included."),
]


def command(
    paths: BagsOrStore,
    where: Where = None,
    rig: RigOverride = None,
    write: Annotated[bool, typer.Option("--write", help="Put the result in the rig file.")] = False,
    apply_to: Annotated[
        str | None, typer.Option(help="Correct this rig's episodes in a folder of bags or a store.")
    ] = None,
    since: Day = None,
    until: Day = None,
    workers: Workers = None,
    as_json: AsJson = False,
) -> None:
    """Measure each camera's latency from ordinary recordings.

    Nothing is changed without --write or --apply-to.
    Exit 1 if a bag cannot be read; the others still give a result.
    """
    first, last = (since or datetime.datetime.min).date(), (until or datetime.datetime.max).date()
    if write and rig is None:
        raise UsageError("--write needs a rig file to change", "Name it with --rig.")
    if (since or until) and apply_to is None:
        raise UsageError("--since and --until choose episodes to correct", "Add --apply-to FOLDER.")
    if first > last:
        raise UsageError(f"--since {first} is after --until {last}", "Swap them.")
    earlier = find(apply_to, Options()).bags if apply_to else []
    report = calibrate(paths, where=where, rig=rig, workers=workers)
    for bag, reason in report.unread.items():
        print(f"{bag}: left out: {reason}", file=sys.stderr)
    if not as_json:
        print("\n".join(_lines(report)))
    written = write_rig_file(rig, report) if rig and write else []
    corrected = apply_to_episodes(earlier, report, first, last)
    lines = [f"{rig}: {'set ' + ', '.join(written) if written else 'unchanged'}"] if write else []
    if apply_to:
        name = without_secrets(apply_to)
        lines.append(f"{name}: corrected {len(corrected)} of {len(earlier)} episodes")
    show(as_json, _as_json(report) | {"written": written, "corrected": corrected}, lines)
    raise typer.Exit(1 if report.unread else 0)


def _text(estimate: Estimate) -> str:
    """Spell a latency with its interval, or say why there is none."""
    if estimate.latency_ms is None:
        return f"cannot tell: {estimate.reason}"
    return f"{estimate.latency_ms:.1f} +/- {estimate.uncertainty_ms:.1f} ms"


def _lines(report: LatencyReport) -> list[str]:
    """Put a calibration's latencies and command lags into lines for the terminal."""
    lines = [f"Latency against '{report.reference}', with its 95% interval:"]
    for name, estimate in report.streams.items():
        stream = report.rig.streams[name]
        given = f" (the rig says {stream.latency_ms:g})" if stream.has_latency else ""
        lines.append(f"  {name}: {_text(estimate)}{given}")
        for group in report.groups.get(name, ()):
            lines += [f"    {_text(group.estimate)} in", *(f"      {bag}" for bag in group.bags)]
    for name, joints in report.command_lags.items():
        lines.append(f"Lag from '{name}' to motion, which is never removed:")
        lines += [f"  {joint}: {_text(lag)}" for joint, lag in joints.items()]
    return lines


def _figures(estimate: Estimate, key: str = "latency_ms") -> dict[str, object]:
    """Return an estimate as `--json` prints it, with its value under `key`."""
    return {
        key: estimate.latency_ms,
        "uncertainty_ms": estimate.uncertainty_ms,
        "reason": estimate.reason,
    }


def _as_json(report: LatencyReport) -> dict[str, object]:
    """Return a calibration's results as `--json` prints them."""
    streams = {name: _figures(estimate) for name, estimate in report.streams.items()}
    for name, groups in report.groups.items():
        streams[name]["groups"] = [_figures(g.estimate) | {"bags": g.bags} for g in groups]
    lags = {
        name: {joint: _figures(lag, "lag_ms") for joint, lag in joints.items()}
        for name, joints in report.command_lags.items()
    }
    return {
        "reference": report.reference,
        "method": report.method,
        "streams": streams,
        "command_lags": lags,
        "unread": {str(bag): reason for bag, reason in report.unread.items()},
    }
