"""Datasets whose videos have a keyframe every second frame, as LeRobot writes them."""

import av
import numpy as np

from converting import rigsync
from tiny_datasets import TOP, episode, video_file, write_dataset

ROWS = 40
ENCODERS = {
    "av1": ("libsvtav1", {"preset": "12"}),
    "hevc": ("libx265", {"bf": "0", "x265-params": "log-level=error"}),  # Its groups are open.
    "h264": ("libx264", {"bf": "0"}),
}
LATE = "--set", "streams.top.latency_ms=100"  # The episode then starts between two keyframes.


def dense_dataset(root, codec, episodes=None, height=64):
    episodes = episodes or [episode(number, ROWS) for number in range(2)]
    for columns in episodes:
        columns[TOP] = [np.repeat(frame, height // len(frame), axis=0) for frame in columns[TOP]]
    write_dataset(root, episodes)
    library, options = ENCODERS[codec]
    for number, columns in enumerate(episodes):
        with av.open(video_file(root, number), "w") as video:
            stream = video.add_stream(library, 30, {"g": "2", **options})
            stream.height, stream.width = columns[TOP][0].shape[:2]
            for frame in columns[TOP]:
                video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
            video.mux(stream.encode())
    return root


def copied_dataset(folder, codec):
    """Convert such a dataset with a late camera. Return the result, and the rows that it shows."""
    result = rigsync("convert", dense_dataset(folder / "in", codec), "--out", folder / "out", *LATE)
    assert result.code == 0, result.err
    return folder / "out", np.arange(3, ROWS)


def packet_ends(path):
    """The last bytes of each packet, which are the same in any framing."""
    with av.open(path) as video:
        return [bytes(packet)[-12:] for packet in video.demux(video=0) if packet.size]
