"""Carry staged episodes from a cluster's nodes to the dataset's host, through the store.

scratch/RUN/ATTEMPT/FILE    deleted once it has been fetched; nothing else ever is
"""

from __future__ import annotations

import contextlib
import tempfile
import uuid
from dataclasses import dataclass, replace
from pathlib import Path

from rigsync.bags.sidecar import sha256_of
from rigsync.datasets.dataset import Part
from rigsync.fleet.store.objects import Objects, StoreError


@dataclass(frozen=True)
class Parcel:
    """A part whose files lie in the scratch `folder`. `checksums` are keyed by role."""

    part: Part
    folder: str
    checksums: dict[str, str]


class Scratch(Objects):
    """The scratch of one run. Each attempt at a task gets new keys, so none is written twice."""

    def __init__(self, store: Objects) -> None:
        vars(self).update(store.__getstate__())
        self._run = f"scratch/{uuid.uuid4().hex}"

    def send(self, part: Part) -> Parcel:
        folder = f"{self._run}/{uuid.uuid4().hex}"
        for file in part.files.values():
            self.put(f"{folder}/{file.name}", file)
        return Parcel(part, folder, {role: sha256_of(file) for role, file in part.files.items()})

    def receive(self, parcel: Parcel, staging: Path) -> Part:
        here = Path(tempfile.mkdtemp(prefix="part-", dir=staging))
        files = {role: here / file.name for role, file in parcel.part.files.items()}
        for role, file in files.items():
            key = f"{parcel.folder}/{file.name}"
            if self.sha256(key, copy_to=file) != parcel.checksums[role]:
                remedy = "Check the store's disks and the network, and run it again."
                raise StoreError(f"{self.name}/{key} reads back wrong", remedy)
        self._delete(parcel.folder)
        return replace(parcel.part, files=files)

    def close(self) -> None:
        """Also takes what a worker left when it died."""
        self._delete(self._run)

    def _delete(self, folder: str) -> None:
        # Credentials that may not delete are good practice; a lifecycle rule then does this.
        with contextlib.suppress(Exception):
            self._fs.rm(self._path(folder), recursive=True)
