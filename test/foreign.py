"""Other people's bags: the simulated take, told with other message types."""

import copy
import functools

import numpy as np
from rosbags.typesys import get_types_from_msg

from rigsync.bags.bag import Bag
from rigsync.datasets.build import build_episodes
from rigsync.episodes.demonstrations import planned_demonstrations
from rigsync.spec.options import Options
from rigsync.spec.rig_file import RigFile
from simulated import START_NS, TYPES, Message, Take, simulate

POINT = "trajectory_msgs/JointTrajectoryPoint"
for name, text in {
    "foxglove_msgs/msg/CompressedVideo": "builtin_interfaces/Time timestamp\nstring frame_id\n"
    "uint8[] data\nstring format",
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket": "std_msgs/Header header\nint32 width\n"
    "int32 height\nstring encoding\nuint64 pts\nuint8 flags\nbool is_bigendian\nuint8[] data",
    "control_msgs/msg/JointTrajectoryControllerState": "std_msgs/Header header\n"
    f"string[] joint_names\n{POINT} reference\n{POINT} feedback\n{POINT} desired",
    "lab/msg/Finger": "bool touching\nfloat32[] targets",
    "lab/msg/Order": "std_msgs/Header header\nlab/Finger[] fingers",
}.items():
    TYPES.register(get_types_from_msg(text, name))


def new(name, *fields):
    return TYPES.types[name.replace("/", "/msg/")](*fields)


@functools.cache
def _clean():
    return simulate(seconds=1.2, size=(64, 48))


def clean():
    """A fresh copy of one short take."""
    take = copy.copy(_clean())
    take.messages = [copy.copy(message) for message in take.messages]
    for message in take.messages:
        message.data = copy.copy(message.data)
        message.data.header = copy.copy(message.data.header)
    return take


def retell(take, stream, tell, topic=None):
    """Replace each message of a stream by `tell(data)`. One with no stamp arrives at once."""
    for message in take.of(stream):
        stamp_ns, message.data = message.stamp_ns, tell(message.data)
        message.topic = topic or message.topic
        if not (hasattr(message.data, "header") and message.stamp_ns):
            message.log_ns = stamp_ns
    return take


def add(take, topic, at_s, data):
    take.messages.append(Message(topic, topic, take.start_ns + round(at_s * 1e9), data))


def point(positions, after_s=0.0):
    none = np.empty(0)
    after = new("builtin_interfaces/Duration", *divmod(round(after_s * 1e9), 10**9))
    return new(POINT, np.array(positions, float), none, none, none, after)


def episodes(bag, *changes, text=None):
    """What the writers would be given, with `--set` changes to the simulated rig file."""
    reading = Options(changes=changes, task="task").with_rig(
        RigFile(text or _clean().rig_file.text)
    )
    (take,) = planned_demonstrations(Bag(bag), reading)
    return build_episodes(take, take.recording(), {})


def rgb(episode, camera="top"):
    images = episode.cameras[camera].pictures()
    return np.array([image.frame.to_ndarray(format="rgb24") for image in images])


def assert_same(episode, other, atol=0.0):
    for key in "observation.state", "observation.wrench", "action":
        np.testing.assert_allclose(episode.vectors[key].values, other.vectors[key].values, 0, atol)
    assert episode.vectors["sync.valid"].values.all()
    assert np.array_equal(rgb(episode), rgb(other))


def header(at_s, frame=""):
    """Stamped that long after a `MadeBag` begins."""
    stamp = divmod(MadeBag.START_NS + round(at_s * 1e9), 10**9)
    return new("std_msgs/Header", new("builtin_interfaces/Time", *stamp), frame)


class MadeBag(Take):
    """A bag of any messages."""

    START_NS = START_NS

    def __init__(self):
        super().__init__(None, START_NS, START_NS, [])

    def add(self, topic, at_s, data):
        add(self, topic, at_s, data)

    def every(self, topic, rate_hz, tell, seconds=3.0, delay_s=0.001):
        """`tell(at_s)` gives each message, or None for none."""
        for at_s in np.arange(0, seconds, 1 / rate_hz).tolist():
            if (data := tell(at_s)) is not None:
                self.add(topic, at_s + delay_s, data)
        return self
