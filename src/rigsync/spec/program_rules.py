"""An episode record against the program: its flags, and whether it may be released.

A flag never stops a recording or an upload, and does not change a verdict. Preflight and ingest
show flags. Reports and releases use the store's newest program, so a consent that is entered late
clears its flag, and an operator or site that is no longer listed lacks consent or rights.

Flags:
    site, rig, kit, task, operator: The program does not list it. `rig`, `kit` and `task` need the
        program to list some.
    shared_kit: The kit is another seat's, or two seats in the store have used it.
    shared_calibration: Two seats in the store have used one calibration or board scan id.
    camera: A camera of the kit is missing, or the rig file gives a setting differently or not at
        all.
    protocol: The version is not listed, or a newer one held on that day.
    wording: The instruction is not the task's.
    briefing: The operator had not been briefed by that day.
    site_sheet: The site has none.
    rights, pilot, consent: It was not in force on that day, or the day is unknown. It excludes the
        episode.
    withdrawn: The site or the operator has withdrawn, before or after the recording. Letter case
        does not count. It excludes the episode.
    deviation: One affects the episode. With `exclude`, it excludes the episode.
"""

from __future__ import annotations

import datetime
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from rigsync.spec.checks import find_task
from rigsync.spec.program import Operator, Program, Site
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.vocabulary import UNKNOWN


class Flag(NamedTuple):
    code: str
    message: str


def flags(program: Program, record: EpisodeRecord) -> list[Flag]:
    """List every way in which an episode's record departs from the program file, once each.

    That covers its site, rig, kit, protocol, task and operator, the reasons not to release it, and
    the declared deviations that affect it. What takes several records to see is left out.
    """
    raised = [
        *_seat(program, record),
        *_conduct(program, record),
        *release_exclusions(program, record),
    ]
    for name in deviations(program, record):
        raised.append(_deviation(program, name))
    return list(dict.fromkeys(raised))


def seat_flags(program: Program, record: EpisodeRecord) -> list[Flag]:
    """List the departures from the program file that hold for any episode of this rig and site.

    Those that depend on the record's operator or task are left out.
    """
    anyone = record.model_copy(update={"operator_id": UNKNOWN})
    of_shift = ("operator", "consent", "task", "wording")
    return [flag for flag in flags(program, anyone) if flag.code not in of_shift]


def release_exclusions(program: Program, record: EpisodeRecord) -> list[Flag]:
    """List the reasons why the program file forbids using an episode. With none, it may be used.

    Its site or operator may have withdrawn; its site may lack rights or a pilot approval, or its
    operator consent, on the day of recording; or a declared deviation may exclude it. If that day
    is unknown, none of the three permissions counts as given.
    """
    site_id, operator_id, day = record.site_id, record.operator_id, _day(record)
    site, operator = program.sites.get(site_id), program.operators.get(operator_id)
    when = "" if day else " (the day of the recording is unknown)"
    exclusions = list(withdrawals(program, site_id, operator_id).values())
    if not (site and any(_within(day, right.signed, right.until) for right in site.rights)):
        exclusions.append(Flag("rights", f"site {site_id} has no rights document in force{when}"))
    if not (site and _within(day, site.pilot_approved)):
        exclusions.append(Flag("pilot", f"site {site_id} has no pilot approval in force{when}"))
    if not (operator and _within(day, operator.consent)):
        exclusions.append(Flag("consent", f"operator {operator_id} has no consent in force{when}"))
    excluding = [name for name in deviations(program, record) if program.deviations[name].exclude]
    return exclusions + [_deviation(program, name) for name in excluding]


def withdrawals(program: Program, site_id: str, operator_id: str) -> dict[str, Flag]:
    """Return a flag for the site and for the operator if they have withdrawn, whatever the date.

    The keys say who, such as "site north". Letter case is ignored.
    """
    listed: list[tuple[str, str, Mapping[str, Site | Operator]]] = [
        ("site", site_id, program.sites),
        ("operator", operator_id, program.operators),
    ]
    return {
        f"{kind} {name}": Flag("withdrawn", f"{kind} {name} withdrew on {party.withdrawn}")
        for kind, own, known in listed
        for name, party in known.items()
        if party.withdrawn and name.casefold() == own.casefold()
    }


def deviations(program: Program, record: EpisodeRecord) -> list[str]:
    """Return the ids of the program's declared departures from protocol that affect an episode.

    One that names episodes affects only those. Any other affects those within its dates that fit
    its sites, rigs, operators and tasks.
    """
    affecting, day = [], _day(record)
    task_id = find_task(program.tasks, record.task_id, record.instruction)
    for name, deviation in program.deviations.items():
        fits = _within(day, deviation.date, deviation.until or deviation.date) and all(
            own in listed or not listed
            for own, listed in [
                (record.site_id, deviation.sites),
                (record.rig_id, deviation.rigs),
                (record.operator_id, deviation.operators),
                (task_id, deviation.tasks),
            ]
        )
        if record.episode_id in deviation.episodes if deviation.episodes else fits:
            affecting.append(name)
    return affecting


