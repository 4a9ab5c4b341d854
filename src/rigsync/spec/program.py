"""The program file: who may record what, where and with which kit, across many seats."""

from __future__ import annotations

import datetime
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from rigsync.spec.checks import Positive, Task, find_task
from rigsync.spec.errors import UsageError
from rigsync.spec.model import FirstVersion, Id, Model, Several, problem, suggest
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.rig import Rig
from rigsync.spec.rig_file import RigFile
from rigsync.spec.videos import VideoSettings
from rigsync.spec.yaml_file import YamlFile, read_text


def _iso_day(value: Any) -> Any:
    """Pass a value on, but refuse text that is not a date written as YYYY-MM-DD."""
    # Left alone, pydantic would take a number for seconds since 1970.
    if isinstance(value, str) and not re.fullmatch(r"\d{4}-\d\d-\d\d([ T]00:00(:00)?)?", value):
        raise problem((), f"'{value}' is no date", "Write it as YYYY-MM-DD.")
    return value


def _bare_is_empty(value: Any) -> Any:
    """Read a missing value as an empty mapping.

    `op-01:` with nothing after it lists an operator of whom nothing is known yet.
    """
    return {} if value is None else value


Day = Annotated[datetime.date, BeforeValidator(_iso_day)]
Text = Annotated[str, Field(min_length=1)]


class Rights(Model):
    """A signed document that lets what is recorded from `signed` to `until` be used.

    Attributes:
        document: The document's name. It is not opened or copied.
        signed, until: The first and the last day that it covers.
    """

    document: Text
    signed: Day
    until: Day | None = None

    @model_validator(mode="after")
    def _check(self) -> Rights:
        """Refuse rights that end before they were signed."""
        if self.until and self.until < self.signed:
            raise problem("until", "it ends before it is signed", "Correct 'signed' or 'until'.")
        return self


class Site(Model):
    """A place that records.

    Attributes:
        rigs: Each rig's id, with the serial of its kit.
        held_out: Keep the site out of every training split.
        pilot_approved: The first day whose episodes may be released. To release the pilot too, give
            its first day.
        site_sheet: Where the site's sheet is.
        withdrawn: The day on which it left. Its earlier episodes are excluded too.
    """

    rigs: dict[Id, str | None] = {}
    held_out: bool = False
    pilot_approved: Day | None = None
    site_sheet: str = ""
    rights: tuple[Rights, ...] = ()
    withdrawn: Day | None = None


class Kit(Model):
    """A standard set of hardware.

    Attributes:
        serials: The serial of each set.
        cameras: By stream, the `rate_hz`, `mount` and driver options that it must have. They are
            compared with the rig file, and not read back from the device.
    """

    serials: Several[Text] = ()
    cameras: dict[str, dict[str, str]] = {}


class Operator(Model):
    """A person who records, under a pseudonym.

    Attributes:
        consent: The day from which their recordings may be used.
        briefed: The day on which they were briefed.
        withdrawn: The day on which they withdrew. Their earlier episodes are excluded too.
    """

    consent: Day | None = None
    briefed: Day | None = None
    withdrawn: Day | None = None


class Quota(Model):
    """Usable hours or episodes, of one site or task or of all.

    Attributes:
        site, task: What it counts; by default, everything.
        hours, episodes: The target. Give one of the two.
        due: The day by which it should be met.
    """

    site: Id | None = None
    task: Id | None = None
    hours: Positive | None = None
    episodes: PositiveInt | None = None
    due: Day | None = None

    @model_validator(mode="after")
    def _check(self) -> Quota:
        """Refuse a quota unless it gives exactly one of hours and episodes."""
        if (self.hours is None) == (self.episodes is None):
            raise problem((), "a quota has one target", "Give either 'hours' or 'episodes'.")
        return self


class Deviation(Model):
    """A declared departure from the protocol.

    Attributes:
        date, until: Its first and last day; by default, that one day.
        what: What happened.
        sites, rigs, operators, tasks: It affects the episodes of those days that fit these lists.
        episodes: In place of those lists, the ids of the episodes that it affects.
        exclude: Keep those episodes out of every dataset.
    """

    date: Day
    until: Day | None = None
    what: Text
    sites: Several[Id] = ()
    rigs: Several[Id] = ()
    operators: Several[Id] = ()
    tasks: Several[Id] = ()
    episodes: Several[Id] = ()
    exclude: bool = False

    @model_validator(mode="after")
    def _check(self) -> Deviation:
        """Refuse a deviation that ends before it starts, or picks episodes in two ways."""
        if self.until and self.until < self.date:
            raise problem("until", "it ends before it starts", "Correct 'date' or 'until'.")
        if self.episodes and (self.sites or self.rigs or self.operators or self.tasks):
            remedy = "Keep either 'episodes' or the other lists, or write two deviations."
            raise problem("episodes", "it both names and describes its recordings", remedy)
        return self


