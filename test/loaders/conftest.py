"""The real loaders, in the environments that `.ci/loaders` builds."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest


class Loader:
    """One process serves every test, because importing a loader takes longer than most of them."""

    def __init__(self, prefix, probe, scratch):
        self.bin, self.scratch = prefix / "bin", scratch
        self.environment = {
            "PATH": f"{self.bin}{os.pathsep}{os.defpath}",
            "HOME": str(scratch),
            "HF_HUB_OFFLINE": "1",
            "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
            "OMP_NUM_THREADS": "1",
            "TF_CPP_MIN_LOG_LEVEL": "2",
        }
        self.process = subprocess.Popen(
            [self.bin / "python", Path(__file__).with_name(probe)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self.environment,
            text=True,
        )

    def error_of(self, job, **arguments):
        """The job's traceback, or None."""
        request = json.dumps({"job": job, **arguments}, default=str)
        print(request, file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline() or '"The process ended"')

    def run(self, job, **arguments):
        if error := self.error_of(job, **arguments):
            pytest.fail(f"The loader failed to {job} {arguments}\n{error}", pytrace=False)

    def read(self, root, **options):
        """Each field that the loader gives, with one row a step."""
        self.run("read", root=root, out=self.scratch / "read.npz", **options)
        with np.load(self.scratch / "read.npz") as columns:
            return dict(columns)

    def train(self, root, out):
        """Two steps of a small ACT with an untrained backbone. Returns the log."""
        options = {
            "dataset.repo_id": "local/test",
            "dataset.root": root,
            "policy.type": "act",
            "policy.device": "cpu",
            "policy.push_to_hub": "false",
            "policy.pretrained_backbone_weights": "null",
            "policy.dim_model": 64,
            "policy.dim_feedforward": 128,
            "output_dir": out,
            "steps": 2,
            "batch_size": 2,
            "num_workers": 0,
            "log_freq": 1,
            "trackio.enable": "false",
        }
        command = [self.bin / "lerobot-train", *(f"--{k}={v}" for k, v in options.items())]
        result = subprocess.run(
            command, env=self.environment, capture_output=True, text=True, timeout=600
        )
        assert result.returncode == 0, result.stderr
        return result.stdout + result.stderr


def start(name, probe, tmp_path_factory):
    cache = os.environ.get("RIGSYNC_LOADERS")
    if not cache or not Path(cache, name, "recipe").is_file():
        pytest.skip(f'needs the {name} loader: run `eval "$(.ci/loaders)"` first')
    loader = Loader(Path(cache, name), probe, tmp_path_factory.mktemp(name))
    with loader.process:
        yield loader
        loader.process.kill()


@pytest.fixture(scope="session")
def lerobot(tmp_path_factory):
    yield from start("lerobot-v3", "lerobot_probe.py", tmp_path_factory)


@pytest.fixture(scope="session")
def old_lerobot(tmp_path_factory):
    yield from start("lerobot-v2.1", "old_lerobot_probe.py", tmp_path_factory)


@pytest.fixture(scope="session")
def tfds(tmp_path_factory):
    yield from start("rlds", "tfds_probe.py", tmp_path_factory)
