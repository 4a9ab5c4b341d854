import numpy as np
import pytest

from converting import columns, rigsync
from handovers import POLICY_OFFSET, rollout
from rigsync.bags.bag import Bag
from rigsync.datasets.manifest import read_manifest
from simulated import rig_text, simulate


@pytest.fixture(scope="module")
def bags(tmp_path_factory):
    """A demonstration, a rollout with two takeovers, and one with none."""
    data = tmp_path_factory.mktemp("bags")
    spans = (), ((0.6, 1.2), (2.0, 3.0)), ((0, 4),)
    return [rollout(data, each, number) for number, each in enumerate(spans, 1)]


def test_each_step_says_who_had_control_and_keeps_three_commands_apart(bags, tmp_path):
    assert rigsync("convert", *bags, "--out", tmp_path).code == 0
    data, manifest = columns(tmp_path), read_manifest(tmp_path)
    episode, by_person = data["episode_index"], data["rollout.by_person"].ravel()
    at_s = (data["sync.stamp_ns"][:, -1] % 10**10) / 1e9
    policy_had_it = ((at_s >= 0.6) & (at_s < 1.2)) | ((at_s >= 2) & (at_s < 3))
    assert (by_person == np.choose(episode, [True, ~policy_had_it, False])).all()
    executed = np.where(by_person[:, None], data["rollout.person"], data["rollout.policy"])
    assert np.array_equal(data["action"], executed)
    apart = data["rollout.policy"] - data["rollout.person"]
    assert apart[episode > 0] == pytest.approx(POLICY_OFFSET, abs=1e-6)
    assert data["rollout.valid"].tolist() == [[bool(each), True] for each in episode]
    told = [each["provenance"]["record"].get("rollout", {}) for each in manifest["episodes"]]
    assert [(t.get("checkpoint"), t.get("takeovers")) for t in told] == [
        (None, None),
        ("act/100", 2),
        ("act/100", 0),
    ]


def test_only_corrections_keeps_demonstrations_and_the_takeovers(bags, tmp_path):
    run = rigsync("convert", *bags, "--out", tmp_path, "--set", "only_corrections=true")
    assert (run.code, "Nobody took over" in run.out + run.err) == (0, True)
    data, episodes = columns(tmp_path), read_manifest(tmp_path)["episodes"]
    assert data["rollout.by_person"].all()
    assert [each["steps"] for each in episodes] == pytest.approx([54, 12, 12], abs=1)


@pytest.mark.parametrize(
    ("spans", "takeovers"), [(((0, 0.1),), None), (((0, 3.9),), 0), (((3.9, 4),), None)]
)
def test_what_happens_before_the_start_and_after_the_stop_does_not_count(
    tmp_path, spans, takeovers
):
    found = Bag(rollout(tmp_path, spans)).record.rollout
    assert (found and found.takeovers) == takeovers


@pytest.mark.parametrize(("switches_s", "checks"), [((), ["tracking"]), ((0, 1.5), [])])
def test_a_follower_may_take_its_time_to_reach_the_person_who_took_over(
    tmp_path, switches_s, checks
):
    take = simulate(seconds=4, streams=["arm", "leader"])
    for message in take.of("leader"):
        message.data.position[0] += 1.5 <= take.at_s(message) < 3.5
    switches_ns = [take.start_ns + round(each * 1e9) for each in switches_s]
    told = {"checkpoint": "a", "switches_ns": switches_ns, "takeovers": 1} if switches_s else None
    (episode,) = rigsync("check", take.record(tmp_path, rollout=told), "--json").json["episodes"]
    assert [each["check"] for each in episode["findings"] if each["check"] == "tracking"] == checks


def test_a_shifted_action_does_not_make_an_episode_that_starts_in_motion_suspect(tmp_path):
    for seed in range(4):
        text = rig_text(seed, streams=["arm", "leader"]) + "action_shift_ms: 600"
        take = simulate(seconds=4, text=text)
        bag = take.record(tmp_path / str(seed), stop_ns=take.stop_ns - 10**9)
        assert "tracking" not in rigsync("check", bag).out
