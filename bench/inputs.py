"""The bags that the offline cases read. Each is a folder with `bag/` and `rig.yaml`."""

import heapq
import shutil
import struct
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from itertools import repeat
from pathlib import Path

import av
import cv2
import numpy as np
import pyarrow.parquet as pq
import yaml
from av.video.frame import PictureType
from av.video.reformatter import VideoReformatter
from mcap.writer import CompressionType, Writer
from measure import ROOT, UnavailableError, run
from rosbags import rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from rigsync.datasets.cameras import convert_colours
from rigsync.devices.sim.score import picture_to_state_ms

JUDGE = ROOT.parent / "shared/judge/judge.py"
JOINTS = [f"joint_{n}" for n in range(1, 8)]
JPEG = "sensor_msgs/msg/CompressedImage"
_STAMP = struct.Struct("<iI")
TYPES = get_typestore(Stores.ROS2_JAZZY)


def judge(*arguments):
    if not JUDGE.is_file():
        raise UnavailableError("it needs the judge in ../shared")
    uv = Path(sys.executable).with_name("uv")
    return run(uv, "run", "--quiet", "--script", JUDGE, *arguments)


def sample_bag(scratch, seconds, seed=1):
    """The simulated rig: two noisy VGA JPEG cameras, joints, a wrench, and commands at 60 Hz.

    `rig.yaml` gives the true latencies, and `untold.yaml` leaves the cameras' out.
    """
    folder = scratch.parent / f"sample-{seconds}-{seed}"
    if folder.exists():
        return folder
    sys.path.append(str(ROOT / "test"))
    from simulated import rig_text, simulate

    rig, random = yaml.safe_load(rig_text(seed, (640, 480))), np.random.default_rng(seed)
    for name, rate_hz in {"arm": 200, "ft": 500, "leader": 60}.items():
        rig["streams"][name]["rate_hz"] = rate_hz
    take = simulate(seconds, text=yaml.safe_dump(rig, sort_keys=False))
    noise = random.normal(0, 3, (960, 640, 3)).round().astype(np.int16)
    for message in take.of("top") + take.of("wrist"):
        image = cv2.imdecode(message.data.data, cv2.IMREAD_COLOR)
        noisy = (image + noise[random.integers(480) :][:480]).clip(0, 255).astype(np.uint8)
        message.data.data = cv2.imencode(".jpg", noisy, [cv2.IMWRITE_JPEG_QUALITY, 85])[1]
    folder.mkdir()
    take.write(folder / "bag")
    take.write_rig(folder / "rig.yaml")
    del rig["streams"]["top"]["latency_ms"], rig["streams"]["wrist"]["latency_ms"]
    (folder / "untold.yaml").write_text(yaml.safe_dump(rig, sort_keys=False))
    return folder


def error_ms(dataset, seed=1):
    """The 99th percentile of how far the state is from the time code in the top image."""
    states = pq.read_table(sorted(dataset.glob("data/*/*.parquet")))["observation.state"]
    (path,) = dataset.glob("videos/observation.images.top/*/*.mp4")
    with av.open(path) as video:
        frames = (frame.to_ndarray(format="rgb24") for frame in video.decode(video=0))
        return np.nanpercentile(np.abs(picture_to_state_ms(frames, states.to_pylist(), seed)), 99)


def with_h264(source, folder):
    """The same bag from cameras that send H.264, with a keyframe each second."""
    topics = read(source)
    cameras = [rows for (_, kind), rows in topics.items() if kind == JPEG]
    with ThreadPoolExecutor() as pool:
        list(pool.map(_recode, cameras))
    return write(source, folder, topics)


