"""Measure a dataset of the simulated rig against the truth."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from rigsync.devices.sim.arm import JOINTS, Floats
from rigsync.devices.sim.time_code import Pixels, read_time_code
from rigsync.devices.sim.world import World
from rigsync.spec.errors import DataError

_SEARCH_MS = np.arange(-400, 401, 2)
_MIN_SPEED_PER_MS = 5e-5  # Slower than this, the encoders' noise would pass for a timing error.
_TIE_PER_MS = 1e-7  # A state within a pause fits many times: take the one nearest the image.
_MAX_DISTANCE = 1e-3  # From the arm's true path, in joint space.


def picture_to_state_ms(images: Iterable[Pixels], states: ArrayLike, seed: int = 0) -> Floats:
    """Measure for each step how much later the arm was in its state than its image was taken.

    `images` are one camera's decoded frames, (height, width, 3) each, and `states` the rows of
    `observation.state`. The result is NaN where the arm stood too still to tell, and infinite
    where the arm was never in that state within 0.4 s of the image.

    Raise a `DataError` if an image has no readable time code.
    """
    world, errors_ms = World(seed), []
    for step, (image, state) in enumerate(zip(images, np.asarray(states, float), strict=True)):
        exposure_ns = read_time_code(image)
        if exposure_ns is None:
            cause = f"The image of step {step} has no readable time code"
            raise DataError(cause, "Use a simulated camera's images, not cropped or resized.")
        errors_ms.append(_error_ms(world, exposure_ns, state[: len(JOINTS)]))
    return np.array(errors_ms, float)


def _error_ms(world: World, exposure_ns: int, state: Floats) -> float:
    """Return how many ms after an exposure the simulated arm was in `state`, negative if before.

    It is NaN if the arm moved too little to tell, and infinite if it was never in that state within
    0.4 s.
    """
    path = world.joints(exposure_ns + _SEARCH_MS * 1_000_000)
    legs, step_ms = np.diff(path, axis=0), _SEARCH_MS[1] - _SEARCH_MS[0]
    lengths = np.linalg.norm(legs, axis=1)
    along = np.clip(((state - path[:-1]) * legs).sum(axis=1) / (lengths**2 + 1e-30), 0, 1)
    distances = np.linalg.norm(path[:-1] + along[:, None] * legs - state, axis=1)
    best, exposed = np.argmin(distances + _TIE_PER_MS * np.abs(_SEARCH_MS[:-1])), len(legs) // 2
    if not distances[best] < _MAX_DISTANCE:
        return np.inf
    if max(lengths[best], lengths[exposed]) < _MIN_SPEED_PER_MS * step_ms:
        return np.nan
    return float(_SEARCH_MS[best] + along[best] * step_ms)
