"""Read YAML that people typed into a model, with errors that name the line."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from rigsync.spec.errors import UsageError
from rigsync.spec.secrets import without_secrets

MAX_BYTES = 1 << 20
MAX_DEPTH = 16
MAX_VALUES = 100_000

M = TypeVar("M", bound=BaseModel)
Location = tuple[str | int, ...]
# The changes to a rig file that have an option of their own.
KEEP_FACES, BLUR_FACES, CUT_CLAPS = "faces=keep", "faces=blur", "cut_claps=true"
_AS_FLAGS = {KEEP_FACES: "--keep-faces", BLUR_FACES: "--blur-faces", CUT_CLAPS: "--cut claps"}


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    """Return the text of a file in UTF-8 or UTF-16, without its byte-order mark.

    Raise a `UsageError` if it is unreadable, too large or not text.
    """
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}", "Check the path.") from None
    if len(data) > max_bytes:
        cause = f"{path} is larger than {max_bytes >> 20} MiB"
        raise UsageError(cause, "Check that this is the file you meant.")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        remedy = "Save it as UTF-8; a spreadsheet calls that 'CSV UTF-8'."
        raise UsageError(f"{path}, line {line}: not UTF-8 text", remedy) from None


def as_typed(setting: str) -> str:
    """Return the command-line option that makes a KEY=VALUE change to a rig file.

    That is `--set KEY=VALUE`, unless it has an option of its own, such as `--without top`.
    """
    if setting in _AS_FLAGS:
        return _AS_FLAGS[setting]
    stream = left_out_stream(setting)
    return f"--without {stream}" if stream else f"--set {setting}"


def left_out_stream(setting: str) -> str | None:
    """Return NAME if a change to a rig file is `streams.NAME=null`, which removes it, or None."""
    match = re.fullmatch(r"streams\.(.+)=null", setting)
    return match[1] if match and "." not in match[1] else None


class YamlFile:
    """A parsed file that remembers the line of every key.

    Scalars stay text until a model gives them a type, so `id: 007`, `joints: [no]` and
    `protocol_version: 1.10` mean what they say. With `is_stored`, the text comes from a bag, a
    store or a dataset, and may name plug-ins that this host lacks.
    """

    def __init__(self, text: str, origin: str, is_stored: bool = False) -> None:
        """Parse YAML into `data`, with scalars left as text, and remember the line of every key.

        `origin` names the file in errors. With `is_stored`, it may name plug-ins that this host
        lacks. Raise a `UsageError` unless it is a valid mapping.
        """
        self._is_stored = is_stored
        # Pasted text brings no-break spaces, which nobody can see, or type to match them.
        self.text = text.replace("\xa0", " ")
        self.origin = origin
        self._lines: dict[Location, int] = {}
        self._values = 0
        try:
            self._limit_nesting()
            root = yaml.compose(self.text, yaml.SafeLoader)
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            where = f"{origin}, line {mark.line + 1}" if mark else origin
            cause = f"{where}: not valid YAML ({getattr(error, 'problem', None) or error})"
            raise UsageError(cause, "Check brackets, quotes and indentation (no tabs).") from None
        if not isinstance(root, yaml.MappingNode):
            raise UsageError(f"{origin} holds no 'key: value' lines", "Start from an example.")
        self.data: dict[str, Any] = self._plain(root, ())

    def change(self, setting: str) -> None:
        """Apply `path.to.key=VALUE` to `data`, but not to `text`, and name the change in `origin`.

        The value is read as YAML, and missing parents are made. Raise a `UsageError` if the setting
        has no `=`, or its path leads through something that is no mapping.
        """
        path, equals, value = setting.partition("=")
        *parents, key = (part.strip() for part in path.split("."))
        holder: Any = self.data
        for parent in parents:
            holder = holder.setdefault(parent, {}) if isinstance(holder, dict) else None
        if not equals or not isinstance(holder, dict):
            remedy = "Write KEY=VALUE, such as fps=15 or streams.top.size=[320,240]."
            raise UsageError(f"--set '{setting}' sets no key", remedy)
        holder[key] = YamlFile(f"value: {value}", f"--set '{setting}'").data["value"]
        self.origin += f" with {as_typed(setting)}"

    def validate(self, model: type[M], data: object, at: Location = ()) -> M:
        """Validate `data`, which stands at `at` in this file, as a model, and return the model.

        Raise a `UsageError` that names the line of the first fault.
        """
        try:
            return model.model_validate(data, context={"is_typed": not self._is_stored})
        except ValidationError as errors:
            error = errors.errors()[0]
        location = (*at, *(part for part in error["loc"] if part != "[key]"))
        if error["type"] == "rigsync":
            context = error["ctx"]
            raise self.error((*location, *context["key"]), context["cause"], context["remedy"])
        if error["type"] == "missing":
            raise self.error(location[:-1], f"'{location[-1]}' is missing", "Add it.")
        expected = error["msg"].replace("Input should", "It should").split(", unable")[0]
        if error["type"] == "model_type":
            expected = "It should hold 'key: value' pairs"
        raise self.error(
            location, f"{without_secrets(repr(error['input'])):.60} is not valid", f"{expected}."
        )

    def error(self, at: Location, cause: str, remedy: str) -> UsageError:
        """Make an error that names the file, and the line of the key path `at` or of its parent.

        Secrets in URLs are taken out of the cause.
        """
        known = next((at[:n] for n in range(len(at), 0, -1) if at[:n] in self._lines), None)
        where = f", line {self._lines[known]} ({'.'.join(map(str, at))})" if known else ""
        return UsageError(
            f"{without_secrets(self.origin)}{where}: {without_secrets(cause)}", remedy
        )

    def _limit_nesting(self) -> None:
        """Refuse a file that is nested too deeply, before it is parsed in full."""
        # The composer recurses, so the depth is counted on the event stream first.
        depth = 0
        for event in yaml.parse(self.text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise self.error((), f"nested deeper than {MAX_DEPTH} levels", "Flatten it.")

    def _plain(self, node: yaml.Node, at: Location, depth: int = 0) -> Any:
        """Turn a YAML node into dicts, lists, texts and None, and note the line of each key.

        Merge keys are applied. `at` is the node's path in the file. Raise a `UsageError` for a key
        that is repeated or no plain word, or for too large a file.
        """
        self._values += 1
        if self._values > MAX_VALUES or depth > MAX_DEPTH:
            cause = f"expands past {MAX_VALUES} values or {MAX_DEPTH} levels"
            raise self.error((), cause, "Remove the aliases that repeat or contain themselves.")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value.strip()
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(item, (*at, i), depth + 1) for i, item in enumerate(node.value)]
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise self.error(at, "a list or a mapping stands as a key", "Use a plain word.")
            key = key_node.value.strip()
            if key == "<<":
                bases = self._plain(value, at, depth + 1)
                for base in bases if isinstance(bases, list) else [bases]:
                    if not isinstance(base, dict):
                        raise self.error(at, "'<<' merges something else", "Point it at a mapping.")
                    merged = base | merged
                continue
            self._lines[(*at, key)] = key_node.start_mark.line + 1
            if key in own:
                raise self.error((*at, key), f"'{key}' is given twice", "Keep one of them.")
            own[key] = self._plain(value, (*at, key), depth + 1)
        return merged | own
