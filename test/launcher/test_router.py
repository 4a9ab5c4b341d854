"""The check for Zenoh's router, against a socket of our own."""

import socket

import pytest

from converting import rigsync
from rigsync.launcher.router import require_router
from rigsync.spec.errors import DataError

SESSION = """{
  mode: "peer", // connect: {endpoints: ["tcp/127.0.0.1:1"]}
  connect: {timeout_ms: {router: -1}, endpoints: [%s]},
  listen: {endpoints: ["tcp/localhost:0"]},
}"""
RIG = """\
schema: 1
rig: {id: bench, robot: arm}
fps: 30
streams:
  arm: {topic: /joint_states, kind: joints, rate_hz: 100, joints: [a]}
"""


@pytest.fixture
def router():
    """A port that is ours, and refuses connections until it listens."""
    with socket.socket() as router:
        router.bind(("127.0.0.1", 0))
        yield router


def test_the_router_is_sought_where_the_session_connects(router, tmp_path):
    endpoint = f"127.0.0.1:{router.getsockname()[1]}"
    (tmp_path / "session.json5").write_text(SESSION % f'"tcp/{endpoint}"')
    by_file = {"ZENOH_SESSION_CONFIG_URI": str(tmp_path / "session.json5")}
    by_override = {"ZENOH_CONFIG_OVERRIDE": f'mode="client";connect/endpoints=["tcp/{endpoint}"]'}
    for environment in by_file, by_override:
        with pytest.raises(DataError, match=f"No Zenoh router answers at {endpoint}. Start"):
            require_router(environment)
    router.listen()
    assert require_router(by_file) == require_router(by_override) == endpoint
    (tmp_path / "session.json5").write_text(SESSION % "")
    assert require_router(by_file) == ""


def test_without_a_router_preflight_fails_and_a_rig_does_not_start(
    router, ros_domain, tmp_path, monkeypatch
):
    from rigsync.nodes.client import run_rig

    endpoints = f'connect/endpoints=["tcp/127.0.0.1:{router.getsockname()[1]}"]'
    monkeypatch.setenv("ZENOH_CONFIG_OVERRIDE", endpoints)
    monkeypatch.setenv("RMW_IMPLEMENTATION", "rmw_zenoh_cpp")
    (tmp_path / "rig.yaml").write_text(RIG)
    ran = rigsync("preflight", "--rig", tmp_path / "rig.yaml", "--json")
    assert [(c["check"], c["result"]) for c in ran.json["checks"]] == [("router", "fail")]
    with pytest.raises(DataError, match="rmw_zenohd"), run_rig(tmp_path / "rig.yaml", tmp_path):
        pass
