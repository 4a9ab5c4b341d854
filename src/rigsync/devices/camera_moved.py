"""Whether a fixed camera has moved since its reference image was taken.

Arms and objects move too, but each in its own part of the image. So features are matched, each
small cell gets one vote, and the motion whose votes span the most of the image is the camera's.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from rigsync.spec.camera import calibration_path
from rigsync.spec.errors import DataError
from rigsync.spec.rig_file import RigFile

# Images are compared at this width at most, and the pixels below are of that size.
WORK_WIDTH = 640
MOVED_PX = 2.0
AGREE_PX = 1.5
CELL_PX = 24
MIN_VOTES = 12
MIN_SPAN = 0.2  # of the image's area

Pixels = NDArray[Any]


@dataclass(frozen=True)
class Movement:
    """`moved` and `shift_px` are None if the images cannot tell. `message` is for people."""

    moved: bool | None
    shift_px: float | None
    message: str


def reference_path(rig_file: RigFile, stream: str) -> Path | None:
    """Return the path of a camera's reference image, or None if it has none.

    That is the PNG file beside the stream's `camera_info` file, with the same stem.
    """
    path = calibration_path(rig_file, stream)
    return path.with_suffix(".png") if path and path.with_suffix(".png").is_file() else None


def camera_moved(reference: Path | Pixels, image: Pixels) -> Movement:
    """Find out whether a fixed camera has moved between a reference image and `image`.

    Both are grey or RGB uint8, and the reference may be a file. The result has `moved`, the shift
    in pixels of `image`, and a message. The first two are None if the sizes differ, or too little
    of the view matches.

    Raise a `DataError` if the file is no image.
    """
    before, now = _grey(reference), _grey(image)
    if before.shape != now.shape:
        sizes = [f"{grey.shape[1]}x{grey.shape[0]}" for grey in (now, before)]
        return Movement(None, None, "the image is {}, and its reference {}".format(*sizes))
    scale = min(1.0, WORK_WIDTH / now.shape[1])
    old, new = _votes(_features(before, scale), _features(now, scale))
    shifts = np.linalg.norm(new - old, axis=1)
    groups = [shifts < AGREE_PX]
    if len(old) >= MIN_VOTES:
        homography, agree = cv2.findHomography(old, new, cv2.RANSAC, AGREE_PX, maxIters=5000)
        groups += [] if homography is None else [agree.ravel() > 0]
    spans = [_area(old[group]) / (now.size * scale**2) for group in groups]
    if max(spans) < MIN_SPAN:
        message = "too little matches the reference: the view is dark, bare, covered or another one"
        return Movement(None, None, message)
    # A turn about the optical axis leaves the centre still, so the median would understate it.
    shift = float(np.percentile(shifts[groups[int(np.argmax(spans))]], 75))
    moved = shift > MOVED_PX
    message = f"{'moved by' if moved else 'within'} {shift / scale:.1f} px"
    return Movement(moved, shift / scale, f"{message} {'from' if moved else 'of'} its reference")


def _grey(image: Path | Pixels) -> Pixels:
    """Return an image, given as pixels or as a file, in grey.

    Raise a `DataError` if the file is no image.
    """
    if not isinstance(image, Path):
        return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    data = np.frombuffer(image.read_bytes(), np.uint8)
    grey = cv2.imdecode(data, cv2.IMREAD_GRAYSCALE) if len(data) else None
    if grey is None:
        raise DataError(f"{image} is no image", "Renew it with `rigsync board scan`.")
    return grey


def _features(grey: Pixels, scale: float) -> tuple[Pixels, Any]:
    """Return the SIFT points, (n, 2), and descriptors of a grey image that is resized by `scale`.

    The points are in pixels of the resized image. The descriptors are None if there are no points.
    """
    small = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    # Local equalisation evens out lamps and shadows.
    even = cv2.createCLAHE(3.0, (8, 8)).apply(small)
    points, descriptors = cv2.SIFT.create(contrastThreshold=0.02).detectAndCompute(even, None)
    return np.array([point.pt for point in points], np.float32).reshape(-1, 2), descriptors


def _votes(before: tuple[Pixels, Any], now: tuple[Pixels, Any]) -> tuple[Pixels, Pixels]:
    """Match two images' features, and return the matched points in `before` and in `now`.

    Each argument holds SIFT points and their descriptors. Only the best unambiguous match in each
    cell of `CELL_PX` is kept, so that a richly textured object cannot outvote the rest. Both
    results are empty if either image has fewer than `MIN_VOTES` points.
    """
    (old, old_descriptors), (new, new_descriptors) = before, now
    if min(len(old), len(new)) < MIN_VOTES:
        return old[:0], new[:0]
    pairs = cv2.BFMatcher().knnMatch(old_descriptors, new_descriptors, k=2)
    clear = [best for best, second in pairs if best.distance < 0.75 * second.distance]
    clear.sort(key=lambda match: -match.distance)
    cells = {tuple(old[match.queryIdx] // CELL_PX): match for match in clear}.values()
    return old[[match.queryIdx for match in cells]], new[[match.trainIdx for match in cells]]


def _area(points: Pixels) -> float:
    """Return the area of the points' convex hull, after the outermost points are left out.

    A stray match could widen the full hull. The area is 0 for fewer than `MIN_VOTES` points.
    """
    if len(points) < MIN_VOTES:
        return 0.0
    inner = np.delete(points, cv2.convexHull(points, returnPoints=False).astype(int), axis=0)
    return cv2.contourArea(cv2.convexHull(inner)) if len(inner) > 2 else 0.0
