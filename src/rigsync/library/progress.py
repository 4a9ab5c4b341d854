"""How far each stage of a long job is, and its time left: a bar in a terminal, or else lines."""

from __future__ import annotations

import contextlib
import datetime
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rich.console import Console
from rich.progress import Progress

from rigsync.episodes.executors import Executor, title_of

LINE_EVERY_S = 30.0
# Before this share is done, starting up outweighs the work, and an estimate would be far too long.
_MIN_SHARE = 0.02


class Pace:
    """How much of a stage is done, which never goes down, and how long the rest will take."""

    def __init__(self, title: str, total: int) -> None:
        """Start the clock of a stage that has `total` units of work."""
        self._title = title
        self._total = total
        self._began_s = self._advanced_s = time.monotonic()
        self.done = 0.0

    def advance(self, done: float) -> None:
        """Note that this many units are done in all."""
        if done > self.done:
            self.done = done
            self._advanced_s = time.monotonic()

    @property
    def time_left(self) -> str:
        """Say how long the rest of the stage will take at its pace so far, or '' if too early."""
        share = self.done / max(self._total, 1)
        if share < _MIN_SHARE:
            return ""
        left_s = (self._advanced_s - self._began_s) * (1 / share - 1)
        return f"about {datetime.timedelta(seconds=round(left_s))} left"

    def __str__(self) -> str:
        state = f"{self._title}: {self.done / max(self._total, 1):.0%}"
        return f"{state}, {left}" if (left := self.time_left) else state


@contextlib.contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[float], None]]:
    """Show a stage's progress on stderr in this block, and give a function that takes the amount.

    The amount is out of `total`, and no increment. A terminal gets a bar. Anything else gets a line
    every 30 s, even while one long episode gives no news.
    """
    pace, console = Pace(title, total), Console(stderr=True)
    if console.is_terminal:
        columns: list[Any] = [*Progress.get_default_columns()[:3], "{task.fields[left]}"]
        is_shared = sys.stdout.isatty()
        with Progress(*columns, console=console, transient=True, redirect_stdout=is_shared) as bar:
            row = bar.add_task(title, total=total, left="")

            def advance(done: float) -> None:
                pace.advance(done)
                bar.update(row, completed=pace.done, left=pace.time_left)

            yield advance
        return
    is_over = threading.Event()

    def print_lines() -> None:
        while not is_over.wait(LINE_EVERY_S):
            print(pace, file=sys.stderr, flush=True)

    threading.Thread(target=print_lines, daemon=True).start()
    try:
        yield pace.advance
    finally:
        is_over.set()


class WithProgress:
    """An executor that shows each work that is `titled` as a numbered stage."""

    def __init__(self, executor: Executor) -> None:
        """Wrap an executor. `inspect.unwrap` gives it back."""
        self.__wrapped__ = executor
        self._stages = 0
        self._done = 0
        self._advance: Callable[[float], None] = lambda done: None

    def __call__(self, work: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """Yield the work's result for each item, and show how many are done."""
        items = list(items)
        if not (items and title_of(work)):
            yield from self.__wrapped__(work, items)
            return
        self._stages += 1
        self._done = 0
        with progress(f"Stage {self._stages}, {title_of(work)}", len(items)) as self._advance:
            for result in self.__wrapped__(work, items):
                self._done += 1
                self._advance(self._done)
                yield result

    def advance_within(self, share: float) -> None:
        """Show that this share of the current item is done, for work that runs in this process."""
        self._advance(self._done + share)
