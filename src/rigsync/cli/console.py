"""`rigsync console`: the operator console in a terminal."""

from __future__ import annotations

import codecs
import contextlib
import math
import os
import re
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.live import Live

from rigsync.cli.console_screen import screen
from rigsync.cli.episode import Which
from rigsync.console.view import GONE_AFTER_S, ConsoleView, Input, Picker
from rigsync.launcher.running import find_rig
from rigsync.spec.errors import UsageError

POLL_S = 0.05
BELL_PERIOD_S = 1.0
WORD_GAP_S = 0.4  # The disarm key is part of a word if another comes this soon before or after it.
PASTE_START, PASTE_END = "\x1b[200~", "\x1b[201~"
_NAMES = {
    " ": "space",
    "\r": "enter",
    "\n": "enter",
    "\t": "tab",
    "\x7f": "backspace",
    "\b": "backspace",
    "\x1b": "escape",
    "\x1b[5~": "pageup",
    "\x1b[6~": "pagedown",
} | {
    f"\x1b{mode}{letter}": name
    for mode in "[O"
    for letter, name in zip("ABCD", ("up", "down", "right", "left"), strict=True)
}
_KEY = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1bO.|\x1b[ -~]|.", re.DOTALL)


def command(rig: Which = None) -> None:
    """Run episodes from the keyboard or a pedal. Leaving changes nothing on the rig."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        remedy = "Over SSH, use `ssh -t`. Scripts use `rigsync episode`."
        raise UsageError("The console needs a terminal", remedy)
    address = find_rig(rig)
    from rigsync.nodes.client import RigClient

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        contextlib.suppress(KeyboardInterrupt, EOFError),
        contextlib.closing(RigClient(address)) as client,
        _typing() as typed,
        Live(console=Console(), screen=True, auto_refresh=False) as live,
    ):
        keyboard = Keyboard(client.console_input)
        view, shown, heard_s, rung_s = None, None, 0.0, 0.0
        while True:
            text, now_s = typed(), time.monotonic()
            if (newer := client.console_view()) and (view or client.console_listens()):
                view, heard_s = newer, now_s
            is_gone = now_s - heard_s > GONE_AFTER_S
            if view and not is_gone:
                keyboard.type(text, view)
            if (state := (view, is_gone, keyboard.prompt(view), live.console.size)) != shown:
                shown = state
                live.update(screen(*state[:3]), refresh=True)
            is_unwatched = is_gone and view and view.phase == "recording"
            if view and (view.sounding or is_unwatched) and now_s - rung_s > BELL_PERIOD_S:
                rung_s = now_s
                live.console.bell()


class Keyboard:
    """Keys go to the rig, except while Tab has opened the pickers. Call `type` at every poll.

    The pickers stay open if an episode starts meanwhile, or the rest of a word would be commands.
    """

    def __init__(
        self, send: Callable[[Input], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._send, self._clock = send, clock
        self._asking: list[str] = []
        self._answer = ""
        self._is_pasting = False
        self._word_s = -math.inf  # when the last key of a word was typed
        self._disarm_s = math.inf  # when a disarm key that no word follows acts

    def type(self, text: str, view: ConsoleView) -> None:
        """Handle the text that was typed since the last poll, which may be empty.

        Keys go to the rig's console, except that Tab opens the questions on the task and ids, and
        then text answers those. Pasted text never presses a key. A disarm key that was typed alone
        during a question is sent once its wait is over, so call this at every poll.
        """
        for key in _KEY.findall(text):
            name = _NAMES.get(key, key)
            if key in (PASTE_START, PASTE_END):
                self._is_pasting = key == PASTE_START
            elif self._asking:
                self._watch_for_disarm(key, name, view)
                self._edit(key, "" if self._is_pasting else name, view)
            elif self._is_pasting:  # Pasted text must not press keys.
                continue
            elif name == "tab" and view.can_pick:
                self._asking, self._answer = list(view.pickers), ""
            elif name.isprintable():
                self._send(Input(key=name, time_s=time.time()))
        if self._clock() >= self._disarm_s:
            self._disarm_s = math.inf
            self._send(Input(key="disarm", time_s=time.time()))

    def prompt(self, view: ConsoleView | None) -> str:
        """Return the question that is being asked, with its options, or nothing if none is."""
        if not (view and self._asking):
            return ""
        name, picker = self._asking[0], view.pickers[self._asking[0]]
        options = "   ".join(f"{n}) {label}" for n, (_, label) in enumerate(picker.options, 1))
        now = f"Enter keeps '{picker.value}'" if picker.value else "Enter skips"
        return f"{options}\n{name.capitalize()} ({now}, Esc leaves): {self._answer}_".lstrip()

    def _watch_for_disarm(self, key: str, name: str, view: ConsoleView) -> None:
        """Schedule a disarm if its key is typed alone, and not as a letter of a word.

        A printable key acts only if no other comes within 0.4 s before or after it, so any other
        printable key cancels a waiting disarm. An unprintable one is due at once. Pasted text never
        disarms.
        """
        now_s, control = self._clock(), view.controls.get("disarm")
        is_disarm = control and name.lower() in control.keys and not self._is_pasting
        if is_disarm and not key.isprintable():
            self._disarm_s = now_s
        elif is_disarm and now_s - self._word_s >= WORD_GAP_S:
            self._disarm_s = min(self._disarm_s, now_s + WORD_GAP_S)
        elif key.isprintable():
            self._word_s, self._disarm_s = now_s, math.inf

    def _edit(self, key: str, name: str, view: ConsoleView) -> None:
        """Apply one key to the answer that is being typed, and send the answer on Enter.

        Tab acts as Enter, and both go on to the next question. An empty answer sends nothing, and
        Escape closes all the questions.
        """
        if name == "escape":
            self._asking = []
        elif name in ("enter", "tab"):
            asked, answer, self._answer = self._asking.pop(0), self._answer.strip(), ""
            if answer:
                self._send(Input.model_validate({asked: _chosen(view.pickers[asked], answer)}))
        elif name == "backspace":
            self._answer = self._answer[:-1]
        elif key.isprintable():
            self._answer += key


def _chosen(picker: Picker, answer: str) -> str:
    """Return the value of the option that the operator typed, by its value or its number from 1.

    An option's value wins over its place in the list. Any other answer is returned as it is.
    """
    numbered = {str(n): value for n, (value, _) in enumerate(picker.options, 1)}
    return answer if answer in numbered.values() else numbered.get(answer, answer)


@contextlib.contextmanager
def _typing() -> Iterator[Callable[[], str]]:
    """Read keys unbuffered in this block, by a function that waits at most `POLL_S` for them.

    The function returns '' if none came, and raises `EOFError` when the terminal has closed. Pasted
    text arrives between markers. The terminal's settings are restored afterwards.
    """
    terminal = sys.stdin.fileno()
    before, decoder = termios.tcgetattr(terminal), codecs.getincrementaldecoder("utf-8")("ignore")

    def typed() -> str:
        if not select.select([terminal], [], [], POLL_S)[0]:
            return ""
        if not (data := os.read(terminal, 4096)):
            raise EOFError
        return decoder.decode(data)

    tty.setcbreak(terminal)
    print("\x1b[?2004h", end="", flush=True)  # Asks the terminal to mark what is pasted.
    try:
        yield typed
    finally:
        with contextlib.suppress(OSError, termios.error):  # The connection may be gone.
            print("\x1b[?2004l", end="", flush=True)
            termios.tcsetattr(terminal, termios.TCSAFLUSH, before)
