"""Jobs that are timed as whole processes: python bench/jobs.py JOB ARGUMENT...

Each imports only what it uses, and prints one line of JSON.
"""

import json
import sys
import time
from pathlib import Path


def read(bag, deserialise):
    """Every message of a bag, by rosbags."""
    from rosbags.highlevel import AnyReader
    from rosbags.rosbag2 import Reader

    count = 0
    with AnyReader([Path(bag)]) if deserialise == "yes" else Reader(bag) as reader:
        for connection, _, data in reader.messages():
            count += 1
            if deserialise == "yes":
                reader.deserialize(data, connection.msgtype)
    return count


def align(bag, rig):
    """The numbers at every step."""
    from rigsync.bags.bag import Bag
    from rigsync.bags.series import values_at
    from rigsync.episodes.recording import Recording
    from rigsync.spec.rig_file import RigFile

    recording = Recording(Bag(Path(bag)), RigFile.load(Path(rig)))
    values = values_at(recording.series, recording.alignment)
    messages = sum(map(len, recording.samples.values()))
    return {"messages": messages, "steps": min(map(len, values.values()))}


def measure(bag, rig):
    from rigsync.bags.bag import Bag
    from rigsync.calibration.sessions import measure_latencies
    from rigsync.spec.options import Options
    from rigsync.spec.rig_file import RigFile

    measure_latencies([(Bag(Path(bag)), Options().with_rig(RigFile.load(Path(rig))))]).save()


def decode(*videos):
    """Every frame of these files, on one thread."""
    import av

    count = 0
    for path in videos:
        with av.open(path) as video:
            video.streams.video[0].thread_count = 1
            count += sum(1 for _ in video.decode(video=0))
    return count


def decode_bag(bag):
    """Every compressed image of a bag, read by rosbags and decoded on one thread."""
    import av
    from rosbags.highlevel import AnyReader

    count, decoders = 0, {}
    with AnyReader([Path(bag)]) as reader:
        cameras = [c for c in reader.connections if c.msgtype.endswith("CompressedImage")]
        for connection, _, data in reader.messages(cameras):
            message = reader.deserialize(data, connection.msgtype)
            if connection.id not in decoders:
                codec = "h264" if message.format == "h264" else "mjpeg"
                decoders[connection.id] = av.CodecContext.create(codec, "r")
                decoders[connection.id].thread_count = 1
            count += len(decoders[connection.id].decode(av.Packet(message.data.tobytes())))
    return count


def convert(source, out):
    """The episodes written, and the seconds spent in committing them."""
    import rigsync
    from rigsync.datasets.dataset import Dataset

    put, spans_s = Dataset.put, []

    def timed(*arguments):
        began_s = time.perf_counter()
        put(*arguments)
        spans_s.append(time.perf_counter() - began_s)

    Dataset.put = timed
    return rigsync.convert(source, out).total_episodes, sum(spans_s)


def judged(made, dataset):
    """The median image-to-state error in milliseconds, by the judge's own functions."""
    import numpy as np
    import pyarrow.parquet as pq

    sys.dont_write_bytecode = True
    sys.path.append(str(Path(__file__).parents[2] / "shared/judge"))
    from score import Scene, read_video, skew_ms

    truth, table = np.load(Path(made, "truth.npz")), pq.read_table(Path(dataset, "data"))
    exposed_s = truth["top"][read_video(Path(dataset), "top", len(table))[0]]
    scene = Scene(int(truth["seed"]), float(truth["seconds"]))
    states = np.array(table["observation.state"].to_pylist())
    return float(np.median(np.abs(skew_ms(scene, exposed_s, states))))


def lerobot(inputs, out, encoder):
    """Runs in LeRobot's environment. Its clock starts once steps and JPEGs are in memory."""
    import pickle

    import cv2
    import numpy as np
    from lerobot.configs.video import RGBEncoderConfig
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    vectors, cameras = pickle.loads(Path(inputs).read_bytes())
    video = {"dtype": "video", "shape": (480, 640, 3), "names": ["height", "width", "channels"]}
    features = dict.fromkeys(cameras, video) | {
        key: {"dtype": "float32", "shape": (len(rows[0]),), "names": None}
        for key, rows in vectors.items()
    }
    began, cpu_began = time.perf_counter(), time.process_time()
    options = json.loads(encoder)
    dataset = LeRobotDataset.create(
        "local/bench",
        30,
        features,
        root=out,
        streaming_encoding=True,
        encoder_threads=options.pop("threads", None),
        rgb_encoder=RGBEncoderConfig(**options),
    )
    for step in range(len(vectors["action"])):
        frame = {key: np.float32(rows[step]) for key, rows in vectors.items()}
        for key, jpegs in cameras.items():
            frame[key] = cv2.imdecode(np.frombuffer(jpegs[step], np.uint8), cv2.IMREAD_COLOR_RGB)
        # It would drop an image that finds its queue full.
        while any(q.full() for q in dataset.writer._streaming_encoder._frame_queues.values()):
            time.sleep(0.02)
        dataset.add_frame(frame | {"task": "reach"})
    dataset.save_episode()
    dataset.finalize()
    return time.perf_counter() - began, time.process_time() - cpu_began


def sample(*roots):
    """Runs in LeRobot's environment. The datasets take turns, to meet the same load."""
    import random
    import statistics

    import torch
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    torch.set_num_threads(1)  # as in a worker of its DataLoader
    datasets = [LeRobotDataset("local/bench", root=root) for root in roots]
    rates = [[] for _ in roots]
    for turn in range(12):
        steps = random.Random(turn).sample(range(min(map(len, datasets))), 40)
        for dataset, own in zip(datasets, rates, strict=True):
            began_s = time.process_time()
            for step in steps:
                dataset[step]
            own.append(len(steps) / (time.process_time() - began_s))
    return [statistics.median(own[1:]) for own in rates]


def append(root, *totals):
    """Grow a dataset to each total. Gives the time so far, and that of then adding one episode."""
    import av
    import numpy as np

    from rigsync.bags.images.image import Image
    from rigsync.datasets.dataset import Dataset
    from rigsync.datasets.episode import CameraTrack, Episode, Vector
    from rigsync.datasets.staging import stage

    steps, random, actions = 60, np.random.default_rng(0), []
    image = Image(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8), "rgb24"))
    cameras = {"top": CameraTrack(16, 16, False, lambda: iter([image] * steps))}

    def add(count):
        began = time.perf_counter()
        with Dataset(root, "lerobot-v3") as dataset:
            for _ in range(count):
                name = f"episode-{len(actions)}"
                actions.append(np.float32(random.normal(random.normal(size=6), 0.3, (steps, 6))))
                vector = Vector(tuple("abcdef"), ("rad",) * 6, actions[-1])
                vectors = {"observation.state": vector, "action": vector}
                episode = Episode(name, "reach", "success", "arm", 30, steps, vectors, cameras, {})
                dataset.put({name: ("", [stage(episode, "lerobot-v3", dataset.staging)])})
        return time.perf_counter() - began

    total_s, figures = 0.0, []
    for total in map(int, totals):
        total_s += add(total - 9 - len(actions))
        each_s = [add(1) for _ in range(9)]
        total_s += sum(each_s)
        figures.append((total_s, np.median(each_s)))
    stats, rows = (
        json.loads(Path(root, "meta/stats.json").read_text())["action"],
        np.vstack(actions),
    )
    errors = [stats[f"q{q:02d}"] - np.percentile(rows, q, axis=0) for q in (1, 10, 50, 90, 99)]
    return figures, float((np.abs(errors) / np.ptp(rows, axis=0)).max())


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
