"""Send a rig's finished episodes to a store, and later what their sidecars gain."""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from rigsync.bags.bag import Bag
from rigsync.bags.discovery import find_bags
from rigsync.bags.opening import find_takes, open_bag, state_of_take
from rigsync.bags.sidecar import SIDECAR_NAME, read_entries, sha256_of
from rigsync.bags.sidecar_places import REVIEW_FOLDER
from rigsync.bags.videos.summary import describe_takes
from rigsync.bags.videos.takes import is_video, require_same_pattern
from rigsync.episodes.demonstrations import planned_demonstrations
from rigsync.episodes.drafting.sharing import share_drafts
from rigsync.episodes.executors import Executor, titled
from rigsync.fleet.store.programs import newest_program, register_claims
from rigsync.fleet.store.store import Store, Stored, StoredFile
from rigsync.spec.errors import DataError, UnknownEpisodeError, UsageError
from rigsync.spec.options import Options
from rigsync.spec.program import Program
from rigsync.spec.program_rules import Flag, claims, flags, seat_of
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.secrets import has_secret, yaml_without_secrets

_COPIES_A_RUN = 3
_BURST_S = 0.1
_RETRY_S = 600.0

State = Literal["sent", "updated", "repaired", "present", "unfinished", "failed"]


@dataclass(frozen=True)
class Upload:
    bag: Path
    state: State
    episode_id: str | None = None
    sent_bytes: int = 0
    flags: tuple[Flag, ...] = ()
    problem: str = ""
    pruned: bool = False


class Throttle:
    """Sleeps so that the bytes it is told of average no more than the rate."""

    def __init__(self, bytes_per_s: float) -> None:
        self._bytes_per_s, self._free_s = bytes_per_s, time.monotonic()

    def __call__(self, size: int) -> None:
        """Sleep as long as it takes to keep `size` more bytes within the rate.

        Up to 0.1 s of earlier idle time is credited, so a small piece may pass at once.
        """
        self._free_s = max(self._free_s, time.monotonic() - _BURST_S) + size / self._bytes_per_s
        time.sleep(max(self._free_s - time.monotonic(), 0))


