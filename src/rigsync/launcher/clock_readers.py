"""Ask linuxptp or chrony about this host's clock. Nothing here can change it."""

from __future__ import annotations

import array
import fcntl
import os
import shutil
import socket
import struct
import subprocess
import tempfile
import time
from pathlib import Path

from rigsync.spec.clock import ClockSettings
from rigsync.spec.errors import DataError
from rigsync.timing.clock_health import ClockReading

ANSWER_S = 2.0
# Anyone may ask on the read-only sockets of linuxptp 4. Its later versions use a folder.
PTP_SOCKETS = ("/var/run/ptp/ptp4lro", "/var/run/ptp4lro", "/var/run/ptp4l")
INTERFACES = Path("/sys/class/net")
SIOCETHTOOL, ETHTOOL_GET_TS_INFO = 0x8946, 0x41
_PTP_SETS = ("TIME_STATUS_NP", "PORT_DATA_SET", "PORT_PROPERTIES_NP", "TIME_PROPERTIES_DATA_SET")
_CHRONY_LOCAL_ID = "7F7F0101"


class PtpReader:
    """ptp4l keeps `gmPresent`, `gmIdentity` and the offset after its master has died.

    So only the port's state and a moving `ingress_time` count as signs of a master.
    """

    def __init__(self, settings: ClockSettings) -> None:
        self._socket, self._domain = settings.socket, str(settings.domain)
        self._ingress, self._ingress_s = "", 0.0
        self._master = ""
        self._left_over: str | None = "0"  # An offset that this master did not give.

    def read(self) -> ClockReading:
        """Ask ptp4l for its master and its offset.

        Raise a `DataError` if it does not answer.
        """
        address = self._socket or next(filter(os.path.exists, PTP_SOCKETS), PTP_SOCKETS[-1])
        # pmc's own socket would go to /var/run, where only root may write.
        with tempfile.TemporaryDirectory(prefix="rigsync-") as folder:
            where = "-s", address, "-i", f"{folder}/pmc", "-d", self._domain
            text = _ask("pmc", "-u", "-b", "0", *where, *(f"GET {name}" for name in _PTP_SETS))
        try:
            return self._interpret(_pmc_sets(text), time.monotonic())
        except (KeyError, ValueError):
            cause = f"ptp4l does not answer on {address} in domain {self._domain}"
            raise DataError(cause, "Start it, and let this user write to that socket.") from None

    def _interpret(self, sets: dict[str, list[dict[str, str]]], now_s: float) -> ClockReading:
        """Turn the data sets that `pmc` printed into a reading of the master and the offset.

        The reading is empty if no port follows or is a master, or if the master's sync messages
        have stopped. It has no offset until the present master has given one. Telling that takes
        earlier calls, which are remembered with their monotonic time `now_s`.
        """
        status, scale = sets["TIME_STATUS_NP"][0], sets["TIME_PROPERTIES_DATA_SET"][0]
        links = {link.get("portIdentity"): link for link in sets.get("PORT_PROPERTIES_NP", [])}
        ports = {port["portState"]: port for port in sets["PORT_DATA_SET"]}
        master, offset, ingress = (
            status[key] for key in ("gmIdentity", "master_offset", "ingress_time")
        )
        if ingress != self._ingress:
            self._ingress, self._ingress_s = ingress, now_s
        port = ports.get("SLAVE") or ports.get("UNCALIBRATED")
        if port is None or (self._master and master != self._master):
            self._left_over = offset
        elif offset != self._left_over or "SLAVE" in ports:
            self._left_over = None
        self._master = master
        if port is None:
            port = ports.get("MASTER") or ports.get("GRAND_MASTER")
            if port is None:
                return ClockReading()
            return ClockReading(master, True, 0, _from_hardware(port, links, scale))
        if now_s - self._ingress_s > max(1.0, 4 * 2.0 ** int(port["logSyncInterval"])):
            return ClockReading()
        if ingress == "0" or self._left_over is not None:
            return ClockReading(master)
        return ClockReading(master, False, int(offset), _from_hardware(port, links, scale))


class ChronyReader:
    """chronyd reports "Normal" long after its server has died, so a source must be selected too."""

    def __init__(self, settings: ClockSettings) -> None:
        self._where = ("-h", settings.socket) if settings.socket else ()

    def read(self) -> ClockReading:
        """Ask chronyd for its selected source, and for how far this host's clock is ahead of it.

        The reading is empty if no reachable source is selected. A host that serves its own time is
        the master, with no offset. Raise a `DataError` if chronyd does not answer.
        """
        text = _ask("chronyc", "-n", "-c", "-m", *self._where, "tracking", "sources")
        try:
            tracking, *sources = (line.split(",") for line in text.splitlines())
            behind_s, leap = float(tracking[4]), tracking[13]
            selected = [row[2] for row in sources if row[1] == "*" and int(row[5], 8)]
        except (IndexError, ValueError):
            raise DataError("chronyd does not answer", "Start it, or correct its socket.") from None
        if tracking[0] == _CHRONY_LOCAL_ID:
            return ClockReading("local", True, 0)
        if not selected or leap == "Not synchronised":
            return ClockReading()
        return ClockReading(selected[0], False, -round(behind_s * 1e9))


