"""Sum up one episode in a few figures and thumbnails, so that thousands can be compared."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, ValidationError

from rigsync.bags.images.face_detector import has_detector
from rigsync.bags.images.footage import image_reader
from rigsync.bags.images.image import fit
from rigsync.bags.series import values_at
from rigsync.bags.sidecar import digest
from rigsync.episodes.demonstrations import Demonstration
from rigsync.episodes.drafting.survey import GRIPPER_OR_DIGIT
from rigsync.episodes.recording import Recording
from rigsync.spec.checks import rules_in_use
from rigsync.spec.errors import DataError
from rigsync.spec.home import read_cache, write_cache
from rigsync.spec.model import Model
from rigsync.spec.vocabulary import Kind, Mount
from rigsync.timing.activity import moving
from rigsync.timing.align import runs
from rigsync.timing.sampling import Values

THUMBNAIL_SHAPE = (36, 48, 3)
_PREVIEW_SIZE = (160, 120)
_SAMPLES = 20
# Deliberate motion is slower than this, so what smoothing takes away is shaking.
_SMOOTHING_S = 0.3
_SHORTEST_PAUSE_S = 0.5


class Joint(Model):
    """One dimension of the robot's state over an episode, in its own unit.

    `shake`, `jerk` and `tracking_error` are root mean squares. `grasps` counts the times that a
    gripper went from one end of its range to the other and back. `samples` are evenly spaced in
    time.
    """

    stream: str
    is_gripper: bool
    first: float
    last: float
    low: float
    high: float
    shake: float
    jerk: float
    tracking_error: float
    grasps: int
    samples: tuple[float, ...]


class View(Model):
    """What a camera shows. `change` is how far a typical pixel moves, in levels of 255.

    `preview` is a JPEG of the middle step. It `is_carried` if it is mounted on a head or a wrist.
    """

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    thumbnail: bytes
    preview: bytes
    change: float
    sharpness: float
    is_carried: bool

    @property
    def pixels(self) -> NDArray[np.float32]:
        """Return the camera's thumbnail as an array of floats."""
        return np.frombuffer(self.thumbnail, np.uint8).reshape(THUMBNAIL_SHAPE).astype(np.float32)


class Profile(Model):
    """One episode. `motion` is a digest that two episodes share only if they move exactly alike.

    `constant` names the dimensions of the state and of the commands that never change.
    """

    episode_id: str
    name: str = ""
    task: str
    off: tuple[str, ...]
    length_s: float
    paused_s: float
    motion: str
    constant: dict[str, tuple[str, ...]]
    joints: dict[str, Joint]
    views: dict[str, View]


def profile_of(demonstration: Demonstration) -> Profile:
    """Return the figures and thumbnails by which a demonstration is compared with others.

    They come from the user's cache. If it is new or has changed, they are measured from the bag and
    cached. Raise a `DataError` if it cannot be read or has no step.
    """
    key = digest(rules_in_use(), demonstration.bag.content_key, demonstration.fingerprint)
    name = f"profiles/{key}" if has_detector() else f"profiles/{key}-no-detector"
    with contextlib.suppress(ValidationError):
        return Profile.model_validate_json(read_cache(name) or b"")
    profile = _measure(demonstration)
    write_cache(name, profile.model_dump_json().encode())
    return profile


def _measure(demonstration: Demonstration) -> Profile:
    """Measure the figures by which a demonstration is compared with others.

    Raise a `DataError` if it has no step.
    """
    recording = demonstration.recording()
    rig, at_steps = recording.rig, values_at(recording.series, recording.alignment)
    states = [n for n in rig.of_kind(Kind.JOINTS, Kind.GRIPPER, Kind.POSE) if n in at_steps]
    commands = [name for name in rig.of_kind(Kind.COMMAND) if name in at_steps]
    if not (steps := len(recording.alignment.steps_ns)):
        raise DataError("It has no step", "Record it again.")
    motion = np.hstack([np.empty((steps, 0)), *(at_steps[name] for name in states + commands)])
    cameras = [name for name in rig.of_kind(Kind.CAMERA) if name in recording.series]
    return Profile(
        episode_id=demonstration.record.episode_id,
        task=demonstration.record.instruction,
        off=rig.thresholds(demonstration.record.task_id, demonstration.record.instruction).off,
        length_s=steps / rig.fps,
        paused_s=_paused_s(motion, rig.fps),
        motion=digest(motion.tobytes().hex()) if moving(motion, rig.fps).any() else "",
        constant={
            name: tuple(np.compress(np.ptp(at_steps[name], axis=0) == 0, rig.dimension_names(name)))
            for name in states + commands
        },
        joints=dict(_joints(recording, states, at_steps)),
        views={name: _view(recording, name) for name in cameras},
    )


def _paused_s(motion: Values, fps: int) -> float:
    """Add up the seconds of rest between the first and the last motion, without the brief rests."""
    rests = runs(~moving(motion, fps))
    lengths_s = [(end - first) / fps for first, end in rests if first > 0 and end < len(motion)]
    return sum(length_s for length_s in lengths_s if length_s >= _SHORTEST_PAUSE_S)


