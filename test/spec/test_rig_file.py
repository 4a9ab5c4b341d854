import pytest

from rigsync.spec.errors import UsageError
from rigsync.spec.rig_file import RigFile

TEXT = """\
schema: 1
rig: {id: bench1, robot: planar_arm}
fps: 30
lead: top
streams:
  top: {topic: /top/image_raw/compressed, kind: camera, rate_hz: 30, latency_ms: 46.6}
  arm: {topic: /joint_states, kind: joints, rate_hz: 200, joints: [pan, lift, gripper]}
  ft: {topic: /ft/wrench, kind: wrench, rate_hz: 500}
  leader: {topic: /leader/joint_commands, kind: command, space: joint_position, joints: [pan]}
"""


def test_the_shortest_file():
    rig = RigFile(TEXT).rig
    assert rig.streams["top"].latency_ns == 46_600_000
    assert rig.dimension_names("arm") == ("arm.pan", "arm.lift", "arm.gripper")
    assert rig.streams["ft"].field_units == ("N", "N", "N", "N m", "N m", "N m")
    assert [name for name, stream in rig.streams.items() if stream.on_change] == ["leader"]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("latency_ms", "latancy_ms", r"line 6 .*'latancy_ms'. Did you mean 'latency_ms'"),
        ("fps: 30", "fps: 31", r"line 3 .*above the 30 Hz"),
        ("fps: 30", "fps: 29.97", r"line 3 .*integer"),
        ("fps: 30", "fps: 30\nfps: 15", r"line 4 .*given twice"),
        ("fps: 30\n", "", r"'fps' is missing"),
        ("lead: top", "lead: tpo", r"line 4 .*Did you mean 'top'"),
        ("schema: 1", "schema: 2", r"line 1 .*upgrade"),
        ("kind: wrench", "kind: force", r"line 8 .*'wrench'"),
        ("space: joint_position, ", "", r"line 9 .*needs a 'space'"),
        (", joints: [pan, lift, gripper]", "", r"line 7 .*no joints"),
        ("lift, gripper]", "pan]", r"line 7 .*twice"),
        ("46.6", "nan", r"line 6 .*finite"),
        ("46.6", "46,6", r"line 6 .*with a point"),
        ("46.6", "46.6, rule: linear", r"line 6 .*cannot be interpolated"),
        ("id: bench1", "id: ../x", r"line 2 .*letters"),
        ("  ft:", "  f/t:", r"line 8 .*letter"),
        ("  ft:", "\tft:", r"line 8: not valid YAML"),
        ("lead: top", "lead: " + "[" * 5000, r"nested deeper"),
        ("lead: top", "lead: &a [*a]", r"aliases"),
        (TEXT, "", r"no 'key: value'"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named_with_its_line(old, new, expected):
    with pytest.raises(UsageError, match=expected):
        RigFile(TEXT.replace(old, new))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_files_as_people_save_them(tmp_path, encoding, line_end):
    typed = TEXT.replace("30", '"30"').replace("camera", "Camera").replace("joint_p", "Joint P")
    (tmp_path / "rig.yaml").write_bytes(typed.replace("\n", line_end).encode(encoding))
    assert RigFile.load(tmp_path / "rig.yaml").rig == RigFile(TEXT).rig


def test_words_that_look_like_numbers_stay_words():
    text = TEXT.replace("bench1", "007, protocol_version: 1.10").replace("[pan]", "[no, 1]")
    rig = RigFile(text).rig
    assert (rig.rig.id, rig.rig.protocol_version) == ("007", "1.10")
    assert rig.streams["leader"].joints == ("no", "1")


def test_anchors_and_merges():
    text = TEXT.replace("  top: {", "  top: &camera {") + "  side: {<<: *camera, topic: /side}\n"
    side = RigFile(text).rig.streams["side"]
    assert (side.topic, side.latency_ms) == ("/side", 46.6)


def test_aliases_cannot_stand_as_a_key():
    lists = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(12)]
    with pytest.raises(UsageError, match="stands as a key"):
        RigFile("? [&a0 x, {" + ", ".join(lists) + "}]\n: 1\n")


def test_no_break_spaces_from_a_web_page_count_as_spaces():
    assert RigFile(TEXT.replace(" ", "\xa0")).rig == RigFile(TEXT).rig
