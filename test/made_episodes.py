"""Small episodes whose pictures and rows say which episode and step they belong to."""

import json
import shutil
from pathlib import Path

import av
import numpy as np
import pyarrow.parquet as pq

from rigsync.bags.pictures import Picture
from rigsync.datasets.dataset import Dataset, stage
from rigsync.datasets.episode import Camera, Episode, Vector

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
    return Camera(height, width, False, lambda: map(Picture, frames()))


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


def put(root, source, *episodes, fingerprint="first"):
    with Dataset(root, FORMAT) as dataset:
        dataset.put({source: (fingerprint, [stage(e, FORMAT, dataset.staging) for e in episodes])})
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
        change()
    return states
