"""Preflight: each verdict on made-up topics, and the command on real nodes."""

import datetime
import itertools
import os
import shutil
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from converting import rigsync
from rigsync.launcher.preflight import HeardStream, Survey, judge
from rigsync.launcher.running import running_rigs
from rigsync.spec.clock import ClockReport
from rigsync.spec.rig_file import RigFile
from rigsync.sync.topics import RawMessage
from servo_buses import Seat
from simulated import simulate

HEAD = "schema: 1\nrig: {id: bench, robot: arm}\nfps: 30\nstreams:\n"
ARM = "  arm: {topic: /joint_states, kind: joints, rate_hz: 500, joints: [pan, lift]}\n"
CAMERA = (
    "  top: {topic: /top, kind: camera, mount: fixed, camera_info: top.yaml, calibration: %s}\n"
)
LENS = """\
image_width: 640
image_height: 480
camera_matrix: {rows: 3, cols: 3, data: [500, 0, 320, 0, 500, 240, 0, 0, 1]}
distortion_coefficients: {rows: 1, cols: 5, data: [0, 0, 0, 0, 0]}
"""


def verdicts(
    folder,
    stream,
    messages,
    free_gb=1000,
    clock="own_clock",
    publishers=1,
    until_ns=0,
    names=(b"",),
):
    """Each check that did not pass. `messages` come with their times of arrival.

    The publishers' `names` take turns.
    """
    rig_file = RigFile(HEAD + stream, str(folder / "rig.yaml"))
    ((name, spec),) = rig_file.rig.streams.items()
    heard = HeardStream(publishers=publishers, until_ns=until_ns)
    for (arrival_ns, message), sender in zip(messages, itertools.cycle(names)):
        heard.add(spec, message, RawMessage(bytes(10_000), 0, arrival_ns, 0, sender))
    clocks = {"pc": ClockReport(host="pc", source="ptp", state=clock)} if clock else {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free_gb * 10**9))
        checks = judge(rig_file, Survey({name: heard}, clocks=clocks), folder / "not/made/yet")
    return [f"{c.result} {c.check}: {c.message}" for c in checks if c.result != "pass"]


@pytest.fixture(scope="module")
def arm():
    return [(m.log_ns, m.data) for m in simulate(seconds=2, streams=["arm"]).of("arm")]


def shifted(messages, by_ms):
    return [(arrival_ns + by_ms * 10**6, message) for arrival_ns, message in messages]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda m: {}, None),
        (lambda m: {"messages": m[::2]}, "fail stream: It runs at 250.0 Hz, not 500"),
        (lambda m: {"messages": []}, "fail stream: Nothing arrives on /joint_states"),
        (lambda m: {"until_ns": m[-1][0] + 2 * 10**9}, "fail stream: It fell silent 2.0 s ago"),
        (lambda m: {"publishers": 2, "names": (b"a", b"b")}, "fail stream: 2 nodes publish"),
        (lambda m: {"publishers": 2, "names": (b"a",)}, "warn stream: 2 nodes publish"),
        (lambda m: {"publishers": 2}, "warn stream: 2 nodes publish"),
        (
            lambda m: {"publishers": 2, "messages": sorted(m + m, key=lambda each: each[0])},
            "fail stream: 2 nodes publish",
        ),
        (
            lambda m: {"messages": shifted(m, 121), "stream": ARM + "max_wait_ms: 50\n"},
            "fail live: 100% of its samples arrive too late for the live steps",
        ),
        (lambda m: {"messages": shifted(m, 121), "stream": ARM + "max_wait_ms: 140\n"}, None),
        (lambda m: {"messages": m[:-50] + shifted(m[-50:], 400)}, "warn live: 7% of its samples"),
        (lambda m: {"stream": ARM.replace("lift", "lif")}, "gives no value for lif."),
        (lambda m: {"stream": ARM.replace("pan, lift", "a")}, "has the joints pan, lift,"),
        (lambda m: {"messages": [*m[:9], m[3], *m[9:]]}, "fail stamps: 1 stamps repeat or run"),
        (lambda m: {"messages": shifted(m, 37_000)}, "fail stamps: Stamps are 37000 ms behind"),
        (lambda m: {"messages": shifted(m, -20)}, "fail stamps: Stamps are 20 ms ahead"),
        (
            lambda m: {
                "messages": shifted(m, 37_000),
                "stream": ARM.replace("500", "500, stamps: translate"),
            },
            None,
        ),
        (lambda m: {"clock": "master_lost"}, "fail clock: master_lost"),
        (lambda m: {"clock": None}, "fail clock: Its clock node does not report"),
        (lambda m: {"free_gb": 9}, "warn disk: 30 minutes left"),
        (lambda m: {"free_gb": 1.5}, "fail disk: 5 minutes left"),
    ],
)
def test_each_fault_gets_its_verdict(arm, tmp_path, change, expected):
    found = verdicts(tmp_path, **{"stream": ARM, "messages": arm} | change(arm))
    assert expected in found[0] if expected else found == []


