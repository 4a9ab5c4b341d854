"""Answers that AWS gives and SeaweedFS does not. A proxy before it gives them in AWS's words."""

import http.client
import http.server
import re
import threading
from urllib.parse import parse_qs, urlsplit

import pytest

from converting import rigsync
from plain_bags import files_back, files_in, plain_bag
from rigsync.fleet.store.store import Store
from simulated import simulate

pytestmark = pytest.mark.slow
ALONE = "--workers", 1


@pytest.fixture
def refusals(s3_server, monkeypatch):
    """A list of functions of a request's method and path, which give (status, code) or None."""
    import s3fs

    rules = []

    class Proxy(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def relay(self):
            sent = self.rfile.read(int(self.headers.get("content-length", 0)))
            if refusal := next(filter(None, (r(self.command, self.path) for r in rules)), None):
                status, code = refusal
                body = f"<Error><Code>{code}</Code><Message>Refused</Message></Error>".encode()
                headers = {"Content-Length": len(body)}
            else:
                server = http.client.HTTPConnection(urlsplit(s3_server.endpoint).netloc)
                server.request(self.command, self.path, sent, dict(self.headers))
                status, body = (reply := server.getresponse()).status, reply.read()
                headers = {"Content-Length": len(body)} | dict(reply.getheaders())
                headers.pop("Transfer-Encoding", None)
                server.close()
            self.send_response_only(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay  # noqa: N815

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
        s3fs.S3FileSystem.clear_instance_cache()
        yield rules
        s3fs.S3FileSystem.clear_instance_cache()
        proxy.shutdown()


def test_a_bag_in_glacier_fails_alone(refusals, s3_url, tmp_path):
    take = simulate(2, size=(64, 48))
    for name in "cold", "warm":
        take.record(tmp_path / "data", episode_id=name)
    assert rigsync("check", tmp_path / "data", *ALONE).code == 0
    assert rigsync("ingest", tmp_path / "data", s3_url).code == 0
    assert rigsync("release", "make", s3_url, "1.0.0", *ALONE).code == 0

    def glacier(method, path):
        is_cold = method == "GET" and re.search(r"/cold/bag-1/", path)
        return is_cold and (403, "InvalidObjectState")

    refusals.append(glacier)
    run = rigsync("convert", s3_url, "--out", tmp_path / "out", "--json", *ALONE)
    assert [(bag["bag"], bag["status"]) for bag in run.json["bags"]] == [
        ("cold", "failed"),
        ("warm", "converted"),
    ]
    assert run.code == 1 and "cold storage. Restore it" in run.json["bags"][0]["reason"]
    (problem,) = rigsync("release", "verify", s3_url, "1.0.0", "--json", *ALONE).json["problems"]
    assert "cold storage" in problem
    sent = rigsync("ingest", tmp_path / "data", s3_url, "--prune-after-days", 0, "--json").json
    assert [(e["state"], e["pruned"]) for e in sent["episodes"]] == [
        ("failed", False),
        ("present", True),
    ]
    assert rigsync("check", s3_url, *ALONE).code == 1

    refusals.clear()  # Restored, it is as good as ever: no verdict against it was stored.
    assert rigsync("convert", s3_url, "--out", tmp_path / "out", "--json", *ALONE).code == 0


@pytest.mark.parametrize("may_abort", [True, False])
def test_an_upload_that_meets_a_conflict_starts_anew(refusals, s3_url, tmp_path, may_abort):
    bag, spoilt = plain_bag(tmp_path / "data", 1, size=20 << 20), []

    def conflict(method, path):
        upload = parse_qs(urlsplit(path).query).get("uploadId")
        if upload and method == "DELETE" and not may_abort:
            return 403, "AccessDenied"
        if upload and method == "POST" and upload in (spoilt or [upload]):
            spoilt.append(upload)
            return 409, "ConditionalRequestConflict"
        return None

    refusals.append(conflict)
    assert rigsync("ingest", tmp_path / "data", s3_url).code == 0
    assert spoilt and files_back(Store(s3_url), "e1", tmp_path / "back") == files_in(bag)
