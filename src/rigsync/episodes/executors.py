"""Where the work on each bag runs."""

from __future__ import annotations

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any

from rigsync.spec.errors import RigsyncError

# Like the built-in `map`, which is the one that runs everything in this process.
Executor = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]


@contextmanager
def local_executor(workers: int | None, bags: int) -> Iterator[Executor]:
    """Give a function like `map` that runs in a pool of local processes while the block lasts.

    There are `workers` processes, but no more than `bags`, the number of jobs. By default there is
    one for every two cores, since each encodes its cameras in parallel. With one, the work runs in
    this process.

    Raise a `RigsyncError` if a worker is killed.
    """
    workers = min(workers or (os.cpu_count() or 1) // 2, bags)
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
