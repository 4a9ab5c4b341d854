"""Which state a command moves, and what the command was before its first message."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rigsync.bags.series import Series
from rigsync.spec.rig import Rig
from rigsync.spec.vocabulary import Kind
from rigsync.timing.likeness import Track, likeness
from rigsync.timing.sampling import Times, Values

# By command stream and column: the state's stream and column.
Followers = dict[tuple[str, int], tuple[str, int]]

_LATE_NS = 250_000_000  # The topics of one bag begin within this of each other.


def followers(rig: Rig, series: Mapping[str, Series]) -> Followers:
    """Map the (stream, column) of each command to that of the state which it moves.

    The rig file's `follows` decides first, then equal names, and among several of one name the
    closest motion. A dimension that stays ambiguous, or whose stream is not in `series`, is left
    out.
    """
    pairs: Followers = {}
    for name in filter(series.__contains__, rig.of_kind(Kind.COMMAND)):
        options = [rig.states_for(name, n) for n in range(len(rig.streams[name].fields))]
        rivals = {
            state
            for candidates in options
            if len(candidates) > 1
            for state, _ in candidates
            if state in series
        }
        ranked = sorted(
            (likeness(_track(series[name]), _track(series[s])).misfit, s) for s in rivals
        )
        is_clear = len(ranked) == 1 or (ranked and 2 * ranked[0][0] < min(ranked[1][0], 2.2))
        for column, states in enumerate(options):
            if len(states) > 1:
                states = [state for state in states if is_clear and state[0] == ranked[0][1]]
            if states and states[0][0] in series:
                pairs[name, column] = states[0]
    return pairs


def with_early_commands(rig: Rig, series: dict[str, Series]) -> dict[str, Series]:
    """Return the series, with each command that starts late filled in before its first message.

    This is for bags that rigsync did not record. Until then, a position that is sent on change is
    where its joints stand, even if it never has a message, and a velocity from a dead-man switch is
    zero. A series that is filled in gets a note. Any other command stays as it is.
    """
    steady = [
        stream_series
        for stream_series in series.values()
        if stream_series.stream.required and not stream_series.stream.space
    ]
    if not steady:
        return series
    start_ns = max(int(stream_series.stamps_ns[0]) for stream_series in steady)
    end_ns, completed = (
        min(int(stream_series.stamps_ns[-1]) for stream_series in steady),
        dict(series),
    )
    for name, stream in rig.of_kind(Kind.COMMAND).items():
        own = series.get(name)
        if own and own.stamps_ns[0] < start_ns + _LATE_NS:
            continue
        if own and (at_rest := own.at_rest) is not None:
            if (at_rest & (np.diff(own.stamps_ns, append=end_ns) > _LATE_NS)).any():
                early = np.array([start_ns - _LATE_NS]), np.zeros_like(own.values[:1])
                completed[name] = _preceded(name, own, *early, "zero")
        elif stream.on_change and (state := _whole_state(rig, name, series)):
            own = own or Series(stream, state.stamps_ns[:0], state.values[:0])
            rows = state.stamps_ns < (own.stamps_ns[0] if len(own.stamps_ns) else np.inf)
            if (values := _in_units_of(own, state)) is not None:
                completed[name] = _preceded(
                    name, own, state.stamps_ns[rows], values[rows], "the state"
                )
    return completed


def _whole_state(rig: Rig, name: str, series: Mapping[str, Series]) -> Series | None:
    """Return the state that the command `name` moves, with its columns in the command's order.

    Return None unless exactly one stream in `series` measures them, and has them all.
    """
    options = [rig.states_for(name, n) for n in range(len(rig.streams[name].fields))]
    streams = {state for candidates in options for state, _ in candidates}
    if len(streams) != 1 or not all(options) or (state := series.get(streams.pop())) is None:
        return None
    return replace(state, values=state.values[:, [candidates[0][1] for candidates in options]])


def _in_units_of(command: Series, state: Series) -> Values | None:
    """Return the state's values in the command's units, or None if the scale is unknown.

    A gripper may be commanded from 0 to 1 and report metres. Where it came to rest gives the scale.
    """
    if not len(command.stamps_ns):
        return state.values
    settled_ns = np.append(command.stamps_ns[1:], state.stamps_ns[-1])
    reached, values = _track(state).at(settled_ns), state.values.copy()
    for column, commanded in enumerate(command.values.T):
        span = np.ptp(values[:, column])
        if np.median(np.abs(commanded - reached[:, column])) > span / 2 + 0.01:
            if np.ptp(commanded) == 0 or np.ptp(reached[:, column]) < span / 2 + 1e-9:
                return None
            line = np.polyfit(reached[:, column], commanded, 1)
            values[:, column] = np.polyval(line, values[:, column]).clip(
                commanded.min(), commanded.max()
            )
    return values


def _preceded(name: str, own: Series, stamps_ns: Times, values: Values, what: str) -> Series:
    """Return a series with these samples put before its own, and a note that they are `what`."""
    until = "until its first message" if len(own.stamps_ns) else "as it has no message"
    return replace(
        own,
        stamps_ns=np.concatenate([stamps_ns, own.stamps_ns]),
        values=np.vstack([values, own.values]),
        notes=(*own.notes, f"{name}: {until}, the command is {what}"),
    )


def _track(series: Series) -> Track:
    """Return a stream's values and names, with its latency taken off its stamps."""
    return Track(series.stamps_ns - series.stream.latency_ns, series.values, series.stream.fields)
