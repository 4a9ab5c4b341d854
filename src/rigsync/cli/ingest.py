"""`rigsync ingest`.

With `--json` it prints `store` and `episodes`, each with its `bag`, `state`, `episode_id`,
`sent_bytes`, `flags`, `problem` and `pruned`.

States:
    sent: It is new in the store.
    updated: Its sidecar has gained verdicts or corrections, and they were sent.
    repaired: The stored file was damaged or missing. A sound copy now lies beside it.
    present: Nothing to do.
    unfinished: Still being recorded, or waiting for `rigsync recover`.
    failed: Damaged, or its id is taken by another recording. The others go on, and the exit code is
        1.
"""

from __future__ import annotations

import contextlib
import math
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from rigsync.bags.opening import is_lerobot
from rigsync.cli.options import AsJson, show
from rigsync.fleet.store.ingest import Ingest, Upload
from rigsync.fleet.store.programs import keep_program
from rigsync.fleet.store.store import STORE_NAME, Store
from rigsync.library.options import options_of
from rigsync.library.progress import WithProgress
from rigsync.quality.programs import use_program
from rigsync.spec.errors import StoreError, UsageError

_PATIENCE_S = 60.0
_MIN_REST_S, _MAX_REST_S = 1.0, 60.0
_MAX_BUSY_SHARE = 0.05


def command(
    source: Annotated[Path, typer.Argument(metavar="SRC", help="A data folder, or any with bags.")],
    url: Annotated[
        str, typer.Argument(metavar="STORE", help="A folder, or a URL such as s3://bucket/path.")
    ],
    program: Annotated[
        Path | None, typer.Option(help="A program file to add. Default: the store's newest.")
    ] = None,
    rig: Annotated[Path | None, typer.Option(help="For foreign bags, in place of a draft.")] = None,
    task: Annotated[str | None, typer.Option(help="The instruction of foreign bags.")] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Go on until Ctrl-C.")] = False,
    max_mbit_s: Annotated[
        float | None, typer.Option(min=0.001, help="Cap the bandwidth, in megabits a second.")
    ] = None,
    verify: Annotated[
        bool, typer.Option("--verify", help="Read back what was sent earlier, and repair it.")
    ] = False,
    prune_after_days: Annotated[
        float | None, typer.Option(min=0, help="Delete local bags of this age, once verified.")
    ] = None,
    allow_secrets: Annotated[
        bool, typer.Option("--allow-secrets", help="Send old bags that hold a password too.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Send finished episodes, and their later verdicts, to a store.

    The store is created if need be, except with --prune-after-days.
    Without --watch, exit 1 if a bag fails; the others are still sent.
    """
    if not all(math.isfinite(number or 0) for number in (max_mbit_s, prune_after_days)):
        raise UsageError("A rate or an age is no number", "Give one, or leave the option out.")
    if watch and as_json:
        raise UsageError("--watch never has a last result for --json", "Leave out one of them.")
    if is_lerobot(source):
        raise UsageError(f"{source} is a dataset, and a store holds bags", "Give its bags.")
    store = Store(url, _PATIENCE_S)
    bytes_per_s = max_mbit_s and max_mbit_s * 1e6 / 8
    prune_after_s = prune_after_days and prune_after_days * 86400
    reading = options_of({"rig": rig, "task": task})
    ingest = Ingest(source, store, bytes_per_s, verify, prune_after_s, reading, allow_secrets)
    if program:
        use_program(program)  # A wrong call makes no store.
    prepare = partial(_prepare, store, program, prunes=prune_after_days is not None)
    if watch:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            _watch(ingest, store, program, prepare)
        return
    prepare()
    results = []
    for result in ingest.run(WithProgress(map)):
        results.append(result)
        if not as_json:
            _tell(result)
    for line in ingest.drafted:
        print(line, file=sys.stderr)
    rows = [asdict(r) | {"flags": [flag._asdict() for flag in r.flags]} for r in results]
    counts = Counter[str](result.state for result in results)
    counts.update("pruned" for result in results if result.pruned)
    summary = ", ".join(f"{n} {state}" for state, n in counts.items()) or f"no episode in {source}"
    show(as_json, {"store": store.name, "episodes": rows}, [f"{store}: {summary}"])
    if any(result.state == "failed" for result in results):
        raise typer.Exit(1)


def _prepare(store: Store, program: Path | None, prunes: bool) -> None:
    """Create the store if need be, and add the program file to it if one is given.

    For a run that `prunes`, which deletes local bags, raise a `UsageError` rather than create a
    store.
    """
    # A misspelt name, or the folder under a lost mount, must never get a bag's only copy.
    if prunes and not store.exists(STORE_NAME):
        remedy = "Check its name and its mount, or ingest once without --prune-after-days."
        raise UsageError(f"{store} is no store yet, and pruning makes none", remedy)
    store.create()
    if program:
        keep_program(store, program)


def _watch(ingest: Ingest, store: Store, program: Path | None, prepare: Callable[[], None]) -> None:
    """Upload new and changed bags until the process is stopped, and print what becomes of each.

    `prepare` is called until it first succeeds. It outlasts any outage of the store, with a
    warning, and takes up each new version of the program file.
    """
    is_ready, seen_ns, rest_s = False, None, _MIN_REST_S
    while True:
        started_s = time.thread_time()
        try:
            changed_ns = program.stat().st_mtime_ns if program and program.exists() else None
            if not is_ready:
                prepare()
                print(f"Sending to {store} until Ctrl-C", flush=True)
            elif program and changed_ns != seen_ns:
                _reload(store, program)
            is_ready, seen_ns = True, changed_ns
            for result in ingest.run():
                _tell(result)
                started_s = time.thread_time()
            rest_s = max((time.thread_time() - started_s) / _MAX_BUSY_SHARE, _MIN_REST_S)
        except StoreError as error:
            print(f"warning: {error.cause}. Trying again.", file=sys.stderr, flush=True)
            rest_s *= 2
        time.sleep(rest_s := min(rest_s, _MAX_REST_S))


def _reload(store: Store, program: Path) -> None:
    """Store the program file's new version, or warn if it is not valid.

    A slip in editing the program file must not stop the uploads of a night.
    """
    try:
        keep_program(store, program)
    except UsageError as error:
        print(f"warning: {error}", file=sys.stderr, flush=True)


def _tell(result: Upload) -> None:
    """Print what became of one bag, with its flags and its problem.

    Nothing is printed if the store already had it, unless it was pruned or has a problem.
    """
    if result.state == "present" and not (result.pruned or result.problem):
        return
    size = f" ({result.sent_bytes / 1e6:.1f} MB)" if result.sent_bytes else ""
    lines = [f"{result.state}{', pruned' if result.pruned else ''}: {result.bag}{size}"]
    lines += [f"  flag {flag.code}: {flag.message}" for flag in result.flags]
    if result.problem:
        lines.append(f"  {result.problem}")
    print("\n".join(lines), flush=True)
