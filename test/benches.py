"""A `ConsoleController` on a clock that the test moves, with a scripted recorder."""

import time
from concurrent.futures import Executor, Future

from rigsync.bags.sidecar import SIDECAR_NAME, append_entry
from rigsync.bags.writer import mark_discarded
from rigsync.console.controller import ConsoleController
from rigsync.console.view import Input
from rigsync.console.vitals import CLEAN_SURVEYS
from rigsync.quality.trail import Verdict
from rigsync.recorder.control import Status
from rigsync.recorder.logbook import changed_shift
from rigsync.spec.diagnostics import Diagnostic
from rigsync.spec.record import EpisodeRecord, Shift
from rigsync.spec.rig_file import RigFile

RIG = """\
schema: 1
rig: {id: bench, robot: arm}
fps: 30
streams:
  top: {topic: /top, kind: camera, rate_hz: 30}
  ft: {topic: /ft, kind: wrench, rate_hz: 500, required: false}
  leader: {topic: /leader, kind: command, space: joint_position, joints: [a], driver: sim_leader}
"""
FOLLOWER = """\
  follower:
    {topic: /f, kind: joints, rate_hz: 50, joints: [a],
     driver: {type: feetech, port: /none, drive: true, follows: leader}}
"""
STEP_S = 0.1


class AtOnce(Executor):
    def submit(self, function, *arguments, **keywords):
        future = Future()
        try:
            future.set_result(function(*arguments, **keywords))
        except Exception as error:
            future.set_exception(error)
        return future


class Desk:
    """`dead` names the streams, or the recorder, that are no longer heard."""

    def __init__(self, data, more="", program=None):
        self.data, self.rig, self.program = data, RigFile(RIG + more).rig, program
        self.now_s, self.calls, self.dead, self.reports = 0.0, [], set(), []
        self.heard, self.silent_s = dict.fromkeys(self.rig.streams, 0), {}
        self.now = Status(state="idle", shift=Shift(instruction="Pick"))
        self.restart()

    def restart(self):
        lanes = AtOnce(), AtOnce()
        self.bench = ConsoleController(
            self.rig, self.program, self.data, (self, self), lanes, self.clock
        )
        self.bench.follow(self.now)
        for _ in range(CLEAN_SURVEYS):
            self.bench.vitals.hear_survey([])
        self.wait(STEP_S)

    def clock(self):
        return self.now_s

    @property
    def view(self):
        return self.bench.view()

    def wait(self, seconds):
        for _ in range(round(seconds / STEP_S)):
            self.now_s += STEP_S
            values = {}
            for name, stream in self.rig.streams.items():
                is_dead = name in self.dead
                self.silent_s[name] = self.silent_s.get(name, 0) + STEP_S if is_dead else 0
                self.heard[name] += 0 if is_dead else round((stream.rate_hz or 0) * STEP_S)
                values[f"{name}.heard"] = str(self.heard[name])
                values[f"{name}.silent_s"] = str(self.silent_s[name])
            own = Diagnostic("leader", 0, "", {"stamp_source": "device"})
            for status in Diagnostic("recorder", 0, "", values), own, *self.reports:
                if status.name not in self.dead:
                    self.bench.vitals.hear(status, self.now_s)
            self.bench.tick()

    def press(self, *keys, then_s=1.0):
        for key in keys:
            self.bench.take(Input(key=key))
            self.wait(then_s)

    def judge(self, standing="passed", status=None, **more):
        status = status or self.now
        episode_id = status.episode.episode_id
        verdict = Verdict(episode_id=episode_id, standing=standing, by="rule", name="test", **more)
        append_entry(status.bag / SIDECAR_NAME, "verdict", **verdict.content)
        self.wait(STEP_S)

    def record(self, key="s", standing="passed"):
        self.press("space", key)
        self.judge(standing)

    def change(self, **changes):
        self.now = self.now.model_copy(update=changes)
        self.bench.follow(self.now)

    def set_shift(self, **shift):
        self.change(shift=changed_shift(self.now.shift, shift))

    def start(self):
        self.calls.append("start")
        take, shift = self.calls.count("start"), self.now.shift.model_dump()
        record = EpisodeRecord(episode_id=f"e{take}", take=take, start_ns=time.time_ns(), **shift)
        (self.data / record.episode_id).mkdir()
        self.change(state="recording", episode=record, bag=self.data / record.episode_id, alarms=())

    def stop(self, **ending):
        self.calls.append(" ".join(ending.values()))
        self._close(**ending)

    def discard(self):
        self.calls.append("discard")
        if self.now.state == "idle":
            mark_discarded(self.now.bag)
        self._close(discarded=True)

    def arm(self):
        self.calls.append("arm")

    def disarm(self):
        self.calls.append("disarm")

    def _close(self, **changes):
        append_entry(self.now.bag / SIDECAR_NAME, "record", changes={"checksums": {}})
        self.change(state="idle", episode=self.now.episode.changed(**changes))
