"""`rigsync serve`."""

from __future__ import annotations

import contextlib
import signal
import time
from pathlib import Path
from typing import Annotated

import typer

from rigsync.cli.options import Changes, Cut, KeepFaces, OneSource, RigOverride, Sidecars
from rigsync.collection.folder import FolderCollection
from rigsync.episodes.executors import local_executor
from rigsync.fleet.store.catalog import Catalog
from rigsync.fleet.store.store import Store, is_store
from rigsync.library.options import options_of
from rigsync.library.sources import refuse_cuts, use_sidecars
from rigsync.review.background_checks import Checker
from rigsync.review.review import Review
from rigsync.spec.errors import UsageError

_PORT = 8780


def command(
    source: OneSource,
    rig: RigOverride = None,
    changes: Changes = None,
    cut: Cut = None,
    sidecars: Sidecars = None,
    keep_faces: KeepFaces = False,
    sample: Annotated[
        float, typer.Option(min=0, max=1, help="The share of passed episodes to queue too.")
    ] = 0.1,
    host: Annotated[
        str, typer.Option(help="Any but the loopback address needs $RIGSYNC_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(help=f"Default: the first that is free from {_PORT} on.")
    ] = None,
) -> None:
    """Review episodes in a browser, until Ctrl-C.

    A folder's episodes are checked and ranked in the background.
    A store's are checked when they are opened, and it also gets a dashboard.
    """
    # Imported here, and in this order, so that only this command asks for the extra 'web'.
    from rigsync.web.server import required_token, serving  # isort: skip
    from rigsync.web.review import review_app

    hint = "?token=TOKEN (that of $RIGSYNC_TOKEN)" if required_token(host) else ""
    options = options_of(
        {"rig": rig, "set": changes, "cut": cut, "sidecars": sidecars, "keep_faces": keep_faces}
    )
    collection: Catalog | FolderCollection
    if is_store(source):
        refuse_cuts(options)
        collection = Catalog(Store(source), options)
    elif Path(source).exists():
        collection = FolderCollection.watching(Path(source), options)
    else:
        raise UsageError(f"{source} does not exist", "Give bags, a dataset or a store.")
    if sidecars:
        use_sidecars(sidecars)
    print(f"Reading {collection.name}", flush=True)
    summaries = collection.listings()
    problems = [summary.problem for summary in summaries if summary.problem]
    if problems:
        print(f"{len(problems)} of {len(summaries)} cannot be opened. The first: {problems[0]}")
    is_of_store = isinstance(collection, Catalog)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Checks run in another process, where they cannot make the images stutter.
    with contextlib.suppress(KeyboardInterrupt), local_executor(2, 2) as executor:
        # A sweep of a store would download every bag that is due, on every server.
        checker = Checker(collection, executor, sweeps=not is_of_store)
        app = review_app(Review(collection, sample), checker, has_dashboard=is_of_store)
        first, tries = (_PORT, 20) if port is None else (port, 1)
        with checker.running(), serving(app, host, first, tries=tries) as address:
            print(f"Review at {address}{hint}", flush=True)
            while True:
                time.sleep(1)
