"""A stand-in for the Hugging Face Hub on loopback: the routes that its client uses for datasets."""

import base64
import contextlib
import hashlib
import http.server
import json
import os
import re
import subprocess
import sys
import threading
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

TOKEN = "hf_made_up_for_this_test"


def sha_of(files):
    return hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()


class Hub(http.server.ThreadingHTTPServer):
    """`repositories` have `private`, `tags`, and `commits`, each a dict of files."""

    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repositories, self.url = {}, f"http://127.0.0.1:{self.server_port}"
        self.failing = set()  # the verbs of the API that it refuses
        self.environment = {
            "HOME": str(home),
            "XDG_DATA_HOME": os.environ["XDG_DATA_HOME"],
            "HF_ENDPOINT": self.url,
            "HF_TOKEN": TOKEN,
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HTTPS_PROXY": self.url,  # Whatever is meant for another host ends here.
        }

    def add(self, name, files, private=False):
        self.repositories[name] = SimpleNamespace(private=private, tags={}, commits=[files])

    def rigsync(self, *arguments, **changes):
        """In a process of its own, because the client reads its settings when it is imported."""
        command = [sys.executable, "-m", "rigsync", *map(str, arguments)]
        run = subprocess.run(
            command, env=self.environment | changes, capture_output=True, text=True
        )
        assert "Unexpected" not in run.stderr, run.stderr
        return SimpleNamespace(code=run.returncode, out=run.stdout, err=run.stderr)


@contextlib.contextmanager
def running_hub(home):
    with Hub(home) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        yield hub
        hub.shutdown()


class _Handler(http.server.BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        content, status, headers = self.route(unquote(urlsplit(self.path).path), body)
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response_only(status)
        for name, value in {"Content-Length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data * (self.command != "HEAD"))

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer  # noqa: N815

    def route(self, path, body):
        hub, is_known = self.server, self.headers.get("authorization") == f"Bearer {TOKEN}"
        if self.command not in ("GET", "HEAD") and not is_known:
            return {"error": "Invalid credentials"}, 401, {}
        if path == "/api/validate-yaml":
            return {}, 200, {}
        if path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization']}/{asked['name']}"
            status = 409 if name in hub.repositories else 200
            if status == 200:
                private = asked.get("private") or asked.get("visibility") == "private"
                hub.add(name, {".gitattributes": b""}, private)
            return {"url": f"{hub.url}/datasets/{name}"}, status, {}
        found = re.fullmatch(r"(?:/api)?/datasets/([^/]+/[^/]+)/?([^/]*)/?([^/]*)/?(.*)", path)
        name, verb, revision, rest = found.groups() if found else [""] * 4
        repository = hub.repositories.get(name)
        if not repository or (repository.private and not is_known):
            return {}, 404, {"X-Error-Code": "RepoNotFound"}
        if verb in hub.failing:
            return {"error": "Not now"}, 400, {}
        commits, tags = repository.commits, repository.tags
        named = {"": commits[-1], "main": commits[-1]} | {sha_of(c): c for c in commits} | tags
        if (files := named.get(revision)) is None:
            return {}, 404, {"X-Error-Code": "RevisionNotFound"}
        if verb == "resolve":
            if rest not in files:
                return {}, 404, {"X-Error-Code": "EntryNotFound"}
            tag = hashlib.sha1(files[rest]).hexdigest()
            return files[rest], 200, {"ETag": f'"{tag}"', "X-Repo-Commit": sha_of(files)}
        return self.api(name, repository, verb, revision, files, body), 200, {}

    def api(self, name, repository, verb, revision, files, body):
        if verb == "tree":
            return [
                {"type": "file", "path": n, "size": len(d), "oid": hashlib.sha1(d).hexdigest()}
                for n, d in files.items()
            ]
        if verb == "refs":
            refs = [
                {"name": t, "ref": t, "targetCommit": sha_of(c)} for t, c in repository.tags.items()
            ]
            return {"branches": [], "converts": [], "tags": refs}
        if verb == "preupload":
            how = {"uploadMode": "regular", "shouldIgnore": False}
            return {"files": [{"path": each["path"], **how} for each in json.loads(body)["files"]]}
        if verb == "commit":
            repository.commits.append(files := dict(files))
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
                elif line["key"] == "deletedFile":
                    del files[line["value"]["path"]]
            url = f"{self.server.url}/datasets/{name}/commit/{sha_of(files)}"
            return {"commitOid": sha_of(files), "commitUrl": url}
        if verb == "tag" and self.command == "DELETE":
            del repository.tags[revision]
        elif verb == "tag":
            assert json.loads(body)["tag"] not in repository.tags
            repository.tags[json.loads(body)["tag"]] = files
        elif verb == "super-squash":
            del repository.commits[:-1]
        elif verb == "settings":
            asked = json.loads(body)
            repository.private = asked.get("private") or asked.get("visibility") == "private"
        siblings = [{"rfilename": each} for each in files]
        return {
            "id": name,
            "private": repository.private,
            "sha": sha_of(files),
            "siblings": siblings,
        }
