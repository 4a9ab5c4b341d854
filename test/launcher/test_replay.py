import subprocess
import sys

import pytest

from converting import rigsync
from simulated import simulate


def replay(take, folder, *options):
    bag = folder / "bag" if (folder / "bag").exists() else take.write(folder / "bag")
    (folder / "rig.yaml").write_text(take.rig_file.text)
    return rigsync("replay", bag, "--rig", folder / "rig.yaml", "--rate", 0, "--json", *options)


def test_a_late_sample_is_named_and_a_longer_wait_mends_it(tmp_path):
    take = simulate(seconds=1.5)
    stalled = take.of("arm")[300:380]
    for message in stalled:
        message.log_ns = stalled[-1].log_ns
    run = replay(take, tmp_path)
    assert run.code == 1
    assert {difference["stream"] for difference in run.json["differences"]} == {"arm"}
    assert 0.6 < run.json["differences"][0]["at_s"] < 0.7
    assert "ms after its stamp" in run.json["differences"][0]["message"]
    run = replay(take, tmp_path, "--set", "max_wait_ms=200")
    assert (run.code, run.json["differences"]) == (0, [])
    assert run.json["steps"] == pytest.approx(45, abs=2)
    assert 42 < run.json["delay_ms"]["median"] < 42 + 200


@pytest.mark.slow
def test_replay_beside_a_running_rig_never_reaches_its_topics(
    start_rig, ros_node, wait_until, tmp_path
):
    from rigsync.nodes.raw import RawSubscription

    # A busy machine may take over 3 s to discover the player, which does not wait for listeners.
    take = simulate(seconds=4)
    rig = start_rig(take.write_rig(tmp_path / "rig.yaml"), nodes=("driver",))
    commands = "/leader/joint_commands"
    topics = [commands, rig.plan.namespace + commands, "/replay" + commands, "/replay/synced/top"]
    absolute, live, replayed, synced = (RawSubscription(ros_node, topic) for topic in topics)
    wait_until(live.drain)
    command = [sys.executable, "-m", "rigsync", "replay", take.write(tmp_path / "bag")]
    heard, published = {replayed: [], synced: []}, set()

    def topics_of(one):
        """Those of the same process, by the start of their ids: a node's name may come late."""
        for topic, _ in ros_node.get_topic_names_and_types():
            for other in ros_node.get_publishers_info_by_topic(topic):
                if list(other.endpoint_gid)[:12] == list(one.endpoint_gid)[:12]:
                    yield topic

    with subprocess.Popen([*command, "--rig", tmp_path / "rig.yaml", "--rate", "0.5"]) as player:

        def finished():
            for subscription, messages in heard.items():
                messages += subscription.drain()
            assert not absolute.drain()
            live.drain()
            assert len(live.publishers) == 1
            if heard[synced] and synced.publishers and not published:
                published.update(topics_of(synced.publishers[0]))
            return player.poll() is not None

        wait_until(finished, 60)
    assert player.returncode == 0
    assert len(heard[replayed]) > 10
    assert len(heard[synced]) > 10
    assert "/replay" + commands in published
    assert {name for name in published if not name.startswith("/replay/")} <= {
        "/rosout",
        "/parameter_events",
    }
