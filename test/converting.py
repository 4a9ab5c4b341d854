"""Run the command line in this process, and read back what it wrote."""

import contextlib
import io
import json
from types import SimpleNamespace

import av
import numpy as np
import pyarrow.parquet as pq

from rigsync.cli.app import main


def rigsync(*arguments):
    """The exit `code`, `out`, `err`, and with --json the `json` that was printed."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as end:
            code = end.code
    assert "Unexpected" not in err.getvalue(), err.getvalue()
    parsed = json.loads(out.getvalue()) if "--json" in arguments else None
    return SimpleNamespace(code=code, out=out.getvalue(), err=err.getvalue(), json=parsed)


def convert(take, folder, *arguments, rig=None):
    """Write `take` into `folder` and convert it to `folder`/out, with the text `rig` if given."""
    folder.mkdir(exist_ok=True)
    bag = folder / "bag" if (folder / "bag").exists() else take.write(folder / "bag")
    (folder / "rig.yaml").write_text(rig or take.rig_file.text)
    rig_and_out = "--rig", folder / "rig.yaml", "--out", folder / "out"
    return rigsync("convert", bag, *rig_and_out, "--task", "reach", *arguments)


def columns(dataset):
    """Every column of a LeRobot dataset, as an array."""
    table = pq.read_table(sorted(dataset.glob("data/*/*.parquet")))
    return {key: np.array(table[key].to_pylist()) for key in table.column_names}


def images(dataset, camera):
    """Every frame of a camera, as RGB."""
    frames = []
    for path in sorted(dataset.glob(f"videos/observation.images.{camera}/**/*.mp4")):
        with av.open(path) as video:
            frames += [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    return np.array(frames)
