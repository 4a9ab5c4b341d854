"""Joints, commands and time as other people record them."""

import copy
import random

import numpy as np
import pytest
from rosbags.rosbag2 import StoragePlugin, Writer

from converting import columns, rigsync
from foreign import add, assert_same, clean, episodes, new, point, retell
from rigsync.datasets.manifest import read_manifest
from rigsync.spec.errors import RigsyncError
from simulated import TYPES, Message, simulate

ZERO = new("std_msgs/Header", new("builtin_interfaces/Time", 0, 0), "")
LAYOUT = new("std_msgs/MultiArrayLayout", [], 0)
NONE = np.empty(0)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return episodes(clean().write(tmp_path_factory.mktemp("clean") / "bag"))[0]


@pytest.fixture
def read(tmp_path):
    count = iter(range(99))
    return lambda take, *changes: episodes(take.write(tmp_path / f"b{next(count)}"), *changes)[0]


def joints(data, order, velocity=NONE):
    names = [data.name[i] for i in order]
    return new("sensor_msgs/JointState", data.header, names, data.position[order], velocity, NONE)


def controller(data, reference, desired):
    fields = data.header, data.name, point(reference), point(0 * data.position), point(desired)
    return new("control_msgs/JointTrajectoryControllerState", *fields)


def trajectory(header, data, *points):
    return new("trajectory_msgs/JointTrajectory", header, data.name, list(points))


COMMANDS = {
    "unnamed array": lambda d: new("std_msgs/Float64MultiArray", LAYOUT, d.position),
    "trajectory": lambda d: trajectory(d.header, d, point(d.position, 0.1)),
    "trajectory from now": lambda d: trajectory(ZERO, d, point(d.position, 0.1)),
    "controller reference": lambda d: controller(d, d.position, []),
    "controller desired": lambda d: controller(d, [], d.position),
    "zero stamps": lambda d: new("sensor_msgs/JointState", ZERO, d.name, d.position, NONE, NONE),
}


@pytest.mark.parametrize("way", COMMANDS)
def test_commands(read, expected, way):
    assert_same(read(retell(clean(), "leader", COMMANDS[way])), expected)


def test_a_custom_type_through_a_field_path(read, expected):
    def order(data):
        fingers = [new("lab/Finger", True, np.float32(v)) for v in ([], data.position)]
        return new("lab/Order", data.header, fingers)

    take = retell(clean(), "leader", order)
    assert_same(read(take, "streams.leader.field=fingers[1].targets"), expected)
    for changes, message in [
        ((), "name the numbers with 'field'"),
        (("streams.leader.field=finger[1].targets",), "Did you mean 'fingers'"),
        (("streams.leader.field=fingers[1].targets[2]",), "holds 1 unnamed values, not 7"),
    ]:
        with pytest.raises(RigsyncError, match=message):
            read(take, *changes)


@pytest.mark.parametrize(
    ("rule", "switches_s"), [("next", [0, 0.2, 0.5, 0.7]), ("due", [0.2, 0.4, 0.7, 0.9])]
)
def test_points_in_the_future(read, rule, switches_s):
    take = clean()
    data = take.of("leader")[0].data
    take.messages = [message for message in take.messages if message.stream != "leader"]
    # The second replaces the first before its point 9 applies.
    for at_s, points in (
        (0, [(1, 0.2), (2, 0.6 if rule == "next" else 0.4), (9, 0.8)]),
        (0.5, [(3, 0.2), (4, 0.4)]),
    ):
        sent = trajectory(ZERO, data, *(point([value] * 7, after_s) for value, after_s in points))
        add(take, "/leader/joint_commands", at_s + 0.002, sent)
    with pytest.raises(RigsyncError, match="points: next"):
        read(take)
    episode = read(take, f"streams.leader.points={rule}")
    at_s = (episode.vectors["sync.stamp_ns"].values[:, 0] - take.start_ns) / 1e9 - 0.042
    assert (
        episode.vectors["action"].values[:, 0].tolist()
        == np.searchsorted(switches_s, at_s).tolist()
    )


def test_an_empty_trajectory_cancels_the_points_before_it(read):
    take = clean()
    data = take.of("leader")[0].data
    take.messages = [message for message in take.messages if message.stream != "leader"]
    points = point([1] * 7), point([9] * 7, 0.8)
    add(take, "/leader/joint_commands", 0, trajectory(ZERO, data, *points))
    add(take, "/leader/joint_commands", 0.5, trajectory(ZERO, data))
    assert set(read(take, "streams.leader.points=due").vectors["action"].values[:, 0]) == {1}


def vector(values):
    return new("geometry_msgs/Vector3", *values)


