"""Stamps that offline alignment moves are moved alike live."""

import numpy as np
import pytest
import yaml

import rigsync
from converting import rigsync as run
from rigsync.bags.bag import Bag
from rigsync.episodes.recording import Recording
from rigsync.spec.rig_file import RigFile
from simulated import simulate


class Input:
    def registerCallback(self, callback):  # noqa: N802
        self.deliver = callback


def spoilt(kind, folder):
    """A bag whose camera is somebody else's node."""
    take, rng = (
        simulate(seconds=12, size=(64, 48), streams=["top", "arm"]),
        np.random.default_rng(3),
    )
    keys = yaml.safe_load(take.rig_file.text)
    del keys["streams"]["top"]["driver"]
    keys["streams"]["top"]["stamps"] = "header" if kind == "arrival" else "translate"
    for message in take.of("top"):
        if kind == "arrival":
            message.log_ns = message.stamp_ns = message.stamp_ns + round(rng.exponential(4e6))
        elif kind == "tai":
            message.stamp_ns += 37 * 10**9
        else:
            message.stamp_ns = 5 * 10**11 + round((message.stamp_ns - take.start_ns) * 1.0001)
    take.rig_file = RigFile(yaml.safe_dump(keys, sort_keys=False))
    take.messages.sort(key=lambda message: message.log_ns)
    return take, Recording(Bag(take.write(folder / "bag")), take.rig_file)


@pytest.mark.parametrize(("kind", "limit_ms"), [("tai", 0), ("boot", 1), ("arrival", 1)])
def test_live_steps_lie_on_the_offline_ones_and_a_replay_equals_them(tmp_path, kind, limit_ms):
    (take, recording), now, steps = spoilt(kind, tmp_path), [0], {}
    inputs = {"top": Input(), "arm": Input()}
    live = rigsync.AlignedSynchronizer(take.rig_file.rig, inputs, clock=lambda: now[0])
    live.registerCallback(lambda step: steps.update({id(step.values["top"]): step.time_ns}))
    for message in take.messages:
        now[0] = message.log_ns
        inputs[message.stream].deliver(message.data)
    frames, offline = take.of("top"), recording.alignment
    pairs = zip(offline.matches["top"].closest, offline.steps_ns.tolist(), strict=True)
    # Live needs the first seconds to learn the clock.
    off_ms = [
        abs(steps[id(frames[row].data)] - time_ns) / 1e6 for row, time_ns in list(pairs)[90:-2]
    ]
    assert len(off_ms) > 250
    assert np.percentile(off_ms, 99) <= limit_ms, np.percentile(off_ms, [50, 99, 100])
    rig = take.write_rig(tmp_path / "rig.yaml")
    replayed = run("replay", recording.bag.path, "--rig", rig, "--rate", 0, "--json")
    assert (replayed.code, replayed.json["differences"]) == (0, [])