def seat_of(record: EpisodeRecord) -> str:
    """Name the place where an episode was recorded, as 'site/rig'."""
    return f"{record.site_id}/{record.rig_id}"


def claims(record: EpisodeRecord) -> list[str]:
    """List the kit and calibrations of an episode, such as "kit K-001" and "calibration 3f9a".

    Each belongs to one rig at one site, so a second rig that claims it shows a mistake. Unknown ids
    are left out.
    """
    ids = [s.calibration.id for s in record.streams.values() if s.calibration]
    lenses = [s.camera_info for s in record.streams.values() if s.camera_info]
    ids += [lens.scan.id for lens in lenses if lens.scan]
    named = [
        ("kit", record.kit_serial),
        *(("calibration", calibration_id) for calibration_id in ids),
    ]
    return sorted({f"{kind} {name}" for kind, name in named if name != UNKNOWN})


def shared_flags(seats_by_claim: Mapping[str, Collection[str]]) -> list[Flag]:
    """Return a flag for each kit or calibration that more than one rig uses.

    `seats_by_claim` maps each, such as "kit K-001", to the rigs that use it, as "site/rig".
    """
    return [
        Flag(f"shared_{claim.split()[0]}", f"{claim} is used by {' and '.join(sorted(set(seats)))}")
        for claim, seats in sorted(seats_by_claim.items())
        if len(set(seats)) > 1
    ]


def _seat(program: Program, record: EpisodeRecord) -> Iterator[Flag]:
    """Yield a flag for each way in which an episode's site, rig or kit departs from the program.

    That includes a missing site sheet, a kit that is listed for another rig, and cameras whose
    settings are not the kit's.
    """
    site, serial = program.sites.get(record.site_id), record.kit_serial
    if site is None:
        yield Flag("site", f"site {record.site_id} is not in the program")
    else:
        if site.rigs and record.rig_id not in site.rigs:
            yield Flag("rig", f"rig {record.rig_id} is not listed for site {record.site_id}")
        if not site.site_sheet:
            yield Flag("site_sheet", f"site {record.site_id} has no site sheet")
    kit = next((kit for kit in program.kits.values() if serial in kit.serials), None)
    if kit is None:
        if program.kits:
            yield Flag("kit", f"kit {serial} is not in the program")
        return
    holders = [
        f"{name}/{rig}"
        for name, site in program.sites.items()
        for rig, own in site.rigs.items()
        if own == serial
    ]
    yield from shared_flags({f"kit {serial}": [*holders, seat_of(record)]})
    for camera, wanted in kit.cameras.items():
        if camera not in record.streams:
            yield Flag("camera", f"{seat_of(record)} lacks the kit's camera {camera}")
            continue
        for key, value in wanted.items():
            actual = record.streams[camera].settings.get(key, "not set")
            if _plain(actual) != _plain(value):
                what = f"{camera}.{key} of {seat_of(record)} is {actual}"
                yield Flag("camera", f"{what}, and the kit's is {value}")


def _conduct(program: Program, record: EpisodeRecord) -> Iterator[Flag]:
    """Yield a flag wherever an episode's protocol, task or operator is not the program's.

    An outdated protocol, another wording of the task and an operator who was not briefed count too.
    """
    day, used = _day(record), record.protocol_version
    due = program.protocol_on(day or datetime.date.max)
    if program.protocols and used not in program.protocols:
        yield Flag("protocol", f"protocol {used} is not in the program")
    elif due and program.protocols[used] < program.protocols[due]:
        yield Flag("protocol", f"{seat_of(record)} is on protocol {used}, which {due} replaced")
    task_id = find_task(program.tasks, record.task_id, record.instruction)
    if program.tasks and (task_id is None or record.task_id not in (task_id, UNKNOWN)):
        name = record.instruction if record.task_id == UNKNOWN else record.task_id
        yield Flag("task", f"task '{name}' is not in the program")
    elif task_id and (wording := program.tasks[task_id].instruction) != record.instruction:
        yield Flag("wording", f"task {task_id} is worded '{record.instruction}', not '{wording}'")
    operator = program.operators.get(record.operator_id)
    if operator is None:
        yield Flag("operator", f"operator {record.operator_id} is not in the program")
    elif not _within(day, operator.briefed):
        yield Flag("briefing", f"operator {record.operator_id} was not briefed beforehand")


def _deviation(program: Program, name: str) -> Flag:
    """Make the flag for a deviation that the program file declares."""
    return Flag("deviation", f"deviation {name}: {program.deviations[name].what}")


def _day(record: EpisodeRecord) -> datetime.date | None:
    """Return the date of an episode, or None if it is unknown."""
    return None if record.date == UNKNOWN else datetime.date.fromisoformat(record.date)


def _within(
    day: datetime.date | None, first: datetime.date | None, last: datetime.date | None = None
) -> bool:
    """Tell whether a day lies from `first` to `last`, inclusive. With no `last` there is no end.

    The answer is False if `day` or `first` is None.
    """
    return day is not None and first is not None and first <= day <= (last or day)


def _plain(setting: str) -> float | str:
    """Make a setting comparable: a number if it is one, or else text without case."""
    try:
        return float(setting)
    except ValueError:
        return setting.casefold()
