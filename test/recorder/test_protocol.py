"""A recorder under a program file."""

import threading

import pytest

from made_fleet import PROGRAM, rig_file
from rigsync.bags.bag import Bag
from rigsync.recorder.recorder import Recorder
from rigsync.spec.errors import UsageError
from rigsync.spec.rig_file import RigFile


def test_the_recorder_warns_before_the_start_and_records_the_programs_task(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "rigsync.recorder.recorder.assess", lambda *_: ([], [])
    )  # Nothing publishes.
    recorder = Recorder(RigFile(f"{rig_file().text}program: {PROGRAM}\n"), tmp_path)

    def warnings(**shift):
        return [text for text in recorder.set_shift(**shift).warnings if "clock" not in text]

    assert warnings(operator_id="op-03") == ["operator op-03 withdrew on 2026-04-01"]
    with pytest.raises(UsageError, match="Cannot start: operator op-03 withdrew"):
        recorder.start(task_id="stack-cubes")
    assert warnings(operator_id="op-01", instruction="dance") == [
        "task 'dance' is not in the program"
    ]
    assert warnings(instruction="pick up the cube") == []
    assert recorder.status().shift.task_id == "pick-cube"

    done = threading.Event()

    def tick():
        while not done.wait(0.005):
            recorder.tick()

    threading.Thread(target=tick, daemon=True).start()
    try:
        recorder.start(task_id="stack-cubes")
        record = Bag(recorder.stop(outcome="success").bag).record
    finally:
        done.set()
    assert record.instruction == "stack the red cube on the blue cube"
    assert (record.program.id, record.program.version) == ("tabletop", 3)
    assert {n: t.checks.time_limit_s for n, t in record.program.tasks.items()} == {
        "stack-cubes": 90
    }
