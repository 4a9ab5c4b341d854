"""Write an episode in a dataset's format, in any process, before it has a number."""

from __future__ import annotations

import json
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from rigsync.datasets.episode import Episode
from rigsync.datasets.format import DatasetFormat, Part
from rigsync.datasets.lerobot.video import CODECS
from rigsync.datasets.manifest import (
    EpisodeEntry,
    Layout,
)
from rigsync.datasets.statistics import save_summaries
from rigsync.spec.checks import ABSURD
from rigsync.spec.errors import DataError
from rigsync.spec.model import require_known
from rigsync.spec.plugins import Plugins

FORMATS = Plugins[type[DatasetFormat]]("rigsync.formats")


def stage(
    episode: Episode,
    format: str,
    staging: Path | None,
    on_step: Callable[[], None] | None = None,
    codec: str = "h264",
) -> Part:
    """Encode an episode into a new folder in `staging`, and return it ready for `Dataset.put`.

    This may run in any process. With `staging` None, nothing is written, and the result has no
    files. `on_step` is called after each step, from any thread but one call at a time. `codec`, one
    of `CODECS`, is for colour videos, and a format that has none ignores it.

    Raise a `DataError` if the episode's values would spoil training, or its files cannot be
    written.
    """
    check_rows(episode)
    require_known([codec], CODECS, "There is no codec")
    writer = FORMATS[format]()
    layout = Layout.of(episode, writer.encoder(episode, codec))
    if staging is None:
        return Part(EpisodeEntry.of(episode), layout, {})
    with file_errors(staging.parent), ExitStack() as on_failure:
        folder = Path(tempfile.mkdtemp(prefix="part-", dir=staging))
        on_failure.callback(shutil.rmtree, folder, ignore_errors=True)
        files, summaries = writer.stage(episode, layout, folder, on_step or (lambda: None))
        files |= {"summary": folder / "summary.npz", "provenance": folder / "provenance.json"}
        save_summaries(files["summary"], summaries)
        files["provenance"].write_text(json.dumps(episode.provenance, indent=2) + "\n")
        on_failure.pop_all()
    return Part(
        EpisodeEntry.of(episode), layout, files, episode.extra_files, episode.number_in_source
    )


def check_rows(episode: Episode) -> None:
    """Raise a `DataError` if an episode has no steps, or a value that is not finite or is absurd.

    Such a value would spoil training. Labels that were copied from a dataset may hold anything. A
    feature of the wrong shape raises a `ValueError`.
    """
    if episode.steps < 1:
        raise DataError(f"Episode {episode.id} has no steps", "Leave it out.")
    for key, vector in episode.vectors.items():
        shape = (episode.steps, len(vector.names))
        if vector.values.shape != shape:
            raise ValueError(f"{key} has the shape {vector.values.shape}, not {shape}")
        if vector.is_label:
            continue
        limit = np.inf if key.startswith("sync.") else ABSURD
        for step, column in np.argwhere(~(np.abs(vector.values) < limit))[:1]:
            raise DataError(
                f"{vector.names[column]} in {key} is {vector.values[step, column]} at step {step}",
                "It would spoil training: leave out this episode, or that field in the rig file.",
            )


@contextmanager
def file_errors(root: Path) -> Iterator[None]:
    """Turn a failure to read or write a dataset's files into a `DataError`."""
    try:
        yield
    except (OSError, pa.ArrowInvalid, zipfile.BadZipFile) as error:
        remedy = "Free some space if the disk is full, or restore the file; then convert again."
        raise DataError(f"Cannot write the dataset {root}: {error}", remedy) from error
