"""An episode of a dataset as a `Bag`. To be read, it is retold as a temporary MCAP file."""

from __future__ import annotations

import contextlib
import re
import struct
from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import av
import numpy as np
import yaml
from mcap.writer import CompressionType, Writer
from numpy.typing import NDArray

from rigsync.bags.bag import Bag
from rigsync.bags.containers.container import Container
from rigsync.bags.containers.mcap_file import McapFile
from rigsync.bags.sidecar import digest, sha256_of
from rigsync.bags.tables import lerobot
from rigsync.bags.tables.table import Frame, Table
from rigsync.spec.errors import DataError
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.vocabulary import UNKNOWN
from rigsync.timing.sampling import Times

_EPOCH_NS = 10**18  # Datasets hold no dates. Episodes start a second apart, to keep their order.
# What a column means is not known, and the first two checks would have to assume it. The steps that
# lack a picture are those that `loss` and `repeated` count.
_CHECKS_OFF = ["tracking", "jump", "skew"]
_TYPES = {
    "numbers": "builtin_interfaces/Time timestamp\nfloat64[] data",
    "packed": "builtin_interfaces/Time timestamp\nstring format\nuint8[] data",
    "raw": "builtin_interfaces/Time timestamp\nuint32 height\nuint32 width\nuint32 step\n"
    "string encoding\nuint8[] data",
}


class TableBag(Bag):
    """`path` is an HDF5 file, or `episode_N` under the root of a LeRobot dataset."""

    may_lose_packets = False
    holds_latest_frames = True

    @property
    def number(self) -> int:
        return int(["0", *re.findall(r"\d{1,9}", self.path.stem)][-1])

    @cached_property
    def table(self) -> Table:
        with _reading(self.path):
            if not self.path.is_file():
                return lerobot.read_episode(self.path.parent, self.number)
            from rigsync.bags.tables import aloha  # h5py is slow to load.

            return aloha.read_episode(self.path)

    @property
    def files(self) -> list[Path]:
        return self.table.files

    @cached_property
    def checksums(self) -> dict[str, str]:
        root = self.path.parent
        return {str(f.relative_to(root)): _checksum(f, f.stat().st_mtime_ns) for f in self.files}

    @cached_property
    def heads(self) -> dict[Path, str]:
        return {}  # Episodes share files, so none is a half-copied other.

    @property
    def id(self) -> str:
        return f"episode-{self.number}-{digest(*self.checksums.values())}"

    @cached_property
    def rig_text(self) -> str:
        table, streams = self.table, dict[str, Any]()
        for key, name in self._cameras.items():
            streams[name] = {"kind": "depth" if key in table.depths else "camera"}
        for name, key in self._numbers.items():
            streams[name] = {"kind": "joints", "joints": self.names_of(key)}
            streams[name] |= {"names": self.names_of(key)}
        if "action" in streams:
            streams["action"] |= {"kind": "command", "space": "joint_position", "rule": "nearest"}
        rig = {"schema": 1, "rig": {"id": "dataset", "robot": table.robot}, "fps": round(table.fps)}
        lead = min(self._cameras.values(), key=lambda name: "wrist" in name, default=None)
        paced = {n: {"topic": f"/{n}", "rate_hz": table.fps} | s for n, s in streams.items()}
        rest = {"lead": lead, "checks": {"off": _CHECKS_OFF}, "streams": paced}
        return yaml.safe_dump(rig | rest, sort_keys=False)

    def corrected(self, record: EpisodeRecord) -> EpisodeRecord:
        is_told = record.instruction != UNKNOWN
        return super().corrected(record if is_told else record.changed(instruction=self.table.task))

    def names_of(self, key: str) -> list[str]:
        names, width = self.table.names.get(key, []), self.table.columns[key].shape[1]
        is_whole = len(set(names)) == len(names) == width
        return names if is_whole else [f"{key.split('.')[-1]}_{n}" for n in range(width)]

    def columns_at(self, steps_ns: Times, pictures_ns: Times) -> dict[str, NDArray[Any]]:
        """Every column at these steps, whose lead pictures bear the stamps `pictures_ns`.

        What was observed is interpolated. Rewards, flags and the like stay with their picture.
        """
        places, own = (
            np.interp(each - _EPOCH_NS, self._times_ns - _EPOCH_NS, np.arange(len(self._times_ns)))
            for each in (steps_ns, pictures_ns)
        )
        found = {}
        for key, values in self.table.columns.items():
            is_timed = key.startswith(("observation", "action")) or key.endswith("action")
            found[key] = values[np.rint(places if is_timed else own).astype(int)]
            if key.startswith("observation") and values.dtype.kind == "f":
                found[key] = _between(values, places, found[key])
        return found

    @cached_property
    def containers(self) -> list[Container]:
        path, channels = self.scratch / "episode.mcap", dict[str, int]()
        with _reading(self.path), path.open("wb") as file:
            writer = Writer(file, compression=CompressionType.NONE, enable_crcs=False)
            writer.start()
            for name, kind, time_ns, received_ns, body in self._messages():
                if name not in channels:
                    text = _TYPES[kind].encode()
                    schema = writer.register_schema(f"dataset/msg/{kind.title()}", "ros2msg", text)
                    channels[name] = writer.register_channel(f"/{name}", "cdr", schema)
                head = struct.pack("<4biI", 0, 1, 0, 0, *divmod(time_ns, 10**9))
                writer.add_message(channels[name], received_ns, head + body, received_ns)
            writer.finish()  # type: ignore[no-untyped-call]
        return [McapFile(path)]

    def _messages(self) -> Iterator[tuple[str, str, int, int, bytes]]:
        times_ns, period_ns = self._times_ns.tolist(), round(1e9 / self.table.fps)
        for name, key in self._numbers.items():
            for time_ns, row in zip(times_ns, self.table.columns[key], strict=True):
                body = struct.pack("<II", len(row), 0) + row.astype("<f8").tobytes()
                yield name, "numbers", time_ns, time_ns, body
        for key, name in self._cameras.items():
            received_ns = 0
            for frame in self.table.cameras[key]():
                near = min(max(frame.row, 0), len(times_ns) - 1)
                time_ns = times_ns[near] + (frame.row - near) * period_ns
                received_ns = max(time_ns, received_ns + 1)  # B-frames stay in decoding order.
                yield name, "packed" if frame.format else "raw", time_ns, received_ns, _body(frame)

    @cached_property
    def _times_ns(self) -> Times:
        times_s = self.table.times_s - self.table.times_s[0]
        even_s = np.arange(len(times_s)) / self.table.fps
        is_real = (np.diff(times_s) > 0).all() and np.abs(times_s - even_s).max() > 0.001
        elapsed_ns = np.rint((times_s if is_real else even_s) * 1e9).astype(np.int64)
        return _EPOCH_NS + self.number * 10**9 + elapsed_ns

    @property
    def _cameras(self) -> dict[str, str]:
        """The stream of each. In a new dataset it is `observation.images.` and that name."""
        names = {key: re.sub(r"^observation\.(images\.)?", "", key) for key in self.table.cameras}
        names = {key: "_".join(re.findall("[A-Za-z0-9]+", name)) for key, name in names.items()}
        return {
            key: name if name[:1].isalpha() else f"camera_{name}" for key, name in names.items()
        }

    @property
    def _numbers(self) -> dict[str, str]:
        """The columns that checks and calibration read, by stream."""
        keys = sorted((k for k, v in self.table.columns.items() if v.dtype.kind in "fi"), key=len)
        states = [key for key in keys if re.search("state|joint|qpos", key) and "action" not in key]
        return ({"state": states[0]} if states else {}) | {k: k for k in keys if k == "action"}

    @cached_property
    def _metadata(self) -> dict[str, dict[str, str]]:
        return {}


