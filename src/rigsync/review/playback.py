"""An episode as a page shows it: numbers at its steps, and images straight from the bag."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigsync.bags.images.footage import image_reader
from rigsync.bags.images.image import Image, fit
from rigsync.bags.one_clock import ClockError
from rigsync.bags.series import values_at
from rigsync.bags.tables.episode import DatasetEpisode
from rigsync.bags.tables.table import SUBTASK_COLUMN
from rigsync.datasets.episode import runs_of
from rigsync.episodes.recording import Recording
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.vocabulary import UNKNOWN, Kind, OnGap
from rigsync.timing.sampling import Values

_JPEG_QUALITY = 88
_MAX_LINES = 64  # A wider column, such as an embedding, makes no readable plot.


def playable(whole: Recording) -> Recording:
    """Return the recording without the streams that cannot be aligned, so that it can be shown.

    Those are the streams that have no samples, or whose stamps are on another clock. Raise a
    `DataError` if no required stream or no step is left.
    """
    try:
        whole.require_one_clock()
    except ClockError as error:
        whole = whole.without(error.streams)
    whole = whole.without([name for name in whole.rig.streams if name not in whole.series])
    has_required = any(stream.required for stream in whole.rig.streams.values())
    if not (has_required and len(whole.alignment.steps_ns)):
        raise DataError("The episode has no step to show", "See its findings, and the rig file.")
    return whole


def latency_texts(recording: Recording) -> dict[str, str]:
    """Describe each camera's latency. When these change, so does what a player shows."""
    return {name: str(latency) for name, latency in recording.camera_timings.items()}


class EpisodePlayer:
    """The untrimmed episode, so that a trim can be taken back. Any thread may call."""

    def __init__(self, whole: Recording) -> None:
        """Prepare an episode for playing in the review page, with a reader for each camera.

        Streams that cannot be aligned are left out. Raise a `DataError` if no step is left.
        """
        self.rig = whole.rig
        self.latencies = latency_texts(whole)
        self._recording = recording = playable(whole)
        self._cameras = {
            name: JpegReader(recording, name)
            for name in recording.rig.of_kind(Kind.CAMERA, Kind.DEPTH)
        }

    def timeline(self) -> dict[str, Any]:
        """Return all that the review page needs to play the episode, as a dict for JSON.

        It has the steps' `times_s` from the bag's first message, the `cameras` with their missing
        steps, the latencies, and `plots` of the stream values, with None where a step has no
        sample. `gaps` is empty unless the rig rejects an episode for one.
        """
        recording = self._recording
        alignment = recording.alignment
        # Rounded down, so that a trim at a step's time falls just before that step.
        times_s = (alignment.steps_ns - recording.origin_ns) // 1000 / 1e6
        gaps = alignment.gaps(recording.rig) if recording.rig.on_gap is OnGap.REJECT else []
        return {
            "times_s": times_s.tolist(),
            "origin_ns": recording.origin_ns,
            "fps": recording.rig.fps,
            "lead_latency_ms": recording.lead_latency_ms,
            "cameras": [
                {"name": name, "missing": np.flatnonzero(~alignment.matches[name].valid).tolist()}
                for name in self._cameras
            ],
            "plots": self._plots(),
            "latencies": self.latencies,
            "source_subtasks": self._source_subtasks(),
            # No verdict gets an episode past these: they have to be trimmed away.
            "gaps": [vars(gap) for gap in gaps],
        }

    def jpeg(self, name: str, step: int) -> bytes:
        """Return the image of the camera `name` that is closest to a step, as a JPEG.

        A step in a gap gets the closest image too. Raise a `UsageError` for a camera or a step that
        the episode lacks.
        """
        alignment = self._recording.alignment
        if name not in self._cameras or not 0 <= step < len(alignment.steps_ns):
            remedy = f"Its cameras are {list(self._cameras)}, with {len(alignment.steps_ns)} steps."
            raise UsageError(f"The episode has no image {step} of '{name}'", remedy)
        return self._cameras[name].jpeg(int(alignment.matches[name].closest[step]))

    def motion_png(self) -> bytes:
        """Return a PNG that lays each camera's image motion over the joints', to judge latency by.

        It covers the 20 s with the most motion.
        """
        from rigsync.review.plot import plot_motion  # Matplotlib is slow to load.

        return plot_motion(self._recording)

    def _plots(self) -> list[dict[str, Any]]:
        """Return the data of a plot for each stream and unit, as `stream`, `unit` and `lines`.

        A command goes into the plot of the state that it drives. A dataset's other numeric columns
        get plots too, if they are at most 64 wide.
        """
        plots: dict[tuple[str, str], list[dict[str, Any]]] = {}
        for key, line in self._lines():
            plots.setdefault(key, []).append(line)
        for label, values in self._source_labels().items():
            if values.dtype != object and values.shape[1] <= _MAX_LINES:
                plots[label, ""] = [
                    {"name": str(n), "command": False, "values": _numbers(line, np.isfinite(line))}
                    for n, line in enumerate(values.T.astype(float))
                ]
        order = [name for name, stream in self.rig.streams.items() if stream.is_vector]
        return [
            {"stream": name, "unit": "" if unit in (UNKNOWN, "1") else unit, "lines": lines}
            for (name, unit), lines in sorted(plots.items(), key=lambda item: item[0][0] in order)
        ]

    def _source_labels(self) -> dict[str, NDArray[Any]]:
        """Return a dataset's columns that are no stream, such as a reward, at each step.

        They are keyed by column name. A recording that is not of a dataset has none.
        """
        recording, source = self._recording, self._recording.bag
        if not isinstance(source, DatasetEpisode):
            return {}
        rows = source.rows_of_steps(recording.rig, recording.alignment.steps_ns)
        return {
            key: column[rows]
            for key, column in source.table.columns.items()
            if key not in source.roles.keys.values()
        }

    def _source_subtasks(self) -> list[dict[str, Any]]:
        """Return the subtasks that a dataset came with, each as `start_ns` and `text`.

        The list is empty for a bag, or for a dataset without that column.
        """
        if (texts := self._source_labels().get(SUBTASK_COLUMN)) is None:
            return []
        # A little before the step, since a number in a browser cannot hold a nanosecond.
        starts_ns = self._recording.alignment.steps_ns - 100_000
        runs = runs_of(texts[:, 0].tolist())
        return [{"start_ns": int(starts_ns[n]), "text": text} for n, text in runs if n or text]

    def _lines(self) -> Iterator[tuple[tuple[str, str], dict[str, Any]]]:
        """Yield the stream and unit of a plot, with a line for it, for each numeric dimension.

        A line has its `name`, whether it is a `command`, and its `values` at the steps. That of a
        vector stream also has the `low` and `high` between steps. A command's line goes under the
        stream that it drives.
        """
        recording = self._recording
        rig, alignment = recording.rig, recording.alignment
        for name, values in values_at(recording.series, alignment).items():
            stream, valid = rig.streams[name], alignment.matches[name].valid
            columns = {"values": values}
            if stream.is_vector:
                columns |= self._extremes(name, values)
            for column, field in enumerate(stream.fields):
                owner, index = recording.followers.get((name, column), (name, column))
                unit = rig.streams[owner].field_units[index]
                line = {key: _numbers(values[:, column], valid) for key, values in columns.items()}
                yield (owner, unit), {"name": field, "command": stream.kind is Kind.COMMAND, **line}

    def _extremes(self, name: str, values: Values) -> dict[str, Values]:
        """Return a stream's `low` and `high` from each step to the next, to show brief spikes.

        Both have the shape of `values`, the stream's values at the steps, and include them.
        """
        series, steps_ns = self._recording.series[name], self._recording.alignment.steps_ns
        events_ns = series.stamps_ns - series.stream.latency_ns
        inside = (events_ns >= steps_ns[0]) & (events_ns < self._recording.span_ns[1])
        steps = np.searchsorted(steps_ns, events_ns[inside], side="right") - 1
        low, high = values.copy(), values.copy()
        np.minimum.at(low, steps, series.values[inside])
        np.maximum.at(high, steps, series.values[inside])
        return {"low": low, "high": high}


