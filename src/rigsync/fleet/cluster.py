"""A Ray cluster as an executor. This is the only code that imports Ray."""

from __future__ import annotations

import contextlib
import gc
import logging
import os
import socket
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from pathlib import Path
from typing import Any

from rigsync import __version__
from rigsync.spec.errors import RigsyncError, UsageError

RETRIES = 3
# Tasks wait beyond those that run, so that one long episode stalls no core and a cluster can grow.
_TASKS_A_CPU, _MIN_TASKS = 4, 16
_CONNECT_S = 10.0


class Cluster:
    """An `Executor` with one task an item. A task whose worker or node dies is run again.

    `limit` caps the tasks under way. `shared` are the paths that every node must see.
    Within `with`, `sys.stdout` is standard error, because Ray reports lost workers there.
    """

    def __init__(self, address: str, limit: int | None = None, shared: Sequence[Path] = ()) -> None:
        self._address, self._limit = address, limit
        self._shared = [path.absolute() for path in shared]

    def __enter__(self) -> Cluster:
        """Join the Ray cluster, or raise a `UsageError` if Ray or the cluster is missing.

        Until the block ends, `sys.stdout` goes to standard error, because Ray reports lost workers
        there.
        """
        self._knock()
        try:
            import ray
        except ImportError:
            raise UsageError("Ray is not installed", "Install rigsync's extra 'ray'.") from None
        with contextlib.ExitStack() as stack:
            stack.enter_context(contextlib.redirect_stdout(sys.stderr))
            try:
                ray.init(self._address, logging_level=logging.ERROR, log_to_driver=False)
            except Exception as error:  # Ray has no common base class for these.
                remedy = "Run this on one of its nodes, with its Ray, its Python and its token."
                cause = f"Cannot join the Ray cluster at {self._address} ({_gist(error)})"
                raise UsageError(cause, remedy) from None
            stack.callback(ray.shutdown)
            self._joined = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        """Leave the Ray cluster, and restore `sys.stdout`."""
        self._joined.close()

    def __call__(
        self, function: Callable[[Any], Any], items: Iterable[Any]
    ) -> Generator[Any, None, None]:
        """Run a function on each item as Ray tasks, and yield the results in order.

        A task whose worker dies is run again, up to `RETRIES` times. A task's error is raised at
        its turn. The tasks still under way are cancelled then, or when the generator is closed.
        """
        import ray

        task = ray.remote(_run).options(name="rigsync", num_cpus=1, max_retries=RETRIES)
        common = ray.put((function, __version__, Path.cwd(), self._shared))
        running: deque[tuple[Any, Any]] = deque()
        try:
            for item in items:
                running.append((item, task.remote(common, item)))
                while len(running) >= self._window():
                    yield _result(*running.popleft())
            while running:
                yield _result(*running.popleft())
        finally:
            for _, reference in running if ray.is_initialized() else ():
                ray.cancel(reference, force=True)

    def _window(self) -> int:
        """Return how many tasks may be under way: the limit, or else 4 a CPU and at least 16."""
        import ray

        cpus = ray.cluster_resources().get("CPU", 0)
        return self._limit or max(_TASKS_A_CPU * int(cpus), _MIN_TASKS)

    def _knock(self) -> None:
        """Check quickly that something listens at the address, since Ray would wait for minutes.

        The address "auto" is not checked. Raise a `UsageError` if nothing listens, or if the
        address is malformed.
        """
        if self._address == "auto":
            return
        host, _, port = self._address.removeprefix("ray://").rpartition(":")
        if not (host and port.isdecimal() and int(port) < 1 << 16):
            raise UsageError(f"--ray '{self._address}' is no address", "Write HOST:PORT, or auto.")
        try:
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_S).close()
        except (OSError, UnicodeError) as error:
            cause = f"No Ray cluster answers at {self._address} ({error})"
            raise UsageError(cause, "Give the address that `ray start --head` printed.") from None


def end_process_if_joined(exit_code: int) -> None:
    """End this process at once with this code if Ray was imported, and otherwise do nothing.

    Ray leaves threads behind, which can crash the interpreter while it shuts down. Output is
    flushed first, but exit handlers do not run.
    """
    if "ray" in sys.modules:
        gc.collect()  # So that temporary folders go.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(exit_code)


def _run(common: tuple[Callable[[Any], Any], str, Path, list[Path]], item: Any) -> Any:
    """Call a function on one item on a Ray node, after checking the node's version and paths.

    `common` holds the function, the caller's rigsync version, its working folder and the paths that
    every node must see. If there are such paths, the process changes into that folder, provided
    that it exists here. Raise a `UsageError` if the version differs or a path is missing.
    """
    function, version, folder, shared = common
    node = f"The Ray node {socket.gethostname()}"
    if version != __version__:
        cause = f"{node} has rigsync {__version__}, not {version}"
        raise UsageError(cause, "Install the same version on every node.")
    for path in shared:
        if not path.exists():
            remedy = "Mount it there under the same path, or use an object store."
            raise UsageError(f"{node} does not see {path}", remedy)
    if shared and folder.is_dir():
        os.chdir(folder)  # Paths are as the user typed them.
    return function(item)


def _result(item: Any, reference: Any) -> Any:
    """Wait for a Ray task, and return its result.

    A `RigsyncError` or `OSError` of the task is raised as if it had run here. Any other failure, a
    lost worker included, becomes a `RigsyncError` that names `item`.
    """
    import ray
    from ray.exceptions import RayError, RayTaskError

    try:
        return ray.get(reference)
    except RayError as error:
        if isinstance(error, RayTaskError) and isinstance(error.cause, RigsyncError | OSError):
            raise error.cause from None
        remedy = (
            "Check that every node has rigsync with the store's extra, and memory to spare. "
            "Run it again: finished work is kept."
        )
        raise RigsyncError(f"Ray could not finish {item} ({_gist(error)})", remedy) from error


def _gist(error: Exception) -> str:
    """Return the type and the first 300 characters of a Ray task's error, on one line."""
    cause = getattr(error, "cause", None) or error
    return f"{type(cause).__name__}: {' '.join(str(cause).split())[:300]}"
