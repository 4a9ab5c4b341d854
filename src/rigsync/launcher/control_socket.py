"""Command this host's recorder without ROS, which takes over a second to load and to find it."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from rigsync.launcher.running import RigAddress, run_folder
from rigsync.spec.errors import DataError, UsageError, error_of

CONNECT_S = 30.0
COMMAND_S = 120.0
_MAX_REQUEST_BYTES = 1 << 20


def ask(address: RigAddress, command: str, arguments: Mapping[str, str]) -> str:
    """Send a rig's recorder a command over its local socket, and return its status as JSON text.

    Wait up to `CONNECT_S` for the socket, and then until the command has been carried out. It is
    never sent twice.

    Raise the recorder's error if it refuses, and a `DataError` if it does not answer.
    """
    request = json.dumps({"command": command} | {k: plain(v) for k, v in arguments.items()})
    with socket.socket(socket.AF_UNIX) as link, _path(address.namespace) as path:
        give_up_s = time.monotonic() + CONNECT_S
        while link.connect_ex(str(path)):  # The recorder may be starting.
            address.require_running()
            if time.monotonic() > give_up_s:
                raise unanswered(address)
            time.sleep(0.05)
        try:
            link.settimeout(COMMAND_S)
            link.sendall(request.encode() + b"\n")
            success, text = json.loads(link.makefile("rb").readline())
        except (OSError, ValueError):
            raise unconfirmed(command) from None
    if not success:
        raise error_of(json.loads(text))
    return str(text)


@contextlib.contextmanager
def answering(
    namespace: str, carry_out: Callable[[dict[str, str]], tuple[bool, str]]
) -> Iterator[None]:
    """Answer commands on the rig's Unix socket, in threads, until the block ends.

    `carry_out` gets each request, and returns whether it succeeded and the reply's text. An old
    socket file is replaced. Its folder lets only this user in.
    """

    class Handler(socketserver.StreamRequestHandler):
        timeout = 5

        def handle(self) -> None:
            with contextlib.suppress(OSError, ValueError):  # The caller has left.
                request = json.loads(self.rfile.readline(_MAX_REQUEST_BYTES))
                self.wfile.write(json.dumps(carry_out(request)).encode() + b"\n")

    with _path(namespace) as path:
        path.unlink(missing_ok=True)  # A recorder that was killed leaves it.
        with socketserver.ThreadingUnixStreamServer(str(path), Handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.2,), daemon=True).start()
            try:
                yield
            finally:
                path.unlink(missing_ok=True)
                server.shutdown()


def unanswered(address: RigAddress) -> DataError:
    """Make the error for a rig whose recorder does not answer."""
    cause = f"The recorder of rig {address.rig_id} does not answer"
    return DataError(cause, "Look at the rig's output for the reason.")


def unconfirmed(command: str) -> DataError:
    """Make the error for a command that the recorder did not confirm."""
    cause = f"The recorder did not confirm '{command}'"
    return DataError(cause, "See what happened with: rigsync episode status")


def plain(value: object) -> str:
    """Return a value as text for ROS. Raise a `UsageError` if it has a NUL or is not UTF-8."""
    text = str(value)
    if "\0" in text or text.encode(errors="replace").decode() != text:
        raise UsageError(f"{text!r:.60} is not plain text", "Type it as UTF-8.")
    return text


@contextlib.contextmanager
def _path(namespace: str) -> Iterator[Path]:
    """Give a path to the control socket of the rig in this namespace, valid only inside the block.

    A socket's path may have only 107 bytes, so it goes by way of the open folder.
    """
    folder = os.open(run_folder(), os.O_PATH)
    try:
        yield Path(f"/proc/self/fd/{folder}/{namespace.replace('/', '_')[-64:]}.socket")
    finally:
        os.close(folder)
