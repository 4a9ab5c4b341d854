from types import SimpleNamespace

import pytest

from handovers import RIG_PATH
from rigsync.devices.device import HeardJoints
from rigsync.devices.registry import make_devices
from rigsync.spec.errors import UsageError
from rigsync.spec.rig_file import RigFile


class Bench:
    """The handover's time is the test's own, so a busy machine makes no command stale."""

    def __init__(self):
        self.device = make_devices(RigFile.load(RIG_PATH))["commands"]
        self.now_ns = 10**18

    def sleep(self, seconds):
        self.now_ns += round(seconds * 1e9)

    def passed(self, policy=1.0, person=2.0, age_s=0, vetoes=("", ""), is_new=False):
        """One command from each, unless it is None. Gives what comes out, with its frame."""
        self.stamp_ns = self.now_ns - round(age_s * 1e9)
        for name, pan, veto in zip(("policy", "leader"), (policy, person), vetoes, strict=True):
            heard = [HeardJoints(self.stamp_ns, {"lift": 0.0, "pan": pan}, "v1", is_new)]
            self.device.inputs[name] = lambda told=(heard * (pan is not None), veto): told
        samples = self.device.read()
        assert all(sample.stamp_ns == self.stamp_ns for sample in samples)
        return [(sample.values[0], sample.frame) for sample in samples]

    def hand_over(self):
        assert self.passed() and not self.device.switch(True)


@pytest.fixture
def bench(monkeypatch):
    bench = Bench()
    clock = SimpleNamespace(time_ns=lambda: bench.now_ns, sleep=bench.sleep)
    monkeypatch.setattr("rigsync.devices.handover.time", clock)
    return bench


def test_the_person_has_control_until_a_live_policy_is_given_it(bench):
    assert "no valid command" in bench.device.switch(True)
    assert bench.passed(age_s=0.2) == [(2.0, "")]
    assert "no valid command" in bench.device.switch(True)
    bench.hand_over()
    assert bench.passed() == [(1.0, "policy:v1")]
    assert bench.passed(policy=float("nan")) == []
    bench.device.switch(False)
    assert bench.passed(age_s=0.05) == []  # It is older than the policy's last.
    assert bench.passed() == [(2.0, "")]


@pytest.mark.parametrize("mishap", [{"age_s": 0.6}, {"vetoes": ("a rival", "")}, {"is_new": True}])
def test_a_policy_that_cannot_be_trusted_leaves_nobody_in_control(bench, mishap):
    bench.hand_over()
    assert bench.passed(**mishap) + bench.passed() == []
    assert "the policy lost control" in bench.device.diagnostics("commands")["warning"]


@pytest.mark.parametrize("mishap", [{"vetoes": ("", "a rival")}, {"is_new": True}])
def test_nor_can_a_second_leader_hide_behind_the_handover(bench, mishap):
    assert bench.passed(**mishap) + bench.passed() == []
    bench.device.switch(False)
    assert bench.passed() == [(2.0, "")]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("person: leader", "person: lead", "no command 'lead'"),
        ("person: leader", "person: policy", "no command 'policy'"),
        ("rad\n    driver: sim_leader", "deg\n    driver: sim_leader", "other joints or units"),
        ("    policy: policy\n    person: leader\n", "", "a handover has no policy"),
        ("fps: 15", "fps: 15\naction: {streams: [leader]}", "'leader' is no command or state"),
    ],
)
def test_a_wrong_rig_file_is_refused(old, new, cause):
    with pytest.raises(UsageError, match=cause):
        make_devices(RigFile(RIG_PATH.read_text().replace(old, new)))
