"""Videos of people through every command. No face, sound or place may come out unasked."""

import base64
import json
import re
import shutil

import av
import cv2
import numpy as np
import pytest

from converting import columns, images, rigsync
from hub import running_hub
from made_videos import (
    BLURRED,
    SECRET,
    SHARP,
    SIDE,
    World,
    face_likeness,
    film,
    needs_detector,
    shown_time_s,
    two_cameras,
    with_gripper,
    write_video,
)
from other_datasets import write_lerobot_v2
from rigsync.bags.images import face_detector, faces
from rigsync.bags.opening import open_bag
from rigsync.collection.folder import FolderCollection
from rigsync.datasets.manifest import read_manifest
from rigsync.episodes.recording import Recording
from rigsync.review.playback import EpisodePlayer
from rigsync.spec.options import Options

PROGRAM = """
schema: 1
id: towels
version: 1
videos: {pattern: "{site}_{date}_{operator}_{camera}_{take}"}
sites:
  north: {pilot_approved: 2026-01-05, rights: [{document: n.pdf, signed: 2026-01-05}]}
  south:
    held_out: true
    pilot_approved: 2026-01-05
    rights: [{document: s.pdf, signed: 2026-01-05}]
operators:
  annabel: {consent: 2026-01-05}
  bartholomew: {consent: 2026-01-05}
"""
BRIEF = {"seconds": 2.4, "claps_s": (0.7, 2.0)}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return two_cameras(tmp_path_factory.mktemp("clips"))


def convert(source, out, *options):
    result = rigsync("convert", source, "--task", "fold", "--out", out, "--workers", 1, *options)
    assert result.code == 0, result.err
    return result


def likenesses(dataset, camera="side"):
    return np.array(list(map(face_likeness, images(dataset, camera))))


def all_bytes(folder):
    return b"".join(path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file())


def from_jpeg(data):
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)


def glimpse(path, seed=0, count=12):
    frames = [World(seed).frame(step / 30, has_face=True) for step in range(count)]
    return write_video(path, frames, np.arange(count) / 30)


@needs_detector
def test_cameras_alone_give_paired_frames_with_no_face_sound_place_or_action(clips, tmp_path):
    before = all_bytes(clips)
    output = convert(clips, out := tmp_path / "out").err
    found_ms = float(re.search(r"side: offset (\S+) \+/- \S+ ms, .* by the sound", output)[1])
    assert found_ms == pytest.approx(-1e3 * SIDE.start_s, abs=1)
    head_s, side_s = (np.array([*map(shown_time_s, images(out, n))]) for n in ("head", "side"))
    assert len(head_s) > 130 and np.abs(head_s - side_s).max() < 1 / 60 + 0.001
    assert likenesses(out).max() < BLURRED
    for path in out.rglob("*.mp4"):
        with av.open(path) as video:
            assert [stream.type for stream in video.streams] == ["video"]
    assert SECRET.encode() in before and SECRET.encode() not in all_bytes(out)
    assert all_bytes(clips) == before
    card = (out / "README.md").read_text()
    assert "There is no action" in card and "Faces blurred" in card and "| sound | ±" in card
    record = read_manifest(out)["episodes"][0]["provenance"]["record"]
    fields = [record[key] for key in ("site_id", "recorded_on", "session_id", "take")]
    assert fields == ["north", "2026-03-02", "s1", 1]


def test_claps_are_cut_off_and_the_card_says_that_faces_were_kept(clips, tmp_path):
    convert(clips, tmp_path, "--cut", "claps", "--keep-faces")
    shown_s = list(map(shown_time_s, images(tmp_path, "head")))
    assert (shown_s[0], shown_s[-1]) == pytest.approx((1.5, 3.8), abs=0.07)
    assert likenesses(tmp_path).min() > SHARP
    assert "Faces NOT blurred" in (tmp_path / "README.md").read_text()


