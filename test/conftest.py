"""Fixtures for every test. ROS traffic stays on this host, in a domain that no one else uses."""

import contextlib
import os
import time
import uuid
from pathlib import Path

import pytest

from rigsync.datasets.lerobot.video import without_real_time
from rigsync.launcher.abilities import has_discovery_range
from rigsync.recorder.claims import claim_domain


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Give all tests that keep real time to one worker, so that none starves another.

    The rest go by module, so that what a module's tests share is made once.
    """
    for item in items if config.pluginmanager.hasplugin("xdist") else ():
        is_real_time = "ros_domain" in item.fixturenames or item.get_closest_marker("real_time")
        group = "real_time" if is_real_time else item.module.__name__
        item.add_marker(pytest.mark.xdist_group(group))


def pytest_sessionfinish(session, exitstatus):
    """`colcon test` takes pytest's own code for "no tests" for a success."""
    if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
        session.exitstatus = pytest.ExitCode.USAGE_ERROR


def _wait_until(condition, timeout_s=30.0, what=None):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"Waited {timeout_s:g} s for {what or condition}")
        time.sleep(0.01)
    return result


@pytest.fixture(autouse=True, scope="session")
def _own_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("home")))
        # Otherwise Matplotlib would list the machine's fonts anew in every test's own cache.
        patch.setenv("MPLCONFIGDIR", str(tmp_path_factory.mktemp("matplotlib")))
        yield


@pytest.fixture(autouse=True)
def _own_verdicts(tmp_path_factory, monkeypatch):
    """Simulated bags repeat from test to test, and their verdicts are found by checksum."""
    for name in "XDG_DATA_HOME", "XDG_CACHE_HOME":
        monkeypatch.setenv(name, str(tmp_path_factory.getbasetemp() / uuid.uuid4().hex))


@pytest.fixture(autouse=True)
def _usual_priority():
    """Tests encode AV1 themselves, after which their worker would starve every rig beside it."""
    with without_real_time():
        yield


@pytest.fixture(scope="session")
def wait_until():
    """`wait_until(condition, timeout_s=30)` returns the condition's first true value."""
    return _wait_until


@pytest.fixture(scope="session")
def shared():
    """The folder of reference recordings beside the checkout."""
    path = Path(__file__).resolve().parents[2] / "shared"
    if not path.is_dir():
        pytest.skip("needs the folder ../shared beside the checkout")
    return path


@pytest.fixture
def ros_domain(monkeypatch, tmp_path_factory):
    """Points this process and its children at a fresh domain and an empty list of running rigs."""
    pytest.importorskip("rclpy", reason="needs rclpy: install the extra 'ros'")
    scratch = tmp_path_factory.mktemp("ros")
    with claim_domain(f"{os.getpid()} {scratch}") as domain_id:
        monkeypatch.setenv("ROS_DOMAIN_ID", str(domain_id))
        monkeypatch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCALHOST")
        if not has_discovery_range():
            monkeypatch.setenv("ROS_LOCALHOST_ONLY", "1")
        monkeypatch.setenv("ROS_LOG_DIR", str(scratch / "log"))
        monkeypatch.setenv("RIGSYNC_RUN_DIR", str(scratch / "run"))
        for name in "ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER":
            monkeypatch.delenv(name, raising=False)
        yield domain_id


@pytest.fixture
def ros_node(ros_domain):
    """An rclpy node in `ros_domain`, on a context of its own, that nothing spins."""
    from rclpy.context import Context
    from rclpy.node import Node

    context = Context()
    context.init()
    node = Node("test", context=context, start_parameter_services=False)
    yield node
    node.destroy_node()
    context.try_shutdown()


@pytest.fixture
def start_rig(ros_domain, tmp_path):
    """`start_rig(rig_path, data=None, nodes=None, ready=True)` gives a `RunningRig`.

    `nodes` picks kinds, such as ("driver", "recorder"). The rig ends with the test. Its `plan`
    holds the `namespace` and `environment`; it runs in `ros_domain`, beside `ros_node`.
    """
    from rigsync.nodes.client import run_rig

    with contextlib.ExitStack() as stack:

        def start(rig_path, data=None, *, isolate=False, **options):
            data = data or tmp_path / "data"
            return stack.enter_context(run_rig(rig_path, data, isolate=isolate, **options))

        yield start
