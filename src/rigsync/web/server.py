"""Make a page's app, and serve it to those who may see it."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import secrets
import socket
import threading
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlencode

from rigsync.spec.errors import RigsyncError, UsageError

try:
    import uvicorn
    from fastapi import FastAPI, Request
    from fastapi.exceptions import RequestValidationError
    from fastapi.responses import FileResponse, JSONResponse, RedirectResponse, Response
    from fastapi.staticfiles import StaticFiles
    from starlette.datastructures import MutableHeaders
    from starlette.types import ASGIApp, Message, Receive, Scope, Send
except ImportError as error:
    _REMEDY = "In rigsync's source folder, run: pip install '.[web]'"
    raise UsageError(f"The pages need the extra 'web' ({error})", _REMEDY) from error

STATIC = Path(__file__).parent / "static"
LOOPBACK = ("127.0.0.1", "localhost", "::1")
_PAGES = ("/", "/dashboard")  # A link to one of these may carry the token.
TOKEN_VARIABLE = "RIGSYNC_TOKEN"
HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' blob: data:; "
    "media-src 'self' blob:; object-src 'none'; base-uri 'none'; form-action 'self'; "
    "frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


def make_app(page: str) -> FastAPI:
    """Return an app that serves `static/<page>` at `/`, and the other files under `/static`.

    Its errors read `{"error": ..., "remedy": ...}`, with status 400 for a `UsageError` or an
    invalid request, and 409 for any other `RigsyncError`. It checks no token: `serving` adds that.
    """
    app = FastAPI(openapi_url=None)  # its documentation pages would load scripts from the network
    app.mount("/static", StaticFiles(directory=STATIC, follow_symlink=True))

    @app.get("/")
    async def index() -> Response:
        return FileResponse(STATIC / page)

    @app.exception_handler(404)
    async def missing(request: Request, _: Exception) -> Response:
        """Answer an unknown address with a 404: a page for a browser, and JSON for others."""
        if "text/html" in request.headers.get("accept", ""):
            return FileResponse(STATIC / "missing.html", 404)
        return _refusal(404, "There is nothing at this address", "Start from /.")

    @app.exception_handler(RigsyncError)
    async def known(_: Request, error: RigsyncError) -> Response:
        """Answer with the error's cause and remedy: status 400 for a `UsageError`, and else 409."""
        return _refusal(400 if isinstance(error, UsageError) else 409, error.cause, error.remedy)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, errors: RequestValidationError) -> Response:
        """Answer a malformed request with status 400, naming its first invalid field."""
        first = errors.errors()[0]
        where = ".".join(map(str, first["loc"]))
        return _refusal(400, f"{where} is not valid", f"{first['msg']}.")

    return app


