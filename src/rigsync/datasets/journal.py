"""Change many files of a folder so that a killed process can be finished by the next one.

New files are written in the staging folder. A journal then lists the renames that put them in
place. Before the journal exists nothing has changed, and once it does the change will be finished.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from rigsync.datasets import renames
from rigsync.spec.errors import UsageError

STAGING = ".rigsync-staging"


class Change:
    """Renames, in the order of the calls. Every `path` is relative to `root`.

    Whoever plans renames between which the dataset would not load sets `must_outlive_us`.
    """

    def __init__(self, root: Path) -> None:
        """Begin a change to the dataset in `root`, with a scratch folder of its own."""
        self.root = root
        self.scratch = Path(tempfile.mkdtemp(prefix="change-", dir=root / STAGING))
        self.must_outlive_us = False
        self._moves: dict[str, list[tuple[Path, Path]]] = {phase: [] for phase in renames.PHASES}
        self._withdrawn: dict[Path, Path] = {}
        self._names = 0

    def withdraw(self, path: str) -> None:
        """Plan to take a file out at `commit`. It is deleted, unless `add` gives it a new place."""
        self._withdrawn[self.root / path] = aside = self.new_file()
        self._moves["withdraw"].append((self.root / path, aside))

    def add(self, source: Path, path: str) -> None:
        """Plan to move a staged or withdrawn file to `path` at `commit`.

        Raise a `FileNotFoundError` if the file is missing, and a `UsageError` if `path` holds
        something that is not being withdrawn.
        """
        target = self.root / path
        if not source.is_file():
            raise FileNotFoundError(f"{source} is missing")
        if os.path.lexists(target) and target not in self._withdrawn:
            raise UsageError(f"{target} is in the way, and is not ours", "Move it elsewhere.")
        self._moves["publish"].append((self._withdrawn.get(source, source), target))

    def replace(self, source: Path, path: str, *, while_withdrawing: bool = False) -> None:
        """Plan to move a staged file to `path` at `commit`, over whatever lies there.

        With `while_withdrawing`, that happens among the removals, before any file is added.
        """
        phase = "withdraw" if while_withdrawing else "publish"
        self._moves[phase].append((source, self.root / path))

    @property
    def arriving(self) -> dict[str, Path]:
        """Return where each file that is to be added lies now, by the path that it will have."""
        lies_at = {aside: path for path, aside in self._withdrawn.items()}
        moves = self._moves["publish"]
        return {str(to.relative_to(self.root)): lies_at.get(source, source) for source, to in moves}

    def new_file(self) -> Path:
        """Return an unused path in the change's scratch folder. No file is made."""
        self._names += 1
        return self.scratch / str(self._names)

    def new_json(self, content: object) -> Path:
        """Write JSON to a new scratch file, and return its path."""
        path = self.new_file()
        path.write_text(json.dumps(content, indent=2) + "\n")
        return path

    def commit(self) -> None:
        """Make the staged moves happen, so that a crash leaves either all of them or none."""
        sources = [source for moves in self._moves.values() for source, _ in moves]
        journal = {
            phase: [[str(path.relative_to(self.root)) for path in move] for move in moves]
            for phase, moves in self._moves.items()
        }
        draft = self.new_file()
        draft.write_text(json.dumps(journal))
        renames.flush({draft, *sources, *(source.parent for source in sources)})
        staging = self.root / STAGING
        draft.replace(renames.journal_path(staging, renames.PHASES[0]))
        if self.must_outlive_us:
            # In a session of its own, it goes on if this process or its whole group is killed.
            command = [sys.executable, "-I", "-S", renames.__file__, str(staging)]
            subprocess.run(command, check=False, start_new_session=True, stderr=subprocess.DEVNULL)
        finish_change(self.root)  # If that process failed, this meets the error and raises it.


def finish_change(root: Path) -> None:
    """Carry out what is left of a committed change, if there is one."""
    renames.carry_out(root / STAGING)
