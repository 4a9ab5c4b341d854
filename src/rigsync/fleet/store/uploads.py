"""The two kinds of write that can go on where a dead process left off: to a folder, and to S3."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rigsync.bags.writer import sync_folder

# Told the size of each piece before it is moved. It may sleep.
Pace = Callable[[int], None]

BLOCK_BYTES = 8 << 20
_PIECE_BYTES = 1 << 18
_MAX_BLOCKS = 9000  # S3 takes 10,000 to an object.


def block_bytes(size: int) -> int:
    """Return the block size in bytes for an upload of `size` bytes.

    It is 8 MiB, or more where that is needed to stay below S3's limit on the number of parts.
    """
    return max(BLOCK_BYTES, size // _MAX_BLOCKS)


def pieces(content: bytes | Path, pace: Pace | None, start: int = 0) -> Iterator[bytes]:
    """Yield a file in pieces of 256 KiB, or bytes in one piece, from the offset `start` on.

    `pace` is called with the size of each piece of a file, and may sleep. Bytes are not paced.
    """
    if isinstance(content, bytes):
        yield content[start:]
        return
    with content.open("rb") as file:
        file.seek(start)
        while piece := file.read(_PIECE_BYTES):
            if pace:
                pace(len(piece))
            yield piece


def put_file(path: Path, content: bytes | Path, pace: Pace | None, resume: bool) -> None:
    """Write a new file whole or not at all, create its folders, and flush it all to disk.

    With `resume`, it goes on from what an earlier try has written and trusts that, so the caller
    must verify. `pace` is called with the size of each piece of a file, and may sleep. Raise a
    `FileExistsError` if the file is there already.
    """
    new_folders = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    hidden = path.with_name(f".{path.name if resume else uuid.uuid4().hex}.partial")
    try:
        with hidden.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if path.exists():  # This may even be that file, finished during the wait.
                raise FileExistsError(path)
            file.writelines(pieces(content, pace, file.seek(0, os.SEEK_END)))
            file.flush()
            os.fsync(file.fileno())
            if hasattr(os, "posix_fadvise"):  # So that verifying reads the disk, not the cache.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            try:
                os.link(hidden, path)  # Unlike a rename, it fails if the name is taken.
            except OSError:
                if path.exists():
                    raise FileExistsError(path) from None
                hidden.rename(path)  # exFAT has no links.
    finally:
        if path.exists() or not resume:
            hidden.unlink(missing_ok=True)
    for changed in (path, *new_folders):
        sync_folder(changed.parent)


def put_in_parts(s3: Any, path: str, content: Path, pace: Pace | None) -> None:
    """Upload a file to S3 in parts through s3fs, going on with an unfinished upload if any.

    Parts that the server has with the right MD5 are not sent again. `pace` is called with the size
    of each that is, and may sleep. The server is asked to refuse if the object exists, which raises
    an `OSError`.
    """
    bucket, key, _ = s3.split_path(path)
    # One that met a conflict has all of its parts, and servers list uploads in any order.
    begun = sorted(_unfinished(s3, bucket, key), key=lambda attempt: len(attempt[1]))
    upload, known = begun[0] if begun else (_begin(s3, bucket, key), {})
    parts: list[dict[str, Any]] = []
    with content.open("rb") as file:
        while block := file.read(block_bytes(os.fstat(file.fileno()).st_size)):
            number = len(parts) + 1
            tag = known.get(number, "")
            if not tag or tag.strip('"') != hashlib.md5(block, usedforsecurity=False).hexdigest():
                if pace:
                    pace(len(block))
                tag = s3.call_s3("upload_part", PartNumber=number, Body=block, **upload)["ETag"]
            parts.append({"PartNumber": number, "ETag": tag})
    done = {"MultipartUpload": {"Parts": parts}, "IfNoneMatch": "*"}
    try:
        s3.call_s3("complete_multipart_upload", **done, **upload)
    except OSError as error:
        if s3_code(error) == "ConditionalRequestConflict":  # This upload can never be completed.
            try:
                s3.call_s3("abort_multipart_upload", **upload)
            except PermissionError:
                _begin(s3, bucket, key)  # The next try goes on with that one.
        raise


def s3_code(error: Exception) -> str | None:
    """Return S3's own code for an error that s3fs has translated, or None."""
    response = getattr(error.__cause__, "response", None)
    return response.get("Error", {}).get("Code") if isinstance(response, dict) else None


def _begin(s3: Any, bucket: str, key: str) -> dict[str, str]:
    """Start an S3 multipart upload, and return the arguments that name it."""
    begun = s3.call_s3("create_multipart_upload", Bucket=bucket, Key=key)
    return {"Bucket": bucket, "Key": key, "UploadId": begun["UploadId"]}


def _unfinished(s3: Any, bucket: str, key: str) -> Iterator[tuple[dict[str, str], dict[int, str]]]:
    """Yield each unfinished multipart upload of an S3 key: its arguments, and ETags by part.

    Without the permission to list them, nothing is yielded.
    """
    with contextlib.suppress(PermissionError):  # Without that right, a file starts again.
        listed = s3.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=key)
        for attempt in (upload for upload in listed.get("Uploads", []) if upload["Key"] == key):
            upload = {"Bucket": bucket, "Key": key, "UploadId": attempt["UploadId"]}
            parts = s3.call_s3("list_parts", **upload).get("Parts", [])
            yield upload, {part["PartNumber"]: part["ETag"] for part in parts}
