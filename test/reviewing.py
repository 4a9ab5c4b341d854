"""A small data folder to review, and a server on it."""

import contextlib
import copy
import functools
import json
import shutil
import urllib.error
import urllib.request
from types import SimpleNamespace

import pytest

from converting import rigsync
from faults import FAULTS
from rigsync.bags.bag import Bag
from rigsync.bags.discovery import find_bags
from rigsync.collection.folder import FolderCollection
from rigsync.review.background_checks import Checker
from rigsync.review.review import Review
from rigsync.spec.options import Options
from simulated import START_NS, simulate

DAY_NS = 86_400 * 10**9
# In the list's order: its fault, its day after 2027-01-15, and what its record says.
EPISODES = {
    "e1-spike": ("spike", 0, {"operator_id": "op-01"}),
    "e2-gap": ("gap in a camera", 0, {"operator_id": "op-02"}),
    "e3-clean": (None, 0, {"operator_id": "op-01", "instruction": "wipe", "rig_id": "other"}),
    "e4-clean": (None, 1, {"operator_id": "op-02"}),
}


@functools.cache
def _checked(data):
    days = {day: simulate(3, size=(64, 48), start_ns=START_NS + day * DAY_NS) for day in (0, 1)}
    for episode_id, (fault, day, known) in EPISODES.items():
        take = copy.copy(days[day])
        if fault:
            FAULTS[fault][0](take)
        take.record(data, episode_id=episode_id, **known)
    checked = rigsync("check", data, "--json", "--workers", 1).json["episodes"]
    assert sorted(each["verdict"] for each in checked) == ["pass", "pass", "reject", "review"]
    return data


def fresh_data(tmp_path_factory):
    """A copy of EPISODES, which the rules have judged."""
    template = _checked(tmp_path_factory.getbasetemp() / "review")
    return shutil.copytree(template, tmp_path_factory.mktemp("copy") / "data")


def bags(data):
    return {bag.id: bag for bag in map(Bag, find_bags([data]))}


@contextlib.contextmanager
def served(collection, sample=0.0, golden=(), checks=False):
    """The address. `collection` may be a folder. With `checks`, the rules run as in `serve`."""
    pytest.importorskip("fastapi", reason="needs the extra 'web'")
    from rigsync.web.review import review_app
    from rigsync.web.server import serving

    collection = (
        collection
        if hasattr(collection, "listings")
        else FolderCollection.watching(collection, Options())
    )
    checker = Checker(collection)
    collection.golden = frozenset(golden)
    app = review_app(Review(collection, sample), checker)
    with checker.running() if checks else contextlib.nullcontext(), serving(app) as address:
        yield address


def call(address, path, body=None, **headers):
    """GET, or POST `body`. The reply's `status`, `data`, and `json` if it is that."""
    data = None if body is None else json.dumps(body).encode()
    headers = {"content-type": "application/json", **headers}
    request = urllib.request.Request(address + path, data, headers)
    try:
        reply = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        data, is_json = reply.read(), reply.headers["content-type"] == "application/json"
        return SimpleNamespace(status=reply.status, data=data, json=is_json and json.loads(data))


def listed(address, query=""):
    return [row["episode_id"] for row in call(address, f"api/episodes?{query}").json["episodes"]]
