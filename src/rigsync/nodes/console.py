"""The console node: joins the `ConsoleController` to the page, terminals and a Joy topic."""

from __future__ import annotations

import contextlib
import math
import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from pydantic import ValidationError
from rclpy.node import Node
from sensor_msgs.msg import Joy
from std_msgs.msg import String

from rigsync.console.controller import ConsoleController
from rigsync.console.presses import Buttons
from rigsync.console.preview import Preview
from rigsync.console.view import HEARTBEAT_S, INPUT_TOPIC, VIEW_TOPIC, Input
from rigsync.console.vitals import CLEAN_SURVEYS
from rigsync.launcher.preflight import Survey, judge
from rigsync.launcher.running import RigAddress
from rigsync.nodes.bridge import to_rgb
from rigsync.nodes.client import RigClient
from rigsync.nodes.middleware import guards_in_force
from rigsync.nodes.preflight import LIMIT_S, listen
from rigsync.nodes.raw import RawSubscription, publish
from rigsync.nodes.shell import Shell, statuses_of
from rigsync.recorder.control import Status
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.program import load_program
from rigsync.spec.stream import absolute
from rigsync.sync.measured import MeasuredLatencies
from rigsync.sync.topics import DIAGNOSTICS_TOPIC, STATUS_TOPIC

TICK_S = 0.05
SURVEY_REST_S = 4.0


def run(shell: Shell) -> None:
    """Run the console node: take the operator's input, and publish and serve the view."""
    settings, inputs = shell.rig.console, queue.SimpleQueue[Input]()
    previews = {
        name: Preview(stream, 1 / settings.preview_hz, to_rgb)
        for name, stream in shell.rig.streams.items()
        if stream.is_image
    }
    cameras = [_PreviewFeed(shell, name, preview) for name, preview in previews.items()]
    measured = MeasuredLatencies(shell.rig_file, shell.data)
    publisher = shell.publisher(String, VIEW_TOPIC, latched=True)
    with contextlib.ExitStack() as stack:
        controller = stack.enter_context(_controller(shell))
        topics = _ConsoleTopics(shell, controller)
        controller.page, show = _serve_page(shell, stack, inputs.put, previews)
        surveys = stack.enter_context(_surveys(shell, lambda: topics.is_idle))
        last_text, last_s = "", -math.inf
        while not shell.stopping.is_set():
            shell.beat()
            try:
                given = [inputs.get(timeout=TICK_S)]
            except queue.Empty:
                given = []
            for event in given + topics.listen():
                controller.take(event)
            while not surveys.empty():
                controller.vitals.hear_survey(surveys.get())
            measured.refresh()
            controller.vitals.latencies = measured.latencies
            controller.tick()
            text = controller.view().model_dump_json()
            if text != last_text or time.monotonic() - last_s > HEARTBEAT_S:
                last_text, last_s = text, time.monotonic()
                publish(publisher, String(data=text))
                show(text)
            for camera in cameras:
                camera.tick()


@contextlib.contextmanager
def _controller(shell: Shell) -> Iterator[ConsoleController]:
    """Make the console's controller, with its clients of the recorder and the arms.

    Leaving the block also tells the whole node to stop, which ends the calls that still wait.
    """

    def require_rig() -> None:
        if shell.stopping.is_set():
            raise DataError("The rig is shutting down", "Start it again.")

    def require_recorder() -> None:
        require_rig()
        if not controller.vitals.has_recorder(time.monotonic()):
            raise DataError("The recorder does not answer", "Look at the rig's output.")

    address = RigAddress(
        rig_id=shell.rig.rig.id,
        rig_path=Path(shell.rig_file.origin),
        data=shell.data,
        namespace=shell.node.get_namespace(),
        environment={},
    )
    client = partial(RigClient, address, shell.node.context)
    with (
        contextlib.closing(client("console_episodes", require_recorder)) as episodes,
        contextlib.closing(client("console_arms", require_rig)) as two,
        ThreadPoolExecutor(1) as lane,
        ThreadPoolExecutor(1) as arm_lane,
    ):
        program = load_program(shell.rig_file)
        controller = ConsoleController(
            shell.rig, program, shell.data, (episodes, two), (lane, arm_lane)
        )
        try:
            yield controller
        finally:
            shell.stopping.set()  # which ends the calls that still wait


