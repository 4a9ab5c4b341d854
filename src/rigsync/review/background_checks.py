"""Check a collection's episodes in the background, and those that someone has open first."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Iterator

from rigsync.collection.collection import Collection
from rigsync.episodes.demonstrations import Demonstration
from rigsync.episodes.executors import Executor
from rigsync.pipeline.measure import measure
from rigsync.pipeline.plan import Source
from rigsync.quality.inspection import basis_of, rules_on, trail_of, unreadable
from rigsync.quality.trail import Verdict
from rigsync.spec.errors import DataError, RigsyncError

_REST_S = 2.0
_NICENESS = 10


class Checker:
    """With `sweeps` it checks and ranks every episode. Without, only those it is to `hurry`.

    `failures` says why an episode could not be checked. It is not tried again by itself.
    """

    def __init__(
        self, collection: Collection, executor: Executor = map, sweeps: bool = True
    ) -> None:
        """Prepare to check a collection's episodes in the background, without starting.

        With `sweeps` it will check and rank every episode, and otherwise only check those given to
        `hurry`.
        """
        self._collection = collection
        self._executor = executor
        self._sweeps = sweeps
        self._ranked: set[tuple[str, str, float | None, str]] = set()
        self._urgent: deque[str] = deque()
        self._wake, self._stop = threading.Event(), threading.Event()
        self._measured: set[str] = set()
        self.failures: dict[str, str] = {}

    def hurry(self, episode_id: str) -> None:
        """Queue an episode to be checked before the rest, unless its check has failed before."""
        if episode_id not in self._urgent and episode_id not in self.failures:
            self._urgent.append(episode_id)
            self._wake.set()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Keep checking in a thread for as long as the context lasts.

        Leaving waits for the work that is under way. It cannot be started again afterwards.
        """
        thread = threading.Thread(target=self._run, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stop.set()
            self._wake.set()
            thread.join()

    def _run(self) -> None:
        """Check episodes until told to stop: the urgent ones first, and then those that are due.

        It looks for due ones only if it sweeps, and rests for two seconds when there is none.
        """
        due: list[str] = []
        while not self._stop.is_set():
            if self._urgent or due:
                self._check(self._urgent.popleft() if self._urgent else due.pop())
                continue
            with contextlib.suppress(RigsyncError, OSError):  # The list shows the same error.
                due = self._sweep() if self._sweeps else []
            if not due:
                self._wake.wait(_REST_S)
                self._wake.clear()

    def _sweep(self) -> list[str]:
        """Return the ids of the episodes that wait for a check, without those whose check failed.

        If there is none, all episodes are ranked, unless they are as they were at the last ranking.
        """
        listings = [listing for listing in self._collection.listings() if not listing.problem]
        due = [s.episode_id for s in listings if s.is_due and s.episode_id not in self.failures]
        to_rank = {(s.episode_id, s.instruction, s.duration_s, s.left_out) for s in listings}
        if not due and to_rank != self._ranked:
            self._ranked = to_rank
            self._collection.rank(self._executor)
        return due

    def _check(self, episode_id: str) -> None:
        """Measure an episode's latencies, and check it and store the verdict if that is due.

        Any error is noted in `failures`, and is not raised.
        """
        try:
            self._measure(episode_id)
            demonstration = self._collection.open(episode_id)
            if trail_of(demonstration).is_due:
                verdict = next(self._executor(_rules_on, [demonstration]))
                self._collection.append(episode_id, "verdict", **verdict.content)
        except Exception as error:  # One episode must not end the checks of the others.
            self.failures[episode_id] = str(error) or repr(error)

    def _measure(self, episode_id: str) -> None:
        """Measure and save an episode's latencies, unless this checker has done so already.

        They are pooled over the episodes that `convert` would pool with this one. For a bag that
        rigsync did not record, that means measuring every readable episode of the collection.
        """
        if episode_id in self._measured:
            return
        bags = {episode_id: self._collection.bag(episode_id)}
        if bags[episode_id].recorded is None:  # It knows no peers, so all are looked at.
            listed = [
                summary.episode_id for summary in self._collection.listings() if not summary.problem
            ]
            bags = {name: self._collection.bag(name) for name in listed} | bags
        distinct = {bag.path: bag for bag in bags.values()}  # Parts share their bag.
        measure(
            [Source(bag, self._collection.options) for bag in distinct.values()], self._executor
        )
        self._measured |= bags.keys()


def _rules_on(demonstration: Demonstration) -> Verdict:
    """Run the checks on a demonstration, and return their verdict without storing it.

    A bag that cannot be read gets an "unreadable" verdict. An error is raised instead if it cannot
    be downloaded, or does not fit a drafted rig file. A worker process lowers its priority for
    good, and ignores Ctrl-C.
    """
    if multiprocessing.parent_process():
        # The pages come first, and Ctrl-C is the server's to handle.
        os.nice(max(_NICENESS - os.nice(0), 0))
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    demonstration.bag.fetch()  # A bag that cannot be fetched now says nothing of its episode.
    try:
        for misfit in demonstration.whole.misfits.values() if demonstration.bag.draft else ():
            raise misfit  # A draft that was made from other bags says nothing about this one.
        return rules_on(demonstration)
    except DataError as error:
        return unreadable(demonstration.record.episode_id, error, basis_of(demonstration))
