"""Two clocks from flashes and from motion, and no result where nothing is shared."""

import numpy as np
import pytest

from made_videos import Device, World
from rigsync.timing.clock_fit import ClockFit, NoTieError
from rigsync.timing.shared_motion import Curve, fit_by_flash, fit_by_motion

OWN_S = np.arange(0, 40, 1 / 30)


def speed(world, device, seed):
    times_s = device.true_s(OWN_S)
    steps_m = world.hand_m(times_s + 1 / 60) - world.hand_m(times_s - 1 / 60)
    noise = np.random.default_rng(seed).uniform(0.9, 1.1, len(OWN_S))
    return Curve(OWN_S, np.linalg.norm(steps_m, axis=1) * noise)


def brightness(device, flashes_s):
    since_s = device.true_s(OWN_S)[:, None] - np.array(flashes_s)
    return Curve(OWN_S, 100 + 50.0 * ((since_s >= 0) & (since_s < 0.1)).any(axis=1))


@pytest.mark.parametrize("seed", range(5))
def test_shared_motion_gives_an_offset_of_many_seconds(seed):
    device = Device(3.137 * seed - 7, 100)
    fit = fit_by_motion(speed(World(seed), Device(), 0), speed(World(seed), device, 1))
    assert abs(fit.to_reference(device.own_s(20)) - 20) < fit.uncertainty_s < 0.02


@pytest.mark.parametrize("seed", range(20))
def test_the_motion_of_another_take_ties_nothing(seed):
    with pytest.raises(NoTieError):
        fit_by_motion(speed(World(seed), Device(), 0), speed(World(seed + 100), Device(), 1))


def test_even_motion_ties_nothing():
    even = Curve(OWN_S, np.abs(np.sin(3 * OWN_S)))
    with pytest.raises(NoTieError, match="several offsets"):
        fit_by_motion(even, even)


def test_flashes_give_the_offset_within_their_interval():
    device, flashes_s = Device(2.345, 100), (4.01, 36.52)
    fit = fit_by_flash(brightness(Device(), flashes_s), brightness(device, flashes_s))
    assert abs(fit.to_reference(device.own_s(20)) - 20) < fit.uncertainty_s < 0.025


def test_a_flash_that_could_be_either_of_two_ties_nothing():
    with pytest.raises(NoTieError, match="several offsets"):
        fit_by_flash(brightness(Device(), (4, 36)), brightness(Device(), (20,)))


def test_a_chain_of_two_fits_is_the_one_after_the_other():
    middle, last = ClockFit(5.0, 2e-4, 0.003), ClockFit(-2.0, -1e-4, 0.004)
    chained = last.through(middle)
    assert chained.to_device(900.0) == pytest.approx(last.to_device(middle.to_device(900.0)), 1e-12)
    assert chained.uncertainty_s == pytest.approx(0.005)
