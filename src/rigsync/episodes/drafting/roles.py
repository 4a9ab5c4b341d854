"""Tell commands from states by their motion, and lay the action out like the state."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from rigsync.episodes.drafting.survey import GRIPPER, Guess, element_path, is_prefixed
from rigsync.timing.likeness import Likeness, Track, likeness

_SLOWEST_RELAY_S = 0.05


@dataclass(eq=False)
class MovingStream:
    """Joints, a pose or a twist, whose role may be open yet."""

    guess: Guess
    track: Track

    @property
    def family(self) -> str:
        """Return the stream's kind, or 'twist' for any stream of velocities in space.

        Only streams of one family are compared with each other.
        """
        return "twist" if self.guess.keys.get("space") == "twist" else self.guess.kind

    @property
    def width(self) -> int:
        """Return how many numbers each sample has."""
        return int(self.track.values.shape[1])

    def is_gripper(self, column: int) -> bool:
        """Tell whether a column's name, or the topic of a lone column, suggests a gripper."""
        topic = self.guess.topic if self.width == 1 else ""
        name = self.track.names[column] if self.track.names else ""
        return bool(GRIPPER.search(topic + name))

    def column(self, column: int) -> Track:
        """Return one column without its name, so that only its motion can pair it."""
        return Track(self.track.times_ns, self.track.values[:, [column]])


Cell = tuple[MovingStream, int]  # a stream, and one of its columns


@dataclass
class Pair:
    """Some columns of a state, and the command for just those. Either may be absent."""

    state: Guess | None
    command: Guess | None
    is_derived: bool = False

    @property
    def action(self) -> Guess | None:
        """Return the stream that gives the action: the command, or a state in place of one.

        It is None for a state that has no part in the action.
        """
        return self.state if self.is_derived else self.command


