import io

import av
import cv2
import numpy as np
import pytest

from rigsync.devices.sim.renderer import Renderer
from rigsync.devices.sim.score import picture_to_state_ms
from rigsync.devices.sim.time_code import read_time_code, write_time_code
from rigsync.devices.sim.world import World
from rigsync.spec.errors import DataError
from simulated import START_NS, simulate

EXPOSURES_NS = START_NS + np.arange(60) * 50_001_000


def coded(exposure_ns):
    image = np.zeros((48, 64, 3), np.uint8)
    write_time_code(image, int(exposure_ns))
    return image


@pytest.mark.parametrize("size", [(64, 48), (640, 480)])
def test_the_time_code_survives_jpeg_and_then_h264(size):
    frames = simulate(0.3, size=size, streams=["wrist"]).of("wrist")
    video = io.BytesIO()
    with av.open(video, "w", "mp4") as container:
        stream = container.add_stream("libx264", 30, {"crf": "30", "preset": "veryfast"})
        stream.width, stream.height = size
        for frame in frames:
            bgr = cv2.imdecode(frame.data.data, cv2.IMREAD_COLOR)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(bgr, "bgr24")))
        container.mux(stream.encode())
    video.seek(0)
    with av.open(video, "r") as container:
        read = [read_time_code(each.to_ndarray(format="rgb24")) for each in container.decode()]
    assert len(read) == 9
    late_ms = [(frame.stamp_ns - ns) / 1e6 for frame, ns in zip(frames, read, strict=True)]
    np.testing.assert_allclose(late_ms, 27, atol=0.4)


@pytest.mark.parametrize("error_ms", [0, 0.7, -38.2, 150])
def test_a_planted_error_is_measured(error_ms):
    state_ns = EXPOSURES_NS + round(error_ms * 1e6)
    states = World(5).joints(state_ns).astype(np.float32)
    moving = np.linalg.norm(World(5).joints(state_ns + 1_000_000) - states, axis=1) > 1e-4
    found_ms = picture_to_state_ms(map(coded, EXPOSURES_NS), states, seed=5)
    assert moving.mean() > 0.6 and np.isnan(found_ms).any()
    np.testing.assert_allclose(found_ms[moving], error_ms, atol=0.05)
    assert np.nanmax(np.abs(found_ms)) < abs(error_ms) + 0.05


def test_a_state_from_elsewhere_is_infinitely_wrong():
    states = World(1).joints(EXPOSURES_NS[:5])
    states[0] = np.nan
    assert np.isinf(picture_to_state_ms(map(coded, EXPOSURES_NS[:5]), states, seed=2)).all()


def test_an_image_without_a_sound_code_is_refused():
    damaged = coded(START_NS)
    damaged[-12:-9, 30:33] = 255 - damaged[-12:-9, 30:33]
    for image in damaged, np.zeros_like(damaged), damaged[:8, :8]:
        with pytest.raises(DataError, match="step 0 has no readable time code"):
            picture_to_state_ms([image], np.zeros((1, 7)))


@pytest.mark.parametrize("wrist", [None, 0])
def test_images_show_motion_of_less_than_a_pixel(wrist):
    view, joints = Renderer(320, 240, wrist), World().joints(EXPOSURES_NS[:1])[0]
    pan = np.eye(7)[0] * 3e-4  # Under half a pixel in either camera.
    first, *others = (view.draw(joints + n * pan).astype(int) for n in range(5))
    changes = [np.abs(other - first).sum() for other in others]
    assert (np.diff([0, *changes]) > 0).all()
