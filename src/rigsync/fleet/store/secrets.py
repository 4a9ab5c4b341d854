"""Keep credentials out of what is printed or stored."""

from __future__ import annotations

import os
import re
from urllib.parse import unquote

# A password may hold any character, so all up to the last '@' goes.
_LOGIN = re.compile(r"(?<=://)(?:(?!::)[^\n])*@")
_QUERY = re.compile(r"(://[^\s?]*)\?[^\s\"']*")
_SECRET_NAME = re.compile("SECRET|PASSWORD|TOKEN|KEY|CONNECTION_STRING")
_MIN_SECRET_LENGTH = 6


def public_url(url: str) -> str:
    """Without its login and its query, which may be a signature."""
    return _QUERY.sub(r"\1", _LOGIN.sub("", url))


def without_secrets(text: str, url: str) -> str:
    """A library's message, without the secrets of `url` and of the environment."""
    secrets = [value for name, value in os.environ.items() if _SECRET_NAME.search(name.upper())]
    secrets = [secret for secret in secrets if len(secret) >= _MIN_SECRET_LENGTH]
    for login in _LOGIN.findall(url):
        password = login[:-1].split(":", 1)[-1]
        secrets += [password, unquote(password)]
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return public_url(text)
