"""Real driver nodes on emulated buses: arming, what undoes it, and an SO-101 from start to end."""

import contextlib
import json
import math
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from converting import columns, rigsync
from crashes import indexed_messages
from rigsync.bags.bag import Bag
from rigsync.datasets.manifest import MANIFEST
from rigsync.launcher.running import running_rigs
from rigsync.spec.errors import DataError
from servo_buses import SO101, Seat
from time_hosts import ADDRESSES, two_hosts

RIGSYNC = [sys.executable, "-m", "rigsync"]
NOT_ARMED = "'follower' is not armed"


class Watch:
    """The follower's latest diagnostics."""

    def __init__(self, node, namespace):
        from rigsync.nodes.raw import RawSubscription

        self._topic, self._values = RawSubscription(node, f"{namespace}/diagnostics"), {}

    def __call__(self, key):
        from rclpy.serialization import deserialize_message

        for raw in self._topic.drain():
            for status in deserialize_message(raw.data, self._topic.message_class).status:
                if status.name == "follower":
                    self._values = {pair.key: pair.value for pair in status.values}
        return self._values.get(key, "")


class Policy(contextlib.AbstractContextManager):
    """Sends `value` for every joint at 100 Hz, unless it is None."""

    def __init__(self, node, topic, value):
        from sensor_msgs.msg import JointState

        self.value, self._node, self._done = value, node, threading.Event()
        self._publisher = node.create_publisher(JointState, topic, 10)

        def send():
            while not self._done.wait(0.01):
                if (value := self.value) is not None:
                    # In another order than the rig file's, and with no stamp.
                    self._publisher.publish(JointState(name=SO101[::-1], position=[value] * 6))

        self._thread = threading.Thread(target=send, daemon=True)
        self._thread.start()

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()
        self._node.destroy_publisher(self._publisher)


def refusal(rig):
    try:
        rig.arm()
    except DataError as error:
        return error.cause
    return ""


def test_what_disarms_a_running_follower(start_rig, ros_node, wait_until, tmp_path):
    # One test, because starting the driver takes longer than all the checks.
    with Seat(tmp_path, approach_deg_s=90) as seat:
        del seat.rig["streams"]["leader"]["driver"]
        seat.rig["streams"]["leader"]["topic"] = "/policy"
        seat.save()
        rig, servos = start_rig(seat.path, nodes=("driver",)), seat.follower
        watch = Watch(ros_node, rig.plan.namespace)
        wait_until(lambda: "no valid command" in refusal(rig))
        policy = seat.enter_context(Policy(ros_node, "/policy", 4.0))
        assert wait_until(lambda: watch("disarm_reason")) == "the driver has started"
        assert servos.writes == []

        # A busy machine may stall either side for 100 ms, which rightly disarms: then try again.
        def follows(value):
            policy.value, counts = value, 2000 + value * 4095 / 360
            wait_until(lambda: not refusal(rig) and abs(servos.get(1, "position") - counts) <= 1)

        def disarms(fault, reason):
            def attempt():
                follows(8.0)
                wait_until(lambda: not refusal(rig) and watch("armed") == "true")
                with fault():
                    wait_until(lambda: watch("armed") == "false")
                    return reason in watch("disarm_reason")

            wait_until(attempt, what=reason)
            assert servos.all("torque") == [1] * 6 and min(servos.goals(1)) == 2000

        @contextlib.contextmanager
        def sending(value):
            policy.value = value
            yield

        @contextlib.contextmanager
        def rival():
            # Silent, as a second leader is between two of its messages.
            with Policy(ros_node, "/policy", None):
                wait_until(lambda: watch("armed") == "false")
                wait_until(lambda: "a second publisher" in refusal(rig))
                yield

        @contextlib.contextmanager
        def operator():
            assert rigsync("arm", "--off", "--json").json["armed"] is False
            yield

        disarms(lambda: sending(None), "100 ms old")
        disarms(lambda: sending(math.nan), "100 ms old")
        disarms(rival, "a second publisher")
        disarms(lambda: Policy(ros_node, "/policy", -40.0), "publisher")
        disarms(operator, "an operator")

        follows(8.0)
        started_ns = watch("started_ns")
        rig.supervisor.processes["driver_follower"].kill()
        policy.value = None
        wait_until(lambda: watch("started_ns") != started_ns)
        policy.value, place = -40.0, servos.all("position")
        published = int(watch("published"))
        wait_until(lambda: int(watch("published")) > published + 20)
        assert (watch("armed"), watch("disarm_reason")) == ("false", "the driver has started")
        assert (servos.all("position"), servos.all("torque")) == (place, [1] * 6)

        seat.rig["streams"]["follower"]["driver"]["drive"] = False
        seat.save()
        result = rigsync("arm")
        assert (result.code, "on disk does not say 'drive: true'" in result.err) == (1, True)


