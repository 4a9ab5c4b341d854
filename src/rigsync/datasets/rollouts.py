"""Of a rig with a handover: who had control at each step, and what each of the two commanded."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from rigsync.bags.series import to_series
from rigsync.datasets.episode import Vector
from rigsync.episodes.recording import Recording
from rigsync.spec.errors import RejectedError
from rigsync.timing.align import Alignment, Gap, runs
from rigsync.timing.sampling import Flags, Sampler, Values


def turns(recording: Recording, steps: Alignment) -> NDArray[np.intp]:
    """Count, for each step, how often control had passed between the person and the policy.

    The person has control at even counts, and the policy at odd ones. An episode in which no policy
    ran gives all zeros.
    """
    record, name = recording.bag.record, next(iter(recording.rig.handovers), "")
    if not (record and record.rollout and name in steps.matches):
        return np.zeros(len(steps.steps_ns), np.intp)
    stamps_ns = recording.series[name].stamps_ns[steps.matches[name].closest]
    return np.searchsorted(np.array(record.rollout.switches_ns, np.int64), stamps_ns, "right")


def uncorrected(recording: Recording, steps: Alignment) -> list[Gap]:
    """Return the runs of steps to leave out so that only a person's corrections of a policy remain.

    Those are the policy's turns, and the time before its first. The list is empty unless the rig
    file sets `only_corrections` and a policy ran, so a demonstration stays whole.

    Raise a `RejectedError` if no person ever took over.
    """
    record = recording.bag.record
    if not (recording.rig.only_corrections and record and record.rollout):
        return []
    turn = turns(recording, steps)
    if (is_other := (turn == 0) | (turn % 2 == 1)).all():
        raise RejectedError("Nobody took over in it", "Convert all steps to keep it.")
    return [Gap("", first, end) for first, end in runs(is_other)]


class Offers:
    """The policy's and the person's commands, whether or not they were executed."""

    def __init__(self, recording: Recording) -> None:
        """Read the commands that a policy and a person sent, whether or not they were executed.

        Nothing is read for a rig in which no command switches between the two.
        """
        self._recording, self._handovers = recording, recording.rig.handovers
        whole = recording.rig_file.rig
        streams = {n: s for n, s in whole.streams.items() if n not in whole.executed.streams}
        self._rig = whole.model_copy(update={"streams": streams})
        samples = recording.bag.read_samples(self._rig).streams if streams else {}
        self._series = {
            name: to_series(self._rig, name, stream_samples)
            for name, stream_samples in samples.items()
        }

    def vectors(self, steps: Alignment, values: dict[str, Values]) -> dict[str, Vector]:
        """Return `rollout.policy`, `rollout.person`, `rollout.valid` and `rollout.by_person`.

        `values` has the executed commands at the steps, by stream. Where the policy or the person
        gave no command, its columns hold the executed one and are marked invalid. A rig in which no
        command switches between the two gives no features.

        `rollout.policy` and `rollout.person` are never deltas.
        """
        rig, names = self._recording.rig, [name for name in self._handovers if name in values]
        if not names:
            return {}
        by_person = turns(self._recording, steps)[:, None] % 2 == 0
        vectors = {"rollout.by_person": Vector(("by_person",), ("1",), by_person)}
        columns = tuple(column for name in names for column in rig.dimension_names(name))
        units = tuple(unit for name in names for unit in rig.streams[name].field_units)
        valid = []
        for side in "policy", "person":
            blocks = [self._at(getattr(rig.streams[n], side), steps, values[n]) for n in names]
            commands = np.hstack([rows for rows, _ in blocks]).astype(np.float32)
            vectors[f"rollout.{side}"] = Vector(columns, units, commands)
            valid.append(np.all([flags for _, flags in blocks], axis=0))
        flags = Vector(("policy", "person"), ("1", "1"), np.stack(valid, axis=1))
        return vectors | {"rollout.valid": flags}

    def _at(self, name: str | None, steps: Alignment, executed: Values) -> tuple[Values, Flags]:
        """Return the command of the stream `name` at each step, and flags for where it had one.

        The other steps take their row of `executed`.
        """
        series = self._series.get(name or "")
        if not (name and series and len(series.stamps_ns)):
            return executed, np.zeros(len(executed), bool)
        match = Sampler.of(self._rig, name).match(series.stamps_ns, steps.steps_ns)
        return np.where(match.valid[:, None], series.values[match.closest], executed), match.valid
