"""A camera's sound on the clock of its video. It is only listened to, and never written out."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import av
import numpy as np

from rigsync.bags.videos.clip import Clip
from rigsync.timing.estimate import Floats
from rigsync.timing.sound import RATE_HZ, Sound

_SAMPLE = np.dtype(np.float32)
_MAX_SLIP_S = 0.005  # More than a container's rounding, and less than a lost packet.
_BATCH_SAMPLES = 1 << 15  # Resampling each packet by itself takes longer than decoding it.


@contextlib.contextmanager
def sound_of(clip: Clip) -> Iterator[Sound | None]:
    """Yield a clip's sound in mono, timed from its first frame, or None if under a second is there.

    It is decoded into a temporary file, so that an hour of it takes no memory, and can be read only
    inside the block. Damaged sound ends at the damage, without an error.
    """
    with tempfile.TemporaryFile(prefix="rigsync-") as spool:
        for path, chapter, start_s in zip(clip.paths, clip.chapters, clip.starts_s, strict=False):
            shift_s = start_s - chapter.ticks[0] * chapter.tick_s
            # Damaged sound ends there. What is left may still tie the camera, or else says why not.
            with contextlib.suppress(av.FFmpegError, ValueError):
                _decode(path, shift_s, clip.starts_s[-1], spool)
        samples = spool.seek(0, 2) // _SAMPLE.itemsize

        def read(first: int, count: int) -> Floats:
            spool.seek(first * _SAMPLE.itemsize)
            return np.frombuffer(spool.read(count * _SAMPLE.itemsize), _SAMPLE).astype(np.float64)

        yield Sound(samples, read) if samples >= RATE_HZ else None


def _decode(path: Path, shift_s: float, end_s: float, spool: IO[bytes]) -> None:
    """Write a file's sound into the spool, each unbroken run at its own time plus `shift_s`.

    Only the first track that can be decoded is read, up to the shifted time `end_s`. A file without
    one writes nothing.
    """
    run: _Run | None = None
    with av.open(str(path)) as file:
        # An iPhone's spatial sound is a further track, which FFmpeg cannot decode.
        tracks = [track for track in file.streams.audio if track.codec_context]
        for frame in file.decode(tracks[0]) if tracks else ():
            time_s = (frame.time or 0.0) + shift_s
            if time_s > end_s:
                break
            if run is None or abs(time_s - run.end_s) > _MAX_SLIP_S:
                if run:
                    run.finish()
                run = _Run(time_s, spool)
            run.add(frame)
    if run:
        run.finish()


class _Run:
    """Sound without a break, which is resampled to one channel at `RATE_HZ` as it comes."""

    def __init__(self, start_s: float, spool: IO[bytes]) -> None:
        self.end_s = start_s
        self._next = round(start_s * RATE_HZ)
        self._spool = spool
        self._waiting = av.AudioFifo()
        self._resampler = av.AudioResampler("flt", "mono", RATE_HZ)

    def add(self, frame: av.AudioFrame) -> None:
        """Take in a frame of sound, and write it to the spool once enough has gathered."""
        self.end_s += frame.samples / frame.sample_rate
        frame.pts = None
        self._waiting.write(frame)
        if self._waiting.samples >= _BATCH_SAMPLES:
            self._write(self._waiting.read())

    def finish(self) -> None:
        """Write what is left of the sound to the spool."""
        if self._waiting.samples:
            self._write(self._waiting.read())
        self._write(None)

    def _write(self, frame: av.AudioFrame | None) -> None:
        """Resample sound to mono, and write it at its place in the spool. None flushes.

        Sound from before time zero is dropped.
        """
        for resampled in self._resampler.resample(frame):
            self._spool.seek(max(self._next, 0) * _SAMPLE.itemsize)
            self._spool.write(resampled.to_ndarray()[0, max(-self._next, 0) :].tobytes())
            self._next += resampled.samples
