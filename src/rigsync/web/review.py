"""The routes of the review page. They name episodes by id, and never take a path."""

from __future__ import annotations

import datetime
import functools
import json
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Iterable
from operator import attrgetter
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Query
from fastapi.responses import JSONResponse, Response
from pydantic import Field, StringConstraints

from rigsync.bags.sidecar import Entry
from rigsync.collection.collection import Collection
from rigsync.collection.listing import Listing
from rigsync.fleet.reports.report import episodes_behind
from rigsync.quality.inspection import trail_of
from rigsync.review.background_checks import Checker
from rigsync.review.corrections import CORRECTABLE
from rigsync.review.playback import EpisodePlayer, latency_texts
from rigsync.review.review import Review, in_order, state_of
from rigsync.spec.model import Model
from rigsync.spec.vocabulary import Outcome, Reason, Standing, Tag
from rigsync.web.dashboard import dashboard_router
from rigsync.web.server import make_app

_OPEN_EPISODES = 8
_MAX_ROWS = 5000
_MAX_CHOICES = 1000
# An open page asks about its episode more often than this.
_VISIT_S = 10.0
# The columns that have a menu above the list.
_MENUS = ("instruction", "operator_id", "rig_id", "site_id", "outcome", "left_out")

Reviewer = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=64)]


class ListRequest(Model):
    """What the controls above the list ask for. `row` comes from a link on the dashboard."""

    verdict: Standing | Literal["unchecked", "unreadable", "unfit", "queue"] | None = None
    instruction: str | None = None
    operator_id: str | None = None
    rig_id: str | None = None
    site_id: str | None = None
    outcome: Outcome | None = None
    left_out: str | None = None
    since: datetime.date | None = None
    until: datetime.date | None = None
    worst: int | None = Field(default=None, ge=1)
    order: Literal["time", "rank"] = "time"
    where: tuple[str, ...] = ()
    row: tuple[str, ...] = ()
    reviewer: str = ""
    offset: int = Field(default=0, ge=0)
    limit: int = Field(default=50, ge=1, le=_MAX_ROWS)

    @property
    def filters(self) -> list[str]:
        """Return the menus and fields that are set, each as a filter of `--where`.

        `verdict`, `where` and `row` are not among them.
        """
        texts = {key: getattr(self, key) for key in _MENUS if key != "outcome"}
        quoted = [f"{key}={json.dumps(text)}" for key, text in texts.items() if text is not None]
        others = {"outcome=": self.outcome, "day>=": self.since, "day<=": self.until}
        given = others | {"rank<=": self.worst}
        return quoted + [f"{test}{value}" for test, value in given.items() if value]


class VerdictRequest(Model):
    """`seen` is the `revision` that the reviewer saw. With it, a later change is not overruled."""

    reviewer: Reviewer
    accept: bool
    why: str = Field(default="", max_length=2000)
    overrule: bool = False
    seen: int | None = None


class _CorrectionRequest(Model):
    reviewer: Reviewer
    changes: dict[str, Any] = {}
    tags: dict[Tag, bool] = {}


class OneCorrection(_CorrectionRequest):
    seen: int | None = None
    lead_latency_ms: float | None = None


class BulkCorrection(_CorrectionRequest):
    episode_ids: list[str] = Field(min_length=1, max_length=_MAX_ROWS)


