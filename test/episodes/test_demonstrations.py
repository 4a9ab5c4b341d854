"""Long bags cut into episodes, and old bags labelled from a spreadsheet."""

import random

import pytest

from converting import convert, rigsync
from foreign import add, clean, new
from rigsync.datasets.manifest import read_manifest
from rigsync.spec.errors import UsageError
from rigsync.spec.labels import read_labels
from rigsync.spec.rig_file import RigFile

CSV = """\
bag,start,end,task,outcome,operator,date,rig
a,0,0.5,"Pick, then place",success,op 1,2026-03-25,rig.yaml
a,0.5,,Wipe,failure,op2,2026-03-04,rig.yaml
b,,,Café,,,,rig.yaml
"""


def written(out):
    return [(e["task"], e["outcome"], e["steps"]) for e in read_manifest(out)["episodes"]]


@pytest.mark.parametrize(
    ("kind", "marks", "expected"),
    [
        ("Bool", {0.1: True, 0.2: True, 0.4: False, 0.7: True}, [("unknown", 9), ("unknown", 15)]),
        (
            "String",
            {0.1: "start", 0.4: "FAILURE", 0.5: "Start", 1.0: "stop: success"},
            [("success", 15)],
        ),
        ("String", {0.1: "start", 0.2: "start", 0.4: "recording_stopped"}, [("unknown", 9)]),
        ("Int32", {0.1: 0, 0.3: 0, 0.7: 1}, [("unknown", 18), ("unknown", 15)]),
    ],
)
def test_a_marker_topic_cuts_episodes(tmp_path, kind, marks, expected):
    take = clean()
    for at_s, value in marks.items():
        add(take, "/episode", at_s, new(f"std_msgs/{kind}", value))
    assert convert(take, tmp_path, "--cut", "/episode").code == 0
    found = written(tmp_path / "out")
    assert [outcome for _, outcome, _ in found] == [outcome for outcome, _ in expected]
    assert [steps for *_, steps in found] == pytest.approx([n for _, n in expected], abs=1)


def test_a_marker_with_a_word_that_is_not_known_is_refused(tmp_path):
    take = clean()
    add(take, "/episode", 0.1, new("std_msgs/String", "start"))
    add(take, "/episode", 0.9, new("std_msgs/String", "done, no success"))
    run = convert(take, tmp_path, "--cut", "/episode")
    assert (run.code, "not understood" in run.err) == (2, True)


def test_times_cut_episodes_and_new_settings_redo_them(tmp_path):
    take = clean()
    first_s = (take.messages[0].log_ns - take.start_ns) / 1e9
    times = f"{0.1 - first_s:.3f}-{0.5 - first_s:.3f},{0.6 - first_s:.3f}-{1 - first_s:.3f}"
    assert convert(take, tmp_path, "--cut", times, "--reword", "Reach.=Reach out").code == 0
    assert written(tmp_path / "out") == [("Reach out", "unknown", 12)] * 2
    assert convert(take, tmp_path, "--cut", times, "--set", "fps=15").code == 0
    assert written(tmp_path / "out") == [("Reach out", "unknown", 6)] * 2
    assert convert(take, tmp_path, "--cut", "0.5-0.2").code == 2


def test_a_csv_labels_bags_and_segments(tmp_path):
    take = clean()
    take.write(tmp_path / "bags/a")
    take.messages.pop()
    take.write(tmp_path / "bags/b")
    take.write_rig(tmp_path / "rig.yaml")
    (tmp_path / "labels.csv").write_text(CSV)
    options = tmp_path / "bags", "--labels", tmp_path / "labels.csv", "--out", tmp_path / "out"
    run = rigsync("convert", *options, "--identities")
    assert (run.code, "Its outcome is failure" in run.err) == (0, True)
    assert [row[:2] for row in written(tmp_path / "out")] == [
        ("Pick, then place", "success"),
        ("Café", "unknown"),
    ]
    record = read_manifest(tmp_path / "out")["episodes"][0]["provenance"]["record"]
    assert (record["operator_id"], record["recorded_on"]) == ("op_1", "2026-03-25")
    (tmp_path / "labels.csv").write_text(CSV.replace("Café", "Stir"))
    run = rigsync("convert", *options, "--json")
    assert [bag["status"] for bag in run.json["bags"]] == ["unchanged", "converted"]
    for wrong, expected in (
        ("c,,,Stir", "no bag 'c'"),
        ("bags/a/a.mcap,0.4,0.6,Stir", "same time"),
        ("bags,,,x", "no bag"),
    ):
        (tmp_path / "labels.csv").write_text(CSV + wrong)
        run = rigsync("convert", *options)
        assert (run.code, expected in run.err, "line 5" in run.err) == (2, True, True)


