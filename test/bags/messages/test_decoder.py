"""Our batch decoder against messages that rosbags serialised."""

import numpy as np
import pytest
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_typestore

from rigsync.bags.containers.container import Channel
from rigsync.bags.messages.decoder import Decoder
from rigsync.spec.errors import DataError

STORES = {"cdr": get_typestore(Stores.ROS2_JAZZY), "ros1": get_typestore(Stores.ROS1_NOETIC)}
KINDS = [
    "sensor_msgs/msg/JointState",
    "sensor_msgs/msg/CameraInfo",
    "sensor_msgs/msg/Image",
    "trajectory_msgs/msg/JointTrajectory",
    "std_msgs/msg/Float64MultiArray",
    "geometry_msgs/msg/PoseWithCovarianceStamped",
]


def random_value(store, rng, node, detail):
    if node == Nodetype.NAME:
        fields = store.fielddefs[detail][1]
        return store.types[detail](**{n: random_value(store, rng, *shape) for n, shape in fields})
    if node == Nodetype.BASE:
        if detail[0] == "string":
            return str(rng.choice(["", "ab", "ba"]))
        return np.array(rng.integers(100), detail[0]).item()
    item, count = detail
    count = count if node == Nodetype.ARRAY else rng.integers(3)
    items = [random_value(store, rng, *item) for _ in range(count)]
    return (
        items if item[0] == Nodetype.NAME or item[1][0] == "string" else np.array(items, item[1][0])
    )


def assert_same(ours, theirs, row):
    if isinstance(ours, list):
        for mine, other in zip(ours, theirs, strict=True):
            assert_same(mine, other, row)
    elif hasattr(theirs, "__msgtype__"):
        for name, value in vars(ours).items():
            assert_same(value, getattr(theirs, name), row)
    else:
        assert np.array_equal(ours if row is None or isinstance(ours, str) else ours[row], theirs)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("wire", ["little", "big", "ros1"])
def test_batches_and_single_messages_hold_what_was_sent(kind, wire):
    encoding = "ros1" if wire == "ros1" else "cdr"
    store, rng = STORES[encoding], np.random.default_rng(0)
    sent = [random_value(store, rng, Nodetype.NAME, kind) for _ in range(100)]
    if wire == "ros1":
        data = [bytes(store.serialize_ros1(message, kind)) for message in sent]
    else:
        data = [bytes(store.serialize_cdr(m, kind, little_endian=wire == "little")) for m in sent]
    text = store.generate_msgdef(kind, ros_version=1 if wire == "ros1" else 2)[0]
    decoder, seen = Decoder(Channel("/t", kind, encoding, text)), []
    for rows, batch in decoder.batches(data):
        for row, index in enumerate(rows):
            assert_same(batch, sent[index], row)
            assert_same(decoder.one(data[index]), sent[index], None)
            seen.append(index)
    assert sorted(seen) == list(range(100))


@pytest.mark.parametrize(
    "data", [b"", b"\0\1\0\0", b"\0\1\0\0" + b"\xff" * 40, b"\0\1" + bytes(20)]
)
def test_bytes_of_another_type_are_refused(data):
    with pytest.raises(DataError, match="/t is no sensor_msgs/msg/JointState"):
        list(Decoder(Channel("/t", "sensor_msgs/msg/JointState")).batches([data]))
