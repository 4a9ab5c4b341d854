"""Sessions of short episodes with a known camera latency, drawn small enough to make hundreds.

The images go through the same tracking and fitting as real footage. Only the bag is left out.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from rigsync.bags.sidecar import new_entry
from rigsync.episodes.latencies import METHOD, latencies, measurable
from rigsync.spec.rig_file import RigFile
from rigsync.timing.image_motion import watch
from rigsync.timing.latency import episode_evidence
from rigsync.timing.latency_pool import pool
from rigsync.timing.traces import Joints, Trace

WIDTH, HEIGHT = 96, 72
JOINTS = 5
RATE_HZ = 15
JOINT_RATE_HZ = 50
CASES = ("plain", "repeated frames", "stale joints", "rolling shutter", "zero latency", "a change")
_ROWS, _COLUMNS = np.mgrid[:HEIGHT, :WIDTH].astype(np.float32)
_NOISE = np.random.default_rng(0).normal(0, 2, (64, HEIGHT, WIDTH)).astype(np.float32)
_RIG = RigFile(
    "schema: 1\nrig: {id: made, robot: arm}\nfps: 15\nstreams:\n"
    "  top: {topic: /top, kind: camera}\n  arm: {topic: /arm, kind: joints, joints: [a, b]}\n"
).rig


@dataclass(frozen=True)
class Outcome:
    """How a session came out. Errors are means over its episodes."""

    case: str
    error_before_ms: float
    error_after_ms: float
    holds: list[bool]  # for each interval that was given, whether it holds the truth
    widths_ms: list[float]


def outcome(seed, most_episodes=50):
    """Measure a session, and apply the result as `convert` would."""
    case, truths_ms, evidence = session(seed, most_episodes)
    applied_ms, holds, widths_ms = [], [], []
    for run in pool(evidence):
        applied_ms += [_applied_ms(run.estimate)] * len(run.episodes)
        if not run.estimate.doubt:
            errors_ms = np.abs(truths_ms[list(run.episodes)] - run.estimate.latency_ms)
            holds.append(bool((errors_ms <= run.estimate.uncertainty_ms).all()))
            widths_ms.append(run.estimate.uncertainty_ms)
    before_ms, after_ms = np.abs(truths_ms).mean(), np.abs(truths_ms - applied_ms).mean()
    return Outcome(case, before_ms, after_ms, holds, widths_ms)


def session(seed, most_episodes=50):
    """Return a session's case, and each episode's true latency and evidence."""
    rng = np.random.default_rng(seed)
    case = CASES[seed % len(CASES)]
    count = round(np.exp(rng.uniform(np.log(5), np.log(most_episodes))))
    latencies_ms = np.full(count, 0.0 if case == "zero latency" else rng.uniform(20, 160))
    if case == "a change":
        latencies_ms[count // 2 :] += rng.uniform(30, 80)
    rig = MadeRig(rng, case, is_jerky=rng.random() < 0.5, is_on_wrist=rng.random() < 0.5)
    cv2.setNumThreads(1)
    with threadpool_limits(1, "blas"):
        evidence = [episode_evidence(rig.episode(rng.uniform(4, 15), ms)) for ms in latencies_ms]
    return case, latencies_ms, evidence


class MadeRig:
    """A camera on the wrist, or a fixed one that sees two links come and go among clutter.

    A latency is the mean age of the middle row of a frame, less that of the joints' readings.
    """

    def __init__(self, rng, case="plain", is_jerky=True, is_on_wrist=True):
        self._rng, self._is_jerky, self._is_on_wrist = rng, is_jerky, is_on_wrist
        self._camera_hz = rng.uniform(8, 13) if case == "repeated frames" else None
        self._read_every = rng.integers(3, 7) if case == "stale joints" else 1
        self._readout_s = rng.uniform(0.01, 0.03) if case == "rolling shutter" else 0.0
        self._mixing = rng.normal(0, 1, (2, 2, JOINTS, 4)) / np.sqrt(JOINTS)
        self._middle = rng.uniform(0.25, 0.75, 2) * (WIDTH, HEIGHT)
        self._link = _texture(rng, 64)

    def episode(self, seconds, latency_ms):
        rng = self._rng
        path = _reaches(rng, seconds) if self._is_jerky else _waves(rng)
        joint_s = np.arange(0, seconds, 1 / JOINT_RATE_HZ)
        read_s = joint_s[np.arange(len(joint_s)) // self._read_every * self._read_every]
        readings = np.round(path(read_s) / 0.0015) * 0.0015  # An encoder of 12 bits.
        stamps_s = np.arange(rng.uniform(0, 1 / RATE_HZ), seconds, 1 / RATE_HZ)
        exposures_s = stamps_s + rng.normal(0, 0.002, len(stamps_s))
        if self._camera_hz:
            phase = rng.random()
            exposures_s = (np.floor(stamps_s * self._camera_hz + phase) - phase) / self._camera_hz
            exposures_s += 0.5 / self._camera_hz
        exposures_s -= latency_ms / 1e3 + (self._read_every - 1) / 2 / JOINT_RATE_HZ
        images = self._images(path, exposures_s)
        levels, tracks = watch(images, len(stamps_s), 2 * RATE_HZ)
        return Trace(_ns(stamps_s), levels, Joints(_ns(joint_s), readings), tracks)

    def _images(self, path, exposures_s):
        rng = self._rng
        scene, drift = _texture(rng, 256), _waves(rng)
        # Each frame's top, middle and bottom row, and between them the others.
        times_s = exposures_s[:, None] + self._readout_s * np.array([-0.5, 0, 0.5])
        joints = path(times_s.ravel())
        rows = np.polynomial.polynomial.polyvander(np.linspace(-1, 1, HEIGHT), 2)
        between = rows @ np.linalg.inv(np.polynomial.polynomial.polyvander([-1, 0, 1], 2))
        places = [
            (between @ (joints @ a + 0.5 * np.sin(joints @ b)).reshape(-1, 3, 4)).astype(np.float32)
            for a, b in self._mixing
        ]
        passer_by = drift(exposures_s)[:, :4, None].swapaxes(1, 2).astype(np.float32)
        for frame, exposure_s in enumerate(exposures_s):
            if self._is_on_wrist:
                image = _warped(scene, places[0][frame], (WIDTH / 2, HEIGHT / 2))[0]
            else:
                image = scene[:HEIGHT, :WIDTH].astype(np.float32)
                for link in places[0][frame], (places[0][frame] + places[1][frame] / 2):
                    image = _over(image, self._link, link, self._middle, 13)
            image = _over(image, scene, passer_by[frame], (WIDTH * 0.1, HEIGHT * 0.9), 8)
            image = image * (0.95 + 0.05 * np.sin(0.7 * exposure_s))
            grey = cv2.convertScaleAbs(image + _NOISE[round(exposure_s * 997) % len(_NOISE)])
            yield cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)


def _applied_ms(estimate):
    streams = {} if estimate.doubt else {"top": [estimate.latency_ms, estimate.uncertainty_ms]}
    entry = latency_entry(_RIG, streams, {"top": "SCANT"})
    return latencies(_RIG, [entry])["top"].latency_ms


def latency_entry(rig, streams, doubts=None, **more):
    """A sidecar's result, with each of `streams` as its latency and its uncertainty."""
    content = {"streams": streams, "doubts": doubts or {}, "shared": [], "leads_ms": {}} | more
    return new_entry("latency", method=METHOD, keys=measurable(rig), **content)