@contextlib.contextmanager
def serving(
    app: FastAPI, host: str = "127.0.0.1", port: int = 0, *, tries: int = 1
) -> Iterator[str]:
    """Serve `app` from a thread in this block, and give its address, which ends in "/".

    It takes the first free one of `tries` ports from `port` on, or any if that is 0. If
    $RIGSYNC_TOKEN is set, a browser must bring it once as `?token=`, and a program as a Bearer; the
    address does not hold it. Raise a `UsageError` if no port is free, or if a host other than the
    loopback address has no token.
    """
    token = required_token(host)
    with _listen(host, port, tries) as listener:
        port = listener.getsockname()[1]
        config = uvicorn.Config(
            _Guard(app, host, port, token),
            lifespan="off",
            ws="none",
            log_level="error",
            access_log=False,
            proxy_headers=False,
            timeout_graceful_shutdown=2,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        name = socket.gethostname() if host in ("0.0.0.0", "::") else host
        try:
            yield f"http://[{name}]:{port}/" if ":" in name else f"http://{name}:{port}/"
        finally:
            server.should_exit = True
            thread.join()


def required_token(host: str) -> str:
    """Return the token in $RIGSYNC_TOKEN, or '' if there is none and `host` is the loopback.

    Raise a `UsageError` if any other host has none, or if a token is not 16 or more letters,
    digits, '-' or '_'.
    """
    token = os.environ.get(TOKEN_VARIABLE, "")
    remedy = f"Set {TOKEN_VARIABLE} to 16 or more letters, digits, '-' or '_', and keep it secret."
    if not token and host not in LOOPBACK:
        raise UsageError(f"Serving on {host} needs a token", remedy)
    if token and not re.fullmatch(r"[A-Za-z0-9_-]{16,}", token):
        raise UsageError("The token is too short or holds other characters", remedy)
    return token


def _listen(host: str, port: int, tries: int) -> socket.socket:
    """Open a listening socket on `port`, or on the first free one of `tries` from there on.

    Raise a `UsageError` if none can be opened.
    """
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        if tries > 1 and getattr(error, "errno", None) == errno.EADDRINUSE:
            return _listen(host, port + 1, tries - 1)
        remedy = "Name a free port, and an address of this host."
        raise UsageError(f"Cannot serve on {host}, port {port}: {error}", remedy) from None
    # Connections inherit it. Without it, each small reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _refusal(status: int, cause: str, remedy: str) -> Response:
    """Make an HTTP error response with a cause and a remedy, as JSON."""
    return JSONResponse({"error": cause, "remedy": remedy}, status)


class _Guard:
    """Keeps out other sites that the same browser has open, and whoever lacks the token."""

    def __init__(self, app: ASGIApp, host: str, port: int, token: str) -> None:
        """Wrap a web app, noting the host names and the token that it will accept."""
        self._app, self._token = app, token
        self._cookie = f"rigsync-{port}"  # browsers share cookies between a host's ports
        self._names = {*LOOPBACK, host.lower()}
        if host not in LOOPBACK:
            name = socket.gethostname().lower()
            self._names |= {name, f"{name}.local"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Refuse or redirect a request, or else pass it to the app. Add security headers."""

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        handler = self._intercept(Request(scope)) or self._app
        await handler(scope, receive, send_with_headers)

    def _intercept(self, request: Request) -> Response | None:
        """Return a refusal or a sign-in redirect for a request, or None to let it through.

        An unknown host name, or a write from another site, gets 403, and a missing or wrong token
        401. A page's address with the right `?token=` is redirected to itself without it, and sets
        a cookie.
        """
        headers = request.headers
        host = headers.get("host", "").lower()
        # Any port will do, since an SSH tunnel may change it.
        name = re.sub(r":\d+$", "", host).strip("[]")
        if name not in self._names and name != request.scope["server"][0]:
            return _refusal(403, "This server has another name", "Open the address it printed.")
        if request.method not in ("GET", "HEAD") and (
            headers.get("origin", f"http://{host}").partition("://")[2] != host
            or headers.get("sec-fetch-site", "same-origin") != "same-origin"
        ):
            return _refusal(403, "Another site sent this request", "Use this server's own page.")
        if not self._token:
            return None
        path = request.scope["path"]
        if path in _PAGES and self._is_token(request.query_params.get("token", "")):
            rest = urlencode([p for p in request.query_params.multi_items() if p[0] != "token"])
            welcome = RedirectResponse(f"{path}?{rest}" if rest else path, 303)
            welcome.set_cookie(self._cookie, self._token, httponly=True)
            return welcome
        bearer = headers.get("authorization", "").removeprefix("Bearer ")
        if self._is_token(bearer) or self._is_token(request.cookies.get(self._cookie, "")):
            return None
        return _refusal(401, "The token is missing or wrong", "Open the address with ?token=TOKEN")

    def _is_token(self, offered: str) -> bool:
        """Tell, in constant time, whether the offered text is the server's token."""
        return secrets.compare_digest(offered.encode(errors="replace"), self._token.encode())
