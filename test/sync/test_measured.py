import pytest

import rigsync
from converting import convert
from made_sessions import latency_entry
from rigsync.episodes.latencies import measurable
from rigsync.spec.rig_file import RigFile
from rigsync.sync.measured import MeasuredLatencies
from simulated import rig_text, simulate

TEXT = rig_text(streams=["top", "wrist", "arm"])
for known in 42, 27, 4:
    TEXT = TEXT.replace(f"\n    latency_ms: {known}\n", "\n")


def entry(start_ns, **found_ms):
    keys = measurable(RigFile(TEXT).rig)
    streams = {name: [each, 0.5, "arm"] for name, each in found_ms.items()}
    doubts = dict.fromkeys(keys.keys() - streams, "SCANT")
    return latency_entry(RigFile(TEXT).rig, streams, doubts, bag=[start_ns, 10])


def cameras(data, text=TEXT):
    found = MeasuredLatencies(RigFile(text), data).latencies
    return [(found[name].latency_ms, found[name].origin) for name in ("top", "wrist")]


def test_the_newest_result_that_tells_holds_until_the_rig_file_changes(tmp_path):
    kept = MeasuredLatencies(RigFile(TEXT), tmp_path)
    kept.keep(TEXT + "\n", [entry(1, top=50)])
    assert cameras(tmp_path) == [(0, "unverified")] * 2
    for each in entry(2, top=60, wrist=20), entry(3, wrist=25), entry(1, top=70, wrist=70):
        kept.keep(TEXT, [each])
    assert cameras(tmp_path) == [(60, "measured"), (25, "measured")]
    assert cameras(tmp_path, TEXT + "max_wait_ms: 9") == [(0, "unverified")] * 2
    (tmp_path / "latencies.json").write_text("{")
    assert cameras(tmp_path) == [(0, "unverified")] * 2


def test_an_observer_keeps_trainings_latency_until_the_seat_has_measured(tmp_path, wait_until):
    assert convert(simulate(seconds=1.5, streams=["top", "wrist", "arm"]), tmp_path).code == 0
    (tmp_path / "seat.yaml").write_text(TEXT)
    observer = rigsync.Observer(tmp_path / "out", tmp_path / "seat.yaml", tmp_path)

    def latencies():
        return [stream.latency_ms for stream in observer.rig.streams.values()]

    assert latencies() == pytest.approx([42 - 4, 27 - 4, 0])
    MeasuredLatencies(RigFile(TEXT), tmp_path).keep(TEXT, [entry(1, top=60)])
    wait_until(observer.refresh)
    assert latencies() == pytest.approx([60, 27 - 4, 0])


def test_a_policy_that_was_trained_without_the_correction_runs_without_it(tmp_path):
    take = simulate(seconds=1.5, streams=["top", "wrist", "arm"])
    assert convert(take, tmp_path, rig=TEXT).code == 0
    MeasuredLatencies(RigFile(TEXT), tmp_path).keep(TEXT, [entry(1, top=60)])
    observer = rigsync.Observer(tmp_path / "out", tmp_path / "rig.yaml", tmp_path)
    assert observer.rig.streams["top"].latency_ms == 0