class Roles:
    """Making it tells the commands from the states. What is neither gets `unused`."""

    def __init__(self, signals: list[MovingStream]) -> None:
        """Guess which of a bag's streams are commands and which states follow them.

        Streams that repeat another, or that are too doubtful, are marked unused in their guesses.
        """
        self._like = functools.cache(_likeness)
        self._all = signals
        kept: list[MovingStream] = []
        for signal in sorted(signals, key=self._worth):
            if original := next(
                (earlier for earlier in kept if self._repeats(signal, earlier)), None
            ):
                signal.guess.unused = f"repeats {original.guess.topic}"
            elif signal.guess.is_tentative and not self._alike(signal, signals):
                signal.guess.unused = (
                    f"{signal.width} numbers of unknown meaning; see 'kind: vector'"
                )
            else:
                kept.append(signal)
        kept = [signal for signal in signals if signal in kept]
        self._commands = [signal for signal in kept if self._is_command(signal, kept)]
        self._states = [signal for signal in kept if signal not in self._commands]
        self._states.sort(key=lambda s: (s.family == "pose", s.width == 1 and s.is_gripper(0)))

    def pairs(self) -> list[Pair]:
        """Pair commands with states, in the order that the state and the action are to have.

        A state is split where its columns have different commands. One with no command may stand in
        for it by its next value, and commands with no state come last. A command that only repeats
        another is marked unused, and a stream that the motion cannot settle is marked undecided.
        """
        owners: dict[Cell, Cell] = {}
        extra: list[Pair] = []
        for command in sorted(self._commands, key=self._nearness):
            links = self._links(command, owners)
            new = {column: cell for column, cell in links.items() if cell not in owners}
            loose = [column for column in range(command.width) if column not in links]
            if links and not new:
                first, _ = owners[next(iter(links.values()))]
                command.guess.unused = f"repeats {first.guess.topic}"
                continue
            owners |= {cell: (command, column) for column, cell in new.items()}
            if loose:
                extra.append(Pair(None, self._loose(command, loose, owners)))
        # An arm that is steered by its tool has a command, though not for its joints.
        by_tool = any(
            command.family == "pose" or (command.family == "twist" and not _is_for_a_base(command))
            for command in self._commands
        )
        has_joints = any(state.family == "joints" and state.width > 1 for state in self._states)
        pairs = []
        for state in self._states:
            groups: dict[tuple[MovingStream | None, bool], list[int]] = {}
            for column in range(state.width):
                owner = owners[state, column][0] if (state, column) in owners else None
                is_free = not by_tool or state.is_gripper(column)
                is_free &= state.family == "joints" or not (has_joints or self._commands)
                is_free &= not _mimics_a_finger(state, column, owners)
                groups.setdefault((owner, is_free and not owner), []).append(column)
            for (owner, is_derived), columns in groups.items():
                piece = _piece(state, columns, {})
                own = [owners[state, column][1] for column in columns] if owner else []
                order = self._command(owner, own, piece.keys.get("joints")) if owner else None
                pairs.append(Pair(piece, order, is_derived))
        self._ask_about_still_twins(pairs)
        return sorted(pairs, key=lambda pair: not pair.action) + extra

    def _alike(self, signal: MovingStream, others: list[MovingStream]) -> list[Likeness]:
        """Return the comparisons in which another stream moves as this one does."""
        likenesses = (
            self._like(signal, candidate) for candidate in others if candidate is not signal
        )
        return [likeness for likeness in likenesses if likeness.is_alike]

    def _worth(self, signal: MovingStream) -> tuple[object, ...]:
        """Return a sort key for copies of one signal: the widest, named and earliest first."""
        behind = sum(match.lag_s < 0 for match in self._alike(signal, self._all))
        guess, rate = signal.guess, round(np.log2(len(signal.track.times_ns)))
        is_unnamed, is_state = bool(guess.array), guess.role == "state"
        letters = len(guess.topic), len("".join(signal.track.names or ()))
        return -signal.width, is_unnamed, behind, is_state, -rate, letters

    def _repeats(self, copy: MovingStream, original: MovingStream) -> bool:
        """Tell whether one signal only repeats another, as a relayed topic does."""
        like = self._like(copy, original)
        if copy.guess.sounds_like_command != original.guess.sounds_like_command:
            # Only the motion can say that a name lies.
            leads = (
                any(e.lag_s > _SLOWEST_RELAY_S for e in self._alike(s, self._all))
                for s in (copy, original)
            )
            if not all(leads):
                return False
        if len(like.columns) != copy.width:
            return False
        if not like.has_same_values:
            return copy.guess.role == "state" and not like.is_alike
        if _sides(copy) != _sides(original):
            return False
        values = copy.track.values[:, list(like.columns)][:2000]
        is_exact = np.isin(values, original.track.values[:20_000]).mean() > 0.9
        return not like.lag_s or bool(is_exact and abs(like.lag_s) < _SLOWEST_RELAY_S)

    def _is_command(self, signal: MovingStream, kept: list[MovingStream]) -> bool:
        """Tell whether a signal is a command: by its type, its moving first, or its name."""
        if signal.guess.role:
            return signal.guess.role == "command"
        states = [candidate for candidate in kept if candidate.guess.role != "command"]
        lags_s = [match.lag_s for match in self._alike(signal, states)]
        if any(lags_s):
            # One that follows another and leads a third is a state that was passed on.
            follows = any(match.lag_s < 0 for match in self._alike(signal, kept))
            return max(lags_s) > 0 and (not follows or signal.guess.sounds_like_command)
        return signal.guess.sounds_like_command

    def _nearness(self, command: MovingStream) -> tuple[object, ...]:
        """Return a sort key for commands: one in a state's units that moves earliest is first."""
        alike = self._alike(command, self._states)
        lag_s = max((match.lag_s for match in alike), default=0)
        return not any(match.has_same_values for match in alike), not alike, -command.width, -lag_s

    def _links(self, command: MovingStream, owners: dict[Cell, Cell]) -> dict[int, Cell]:
        """Map each column of a command to the state and column that it moves, where one is found.

        `owners` has the state columns that already have a command. A column that is left over may
        be given a gripper that has none.
        """
        links: dict[int, Cell] = {}
        ranked = sorted(
            self._states,
            key=lambda s: (_sides(s) != _sides(command), self._like(command, s).misfit),
        )
        grippers = [
            (state, column)
            for state in ranked
            for column in range(state.width)
            if state.is_gripper(column)
        ]
        for state in ranked:
            for column, state_column in self._like(command, state).columns.items():
                is_named = bool(command.track.names and state.track.names) and (
                    (command.track.names or ())[column] == (state.track.names or ())[state_column]
                )
                # Any two short motions can be scaled onto each other, so names rule some out.
                is_arm_joint = bool(grippers) and not state.is_gripper(state_column)
                is_wrong = command.is_gripper(column) and (
                    is_arm_joint or _are_opposite((command, column), (state, state_column))
                )
                if is_named or not is_wrong:
                    links.setdefault(column, (state, state_column))
        for column in range(command.width):
            if column not in links:
                free = [cell for cell in grippers if cell not in (*owners, *links.values())]
                if gripper := _gripper_for((command, column), free, has_arm=bool(links)):
                    links[column] = gripper
        return links

    def _command(
        self, signal: MovingStream, columns: list[int], state_names: list[str] | None
    ) -> Guess:
        """Return the guess that makes these columns of a signal a command, with its reason.

        If its messages name no joints, it takes `state_names`, those of the state that it moves.
        """
        space = (
            "pose" if signal.family == "pose" else signal.guess.keys.get("space", "joint_position")
        )
        lags_s = [match.lag_s for match in self._alike(signal, self._states) if match.lag_s > 0]
        if space == "joint_position" and signal.width == 1 and signal.is_gripper(0):
            space = "gripper"
        guess = _piece(signal, columns, {"space": space})
        why = "from its type and name" if signal.guess.role else "from its name"
        if lags_s:
            why = f"it moves {lags_s[0] * 1e3:.0f} ms before the state"
        guess.set("kind", "command", why)
        if signal.guess.array and state_names:
            guess.set("joints", state_names, "the messages name none, so they are paired by motion")
        return guess

    def _loose(self, signal: MovingStream, columns: list[int], owners: dict[Cell, Cell]) -> Guess:
        """Guess a command stream for columns that move no state that we can see.

        It is marked undecided if a state has just as many joints without a command, since it may be
        theirs.
        """
        guess = self._command(signal, columns, None)
        if signal.family != "joints" or len(columns) < 2:
            return guess
        for state in self._states:
            free = [n for n in range(state.width) if (state, n) not in owners]
            arm = [n for n in free if not state.is_gripper(n)]
            fitting = arm if len(arm) == len(columns) else free
            if state.family == "joints" and len(fitting) == len(columns):
                names = [state.guess.keys["joints"][n] for n in fitting]
                key = f"joints: [{', '.join(names)}]" if signal.guess.array else "follows: STATE"
                guess.keys["undecided"] = (
                    f"The motion of {signal.guess.topic} does not show which joints of "
                    f"{state.guess.topic} it commands. If they are {', '.join(names)} in that "
                    f"order, write '{key}' and take their state out of 'action'; in another order, "
                    "reorder 'joints'. If it commands something else, keep it as it is"
                )
        return guess

    def _ask_about_still_twins(self, pairs: list[Pair]) -> None:
        """Mark the second of two states as undecided if they name the same joints and are still.

        They may be two arms, or one may command the other. Only states with no command count.
        """
        lone = [p.state for p in pairs if p.state and not p.command and "joints" in p.state.keys]
        tracks = {state.guess.topic: state for state in self._states}
        for a, b in pairwise(lone):
            first, second = tracks[a.topic], tracks[b.topic]
            is_still = not (first.track.moves.any() or second.track.moves.any())
            are_namesakes = a.keys["joints"] == b.keys["joints"] and _sides(first) == _sides(second)
            if is_still and are_namesakes:
                b.keys["undecided"] = (
                    f"{a.topic} and {b.topic} name the same joints, and neither moves. For two "
                    "arms, keep 'kind: joints' on both. If one commands the other, give it "
                    "'kind: command' and 'space: joint_position', and remove 'action'"
                )