def test_without_the_extra_it_checks_but_shows_no_frame(clips, tmp_path, monkeypatch):
    monkeypatch.setattr(face_detector, "_PACKAGE", "not_installed")
    assert rigsync("check", clips).code == 0
    result = rigsync("convert", clips, "--task", "fold", "--out", tmp_path / "out")
    assert result.code == 2 and "extra 'faces'" in result.err
    assert not list(tmp_path.rglob("*.mp4"))


@needs_detector
def test_a_moving_face_stays_blurred_while_the_detector_misses_it(tmp_path, monkeypatch):
    frames = [np.roll(World().frame(0, has_face=True), -2 * step, axis=1) for step in range(24)]
    path = write_video(tmp_path / "a.mp4", frames, np.arange(24) / 30)

    def with_misses(frame, looks_closely):
        is_missed = frame.time < 0.1 or 0.2 < frame.time < 0.65
        return [] if is_missed else face_detector.find_faces(frame)

    monkeypatch.setattr(faces, "find_faces", with_misses)
    for step, image in enumerate(Recording(open_bag(path)).images("camera", range(24))):
        pixels = image.frame.to_ndarray(format="rgb24")
        assert face_likeness(np.roll(pixels, 2 * step, axis=1)) < BLURRED


@needs_detector
def test_a_face_too_small_for_the_usual_pass_is_blurred_between_close_looks(tmp_path):
    frame = np.full((96, 1920, 3), 110, np.uint8)
    frame[:48, :64] = cv2.resize(World().frame(0, has_face=True), (64, 48), interpolation=3)
    path = write_video(tmp_path / "a.mp4", [frame] * 5, np.arange(5) / 30)
    assert not face_detector.find_faces(av.VideoFrame.from_ndarray(frame, "rgb24"))
    (image,) = Recording(open_bag(path)).images("camera", [4])
    assert face_likeness(frame[:48, :64]) > 2 * BLURRED
    assert face_likeness(image.frame.to_ndarray(format="rgb24")[:48, :64]) < BLURRED


@needs_detector
def test_a_rig_file_of_ones_own_and_the_review_page_keep_the_blur(tmp_path):
    path = glimpse(tmp_path / "a.mp4")
    rig = "schema: 1\nrig: {id: a, robot: b}\nfps: 30\n"
    rig += "streams: {side: {topic: /camera, kind: camera}}"
    (tmp_path / "rig.yaml").write_text(rig)
    convert(path, tmp_path / "out", "--rig", tmp_path / "rig.yaml")
    assert likenesses(tmp_path / "out").max() < BLURRED
    player = EpisodePlayer(Recording(open_bag(path)))
    assert face_likeness(from_jpeg(player.jpeg("camera", 5))) < BLURRED


@needs_detector
def test_blur_faces_reaches_video_that_would_be_copied_and_is_remembered(tmp_path):
    convert(glimpse(tmp_path / "a.mp4"), tmp_path / "sharp", "--keep-faces")
    convert(tmp_path / "sharp", tmp_path / "copy", "--allow", "review")
    assert "Faces NOT blurred" in (tmp_path / "copy/README.md").read_text()
    frames = images(tmp_path / "sharp", "camera")
    joints = np.sin(np.arange(len(frames))[:, None] / 5 + np.arange(7)).astype(np.float32)
    source = write_lerobot_v2(tmp_path / "theirs", [(frames, joints, joints + 0.1)])
    convert(source, out := tmp_path / "out", "--allow", "review")
    assert likenesses(out, "top").min() > SHARP
    convert(source, out, "--blur-faces")
    assert "--blur-faces" in convert(source, out).err
    assert likenesses(out, "top").max() < BLURRED


