"""Reports on stores whose figures can be worked out by hand. The usual episode is 0.01 hours."""

import csv
import io
import statistics
import subprocess
import sys
import time

import pytest

from converting import rigsync
from made_fleet import Fleet, latency, movement, record
from rigsync.fleet.reports.table import TABLES, as_csv

approx = pytest.approx


@pytest.fixture
def fleet(tmp_path):
    return Fleet(tmp_path)


def by(report, table, *columns):
    """The columns of a table, by its first."""
    rows = report["tables"][table]
    return {row[TABLES[table][0]]: tuple(row[column] for column in columns) for row in rows}


def alerts(report, *kinds):
    rows = report["tables"]["alerts"]
    return [f"{row['subject']} {row['message']}" for row in rows if row["kind"] in kinds]


def test_every_episode_is_usable_pending_or_lost_for_one_reason(fleet):
    fleet.program()
    fleet.add()
    fleet.add(trim_s=(None, 18.5))  # 18 s after the pre-roll
    fleet.judge(fleet.add(standing="excluded", check="gap"), "reviewer-a", "passed")
    fleet.add(standing="needs_review")
    fleet.add(standing=None)
    fleet.add(standing="needs_review", discarded=True)
    fleet.judge(fleet.add(), "reviewer-a", "excluded", why="Blurred.")
    south = {"rig": "south-1", "operator_id": "op-02", "day": 1, "protocol_version": "1.0"}
    fleet.add(standing="excluded", check="gap", **south)
    fleet.add(standing="excluded", check="gap", control_rate_hz=15, **south)
    fleet.add(outcome="failure", reason="missed_grasp", **south)
    fleet.add(tags=["practice"], task_id="unknown", **south)
    fleet.add(operator_id="op-03")
    report = fleet.report()
    total = report["total"]
    assert (total["raw_hours"], total["usable_hours"], total["pending_hours"]) == (
        0.12,
        0.025,
        0.02,
    )
    assert (total["review_backlog"], total["unchecked"], total["size_gb"]) == (1, 1, 1.2)
    assert total["ingest_median_min"] == approx((time.time() - record().stop_ns / 1e9) / 60, abs=5)
    assert by(report, "reasons", "episodes") == {
        "check: gap": (2,),
        "discarded": (1,),
        "failure: missed_grasp": (1,),
        "program: withdrawn": (1,),
        "reviewer: blurred": (1,),
        "tagged practice": (1,),
        "trimmed": (1,),
    }
    # 0.025 of north's 0.08 hours are usable, and 0.02 are neither gained nor lost yet.
    assert by(report, "site", "yield", "share") == {"north": (0.416667, 1), "south": (0, 0)}
    assert report["tables"]["site"][1]["leading_reasons"].startswith("check: gap (2), failure")
    assert by(report, "rig", "episodes") == {"north/north-1": (8,), "south/south-1": (4,)}
    assert by(report, "operator", "episodes") == {"op-01": (7,), "op-02": (4,), "op-03": (1,)}
    assert by(report, "task", "episodes") == {"pick-cube": (12,)}
    assert by(report, "day", "episodes") == {"2026-05-01": (8,), "2026-05-02": (4,)}
    assert by(report, "protocol", "episodes") == {"1.0": (4,), "1.1": (8,)}
    assert list(by(report, "configuration", "episodes").values()) == [(1,), (11,)]
    assert by(report, "flags", "episodes") == {"protocol": (4,), "withdrawn": (1,)}
    assert fleet.report("day>=2026-05-02", "control_rate_hz=30")["total"]["episodes"] == 3

    operators = {name: {"consent": "2026-01-05"} for name in ("op-01", "op-02", "op-03")}
    fleet.program(version=4, operators=operators)
    assert fleet.report()["total"]["usable_hours"] == 0.035


