"""Build the manual as a site with Sphinx. The README is its first page, and lists the others."""

import enum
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

_PLAIN_NAMES = {bool: "true or false", float: "number", int: "whole number", str: "text"}


def setup(app: typing.Any) -> None:
    app.connect("source-read", _complete_page)
    app.connect("build-finished", _add_index)


def _complete_page(app: typing.Any, name: str, source: list[str]) -> None:
    """Add what is generated to a page: the table of contents, or the reference."""
    if name == root_doc:
        source[0] += "\n".join(_contents(source[0]))
    elif name == "docs/reference":
        source[0] += "\n".join([*_commands(), *_rig_keys(), *_api()])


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
        default = f" Default: `{parameter.default}`." if has_default else ""
        yield f"- `{spelling}` {parameter.help or ''}{default}"
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {word}", subcommand)


def _rig_keys() -> Iterator[str]:
    yield "\n## Keys of the rig file\n\n| Key | Value | Default |\n|---|---|---|"
    yield from _keys_of(Rig, "")


def _keys_of(model: type[BaseModel], prefix: str) -> Iterator[str]:
    """Yield a row for each key of a section, and for those of the sections in it."""
    for name, field in model.model_fields.items():
        key, kind = prefix + (field.alias or name), _bare(field.annotation)
        if typing.get_origin(kind) is dict:
            key, kind = f"{key}.NAME", _bare(typing.get_args(kind)[1])
        if isinstance(kind, type) and not typing.get_origin(kind) and issubclass(kind, BaseModel):
            yield from _keys_of(kind, f"{key}.")
        else:
            yield f"| `{key}` | {_described(kind)} | {_default(field)} |"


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
    return _PLAIN_NAMES.get(kind, "text")


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    return "" if field.default in (None, (), {}, "") else f"`{field.default}`"


def _api() -> Iterator[str]:
    yield "\n## Python API\n\n```{eval-rst}"
    for name in sorted(set(rigsync.__all__) - {"__version__"}, key=str.lower):
        if isinstance(getattr(rigsync, name), type):
            yield f".. autoclass:: rigsync.{name}\n   :members:\n"
        else:
            yield f".. autofunction:: rigsync.{name}\n"
    yield "```"
