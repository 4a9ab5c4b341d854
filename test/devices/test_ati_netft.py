"""The ATI driver against a sensor on loopback, which speaks RDT and serves the settings page."""

import contextlib
import http.server
import socket
import struct
import threading
import time

import numpy as np
import pytest

from rigsync.devices import ati_netft, ati_settings
from rigsync.devices.device import DeviceError
from rigsync.devices.link import DeviceLink
from rigsync.devices.registry import make_devices
from rigsync.spec.rig_file import RigFile

pytestmark = pytest.mark.real_time

STREAM, STOP = bytes.fromhex("1234 0002 00000000"), bytes.fromhex("1234 0000 00000000")


class Sensor:
    """Record n holds measurement 7n, and n counts of Fx."""

    def __init__(self, stack):
        self.tags = {"cfgcpf": 1, "cfgcpt": 1000, "scfgfu": "N", "scfgtu": "N-m"}
        self.tags |= {"comrdtrate": 1000, "prodname": "Net F/T"}
        self.udp = stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        self.udp.bind(("127.0.0.1", 0))
        self.udp.settimeout(30)
        tags, self._stack = self.tags, stack

        class Page(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                assert self.path == "/netftapi2.xml"
                self.send_response(200)
                self.end_headers()
                body = "".join(f"<{tag}>{text}</{tag}>\n" for tag, text in tags.items())
                self.wfile.write(f"<netft>{body}</netft>".encode())

        self.web = stack.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Page))
        threading.Thread(target=self.web.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(self.web.shutdown)

    def device(self, options=""):
        ports = f"port: {self.udp.getsockname()[1]}, http_port: {self.web.server_port}"
        device = device_of(f"{{type: ati_netft, ip: 127.0.0.1, {ports}, {options}}}")
        self._stack.callback(device.close)
        return device

    def opened(self, options=""):
        (device := self.device(options)).open()
        assert self.request() == STREAM
        return device

    def request(self):
        request, self.client = self.udp.recvfrom(64)
        return request

    def send(self, *numbers, status=0, counts=None, first=0):
        for n in numbers:
            counters = (first + n) % 2**32, (first + 7 * n) % 2**32
            record = struct.pack("!3L6l", *counters, status, *counts or (n, 0, 0, 0, 0, 0))
            self.udp.sendto(record, self.client)


@pytest.fixture
def sensor(monkeypatch):
    # A test that is held up must not pass for a sensor that is gone.
    monkeypatch.setattr(ati_netft, "SILENT_S", 30)
    monkeypatch.setattr(ati_settings, "TIMEOUT_S", 30)
    with contextlib.ExitStack() as stack:
        yield Sensor(stack)


def device_of(driver):
    stream = f"{{topic: /ft, kind: wrench, rate_hz: 1000, driver: {driver}}}"
    text = f"schema: 1\nrig: {{id: a, robot: b}}\nfps: 30\nstreams:\n  ft: {stream}\n"
    return make_devices(RigFile(text))["ft"]


def read(device, count):
    samples = []
    while len(samples) < count:  # The driver raises after a long silence.
        samples += device.read()
    return samples


def numbers(samples):
    return [round(sample.values[0]) for sample in samples]


@pytest.mark.parametrize("first", [0, 2**32 - 5], ids=["plain", "wrapping"])
def test_records_come_in_order_and_each_loss_is_counted_once(sensor, first):
    device = sensor.opened()
    sensor.send(1, 2, 4, 3, 3, 7, 6, 6, 10, first=first)
    sensor.udp.sendto(b"short", sensor.client)
    samples = read(device, 7)
    sensor.send(8, 11, first=first)
    samples += read(device, 1)
    assert numbers(samples) == [1, 2, 3, 4, 6, 7, 10, 11]
    assert np.all(np.diff([sample.stamp_ns for sample in samples]) > 0)
    assert (device.lost["ft"], device.diagnostics("ft")["ignored_records"]) == (3, 4)
    device.close()
    assert sensor.request() == STOP


def test_records_behind_a_gap_wait_for_it(sensor, monkeypatch):
    monkeypatch.setattr(ati_netft, "REORDER_NS", 30 * 10**9)
    device = sensor.opened()
    sensor.send(1, 3)
    assert numbers(read(device, 1)) == [1]
    sensor.send(2)
    assert (numbers(read(device, 2)), device.lost["ft"]) == ([2, 3], 0)


def test_stamps_follow_the_counter_through_drift_jitter_loss_and_a_slow_reader(sensor):
    device, random = sensor.opened(), np.random.default_rng(0)
    start_ns, period_ns, samples, sent = time.time_ns(), 1e6 / 1.005, [], []
    order = np.arange(1, 2601)
    delays_ns = random.uniform(0, 3e6, len(order)) * (order > 1)
    for arrival_ns, n in sorted(zip(order * period_ns + delays_ns, order.tolist(), strict=True)):
        time.sleep(max(0, (start_ns + arrival_ns - time.time_ns()) / 1e9))
        if n % 50 != 25:
            sensor.send(n)
            sent.append(n)
        if n % 100 == 0:  # Stamps of the time of reading would be up to 100 ms late.
            samples += device.read()
    while not samples or numbers(samples[-1:]) != [2600]:
        samples += device.read()
    # A sender that is held up reorders by more than the driver waits, so count what was given up.
    assert numbers(samples) == sorted(set(numbers(samples)) & set(sent))
    assert (
        device.lost["ft"] == 2600 - len(samples) == 52 + device.diagnostics("ft")["ignored_records"]
    )
    late_ms = [(s.stamp_ns - start_ns - s.values[0] * period_ns) / 1e6 for s in samples[-400:]]
    assert -0.5 < min(late_ms) <= max(late_ms) < 1
    assert device.clocks["ft"].drift_ppm == pytest.approx(5000, abs=500)


def test_the_stamp_is_from_the_kernel_and_not_from_the_read(sensor):
    device = sensor.opened()
    time.sleep(0.1)  # The kernel takes a moment to turn its stamps on.
    sensor.send(1)
    sent_ns = time.time_ns()
    time.sleep(0.05)
    assert read(device, 1)[0].stamp_ns < sent_ns + 10**6


@pytest.mark.parametrize(
    ("force", "torque", "newtons", "newton_metres"),
    [("N", "Nm", 1, 1), ("lbf", "lbf-in", 4.448222, 0.1129848), ("kgf", "N-mm", 9.80665, 0.001)],
)
def test_counts_become_si_units_less_the_bias(sensor, force, torque, newtons, newton_metres):
    sensor.tags.update(cfgcpf=1000000, scfgfu=force, scfgtu=torque)
    device = sensor.opened("bias: [0, 0, 1.5, 0, 0, -2]")
    sensor.send(1, counts=(10**6, -2 * 10**6, 0, 3000, -1000, 0))
    expected = [newtons, -2 * newtons, -1.5, 3 * newton_metres, -newton_metres, 2]
    assert read(device, 1)[0].values == pytest.approx(expected, rel=1e-6)


def test_a_fault_in_the_status_word_is_a_warning_and_a_threshold_is_not(sensor):
    device = sensor.opened()
    sensor.send(1, status=0x80010000)
    read(device, 1)
    assert "warning" not in device.diagnostics("ft")
    sensor.send(2, status=0x80020000)
    sensor.send(3)
    assert numbers(read(device, 2)) == [2, 3]
    values = device.diagnostics("ft")
    assert (values["faulty_records"], values["status_word"]) == (1, "0x00000000")
    assert "0x80020000" in values["warning"]


def test_a_silent_sensor_is_asked_again_and_another_clients_stream_is_left_alone(
    sensor, wait_until, monkeypatch
):
    link = DeviceLink(sensor.device(), print)
    link.read()
    assert sensor.request() == STREAM
    sensor.send(1, 2)
    with monkeypatch.context() as patch:
        patch.setattr(ati_netft, "SILENT_S", 0.2)
        wait_until(lambda: not link.read() and link.error)
    assert "no other program reads it" in str(link.error)
    wait_until(lambda: not link.read() and link.is_open)
    assert sensor.request() == STREAM
    sensor.send(1, 2)
    assert (numbers(read(link, 2)), link.device.lost["ft"]) == ([1, 2], 0)


def test_a_wrong_counter_rate_is_found(sensor, monkeypatch):
    monkeypatch.setattr(ati_netft, "COUNTER_CHECK_NS", 300_000_000)
    device = sensor.opened()
    sensor.send(1)
    read(device, 1)  # Until the kernel has turned its stamps on, it gives the time of reading.
    time.sleep(0.3)
    sensor.send(21)
    with pytest.raises(DeviceError, match=r"not 7000.*counter_hz"):
        read(device, 3)


@pytest.mark.parametrize(
    ("tags", "complaint"),
    [
        ({"comrdtrate": 7000}, "set to 7000 Hz, and not 1000"),
        ({"cfgcpf": 0}, "no usable scale"),
        ({"cfgcpt": "nan"}, "no usable scale"),
        ({"scfgfu": "stone"}, "stone"),
    ],
)
def test_settings_that_do_not_fit_are_refused(sensor, tags, complaint):
    sensor.tags.update(tags)
    with pytest.raises(DeviceError, match=complaint):
        sensor.device().open()


def test_a_probe_does_not_take_the_stream_and_a_missing_sensor_gets_a_remedy(sensor):
    device = sensor.device()
    assert device.probe().found == "Net F/T at 127.0.0.1, 1000 Hz"
    sensor.udp.setblocking(False)
    with pytest.raises(BlockingIOError):
        sensor.request()
    sensor.web.shutdown()
    sensor.web.socket.shutdown(socket.SHUT_RDWR)  # Keeps the port ours, and refuses callers.
    with pytest.raises(DeviceError, match=r"does not answer.*cable"):
        device.open()
    with pytest.raises(DeviceError, match=r"has no address.*'ip'"):
        device_of("ati_netft").open()
