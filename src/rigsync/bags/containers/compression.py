"""Undo what bags compress, never past the limits."""

from __future__ import annotations

import bz2
import shutil
import tempfile
import weakref
from pathlib import Path

import lz4.frame
import zstandard

from rigsync.bags.containers.container import MAX_RECORD_BYTES, damaged
from rigsync.spec.errors import DataError

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
# What a damaged stream makes these libraries raise.
ERRORS = (zstandard.ZstdError, RuntimeError, OSError, EOFError)
MAX_FILE_RATIO = 10_000
_BLOCK_BYTES = 1 << 22


def check_size(size: int) -> None:
    """Raise a `ValueError` for a record that is too large to read into memory."""
    if size > MAX_RECORD_BYTES:
        raise ValueError(f"a record of {size} bytes is past the {MAX_RECORD_BYTES >> 20} MiB limit")


def expand(data: bytes, method: bytes, size: int) -> bytes:
    """Decompress a chunk, and check that it holds the `size` bytes that it claims.

    `method` is zstd, lz4, bz2, or none or empty for data that is not compressed. Raise a
    `ValueError` if the size is wrong or over 512 MiB, or if the method is unknown.
    """
    check_size(size)
    if method == b"zstd":
        data = _unzstd(data, size)
    elif method == b"lz4":
        decompressor, blocks = lz4.frame.LZ4FrameDecompressor(), [b""]
        while len(blocks) * _BLOCK_BYTES <= size + _BLOCK_BYTES and not decompressor.eof:
            blocks.append(decompressor.decompress(data, max_length=_BLOCK_BYTES))
            data = b""
        data = b"".join(blocks)
    elif method == b"bz2":
        data = bz2.BZ2Decompressor().decompress(data, size + 1)
    elif method not in (b"", b"none"):
        raise ValueError(f"chunk compression {method[:20]!r} is not known")
    if len(data) != size:
        raise ValueError("a chunk is not as long as it says")
    return data


def plain_message(data: bytes) -> bytes:
    """Return a message's bytes, decompressed if they are in zstd.

    rosbag2 can compress each message. CDR never begins as zstd does, so the bytes tell. Raise a
    `ValueError` if it expands to over 512 MiB.
    """
    if data[:4] == ZSTD_MAGIC:
        check_size(zstandard.frame_content_size(data))
        data = _unzstd(data, MAX_RECORD_BYTES)
        check_size(len(data))
    return data


def scratch_folder(owner: object) -> Path:
    """Create a new temporary folder, which is deleted when `owner` is garbage collected.

    It serves so that nothing is ever written beside a bag.
    """
    folder = tempfile.mkdtemp(prefix="rigsync-")
    weakref.finalize(owner, shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def unpack_file(path: Path, folder: Path) -> Path:
    """Decompress a whole `.zstd` file into `folder`, and return the new file's path.

    Raise a `DataError` if it is damaged, would take over 90% of the free space, or would grow over
    10,000-fold.
    """
    plain = folder / path.stem
    room = min(shutil.disk_usage(folder).free * 0.9, MAX_FILE_RATIO * path.stat().st_size)
    with path.open("rb") as source, plain.open("wb") as target:
        reader = zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True)
        try:
            while block := reader.read(_BLOCK_BYTES):
                if target.tell() + len(block) > room:
                    cause = f"{path} unpacks to more than {room / 1e6:.0f} MB"
                    raise DataError(cause, "Point TMPDIR at a larger disk, or unpack it with zstd.")
                target.write(block)
        except zstandard.ZstdError as error:
            raise damaged(path, str(error)) from None
    return plain


def _unzstd(data: bytes, limit: int) -> bytes:
    """Decompress zstd data, and stop soon after `limit` bytes, so that the caller can refuse it."""
    # In blocks, so that memory follows the data and not a length field.
    reader = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True)
    blocks, size = [], 0
    while size <= limit and (block := reader.read(min(_BLOCK_BYTES, limit + 1))):
        blocks.append(block)
        size += len(block)
    return b"".join(blocks)
