"""Carry staged episodes from a cluster's nodes to the dataset's host, through the store.

scratch/RUN/ATTEMPT/FILE    deleted once it has been fetched; nothing else ever is

If the credentials may not delete, or the command is killed, `scratch/` stays behind. It can be
emptied while nothing runs.
"""

from __future__ import annotations

import contextlib
import inspect
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from rigsync.bags.sidecar import sha256_of
from rigsync.datasets.format import Part
from rigsync.episodes.executors import Executor, titled
from rigsync.fleet.cluster import Cluster
from rigsync.fleet.store.objects import Objects
from rigsync.pipeline.convert import Runner, Work, on_shared_disk
from rigsync.pipeline.jobs import BagResult, Job
from rigsync.spec.errors import StoreError


@dataclass(frozen=True)
class Parcel:
    """A part whose files lie in the scratch `folder`. `checksums` are keyed by role."""

    part: Part
    folder: str
    checksums: dict[str, str]


class Scratch(Objects):
    """The scratch of one run. Each attempt at a task gets new keys, so none is written twice."""

    def __init__(self, store: Objects) -> None:
        """Open the same store, with a new folder name for this run's temporary files."""
        vars(self).update(store.__getstate__())
        self._run = f"scratch/{uuid.uuid4().hex}"

    def run(
        self, cluster: Executor, work: Work, jobs: list[Job], staging: Path
    ) -> Iterator[BagResult]:
        """Run the jobs on a cluster, and yield each result with its files moved to `staging`.

        The run's scratch folder in the store is deleted afterwards.
        """
        try:
            results: Any = cluster(partial(self._work_far, work), jobs)
            with contextlib.closing(results):
                for result, parcels in results:
                    yield replace(result, parts=[self._receive(p, staging) for p in parcels])
        finally:
            self._delete(self._run)  # Also what a worker left when it died.

    @titled("Converting")
    def _work_far(self, work: Work, job: Job) -> tuple[BagResult, list[Parcel]]:
        """Run a job on a cluster's node, and upload the episodes that it writes to the store.

        Return the result with its `parts` emptied, and for each part where its files now lie.
        """
        with tempfile.TemporaryDirectory(prefix="rigsync-") as staging:
            result = work(Path(staging), job)
            return replace(result, parts=[]), list(map(self._send, result.parts))

    def _send(self, part: Part) -> Parcel:
        """Upload a converted episode's files to a new scratch folder. Return it, with checksums."""
        folder = f"{self._run}/{uuid.uuid4().hex}"
        for file in part.files.values():
            self.put(f"{folder}/{file.name}", file)
        return Parcel(part, folder, {role: sha256_of(file) for role, file in part.files.items()})

    def _receive(self, parcel: Parcel, staging: Path) -> Part:
        """Download a worker's episode to a new folder in `staging`, and delete it in the store.

        Return the episode with its new local paths. Raise a `StoreError` if a checksum differs.
        """
        here = Path(tempfile.mkdtemp(prefix="part-", dir=staging))
        files = {role: here / file.name for role, file in parcel.part.files.items()}
        for role, file in files.items():
            key = f"{parcel.folder}/{file.name}"
            if self.sha256(key, copy_to=file) != parcel.checksums[role]:
                remedy = "Check the store's disks and the network, and run it again."
                raise StoreError(f"{self.name}/{key} reads back wrong", remedy)
        self._delete(parcel.folder)
        return replace(parcel.part, files=files)

    def _delete(self, folder: str) -> None:
        """Delete a scratch folder in the store, ignoring any failure."""
        # Credentials that may not delete are good practice; a lifecycle rule then does this.
        with contextlib.suppress(Exception):
            self._fs.rm(self._path(folder), recursive=True)


def runner_for(executor: Executor, store: Objects | None) -> Runner:
    """Return a function that runs conversion jobs and gets their files into a staging folder.

    With a Ray cluster and a store, the files travel through the store, since the nodes may share no
    disk with this host. Otherwise the workers write to the staging folder themselves.
    """
    if store and isinstance(inspect.unwrap(executor), Cluster):
        return partial(Scratch(store).run, executor)
    return on_shared_disk(executor)
