"""Hold an output folder for one writer, and leave nothing behind that is not a dataset."""

from __future__ import annotations

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rigsync.bags.sidecar_places import REVIEW_FOLDER
from rigsync.datasets.journal import STAGING, finish_change
from rigsync.datasets.manifest import MANIFEST
from rigsync.spec.errors import UsageError


@contextmanager
def claim(root: Path) -> Iterator[None]:
    """Lock the folder `root` for writing a dataset, and give it an empty staging folder.

    It is made if need be, and a change that was interrupted is finished. When the block ends, the
    staging folder is deleted, and so is any folder that was made and is still empty.

    Raise a `UsageError` if it cannot be written, holds other files and no rigsync dataset, or
    another rigsync is writing to it.
    """
    with ExitStack() as stack:
        try:
            for folder in reversed([root, *root.parents]):
                if not folder.exists():
                    folder.mkdir(exist_ok=True)
                    stack.callback(_remove_if_empty, folder)
            descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Closing would not unlock while a forked worker still holds the descriptor.
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
            finish_change(root)
            _refuse_foreign(root)
            _clear_staging(root)
            (root / STAGING).mkdir(exist_ok=True)
        except BlockingIOError:
            cause = f"Another rigsync is writing to {root}"
            raise UsageError(cause, "Wait for it, or choose another folder.") from None
        except OSError as error:
            cause = f"Cannot write a dataset to {root}: {error.strerror}"
            raise UsageError(cause, "Choose a folder that you can write to.") from error
        stack.callback(_clear_staging, root)
        yield


def _refuse_foreign(root: Path) -> None:
    """Refuse a folder that holds other files and is no dataset of rigsync's."""
    # An edited card, a drafted rig file and a report outlast a dataset's last episode.
    spared = {STAGING, "lost+found", "README.md", "rig.yaml", "report.html", REVIEW_FOLDER}
    names = sorted({path.name for path in root.iterdir()} - spared)
    if names and not (root / MANIFEST).is_file():
        cause = f"{root} holds something that is not a rigsync dataset ({', '.join(names[:3])})"
        raise UsageError(cause, "Choose a new or empty folder.")


def _clear_staging(root: Path) -> None:
    """Finish any interrupted change, and delete the staging folder."""
    finish_change(root)  # Until it is finished, staging holds files of the dataset.
    shutil.rmtree(root / STAGING, ignore_errors=True)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
