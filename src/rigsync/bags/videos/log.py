"""A gripper's log as streams of poses, IMU readings and widths, in SI units."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from rigsync.bags.sidecar import cached_sha256
from rigsync.bags.videos.csv_table import Header, Table, Title, read_header, read_table
from rigsync.spec.errors import DataError
from rigsync.spec.vocabulary import UNKNOWN
from rigsync.timing import rotations
from rigsync.timing.estimate import Floats

Reading = Literal["pose", "position", "width", "imu", "gyro", "accel"]

_GRAVITY_M_S2 = 9.80665
_DEGREE = math.pi / 180
# By a regular expression for the unit, what one of it is in SI. The first is the SI unit.
# A lone character stands for a degree or a micro sign in any encoding.
_SECONDS = {"s|secs?|seconds?": 1.0, "ms(ec)?|milli.*": 1e-3, "[^mn]s(ec)?|micro.*": 1e-6}
_SECONDS["ns(ec)?|nano.*"] = 1e-9
_METRES = {"m|met(er|re)s?": 1.0, "cm": 0.01, "mm": 0.001, 'in|inch(es)?|"': 0.0254}
_RADIANS = {"rad(ians?)?": 1.0, r"deg(rees?)?|\W": _DEGREE}
_TURN_RATES = {r"rad[/_ ]?s(ec|\^-1)?": 1.0, r"(deg|\W)[/_ ]?s(ec)?|dps": _DEGREE}
_ACCELERATIONS = {r"m[/_ p]?s(\^?-?2|\W|²|/s)": 1.0, "g": _GRAVITY_M_S2, "mg": _GRAVITY_M_S2 / 1e3}
_MIN_PERIOD_S = 0.0004  # Loggers run at 2.5 Hz to 2.5 kHz, which leaves one unit that fits.
_MIN_ROWS = 10
_MAX_HAND_SPEED_M_S = 10.0  # Faster than a throw, so the numbers are not metres.
_MAX_TURN_RATE_RAD_S = 35.0  # 2000 degrees a second, the widest range of a usual gyroscope.


class _Quantity(NamedTuple):
    """`names` is a regular expression for its columns, in which `@` stands for each of `axes`."""

    names: str
    axes: Sequence[str]
    si_unit: str
    units: dict[str, float]


_OWNER = "(?:(?:gripper|tcp|eef?|tool|hand|pose|imu)_)?"
_QUANTITIES = {
    "position": _Quantity("(?:(?:p|t|pos|position|translation)_?)?@", "xyz", "m", _METRES),
    "quaternion": _Quantity("(?:q|quat|quaternion|orientation)_?@", "xyzw", "1", {".*": 1.0}),
    "angles": _Quantity("@", ("roll", "pitch", "yaw"), "rad", _RADIANS),
    "width": _Quantity("@", ["(?:width|opening|aperture|gripper)"], "m", _METRES),
    "gyro": _Quantity(
        "(?:g|w|gyro?|gyroscope|omega|ang(?:ular)?_vel(?:ocity)?)_?@", "xyz", "rad/s", _TURN_RATES
    ),
    "accel": _Quantity(
        "(?:a|acc|accel|accelerometer|(?:linear_)?acceleration)_?@", "xyz", "m/s^2", _ACCELERATIONS
    ),
}


class LogStream(NamedTuple):
    """Times are seconds from the log's first row. A pose is x, y, z, qx, qy, qz, qw."""

    times_s: Floats
    values: Floats
    units: tuple[str, ...]


@dataclass(frozen=True)
class Log:
    """What a device logged. `notes` say how each column was read, and which were not."""

    streams: dict[Reading, LogStream]
    notes: list[str]


def read_log(paths: Sequence[Path]) -> Log:
    """Read a device's CSV files, in order, into streams of poses, IMU readings and gripper widths.

    Values are in SI units, except a width whose unit is no known length, and times count from the
    earliest row. The files must have the same columns and one clock. Raise a `DataError` if they do
    not, or if their columns, units or times cannot be understood.
    """
    return _read_log(tuple(paths), tuple(map(cached_sha256, paths)))


