"""Draw the console's view in a terminal. What matters most is at the top, should it be cut off."""

from __future__ import annotations

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from rigsync.console.view import ConsoleView, Light
from rigsync.spec.console import ACTION_KEYS

_STYLES = {"good": "green", "warn": "yellow", "bad": "red", "muted": "dim", "accent": "cyan"}
_ALARM = "bold white on red"


def screen(view: ConsoleView | None, is_gone: bool, prompt: str) -> RenderableType:
    """Build the terminal console's whole screen, or the line that says why there is none.

    That line shows if there is no `view` yet, or if the console node `is_gone`. `prompt` is the
    question that is being asked, or ''.
    """
    if view is None:
        return _text("Waiting for the rig's console node. Ctrl-C leaves.")
    if is_gone:
        return _text(" The console node does not answer. The recorder may still run. ", _ALARM)
    return Group(*_episode(view, prompt), Text(), *_keys(view), Text(), *_health(view))


def _episode(view: ConsoleView, prompt: str) -> Iterator[Text]:
    """Yield the screen's lines on alarms, the current episode and the last one."""
    for alarm in view.alarms:
        yield _text(f" ALARM: {alarm} ", _ALARM)
    times = [f"{s // 60}:{s % 60:02d}" for s in (view.timer_s, view.timer_limit_s) if s is not None]
    yield Text("  ").join(
        [
            _text(f" {view.headline.text.upper()} ", f"bold reverse {_STYLES[view.headline.tone]}"),
            _text(" / ".join(times), "bold"),
            _text(view.hint),
        ]
    )
    yield from (_text(line, "bold yellow") for line in [*prompt.splitlines(), view.notice] if line)
    yield _text(view.instruction or "(no task)", "bold")
    if view.success_rule:
        yield _text(f"Success: {view.success_rule}", "dim")
    if view.subtask:
        yield _text(f"Subtask {view.subtask}", "cyan")
    ids = [f"{name} {view.pickers[name].value or '-'}" for name in ("operator", "scene")]
    progress = f"Block {view.block}: {len(view.outcomes)} of {view.block_episodes}"
    yield _text("   ".join([progress, f"rig {view.rig_id}", *ids]))
    if view.last:
        yield Text.assemble(_light(view.last.verdict), "  ", _text(view.last.title))
        yield from (_text(f"  {finding}", "dim") for finding in view.last.findings)


def _keys(view: ConsoleView) -> Iterator[Text]:
    """Yield the screen's lines that say which keys do what now."""
    rows: dict[bool, list[Text]] = {False: [], True: []}
    for action, control in view.controls.items():
        key = next((key for key in control.keys if not key.startswith("button")), None)
        if key and control.enabled:
            hint = f"[{key}] {control.label}".replace(" ", "\N{NO-BREAK SPACE}")
            is_reason = action not in ACTION_KEYS
            rows[is_reason].append(_text(hint, "" if is_reason else "bold"))
    own = ("[tab] Pick  " if view.can_pick else "") + "[ctrl-c] Leave"
    yield Text("  ").join([*rows[False], _text(own, "dim")])
    if rows[True]:
        yield Text("  ").join([_text("Why it failed:", "dim"), *rows[True]])


def _health(view: ConsoleView) -> Iterator[RenderableType]:
    """Yield the screen's status lights, its table of streams, and any warnings."""
    yield Text("   ").join(map(_light, view.lights))
    table = Table(
        "stream", "rate", "skew", "", "latency", box=None, pad_edge=False, header_style="dim"
    )
    for stream in view.streams:
        timing = _light(stream.timing) if stream.timing else ""
        table.add_row(_text(stream.name), stream.rate, stream.skew, _light(stream), timing)
    yield table
    yield from (_text(warning, "yellow") for warning in view.warnings)


def _light(light: Light) -> Text:
    """Return a status light's text in its colour."""
    return _text(light.text, _STYLES[light.tone])


def _text(words: str, style: str = "") -> Text:
    """Make text for the terminal, with control characters blanked and no markup applied."""
    return Text("".join(c if c.isprintable() or c == "\xa0" else " " for c in words), style)
