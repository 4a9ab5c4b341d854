"""Read and write the registers of a chain of servos, through the maker's SDK."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import importlib
import os
import termios
import time
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from rigsync.devices.device import DeviceError

LONGEST_WAIT_MS = 40  # A USB adapter may hold bytes back for 16 ms.
POLL_S = 0.002
JAMMED_S = 5.0  # pyserial also counts the time for which this process is held up in a write.
FRAME_BYTES = 14  # of a packet, besides its data


class Register(NamedTuple):
    """Two's complement, or sign and magnitude if there is a `sign_bit`."""

    address: int
    size: int
    sign_bit: int | None = None

    def decode(self, data: bytes) -> int:
        """Return the register's bytes as an integer, in the servo's own sign convention."""
        if self.sign_bit is None:
            return int.from_bytes(data, "little", signed=self.size == 4)
        sign, magnitude = divmod(int.from_bytes(data, "little"), 1 << self.sign_bit)
        return -magnitude if sign else magnitude

    def encode(self, value: int) -> bytes:
        """Return an integer as the register's bytes, in the servo's own sign convention."""
        if self.sign_bit is not None and value < 0:
            value = -value | 1 << self.sign_bit
        return value.to_bytes(self.size, "little", signed=value < 0)


class Reply(NamedTuple):
    id: int
    fault: str
    data: bytes


