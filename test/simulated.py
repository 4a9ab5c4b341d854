"""Bags of the simulated rig, written offline: no ROS and no waiting.

    from simulated import simulate

    take = simulate(seconds=2, seed=1, size=(160, 120))
    # Plant faults: `take.messages` is a plain list of mutable `Message`s.
    take.messages = [m for m in take.messages if not (m.stream == "top" and 1 < take.at_s(m) < 1.2)]
    take.of("arm")[100].data.position[0] = float("nan")
    take.of("ft")[7].stamp_ns = 0
    bag = take.write(tmp_path / "bag")      # a rosbag2 folder with MCAP storage
    rig = take.write_rig(tmp_path / "rig.yaml")

The bag is foreign: it holds neither rig file nor record. `take.rig_file` is the matching rig,
`take.world` the truth, and `rigsync.devices.sim.score.picture_to_state_ms` scores a dataset.
`rig_text` alone gives a light rig file for live tests.
"""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from rigsync.bags.metadata import RecordedTopic
from rigsync.bags.writer import BagWriter
from rigsync.devices.device import CameraFrame
from rigsync.devices.registry import make_devices
from rigsync.devices.sim import RIG_PATH
from rigsync.devices.sim.base import world_of
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import Kind

START_NS = 1_800_000_000_000_000_000
LONGEST_PAUSE_NS = 1_000_000_000
TYPES = get_typestore(Stores.ROS2_JAZZY)


@dataclass
class Message:
    """`data` is a rosbags message, and `log_ns` the time when the recorder got it."""

    stream: str
    topic: str
    log_ns: int
    data: Any

    @property
    def stamp_ns(self):
        return self.data.header.stamp.sec * 10**9 + self.data.header.stamp.nanosec

    @stamp_ns.setter
    def stamp_ns(self, value):
        self.data.header.stamp = _new("builtin_interfaces/Time", *divmod(int(value), 10**9))


@dataclass
class Take:
    """The events of [start_ns, stop_ns), and the command that was in force at the start."""

    rig_file: RigFile
    start_ns: int
    stop_ns: int
    messages: list[Message]

    @property
    def world(self):
        return world_of(self.rig_file)

    def of(self, stream):
        return [message for message in self.messages if message.stream == stream]

    def at_s(self, message):
        return (message.stamp_ns - self.start_ns) / 1e9

    def write(self, folder, storage=StoragePlugin.MCAP):
        connections = {}
        with Writer(folder, version=8, storage_plugin=storage) as writer:
            for message in sorted(self.messages, key=lambda message: message.log_ns):
                key = message.topic, message.data.__msgtype__
                if key not in connections:
                    connections[key] = writer.add_connection(*key, typestore=TYPES)
                data = TYPES.serialize_cdr(message.data, key[1])
                writer.write(connections[key], message.log_ns, data)
        return Path(folder)

    def record(self, data, **known):
        """As the recorder would write it under `data`, with 0.2 s of pre- and post-roll."""
        span = {"start_ns": self.start_ns + 2 * 10**8, "stop_ns": self.stop_ns - 2 * 10**8}
        usual = {"episode_id": f"e{self.start_ns}", "instruction": "reach", "outcome": "success"}
        record = EpisodeRecord.of_rig(self.rig_file.rig, **usual | span | known)
        writer = BagWriter(Path(data, record.folder), self.rig_file.text, record)
        for message in sorted(self.messages, key=lambda message: message.log_ns):
            kind = message.data.__msgtype__
            data_bytes = bytes(TYPES.serialize_cdr(message.data, kind))
            writer.write(_channel(message.topic, kind), data_bytes, 0, message.log_ns, 0)
        writer.finish(record)
        return Path(data, record.folder)

    def write_rig(self, path):
        Path(path).write_text(self.rig_file.text)
        return Path(path)


def rig_text(seed=0, size=(160, 120), streams=None, encoding="jpeg"):
    """The simulated rig file with other images, and only the `streams` named if any are."""
    rig = yaml.safe_load(RIG_PATH.read_text())
    rig["streams"] = {name: rig["streams"][name] for name in streams or rig["streams"]}
    if rig["lead"] not in rig["streams"]:
        del rig["lead"]
    for stream in rig["streams"].values():
        stream["driver"]["seed"] = seed
        if stream["kind"] == "camera":
            stream["driver"] |= {"width": size[0], "height": size[1], "encoding": encoding}
            if encoding != "jpeg":
                stream["topic"] = stream["topic"].removesuffix("/compressed")
    return yaml.safe_dump(rig, sort_keys=False)


def simulate(
    seconds=2.0, seed=0, size=(160, 120), start_ns=START_NS, text=None, only=None, **changes
):
    """`changes` go to `rig_text`. Or pass the `text` of a whole rig file. `only` is a stream."""
    rig_file = RigFile(text or rig_text(seed, size, **changes))
    stop_ns = start_ns + round(seconds * 1e9)
    messages = []
    for name, device in make_devices(rig_file).items():
        if only not in (None, name):
            continue
        stream = rig_file.rig.streams[name]
        samples = list(device.between(start_ns, stop_ns))
        if stream.on_change:
            samples[:0] = list(device.between(start_ns - LONGEST_PAUSE_NS, start_ns))[-1:]
        log_ns = 0
        for due_ns, sample in samples:
            log_ns = max(due_ns, log_ns + 1)
            messages.append(Message(name, stream.topic, log_ns, _message(stream, sample)))
    return Take(rig_file, start_ns, stop_ns, sorted(messages, key=lambda message: message.log_ns))


@functools.cache
def _channel(topic, kind):
    return RecordedTopic(topic, kind, TYPES.generate_msgdef(kind, ros_version=2)[0])


def _new(name, *fields):
    return TYPES.types[name.replace("/", "/msg/")](*fields)


def _message(stream, sample):
    stamp = _new("builtin_interfaces/Time", *divmod(sample.stamp_ns, 10**9))
    header = _new("std_msgs/Header", stamp, sample.stream)
    if isinstance(sample, CameraFrame):
        data = np.frombuffer(sample.data, np.uint8).copy()
        if sample.encoding == "jpeg":
            return _new("sensor_msgs/CompressedImage", header, "jpeg", data)
        layout = sample.height, sample.width, sample.encoding, 0, len(data) // sample.height
        return _new("sensor_msgs/Image", header, *layout, data)
    if stream.kind is Kind.WRENCH:
        halves = (_new("geometry_msgs/Vector3", *sample.values[i : i + 3]) for i in (0, 3))
        return _new("geometry_msgs/WrenchStamped", header, _new("geometry_msgs/Wrench", *halves))
    values = np.array(sample.values), np.empty(0), np.empty(0)
    return _new("sensor_msgs/JointState", header, list(stream.joints), *values)
