"""`rigsync view`, read back from its .rrd by Rerun's own reader."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest

from converting import columns, rigsync
from faults import FAULTS
from simulated import simulate

chunks = pytest.importorskip("rerun.chunk", reason="needs the extra 'view'")


def logged(path, *arguments):
    """By entity and component: nanoseconds on the time line, and the values then."""
    run = rigsync("view", *arguments, "--save", path)
    assert run.code == 0, run.err
    rows = defaultdict(list)
    for chunk in chunks.RrdReader(path).stream():
        batch = chunk.to_record_batch()
        for name in (n for n in batch.schema.names if ":" in n and "time" in batch.schema.names):
            times_ns, values = batch["time"].cast(pa.int64()).to_pylist(), batch[name].to_pylist()
            rows[str(chunk.entity_path), name.partition(":")[2]] += zip(
                times_ns, values, strict=True
            )
    return {key: list(zip(*sorted(each), strict=True)) for key, each in rows.items()}


def test_raw_and_aligned_streams_and_findings_share_a_time_line(tmp_path):
    FAULTS["spike"][0](take := simulate(3, size=(64, 48)))
    marks = [{"start_ns": take.start_ns + 10**9, "text": "lift"}]
    bag = take.record(tmp_path / "data", subtasks=marks)
    found = logged(tmp_path / "a.rrd", bag)
    rigsync("convert", bag, "--out", tmp_path / "out", "--allow", "review")
    rows, origin_ns = columns(tmp_path / "out"), min(m.log_ns for m in take.messages)

    times_ns, positions = found["/raw/arm", "scalars"]
    assert list(times_ns) == [m.stamp_ns - origin_ns for m in take.of("arm")]
    np.testing.assert_allclose(positions, [m.data.position for m in take.of("arm")])
    steps_ns, states = found["/aligned/arm", "scalars"]
    np.testing.assert_allclose(states, rows["observation.state"], atol=1e-6)
    sent = {m.stamp_ns: m.data.data.tolist() for m in take.of("wrist")}
    assert [jpeg for (jpeg,) in found["/raw/wrist", "blob"][1]] == list(sent.values())
    shown_ns, shown = found["/aligned/wrist", "blob"]
    assert shown_ns == steps_ns
    assert [jpeg for (jpeg,) in shown] == [sent[ns] for ns in rows["sync.stamp_ns"][:, 1]]
    (at_ns,), ((text,),) = found["/notes/findings", "text"]
    assert text.startswith("force_spike") and at_ns == pytest.approx(1.2e9, abs=2e7)
    assert found["/notes/subtasks", "text"][1] == (["lift"],)

    again = logged(tmp_path / "b.rrd", tmp_path / "out")
    np.testing.assert_allclose(again["/raw/state", "scalars"][1], rows["observation.state"])
    assert len(again["/raw/top", "blob"][0]) == len(steps_ns)
    assert "Give 0 to 0" in rigsync("view", tmp_path / "out", "--episode", 1).err
    assert "Name an .rrd" in rigsync("view", bag, "--save", tmp_path / "a.mcap").err
