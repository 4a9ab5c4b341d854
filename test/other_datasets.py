"""Datasets as other people's loops write them: each row holds the latest message of each stream."""

import json

import av
import cv2
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simulated import simulate

TOP = "observation.images.top"


def latest_rows(seconds=12, fps=30, camera="top", delay_ms=0, **changes):
    """RGB images, states and actions. Images arrive after a further mean `delay_ms`."""
    take = simulate(seconds, streams=[camera, "arm", "leader"], **changes)
    for message, share in zip(take.of(camera), np.random.default_rng(0).random(9999), strict=False):
        message.log_ns += round(2e6 * delay_ms * share)
    ticks_ns = take.start_ns + np.rint(np.arange(0.2, seconds, 1 / fps) * 1e9)

    def latest(name):
        messages = take.of(name)
        rows = np.searchsorted([message.log_ns for message in messages], ticks_ns) - 1
        return [messages[row].data for row in rows]

    frames = [cv2.imdecode(each.data, cv2.IMREAD_COLOR_RGB) for each in latest(camera)]
    states, actions = ([each.position for each in latest(name)] for name in ("arm", "leader"))
    return np.array(frames), np.array(states, np.float32), np.array(actions, np.float32)


def write_lerobot_v2(root, episodes, codec="libx264", version="v2.1", **options):
    """Each episode also has a reward that counts its rows, and a task of its own."""
    for folder in "meta", "data/chunk-000", f"videos/chunk-000/{TOP}":
        (root / folder).mkdir(parents=True)
    for number, (frames, states, actions) in enumerate(episodes):
        rows, name = np.arange(len(frames)), f"episode_{number:06d}"
        table = {
            "observation.state": list(states),
            "action": list(actions),
            "next.reward": rows.astype(np.float32),
            "timestamp": (rows / 30).astype(np.float32),
            "episode_index": 0 * rows + number,
            "task_index": 0 * rows + number,
        }
        pq.write_table(pa.table(table), root / f"data/chunk-000/{name}.parquet")
        with av.open(root / f"videos/chunk-000/{TOP}/{name}.mp4", "w") as video:
            stream = video.add_stream(codec, 30, {"g": "2", "crf": "20"} | options)
            stream.height, stream.width = frames[0].shape[:2]
            for frame in frames:
                video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
            video.mux(stream.encode())
    motors = {"dtype": "float32", "shape": [7], "names": {"motors": list("abcdefg")}}
    info = {
        "codebase_version": version,
        "robot_type": "so100",
        "fps": 30,
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": "videos/chunk-000/{video_key}/episode_{episode_index:06d}.mp4",
        "features": {
            TOP: {"dtype": "video", "shape": frames[0].shape},
            "observation.state": motors,
            "action": motors,
            "next.reward": {"dtype": "float32", "shape": [1], "names": None},
        },
    }
    (root / "meta/info.json").write_text(json.dumps(info))
    numbers = range(len(episodes))
    for name, lines in {
        "episodes": [{"episode_index": n, "length": len(episodes[n][0])} for n in numbers],
        "tasks": [{"task_index": n, "task": f"task {n}"} for n in numbers],
    }.items():
        (root / f"meta/{name}.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return root


def write_aloha(path, frames, states, actions, is_compressed):
    path.parent.mkdir(exist_ok=True)
    if is_compressed:
        packed = [cv2.imencode(".jpg", frame)[1] for frame in frames]
        frames = [np.pad(each, (0, max(map(len, packed)) - len(each))) for each in packed]
    with h5py.File(path, "w") as file:
        file["observations/images/top"] = np.array(frames)
        file["observations/qpos"], file["action"] = states, actions
        file["base_action"] = actions[:, :2]
    return path
