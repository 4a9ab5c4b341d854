"""Size Fast DDS's shared memory so that a reader that stalls finds its messages waiting.

As shipped, a sender has 0.5 MB, less than one raw picture, a reader's port holds 512 packets, and
a port that rests for 1 s is thrown away. What did not fit is sent again after a heartbeat, every
3 s, and for pictures that never catches up.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rigsync.devices.registry import make_devices
from rigsync.launcher.segments import SHARED_MEMORY
from rigsync.spec.rig_file import RigFile

STALL_S = 3
# Only for the recorder: a sender makes a dead reader's port anew for each packet, at its own size.
RECORDER_PACKETS, USUAL_PACKETS = 32768, 512
# That is too slow for a sender at 1 kHz, and it goes on until the dead reader's lease ends.
READER_LEASE_S, USUAL_LEASE_S = 4, 20
# A restarted recorder would inherit such a port, or senders would go on filling its old one. So
# each start listens at another odd offset, within the 250 ports of its domain.
RECORDER_OFFSETS, USUAL_OFFSET = range(111, 183, 2), 11
# A port also moves with the node's number on the host, so the next offset is not a neighbour.
OFFSET_STRIDE = 7
SMALLEST_BYTES = 4 << 20
# The segment is filled when it is made, and Linux kills a process that overfills /dev/shm.
MAX_SHARE = 0.1
# By library: Fast DDS 3 renamed both, and warns of the old variable.
_VARIABLES = {
    "/libfastdds": "FASTDDS_DEFAULT_PROFILES_FILE",
    "/libfastrtps": "FASTRTPS_DEFAULT_PROFILES_FILE",
}
# It names no network transport, so it changes nothing about who hears whom.
_PROFILE = """\
<?xml version="1.0" encoding="UTF-8"?>
<profiles xmlns="http://www.eprosima.com">
  <transport_descriptors><transport_descriptor>
    <transport_id>rigsync</transport_id>
    <type>SHM</type>
    <segment_size>{segment_bytes}</segment_size>
    <port_queue_capacity>{packets}</port_queue_capacity>
    <healthy_check_timeout_ms>{stall_ms}</healthy_check_timeout_ms>
  </transport_descriptor></transport_descriptors>
  <participant profile_name="rigsync" is_default_profile="true">
    <rtps>
      <builtin><discovery_config>
        <leaseDuration><sec>{lease_s}</sec></leaseDuration>
        <leaseAnnouncement><sec>1</sec></leaseAnnouncement>
      </discovery_config></builtin>
      <port><offsetd3>{port_offset}</offsetd3></port>
      <userTransports><transport_id>rigsync</transport_id></userTransports>
    </rtps>
  </participant>
</profiles>
"""


def picture_bytes_per_s(rig_file: RigFile, stream_name: str) -> float:
    """A generous guess at what that stream's driver sends, before any picture has been seen."""
    device = make_devices(rig_file).get(stream_name) if stream_name else None
    total = 0.0
    for name, options in device.options.items() if device else ():
        if (stream := rig_file.rig.streams[name]).is_picture:
            pixels = (getattr(options, "width", 0) or 640) * (getattr(options, "height", 0) or 480)
            pixel_bytes = 0.5 if getattr(options, "encoding", "") == "jpeg" else 3
            total += pixels * pixel_bytes * (stream.rate_hz or 30)
    return total


def next_recorder_offset(data: Path) -> int:
    """The size of a file in the data folder counts the starts. That works on a full disk too."""
    try:
        with (data / ".recorder.starts").open("ab") as counter:
            starts = counter.truncate((counter.tell() + 1) % len(RECORDER_OFFSETS))
    except OSError:  # The folder is new, or the recorder will say what is wrong with it.
        starts = 0
    return RECORDER_OFFSETS[starts * OFFSET_STRIDE % len(RECORDER_OFFSETS)]


@contextlib.contextmanager
def roomy_transport(
    sent_bytes_per_s: float = 0, lease_s: int = USUAL_LEASE_S, records_to: Path | None = None
) -> Iterator[None]:
    """Make the first node inside, after `rclpy.init`. A profile of the user's own stands."""
    loaded = Path("/proc/self/maps").read_text(errors="replace")
    variables = [variable for library, variable in _VARIABLES.items() if library in loaded]
    is_set = any(map(os.environ.get, _VARIABLES.values()))
    is_set |= any(Path().glob("DEFAULT_FAST*_PROFILES.xml"))
    room_bytes = MAX_SHARE * shutil.disk_usage(SHARED_MEMORY).free if SHARED_MEMORY.is_dir() else 0
    if is_set or room_bytes < SMALLEST_BYTES:
        yield
        return
    segment_bytes = int(min(SMALLEST_BYTES + STALL_S * sent_bytes_per_s, room_bytes, 1 << 30))
    text = _PROFILE.format(
        segment_bytes=segment_bytes,
        packets=RECORDER_PACKETS if records_to else USUAL_PACKETS,
        stall_ms=1000 * (STALL_S if records_to else 1),
        lease_s=lease_s,
        port_offset=next_recorder_offset(records_to) if records_to else USUAL_OFFSET,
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
