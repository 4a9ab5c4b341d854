"""Group video files and logs into takes, by their names or by their folders. No video is opened."""

from __future__ import annotations

import datetime
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from rigsync.bags.discovery import natural_order, walk
from rigsync.bags.videos.csv_table import has_time_column
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.program import Program
from rigsync.spec.videos import (
    CHAPTER_MARK,
    LOG_SUFFIX,
    USUAL_PATTERN,
    VIDEO_SUFFIXES,
    name_fields,
    without_camera,
)

TAKE_SUFFIX = ".take"  # Of the name by which a take goes that has no folder of its own.
PROGRAM_NAME = "program.yaml"
_ONLY_LOG = "log"
_UNREAD_SUFFIXES = (".avi", ".webm", ".m4v", ".mts", ".insv", ".360", ".xlsx", ".tsv")
# GoPro puts the chapter before the recording's number. Older ones name the first chapter GOPR.
_GOPRO = r"(?:G[HXP](?P<chapter>\d\d)|GOPR)(?P<recording>\d{4})"
_CAMERA_FOLDER = r"(?:over|fore)?head|ego|side|top|front|back|left|right|wrist|tripod|cam(?:era)?"
_OF_ONE_FILE = ("camera", "chapter", "marked_chapter")


class Member(NamedTuple):
    """One file of a take. `chapter` is None where its name gives none."""

    path: Path
    device: str
    chapter: int | None = None


@dataclass(frozen=True)
class Take:
    """The files of one demonstration, and the `fields` that their names give."""

    path: Path
    members: tuple[Member, ...]
    fields: Mapping[str, str] = field(default_factory=dict)
    program: Program | None = None

    @property
    def cameras(self) -> dict[str, list[Path]]:
        """Return each camera's video files in order, by its name. A head camera comes first.

        Raise a `DataError` if a camera's numbered files have a gap, or a number twice.
        """
        names = {member.device for member in self.members if is_video(member.path)}
        ordered = sorted(names, key=lambda name: (not is_head_camera(name), natural_order(name)))
        return {name: self._chapters(name, VIDEO_SUFFIXES) for name in ordered}

    @property
    def logs(self) -> dict[str, list[Path]]:
        """Return each logging device's files in order."""
        names = {member.device for member in self.members if not is_video(member.path)}
        return {name: self._chapters(name, (LOG_SUFFIX,)) for name in sorted(names)}

    @property
    def plain_names(self) -> dict[str, Path]:
        """Return each file's path under a name such as `head_ch2.mp4`, which gives only its device.

        The real names may hold a site or an operator.
        """
        names = {}
        for device, paths in [*self.cameras.items(), *self.logs.items()]:
            for chapter, path in enumerate(paths, 1):
                mark = f"_ch{chapter}" if len(paths) > 1 else ""
                names[f"{device}{mark}{path.suffix.lower()}"] = path
        return names

    def _chapters(self, device: str, suffixes: tuple[str, ...]) -> list[Path]:
        """Return one device's files that have these suffixes, in the order of their chapters.

        Raise a `DataError` if a chapter is missing or doubled.
        """
        chapters = sorted(
            (1 if member.chapter is None else member.chapter, member.path)
            for member in self.members
            if member.device == device and member.path.suffix.lower() in suffixes
        )
        for expected, (number, path) in enumerate(chapters, min(chapters[0][0], 1)):
            if number > expected:
                cause = f"Chapter {expected} of '{device}' is missing before {path}"
                raise DataError(cause, "Copy every file of the take.")
            if number < expected:
                cause = f"{path} and another file are the same part of '{device}'"
                raise DataError(cause, "Keep one, or end their names with _ch1 and _ch2.")
        return [path for _, path in chapters]


class Survey(NamedTuple):
    """The takes under a folder, by their resolved paths, and the files that fit none."""

    takes: dict[Path, Take]
    strays: list[Path]
    watched_ns: dict[Path, int | None]  # It holds while these were last modified then.


