"""The arguments that several commands share, and how a result is printed."""

from __future__ import annotations

import copy
import inspect
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from rigsync.spec.errors import UsageError

if TYPE_CHECKING:
    from rigsync.episodes.recording import Recording

OneBag = Annotated[Path, typer.Argument(metavar="BAG", help="A bag folder or file.")]
Cut = Annotated[
    str | None,
    typer.Option(help="Cut into episodes: idle, claps, a marker /topic, or seconds: 0-12,15-30."),
]
RigOverride = Annotated[
    Path | None, typer.Option("--rig", help="A rig file, in place of the stored or drafted one.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Verbose = Annotated[bool, typer.Option("--verbose", help="Give every episode its own lines.")]
Where = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="Only the episodes that fit. Also != < <= > >=."),
]
Workers = Annotated[
    int | None,
    typer.Option(min=1, help="Episodes to work on at once. Default: one a core, unless few."),
]
# Text, because a Path would spoil "s3://".
BagsOrStore = Annotated[
    list[str],
    typer.Argument(metavar="BAG...", help="Bags, folders of bags, datasets, or one store."),
]
OneSource = Annotated[
    str, typer.Argument(metavar="DIR|STORE", help="A folder of bags, or a store.")
]
Ray = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Work on this Ray cluster: HOST:PORT or auto.")
]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key of each rig file, as in fps=15."),
]
Sidecars = Annotated[
    Path | None, typer.Option(help="A folder in which to share the verdicts on foreign bags.")
]
Definitions = Annotated[
    Path | None,
    typer.Option(exists=True, help="A .msg file, or a folder of them, for types that a bag lacks."),
]
Wordings = Annotated[
    list[str] | None, typer.Option("--reword", metavar="OLD=NEW", help="Map a task's wording.")
]
KeepFaces = Annotated[
    bool, typer.Option("--keep-faces", help="Do not blur the faces in these sources.")
]
BlurFaces = Annotated[
    bool, typer.Option("--blur-faces", help="Blur faces in bags and datasets too.")
]


def _source_options(
    where: Where = None,
    rig: RigOverride = None,
    set: Changes = None,
    without: Annotated[
        list[str] | None,
        typer.Option(metavar="STREAM", help="Leave out a stream. May be repeated."),
    ] = None,
    definitions: Definitions = None,
    task: Annotated[
        str | None, typer.Option(help="The instruction, in place of the recorded one.")
    ] = None,
    labels: Annotated[
        Path | None,
        typer.Option(help="A CSV: bag, start, end, task, outcome, operator, date, rig."),
    ] = None,
    cut: Cut = None,
    reword: Wordings = None,
    sidecars: Sidecars = None,
    keep_faces: KeepFaces = False,
    blur_faces: BlurFaces = False,
) -> None:
    """Declare the library's `SourceKeywords` as the command line spells them."""


# The panel of `--help` in which `check` and `convert` show each option.
_PANELS = {
    "Which episodes to take": ("where", "outcome", "tag", "allow", "program", "sidecars"),
    "How to read them": ("rig", "set", "without", "definitions"),
    "Cutting and naming": ("cut", "task", "reword", "labels"),
    "What to write": (
        *("out", "format", "like", "split", "codec", "sync_columns", "identities"),
        *("keep_faces", "blur_faces", "forget", "dry_run", "report"),
    ),
    "Where to work": ("workers", "ray"),
}


def _in_its_panel(parameter: inspect.Parameter) -> inspect.Parameter:
    """Return a command's parameter with the `--help` panel that it belongs in.

    One that belongs in no panel is returned as it is.
    """
    panel = next((title for title, names in _PANELS.items() if parameter.name in names), None)
    if panel is None:
        return parameter
    kind, option = get_args(parameter.annotation)
    option = copy.copy(option)  # Other commands share it.
    option.rich_help_panel = panel
    return parameter.replace(annotation=Annotated[kind, option])


def with_source_options(command: Any) -> Any:
    """Add the options that choose and read sources to a command, as a decorator.

    Typer reads a signature, so this puts those options in place of the `**keywords` in it.
    """
    *own, _ = inspect.signature(command, eval_str=True).parameters.values()
    shared = inspect.signature(_source_options, eval_str=True).parameters.values()
    parameters = [_in_its_panel(parameter) for parameter in [*own, *shared]]
    command.__signature__ = inspect.Signature(parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def show(as_json: bool, content: object, lines: Iterable[str]) -> None:
    """Print a command's result: its `content` for --json, and else its `lines`."""
    for line in [json.dumps(content, default=str)] if as_json else lines:
        print(line)


def one_recording(path: Path, rig: Path | None, changes: Sequence[str] = ()) -> Recording:
    """Open the one bag at `path` as a recording, or a dataset's first episode.

    It is read by the rig file `rig`, or else by its own or a drafted one, with the KEY=VALUE
    `changes` applied. Raise a `UsageError` if the path holds several bags.
    """
    # Imported here because `rigsync episode` shares this file, and must start at once.
    from rigsync.bags.opening import find_episodes, is_of_dataset, open_bag
    from rigsync.library.options import options_of
    from rigsync.pipeline.load import load
    from rigsync.pipeline.plan import plan

    paths = find_episodes([path])
    if len(paths) > 1 and not is_of_dataset(paths[0]):
        raise UsageError(f"{path} holds {len(paths)} bags", f"Name one, such as {paths[0]}.")
    (source,) = plan([open_bag(paths[0])], options_of({"rig": rig, "set": changes}))
    return load(source.bag, source.options)[0].whole
