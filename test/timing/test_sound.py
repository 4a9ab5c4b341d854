"""Two clocks from the sound that both recorded, against the truth of a made-up room."""

import numpy as np
import pytest

from made_videos import Device, World
from rigsync.timing.clock_fit import NoTieError
from rigsync.timing.sound import RATE_HZ, Sound, claps_s, fit_by_sound


def heard(world, device, until_s=None, noise=0.01):
    own_s = np.arange(0, device.own_s(until_s or world.seconds), 1 / RATE_HZ)
    return as_sound(world.sound(device, own_s, round(abs(1000 * device.start_s)), noise))


def as_sound(samples):
    return Sound(len(samples), lambda first, count: samples[first : first + count])


def worst_error_s(fit, device, world):
    ends_s = np.array([max(device.start_s, 0), world.seconds])
    return np.abs(fit.to_reference(device.own_s(ends_s)) - ends_s).max()


@pytest.mark.parametrize("seed", range(12))
def test_it_is_within_a_millisecond_with_noise_echo_and_drift(seed):
    world = World(seed, 30, claps_s=(4.0, 28.0), knocks=seed % 3 * 4)
    device = Device(start_s=0.5 * seed - 2.8137, ppm=100 * (-1) ** seed)
    fit = fit_by_sound(heard(world, Device()), heard(world, device, noise=0.02))
    assert worst_error_s(fit, device, world) < min(0.001, fit.uncertainty_s)
    assert fit.drift * 1e6 == pytest.approx(device.ppm, abs=20)


def test_one_clap_ties_them_and_the_interval_allows_for_the_drift():
    world, device = World(1, 60, claps_s=(3.0,)), Device(1.2, 100)
    fit = fit_by_sound(heard(world, Device()), heard(world, device))
    assert 0.005 < worst_error_s(fit, device, world) < fit.uncertainty_s


@pytest.mark.parametrize("seed", range(12))
def test_the_sound_of_another_take_ties_nothing(seed):
    first, second = World(seed, 12, (1.0, 10.0), knocks=3), World(seed + 50, 12, (2.0, 9.5))
    with pytest.raises(NoTieError):
        fit_by_sound(heard(first, Device()), heard(second, Device(0.3)))


def test_a_clap_that_could_be_either_of_two_ties_nothing():
    world = World(2, 12, (1.0,))
    once = world.sound(Device(), np.arange(0, 6, 1 / RATE_HZ), 0)
    with pytest.raises(NoTieError, match="several offsets"):
        fit_by_sound(as_sound(np.tile(once, 2)), heard(world, Device(0.2), 4))


def test_a_piece_that_is_missing_from_one_recording_ties_nothing():
    world = World(3, 20, claps_s=(1.0, 4.0, 7.0, 10.0, 18.0))
    whole = world.sound(Device(0.3), np.arange(0, 19.7, 1 / RATE_HZ), 1)
    with pytest.raises(NoTieError, match="a piece were missing"):
        fit_by_sound(
            heard(world, Device()), as_sound(np.delete(whole, np.s_[14 * RATE_HZ : 15 * RATE_HZ]))
        )


def test_claps_are_told_from_lesser_sounds():
    sound = heard(World(4, 20, claps_s=(3.0, 17.0), knocks=8), Device())
    assert claps_s(sound, sound.span) == pytest.approx([3.0, 17.0], abs=0.02)
