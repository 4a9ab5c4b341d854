"""The unit of an HDF5 file's time column."""

import h5py
import numpy as np
import pytest

from rigsync.bags.opening import open_bag
from tiny_datasets import motion

ROWS = np.arange(50)


def rate_hz(tmp_path, name, times, unit=None, has_camera=False, **attributes):
    with h5py.File(path := tmp_path / "episode_0.hdf5", "w") as file:
        file.attrs.update(attributes)
        file["observations/qpos"], file[name] = motion(ROWS / 50), times
        if unit:
            file[name].attrs["units"] = unit
        if has_camera:
            file["observations/images/top"] = np.zeros((len(ROWS), 16, 16, 3), np.uint8)
    return open_bag(path).roles.rate_hz


@pytest.mark.parametrize(
    ("name", "times", "more", "expected_hz"),
    [
        ("time_us", ROWS * 250, {}, 4000),
        ("t_ms", ROWS, {}, 1000),
        ("time_ms", ROWS * 5000, {}, 0.2),
        ("time", ROWS * 250, {"unit": "microseconds"}, 4000),
        ("time", ROWS * 250, {"fps": 4000}, 4000),
        ("time", 1_700_000_000 * 10**9 + ROWS * 250_000, {}, 4000),
        ("time", 1.7e9 + ROWS, {}, 1),
        ("time", ROWS * 1000, {}, 1000),
        ("time", 1_700_000_000 + ROWS * 20_000, {}, 50),  # microseconds since it was switched on
        ("time", ROWS * 0.5, {"has_camera": True}, 2),
        ("t", ROWS, {"fps": 30}, 30),  # It only counts the rows.
    ],
)
def test_the_unit_is_the_one_that_the_file_shows(tmp_path, name, times, more, expected_hz):
    assert rate_hz(tmp_path, name, times, **more) == expected_hz
