"""A policy node gets what its dataset holds."""

import numpy as np
import pytest

import rigsync
from converting import columns, convert, images
from simulated import rig_text, simulate


class Input:
    def registerCallback(self, callback):  # noqa: N802
        self.deliver = callback


def run_policy(take, observer, think_ns=0):
    inputs = {name: Input() for name in observer.topics}
    now, steps, missed = [0], [], []
    sync = rigsync.AlignedSynchronizer(
        observer.rig, inputs, on_missed=missed.append, clock=lambda: now[0]
    )

    def think(step, into):
        into.append(step)
        now[0] += think_ns * (len(into) % 10 == 0)

    sync.registerCallback(think, steps)
    for message in take.messages:
        if message.stream in inputs:
            now[0] = max(now[0], message.log_ns)
            inputs[message.stream].deliver(message.data)
    return steps, missed


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, take = tmp_path_factory.mktemp("trained"), simulate(seconds=1.5)
    rig = take.rig_file.text.replace("- pan\n    - lift", "- lift\n    - pan", 1)
    rig = rig.replace(
        "mount: wrist", "mount: wrist\n    crop: [20, 0, 120, 120]\n    size: [64, 48]"
    )
    assert convert(take, folder, rig=rig).code == 0
    return folder / "out"


def test_observations_equal_the_dataset_with_no_command_stream(trained):
    observer = rigsync.Observer(trained)
    assert list(observer.topics) == ["top", "wrist", "arm", "ft"]
    assert observer.names["observation.state"][:2] == ["arm.lift", "arm.pan"]
    steps, _ = run_policy(simulate(seconds=1.5), observer)
    data, wrist = columns(trained), images(trained, "wrist")
    rows = {stamps[0]: row for row, stamps in enumerate(data["sync.stamp_ns"].tolist())}
    shared = [step for step in steps if step.stamp_ns["top"] in rows]
    assert len(shared) >= len(rows) - 3
    for step in shared:
        row, seen = rows[step.stamp_ns["top"]], observer.observation(step)
        assert np.array_equal(seen["observation.state"], data["observation.state"][row])
        assert np.array_equal(seen["observation.wrench"], data["observation.wrench"][row])
        assert seen["observation.images.wrist"].shape == (48, 64, 3)
        # The codec's noise is far less than that of a crop that is two pixels off.
        live = seen["observation.images.wrist"].astype(int)
        off = np.roll(live, 2, axis=1)
        assert np.abs(live - wrist[row]).mean() < np.abs(off - wrist[row]).mean() / 2


def test_messages_that_queued_while_the_policy_thought_are_not_late(trained):
    take, observer = simulate(seconds=1.5), rigsync.Observer(trained)
    quick, slow = run_policy(take, observer), run_policy(take, observer, think_ns=200_000_000)
    assert [step.stamp_ns for step in slow[0]] == [step.stamp_ns for step in quick[0]]


def test_a_step_without_its_joints_is_withheld_with_the_reason(trained):
    take = simulate(seconds=1.5)
    for message in take.of("arm")[300:]:
        message.data.position[0] = np.nan
    steps, missed = run_policy(take, rigsync.Observer(trained))
    assert 0 < max(step.time_ns for step in steps) - take.start_ns < 0.61e9
    assert missed[-1].missed == {"arm": "its values are not finite"}


def test_another_seat_brings_its_latency_but_not_its_order_or_units(trained, tmp_path):
    text = simulate(seconds=0.1).rig_file.text
    (tmp_path / "rig.yaml").write_text(text.replace("latency_ms: 42", "latency_ms: 60", 1))
    streams = rigsync.Observer(trained, tmp_path / "rig.yaml").rig.streams
    assert (streams["top"].latency_ms, streams["arm"].joints[0]) == (60, "lift")
    (tmp_path / "rig.yaml").write_text(text.replace("- rad", "- deg"))
    with pytest.raises(rigsync.RigsyncError, match="in deg here"):
        rigsync.Observer(trained, tmp_path / "rig.yaml")


def test_inputs_must_include_the_lead(trained):
    with pytest.raises(rigsync.RigsyncError, match="frames of 'top'"):
        rigsync.AlignedSynchronizer(rigsync.Observer(trained).rig, {"arm": Input()})


def test_it_runs_on_message_filters(trained, start_rig, ros_node, wait_until, tmp_path):
    message_filters = pytest.importorskip(
        "message_filters", reason="needs a full ROS 2: message_filters"
    )
    from geometry_msgs.msg import WrenchStamped
    from rclpy.executors import SingleThreadedExecutor
    from sensor_msgs.msg import CompressedImage, JointState

    # Slower sensors and a longer wait, so that an executor keeps up on a busy machine.
    text = (
        rig_text().replace("rate_hz: 1000", "rate_hz: 100").replace("rate_hz: 500", "rate_hz: 100")
    )
    (tmp_path / "rig.yaml").write_text(text + "max_wait_ms: 500\n")
    namespace = start_rig(tmp_path / "rig.yaml", nodes=("driver",)).plan.namespace
    observer, seen = rigsync.Observer(trained, tmp_path / "rig.yaml"), []
    types = {"camera": CompressedImage, "joints": JointState, "wrench": WrenchStamped}
    inputs = {
        name: message_filters.Subscriber(
            ros_node, types[s.kind], namespace + s.topic, qos_profile=1000
        )
        for name, s in observer.rig.streams.items()
    }
    synchronizer = rigsync.AlignedSynchronizer(observer, inputs)
    synchronizer.registerCallback(lambda step: seen.append(observer.observation(step)))
    executor = SingleThreadedExecutor(context=ros_node.context)
    executor.add_node(ros_node)
    wait_until(lambda: [executor.spin_once(0) for _ in range(50)] and seen)
    assert seen[0]["observation.images.wrist"].shape == (48, 64, 3)
