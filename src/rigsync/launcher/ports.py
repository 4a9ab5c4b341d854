"""Notice when Fast DDS has spoilt the shared-memory port on which this process listens.

It throws away the port of a process that rests for some seconds, and both that process and its
senders then make a new one. If a sender wins, the port has the sender's small size. A sender may
also unlink it, and from then on the process hears some peers or none. Only a restart mends either.
"""

from __future__ import annotations

import re
from pathlib import Path

from rigsync.launcher.segments import SHARED_MEMORY, locked_by

# The ports below this carry only the names of nodes.
FIRST_DATA_PORT = 7400


class PortWatch:
    """Make it once the node exists, and call `look` steadily."""

    def __init__(self) -> None:
        self.is_shrunk = self.is_deaf = False
        # Fast DDS also holds others' locks, for a moment, to see whether they live.
        self._names = [
            path.name
            for path in set(locked_by()) & set(locked_by())
            if (port := re.search(r"_port(\d+)$", path.name)) and int(port[1]) >= FIRST_DATA_PORT
        ]
        self._first_bytes, self._was_unlinked = self._mapped()

    def look(self) -> None:
        size_bytes, is_unlinked = self._mapped()
        self.is_shrunk = size_bytes < self._first_bytes
        # While a port is being replaced, it is unlinked for a moment.
        self.is_deaf, self._was_unlinked = is_unlinked and self._was_unlinked, is_unlinked

    def _mapped(self) -> tuple[int, bool]:
        sizes_bytes, is_unlinked = {}, False
        for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
            span, _, name = line.partition(f" {SHARED_MEMORY}/")
            if name.removesuffix(" (deleted)") in self._names:
                start, end = span.split()[0].split("-")
                sizes_bytes[name] = int(end, 16) - int(start, 16)
                is_unlinked |= name not in self._names
        return sum(sizes_bytes.values()), is_unlinked
