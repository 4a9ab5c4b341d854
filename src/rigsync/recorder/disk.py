"""Watch free space and the rig file from a thread, because even asking can stall."""

from __future__ import annotations

import contextlib
import shutil
import threading
import time
import weakref
from pathlib import Path

from rigsync.spec.errors import UsageError
from rigsync.spec.rig_file import RigFile
from rigsync.spec.yaml_file import read_text

LOOK_PERIOD_S = 0.2
# An episode that starts just above the reserve still has room to be finished.
FLOOR_SHARE = 0.25


class DiskWatch:
    def __init__(self, data: Path, rig_file: RigFile) -> None:
        """Check the free space and the rig file now, and start a thread that goes on doing so."""
        self.warnings: list[str] = []
        self._data, self._reserve_gb = data, rig_file.rig.recording.reserve_gb
        self._rig_path, self._rig_text = Path(rig_file.origin), rig_file.text
        self._free_gb = float("inf")
        self.look()
        threading.Thread(target=_keep_looking, args=(weakref.ref(self),), daemon=True).start()

    def look(self) -> None:
        """Measure the free disk space, and set `warnings` if the rig file has been edited.

        Whichever cannot be read keeps its last value.
        """
        # A folder that cannot be asked cannot be written either, and that has its own error.
        with contextlib.suppress(OSError):
            self._free_gb = shutil.disk_usage(self._data).free / 1e9
        with contextlib.suppress(UsageError):  # It may be gone, or an editor may be saving it.
            edited = (
                f"{self._rig_path} has changed since the rig started: restart the rig to use it"
            )
            self.warnings = [edited] if read_text(self._rig_path) != self._rig_text else []

    @property
    def problems(self) -> list[str]:
        """Return a message if free space is below the reserve, which refuses a start, else none.

        It holds no changing figure, so that the status is steady.
        """
        if self._free_gb >= self._reserve_gb:
            return []
        return [f"the disk of {self._data} has less than the reserve of {self._reserve_gb:g} GB"]

    @property
    def is_full(self) -> bool:
        """Tell whether free space is under `FLOOR_SHARE` of the reserve, so recording must end."""
        return self._free_gb < FLOOR_SHARE * self._reserve_gb


def _keep_looking(reference: weakref.ref[DiskWatch]) -> None:
    """Have a disk watch look again at intervals, until it is garbage collected."""
    while watch := reference():
        watch.look()
        del watch
        time.sleep(LOOK_PERIOD_S)