class Bus(ABC):
    """Every failure of the port is a `DeviceError`. `faults` holds what servos say ails them."""

    extra: ClassVar[str]
    module: ClassVar[str]
    registers: ClassVar[dict[str, Register]]
    models: ClassVar[Container[int]]
    speed_unit_deg_s: ClassVar[float]
    tool: ClassVar[str]  # that changes a servo's settings

    def __init__(self, path: str) -> None:
        self.path, self.baud = path, 0
        self.asked_ns = 0  # when the last request was sent
        self._usual_ms = LONGEST_WAIT_MS / 2  # from a request to its replies, less their transfer
        self.faults: dict[int, str] = {}
        self._held = contextlib.ExitStack()
        self._port: Any = None
        self._packets: Any = None

    def open(self, baud: int) -> None:
        """Load the maker's SDK and open the serial port for this process alone.

        Raise a `DeviceError` if the SDK or the port is missing, busy or lacks the baud rate.
        """
        try:
            sdk = importlib.import_module(self.module)
        except ImportError as error:
            remedy = f"Install rigsync with the extra '{self.extra}'."
            raise DeviceError(f"The servos' SDK is missing ({error})", remedy) from None
        self.faults.clear()
        self.baud = baud
        self._port = sdk.PortHandler(self.path)
        self._packets = self._packet_handler(sdk)
        with self._wording():
            # Locked first, because the SDK empties the port's buffer under whoever holds it.
            lock = os.open(self.path, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
            self._held.callback(os.close, lock)
            if not os.isatty(lock):
                raise OSError(errno.ENOTTY, "no serial port")
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not self._port.setBaudRate(self.baud):
                cause = f"The servos' SDK does not offer {self.baud} baud"
                raise DeviceError(cause, "Correct 'baud'. Most arms use 1000000.")
            self._held.callback(self._port.closePort)
            # The SDKs spin on a port that never blocks, which takes a whole core.
            self._port.ser.timeout, self._port.ser.write_timeout = POLL_S, JAMMED_S
            with contextlib.suppress(ValueError):  # Only some adapters have a latency timer.
                self._port.ser.set_low_latency_mode(True)

    def close(self) -> None:
        """Release the serial port, ignoring errors of a device that is gone."""
        with contextlib.suppress(OSError):
            self._held.close()

    def read(self, ids: Sequence[int], *names: str) -> list[list[int]] | None:
        """Read the named registers of these servos, as one list per register in `ids` order.

        Return None if in each of three tries some servo did not reply. Faults that the servos
        report are noted in `faults`. Raise a `DeviceError` if the port itself fails.
        """
        (start, size), transfer_ms = self._span(names), self.transfer_ms(len(ids), *names)
        # A reply that is well past its usual time is lost, and waiting longer would disarm the arm.
        patience_ms = min(2 * self._usual_ms + 3, LONGEST_WAIT_MS)
        for wait_ms in patience_ms, patience_ms, LONGEST_WAIT_MS:
            began_s = time.monotonic()
            if blocks := self._ask(ids, start, size, transfer_ms + wait_ms):
                took_ms = max((time.monotonic() - began_s) * 1e3 - transfer_ms, 0)
                self._usual_ms += (took_ms - self._usual_ms) / 10
                return [
                    [
                        register.decode(blocks[id_][register.address - start :][: register.size])
                        for id_ in ids
                    ]
                    for register in map(self.registers.__getitem__, names)
                ]
            self._usual_ms = min(self._usual_ms + 1, LONGEST_WAIT_MS)  # The adapter may be slow.
        return None

    def insist(self, ids: Sequence[int], *names: str) -> list[list[int]]:
        """Read the named registers of these servos, as one list per register in `ids` order.

        Where `read` would return None, raise a `DeviceError` that names the silent servos.
        """
        if values := self.read(ids, *names):
            return values
        silent = [id_ for id_ in ids if not self.read([id_], *names)] or ids
        cause = f"No sound reply from servo {', '.join(map(str, silent))} on {self.path}"
        raise DeviceError(cause, "Check the cable that leads to it, its power and its id.")

    def transfer_ms(self, servos: int, *names: str) -> float:
        """Return the ms on the wire of one `read` of the named registers from this many servos."""
        size_bytes = FRAME_BYTES + servos * (FRAME_BYTES + self._span(names)[1])
        return 1e4 * size_bytes / self.baud

    def write(self, name: str, values: Mapping[int, int]) -> None:
        """Write the register `name`, with `values` by servo id, in one unconfirmed broadcast."""
        register = self.registers[name]
        data = [byte for id_, value in values.items() for byte in (id_, *register.encode(value))]
        with self._wording():
            self._broadcast(register.address, register.size, data)

    def _span(self, names: Sequence[str]) -> tuple[int, int]:
        """Return the first address and the byte count that cover these registers."""
        wanted = [self.registers[name] for name in names]
        start = min(register.address for register in wanted)
        return start, max(register.address + register.size for register in wanted) - start

    def _ask(self, ids: Sequence[int], start: int, size: int, wait_ms: float) -> dict[int, bytes]:
        """Request `size` bytes from address `start` of each servo, once, and return them by id.

        The result is empty unless all reply within `wait_ms`. Unread input is thrown away first,
        and the request's time and the servos' faults are kept in `asked_ns` and `faults`.
        """
        blocks: dict[int, bytes] = {}
        with self._wording():
            # Up to 4.0.4, dynamixel-sdk leaves a late reply there, and takes it for the next.
            self._port.ser.reset_input_buffer()
            self.asked_ns = time.time_ns()
            self._request(start, size, list(ids))
            self._port.setPacketTimeoutMillis(wait_ms)
            while len(blocks) < len(ids):
                if (reply := self._reply()) is None:
                    return {}
                # The SDKs' own readers take a late reply of another length for this one.
                if reply.id in ids and len(reply.data) == size:
                    blocks[reply.id], self.faults[reply.id] = reply.data, reply.fault
        return blocks

    @contextlib.contextmanager
    def _wording(self) -> Iterator[None]:
        """Turn the errors of the serial port into a `DeviceError` with a remedy."""
        try:
            yield
        except OSError as error:
            raise DeviceError.of_path(self.path, error, "dialout") from None
        except termios.error as error:
            raise DeviceError.of_path(self.path, OSError(*error.args), "dialout") from None

    @abstractmethod
    def _packet_handler(self, sdk: Any) -> Any: ...

    @abstractmethod
    def _request(self, address: int, size: int, ids: list[int]) -> None: ...

    @abstractmethod
    def _reply(self) -> Reply | None: ...

    @abstractmethod
    def _broadcast(self, address: int, size: int, data: list[int]) -> None: ...


class FeetechBus(Bus):
    extra, module = "feetech", "scservo_sdk"
    registers = {
        "model": Register(3, 2),
        "return_delay": Register(7, 1),
        "range_min": Register(9, 2),
        "range_max": Register(11, 2),
        "torque_limit": Register(16, 2),
        "p_gain": Register(21, 1),
        "d_gain": Register(22, 1),
        "i_gain": Register(23, 1),
        "homing_offset": Register(31, 2, sign_bit=11),
        "mode": Register(33, 1),
        "torque": Register(40, 1),
        "goal": Register(42, 2, sign_bit=15),
        "speed": Register(46, 2),
        "position": Register(56, 2, sign_bit=15),
    }
    models = (777, 2825, 11272)  # STS3215, STS3250, SM8512BL
    speed_unit_deg_s = 360 / 4096
    tool = "Feetech's FD, or run lerobot-calibrate"
    _FAULTS = {1: "voltage", 2: "angle sensor", 4: "heat", 8: "current", 32: "overload"}

    def _packet_handler(self, sdk: Any) -> Any:
        """Return the STS protocol handler. Raise a `DeviceError` unless the SDK is Feetech's."""
        if not hasattr(sdk, "sms_sts"):
            cause = "The installed scservo_sdk is not Feetech's own, but the one that LeRobot uses"
            raise DeviceError(cause, "Give rigsync an environment of its own.")
        return sdk.sms_sts(self._port)

    def _request(self, address: int, size: int, ids: list[int]) -> None:
        """Ask these servos for `size` bytes at `address`, without waiting for the replies."""
        self._packets.syncReadTx(address, size, ids, len(ids))

    def _reply(self) -> Reply | None:
        """Receive one servo's id, faults and data. Return None on a timeout or a bad packet."""
        packet, failure = self._packets.rxPacket()
        if failure:
            return None
        fault = ", ".join(word for bit, word in self._FAULTS.items() if packet[4] & bit)
        return Reply(packet[2], fault, bytes(packet[5 : packet[3] + 3]))

    def _broadcast(self, address: int, size: int, data: list[int]) -> None:
        """Send a sync write to `address`. `data` has each servo's id, then its `size` bytes."""
        self._packets.syncWriteTxOnly(address, size, data, len(data))


class DynamixelBus(Bus):
    extra, module = "dynamixel", "dynamixel_sdk"
    registers = {
        "model": Register(0, 2),
        "return_delay": Register(9, 1),
        "drive_mode": Register(10, 1),
        "mode": Register(11, 1),
        "secondary_id": Register(12, 1),
        "homing_offset": Register(20, 4),
        "current_limit": Register(38, 2),
        "range_max": Register(48, 4),
        "range_min": Register(52, 4),
        "torque": Register(64, 1),
        "d_gain": Register(80, 2),
        "i_gain": Register(82, 2),
        "p_gain": Register(84, 2),
        "speed": Register(112, 4),
        "goal": Register(116, 4),
        "tick": Register(120, 2),
        "position": Register(132, 4),
    }
    models = range(1000, 1400)  # The X series, which shares this control table.
    speed_unit_deg_s = 0.229 * 6
    tool = "Dynamixel Wizard"

    def _packet_handler(self, sdk: Any) -> Any:
        """Return the SDK's handler for Dynamixel protocol 2.0."""
        return sdk.PacketHandler(2.0)

    def _request(self, address: int, size: int, ids: list[int]) -> None:
        """Ask these servos for `size` bytes at `address`, without waiting for the replies."""
        self._packets.syncReadTx(self._port, address, size, ids, len(ids), False)

    def _reply(self) -> Reply | None:
        """Receive one servo's id, hardware fault and data.

        Return None for a timeout, a damaged packet, or a request that the servo rejected.
        """
        packet, failure = self._packets.rxPacket(self._port, False)
        if failure or packet[8] & 0x7F:
            return None
        length, fault = packet[5] | packet[6] << 8, "hardware error" if packet[8] else ""
        return Reply(packet[4], fault, bytes(packet[9 : length + 5]))

    def _broadcast(self, address: int, size: int, data: list[int]) -> None:
        """Send a sync write to `address`. `data` has each servo's id, then its `size` bytes."""
        self._packets.syncWriteTxOnly(self._port, address, size, data, len(data))