def pose(values):
    return new(
        "geometry_msgs/Pose",
        new("geometry_msgs/Point", *values[:3]),
        new("geometry_msgs/Quaternion", *values[3:]),
    )


@pytest.mark.parametrize(
    ("space", "tell", "width"),
    [
        ("gripper", lambda d: new("std_msgs/Float32", d.position[0]), 1),
        ("gripper", lambda d: new("std_msgs/Float64", d.position[0]), 1),
        (
            "twist",
            lambda d: new("geometry_msgs/Twist", vector(d.position[:3]), vector(d.position[3:6])),
            6,
        ),
        (
            "twist",
            lambda d: new(
                "geometry_msgs/TwistStamped",
                d.header,
                new("geometry_msgs/Twist", vector(d.position[:3]), vector(d.position[3:6])),
            ),
            6,
        ),
        ("pose", lambda d: pose([*d.position[:3], 0, 0, 0, 1]), 3),
        (
            "pose",
            lambda d: new(
                "geometry_msgs/PoseStamped", d.header, pose([*d.position[:3], 0, 0, 0, 1])
            ),
            3,
        ),
    ],
)
def test_other_command_spaces(read, expected, space, tell, width):
    keys = f"topic: /c, kind: command, space: {space}, latency_ms: 2, tolerance_ms: 9000"
    take = retell(clean(), "leader", tell, "/c")
    add(
        take,
        "/c",
        1.3,
        take.of("leader")[-1].data
        if not hasattr(take.of("leader")[-1].data, "header")
        else copy.deepcopy(take.of("leader")[-1].data),
    )
    action = read(take, f"streams.leader={{{keys}}}").vectors["action"].values
    assert len(action) > 20
    assert np.array_equal(
        action[:, :width], expected.vectors["action"].values[: len(action), :width]
    )


def test_joint_order_changes_and_unused_fields_hold_nan(read, expected):
    rng = np.random.default_rng(0)
    take = retell(clean(), "arm", lambda d: joints(d, rng.permutation(7), np.full(7, np.nan)))
    assert_same(read(take), expected)


def test_velocity_is_a_stream_of_its_own(read, expected):
    take = retell(clean(), "arm", lambda d: joints(d, list(range(7)), 2 * d.position))
    keys = "topic: /joint_states, kind: joints, rate_hz: 500, latency_ms: 4, field: velocity"
    state = read(take, f"streams.speed={{{keys}, joints: [lift]}}").vectors["observation.state"]
    assert state.names[-1] == "speed.lift"
    assert state.values[:, -1] == pytest.approx(2 * state.values[:, 1])


def test_arm_and_gripper_published_apart(read, expected):
    take = clean()
    for message in take.of("arm")[::3] + take.of("arm")[-1:]:
        gripper = Message("gripper", message.topic, message.log_ns + 1, joints(message.data, [6]))
        take.messages.append(gripper)
    assert_same(read(retell(take, "arm", lambda d: joints(d, list(range(6))))), expected, 1e-5)


def test_late_shuffled_repeated_and_early_messages(read, expected):
    take, rng = clean(), random.Random(0)
    take.messages += [copy.copy(message) for message in take.messages[::7]]
    for message in take.messages:
        message.log_ns += rng.randrange(-20_000_000, 200_000_000)
    episode = read(take)
    assert_same(episode, expected)
    assert any("repeat a stamp" in note for note in episode.provenance["notes"])


def test_some_stamps_zero(read, expected):
    take = clean()
    for message in take.of("arm")[::4] + take.of("top")[::5]:
        message.log_ns, message.stamp_ns = message.stamp_ns, 0
    episode = read(take)
    assert_same(episode, expected)
    assert set(episode.provenance["streams"]["top"]["stamps_from"]) == {"header", "received"}


@pytest.mark.parametrize("speed", [1, 0.4])
def test_simulated_time_with_a_command_that_has_no_stamp(read, expected, speed):
    take = retell(clean(), "leader", COMMANDS["unnamed array"])
    for message in take.messages:
        message.log_ns = take.start_ns + round((message.log_ns - take.start_ns) / speed)
        if message.stream != "leader":
            message.stamp_ns -= take.start_ns - 5 * 10**9
    episode = read(take)
    assert np.array_equal(
        episode.vectors["observation.state"].values, expected.vectors["observation.state"].values
    )
    same = (episode.vectors["action"].values == expected.vectors["action"].values).all(axis=1)
    assert same.mean() > 0.9


