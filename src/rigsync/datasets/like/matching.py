"""Pair an episode's cameras and joints with those of a template, by their names alone."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence

from rigsync.episodes.drafting.survey import GRIPPER
from rigsync.spec.errors import DataError

# Words that say how a name was stored, and not which joint or camera it is.
_FILLERS = {"pos", "position", "joint", "motor", "main", "cam", "camera", "image", "images", "rgb"}
_ON_THE_ROBOT = {"wrist", "hand", "gripper"}
_NUMBERED_JOINT = re.compile(r"(joint|motor|axis|(?<![a-z])[jqa])_?\d+(\.pos)?$", re.IGNORECASE)


def is_gripper(name: str) -> bool:
    """Tell whether a name holds "grip", "finger" or "jaw", in any letter case."""
    return bool(GRIPPER.search(name))


def match_cameras(wanted: Sequence[str], own: Sequence[str]) -> list[int]:
    """Return the index in `own` of each wanted camera. Raise a `DataError` if one is uncertain.

    Cameras of other names are paired only if each is the only one of its side, mount and kind, as
    far as the names tell.
    """

    def role(name: str) -> object:
        words = set(_words(name))
        return bool(words & _ON_THE_ROBOT), _sides(name), "depth" in words

    return _match("camera", wanted, own, (str, _telling_words, role))


def match_joints(wanted: Sequence[str], own: Sequence[str], what: str = "joint") -> list[int]:
    """Return the index in `own` of each wanted dimension, by their names.

    Order alone is never trusted, since ROS drivers list joints in any order. Numbered joints are
    paired by their rank, so that `joint1` to `joint6` meet `motor_0` to `motor_5`. Raise a
    `DataError`, which calls them `what`, if one has no certain partner.
    """
    ranks = _ranks(wanted), _ranks(own)
    if len(ranks[0]) == len(ranks[1]) > 0:
        # They come first, because equal numbers mislead where one side counts from 0.
        by_rank = dict(zip(ranks[1], ranks[0], strict=True))
        own = [by_rank[n] if n in by_rank and _may_pair(n, by_rank[n]) else n for n in own]

    def without_stream(name: str) -> object:
        # One side may name the arm in the joint, as `left_waist`, and the other in its stream.
        joint = name.removesuffix(".pos").rpartition(".")[2]
        sides = _sides(name)
        return sides, _telling_words(joint, sides if len(sides) == 1 else ())

    def gripper(name: str) -> object:
        return (_sides(name), "gripper") if is_gripper(name) else name

    return _match(what, wanted, own, (str, without_stream, gripper))


def _ranks(names: Sequence[str]) -> list[str]:
    """Return the names of numbered joints, such as `joint_2`, in the order of their numbers.

    Grippers are left out. The list is empty unless the rest differ only in their numbers.
    """
    numbered = [name for name in names if _NUMBERED_JOINT.search(name) and not is_gripper(name)]
    if len({re.sub(r"\d+", "", name) for name in numbered}) > 1:
        return []
    return sorted(numbered, key=lambda name: list(map(int, re.findall(r"\d+", name))))


def _may_pair(first: str, second: str) -> bool:
    """Tell whether two names are not of opposite sides."""
    return len(_sides(first) | _sides(second)) < 2


def _sides(name: str) -> frozenset[str]:
    """Return whichever of `left` and `right` a name holds."""
    return frozenset(_words(name)) & {"left", "right"}


def _telling_words(name: str, ignored: Collection[str] = ()) -> object:
    """Return a key for matching a name: its words, without fillers and those `ignored`.

    If only numbers are left, which may count from 0 or from 1, the key is the whole name.
    """
    words = tuple(word for word in _words(name) if word not in ignored)
    return name if all(word.isdigit() for word in words) else words


def _match(
    what: str, wanted: Sequence[str], own: Sequence[str], keys: Sequence[Callable[[str], object]]
) -> list[int]:
    """Return the index in `own` of each wanted name, pairing them by each of `keys` in turn.

    A key pairs two names if it fits exactly one unpaired name on each side. Raise a `DataError`,
    which calls them `what`, if a wanted name finds no certain partner.
    """
    pairs: dict[int, int] = {}
    for key_of in keys:
        open_wanted = {n: key_of(name) for n, name in enumerate(wanted) if n not in pairs}
        open_own = {n: key_of(name) for n, name in enumerate(own) if n not in pairs.values()}
        for number, key in open_wanted.items():
            fitting = [n for n, own_key in open_own.items() if own_key == key]
            if len(fitting) == 1 and list(open_wanted.values()).count(key) == 1:
                pairs[number] = fitting[0]
    if missing := [name for number, name in enumerate(wanted) if number not in pairs]:
        cause = f"It has no {what} that is certainly {', '.join(missing)}"
        if not (spare := [name for n, name in enumerate(own) if n not in pairs.values()]):
            raise DataError(cause, "Name a dataset of the same robot with --like.")
        line = "--set 'rename={OWN: WANTED, ...}'"
        raise DataError(cause, f"Pair its own ({', '.join(spare)}) with them: {line}.")
    return [pairs[number] for number in range(len(wanted))]


def _words(name: str) -> tuple[str, ...]:
    """Split a name in snake case or camel case into lower-case words and numbers.

    Fillers such as "joint" and "camera" are dropped, and so is the `k` of Unitree's `kLeftElbow`.
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"\bk(?=[A-Z])", "", name))
    return tuple(word for word in re.findall(r"[a-z]+|\d+", spaced.lower()) if word not in _FILLERS)
