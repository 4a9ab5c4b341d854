"""Tell which unit a dimension is in, and bring it into another. What is not certain is refused."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

from rigsync.datasets.like.matching import is_gripper
from rigsync.spec.errors import DataError
from rigsync.spec.template import Dimension
from rigsync.spec.vocabulary import UNKNOWN

# An arm's largest value tells its unit. Up to 100, degrees look like LeRobot's percentages.
_RADIANS_BELOW, _PERCENT_UP_TO, _DEGREES_UP_TO = 7.0, 100.5, 400.0
_RADIANS_OR_METRES, _PERCENT_OR_DEGREES, _COUNTS = "rad or m", "percent or deg", "counts"
_MIXED = "several units"
_SAME = [{"rad", _RADIANS_OR_METRES}, {"m", _RADIANS_OR_METRES}]
_FACTORS = {("rad", "deg"): 180 / math.pi, ("deg", "rad"): math.pi / 180}
# A gripper is in any unit at all, so only the sizes of two can be compared.
_GRIPPER_RATIO = 4


def arm_unit(dimensions: Sequence[Dimension]) -> str:
    """Guess the unit of an arm's joints from their largest values. Grippers do not count.

    The answer is "rad or m", "percent or deg", "deg", "counts", or "several units" if only a few
    columns are large.

    Below 7 is radians or metres, and 100 to 400 is degrees. From 7 to 100 it may be degrees or
    LeRobot's percentages, and so meets only data of the same range.
    """
    sizes = [dimension.size for dimension in dimensions if not is_gripper(dimension.name)]
    if (size := max(sizes, default=0)) < _RADIANS_BELOW:
        return _RADIANS_OR_METRES
    if statistics.median(sizes) < _RADIANS_BELOW:  # A few large columns may be speeds or forces.
        return _MIXED
    if size <= _PERCENT_UP_TO:
        return _PERCENT_OR_DEGREES
    return "deg" if size <= _DEGREES_UP_TO else _COUNTS


def factor_between(own: Dimension, wanted: Dimension, arm_units: tuple[str, str]) -> float:
    """Return the factor that brings values of `own` into the unit of `wanted`.

    Only radians and degrees are converted. Grippers get 1 if their units or their rough sizes
    agree. `arm_units` are the guessed units of the two arms, and stand in for units that are not
    declared.

    Raise a `DataError` if the units cannot be converted, or are unclear.
    """
    if (own.name, own.size) == (wanted.name, wanted.size):  # It is of the template's own dataset.
        return 1.0
    if is_gripper(own.name) or is_gripper(wanted.name):
        small, large = sorted((own.size, wanted.size))
        if (own.unit == wanted.unit != UNKNOWN) or not small or large <= _GRIPPER_RATIO * small:
            return 1.0
        cause = f"{own.name} reaches {own.size:.3g}, and {wanted.name} {wanted.size:.3g}"
        raise DataError(cause, _remedy(own.name))
    own_unit, wanted_unit = _unit_of(own, arm_units[0]), _unit_of(wanted, arm_units[1])
    if own_unit == wanted_unit or {own_unit, wanted_unit} in _SAME:
        return 1.0
    angles = own_unit.removesuffix(" or m"), wanted_unit.removesuffix(" or m")
    # In an arm that is in degrees, a column that stays small may be a lift in metres.
    in_degrees = wanted if wanted_unit == "deg" else own
    is_angle = in_degrees.unit == "deg" or in_degrees.size >= _RADIANS_BELOW
    if angles in _FACTORS and is_angle and not _is_position(wanted.name):
        return _FACTORS[angles]
    cause = f"{own.name} is in {own_unit}, and {wanted.name} in {wanted_unit}"
    raise DataError(cause, _remedy(own.name))


def _unit_of(dimension: Dimension, unit_of_arm: str) -> str:
    """Return a dimension's declared unit, or else the one that its arm's values suggest."""
    if dimension.unit != UNKNOWN:
        return dimension.unit
    is_small = unit_of_arm == _MIXED and dimension.size < _RADIANS_BELOW
    return _RADIANS_OR_METRES if is_small else unit_of_arm


def _is_position(name: str) -> bool:
    """Tell whether a dimension's name ends in x, y or z, as that of a position does."""
    return name.lower().replace("_", ".").rpartition(".")[2] in ("x", "y", "z")


def _remedy(name: str) -> str:
    """Say how to give a dimension a scale and an offset."""
    return f"Say how to convert it: --set 'scale={{{name}: FACTOR}}', and likewise 'offset'."
