"""Build the manual as a site with Sphinx. The README is its first page, and lists the others."""

import datetime
import enum
import importlib
import inspect
import re
import types
import typing
from collections.abc import Iterator
from pathlib import Path

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

import rigsync
from rigsync.cli.app import COMMANDS, build
from rigsync.devices.device import Options
from rigsync.devices.registry import DRIVERS
from rigsync.fleet.reports.columns import COLUMNS
from rigsync.fleet.reports.plan import Assumptions
from rigsync.spec.camera import Scan
from rigsync.spec.checks import CHECK_NAMES
from rigsync.spec.clock import ClockState
from rigsync.spec.program import Program
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.rig import Rig

project = "rigsync"
release = rigsync.__version__
root_doc = "README"
include_patterns = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md", "docs/*.md"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_member_order = "bysource"
# Pygments has no lexer for Mermaid, whose diagrams stay readable as text.
suppress_warnings = ["misc.highlighting_failure"]

_PLAIN_NAMES = {bool: "true or false", float: "number", int: "whole number", datetime.date: "date"}
# A list in a docstring is a title such as "Attributes:", and then indented "name, name: meaning".
_LIST = re.compile(r"^(\w+):\n((?: {4}.*\n?)+)", re.MULTILINE)
# The sections of the reference that show docstrings, each with the modules that have them.
_TOPICS = {
    "Checks": ["quality.checks", "quality.collection.changes"],
    "Exclusion reasons": ["spec.refusal"],
    "Filter keys": ["cli.list"],
    "Preflight checks": ["launcher.preflight"],
    "Driver diagnostics": ["devices.link"],
    "Middleware guards": ["launcher.abilities"],
    "Program flags": ["spec.program_rules"],
    "Report tables and alerts": ["fleet.reports.report", "fleet.reports.columns"],
    "Results of convert": ["cli.convert"],
    "Results of ingest": ["cli.ingest"],
    "Results of release": ["cli.release"],
}


def setup(app: typing.Any) -> None:
    app.connect("source-read", _complete_page)
    app.connect("build-finished", _add_index)


def _complete_page(app: typing.Any, name: str, source: list[str]) -> None:
    """Add what is generated to a page: the table of contents, or the reference."""
    if name == root_doc:
        source[0] += "\n".join(_contents(source[0]))
    elif name == "docs/reference":
        source[0] += "\n".join([*_commands(), *_files(), *_drivers(), *_topics(), *_api()])


def _add_index(app: typing.Any, error: Exception | None) -> None:
    """Give the first page the name that web servers look for."""
    if not error:
        Path(app.outdir, "index.html").write_bytes(Path(app.outdir, "README.html").read_bytes())


def _contents(readme: str) -> Iterator[str]:
    """Yield a table of contents for each group of the README's table of pages."""
    tutorials = "\n".join(re.findall(r"\(docs/start-\w+\.md\)", readme))
    headings_and_rows = re.split(r"^\| \*\*(.+)\*\* \| \|$", readme, flags=re.MULTILINE)[1:]
    groups = zip(headings_and_rows[::2], headings_and_rows[1::2], strict=True)
    for caption, rows in [("Tutorials", tutorials), *groups]:
        pages = dict.fromkeys(re.findall(r"\(([\w/-]+)\.md\)", rows))
        yield from ("", "```{toctree}", ":hidden:", f":caption: {caption}", "", *pages, "```")


def _commands() -> Iterator[str]:
    yield "\n## Commands\n"
    for name in COMMANDS:
        group: typing.Any = typer.main.get_command(build([name]))
        yield from _command(f"rigsync {name}", group.commands[name])


def _command(name: str, command: typing.Any) -> Iterator[str]:
    """Yield the section on one command, and those on its subcommands."""
    yield f"\n### `{name}`\n\n{command.help or ''}\n"
    for parameter in command.params:
        is_option = parameter.param_type_name == "option"
        spellings = [*parameter.opts, *parameter.secondary_opts]
        spelling = (
            ", ".join(spellings) if is_option else parameter.metavar or parameter.name.upper()
        )
        has_default = parameter.default not in (None, False, "", ())
        has_default = has_default and "Default:" not in (parameter.help or "")
        default = f" Default: `{parameter.default}`." if has_default else ""
        yield f"- `{spelling}` {parameter.help or ''}{default}"
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {word}", subcommand)


def _files() -> Iterator[str]:
    """Yield a table of keys for each kind of file."""
    for title, model in [
        ("Keys of the rig file", Rig),
        ("Keys of the program file", Program),
        ("Keys of a board scan", Scan),
        ("Assumptions of a plan", Assumptions),
    ]:
        yield f"\n## {title}\n"
        yield from _table_of_keys(model)
    yield "\n## Fields of the episode record\n\n| Field | Value |\n|---|---|"
    for key, field, _ in _keys_of(EpisodeRecord):
        yield f"| `{key}` | {_described(_value_type(field))} |"


def _drivers() -> Iterator[str]:
    """Yield the keys under `driver:`, once for all the drivers that share them."""
    names_by_model: dict[type[Options], list[str]] = {}
    for name in DRIVERS:
        names_by_model.setdefault(DRIVERS[name].options_model, []).append(f"`{name}`")
    yield "\n## Keys of the drivers\n"
    for model, names in names_by_model.items():
        if model is not Options:
            yield f"\n### {', '.join(names)}\n\n{_LIST.sub('', inspect.getdoc(model) or '')}\n"
            yield from _table_of_keys(model, skipped="type")


def _topics() -> Iterator[str]:
    """Yield the docstrings that list checks, reasons, states and columns."""
    listed: set[str] = set()
    for title, modules in _TOPICS.items():
        yield f"\n## {title}\n"
        for module in modules:
            docstring = importlib.import_module(f"rigsync.{module}").__doc__ or ""
            listed.update(_meanings(docstring))
            yield _as_markdown(docstring.partition("\n")[2])  # The first line is about the module.
    if missing := {*CHECK_NAMES, *COLUMNS} - listed:
        raise ValueError(f"No docstring lists these checks or columns: {sorted(missing)}")
    yield "\n## Clock states\n"
    yield _as_markdown(inspect.getdoc(ClockState) or "")


def _entries(text: str) -> list[tuple[list[str], str]]:
    """Return the names and the meaning of each entry in a docstring's list."""
    lines = re.sub(r"\n {8}", " ", text).strip().splitlines()
    pairs = [line.strip().split(": ", 1) for line in lines]
    return [(names.split(", "), meaning) for names, meaning in pairs]


def _meanings(docstring: str) -> dict[str, str]:
    """Return the meaning of every name in a docstring's lists."""
    entries = [entry for _, text in _LIST.findall(docstring) for entry in _entries(text)]
    return {name: meaning for names, meaning in entries for name in names}


def _as_markdown(docstring: str) -> str:
    """Turn a docstring's lists into tables."""

    def table(match: re.Match[str]) -> str:
        rows = [f"| `{'`, `'.join(names)}` | {text} |" for names, text in _entries(match[2])]
        return "\n".join([f"| {match[1]} | Meaning |", "|---|---|", *rows, ""])

    return _LIST.sub(table, docstring)


def _table_of_keys(model: type[BaseModel], skipped: str = "") -> Iterator[str]:
    """Yield a table of a model's keys. One that no docstring explains fails the build."""
    yield "| Key | Value | Default | Meaning |\n|---|---|---|---|"
    for key, field, meaning in _keys_of(model):
        if key == skipped:
            continue
        if not meaning:
            raise ValueError(f"List the key {key} of {model.__name__} under 'Attributes:'")
        yield f"| `{key}` | {_described(_value_type(field))} | {_default(field)} | {meaning} |"


def _keys_of(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo, str]]:
    """Yield the path, field and meaning of each key of a section, and of the sections in it.

    A section that has a meaning of its own is shown as one key.
    """
    meanings: dict[str, str] = {}
    for base in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        meanings |= _meanings(inspect.cleandoc(base.__doc__ or ""))
    for name, field in model.model_fields.items():
        key, meaning = prefix + (field.alias or name), meanings.get(field.alias or name, "")
        if typing.get_origin(_bare(field.annotation)) is dict:
            key += ".NAME"
        kind = _value_type(field)
        if typing.get_origin(kind) is tuple and _is_model(typing.get_args(kind)[0]):
            key += "[]"
            kind = typing.get_args(kind)[0]
        if _is_model(kind) and not meaning:
            yield from _keys_of(kind, f"{key}.")
        else:
            yield key, field, meaning


def _value_type(field: FieldInfo) -> typing.Any:
    """Return the type of a field, or of its values if it is a mapping."""
    kind = _bare(field.annotation)
    return _bare(typing.get_args(kind)[1]) if typing.get_origin(kind) is dict else kind


def _is_model(kind: typing.Any) -> bool:
    return isinstance(kind, type) and not typing.get_origin(kind) and issubclass(kind, BaseModel)


def _bare(annotation: typing.Any) -> typing.Any:
    """Strip constraints and None from a type annotation."""
    if typing.get_origin(annotation) in (typing.Annotated, typing.Union, types.UnionType):
        return _bare(typing.get_args(annotation)[0])
    return annotation


def _described(kind: typing.Any) -> str:
    if typing.get_origin(kind) is typing.Literal:
        return ", ".join(f"`{value}`" for value in typing.get_args(kind))
    if typing.get_origin(kind) in (tuple, list):
        return f"list of: {_described(_bare(typing.get_args(kind)[0]))}"
    if isinstance(kind, enum.EnumMeta):
        return ", ".join(f"`{member.value}`" for member in kind)
    if _is_model(kind) or typing.get_origin(kind) is dict:
        return "mapping"
    return _PLAIN_NAMES.get(kind, "text")


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default in (None, (), {}, "") or isinstance(field.default, BaseModel):
        return ""
    if isinstance(field.default, tuple):
        return f"`[{', '.join(map(str, field.default))}]`"
    return f"`{str(field.default).lower()}`"


def _api() -> Iterator[str]:
    yield "\n## Python API\n\n```{eval-rst}"
    for name in sorted(set(rigsync.__all__) - {"__version__"}, key=str.lower):
        if isinstance(getattr(rigsync, name), type):
            yield f".. autoclass:: rigsync.{name}\n   :members:\n"
        else:
            yield f".. autofunction:: rigsync.{name}\n"
    yield "```"
