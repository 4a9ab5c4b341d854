"""Filters such as `site=lab-a,lab-b` and `streams.top.latency_ms>40`, as SQL on `episodes`."""

from __future__ import annotations

import datetime
import json
import math
import re
import types
import typing
from collections.abc import Iterable
from enum import Enum
from typing import Any

from pydantic import BaseModel

from rigsync.collection.tables import TABLES
from rigsync.spec.errors import UsageError
from rigsync.spec.model import suggest
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.vocabulary import UNKNOWN, Standing

_COLUMNS = {name: kind for name, kind in TABLES["episodes"].items() if name != "revision"}
_SHORT = {name.removesuffix("_id"): name for name in _COLUMNS if name.endswith("_id")}
_SHORT |= {"date": "day", "tag": "tags", "flag": "flags", "reviewer": "reviewers"}
_TYPES = {"standing": Standing, "day": datetime.date, "is_due": bool}
_TRUTH = {"true": 1, "yes": 1, "1": 1, "false": 0, "no": 0, "0": 0}


def where_sql(filters: Iterable[str]) -> tuple[str, list[Any]]:
    """Translate filters such as `site=north` into one SQL condition and its parameters.

    The condition is on the table `episodes`, and holds where all filters do; with none it always
    holds. Raise a `UsageError` for a filter that cannot be used.
    """
    conditions, parameters = ["1"], []
    for text in filters:
        try:
            condition, values = _condition(text)
        except ValueError as error:
            raise UsageError(f"--where '{text}' cannot be used", str(error)) from None
        conditions.append(condition)
        parameters += values
    return " AND ".join(conditions), parameters


def needs_rank(filters: Iterable[str]) -> bool:
    """Tell whether any filter asks about the ranking, which is made only on demand."""
    return any(text.strip().startswith("rank") for text in filters)


def _condition(text: str) -> tuple[str, list[Any]]:
    """Translate one filter into an SQL condition and its parameters, or raise a `ValueError`.

    With = and !=, commas separate alternatives and * is a wildcard, unless the text is in double
    quotes. `unknown` matches NULL too, and a list matches if any item does. The key `task` matches
    a task's id or its instruction.
    """
    match = re.fullmatch(r"\s*([\w.-]+)\s*(!=|<=|>=|==?|<|>)\s*(.*?)\s*", text, re.DOTALL)
    if not match:
        raise ValueError("Write KEY=VALUE, or use one of != < <= > >=, in quotes for the shell.")
    key, operator, wanted = match.groups()
    if key.lower() == "task" and operator[0] in "=!":  # People know a task by its id or its text.
        by_id, by_text = (_condition(f"{k}{operator}{wanted}") for k in ("task_id", "instruction"))
        both = " AND " if operator == "!=" else " OR "
        return f"({by_id[0]}{both}{by_text[0]})", by_id[1] + by_text[1]
    source, kind, is_list = _field(_SHORT.get(key.lower(), key))
    if operator[0] in "<>":
        if kind is bool or _is_a(kind, Enum) or wanted == UNKNOWN:
            raise ValueError("These values have no order: use = or !=.")
        test, values = f"{{0}} {operator} ?", [_value(wanted, kind)]
        test += "" if kind is float else f" AND {{0}} != '{UNKNOWN}'"
    elif kind is str and wanted.startswith('"') and wanted.endswith('"'):
        try:
            test, values = "{0} IS ?", [json.loads(wanted)]  # Its commas and stars are only text.
        except json.JSONDecodeError:
            raise ValueError("Put one text in quotes, or list several without: KEY=a,b.") from None
    else:
        # Text may hold a comma of its own.
        words = [word.strip() for word in wanted.split(",")] + ([wanted] if kind is str else [])
        values = [_value(word, kind) for word in dict.fromkeys(words)]
        tests = ["{0} GLOB ?" if "*" in str(value) else "{0} IS ?" for value in values]
        values = [re.sub(r"[?[]", r"[\g<0>]", v) if "*" in str(v) else v for v in values]
        is_null_meant = UNKNOWN in values and not is_list
        test = " OR ".join(tests + (["{0} IS NULL"] if is_null_meant else []))
    if is_list:
        item = "json_extract(value, '$[0]')" if source == "episodes.flags" else "value"
        test = f"EXISTS (SELECT 1 FROM json_each({source}) WHERE {test.format(item)})"
    else:
        test = test.format(source)
    if not source.startswith("episodes."):
        test = f"episodes.episode_id IN (SELECT episode_id FROM records WHERE {test})"
    return f"({test}) IS NOT 1" if operator == "!=" else f"({test})", values


