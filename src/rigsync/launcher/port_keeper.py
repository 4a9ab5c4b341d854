"""Free the locks that a killed process leaves held in Fast DDS's shared memory.

Each port in /dev/shm has two pthread mutexes, which its listener and every sender take for each
packet. They are not robust mutexes, so one whose holder is killed stays locked. Every later send
to that port then waits 1 s and fails, which stalls a driver for as long as it knows the reader.
A sender that is killed just before it wakes the listener leaves that asleep, with no later wake-up.

Only another process can mend either in time, because rclpy holds the GIL while it publishes.

A process that is frozen inside such a lock, as by a debugger, still holds up the drivers until it
goes on or is killed.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import re
import struct
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

SHARED_MEMORY = Path("/dev/shm")
# A lock is held for microseconds. Two looks free one well within a follower's 100 ms.
LOOK_PERIOD_S = 0.01
SCAN_PERIOD_S = 0.25
# A lock whose holder is unknown counts as abandoned once Fast DDS itself stops waiting for it.
DOUBTFUL_HOLD_S = 1.0

# The end of `PortNode` in Fast DDS 2.6 to 3.2: the semaphores, the ends of two lists of them, the
# two mutexes, the listeners' states, and the name "fastrtps" or "fastdds".
SEMAPHORES, SEMAPHORE_BYTES, LIST_ENDS_BYTES, LISTENERS_BYTES = 512, 40, 16, 1024 * 20
# glibc's pthread_mutex_t, on x86-64 and on 64-bit Arm. It begins: lock, count, owner, users, kind.
MUTEX_SIZES_BYTES, MUTEX, PROCESS_SHARED = (40, 48), struct.Struct("=iIiIi"), 128
EXITING_FLAG = 0x4  # PF_EXITING, in /proc/PID/stat

_libc = ctypes.CDLL(None)


class HeldLock(NamedTuple):
    """A mutex by its offset in the port, and the thread that holds it."""

    offset: int
    thread_id: int


class Port:
    """One port's shared memory. A layout that is not recognised raises a `ValueError`."""

    def __init__(self, path: Path) -> None:
        """Map a Fast DDS shared memory port file. Refuse one with an unknown layout."""
        with path.open("r+b") as file:
            self._memory = mmap.mmap(file.fileno(), 0)
        name = path.name.partition("_")[0].encode() + b"\0"
        end = self._memory.find(name) - LISTENERS_BYTES
        for size in MUTEX_SIZES_BYTES:
            self._mutexes = end - 2 * size, end - size
            if end > SEMAPHORES * SEMAPHORE_BYTES and all(map(self._is_mutex, self._mutexes)):
                break
        else:
            raise ValueError(f"{path} is laid out in an unknown way")
        self._path = path
        self._held_since_s: dict[HeldLock, float] = {}

    def held_locks(self) -> list[HeldLock]:
        """Return the mutexes that are locked at this moment."""
        locks = []
        for offset in self._mutexes:
            is_locked, _, thread_id, _, _ = MUTEX.unpack_from(self._memory, offset)
            if is_locked:
                locks.append(HeldLock(offset, thread_id))
        return locks

    def free_abandoned_locks(self) -> None:
        """Unlock each mutex that a dead thread holds, and held at the last call too.

        A thread of another PID namespace looks dead from here, and so does one that has not yet
        signed its lock. Those get longer.
        """
        before, now_s = self._held_since_s, time.monotonic()
        self._held_since_s = {lock: before.get(lock, now_s) for lock in self.held_locks()}
        for lock, since_s in self._held_since_s.items():
            if lock not in before or not _is_dead(lock.thread_id):
                continue
            is_doubtful = not lock.thread_id or _is_mapped_in_other_namespace(self._path)
            if (not is_doubtful or now_s - since_s > DOUBTFUL_HOLD_S) and lock in self.held_locks():
                _libc.pthread_mutex_unlock(self._pointer(lock.offset))

    def wake_listener(self) -> None:
        """Make a sleeping listener look at its queue. It goes back to sleep if that is empty."""
        lists = self._mutexes[0] - LIST_ENDS_BYTES
        (first,) = struct.unpack_from("=I", self._memory, lists)
        if first < SEMAPHORES:
            _libc.sem_post(self._pointer(lists - (SEMAPHORES - first) * SEMAPHORE_BYTES))

    def _is_mutex(self, offset: int) -> bool:
        """Tell whether the bytes at this offset look like a mutex shared by processes."""
        return bool(MUTEX.unpack_from(self._memory, offset)[-1] == PROCESS_SHARED)

    def _pointer(self, offset: int) -> object:
        """Return a C pointer to this offset of the mapped file."""
        return ctypes.byref(ctypes.c_char.from_buffer(self._memory, offset))


@contextlib.contextmanager
def keeping_ports() -> Iterator[None]:
    """Free the Fast DDS shared memory locks that killed processes leave, until the block ends.

    A thread does so for every port that this user may write to, of any process, and wakes listeners
    that may have missed their wake-up.
    """
    done = threading.Event()

    def keep() -> None:
        ports: dict[int, Port] = {}
        next_scan_s = 0.0
        while not done.wait(LOOK_PERIOD_S):
            if time.monotonic() >= next_scan_s:
                next_scan_s = time.monotonic() + SCAN_PERIOD_S
                ports = _present_ports(ports)
                for port in ports.values():
                    port.wake_listener()
            for port in ports.values():
                port.free_abandoned_locks()

    thread = threading.Thread(target=keep, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _present_ports(known: dict[int, Port]) -> dict[int, Port]:
    """Map this machine's Fast DDS shared memory ports, and return them by inode.

    Those in `known` are reused, and any that cannot be opened or understood are left out. The key
    is the inode because a port that is made anew keeps its name.
    """
    ports = {}
    for path in SHARED_MEMORY.glob("fast*_port*"):
        if re.fullmatch(r"fast(dds|rtps)_port\d+", path.name):
            with contextlib.suppress(OSError, ValueError):  # another user's, or half made
                inode = path.stat().st_ino
                ports[inode] = known.get(inode) or Port(path)
    return ports


def _is_mapped_in_other_namespace(port: Path) -> bool:
    """Tell whether a process in a container uses the port. Its thread ids mean nothing here."""
    own = Path("/proc/self/ns/pid").readlink()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_other = (process / "ns/pid").readlink() != own
            if is_other and port.name.encode() in (process / "maps").read_bytes():
                return True
    return False


def _is_dead(thread_id: int) -> bool:
    """Tell whether a thread has ended or is ending."""
    try:
        after_name = Path(f"/proc/{thread_id}/stat").read_text().rpartition(")")[2]
    except OSError:
        return True
    flags = int(after_name.split()[6])
    return bool(flags & EXITING_FLAG)
