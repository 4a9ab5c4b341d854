"""A driver, a check and a dataset format in one package. See docs/plugins.md."""

import time
from pathlib import Path

import numpy as np

import rigsync


class GaugeOptions(rigsync.Options):
    path: Path


class FileGauge(rigsync.Device):
    """A gripper's opening from a file that holds one number, as under /sys/bus/iio."""

    options_model, kinds = GaugeOptions, ("gripper",)

    def open(self):
        self.read()

    def read(self):
        ((stream, options),) = self.options.items()
        time.sleep(0.01)
        try:
            return [rigsync.Measurement(stream, time.time_ns(), [float(options.path.read_text())])]
        except (OSError, ValueError) as error:
            raise rigsync.DeviceError(f"The gauge fails: {error}", "Check its path.") from None


def far_from_home(episode):
    """Our protocol ends each episode where it began."""
    for stream, _, values in episode.numbers("joints"):
        if (distance := np.abs(values[-1] - values[0]).max()) > 0.05:
            measured, what = (distance, 0.05, "rad"), "it ends off its start by"
            yield episode.finding("far_from_home", "review", stream, None, measured, what, "Redo.")


class Npz(rigsync.DatasetFormat):
    """One NumPy archive an episode, without images. Open it with `numpy.load`."""

    suffix = ".npz"

    def write(self, episode, path):
        np.savez(path, task=episode.task, **{k: v.values for k, v in episode.vectors.items()})