_surveys: dict[Path, Survey] = {}


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def is_head_camera(name: str) -> bool:
    """Tell whether a camera's name says that it is worn on the head, as `overhead` does not."""
    return bool(re.search("(?:^|_)(?:head|forehead|ego)", name))


def survey(folder: Path) -> Survey:
    """Group the videos and CSV logs under a folder into takes, one for each demonstration.

    The result also lists the files that fit none. It is cached until a file comes or goes, or a log
    or a program file is modified.
    """
    known = _surveys.get(folder.absolute())
    is_fresh = known and all(_modified_ns(path) == ns for path, ns in known.watched_ns.items())
    if known is None or not is_fresh:
        known = _surveys[folder.absolute()] = _survey(folder.absolute())
    return known


def take_at(path: Path) -> Take | None:
    """Return the demonstration that a folder, a video or a name ending in `.take` stands for.

    A video whose name groups it with others gives the whole group. Any other video is one by
    itself, with the CSV of the same name if there is one. Return None if the path stands for none.
    """
    if path.is_dir() or path.suffix == TAKE_SUFFIX:
        return survey(path if path.is_dir() else path.parent).takes.get(path.resolve())
    if not (is_video(path) and path.is_file()):
        return None
    for take in survey(path.parent).takes.values():
        if take.path.suffix == TAKE_SUFFIX and path.absolute() in (m.path for m in take.members):
            return take
    log = path.with_suffix(LOG_SUFFIX)
    members = [Member(path, "camera"), *([Member(log, _ONLY_LOG)] if log.is_file() else [])]
    return Take(path, tuple(members), program=_program_over(path.absolute().parent, {}))


def require_same_pattern(beside: Program | None, given: Program | None) -> None:
    """Raise a `UsageError` if the program `given` sets a file-name pattern that is not in use.

    Videos are grouped by the pattern of the program file that lies `beside` or above them, so
    `given` must have that pattern or the default one.
    """
    if _pattern(given) not in (USUAL_PATTERN, _pattern(beside)):
        remedy = f"Put a copy of it in or above their folder, as {PROGRAM_NAME}."
        raise UsageError("The program's pattern for videos is not the one in use here", remedy)


def folder_take(folder: Path, files: Iterable[Path]) -> Take:
    """Make one demonstration of these files, each of which is named after its camera or its log.

    An ending such as `_ch2`, or a GoPro's file name, gives the chapter. A lone GoPro is `gopro`.
    """
    members = []
    for path in files:
        marked = re.fullmatch(f"(.+?){CHAPTER_MARK}", path.stem, re.IGNORECASE)
        if gopro := re.fullmatch(_GOPRO, path.stem):
            members.append(Member(path, f"gopro_{gopro['recording']}", _gopro_chapter(path)))
        elif marked:
            members.append(Member(path, _device_name(marked[1]), int(marked[2])))
        else:
            members.append(Member(path, _device_name(path.stem)))
    # The number changes with each take, and all episodes of a dataset need the same names.
    gopros = {member.device for member in members if re.fullmatch(_GOPRO, member.path.stem)}
    if len(gopros) == 1:
        members = [m._replace(device="gopro") if m.device in gopros else m for m in members]
    return Take(folder, tuple(members))


