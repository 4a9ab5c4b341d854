"""Read and write the registers of a chain of servos, through the maker's SDK."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import importlib
import os
import termios
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from rigsync.devices.device import DeviceError

REPLY_TIMEOUT_MS = 40  # A USB adapter may hold bytes back for 16 ms.
POLL_S = 0.005
TRIES = 3


class Register(NamedTuple):
    """Two's complement, or sign and magnitude if there is a `sign_bit`."""

    address: int
    size: int
    sign_bit: int | None = None

    def decode(self, data: bytes) -> int:
        if self.sign_bit is None:
            return int.from_bytes(data, "little", signed=self.size == 4)
        sign, magnitude = divmod(int.from_bytes(data, "little"), 1 << self.sign_bit)
        return -magnitude if sign else magnitude

    def encode(self, value: int) -> bytes:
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
    position_modes: ClassVar[tuple[int, ...]]

    def __init__(self, path: str, baud: int) -> None:
        self.path, self.baud = path, baud
        self.faults: dict[int, str] = {}
        self._held = contextlib.ExitStack()
        self._port: Any = None
        self._packets: Any = None

    def open(self) -> None:
        try:
            sdk = importlib.import_module(self.module)
        except ImportError as error:
            remedy = f"Install rigsync with the extra '{self.extra}'."
            raise DeviceError(f"The servos' SDK is missing ({error})", remedy) from None
        self.faults.clear()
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
            self._port.ser.timeout, self._port.ser.write_timeout = POLL_S, 0.1
            with contextlib.suppress(ValueError):  # Only some adapters have a latency timer.
                self._port.ser.set_low_latency_mode(True)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._held.close()

    def read(self, ids: Sequence[int], *names: str) -> list[list[int]] | None:
        """One transaction: for each register its value in each servo. None if a reply fails."""
        wanted = [self.registers[name] for name in names]
        start = min(register.address for register in wanted)
        size = max(register.address + register.size for register in wanted) - start
        blocks: dict[int, bytes] = {}
        with self._wording():
            self._request(start, size, list(ids))
            self._port.setPacketTimeoutMillis(REPLY_TIMEOUT_MS + 1e4 * len(ids) * 32 / self.baud)
            while len(blocks) < len(ids):
                if (reply := self._reply()) is None:
                    return None
                # The SDKs' own readers take a late reply of another length for this one.
                if reply.id in ids and len(reply.data) == size:
                    blocks[reply.id], self.faults[reply.id] = reply.data, reply.fault
        return [
            [each.decode(blocks[id_][each.address - start :][: each.size]) for id_ in ids]
            for each in wanted
        ]

    def insist(self, ids: Sequence[int], name: str) -> list[int]:
        """One register of each servo, asked in turn, so that the error can name the silent ones."""
        values = {}
        for id_ in ids:
            tries = (self.read([id_], name) for _ in range(TRIES))
            if answer := next(filter(None, tries), None):
                values[id_] = answer[0][0]
        if silent := ", ".join(str(id_) for id_ in ids if id_ not in values):
            if values:
                cause = f"No sound reply from servo {silent} on {self.path}"
                raise DeviceError(cause, "Check the cable that leads to it, and its id.")
            cause = f"No servo answers on {self.path} at {self.baud} baud"
            raise DeviceError(cause, "Check the arm's power supply, 'port' and 'baud'.")
        return list(values.values())

    def write(self, name: str, values: Mapping[int, int]) -> None:
        """One broadcast, which no servo confirms."""
        register = self.registers[name]
        data = [byte for id_, value in values.items() for byte in (id_, *register.encode(value))]
        with self._wording():
            self._broadcast(register.address, register.size, data)

    @contextlib.contextmanager
    def _wording(self) -> Iterator[None]:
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
        "range_min": Register(9, 2),
        "range_max": Register(11, 2),
        "homing_offset": Register(31, 2, sign_bit=11),
        "mode": Register(33, 1),
        "torque": Register(40, 1),
        "goal": Register(42, 2, sign_bit=15),
        "position": Register(56, 2, sign_bit=15),
    }
    models = (777, 2825, 11272)  # STS3215, STS3250, SM8512BL
    position_modes = (0,)
    _FAULTS = {1: "voltage", 2: "angle sensor", 4: "heat", 8: "current", 32: "overload"}

    def _packet_handler(self, sdk: Any) -> Any:
        if not hasattr(sdk, "sms_sts"):
            cause = "The installed scservo_sdk is not Feetech's own, but the one that LeRobot uses"
            raise DeviceError(cause, "Give rigsync an environment of its own.")
        return sdk.sms_sts(self._port)

    def _request(self, address: int, size: int, ids: list[int]) -> None:
        self._packets.syncReadTx(address, size, ids, len(ids))

    def _reply(self) -> Reply | None:
        packet, failure = self._packets.rxPacket()
        if failure:
            return None
        fault = ", ".join(word for bit, word in self._FAULTS.items() if packet[4] & bit)
        return Reply(packet[2], fault, bytes(packet[5 : packet[3] + 3]))

    def _broadcast(self, address: int, size: int, data: list[int]) -> None:
        self._packets.syncWriteTxOnly(address, size, data, len(data))


class DynamixelBus(Bus):
    extra, module = "dynamixel", "dynamixel_sdk"
    registers = {
        "model": Register(0, 2),
        "drive_mode": Register(10, 1),
        "mode": Register(11, 1),
        "homing_offset": Register(20, 4),
        "range_max": Register(48, 4),
        "range_min": Register(52, 4),
        "torque": Register(64, 1),
        "goal": Register(116, 4),
        "tick": Register(120, 2),
        "position": Register(132, 4),
    }
    models = range(1000, 1400)  # The X series, which shares this control table.
    position_modes = (3, 4, 5)

    def _packet_handler(self, sdk: Any) -> Any:
        return sdk.PacketHandler(2.0)

    def _request(self, address: int, size: int, ids: list[int]) -> None:
        self._packets.syncReadTx(self._port, address, size, ids, len(ids), False)

    def _reply(self) -> Reply | None:
        packet, failure = self._packets.rxPacket(self._port, False)
        if failure or packet[8] & 0x7F:
            return None
        length = packet[5] | packet[6] << 8
        return Reply(
            packet[4], "hardware error" if packet[8] else "", bytes(packet[9 : length + 5])
        )

    def _broadcast(self, address: int, size: int, data: list[int]) -> None:
        self._packets.syncWriteTxOnly(self._port, address, size, data, len(data))