# On SIGUSR1 its loop stalls, while Fast DDS's threads go on receiving.
STALLING_NODE = """
import signal, time, rclpy
from rigsync.nodes.__main__ import main
signal.signal(signal.SIGUSR1, lambda *_: time.sleep(3))
main()
"""


@pytest.mark.slow
def test_neither_a_remapped_replay_nor_an_old_request_arms(ros_node, wait_until, tmp_path):
    from rclpy.executors import SingleThreadedExecutor
    from std_srvs.srv import SetBool

    executor = SingleThreadedExecutor(context=ros_node.context)
    executor.add_node(ros_node)
    client = ros_node.create_client(SetBool, "/arm/follower")

    def answer(timeout_s=2):
        future = client.call_async(SetBool.Request(data=True))
        executor.spin_until_future_complete(future, timeout_sec=timeout_s)
        return future.result().message if future.done() else ""

    with Seat(tmp_path) as seat, Policy(ros_node, "/replay/leader/joint_commands", 30.0):
        arguments = "driver", "--stream", "follower", "--rig", seat.path, "--data", tmp_path
        remap = "--ros-args", "-r", "/leader/joint_commands:=/replay/leader/joint_commands"
        driver = subprocess.Popen([sys.executable, "-c", STALLING_NODE, *arguments, *remap])
        seat.callback(driver.wait)
        seat.callback(driver.kill)
        assert wait_until(answer) == "its commands come from a replay"
        driver.send_signal(signal.SIGUSR1)
        assert "over 2 s old" in answer(30)
        assert seat.follower.all("position") == [2000] * 6


@pytest.mark.slow
def test_so101_from_up_to_dataset(ros_domain, wait_until, tmp_path):
    from rigsync.nodes.client import RigClient

    with Seat(tmp_path, cameras=True, approach_deg_s=90) as seat:
        up = subprocess.Popen([*RIGSYNC, "up", "--rig", seat.path, "--data", tmp_path / "data"])
        seat.callback(up.wait)
        seat.callback(up.terminate)
        rig = seat.enter_context(contextlib.closing(RigClient(wait_until(running_rigs)[0])))
        wait_until(lambda: not rig.status().problems, 60)
        assert "'follower' is not armed (the driver has started)" in rig.status().warnings
        wait_until(lambda: rigsync("arm").out == "Armed: follower\n")

        def reach(counts):
            start, began_s = seat.leader.get(1, "position"), time.monotonic()
            while (share := (time.monotonic() - began_s) / 0.6) < 1:
                eased = (1 - math.cos(math.pi * share)) / 2
                seat.leader.move(round(start + (counts - start) * eased))
                time.sleep(0.002)
            seat.leader.move(counts)
            wait_until(lambda: not refusal(rig) and seat.follower.all("position") == [counts] * 6)

        def take():
            reach(2000)  # Checking the last take may have stalled the servos, which disarms.
            rig.start(instruction="Pick")
            for counts in 2200, 1800, 2000:
                reach(counts)
                time.sleep(0.1)  # The operator pauses, so that steps fall on each pose.
            (checked,) = rigsync("check", rig.stop(outcome="success").bag, "--json").json[
                "episodes"
            ]
            print(checked["findings"])
            return checked["verdict"] == "pass"

        # A busy machine may leave gaps, which the checks rightly find.
        dataset = tmp_path / "data/dataset"
        wait_until(take, 180)
        wait_until((dataset / MANIFEST).exists, 60)

        rig.start(instruction="Unplug")
        seat.leader.close()
        wait_until(lambda: any("leader is missing. Plug" in w for w in rig.status().warnings))
        seat.leader.plug()
        wait_until(lambda: [w.split(" (")[0] for w in rig.status().warnings] == [NOT_ARMED])
        bag = rig.stop(outcome="failure").bag
        streams = Bag(bag).record.streams

        # The bag holds commands and a rig file that says `drive: true`, and the ports are free.
        up.terminate()
        assert up.wait(60) == 0
        written = len(seat.follower.writes)
        replay = subprocess.run([*RIGSYNC, "replay", bag, "--rate", "20"], capture_output=True)
        assert b"steps" in replay.stdout, replay.stderr
        assert len(seat.follower.writes) == written

    info = json.loads((dataset / "meta/info.json").read_text())
    assert (info["robot_type"], info["fps"]) == ("so_follower", 30)
    assert {"observation.images.front", "observation.images.wrist"} < set(info["features"])
    for key in "observation.state", "action":
        assert info["features"][key]["names"] == [f"{name}.pos" for name in SO101]
        values, angle = columns(dataset)[key], 200 * 360 / 4095
        assert values.max(0) == pytest.approx([angle] * 5 + [60])
        assert values.min(0) == pytest.approx([-angle] * 5 + [40])
    leader, follower = streams["leader"].stamp_faults, streams["follower"].stamp_faults
    assert (leader.disconnects, leader.reconnects, follower.disconnects) == (1, 1, 0)
    assert leader.offline_ms >= 1000
    led_ns, followed_ns = (
        np.array([message.publish_time for message in indexed_messages(bag)[topic]])
        for topic in ("/leader/joint_commands", "/follower/joint_states")
    )
    gap = np.argmax(np.diff(led_ns))
    assert ((led_ns[gap] < followed_ns) & (followed_ns < led_ns[gap + 1])).sum() > 50
    assert (seat.follower.all("torque"), seat.leader.writes) == ([1] * 6, [])


