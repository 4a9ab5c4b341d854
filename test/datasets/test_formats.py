"""What holds in the formats beyond the default one, and the card that all of them carry."""

import shutil
from pathlib import Path

import pytest
import yaml

from made_episodes import contents, make_episode, put, states_during
from rigsync.datasets.dataset import Dataset
from rigsync.datasets.manifest import read_manifest
from rigsync.datasets.staging import FORMATS
from rigsync.spec.errors import UsageError

SAMPLES = Path(__file__).parents[1] / "samples"
A, B, C = make_episode(1, 3), make_episode(2, 2, "pour"), make_episode(3, 2, "wipe")

other_formats = pytest.mark.parametrize("format", ["lerobot-v2.1", "rlds"])


def build(root, format, **sources):
    for source, episode in sources.items():
        put(root, source, episode, format=format)
    return root


@other_formats
def test_redoing_and_removing_give_the_bytes_of_a_fresh_conversion(tmp_path, format):
    root = build(tmp_path / "changed", format, a=A, b=B, c=C)
    put(root, "b", A, format=format)
    assert contents(root) == contents(build(tmp_path / "redone", format, a=A, b=A, c=C))
    put(root, "a", format=format)
    assert contents(root) == contents(build(tmp_path / "removed", format, b=A, c=C))
    with Dataset(root, format) as dataset:
        dataset.remove(dataset.sources)
    assert contents(root) == {}


@other_formats
def test_a_kill_at_any_rename_is_finished_by_the_next_run(tmp_path, monkeypatch, format):
    root = build(tmp_path / "dataset", format, a=A, b=B)
    before = contents(root)
    states = states_during(lambda: put(root, "b", C, format=format), root, tmp_path, monkeypatch)
    assert len(states) > 10
    for number, state in enumerate(states):
        with Dataset(state, format):
            pass
        assert contents(state) == (contents(root) if number else before), number


@other_formats
def test_a_stored_dataset_is_read_and_extended_but_not_as_another_format(tmp_path, format):
    root = shutil.copytree(SAMPLES / f"dataset-v1-{format}", tmp_path / "dataset")
    put(root, "b", B, format=format)
    assert [e["task"] for e in read_manifest(root)["episodes"]] == ["stack", "pour"]
    with pytest.raises(UsageError, match=f"is a {format} dataset, not lerobot-v3"):
        put(root, "c", C)


@pytest.mark.parametrize("format", FORMATS)
def test_the_card_describes_the_dataset(tmp_path, format):
    provenance = {"record": {"camera_layout": {"top": "head"}}, "transforms": ["Cropped top."]}
    action = {"leader": {"space": "joint_position", "derived": True, "absolute_joints": ("pan",)}}
    for n, (task, outcome) in enumerate([("verser | le\nthé", "success"), ("stack", "failure")]):
        episode = make_episode(n, 2, task, outcome=outcome, provenance=provenance, action=action)
        put(tmp_path, str(n), episode, format=format)
    _, header, card = (tmp_path / "README.md").read_text(encoding="utf-8").split("---\n", 2)
    assert yaml.safe_load(header)["task_categories"] == ["robotics"]
    assert set(card.splitlines()) >= {
        "| Embodiment | planar_arm |",
        "| Control rate | 30 Hz |",
        "| Episodes | 2 |",
        r"| verser \| le thé | 1 |",
        "| failure | 1 |",
        "| top | head | 64x32 | RGB |",
        "| action | leader.pan (rad), leader.lift (rad) |",
        r'| leader | space: "joint_position", derived: true, absolute_joints: \["pan"\] |',
        "| Cropped top. | 2 |",
    }


def test_users_text_stays_text_in_the_card(tmp_path):
    from markdown_it import MarkdownIt  # Rich depends on it.

    task = r"<img src=x onerror=a()> ![p](http://a.b/c) *b* _c_ `d` &amp; \| ~~e~~ a_b"
    card = put(tmp_path, "a", make_episode(0, 2, task)) / "README.md"
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(card.read_text())
    (cell,) = (token for token in tokens if "onerror" in token.content)
    assert [(each.type, each.content) for each in cell.children] == [("text", task)]


def test_a_card_that_its_owner_edited_is_left_alone_until_deleted(tmp_path):
    card = put(tmp_path, "a", A) / "README.md"
    card.write_text("Licence: CC BY 4.0")
    put(put(tmp_path, "b", B), "a", C)
    assert card.read_text() == "Licence: CC BY 4.0"
    card.unlink()
    put(tmp_path, "c", C)
    assert "| Episodes | 3 |" in card.read_text()
