"""A robot that is none of the rig's: simulated devices, as nodes of their own on plain topics."""

import contextlib
import subprocess
import sys

import yaml


class ForeignRobot(contextlib.ExitStack):
    """Publishes the streams of the rig file `text`. `rig_path` takes them, and has no drivers."""

    def __init__(self, folder, text):
        super().__init__()
        self._path, self.rig_path = folder / "robot.yaml", folder / "rig.yaml"
        self._path.write_text(text)
        rig = yaml.safe_load(text)
        self.processes = {name: self.start(name) for name in rig["streams"]}
        for stream in rig["streams"].values():
            del stream["driver"]
        self.rig_path.write_text(yaml.safe_dump(rig, sort_keys=False))

    def start(self, stream):
        """Start one more publisher of that stream."""
        node = [sys.executable, "-m", "rigsync.nodes", "driver", "--stream", stream]
        process = self.enter_context(subprocess.Popen([*node, "--rig", self._path]))
        self.callback(process.terminate)
        return process
