"""Foreign bags with no rig file: small ones of our own making, through the commands."""

import base64
import json
import sqlite3

import cv2
import numpy as np
import pytest
from mcap.writer import Writer
from rosbags.rosbag2 import StoragePlugin

from converting import columns, images, rigsync
from foreign import MadeBag, header, new

NONE = np.empty(0)
NAMES = ["pan", "lift", "elbow"]


def motion(at_s, arm=0):
    rates = np.array([[1.3, 2.1, 2.9], [3.3, 1.7, 0.9]])[arm]
    return 0.5 * np.sin(rates * at_s + np.arange(3) + arm)


def joints(ahead_s=0.0, arm=0, order=(0, 1, 2)):
    def tell(at_s):
        names, values = [NAMES[n] for n in order], motion(at_s + ahead_s, arm)[list(order)]
        return new("sensor_msgs/JointState", header(at_s), names, values, NONE, NONE)

    return tell


def camera(at_s):
    pixels = np.full((48, 64, 3), 60 + round(at_s * 30), np.uint8)
    return new("sensor_msgs/CompressedImage", header(at_s), "png", cv2.imencode(".png", pixels)[1])


def xyz(*values):
    return new("geometry_msgs/Vector3", *map(float, values))


def bench(seconds=3.0, has_camera=True):
    bag = MadeBag().every("/a", 100, joints(), seconds).every("/b", 50, joints(0.1), seconds)
    return bag.every("/cam", 30, camera, seconds) if has_camera else bag


def convert(source, out, *arguments):
    return rigsync("convert", source, "--task", "t", "--out", out, "--workers", 1, *arguments)


def converted(tmp_path, bag, *arguments):
    run = convert(bag.write(tmp_path / "bag"), tmp_path / "out", *arguments)
    assert run.code == 0, run.err
    rows = columns(tmp_path / "out")
    names = json.loads((tmp_path / "out/meta/info.json").read_text())["features"]["sync.valid"]
    lead = names["names"].index("cam")
    return rows, (rows["sync.stamp_ns"][:, lead] - MadeBag.START_NS) / 1e9


def test_two_arms_pair_by_motion_whatever_their_names_and_order(tmp_path):
    bag = MadeBag().every("/cam", 30, camera)
    bag.every("/w", 100, joints(arm=0)).every("/x", 100, joints(0.1, 1, (2, 0, 1)))
    bag.every("/y", 100, joints(arm=1)).every("/z", 100, joints(0.1, 0, (1, 2, 0)))
    rows, times_s = converted(tmp_path, bag)
    for key, ahead_s in ("observation.state", 0), ("action", 0.1):
        true = [np.concatenate([motion(t + ahead_s, arm) for arm in (0, 1)]) for t in times_s]
        assert np.abs(rows[key] - true).max() < 0.02


def test_leaders_in_the_other_order_give_right_deltas(tmp_path):
    bag = MadeBag().every("/cam", 30, camera)
    for arm in 0, 1:
        bag.every(f"/s{arm}", 100, joints(arm=arm)).every(f"/c{arm}", 100, joints(0.1, arm))
    state, command = "kind: joints", "kind: command, space: joint_position"
    streams = {"s0": state, "s1": state, "c1": command, "c0": command}
    (tmp_path / "rig.yaml").write_text(
        "schema: 1\nrig: {id: a, robot: b}\nfps: 30\nlead: cam\naction: {delta: true}\nstreams:\n"
        "  cam: {topic: /cam, kind: camera, rate_hz: 30}\n"
        + "".join(
            f"  {n}: {{topic: /{n}, {k}, rate_hz: 100, joints: {NAMES}}}\n"
            for n, k in streams.items()
        )
    )
    rows, times_s = converted(tmp_path, bag, "--rig", tmp_path / "rig.yaml")
    true = [np.concatenate([motion(t + 0.1, a) - motion(t, a) for a in (1, 0)]) for t in times_s]
    assert np.abs(rows["action"] - true).max() < 0.02


