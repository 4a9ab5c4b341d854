"""`rigsync console` on a pty, and a Joy topic, on a rig that lacks the extra 'web'."""

import contextlib
import os
import pty
import re
import subprocess
import sys
import termios
import threading
import time

import pytest
from rich.console import Console

from benches import FOLLOWER, Desk
from rigsync.bags.bag import Bag
from rigsync.cli.app import main
from rigsync.cli.console import PASTE_END, PASTE_START, Keyboard
from rigsync.cli.console_screen import screen
from rigsync.console.presses import FIRST_REPEAT_S
from rigsync.launcher.running import find_rig

RIGSYNC = [sys.executable, "-m", "rigsync"]
RIG = """\
schema: 1
rig: {id: bench, robot: arm}
fps: 30
recording: {pre_roll_s: 0.1, post_roll_s: 0.1}
console: {joy_topic: /joy, verdict_wait_s: 0, operators: [op-01, op-02]}
streams:
  ft: {topic: /ft, kind: wrench, rate_hz: 100, driver: sim_force}
"""


def typed(view, *texts):
    sent = []
    keyboard = Keyboard(
        lambda given: sent.append(given.model_dump(exclude={"time_s"}, exclude_defaults=True))
    )
    for text in texts:
        keyboard.type(text, view)
    return sent


def test_keys_have_the_pages_names_and_pasted_text_presses_none(tmp_path):
    sent = typed(
        Desk(tmp_path).view, " s\x1b[6~\x1bOA\x1b[15~\x1bs", f"{PASTE_START}r", PASTE_END, "\r"
    )
    assert [each["key"] for each in sent] == ["space", "s", "pagedown", "up", "enter"]


def test_tab_opens_the_pickers_but_not_during_an_episode(tmp_path):
    desk = Desk(tmp_path, "console: {operators: [op-01, op-02], scenes: [2, 1]}")
    picks = [{"task": "Lift it"}, {"operator": "op-02"}, {"scene": "2"}, {"key": "s"}]
    assert typed(desk.view, "\tLift x\x7fit\r2\r2\rs") == picks
    assert typed(desk.view, "\t\rop", "\x1b", "s") == [{"key": "s"}]
    desk.start()
    assert typed(desk.view, "\ts")[-1] == {"key": "s"}


def test_a_word_is_no_command_but_the_disarm_key_alone_is(tmp_path):
    desk, sent = Desk(tmp_path, FOLLOWER), []
    keyboard = Keyboard(lambda given: sent.append(given.key), desk.clock)

    def write(text):
        for key in [*text, *[""] * 5]:
            keyboard.type(key, desk.view)
            desk.wait(0.1)

    write("\tdra")
    desk.start()  # by a pedal
    write("wer add")
    assert sent == []
    write("d")
    assert sent == ["disarm"]


def test_text_stays_text_in_a_terminal(tmp_path):
    desk, console = Desk(tmp_path), Console(width=80)
    desk.set_shift(instruction="[red]Pick[/bold] \x1b[2J:cat:")
    with console.capture() as shown:
        console.print(screen(desk.view, False, ""))
    assert "[red]Pick[/bold]  [2J:cat:" in shown.get()


def test_it_needs_a_terminal(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["console"])
    assert "ssh -t" in capsys.readouterr().err


class Terminal(contextlib.AbstractContextManager):
    def __init__(self, *command):
        self.output = b""
        self.near, self.far = pty.openpty()
        environment = os.environ | {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"}
        self.process = subprocess.Popen(command, stdin=self.far, stdout=self.far, env=environment)
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with contextlib.suppress(OSError), os.fdopen(os.dup(self.near), "rb", 0) as near:
            while data := near.read(65536):
                self.output += data

    def shows(self, text):
        frame = self.output.rpartition(b"\x1b[H")[2].decode(errors="replace")
        return text in re.sub(r"\x1b\[[0-?]*[@-~]", "", frame).replace("\xa0", " ")

    def type(self, text):
        os.write(self.near, text.encode())

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.far)
        os.close(self.near)


@pytest.fixture
def up(ros_domain, tmp_path, wait_until):
    """`rigsync up`, where the web stack cannot be imported. Gives what it has printed."""
    (tmp_path / "rig.yaml").write_text(RIG)
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['uvicorn'] = None\n")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    command = [*RIGSYNC, "up", "--rig", tmp_path / "rig.yaml", "--data", tmp_path / "data"]
    with (tmp_path / "out").open("w") as out:
        process = subprocess.Popen(command, stdout=out, env=os.environ | {"PYTHONPATH": path})
    try:
        wait_until(lambda: "rigsync console" in (tmp_path / "out").read_text(), 120)
        yield (tmp_path / "out").read_text()
    finally:
        process.terminate()
        process.wait(150)


@pytest.mark.slow
def test_a_terminal_and_a_joystick_run_a_rig_that_has_no_page(up, ros_node, wait_until):
    from geometry_msgs.msg import WrenchStamped
    from sensor_msgs.msg import Joy

    from rigsync.nodes.client import RigClient

    assert "Console page: none. The pages need the extra 'web'" in up
    joy = ros_node.create_publisher(Joy, "/joy", 100)
    with (
        Terminal(*RIGSYNC, "console") as terminal,
        contextlib.closing(RigClient(find_rig())) as rig,
    ):

        def shown(text):
            wait_until(lambda: terminal.shows(text), 90, f"'{text}' in the terminal")

        def push(button):
            wait_until(joy.get_subscription_count)
            for is_down in 0, 1, 0, 1, 1, 0:
                joy.publish(Joy(buttons=[is_down * (n == button) for n in range(6)]))

        shown("Pick a task.")
        terminal.type("\tFüll 杯\r2\r\r")
        shown("operator op-02")
        shown("[space] Start")
        terminal.type(" ")
        shown(" RECORDING ")
        terminal.type("3")
        shown("Take 1 · failure · wrong object")
        record = Bag(rig.status().bag).record
        assert (record.instruction, record.reason) == ("Füll 杯", "wrong_object")

        shown("[space] Start")
        push(0)
        shown(" RECORDING ")
        push(2)
        shown("Take 2 · partial")

        # A second publisher makes the recorder end the episode, which is its own alarm.
        shown("[space] Start")
        time.sleep(FIRST_REPEAT_S)  # or it could pass for a repeat of the first start
        terminal.type(" ")
        shown(" RECORDING ")
        terminal.output = terminal.output.replace(b"\a", b"")
        rival = ros_node.create_publisher(WrenchStamped, f"{find_rig().namespace}/ft", 10)

        def interrupted():
            rival.publish(WrenchStamped())
            time.sleep(0.02)
            return terminal.shows("ALARM: The episode was interrupted: 'ft' has 2 publishers")

        wait_until(interrupted, 90)
        wait_until(lambda: b"\a" in terminal.output)

        terminal.process.terminate()
        assert terminal.process.wait(60) == 0
        assert termios.tcgetattr(terminal.far)[3] & termios.ECHO
        assert rig.status().episode.take == 3