def _likeness(first: MovingStream, second: MovingStream) -> Likeness:
    """Compare two signals: which of their columns move alike, and by how much the first leads.

    Signals of different kinds match in nothing. A joint velocity is integrated first. A match in
    shape alone counts only if the topics' names or several columns back it up.
    """
    spaces = first.guess.keys.get("space"), second.guess.keys.get("space")
    if first.family != second.family or (spaces[1] and spaces[0] != spaces[1]):
        return Likeness({})
    if first.guess.topic == second.guess.topic and first.guess.role == second.guess.role:
        return _likeness_on_one_topic(first.track, second.track)
    if spaces[0] == "joint_velocity" and not spaces[1]:
        return replace(likeness(first.track.integral(), second.track), has_same_values=False)
    match = likeness(first.track, second.track)
    if spaces[0] == "joint_effort" and not spaces[1]:
        return Likeness(match.columns if first.track.names else {})
    # Any two smooth curves can be scaled onto each other for a while, so that needs more to go by.
    has_hint = first.guess.sounds_like_command != second.guess.sounds_like_command
    by_name = set(first.track.names or ()) & set(second.track.names or ())
    is_backed = has_hint or (len(match.columns) > 2 and _sides(first) == _sides(second))
    if match.is_alike and not (match.has_same_values or is_backed):
        return Likeness(match.columns if by_name else {}, misfit=match.misfit)
    return match


