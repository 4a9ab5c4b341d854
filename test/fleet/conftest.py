"""Stores for tests: a folder, or a bucket of a real SeaweedFS server on loopback."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from rigsync.fleet.store.store import Store

WEED = shutil.which("weed") or shutil.which("weed", path=f"{sys.prefix}/seaweedfs/bin")
PORTS = [
    f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
]


class S3Server:
    """`kill` and `start` keep its ports and its data."""

    def __init__(self, folder, wait_until):
        self.folder, self._wait_until = folder, wait_until
        with contextlib.ExitStack() as held:
            sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in PORTS]
            self._ports = {name: s.getsockname()[1] for name, s in zip(PORTS, sockets, strict=True)}
        self.key, self.secret = "rigsync-test", uuid.uuid4().hex
        self.endpoint = f"http://127.0.0.1:{self._ports['s3.port']}"
        self.environment = {
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "FSSPEC_CONFIG_DIR": str(folder / "no-settings"),
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        credentials = [{"accessKey": self.key, "secretKey": self.secret}]
        identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    @property
    def files(self):
        """Direct access, to look into the bucket or to damage it."""
        import s3fs

        return s3fs.S3FileSystem(
            key=self.key,
            secret=self.secret,
            endpoint_url=self.endpoint,
            client_kwargs={"region_name": "us-east-1"},
            config_kwargs={"retries": {"max_attempts": 0}, "proxies": {}},
            use_listings_cache=False,
        )

    def start(self):
        options = self._ports | {
            "dir": ".",
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "s3.ip.bind": "127.0.0.1",
            "s3.config": "s3.json",
            "s3.port.iceberg": 0,
            "s3.localSocket": "s3.sock",
            "filer.localSocket": "filer.sock",
            "master.telemetry": "false",
            "master.peers": "none",  # Alone, it need not wait for an election.
            "master.volumeSizeLimitMB": 256,
            "volume.max": 100,
            "volume.minFreeSpace": "100MiB",
        }
        command = [WEED, "server", "-s3", *(f"-{key}={value}" for key, value in options.items())]
        with (self.folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                command,
                cwd=self.folder,
                env={"HOME": str(self.folder), "TMPDIR": str(self.folder)},
                stdout=log,
                stderr=log,
            )
        self._wait_until(self._takes_objects, 120, "SeaweedFS")

    def kill(self):
        self._process.kill()
        self._process.wait()

    def _takes_objects(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()[-2000:]
        try:
            socket.create_connection(("127.0.0.1", self._ports["s3.port"])).close()
            if not self.files.exists("rigs"):
                self.files.mkdir("rigs")
            self.files.pipe_file("rigs/probe", b"probe")
        except OSError:
            return False
        return True


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory, wait_until):
    """From here on, this process and its children find the server through their environment."""
    pytest.importorskip("s3fs", reason="needs the extra 's3'")
    if not WEED:
        pytest.skip("needs SeaweedFS: `.ci/run setup` installs it")
    server = S3Server(tmp_path_factory.mktemp("weed"), wait_until)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in server.environment.items():
            patch.setenv(name, value)
        try:
            server.start()
            yield server
        finally:
            server.kill()
            shutil.rmtree(server.folder)


@pytest.fixture
def s3_url(s3_server):
    """A place in the bucket that no other test uses."""
    return f"s3://rigs/{uuid.uuid4().hex}"


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.slow)])
def store(request, tmp_path):
    """An empty store of each kind. `store.name` is its URL."""
    is_s3 = request.param == "s3"
    return Store(request.getfixturevalue("s3_url") if is_s3 else Path(tmp_path, "store")).create()