def _survey(root: Path) -> Survey:
    """Walk a folder, and group its videos and logs into takes, one for each demonstration.

    Datasets and hidden files are skipped. A CSV with no time column, and a video or a table in a
    format that is not read, are listed among the `strays`.
    """
    watched_ns: dict[Path, int | None] = {}
    named: dict[tuple[tuple[str, str], ...], list[Member]] = defaultdict(list)
    unnamed: dict[Path, list[Path]] = defaultdict(list)
    programs, files = {}, []
    for folder, folders, names in walk(root):
        watched_ns[folder] = _modified_ns(folder)
        if _is_dataset(folders):
            folders.clear()
            continue
        for name in sorted(names, key=natural_order):
            path, suffix = folder / name, Path(name).suffix.lower()
            if name[0] == "." or suffix not in (*VIDEO_SUFFIXES, LOG_SUFFIX, *_UNREAD_SUFFIXES):
                continue
            files.append(path)
            if suffix == LOG_SUFFIX:
                watched_ns[path] = _modified_ns(path)  # It may still be on its way.
            if suffix in _UNREAD_SUFFIXES or (suffix == LOG_SUFFIX and not has_time_column(path)):
                continue
            if folder not in programs:
                programs[folder] = _program_over(folder, watched_ns)
            if fields := _fields_of(path, _pattern(programs[folder])):
                key = tuple(sorted(item for item in fields.items() if item[0] not in _OF_ONE_FILE))
                named[key].append(_member(path, fields))
            else:
                unnamed[folder].append(path)
    takes = _named_takes(named, programs)
    takes += _folder_takes(unnamed, programs, has_named_takes=bool(takes))
    takes.sort(key=lambda take: natural_order(str(take.path)))
    used = {member.path for take in takes for member in take.members}
    strays = [path for path in files if path not in used]
    return Survey({take.path.resolve(): take for take in takes}, strays, watched_ns)


def _named_takes(
    named: Mapping[tuple[tuple[str, str], ...], list[Member]],
    programs: Mapping[Path, Program | None],
) -> list[Take]:
    """Make a take of the files whose names agree, even if each camera's card has its own folder.

    A group without a video gives none. Each take goes by a made-up path that ends in `.take`.
    """
    takes, uses = [], Counter[Path]()
    for key, members in sorted(named.items()):
        for group in _without_mixing_copies(members):
            if not any(is_video(member.path) for member in group):
                continue
            fields = dict(key)
            # Datasets and reports show this name, so it leaves the operator out.
            shown = ("site", "date", "session", "rig", "scene", "task", "take")
            name = "_".join(fields[part] for part in shown if part in fields)
            folder = Path(os.path.commonpath([member.path.parent for member in group]))
            uses[folder / name] += 1
            name += f"~{uses[folder / name]}" if uses[folder / name] > 1 else ""
            program = programs[group[0].path.parent]
            takes.append(Take(folder / f"{name}{TAKE_SUFFIX}", tuple(group), fields, program))
    return takes


def _without_mixing_copies(members: list[Member]) -> list[list[Member]]:
    """Split files whose names agree by folder, if several folders each hold the same cameras.

    Otherwise they are one group. Of files with the same name and size, the last is then kept: the
    others are backups, and join no take.
    """
    by_folder: dict[Path, list[Member]] = defaultdict(list)
    for member in members:
        by_folder[member.path.parent].append(member)
    cameras = {frozenset(m.device for m in own if is_video(m.path)) for own in by_folder.values()}
    parts = {(member.device, member.chapter, is_video(member.path)) for member in members}
    if len(parts) < len(members) and len(cameras) == 1:
        return list(by_folder.values())
    distinct = {(member.path.name, member.path.stat().st_size): member for member in members}
    return [list(distinct.values())]


def _folder_takes(
    unnamed: Mapping[Path, list[Path]],
    programs: Mapping[Path, Program | None],
    has_named_takes: bool,
) -> list[Take]:
    """Make a take of each innermost folder with videos.

    Where other files follow the pattern, only a folder that follows it too is a take.
    """
    folders = [folder for folder, files in unnamed.items() if any(map(is_video, files))]
    outer = {parent for folder in folders for parent in folder.parents}
    takes = []
    for folder in folders:
        pattern = without_camera(_pattern(programs[folder]))
        fields = _valid(name_fields(pattern, os.path.normpath(folder)))
        if folder not in outer and (fields or not has_named_takes):
            take = folder_take(folder, unnamed[folder])
            takes.append(replace(take, fields=fields or {}, program=programs[folder]))
    return _with_camera_folders_joined(takes, unnamed)