def test_a_quota_is_behind_if_its_pace_misses_the_day_whatever_the_filter(fleet):
    fleet.program(
        quotas=[
            {"site": "north", "hours": 0.1, "due": "2026-05-10"},
            {"task": "pick-cube", "episodes": 10, "due": "2026-05-09"},
            {"site": "south", "hours": 1, "due": "2026-12-01"},
            {"episodes": 2, "due": "2026-05-01"},
        ]
    )
    fleet.add(day=0), fleet.add(day=1), fleet.add(day=1, discarded=True)
    report = fleet.report("day=2026-05-02", day=1)
    assert [(r["progress"], r["expected"], r["state"]) for r in report["tables"]["quotas"]] == [
        (0.2, "2026-05-10", "open"),
        (0.2, "2026-05-10", "behind"),
        (0, None, "behind"),
        (1, None, "met"),
    ]
    assert by(report, "site", "quota_progress") == {"north": (0.2,)}
    assert [text.split()[0] for text in alerts(report, "quota")] == ["pick-cube", "south"]
    assert alerts(report, "lags") == ["south has sent no episode"]


def test_a_site_that_dominates_or_lags_is_named(fleet):
    for site in "abc":
        for _ in range(10):
            fleet.add(f"{site}-1")
    assert not alerts(fleet.report(), "dominates", "lags")
    fleet.add("a-1", length_s=720)
    fleet.add("c-1", length_s=360, discarded=True)
    fleet.add("d-1")
    assert alerts(fleet.report(), "dominates", "lags") == [
        "a holds 59% of all usable hours",
        "c has a yield of 50%, against 100% at other sites",
        "d has 10% as many usable hours per rig as other sites",
    ]


def test_operators_are_flagged_for_length_but_not_for_their_tasks(fleet):
    fleet.program()
    lengths_s = {
        "steady": [19, 20, 20, 20, 21],
        "mixed": [19, 20, 20, 20, 21],
        "slow": [29, 30, 30, 30, 31],
        "uneven": [8, 12, 20, 28, 32],
        "late": [54, 55, 56, 57, 58],
        "new": [58],
    }
    for operator, own in lengths_s.items():
        for length_s in own:
            fleet.add(operator_id=operator, length_s=length_s)
    for _ in range(3):
        fleet.add(operator_id="mixed", length_s=70, task_id="stack-cubes")
    fleet.add(operator_id="steady", length_s=1, discarded=True)
    report = fleet.report("operator!=late,new")
    flags = {"steady": ("",), "mixed": ("",), "slow": ("slow",), "uneven": ("uneven",)}
    assert by(report, "lengths", "flags") == flags
    sd_s = statistics.stdev(lengths_s["uneven"])
    figures = by(report, "lengths", "mean_s", "sd_s", "p5_s", "p95_s", "variation", "team_ratio")
    assert figures["uneven"] == approx((20, sd_s, 8.8, 31.2, sd_s / 20, 1), abs=1e-5)
    assert alerts(report, "length")[0] == "slow takes 1.50 times as long as the team"
    everyone = by(fleet.report(), "lengths", "flags")
    assert (everyone["late"], everyone["new"]) == (("slow, near_limit",), ("",))


def test_drift_shows_on_the_day_that_it_starts_though_only_in_its_last_episode(fleet):
    def off_since():
        rows = fleet.report()["tables"]["cameras"]
        return {(row["rig"], row["measure"]): row["off_since"] for row in rows if row["off_since"]}

    for day in range(3):
        for rig in "north-1", "north-2":
            fleet.add(rig, day=day, entries=[latency(40 + 2 * day), movement(0.4)])
            fleet.add(rig, day=day, entries=[movement(0.6)])
    assert off_since() == {}
    fleet.add("north-1", day=2.3, entries=[movement(5)])
    assert off_since() == {("north/north-1", "shift_px"): "2026-05-03"}
    for day in 3, 4:
        fleet.add("north-2", day=day, entries=[latency(75)])
    fleet.add("north-1", day=3, entries=[movement(0.3)])
    assert alerts(fleet.report(), "camera") == [
        "north/north-2 top has a latency of 75 ms where 42 is assumed, off since 2026-05-04"
    ]
    days = fleet.report("rig=north-1")["tables"]["camera_days"]
    assert [row["value"] for row in days] == [40, 42, 44, 0.6, 0.6, 5, 0.3]


