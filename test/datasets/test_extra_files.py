"""Further files in a source's `meta/` follow their episodes to the numbers in the copy."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

from converting import rigsync
from tiny_datasets import TOP, episode, write_dataset, write_lines


def annotated(root, numbers):
    episodes = [episode(number) for number in numbers]
    write_dataset(root, [{key: own[key] for key in own if key != TOP} for own in episodes])
    rows = [{"episode_index": n, "note": f"of {number}"} for n, number in enumerate(numbers)]
    meta = root / "meta"
    write_lines(meta / "notes.jsonl", rows)
    (meta / "list.json").write_text(json.dumps(rows))
    (meta / "nested.json").write_text(json.dumps({"version": 2, "episodes": rows}))
    pq.write_table(pa.Table.from_pylist(rows), meta / "notes.parquet")
    lines = ["episode_index;note", *(f"{row['episode_index']};{row['note']}" for row in rows)]
    (meta / "notes.csv").write_text("\n".join(lines))
    (meta / "plans").mkdir()
    for row in rows:
        (meta / f"plans/episode_{row['episode_index']:06d}.json").write_text(json.dumps(row))
    (meta / "other.json").write_text('{"0":   "not of an episode"}')
    return root


def assert_follows(out, numbers):
    rows = [{"episode_index": n, "note": f"of {number}"} for n, number in enumerate(numbers)]
    meta = out / "meta"
    assert list(map(json.loads, (meta / "notes.jsonl").read_text().splitlines())) == rows
    assert json.loads((meta / "list.json").read_text()) == rows
    assert json.loads((meta / "nested.json").read_text()) == {"version": 2, "episodes": rows}
    assert pq.read_table(meta / "notes.parquet").to_pylist() == rows
    lines = [f"{row['episode_index']};{row['note']}" for row in rows]
    assert (meta / "notes.csv").read_text().splitlines() == ["episode_index;note", *lines]
    plans = {path.name: json.loads(path.read_text()) for path in (meta / "plans").iterdir()}
    assert plans == {f"episode_{row['episode_index']:06d}.json": row for row in rows}
    assert (meta / "other.json").read_text() == '{"0":   "not of an episode"}'


def test_episodes_are_left_out_added_and_removed(tmp_path):
    first, second = annotated(tmp_path / "a", [0, 1, 2]), annotated(tmp_path / "b", [3])
    out = tmp_path / "out"
    rigsync("review", first, 0, "--reject", "wrong cup")
    rigsync("convert", first, "--out", out, "--workers", 1)
    assert_follows(out, [1, 2])
    rigsync("convert", second, "--out", out, "--workers", 1)
    assert_follows(out, [1, 2, 3])
    rigsync("review", first, 1, "--reject", "wrong cup")
    rigsync("convert", first, "--out", out, "--workers", 1)
    assert_follows(out, [2, 3])
