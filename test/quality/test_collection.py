"""Faults that show only beside other episodes, planted in a collection that is otherwise alike."""

import json

import cv2
import numpy as np
import pytest

from converting import rigsync
from tiny_datasets import STATE, TOP, info_of, write_dataset

pytestmark = pytest.mark.slow

WRIST, ROWS, COUNT, ODD = "observation.images.wrist", 120, 10, 6
NAMES = ["pan", "lift", "elbow", "gripper"]
TIMES_S = np.arange(ROWS) / 30


def scene(seed):
    noise = np.random.default_rng(seed).uniform(30, 220, (12, 16, 3))
    texture = np.random.default_rng(seed).normal(0, 12, (96, 128, 1))
    return (cv2.resize(noise, (128, 96), interpolation=cv2.INTER_CUBIC) + texture).clip(20, 235)


def demonstration(number):
    """A reach to a place of its own and back, with one grasp, before two fixed cameras."""
    random = np.random.default_rng(number)
    reach = np.sin(np.pi * TIMES_S / TIMES_S[-1])[:, None] ** 2 * random.uniform(0.8, 1.2, 3)
    grasp = np.exp(-(((TIMES_S - 2) / 0.6) ** 4))
    state = np.column_stack([reach + random.normal(0.3, 0.02, 3), grasp])
    return {TOP: scene(1), WRIST: scene(2), STATE: state}


def as_columns(parts):
    state = parts[STATE].astype(np.float32)
    columns = {STATE: state, "action": parts.get("action", np.vstack([state[3:], [state[-1]] * 3]))}
    for camera in TOP, WRIST:
        columns[camera] = [parts[camera].astype(np.uint8) for _ in state]
        for row, frame in enumerate(columns[camera]):
            frame[:8, row % 120 : row % 120 + 8] = 250  # Something moves, or it would be frozen.
    times_s = np.arange(len(state), dtype=np.float32) / 30
    return columns | {"timestamp": times_s, "task_index": np.zeros(len(state), np.int64)}


def collection(folder, plant=None, episodes=(ODD,)):
    demonstrations = list(map(demonstration, range(COUNT)))
    for number in episodes if plant else ():
        plant(demonstrations[number], number)
    features = {key: {"names": NAMES} for key in (STATE, "action")}
    return write_dataset(folder / "data", list(map(as_columns, demonstrations)), features=features)


def checked(root):
    return rigsync("check", root, "--no-latency", "--workers", 1, "--json").json["episodes"]


def found(episodes, check):
    return [n for n, each in enumerate(episodes) if check in {f["check"] for f in each["findings"]}]


def cameras_swapped(parts, number):
    parts[TOP], parts[WRIST] = parts[WRIST], parts[TOP]


def camera_moved(parts, number):
    parts[TOP] = np.roll(parts[TOP], 8, axis=1)


def unit_change(parts, number):
    parts[STATE][:, 1] = np.degrees(parts[STATE][:, 1])


def zero_change(parts, number):
    parts[STATE][:, 2] += 0.7


def duplicate(parts, number):
    parts[STATE] = demonstration(0)[STATE]


def test_an_even_collection_has_no_finding_and_no_reason(tmp_path):
    episodes = checked(collection(tmp_path))
    assert [each["findings"] for each in episodes] == [[]] * COUNT
    assert sorted(each["rank"]["place"] for each in episodes) == list(range(1, COUNT + 1))
    assert not any(each["rank"]["reasons"] for each in episodes)


@pytest.mark.parametrize(
    ("plant", "verdict"),
    [
        (cameras_swapped, "review"),
        (unit_change, "review"),
        (camera_moved, "pass"),
        (zero_change, "pass"),
        (duplicate, "pass"),
    ],
)
def test_a_change_of_the_rig_is_found_in_its_episode_alone(tmp_path, plant, verdict):
    episodes = checked(collection(tmp_path, plant))
    assert found(episodes, plant.__name__) == [ODD]
    assert episodes[ODD]["verdict"] == verdict


def test_drift_is_found_once(tmp_path):
    def slip(parts, number):
        parts[STATE][:, 0] += 0.04 * number

    episodes = checked(collection(tmp_path, slip, range(COUNT)))
    assert found(episodes, "drift") == [COUNT - 1]


@pytest.mark.parametrize(("still_in", "dead_in"), [(range(COUNT), COUNT), (range(1, COUNT), 0)])
def test_a_dimension_is_dead_only_if_no_episode_moves_it(tmp_path, still_in, dead_in):
    def hold(parts, number):
        parts[STATE][:, 0] = 0.3

    assert len(found(checked(collection(tmp_path, hold, still_in)), "dead_dimension")) == dead_in


def shaking(parts, number):
    parts[STATE][:, :3] += 0.04 * np.sin(2 * np.pi * 6 * TIMES_S)[:, None]


