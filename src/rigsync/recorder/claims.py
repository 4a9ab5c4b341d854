"""What a rig holds for itself while it runs. The kernel frees each claim when its holder dies."""

from __future__ import annotations

import contextlib
import fcntl
import os
import socket
import zlib
from collections.abc import Iterator
from pathlib import Path

from rigsync.spec.errors import UsageError

# Higher domains use ports in Linux's ephemeral range, and low ones are what people pick by hand.
DOMAINS = range(20, 102)


@contextlib.contextmanager
def claim_folder(data: Path, role: str) -> Iterator[None]:
    """Lock the folder `data` for one `role`, such as "rig" or "recorder", until the block ends.

    The folder is made if need be, and other roles are not shut out. Raise a `UsageError` at once if
    it cannot be used, or the role is taken.
    """
    try:
        data.mkdir(parents=True, exist_ok=True)
        lock = (data / f".{role}.lock").open("a")
    except OSError as error:
        cause = f"Cannot use {data} as the data folder: {error.strerror}"
        raise UsageError(cause, "Name a folder that you can write to.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            cause = f"Another {role} is already recording into {data}"
            raise UsageError(cause, "Stop it, or give this one its own data folder.") from None
        yield


@contextlib.contextmanager
def claim_domain(seed: str) -> Iterator[int]:
    """Give a ROS domain id that nothing on this host uses, and reserve it until the block ends.

    The same `seed` gives the same id, if that is free. The user's own ROS_DOMAIN_ID is never taken,
    and only other rigs heed the reservation.

    Raise a `UsageError` if every id is in use.
    """
    first = zlib.crc32(seed.encode())
    for offset in range(len(DOMAINS)):
        domain_id = DOMAINS[(first + offset) % len(DOMAINS)]
        if domain_id == _users_domain() or _dds_listens_on(domain_id):
            continue
        # An abstract socket's name is shared by all users, and leaves nothing behind.
        with socket.socket(socket.AF_UNIX) as claim:
            try:
                claim.bind(f"\0rigsync-domain-{domain_id}")
            except OSError:
                continue
            yield domain_id
            return
    raise UsageError("Every ROS domain id on this host is in use", "Stop a rig that is not needed.")


def _users_domain() -> int:
    """Return the number in ROS_DOMAIN_ID, or 0 if it holds none."""
    text = os.environ.get("ROS_DOMAIN_ID", "")
    return int(text) if text.isdecimal() else 0


def _dds_listens_on(domain_id: int) -> bool:
    """Tell whether a UDP socket of this host is bound to a DDS port of this domain.

    Return False if the kernel's list of sockets cannot be read.
    """
    first_port = 7400 + 250 * domain_id
    try:
        sockets = Path("/proc/net/udp").read_text().splitlines()[1:]
    except OSError:
        return False
    ports = (int(line.split()[1].split(":")[1], 16) for line in sockets)
    return any(first_port <= port < first_port + 250 for port in ports)
