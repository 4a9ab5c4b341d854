"""Where the work on each bag runs."""

from __future__ import annotations

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from rigsync.spec.errors import RigsyncError

# Like the built-in `map`, which is the one that runs everything in this process.
Executor = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]


Work = TypeVar("Work", bound=Callable[..., Any])


def titled(title: str) -> Callable[[Work], Work]:
    """Return a decorator that names a function's work, for an executor that shows its progress."""

    def name(work: Work) -> Work:
        vars(work)["title"] = title
        return work

    return name


def title_of(work: Callable[..., Any]) -> str:
    """Return the name that `titled` gave a function, or '' if it has none."""
    return str(getattr(work.func if isinstance(work, partial) else work, "title", ""))


@contextmanager
def local_executor(workers: int | None, bags: int) -> Iterator[Executor]:
    """Give a function like `map` that runs in a pool of local processes while the block lasts.

    There are `workers` processes, by default one for each core that this process may use, but no
    more than `bags`, the number of jobs. With one, the work runs in this process.

    Raise a `RigsyncError` if a worker is killed.
    """
    workers = min(workers or len(os.sched_getaffinity(0)), bags)
    if workers <= 1:
        yield map
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _end_with_parent)
    try:
        yield pool.map
    except BrokenProcessPool:
        remedy = "If memory ran out, give fewer --workers. Run it again: finished work is kept."
        raise RigsyncError("A worker process was killed", remedy) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _end_with_parent() -> None:
    """Start a thread that ends this worker process as soon as its parent has ended."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