# Only a seat's drivers, to spare the CPU. It notes whose nodes it sees, and arms while told to.
SEAT = """
import contextlib, signal, sys, time
from pathlib import Path
from rigsync.nodes.client import run_rig
from rigsync.spec.errors import DataError

signal.signal(signal.SIGTERM, lambda *_: sys.exit())
desk, isolate = Path(sys.argv[1]), sys.argv[2] == "own"
with run_rig(desk / "rig.yaml", desk / "data", isolate=isolate, nodes=["driver"]) as rig:
    while not time.sleep(0.1):
        for name, namespace in rig.node.get_node_names_and_namespaces():
            (desk / f"sees {namespace[1:]} {name}").touch()
        if (desk / "arm").exists():
            with contextlib.suppress(DataError):
                rig.arm()
"""


@pytest.mark.slow
@pytest.mark.parametrize("network", ["own", "shared"])
def test_two_seats_with_copied_rig_files_keep_apart(network, ros_domain, wait_until, tmp_path):
    """Even the paths are alike. "shared" puts both into one ROS domain across their cable."""
    (desk := tmp_path / "desk").mkdir()
    one, other = seats = [Seat(tmp_path / host, approach_deg_s=90) for host in ADDRESSES]
    text = one.path.read_text().replace(str(one.path.parent), str(desk))

    def leaders_seen():
        return [len(list(seat.path.parent.glob("sees * driver_leader"))) for seat in seats]

    with one, other, two_hosts() as hosts:
        one.leader.move(2100)
        other.leader.move(1900)
        for host, seat in zip(ADDRESSES, seats, strict=True):
            seat.path.write_text(text)
            mount = "sh", "-c", 'mount --bind "$0" "$1" && shift && exec "$@"', seat.path.parent
            subnet = "env", "ROS_AUTOMATIC_DISCOVERY_RANGE=SUBNET"
            hosts.start(host, *mount, desk, *subnet, sys.executable, "-c", SEAT, desk, network)
        expected = [1, 1] if network == "own" else [2, 2]
        wait_until(lambda: leaders_seen() == expected, 90)
        one.path.with_name("arm").touch()
        wait_until(lambda: one.follower.all("position") == [2100] * 6, 60)
        assert other.follower.writes == []
        other.path.with_name("arm").touch()
        wait_until(lambda: other.follower.all("position") == [1900] * 6, 60)
        assert min(one.follower.goals(1)) == max(other.follower.goals(1)) == 2000
        assert leaders_seen() == expected


@pytest.mark.slow
def test_a_robots_restarted_driver_connects_only_when_asked(
    start_rig, ros_node, wait_until, tmp_path
):
    # No such robot exists, so each try at connecting ends the driver or shows as an error.
    driver = {"type": "lerobot", "config": {"type": "no_robot"}}
    arm = {"topic": "/arm", "kind": "joints", "rate_hz": 50, "joints": ["a"], "driver": driver}
    content = {"schema": 1, "rig": {"id": "r", "robot": "r"}, "fps": 30}
    (tmp_path / "rig.yaml").write_text(json.dumps(content | {"streams": {"follower": arm}}))
    rig = start_rig(tmp_path / "rig.yaml", nodes=("driver",), ready=False)
    watch, marker = Watch(ros_node, rig.plan.namespace), rig.plan.data / ".started-follower"
    wait_until(marker.exists)
    first = rig.supervisor.processes["driver_follower"]
    first.terminate()
    wait_until(lambda: "restarted. Connecting may drop torque" in watch("device_error"))
    second = rig.supervisor.processes["driver_follower"]
    assert second is not first and second.poll() is None
    with contextlib.suppress(DataError):  # A driver that ends at once may take its reply with it.
        rig.reconnect()
    wait_until(lambda: second.poll() == 2 or "no_robot" in watch("device_error"))
