"""Rig files for camera tests, and images of the board from known poses."""

import functools

import cv2
import numpy as np

from rigsync.calibration import board
from rigsync.devices.registry import make_devices
from rigsync.spec.rig_file import RigFile

SIZE = (640, 480)
MATRIX = np.array([[600.0, 0, 325], [0, 605, 236], [0, 0, 1]])
DISTORTION = np.array([-0.2, 0.08, 0.001, -0.0005, 0])
HOME = np.array([-0.55, 0.2, 0.1]), np.array([-0.1, -0.08, 0.55])


def rig_text(**streams):
    lines = [
        f"  {name}: {{topic: /{name}/image, rate_hz: 30, {keys}}}" for name, keys in streams.items()
    ]
    return "\n".join(["schema: 1", "rig: {id: a, robot: b}", "fps: 30", "streams:", *lines, ""])


def device_of(**streams):
    return next(iter(make_devices(RigFile(rig_text(**streams))).values()))


def poses(count, seed, tilt=0.6):
    """The board in the camera's frame, as a rotation vector and a shift."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        turn = random.uniform(-1, 1, 3) * (tilt, tilt, 0.4)
        centre = random.uniform((-0.12, -0.09, 0.38), (0.12, 0.09, 0.55))
        yield turn, centre - cv2.Rodrigues(turn)[0] @ (0.1225, 0.0875, 0)


@functools.cache
def _rays():
    """Four through each pixel."""
    grid = np.dstack(np.meshgrid(*((np.arange(2 * n) - 0.5) / 2 for n in SIZE)))
    wanted = (grid - MATRIX[:2, 2]) / MATRIX.diagonal()[:2]
    (k1, k2, p1, p2, _), (u, v) = DISTORTION.tolist(), wanted.transpose(2, 0, 1).astype("f4")
    x, y = u, v
    for _ in range(12):
        r2 = x * x + y * y
        gain = 1 + k1 * r2 + k2 * r2 * r2
        dx, dy = 2 * p1 * x * y + p2 * (r2 + 2 * x * x), p1 * (r2 + 2 * y * y) + 2 * p2 * x * y
        x, y = (u - dx) / gain, (v - dy) / gain
    return np.dstack([x, y])


def render(turn, shift, seed=0):
    """A grey image with blur and noise, by casting rays at the board's plane."""
    texels = 80
    metres = board.SQUARE_MM / 1000 / texels
    from_texel = np.array([[metres, 0, metres / 2], [0, metres, metres / 2], [0, 0, 1]])
    to_ray = np.column_stack([cv2.Rodrigues(turn)[0][:, :2], shift]) @ from_texel
    places = cv2.perspectiveTransform(_rays(), np.linalg.inv(to_ray))
    fine = cv2.remap(board.pattern(texels), places, None, cv2.INTER_LINEAR, borderValue=255)
    grey = cv2.GaussianBlur(cv2.resize(fine, SIZE, interpolation=cv2.INTER_AREA), (0, 0), 0.7)
    noise = np.random.default_rng(seed).normal(0, 2, grey.shape)
    return (grey * 0.75 + 30 + noise).astype(np.uint8)


def pose_errors(position_m, quaternion, turn, shift):
    """Of a camera's pose in the board's frame, in mm and degrees."""
    rotation, (*axis, w) = cv2.Rodrigues(turn)[0], quaternion
    found = cv2.Rodrigues(2 * np.arctan2(np.linalg.norm(axis), w) * (axis / np.linalg.norm(axis)))
    angle = np.linalg.norm(cv2.Rodrigues(rotation @ found[0])[0])
    return np.linalg.norm(position_m + rotation.T @ shift) * 1000, np.degrees(angle)
