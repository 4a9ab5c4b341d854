"""Bags as real robots' drivers write them, with no rig file."""

import cv2
import numpy as np
import pytest
from rosbags.typesys import get_types_from_msg

from converting import columns, rigsync
from foreign import MadeBag, header, new
from simulated import TYPES
from tiny_datasets import STATE, info_of, motion, tasks_of

NONE, NAMES = np.empty(0), ["pan", "lift", "elbow"]
for name, text in {
    "robot/msg/Motor": "uint8 mode\nfloat32 q\nfloat32 dq",
    "robot/msg/Low": "float32 power_v\nrobot/Motor[5] motors",
    "robot/msg/ArmStatus": "float64[] joint_pos\nfloat64[] joint_vel",
    "robot/msg/Odd": "int32 first\nint32 second",
}.items():
    TYPES.register(get_types_from_msg(text, name))


def arm(at_s):
    return motion([at_s])[0]


def opening(at_s):
    return float(np.clip(0.5 + np.sin(3.7 * at_s), 0, 1))


def joints(names, values):
    return lambda t: new(
        "sensor_msgs/JointState", header(t), names, np.array(values(t)), NONE, NONE
    )


def array(values):
    layout = new("std_msgs/MultiArrayLayout", [], 0)
    return lambda t: new("std_msgs/Float64MultiArray", layout, np.array(values(t)))


def camera(at_s):
    pixels = np.full((16, 16, 3), 60 + round(at_s * 30), np.uint8)
    return new("sensor_msgs/CompressedImage", header(at_s), "png", cv2.imencode(".png", pixels)[1])


def bench():
    return MadeBag().every("/cam", 30, camera)


def convert(tmp_path, bag, *options, code=0):
    source = bag if not isinstance(bag, MadeBag) else bag.write(tmp_path / "bag")
    out = "--out", tmp_path / "out", "--task", "reach", "--workers", 1
    run = rigsync("convert", source, *out, *options)
    assert run.code == code, run.out + run.err
    if not code:
        run.rows = columns(tmp_path / "out")
        run.times_s = (run.rows["sync.stamp_ns"][:, 0] - MadeBag.START_NS) / 1e9
    return run


def test_lists_of_motor_messages_without_their_empty_slots(tmp_path):
    def low(ahead_s):
        def tell(at_s):
            motors = [new("robot/Motor", 1, q, 0.0) for q in [*arm(at_s + ahead_s), 0.0, 0.0]]
            return new("robot/Low", 24.0, motors)

        return tell

    run = convert(tmp_path, bench().every("/lowstate", 200, low(0)).every("/lowcmd", 100, low(0.1)))
    np.testing.assert_allclose(run.rows[STATE], motion(run.times_s), atol=0.01)
    np.testing.assert_allclose(run.rows["action"], motion(run.times_s + 0.1), atol=0.04)


def test_the_position_among_a_custom_messages_arrays(tmp_path):
    bag = bench().every("/status", 100, lambda t: new("robot/ArmStatus", arm(t), arm(t + 1)))
    run = convert(tmp_path, bag)
    np.testing.assert_allclose(run.rows[STATE], motion(run.times_s), atol=0.01)


def test_joints_that_cannot_be_found_never_give_images_alone(tmp_path):
    bag = bench().every("/motor_feedback", 50, lambda t: new("robot/Odd", round(t * 99), 2))
    run = convert(tmp_path, bag, code=1)
    assert "/motor_feedback may hold joints" in run.err and not (tmp_path / "out").exists()


def test_a_bag_with_joints_is_not_read_by_the_draft_of_bags_without(tmp_path):
    (tmp_path / "bags").mkdir()
    for number in range(2):
        MadeBag().every("/cam", 30, camera, 3 + number).write(tmp_path / f"bags/{number}")
    bench().every("/joint_states", 100, joints(NAMES, arm)).write(tmp_path / "bags/arm")
    assert "does not fit" in convert(tmp_path, tmp_path / "bags", code=1).err


@pytest.mark.parametrize("command", ["percent", "in_the_arms_message", "inverted"])
def test_two_fingers_get_one_command_in_any_units(tmp_path, command):
    def fingers(at_s):
        return [0.04 * opening(at_s), -0.04 * opening(at_s)]

    def order(at_s):
        return 255 * (1 - opening(at_s + 0.1)) if command == "inverted" else opening(at_s + 0.1)

    bag = bench().every("/arm/joint_states", 100, joints(NAMES, arm))
    bag.every("/hand/joint_states", 50, joints(["finger_a", "finger_b"], fingers))
    if command == "in_the_arms_message":
        bag.every("/leader", 100, joints([*NAMES, "j4"], lambda t: [*arm(t + 0.1), order(t)]))
    else:
        bag.every("/leader", 100, joints(NAMES, lambda t: arm(t + 0.1)))
        bag.every("/gripper/target", 100, lambda t: new("std_msgs/Float32", order(t)))
    run = convert(tmp_path, bag)
    assert (run.rows[STATE].shape[1], run.rows["action"].shape[1]) == (5, 4)
    sent = list(map(order, run.times_s))
    np.testing.assert_allclose(run.rows["action"][:, 3], sent, atol=0.05 * max(sent))


