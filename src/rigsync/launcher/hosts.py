"""A rig that spans hosts: which part is this one, and what all parts agree on without talking.

Parts join only if they have the same namespace. Its hash covers `hosts`, and each driven stream's
`topic`, `kind`, `host`, `rate_hz`, `joints`, `frame` and `driver`. Latencies and `clock` may differ
between the copies of the rig file.
"""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Iterator

from rigsync.spec.errors import UsageError
from rigsync.spec.rig import Rig

# What a driver publishes follows from these. Latencies and calibrations may differ between copies.
_OF_THE_DRIVER = {"topic", "kind", "host", "rate_hz", "joints", "frame", "driver"}


def this_host(rig: Rig) -> str | None:
    """Return the name under `hosts` whose address is this machine's, or None if none are listed.

    Raise a `UsageError` if hosts are listed, and not exactly one is this machine.
    """
    mine = [name for name, address in rig.hosts.items() if _is_ours(str(address))]
    if rig.hosts and len(mine) != 1:
        listed = ", ".join(f"{name}: {address}" for name, address in rig.hosts.items())
        cause = f"This machine has {len(mine) or 'none'} of the rig's addresses ({listed})"
        raise UsageError(cause, "Under 'hosts', give each host of this seat its own address.")
    return mine[0] if mine else None


def fingerprint(rig: Rig) -> object:
    """Return a rig's hosts and drivers as a value that two hosts can compare."""
    streams = {name: stream for name, stream in rig.streams.items() if stream.driver}
    drivers = {n: s.model_dump(mode="json", include=_OF_THE_DRIVER) for n, s in streams.items()}
    return [[name, str(address)] for name, address in rig.hosts.items()], drivers


@contextlib.contextmanager
def claim_part(namespace: str) -> Iterator[None]:
    """Hold a lock on this host's part of a rig until the block ends.

    A second copy on the same hosts would have the same namespace, whatever its data folder.

    Raise a `UsageError` if another process holds it.
    """
    with socket.socket(socket.AF_UNIX) as claim:
        try:
            claim.bind(f"\0rigsync-part{namespace}")
        except OSError:
            remedy = "Stop it, or give the copy another id under 'rig'."
            raise UsageError("This host already runs its part of this rig", remedy) from None
        yield


def _is_ours(address: str) -> bool:
    """Tell whether an IP address is one of this machine's."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            probe.bind((address, 0))  # Sends nothing.
        except OSError:
            return False
    return True
