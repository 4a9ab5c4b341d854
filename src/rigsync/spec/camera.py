"""A camera's calibration file: the YAML of ROS's camera_calibration, and what a board scan adds."""

from __future__ import annotations

import datetime
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, PositiveInt, field_validator, model_validator

from rigsync.spec.errors import UsageError
from rigsync.spec.model import FirstVersion, Model, problem
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import UNKNOWN
from rigsync.spec.yaml_file import YamlFile, read_text


class Matrix(Model):
    model_config = ConfigDict(extra="ignore")
    rows: int
    cols: int
    data: tuple[float, ...]


class Scan(Model):
    """One board scan. The pose is that of the camera's optical frame, in the board's frame.

    Attributes:
        version, id, date: The format's version, the file's name, and the UTC day of the scan.
        board, square_mm: A ChArUco board of 7x5 squares with markers from `DICT_4X4_50`, and the
            side of a square.
        lens_views: How many views the lens was fitted to; 0 if the lens was kept.
        error_px: The RMS miss of the last frame's corners. Over 1 px for each 640 of width, the
            scan fails.
        position_m, orientation_xyzw: The camera's optical frame in the board's, which has its
            origin at the pattern's top left, x along the long side, y down and z into the paper.
    """

    version: FirstVersion = 1
    id: str
    date: datetime.date
    board: str
    square_mm: float
    lens_views: int
    error_px: float
    position_m: tuple[float, float, float]
    orientation_xyzw: tuple[float, float, float, float]


class CameraCalibration(Model):
    """It describes images as recorded, before any `crop` or `size`."""

    model_config = ConfigDict(extra="ignore")
    camera_name: str = UNKNOWN
    image_width: PositiveInt
    image_height: PositiveInt
    camera_matrix: Matrix
    distortion_model: str = "plumb_bob"
    distortion_coefficients: Matrix
    scan: Scan | None = None

    @field_validator("camera_name", mode="before")
    @classmethod
    def _may_be_blank(cls, value: Any) -> Any:
        """Treat a blank value as 'unknown'."""
        return value or UNKNOWN

    @model_validator(mode="after")
    def _check(self) -> CameraCalibration:
        """Refuse a camera matrix or distortion coefficients of the wrong form."""
        matrix, remedy = self.camera_matrix.data, "Calibrate the camera again."
        if len(matrix) != 9 or min(matrix[0], matrix[4]) <= 0:
            raise problem("camera_matrix", "it needs 9 numbers, with fx and fy above 0", remedy)
        if self.distortion_model == "plumb_bob" and len(self.distortion_coefficients.data) != 5:
            raise problem("distortion_coefficients", "plumb_bob needs 5 numbers", remedy)
        return self

    @property
    def size(self) -> tuple[int, int]:
        """Return the calibrated image's width and height in pixels."""
        return self.image_width, self.image_height

    @classmethod
    def load(cls, path: Path) -> CameraCalibration:
        """Read and validate a camera calibration file in YAML."""
        file = YamlFile(read_text(path), str(path))
        return file.validate(cls, file.data)


def calibration_path(rig_file: RigFile, stream: str) -> Path | None:
    """Return the path of a camera's calibration file, or None if the rig names none."""
    name = rig_file.rig.streams[stream].camera_info
    return rig_file.beside(name) if name else None


def load_calibration(rig_file: RigFile, stream: str) -> CameraCalibration | None:
    """Load the calibration file that a stream's `camera_info` names, or return None without one.

    Raise a `UsageError` if that file is missing or not valid.
    """
    path = calibration_path(rig_file, stream)
    try:
        return CameraCalibration.load(path) if path else None
    except UsageError as error:
        raise rig_file.error(("streams", stream, "camera_info"), *error.args) from None


def load_calibrations(rig_file: RigFile) -> dict[str, CameraCalibration | None]:
    """Load each stream's camera calibration, by name, with None where it has none."""
    return {name: load_calibration(rig_file, name) for name in rig_file.rig.streams}
