"""Read an HDF5 episode as ALOHA's recorder writes it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from rigsync.bags.tables.table import Frame, Table, check_claim
from rigsync.spec.errors import DataError

USUAL_FPS = 50  # The files hold no times.
_RENAMED = {"observation.qpos": "observation.state", "observation.qvel": "observation.velocity"}


def read_episode(path: Path) -> Table:
    """Its task is the name of its folder, as in ALOHA's own scripts."""
    with h5py.File(path, "r") as file:
        if "observations/qpos" not in file:
            cause = f"{path} has no /observations/qpos"
            raise DataError(cause, "Of HDF5 files, rigsync reads only ALOHA's layout.")
        count, found = len(file["observations/qpos"]), dict[str, Any]()
        file.visititems(found.__setitem__)
        columns, cameras, depths, size_bytes = {}, dict[str, Any](), set(), 0
        for name, item in found.items():
            key = name.replace("observations/", "observation/").replace("/", ".")
            rows = len(item) if getattr(item, "shape", None) else None
            is_camera = name.startswith("observations/images")
            if rows not in (None, count) and (is_camera or name == "action"):
                cause = f"{path} has {rows} rows of /{name}, and {count} of /observations/qpos"
                raise DataError(cause, "They cannot be paired: cut them to the same steps.")
            if rows != count or name == "compress_len":
                continue
            if is_camera:
                check_claim(path, item.nbytes // max(count, 1), count)
                cameras[key] = partial(_frames, path, name)
                depths |= {key} if item.dtype == np.uint16 else set()
            elif item.dtype.kind in "fiub":
                check_claim(path, size_bytes := size_bytes + item.nbytes, count)
                columns[_RENAMED.get(key, key)] = item[()].reshape(count, -1)
        fps = float(file.attrs.get("fps", USUAL_FPS))
    task = path.resolve().parent.name.replace("_", " ")
    return Table("aloha", fps, task, np.arange(count) / fps, columns, {}, cameras, depths, [path])


def _frames(path: Path, name: str) -> Iterator[Frame]:
    with h5py.File(path, "r") as file:
        for row, picture in enumerate(file[name]):
            if np.ndim(picture) > 1:
                yield Frame(row, "", picture)
            else:  # The recorder hands RGB to OpenCV as if it were BGR, and pads with zeros.
                yield Frame(row, "rgb8; jpeg compressed rgb8", bytes(picture).rstrip(b"\0"))
