"""The judge's bag, as lerobot's own writer records it from the latest messages, is re-timed."""

import subprocess
import sys

import cv2
import numpy as np
from rosbags.highlevel import AnyReader

from converting import rigsync

TOP, STATE = "observation.images.top", "observation.state"


def latest_messages(bag):
    """What a loop at 30 Hz would find."""
    latest, rows, tick_ns = {}, [], None
    with AnyReader([bag]) as reader:
        for connection, received_ns, data in reader.messages():
            tick_ns = tick_ns or received_ns + 3 * 10**8
            if received_ns > tick_ns:
                rows.append(dict(latest))
                tick_ns += 10**9 / 30
            latest[connection.topic] = data, connection.msgtype
        top, arm = (
            [reader.deserialize(*row[topic]) for row in rows]
            for topic in ("/top/image_raw/compressed", "/joint_states")
        )
    pictures = [cv2.imdecode(each.data, cv2.IMREAD_COLOR_RGB) for each in top]
    return {TOP: np.array(pictures), STATE: np.array([m.position for m in arm], np.float32)}


def test_the_median_error_falls_under_10_ms(lerobot, shared, tmp_path, monkeypatch):
    made, old, new = tmp_path / "judge", tmp_path / "old", tmp_path / "new"
    make = [sys.executable, "-B", shared / "judge/judge.py", "make", made, "--seed", "7"]
    subprocess.run(make, check=True)
    np.savez(tmp_path / "rows.npz", **(rows := latest_messages(made / "bag")))
    features = {
        TOP: {"dtype": "video", "shape": rows[TOP].shape[1:], "names": ["h", "w", "c"]},
        STATE: {"dtype": "float32", "shape": rows[STATE].shape[1:], "names": None},
    }
    lerobot.run("record", out=old, features=features, episodes=[("reach", tmp_path / "rows.npz")])
    run = rigsync("convert", old, "--out", new)
    assert run.code == 0, run.out + run.err

    monkeypatch.syspath_prepend(shared / "judge")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    from score import Scene, read_strip, skew_ms

    def median_ms(dataset):
        exposed_s, read = np.load(made / "truth.npz")["top"], lerobot.read(dataset)
        exposed_s = exposed_s[[read_strip(picture)[0] for picture in read[TOP]]]
        return np.median(np.abs(skew_ms(Scene(7, 20), exposed_s, read[STATE])))

    before_ms, after_ms = median_ms(old), median_ms(new)
    print(f"{before_ms:.1f} ms before, {after_ms:.1f} ms after")
    assert before_ms > 40 and after_ms < 10
