import pytest

from rigsync.bags.sidecar import append_entry, read_entries
from rigsync.spec.errors import DataError


def test_a_line_torn_by_a_crash_hides_nothing_else(tmp_path):
    path = tmp_path / "sidecar.jsonl"
    append_entry(path, "record", changes={"notes": "first"})
    with path.open("a") as file:
        file.write('{"version": 1, "ki')
    assert len(read_entries(path)) == 1
    append_entry(path, "record", changes={"notes": "second"})
    assert [entry["changes"]["notes"] for entry in read_entries(path)] == ["first", "second"]


@pytest.mark.parametrize("line", ["oops", '{"version": 2, "kind": "record"}'])
def test_damage_is_not_passed_over(tmp_path, line):
    (tmp_path / "sidecar.jsonl").write_text(line + "\n")
    with pytest.raises(DataError, match="line 1"):
        read_entries(tmp_path / "sidecar.jsonl")
