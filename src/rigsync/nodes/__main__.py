"""Run one node: `python -m rigsync.nodes NAME --rig FILE --data DIR [--ros-args ...]`."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import os
import queue
import signal
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from rigsync.spec.errors import RigsyncError, UsageError
from rigsync.spec.memory import use_one_heap
from rigsync.spec.model import suggest
from rigsync.spec.rig_file import RigFile
from rigsync.spec.yaml_file import read_text

if TYPE_CHECKING:
    from rigsync.episodes.recording import Recording

# Each is a module of this folder with a `run(shell)`.
NODES = ("driver", "clock", "recorder", "synchronizer", "converter", "console")
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main() -> None:
    """Run the one node that the command line names, until it is signalled or its parent ends.

    On an error, print one line and exit with that error's code, or raise it with `--debug`.
    """
    parser = argparse.ArgumentParser(prog="python -m rigsync.nodes", allow_abbrev=False)
    parser.add_argument("name", choices=NODES)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--rig", type=Path)
    source.add_argument("--bag", type=Path, help="for a synchronizer: the bag that is being played")
    parser.add_argument("--data", type=Path, default=Path("rigsync_data"))
    parser.add_argument("--stream", default="", help="the stream that a driver publishes")
    parser.add_argument("--snapshot", type=Path, help="the rig file as it was when the rig started")
    parser.add_argument("--parent", type=int, default=os.getppid(), help="end with this process")
    parser.add_argument("--debug", action="store_true", help="show tracebacks")
    split = sys.argv.index("--ros-args") if "--ros-args" in sys.argv else len(sys.argv)
    options = parser.parse_args(sys.argv[1:split])
    use_one_heap()
    try:
        _run(options, sys.argv[split:], _stop_flag(options.parent))
    except Exception as error:
        if options.debug:
            raise
        known = isinstance(error, RigsyncError)
        text = str(error) if known else f"Unexpected {error!r}. Run with --debug and report it."
        print(f"error: {options.stream or options.name}: {text}", file=sys.stderr)
        sys.exit(error.exit_code if isinstance(error, RigsyncError) else 1)
    finally:
        # Python drops its handlers as it exits, and launch repeats the terminal's Ctrl-C.
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)


def _run(options: argparse.Namespace, ros_args: list[str], stopping: threading.Event) -> None:
    """Start rclpy, make the node, and run it until `stopping` is set.

    Raise a `UsageError` if a driver node is given a stream that has no driver.
    """
    import rclpy
    from rclpy.node import Node
    from rclpy.signals import SignalHandlerOptions

    from rigsync.launcher.plan import node_name
    from rigsync.nodes import fast_dds
    from rigsync.nodes.shell import READERS, Shell

    recording = _played(options.bag, options.name) if options.bag else None
    if recording:
        rig_file = recording.rig_file
    else:
        rig_file = RigFile(read_text(options.snapshot or options.rig), str(options.rig))
    driven = [name for name, stream in rig_file.rig.streams.items() if stream.driver]
    if options.name == "driver" and options.stream not in driven:
        cause = f"--stream '{options.stream}' is no stream with a driver"
        raise UsageError(cause, suggest(options.stream, driven))
    module = importlib.import_module(f"rigsync.nodes.{options.name}")
    # rclpy's own handler would shut ROS down under a recorder that is still closing its bag.
    rclpy.init(args=ros_args, signal_handler_options=SignalHandlerOptions.NO)
    try:
        kind = options.name
        name = f"driver_{options.stream}" if options.stream else node_name(kind, rig_file.rig)
        traffic = fast_dds.traffic_of(rig_file, options.stream)
        with fast_dds.roomy_transport(*traffic, is_reader=kind in READERS):
            node = Node(name, start_parameter_services=False)
        try:
            if kind == "recorder" and (profile := fast_dds.users_profile()):
                loss = "a recorder that stalls for a second may lose messages, which it counts"
                node.get_logger().warning(f"Fast DDS uses your profile {profile}, so {loss}")
            module.run(Shell(node, rig_file, options.data, options.stream, stopping, recording))
        finally:
            node.destroy_node()
    finally:
        rclpy.try_shutdown()


def _played(path: Path, kind: str) -> Recording:
    """Open the one bag at `path` as a recording, for a synchronizer to follow while it is played.

    Raise a `UsageError` unless `kind`, the kind of node, is "synchronizer" and the path holds
    exactly one bag.
    """
    from rigsync.bags.bag import Bag
    from rigsync.bags.discovery import find_bags
    from rigsync.episodes.recording import Recording

    if kind != "synchronizer" or len(bags := find_bags([path])) != 1:
        raise UsageError("--bag names one bag, for a synchronizer", "Give other nodes --rig.")
    return Recording(Bag(bags[0]))


def _stop_flag(parent_pid: int) -> threading.Event:
    """Return an event that is set on SIGINT, SIGTERM or SIGHUP, or when the parent process dies.

    It replaces the handlers of those signals, and starts a thread that watches, so that no node
    outlives its rig.
    """
    stopping = threading.Event()
    # Setting an Event inside a handler can deadlock with its `wait`. This queue is reentrant.
    signals: queue.SimpleQueue[int] = queue.SimpleQueue()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda received, _: signals.put(received))

    def watch() -> None:
        while os.getppid() == parent_pid:
            with contextlib.suppress(queue.Empty):
                signals.get(timeout=0.2)
                break
        stopping.set()

    threading.Thread(target=watch, daemon=True).start()
    return stopping


if __name__ == "__main__":
    main()
