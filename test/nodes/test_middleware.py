"""Real nodes on a middleware that tells less than Fast DDS does."""

import json
import time

import pytest
import yaml

from converting import rigsync
from rigsync.bags.bag import Bag
from rigsync.launcher.abilities import WITHOUT_VARIABLE, Ability
from rigsync.launcher.network import users_middleware
from rigsync.spec.errors import DataError, UsageError
from robots import ForeignRobot
from simulated import rig_text

AS_HUMBLE = "sequence_numbers,publisher_ids,type_hashes,discovery_range"
AS_CYCLONE = "sequence_numbers,publisher_ids,arrival_times"
QUICK = "recording: {pre_roll_s: 0.1, post_roll_s: 0.1}\n"


def test_each_ability_is_found_by_trial_and_can_be_switched_off(ros_node, monkeypatch):
    from rigsync.nodes.middleware import abilities_of, load_middleware

    # Jazzy's rclpy names no publishers.
    assert abilities_of(ros_node) | {Ability.PUBLISHER_IDS} == set(Ability)
    monkeypatch.setenv(WITHOUT_VARIABLE, ",".join(Ability))
    assert abilities_of(ros_node) == set()
    with pytest.raises(UsageError, match="rmw_absent_cpp cannot be loaded"):
        load_middleware("rmw_absent_cpp")


def record_and_convert(start_rig, folder, wait_until):
    """Take a foreign robot's topics to a dataset. Returns the rig's plan and the bag."""
    with ForeignRobot(folder, rig_text(streams=["top", "arm", "leader"]) + QUICK) as robot:
        rig = start_rig(robot.rig_path, isolate=True, nodes=("recorder",))
        wait_until(lambda: not rig.status().warnings)
        start_ns = rig.start(instruction="Reach").start_ns
        wait_until(lambda: time.time_ns() > start_ns + 3e9)
        status = rig.stop(outcome="success")
    assert [(stream.lost, stream.dropped) for stream in status.episode.streams.values()] == [
        (0, 0)
    ] * 3
    assert rigsync("convert", status.bag, "--out", folder / "dataset").code == 0
    info = json.loads((folder / "dataset/meta/info.json").read_text())
    steps = 30 * (status.episode.stop_ns - start_ns) / 1e9
    assert info["total_frames"] == pytest.approx(steps, abs=2)
    assert {"action", "observation.state", "observation.images.top"} <= set(info["features"])
    return rig.plan, status.bag


@pytest.mark.slow
def test_foreign_topics_record_and_convert_on_the_middleware_as_installed(
    start_rig, tmp_path, wait_until
):
    """The container workflow runs this on Humble, Cyclone DDS and Zenoh."""
    _, bag = record_and_convert(start_rig, tmp_path, wait_until)
    assert Bag(bag).record.guards.middleware == users_middleware()


@pytest.mark.slow
def test_foreign_topics_record_and_convert_without_sequence_numbers_or_type_hashes(
    start_rig, tmp_path, monkeypatch, wait_until
):
    monkeypatch.setenv(WITHOUT_VARIABLE, AS_HUMBLE)
    plan, bag = record_and_convert(start_rig, tmp_path, wait_until)
    assert plan.environment["ROS_LOCALHOST_ONLY"] == "1"
    assert Bag(bag).record.guards.model_dump() == {
        "middleware": "rmw_fastrtps_cpp",
        "loss_from": "events_and_stamps",
        "second_publisher_from": "graph",
        "receive_time": "arrival",
        "type_hashes": False,
        "named_hosts_only": True,
    }
    assert "RIHS" not in (bag / "metadata.yaml").read_text()


@pytest.mark.slow
def test_losses_and_a_second_publisher_are_found_without_sequence_numbers(
    start_rig, tmp_path, monkeypatch, wait_until
):
    monkeypatch.setenv(WITHOUT_VARIABLE, AS_CYCLONE)
    content = yaml.safe_load(rig_text(streams=["ft"]) + QUICK)
    content["streams"]["ft"]["rate_hz"] = 20
    every_fifth = {"kind": "loss", "every_nth": 5, "end_s": 1e6, "every_s": 1e6}
    content["streams"]["ft"]["driver"] = {"type": "sim_force", "fault": every_fifth}
    with ForeignRobot(tmp_path, yaml.safe_dump(content)) as robot:
        rig = start_rig(robot.rig_path, nodes=("recorder",))
        start_ns = rig.start(instruction="Reach").start_ns
        wait_until(lambda: time.time_ns() > start_ns + 2e9)
        record = rig.stop(outcome="success").episode
        force = record.streams["ft"]
        assert force.lost == pytest.approx(force.messages / 4, abs=3) and force.dropped == 0
        assert record.guards.receive_time == "take"

        # One that crashed stays in the graph beside its successor, and is no second publisher.
        robot.processes["ft"].kill()
        wait_until(lambda: rig.status().problems)
        robot.start("ft")
        wait_until(lambda: "silent" not in " ".join(rig.status().problems), 60)
        assert "publishers" not in " ".join(rig.status().problems)
        rig.wait_until_ready()
        rig.start()
        robot.start("ft")
        wait_until(lambda: rig.status().state == "idle", 60)
        with pytest.raises(DataError, match="publishers on /ft/wrench"):
            rig.stop()
