"""The list of rigs that this user runs on this host, so that commands find them with no set-up."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from rigsync.spec.errors import DataError, UsageError


@dataclass(frozen=True, kw_only=True)
class RigAddress:
    """How to reach one running rig. `environment` holds the ROS variables of its nodes.

    It is a plain class, so that `rigsync episode` need not load the rig file's models.
    """

    rig_id: str
    rig_path: Path
    data: Path
    namespace: str
    environment: dict[str, str]
    has_recorder: bool = True  # on this host

    def as_json(self) -> str:
        """Return the address as JSON text."""
        return json.dumps(asdict(self), default=str)

    @classmethod
    def of_json(cls, text: bytes) -> RigAddress:
        """Parse an address from JSON, ignoring keys that this version does not know."""
        known = {field.name for field in fields(cls)}
        keys = {key: value for key, value in json.loads(text).items() if key in known}
        return cls(rig_path=Path(keys.pop("rig_path")), data=Path(keys.pop("data")), **keys)

    def require_running(self) -> None:
        """Raise a `DataError` if the rig is no longer running."""
        if all(rig.namespace != self.namespace for rig in running_rigs()):
            raise DataError(f"Rig {self.rig_id} has stopped", "Start it again.")


def set_variables(environment: MutableMapping[str, str], variables: Mapping[str, str]) -> None:
    """Set environment variables. An empty value unsets, or Fast DDS would take it for a file."""
    for name, value in variables.items():
        if value:
            environment[name] = value
        else:
            environment.pop(name, None)


@contextlib.contextmanager
def ros_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set these environment variables for the block, and restore them afterwards.

    ROS reads its network settings from the environment, as a context and its node start.
    """
    before = {name: os.environ.get(name, "") for name in variables}
    set_variables(os.environ, variables)
    try:
        yield
    finally:
        set_variables(os.environ, before)


@contextlib.contextmanager
def announce(address: RigAddress) -> Iterator[None]:
    """List a rig as running until the block ends, in a file by which other commands find it.

    An entry counts while it is locked, so a rig that is killed drops off the list.
    """
    path = run_folder() / f"{address.namespace.strip('/')}.json"
    partial = path.with_suffix(".partial")
    with partial.open("w", encoding="utf-8") as entry:
        fcntl.flock(entry, fcntl.LOCK_EX)
        entry.write(address.as_json())
        entry.flush()
        partial.replace(path)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def running_rigs() -> list[RigAddress]:
    """List this user's rigs that are running on this machine."""
    rigs = []
    for path in sorted(run_folder().glob("*.json")):
        with contextlib.suppress(FileNotFoundError), path.open("rb") as entry:
            try:
                fcntl.flock(entry, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                rigs.append(RigAddress.of_json(entry.read()))
    return rigs


def find_rig(wanted: str | None = None) -> RigAddress:
    """Return the only running rig, or the one whose file, id or data folder is `wanted`.

    Raise a `UsageError` if none fits, or several do.
    """
    rigs = running_rigs()
    if not rigs:
        remedy = "Start one, as this user, with: rigsync up --rig FILE --data DIR"
        raise UsageError("No rig is running on this host", remedy)
    matches = [
        rig
        for rig in rigs
        if wanted in (None, rig.rig_id) or Path(wanted or "").resolve() in (rig.rig_path, rig.data)
    ]
    if len(matches) == 1:
        return matches[0]
    listed = "; ".join(f"{rig.rig_id} ({rig.rig_path}, into {rig.data})" for rig in matches or rigs)
    cause = "Several rigs are running" if matches else f"'{wanted}' is not running. Running"
    remedy = "Pick one with --rig and its id, rig file or data folder."
    raise UsageError(f"{cause}: {listed}", remedy)


def run_folder() -> Path:
    """Return the private folder in which running rigs leave their addresses, making it if need be.

    It is RIGSYNC_RUN_DIR, or else /tmp/rigsync-<uid>.

    Raise a `UsageError` if another user owns it.
    """
    # Not XDG_RUNTIME_DIR or TMPDIR: they differ between a desktop, SSH and a service.
    folder = Path(os.environ.get("RIGSYNC_RUN_DIR") or f"/tmp/rigsync-{os.getuid()}")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        remedy = "Remove it, or set RIGSYNC_RUN_DIR to a folder of your own."
        raise UsageError(f"{folder} belongs to another user", remedy)
    return folder
