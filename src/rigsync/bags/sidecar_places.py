"""Where the sidecar entries lie of a recording that has no sidecar of its own.

People's decisions lie beside the data, so that they travel with it. Whatever can be worked out
again lies in the cache.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any, NamedTuple

from rigsync.bags.sidecar import SIDECAR_NAME, Entry, write_entry
from rigsync.spec.errors import DataError
from rigsync.spec.home import cache, home

REVIEW_FOLDER = "rigsync-review"


class SidecarPlaces(NamedTuple):
    """`spare` takes the decisions on read-only data. `shared` is in the folder of `--sidecars`."""

    decisions: Path
    spare: Path
    results: Path
    shared: Path | None
    remembered: list[Path]

    @classmethod
    def of(
        cls, folder: Path, name: str, content_key: str, shared_folder: Path | None
    ) -> SidecarPlaces:
        """Work out the sidecar paths of a recording in `folder`, without creating any file.

        People's decisions are filed under `name`, and computed results under `content_key`. The
        shared folders that this user named in earlier runs are included, to be read.
        """
        file = f"{name}.jsonl"
        return cls(
            decisions=folder / REVIEW_FOLDER / file,
            spare=spare_folder() / file,
            results=results_folder() / f"{content_key}.jsonl",
            shared=shared_folder / file if shared_folder else None,
            remembered=[link / file for link in sorted(spare_folder().glob("folders/*"))],
        )

    @property
    def files(self) -> list[Path]:
        """Return every file that may hold sidecar entries, once each."""
        files = [self.decisions, self.results, self.spare, self.shared, *self.remembered]
        return list(dict.fromkeys(file.resolve() for file in files if file))

    def write(self, entry: Entry) -> None:
        """Add an entry durably: a person's decision beside the data, and any other to the cache.

        Either also goes to the shared folder, if there is one. A decision that cannot be written
        beside the data goes to the user's home, with a warning on stderr. Raise a `DataError` if
        one of the other places cannot be written.
        """
        if self.shared:
            write_to(self.shared, entry)
        if not is_decision(entry):
            write_to(self.results, entry)
        elif not self.write_beside_data(entry):
            write_to(self.spare, entry)
            print(
                f"{self.decisions.parent} cannot be written, so this decision went to "
                f"{self.spare}. It will not travel with the data.",
                file=sys.stderr,
            )

    def write_beside_data(self, entry: Entry) -> bool:
        """Try to add a decision beside the data, and tell whether that worked.

        Return False without writing if the file or its folder is a symbolic link.
        """
        # A folder that came from someone else could link either of these to any file at all.
        if self.decisions.is_symlink() or self.decisions.parent.is_symlink():
            return False
        try:
            write_to(self.decisions, entry)
        except DataError:
            return False
        return True


def spare_folder() -> Path:
    """Return the folder in the user's home for decisions on read-only data."""
    return home() / "sidecars"


def results_folder() -> Path:
    """Return the cache's folder for what was measured of recordings that rigsync did not make."""
    return cache() / "results"


def is_decision(entry: dict[str, Any]) -> bool:
    """Tell whether a sidecar entry is a person's or changes the episode record.

    Such an entry cannot be worked out again.
    """
    return entry.get("by") == "person" or entry["kind"] == "record"


def write_to(sidecar: Path, entry: Entry) -> None:
    """Add an entry durably to a sidecar file, or raise a `DataError` if that cannot be written.

    Missing folders are created, except for a bag's own `sidecar.jsonl`.
    """
    try:
        if sidecar.name != SIDECAR_NAME:  # The folder of a bag that was pruned must stay gone.
            sidecar.parent.mkdir(parents=True, exist_ok=True)
        write_entry(sidecar, entry)
    except OSError as error:
        cause = f"Cannot write to {sidecar}: {error.strerror}"
        raise DataError(cause, "Check its permissions and the free space.") from None
