"""Write one episode as a rosbag2 folder: an MCAP file, metadata.yaml and the sidecar."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import hashlib
import io
import os
import tempfile
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from rigsync import __version__
from rigsync.bags.containers.mcap_writer import McapWriter, Pieces
from rigsync.bags.metadata import METADATA_NAME, RecordedTopic, metadata_yaml
from rigsync.bags.sidecar import RECORD_METADATA, RIG_METADATA, SIDECAR_NAME, append_entry
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.secrets import yaml_without_secrets

ORIGINAL_SUFFIX = ".original"
# Enough for the chunks that are on their way, the index and the small files.
SPARE_BYTES = 32 << 20
# The checksum may fall this far behind the file, which evens out the pace of the two threads.
_MAX_UNHASHED_BYTES = 32 << 20
# After each system call the writer waits for Python's lock, which the receiving thread holds for
# milliseconds at a time. So each call should last about as long.
_WRITE_BYTES = 8 << 20
_MAX_PIECES = os.sysconf("SC_IOV_MAX")


def sync_folder(folder: Path) -> None:
    """Sync a folder to the disk, so that the names in it survive a power cut.

    The content of its files is not synced. Given a file, this syncs that file.
    """
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_durably(path: Path, text: str) -> None:
    """Write a file so that readers see the old one or the whole new one, even after a crash."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None
    partial.replace(path)
    sync_folder(path.parent)


def mark_discarded(folder: Path) -> None:
    """Note in a bag's sidecar that its episode is discarded."""
    append_entry(folder / SIDECAR_NAME, "record", changes={"discarded": True})


@contextlib.contextmanager
def locked_folder(folder: Path, *, wait: bool) -> Iterator[None]:
    """Hold the lock that a bag's writer needs on its folder, until the block ends.

    Without `wait`, a lock that another holds raises `BlockingIOError`.
    """
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


class _RunningSha256:
    """Hashes a file's bytes on a thread of its own, which is half of the work of writing them."""

    def __init__(self) -> None:
        self._digest = hashlib.sha256()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="sha256")
        self._waiting: deque[tuple[Future[None], int]] = deque()  # each with its size
        self._waiting_bytes = 0

    def add(self, pieces: Pieces) -> None:
        """Queue pieces for hashing. First wait until at most `_MAX_UNHASHED_BYTES` are queued."""
        self._catch_up(_MAX_UNHASHED_BYTES)
        size_bytes = sum(map(len, pieces))
        self._waiting.append((self._thread.submit(self._update, pieces), size_bytes))
        self._waiting_bytes += size_bytes

    def hexdigest(self) -> str:
        """Wait for all that was added, and return its SHA-256 in hex."""
        self._catch_up(0)
        return self._digest.hexdigest()

    def close(self) -> None:
        """End the thread, once it has hashed what is queued."""
        self._thread.shutdown()

    def _catch_up(self, allowed_bytes: int) -> None:
        """Wait until at most so many bytes are queued, and raise any error of the thread."""
        while self._waiting_bytes > allowed_bytes:
            hashed, size_bytes = self._waiting.popleft()
            hashed.result()
            self._waiting_bytes -= size_bytes

    def _update(self, pieces: Pieces) -> None:
        """Hash pieces. Only the checksum's own thread calls this."""
        for piece in pieces:
            self._digest.update(piece)


class _BagFile(io.FileIO):
    """Sums what is appended to it, so that a stop need not read the bag again.

    It holds spare space in a nameless file, which it gives up when the disk runs full.
    """

    def __init__(self, path: Path) -> None:
        """Create or empty the file, and try to reserve the disk space that finishing it will need.

        If the space cannot be reserved, go on without it.
        """
        self.digest = _RunningSha256()
        self.is_out_of_space = False
        self.spare = contextlib.ExitStack()
        self._unwritten: deque[memoryview] = deque()
        self._unwritten_bytes = 0
        super().__init__(path, "w")
        with contextlib.suppress(OSError):
            spare = self.spare.enter_context(tempfile.TemporaryFile(dir=path.parent))  # noqa: SIM115
            os.posix_fallocate(spare.fileno(), 0, SPARE_BYTES)

    def append(self, pieces: Pieces) -> None:
        """Add pieces to the checksum, and to the file once enough wait or at `hand_over`."""
        self.digest.add(pieces)
        self._unwritten.extend(map(memoryview, pieces))
        self._unwritten_bytes += sum(map(len, pieces))
        if self._unwritten_bytes >= _WRITE_BYTES:
            self.hand_over()

    def hand_over(self) -> None:
        """Give the system all that was appended, without joining the pieces.

        The first time that the disk is full, free the reserve, set `is_out_of_space` and go on. The
        second time, raise the `OSError`.
        """
        rest = self._unwritten
        while rest:
            try:
                written_bytes = os.writev(self.fileno(), list(islice(rest, _MAX_PIECES)))
            except OSError as error:
                if self.is_out_of_space or error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                self.is_out_of_space = True
                self.spare.close()
                continue
            self._unwritten_bytes -= written_bytes
            while rest and len(rest[0]) <= written_bytes:
                written_bytes -= len(rest.popleft())
            if rest:
                rest[0] = rest[0][written_bytes:]

    def close(self) -> None:
        """Free the reserve, end the checksum's thread, and close the file."""
        self.spare.close()
        self.digest.close()
        super().close()