def test_a_stream_that_is_not_required_only_warns(tmp_path):
    optional = ARM.replace("arm:", "spare:").replace("500", "500, required: false")
    survey = Survey({"arm": HeardStream(), "spare": HeardStream()})
    checks = judge(RigFile(HEAD + ARM + optional), survey, tmp_path)
    results = {check.subject: check.result for check in checks if check.check == "stream"}
    assert results == {"arm": "fail", "spare": "warn"}


def test_a_moved_camera_fails_and_an_old_calibration_warns(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (48, 64), np.uint8)
    view = cv2.resize(noise, (640, 480), interpolation=cv2.INTER_CUBIC)
    (tmp_path / "top.yaml").write_text(LENS)

    def found(shift_px, days):
        jpeg = cv2.imencode(".jpg", np.roll(view, shift_px, axis=1))[1]
        date = datetime.date.today() - datetime.timedelta(days)
        stream = CAMERA % f"{{date: {date}}}, stamps: received"
        return verdicts(tmp_path, stream, [(1, SimpleNamespace(format="jpeg", data=jpeg))])

    assert "warn camera_moved: It has no reference image" in found(0, 0)[0]
    cv2.imwrite(str(tmp_path / "top.png"), view)
    assert found(0, 90) == []
    old, moved = found(6, 91)
    assert old.startswith("warn calibration: The latency is 91 days old")
    assert moved.startswith("fail camera_moved: It has moved by 6.0 px")


@pytest.fixture
def preflight(ros_domain, monkeypatch):
    """The command's exit code, and its results by subject and check. Patient, for a busy host."""
    monkeypatch.setattr("rigsync.nodes.preflight.LIMIT_S", 60)
    monkeypatch.setattr("rigsync.nodes.preflight.PROBE_S", 30)

    def run(path):
        ran = rigsync("preflight", "--rig", path, "--json")
        assert ran.json["fit"] == (ran.code == 0)
        checks = ran.json["checks"][::-1]  # The first counts: a busy host adds warnings of losses.
        return ran.code, {(c["subject"], c["check"]): (c["result"], c["message"]) for c in checks}

    return run


@pytest.mark.slow
def test_on_an_idle_seat_it_starts_drivers_and_writes_to_no_servo(preflight, tmp_path):
    with Seat(tmp_path) as seat:  # Its rig file says `drive: true`.
        seat.rig["streams"]["ft"] = {"topic": "/ft", "kind": "wrench", "driver": "ati_netft"}
        seat.save()
        os.utime(tmp_path / "my_follower.json", (0, 0))
        seat.leader.set(1, "homing_offset", 7)
        code, found = preflight(seat.path)
        assert seat.follower.writes == seat.leader.writes == []
    assert (code, running_rigs()) == (1, [])
    assert found["follower", "device"][0] == found["follower", "stamps"][0] == "pass"
    assert "my_follower is" in found["follower", "calibration"][1]
    assert found["follower", "calibration"][0] == "warn"
    assert found["leader", "device"][0] == found["ft", "device"][0] == "fail"
    assert "is not the calibration of the arm" in found["leader", "device"][1]
    assert "has no address" in found["ft", "device"][1]
    assert [check for subject, check in found if subject == "ft"] == ["device"]


@pytest.mark.slow
def test_a_running_rig_is_only_listened_to(preflight, start_rig, tmp_path, monkeypatch):
    path = tmp_path / "rig.yaml"
    path.write_text(HEAD + ARM.replace("500", "100, driver: sim_arm"))
    rig = start_rig(path, nodes=("driver", "clock", "recorder"))
    rig.start(instruction="Pick")
    path.write_text(path.read_text().replace("100", "200"))
    monkeypatch.setattr("rigsync.nodes.preflight.LIMIT_S", 0)  # as if starting had used it up
    monkeypatch.setattr("rigsync.nodes.preflight.MIN_LISTEN_S", 60)
    code, found = preflight(path)
    assert (code, found["arm", "stream"]) == (0, ("pass", "100.0 Hz"))
    assert found[str(path), "rig_file"][0] == "warn"
    assert "minutes left" in found[str(tmp_path / "data"), "disk"][1]
    assert rig.stop().episode.streams["arm"].lost == 0
    assert rig.supervisor.exit_codes == {}
