"""A bag whose camera sends H.264, with each image's number drawn in it and in the joint state."""

from fractions import Fraction

import av
import numpy as np

from foreign import add, episodes, new
from made_episodes import draw
from simulated import START_NS, Take

SIZE = 48, 64
RIG = """
schema: 1
rig: {id: r, robot: planar_arm}
fps: 30
streams:
  top: {kind: camera, topic: /top, rate_hz: 30}
  arm: {kind: joints, topic: /arm, rate_hz: 30, joints: [number, zero], rule: nearest}
"""


def video_episode(folder, shown, *changes, x264="keyint=10:bframes=0", **tags):
    """An episode whose steps fall on the images numbered in `shown`, and every packet sent.

    The camera's stream starts at image 0, and states its parameter sets only there.
    """
    encoder = av.CodecContext.create("libx264", "w")
    encoder.height, encoder.width, encoder.pix_fmt = *SIZE, "yuv420p"
    encoder.time_base, encoder.thread_count = Fraction(1, 25), 1
    encoder.options = {"profile": "main", "x264-params": f"scenecut=0:{x264}", **tags}
    packets = []
    for number in range(max(shown) + 2):
        frame = av.VideoFrame.from_ndarray(draw(number, *SIZE), "rgb24")
        frame.pts = number
        packets += encoder.encode(frame)
    packets += encoder.encode(None)
    take, sent = Take(None, START_NS, START_NS, []), {}

    def send(topic, step, kind, *fields):
        stamp = new("builtin_interfaces/Time", *divmod(START_NS + round(step / 30 * 1e9), 10**9))
        add(take, topic, step / 30, new(kind, new("std_msgs/Header", stamp, ""), *fields))

    # An image that is shown twice lies between its steps, and one that is skipped beside none.
    known = sorted(set(shown))
    steps = [np.mean([s for s, each in enumerate(shown) if each == n]) for n in known]
    steps = np.interp(range(len(packets)), [0, *known], [-known[0], *steps])
    steps[-1] = len(shown)
    for packet in packets:
        data = bytes(packet)
        if packet.is_keyframe and packet.pts:
            data = data[data.index(b"\0\0\1\x65") :]
        sent[packet.pts] = data.rpartition(b"\0\0\1")[2]
        fields = "h264", np.frombuffer(data, np.uint8)
        send("/top", steps[packet.pts], "sensor_msgs/CompressedImage", *fields)
        take.messages[-1].log_ns = START_NS + round(steps[len(sent) - 1] / 30 * 1e9)
    for step, number in enumerate(shown):
        values = np.array([number, 0.0]), np.empty(0), np.empty(0)
        send("/arm", step, "sensor_msgs/JointState", ["number", "zero"], *values)
    (episode,) = episodes(take.write(folder), *changes, text=RIG)
    assert episode.vectors["observation.state"].values[:, 0].tolist() == list(shown)
    return episode, sent


# It starts within a group, skips an image, shows one twice, and shows a keyframe twice.
UNEVEN = [*range(7, 36), *range(37, 58), *range(57, 71), *range(70, 75)]