@lru_cache(maxsize=4)
def _read_log(paths: tuple[Path, ...], checksums: tuple[str, ...]) -> Log:
    """Read a device's CSV files into streams in SI units, or raise a `DataError`.

    `checksums` only keep the cache fresh.
    """
    path, headers = paths[0], list(map(read_header, paths))
    header = headers[0]
    if any(later.titles != header.titles for later in headers):
        raise DataError(f"The chapters of {path} differ in their columns", "Log the same in all.")
    columns = dict(_find_columns(path, header))
    used = [column for own in columns.values() for column in own]
    tables = [read_table(*chapter, used) for chapter in zip(paths, headers, strict=True)]
    rows = np.vstack([table.values for table in tables])
    times_s, time_note = _times_s(path, header.titles[header.time], rows[:, 0], tables)
    order = np.argsort(times_s, kind="stable")
    times_s, rows = times_s[order], rows[order]
    notes, values, units = [time_note], {}, {}
    for name, own in columns.items():
        titles = [header.titles[column] for column in own]
        numbers = rows[:, [1 + used.index(column) for column in own]]
        if np.isfinite(numbers).all(axis=1).sum() < _MIN_ROWS:
            raise DataError(f"{path} has almost no {name}", "Fill or remove those columns.")
        values[name], units[name], how = _in_si(path, name, titles, numbers, times_s)
        notes.append(f"{name}: {', '.join(title.text.strip() for title in titles)} ({how})")
    streams = dict(_streams(times_s, values, units))
    if not streams:
        remedy = "Title them as in x, y, z, qx, qy, qz, qw; gyro_x, accel_x; or width."
        raise DataError(f"{path} has no columns of a pose, an IMU or a gripper's width", remedy)
    titles = [t for column, t in enumerate(header.titles) if column not in (header.time, *used)]
    if unread := [title.text.strip() for title in titles if title.name]:
        notes.append(f"left out: {', '.join(unread)}")
    return Log(streams, notes + [note for table in tables for note in table.notes])


def _find_columns(path: Path, header: Header) -> Iterator[tuple[str, list[int]]]:
    """Yield each quantity that the titles name, with its columns in the order of its axes.

    An orientation counts only beside a position, and angles only if there is no quaternion.

    Raise a `DataError` if an axis is missing or given twice.
    """
    present: set[str] = set()
    for name, quantity in _QUANTITIES.items():
        by_axis = [
            [
                column
                for column, title in enumerate(header.titles)
                if re.fullmatch(_OWNER + quantity.names.replace("@", axis), title.name)
            ]
            for axis in quantity.axes
        ]
        is_orientation = name in ("quaternion", "angles")
        if not any(by_axis) or (is_orientation and present != {"position"}):
            continue
        if any(len(columns) != 1 for columns in by_axis):
            given = ", ".join(header.titles[column].text for own in by_axis for column in own)
            remedy = f"Give it {len(by_axis)}, one for each axis, and retitle any other."
            raise DataError(f"{path} has these columns for its {name}: {given}", remedy)
        present.add(name)
        yield name, [columns[0] for columns in by_axis]


def _times_s(path: Path, title: Title, times: Floats, tables: list[Table]) -> tuple[Floats, str]:
    """Return the seconds from the earliest row, and a note on how they were read.

    A unit that the title does not give is guessed from the steps between rows. Raise a `DataError`
    if the times go back by over ten steps, if too few of them differ, or if the unit is unknown.
    """
    if not len(times):
        raise DataError(f"{path} has no row with a time", "Copy the logger's whole file.")
    steps = np.diff(times)
    if np.count_nonzero(steps) < max(_MIN_ROWS, len(steps) / 2):
        cause = f"{path} has only {len(np.unique(times))} different times in {len(times)} rows"
        raise DataError(cause, "If a spreadsheet rounded them, use the logger's own file.")
    period = float(np.median(steps[steps != 0]))
    # Rows may be sorted either way, and a few may be swapped, but a clock must not start again.
    for row in np.flatnonzero(steps / period < -_MIN_ROWS)[:1]:
        line = np.concatenate([table.lines for table in tables])[row + 1]
        raise DataError(f"{path}, line {line:.0f}: its time goes back", "Keep one take in a log.")
    if tables[0].has_clock_times:
        scale, how = 1.0, "time of day"
    elif title.unit:
        scale, how = _scale(path, title, _SECONDS), title.unit
    else:
        fitting = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3}.items()
        unit, scale = next((u for u in fitting if abs(period) * u[1] >= _MIN_PERIOD_S), ("s", 1.0))
        how = f"{unit}, assumed from its steps"
    return (times - times.min()) * scale, f"time: {title.text.strip()} ({how})"


