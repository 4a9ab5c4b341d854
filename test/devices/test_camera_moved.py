import cv2
import numpy as np
import pytest

from rigsync.calibration import board
from rigsync.devices.camera_moved import camera_moved
from rigsync.devices.sim.renderer import Renderer
from rigsync.spec.errors import DataError


def clutter(seed, size=(640, 480)):
    random = np.random.default_rng(seed)
    image = np.full(size[::-1], 120, np.uint8)
    for _ in range(300):
        corners = random.uniform(0, size) + random.uniform(-25, 25, (3, 2))
        cv2.fillPoly(image, [corners.astype(np.int32)], int(random.integers(255)), cv2.LINE_AA)
    return image


def later(image, dx=0.0, roll_deg=0.0):
    """In dimmer, uneven light, with noise."""
    height, width = image.shape
    motion = cv2.getRotationMatrix2D((width / 2, height / 2), roll_deg, 1)
    motion[0, 2] += dx
    moved = cv2.warpAffine(image, motion, (width, height), borderMode=cv2.BORDER_REFLECT)
    lit = 255 * (moved / 255) ** 1.4 * np.linspace(0.4, 1, width)
    return (lit + np.random.default_rng(0).normal(0, 2, lit.shape)).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("dx", [0, 4, 60])
def test_a_moved_board_and_other_light_do_not_hide_the_cameras_shift(dx):
    tray = cv2.resize(board.pattern(40), (350, 250))
    before, now = clutter(0), clutter(0)
    before[100:350, 100:450], now[130:380, 160:510] = tray, tray
    found = camera_moved(before, later(now, dx))
    assert found.moved == (dx > 0)
    assert found.shift_px == pytest.approx(dx, abs=0.7)


def test_a_roll_counts_and_pixels_are_those_of_the_full_image():
    before = cv2.resize(clutter(1), (1280, 960))
    found = camera_moved(before, later(before, roll_deg=1))
    assert found.moved and 6 < found.shift_px < 14


@pytest.mark.slow
def test_the_simulated_arm_may_stand_anywhere(tmp_path):
    view, path = Renderer(640, 480, wrist=None), tmp_path / "top.png"
    cv2.imwrite(str(path), view.draw(np.array([0.5, 0.5, 0.8, 0.3, 0, 0, 0.02])))
    now = view.draw(np.array([-0.5, 0.2, 1.1, 0, 0.4, 0, 0.04]))[..., ::-1].copy()
    assert camera_moved(path, now).moved is False
    assert camera_moved(path, np.roll(now, 7, axis=0)).shift_px == pytest.approx(7, abs=0.5)


@pytest.mark.parametrize("now", [clutter(3), clutter(2) * 0, clutter(2)[:240]])
def test_another_view_a_dark_one_or_another_size_cannot_tell(now):
    found = camera_moved(clutter(2), now)
    assert (found.moved, found.shift_px) == (None, None)


def test_a_damaged_reference_is_an_error(tmp_path):
    (tmp_path / "top.png").write_bytes(b"")
    with pytest.raises(DataError, match="no image"):
        camera_moved(tmp_path / "top.png", clutter(0))
