"""Take passwords from the environment, and keep them out of all that is stored or printed."""

from __future__ import annotations

import json
import os
import re
from functools import lru_cache, partial
from urllib.parse import quote, unquote

import yaml

# A password may hold any character, so all up to the last '@' goes.
_LOGIN = re.compile(r"(?<=://)(?:(?!://)[^\n])*@")
_QUERY = re.compile(r"(://[^\s?]*)\?\S*")
# Some cameras take theirs in the path, and GStreamer as a property.
_NAMED = re.compile(r"((?:password|passwd|pass|pwd|pw|token|secret)=)[^\s&]+", re.IGNORECASE)
_SECRET_NAME = re.compile("SECRET|PASSWORD|TOKEN|KEY|CONNECTION_STRING")
_MIN_SECRET_LENGTH = 6


def with_secrets(value: object) -> object:
    """Return a driver's option, with each `${NAME}` replaced by that environment variable.

    In a URL, the values are percent-encoded. An option that is no text is returned as it is. Raise
    a `KeyError` that names a variable which is not set.
    """
    if not isinstance(value, str):
        return value
    encode = partial(quote, safe="") if "://" in value else str
    return re.sub(r"\$\{(\w+)\}", lambda match: encode(os.environ[match[1]]), value)


def has_secret(text: str) -> bool:
    """Tell whether a URL in a text has a password written out."""
    plain = re.sub(r"\$\{\w+\}", "", text)
    return "://" in text and bool(_NAMED.search(plain) or re.search(r"://[^/:]*:.+@", plain))


def without_secrets(text: str) -> str:
    """Remove the logins of a text's URLs, and their queries, which may be signatures.

    Values such as that of `password=` go too. A text with no URL is returned as it is.
    """
    return _NAMED.sub(r"\1", _QUERY.sub(r"\1", _LOGIN.sub("", text))) if "://" in text else text


def yaml_without_secrets(text: str) -> str:
    """Remove the logins, queries and passwords of URLs from the values and comments of valid YAML.

    The rest stays as it is, and that includes a password which stands apart from any URL.
    """
    pieces, at = [], 0
    for token in yaml.scan(text) if "://" in text else ():
        if isinstance(token, yaml.ScalarToken):
            start, end, clean = token.start_mark.index, token.end_mark.index, token.value
            if (clean := without_secrets(clean)) == token.value:
                pieces += [without_secrets(text[at:start]), text[start:end]]
            else:
                ending = text[start:end].removeprefix(text[start:end].rstrip())
                pieces += [without_secrets(text[at:start]), json.dumps(clean), ending]
            at = end
    return "".join([*pieces, without_secrets(text[at:])])


@lru_cache(maxsize=16)
def yaml_without_comments(text: str) -> str:
    """Drop the comments of valid YAML. People note passwords there, in any form at all."""
    pieces, at = [], 0
    for token in yaml.scan(text):
        if isinstance(token, yaml.ScalarToken):
            start, end = token.start_mark.index, token.end_mark.index
            pieces += [re.sub(r"[ \t]*#.*", "", text[at:start]), text[start:end]]
            at = end
    return "".join([*pieces, re.sub(r"[ \t]*#.*", "", text[at:])])


def without_credentials(message: str, url: str) -> str:
    """Return a library's message without secrets, so that it can be shown.

    The password in `url`, and the value of each environment variable that is named like a secret
    and is not very short, become `***`. URLs lose their logins and queries.
    """
    secrets = [value for name, value in os.environ.items() if _SECRET_NAME.search(name.upper())]
    secrets = [secret for secret in secrets if len(secret) >= _MIN_SECRET_LENGTH]
    for login in _LOGIN.findall(url):
        password = login[:-1].split(":", 1)[-1]
        secrets += [password, unquote(password)]
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        message = message.replace(secret, "***")
    return without_secrets(message)
