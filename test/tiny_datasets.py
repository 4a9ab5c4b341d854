"""Tiny LeRobot datasets of any layout, whose frames say which row of which episode they are."""

import json

import av
import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

TOP, STATE = "observation.images.top", "observation.state"
BITS, HEIGHT = 12, 32


def frame_of(code):
    bars = 40 + 170 * (code >> np.arange(BITS) & 1)
    return np.broadcast_to(np.repeat(bars, 8)[None, :, None], (HEIGHT, 8 * BITS, 3)).astype(
        np.uint8
    )


def code_of(frame):
    return int(((frame[-4, 4::8, 1] > 125) << np.arange(BITS)).sum())


def motion(times_s, episode=0):
    return np.sin(np.outer(times_s, [1.3, 2.1, 2.9]) + np.arange(3) + episode)


def episode(number, rows=40, rate_hz=30, keys=(TOP, STATE, "action"), **more):
    """Its columns by key. A camera is a list of frames, each coded as 256 * episode + row."""
    times_s = np.arange(rows) / rate_hz
    return {
        keys[0]: [frame_of(256 * number + row) for row in range(rows)],
        keys[1]: motion(times_s, number).astype(np.float32),
        keys[2]: motion(times_s + 0.1, number).astype(np.float32),
        "timestamp": times_s.astype(np.float32),
        "task_index": np.zeros(rows, np.int64),
        **more,
    }


def write_video(path, frames, fps=30):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as video:
        stream = video.add_stream("libx264", fps, {"g": "10", "preset": "ultrafast", "bf": "2"})
        stream.height, stream.width = frames[0].shape[:2]
        for frame in frames:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        video.mux(stream.encode())


def write_dataset(root, episodes, version="v2.1", tasks=("reach",), features=None, **info):
    """v3.0 has all episodes in one file. `features` add to what is declared from the arrays."""
    (root / "meta").mkdir(parents=True)
    declared = {key: _declared(values) for key, values in episodes[0].items()}
    declared |= {key: declared.get(key, {}) | own for key, own in (features or {}).items()}
    videos = [key for key in episodes[0] if declared[key]["dtype"] == "video"]
    fps, tables, listed = info.get("fps", 30), [], []
    for number, columns in enumerate(episodes):
        table = {k: _column(v, declared[k]) for k, v in columns.items() if k not in videos}
        rows = len(columns["timestamp"])
        tables.append(pa.table(table | {"episode_index": np.full(rows, number)}))
        task = tasks[columns["task_index"][0]] if "task_index" in columns else tasks[number]
        listed.append({"episode_index": number, "tasks": [task], "length": rows})
    task_rows = [{"task_index": n, "task": task} for n, task in enumerate(tasks)]
    if version == "v3.0":
        file = "chunk-{chunk_index:03d}/file-{file_index:03d}"
        paths = f"data/{file}.parquet", f"videos/{{video_key}}/{file}.mp4"
        for key in videos:
            frames = [frame for columns in episodes for frame in columns[key]]
            write_video(root / f"videos/{key}/chunk-000/file-000.mp4", frames, fps)
            ends_s = np.cumsum([len(columns[key]) for columns in episodes]) / fps
            for entry, start_s, end_s in zip(listed, [0, *ends_s], ends_s, strict=False):
                place = {"chunk_index": 0, "file_index": 0}
                place |= {"from_timestamp": float(start_s), "to_timestamp": float(end_s)}
                entry |= {f"videos/{key}/{name}": value for name, value in place.items()}
        listed = [entry | {"data/chunk_index": 0, "data/file_index": 0} for entry in listed]
        _write(pa.concat_tables(tables), root / "data/chunk-000/file-000.parquet")
        _write(pa.Table.from_pylist(listed), root / "meta/episodes/chunk-000/file-000.parquet")
        _write(pa.Table.from_pylist(task_rows), root / "meta/tasks.parquet")
    else:
        chunk, file = "chunk-{episode_chunk:03d}", "episode_{episode_index:06d}"
        paths = f"data/{chunk}/{file}.parquet", f"videos/{chunk}/{{video_key}}/{file}.mp4"
        for number, table in enumerate(tables):
            _write(table, data_file(root, number))
            for key in videos:
                write_video(video_file(root, number, key), episodes[number][key], fps)
        write_lines(root / "meta/episodes.jsonl", listed)
        write_lines(root / "meta/tasks.jsonl", task_rows)
    usual = {"codebase_version": version, "robot_type": "arm", "fps": fps, "features": declared}
    usual |= {"total_episodes": len(episodes), "data_path": paths[0], "video_path": paths[1]}
    (root / "meta/info.json").write_text(json.dumps(usual | info))
    return root


def data_file(root, number):
    return root / f"data/chunk-000/episode_{number:06d}.parquet"


def video_file(root, number, key=TOP):
    return root / f"videos/chunk-000/{key}/episode_{number:06d}.mp4"


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def info_of(root):
    return json.loads((root / "meta/info.json").read_text())


def tasks_of(root):
    if (lines := root / "meta/tasks.jsonl").exists():
        return [json.loads(line)["task"] for line in lines.read_text().splitlines()]
    return pq.read_table(root / "meta/tasks.parquet")["task"].to_pylist()


def frames_of(root, key=TOP):
    """Every frame of a camera in a dataset that rigsync wrote, as RGB."""
    frames = []
    for path in sorted(path for path in root.glob("videos/**/*.mp4") if key in path.parts):
        with av.open(path) as video:
            frames += [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    return frames


def codes_of(root, key=TOP):
    return list(map(code_of, frames_of(root, key)))


def image_file(pixels):
    return cv2.imencode(".png" if pixels.ndim == 3 else ".tiff", pixels)[1].tobytes()


def _declared(values):
    if isinstance(values, list) and isinstance(values[0], str):
        return {"dtype": "string", "shape": [1], "names": None}
    if isinstance(values, list):
        names = ["height", "width", "channels"]
        return {"dtype": "video", "shape": [*values[0].shape, 1][:3], "names": names}
    return {"dtype": values.dtype.name, "shape": list(values.shape[1:]) or [1], "names": None}


def _column(values, feature):
    if feature["dtype"] == "image":
        return pa.array([{"bytes": image_file(pixels), "path": None} for pixels in values])
    if isinstance(values, list) or values.ndim == 1:
        return pa.array(values)
    kind = pa.from_numpy_dtype(values.dtype)
    for _ in values.shape[1:]:
        kind = pa.list_(kind)
    return pa.array(values.tolist(), kind)


def _write(table, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)
