"""Datasets hold no dates, so only their folders tell their sessions apart."""

from rigsync.library.sources import find
from rigsync.pipeline.measure import measure
from rigsync.pipeline.plan import plan
from rigsync.spec.options import Options
from tiny_datasets import episode, write_dataset


def test_two_datasets_of_one_robot_are_measured_apart(tmp_path):
    roots = [write_dataset(tmp_path / f"lab{n}", [episode(n), episode(n + 2)]) for n in range(2)]
    sessions = measure(plan(find(roots, Options()).bags, Options())).sessions
    folders = [[each.bag.path.parent for each in session.episodes] for session in sessions]
    assert folders == [[root, root] for root in roots]
