import pytest

from made_fleet import Fleet


def test_rates_and_their_intervals_by_checkpoint(tmp_path):
    fleet = Fleet(tmp_path)

    def add(checkpoint, count, takeovers=0, **known):
        rollout = {"checkpoint": checkpoint, "switches_ns": [1], "takeovers": takeovers}
        for _ in range(count):
            fleet.add(rollout=rollout, **known)

    fleet.add()  # a demonstration
    add("a", 5)
    add("a", 3, takeovers=2)
    add("a", 2, outcome="failure", standing="excluded", check="jump")
    add("a", 1, discarded=True)
    add("a", 1, outcome="interrupted")
    add("b", 1, outcome="unknown")
    a, b = fleet.report()["tables"]["checkpoints"]
    # Wilson's intervals for 8, 5 and 3 of 10, as tables give them.
    expected = [0.8, 0.490, 0.943, 0.5, 0.237, 0.763, 0.3, 0.108, 0.603]
    assert list(a.values())[1:] == pytest.approx([10, 10, *expected], abs=1e-3)
    assert (b["judged"], b["success"], b["intervention"]) == (0, None, 0)
    assert fleet.report("checkpoint=b")["tables"]["checkpoints"] == [b]
