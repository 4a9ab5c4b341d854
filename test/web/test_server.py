"""The guard in front of every page, over real HTTP on the loopback address."""

import http.client
import json
from urllib.parse import urlsplit

import pytest

from rigsync.spec.errors import DataError, UsageError

pytest.importorskip("fastapi", reason="needs the extra 'web'")

from rigsync.web.server import STATIC, TOKEN_VARIABLE, make_app, required_token, serving

TOKEN = "a-token-for-this-test"


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)


@pytest.fixture(scope="module")
def app():
    app = make_app("console.html")
    app.state.writes = []

    @app.post("/write")
    def write(number: int = 1):
        if number < 0:
            raise DataError("It is negative", "Send another.")
        app.state.writes.append(number)

    return app


def served(app, token):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(TOKEN_VARIABLE, token)
        with serving(app) as address:
            patch.undo()
            yield urlsplit(address).netloc


@pytest.fixture(scope="module")
def plain(app):
    yield from served(app, "")


@pytest.fixture(scope="module")
def guarded(app):
    yield from served(app, TOKEN)


def ask(server, path, method="GET", **headers):
    connection = http.client.HTTPConnection(server, timeout=30)
    try:
        connection.request(
            method, path, headers={k.replace("_", "-"): v for k, v in headers.items()}
        )
        response = connection.getresponse()
        response.body = response.read()
        return response
    finally:
        connection.close()


def test_the_page_comes_from_loopback_and_may_load_nothing_from_elsewhere(plain):
    response = ask(plain, "/")
    assert plain.startswith("127.0.0.1:")
    assert (response.status, response.body) == (200, (STATIC / "console.html").read_bytes())
    assert "default-src 'self'" in response.headers["content-security-policy"]
    assert "frame-ancestors 'none'" in response.headers["content-security-policy"]
    assert ask(plain, "/docs").status == 404


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:9", 200), ("[::1]:9", 200), ("rig.invalid", 403), ("localhost.invalid", 403)],
)
def test_only_its_own_names_are_served_on_any_port(plain, host, status):
    assert ask(plain, "/", host=host).status == status


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://other.invalid"},
        {"origin": "http://127.0.0.1:9"},
        {"origin": "null"},
        {"sec_fetch_site": "cross-site"},
        {"sec_fetch_site": "same-site"},
    ],
)
def test_another_site_cannot_write(app, plain, headers):
    app.state.writes.clear()
    assert ask(plain, "/write?number=1", "POST", **headers).status == 403
    assert ask(plain, "/write?number=2", "POST", origin=f"http://{plain}").status == 200
    assert ask(plain, "/write?number=3", "POST").status == 200
    assert app.state.writes == [2, 3]


@pytest.mark.parametrize("path", ["../server.py", "%2e%2e/server.py", "..%2fserver.py"])
def test_only_static_files_are_served(plain, path):
    assert ask(plain, "/static/dom.js").status == 200
    assert ask(plain, f"/static/{path}").status == 404


def test_errors_name_cause_and_remedy(plain):
    refused, invalid = (ask(plain, f"/write?number={text}", "POST") for text in ("-1", "x"))
    assert (refused.status, invalid.status) == (409, 400)
    assert json.loads(refused.body) == {"error": "It is negative", "remedy": "Send another."}
    assert json.loads(invalid.body)["error"] == "query.number is not valid"


def test_a_token_guards_everything_and_leaves_the_address_for_a_cookie(guarded):
    for path in "/", "/static/dom.js", "/?token=wrong", "/?token=%C3%A4", f"/write?token={TOKEN}":
        assert ask(guarded, path).status == 401
    welcome = ask(guarded, f"/?token={TOKEN}&episode=7")
    assert (welcome.status, welcome.headers["location"]) == (303, "/?episode=7")
    cookie, _, attributes = welcome.headers["set-cookie"].partition(";")
    assert "HttpOnly" in attributes
    assert ask(guarded, "/", cookie=cookie).status == 200
    assert ask(guarded, "/", cookie=cookie + "x").status == 401
    assert ask(guarded, "/write", "POST", authorization=f"Bearer {TOKEN}").status == 200
    assert ask(guarded, "/write", "POST", cookie=cookie, origin="http://a.invalid").status == 403


def test_any_address_but_loopback_needs_a_good_token(monkeypatch):
    assert required_token("::1") == ""
    with pytest.raises(UsageError, match="needs a token"):
        required_token("0.0.0.0")
    monkeypatch.setenv(TOKEN_VARIABLE, "short")
    with pytest.raises(UsageError, match="too short"):
        required_token("0.0.0.0")
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    assert required_token("0.0.0.0") == TOKEN


def test_a_taken_port_is_an_error_unless_others_may_be_tried(app, plain):
    port = int(plain.rpartition(":")[2])
    with pytest.raises(UsageError, match=f"port {port}"), serving(app, port=port):
        pass
    with serving(app, port=port, tries=20) as address:
        assert urlsplit(address).port > port
        assert ask(urlsplit(address).netloc, "/").status == 200
