"""ATI Net F/T and Ethernet Axia sensors, over ATI's Raw Data Transfer (RDT) on UDP."""

from __future__ import annotations

import contextlib
import select
import socket
import struct
import time
from ipaddress import IPv4Address

from pydantic import Field

from rigsync.devices.ati_settings import NetFtSettings, read_settings
from rigsync.devices.device import (
    MAX_BLOCK_S,
    Device,
    DeviceError,
    Measurement,
    Options,
    Probe,
    Sample,
)
from rigsync.spec.rig import RATE_MATCH
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import Kind, StampSource
from rigsync.timing.device_clock import JUMP_NS, MAX_DRIFT, DeviceClock
from rigsync.timing.stalls import silence_limit_s

_REQUEST = struct.Struct(">HHI")  # 0x1234, command, and how many records: 0 is endless
_STOP, _STREAM = (_REQUEST.pack(0x1234, command, 0) for command in (0, 2))
_RECORD = struct.Struct(">III6i")  # records sent, measurements made, status, Fx to Tz in counts
_WRAP = 2**32
_SO_TIMESTAMPNS, _TIMESPEC = 35, struct.Struct("ll")  # Python has no name for the option.
# A threshold that the user set was passed. That is no fault of the sensor.
_HEALTHY = (0, 0x0001_0000, 0x8001_0000)

REORDER_NS = 5_000_000  # Records behind a gap wait this long for it to fill.
SILENT_S = 1.0
COUNTER_CHECK_NS = 2_000_000_000
BATCH = 1000


class NetFtOptions(Options):
    """An ATI Net F/T or Ethernet Axia, whose scale and rates come from its `netftapi2.xml`.

    On `diagnostics`, `status_word` is its last status. `faulty_records` counts those with a fault
    such as an overload, which are published with a warning. `ignored_records` counts repeats,
    malformed packets and records that came after they were counted as lost.

    Attributes:
        ip: The sensor's IPv4 address. Without it, the driver contacts nothing and says so.
        port, http_port: The ports of its data and of its web page.
        counter_hz: How often the sensor measures; by default its page's `runrate`, or else 7000. A
            value that is over 6% off is refused after 2 s.
        bias: Six numbers in N and N m, subtracted from each sample. The driver never tares, because
            after a restart that would zero whatever load there was. A bias set on the sensor
            applies too.
    """

    ip: IPv4Address | None = None
    port: int = Field(default=49152, ge=1, le=65535)
    http_port: int = Field(default=80, ge=1, le=65535)
    counter_hz: float | None = Field(default=None, ge=1, le=1e6)
    bias: tuple[float, float, float, float, float, float] = (0, 0, 0, 0, 0, 0)

    @property
    def address(self) -> str | None:
        """Return the sensor's address as "ip:port", or None if no `ip` is given."""
        return None if self.ip is None else f"{self.ip}:{self.port}"


