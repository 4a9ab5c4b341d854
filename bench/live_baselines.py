"""What people write without rigsync: python bench/live_baselines.py JOB jpeg|rgb8 OUT"""

import contextlib
import functools
import sys
import time
from pathlib import Path

import rclpy
from live_load import message_type, streams, until_input_closes
from mcap.writer import CompressionType, Writer
from rclpy.executors import SingleThreadedExecutor
from rclpy.serialization import serialize_message

from rigsync.nodes.fast_dds import roomy_transport
from rigsync.nodes.raw import RawSubscription


def spin(node):
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    done = until_input_closes()
    while not done.is_set():
        executor.spin_once(timeout_sec=0.1)


def record(node, topics, out):
    """Deserialise, serialise, write. It neither compresses nor fsyncs."""

    def write(channel, message):
        now_ns = time.time_ns()
        writer.add_message(channel, now_ns, serialize_message(message), now_ns)

    with out.open("wb") as file:
        writer = Writer(file, compression=CompressionType.NONE)
        writer.start()
        for topic, kind in topics.items():
            channel = writer.register_channel(topic, "cdr", 0)
            node.create_subscription(kind, topic, functools.partial(write, channel), 10)
        spin(node)
        writer.finish()


def take(node, topics, out):
    """Takes each message as rigsync does, and keeps only its stamp: what the transport carries."""
    # As deep as the recorder's queues are at the highest rate.
    inputs = [RawSubscription(node, topic, 180 if "image" in topic else None) for topic in topics]
    done = until_input_closes()
    with out.open("wb") as file:
        writer = Writer(file, compression=CompressionType.NONE)
        writer.start()
        channels = [writer.register_channel(topic, "cdr", 0) for topic in topics]
        while not done.wait(0.04):
            for channel, each in zip(channels, inputs, strict=True):
                for message in each.drain():
                    writer.add_message(channel, 1, message.data[:12], 1)
        writer.finish()


def sync(node, topics, out):
    """Writes down when each set came. It interpolates nothing and publishes nothing."""
    from message_filters import ApproximateTimeSynchronizer, Subscriber

    inputs = [Subscriber(node, kind, topic) for topic, kind in topics.items()]
    times_ns = []
    synchronizer = ApproximateTimeSynchronizer(inputs, queue_size=10, slop=0.02)
    synchronizer.registerCallback(lambda *_: times_ns.append(time.time_ns()))
    spin(node)
    out.write_text(" ".join(map(str, times_ns)))


if __name__ == "__main__":
    job, encoding, out = sys.argv[1:]
    rclpy.init()
    traffic = 3 * 640 * 480 * 3 * 180, 2200
    with roomy_transport(*traffic, is_reader=True) if job == "take" else contextlib.nullcontext():
        node = rclpy.create_node("baseline")
    topics = {stream["topic"]: message_type(stream) for stream in streams(encoding).values()}
    {"record": record, "take": take, "sync": sync}[job](node, topics, Path(out))
    node.destroy_node()
    rclpy.shutdown()