@contextlib.contextmanager
def _surveys(shell: Shell, is_idle: Callable[[], bool]) -> Iterator[queue.SimpleQueue[list[str]]]:
    """Repeat the preflight checks in a thread while `is_idle()`, and give a queue of the results.

    Each result lists one run's failures, and is empty for a clean run. A run that an episode cuts
    short gives none. Leaving the block also tells the whole node to stop.
    """
    results = queue.SimpleQueue[list[str]]()
    node = Node("console_fitness", start_parameter_services=False, enable_rosout=False)

    def is_wanted() -> bool:
        return is_idle() and not shell.stopping.is_set()

    def keep_surveying() -> None:
        guards, clean_runs = guards_in_force(node), 0
        while not shell.stopping.wait(TICK_S):
            if is_wanted():
                survey = Survey(guards=guards)
                listen(node, shell.rig, survey, time.monotonic() + LIMIT_S, is_wanted)
                if is_wanted():
                    checks = judge(shell.rig_file, survey, shell.data)
                    failures = [f"{c.subject}: {c.message}" for c in checks if c.result == "fail"]
                    results.put(failures)
                    clean_runs = 0 if failures else clean_runs + 1
                    # Until then it must miss nothing, or a fault that comes and goes might hide.
                    if clean_runs >= CLEAN_SURVEYS:
                        shell.stopping.wait(SURVEY_REST_S)

    thread = threading.Thread(target=keep_surveying, daemon=True)
    thread.start()
    try:
        yield results
    finally:
        shell.stopping.set()
        thread.join()
        node.destroy_node()


def _serve_page(
    shell: Shell,
    stack: contextlib.ExitStack,
    take: Callable[[Input], None],
    previews: Mapping[str, Preview],
) -> tuple[str, Callable[[str], None]]:
    """Serve the console's page until `stack` closes, and return its URL and a view sender.

    `take` gets the page's inputs. The rig runs without a page too: if it cannot be served, log a
    warning, and return the reason in place of the URL, with a sender that does nothing.
    """
    try:
        from rigsync.web.console import serving_console

        address, show = stack.enter_context(serving_console(shell.rig.console, take, previews))
    except UsageError as error:
        text = f"none. {error}"
        shell.log.warning(f"Console page: {text}")
        return text, lambda _: None
    shell.log.info(f"Console page: {address}")
    return address, show


class _ConsoleTopics:
    """The topics that the controller listens to."""

    def __init__(self, shell: Shell, controller: ConsoleController) -> None:
        """Subscribe to the status, diagnostics, inputs and gamepad that the console follows."""
        self._shell, self._controller, self._buttons = shell, controller, Buttons()
        self.is_idle = False  # and able to start: what refuses a start is shown already
        node, joy_topic = shell.node, shell.rig.console.joy_topic
        self._diagnostics, self._status, self._inputs = (
            RawSubscription(node, node.resolve_topic_name(topic))
            for topic in (DIAGNOSTICS_TOPIC, STATUS_TOPIC, INPUT_TOPIC)
        )
        self._joy = RawSubscription(node, absolute(joy_topic)) if joy_topic else None

    def listen(self) -> list[Input]:
        """Pass new statuses and diagnostics to the controller, and return new operator inputs.

        Those come from the input topic and the gamepad, and a malformed one is only logged.
        `is_idle` is brought up to date too.
        """
        for array in self._diagnostics.messages():
            for status in statuses_of(array):
                self._controller.vitals.hear(status, time.monotonic())
        for message in self._status.messages():
            self._controller.follow(now := Status.model_validate_json(message.data))
            self.is_idle = now.state == "idle" and not now.problems
        inputs = []
        for message in self._inputs.messages():
            try:
                inputs.append(Input.model_validate_json(getattr(message, "data", "")))
            except ValidationError:
                self._shell.log.warning(f'{INPUT_TOPIC} takes JSON such as {{"key": "start"}}')
        for raw in self._joy.drain() if self._joy else ():
            if self._joy and self._joy.message_class is Joy:
                inputs += self._buttons.changes(self._joy.decode(raw).buttons, raw.sent_ns / 1e9)
            else:
                self._shell.log.warning("'joy_topic' is no sensor_msgs/Joy", once=True)
        return inputs


class _PreviewFeed(RawSubscription):
    """Subscribed only while someone watches."""

    def __init__(self, shell: Shell, name: str, preview: Preview) -> None:
        """Prepare to feed a camera's preview at the console's rate, without subscribing yet."""
        super().__init__(shell.node, shell.topic(name), rate_hz=0.5)  # the shortest queue
        self._preview, self._period_s = preview, 1 / shell.rig.console.preview_hz
        self._due_s = 0.0

    def tick(self) -> None:
        """Show the newest frame if one is due. Pause the subscription while nobody watches."""
        if not self._preview.is_watched:
            self.pause()
        elif (arrived := self.drain()) and time.monotonic() >= self._due_s:
            self._due_s = max(self._due_s + self._period_s, time.monotonic())
            self._preview.show(self.decode(arrived[-1]))
