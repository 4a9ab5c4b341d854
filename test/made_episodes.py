"""Small episodes whose images and rows say which episode and step they belong to."""

import json
import shutil
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import av
import cv2
import numpy as np
import pyarrow.parquet as pq

from rigsync.bags.images.image import Image
from rigsync.datasets.dataset import Dataset
from rigsync.datasets.episode import CameraTrack, Episode, Vector
from rigsync.datasets.staging import stage

FORMAT = "lerobot-v3"
BITS = 16


def draw(number, height=32, width=64):
    """A red lower half under stripes that spell `number`."""
    rgb = np.full((height, width, 3), (200, 60, 30), np.uint8)
    rgb[: height // 2] = 255 * (number >> (np.arange(width) * BITS // width) & 1)[:, None]
    return rgb


def read_number(rgb):
    centres = ((np.arange(BITS) + 0.5) * rgb.shape[1] / BITS).astype(int)
    return int((rgb[rgb.shape[0] // 4, centres, 1] > 127) @ (1 << np.arange(BITS)))


def camera_of(frames, height=32, width=64):
    return CameraTrack(height, width, False, lambda: map(Image, frames()))


def jpeg_of(number, *size):
    return cv2.imencode(".jpg", draw(number, *size)[..., ::-1])[1].tobytes()


def depth_of(number, height=32, width=64):
    """Millimetres, with invalid pixels beside the nearest and the farthest valid ones."""
    depth = np.random.default_rng(number).integers(1, 10_001, (height, width), np.uint16)
    depth[0, :6] = 0, 1, 0, 10_000, 10_001, 65_535
    return depth


def with_camera(episode, name, kind, size=(32, 64)):
    """`episode` with one more camera, of kind "jpeg" or "depth", that shows the same numbers."""

    def images():
        for number in episode.vectors["observation.state"].values[:, 0].astype(int):
            if kind == "depth":
                yield Image(av.VideoFrame.from_ndarray(depth_of(number, *size), "gray16le"))
            else:
                jpeg = jpeg_of(number, *size)
                yield Image(av.CodecContext.create("mjpeg", "r").decode(av.Packet(jpeg))[0], jpeg)

    camera = CameraTrack(*size, kind == "depth", images)
    return replace(episode, cameras=episode.cameras | {name: camera})


def without_sync(episode):
    return replace(episode, vectors={k: v for k, v in episode.vectors.items() if "sync." not in k})


def make_episode(seed, steps=4, task="stack", cameras=("top",), size=(32, 64), **changes):
    """Step n shows the number `100 * seed + n`, which is also its first state value."""
    numbers = 100 * seed + np.arange(steps)
    random = np.random.default_rng(seed)

    def frames():
        return (av.VideoFrame.from_ndarray(draw(n, *size), "rgb24") for n in numbers)

    def vector(names, unit, columns, dtype):
        return Vector(names, (unit,) * len(names), np.stack(columns, axis=1).astype(dtype))

    noise = random.normal(seed, 1, (3, steps))
    stamps = 1_800_000_000_000_000_001 + numbers * 33_333_333
    vectors = {
        "observation.state": vector(("arm.pan", "arm.lift"), "rad", [numbers, noise[0]], "f4"),
        "action": vector(("leader.pan", "leader.lift"), "rad", noise[1:], "f4"),
        "sync.stamp_ns": vector(("top", "arm"), "ns", [stamps, stamps + 1], "i8"),
        "sync.skew_ms": vector(("top", "arm"), "ms", noise[:2], "f4"),
        "sync.valid": vector(("top", "arm"), "", [numbers >= 0, numbers % 3 > 0], "?"),
    }
    fields = {
        "id": f"episode-{seed}",
        "task": task,
        "outcome": "success",
        "robot": "planar_arm",
        "fps": 30,
        "steps": steps,
        "vectors": vectors,
        "cameras": {name: camera_of(frames, *size) for name in cameras},
        "provenance": {"checksums": {"bag.mcap": f"{seed:064x}"}, "rig": "schema: 1\n"},
    }
    return Episode(**fields | changes)


def put(root, source, *episodes, fingerprint="first", format=FORMAT, codec="h264"):
    with Dataset(root, format) as dataset:
        parts = [stage(episode, format, dataset.staging, codec=codec) for episode in episodes]
        dataset.put({source: (fingerprint, parts)})
    return root


def contents(root):
    """Every file and folder below `root`, with the files' bytes."""
    return {str(p.relative_to(root)): p.is_file() and p.read_bytes() for p in root.rglob("*")}


def meta(root, name):
    return json.loads((root / "meta" / f"{name}.json").read_text())


def table(root, folder):
    return pq.read_table(sorted(root.glob(f"{folder}/*/*.parquet")))


def decode(path):
    with av.open(str(path)) as video:
        return [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]


def states_during(change, root, copies, monkeypatch):
    """Run `change()`, copying `root` as a kill before each of its renames would leave it."""
    rename, states = Path.replace, []

    def copy_then_rename(source, target):
        states.append(shutil.copytree(root, copies / str(len(states))))
        rename(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copy_then_rename)
        # As after a power cut, which also ends the process that would finish the renames.
        patch.setattr("rigsync.datasets.journal.subprocess.run", lambda *_, **__: None)
        change()
    return states


def assert_holds(read, episodes):
    """What lerobot gave is `episodes`, in order, at every index."""
    lengths = [episode.steps for episode in episodes]
    assert read["index"].tolist() == list(range(sum(lengths)))
    labels = {"episode_index": range(len(episodes)), "task": [e.task for e in episodes]}
    if "sync.valid" in episodes[0].vectors:
        labels["sync.episode_id"] = [episode.id for episode in episodes]
    for key, values in labels.items():
        assert read[key].tolist() == np.repeat(values, lengths).tolist(), key
    for key in episodes[0].vectors:
        expected = np.concatenate([episode.vectors[key].values for episode in episodes])
        np.testing.assert_array_equal(read[key], expected, key, strict=True)
    assert_images_match_rows(read)


def assert_images_match_rows(read):
    numbers = (read["observation.state"][:, 0].astype(int) % 2**BITS).tolist()
    for key in {"observation.images.top"} | {
        k for k in read if k.startswith("observation.images.")
    }:
        assert list(map(read_number, read[key])) == numbers, key


def as_loaders_differ(states):
    """Those of `states` that differ from the one before in a file that a loader reads."""

    def visible(root):
        ours = ("provenance", ".rigsync-staging", "README.md")
        return {path: data for path, data in contents(root).items() if not path.startswith(ours)}

    return [next(same) for _, same in groupby(states, visible)]
