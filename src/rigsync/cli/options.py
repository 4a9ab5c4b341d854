"""The arguments that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

Bags = Annotated[
    list[Path], typer.Argument(metavar="BAG...", help="Bag folders, bag files or folders of bags.")
]
OneBag = Annotated[Path, typer.Argument(metavar="BAG", help="A bag folder or file.")]
RigOverride = Annotated[
    Path | None, typer.Option("--rig", help="The rig file, for foreign bags or to override.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Workers = Annotated[
    int | None, typer.Option(min=1, help="Bags to work on at once. Default: half the cores.")
]