def test_rigs_that_differ_are_refused_with_the_difference(tmp_path):
    take = clean()
    assert convert(take, tmp_path).code == 0
    take.messages.pop()
    options = "--rig", tmp_path / "rig.yaml", "--task", "t", "--out", tmp_path / "out"
    run = rigsync("convert", take.write(tmp_path / "b"), *options, "--set", "action.delta=true")
    assert (run.code, "delta is True, not False" in run.err) == (1, True)
    assert len(written(tmp_path / "out")) == 1


def labels(tmp_path, data):
    (tmp_path / "l.csv").write_bytes(data)
    return [(x.bag, x.start_s, x.end_s, x.rig, x.changes) for x in read_labels(tmp_path / "l.csv")]


GERMAN = CSV.replace(",", ";").replace("Pick;", "Pick,").replace("0.5", "0,5")


@pytest.mark.parametrize(
    "data",
    [
        CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        CSV.replace("\n", "\r").encode(),
        CSV.replace(",", "\t").replace("Pick\t", "Pick,").encode("utf-16"),
        (
            "sep=;\n" + GERMAN.replace("2026-03-25", "25.03.2026").replace("2026-03-04", "4.3.2026")
        ).encode(),
        ("Old bags, March,,\n,,,\n" + CSV.replace("\nb", "\n\n,,,\nb")).encode(),
        CSV.replace("start,end", "Start time,End (s)").encode(),
        CSV.replace("bag,start", "Bag, Start ").replace("success", "SUCCESS").encode(),
        CSV.replace("0.5", '"0:00.5"')
        .replace("2026-03-25", "3/25/2026")
        .replace("2026-03-04", "3/4/2026")
        .encode(),
    ],
)
def test_a_csv_as_spreadsheets_save_it(tmp_path, data):
    assert labels(tmp_path, data) == labels(tmp_path, CSV.encode())


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("2026-03-25", "01/02/2026", "line 2: .*either way round"),
        ("failure", "failed", "line 3: .*Did you mean 'failure'"),
        ("outcome", "outcom", "line 1: .*Did you mean 'outcome'"),
        ('"Pick, then place"', "Pick, then place", "line 2, has more cells"),
        ("outcome", "final outcome", "line 1: .*would be ignored"),
        ("Wipe", '"Wipe', "quote that is not closed"),
        ("bag,", "file,", "no header row"),
    ],
)
def test_a_wrong_csv_names_its_line(tmp_path, old, new, expected):
    with pytest.raises(UsageError, match=expected):
        labels(tmp_path, CSV.replace(old, new).encode())


@pytest.mark.parametrize(("task", "encoding"), [("Café", "cp1252"), ("Взять кубик", "cp1251")])
def test_a_code_page_is_refused_because_its_bytes_do_not_say_which_it_is(tmp_path, task, encoding):
    with pytest.raises(UsageError, match="line 4: not UTF-8"):
        labels(tmp_path, CSV.replace("Café", task).encode(encoding))


@pytest.mark.parametrize("kind", ["csv", "rig"])
def test_mutated_text_is_read_or_clearly_refused(tmp_path, kind):
    whole, rng, outcomes = CSV if kind == "csv" else clean().rig_file.text, random.Random(5), set()
    for _ in range(120):
        at = rng.randrange(len(whole))
        junk = rng.choice([*"\0\n\t\"'&*!%{}[]:,;-#|?", "1e999", "<<: ", "!!python/none ", ""])
        text = whole[:at] + junk + whole[at + rng.randrange(3) :]
        try:
            labels(tmp_path, text.encode()) if kind == "csv" else RigFile(text)
            outcomes.add("read")
        except UsageError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize(
    ("content", "told"),
    [
        ("bag,task\nbag,Возьми кубик\n".encode("cp1251"), "line 2: not UTF-8"),
        (b"bag,task\nbag,pick\x1b[2J it\n", "control character '\\x1b'"),
        (b"bag,task,end\nbag,pick,1200\n", "to end at 1200 s, but the bag ends at 1.2 s"),
        (b"n,bag,outcome\n# a comment, with a comma\n#1,bag,failure\n", "outcome is failure"),
        (b"bag,outcome\n#bag,failure\n", "no bag '#bag'"),
    ],
)
def test_a_label_that_would_give_wrong_data_gives_none(tmp_path, content, told):
    (tmp_path / "labels.csv").write_bytes(content)
    assert told in convert(clean(), tmp_path, "--labels", tmp_path / "labels.csv").err
    assert not (tmp_path / "out").exists()