@pytest.mark.parametrize(
    ("stream", "shift_s", "told", "atol"),
    [
        ("top", 37, "'top' is 37.0 s ahead .TAI", 0),
        ("arm", -1.7999e9 - 0.31, "'arm' is .* behind", 2e-3),
    ],
)
def test_a_stream_on_another_clock(read, expected, stream, shift_s, told, atol):
    take = clean()
    for message in take.of(stream):
        message.stamp_ns += round(shift_s * 1e9)
    with pytest.raises(RigsyncError, match=f"{told}.*stamps: translate"):
        read(take)
    episode = read(take, f"streams.{stream}.stamps=translate")
    assert_same(episode, expected, atol)
    assert f"{stream}: stamps translated from receive times" in episode.provenance["transforms"]


def test_a_recorder_that_stalls_for_most_of_the_bag_is_no_other_clock(read, expected):
    take = clean()
    for message in take.messages:
        if take.at_s(message) > 0.3:
            message.log_ns += (3 + len(message.stream)) * 10**9
    assert_same(read(take), expected)


def test_a_stream_that_is_held_up_after_its_first_messages_is_on_no_other_clock(read):
    take = simulate(seconds=4, size=(64, 48))
    prompt = read(take)
    for message in take.of("ft")[10:]:
        message.log_ns += 5 * 10**9
    assert_same(read(take), prompt)


def test_a_clock_that_starts_again_is_refused(read):
    take = clean()
    for message in take.messages:
        message.stamp_ns -= take.start_ns - 5 * 10**9 + 600_000_000 * (take.at_s(message) > 0.7)
    with pytest.raises(RigsyncError, match="goes back by"):
        read(take)


def test_two_commands_on_another_clock_are_named(read):
    take = clean()
    kept = take.of("leader")[0], take.of("leader")[-1]
    take.messages = [m for m in take.messages if m.stream != "leader"] + list(kept)
    for message in kept:
        message.stamp_ns -= take.start_ns - 10**10
    with pytest.raises(RigsyncError, match=r"'leader' is .* behind"):
        read(take)


def test_a_stray_stamp_and_a_cut_image_count_as_lost_frames(read):
    take = clean()
    take.of("top")[10].stamp_ns += 10**17
    take.of("top")[20].data.data = take.of("top")[20].data.data[:300]
    episode = read(take)
    assert (~episode.vectors["sync.valid"].values).sum(axis=0).tolist() == [2, 0, 0, 0, 0]
    assert len(list(episode.cameras["top"].pictures())) == episode.steps


def init_and_convert(take, folder):
    bag = take.write(folder / "bag")
    text = rigsync("init", bag).out
    (folder / "rig.yaml").write_text(text)
    run = rigsync(
        "convert", bag, "--rig", folder / "rig.yaml", "--task", "t", "--out", folder / "out"
    )
    assert run.code == 0, run.err
    return text, columns(folder / "out"), read_manifest(folder / "out")


def test_init_then_convert_on_an_untidy_bag(tmp_path):
    take = retell(clean(), "leader", COMMANDS["unnamed array"], "/forward_controller/commands")
    for message in take.of("wrist"):
        message.stamp_ns += 37 * 10**9
    add(take, "/chatter", 0.5, new("std_msgs/String", "hello"))
    text, data, manifest = init_and_convert(take, tmp_path)
    assert "rate_hz: 500  # guess" in text
    assert "stamps: translate  # guess" in text
    assert "#   /chatter" in text
    assert (manifest["layout"]["fps"], list(manifest["layout"]["cameras"])) == (
        30,
        ["top", "wrist"],
    )
    assert manifest["layout"]["vectors"]["action"]["names"][0] == "forward_controller_commands.pan"
    assert data["observation.wrench"].shape[1] == 6


def test_with_no_command_init_suggests_the_next_state(tmp_path):
    take = clean()
    take.messages = [message for message in take.messages if message.stream != "leader"]
    text, data, manifest = init_and_convert(take, tmp_path)
    assert "action: {streams: [joint_states]}  # guess" in text
    assert np.array_equal(data["action"][:-1], data["observation.state"][1:])
    assert manifest["episodes"][0]["provenance"]["action"]["joint_states"]["derived"]


@pytest.mark.parametrize(
    ("name", "seconds"),
    [("interbotix/waist_diagnostics.bag", 105), ("interbotix/duck_dunk.bag", 24)],
)
def test_init_then_convert_on_real_bags(shared, tmp_path, name, seconds):
    bag = shared / "data" / name
    (tmp_path / "rig.yaml").write_text(rigsync("init", bag).out)
    options = "--rig", tmp_path / "rig.yaml", "--task", "t", "--out", tmp_path / "out"
    assert rigsync("convert", bag, *options).code == 0
    data = columns(tmp_path / "out")
    assert len(data["action"]) / 30 == pytest.approx(seconds, abs=1)
    assert data["sync.valid"].all()


