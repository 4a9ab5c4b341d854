"""Find the program that governs a bag. Consent can be withdrawn, so it must be today's."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from pathlib import Path

from rigsync.bags.bag import Bag
from rigsync.episodes.demonstrations import Demonstration
from rigsync.episodes.recording import own_rig_file
from rigsync.spec.home import anonymous, home, own_key, remember
from rigsync.spec.program import Program, load_program, program_path
from rigsync.spec.program_rules import withdrawals
from rigsync.spec.refusal import ExclusionReason, Refusal
from rigsync.spec.vocabulary import UNKNOWN
from rigsync.spec.yaml_file import read_text

_parsed = functools.lru_cache(maxsize=16)(Program.parse)


def use_program(path: Path) -> Program:
    """Load a program file, and link to it in the user's folder so that its bags always find it."""
    program = _parsed(read_text(path), str(path))
    remember(f"programs/{program.id}", path)
    return program


def program_over(demonstration: Demonstration) -> Program | None:
    """Return the program file, with its consents and sites, that governs this episode, or None.

    For an episode in a store, that is the store's newest. If the record names a program, it is the
    highest version to be found, and None if all are older than the one named. A bag with no record
    gets the one that its rig file names.

    Raise a `UsageError` if a program file cannot be read or is not valid.
    """
    bag, named = demonstration.bag, demonstration.record.program
    if bag.known_id:
        return bag.program
    if named is None:
        return None if bag.record else load_program(demonstration.whole.rig_file)
    paths = filter(os.path.isfile, program_places(demonstration))
    programs = [_parsed(read_text(path), str(path), True) for path in paths]
    programs += [bag.program] if bag.program else []
    fitting = (
        program
        for program in programs
        if program.id == named.id and program.version >= named.version
    )
    return max(fitting, key=lambda program: program.version, default=None)


def inherited_refusals(bag: Bag) -> Iterator[Refusal]:
    """Yield the reasons to exclude an episode of a rigsync dataset that come from its first bag.

    Its site may be held out, or its site or operator may have withdrawn, by any program file that
    this user has used or that lies above the dataset. Any other source gives none. Its operator may
    go by a pseudonym, which only the user who wrote the dataset can recognise.
    """
    if not (ancestry := bag.ancestry):
        return
    site_id, operator_id = (ancestry.record.get(key, UNKNOWN) for key in ("site_id", "operator_id"))
    if ancestry.is_held_out:
        yield Refusal(ExclusionReason.HELD_OUT, site_id)
    places = sorted(home().glob("programs/*"))
    if ancestry.program_file:
        places += [folder / ancestry.program_file for folder in bag.path.resolve().parents]
    for path in filter(os.path.isfile, places):
        program = _parsed(read_text(path), str(path), True)
        if site_id.casefold() in (UNKNOWN, *map(str.casefold, program.sites)):
            known = (
                name for name in program.operators if anonymous(name, own_key()) == operator_id
            )
            for withdrawal in withdrawals(program, site_id, next(known, operator_id)).values():
                yield Refusal(ExclusionReason.WITHDRAWN, detail=withdrawal.message)


def program_places(demonstration: Demonstration) -> list[Path]:
    """List the paths at which an episode's program file may lie. They need not exist.

    The bag does not say where its rig file lay, so each folder above it is tried, and then the file
    of that id that this user last used.
    """
    places = [path] if (path := program_path(demonstration.whole.rig_file)) else []
    if (named := demonstration.record.program) and demonstration.bag.rig_text:
        path = Path(own_rig_file(demonstration.bag.rig_text).rig.program or "").expanduser()
        places += [folder / path for folder in demonstration.bag.path.resolve().parents]
        places.append(home() / "programs" / named.id)
    return places