@needs_detector
@pytest.mark.slow
def test_reports_and_saved_views_show_no_face(tmp_path, monkeypatch):
    pytest.importorskip("rerun", reason="needs the extra 'view'")
    for take in range(6):
        glimpse(tmp_path / f"in/n_2026-03-02_s_side_{take}.mp4", take)
    report, view = tmp_path / "report.html", tmp_path / "view.rrd"

    def shown(*options):
        assert rigsync("check", tmp_path / "in", "--report", report, "--workers", 1, *options).out
        jpegs = re.findall(r'data:image/jpeg;base64,([^"]+)', report.read_text())
        return [face_likeness(from_jpeg(base64.b64decode(jpeg))) for jpeg in jpegs]

    assert min(shown("--keep-faces")) > 2 * BLURRED and max(shown()) < BLURRED
    from rigsync.review import rerun_log

    logged, encode = [], rerun_log.rr.EncodedImage
    monkeypatch.setattr(
        rerun_log.rr, "EncodedImage", lambda **image: logged.append(image) or encode(**image)
    )
    assert rigsync("view", tmp_path / "in", "--save", view).code == 0
    assert max(face_likeness(from_jpeg(image["contents"])) for image in logged) < BLURRED
    monkeypatch.setattr(face_detector, "_PACKAGE", "not_installed")
    refusal = rigsync("check", tmp_path / "in", "--report", report, "--workers", 1)
    assert refusal.code == 2 and "extra 'faces'" in refusal.err


@pytest.mark.slow
def test_a_log_is_timed_against_its_camera_and_gives_the_next_pose_as_the_action(tmp_path):
    world = with_gripper(tmp_path / "in")
    output = convert(tmp_path / "in", tmp_path / "out", "--keep-faces").err
    assert "(mm, converted to m)" in output and "by the latency method" in output
    table = columns(tmp_path / "out")
    state, times_s = table["observation.state"], np.arange(len(table["action"])) * 1001 / 30_000
    speed_m_s = np.abs(np.diff(state[:, :2], axis=0)).max() * 30
    assert np.abs(state[:, :2] - world.hand_m(times_s)).max() < 0.003 * speed_m_s
    np.testing.assert_array_equal(table["action"][:-1], state[1:])
    convert(tmp_path / "in", tmp_path / "out", "--set", "action.delta=true")
    deltas = columns(tmp_path / "out")["action"]
    np.testing.assert_allclose(deltas[:-1, :3], np.diff(state[:, :3], axis=0), atol=1e-6)

    (video,) = tmp_path.glob("in/*.mp4")
    film(video, World(4, seconds=12), is_handheld=True, sound_late_s=None)
    result = rigsync("check", tmp_path / "in")
    assert result.code == 1 and "Nothing ties 'gripper_pose'" in result.out


def test_a_pattern_that_would_be_ignored_is_refused(clips, tmp_path):
    (program := tmp_path / "other.yaml").write_text(PROGRAM)
    result = rigsync("convert", clips, "--program", program, "--out", tmp_path / "out")
    assert result.code == 2 and "as program.yaml" in result.err


def test_a_chapter_that_arrives_later_replaces_the_episode(tmp_path):
    glimpse(tmp_path / "in/side_ch1.mp4")
    convert(tmp_path / "in", tmp_path / "out", "--keep-faces")
    glimpse(tmp_path / "in/side_ch2.mp4", seed=1)
    convert(tmp_path / "in", tmp_path / "out", "--keep-faces")  # It may show someone new.
    assert [episode["steps"] for episode in read_manifest(tmp_path / "out")["episodes"]] == [24]


def test_a_watched_folder_follows_its_takes_and_keeps_their_verdicts(tmp_path):
    glimpse(tmp_path / "n_2026-03-02_s_side_1.mp4")
    collection = FolderCollection.watching(tmp_path, Options(task="fold")).refresh()
    (short,) = collection.ids()
    glimpse(tmp_path / "n_2026-03-02_s_side_1_ch2.mp4", seed=1)
    (whole,) = collection.refresh().ids()
    assert whole != short and len(collection.open(whole).whole.series["side"].stamps_ns) == 24
    assert rigsync("review", tmp_path, whole, "--reject", "dropped it").code == 0
    result = rigsync("convert", tmp_path, "--task", "fold", "--out", tmp_path / "out")
    assert result.code == 1 and "dropped it" in result.err