class JpegReader:
    def __init__(self, recording: Recording, name: str) -> None:
        """Prepare to read one camera's images from a recording."""
        series = recording.series[name]
        self._stream = series.stream
        self._read = image_reader(recording.bag, series, recording.fallback, defer=True)
        self._lock = threading.Lock()
        self._depth_mm: tuple[float, float] | None = None

    def jpeg(self, index: int) -> bytes:
        """Return the image at this index as a JPEG, cropped and sized as for a dataset.

        `index` counts the camera's images, and not the episode's steps. Depth is shown in colours.
        A damaged image raises a `DataError`.
        """
        with self._lock:
            image = fit(self._read(index), self._stream)
            image.preview()  # A browser would show a damaged JPEG as if nothing were wrong.
            return image.jpeg or self._encode(image)

    def _encode(self, image: Image) -> bytes:
        """Encode an image as a JPEG to look at. Depth is shown in colours.

        The first depth image that has a reading fixes the colour scale for all later ones. Pixels
        without a reading are black.
        """
        import cv2  # It is slow to load, and JPEG cameras never come here.

        pixels: Any
        if self._stream.kind is Kind.DEPTH:
            depth_mm: Any = image.frame.to_ndarray()
            if self._depth_mm is None and depth_mm.any():
                # One scale for the episode, so that a colour always means the same distance.
                near_mm, far_mm = np.percentile(depth_mm[depth_mm > 0], [1, 99])
                self._depth_mm = 0.7 * near_mm, 1.1 * far_mm
            shades = np.interp(depth_mm, self._depth_mm or (0, 1), (240, 15)).astype(np.uint8)
            pixels = cv2.applyColorMap(shades, cv2.COLORMAP_TURBO)
            pixels[depth_mm == 0] = 0
        else:
            pixels = image.frame.to_ndarray(format="bgr24")
        return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()


def _numbers(values: Values, valid: Any) -> list[float | None]:
    """Return the values rounded to five decimals, with None for each invalid one."""
    rounded = np.round(values, 5).tolist()
    return [value if good else None for value, good in zip(rounded, valid.tolist(), strict=True)]
