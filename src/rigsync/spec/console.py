"""The rig file's `console:`."""

from __future__ import annotations

import re
from typing import Any

from pydantic import Field, field_validator, model_validator

from rigsync.spec.model import Id, Model, OwnReason, Several, Topic, problem, suggest
from rigsync.spec.vocabulary import Reason

# Those that an operator can tell, unless the lab names its own. The others are the rig's.
REASONS = (
    Reason.MISSED_GRASP.value,
    Reason.DROPPED_OBJECT.value,
    Reason.WRONG_OBJECT.value,
    Reason.COLLISION.value,
    Reason.OPERATOR_ERROR.value,
    Reason.SCENE_ERROR.value,
    Reason.HARDWARE_FAULT.value,
    Reason.OTHER.value,
)
OUTCOMES = ("success", "partial", "failure")
ACTION_KEYS = {
    "start": ("space", "button0"),
    "success": ("s", "button1"),
    "partial": ("p", "button2"),
    "failure": ("f", "button3"),
    "redo": ("r", "button4"),
    "undo": ("u",),
    "next_block": ("n", "button5"),
    "mute": ("m",),
    "arm": ("e",),
    "disarm": ("d",),
    "hand_over": ("h",),
    "take_over": ("t",),
    "subtask": ("k",),
}
NAMED_KEYS = ("space", "enter", "backspace", "left", "right", "up", "down", "pageup", "pagedown")
# Actions of different groups are never on offer together, so one pedal can serve them in turn.
_TURNS = {"start": 0, "next_block": 1, **dict.fromkeys(OUTCOMES, 2)}


class ConsoleSettings(Model):
    """The settings of the operator's console.

    Attributes:
        host, port: Where the page is served. The port is by default the first that is free from
            8750 on, and 0 takes any.
        block_episodes: Episodes in a block. Each combination of session, operator, scene and task
            counts its own.
        reset_s: The reset timer. It is a guide, and neither starts an episode nor holds one back.
        verdict_wait_s: How long after an episode a start waits for its verdict.
        preview_hz: Images a second for each camera on the page. H.264 topics have no preview.
        operators, scenes: What the pickers offer. With no list, the id is typed.
        reasons: Your own failure reasons, in place of the usual ones. The first nine get the keys
            `1` to `9`, and `rigsync episode stop --reason` takes them too.
        joy_topic: A `sensor_msgs/Joy` topic, such as `/joy`. The rig then keeps your ROS domain.
        keys: By action, one character, `space`, `enter`, `backspace`, `left`, `right`, `up`,
            `down`, `pageup`, `pagedown` or `button0` to `button99`, or a list of those. The action
            loses its default keys, and the key its default meaning. `start`, `next_block` and one
            outcome may share a key, which then corrects no outcome.
    """

    host: str = "127.0.0.1"
    port: int | None = Field(default=None, ge=0, le=65535)
    block_episodes: int = Field(default=25, ge=1, le=10_000)
    reset_s: float = Field(default=10.0, ge=0, le=3600)
    verdict_wait_s: float = Field(default=30.0, ge=0, le=3600)
    preview_hz: float = Field(default=5.0, gt=0, le=30)
    operators: Several[Id] = ()
    scenes: Several[Id] = ()
    reasons: Several[OwnReason] = Field(default=REASONS, max_length=20)
    joy_topic: Topic | None = None
    keys: dict[str, tuple[str, ...]] = {}

    @field_validator("keys", mode="before")
    @classmethod
    def _one_key_is_a_list(cls, value: Any) -> Any:
        """Turn each action's key or keys into a list of lower-case text."""
        if not isinstance(value, dict):
            return value
        lists = {a: keys if isinstance(keys, list | tuple) else [keys] for a, keys in value.items()}
        return {a: [str(k).lower() for k in keys if k is not None] for a, keys in lists.items()}

    @model_validator(mode="after")
    def _check_keys(self) -> ConsoleSettings:
        """Refuse unknown actions and keys, and a key that two actions need at once.

        Refuse also a reason for failure that is repeated, is one character, or names an action.
        """
        holders: dict[str, list[str]] = {}
        for reason in self.reasons:
            if reason in ACTION_KEYS or len(reason) == 1 or self.reasons.count(reason) > 1:
                raise problem("reasons", f"'{reason}' has a meaning already", "Use another word.")
        for action, keys in self.keys.items():
            at = ("keys", action)
            if action not in (actions := [*ACTION_KEYS, *self.reasons]):
                raise problem(at, f"no action '{action}'", suggest(action, actions))
            for key in dict.fromkeys(keys):
                if key not in NAMED_KEYS and not re.fullmatch(r"\S|button(0|[1-9]\d?)", key):
                    remedy = f"Use one character, button0 to button99, {', '.join(NAMED_KEYS)}."
                    raise problem(at, f"'{key}' is no key", remedy)
                for holder in holders.setdefault(key, []):
                    if not {action, holder} <= set(_TURNS) or _TURNS[action] == _TURNS[holder]:
                        remedy = "Only start, next_block and one outcome can share a key."
                        raise problem(at, f"'{key}' is the key of {holder} too", remedy)
                holders[key].append(action)
        return self

    @property
    def key_map(self) -> dict[str, tuple[str, ...]]:
        """Return the keys and buttons of every action, with the defaults for those not set.

        The reasons for failure are actions too, and the first nine default to the digits. A key
        that the rig file uses loses its default meaning.
        """
        used = {key for keys in self.keys.values() for key in keys}
        numbered = {name: ((str(n),) if n <= 9 else ()) for n, name in enumerate(self.reasons, 1)}
        return {
            action: self.keys.get(action, tuple(key for key in keys if key not in used))
            for action, keys in (ACTION_KEYS | numbered).items()
        }
