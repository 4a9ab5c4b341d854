"""What keeps rigs apart, and how commands find one."""

import pytest

from rigsync.launcher.abilities import WITHOUT_VARIABLE, guards_of
from rigsync.launcher.plan import plan_rig
from rigsync.launcher.running import find_rig, running_rigs
from rigsync.spec.errors import UsageError
from rigsync.spec.rig_file import RigFile
from rigsync.sync.topics import live_topic

OWN = """\
schema: 1
rig: {id: seat-1.a, robot: arm}
fps: 30
streams:
  ft: {topic: /ft, kind: wrench, rate_hz: 100, driver: sim_force}
"""
MIXED = OWN + "  arm: {topic: /joint_states, kind: joints, rate_hz: 100, joints: [a]}\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setenv("RIGSYNC_RUN_DIR", str(tmp_path / "run"))
    monkeypatch.setenv("ROS_DOMAIN_ID", "7")
    monkeypatch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "SUBNET")
    monkeypatch.setenv("ROS_STATIC_PEERS", "localhost")
    path = tmp_path / "rig.yaml"
    return lambda text: path.write_text(text) and path


def test_copies_of_a_rig_file_get_their_own_domain_and_namespace(write, tmp_path):
    path = write(OWN)
    with plan_rig(path, tmp_path / "a") as a, plan_rig(path, tmp_path / "b") as b:
        assert a.namespace != b.namespace
        assert len({"7", a.environment["ROS_DOMAIN_ID"], b.environment["ROS_DOMAIN_ID"]}) == 3
        assert a.environment["ROS_AUTOMATIC_DISCOVERY_RANGE"] == "LOCALHOST"
        assert a.environment["ROS_STATIC_PEERS"] == ""
        assert [n.name for n in a.nodes] == [
            *("driver_ft", "clock", "recorder", "synchronizer", "converter", "console")
        ]
        for wanted in None, "seat-1.a", str(path):
            with pytest.raises(UsageError, match="Several rigs"):
                find_rig(wanted)
        with pytest.raises(UsageError, match="'other' is not running"):
            find_rig("other")
        assert find_rig(str(tmp_path / "b")).namespace == b.namespace
        with pytest.raises(UsageError, match="Another rig"), plan_rig(path, tmp_path / "a"):
            pass
    assert running_rigs() == []
    with plan_rig(path, tmp_path / "a") as again:
        assert find_rig().namespace == again.namespace == a.namespace


@pytest.mark.parametrize(
    "text",
    [MIXED, OWN + "recording: {extra_topics: [/joy]}\n", OWN + "console: {joy_topic: /joy}\n"],
)
def test_a_rig_that_takes_other_topics_hears_only_the_machines_named(write, tmp_path, text):
    names = "ROS_DOMAIN_ID", "ROS_AUTOMATIC_DISCOVERY_RANGE", "ROS_STATIC_PEERS"
    for isolate, reach in (True, "LOCALHOST"), (False, "SUBNET"):
        with plan_rig(write(text), tmp_path / "a", isolate=isolate) as plan:
            assert [plan.environment[name] for name in names] == ["7", reach, "localhost"]


def test_two_rigs_in_one_domain_cannot_take_one_arm(write, tmp_path, monkeypatch):
    with plan_rig(write(MIXED), tmp_path / "a"):
        with pytest.raises(UsageError, match="takes /joint_states too"):
            plan_rig(write(MIXED), tmp_path / "b").__enter__()
        with plan_rig(write(MIXED + "recording: {shared_topics: [joint_states]}"), tmp_path / "b"):
            monkeypatch.setenv("ROS_DOMAIN_ID", "8")
            with plan_rig(write(MIXED), tmp_path / "c"):
                assert len(running_rigs()) == 3


def test_a_rig_joins_the_users_middleware_only_for_other_nodes_topics(write, tmp_path, monkeypatch):
    monkeypatch.setenv("RMW_IMPLEMENTATION", "rmw_cyclonedds_cpp")
    monkeypatch.setenv("CYCLONEDDS_URI", "mine.xml")
    with plan_rig(write(OWN), tmp_path / "a") as plan:
        assert plan.environment["RMW_IMPLEMENTATION"] == "rmw_fastrtps_cpp"
    with plan_rig(write(MIXED), tmp_path / "a") as plan:
        assert plan.environment["RMW_IMPLEMENTATION"] == "rmw_cyclonedds_cpp"
        assert plan.environment["CYCLONEDDS_URI"].endswith("</CycloneDDS>,mine.xml")


@pytest.mark.parametrize(("text", "is_local"), [(OWN, True), (MIXED, False)])
def test_without_a_discovery_range_a_rig_is_local_unless_it_names_a_peer(
    write, tmp_path, monkeypatch, text, is_local
):
    monkeypatch.setenv(WITHOUT_VARIABLE, "discovery_range")
    with plan_rig(write(text), tmp_path / "a") as plan:
        assert plan.environment["ROS_LOCALHOST_ONLY"] == ("1" if is_local else "")
        assert guards_of("any", [], plan.environment).named_hosts_only == is_local


def test_an_isolated_rig_keeps_the_users_profile(write, tmp_path, monkeypatch):
    monkeypatch.setenv("FASTDDS_DEFAULT_PROFILES_FILE", "mine.xml")
    with plan_rig(write(OWN), tmp_path / "a") as plan:
        assert plan.environment["FASTDDS_DEFAULT_PROFILES_FILE"] == "mine.xml"


def test_only_our_drivers_topics_move_into_the_namespace():
    rig = RigFile(MIXED).rig
    assert [live_topic(rig, name, "/ns") for name in rig.streams] == ["/ns/ft", "/joint_states"]


@pytest.mark.parametrize("change", [("sim_force", "sim_farce"), ("/ft", "/f-t"), ("/ft", "/1")])
def test_a_wrong_rig_file_fails_before_anything_is_made(write, tmp_path, change):
    with pytest.raises(UsageError, match="line 5"), plan_rig(write(OWN.replace(*change)), tmp_path):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["rig.yaml"]
