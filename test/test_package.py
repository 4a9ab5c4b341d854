"""The packaging files agree with each other, and with the code."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import rigsync

ROOT = Path(__file__).resolve().parents[1]
MANIFEST = ElementTree.parse(ROOT / "package.xml")
ROS_MODULE = r"ament_\w+|cv_bridge|launch(_ros)?|message_filters|rclpy|rosbag2_py|rosidl_\w+"
ROS_MODULE += r"|tf2_\w+|\w+_(interfaces|msgs|srvs)"


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield node.module


def ros_packages(modules):
    return {top for name in modules if re.fullmatch(ROS_MODULE, top := name.partition(".")[0])}


def test_the_manifest_has_the_version_of_the_code():
    assert MANIFEST.findtext("version") == rigsync.__version__


def test_the_manifest_names_every_ros_package_that_is_imported():
    sources = [*ROOT.glob("src/**/*.py"), *ROOT.glob("launch/*.py")]
    needed = ros_packages(name for path in sources for name in imported_modules(path))
    assert "rclpy" in needed
    assert needed <= {element.text for element in MANIFEST.iter("exec_depend")}


@pytest.mark.parametrize("module", ["rigsync", "rigsync.cli.convert", "rigsync.cli.inspect"])
def test_work_on_recorded_data_loads_no_ros(module):
    program = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert module in loaded
    assert not ros_packages(loaded)


def test_node_scripts_take_their_python_from_the_path():
    scripts = [path for path in (ROOT / "scripts").iterdir() if path.is_file()]
    assert scripts
    for path in scripts:
        assert os.access(path, os.X_OK), path
        assert path.read_text().startswith("#!/usr/bin/env python3\n"), path


def test_a_run_of_no_tests_fails_in_a_way_that_colcon_notices():
    command = [sys.executable, "-m", "pytest", __file__, "-k", "no_such_test"]
    assert subprocess.run(command, capture_output=True).returncode not in (0, 1, 5)


def test_no_folder_shadows_a_module_of_ros_or_python():
    assert not [*ROOT.glob("launch/__init__.py"), *ROOT.glob("test/**/__init__.py")]


@pytest.mark.parametrize(
    "name", ["constraints.txt", "constraints-jazzy.txt", "constraints-humble.txt"]
)
def test_constraints_hold_exact_pins_and_no_addresses(name):
    lines = (ROOT / name).read_text().splitlines()
    assert lines
    assert not [line for line in lines if not re.fullmatch(r"[\w-]+==[\w.]+( ; [^/]+)?", line)]


@pytest.mark.parametrize(
    "name", ["constraints.txt", "constraints-jazzy.txt", "constraints-humble.txt"]
)
def test_constraints_pin_every_dependency(name):
    listed = re.search(r"(?ms)^dependencies = \[$(.*?)^\]", (ROOT / "pyproject.toml").read_text())
    needed = set(re.findall(r'(?m)^ +"([\w-]+)', listed[1]))
    assert "numpy" in needed
    pinned = set(re.findall(r"(?m)^[\w-]+", (ROOT / name).read_text()))
    assert needed <= pinned, "Run `make constraints`."


@pytest.mark.parametrize(
    ("cases", "complaint"),
    [
        (["<system-out/>"], ""),
        (["", '<skipped message="needs a full ROS 2: cv_bridge"/>'], ""),
        (["", '<skipped message="collection skipped">Skipped: needs a full ROS 2</skipped>'], ""),
        (["", '<skipped message="needs root"/>'], "was skipped: needs root"),
        (["", "<failure/>"], "failed"),
        (["", "<error/>"], "failed"),
        (['<skipped message="needs a full ROS 2"/>'], "no test ran"),
        ([], "no test ran"),
    ],
)
def test_ci_fails_on_failed_skipped_or_absent_tests(tmp_path, cases, complaint):
    report = tmp_path / "report.xml"
    body = "".join(f"<testcase>{case}</testcase>" for case in cases)
    report.write_text(f"<testsuite>{body}</testsuite>")
    command = [sys.executable, ROOT / ".ci/results.py", report]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == bool(complaint)
    assert complaint in result.stderr


@pytest.mark.parametrize(("reason", "code"), [("needs root", 0), ("needs a full ROS 2: launch", 1)])
def test_in_a_full_ros_the_tests_that_need_it_may_not_skip(tmp_path, reason, code):
    report = tmp_path / "report.xml"
    report.write_text(f'<a><testcase/><testcase><skipped message="{reason}"/></testcase></a>')
    command = [sys.executable, ROOT / ".ci/results.py", report, "--full-ros"]
    assert subprocess.run(command, capture_output=True).returncode == code


@pytest.mark.parametrize(
    ("arguments", "expected"), [(["--help"], "Usage"), (["episode", "start"], "No rig is running")]
)
def test_the_commands_that_must_start_at_once_load_nothing_heavy(
    arguments, expected, tmp_path, monkeypatch
):
    monkeypatch.setenv("RIGSYNC_RUN_DIR", str(tmp_path))
    command = [sys.executable, "-X", "importtime", "-m", "rigsync", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    loaded = set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
    assert "typer" in loaded and not loaded & {"numpy", "rclpy", "rich", "yaml"}
    assert expected in done.stdout + done.stderr
