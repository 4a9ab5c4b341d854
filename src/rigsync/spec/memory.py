"""Keep a long-running node's memory flat. Both calls do nothing without glibc."""

from __future__ import annotations

import contextlib
import ctypes
import gc

_M_ARENA_MAX = -8


def use_one_heap() -> None:
    """Make the C allocator use a single heap, where libc allows it.

    Call before any thread starts. Else each episode's threads grow another of many heaps.
    """
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def trim_heap() -> None:
    """Collect garbage, and give free memory back to the system where libc can."""
    gc.collect()
    release_free_memory()


def release_free_memory() -> None:
    """Give the memory that has been freed back to the system, where libc can."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
