"""A camera's URL may hold a password, which belongs in no manifest and no dataset."""

from __future__ import annotations

import re
from typing import Any, TypeVar, cast

T = TypeVar("T")

_URL = re.compile(r"(?<=://)(?:[^\s/\"']*@)?([^\s?\"',}]*)(?:\?[^\s\"',}\]]*)?")


def without_logins(data: T) -> T:
    """Text or JSON data without the logins and queries of its URLs. YAML stays valid."""
    clean: Any = data
    if isinstance(data, str):
        clean = _URL.sub(r"\1", data)
    elif isinstance(data, list):
        clean = list(map(without_logins, data))
    elif isinstance(data, dict):
        clean = {key: without_logins(value) for key, value in data.items()}
    return cast(T, clean)
