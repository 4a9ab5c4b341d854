"""The base of every checked record, and the field types that they share."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterable
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator
from pydantic_core import PydanticCustomError

from rigsync.spec.errors import UsageError


class Model(BaseModel):
    """Immutable, and strict about keys, so that a typing error never passes as a default."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, data: Any) -> Any:
        """Refuse an unknown key and suggest the nearest one, and drop the keys that have no value.

        A model that allows or ignores extra keys gets its data unchanged.
        """
        if isinstance(data, dict) and cls.model_config["extra"] == "forbid":
            valid = [field.alias or name for name, field in cls.model_fields.items()]
            for key in data:
                if key not in valid and str(key).isdigit():
                    raise problem(key, f"stray number {key}", "Write decimals with a point.")
                if key not in valid:
                    raise problem(key, f"unknown key '{key}'", suggest(str(key), valid))
            # A key with no value means its default.
            return {key: value for key, value in data.items() if value is not None}
        return data


def problem(key: object, cause: str, remedy: str) -> PydanticCustomError:
    """Return a validation error at `key` (or a tuple of nested keys) of the model being checked."""
    context = {"key": key if isinstance(key, tuple) else (key,), "cause": cause, "remedy": remedy}
    return PydanticCustomError("rigsync", "{cause}. {remedy}", context)


def suggest(word: str, valid: list[str], cutoff: float = 0.5) -> str:
    """Return a remedy that names the nearest valid word, if one is near, and lists them all."""
    nearest = difflib.get_close_matches(word.lower(), valid, n=1, cutoff=cutoff)
    guess = f"Did you mean '{nearest[0]}'? " if nearest else ""
    return f"{guess}Use one of: {', '.join(valid) or '(there are none)'}."


def require_known(words: Iterable[str], valid: Collection[str], lack: str) -> None:
    """Raise a `UsageError` for a word that is not valid.

    `lack` is what the error says before the word, such as "There is no format".
    """
    for word in sorted(set(words) - set(valid)):
        raise UsageError(f"{lack} '{word}'", suggest(word, list(valid)))


def plain_text(text: str) -> str:
    """Return a text with single spaces and none at its ends.

    Control characters raise `ValueError`.
    """
    text = " ".join(text.split())
    if match := re.search("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffd]", text):
        raise ValueError(f"It holds the broken or control character {match[0]!a}: retype it.")
    return text


def _matching(pattern: str, expected: str) -> AfterValidator:
    """Return a validator that refuses any text which does not match `pattern`."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise problem((), f"'{text}' is not valid here", f"Use {expected}.")
        return text

    return AfterValidator(check)


def _words(value: Any) -> Any:
    """Split text at commas into a list, and leave any other value as it is."""
    return [word.strip() for word in value.split(",")] if isinstance(value, str) else value


def _first_version(value: Any) -> int:
    """Accept format version 1, as a number or as text, and refuse any other."""
    if str(value).strip() != "1":
        remedy = "This rigsync reads version 1: correct the number, or upgrade rigsync."
        raise problem((), f"version {value} is not known", remedy)
    return 1


_T = TypeVar("_T")
# A list, which may also be typed as one word, or as words with commas between them.
Several = Annotated[tuple[_T, ...], BeforeValidator(_words)]
FirstVersion = Annotated[Literal[1], BeforeValidator(_first_version)]
# Ids become folder names, and stream names become topic and column names.
Id = Annotated[
    str, _matching(r"[^\W_][\w.-]{0,63}", "up to 64 letters, digits, '_', '.' and '-', no spaces")
]
StreamName = Annotated[
    str,
    _matching(
        r"(?!.*__)[A-Za-z][A-Za-z0-9_]{0,63}",
        "a letter followed by letters, digits and single underscores",
    ),
]
OwnReason = Annotated[
    str,
    AfterValidator(lambda text: "_".join(text.lower().replace("-", " ").split())),
    _matching(r"[^\W\d_]\w{0,39}", "up to 40 letters, digits and spaces, starting with a letter"),
]
Topic = Annotated[str, _matching(r"\S+", "a topic name without spaces, such as /joint_states")]
FieldPath = Annotated[
    str, _matching(r"\w+(\[\d+\])?(\.\w+(\[\d+\])?)*", "a path such as status.fingers[0].width")
]
