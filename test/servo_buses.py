"""Chains of servos on a pty. They speak the wire protocols, and share no code with the drivers."""

import contextlib
import fcntl
import json
import os
import select
import struct
import threading
import time
import tty
from pathlib import Path

import yaml

CONFIG = Path(__file__).parents[1] / "config"
SO101 = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")


def calibration(homing_offset=-300, names=SO101):
    """A LeRobot calibration file's content. Every range is 1000 to 3000."""
    ranges = {"range_min": 1000, "range_max": 3000}
    return {
        name: {"id": id_, "drive_mode": 0, "homing_offset": homing_offset + id_, **ranges}
        for id_, name in enumerate(names, 1)
    }


@contextlib.contextmanager
def forbidden(path):
    """Nobody may open this file of the test's. Root is never refused, so it steps down."""
    user = os.geteuid()
    path.chmod(0)
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


def _baud_of(port):
    """By TCGETS2, which also tells a rate that was set as a number and not as a constant."""
    return struct.unpack_from("I", fcntl.ioctl(port, 0x802C542A, bytes(44)), 40)[0]


class Chain:
    """With torque on, a servo that is not `blocked` is at its goal at once, less `sag`.

    `silent` and `garbled` hold ids that give no reply or a wrong checksum, and `faults` their
    error bytes. `writes` lists every (id, register, value) that was written. The next `unheard`
    requests get no reply. A servo whose `speed` is set creeps by one step at each request, and
    `jumps` lists how far each other move was.
    """

    def __init__(self, link, servos):
        self.link, self.writes, self.faults = link, [], {}
        self.silent, self.garbled, self.blocked = set(), set(), set()
        self.deaf = False  # to writes
        self.sag = 0
        self.before_reply = b""
        self.unheard, self.jumps, self.baud = 0, [], 1_000_000
        self.memory = {servo["id"]: bytearray(256) for servo in servos.values()}
        for joint, servo in servos.items():
            settings = self.factory | (self.gripper if joint == "gripper" else {})
            for name, value in {"position": 2000, **settings, **servo}.items():
                if name in self.table:
                    self.set(servo["id"], name, value)
        self._thread = None
        self.plug()

    def plug(self):
        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        self.link.symlink_to(os.ttyname(self._slave))
        self._plugged = True
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self):
        """Unplug. The servos keep their power."""
        if self._plugged:
            self._plugged = False
            self.link.unlink()
            self._thread.join()
            os.close(self._master)
            os.close(self._slave)

    def get(self, id_, name):
        address, size = self.table[name]
        return self.decode(name, self.memory[id_][address : address + size])

    def set(self, id_, name, value):
        address, size = self.table[name]
        self.memory[id_][address : address + size] = self.encode(name, value, size)

    def all(self, name):
        return [self.get(id_, name) for id_ in self.memory]

    def move(self, counts):
        for id_ in self.memory:
            self.set(id_, "position", counts)

    def goals(self, id_):
        return [value for *key, value in self.writes if key == [id_, "goal"]]

    def say(self, data):
        """Bytes that nobody is waiting for."""
        os.write(self._master, data)
        select.select([self._slave], [], [], 5)

    def _serve(self):
        pending = bytearray()
        while self._plugged:
            if select.select([self._master], [], [], 0.01)[0]:
                pending += os.read(self._master, 4096)
                if _baud_of(self._slave) != self.baud:
                    pending.clear()
                while request := self.take(pending):
                    self._obey(*request)

    def _obey(self, instruction, address, size, rest):
        if instruction == 0x82:
            self._reply(rest, address, size)
        elif instruction in (1, 2):  # a ping or a read, of the one servo that `rest` starts with
            self._reply(rest[:1], address, size)
        else:
            assert instruction in (3, 0x83)
            for at in range(0, 0 if self.deaf else len(rest), size + 1):
                self._write(rest[at], address, rest[at + 1 : at + 1 + size])
            if instruction == 3:
                self._reply(rest[:1], 0, 0)

    def _reply(self, ids, address, size):
        if self.unheard:
            self.unheard -= 1
            return
        for id_ in self.memory:
            if self.get(id_, "speed"):
                self._drive(id_, most=3)
        reply, self.before_reply = self.before_reply, b""
        for id_ in ids:
            if id_ in self.memory and id_ not in self.silent:
                if "tick" in self.table:
                    self.set(id_, "tick", time.monotonic_ns() // 10**6 % 32768)
                packet = self.status(id_, bytes(self.memory[id_][address : address + size]))
                reply += packet[:-1] + bytes([packet[-1] ^ (id_ in self.garbled)])
        os.write(self._master, reply)

    def _write(self, addressee, address, data):
        names = [name for name, place in self.table.items() if place == (address, len(data))]
        name = names[0] if names else address
        self.writes.append((addressee, name, value := self.decode(name, data)))
        for id_ in self.memory:
            if self.obeys(id_, addressee, name, value):
                self.memory[id_][address : address + len(data)] = data
                if name in ("goal", "torque") and not self.get(id_, "speed"):
                    self.jumps.append(self._drive(id_, most=1 << 16))

    def _drive(self, id_, most):
        if not self.get(id_, "torque") or id_ in self.blocked:
            return 0
        position = self.get(id_, "position")
        step = min(max(self.get(id_, "goal") - self.sag - position, -most), most)
        self.set(id_, "position", position + step)
        return abs(step)


class Feetech(Chain):
    """As lerobot-calibrate leaves them."""

    type = "feetech"
    factory = {"model": 777, "p_gain": 16, "torque_limit": 1000, "range_max": 4095, "goal": 2000}
    gripper = {"torque_limit": 500}
    table = {"model": (3, 2), "range_min": (9, 2), "range_max": (11, 2), "homing_offset": (31, 2)}
    table |= {"mode": (33, 1), "torque": (40, 1), "goal": (42, 2), "position": (56, 2)}
    table |= {"return_delay": (7, 1), "torque_limit": (16, 2), "p_gain": (21, 1), "speed": (46, 2)}

    def obeys(self, id_, addressee, name, value):
        return id_ == addressee

    def encode(self, name, value, size):
        sign = (2048 if name == "homing_offset" else 32768) if value < 0 else 0
        return (abs(value) + sign).to_bytes(size, "little")

    def decode(self, name, data):
        value, sign = int.from_bytes(data, "little"), 2048 if name == "homing_offset" else 32768
        return sign - value if value >= sign else value

    def take(self, pending):
        if len(pending) < 4 or len(pending) < pending[3] + 4:
            return None
        packet = bytes(pending[: pending[3] + 4])
        del pending[: len(packet)]
        assert packet[:2] == b"\xff\xff" and sum(packet[2:]) % 256 == 255
        id_, instruction, data = packet[2], packet[4], packet[5:-1]
        if id_ == 0xFE:
            return instruction, data[0], data[1], data[2:]
        if instruction == 3:
            return instruction, data[0], len(data) - 1, bytes([id_]) + data[1:]
        return instruction, *(data or (0, 0)), [id_]

    def status(self, id_, data):
        body = bytes([id_, len(data) + 2, self.faults.get(id_, 0)]) + data
        return b"\xff\xff" + body + bytes([~sum(body) % 256])


class Dynamixel(Chain):
    type = "dynamixel"
    factory = {"model": 1020, "mode": 3, "secondary_id": 255, "range_max": 4095}
    factory |= {"p_gain": 800, "current_limit": 1193}
    gripper = {"mode": 5, "current_limit": 200}
    table = {"model": (0, 2), "drive_mode": (10, 1), "mode": (11, 1), "homing_offset": (20, 4)}
    table |= {"range_max": (48, 4), "range_min": (52, 4), "torque": (64, 1), "goal": (116, 4)}
    table |= {"tick": (120, 2), "position": (132, 4), "speed": (112, 4), "p_gain": (84, 2)}
    table |= {"return_delay": (9, 1), "secondary_id": (12, 1), "current_limit": (38, 2)}

    def obeys(self, id_, addressee, name, value):
        """By the e-Manual: a secondary id counts too, and position mode keeps to its limits."""
        if addressee not in (id_, self.get(id_, "secondary_id")):
            return False
        if self.get(id_, "mode") == 3 and name == "torque" and value:
            self.set(id_, "position", self.get(id_, "position") % 4096)
        if self.get(id_, "mode") == 3 and name == "goal":
            return self.get(id_, "range_min") <= value <= self.get(id_, "range_max")
        return True

    def encode(self, name, value, size):
        return value.to_bytes(size, "little", signed=size == 4)

    def decode(self, name, data):
        return int.from_bytes(data, "little", signed=len(data) == 4)

    def take(self, pending):
        length = int.from_bytes(pending[5:7], "little") + 7
        if len(pending) < length:
            return None
        packet = bytes(pending[:length])
        del pending[:length]
        assert packet[:5] == b"\xff\xff\xfd\x00\xfe" and _crc(packet[:-2]) == packet[-2:]
        body = packet[7:-2].replace(b"\xff\xff\xfd\xfd", b"\xff\xff\xfd")
        return body[0], body[1] | body[2] << 8, body[3] | body[4] << 8, body[5:]

    def status(self, id_, data):
        body = bytes([0x55, 0x80 if self.faults.get(id_) else 0]) + data
        body = body.replace(b"\xff\xff\xfd", b"\xff\xff\xfd\xfd")
        packet = b"\xff\xff\xfd\x00" + bytes([id_]) + (len(body) + 2).to_bytes(2, "little") + body
        return packet + _crc(packet)


def _crc(data):
    crc = 0
    for byte in data:
        crc ^= byte << 8
        for _ in range(8):
            crc = (crc << 1 ^ (0x8005 if crc & 0x8000 else 0)) & 0xFFFF
    return crc.to_bytes(2, "little")


class Seat(contextlib.ExitStack):
    """config/so101.yaml, edited as a lab would, with its two arms. Cameras are simulated."""

    def __init__(self, folder, chain=Feetech, cameras=False, **follower):
        super().__init__()
        folder.mkdir(exist_ok=True)
        self.path, self.rig = (
            folder / "rig.yaml",
            yaml.safe_load((CONFIG / "so101.yaml").read_text()),
        )
        streams = self.rig["streams"]
        for name, homing_offset in ("follower", -300), ("leader", 500):
            servos, file = calibration(homing_offset), folder / f"my_{name}.json"
            file.write_text(json.dumps(servos))
            setattr(
                self, name, self.enter_context(contextlib.closing(chain(folder / name, servos)))
            )
            edits = {"type": chain.type, "port": str(folder / name), "calibration": str(file)}
            streams[name]["driver"] |= edits
        streams["follower"]["driver"] |= {"drive": True, **follower}
        for name in "front", "wrist":
            streams[name]["driver"] = {"type": "sim_camera", "width": 160, "height": 120}
        if not cameras:
            del streams["front"], streams["wrist"], self.rig["lead"]
        self.save()

    def save(self):
        self.path.write_text(yaml.safe_dump(self.rig, sort_keys=False))
