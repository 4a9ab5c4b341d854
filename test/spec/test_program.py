"""The program file, and what it has to say of an episode."""

import pytest

from converting import rigsync
from made_fleet import PROGRAM, record, rig_file
from rigsync.launcher.preflight import HeardStream, Survey, judge
from rigsync.recorder.protocol import SeatProtocol
from rigsync.spec.errors import UsageError
from rigsync.spec.program import Deviation, Program
from rigsync.spec.program_rules import deviations, flags, release_exclusions
from rigsync.spec.record import EpisodeRecord, Shift
from rigsync.spec.rig_file import RigFile
from simulated import rig_text, simulate

TEXT = PROGRAM.read_text()
EXAMPLE = Program.load(PROGRAM)
MARCH_10 = -52  # in days from `made_fleet.FIRST_DAY`


def edited(old, new):
    assert old in TEXT
    return Program.parse(TEXT.replace(old, new, 1))


def codes(found):
    return [flag.code for flag in found]


@pytest.mark.parametrize(
    ("changes", "flagged", "barred"),
    [
        ({}, "", ""),
        ({"task_id": "unknown"}, "", ""),
        ({"protocol_version": "1.0"}, "protocol", ""),
        ({"protocol_version": "1.0", "day": -61}, "", ""),
        ({"protocol_version": "1.10"}, "protocol", ""),
        ({"task_id": "pour"}, "task", ""),
        ({"instruction": "grab the cube"}, "wording", ""),
        ({"kit_serial": "K-003"}, "shared_kit", ""),
        ({"kit_serial": "K-999"}, "kit", ""),
        ({"rig_id": "north-9"}, "rig shared_kit", ""),
        ({"streams": {}}, "camera camera", ""),
        ({"site_id": "east", "kit_serial": "unknown"}, "site kit", "rights pilot"),
        ({"operator_id": "unknown"}, "operator", "consent"),
        ({"operator_id": "op-03", "day": -40}, "", "withdrawn"),
        ({"operator_id": "OP-03", "day": -40}, "operator", "withdrawn consent"),
        ({"operator_id": "op-02", "day": -88}, "briefing", ""),
        ({"operator_id": "op-02", "day": -89}, "briefing", "consent"),
        ({"day": -109}, "", ""),
        ({"day": -110}, "", "pilot"),
        ({"rig": "south-1", "day": 3600}, "", "rights"),
        ({"start_ns": None}, "briefing", "rights pilot consent"),
    ],
)
def test_flags_and_bars(changes, flagged, barred):
    episode = record(**changes)
    assert codes(release_exclusions(EXAMPLE, episode)) == barred.split()
    assert codes(flags(EXAMPLE, episode)) == f"{flagged} {barred}".split()


def test_pasted_wording_matches_what_an_operator_types():
    assert not flags(edited("pick up the", "pick\xa0up\xa0the"), record())


def test_a_site_can_be_held_out_or_withdraw():
    assert EXAMPLE.held_out_sites == {"south"}
    program = edited("held_out: true", "withdrawn: 2027-01-01")
    assert codes(release_exclusions(program, record("south-1"))) == ["withdrawn"]


def test_camera_settings_are_compared_as_numbers_and_hold_no_address():
    program = edited("top: {rate_hz: 30,", "top: {exposure_ms: 8, rate_hz: 30,")

    def told(driver):
        text = rig_file().text.replace("latency_ms: 42", f"driver: {{type: opencv, {driver}}}")
        streams = EpisodeRecord.of_rig(RigFile(text).rig, episode_id="e").streams
        assert "secret" not in str(streams)
        return [flag.message for flag in flags(program, record(streams=streams))]

    assert told("exposure_ms: 8.0, source: 'rtsp://a:secret@camera'") == []
    assert told("exposure_ms: 16") == ["top.exposure_ms of north/north-1 is 16, and the kit's is 8"]
    assert "is not set" in told("width: 640")[0]


