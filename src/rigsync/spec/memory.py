"""Keep a long-running node's memory flat. These calls do nothing without glibc."""

from __future__ import annotations

import contextlib
import ctypes
import gc

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
_MAX_HEAP_BLOCK_BYTES = 32 << 20  # The most that glibc allows. A raw 4K image has 25 MB.
_MAX_KEPT_BYTES = 256 << 20  # Half a second of the fastest recording.


def use_one_heap() -> None:
    """Make the C allocator use a single heap, where libc allows it.

    Call before any thread starts. Else each episode's threads grow another of many heaps.
    """
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def reuse_freed_memory() -> None:
    """Make the C allocator keep freed images' memory for the next ones, where libc allows it.

    Else it hands that memory back at once, and each new image costs a page fault for every 4 kB.
    """
    with contextlib.suppress(AttributeError):
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _MAX_HEAP_BLOCK_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, _MAX_KEPT_BYTES)


def trim_heap() -> None:
    """Collect garbage, and give free memory back to the system where libc can."""
    gc.collect()
    release_free_memory()


def release_free_memory() -> None:
    """Give the memory that has been freed back to the system, where libc can."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