class BagWriter:
    """A bag is finished once its sidecar holds checksums. `finish` writes that entry last.

    To recover a bag, hold `locked_folder` and name the file that the new one `replaces`. That
    file stays in place until `finish`, and is then kept with `ORIGINAL_SUFFIX`.
    """

    def __init__(
        self, folder: Path, rig_text: str, record: EpisodeRecord, replaces: Path | None = None
    ) -> None:
        """Create and lock a bag's folder, and start its MCAP file with the rig file and the record.

        The rig file is stored without its secrets. The folder must not exist yet, unless `replaces`
        names a file in it that is being recovered. The caller must then hold the folder's lock.
        """
        self.counts: Counter[str] = Counter()  # by topic
        self.first_ns = self.last_ns = record.start_ns or 0
        self._folder, self._replaces = folder, replaces
        self._path = replaces or folder / f"{record.episode_id}.mcap"
        self._partial = folder / f".{self._path.name}.partial"
        self._new_folders = [path for path in (folder, *folder.parents) if not path.exists()]
        self._schema_ids: dict[str, int] = {}
        self._channel_ids: dict[str, int] = {}
        self._channels: list[RecordedTopic] = []
        with contextlib.ExitStack() as held:
            if not replaces:
                folder.mkdir(parents=True)
                held.enter_context(locked_folder(folder, wait=True))
            held.callback(self._partial.unlink, missing_ok=True)
            self._file = held.enter_context(_BagFile(self._partial))
            # Images are most of a bag, and do not compress.
            self._mcap = McapWriter(self._file.append, "ros2", f"rigsync {__version__}")
            self._mcap.add_metadata(RIG_METADATA, {"text": yaml_without_secrets(rig_text)})
            self.note(record)
            self.flush()
            if not replaces:
                # A file with a bag's name always says what it is, even after a power cut.
                os.fsync(self._file.fileno())
                self._partial.replace(self._path)
            self._held = held.pop_all()

    @property
    def is_out_of_space(self) -> bool:
        """Tell whether the disk has run full, so that only the space held in reserve is left."""
        return self._file.is_out_of_space

    def write(
        self, channel: RecordedTopic, data: bytes, publish_ns: int, receive_ns: int, sequence: int
    ) -> None:
        """Append one serialized message to the bag, and declare its topic if that is new.

        A `publish_ns` of 0 is stored as `receive_ns`. The message may stay in memory until `flush`.
        """
        if not self.counts:
            self.first_ns = self.last_ns = receive_ns
        elif receive_ns > self.last_ns:
            self.last_ns = receive_ns
        elif receive_ns < self.first_ns:
            self.first_ns = receive_ns
        self.counts[channel.topic] += 1
        self._mcap.add_message(
            self._channel_ids.get(channel.topic) or self._register(channel),
            data,
            publish_ns=publish_ns or receive_ns,
            receive_ns=receive_ns,
            sequence=sequence & 0xFFFFFFFF,
        )

    def note(self, record: EpisodeRecord) -> None:
        """Write the episode record into the bag's metadata. Readers take the last one written."""
        self._mcap.add_metadata(RECORD_METADATA, {"text": record.model_dump_json()})

    def flush(self) -> None:
        """Hand what was written to the system, so that it survives the death of this process."""
        self._mcap.flush()
        self._file.hand_over()

    def sync(self) -> None:
        """Write what was flushed to the disk, so that it survives a power cut.

        Any thread may call.
        """
        os.fsync(self._file.fileno())
        while self._new_folders:
            new = self._new_folders.pop()
            sync_folder(new.parent)
            if new == self._folder:
                sync_folder(new)

    def finish(self, record: EpisodeRecord) -> EpisodeRecord:
        """Close the bag durably with this final record, and return the record with its checksums.

        This also writes metadata.yaml, notes a discard and the checksums in the sidecar, and
        releases the folder's lock. A file that the new one replaces is kept with the suffix
        `.original`.
        """
        with self._held:
            self.flush()
            self.note(record)
            self._mcap.finish()
            self.flush()
            self._file.spare.close()
            self.sync()
            if self._replaces:
                original = self._path.with_name(self._path.name + ORIGINAL_SUFFIX)
                if not original.exists():
                    self._path.replace(original)
                self._partial.replace(self._path)
            counts = {channel: self.counts[channel.topic] for channel in self._channels}
            metadata = metadata_yaml(self._path.name, counts, self.first_ns, self.last_ns)
            write_durably(self._folder / METADATA_NAME, metadata)
            if record.discarded:
                mark_discarded(self._folder)
            checksums = {
                self._path.name: self._file.digest.hexdigest(),
                METADATA_NAME: hashlib.sha256(metadata.encode()).hexdigest(),
            }
            append_entry(self._folder / SIDECAR_NAME, "record", changes={"checksums": checksums})
            sync_folder(self._folder)
        return record.changed(checksums=checksums)

    def close(self) -> None:
        """Close the file and release the folder's lock, without flushing or finishing the bag.

        What was flushed stays, except that the new file of an unfinished recovery is deleted.
        """
        self._held.close()

    def _register(self, channel: RecordedTopic) -> int:
        """Declare a topic and its type in the MCAP file, and return the id of its channel."""
        if channel.type_name not in self._schema_ids:
            self._schema_ids[channel.type_name] = self._mcap.add_schema(
                channel.type_name, "ros2msg", channel.definition.encode()
            )
        metadata = {"offered_qos_profiles": channel.qos_yaml, "topic_type_hash": channel.type_hash}
        self._channels.append(channel)
        self._channel_ids[channel.topic] = self._mcap.add_channel(
            channel.topic, "cdr", self._schema_ids[channel.type_name], metadata
        )
        return self._channel_ids[channel.topic]