def test_what_the_data_cannot_decide_is_refused_with_both_readings(tmp_path):
    bag = MadeBag().every("/cam", 30, camera)
    for topic, value in ("/a", 0.1), ("/b", 0.2):
        still = NAMES, np.full(3, value), NONE, NONE
        bag.every(
            topic, 50, lambda t, still=still: new("sensor_msgs/JointState", header(t), *still)
        )
    run = convert(bag.write(tmp_path / "bag"), tmp_path / "out")
    assert run.code == 1
    assert "'kind: joints'" in run.err
    assert "'kind: command'" in run.err
    assert not (tmp_path / "out").exists()
    (tmp_path / "rig.yaml").write_text(rigsync("init", tmp_path / "bag").out)
    assert convert(tmp_path / "bag", tmp_path / "out", "--rig", tmp_path / "rig.yaml").code == 2


def test_a_folder_shares_one_draft_and_odd_bags_stop_nothing(tmp_path):
    bench(2.0).write(tmp_path / "bags/one")
    bench(2.5).write(tmp_path / "bags/two")
    bench(has_camera=False).write(tmp_path / "bags/blind")
    (tmp_path / "bags/junk.mcap").write_bytes(b"no bag")
    run = convert(tmp_path / "bags", tmp_path / "out", "--json")
    told = {each["bag"].split("/")[-1]: each for each in run.json["bags"]}
    assert (run.code, run.json["total_episodes"], run.err.count("Drafted")) == (1, 2, 1)
    assert "no topic /cam" in told["blind"]["reason"]
    assert told["junk.mcap"]["status"] == "failed"

    checked = rigsync("check", tmp_path / "bags", "--json", "--workers", 1).json["episodes"]
    assert sorted(each["verdict"] for each in checked) == ["pass", "pass", "reject", "reject"]
    measured = rigsync("calibrate", tmp_path / "bags", "--json", "--workers", 1).json
    assert len(measured["unread"]) == 2
    assert measured["command_lags"]["b"]["pan"]["lag_ms"] == pytest.approx(100, abs=12)
    assert rigsync("plot", tmp_path / "bags/one", "--out", tmp_path / "plot.png").code == 0


def test_the_kept_draft_can_be_edited(tmp_path):
    converted(tmp_path, bench())
    kept = tmp_path / "out/rig.yaml"
    kept.write_text(kept.read_text().replace("fps: 30", "fps: 15"))
    assert convert(tmp_path / "bag", tmp_path / "out").code == 0
    assert len(columns(tmp_path / "out")["action"]) == 45


def test_a_camera_that_dies_is_not_made_optional(tmp_path):
    bag = bench().every("/side", 30, camera, seconds=0.4)
    run = convert(bag.write(tmp_path / "bag"), tmp_path / "out")
    assert run.code == 1
    assert "early_end in 'side'" in run.err and "why its publisher stopped" in run.err
    remedy = "--set", "streams.side.required=false"
    assert convert(tmp_path / "bag", tmp_path / "out", *remedy).code == 0
    assert not columns(tmp_path / "out")["sync.valid"][20:].all(axis=1).any()


def test_a_bag_that_is_cut_off_before_its_first_message_says_so(tmp_path):
    (file,) = bench().write(tmp_path / "bag").glob("*.mcap")
    (tmp_path / "half.mcap").write_bytes(file.read_bytes()[:2000])
    run = convert(tmp_path / "half.mcap", tmp_path / "out")
    assert run.code == 1 and "Copy the whole bag again" in run.err


def test_an_optional_camera_is_striped_where_it_is_absent(tmp_path):
    bag = bench().every("/side", 30, lambda at_s: None if 1 < at_s < 2 else camera(at_s))
    rows, _ = converted(tmp_path, bag, "--set", "streams.side.required=false", "--allow", "review")
    is_grey = np.ptp(images(tmp_path / "out", "side").astype(int), axis=3).mean(axis=(1, 2)) < 5
    assert np.array_equal(is_grey, rows["sync.valid"][:, 1])
    assert 28 <= (~is_grey).sum() <= 30