class Program(Model):
    """The content of a program file.

    Attributes:
        schema: The version of the file's format.
        id: The program's name.
        version: It goes up with every change. A store refuses a changed file under a version that
            it has.
        protocols: Each protocol version, with the day from which it holds.
        golden: Ids of the episodes that every reviewer judges blind.
    """

    format: FirstVersion = Field(alias="schema")
    id: Id
    version: PositiveInt
    protocols: dict[str, Day] = {}
    sites: dict[Id, Annotated[Site, BeforeValidator(_bare_is_empty)]] = Field(min_length=1)
    kits: dict[Id, Kit] = {}
    tasks: dict[Id, Task] = {}
    operators: dict[Id, Annotated[Operator, BeforeValidator(_bare_is_empty)]] = {}
    quotas: tuple[Quota, ...] = ()
    deviations: dict[Id, Deviation] = {}
    golden: Several[Id] = ()
    videos: VideoSettings = VideoSettings()

    @model_validator(mode="after")
    def _check_kits(self) -> Program:
        """Refuse a kit's serial that is listed twice, is unknown, or is given to two rigs."""
        serials: list[str] = []
        for name, kit in self.kits.items():
            for serial in kit.serials:
                if serial in serials:
                    at = ("kits", name, "serials")
                    raise problem(at, f"'{serial}' is listed twice", "List each serial once.")
                serials.append(serial)
        seats: dict[str, str] = {}
        for name, site in self.sites.items():
            for rig, own in site.rigs.items():
                place, seat = ("sites", name, "rigs", rig), f"{name}/{rig}"
                if own and own not in serials:
                    raise problem(place, f"no kit has the serial '{own}'", suggest(own, serials))
                if own and seats.setdefault(own, seat) != seat:
                    raise problem(place, f"{seats[own]} has '{own}' too", "Give it to one seat.")
        return self

    @model_validator(mode="after")
    def _check_references(self) -> Program:
        """Refuse quotas and deviations that name a site, rig, operator or task that is not listed.

        Refuse also two protocol versions that start on one day.
        """
        known = {
            "site": list(self.sites),
            "rig": [rig for site in self.sites.values() for rig in site.rigs],
            "operator": list(self.operators),
            "task": list(self.tasks),
        }
        named: list[tuple[tuple[str | int, ...], str, str | None]] = [
            (("quotas", index, kind), kind, getattr(quota, kind))
            for index, quota in enumerate(self.quotas)
            for kind in ("site", "task")
        ]
        named += [
            (("deviations", name, f"{kind}s"), kind, member)
            for name, deviation in self.deviations.items()
            for kind in known
            for member in getattr(deviation, f"{kind}s")
        ]
        for at, kind, name in named:
            if name is not None and name not in known[kind]:
                raise problem(at, f"no {kind} '{name}'", suggest(name, known[kind]))
        if len(set(self.protocols.values())) < len(self.protocols):
            raise problem("protocols", "two versions start on one day", "Keep one of them.")
        return self

    @classmethod
    def parse(cls, text: str, origin: str = "The program file", is_stored: bool = False) -> Program:
        """Parse and validate the YAML text of a program file, or raise a `UsageError`.

        `origin` names the file in errors. With `is_stored`, it may name checks that this host
        lacks.
        """
        file = YamlFile(text, origin, is_stored)
        return file.validate(cls, file.data)

    @classmethod
    def load(cls, path: Path) -> Program:
        """Read and validate a program file."""
        return cls.parse(read_text(path), str(path))

    @property
    def held_out_sites(self) -> frozenset[str]:
        """Return the names of the sites that are kept out of training."""
        return frozenset(name for name, site in self.sites.items() if site.held_out)

    def holds_out(self, site_id: str) -> bool:
        """Tell whether a site's episodes are kept out of training, for evaluation.

        Letter case is ignored, since a slip in it must not put the site into training.
        """
        return site_id.casefold() in map(str.casefold, self.held_out_sites)

    def protocol_on(self, day: datetime.date) -> str | None:
        """Return the protocol version in force on a day, or None if none had begun."""
        begun = [(since, version) for version, since in self.protocols.items() if since <= day]
        return max(begun)[1] if begun else None


def program_path(rig_file: RigFile) -> Path | None:
    """Return the path of the program file that a rig names, or None."""
    return rig_file.beside(rig_file.rig.program) if rig_file.rig.program else None


def load_program(rig_file: RigFile) -> Program | None:
    """Load the program file that a rig file names under `program`, or return None without one.

    This is for a rig file on disk: the copy in a bag never needs it. Raise a `UsageError` if the
    program file is missing or not valid.
    """
    path = program_path(rig_file)
    try:
        return Program.load(path) if path else None
    except UsageError as error:
        raise rig_file.error(("program",), *error.args) from None


def with_tasks(rig_file: RigFile, record: EpisodeRecord | None) -> Rig:
    """Return a rig file's rig, with the tasks of its program if it has none of its own.

    A bag's `record` brings its task along, which is dropped if a reviewer has since given it
    another. With no record, the tasks are read from the program file, if that is there.
    """
    rig, path = rig_file.rig, program_path(rig_file)
    if rig.tasks:
        return rig
    if record is None:
        tasks = Program.load(path).tasks if path and path.is_file() else {}
    else:
        tasks = record.program.tasks if record.program else {}
        # A reviewer may have given it another task since.
        tasks = tasks if find_task(tasks, record.task_id, record.instruction) else {}
    return rig.model_copy(update={"tasks": tasks})