def test_a_deviation_affects_its_days_and_rigs_or_the_episodes_that_it_names():
    days = range(MARCH_10 - 1, MARCH_10 + 3)
    affected = [deviations(EXAMPLE, record("north-2", day)) for day in days]
    assert affected == [[], ["lamp-out"], ["lamp-out"], []]
    assert not deviations(EXAMPLE, record("north-1", MARCH_10))
    assert not release_exclusions(EXAMPLE, record("north-2", MARCH_10))
    program = edited("rigs: [north-2]", "episodes: [e7]\n    exclude: true")
    assert codes(release_exclusions(program, record(episode_id="e7"))) == ["deviation"]
    assert not deviations(program, record("north-2", MARCH_10))


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("held_out:", "heldout:", r"line 17 .*Did you mean 'held_out'"),
        ("2026-01-12", "01/12/2026", "line 11 .*YYYY-MM-DD"),
        ("2026-01-12", "0", "is no date"),
        ("2026-01-12", "2026-02-30", "line 11"),
        ("south-1: K-003", "south-1: K-001", "north/north-1 has 'K-001' too"),
        ("south-1: K-003", "south-1: K-03", "Did you mean 'K-003'"),
        ("site: south", "site: sout", "Did you mean 'south'"),
        ("rigs: [north-2]", "rigs: [north-3]", "no rig 'north-3'"),
        ("hours: 400", "hours: 400, episodes: 3", "one target"),
        ("until: 2026-03-11", "until: 2026-03-01", "ends before"),
        ("until: 2036-02-01", "until: 2016-02-01", "ends before"),
        ("schema: 1", "schema: 2", "upgrade"),
    ],
)
def test_a_wrong_file_is_refused(old, new, told):
    with pytest.raises(UsageError, match=told):
        edited(old, new)


def test_preflight_shows_the_seats_flags_and_a_missing_file():
    def told(text):
        rig = RigFile(text)
        checks = judge(
            rig, Survey({name: HeardStream() for name in rig.rig.streams}), PROGRAM.parent
        )
        return [f"{c.result} {c.message}" for c in checks if c.check == "program"]

    text = f"{rig_file().text}program: {PROGRAM}\n"
    assert told(rig_file().text) == []
    assert told(text) == ["pass The seat is as version 3 of tabletop says"]
    assert told(text.replace("K-001", "K-9")) == ["warn kit K-9 is not in the program"]
    assert told(text.replace("program.yaml", "none.yaml"))[0].startswith("fail")
    with pytest.raises(UsageError, match="the program file has the tasks"):
        RigFile(text + "tasks: {a: {instruction: b}}")


def test_a_bag_keeps_its_tasks_limits_and_converts_without_the_program_file_only_if_asked(tmp_path):
    path = tmp_path / "program.yaml"
    path.write_text(TEXT.replace("time_limit_s: 60", "time_limit_s: 0.5"))
    text = rig_text(streams=["arm"]) + f"program: {path}\nchecks: {{min_duration_s: 0.1}}\n"
    take = simulate(1.0, text=text)
    seat = SeatProtocol(take.rig_file)
    shift = seat.completed(Shift(task_id="pick-cube"))
    ours = take.record(tmp_path / "bags", program=seat.for_record(shift), **shift.model_dump())
    rig = "--rig", take.write_rig(tmp_path / "rig.yaml"), "--task", shift.instruction
    foreign = take.write(tmp_path / "foreign"), *rig

    def found(*arguments):
        (episode,) = rigsync("check", *arguments, "--json").json["episodes"]
        return [finding["check"] for finding in episode["findings"]]

    assert found(*foreign) == ["time_limit"]
    path.unlink()
    assert (found(ours), found(*foreign)) == (["time_limit"], [])
    assert "--allow no_program" in rigsync("convert", ours, "--out", tmp_path / "out").err
    assert rigsync("convert", ours, "--out", tmp_path / "out", "--allow", "no_program").code == 0


def test_a_deviation_knows_its_task_by_the_wording_too():
    episode = record(task_id="unknown")
    slip = Deviation(date=episode.date, what="wrong cube", tasks="pick-cube")
    assert deviations(EXAMPLE.model_copy(update={"deviations": {"d": slip}}), episode) == ["d"]
