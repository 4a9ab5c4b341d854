"""Every version of the program file, and the seats that have used each kit and calibration.

programs/VERSION.yaml      the file, verbatim
claims/DIGEST/SITE@RIG     this seat has used what `program_rules.claims` names
"""

from __future__ import annotations

from pathlib import Path

from rigsync.bags.sidecar import digest
from rigsync.fleet.store.store import Store
from rigsync.spec.errors import UsageError
from rigsync.spec.program import Program
from rigsync.spec.program_rules import Flag, claims, seat_of, shared_flags
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.yaml_file import read_text


def program_versions(store: Store) -> list[int]:
    """Return the version numbers of the program files in a store, in rising order."""
    stems = (name.removesuffix(".yaml") for name in store.names("programs"))
    return sorted(int(stem) for stem in stems if stem.isdecimal())


def stored_program(store: Store, version: int) -> Program:
    """Read and parse one version of the program file from a store."""
    text = store.read(_key(version)).decode(errors="replace")
    return Program.parse(text, f"{store.name}/{_key(version)}", is_stored=True)


def newest_program(store: Store) -> Program | None:
    """Return the store's program file of the highest version, or None if it has none."""
    versions = program_versions(store)
    return stored_program(store, versions[-1]) if versions else None


def keep_program(store: Store, path: Path) -> None:
    """Add a program file to a store under its version number, unless it is there already.

    A version means one thing for good, and a store serves one program. So raise a `UsageError` if
    the store belongs to another program, or has other content for that version.
    """
    text = read_text(path)
    program, newest = Program.parse(text, str(path)), newest_program(store)
    if newest and newest.id != program.id:
        cause = f"{store.name} belongs to the program '{newest.id}', and {path} is '{program.id}'"
        raise UsageError(cause, "Give each program a store of its own.")
    store.put(_key(program.version), text.encode())
    if stored_program(store, program.version) != program:
        cause = f"{store.name} has another version {program.version} of the program than {path}"
        raise UsageError(cause, f"Set its 'version' to {program_versions(store)[-1] + 1}.")


def register_claims(store: Store, record: EpisodeRecord) -> list[Flag]:
    """Note in the store that an episode's rig uses its kit serial and its calibration ids.

    Return a flag for each of those that another rig has used too. A rig can do this without keeping
    a catalog.
    """
    seats = {}
    for claim in claims(record):
        folder = f"claims/{digest(claim)}"
        store.put(f"{folder}/{seat_of(record).replace('/', '@')}", f"{claim}\n".encode())
        seats[claim] = [name.replace("@", "/") for name in store.names(folder)]
    return shared_flags(seats)


def _key(version: int) -> str:
    """Return where in a store this version of the program file lies."""
    return f"programs/{version}.yaml"
