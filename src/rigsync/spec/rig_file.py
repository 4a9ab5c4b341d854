"""Load a rig file."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from rigsync.spec.rig import Rig
from rigsync.spec.yaml_file import YamlFile, read_text


class RigFile(YamlFile):
    """A checked rig beside the text that it came from, which bags store verbatim."""

    def __init__(
        self,
        text: str,
        origin: str = "The rig file",
        changes: Sequence[str] = (),
        is_stored: bool = False,
    ) -> None:
        super().__init__(text, origin, is_stored)
        self.folder = Path(origin).parent  # Paths in the file are relative to it.
        self.changes = tuple(changes)
        for setting in changes:
            self.change(setting)
        if changes and isinstance(self.data.get("streams"), dict):
            self._drop_null_streams()
        self.rig = self.validate(Rig, self.data)
        for name, stream in self.rig.streams.items():
            if stream.definitions:
                found = str(self.folder / Path(stream.definitions).expanduser())
                self.rig.streams[name] = stream.model_copy(update={"definitions": found})

    def _drop_null_streams(self) -> None:
        """If the lead goes, the next camera leads."""
        given = self.data["streams"]
        told = {each.partition("=")[0].strip() for each in self.changes}
        kept = {n: k for n, k in given.items() if k is not None or f"streams.{n}" not in told}
        self.data["streams"] = kept
        cameras = (n for n, k in kept.items() if isinstance(k, dict) and k.get("kind") == "camera")
        for key, successor in ("lead", next(cameras, None)), ("reference", None):
            if str(self.data.get(key)) in given.keys() - kept.keys():
                self.data[key] = successor

    @classmethod
    def load(cls, path: Path) -> RigFile:
        return cls(read_text(path), str(path))