def lengthened(source, folder, source_s, seconds):
    """The bag played forwards and backwards in turn, so that nothing jumps, while time runs on."""

    def laps(rows):
        end_ns = rows[0][0] + seconds * 10**9
        for lap in range(-(-seconds // source_s)):
            contents = rows[::-1] if lap % 2 else rows
            for (received_ns, timed), (_, data) in zip(rows, contents, strict=True):
                if (received_ns := received_ns + lap * source_s * 10**9) < end_ns:
                    second, nanosecond = _STAMP.unpack_from(timed, 4)
                    stamp = _STAMP.pack(second + lap * source_s, nanosecond)
                    yield received_ns, data[:4] + stamp + data[12:]

    return write(source, folder, {key: laps(rows) for key, rows in read(source).items()})


def read(source):
    """By topic and type, each message's receive time and bytes."""
    topics = defaultdict(list)
    with AnyReader([source / "bag"]) as reader:
        for connection, received_ns, data in reader.messages():
            topics[connection.topic, connection.msgtype].append([received_ns, bytes(data)])
    return topics


def write(source, folder, topics):
    folder.mkdir()
    shutil.copy(source / "rig.yaml", folder)
    storage = rosbag2.StoragePlugin.MCAP
    with rosbag2.Writer(folder / "bag", version=8, storage_plugin=storage) as writer:
        connections = [writer.add_connection(*key, typestore=TYPES) for key in topics]
        streams = map(zip, topics.values(), map(repeat, connections))
        for (received_ns, data), connection in heapq.merge(*streams, key=lambda row: row[0][0]):
            writer.write(connection, received_ns, data)
    return folder


def _recode(rows):
    decoder, reformatter = av.CodecContext.create("mjpeg", "r"), VideoReformatter()
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt = 640, 480, "yuv420p"
    encoder.time_base, encoder.thread_count = Fraction(1, 30), 1
    encoder.options = {"preset": "superfast", "tune": "zerolatency", "g": "30", "crf": "23"}
    for number, row in enumerate(rows):
        message = TYPES.deserialize_cdr(row[1], JPEG)
        (frame,) = decoder.decode(av.Packet(message.data.tobytes()))
        frame = convert_colours(reformatter, frame, "yuv420p")
        frame.pts, frame.pict_type = number, PictureType.NONE
        (packet,) = encoder.encode(frame)
        message.format, message.data = "h264", np.frombuffer(bytes(packet), np.uint8)
        row[1] = bytes(TYPES.serialize_cdr(message, JPEG))


def fast_topics(folder, seconds):
    """Seven joints and a wrench, each at 1 kHz. The same second of motion repeats."""
    (folder / "bag").mkdir(parents=True)
    arm = {"topic": "/joint_states", "kind": "joints", "rate_hz": 1000, "joints": JOINTS}
    streams = {"arm": arm, "ft": {"topic": "/wrench", "kind": "wrench", "rate_hz": 1000}}
    rig = {"schema": 1, "rig": {"id": "bench", "robot": "arm"}, "fps": 30, "streams": streams}
    (folder / "rig.yaml").write_text(yaml.safe_dump(rig))
    with (folder / "bag/fast.mcap").open("wb") as file:
        writer = Writer(file, compression=CompressionType.NONE)
        writer.start("ros2")
        channels, one_second = {}, []
        for millisecond in range(1000):
            for topic, message in _readings(millisecond).items():
                kind = message.__msgtype__
                if topic not in channels:
                    text = TYPES.generate_msgdef(kind, ros_version=2)[0].encode()
                    schema = writer.register_schema(kind, "ros2msg", text)
                    channels[topic] = writer.register_channel(topic, "cdr", schema)
                rest = bytes(TYPES.serialize_cdr(message, kind))[8:]
                one_second.append((channels[topic], millisecond * 10**6 + 300_000, rest))
        for second in range(1_800_000_000, 1_800_000_000 + seconds):
            head, second_ns = b"\0\1\0\0" + struct.pack("<i", second), second * 10**9
            for channel, after_ns, rest in one_second:
                writer.add_message(channel, second_ns + after_ns, head + rest, second_ns + after_ns)
        writer.finish()
    return folder


def _readings(millisecond):
    stamp = new("builtin_interfaces/Time", 0, millisecond * 10**6)
    header = new("std_msgs/Header", stamp, "base")
    wave = np.sin(2 * np.pi * millisecond / 1000 + np.arange(len(JOINTS)))
    force, torque = (new("geometry_msgs/Vector3", *part) for part in (wave[:3], wave[3:6]))
    wrench = new("geometry_msgs/Wrench", force, torque)
    return {
        "/joint_states": new("sensor_msgs/JointState", header, JOINTS, wave, wave, wave),
        "/wrench": new("geometry_msgs/WrenchStamped", header, wrench),
    }


def new(name, *fields):
    return TYPES.types[name.replace("/", "/msg/")](*fields)