def _likeness_on_one_topic(first: Track, second: Track) -> Likeness:
    """Compare two groups of joints from one topic, by their names and then by their motion.

    Groups of joints on one topic are other joints, unless one has the other's names prefixed.
    """
    namesakes = {
        column: other_column
        for column, name in enumerate(first.names or ())
        for other_column, other_name in enumerate(second.names or ())
        if is_prefixed(name, other_name) or is_prefixed(other_name, name)
    }
    if len(namesakes) < first.values.shape[1]:
        return Likeness({})
    if not (first.moves.any() or second.moves.any()):
        is_same = np.array_equal(first.values[0], second.values[0, list(namesakes.values())])
        return Likeness(namesakes, 0, True, True) if is_same else Likeness({})
    names = tuple((second.names or ())[other_column] for other_column in namesakes.values())
    match = likeness(replace(first, names=names), second)
    return match if match.has_same_values else Likeness({})


def _gripper_for(command: Cell, free: list[Cell], has_arm: bool) -> Cell | None:
    """Pick among `free` the gripper that a command's column moves, in any unit, or return None.

    A gripper stops at what it holds, so a column that is named as one need not move like it. Any
    other column must, and must either stand alone or be of a command that `has_arm`, which means
    that its other columns have found their states.
    """
    signal, column = command
    fits = {
        cell: likeness(signal.column(column), cell[0].column(cell[1]))
        for cell in free
        if signal.family == "joints" and not _are_opposite(command, cell)
    }
    if not signal.is_gripper(column):
        fits = {
            cell: fit
            for cell, fit in fits.items()
            if fit.is_alike and (has_arm or signal.width == 1)
        }
    # Of two fingers that move alike, rounding keeps the first.
    return min(
        fits,
        key=lambda cell: (_sides(*command) != _sides(*cell), round(fits[cell].misfit, 2)),
        default=None,
    )


def _are_opposite(command: Cell, state: Cell) -> bool:
    """Tell whether two columns are of different arms, by 'left' and 'right' in their names.

    The topic's name decides before the joint's, since fingers have a left and a right too.
    """
    ours, theirs = _sides(command[0]) or _sides(*command), _sides(state[0]) or _sides(*state)
    return bool(ours and theirs and ours.isdisjoint(theirs))


def _mimics_a_finger(state: MovingStream, column: int, owners: dict[Cell, Cell]) -> bool:
    """Tell whether a finger only mirrors another, which then has the gripper's one action."""
    values = np.abs(state.track.values)
    fingers = [candidate for candidate in range(state.width) if state.is_gripper(candidate)]
    if column not in fingers:
        return False
    for finger in fingers:
        if finger != column and (finger < column or (state, finger) in owners):
            is_mirrored = (
                np.abs(values[:, column] - values[:, finger]).max()
                <= 0.05 * values[:, finger].max()
            )
            # At rest, two grippers look the same as two fingers of one.
            is_finger = "finger" in (state.track.names or [""] * state.width)[column].lower()
            if is_mirrored and (state.track.moves[column] or (is_finger and len(fingers) == 2)):
                return True
    return False


def _piece(signal: MovingStream, columns: list[int], keys: dict[str, Any]) -> Guess:
    """Return the guess for some of a signal's columns, with these further rig-file keys."""
    whole = signal.guess
    guess = replace(whole, keys=whole.keys | keys, why=dict(whole.why))
    if "joints" in whole.keys:
        guess.keys["joints"] = [whole.keys["joints"][column] for column in columns]
        if whole.array and signal.width == 1 and signal.is_gripper(0):
            guess.keys["joints"] = ["gripper"]
        if whole.array and columns != list(range(signal.width)):
            guess.set("field", [element_path(whole.array, n) for n in columns], "paired by motion")
        if turning := [j for j in whole.keys.get("continuous", ()) if j in guess.keys["joints"]]:
            guess.keys["continuous"] = turning
        else:
            guess.keys.pop("continuous", None)
    return guess


def _sides(signal: MovingStream, column: int | None = None) -> set[str]:
    """Return which of 'left' and 'right' stand in a stream's topic, or in the name of `column`."""
    joint = signal.track.names[column] if signal.track.names and column is not None else ""
    return set(re.findall("left|right", (signal.guess.topic + joint).lower()))


def _is_for_a_base(signal: MovingStream) -> bool:
    """Tell whether a stream's topic name suggests that it drives a mobile base."""
    return bool(re.search("cmd_vel|base|drive", signal.guess.topic))
