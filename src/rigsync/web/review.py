"""The routes of the review page. They name episodes by id, and never take a path."""

from __future__ import annotations

import threading
from collections import Counter, OrderedDict
from typing import Annotated, Any

from fastapi import FastAPI, Query
from fastapi.responses import JSONResponse, Response
from pydantic import Field, StringConstraints

from rigsync.pipeline.library import Entry, Library, Summary
from rigsync.pipeline.playback import Playback
from rigsync.pipeline.review import CORRECTABLE, Filter, Review, revision_of, state_of
from rigsync.pipeline.review_checks import Checker, is_checked, last_of_rules
from rigsync.quality.trail import verdicts_in
from rigsync.spec.model import Model
from rigsync.spec.vocabulary import Outcome, Reason, Tag
from rigsync.web.server import make_app

_OPEN_EPISODES = 8

Reviewer = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=64)]


class Page(Filter):
    offset: int = Field(default=0, ge=0)
    limit: int = Field(default=200, ge=1)


class Judgement(Model):
    """`seen` is the `revision` that the reviewer saw. With it, a later change is not overruled."""

    reviewer: Reviewer
    accept: bool
    why: str = Field(default="", max_length=2000)
    seen: int | None = None


class Correction(Model):
    reviewer: Reviewer
    episode_ids: list[str] = Field(min_length=1)
    changes: dict[str, Any] = {}
    tags: dict[Tag, bool] = {}
    seen: int | None = None


def review_app(review: Review, checker: Checker) -> FastAPI:
    app, library = make_app("review.html"), review.library
    playbacks = _Playbacks(library)

    def row(summary: Summary) -> dict[str, Any]:
        return vars(summary) | {"state": state_of(summary), "queued": review.is_queued(summary)}

    @app.get("/api/vocabulary")
    def vocabulary() -> dict[str, Any]:
        words = {"outcome": list(Outcome), "reason": list(Reason), "tags": list(Tag)}
        return {"fields": CORRECTABLE, "words": words}

    @app.get("/api/episodes")
    def episodes(page: Annotated[Page, Query()]) -> dict[str, Any]:
        every = library.summaries()
        chosen = review.select(every, page)
        return {
            "total": len(chosen),
            "episodes": [row(each) for each in chosen[page.offset : page.offset + page.limit]],
            "counts": Counter(map(state_of, every))
            | Counter(queue=sum(map(review.is_queued, every))),
            "choices": {
                key: sorted({getattr(each, key) for each in every if not each.problem})
                for key in ("instruction", "operator_id", "rig_id")
            },
        }

    @app.get("/api/episodes/{episode_id}")
    def episode(episode_id: str) -> dict[str, Any]:
        # Entries first: the record may then be newer than its revision, but never older.
        entries = library.entries(episode_id)
        take, trail = library.open(episode_id), verdicts_in(entries, episode_id, episode_id)
        rules, failure = last_of_rules(trail), checker.failures.get(episode_id)
        if is_checking := not (failure or is_checked(take, trail)):
            checker.hurry(episode_id)
        return row(Summary.of(take, entries)) | {
            "record": take.record.model_dump(mode="json", include=set(CORRECTABLE)),
            "revision": revision_of(entries),
            "checking": is_checking,
            "check_failure": failure,
            "findings": rules.findings if rules else [],
            "skipped": rules.skipped if rules else {},
            "history": [_event(entry) for entry in entries if "name" in entry],
        }

    @app.get("/api/episodes/{episode_id}/timeline")
    def timeline(episode_id: str) -> Response:
        # Built here, since FastAPI's own encoder would visit each of 100,000 numbers.
        return JSONResponse(playbacks.get(episode_id, refresh=True).timeline())

    @app.get("/api/episodes/{episode_id}/pictures/{camera}/{step}")
    def picture(episode_id: str, camera: str, step: int) -> Response:
        return Response(playbacks.get(episode_id).jpeg(camera, step), media_type="image/jpeg")

    @app.post("/api/episodes/{episode_id}/verdict")
    def judge(episode_id: str, body: Judgement) -> dict[str, Any]:
        review.judge(episode_id, body.reviewer, body.accept, body.why, body.seen)
        return episode(episode_id)

    @app.post("/api/corrections")
    def correct(body: Correction) -> dict[str, int]:
        count = review.correct(body.episode_ids, body.reviewer, body.changes, body.tags, body.seen)
        return {"changed": count}

    return app


def _event(entry: Entry) -> Entry:
    return {key: entry.get(key) for key in ("time", "by", "name", "standing", "why", "changes")}


class _Playbacks:
    """The episodes that were looked at last. Reading one does not hold up the others."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._open: OrderedDict[str, Playback] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, episode_id: str, refresh: bool = False) -> Playback:
        """With `refresh`, a calibration that was applied since takes effect."""
        playback = self._open.get(episode_id)
        if playback is None or refresh:
            whole = self._library.open(episode_id).whole
            if playback is None or playback.rig != whole.rig:
                playback = Playback(whole)
        with self._lock:
            self._open[episode_id] = playback
            self._open.move_to_end(episode_id)
            if len(self._open) > _OPEN_EPISODES:
                self._open.popitem(last=False)
        return playback