def test_a_tracker_that_loses_sight_or_changes_frame(read):
    def tool(data):
        return new("geometry_msgs/PoseStamped", data.header, pose([0, 0, 0, 0, 0, 0, 1]))

    take = retell(clean(), "arm", tool, "/tool")
    stream = "streams.arm={topic: /tool, kind: pose, rate_hz: 500}"
    for message in take.of("arm")[300:320]:
        message.data.pose = pose([0] * 7)
    episode = read(take, stream)
    assert not episode.vectors["sync.valid"].values[:, 2].all()
    assert set(episode.vectors["observation.state"].values[:, 6]) == {1}
    for message in take.of("arm")[400:]:
        message.data.header.frame_id = "camera"
    with pytest.raises(RigsyncError, match="are in the frames arm, camera"):
        read(take, stream)


def test_joint_deltas(read, expected):
    episode = read(clean(), "action={delta: true, absolute: [gripper]}")
    action, state = (expected.vectors[key].values for key in ("action", "observation.state"))
    state = state * ([1] * 6 + [0])
    np.testing.assert_allclose(episode.vectors["action"].values, action - state, atol=1e-6)
    assert episode.action["leader"]["delta"]


@pytest.mark.parametrize(
    ("settings", "first"),
    [
        ("rotation: roll_pitch_yaw", None),
        ("delta: true, rotation: rotation_vector", [0, 1 / 30, 0, 0, 0.5 / 30, 0]),
        ("delta: true, rotation: rotation_vector, frame: tool", None),
    ],
)
def test_pose_actions(read, settings, first):
    """The tool faces along y, slides that way at 1 m/s, and rolls about that axis at 0.5 rad/s."""
    take = clean()

    def tool(data):
        t = data.header.stamp.sec - take.start_ns // 10**9 + data.header.stamp.nanosec / 1e9
        s, c = np.sin(t / 4) / 2**0.5, np.cos(t / 4) / 2**0.5
        flip = (-1) ** data.header.stamp.nanosec
        return new(
            "geometry_msgs/PoseStamped",
            data.header,
            pose([0, t, 0, *flip * np.array([s, s, c, c])]),
        )

    keys = "topic: /tool, kind: pose, rate_hz: 500, frame: base_link"
    changes = f"streams.arm={{{keys}}}", f"action={{streams: [arm], {settings}}}"
    episode = read(retell(take, "arm", tool, "/tool"), *changes)
    action, y = episode.vectors["action"].values, episode.vectors["observation.state"].values[:, 1]
    if "delta" not in settings:
        assert action[0] == pytest.approx([0, y[1], 0, y[1] / 2, 0, np.pi / 2], abs=1e-4)
        assert episode.vectors["action"].names[3:] == ("arm.roll", "arm.pitch", "arm.yaw")
    else:
        assert action[0] == pytest.approx(first or [1 / 30, 0, 0, 0.5 / 30, 0, 0], abs=1e-3)
    assert episode.action["arm"]["frame"] == ("tool" if "tool" in settings else "base_link")


def test_idle_ends_are_trimmed_and_every_transform_is_listed(read):
    take, rng = clean(), np.random.default_rng(0)
    for message in take.of("arm") + take.of("leader"):
        noise = rng.normal(0, 1e-4, 7) * (message.stream == "arm")
        message.data.position = np.clip(take.at_s(message), 0.5, 0.7) * np.eye(7)[0] + noise
    episode = read(take, "trim_idle_s=0", "fps=15", "streams.wrist.size=[32,24]")
    first_s, last_s = (
        (episode.provenance[k] - take.start_ns) / 1e9 for k in ("first_step_ns", "last_step_ns")
    )
    assert 0.3 < first_s < 0.5 < 0.7 < last_s < 0.9
    assert (episode.fps, episode.cameras["wrist"].width) == (15, 32)
    assert [text.split()[0] for text in episode.provenance["transforms"]] == [
        "Taken",
        "wrist:",
        "Idle",
    ]


@pytest.mark.parametrize("storage", [StoragePlugin.MCAP, StoragePlugin.SQLITE3])
def test_two_runs_on_a_recorders_clock_that_was_reset_are_not_mixed(tmp_path, storage):
    with Writer(tmp_path / "bag", version=8, storage_plugin=storage) as writer:
        topic = writer.add_connection("/arm", "sensor_msgs/msg/JointState", typestore=TYPES)
        for seed in 0, 1:
            for message in simulate(2, seed, only="arm").messages:
                writer.write(
                    topic, message.log_ns, TYPES.serialize_cdr(message.data, topic.msgtype)
                )
    run = rigsync("convert", tmp_path / "bag", "--task", "t", "--out", tmp_path / "out")
    assert run.code == 1 and "The recorder's clock goes back by 2.00 s" in run.err
