"""How well the board scan and the moved-camera check do: python bench/cameras.py [VIDEO...]

Each VIDEO is from a camera that stands still while a robot works.
"""

import sys
from pathlib import Path

import av
import cv2
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "test"))
import cameras
from rigsync.calibration import board
from rigsync.devices.camera_moved import camera_moved


def scan_errors(seed):
    def seen(pose, number):
        jpeg = cv2.imencode(".jpg", cameras.render(*pose, number), (cv2.IMWRITE_JPEG_QUALITY, 85))
        return board.find(cv2.imdecode(jpeg[1], cv2.IMREAD_GRAYSCALE))

    views = [seen(pose, number) for number, pose in enumerate(cameras.poses(20, seed))]
    lens = board.fit_lens([view for view in views if view], cameras.SIZE)
    position, quaternion, _ = board.fit_pose(seen(cameras.HOME, seed), lens, board.SQUARE_MM)
    misses = np.abs(lens.matrix - cameras.MATRIX)
    pose = cameras.pose_errors(position, quaternion, *cameras.HOME)
    return misses.diagonal().max(), misses[:2, 2].max(), *pose


def shifts(video, shift_px):
    """The first image against five later ones, shifted and in dimmer, uneven light."""
    with av.open(video) as container:
        frames = [frame.to_ndarray(format="gray") for frame in container.decode(video=0)]
    for index in np.linspace(0, len(frames) - 1, 6).astype(int)[1:]:
        shifted = np.roll(frames[index], shift_px, axis=1) / 255
        lit = 255 * shifted**1.4 * np.linspace(0.4, 1, shifted.shape[1])
        yield camera_moved(frames[0], lit.astype(np.uint8))


if __name__ == "__main__":
    errors = np.array([scan_errors(seed) for seed in range(10)])
    print("focal px, centre px, position mm, angle deg")
    print("median", np.median(errors, axis=0).round(2), "worst", errors.max(axis=0).round(2))
    for shift_px in (0, 4, 30) if sys.argv[1:] else ():
        found = [movement for video in sys.argv[1:] for movement in shifts(video, shift_px)]
        misses = [abs(m.shift_px - shift_px) for m in found if m.moved is not None]
        moved = sum(m.moved is True for m in found)
        print(
            f"{shift_px} px: {moved} of {len(found)} moved, {len(found) - len(misses)} cannot tell,"
            f" worst error {max(misses, default=np.nan):.2f} px"
        )