class Ingest:
    """`verify` reads back episodes that were sent earlier too, and so does pruning.

    With `prune_after_s`, a verified bag of ours is deleted once it ended that long ago. `reading`
    gives foreign bags their rig file and task.
    """

    def __init__(
        self,
        source: Path,
        store: Store,
        bytes_per_s: float | None = None,
        verify: bool = False,
        prune_after_s: float | None = None,
        reading: Options | None = None,
        allow_secrets: bool = False,
    ) -> None:
        """Prepare to upload the bags of a folder to a store.

        `bytes_per_s` caps the bandwidth. `verify` reads back what was sent earlier, and repairs it.
        With `prune_after_s`, a verified bag that rigsync recorded is deleted here once it ended
        that long ago. `reading` gives other bags their rig file and task, and `allow_secrets` sends
        bags that hold a password too. Raise a `UsageError` if the folder is missing, or if either
        lies inside the other.
        """
        if not source.exists():
            raise UsageError(f"{source} does not exist", "Give a rig's data folder, or a bag.")
        self._reading = reading or Options()
        here, there = source.resolve(), Path(store.name)
        if store.is_folder and (there.is_relative_to(here) or here.is_relative_to(there)):
            raise UsageError(f"One of {source} and {store} holds the other", "Keep them apart.")
        self._source, self._store, self._allow_secrets = source, store, allow_secrets
        self._pace = Throttle(bytes_per_s) if bytes_per_s else None
        self._verify, self._prune_after_s = verify, prune_after_s
        # How each bag's sidecar looked when it was dealt with, and when to look again regardless.
        self._seen: dict[Path, tuple[object, float]] = {}
        self.drafted: list[str] = []  # What to tell of the last pass's drafts.
        self._shared: dict[tuple[str, ...], list[Flag]] = {}

    def run(self, executor: Executor = map) -> Iterator[Upload]:
        """Upload the bags that are new or changed since the last call, and yield a result for each.

        A bag that fails is reported, and tried again after ten minutes or a change. One that is due
        for pruning is deleted here. Video files are sent only from a source without bags. A
        `StoreError` ends the pass. `executor` must work in this process, on one bag at a time.
        """
        bags: list[Path] = []
        with contextlib.suppress(UsageError):  # The first episode may be yet to come.
            bags = [] if is_video(self._source) else find_bags([self._source])
        takes = [] if bags else find_takes(self._source)
        bags += takes
        states = {path: _sidecar_state(path) for path in bags}
        self._seen = {
            path: (state, until_s)
            for path, (state, until_s) in self._seen.items()
            if path in states and states[path] == state and time.time() < until_s
        }
        self._shared.clear()
        due = [path for path in bags if path not in self._seen]
        program = newest_program(self._store) if due else None
        handles = list(map(open_bag if takes else Bag, due))
        if takes:
            self.drafted = list(describe_takes([self._source], handles))
        elif not self._reading.rig_file:
            self.drafted = share_drafts(handles)
        for result, until_s in executor(partial(self._attempt, program), handles):
            if result.state != "failed" or takes or result.bag.exists():  # Another may prune a bag.
                self._seen[result.bag] = states[result.bag], until_s
                yield result

    @titled("Sending")
    def _attempt(self, program: Program | None, handle: Bag) -> tuple[Upload, float]:
        """Upload one bag, and return the result and the Unix time at which to look at it again.

        An error of the bag becomes a "failed" result, to be retried in ten minutes. A `StoreError`
        is raised.
        """
        self._store.require()
        try:
            with handle.opened() as bag:
                return self._ingest(bag, program)
        except (DataError, UsageError, OSError) as error:
            return Upload(handle.path, "failed", problem=str(error)), time.time() + _RETRY_S

    def _ingest(self, bag: Bag, program: Program | None) -> tuple[Upload, float]:
        """Upload a bag, and delete the local copy if that is due.

        Return the result, and the Unix time at which to look at it again, or infinity. A bag whose
        recording has not ended is skipped as "unfinished". Of one that rigsync recorded, the kit
        and calibration ids are registered in the store, and the result's `flags` say where it
        departs from the program or shares them with another rig. Other bags are only sent, and
        never deleted. Raise a `DataError` if the file has been taken out of its bag folder.
        """
        path = bag.path
        if bag.is_of_videos:
            require_same_pattern(bag.program, program)
        if (record := bag.record) is None:
            return self._send_foreign(bag), float("inf")
        if not record.checksums:
            return Upload(path, "unfinished", record.episode_id), float("inf")
        if not path.is_dir():
            raise DataError("It has been taken out of its bag folder", "Move it back.")
        prune_s = float("inf") if self._prune_after_s is None else self._prune_after_s
        if self._prune_after_s:
            prune_s += (record.stop_ns or (path / SIDECAR_NAME).stat().st_mtime_ns) / 1e9
        is_pruned = prune_s <= time.time()
        result = self._send(bag, record, bag.rig_text or "", self._verify or is_pruned)
        if (seat := (seat_of(record), *claims(record))) not in self._shared:
            self._shared[seat] = register_claims(self._store, record)
        raised = [*(flags(program, record) if program else ()), *self._shared[seat]]
        result = replace(result, flags=tuple(dict.fromkeys(raised)))
        if not is_pruned:
            return result, prune_s
        problem = self._prune(path.resolve(), record)
        return replace(result, pruned=not problem, problem=problem), float("inf")

    def _send_foreign(self, bag: Bag) -> Upload:
        """Upload a bag that rigsync did not record, with the record and rig file of a conversion.

        Raise a `DataError` if reading it gives any warning, since it may be only partly copied.
        """
        (demonstration,) = planned_demonstrations(bag, self._reading)
        start_ns, stop_ns = demonstration.whole.span_ns
        for warning in bag.warnings:  # It may be a copy that is still under way.
            raise DataError(warning, "Send it once it is whole.")
        record = demonstration.record.changed(
            start_ns=start_ns, stop_ns=stop_ns, checksums=bag.checksums
        )
        return self._send(bag, record, demonstration.whole.rig_file.text, self._verify)

    def _send(self, bag: Bag, record: EpisodeRecord, rig_text: str, verify: bool) -> Upload:
        """Upload whichever of a bag's files and sidecar entries the store lacks.

        For an episode that the store has, files are checked and sent again only with `verify`. The
        result's state is "sent", "repaired", "updated" if only entries were added, or "present".
        Raise a `DataError` if a new bag holds a password and that is not allowed, or if another
        recording has its id.
        """
        episode_id, entries = record.episode_id, bag.entries
        stored, sent_bytes = self._stored(record), 0
        lines = (bag.rig_text or "").splitlines()
        if stored is None and not self._allow_secrets and any(map(has_secret, lines)):
            cause = "An earlier rigsync left a password of its rig file in this bag"
            raise DataError(cause, "Change that password, and add --allow-secrets.")
        if stored is None or verify:
            sent_bytes = sum(self._send_file(bag, record, name) for name in record.checksums)
        if stored is None:
            files = {
                name: StoredFile(sha256=sha256, bytes=bag.file_named(name).stat().st_size)
                for name, sha256 in record.checksums.items()
            }
            marker = {
                "record": (bag.recorded or record).model_dump(mode="json"),
                "rig": yaml_without_secrets(rig_text),
                "files": files,
            }
            if self._store.publish(episode_id, entries=entries, **marker):
                return Upload(bag.path, "sent", episode_id, sent_bytes)
            stored, sent_bytes = self._stored(record), 0
            assert stored
        added = self._store.upload_entries(stored, entries)
        state: State = "repaired" if sent_bytes else "updated" if added else "present"
        return Upload(bag.path, state, episode_id, sent_bytes)

    def _stored(self, record: EpisodeRecord) -> Stored | None:
        """Return the store's record and sidecar of an episode, or None if it has none.

        Raise a `DataError` if the store has a recording with that id and other checksums.
        """
        try:
            stored = self._store.episode(record.episode_id)
        except UnknownEpisodeError:
            return None
        if stored.checksums != record.checksums:
            cause = f"{self._store} has another recording with the id {record.episode_id}"
            raise DataError(cause, "Send this one to another store.")
        return stored

    def _send_file(self, bag: Bag, record: EpisodeRecord, name: str) -> int:
        """Upload one of a bag's files unless the store has a sound copy, and return the bytes sent.

        A copy that reads back wrong stays, and the next goes beside it. Raise a `DataError` if the
        local file is missing or has changed since it was recorded, or if three copies read back
        wrong.
        """
        file, sha256, store = bag.file_named(name), record.checksums[name], self._store
        if store.has_sound_copy(record.episode_id, name, sha256, pace=self._pace):
            return 0
        if Path(name).name != name or not file.is_file() or sha256_of(file) != sha256:
            cause = f"{name} is missing, or has changed since it was recorded"
            raise DataError(cause, "Restore it from a copy.")
        sent = 0
        for number in itertools.count(1):
            key = f"episodes/{record.episode_id}/bag-{number}/{name}"
            sent += store.put(key, file, self._pace, resume=True)
            if store.sha256(key, pace=self._pace) == sha256:
                break
            if sent == _COPIES_A_RUN:
                cause = f"{name} reads back wrong from {store}, {sent} times over"
                raise DataError(cause, "Check the store's disks and the network.")
        return sent * file.stat().st_size

    def _prune(self, folder: Path, record: EpisodeRecord) -> str:
        """Upload a bag's last sidecar entries, and delete its local folder.

        The caller must have verified the store's copy of its files. Return '' if it was deleted, or
        else why it stays, which is that it holds a file that the store does not take. What an
        interrupted pruning left beside it is deleted too.
        """
        sent = {*record.checksums, SIDECAR_NAME}
        if others := sorted(file.name for file in folder.iterdir() if file.name not in sent):
            return f"Not pruned, because the store does not take its {others[0]}."
        with (folder / SIDECAR_NAME).open("rb") as sidecar:
            fcntl.flock(sidecar, fcntl.LOCK_EX)  # A verdict that came meanwhile must not be lost.
            stored = self._store.episode(record.episode_id)
            self._store.upload_entries(stored, read_entries(folder / SIDECAR_NAME))
            # Hidden first, so that no crash leaves half a bag.
            folder.rename(folder.with_name(f".{record.episode_id}.pruned"))
        for hidden in folder.parent.glob(".*.pruned"):
            shutil.rmtree(hidden, ignore_errors=True)
        return ""


def _sidecar_state(path: Path) -> object:
    """Return a value that changes whenever a bag's sidecar does, or None if it cannot be read.

    Without a sidecar it follows the path itself, or an episode's video files and their reviews.
    """
    try:
        if not (path / SIDECAR_NAME).exists() and (files := state_of_take(path)):
            decisions = (path if path.is_dir() else path.parent).glob(f"{REVIEW_FOLDER}/*")
            return files, sum(file.stat().st_size for file in decisions)
        sidecar = path / SIDECAR_NAME
        status = (sidecar if sidecar.exists() else path).stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
