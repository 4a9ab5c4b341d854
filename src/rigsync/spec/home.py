"""What rigsync keeps for this user, outside every bag and dataset. Format version 1.

key               makes pseudonyms, so that nobody else can test a guess against one
private/TOKEN     the text that a dataset knows only by that token
programs/ID       a link to the program file of that id that was last used here
sidecars/         decisions on read-only data, and links to the folders that --sidecars has named
"""

from __future__ import annotations

import contextlib
import hmac
import os
import re
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path

# Where nothing can be kept, as in a container, pseudonyms hold for one run.
_RUN_KEY = secrets.token_hex(16)
# It lies in the environment, so that a dry run's worker processes inherit it.
_DRY_RUN = "RIGSYNC_DRY_RUN"


def home() -> Path:
    """Return the folder of rigsync's own data for this user, under XDG_DATA_HOME."""
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "rigsync")


def cache() -> Path:
    """Return the folder for what can be fetched or worked out again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rigsync")


def read_cache(name: str) -> bytes | None:
    """Return the bytes of a file in rigsync's cache, or None if it cannot be read."""
    with contextlib.suppress(OSError):
        return (cache() / name).read_bytes()
    return None


def write_cache(name: str, content: bytes) -> None:
    """Store a file in rigsync's cache, whole or not at all. A dry run stores nothing.

    A failure is ignored, since a cache that cannot be written only costs time.
    """
    if is_dry_run():
        return
    path = cache() / name
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(content)
        Path(file.name).replace(path)


@contextlib.contextmanager
def dry_run(is_on: bool = True) -> Iterator[None]:
    """Within the block, keep rigsync from writing to its cache and its data folder for this user.

    Worker processes that are started meanwhile inherit that. Without `is_on`, nothing changes.
    """
    if not is_on or is_dry_run():
        yield
        return
    os.environ[_DRY_RUN] = "1"
    try:
        yield
    finally:
        del os.environ[_DRY_RUN]


def is_dry_run() -> bool:
    """Tell whether a dry run is under way, by an environment variable that workers inherit."""
    return _DRY_RUN in os.environ


def own_key() -> str:
    """Return this user's secret key for pseudonyms, which is stored on first use.

    If there is none and none can be stored, as in a dry run, the key holds for this process alone.
    """
    return _kept(home() / "key", _RUN_KEY)


def pseudonym(text: str, key: str) -> str:
    """Return 20 hex digits that stand for a text, and that only the key can reproduce."""
    return hmac.new(key.encode(), text.encode(), "sha256").hexdigest()[:20]


def anonymous(name: str, key: str) -> str:
    """Return the pseudonym, `anon-` and 10 hex digits, of a person, a host or a kit under this key.

    A name that is such a pseudonym already stays as it is.
    """
    return name if re.fullmatch("anon-[0-9a-f]{10}", name) else f"anon-{pseudonym(name, key)[:10]}"


def seal(text: str) -> str:
    """Save a text in this user's private folder, and return a token that says nothing of it.

    `unseal` gives the text back. In a dry run, or if the folder cannot be written, the token is
    returned all the same, and nothing is saved.
    """
    token = pseudonym(text, own_key())
    _kept(home() / "private" / token, text)
    return token


def unseal(token: str) -> str | None:
    """Return the private text that this user stored under a token, or None."""
    return _read(home() / "private" / token) if token.isalnum() else None


def remember(name: str, target: Path) -> None:
    """Make `name`, in rigsync's data folder for this user, a symbolic link to `target`.

    A link, unlike a copy, shows the target's later changes. An older link is replaced. A dry run
    does nothing, and a failure is ignored.
    """
    link = home() / name
    with contextlib.suppress(OSError):
        if link.resolve() != target.resolve() and not is_dry_run():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(target.resolve())


def _kept(path: Path, text: str) -> str:
    """Store a private text unless the file exists, and return what the file holds.

    If there is still no file, as in a dry run or on a read-only disk, return `text`.
    """
    with contextlib.suppress(OSError):
        if not (path.exists() or is_dry_run()):
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as file:
                file.write(text.encode())
                os.link(file.name, path)
    return _read(path) or text


def _read(path: Path) -> str | None:
    """Return a file's text, or None if it cannot be read."""
    try:
        return path.read_text("utf-8")
    except OSError:
        return None