def _joints(
    recording: Recording, states: list[str], at_steps: dict[str, Values]
) -> Iterator[tuple[str, Joint]]:
    """Yield each joint's name with its range, shaking, jerk, tracking error and grasps.

    Of a pose, only the position is taken. A joint with no command has a tracking error of 0.
    """
    rig = recording.rig
    commands = {state: command for command, state in recording.followers.items()}
    for stream in states:
        kind = rig.streams[stream].kind
        # A pose's rotation leaps between equal forms, so only its position is compared.
        names = rig.dimension_names(stream)[: 3 if kind is Kind.POSE else None]
        for column, name in enumerate(names):
            values = at_steps[stream][:, column].astype(float)
            command = commands.get((stream, column))
            wanted = at_steps[command[0]][:, command[1]] if command else values
            is_switch = len(np.unique(values)) == 2
            is_of_hand = bool(GRIPPER_OR_DIGIT.search(name)) or "hand" in name.lower()
            joint = Joint(
                stream=stream,
                is_gripper=kind is Kind.GRIPPER or is_switch or is_of_hand,
                first=values[0],
                last=values[-1],
                low=values.min(),
                high=values.max(),
                shake=_shake(values, rig.fps),
                jerk=_root_mean_square(np.diff(values, 3)) * rig.fps**3,
                tracking_error=_root_mean_square(wanted - values),
                grasps=_grasps(values),
                samples=values[np.linspace(0, len(values) - 1, _SAMPLES, dtype=int)].tolist(),
            )
            yield name, joint


def _shake(values: Values, fps: int) -> float:
    """Return the root mean square of what is left of a signal once its slow motion is removed.

    A signal that is too short to smooth gives 0.
    """
    half = max(round(_SMOOTHING_S * fps / 2), 1)
    if len(values) <= 4 * half:
        return 0.0
    window = np.hanning(2 * half + 3)[1:-1]
    for _ in range(2):  # One pass leaves some of the curve of a quick, smooth reach.
        values = values[half:-half] - np.convolve(values, window / window.sum(), "valid")
    return _root_mean_square(values)


def _grasps(values: Values) -> int:
    """Count a gripper's grasps, as pairs of swings between its low and high values."""
    low, high = values.min() + np.ptp(values) * np.array([0.3, 0.7])
    is_high = values[(values < low) | (values > high)] > high
    return (int(np.count_nonzero(np.diff(is_high))) + 1) // 2


def _root_mean_square(values: Values) -> float:
    """Return the root mean square of the values, or 0 for none."""
    return float(np.sqrt(np.mean(np.square(values)))) if len(values) else 0.0


def _preview(recording: Recording, camera: str, index: int) -> bytes:
    """Return a small JPEG of a camera's image at this index of its series, for reports.

    The bytes are empty if its faces are to be blurred and no detector is installed.
    """
    import cv2  # It is slow to load, and a profile is mostly in the cache.

    if recording.blurs_faces and not has_detector():
        return b""
    series = recording.series[camera]
    image = fit(image_reader(recording.bag, series, recording.fallback)(index), series.stream)
    pixels = image.frame.reformat(*_PREVIEW_SIZE, "rgb24", interpolation="AREA").to_ndarray()
    return cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 70])[1].tobytes()


def _view(recording: Recording, camera: str) -> View:
    """Sum up what a camera shows from its images at the first, the middle and the last step.

    The thumbnail and the sharpness are their medians, which show what stays in place.
    """
    indices = recording.alignment.matches[camera].closest
    series, (width, height) = recording.series[camera], _PREVIEW_SIZE
    image_at = image_reader(recording.bag, series.for_measuring, recording.fallback)
    thumbnails, sharpnesses = [], []
    for index in indices[[0, len(indices) // 2, -1]].tolist():
        cropped = fit(image_at(index), series.stream)  # A crop may be there to hide someone.
        frame = cropped.frame.reformat(width, height, "rgb24", interpolation="AREA")
        grey = frame.to_ndarray().mean(axis=2)
        curvature = np.abs(np.diff(grey, 2)).mean() + np.abs(np.diff(grey, 2, axis=0)).mean()
        sharpnesses.append(curvature / (grey.std() + 1))
        small = frame.reformat(THUMBNAIL_SHAPE[1], THUMBNAIL_SHAPE[0], interpolation="AREA")
        thumbnails.append(small.to_ndarray().astype(int))
    return View(
        thumbnail=np.median(thumbnails, axis=0).astype(np.uint8).tobytes(),
        preview=_preview(recording, camera, int(indices[len(indices) // 2])),
        change=float(np.median(np.abs(thumbnails[1] - thumbnails[0]))),
        sharpness=float(np.median(sharpnesses)),
        is_carried=series.stream.mount in (Mount.HEAD, Mount.WRIST),
    )
