"""An episode in Rerun: its streams as stamped and as aligned, with its findings."""

from __future__ import annotations

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rigsync.bags.images.face_detector import require_detector
from rigsync.bags.series import values_at
from rigsync.episodes.demonstrations import Demonstration
from rigsync.episodes.recording import Recording
from rigsync.quality.finding import Finding
from rigsync.review.playback import JpegReader, playable
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.vocabulary import Kind
from rigsync.timing.sampling import Times, Values

try:
    import rerun as rr
    import rerun.blueprint as layout
except ImportError as error:
    _REMEDY = "In rigsync's source folder, run: pip install '.[view]'"
    raise UsageError(f"Viewing needs the extra 'view' ({error})", _REMEDY) from error

_TIME = "time"  # from the bag's first message
_LEVELS = {"note": "INFO", "review": "WARN", "reject": "ERROR"}


def show(demonstration: Demonstration, findings: Sequence[Finding]) -> None:
    """Show an episode in a new Rerun viewer, and wait until that is closed.

    The viewer is given a temporary file, as it may be slow to start. Raise a `UsageError` if it
    fails.
    """
    with tempfile.TemporaryDirectory(prefix="rigsync-") as folder:
        save(demonstration, findings, path := Path(folder, "episode.rrd"))
        command = sys.executable, "-m", "rerun_cli", path, "--new"
        if subprocess.run(command, check=False).returncode:
            remedy = "Without a screen, add --save FILE.rrd, and open that where there is one."
            raise UsageError("Rerun's viewer has failed", remedy)


def save(demonstration: Demonstration, findings: Sequence[Finding], path: Path) -> None:
    """Write a demonstration's raw and aligned streams, and its findings, to a Rerun file.

    Streams that cannot be aligned, and damaged images, are left out. Raise an error if no step is
    left, or if faces are to be blurred and the detector is missing.
    """
    recording = playable(demonstration.whole)
    if recording.blurs_faces:
        require_detector()  # Before a file is begun.
    with rr.RecordingStream("rigsync", send_properties=False) as out:
        out.save(path, _blueprint(recording))
        out.send_recording_name(
            f"{demonstration.record.instruction} ({demonstration.record.episode_id})"
        )
        log = _Log(out, recording)
        for finding in findings:
            log.text("findings", finding.start_s or 0, str(finding), _LEVELS[finding.severity])
        for subtask in demonstration.record.subtasks:
            at_s = (subtask.start_ns - recording.origin_ns) / 1e9
            log.text("subtasks", max(at_s, 0), subtask.text or demonstration.record.instruction)
        for name, values in values_at(recording.series, recording.alignment).items():
            log.numbers(name, values)
        for name in recording.rig.of_kind(Kind.TEXT):
            log.texts(name)
        for name in recording.rig.of_kind(Kind.CAMERA, Kind.DEPTH):
            log.images(name)


class _Log:
    def __init__(self, out: rr.RecordingStream, recording: Recording) -> None:
        self._out, self._recording = out, recording
        self._steps_ns, self._matches = recording.alignment.steps_ns, recording.alignment.matches

    def text(self, entity: str, at_s: float, text: str, level: str = "INFO") -> None:
        """Log a line of text to Rerun under `notes/ENTITY`, `at_s` from the bag's first message."""
        self._out.set_time(_TIME, duration=at_s)
        self._out.log(f"notes/{entity}", rr.TextLog(text, level=level))

    def texts(self, name: str) -> None:
        """Log a text stream to Rerun at each step where its text changes."""
        said = self._recording.texts(name, self._recording.alignment)
        for step_ns, before, text in zip(self._steps_ns, ["", *said], said, strict=False):
            if text != before:
                self.text(name, (step_ns - self._recording.origin_ns) / 1e9, text)

    def numbers(self, name: str, aligned: Values) -> None:
        """Log a stream's raw samples as lines, and its values at the steps as points."""
        series, valid = self._recording.series[name], self._matches[name].valid
        names = list(series.stream.fields)
        self._out.log(f"raw/{name}", rr.SeriesLines(names=names), static=True)
        self._out.log(f"aligned/{name}", rr.SeriesPoints(names=names, marker_sizes=2), static=True)
        self._scalars(f"raw/{name}", series.stamps_ns, series.values)
        self._scalars(f"aligned/{name}", self._steps_ns[valid], aligned[valid])

    def images(self, name: str) -> None:
        """Log a camera's images both at their own stamps and at the steps that use them.

        Its skew at each step is logged too. Damaged images are skipped.
        """
        match, reader = self._matches[name], JpegReader(self._recording, name)
        steps_of: dict[int, list[int]] = {}
        for index, step_ns in zip(match.closest.tolist(), self._steps_ns.tolist(), strict=True):
            steps_of.setdefault(index, []).append(step_ns)
        for index, stamp_ns in enumerate(self._recording.series[name].stamps_ns.tolist()):
            with contextlib.suppress(DataError):  # A finding names the damaged ones.
                image = rr.EncodedImage(contents=reader.jpeg(index), media_type="image/jpeg")
                places = [("raw", stamp_ns), *(("aligned", ns) for ns in steps_of.get(index, ()))]
                for how, time_ns in places:
                    elapsed = np.timedelta64(time_ns - self._recording.origin_ns, "ns")
                    self._out.set_time(_TIME, duration=elapsed)
                    self._out.log(f"{how}/{name}", image)
        self._scalars(f"skew_ms/{name}", self._steps_ns, match.skew_ns[:, None] / 1e6)

    def _scalars(self, entity: str, times_ns: Times, rows: Values) -> None:
        """Log rows of numbers to Rerun as time series."""
        elapsed = (times_ns - self._recording.origin_ns).astype("timedelta64[ns]")
        columns = rr.Scalars.columns(scalars=rows.ravel()).partition([rows.shape[1]] * len(rows))
        self._out.send_columns(entity, [rr.TimeColumn(_TIME, duration=elapsed)], columns)


def _blueprint(recording: Recording) -> layout.Blueprint:
    """Return the Rerun viewer's layout: images and findings left, and plots right."""
    cameras = list(recording.rig.of_kind(Kind.CAMERA, Kind.DEPTH))
    numbers = [n for n, s in recording.rig.streams.items() if n not in cameras and s.fields]
    images = [
        layout.Spatial2DView(origin=f"{how}/{name}", name=f"{name}, {how}")
        for how in ("aligned", "raw")
        for name in cameras
    ]
    plots = [layout.TimeSeriesView(contents=[f"raw/{n}", f"aligned/{n}"], name=n) for n in numbers]
    if cameras:
        plots.append(layout.TimeSeriesView(origin="skew_ms"))
    grid = [layout.Grid(*images, grid_columns=len(cameras))] if cameras else []
    left = layout.Vertical(*grid, layout.TextLogView(origin="notes", name="findings"))
    return layout.Blueprint(layout.Horizontal(left, layout.Vertical(*plots)), collapse_panels=True)
