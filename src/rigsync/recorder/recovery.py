"""Finish the bags that a recorder left open when it was killed, or when its disk failed."""

from __future__ import annotations

import contextlib
import functools
import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from rigsync.bags.bag import Bag
from rigsync.bags.containers.container import Channel
from rigsync.bags.containers.mcap_file import McapFile
from rigsync.bags.metadata import Offer, RecordedTopic
from rigsync.bags.sidecar import SIDECAR_NAME, read_entries
from rigsync.bags.writer import ORIGINAL_SUFFIX, BagWriter, locked_folder
from rigsync.recorder.sources import rolls_s
from rigsync.spec.errors import DataError
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.rig import Rig
from rigsync.spec.rig_file import RigFile
from rigsync.spec.stream import absolute
from rigsync.spec.vocabulary import Outcome, Reason


@dataclass(frozen=True)
class Recovery:
    """What became of one unfinished bag: its new `record`, or else an `error` or still `open`."""

    bag: Path
    record: EpisodeRecord | None = None
    error: DataError | None = None
    unread_bytes: int = 0

    @property
    def status(self) -> str:
        """Return 'recovered', 'failed', or 'open' for a bag that is still being written."""
        return "recovered" if self.record else "failed" if self.error else "open"

    def __str__(self) -> str:
        """Say what became of the bag, and how many bytes could not be read."""
        if self.record:
            lasted_s = ((self.record.stop_ns or 0) - (self.record.start_ns or 0)) / 1e9
            text = f"{self.bag} was recovered: {lasted_s:.1f} s, {self.record.outcome}"
            if self.unread_bytes:
                text += f". Its last {self.unread_bytes:,} bytes are cut off or follow damage, "
                text += f"and stay in the {ORIGINAL_SUFFIX} file only"
            return text
        return str(self.error or f"{self.bag} is still being written")


def recover(top: Path, pause: Callable[[], object] = lambda: None) -> Iterator[Recovery]:
    """Finish each unfinished bag that rigsync recorded under `top`, and yield what became of it.

    A bag is rewritten, and its original file kept beside it. One that cannot be recovered, or is
    still being written, is yielded as such, while finished and foreign bags yield nothing. `pause`
    is called often, and may block or raise.
    """
    for root, folders, names in os.walk(top):
        pause()
        folders[:] = sorted(name for name in folders if name[0] != ".")
        stems = {name.removesuffix(ORIGINAL_SUFFIX) for name in names if name[0] != "."}
        if not (files := [Path(root, stem) for stem in stems if stem.endswith(".mcap")]):
            continue
        folder = Path(root)
        try:
            if not _is_finished(folder) and (result := _recover(files, pause)):
                yield result
        except BlockingIOError:
            yield Recovery(folder)
        except DataError as error:
            yield Recovery(folder, error=error)
        except OSError as error:
            cause = f"{folder} could not be recovered: {error.strerror or error}"
            remedy = "Make room for a second copy of it, and run `rigsync recover`."
            yield Recovery(folder, error=DataError(cause, remedy))


def _is_finished(folder: Path) -> bool:
    """Tell whether a bag's sidecar holds the checksums that closing it writes."""
    return any("checksums" in e.get("changes", ()) for e in read_entries(folder / SIDECAR_NAME))


def _recover(files: list[Path], pause: Callable[[], object]) -> Recovery | None:
    """Rewrite an unfinished bag as a finished one, and keep the original file beside it.

    `files` are the MCAP files of one folder. Return None if the bag is finished, or rigsync did not
    record it.

    Raise a `DataError` if it lies among other bags, where it cannot be rewritten, and a
    `BlockingIOError` if it is still being written.
    """
    folder = files[0].parent
    with locked_folder(folder, wait=False):
        if _is_finished(folder):
            return None
        if len(files) > 1:
            for bag in (Bag(file) for file in files if file.exists()):
                if bag.record and bag.record.stop_ns is None:
                    cause = f"{bag.path} is unfinished, and lies among other bags"
                    raise DataError(cause, "Move it into a folder of its own, and recover that.")
            return None
        # An original that is there already is from a recovery that was itself cut short.
        original = files[0].with_name(files[0].name + ORIGINAL_SUFFIX)
        bag = Bag(original if original.exists() else files[0])
        if bag.record is None or bag.rig_text is None:
            return None
        rig = RigFile(bag.rig_text, str(bag.path)).rig
        with contextlib.closing(BagWriter(folder, bag.rig_text, bag.record, files[0])) as writer:
            file = McapFile(bag.path)
            is_sound = _copy(file, writer, pause)
            is_whole = is_sound and not file.warnings
            unread_bytes = 0 if is_whole else bag.path.stat().st_size - file.read_bytes
            record = writer.finish(_closed(bag.record, rig, writer, is_sound))
            return Recovery(folder, record, unread_bytes=unread_bytes)


def _copy(file: McapFile, writer: BagWriter, pause: Callable[[], object]) -> bool:
    """Copy an MCAP file's messages to `writer`, up to the first chunk that is cut off or damaged.

    Return False if damage ended the copy, and True otherwise, even if the file was cut off. `pause`
    is called before each message.
    """

    @functools.cache
    def topic_of(channel: Channel) -> RecordedTopic:
        stored = file.channel_metadata[channel]
        extras = stored["topic_type_hash"], Offer.all_of(stored["offered_qos_profiles"])
        return RecordedTopic(channel.topic, channel.type, channel.definition, *extras)

    with contextlib.suppress(DataError):
        for (channel, received_ns, published_ns, data, _), sequence in file.numbered_messages():
            pause()
            writer.write(topic_of(channel), data, published_ns, received_ns, sequence)
        return True
    return False


def _closed(record: EpisodeRecord, rig: Rig, writer: BagWriter, is_sound: bool) -> EpisodeRecord:
    """Return the record for a recovered episode: unchanged if it had stopped and `is_sound`.

    `is_sound` says that the copy met no damage. Any other episode is marked as interrupted, with
    the message counts of `writer`, and a stop at least one post-roll before its last message, but
    not before its start.
    """
    if is_sound and record.stop_ns is not None:
        return record  # The stop had reached the file, so the operator's outcome stands.
    counts: Counter[str] = writer.counts
    streams = {
        name: record.streams[name].model_dump() | {"messages": counts[absolute(stream.topic)]}
        for name, stream in rig.streams.items()
    }
    stop_ns = max(record.start_ns or 0, writer.last_ns - round(rolls_s(rig)[1] * 1e9))
    return record.changed(
        streams=streams,
        stop_ns=min(stop_ns, record.stop_ns or stop_ns),
        outcome=Outcome.INTERRUPTED,
        reason=record.reason if record.outcome is Outcome.INTERRUPTED else Reason.CRASH,
    )
