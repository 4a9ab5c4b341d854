"""Ranking, on made-up profiles."""

from rigsync.quality.collection.comparison import compare_profiles
from rigsync.quality.collection.profile import Joint, Profile

COUNT = 30


def joint(high=1.0, **figures):
    usual = {"is_gripper": False, "shake": 0, "jerk": 1, "tracking_error": 0.01, "grasps": 1}
    ends = {"first": 0, "last": 0, "low": 0, "high": high}
    return Joint(stream="arm", samples=(), **ends, **usual | figures)


def ranks_of(joints_by_episode):
    same = {"task": "t", "off": (), "length_s": 5, "paused_s": 0, "motion": "", "constant": {}}
    profiles = [
        Profile(episode_id=str(number), joints=joints, views={}, **same)
        for number, joints in enumerate(joints_by_episode)
    ]
    ranks = compare_profiles(profiles).ranks
    return [ranks[profile.episode_id] for profile in profiles]


def test_a_deviation_of_many_episodes_is_shared_and_hides_no_worse_one_among_them():
    errors = [0.01] * (COUNT - 8) + [0.15] * 7 + [0.9]
    ranks = ranks_of({"pan": joint(tracking_error=error)} for error in errors)
    assert [bool(rank.reasons) for rank in ranks] == [False] * (COUNT - 1) + [True]
    assert {rank.shared for rank in ranks[-8:]} == {("tracking error of 0.15 in pan (usual 0.01)",)}
    assert sorted(rank.place for rank in ranks[-8:]) == list(range(1, 9))
    assert not any(rank.shared for rank in ranks[:-8])


def test_a_finger_that_only_trembles_makes_no_grasp():
    def hand(trembles, regrasps):
        return {
            "left_thumb": joint(high=0.01, is_gripper=True, grasps=trembles),
            "right_thumb": joint(is_gripper=True, grasps=regrasps),
        }

    ranks = ranks_of([hand(5, 1), hand(0, 5), *[hand(0, 1)] * 8])
    assert [bool(rank.reasons) for rank in ranks] == [False, True] + [False] * 8
