"""Load a rig file."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from rigsync.spec.rig import Rig
from rigsync.spec.yaml_file import YamlFile, read_text


class RigFile(YamlFile):
    """A checked rig beside the text that it came from, which bags store."""

    def __init__(
        self,
        text: str,
        origin: str = "The rig file",
        changes: Sequence[str] = (),
        is_stored: bool = False,
    ) -> None:
        """Parse and validate a rig file's text, or raise a `UsageError`.

        `changes` are KEY=VALUE settings, which apply to `rig` but not to `text`; a stream that is
        set to null is removed. `origin` names the file in errors, and relative paths start from its
        folder. With `is_stored`, it may name checks that this host lacks.
        """
        super().__init__(text, origin, is_stored)
        self.folder = Path(origin).parent
        self.changes = tuple(changes)
        for setting in changes:
            self.change(setting)
        if changes and isinstance(self.data.get("streams"), dict):
            self._drop_null_streams()
        self.rig = self.validate(Rig, self.data)
        for name, stream in self.rig.streams.items():
            if stream.definitions:
                folder = str(self.beside(stream.definitions))
                self.rig.streams[name] = stream.model_copy(update={"definitions": folder})

    def beside(self, path: str) -> Path:
        """Resolve a path that the rig file gives: expand `~`, and start from the file's folder."""
        return self.folder / Path(path).expanduser()

    def _drop_null_streams(self) -> None:
        """Remove from `data` the streams that a change has set to null.

        If the lead goes, the first camera left leads. A `reference`, a `follows` or a check limit
        that names such a stream goes with it.
        """
        given = self.data["streams"]
        changed_keys = {change.partition("=")[0].strip() for change in self.changes}
        kept = {
            n: k for n, k in given.items() if k is not None or f"streams.{n}" not in changed_keys
        }
        self.data["streams"] = kept
        cameras = (n for n, k in kept.items() if isinstance(k, dict) and k.get("kind") == "camera")
        gone = given.keys() - kept.keys()
        for key, successor in ("lead", next(cameras, None)), ("reference", None):
            if str(self.data.get(key)) in gone:
                self.data[key] = successor
        for keys in kept.values():
            if isinstance(keys, dict) and str(keys.get("follows")) in gone:
                del keys["follows"]
        if isinstance(checks := self.data.get("checks"), dict):
            for key, limits in checks.items():
                if isinstance(limits, dict):  # They are by dimension, such as `arm.gripper`.
                    checks[key] = {k: v for k, v in limits.items() if k.split(".")[0] not in gone}

    @classmethod
    def load(cls, path: Path) -> RigFile:
        """Read and validate a rig file."""
        return cls(read_text(path), str(path))
