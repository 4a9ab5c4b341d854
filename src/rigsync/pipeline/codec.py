"""Choose a new dataset's codec, so that the video of a source dataset is copied."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from itertools import islice

from rigsync.bags.opening import is_of_dataset
from rigsync.datasets.lerobot.video import CODECS, can_be_copied
from rigsync.pipeline.align import align
from rigsync.pipeline.load import load
from rigsync.pipeline.plan import Source
from rigsync.spec.errors import RigsyncError

_MOST_TRIES = 5  # The first episodes of a partial download may lack their video.


def codec_that_copies(sources: Sequence[Source]) -> str | None:
    """Return the codec with which a source dataset's videos need not be encoded again, or None.

    Copying loses nothing, and takes a fraction of the time. The first episode that can be aligned
    decides, and all of its colour cameras must allow it.
    """
    of_datasets = (source for source in sources if is_of_dataset(source.bag.path))
    for source in islice(of_datasets, _MOST_TRIES):
        with contextlib.suppress(RigsyncError, OSError), source.bag.opened() as bag:
            episode = align(load(bag, source.options)[0])[0]
            cameras = [c for c in episode.cameras.values() if not (c.is_depth or c.is_stills)]
            for name, encoder in CODECS.items() if cameras else ():
                if name == encoder["codec"] and all(can_be_copied(c, encoder) for c in cameras):
                    return name
            return None
    return None
