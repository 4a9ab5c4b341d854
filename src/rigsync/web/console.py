"""The console's page. It holds no state: it shows the console's views and passes keys back."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping

from rigsync.spec.model import require_known

# First, because it words the error for a missing extra.
from rigsync.web.server import make_app, required_token, serving  # isort: split

from fastapi import FastAPI, Response

from rigsync.console.preview import Preview
from rigsync.console.view import Input
from rigsync.spec.console import ConsoleSettings

FIRST_PORT, PORTS = 8750, 30
WAIT_S = 1.0


class Views:
    """Requests wait here for the next view: a hidden tab's timers are too slow for an alarm."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._serial, self._text = 0, "null"

    def show(self, text: str) -> None:
        """Publish a new view as JSON text, and wake all who wait for one."""
        with self._changed:
            self._serial, self._text = self._serial + 1, text
            self._changed.notify_all()

    def after(self, serial: int) -> str:
        """Wait up to a second for a view other than number `serial`, and return the newest anyway.

        The result is JSON text with the keys `serial` and `view`. The view is null before the
        first.
        """
        with self._changed:
            self._changed.wait_for(lambda: self._serial != serial, WAIT_S)
            return f'{{"serial": {self._serial}, "view": {self._text}}}'


def console_app(
    views: Views, take: Callable[[Input], None], previews: Mapping[str, Preview]
) -> FastAPI:
    """Build the app that serves the console page, its view, its input and the camera previews.

    `take` is called with each input that the page sends.
    """
    app = make_app("console.html")

    @app.get("/api/view")
    def view(after: int = 0) -> Response:
        """Return the newest view, after waiting up to a second for one that is not `after`."""
        return Response(views.after(after), media_type="application/json")

    @app.post("/api/input")
    async def press(given: Input) -> dict[str, str]:
        """Pass a key or a choice from the page on to the console, and reply with `{}`."""
        take(given)
        return {}

    @app.get("/api/cameras/{name}")
    def camera(name: str) -> Response:
        """Return a camera's preview as a JPEG, or 204 if it has none. Refuse an unknown name."""
        require_known([name], previews, "No camera")
        jpeg = previews[name].jpeg()
        return Response(jpeg, media_type="image/jpeg") if jpeg else Response(status_code=204)

    return app


@contextlib.contextmanager
def serving_console(
    settings: ConsoleSettings, take: Callable[[Input], None], previews: Mapping[str, Preview]
) -> Iterator[tuple[str, Callable[[str], None]]]:
    """Serve the console page in this block. Give its address, and a function to show a view.

    `take` is called with each input from the page, and a view is JSON text. Without a port in the
    settings, the first free one from 8750 on is used. If a token is needed, the address ends in the
    placeholder `?token=TOKEN`.
    """
    views, hint = Views(), "?token=TOKEN" if required_token(settings.host) else ""
    port, tries = (FIRST_PORT, PORTS) if settings.port is None else (settings.port, 1)
    with serving(console_app(views, take, previews), settings.host, port, tries=tries) as address:
        yield address + hint, views.show
