"""Change values in YAML that people typed, and leave their comments and layout as they are."""

from __future__ import annotations

import codecs
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from rigsync.spec.errors import UsageError
from rigsync.spec.yaml_file import YamlFile

Keys = tuple[str, ...]
_MOST_EDITS = 1000


@dataclass
class _Span:
    """Where a value stands. Unlike the composer's nodes, an alias has a place of its own."""

    event: Any
    end: int
    pairs: list[tuple[_Span, _Span]] = field(default_factory=list)


def with_values(file: YamlFile, values: Mapping[Keys, object]) -> str:
    """The text with these scalars set. Whatever shared them through an anchor keeps its value."""
    wanted = json.loads(json.dumps(file.data))
    for keys, value in values.items():
        parent = wanted
        for key in keys[:-1]:
            parent[key] = parent.get(key) or {}
            parent = parent[key]
        parent[keys[-1]] = str(value)
    text = file.text
    for _ in range(_MOST_EDITS):
        try:
            wrong = next(_differences(YamlFile(text, file.origin).data, wanted, ()), None)
        except UsageError:
            break
        if wrong is None:
            return text
        events = yaml.parse(text, yaml.SafeLoader)
        root = next(event for event in events if isinstance(event, yaml.NodeEvent))
        text = _set(text, _read_span(root, events), wrong, wanted)
    raise UsageError(f"{file.origin} has a layout that cannot be edited", "Change it by hand.")


def replace_text(path: Path, text: str) -> None:
    """Replace a file at one stroke. Its encoding, its permissions and links to it stay."""
    path = path.resolve()
    with path.open("r+b") as old:  # Fails if it is read-only, which a rename would not.
        head = old.read(3)
    marks = {codecs.BOM_UTF8: "utf-8", codecs.BOM_LE: "utf-16-le", codecs.BOM_BE: "utf-16-be"}
    mark = next((mark for mark in marks if head.startswith(mark)), b"")
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
        with Path(folder, path.name).open("wb") as new:
            new.write(mark + text.encode(marks.get(mark, "utf-8")))
            new.flush()
            os.fsync(new.fileno())
        shutil.copymode(path, new.name)
        Path(new.name).replace(path)


def _differences(found: Any, wanted: Any, at: Keys) -> Iterator[Keys]:
    if isinstance(found, dict) and isinstance(wanted, dict):
        for key in found | wanted:
            yield from _differences(found.get(key), wanted.get(key), (*at, key))
    elif found != wanted:
        yield at


def _read_span(event: Any, events: Iterator[Any]) -> _Span:
    if not isinstance(event, yaml.CollectionStartEvent):
        return _Span(event, event.end_mark.index)
    items = []
    while not isinstance(last := next(events), yaml.CollectionEndEvent):
        items.append(_read_span(last, events))
    # A block ends where the next thing starts, which is past any comments between them.
    span = _Span(event, _read_span(last, events).end if event.flow_style else items[-1].end)
    if isinstance(event, yaml.MappingStartEvent):
        span.pairs = list(zip(items[::2], items[1::2], strict=True))
    return span


def _set(text: str, span: _Span, keys: Keys, wanted: Any) -> str:
    """One edit that makes the value at `keys` under `span` what it is under `wanted`."""
    if keys and isinstance(span.event, yaml.MappingStartEvent):
        for key, value in span.pairs:
            if getattr(key.event, "value", "").strip() == keys[0]:
                return _set(text, value, keys[1:], wanted.get(keys[0]))
        return _insert(text, span, f"{keys[0]}: {_flow(wanted.get(keys[0]))}")
    start, new = span.event.start_mark.index, _flow(wanted)
    if not isinstance(span.event, yaml.AliasEvent):
        new = f"&{span.event.anchor} {new}" if span.event.anchor else new
    elif keys:
        new = f"{{<<: *{span.event.anchor}, {keys[0]}: {_flow(wanted.get(keys[0]))}}}"
    end = max(start, len(text[: span.end].rstrip()))
    return text[:start] + " " * (text[start - 1] == ":") + new + text[end:]


def _insert(text: str, mapping: _Span, pair: str) -> str:
    if not mapping.pairs:
        return text[: mapping.end - 1] + pair + text[mapping.end - 1 :]
    at = len(text[: mapping.pairs[-1][1].end].rstrip())
    if mapping.event.flow_style:
        return f"{text[:at]}{' ' * (text[at - 1] == ':')}, {pair}{text[at:]}"
    at += len(re.split(r"[\r\n]", text[at:], maxsplit=1)[0])
    newline = "\r\n" if "\r\n" in text else "\n"
    indent = " " * mapping.pairs[0][0].event.start_mark.column
    return f"{text[:at]}{newline}{indent}{pair}{text[at:]}"


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(k)}: {_flow(v)}" for k, v in value.items()) + "}"
    is_plain = isinstance(value, str) and re.fullmatch(r"-?\w[\w.-]*", value)
    return str(value) if is_plain and value.lower() != "null" else json.dumps(value)