def test_a_window_keeps_a_contact_of_one_sample(tmp_path):
    def force(at_s):
        wrench = new(
            "geometry_msgs/Wrench", xyz(at_s, 0, 9 * (round(at_s * 1000) == 1510)), xyz(0, 0, 0)
        )
        return new("geometry_msgs/WrenchStamped", header(at_s), wrench)

    rows, times_s = converted(
        tmp_path, bench().every("/ft", 1000, force), "--set=streams.ft.window=34"
    )
    windows = rows["observation.wrench"].reshape(len(times_s), 34, 6)
    last_s = np.floor(times_s * 1000 + 1e-6) / 1000
    assert np.abs(windows[..., 0] - last_s[:, None] - np.arange(-33, 1) / 1000).max() < 1e-5
    assert (windows[..., 2] == 9).sum() == 1


def test_text_and_touch_get_features_of_their_own(tmp_path):
    def touch(at_s):
        layout = new("std_msgs/MultiArrayLayout", [], 0)
        return new("std_msgs/Float32MultiArray", layout, np.float32(at_s + np.arange(16)))

    bag = bench().every("/tactile", 100, touch)
    for at_s, text in (0.51, "reach"), (2.01, "lift \N{DEGREE SIGN}"):
        bag.add("/subtask", at_s, new("std_msgs/String", text))
    rows, times_s = converted(tmp_path, bag, "--set=streams.tactile.feature=touch")
    assert times_s[0] < 0.1
    assert np.abs(rows["observation.touch"] - times_s[:, None] - np.arange(16)).max() < 0.002
    true = np.array(["", "reach", "lift \N{DEGREE SIGN}"])[np.searchsorted([0.51, 2.01], times_s)]
    assert rows["subtask"].tolist() == true.tolist()


def test_a_pose_through_a_chain_of_frames(tmp_path):
    def link(at_s, parent, child, shift, yaw):
        turn = new("geometry_msgs/Quaternion", 0.0, 0.0, np.sin(yaw / 2), np.cos(yaw / 2))
        transform = new("geometry_msgs/Transform", xyz(*shift), turn)
        stamped = new("geometry_msgs/TransformStamped", header(at_s, parent), child, transform)
        return new("tf2_msgs/TFMessage", [stamped])

    bag = bench().every("/tf", 100, lambda t: link(t, "base", "arm", (0, 0, 1), t))
    bag.add("/tf_static", 0, link(0, "arm", "tool", (0.5, 0, 0), 0))
    bag.add("/tf_static", 0, link(0, "base", "table", (0, 2, 0), 0))
    tool = "streams.tool={topic: /tf, kind: pose, frame: table, child_frame: tool, feature: tool}"
    rows, t = converted(tmp_path, bag, "--set", tool)
    true = [0.5 * np.cos(t), 0.5 * np.sin(t) - 2, t**0, 0 * t, 0 * t, np.sin(t / 2), np.cos(t / 2)]
    assert np.abs(rows["observation.tool"] - np.transpose(true)).max() < 1e-4


def test_a_users_own_definitions(tmp_path):
    bag = bench().every("/grip", 50, lambda t: new("lab/Finger", True, np.float32([t, -t])))
    path = bag.write(tmp_path / "bag", StoragePlugin.SQLITE3)
    with sqlite3.connect(next(path.glob("*.db3"))) as database:
        database.execute("DELETE FROM message_definitions")
    assert "left out: /grip" in rigsync("init", path).err
    (tmp_path / "lab/msg").mkdir(parents=True)
    (tmp_path / "lab/msg/Finger.msg").write_bytes(b"bool touching\r\nfloat32[] targets # m\r\n")
    assert convert(path, tmp_path / "out", "--definitions", tmp_path / "lab").code == 0
    rows = columns(tmp_path / "out")
    at_s = (rows["sync.stamp_ns"][:, 0] - MadeBag.START_NS) / 1e9
    assert np.abs(rows["observation.state"][:, 3:] - np.outer(at_s, [1, -1])).max() < 0.002


