"""Calibrate a camera from a recording of the board, and keep the result beside the rig file."""

from __future__ import annotations

import datetime
import hashlib
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import yaml

from rigsync.calibration import board
from rigsync.episodes.recording import Recording
from rigsync.spec.camera import CameraCalibration, Matrix, Scan, load_calibration
from rigsync.spec.errors import DataError
from rigsync.spec.rig_file import RigFile
from rigsync.spec.yaml_edit import replace_text, with_values

FOLDER = "calibration"
MAX_IMAGES = 200
STILL_NS = 300_000_000
STILL_PX = 1.5  # These two are for an image 640 wide, and grow with it.
MAX_ERROR_PX = 1.0


@dataclass(frozen=True)
class Scanned:
    calibration: CameraCalibration
    scan: Scan
    reference_png: bytes


def scan_camera(recording: Recording, name: str, square_mm: float) -> Scanned:
    """Calibrate the camera `name` from a recording of the printed board. Nothing is stored.

    The lens comes from up to about 200 images of the whole recording, or is the camera's stored one
    if they show too few poses. The pose and the reference image come from the last image, in which
    the board must lie still. Raise a `DataError` if the bag does not show the board well enough.
    """
    stamps_ns = recording.series[name].stamps_ns
    # Two cameras end within a frame or so of each other, and so see the board in one place.
    last = len(stamps_ns) - 1
    if last < 1:
        raise DataError("the bag holds no video of it", "Record the board with this camera.")
    earlier = min(int(np.searchsorted(stamps_ns, stamps_ns[last] - STILL_NS)), last - 1)
    indices = sorted({*np.linspace(0, last, MAX_IMAGES).astype(int).tolist(), earlier, last})
    views = {}
    for index, image in zip(indices, recording.images(name, indices), strict=True):
        if view := board.find(image.frame.to_ndarray(format="gray")):
            views[index] = view
    size = image.frame.width, image.frame.height
    scale = max(1.0, size[0] / 640)
    if not views:
        remedy = "Show it the board of `rigsync board print`, closer and in even light."
        raise DataError("no image shows the board", remedy)
    remedy = "End the recording with the board lying still in view for a second."
    if not {earlier, last} <= set(views):
        raise DataError("the last images do not show the board", remedy)
    if np.abs(board.outline(views[earlier]) - board.outline(views[last])).max() > STILL_PX * scale:
        raise DataError("the board or the camera still moves in the last images", remedy)
    lens = board.fit_lens(list(views.values()), size) or _known_lens(recording.rig_file, name, size)
    position, orientation, error_px = board.fit_pose(views[last], lens, square_mm)
    if not error_px <= MAX_ERROR_PX * scale:
        remedy = "Glue the board to something flat, fix the focus, and scan it at many tilts."
        raise DataError(f"the best fit misses the corners by {error_px:.1f} px", remedy)
    png = cv2.imencode(".png", image.frame.to_ndarray(format="bgr24"))[1].tobytes()
    day = datetime.datetime.now(datetime.timezone.utc).date()
    digest = hashlib.sha256(png + lens.matrix.tobytes() + position.tobytes()).hexdigest()
    scan = Scan(
        id=f"{name}-{day:%Y%m%d}-{digest[:8]}",
        date=day,
        board=board.NAME,
        square_mm=square_mm,
        lens_views=lens.views,
        error_px=round(error_px, 3),
        position_m=position.round(6).tolist(),
        orientation_xyzw=orientation.round(7).tolist(),
    )
    calibration = CameraCalibration(
        camera_name=name,
        image_width=size[0],
        image_height=size[1],
        camera_matrix=_matrix(lens.matrix),
        distortion_coefficients=_matrix(lens.distortion[None]),
        scan=scan,
    )
    return Scanned(calibration, scan, png)


def store(rig_path: Path, name: str, scanned: Scanned) -> Path:
    """Save a camera's calibration and reference image, and point the rig file at them.

    They go into `calibration/` beside the rig file, where earlier calibrations stay. Return the
    path of the new YAML file.
    """
    relative = f"{FOLDER}/{scanned.scan.id}.yaml"
    path, rig_file = rig_path.parent / relative, RigFile.load(rig_path)
    text = RigFile(with_values(rig_file, {("streams", name, "camera_info"): relative})).text
    content = scanned.calibration.model_dump(mode="json")
    # ROS's reader insists on these two.
    matrix = np.reshape(scanned.calibration.camera_matrix.data, (3, 3))
    for key, rows in (
        ("rectification_matrix", np.eye(3)),
        ("projection_matrix", matrix @ np.eye(3, 4)),
    ):
        content[key] = _matrix(rows).model_dump(mode="json")
    content["scan"] = content.pop("scan")
    path.parent.mkdir(exist_ok=True)
    path.with_suffix(".png").write_bytes(scanned.reference_png)
    path.write_text(yaml.safe_dump(content, sort_keys=False, default_flow_style=None))
    replace_text(rig_path, text)
    return path


def _known_lens(rig_file: RigFile, name: str, size: tuple[int, int]) -> board.Lens:
    """Return the lens of the calibration that the rig file names for a camera.

    Raise a `DataError` if there is none, or it is for another image size or distortion model.
    """
    known = load_calibration(rig_file, name)
    if known is None or known.size != size or known.distortion_model != "plumb_bob":
        remedy = "Move it slowly over the whole image, tilting it about 30 degrees each way."
        raise DataError("the board was not seen in enough poses to measure the lens", remedy)
    matrix = np.reshape(known.camera_matrix.data, (3, 3))
    return board.Lens(matrix, np.array(known.distortion_coefficients.data))


def _matrix(rows: board.Array) -> Matrix:
    """Turn an array into the matrix form of a ROS calibration file."""
    return Matrix(
        rows=rows.shape[0], cols=rows.shape[1], data=tuple(rows.ravel().round(7).tolist())
    )
