"""Long jobs say how long they will take."""

import itertools
import os
import pty
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

from converting import rigsync
from reviewing import fresh_data
from rigsync.library import progress


@pytest.fixture
def data(tmp_path_factory):
    return fresh_data(tmp_path_factory)


@pytest.fixture
def paces(monkeypatch):
    """What a log would be given after each advance, on a clock that gains a minute for each."""
    lines, advance, minutes = [], progress.Pace.advance, itertools.count(step=60)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(minutes)))
    monkeypatch.setattr(progress.Pace, "advance", lambda *a: (advance(*a), lines.append(str(a[0]))))
    return lines


def test_each_stage_has_its_own_time_left_and_progress_only_moves_forward(data, tmp_path, paces):
    store, alone = tmp_path / "store", ("--workers", 1)
    expected = {
        ("ingest", data, store): "Sending: 25%, about 0:03:00 left",
        ("check", data, *alone): "Checking: 75%, about 0:01:00 left",
        ("convert", data, "--out", tmp_path / "a", *alone): "Converting: 50%",
        ("release", "make", store, "1.0.0", *alone): "",
        ("release", "convert", store, "1.0.0", "--out", tmp_path / "b", *alone): "Converting: 50%",
        ("release", "verify", store, "1.0.0", *alone): "Reading: 50%",
    }
    for command, text in expected.items():
        paces.clear()
        rigsync(*command)
        assert text in "\n".join(paces)
        places = [tuple(map(int, re.findall(r"\d+", line)[:2])) for line in paces]
        assert places == sorted(places)


def test_a_log_gets_lines_while_nothing_advances_but_no_early_estimate(
    monkeypatch, capsys, wait_until
):
    monkeypatch.setattr(progress, "LINE_EVERY_S", 0.01)
    with progress.progress("Converting", 1000) as advance:
        advance(10)
        wait_until(lambda: "Converting: 1%\n" in capsys.readouterr().err)
        advance(500)
        advance(400)
        wait_until(lambda: "Converting: 50%, about 0:00:0" in capsys.readouterr().err)


def test_a_terminal_gets_a_bar_and_a_pipe_still_gets_the_results(data):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "rigsync", "check", data, "--workers", "1"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ) as run:
        os.close(terminal)
        shown = b""
        with os.fdopen(screen, "rb", buffering=0) as file, pytest.raises(OSError):
            while True:
                shown += file.read(4096)
        assert b"2 pass, 1 review, 1 reject" in (out := run.stdout.read()) and b"PASS" in out
    assert re.search(rb"Checking.*%.*\d:\d\d:\d\d left", shown) and b"PASS" not in shown
