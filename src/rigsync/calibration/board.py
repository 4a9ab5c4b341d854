"""The ChArUco board: draw it, find it in an image, and fit a camera to what was found.

The board's frame has its origin at the top left corner of the pattern, x along the long side,
y down the short side and z into the paper.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

NAME = "charuco_7x5_4x4_50"
SQUARES = (7, 5)
SQUARE_MM = 35.0
MIN_CORNERS = 10  # of 24; more than one row or column holds, so they never lie on a line
MAX_VIEWS = 40
MIN_VIEWS = 8
MIN_TILT_DEG = 10.0
MAX_LENS_DOUBT = 0.01  # The standard error of fx, fy, cx and cy, over the focal length.
_PAGE_MM = (279.4, 210.0)  # What A4 and US Letter have in common.
_MM_AN_INCH = 25.4

Array = NDArray[Any]


@dataclass(frozen=True)
class View:
    """Corners on the board, in squares, and where they are in one image."""

    squares: Array
    pixels: Array


@dataclass(frozen=True)
class Lens:
    matrix: Array
    distortion: Array
    views: int = 0


def pattern(square_px: int) -> Array:
    """Return the ChArUco calibration board as a grey image, with squares of this many pixels."""
    return np.asarray(_board().generateImage((SQUARES[0] * square_px, SQUARES[1] * square_px)))


def write_pdf(path: Path) -> None:
    """Write the calibration board as a PDF, to print at true size on A4 or US Letter."""
    from matplotlib.figure import Figure

    page = np.array(_PAGE_MM)
    figure = Figure(figsize=tuple(page / _MM_AN_INCH))
    width, height = np.array(SQUARES) * SQUARE_MM / page
    axes = figure.add_axes(((1 - width) / 2, (1 - height) / 2, width, height))
    axes.imshow(pattern(240), cmap="gray", interpolation="none", aspect="auto")
    axes.set_axis_off()
    note = f"Print at 100%. The long side must measure {SQUARES[0] * SQUARE_MM:g} mm."
    figure.text(0.5, 0.03, note, ha="center", size=8)
    figure.savefig(path, format="pdf")


def find(grey: Array) -> View | None:
    """Find the calibration board's corners in a grey image, or return None if under ten show.

    The result pairs each corner's place on the board, in squares, with its refined pixel position.
    """
    corners, ids, _, _ = cv2.aruco.CharucoDetector(_board()).detectBoard(grey)
    if ids is None or len(ids) < MIN_CORNERS:
        return None
    pixels: Array = np.asarray(corners, np.float32).reshape(-1, 2)
    # Some OpenCV releases put these corners half a pixel off. The window keeps clear of markers.
    gaps = np.linalg.norm(pixels[:, None] - pixels, axis=2)
    reach = int(np.clip(gaps[gaps > 0].min() / 7, 2, 10))
    stop = (cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 50, 0.001)
    pixels = cv2.cornerSubPix(grey, pixels, (reach, reach), (-1, -1), stop).reshape(-1, 2)
    return View(_board().getChessboardCorners()[ids.ravel()].reshape(-1, 3), pixels)


def fit_lens(views: list[View], size: tuple[int, int]) -> Lens | None:
    """Fit a camera matrix and distortion to views of the board, in images of (width, height).

    Near repeats and outliers are dropped. Return None if fewer than eight views differ, if their
    tilts are too alike, or if the fit fails or is too uncertain.
    """
    views = _most_different(views, size)
    if len(views) < MIN_VIEWS:
        return None
    try:
        errors = _calibrate(views, size)[-1].ravel()
        # Blur and rolling shutter bend the board in some views.
        views = [v for v, e in zip(views, errors, strict=True) if e <= 3 * np.median(errors)]
        _, matrix, distortion, turns, _, doubts, _, _ = _calibrate(views, size)
    except cv2.error:
        return None
    normals = np.array([cv2.Rodrigues(turn)[0][:, 2] for turn in turns])
    is_tilted = (normals @ normals.T).min() < np.cos(np.radians(2 * MIN_TILT_DEG))
    is_sure = doubts.ravel()[:4].max() <= MAX_LENS_DOUBT * matrix[0, 0]
    return Lens(matrix, distortion.ravel(), len(views)) if is_tilted and is_sure else None


def fit_pose(view: View, lens: Lens, square_mm: float) -> tuple[Array, Array, float]:
    """Return the camera's position and orientation in the board's frame, and the fit's error.

    The position is in metres, the orientation is a quaternion as x, y, z, w, and the error is the
    RMS in pixels. `square_mm` is the side of a printed square.
    """
    metres, pixels = view.squares.astype(float) * square_mm / 1000, view.pixels.astype(float)
    camera = lens.matrix, lens.distortion
    _, turn, shift = cv2.solvePnP(metres, pixels, *camera, flags=cv2.SOLVEPNP_IPPE)
    turn, shift = cv2.solvePnPRefineLM(metres, pixels, *camera, turn, shift)
    misses = cv2.projectPoints(metres, turn, shift, *camera)[0].reshape(-1, 2) - pixels
    half = np.linalg.norm(turn) / 2
    quaternion = np.append(-turn.ravel() * np.sinc(half / np.pi) / 2, np.cos(half))
    position = -cv2.Rodrigues(turn)[0].T @ shift.ravel()
    return position, quaternion, float(np.sqrt(np.mean(np.sum(misses**2, axis=1))))


def outline(view: View) -> Array:
    """Return the pixel positions of the board's four outermost corners, as eight flat numbers.

    They come from a homography, so hidden corners are given too.
    """
    homography = cv2.findHomography(view.squares[:, :2], view.pixels)[0]
    ends = [[x, y] for x in (1, SQUARES[0] - 1) for y in (1, SQUARES[1] - 1)]
    return cv2.perspectiveTransform(np.array([ends], float), homography).ravel()


def _most_different(views: list[View], size: tuple[int, int]) -> list[View]:
    """Pick up to 40 views of the board that differ most from each other.

    A view is left out if its corners lie within 3% of the image's longer side of a chosen one's.
    Repeats of one view would only make the fit look surer than it is.
    """
    outlines = np.array([outline(view) for view in views])
    gaps = np.full(len(views), np.inf)
    chosen: list[View] = []
    while len(chosen) < MAX_VIEWS and gaps.max(initial=0) > 0.03 * max(size):
        chosen.append(views[index := int(gaps.argmax())])
        gaps = np.minimum(gaps, np.abs(outlines - outlines[index]).max(axis=1))
    return chosen


def _calibrate(views: list[View], size: tuple[int, int]) -> Any:
    """Return the result of `cv2.calibrateCameraExtended` on these views of the board."""
    points = [view.squares for view in views], [view.pixels for view in views]
    return cv2.calibrateCameraExtended(*points, size, np.eye(3), np.zeros(5))


def _board() -> Any:
    """Return the ChArUco board that rigsync prints."""
    markers = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50)
    return cv2.aruco.CharucoBoard(SQUARES, 1.0, 0.7, markers)
