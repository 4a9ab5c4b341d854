"""How far a long job is, and the time left: a bar in a terminal, and else a line now and then."""

from __future__ import annotations

import contextlib
import datetime
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rich.console import Console
from rich.progress import Progress

from rigsync.episodes.executors import Executor

LINE_EVERY_S = 30.0


@contextlib.contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[float], None]]:
    """Show progress on stderr in this block, and give a function that takes the amount done.

    The amount is out of `total`, and no increment. A terminal gets a bar. Anything else gets a line
    with the time left, at most every 30 s.
    """
    console = Console(stderr=True)
    bar = Progress(
        console=console,
        transient=True,
        speed_estimate_period=float("inf"),  # One episode may take longer than any period.
        redirect_stdout=sys.stdout.isatty(),
    )
    if console.is_terminal:
        with bar:
            row = bar.add_task(title, total=total)
            yield lambda done: bar.update(row, completed=done)
        return
    began_s = printed_s = time.monotonic()

    def tell(done: float) -> None:
        nonlocal printed_s
        if 0 < done < total and (now_s := time.monotonic()) - printed_s >= LINE_EVERY_S:
            printed_s, left_s = now_s, round((now_s - began_s) * (total / done - 1))
            left = datetime.timedelta(seconds=left_s)
            print(f"{title}: {done / total:.0%}, about {left} left", file=sys.stderr, flush=True)

    yield tell


def with_progress(title: str, executor: Executor) -> Executor:
    """Wrap an executor so that it shows its progress under a title."""

    def run(work: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        items = list(items)
        with progress(title, len(items)) as tell:
            for done, result in enumerate(executor(work, items), 1):
                tell(done)
                yield result

    return run
