"""Read a file on one thread while another works on what has been read."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
# A few waiting items even out those of unlike cost. More than this was no faster.
_ITEMS_AHEAD = 4


@contextlib.contextmanager
def read_ahead(items: Generator[_Item, None, None]) -> Iterator[Iterator[_Item]]:
    """Run a generator on a thread of its own, a little ahead of the iterator that this yields.

    Items, none of which may be None, come in their order, and so does an error. The generator is
    closed on that same thread when the block ends, as SQLite requires.
    """
    with ThreadPoolExecutor(1, thread_name_prefix="read") as thread:

        def in_order() -> Iterator[_Item]:
            coming = deque(thread.submit(next, items, None) for _ in range(_ITEMS_AHEAD))
            while (item := coming.popleft().result()) is not None:
                coming.append(thread.submit(next, items, None))
                yield item

        try:
            yield in_order()
        finally:
            thread.submit(items.close).result()