def _field(key: str) -> tuple[str, Any, bool]:
    """Return a filter key's SQL expression, the type of its values, and whether it holds a list.

    A key is a column of `episodes`, or a dotted path into the episode's record. Raise a
    `ValueError` for a key that is unknown, or that names a group of fields.
    """
    first = key.partition(".")[0]
    if first not in EpisodeRecord.model_fields:
        if key not in _COLUMNS:
            raise ValueError(suggest(key, sorted({*_COLUMNS, *EpisodeRecord.model_fields})))
        kind = _TYPES.get(key, float if _COLUMNS[key] == "NUMERIC" else str)
        return f"episodes.{key}", kind, "JSON" in _COLUMNS[key]
    kind, path, parts = EpisodeRecord, "$", key.split(".")
    while parts:
        name = parts.pop(0)
        if _is_a(kind, BaseModel):
            if name not in (fields := kind.model_fields):
                raise ValueError(suggest(name, list(fields)))
            kind = _bare(fields[name].annotation)
        elif typing.get_origin(kind) is dict:
            kind = _bare(typing.get_args(kind)[1])
            # Host and file names hold dots.
            while len(parts) > _is_a(kind, BaseModel) and parts[0] not in _names(kind):
                name += f".{parts.pop(0)}"
        else:
            raise ValueError(f"Leave out '.{name}': what is before it has no parts.")
        path += f'."{name}"'
    if is_list := typing.get_origin(kind) is tuple:
        kind = _bare(typing.get_args(kind)[0])
    if _is_a(kind, BaseModel) or typing.get_origin(kind) is dict:
        raise ValueError(f"Name one of its parts: {key}.{next(iter(_names(kind)), 'NAME')}.")
    source = f"episodes.{key}" if key in _COLUMNS else f"json_extract(record, '{path}')"
    return source, kind, is_list


def _names(kind: Any) -> Iterable[str]:
    """Return the field names of a pydantic model, or none for any other type."""
    return kind.model_fields if _is_a(kind, BaseModel) else ()


def _bare(annotation: Any) -> Any:
    """Strip constraints and None from a type annotation. `int` becomes `float`.

    A union gives its first member, and a `Literal` the type of its first value.
    """
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Annotated, typing.Union, types.UnionType):
        return _bare(arguments[0])
    if origin is typing.Literal:
        return _bare(type(arguments[0]))
    return float if annotation is int else annotation


def _is_a(kind: Any, base: type) -> bool:
    """Tell whether a type annotation is a plain subclass of `base`."""
    return isinstance(kind, type) and not typing.get_origin(kind) and issubclass(kind, base)


def _value(word: str, kind: Any) -> Any:
    """Parse one value of a filter as the type of its key, or raise a `ValueError`.

    A truth value gives 1 or 0, a date its ISO text, and an enum its value. The word `unknown`, and
    a date with a *, are returned as they are.
    """
    if kind is str or word == UNKNOWN or (kind is datetime.date and "*" in word):
        return word
    try:
        if kind is bool:
            return _TRUTH[word.lower()]
        if kind is float:
            number = int(word) if re.fullmatch(r"-?\d{1,19}", word) else float(word)
            if not math.isfinite(number) or abs(number) >= 2**63:
                raise ValueError
            return number
        return kind.fromisoformat(word).isoformat() if kind is datetime.date else kind(word).value
    except (KeyError, ValueError):
        if _is_a(kind, Enum):
            valid = dict.fromkeys([*(member.value for member in kind), UNKNOWN])
            raise ValueError(suggest(word, list(valid))) from None
        expected = {bool: "true or false", float: "a number"}.get(kind, "a date, as YYYY-MM-DD")
        raise ValueError(f"Write {expected}.") from None
