"""The arguments that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rigsync.spec.errors import UsageError
from rigsync.spec.rig_file import RigFile

if TYPE_CHECKING:
    from rigsync.episodes.recording import Recording

OneBag = Annotated[Path, typer.Argument(metavar="BAG", help="A bag folder or file.")]
RigOverride = Annotated[
    Path | None, typer.Option("--rig", help="A rig file, in place of the stored or drafted one.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Where = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="Only the episodes that fit. Also != < <= > >=."),
]
Workers = Annotated[
    int | None, typer.Option(min=1, help="Bags to work on at once. Default: half the cores.")
]


def one_recording(path: Path, rig: Path | None) -> Recording:
    """The one bag at `path`, under the rig file `rig` or its own. Of a dataset, its first."""
    # Imported here because `rigsync episode` shares this file, and must start at once.
    from rigsync.bags.opening import find_episodes, is_of_dataset, open_bag
    from rigsync.cli.reading import draft_for
    from rigsync.episodes.recording import Recording

    bags = find_episodes([path])
    if len(bags) > 1 and not is_of_dataset(bags[0]):
        raise UsageError(f"{path} holds {len(bags)} bags", f"Name one, such as {bags[0]}.")
    draft_for([bag := open_bag(bags[0])], rig)
    return Recording(bag, RigFile.load(rig) if rig else None)
