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
        self.rig = self.validate(Rig, self.data)
        for name, stream in self.rig.streams.items():
            if stream.definitions:
                found = str(self.folder / Path(stream.definitions).expanduser())
                self.rig.streams[name] = stream.model_copy(update={"definitions": found})

    @classmethod
    def load(cls, path: Path) -> RigFile:
        return cls(read_text(path), str(path))