def test_json_messages(tmp_path):
    with (tmp_path / "bag.mcap").open("wb") as file:
        (writer := Writer(file)).start()
        for topic, kind in ("/cam", "foxglove.CompressedImage"), ("/arm", "JointState"):
            channel = writer.register_channel(
                topic, "json", writer.register_schema(kind, "jsonschema", b"{}")
            )
            for at_s in np.arange(60) / 30:
                stamp_ns = MadeBag.START_NS + round(at_s * 1e9)
                image = {"format": "png", "data": base64.b64encode(camera(at_s).data).decode()}
                arm = {"name": NAMES, "position": motion(at_s).tolist()}
                stamp = {
                    "timestamp": dict(zip(("sec", "nsec"), divmod(stamp_ns, 10**9), strict=True))
                }
                data = json.dumps(stamp | (image if topic == "/cam" else arm)).encode()
                writer.add_message(channel, stamp_ns + 10**6, data, 0)
        writer.finish()
    assert convert(tmp_path / "bag.mcap", tmp_path / "out").code == 0
    assert np.allclose(
        columns(tmp_path / "out")["observation.state"],
        [motion(n / 30) for n in range(59)],
        atol=1e-6,
    )
    assert np.abs(images(tmp_path / "out", "cam")[:, 9, 9, 1] - 60.0 - np.arange(59)).max() <= 3


@pytest.mark.parametrize(
    ("shift_s", "verdict"), [(0.4, "reject"), (-0.6, "review"), (-0.1, "pass")]
)
def test_stamps_a_fraction_of_a_second_off(tmp_path, shift_s, verdict):
    (tmp_path / "rig.yaml").write_text(rigsync("init", bench().write(tmp_path / "good")).out)
    bag = (
        bench(has_camera=False).every("/cam", 30, camera, delay_s=-shift_s).write(tmp_path / "bag")
    )
    (episode,) = rigsync("check", bag, "--rig", tmp_path / "rig.yaml", "--json").json["episodes"]
    assert episode["verdict"] == verdict
    assert [f["check"] for f in episode["findings"]] == ["stamp_offset"] * (verdict != "pass")


def test_repeated_stamps_are_refused_under_a_rig_file_that_trusts_them(tmp_path):
    def bunched(at_s):
        (message := camera(at_s)).header = header(round(at_s * 30) // 2 / 15)
        return message

    (tmp_path / "rig.yaml").write_text(rigsync("init", bench().write(tmp_path / "good")).out)
    bag = bench(has_camera=False).every("/cam", 30, bunched).write(tmp_path / "bag")
    run = convert(bag, tmp_path / "told", "--rig", tmp_path / "rig.yaml")
    assert run.code == 1
    assert "stamps: received" in run.err
    assert convert(bag, tmp_path / "out").code == 0
    assert (np.diff(images(tmp_path / "out", "cam").mean(axis=(1, 2, 3))[::3]) > 0).all()


def test_through_a_store_as_from_their_folder(tmp_path):
    bench(2.0).write(tmp_path / "bags/one")
    next(bench(2.5).write(tmp_path / "two").glob("*.mcap")).rename(tmp_path / "bags/two.mcap")
    store, before = tmp_path / "store", sorted(tmp_path.glob("bags/**/*"))
    assert "2 sent" in rigsync("ingest", tmp_path / "bags", store, "--task", "t").out
    assert "2 present" in rigsync("ingest", tmp_path / "bags", store, "--prune-after-days", 0).out
    assert sorted(tmp_path.glob("bags/**/*")) == before
    assert rigsync("check", store, "--workers", 1).out.count("PASS") == 2
    assert rigsync("convert", store, "--out", tmp_path / "stored", "--workers", 1).code == 0
    assert convert(tmp_path / "bags", tmp_path / "plain").code == 0
    for key in "observation.state", "action":
        stored, plain = (columns(tmp_path / each)[key].tolist() for each in ("stored", "plain"))
        assert sorted(stored) == sorted(plain)