def pauses(parts, number):
    parts[STATE] = parts[STATE][np.r_[0:60:2, [60] * 60, 60:120:2]]


def lasts(parts, number):
    parts[STATE] = cv2.resize(parts[STATE], (4, 2 * ROWS), interpolation=cv2.INTER_CUBIC)


def grasps(parts, number):
    parts[STATE][:, 3] = np.sin(np.pi * TIMES_S) ** 2


def tracking(parts, number):
    parts["action"] = (parts[STATE] + [0.2, 0, 0, 0]).astype(np.float32)


def ends(parts, number):
    parts[STATE][:, 1] += 1.5 * (TIMES_S / TIMES_S[-1]) ** 2


def sharpness(parts, number):
    parts[TOP] = cv2.GaussianBlur(parts[TOP], (0, 0), 3)


def brightness(parts, number):
    parts[WRIST] = parts[WRIST] / 2


@pytest.mark.parametrize(
    "plant", [shaking, pauses, lasts, grasps, tracking, ends, sharpness, brightness]
)
def test_a_poor_demonstration_ranks_worst_with_the_reason(tmp_path, plant):
    episodes = checked(collection(tmp_path, plant))
    assert episodes[ODD]["rank"]["place"] == 1
    assert any(plant.__name__ in reason for reason in episodes[ODD]["rank"]["reasons"])
    assert not any(each["rank"]["reasons"] for n, each in enumerate(episodes) if n != ODD)


def test_rank_keeps_nothing_out_and_a_swap_does_until_a_person_accepts_it(tmp_path):
    def plant(parts, number):
        (cameras_swapped if number == ODD else shaking)(parts, number)

    root, out = collection(tmp_path, plant, (2, ODD)), tmp_path / "out"
    run = rigsync("convert", root, "--out", out, "--workers", 1)
    assert info_of(out)["total_episodes"] == COUNT - 1
    assert "left out: " in run.err and "cameras_swapped" in run.err and "[1/" not in run.err
    listed = rigsync("list", root, "--json").json["episodes"]
    assert [each["standing"] for each in listed].index("needs_review") == ODD
    ranked = rigsync("list", root, "--worst-first", "--json").json["episodes"]
    assert [each["rank"] for each in ranked] == list(range(1, COUNT + 1))
    (shaky,) = [each for each in ranked[:2] if "shaking" in each["rank_reasons"]]
    assert shaky["name"] == "episode_000002"
    assert rigsync("list", root, "--where", "rank<=2", "--json").json["episodes"][0] == shaky
    assert rigsync("review", root, ODD, "--accept").code == 0
    run = rigsync("convert", root, "--out", out, "--workers", 1, "--verbose")
    assert info_of(out)["total_episodes"] == COUNT and f"[{COUNT}/{COUNT}]" in run.err


def test_a_swap_that_was_converted_alone_is_removed_once_the_rest_arrive(tmp_path):
    root, out = collection(tmp_path, cameras_swapped), tmp_path / "out"
    assert found(checked(root), "cameras_swapped") == [ODD]  # It must not change what follows.
    rigsync("convert", root / f"episode_{ODD:06d}", "--out", out)
    assert info_of(out)["total_episodes"] == 1
    run = rigsync("convert", root, "--out", out, "--workers", 1, "--json")
    assert run.json["total_episodes"] == COUNT - 1 and run.json["bags"][ODD]["change"] == "removed"


def test_many_episodes_are_summed_up_by_cause(tmp_path):
    root = collection(tmp_path, cameras_swapped, (5, 6, 7, 8))
    options = "check", root, "--no-latency", "--workers", 1
    lines = rigsync(*options).out.splitlines()
    (cause,) = [line for line in lines if "cameras_swapped" in line]
    assert cause.endswith("(4 episodes, such as episode_000005)")
    assert len(lines) < 15 and lines[-1] == "6 pass, 4 review, 0 reject"
    verbose = rigsync(*options, "--verbose").out
    assert verbose.count("cameras_swapped") == 4 and "Skipped " in verbose
    assert json.dumps(checked(root)).count("cameras_swapped") == 4


def test_rejected_episodes_do_not_outvote_the_good_ones(tmp_path):
    root = collection(tmp_path, unit_change, range(6))
    assert rigsync("review", root, *range(6), "--reject", "in degrees").code == 0
    assert [each["verdict"] for each in checked(root)[6:]] == ["pass"] * 4


@pytest.mark.slow
def test_a_camera_on_a_head_may_look_elsewhere(tmp_path):
    root = collection(tmp_path, camera_moved)
    options = "--no-latency", "--workers", 1, "--json", "--set", "streams.top.mount=head"
    assert found(rigsync("check", root, *options).json["episodes"], "camera_moved") == []
