"""What rigsync keeps for this user, outside every bag and dataset. Format version 1.

key               makes pseudonyms, so that nobody else can test a guess against one
private/TOKEN     the text that a dataset knows only by that token
programs/ID       a link to the program file of that id that was last used here
sidecars/         those of foreign bags, and links to the folders that --sidecars has named
"""

from __future__ import annotations

import contextlib
import hmac
import os
import secrets
import tempfile
from pathlib import Path

# Where nothing can be kept, as in a container, pseudonyms hold for one run.
_RUN_KEY = secrets.token_hex(16)


def home() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "rigsync")


def cache() -> Path:
    """For what can be fetched or worked out again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rigsync")


def own_key() -> str:
    return _kept(home() / "key", _RUN_KEY)


def pseudonym(text: str, key: str) -> str:
    return hmac.new(key.encode(), text.encode(), "sha256").hexdigest()[:20]


def seal(text: str) -> str:
    """A token that says nothing of `text`, and from which this user can get it back."""
    token = pseudonym(text, own_key())
    _kept(home() / "private" / token, text)
    return token


def unseal(token: str) -> str | None:
    return _read(home() / "private" / token) if token.isalnum() else None


def remember(name: str, target: Path) -> None:
    """Link to it, so that its later changes are seen."""
    link = home() / name
    with contextlib.suppress(OSError):
        if link.resolve() != target.resolve():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(target.resolve())


def _kept(path: Path, text: str) -> str:
    """What the first writer put there. Only this user can read it."""
    with contextlib.suppress(OSError):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as file:
                file.write(text.encode())
                os.link(file.name, path)
    return _read(path) or text


def _read(path: Path) -> str | None:
    try:
        return path.read_text("utf-8")
    except OSError:
        return None