def test_agreement_on_the_golden_set_is_by_reviewer_and_site(fleet):
    golden = [fleet.add(rig) for rig in ["north-1"] * 2 + ["south-1"] * 3]
    fleet.program(golden=[*golden, "absent"])
    for number, name in enumerate(golden):
        fleet.judge(name, "reviewer-a", "passed", "golden")
        fleet.judge(name, "reviewer-b", "passed", "golden")
        fleet.judge(name, "reviewer-c", "passed" if number < 3 else "excluded", "golden")
    fleet.judge(fleet.add(), "reviewer-d", "passed")
    report = fleet.report()
    assert list(by(report, "reviewers", "judged", "agreement").values()) == [
        (5, 1),
        (5, 1),
        (5, 0.6),
        (0, None),
    ]
    assert by(report, "golden_sites", "agreement") == {"north": (1,), "south": (0.777778,)}
    assert [text.split()[0] for text in alerts(report, "agreement")] == [
        "reviewer-c",
        "south",
        "the",
    ]


def test_a_kit_or_calibration_of_two_seats_is_flagged_even_if_one_is_filtered_out(fleet):
    streams = {"top": {"kind": "camera", "calibration": {"id": "c1"}}}
    fleet.add("north-1", streams=streams)
    fleet.add("south-1", streams=streams, kit_serial="K-001")
    assert by(fleet.report("site=south"), "flags", "episodes", "message") == {
        "shared_calibration": (1, "calibration c1 is used by north/north-1 and south/south-1"),
        "shared_kit": (1, "kit K-001 is used by north/north-1 and south/south-1"),
    }


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@A1", " =1", "\t=1", "a;=1", 'a\r\n"=1'])
@pytest.mark.parametrize("separator", ",;\t")
def test_text_in_csv_is_no_formula_whatever_separator_a_spreadsheet_assumes(text, separator):
    written = as_csv("flags", [{"flag": text, "episodes": 1, "message": text}])
    rows = csv.reader(io.StringIO(written, newline=""), delimiter=separator)
    assert not [cell for row in rows for cell in row if cell.strip().startswith(tuple("=+-@"))]


def test_the_command_prints_tables_json_and_csv_and_names_what_it_cannot_read(fleet):
    fleet.program()
    store = fleet.store.name
    assert rigsync("report", store).out.startswith("Episodes: 0.")
    assert rigsync("report", store, "--csv").out.startswith("site,episodes,")
    fleet.add(task_id="unknown", instruction="=SUM(1) [/b]\x1b[2J", entries=[movement(3)])
    fleet.add(start_ns=None, stop_ns=None)
    (fleet.folder / "store/episodes" / fleet.add() / "episode.json").write_text("{")
    shown = rigsync("report", store).out
    assert "=SUM(1) [/b] [2J" in shown and "off since 2026-05-01" in shown
    assert "e2/episode.json cannot be read" in shown
    rows = list(csv.DictReader(io.StringIO(rigsync("report", store, "--csv", "--table=task").out)))
    assert (rows[0]["task"][:7], rows[0]["usable_hours"]) == ("'=SUM(1", "0.01")
    told = rigsync("report", store, "--json", "--table=day", "--where=day=2026-05-01").json
    assert (list(told["tables"]), told["total"]["episodes"]) == (["day"], 1)
    assert "Did you mean 'site'" in rigsync("report", store, "--table=sites").err
    assert rigsync("report", fleet.folder).code == 2


def test_a_report_loads_no_video_or_bag_reader():
    code = "import sys, rigsync.cli.report; sys.exit(bool({'av', 'rosbags'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
