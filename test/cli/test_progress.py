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


def test_a_log_gets_the_time_left(data, tmp_path, monkeypatch):
    minutes = itertools.count(step=60)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(minutes)))
    store, alone = tmp_path / "store", ("--workers", 1)
    assert "Sending: 25%, about 0:03:00 left" in rigsync("ingest", data, store).err
    assert "Checking: 75%, about 0:01:00 left" in rigsync("check", data, "--json", *alone).err
    assert "Converting: 50%" in rigsync("convert", data, "--out", tmp_path / "a", *alone).err
    rigsync("release", "make", store, "1.0.0", *alone)
    built = rigsync("release", "convert", store, "1.0.0", "--out", tmp_path / "b", *alone)
    assert "Converting: 50%" in built.err
    assert "Reading: 50%" in rigsync("release", "verify", store, "1.0.0", *alone).err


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
    assert re.search(rb"Checking.*%.*\d:\d\d:\d\d", shown) and b"PASS" not in shown
