"""Which files make a take. Grouping opens no video, so these are empty."""

import pytest

from rigsync.bags.opening import find_episodes, open_bag
from rigsync.bags.videos.takes import survey
from rigsync.spec.errors import DataError, UsageError

PROGRAM = "schema: 1\nid: p\nversion: 1\nsites: {north: }\nvideos: {pattern: '%s'}\n"


def takes_of(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("note,who\n" if "labels" in name else "time,width\n0,1\n")
    return [open_bag(path).take for path in find_episodes([folder])]


def names_in(take):
    return {plain: path.name for plain, path in take.plain_names.items()}


def test_names_give_takes_and_their_fields_and_other_files_are_named(tmp_path):
    stem = "north_20260302_s1"
    second, tenth = takes_of(
        tmp_path,
        *(f"{stem}_{end}" for end in ("side_10.MOV", "head_10.mp4", "head_2.mkv", "10.csv")),
        *("holiday.mp4", "old/trip.mp4", f"{stem}_head_3.avi", f"{stem}_imu_4.csv"),
        *("north_20261302_s1_head_5.mp4", f"._{stem}_head_6.mp4"),
    )
    assert second.fields == {"site": "north", "date": "2026-03-02", "session": "s1", "take": "2"}
    assert list(names_in(tenth)) == ["head.mp4", "side.mov", "log.csv"]
    assert {path.name for path in survey(tmp_path).strays} == {
        *("holiday.mp4", "trip.mp4", f"{stem}_head_3.avi", f"{stem}_imu_4.csv"),
        "north_20261302_s1_head_5.mp4",
    }


def test_each_card_may_have_its_own_folder_and_any_file_names_its_take(tmp_path):
    names = "a/n_2026-03-02_s_head_1.mp4", "a/n_2026-03-02_s_top_1.mp4"
    (take,) = takes_of(tmp_path, *names, "b/n_2026-03-02_s_side_1.mp4")
    assert list(take.cameras) == ["head", "side", "top"]
    assert len(find_episodes([tmp_path / name for name in names])) == 1


def test_a_folder_is_a_take_with_its_chapters_in_order(tmp_path):
    names = ["GX020042.MP4", "GX010042.MP4", "Side Cam_ch2.mp4", "Side Cam.mp4", "labels.csv"]
    first, second = takes_of(
        tmp_path, *(f"north_2026-03-02_s1_7/{name}" for name in names), "x/head.mp4", "x/imu.csv"
    )
    assert first.fields["take"] == "7"
    assert names_in(first) == {
        "gopro_ch1.mp4": "GX010042.MP4",
        "gopro_ch2.mp4": "GX020042.MP4",
        "side_cam_ch1.mp4": "Side Cam.mp4",
        "side_cam_ch2.mp4": "Side Cam_ch2.mp4",
    }
    assert list(names_in(second)) == ["head.mp4", "imu.csv"]


@pytest.mark.parametrize(
    ("names", "message"),
    [(["a.mp4", "a_ch3.mp4"], "Chapter 2 of 'a' is missing"), (["a.mp4", "a.mov"], "same part")],
)
def test_chapters_are_never_guessed(tmp_path, names, message):
    with pytest.raises(DataError, match=message):
        names_in(*takes_of(tmp_path, *names))


def test_a_program_file_gives_another_pattern_and_the_operator_stays_out_of_names(tmp_path):
    (tmp_path / "program.yaml").write_text(PROGRAM % "{site}/{operator}-t{take}-{camera}.mp4")
    takes = takes_of(tmp_path / "in", "north/ann-t1-head.mp4", "north/bob-t1-head.mp4")
    assert [take.fields["operator"] for take in takes] == ["ann", "bob"]
    assert [take.path.name for take in takes] == ["north_1.take", "north_1~2.take"]


def test_a_wrong_pattern_is_refused_with_its_line(tmp_path):
    (tmp_path / "program.yaml").write_text(PROGRAM % "{sight}_{camera}_{take}")
    with pytest.raises(UsageError, match=r"line 5.*sight.*site"):
        takes_of(tmp_path, "a.mp4")


def test_the_videos_of_a_dataset_are_no_takes(tmp_path):
    (take,) = takes_of(tmp_path, "a.mp4", "out/videos/top/file-000.mp4", "out/data/x.parquet")
    assert list(take.cameras) == ["a"]