@pytest.mark.parametrize("is_one_message", [False, True])
@pytest.mark.parametrize("prefixes", [("", "arm/"), ("left_", "right_")])
def test_joints_under_a_prefix_count_once_but_two_arms_twice(tmp_path, prefixes, is_one_message):
    is_twin = not prefixes[0]
    names = [[prefix + name for name in NAMES] for prefix in prefixes]
    second = arm if is_twin else lambda t: arm(1.7 * t + 1)
    if is_one_message:
        both = joints(names[0] + names[1], lambda t: [*arm(t), *second(t)])
        bag = bench().every("/joint_states", 100, both)
    else:
        bag = bench().every("/joint_states", 100, joints(names[0], arm))
        bag.every("/joint_states", 100, joints(names[1], second), delay_s=0.002)
    convert(tmp_path, bag)
    found = [name.split(".")[1] for name in info_of(tmp_path / "out")["features"][STATE]["names"]]
    assert found == (NAMES if is_twin else names[0] + names[1])


def test_headerless_commands_under_a_simulator_that_runs_unevenly(tmp_path):
    bag = bench().every("/joint_states", 100, joints(NAMES, arm))
    bag.every("/commands", 200, array(lambda t: arm(t + 0.1)))
    for message in bag.messages:
        simulated_s = (message.log_ns - MadeBag.START_NS) / 1e9
        wall_s = 5000 + 2 * simulated_s + 0.09 * np.sin(20 * simulated_s)
        message.log_ns = MadeBag.START_NS + round(wall_s * 1e9)
    run = convert(tmp_path, bag)
    # A command is held for up to 5 ms, in which a joint moves by 0.015.
    np.testing.assert_allclose(run.rows["action"], motion(run.times_s + 0.1), atol=0.02)


@pytest.mark.parametrize(
    ("topic", "counts", "expected"),
    [
        ("/d405/depth", 3000, "mm_per_unit: 0.1"),
        ("/wrist/depth", 3000, "undecided"),
        ("/d405/depth", 300, None),
        ("/room/depth", 3000, None),
    ],
)
def test_a_depth_scale_that_the_values_contradict(tmp_path, topic, counts, expected):
    data = np.full((16, 16), counts, "<u2").view(np.uint8).ravel()
    bag = bench().every("/joint_states", 100, joints(NAMES, arm))
    bag.every(
        topic, 30, lambda t: new("sensor_msgs/Image", header(t), 16, 16, "16UC1", 0, 32, data)
    )
    draft = rigsync("init", bag.write(tmp_path / "bag")).out
    found = [key for key in ("undecided", "mm_per_unit: 0.1") if f"    {key}" in draft]
    assert found == ([expected] if expected else [])


@pytest.mark.parametrize(
    ("said", "tasks", "starts_s"),
    [
        (
            {n / 4: "open it" if n < 6 else "Shut it" for n in range(12)},
            ["open it", "Shut it"],
            [0, 1.5],
        ),
        ({0.1: "open it", 2.3: "open it"}, ["open it"], [0.1, 2.3]),
        ({0.1: "open", 1.0: "done", 1.5: "shut", 2.5: ""}, ["open", "shut"], [0.1, 1.5]),
    ],
)
def test_a_topic_of_instructions_cuts_and_names_episodes(tmp_path, said, tasks, starts_s):
    bag = bench().every("/joint_states", 100, joints(NAMES, arm))
    for at_s, text in said.items():
        bag.add("/task", at_s, new("std_msgs/String", text))
    run = convert(tmp_path, bag, "--cut", "/task")
    assert tasks_of(tmp_path / "out") == tasks
    assert run.times_s[run.rows["frame_index"] == 0] == pytest.approx(starts_s, abs=0.04)


def test_a_robot_that_stands_nearly_still_is_kept(tmp_path):
    def sagging(at_s):  # Its encoders flicker by one count, and it hangs below its command.
        return np.array([1.0, -0.5, 0.3]) + 0.0015 * (round(at_s * 100) % 97 == 0)

    bag = bench().every("/joint_states", 100, joints(NAMES, sagging))
    bag.every("/commands", 50, joints(NAMES, lambda t: [1.02, -0.48, 0.3] + 0.004 * arm(t)))
    assert "note: jump" in convert(tmp_path, bag).err


def test_links_to_bags_are_followed_once(tmp_path):
    bag = bench().every("/joint_states", 100, joints(NAMES, arm)).write(tmp_path / "elsewhere")
    (folder := tmp_path / "bags").mkdir()
    for name, target in {"a": bag, "b": bag, "loop": folder, "up": tmp_path}.items():
        (folder / name).symlink_to(target)
    assert "[1/1]" in convert(tmp_path, folder).err
