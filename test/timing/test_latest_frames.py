import numpy as np
import pytest

from rigsync.timing.latest_frames import exposures_ns, late_rows

TICKS_S = np.arange(1200) / 30


def changes_of(exposed_s, seed):
    """Of a scene whose speed varies, with a codec's noise."""
    path = 120 * exposed_s + 30 * np.sin(2 * exposed_s) + 10 * np.sin(4.7 * exposed_s)
    rng = np.random.default_rng(seed)
    return np.hypot(np.diff(path) * rng.normal(1, 0.05, len(path) - 1), 0.3)


@pytest.mark.parametrize("camera_hz", [29.9, 29.97, 30.05])
@pytest.mark.parametrize("seed", range(3))
def test_each_image_gets_its_own_age(seed, camera_hz):
    frames_s = np.arange(-5, 1300) / camera_hz
    arrived_s = np.maximum.accumulate(frames_s + np.random.default_rng(seed).gamma(2, 0.006, 1305))
    exposed_s = frames_s[np.searchsorted(arrived_s, TICKS_S) - 1]
    ticks_ns = np.rint(TICKS_S * 1e9).astype(np.int64)
    found_ns = exposures_ns(ticks_ns, late_rows(changes_of(exposed_s, seed)))
    assert (np.diff(found_ns) > 0).all()
    assert np.std(found_ns / 1e9 - exposed_s) < 0.7 * np.std(TICKS_S - exposed_s)


@pytest.mark.parametrize("camera_hz", [15, 20, 25, 29.97, 30, 60])
def test_a_punctual_camera_is_left_alone(camera_hz):
    exposed_s = np.floor(TICKS_S * camera_hz + 0.5) / camera_hz
    assert late_rows(changes_of(exposed_s, 0)) == []


@pytest.mark.parametrize("changes", [np.zeros(100), np.ones(3), np.empty(0)])
def test_nothing_to_see(changes):
    assert late_rows(changes) == []
