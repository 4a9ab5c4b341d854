"""Set Fast DDS up so that a reader that freezes finds its messages waiting in shared memory.

test/nodes/test_durability.py fails without any one of these settings:

- As shipped, a sender has 0.5 MB, less than one raw image, and 512 packets, as has a reader.
- A health check throws away the port of a reader that rests for 1 s. Senders then make the port
  anew for each packet, which puts a driver at 1 kHz seconds behind. So readers put the check off.
- Senders therefore never let go of a dead reader's ports, so each reader listens on new ones.
  launcher/port_keeper.py frees the locks that it leaves held there.

A raw VGA camera takes 336 MB of shared memory. Under heavy load Fast DDS may print `Failed
init_port fastdds_port70..`, and the node then takes the next port.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import random
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from rigsync.devices.registry import make_devices
from rigsync.launcher.network import PROFILE_VARIABLES, where_others_are_heard
from rigsync.launcher.port_keeper import SHARED_MEMORY
from rigsync.nodes.raw import QUEUE_S
from rigsync.spec.rig_file import RigFile

PACKET_BYTES, USUAL_PACKETS, READER_PACKETS = 60_000, 512, 65_536
SMALLEST_BYTES, NUMBERS_BYTES = 4 << 20, 500
# The segment is filled when it is made, and Linux kills a process that overfills /dev/shm.
MAX_SHARE = 0.1
# The check cannot be put off for more than 49 days. After it, new peers could wait for days.
USUAL_CHECK_MS, READER_CHECK_MS, READER_LIFE_S = 1000, 2**32 - 1, 45 * 86_400
# Moves a reader's own ports down, and leaves those of discovery. Even, or it could take one of
# another domain's discovery ports.
PORT_SHIFTS = range(400, 5900, 2)
# It names no network transport, so it changes nothing about who hears whom.
_PROFILE = """\
<?xml version="1.0" encoding="UTF-8"?>
<profiles xmlns="http://www.eprosima.com">
  <transport_descriptors><transport_descriptor>
    <transport_id>rigsync</transport_id>
    <type>SHM</type>
    <segment_size>{segment_bytes}</segment_size>
    <port_queue_capacity>{packets}</port_queue_capacity>
    <healthy_check_timeout_ms>{check_ms}</healthy_check_timeout_ms>
  </transport_descriptor></transport_descriptors>
  <participant profile_name="rigsync" is_default_profile="true"><rtps>
    <port>
      <portBase>{base}</portBase>
      <offsetd0>{d0}</offsetd0><offsetd1>{d1}</offsetd1><offsetd2>{d2}</offsetd2>
    </port>
    <userTransports><transport_id>rigsync</transport_id></userTransports>
  </rtps></participant>
</profiles>
"""


def traffic_of(rig_file: RigFile, stream_name: str) -> tuple[float, float]:
    """Guess generously how many bytes and messages a second a stream's driver will send.

    All streams of its device count. Both are 0 unless `stream_name` is the first stream of a
    device.
    """
    device = make_devices(rig_file).get(stream_name) if stream_name else None
    bytes_per_s = messages_per_s = 0.0
    for name, options in device.options.items() if device else ():
        stream, size_bytes = rig_file.rig.streams[name], NUMBERS_BYTES
        if stream.is_image:
            pixels = (getattr(options, "width", 0) or 640) * (getattr(options, "height", 0) or 480)
            size_bytes = pixels // 2 if getattr(options, "encoding", "") == "jpeg" else pixels * 3
        bytes_per_s += size_bytes * (stream.rate_hz or 100)
        messages_per_s += (1 + stream.is_image) * (stream.rate_hz or 100)  # with a CameraInfo
    return bytes_per_s, messages_per_s


def users_profile() -> str:
    """Return the path of the user's own Fast DDS profile, or '' if there is none.

    It is named by an environment variable, or lies in the working folder. Fast DDS would read it in
    place of ours.
    """
    named = [os.environ.get(name, "") for name in PROFILE_VARIABLES.values()]
    return next(filter(None, [*named, *map(str, Path().glob("DEFAULT_FAST*_PROFILES.xml"))]), "")


@contextlib.contextmanager
def roomy_transport(
    bytes_per_s: float = 0, messages_per_s: float = 0, *, is_reader: bool = False
) -> Iterator[None]:
    """Give a ROS node that is made in the block enough shared memory to outlast a stalled reader.

    Enter it after `rclpy.init`, and make the process's first node inside. The rates are what that
    node will send, and `is_reader` is for one that subscribes to the streams. It works through a
    temporary Fast DDS profile, and sets none if the user has their own or /dev/shm is nearly full.
    Either way it first deletes the shared memory that dead processes left.
    """
    loaded = Path("/proc/self/maps").read_text(errors="replace")
    variables = [name for library, name in PROFILE_VARIABLES.items() if library in loaded]
    clear_dead_memory()
    room_bytes = MAX_SHARE * shutil.disk_usage(SHARED_MEMORY).free if SHARED_MEMORY.is_dir() else 0
    if users_profile() or room_bytes < SMALLEST_BYTES:
        yield
        return
    segment_bytes = int(min(SMALLEST_BYTES + QUEUE_S * bytes_per_s, room_bytes, 1 << 30))
    packets = USUAL_PACKETS + segment_bytes // PACKET_BYTES + int(QUEUE_S * messages_per_s)
    shift = random.choice(PORT_SHIFTS) if is_reader else 0
    text = _PROFILE.format(
        segment_bytes=segment_bytes,
        packets=READER_PACKETS if is_reader else packets,
        check_ms=READER_CHECK_MS if is_reader else USUAL_CHECK_MS,
        base=7400 - shift,
        d0=shift,
        d1=shift + 10,
        d2=shift + 1,
    )
    with tempfile.NamedTemporaryFile("w", suffix=".xml", dir=SHARED_MEMORY) as profile:
        profile.write(text)
        profile.flush()
        os.environ.update(dict.fromkeys(variables, profile.name))
        try:
            yield
        finally:
            for name in variables:
                del os.environ[name]


def why_unheard() -> str:
    """Return a hint, starting with "; ", on why another node's topic may be silent here.

    It blames another user's Fast DDS shared memory if there is any, and otherwise the discovery
    settings.
    """
    for lock in SHARED_MEMORY.glob("fast*_el"):
        with contextlib.suppress(OSError):
            if (user := lock.stat().st_uid) != os.getuid():
                return (
                    f"; shared memory does not reach the nodes of user {user}, so run as that user"
                )
    return f"; {where_others_are_heard()}"


def clear_dead_memory() -> None:
    """Delete the shared memory files that dead Fast DDS processes left behind.

    Fast DDS never removes what a killed process held. A live one keeps NAME_el locked.
    """
    for lock in SHARED_MEMORY.glob("fast*_el"):
        name = lock.name.removesuffix("_el")
        with contextlib.suppress(OSError), lock.open("rb") as file:
            is_ours = re.fullmatch(r"fast(dds|rtps)_([0-9a-f]+|port\d+)", name)
            if is_ours and time.time() - lock.stat().st_mtime > 1:  # A new one is not locked yet.
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                lock.with_name(name).unlink(missing_ok=True)
                lock.unlink()
