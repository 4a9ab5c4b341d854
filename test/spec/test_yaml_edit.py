import re

import pytest

from rigsync.spec.yaml_edit import replace_text, with_values
from rigsync.spec.yaml_file import YamlFile

VALUES = {("a", "x"): -2.5, ("a", "c", "d"): "f"}
LAYOUTS = [
    ("a:\n  x: 1  # ms\n  c: {d: e}\n", "a:\n  x: -2.5 # ms\n  c: {d: f}\n"),
    ("# top\na: {t: /é}  # one\n", "# top\na: {t: /é, x: -2.5, c: {d: f}} # one\n"),
    ("a: {n: [007, 1.10, no, '1']}", "a: {n: [007, 1.10, no, '1'], x: -2.5, c: {d: f}}\n"),
    (
        "a:\r\n  # lens\r\n  x:\r\n  c:\r\n    d: e\r\n# next\r\nb: 1\r\n",
        "a:\r\n  # lens\r\n  x: -2.5\r\n  c:\r\n    d: f\r\n# next\r\nb: 1\r\n",
    ),
]


@pytest.mark.parametrize(("before", "after"), LAYOUTS)
def test_comments_and_spellings_stay(before, after):
    assert re.sub(r"(?<=\S) +#", " #", with_values(YamlFile(before, "file"), VALUES)) == after


@pytest.mark.parametrize(
    "text",
    [
        "a: {}",
        "a:\n  n: |\n    text\nb: 1",
        "a: {x: &l 1, c: {d: f}}\nb: {x: *l}",
        "a: &cam {x: 1, c: {id: k}}\nb: {<<: *cam}",
        "b: &cam {x: 1, c: {id: k}}\na: {<<: *cam}",
        "b: &cam {x: 1}\na: *cam",
        "a: &cam\n  x: 1\n  j: &j [p]\nb: *cam\nc:\n  <<: *cam\n  k: *j",
    ],
)
def test_what_shares_a_value_through_an_anchor_keeps_it(text):
    old = YamlFile(text, "file")
    a = old.data["a"] | {"x": "-2.5", "c": old.data["a"].get("c", {}) | {"d": "f"}}
    assert YamlFile(with_values(old, VALUES), "file").data == old.data | {"a": a}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_keeps_encoding_permissions_and_links(tmp_path, encoding):
    path, link = tmp_path / "rig.yaml", tmp_path / "link.yaml"
    path.write_bytes("a: 1\r\n".encode(encoding))
    path.chmod(0o640)
    link.symlink_to(path)
    replace_text(link, "a: é\r\n")
    assert path.read_bytes() == "a: é\r\n".encode(encoding)
    assert path.stat().st_mode & 0o777 == 0o640
    assert link.is_symlink()
    assert sorted(tmp_path.iterdir()) == [link, path]
