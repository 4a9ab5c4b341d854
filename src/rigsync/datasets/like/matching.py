"""Pair an episode's cameras and joints with those of a template, by their names alone."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from rigsync.spec.errors import DataError

# Words that say how a name was stored, and not which joint or camera it is.
_FILLERS = {"pos", "position", "joint", "motor", "main", "cam", "camera", "image", "images", "rgb"}
_ON_THE_ROBOT = {"wrist", "hand", "gripper"}
_GRIPPER = re.compile("grip|finger|jaw", re.IGNORECASE)


def is_gripper(name: str) -> bool:
    return bool(_GRIPPER.search(name))


def match_cameras(wanted: Sequence[str], own: Sequence[str]) -> list[int]:
    """Return the index in `own` of each wanted camera.

    Cameras of other names are paired only if each is the only one of its side and mount.
    """

    def role(name: str) -> object:
        words = set(_words(name))
        return bool(words & _ON_THE_ROBOT), frozenset(words & {"left", "right"}), "depth" in words

    return _match("camera", wanted, own, (str, _words, role))


def match_joints(wanted: Sequence[str], own: Sequence[str]) -> list[int]:
    """Return the index in `own` of each wanted dimension.

    Order alone is never trusted, since ROS drivers list joints in any order. Numbered joints are
    paired by their rank, so that `joint1` to `joint6` meet `motor_0` to `motor_5`.
    """

    def without_stream(name: str) -> object:
        words = _words(name.removesuffix(".pos").rpartition(".")[2])
        # A bare number may count from 0 on one side, and from 1 on the other.
        return name if all(word.isdigit() for word in words) else words

    def rank(name: str) -> object:
        if is_gripper(name):
            return "gripper"
        names = wanted if name in wanted else own
        numbered = [each for each in names if re.search(r"\d", each) and not is_gripper(each)]
        stems = {re.sub(r"\d+", "", each) for each in numbered}
        if name not in numbered or len(stems) > 1:
            return name
        numbered.sort(key=lambda each: [int(digits) for digits in re.findall(r"\d+", each)])
        return numbered.index(name), len(numbered)

    return _match("joint", wanted, own, (str, without_stream, rank))


def _match(
    what: str, wanted: Sequence[str], own: Sequence[str], keys: Sequence[Callable[[str], object]]
) -> list[int]:
    """Pair names by each key in turn, wherever it fits exactly one unpaired name on each side."""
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
        line = f"--set 'rename={{{spare[0]}: {missing[0]}}}'"
        raise DataError(cause, f"Pair its own ({', '.join(spare)}) with them, as in {line}.")
    return [pairs[number] for number in range(len(wanted))]


def _words(name: str) -> tuple[str, ...]:
    return tuple(word for word in re.findall(r"[a-z]+|\d+", name.lower()) if word not in _FILLERS)
