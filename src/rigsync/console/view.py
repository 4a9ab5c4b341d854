"""What passes between the console and its fronts: a view goes out, and an `Input` comes in.

Both are JSON in a `std_msgs/String`. `console/view` is latched and comes at least twice a second.
It is worded for people and may change, so programs read `episode/status` instead.
"""

from __future__ import annotations

from typing import Literal

from rigsync.spec.model import Model

# Relative to the rig's namespace.
VIEW_TOPIC = "console/view"
INPUT_TOPIC = "console/input"
# A view is sent at least this often, so that a front can tell when the console is gone.
HEARTBEAT_S = 0.5
GONE_AFTER_S = 2.0

Tone = Literal["good", "warn", "bad", "muted", "accent"]
Phase = Literal["blocked", "ready", "recording", "saving", "checking", "reset", "block_done"]


class Input(Model):
    """A key or an action's name that was pressed or `released`, or else new picks.

    `time_s` is when, by the front's own clock: a delay on the way must not make a bounce a press.
    """

    key: str = ""
    released: bool = False
    time_s: float | None = None
    task: str | None = None
    operator: str | None = None
    scene: str | None = None


class Light(Model):
    text: str
    tone: Tone


class StreamView(Light):
    name: str
    rate: str = ""
    skew: str = ""
    timing: Light | None = None  # of a camera


class Picker(Model):
    """`options` gives a label for each value. Without any, the value is typed."""

    value: str
    options: tuple[tuple[str, str], ...] = ()


class ActionKeys(Model):
    label: str
    keys: tuple[str, ...]
    enabled: bool


class LastView(Model):
    title: str
    verdict: Light
    findings: tuple[str, ...] = ()


class ConsoleView(Model):
    """All in words already, so that every front says the same."""

    rig_id: str
    page: str  # its address, or why there is none
    phase: Phase
    headline: Light
    hint: str
    timer_s: int | None = None
    timer_limit_s: int | None = None
    instruction: str
    success_rule: str
    subtask: str = ""
    block: int
    block_episodes: int
    outcomes: tuple[str, ...]  # of the block's episodes that count
    last: LastView | None = None
    alarms: tuple[str, ...]
    sounding: bool
    notice: str
    warnings: tuple[str, ...]
    streams: tuple[StreamView, ...]
    lights: tuple[Light, ...]  # clocks, disk, followers and who has control
    pickers: dict[str, Picker]
    can_pick: bool
    controls: dict[str, ActionKeys]
    cameras: tuple[str, ...]
    preview_hz: float