class NetFt(Device[NetFtOptions]):
    options_model = NetFtOptions
    kinds = (Kind.WRENCH,)
    stamp_source = StampSource.DEVICE

    def __init__(self, rig_file: RigFile, options: dict[str, NetFtOptions]) -> None:
        """Take the sensor's settings, and refuse a second stream from the same sensor."""
        super().__init__(rig_file, options)
        for other in list(options)[1:]:
            cause = f"'{self.name}' reads this sensor"
            raise self.rig_error("driver", cause, "Correct its 'ip'.", other)
        self._socket: socket.socket | None = None
        self._status = self._faulty = self._ignored = 0
        self._fault, self._fault_s = 0, -SILENT_S

    def probe(self) -> Probe:
        """Read the sensor's settings page, and describe the sensor.

        Asks for no records, because the sensor streams only to whoever asked last.

        Raise a `DeviceError` if it does not answer, or its rate is not the rig file's.
        """
        settings = self._read_settings()
        return Probe(found=f"{settings.product} at {self.settings.ip}, {settings.rate_hz:g} Hz")

    def open(self) -> None:
        """Read the sensor's settings over HTTP, and ask it to stream records to us over UDP.

        This takes the stream away from any other client. Raise a `DeviceError` if the sensor has no
        address, does not answer, or is set to another rate than the rig file's.
        """
        self._sensor = self._read_settings()
        self._counter_hz = self.settings.counter_hz or self._sensor.counter_hz
        self.clocks.setdefault(self.name, DeviceClock(self._counter_hz, _WRAP))
        self._waiting: dict[int, tuple[int, tuple[int, ...]]] = {}  # arrival and record, by number
        self._next: int | None = None
        self._first: tuple[int, int] | None = None  # counter and arrival
        self._counter_checked = False
        self._heard_s = time.monotonic()
        try:
            udp = self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
            udp.setblocking(False)
            udp.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
            udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
            udp.connect((str(self.settings.ip), self.settings.port))
            udp.send(_STREAM)
        except OSError as error:
            raise self._unreachable(error) from None

    def close(self) -> None:
        """Tell the sensor to stop streaming, and close the socket if it is open.

        A sensor that has been silent for `SILENT_S` is left alone, since it may be streaming to
        another client by now.
        """
        udp, self._socket = self._socket, None
        if udp is not None:
            # After a silence the stream may be another client's, which this would stop.
            with udp, contextlib.suppress(OSError):
                if time.monotonic() - self._heard_s < SILENT_S:
                    udp.send(_STOP)

    def read(self) -> list[Sample]:
        """Return the new force and torque samples in order, in N and N m, with `bias` subtracted.

        Wait up to `MAX_BLOCK_S` for one. The result is empty if none is ready, or the sensor is
        closed.

        Raise a `DeviceError` if the sensor cannot be reached, has been silent for about a second,
        or counts at an unexpected rate.
        """
        if (udp := self._socket) is None:
            return []
        select.select([udp], [], [], REORDER_NS / 1e9 if self._waiting else MAX_BLOCK_S)
        now_ns, epoch_ns = self.host.now()
        for _ in range(BATCH):
            if (arrival_ns := self._receive(udp)) is None:
                heard_until_ns = now_ns
                break
            heard_until_ns = arrival_ns  # More may be queued, which may fill a gap.
        samples = self._release(heard_until_ns, epoch_ns)
        limit_s = silence_limit_s(self._sensor.rate_hz, SILENT_S)
        if not samples and time.monotonic() - self._heard_s > limit_s:
            remedy = "Check its cable, that RDT is on, and that no other program reads it."
            raise DeviceError(f"The sensor at {self.settings.ip} sends no records", remedy)
        return samples

    def diagnostics(self, stream: str) -> dict[str, object]:
        """Return the last `status_word`, and counts of `faulty_records` and `ignored_records`.

        There is a `warning` too for `SILENT_S` after the sensor has reported a fault.
        """
        values: dict[str, object] = {
            "status_word": f"{self._status:#010x}",
            "faulty_records": self._faulty,
            "ignored_records": self._ignored,
        }
        if time.monotonic() - self._fault_s < SILENT_S:
            values["warning"] = (
                f"The sensor reports status {self._fault:#010x}, such as an overload, so its "
                "values may be wrong. Look the code up in its manual"
            )
        return values

    def _read_settings(self) -> NetFtSettings:
        """Fetch the sensor's rates and scales from its web server.

        Raise a `DeviceError` if it has no address, does not answer, or is set to another rate than
        the rig file's.
        """
        if self.settings.ip is None:
            remedy = "Add its address under 'driver' as 'ip', and start the rig again."
            raise DeviceError(f"The sensor of '{self.name}' has no address", remedy)
        try:
            settings = read_settings(str(self.settings.ip), self.settings.http_port)
        except OSError as error:
            raise self._unreachable(error) from None
        wanted_hz = self.stream.rate_hz
        if wanted_hz and abs(settings.rate_hz / wanted_hz - 1) > RATE_MATCH:
            cause = f"The sensor is set to {settings.rate_hz:g} Hz, and not {wanted_hz:g}"
            raise DeviceError(cause, "Change 'rate_hz', or the RDT output rate on its web page.")
        return settings

    def _unreachable(self, error: OSError) -> DeviceError:
        """Return the error for a sensor that does not answer."""
        cause = f"The sensor at {self.settings.ip} does not answer ({error.strerror or error})"
        return DeviceError(cause, "Check its cable and power, and that this host is on its subnet.")

    def _receive(self, udp: socket.socket) -> int | None:
        """Queue one datagram's records, and return the kernel's time of its arrival in ns.

        Return None if no datagram is waiting. Malformed datagrams, and records that are repeated or
        too late, are only counted as ignored.

        Raise a `DeviceError` if the sensor cannot be reached.
        """
        try:
            data, extras, *_ = udp.recvmsg(2048, socket.CMSG_SPACE(_TIMESPEC.size))
        except BlockingIOError:
            return None
        except OSError as error:
            raise self._unreachable(error) from None
        seconds, nanoseconds = _TIMESPEC.unpack(extras[0][2])
        arrival_ns: int = seconds * 10**9 + nanoseconds
        if len(data) % _RECORD.size:
            self._ignored += 1
            return arrival_ns
        for record in _RECORD.iter_unpack(data):
            self._next = record[0] if self._next is None else self._next
            ahead = (record[0] - self._next) % _WRAP
            if ahead >= _WRAP // 2 or self._next + ahead in self._waiting:
                self._ignored += 1  # a repeat, or so late that it was counted as lost
            else:
                self._waiting[self._next + ahead] = arrival_ns, record
                self._heard_s = time.monotonic()
        return arrival_ns

    def _release(self, heard_until_ns: int, epoch_ns: int) -> list[Sample]:
        """Take the queued records out in order, and return them as stamped samples in N and N m.

        Records behind a missing one stay queued until `heard_until_ns`, the time up to which the
        socket has been read, is `REORDER_NS` past their arrival. The missing ones then count as
        lost. Records that report a fault are counted, and returned too. `epoch_ns` is the wall time
        at which the monotonic clock was zero.

        Raise a `DeviceError` if the sensor's counter runs at an unexpected rate.
        """
        samples: list[Sample] = []
        for number in sorted(self._waiting):
            arrival_ns, (_, ticks, self._status, *counts) = self._waiting[number]
            missing = number - (self._next or 0)
            if missing and abs(heard_until_ns - arrival_ns) < REORDER_NS:
                break
            del self._waiting[number]
            self.lost[self.name] += missing
            self._next = number + 1
            if self._status not in _HEALTHY:
                self._faulty += 1
                self._fault, self._fault_s = self._status, time.monotonic()
            self._check_counter(ticks, arrival_ns - epoch_ns)
            stamp_ns = self.clocks[self.name].stamp(ticks, arrival_ns, epoch_ns)
            terms = zip(counts, self._sensor.scales, self.settings.bias, strict=True)
            values = [count * scale - bias for count, scale, bias in terms]
            samples.append(Measurement(self.name, stamp_ns, values))
        return samples

    def _check_counter(self, ticks: int, steady_ns: int) -> None:
        """Check, once after each `open`, that the sensor's counter runs at the assumed rate.

        Call it for each record, with its counter and its arrival on the monotonic clock. It judges
        when `COUNTER_CHECK_NS` have passed. An Axia's counter has a rate that can be set, and a
        wrong one would spoil every stamp.

        If the rate is wrong, drop the clock that was fitted to it, and raise a `DeviceError`.
        """
        self._first = self._first or (ticks, steady_ns)
        span_ns = steady_ns - self._first[1]
        if span_ns < COUNTER_CHECK_NS or self._counter_checked:
            return
        self._counter_checked = True
        found_hz = (ticks - self._first[0]) % _WRAP * 1e9 / span_ns
        if abs(found_hz / self._counter_hz - 1) > MAX_DRIFT + JUMP_NS / span_ns:
            del self.clocks[self.name]
            cause = f"The sensor counts at about {found_hz:.0f} Hz, not {self._counter_hz:g}"
            raise DeviceError(cause, "Give its ADC rate under 'driver' as 'counter_hz'.")