@lru_cache(maxsize=64)
def _checksum(path: Path, _: int) -> str:
    """Many episodes share a file."""
    return sha256_of(path)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, av.FFmpegError) as error:
        remedy = "Copy the whole dataset again; a Git LFS pointer is not the file."
        raise DataError(f"Cannot read {path}: {error!r}", remedy) from None


def _body(frame: Frame) -> bytes:
    if isinstance(data := frame.data, bytes):
        return _text(frame.format) + struct.pack("<I", len(data)) + data
    encoding = "16UC1" if data.dtype == np.uint16 else "rgb8" if data[0, 0].size == 3 else "mono8"
    size = struct.pack("<III", *data.shape[:2], data[0].nbytes)
    return size + _text(encoding) + struct.pack("<I", data.nbytes) + data.tobytes()


def _text(text: str) -> bytes:
    return struct.pack("<I", len(text) + 1) + text.encode() + bytes(4 - len(text) % 4)


def _between(values: NDArray[Any], places: NDArray[Any], nearest: NDArray[Any]) -> NDArray[Any]:
    """But never across a leap: an angle that wraps, a quaternion's sign, a switch."""
    before = places.astype(int)
    change = values[np.minimum(before + 1, len(values) - 1)] - values[before]
    is_leap = np.abs(change) > np.ptp(values, axis=0) / 2
    blended = values[before] + (places - before)[:, None] * change
    return np.where(is_leap, nearest, blended).astype(values.dtype)