def _in_si(
    path: Path, name: str, titles: list[Title], numbers: Floats, times_s: Floats
) -> tuple[Floats, str, str]:
    """Return a quantity's numbers in SI where that is possible, their unit, and how it is known.

    Without a stated unit, numbers that are plausible in SI are taken to be so. A width is kept as
    it is unless its unit is a length. Quaternions are normalised, and those near zero become NaN.

    Raise a `DataError` if the unit is unclear, or if quaternions are not of unit length.
    """
    quantity = _QUANTITIES[name]
    is_whole = np.isfinite(numbers).all(axis=1)
    sizes = np.linalg.norm(numbers[is_whole], axis=1)
    if name == "quaternion":
        if abs(np.median(sizes) - 1) > 0.05:
            raise DataError(f"The quaternions of {path} are no rotations", "Check their columns.")
        lengths = np.linalg.norm(numbers, axis=1, keepdims=True)
        # A tracker that has lost its place writes zeros.
        return numbers / np.where(lengths > 0.5, lengths, np.nan), "1", "no unit"
    if stated := [title for title in titles if title.unit]:
        if name == "width" and not any(re.fullmatch(unit, stated[0].unit) for unit in _METRES):
            return numbers, stated[0].unit, f"{stated[0].unit}, kept"
        scales = [_scale(path, t if t.unit else stated[0], quantity.units) for t in titles]
        given = "/".join(dict.fromkeys(title.unit for title in stated))
        how = given if set(scales) == {1.0} else f"{given}, converted to {quantity.si_unit}"
        return numbers * scales, quantity.si_unit, how
    if name == "width":
        return numbers, UNKNOWN, "no unit given, kept"
    if name == "position":
        paths = np.linalg.norm(np.diff(numbers[is_whole], axis=0), axis=1)
        speeds = paths / np.maximum(np.diff(times_s[is_whole]), _MIN_PERIOD_S)
        is_si = np.quantile(speeds, 0.9) < _MAX_HAND_SPEED_M_S
    elif name == "angles":
        is_si = np.abs(numbers[is_whole]).max() <= 2 * math.pi + 0.01
    elif name == "gyro":
        is_si = np.quantile(sizes, 0.99) < _MAX_TURN_RATE_RAD_S
    else:
        is_si = abs(np.median(sizes) / _GRAVITY_M_S2 - 1) < 0.5
    if not is_si:
        cause = f"{path} gives no unit for its {name}, which does not look like {quantity.si_unit}"
        raise DataError(cause, f"Put the unit into the titles, as in '{titles[0].text} (UNIT)'.")
    return numbers, quantity.si_unit, f"{quantity.si_unit}, assumed"


def _scale(path: Path, title: Title, units: dict[str, float]) -> float:
    """Return the factor from a column's unit to SI, or raise a `DataError` if `units` lacks it.

    `units` maps a regular expression for each unit to its factor.
    """
    for expression, scale in units.items():
        if re.fullmatch(expression, title.unit):
            return scale
    remedy = "Use s, ms, us or ns; m, cm or mm; rad or deg; rad/s or deg/s; m/s^2 or g."
    raise DataError(f"{path}: the unit of '{title.text}' is not known ({title.unit})", remedy)


def _streams(
    times_s: Floats, values: dict[str, Floats], units: dict[str, str]
) -> Iterator[tuple[Reading, LogStream]]:
    """Yield named streams: position with orientation as "pose", gyro with accel as "imu".

    Quantities that have no partner, or never share a row with it, are streams by themselves. A row
    whose cells are all empty is no sample of a stream.
    """
    if "angles" in values:
        values = values | {"quaternion": _quaternions(values["angles"])}
    joined: dict[Reading, tuple[str, ...]] = {
        "pose": ("position", "quaternion"),
        "position": ("position",),
        "width": ("width",),
        "imu": ("gyro", "accel"),
        "gyro": ("gyro",),
        "accel": ("accel",),
    }
    left = set(values)
    for reading, names in joined.items():
        numbers = np.hstack([values[name] for name in names]) if left >= set(names) else None
        # A gyroscope and an accelerometer may take turns, and are then two streams.
        if numbers is not None and np.isfinite(numbers).all(axis=1).any():
            left -= set(names)
            is_sample = np.isfinite(numbers).any(axis=1)
            own = tuple(units.get(name, "1") for name in names for _ in values[name].T)
            yield reading, LogStream(times_s[is_sample], numbers[is_sample], own)


def _quaternions(angles: Floats) -> Floats:
    """Turn roll, pitch and yaw about the fixed x, y and z axes, as in ROS, into quaternions."""
    turns = np.zeros((3, len(angles), 4))
    for axis in range(3):
        turns[axis, :, axis] = np.sin(angles[:, axis] / 2)
        turns[axis, :, 3] = np.cos(angles[:, axis] / 2)
    return rotations.multiply(turns[2], rotations.multiply(turns[1], turns[0]))
