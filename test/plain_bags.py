"""Finished bags of any size that cost almost nothing to make. Their one message means nothing."""

import json
import random
from pathlib import Path

from rigsync.bags.metadata import RecordedTopic
from rigsync.bags.sidecar import SIDECAR_NAME, append_entry
from rigsync.bags.writer import BagWriter
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.rig_file import RigFile

START_NS = 1_780_000_000 * 10**9  # 2026-05-28
RIG = RigFile("""
schema: 1
rig: {id: north-1, robot: arm, site: north, kit_serial: K-001, protocol_version: "1.1"}
fps: 30
streams:
  top: {topic: /top, kind: camera, rate_hz: 30, mount: fixed, latency_ms: 40}
  wrist: {topic: /wrist, kind: camera, rate_hz: 30, mount: wrist}
  arm: {topic: /arm, kind: joints, rate_hz: 100, joints: [pan]}
""")
PROGRAM = Path(__file__).parents[1] / "config/program/program.yaml"


def plain_record(number, **known):
    """One that the example program has nothing against."""
    start_ns = START_NS + number * 60 * 10**9
    usual = {"episode_id": f"e{number}", "start_ns": start_ns, "stop_ns": start_ns + 20 * 10**9}
    usual |= {"operator_id": "op-01", "task_id": "pick-cube", "instruction": "pick up the cube"}
    return EpisodeRecord.of_rig(RIG.rig, **usual | {"outcome": "success"} | known)


def plain_bag(data, number, size=100, finish=True, **known):
    record = plain_record(number, **known)
    writer = BagWriter(folder := Path(data, record.folder), RIG.text, record)
    channel = RecordedTopic("/filling", "std_msgs/msg/String", "string data")
    writer.write(channel, random.Random(number).randbytes(size), 0, record.start_ns or 1, 0)
    if finish:
        writer.finish(record)
    else:
        writer.flush()
        writer.close()
    return folder


def verdict(episode_id, standing, by="person", name="reviewer-a", **more):
    return {"episode_id": episode_id, "standing": standing, "by": by, "name": name, **more}


def judge_locally(folder, *arguments, **more):
    append_entry(folder / SIDECAR_NAME, "verdict", **verdict(*arguments, **more))


def damage(store, key):
    """Flip a byte behind the store's back."""
    import fsspec

    with fsspec.open(f"{store.name}/{key}", "rb") as file:
        data = bytearray(file.read())
    data[len(data) // 2] ^= 0xFF
    with fsspec.open(f"{store.name}/{key}", "wb") as file:
        file.write(data)


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def files_back(store, episode_id, folder):
    """What `files_in` gives of a bag folder, from the store."""
    sidecar = "".join(json.dumps(entry) + "\n" for entry in store.episode(episode_id).entries)
    return files_in(store.fetch(episode_id, folder)) | {"sidecar.jsonl": sidecar.encode()}