def hardware_clock_of(interface: str) -> Path | None:
    """Return the path of a network card's PTP clock, or None if it has none.

    Asked of the driver: a Raspberry Pi 5, for one, lists no clock under its card in /sys.
    """
    info = array.array("i", [ETHTOOL_GET_TS_INFO, *[0] * 10])  # struct ethtool_ts_info
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as control:
        request = struct.pack("16sP16x", interface.encode(), info.buffer_info()[0])
        fcntl.ioctl(control, SIOCETHTOOL, request)
    return Path(f"/dev/ptp{info[2]}") if info[2] >= 0 else None


def hardware_clock_ahead_ns(interface: str) -> int:
    """Return a network card's PTP clock minus the system clock.

    Raise a `DataError` if that clock cannot be read.
    """
    try:
        descriptor = os.open(hardware_clock_of(interface) or "", os.O_RDONLY)
        try:
            clock_id = ~descriptor << 3 | 3  # The kernel's FD_TO_CLOCKID.
            readings = [
                (time.time_ns(), time.clock_gettime_ns(clock_id), time.time_ns()) for _ in range(9)
            ]
        finally:
            os.close(descriptor)
    except OSError as error:
        cause = f"The PTP hardware clock of {interface} cannot be read ({error})"
        raise DataError(
            cause, "Install 90-rigsync-ptp.rules, and join the group dialout."
        ) from None
    before_ns, hardware_ns, after_ns = min(
        readings, key=lambda reading: abs(reading[2] - reading[0])
    )
    return hardware_ns - (before_ns + after_ns) // 2


def _guessed_link(port_identity: str) -> dict[str, str]:
    """Find the network card that ptp4l uses, from the MAC address in its port's identity.

    Return its name as `interface`, and as `timestamping` HARDWARE if it has a PTP clock, else
    SOFTWARE. This is a guess, since linuxptp 4.0 does not tell on its read-only socket.

    Raise a `DataError` if no network card fits.
    """
    digits = port_identity[:6] + port_identity[12:18]
    for path in sorted(INTERFACES.glob("*/address")):
        if path.read_text().strip().replace(":", "") == digits:
            stamps = "HARDWARE" if hardware_clock_of(path.parent.name) else "SOFTWARE"
            return {"interface": path.parent.name, "timestamping": stamps}
    cause = "ptp4l does not say which card it uses"
    raise DataError(cause, "Give its writable socket as 'socket' under 'clock'.")


def _from_hardware(
    port: dict[str, str], links: dict[str | None, dict[str, str]], scale: dict[str, str]
) -> int | None:
    """Return the system clock minus a PTP port's hardware clock in ns, both taken as UTC.

    Return None if the port stamps in software. `links` holds pmc's port properties by port
    identity, and `scale` its time properties. Raise a `DataError` if the card cannot be found or
    its clock read.
    """
    link = links.get(port["portIdentity"]) or _guessed_link(port["portIdentity"])
    if link["timestamping"] == "SOFTWARE":
        return None  # ptp4l then steers the system clock itself.
    # The UTC offset is announced on any time scale, but applies only on PTP's own.
    tai_ns = int(scale["currentUtcOffset"]) * 10**9 if scale["ptpTimescale"] == "1" else 0
    return tai_ns - hardware_clock_ahead_ns(link["interface"])


def _pmc_sets(text: str) -> dict[str, list[dict[str, str]]]:
    """Parse what `pmc` printed into a list of responses for each data set, by its name.

    Each response is a dict of its fields. There may be several, since each port answers for itself.
    """
    sets: dict[str, list[dict[str, str]]] = {}
    fields: dict[str, str] = {}
    for words in map(str.split, text.splitlines()):
        if "RESPONSE" in words:
            sets.setdefault(words[-1], []).append(fields := {})
        elif len(words) == 2:
            fields[words[0]] = words[1]
    return sets


def _ask(program: str, *arguments: str) -> str:
    """Run a program, and return its standard output, or '' if it takes longer than `ANSWER_S`.

    Its exit code is ignored, since it tells nothing: pmc gives 0 with no daemon. Raise a
    `DataError` if the program is not installed.
    """
    path = shutil.which(program) or shutil.which(program, path="/usr/local/sbin:/usr/sbin")
    if path is None:
        package = "linuxptp" if program == "pmc" else "chrony"
        raise DataError(f"{program} is not installed", f"Install the package {package}.")
    try:
        done = subprocess.run([path, *arguments], capture_output=True, timeout=ANSWER_S)
    except subprocess.TimeoutExpired:
        return ""
    return done.stdout.decode(errors="replace")
