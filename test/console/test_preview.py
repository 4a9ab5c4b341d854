"""The console's camera images."""

from types import SimpleNamespace

import cv2
import numpy as np

from rigsync.console import preview
from rigsync.spec.stream import Stream


def shown(message, kind="camera"):
    camera = preview.Preview(Stream(topic="/a", kind=kind), period_s=60)
    camera.show(message)
    return camera.jpeg()


def raw(pixels, encoding):
    height, width = pixels.shape[:2]
    layout = {"height": height, "width": width, "step": pixels[0].nbytes, "is_bigendian": 0}
    return SimpleNamespace(encoding=encoding, data=pixels.view(np.uint8).ravel(), **layout)


def decoded(jpeg):
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)


def test_a_jpeg_passes_untouched_unless_its_colours_are_swapped():
    jpeg = cv2.imencode(".jpg", np.full((48, 64, 3), (255, 0, 0), np.uint8))[1].tobytes()
    assert shown(SimpleNamespace(format="rgb8; jpeg compressed bgr8", data=jpeg)) == jpeg
    swapped = shown(SimpleNamespace(format="rgb8; jpeg compressed rgb8", data=jpeg))
    assert decoded(swapped)[0, 0].argmax() == 2


def test_raw_images_are_shrunk_and_depth_is_coloured():
    red = decoded(shown(raw(np.full((720, 1280, 3), (255, 0, 0), np.uint8), "rgb8")))
    assert (red.shape, red[0, 0].argmax()) == ((360, 640, 3), 2)
    depth_mm = np.repeat(np.array([[0, 400, 1700]] * 32, np.uint16), 32, axis=1)
    none, near, far = decoded(shown(raw(depth_mm, "16UC1"), "depth"))[16, 16::32]
    assert (none.max() < 10, near.argmax(), far.argmax()) == (True, 2, 0)


def test_it_is_watched_only_while_asked_and_never_shows_an_old_image(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0.0)
    monkeypatch.setattr(preview, "time", clock)
    camera = preview.Preview(Stream(topic="/a", kind="camera", rate_hz=30), period_s=0.2)
    camera.show(SimpleNamespace(format="jpeg", data=b"\xff\xd8"))
    assert not camera.is_watched
    assert camera.jpeg() and camera.is_watched
    clock.monotonic = lambda: 4.0
    assert not camera.is_watched
    assert camera.jpeg() is None