def _with_camera_folders_joined(
    takes: list[Take], unnamed: Mapping[Path, list[Path]]
) -> list[Take]:
    """Return the takes, with sibling folders that each hold one camera joined into one take.

    Each must be named like a camera, such as `wrist`, and gives its camera that name. The files
    that `unnamed` lists for the parent folder join too.
    """
    cameras_in: dict[Path, list[Take]] = defaultdict(list)
    for take in takes:
        devices = {member.device for member in take.members if is_video(member.path)}
        is_named = re.search(
            rf"(?:^|_)(?:{_CAMERA_FOLDER})(?:$|[_\d])", _device_name(take.path.name)
        )
        if len(devices) == 1 and is_named:
            cameras_in[take.path.parent].append(take)
    for folder, cameras in cameras_in.items():
        if len(cameras) > 1:
            members = [
                member._replace(device=_device_name(camera.path.name))
                for camera in cameras
                for member in camera.members
            ]
            members += folder_take(folder, unnamed.get(folder, ())).members
            program = cameras[0].program
            fields = _valid(name_fields(without_camera(_pattern(program)), str(folder)))
            takes = [take for take in takes if take not in cameras]
            takes.append(Take(folder, tuple(members), fields or {}, program))
    return takes


def _fields_of(path: Path, pattern: str) -> dict[str, str] | None:
    """Return the fields in a file's name, or None if it does not fit the pattern.

    A log's name may lack the camera. The take's number loses its leading zeros. The date is given
    as YYYY-MM-DD, and one that does not exist does not fit.
    """
    stem = os.path.normpath(path.with_suffix(""))
    fields = name_fields(pattern, stem)
    if fields is None and not is_video(path):
        fields = name_fields(without_camera(pattern), stem)
    if fields:  # One device may count 2 where another counts 02.
        fields["take"] = re.sub(r"(?<!\d)0+(?=\d)", "", fields["take"])
    return _valid(fields)


def _valid(fields: dict[str, str] | None) -> dict[str, str] | None:
    """Return the fields with the date as YYYY-MM-DD, or None if that is no day of the calendar.

    None, and fields without a date, are returned as they are.
    """
    if not fields or "date" not in fields:
        return fields
    try:
        day = datetime.datetime.strptime(fields["date"].replace("-", ""), "%Y%m%d").date()
    except ValueError:
        return None
    return fields | {"date": day.isoformat()}


def _member(path: Path, fields: Mapping[str, str]) -> Member:
    """Describe a file of a take by its device and its chapter."""
    number = fields.get("chapter") or fields.get("marked_chapter")
    chapter = int(number) if number else _gopro_chapter(path)
    return Member(path, _device_name(fields.get("camera", _ONLY_LOG)), chapter)


def _gopro_chapter(path: Path) -> int | None:
    """Return the chapter that a GoPro's file name gives, or None for another name."""
    if not (gopro := re.fullmatch(_GOPRO, path.stem)):
        return None
    number = int(gopro["chapter"] or 0)
    return number + 1 if path.stem.startswith(("GOPR", "GP")) else number


def _device_name(text: str) -> str:
    """Turn a part of a file name into the name of a stream."""
    name = "_".join(re.findall("[a-z0-9]+", text.lower()))[:48].rstrip("_")
    return name if name[:1].isalpha() else f"camera_{name}".rstrip("_")


def _pattern(program: Program | None) -> str:
    """Return the pattern of file names that a program sets, or else the usual one."""
    return program.videos.pattern if program else USUAL_PATTERN


def _program_over(folder: Path, watched_ns: dict[Path, int | None]) -> Program | None:
    """Load the nearest `program.yaml` in or above a folder, or return None if there is none.

    Each path that was tried is added to `watched_ns`, with its modification time or None.
    """
    for place in (parent / PROGRAM_NAME for parent in (folder / PROGRAM_NAME).resolve().parents):
        watched_ns[place] = _modified_ns(place)
        if place.is_file():
            return Program.load(place)
    return None


def _is_dataset(folders: list[str]) -> bool:
    """Tell by its subfolders whether a folder is a dataset, whose videos are no takes."""
    has_tables = any(name in ("data", "meta") or name.endswith(".zarr") for name in folders)
    return "provenance" in folders or ("videos" in folders and has_tables)


def _modified_ns(path: Path) -> int | None:
    """Return when a file was last changed, or None if it is absent."""
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return None