@needs_detector
@pytest.mark.slow
def test_two_sites_go_through_ingest_to_a_release_with_one_held_out(tmp_path):
    (program := tmp_path / "program.yaml").write_text(PROGRAM)
    store, out = tmp_path / "store", tmp_path / "release"
    for seed, (site, operator) in enumerate([("north", "annabel"), ("south", "bartholomew")]):
        name = f"{site}_2026-03-02_{operator}_{{}}_1"
        two_cameras(tmp_path / "in" / site, name, World(seed, **BRIEF))
        sent = rigsync("ingest", tmp_path / "in" / site, store, "--program", program, "--task", "t")
        assert sent.code == 0 and "1 sent" in sent.out, sent.out + sent.err
    held = rigsync("convert", tmp_path / "in/south", "--task", "t", "--out", tmp_path / "own")
    assert held.code == 1 and "Site south is held out" in held.err
    shutil.rmtree(tmp_path / "in")
    for command in ("make", store, "1.0.0"), ("convert", store, "1.0.0", "--out", out):
        result = rigsync("release", *command, "--workers", 1)
        assert result.code == 0, result.out + result.err
    for split, site in ("train", "north"), ("held_out", "south"):
        (episode,) = read_manifest(out / split)["episodes"]
        assert episode["provenance"]["record"]["site_id"] == site
        assert episode["timing"]["side"]["latency_ms"] == pytest.approx(-413.7, abs=1)
        assert likenesses(out / split).max() < BLURRED
    assert not re.search(b"annabel|bartholomew", all_bytes(out))
    assert rigsync("trace", out / "train", 0, 5, "--source", store).code == 0
    report = rigsync("report", store, "--table", "site", "--json")
    assert report.code == 0 and "south" in json.dumps(report.json)


@needs_detector
@pytest.mark.slow
def test_a_push_sends_no_face(tmp_path):
    pytest.importorskip("huggingface_hub", reason="needs the extra 'hub'")
    glimpse(tmp_path / "in/side.mp4")
    convert(tmp_path / "in", tmp_path / "out")
    with running_hub(tmp_path / "home") as hub:
        result = hub.rigsync("push", tmp_path / "out", "lab/towels", "--source", tmp_path / "in")
        assert result.code == 0, result.err
        for name, content in hub.repositories["lab/towels"].commits[-1].items():
            (path := tmp_path / "pushed" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    assert likenesses(tmp_path / "pushed").max() < BLURRED


@pytest.mark.slow
def test_the_output_speaks_of_episodes_and_clock_offsets(tmp_path):
    with_gripper(tmp_path / "in")
    checked = rigsync("check", tmp_path / "in").out
    assert re.search(r"north_\S+: clock offset of gripper_pose: \S+ \+/- \S+ ms", checked)
    run = convert(tmp_path / "in", tmp_path / "out", "--keep-faces")
    assert "Episodes: 1 added" in run.out and "gripper_pose: clock offset" in run.out
    assert not re.search(r"ms late|latency of|\b[Bb]ags?\b", checked + run.out + run.err)


def test_a_chapter_that_arrives_later_keeps_the_waiver_of_its_take(tmp_path):
    glimpse(tmp_path / "in/north_2026-03-02_carla_side_1_ch1.mp4")
    (tmp_path / "in/program.yaml").write_text(PROGRAM)
    convert(tmp_path / "in", tmp_path / "out", "--keep-faces", "--allow", "consent")
    glimpse(tmp_path / "in/north_2026-03-02_carla_side_1_ch2.mp4", seed=1)
    convert(tmp_path / "in", tmp_path / "out", "--keep-faces")
    assert [episode["steps"] for episode in read_manifest(tmp_path / "out")["episodes"]] == [24]
