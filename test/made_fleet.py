"""A store of made-up episodes without bags, under the example program."""

import datetime
import functools
import itertools
from pathlib import Path

import yaml

from rigsync.bags.sidecar import new_entry
from rigsync.fleet.reports.report import report
from rigsync.fleet.store.catalog import Catalog
from rigsync.fleet.store.programs import keep_program
from rigsync.fleet.store.store import Store, StoredFile
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.rig_file import RigFile

PROGRAM = Path(__file__).parents[1] / "config/program/program.yaml"
FIRST_DAY = datetime.datetime(2026, 5, 1, 9, tzinfo=datetime.timezone.utc)
SEATS = {"north-1": "K-001", "north-2": "K-002", "south-1": "K-003"}
RIG = """\
schema: 1
rig: {id: %s, robot: arm, site: %s, kit_serial: %s, protocol_version: "1.1"}
fps: 30
streams:
  top: {topic: /top, kind: camera, mount: fixed, rate_hz: 30, latency_ms: 42}
  wrist: {topic: /wrist, kind: camera, mount: wrist, rate_hz: 30, latency_ms: 27}
  arm: {topic: /joint_states, kind: joints, rate_hz: 200, joints: [a], latency_ms: 4}
"""


@functools.cache
def rig_file(rig="north-1"):
    return RigFile(RIG % (rig, rig.partition("-")[0], SEATS.get(rig, "unknown")))


def record(rig="north-1", day=0, length_s=36, **known):
    """One that the example program has nothing against, unless `known` says otherwise."""
    start_ns = round((FIRST_DAY + datetime.timedelta(day)).timestamp()) * 10**9
    usual = {"episode_id": "e", "operator_id": "op-01", "outcome": "success"}
    usual |= {"checksums": {"bag.mcap": "0" * 64}}
    usual |= {"task_id": "pick-cube", "instruction": "pick up the cube"}
    usual |= {"start_ns": start_ns, "stop_ns": start_ns + round(length_s * 1e9)}
    return EpisodeRecord.of_rig(rig_file(rig).rig, **usual | known)


class Fleet:
    def __init__(self, folder):
        self.folder, self.store = folder, Store(folder / "store").create()
        self._numbers = itertools.count()

    def program(self, **changes):
        path = self.folder / "program.yaml"
        path.write_text(yaml.safe_dump(yaml.safe_load(PROGRAM.read_text()) | changes))
        keep_program(self.store, path)

    def add(self, rig="north-1", standing="passed", check=None, entries=(), **known):
        """An episode of 100 MB that the rules gave `standing`, for failing `check`."""
        name = f"e{next(self._numbers)}"
        fault = {"check": check, "severity": "reject", "message": "", "remedy": ""}
        verdict = {"episode_id": name, "by": "rule", "name": "rules", "standing": standing}
        verdicts = [new_entry("verdict", findings=[fault] if check else [], **verdict)]
        self.store.publish(
            name,
            record=record(rig, episode_id=name, **known).model_dump(mode="json"),
            rig=rig_file(rig).text,
            files={"bag.mcap": StoredFile(sha256="0" * 64, bytes=10**8)},
            entries=[*verdicts * bool(standing), *entries],
        )
        return name

    def judge(self, name, reviewer, standing, kind="verdict", why=""):
        verdict = {"by": "person", "name": reviewer, "standing": standing, "why": why}
        self.store.append(name, kind, episode_id=name, **verdict)

    def report(self, *where, day=0):
        today = FIRST_DAY.date() + datetime.timedelta(day)
        return report(Catalog(self.store).refresh(), where, today)


def latency(top_ms):
    streams = {"top": [top_ms - 4, 1.0, "arm"]}
    return new_entry("latency", session="s", limit_ms=10.0, streams=streams)


def movement(shift_px):
    return new_entry("movement", streams={"top": {"shift_px": shift_px, "moved": shift_px > 2}})