def review_app(review: Review, checker: Checker, has_dashboard: bool = False) -> FastAPI:
    """Build the app that serves the review page, and the dashboard if it is to have one."""
    collection = review.collection
    app, playbacks = make_app("review.html"), _Playbacks(collection)
    links = {"Dashboard": "/dashboard"} if has_dashboard else {}
    if has_dashboard:
        app.include_router(dashboard_router(collection))

    @functools.lru_cache(maxsize=8)
    def behind(where: tuple[str, ...], row: tuple[str, ...], revision: object) -> set[str]:
        """Return the ids that a row of the dashboard counts. `revision` only keys the cache."""
        return episodes_behind(collection, where, row)

    # What each reviewer had open, and when, so that two need not work on one episode.
    visits: dict[str, tuple[str, float]] = {}

    def row(summary: Listing, reviewer: str) -> dict[str, Any]:
        """Return an episode's listing as a dict, with its `state`, `queued` and `open_by`.

        `open_by` names the other reviewers who had it open in the last ten seconds. It is empty for
        an episode under blind review.
        """
        others = [
            name
            for name, (episode_id, at_s) in list(visits.items())
            if episode_id == summary.episode_id
            and name not in ("", reviewer)
            and episode_id not in review.golden
            and time.monotonic() - at_s < _VISIT_S
        ]
        state = {"state": state_of(summary), "queued": review.is_queued(summary)}
        return vars(summary) | state | {"open_by": others}

    @app.get("/api/vocabulary")
    def vocabulary() -> dict[str, Any]:
        """Return the fields that can be corrected, their choices, the links and the row limit."""
        words = {"outcome": list(Outcome), "reason": list(Reason), "tags": list(Tag)}
        return {"fields": CORRECTABLE, "words": words, "links": links, "max_rows": _MAX_ROWS}

    @app.get("/api/episodes")
    def episodes(page: Annotated[ListRequest, Query()]) -> Response:
        """Return one page of the episodes that the controls ask for, with counts and menu choices.

        The counts and choices follow only `where` and `row`, and not the other controls.
        """
        every = review.summaries(page.reviewer)
        if page.row:
            revision = collection.query("SELECT max(revision) FROM episodes")[0][0]
            ids = behind(page.where, page.row, revision)
            every = [summary for summary in every if summary.episode_id in ids]
        else:
            every = review.matching(every, page.where)
        chosen = _chosen(review, every, page)
        readable = [summary for summary in every if not summary.problem]
        shown = chosen[page.offset : page.offset + page.limit]
        counts = Counter(map(state_of, every))
        listing = {
            "total": len(chosen),
            "trouble": collection.trouble,
            "is_ranked": any(summary.rank for summary in readable),
            "episodes": [row(summary, page.reviewer) for summary in shown],
            "counts": {**counts, "queue": sum(map(review.is_queued, every)), "all": len(every)},
            "choices": {key: _commonest(map(attrgetter(key), readable)) for key in _MENUS},
        }
        return JSONResponse(listing)

    @app.get("/api/episodes/{episode_id}")
    def episode(episode_id: str, reviewer: str = "") -> dict[str, Any]:
        """Return an episode's record, findings and history, as this reviewer may see them.

        It also notes that the reviewer has it open, and queues it for a check if one is due.
        """
        view = review.view(episode_id, reviewer)
        visits[reviewer] = episode_id, time.monotonic()
        trail = trail_of(view.demonstration, view.entries)
        rules, failure = trail.rules, checker.failures.get(episode_id)
        if is_checking := trail.is_due and not failure:
            checker.hurry(episode_id)
        return row(view.summary, reviewer) | {
            "record": view.record.model_dump(mode="json", include=set(CORRECTABLE)),
            "revision": view.revision,
            "rejections": [_event(rejection.model_dump()) for rejection in view.rejections],
            "latencies": latency_texts(view.demonstration.whole),
            "checking": is_checking,
            "check_failure": failure,
            "findings": rules.findings if rules else [],
            "skipped": rules.skipped if rules else {},
            "history": [_event(entry) for entry in view.entries if "name" in entry],
        }

    @app.get("/api/episodes/{episode_id}/timeline")
    def timeline(episode_id: str) -> Response:
        """Return an episode's step times and plots as JSON, under its current latencies."""
        # Built here, since FastAPI's own encoder would visit each of 100,000 numbers.
        return JSONResponse(playbacks.get(episode_id, refresh=True).timeline())

    @app.get("/api/episodes/{episode_id}/motion")
    def motion(episode_id: str) -> Response:
        """Return a PNG that lays each camera's image motion over the joints'."""
        return Response(playbacks.get(episode_id).motion_png(), media_type="image/png")

    @app.get("/api/episodes/{episode_id}/images/{camera}/{step}")
    def image(episode_id: str, camera: str, step: int) -> Response:
        """Return a camera's image at one step of an episode, as a JPEG."""
        return Response(playbacks.get(episode_id).jpeg(camera, step), media_type="image/jpeg")

    @app.post("/api/episodes/{episode_id}/verdict")
    def judge(episode_id: str, body: VerdictRequest) -> dict[str, Any]:
        """Store a reviewer's verdict, and return the episode as it is now."""
        review.judge(episode_id, body.reviewer, body.accept, body.why, body.seen, body.overrule)
        return episode(episode_id, body.reviewer)

    @app.post("/api/episodes/{episode_id}/corrections")
    def correct(episode_id: str, body: OneCorrection) -> dict[str, Any]:
        """Store a reviewer's corrections to one episode, and return the episode as it is now."""
        review.correct(
            episode_id, body.reviewer, body.changes, body.tags, body.seen, body.lead_latency_ms
        )
        return episode(episode_id, body.reviewer)

    @app.post("/api/corrections")
    def correct_all(body: BulkCorrection) -> dict[str, int]:
        """Apply the same corrections to several episodes, and return how many `changed`."""
        count = review.correct_all(body.episode_ids, body.reviewer, body.changes, body.tags)
        return {"changed": count}

    return app


def _chosen(review: Review, summaries: list[Listing], page: ListRequest) -> list[Listing]:
    """Return the episodes that the controls above the list ask for, in their order."""
    chosen = review.matching(summaries, page.filters)
    if page.verdict == "queue":
        chosen = list(filter(review.is_queued, chosen))
    elif page.verdict:
        chosen = [summary for summary in chosen if state_of(summary) == page.verdict]
    return in_order(chosen, is_worst_first=page.order == "rank")


def _commonest(values: Iterable[str]) -> list[str]:
    """Return the 1,000 commonest values, each once, in alphabetical order."""
    return sorted(value for value, _ in Counter(values).most_common(_MAX_CHOICES))


def _event(entry: Entry) -> Entry:
    """Return the fields of a sidecar entry that the page's history shows. Absent ones are None."""
    return {key: entry.get(key) for key in ("time", "by", "name", "standing", "why", "changes")}


class _Playbacks:
    """The episodes that were looked at last. Reading one does not hold up the others."""

    def __init__(self, collection: Collection) -> None:
        self._collection = collection
        self._open: OrderedDict[str, EpisodePlayer] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, episode_id: str, refresh: bool = False) -> EpisodePlayer:
        """Return an episode's player from a cache of the last eight, or else fetch and open it.

        With `refresh`, a cached one is replaced if its rig or latencies have changed, so that a
        calibration that was applied since takes effect.
        """
        playback = self._open.get(episode_id)
        if playback is None or refresh:
            demonstration = self._collection.open(episode_id)
            timing = demonstration.whole.rig, latency_texts(demonstration.whole)
            if playback is None or (playback.rig, playback.latencies) != timing:
                demonstration.bag.fetch()  # Here, it holds no lock that others need.
                playback = EpisodePlayer(demonstration.untrimmed)
        with self._lock:
            self._open[episode_id] = playback
            self._open.move_to_end(episode_id)
            if len(self._open) > _OPEN_EPISODES:
                self._open.popitem(last=False)
        return playback
