"""Real nodes under the ROS settings that labs have."""

import json
import os
import signal
import subprocess
import sys

import pytest

from time_hosts import ADDRESSES, stop, two_hosts

pytestmark = pytest.mark.slow

HEAD = "schema: 1\nrig: {id: bench, robot: arm}\nfps: 30\nstreams:\n"
OWN = HEAD + "  ft: {topic: /ft, kind: wrench, rate_hz: 100, driver: sim_force}\n"
OTHERS = HEAD + "  arm: {topic: /joint_states, kind: joints, rate_hz: 100, joints: [a]}\n"
# It becomes the user that is given, and says whether it runs on version 3 of Fast DDS.
ARM = """
import os, sys, time, rclpy
from sensor_msgs.msg import JointState
rclpy.init()
if sys.argv[1:]:
    rclpy.create_node("loads_every_library").create_publisher(JointState, "/unused", 1)
    rclpy.shutdown()
    rclpy.init()
    os.setuid(int(sys.argv[1]))
publisher = rclpy.create_node("arm").create_publisher(JointState, "/joint_states", 100)
print("libfastdds" in open("/proc/self/maps").read(), flush=True)
while not time.sleep(0.01):
    publisher.publish(JointState(name=["a"], position=[0.0]))
"""
SERVER = """\
<profiles xmlns="http://www.eprosima.com"><participant profile_name="s" is_default_profile="true">
<rtps><prefix>44.53.00.5f.45.50.52.4f.53.49.4d.41</prefix><builtin>
<discovery_config><discoveryProtocol>SERVER</discoveryProtocol></discovery_config>
<metatrafficUnicastLocatorList><locator><udpv4><address>127.0.0.1</address><port>11811</port>
</udpv4></locator></metatrafficUnicastLocatorList></builtin></rtps></participant></profiles>
"""
# Says what would refuse a start, once nothing does or the seconds given are over.
RIG = """
import json, sys, time
from pathlib import Path
from rigsync.nodes.client import run_rig
path = Path(sys.argv[1])
with run_rig(path, path.with_name("data"), nodes=["recorder"], ready=False) as rig:
    rig.status()
    end_s = time.monotonic() + float(sys.argv[2])
    while (problems := rig.status().problems) and time.monotonic() < end_s:
        time.sleep(0.1)
print(json.dumps(problems))
"""


@pytest.fixture
def hosts(ros_domain, monkeypatch, tmp_path):
    """With ROS's default discovery, which their cable keeps on this machine."""
    (tmp_path / "rig.yaml").write_text(OTHERS)
    with two_hosts() as hosts:
        monkeypatch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "SUBNET")
        yield hosts


def start_arm(hosts, host, request, *user):
    command = hosts.inside(host, sys.executable, "-c", ARM, *user)
    arm = subprocess.Popen(command, stdout=subprocess.PIPE)
    request.addfinalizer(lambda: stop(arm))
    return {b"True\n": 3, b"False\n": 2}[arm.stdout.readline()]


def problems(hosts, tmp_path, wait_s, *variables):
    command = *variables, sys.executable, "-c", RIG, tmp_path / "rig.yaml", str(wait_s)
    return json.loads(subprocess.check_output(hosts.inside("master", *command), timeout=120))


def test_the_next_seats_arm_is_not_taken_for_ours(hosts, tmp_path, request):
    start_arm(hosts, "follower", request)
    (problem,) = problems(hosts, tmp_path, 4)
    assert "nothing publishes /joint_states; a publisher on another machine must be" in problem
    assert problems(hosts, tmp_path, 60, f"ROS_STATIC_PEERS={ADDRESSES['follower']}") == []


def test_our_own_machines_arm_is_heard_with_default_settings(hosts, tmp_path, request):
    start_arm(hosts, "master", request)
    assert problems(hosts, tmp_path, 60) == []


def test_a_discovery_server_tells_the_recorder_of_the_arm(hosts, tmp_path, monkeypatch, request):
    (tmp_path / "server.xml").write_text(SERVER)
    profiles = [f"{n}_DEFAULT_PROFILES_FILE={tmp_path}/server.xml" for n in ("FASTDDS", "FASTRTPS")]
    serve = "import rclpy, signal; rclpy.init(); node = rclpy.create_node('server'); signal.pause()"
    hosts.start("master", *profiles, sys.executable, "-c", serve)
    monkeypatch.setenv("ROS_DISCOVERY_SERVER", "127.0.0.1:11811")
    start_arm(hosts, "master", request)
    assert problems(hosts, tmp_path, 30) == []


def test_root_hears_a_users_arm_or_is_told_why_not(hosts, tmp_path, request):
    """Fast DDS 3 falls back on UDP. Jazzy's version 2 does not."""
    hosts.inside("master")
    (hosts.folder / "shm-master").chmod(0o1777)
    if start_arm(hosts, "master", request, "65534") == 3:
        assert problems(hosts, tmp_path, 60) == []
    else:
        (problem,) = problems(hosts, tmp_path, 6)
        assert "shared memory does not reach the nodes of user 65534" in problem


def test_another_default_middleware_stops_neither_our_own_rig_nor_a_command(
    ros_domain, tmp_path, wait_until
):
    (tmp_path / "rig.yaml").write_text(OWN)
    rigsync = sys.executable, "-m", "rigsync"
    how = {"env": os.environ | {"RMW_IMPLEMENTATION": "rmw_cyclonedds_cpp"}, "cwd": tmp_path}
    with subprocess.Popen([*rigsync, "up", "--rig", "rig.yaml", "--data", "data"], **how) as up:
        try:
            # As `rigsync arm` does. `rigsync episode` goes round ROS.
            imports = "from rigsync.nodes.client import *; from rigsync.launcher.running import *"
            status = [sys.executable, "-c", f"{imports}; RigClient(find_rig()).status()"]
            wait_until(lambda: up.poll() or not subprocess.run(status, **how).returncode, 60)
            assert up.poll() is None
        finally:
            up.send_signal(signal.SIGINT)
