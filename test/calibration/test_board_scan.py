import json
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml

import cameras
from rigsync.calibration import board
from rigsync.cli.app import main
from rigsync.devices.camera_moved import reference_path
from rigsync.spec.camera import CameraCalibration, load_calibration
from rigsync.spec.errors import UsageError
from rigsync.spec.rig_file import RigFile
from simulated import simulate

SAMPLE = Path(__file__).parents[1] / "samples/camera-v1/top.yaml"


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as end:
        main([*map(str, arguments)])
    return end.value.code, capsys.readouterr().out


def record(folder, images, keys=""):
    take = simulate(1.0, size=(64, 48), streams=["top"])
    take.messages = take.messages[: len(images)]
    for message, image in zip(take.messages, images, strict=True):
        message.data.data = cv2.imencode(".jpg", image)[1].ravel()
    topic = take.messages[0].topic
    text = cameras.rig_text(top=f"kind: camera{keys}").replace("/top/image", topic)
    (folder / "rig.yaml").write_text("# my rig\n" + text)
    return take.write(folder / "bag"), folder / "rig.yaml"


@pytest.fixture(scope="module")
def home():
    return cameras.render(*cameras.HOME)


def test_a_scan_finds_the_lens_and_pose_and_exports_carry_them(tmp_path, capsys, home):
    waving = [cameras.render(*pose, seed=n) for n, pose in enumerate(cameras.poses(16, 0))]
    bag, rig = record(tmp_path, waving + [home] * 11)
    code, out = run(capsys, "board", "scan", bag, "--rig", rig, "--json")
    assert code == 0, out
    rig_file = RigFile.load(rig)
    found = load_calibration(rig_file, "top")
    assert rig_file.text.startswith("# my rig\n")
    assert found.camera_matrix.data == pytest.approx(cameras.MATRIX.ravel(), abs=2)
    assert found.distortion_coefficients.data[0] == pytest.approx(-0.2, abs=0.02)
    mm, degrees = cameras.pose_errors(
        found.scan.position_m, found.scan.orientation_xyzw, *cameras.HOME
    )
    assert mm < 2 and degrees < 0.3
    reference = cv2.imread(str(reference_path(rig_file, "top")), cv2.IMREAD_GRAYSCALE)
    assert np.abs(reference - home.astype(int)).mean() < 3
    stored = yaml.safe_load(Path(json.loads(out)["streams"]["top"]["file"]).read_text())
    assert list(stored) == list(yaml.safe_load(SAMPLE.read_text()))

    out = tmp_path / "dataset"
    arguments = "--format", "lerobot-v3", "--task", "wave", "--workers", 1, "--out", out
    assert run(capsys, "convert", bag, "--rig", rig, *arguments)[0] == 0
    episode = json.loads((out / "provenance/episodes/000/000000.json").read_text())
    carried = episode["record"]["streams"]["top"]["camera_info"]
    assert carried | {"camera_name": "top"} == found.model_dump(mode="json")


def test_a_still_board_renews_the_pose_and_keeps_the_lens_and_the_old_file(tmp_path, capsys):
    pose = np.array([0.4, -0.3, 2.5]), np.array([0.12, 0.0, 0.6])
    old = Path(shutil.copy(SAMPLE, tmp_path))
    bag, rig = record(tmp_path, [cameras.render(*pose)] * 3, ", camera_info: top.yaml")
    code, out = run(capsys, "board", "scan", bag, "--rig", rig, "--square-mm", 70)
    assert code == 0 and "lens kept" in out
    found = load_calibration(RigFile.load(rig), "top")
    assert found.camera_matrix == CameraCalibration.load(old).camera_matrix
    half_m = np.array(found.scan.position_m) / 2  # Squares twice the size are twice as far away.
    mm, degrees = cameras.pose_errors(half_m, found.scan.orientation_xyzw, *pose)
    assert mm < 3 and degrees < 0.3
    assert old.read_text() == SAMPLE.read_text()


@pytest.mark.parametrize(
    ("shown", "words"),
    [
        ("blank blank", "no image shows"),
        ("home blank", "last images do not show"),
        ("home moved", "still moves"),
        ("home home", "enough poses"),
        ("bent bent", "misses the corners"),
    ],
)
def test_a_poor_scan_changes_nothing(tmp_path, capsys, home, shown, words):
    images = {"blank": home * 0, "home": home, "moved": np.roll(home, 5, axis=1)}
    images["bent"] = cv2.resize(home[:, 40:-40], cameras.SIZE)
    keys = f", camera_info: {SAMPLE}" * ("bent" in shown)
    bag, rig = record(tmp_path, [images[name] for name in shown.split()], keys)
    before = rig.read_text()
    code, out = run(capsys, "board", "scan", bag, "--rig", rig)
    assert code == 1 and words in out
    assert rig.read_text() == before and not (tmp_path / "calibration").exists()


def test_a_board_that_is_never_tilted_gives_no_lens():
    squares = np.array([[x, y, 0] for x in range(1, 7) for y in range(1, 5)], np.float32)
    lens, random = (cameras.MATRIX, cameras.DISTORTION), np.random.default_rng(0)

    def view(pose):
        pixels = cv2.projectPoints(squares * 0.035, *pose, *lens)[0].reshape(-1, 2)
        return board.View(squares, (pixels + random.normal(0, 0.1, pixels.shape)).astype("f4"))

    assert board.fit_lens([view(pose) for pose in cameras.poses(12, 0)], cameras.SIZE)
    assert not board.fit_lens([view(pose) for pose in cameras.poses(12, 0, 0.02)], cameras.SIZE)


@pytest.mark.slow
def test_the_printed_board_is_to_scale(tmp_path, capsys):
    import matplotlib

    with matplotlib.rc_context({"pdf.compression": 0}):
        assert run(capsys, "board", "print", tmp_path / "board.pdf")[0] == 0
    pdf = (tmp_path / "board.pdf").read_bytes()
    (points,) = re.findall(
        rb"([\d.]+)\s+0\s+0\s+-?([\d.]+)\s+[-\d.e]+\s+[-\d.e]+\s+cm\s+/I1\s+Do", pdf
    )
    assert np.array(points, float) / 72 * 25.4 == pytest.approx([245, 175], abs=0.05)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [("version: 1", "version: 2", "upgrade"), ("image_width", "width", "'image_width' is missing")],
)
def test_a_wrong_calibration_file_is_named_with_the_rig_files_line(tmp_path, old, new, words):
    (tmp_path / "top.yaml").write_text(SAMPLE.read_text().replace(old, new))
    with pytest.raises(UsageError, match=f"line 5 .*top.yaml.*{words}"):
        text = cameras.rig_text(top="kind: camera, camera_info: top.yaml")
        load_calibration(RigFile(text, str(tmp_path / "rig.yaml")), "top")


def test_a_calibration_file_need_not_name_its_camera(tmp_path):
    (tmp_path / "top.yaml").write_text(SAMPLE.read_text().replace("name: top", "name:"))
    assert CameraCalibration.load(tmp_path / "top.yaml").camera_name == "unknown"