def _ns(times_s):
    return 10**18 + np.rint(times_s * 1e9).astype(np.int64)


def _texture(rng, size):
    noise = cv2.GaussianBlur(rng.normal(0, 1, (size, size)).astype(np.float32), (0, 0), 2.5)
    return np.clip(128 + 45 * noise / noise.std(), 10, 245).astype(np.float32)


def _warped(texture, place, middle):
    """Return a texture as seen at `place`, and each pixel's distance from its centre.

    A place is (rows, 4): for each row a shift across and down, a turn and a zoom.
    """
    across, down, turn, zoom = place.T[..., None]
    x, y = _COLUMNS - np.float32(middle[0]) - 25 * across, _ROWS - np.float32(middle[1]) - 20 * down
    cos, sin = np.cos(0.3 * turn) * (1 + 0.1 * zoom), np.sin(0.3 * turn) * (1 + 0.1 * zoom)
    maps = cos * x - sin * y + len(texture) / 2, sin * x + cos * y + len(texture) / 2
    return cv2.remap(texture, *maps, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT), cv2.magnitude(
        x, y
    )


def _over(image, texture, place, middle, radius_px):
    disc, distances_px = _warped(texture, place, middle)
    return image + np.clip(radius_px - distances_px, 0, 1) * (disc - image)


def _waves(rng):
    """Smooth motion: three slow sine waves in each joint."""
    hz, phases = rng.uniform(0.08, 0.7, (3, JOINTS)), rng.uniform(0, 2 * np.pi, (3, JOINTS))
    return lambda t: 0.3 * np.sin(2 * np.pi * hz * t[:, None, None] + phases).sum(axis=1)


def _reaches(rng, seconds):
    """Jerky motion: minimum-jerk reaches that overlap, with pauses between some."""
    starts_s = np.cumsum(0.3 + rng.exponential(0.6, round(2 * seconds))) - 1.2
    lengths_s = rng.uniform(0.4, 1.3, (len(starts_s), JOINTS))
    moves = np.diff(rng.uniform(-0.7, 0.7, (len(starts_s), JOINTS)), axis=0, prepend=0)

    def path(times_s):
        u = np.clip((times_s[:, None, None] - starts_s[:, None]) / lengths_s, 0, 1)
        return (moves * u * u * u * (10 - 15 * u + 6 * u * u)).sum(axis=1)

    return path
