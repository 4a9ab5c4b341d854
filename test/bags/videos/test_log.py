"""A gripper's log, as loggers and spreadsheets save it."""

import numpy as np
import pytest

from rigsync.bags.videos.log import read_log
from rigsync.spec.errors import DataError

TIMES_S = np.arange(20) / 50
ROWS = [f"{100 + t:.2f},{t / 4:.4f},0.25,-0.5,0,0,0.6,0.8,{80 - 10 * t:.1f}" for t in TIMES_S]
HEADER = "time,x,y,z,qx,qy,qz,qw,width (mm)"
PLAIN = "\n".join([HEADER, *ROWS]) + "\n"


def read(tmp_path, content):
    path = tmp_path / "log.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_log([path])


def table(header, row):
    return "\n".join([header, *map(row, TIMES_S)])


SAVED = {
    "plain": PLAIN,
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "utf-16 with tabs": PLAIN.replace(",", "\t").encode("utf-16"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "titles above": f"Gripper 7, März\nStart time, 14:05\n\n{PLAIN},,,\n".encode("cp1252"),
    "a row of units": "\n".join([HEADER[:-5], "s,m,m,m,,,,,mm", *ROWS]),
    "newest first": "\n".join([HEADER, *reversed(ROWS)]),
    "cut short": PLAIN + "100.40,0.1",
    "a total": PLAIN + "Total,1,2,3,,,,,",
    "other names": table(
        "# Timestamp [ns], quat.w, quat.x, quat.y, quat.z, posX_mm, posY_mm, posZ_mm, gripper_cm",
        lambda t: f"{17 * 10**17 + round(t * 1e9)},0.8,0,0,0.6,{250 * t},250,-500,{8 - t}",
    ),
    "past midnight, and into summer time": "\n".join(
        [HEADER]
        + [
            f"2027-01-18 23:59:{59.8 + t:.2f}+01:00{row[6:]}"
            for t, row in zip(TIMES_S, ROWS[:10], strict=False)
        ]
        + [
            f"2027-01-19 01:00:{t:05.2f}+02:00{row[6:]}"
            for t, row in zip(TIMES_S, ROWS[10:], strict=False)
        ]
    ),
    "dates and angles": table(
        "time,x,y,z,roll (°),pitch (°),yaw (°),width_m,note",
        lambda t: f"2026-03-02T23:59:{59 + t:.3f}Z,{t / 4},.25,-.5,0,0,73.7398,{0.08 - t / 100},ok",
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_each_form_gives_the_same_numbers(tmp_path, form):
    streams = read(tmp_path, SAVED[form]).streams
    poses = [[t / 4, 0.25, -0.5, 0, 0, 0.6, 0.8] for t in TIMES_S]
    np.testing.assert_allclose(streams["pose"].values, poses, atol=1e-6)
    np.testing.assert_allclose(streams["pose"].times_s, TIMES_S, atol=1e-6)
    np.testing.assert_allclose(streams["width"].values[:, 0], 0.08 - TIMES_S / 100, atol=1e-9)


def test_an_imu_is_put_into_si_and_each_column_is_accounted_for(tmp_path):
    header = "t,Gyro X (deg/s),Gyro Y (deg/s),Gyro Z (deg/s),ax_g,ay_g,az_g,temperature"
    log = read(tmp_path, table(header, lambda t: f"{t * 1000:.0f},180,0,0,0,0,1,21"))
    np.testing.assert_allclose(log.streams["imu"].values[0], [np.pi, 0, 0, 0, 0, 9.80665])
    assert log.streams["imu"].times_s[-1] == pytest.approx(0.38)
    assert log.notes[0] == "time: t (ms, assumed from its steps)"
    assert log.notes[-1] == "left out: temperature"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN.replace("100.10", "oops"), "line 7: 'oops' is no plain number"),
        (PLAIN.replace("100.10", "#DIV/0!"), "line 7: '#DIV/0!'"),
        (PLAIN.replace("0.0250", "0,0250"), "line 7: it has 10 cells"),
        (PLAIN.replace("0.0250", '"1,250"'), "both 100.00 and 1,250"),
        (PLAIN + "\n".join(ROWS), "line 22: its time goes back"),
        (PLAIN.replace("qw", "other"), "columns for its quaternion"),
        (PLAIN.replace(",x,", ",x (ft),"), "unit of 'x .ft.' is not known"),
        (table("time,x,y,z", lambda t: f"{t},{250 * t},0,0"), "no unit for its position"),
        (table("time,width", lambda t: f"1.7E+12,{t}"), "only 1 different times"),
        ("time,width\n", "has no row with a time"),
        (table("time,battery", lambda t: f"{t},1"), "no columns of a pose"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize("time", ["", "NaN", "n/a", "inf"])
def test_a_row_without_a_time_is_skipped_with_a_note(tmp_path, time):
    log = read(tmp_path, PLAIN.replace("100.10", time))
    np.testing.assert_allclose(log.streams["pose"].times_s, np.delete(TIMES_S, 5), atol=1e-9)
    assert log.notes[-1] == "rows without a time are not read: 1, from line 7"
