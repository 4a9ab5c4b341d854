import pytest

from rigsync.spec.yaml_edit import replace_text, with_values
from rigsync.spec.yaml_file import YamlFile

CASES = [
    ("a:\n  x: 1  # ms\n  c: {d: e}\n", "a:\n  x: -2.5  # ms\n  c: {d: f}\n"),
    ("a: {t: /é}  # one\n", "a: {t: /é, x: -2.5, c: {d: f}}  # one\n"),
    ("a: {}", "a: {x: -2.5, c: {d: f}}"),
    ("a:\n  x:\n  c:  # none\n", "a:\n  x: -2.5\n  c: {d: f}  # none\n"),
    (
        "a:\r\n    j:\r\n    - p  # last\r\n# next\r\nb: 1\r\n",
        "a:\r\n    j:\r\n    - p  # last\r\n    x: -2.5\r\n    c: {d: f}\r\n# next\r\nb: 1\r\n",
    ),
    ("a:\n  n: |\n    text\nb: 1", "a:\n  n: |\n    text\n  x: -2.5\n  c: {d: f}\nb: 1"),
    ("a: {x: &l 1, c: {d: f}}\nb: {x: *l}", "a: {x: &l -2.5, c: {d: f}}\nb: {x: 1}"),
    (
        "a: &cam {x: 1}\nb: {<<: *cam}",
        "a: &cam {x: -2.5, c: {d: f}}\nb: {<<: *cam, x: 1, c: null}",
    ),
    (
        "b: &cam {x: 1, c: {id: k}}\na: {<<: *cam}",
        "b: &cam {x: 1, c: {id: k}}\na: {<<: *cam, x: -2.5, c: {id: k, d: f}}",
    ),
    ("b: &cam {x: 1}\na: *cam", "b: &cam {x: 1}\na: {<<: *cam, x: -2.5, c: {d: f}}"),
]


@pytest.mark.parametrize(("before", "after"), CASES)
def test_changes_only_what_it_must(before, after):
    values = {("a", "x"): -2.5, ("a", "c", "d"): "f"}
    assert with_values(YamlFile(before, "file"), values) == after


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
