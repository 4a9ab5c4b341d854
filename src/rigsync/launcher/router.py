"""Check for the router that Zenoh's nodes need, which they would wait for in silence."""

from __future__ import annotations

import re
import socket
from collections.abc import Mapping
from pathlib import Path

from rigsync.spec.errors import DataError

USUAL_ROUTER = "tcp/localhost:7447"
CONNECT_S = 1.0


def require_router(environment: Mapping[str, str]) -> str:
    """Return "host:port" of the first configured Zenoh router that accepts a TCP connection.

    Raise a `DataError` if none does. Return '' without trying if the session's settings name no TCP
    endpoint, as with multicast scouting.
    """
    listed = re.findall(r"tcp/(\[[\w:]+\]|[\w.-]+):(\d+)", _endpoints_text(environment))
    endpoints = [(host.strip("[]"), port) for host, port in listed]
    for host, port in endpoints:
        try:
            socket.create_connection((host, int(port)), CONNECT_S).close()
        except (OSError, OverflowError):
            continue
        return f"{host}:{port}"
    if endpoints:
        tried = " or ".join(f"{host}:{port}" for host, port in endpoints)
        remedy = "Start one with: ros2 run rmw_zenoh_cpp rmw_zenohd"
        raise DataError(f"No Zenoh router answers at {tried}", remedy)
    return ""


def _endpoints_text(environment: Mapping[str, str]) -> str:
    """Return the text that lists the Zenoh session's `connect/endpoints`, as the user wrote it.

    ZENOH_CONFIG_OVERRIDE comes first, and then the settings file, which gives '' if it lists none.
    With neither, it is the usual router on localhost.

    Raise a `DataError` if the settings file cannot be read.
    """
    overrides = environment.get("ZENOH_CONFIG_OVERRIDE", "")
    if override := re.search(r"connect/endpoints=([^;]*)", overrides):
        return override[1]
    if not (path := environment.get("ZENOH_SESSION_CONFIG_URI")):
        return USUAL_ROUTER
    try:
        text = Path(path).read_text(encoding="utf-8", errors="replace")
    except OSError as error:
        cause = f"Cannot read Zenoh's settings {path}: {error.strerror}"
        raise DataError(cause, "Correct ZENOH_SESSION_CONFIG_URI.") from None
    without_comments = re.sub(r"//.*|/\*(?s:.*?)\*/", "", text)
    # From the key `connect` to the first list of endpoints, unless `listen` comes between.
    pattern = r"\bconnect\W*:(?:(?!\blisten\b).)*?\bendpoints\W*?\[((?:\[.*?\]|[^\]])*)\]"
    listed = re.search(pattern, without_comments, re.DOTALL)
    return listed[1] if listed else ""
