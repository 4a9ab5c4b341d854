"""Score the simulated rig's recordings and datasets against its truth."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import av
import numpy as np
import pyarrow.parquet as pq

from rigsync.bags.series import values_at
from rigsync.datasets.episode import camera_key
from rigsync.datasets.lerobot.v3 import LeRobotV3
from rigsync.datasets.manifest import load_index
from rigsync.devices.sim.score import picture_to_state_ms
from rigsync.episodes.recording import Recording
from rigsync.timing.sampling import Values


def dataset_errors_ms(root: Path, episodes: Iterable[int], camera: str, seed: int = 0) -> Values:
    """Return the absolute ms between each step's image and state, in a simulated rig's dataset.

    The steps of these episodes are put together, without those at which the arm is too still to
    tell. The error is infinite for a state that the arm never had near that time. `seed` is the
    simulation's.
    """
    layout, errors_ms = load_index(root).layout, []
    for index in episodes:
        files = LeRobotV3().episode_files(layout, index)
        states = pq.read_table(root / files["data"])["observation.state"].to_pylist()
        with av.open(root / files[camera_key(camera)]) as video:
            frames = (frame.to_ndarray(format="rgb24") for frame in video.decode(video=0))
            errors_ms.append(
                picture_to_state_ms((f.astype(np.uint8) for f in frames), states, seed)
            )
    return _sizes(np.concatenate(errors_ms))


def recording_errors_ms(recording: Recording, camera: str, every: int = 5) -> Values:
    """Return the absolute ms between image and state at every nth step of a simulated recording.

    Steps at which the arm is too still to tell are left out. The state must be the stream "arm",
    and the simulation's seed 0.
    """
    steps = recording.alignment[::every]
    images = recording.images(camera, steps.matches[camera].closest.tolist())
    frames = (image.frame.to_ndarray(format="rgb24").astype(np.uint8) for image in images)
    return _sizes(picture_to_state_ms(frames, values_at(recording.series, steps)["arm"]))


def _sizes(errors_ms: Values) -> Values:
    """Return the absolute values of the errors, without NaNs."""
    return np.abs(errors_ms[~np.isnan(errors_ms)])
