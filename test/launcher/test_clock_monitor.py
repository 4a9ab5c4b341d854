"""The clock node's judgement, on the real daemons wherever they can run without hardware."""

import re
from pathlib import Path

import pytest

from rigsync.launcher import clock_readers
from rigsync.launcher.clock_monitor import ClockMonitor
from rigsync.spec.clock import ClockSettings
from time_hosts import ADDRESSES, stop, two_hosts

pytestmark = pytest.mark.real_time


@pytest.fixture
def reach(wait_until):
    """`reach(monitor, state)` gives the first report in that state."""

    def reach(monitor, state):
        return wait_until(lambda: (r := monitor.report()).state == state and r, what=state)

    return reach


def monitor_of(source, socket, **settings):
    return ClockMonitor(ClockSettings(source=source, socket=socket, **settings))


def test_ptp_offsets_a_tai_mix_up_and_a_follower_that_elects_itself(reach, wait_until):
    with two_hosts("ptp4l", "pmc") as hosts:
        follower = monitor_of("ptp", hosts.socket("follower"))
        assert "ptp4l does not answer" in reach(follower, "unknown").message
        # The follower then takes its clock to be 20 ms behind.
        hosts.ptp4l("follower", "--slaveOnly 0 --delayAsymmetry 20000000")
        master = hosts.ptp4l("master")
        assert reach(follower, "past_tolerance").offset_ns == pytest.approx(-20e6, abs=10e6)
        lenient = monitor_of("ptp", hosts.socket("follower"), tolerance_ms=100)
        leader = reach(monitor_of("ptp", hosts.socket("master")), "master")
        assert reach(lenient, "locked").grandmaster == leader.grandmaster
        hosts.announce_tai()
        assert reach(lenient, "tai_utc").offset_ns == pytest.approx(37e9, abs=1e8)
        stop(master)
        # Only a monitor that never saw the old master takes the new one at its word.
        wait_until(lambda: monitor_of("ptp", hosts.socket("follower")).report().state == "master")
        assert leader.grandmaster in reach(lenient, "master_lost").message


def test_chrony_locks_and_loses_its_server(reach):
    with two_hosts("chronyd", "chronyc") as hosts:
        follower = monitor_of("chrony", hosts.socket("follower"), tolerance_ms=100)
        assert "chronyd does not answer" in reach(follower, "unknown").message
        # The offset makes the server look 20 ms ahead.
        server = f"server {ADDRESSES['master']} minpoll -4 maxpoll -4 offset 0.02"
        hosts.chronyd("follower", "port 0", server)
        reach(follower, "no_master")
        master = hosts.chronyd("master", "local stratum 8", f"allow {ADDRESSES['follower']}")
        reach(monitor_of("chrony", hosts.socket("master")), "master")
        report = reach(follower, "locked")
        assert report.grandmaster == ADDRESSES["master"]
        assert report.offset_ns == pytest.approx(-20e6, abs=10e6)
        stop(master)
        reach(follower, "master_lost")


# Software time stamps are all that a virtual cable has, so a card's answers are written out.
CARD = """\
sending: GET TIME_STATUS_NP
\tb-0 seq 0 RESPONSE MANAGEMENT TIME_STATUS_NP
\t\tmaster_offset 40
\t\tingress_time 1800000037000000000
\t\tgmIdentity a
\tb-1 seq 1 RESPONSE MANAGEMENT PORT_DATA_SET
\t\tportIdentity b-1
\t\tportState {state}
\t\tlogSyncInterval -3
\tb-1 seq 2 RESPONSE MANAGEMENT PORT_PROPERTIES_NP
\t\tportIdentity b-1
\t\ttimestamping HARDWARE
\t\tinterface no-such-card
\tb-0 seq 3 RESPONSE MANAGEMENT TIME_PROPERTIES_DATA_SET
\t\tcurrentUtcOffset 37
\t\tptpTimescale {scale}
"""


@pytest.fixture
def card(monkeypatch, tmp_path):
    def card(state="SLAVE", scale=1, ahead_s=None):
        monkeypatch.setattr(clock_readers, "_ask", lambda *_: CARD.format(state=state, scale=scale))
        if ahead_s is not None:
            ahead_ns = round(ahead_s * 1e9)
            monkeypatch.setattr(clock_readers, "hardware_clock_ahead_ns", lambda _: ahead_ns)
        return monitor_of("ptp", str(tmp_path / "s"))

    return card


@pytest.mark.parametrize(
    ("port", "scale", "ahead_s", "state", "offset_ns"),
    [
        ("SLAVE", 1, 37.00001, "locked", -9960),
        ("SLAVE", 0, 0, "locked", 40),
        ("SLAVE", 1, 37.25, "not_following", -249_999_960),
        ("SLAVE", 1, 0, "tai_utc", 37_000_000_040),
        ("MASTER", 1, 37, "master", 0),
        ("MASTER", 1, 0, "tai_utc", 37 * 10**9),
        ("MASTER", 1, 36.9, "not_following", 10**8),
        ("SLAVE", 1, None, "unknown", None),
        ("FAULTY", 1, 37, "no_master", None),
    ],
)
def test_the_system_clock_is_held_to_the_cards(card, port, scale, ahead_s, state, offset_ns):
    report = card(port, scale, ahead_s).report()
    assert (report.state, report.offset_ns) == (state, offset_ns)


@pytest.mark.parametrize(("clock", "state"), [("/dev/ptp3", "not_following"), (None, "locked")])
def test_the_read_only_socket_is_preferred_though_it_names_no_card(
    monkeypatch, tmp_path, clock, state
):
    text = CARD.format(state="SLAVE", scale=1).replace("b-1", "d83add.fffe.0102ab-1")
    refused = re.sub(r"MANAGEMENT PORT_PROP.*?card", "MANAGEMENT_ERROR_STATUS", text, flags=re.S)
    (tmp_path / "eth0").mkdir()
    (tmp_path / "eth0/address").write_text("d8:3a:dd:01:02:ab\n")
    sockets = [str(tmp_path / Path(each).name) for each in clock_readers.PTP_SOCKETS]
    for each in sockets:
        Path(each).touch()
    for name, value in {
        "PTP_SOCKETS": sockets,
        "INTERFACES": tmp_path,
        "_ask": lambda *words: refused if str(tmp_path / "ptp4lro") in words else "",
        "hardware_clock_of": {"eth0": clock}.get,
        "hardware_clock_ahead_ns": {"eth0": 36_900_000_000}.get,
    }.items():
        monkeypatch.setattr(clock_readers, name, value)
    assert monitor_of("ptp", None).report().state == state


def test_the_kernel_is_asked_for_a_cards_clock():
    assert clock_readers.hardware_clock_of("lo") is None
    with pytest.raises(OSError, match="No such device"):
        clock_readers.hardware_clock_of("no-such-card")


def test_a_master_that_announces_but_sends_no_time_is_lost(card, monkeypatch):
    monitor = card(ahead_s=37)
    assert monitor.report().state == "locked"
    later_s = clock_readers.time.monotonic() + 2
    monkeypatch.setattr(clock_readers.time, "monotonic", lambda: later_s)
    assert monitor.report().state == "master_lost"


def test_a_missing_program_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(clock_readers.shutil, "which", lambda *_, **__: None)
    report = monitor_of("ptp", str(tmp_path / "s")).report()
    assert report.message == "pmc is not installed. Install the package linuxptp."


def test_a_host_on_its_own_says_so():
    report = ClockMonitor(ClockSettings()).report()
    assert (report.source, report.state, report.offset_ns) == ("host", "own_clock", None)
