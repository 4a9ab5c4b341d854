"""`rigsync board`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from rigsync.calibration.board import SQUARE_MM, write_pdf
from rigsync.calibration.board_scan import scan_camera, store
from rigsync.cli.options import AsJson, OneBag, one_recording, show
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.model import require_known
from rigsync.spec.vocabulary import Kind

command = typer.Typer(help="Calibrate cameras with a printed board.", no_args_is_help=True)


@command.command("print")
def print_board(out: Annotated[Path, typer.Argument()] = Path("board.pdf")) -> None:
    """Write the board as a PDF, for A4 or US Letter."""
    if out.suffix.lower() != ".pdf":
        raise UsageError(f"Cannot write the board to {out}", "End its name with .pdf.")
    write_pdf(out)
    print(out)


@command.command()
def scan(
    path: OneBag,
    rig: Annotated[Path, typer.Option(help="The rig file, which is pointed at the result.")],
    stream: Annotated[list[str] | None, typer.Option(help="A camera. Default: all.")] = None,
    square_mm: Annotated[
        float | None, typer.Option(help="A square's side, if the print is not to scale.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure each camera's lens and pose from a recording, and renew its reference image.

    The results go into calibration/ beside the rig file, which is changed.
    Exit 1 if a camera fails; the others are saved all the same.
    """
    if square_mm is not None and not 1 <= square_mm <= 1000:
        raise UsageError(f"--square-mm {square_mm:g} is no square's side", "Give 1 to 1000 mm.")
    recording = one_recording(path, rig)
    cameras = list(recording.rig.of_kind(Kind.CAMERA))
    if not cameras:
        raise UsageError(f"{rig} has no camera", "Name the rig file of the cameras.")
    require_known(stream or (), cameras, f"{rig} has no camera")
    results: dict[str, dict[str, object]] = {}
    for name in stream or cameras:
        try:
            scanned = scan_camera(recording, name, square_mm or SQUARE_MM)
        except DataError as error:
            results[name], line = {"error": error.cause, "remedy": error.remedy}, str(error)
        else:
            file, views = store(rig, name, scanned), scanned.scan.lens_views
            results[name] = {"file": str(file)} | scanned.calibration.model_dump(mode="json")
            lens = f"lens from {views} views" if views else "lens kept, for too few poses"
            line = f"{lens}; pose within {scanned.scan.error_px:.2f} px; saved as {file}"
        if not as_json:
            print(f"{name}: {line}")
    show(as_json, {"streams": results}, [])
    raise typer.Exit(int(any("error" in result for result in results.values())))
