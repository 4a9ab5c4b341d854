"""Objects under a folder or an fsspec URL. Each appears whole, and is never overwritten.

Of two writers of one object, one wins: in a folder, and on S3 if the server honours
`If-None-Match`. Any other back end is checked just before the write, but not atomically. A broken
transfer goes on from the last byte, the last 8 MiB part, or the last whole file. One that is never
taken up again leaves a hidden `.partial` file, or an incomplete multipart upload on S3, which a
lifecycle rule can remove.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import random
import re
import time
import uuid
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from rigsync.fleet.store.uploads import (
    BLOCK_BYTES,
    Pace,
    block_bytes,
    pieces,
    put_file,
    put_in_parts,
    s3_code,
)
from rigsync.spec.errors import DataError, RigsyncError, StoreError, UsageError
from rigsync.spec.secrets import without_credentials, without_secrets

T = TypeVar("T")

_FIRST_WAIT_S, _MAX_WAIT_S = 0.25, 30.0
_LASTING = {
    errno.EINVAL,
    errno.ENAMETOOLONG,
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EROFS,
    errno.ENOTDIR,
}


class MissingObjectError(DataError):
    pass


class Objects:
    """Keys are relative paths with '/'. A failed call is repeated for `patience_s` seconds.

    It can be pickled. Credentials come from each process's environment, as fsspec finds them.
    """

    def __init__(self, url: str | Path, patience_s: float = 10.0) -> None:
        """Note a store's folder or URL without connecting, and refuse an unusable one.

        A call that fails is repeated for `patience_s` seconds. A URL with '::' in its path raises a
        `UsageError`.
        """
        url = str(url).removeprefix("file://")
        self.is_folder = "://" not in url
        self._url = str(Path(url).expanduser().resolve()) if self.is_folder else url.rstrip("/")
        self.name = without_secrets(self._url)
        if not self.is_folder and "::" in re.sub(r"\[.*?\]", "", self.name.partition("://")[2]):
            raise UsageError(f"{self.name} has '::' in its path", "Choose a name without it.")
        self.patience_s = patience_s

    def __repr__(self) -> str:
        return self.name

    def __getstate__(self) -> dict[str, Any]:
        """Pickle it without its open file system, which each process makes anew."""
        return {key: value for key, value in vars(self).items() if key != "_place"}

    def put(
        self, key: str, content: bytes | Path, pace: Pace | None = None, resume: bool = False
    ) -> bool:
        """Write bytes or a file under a new key, and return True; or False if the key is taken.

        Nothing is ever overwritten. `pace` is called with the size of each piece of a file, and may
        sleep. `resume` goes on from a partial write to a folder, so it is for a key that only ever
        gets this content, and that the caller verifies. Raise a `StoreError` if retries do not
        help.
        """
        try:
            self._trying(f"write {key}", partial(self._put, key, content, pace, resume))
        except FileExistsError:
            return False
        return True

    def read(self, key: str) -> bytes:
        """Return an object's bytes, with retries. Raise `MissingObjectError` if it is absent."""
        return bytes(self._reading(key, partial(self._fs.cat_file, self._path(key))))

    def exists(self, key: str) -> bool:
        """Tell whether the store holds an object under this key."""
        try:
            self._reading(key, partial(self._fs.info, self._path(key)))
        except MissingObjectError:
            return False
        return True

    def names(self, folder: str) -> list[str]:
        """List the names of the objects and folders directly in `folder`, sorted.

        Names that begin with a dot are left out, and a missing folder gives an empty list.
        """
        try:
            paths = self._reading(folder, partial(self._fs.ls, self._path(folder), detail=False))
        except MissingObjectError:
            return []
        names = {path.removeprefix(self._path(folder)).rpartition("/")[2] for path in paths}
        return sorted(name for name in names if name and name[0] != ".")

    def sha256(self, key: str, copy_to: Path | None = None, pace: Pace | None = None) -> str:
        """Read an object back from the store in full, and return its SHA-256 in hex.

        With `copy_to`, the bytes are also written to that file. `pace` is called with the size of
        each block, and may sleep. Raise `MissingObjectError` if it is absent.
        """
        digest, path = hashlib.sha256(), self._path(key)
        size = self._reading(key, partial(self._fs.info, path))["size"]
        with copy_to.open("wb") if copy_to else contextlib.nullcontext() as file:
            for start in range(0, size, BLOCK_BYTES):
                end = min(start + BLOCK_BYTES, size)
                if pace:
                    pace(end - start)
                block = self._reading(key, partial(self._fs.cat_file, path, start=start, end=end))
                digest.update(block)
                if file:
                    file.write(block)
        return digest.hexdigest()

    @cached_property
    def _place(self) -> tuple[Any, str]:
        """Return the fsspec file system of the URL, and the root path within it.

        Raise an error if the store cannot be opened or reached.
        """
        import fsspec

        options: dict[str, Any] = {"use_listings_cache": False}
        if self._url.startswith(("s3://", "s3a://")):
            # Retries within retries would hide a dead server for minutes.
            given = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
            options["config_kwargs"] = {"retries": {"max_attempts": 0}} | given
        try:
            if self.is_folder:  # As a URL, a path with '::' would be a chain of file systems.
                return fsspec.filesystem("file"), self._url.rstrip("/")
            filesystem, root = fsspec.url_to_fs(self._url, **options)
        except (ImportError, ValueError) as error:
            remedy = "Check the URL. s3:// needs the extra 's3', and others their fsspec package."
            raise UsageError(self._cause("be opened", error), remedy) from None
        except Exception as error:
            raise self._failure("be reached", error) from None
        if "s3" in filesystem.protocol:
            filesystem.retries = 1
        return filesystem, root.rstrip("/")

    @property
    def _fs(self) -> Any:
        """Return the store's fsspec file system."""
        return self._place[0]

    def _path(self, key: str) -> str:
        """Return a key's full path. Refuse a key with an empty, '.' or '..' part."""
        if key and {"", ".", ".."} & set(key.split("/")):
            raise UsageError(f"'{key}' cannot name anything in a store", "Use a plain name.")
        return f"{self._place[1]}/{key}".rstrip("/")

    def _put(self, key: str, content: bytes | Path, pace: Pace | None, resume: bool) -> None:
        """Write a new object in the way that suits its file system, or raise `FileExistsError`."""
        path = self._path(key)
        if self.exists(key):  # Not every server honours a conditional write.
            raise FileExistsError(key)
        size = len(content) if isinstance(content, bytes) else content.stat().st_size
        try:
            if self.is_folder:
                put_file(Path(path), content, pace, resume)
            elif "s3" in self._fs.protocol and isinstance(content, Path) and size > BLOCK_BYTES:
                put_in_parts(self._fs, path, content, pace)
            elif self._fs.async_impl:
                self._put_object(path, pieces(content, pace), size)
            else:
                self._put_by_renaming(path, pieces(content, pace))
        except OSError:
            if self.exists(key):  # Servers differ in how they refuse the loser of a race.
                raise FileExistsError(key) from None
            raise

    def _put_object(self, path: str, content: Iterable[bytes], size: int) -> None:
        """Write an object through fsspec, and leave nothing of it if that fails."""
        mode = "xb" if {"s3", "gcs"} & set(self._fs.protocol) else "wb"
        file = self._fs.open(path, mode, block_size=block_bytes(size))
        try:
            for piece in content:
                file.write(piece)
            file.close()
        except BaseException:
            file.closed = True  # Closing would publish what has been written so far.
            with contextlib.suppress(Exception):
                file.discard()
            raise

    def _put_by_renaming(self, path: str, content: Iterable[bytes]) -> None:
        """Write an object under another name and rename it, since SFTP and SMB show growing files.

        Raise a `FileExistsError` if the object is there already.
        """
        folder = path.rpartition("/")[0]
        self._fs.makedirs(folder, exist_ok=True)
        with self._fs.open(hidden := f"{folder}/.{uuid.uuid4().hex}.partial", "wb") as file:
            for piece in content:
                file.write(piece)
        if self._fs.exists(path):
            self._fs.rm_file(hidden)
            raise FileExistsError(path)
        self._fs.mv(hidden, path)

    def _reading(self, key: str, call: Callable[[], T]) -> T:
        """Make a call that reads an object, with retries, and return its result.

        `key` only names the object in errors. Raise `MissingObjectError` if it is absent.
        """
        return self._trying(f"read {key}".strip(), call, is_reading=True)

    def _trying(self, what: str, call: Callable[[], T], is_reading: bool = False) -> T:
        """Return the result of a call to the store, repeating it with growing waits if it fails.

        Raise a `StoreError`, which names the action `what`, once `patience_s` has passed or if the
        error is a lasting one. An object in cold storage raises a `DataError`, and with
        `is_reading` a missing one raises `MissingObjectError`. A `RigsyncError` or
        `FileExistsError` passes through at once.
        """
        deadline_s, wait_s = None, _FIRST_WAIT_S
        while True:
            try:
                return call()
            except (RigsyncError, FileExistsError):
                raise
            except Exception as error:  # Each back end has errors of its own.
                if is_reading and isinstance(error, FileNotFoundError):
                    remedy = "Restore it, or ingest the episode again."
                    raise MissingObjectError(f"{self} cannot {what}: not found", remedy) from None
                if s3_code(error) == "InvalidObjectState":  # It says nothing of other objects.
                    remedy = "Restore it there (`aws s3api restore-object`), and try again."
                    cause = f"{self} cannot {what}: it is in cold storage"
                    raise DataError(cause, remedy) from None
                deadline_s = deadline_s or time.monotonic() + self.patience_s
                if _is_lasting(error) or time.monotonic() >= deadline_s:
                    raise self._failure(what, error) from None
            # At random, so that the rigs of a site do not all come back at once.
            time.sleep(wait_s * random.uniform(0.5, 1))
            wait_s = min(2 * wait_s, _MAX_WAIT_S)

    def _failure(self, what: str, error: Exception) -> StoreError:
        """Make the error for something that the store could not do."""
        remedy = "Check its address, its credentials and its free space, and try again."
        return StoreError(self._cause(what, error), remedy)

    def _cause(self, what: str, error: object) -> str:
        """Say what the store could not do and why, with any credentials removed."""
        message = without_credentials(str(error) or repr(error), self._url)
        return f"The store {self.name} cannot {what} ({message})"


def _is_lasting(error: Exception) -> bool:
    """Tell whether an error of a store is one that trying again cannot cure."""
    return (
        isinstance(error, PermissionError | FileNotFoundError | NotImplementedError)
        or getattr(error, "errno", None) in _LASTING
        or type(error).__name__ in ("NoCredentialsError", "ParamValidationError")
    )
