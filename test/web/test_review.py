"""The review routes and `rigsync serve`, over HTTP."""

from types import SimpleNamespace

import pytest

from converting import rigsync
from reviewing import EPISODES, call, fresh_data, listed, served
from rigsync.collection.listing import Listing
from rigsync.spec.vocabulary import Standing

pytest.importorskip("fastapi", reason="needs the extra 'web'")
ACCEPT = {"reviewer": "reviewer-a", "accept": True}


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with served(fresh_data(tmp_path_factory), golden=["e4-clean"]) as address:
        yield address


@pytest.mark.parametrize(
    ("query", "numbers"),
    [
        ("", "1234"),
        ("verdict=queue", "14"),
        ("verdict=excluded", "2"),
        ("instruction=wipe", "3"),
        ("operator_id=op-02&verdict=passed", "4"),
        ("rig_id=sim&until=2027-01-15", "12"),
        ("since=2027-01-16&until=2027-01-16", "4"),
        ("site_id=elsewhere", ""),
        ("offset=1&limit=2", "23"),
    ],
)
def test_filters(address, query, numbers):
    assert listed(address, query) == [name for name in EPISODES if name[1] in numbers]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("api/episodes?verdict=fine", None),
        ("api/episodes?since=yesterday", None),
        ("api/episodes?limit=999999", None),
        ("api/episodes/e9", None),
        ("api/episodes/e1-spike/images/top/9999", None),
        ("api/episodes/e1-spike/verdict", ACCEPT | {"reviewer": " "}),
        ("api/episodes/e1-spike/verdict", ACCEPT | {"why": "\ud800"}),
        ("api/episodes/e1-spike/corrections", {"reviewer": "r", "tags": {"mine": True}}),
        ("api/episodes/e1-spike/corrections", {"reviewer": "r", "changes": {"self": 1}}),
        ("api/corrections", {"reviewer": "r", "episode_ids": []}),
    ],
)
def test_a_wrong_request_gets_a_cause_and_a_remedy(address, path, body):
    reply = call(address, path, body)
    assert reply.status == 400 and reply.json["error"] and reply.json["remedy"]


def test_no_route_takes_a_path(address, tmp_path_factory):
    other = next(fresh_data(tmp_path_factory).rglob("*.mcap"))
    for name in str(other), f"../../{other.parent.name}", "..":
        quoted = name.replace("/", "%2F")
        assert call(address, f"api/episodes/{quoted}/timeline").status in (400, 404)
        assert call(address, f"api/episodes/e1-spike/images/{quoted}/0").status in (400, 404)
        body = {"reviewer": "r", "episode_ids": [name], "changes": {"notes": "x"}}
        assert "There is no episode" in call(address, "api/corrections", body).json["error"]
    assert call(address, "static/..%2Freview.py").status == 404


def test_another_site_cannot_judge(address):
    path = "api/episodes/e1-spike"
    assert call(address, f"{path}/verdict", ACCEPT, origin="http://site.invalid").status == 403
    assert call(address, path, host="site.invalid").status == 403
    assert call(address, path).json["revision"] == 0


def test_reviewers_see_who_has_an_episode_open_unless_it_is_golden(address):
    for episode_id, others in ("e3-clean", ["reviewer-b"]), ("e4-clean", []):
        call(address, f"api/episodes/{episode_id}?reviewer=reviewer-b")
        seen = call(address, f"api/episodes/{episode_id}?reviewer=reviewer-c").json
        assert seen["open_by"] == others and "golden" not in str(seen)


def test_a_long_list_comes_in_pages_of_bounded_size():
    rows = [Listing(f"e{n:05d}", Standing.PASSED, instruction=f"t{n}") for n in range(20_000)]
    with served(
        SimpleNamespace(golden=frozenset(), listings=lambda: rows[::-1], trouble="")
    ) as address:
        reply = call(address, "api/episodes?offset=19990")
    assert [row["episode_id"] for row in reply.json["episodes"]] == [
        row.episode_id for row in rows[-10:]
    ]
    assert reply.json["total"] == 20_000 and len(reply.data) < 20_000


def test_serve_refuses_a_missing_folder_and_an_open_address(tmp_path, monkeypatch):
    monkeypatch.delenv("RIGSYNC_TOKEN", raising=False)
    missing = rigsync("serve", tmp_path / "nothing")
    assert missing.code == 2 and "nothing" in missing.err
    unguarded = rigsync("serve", tmp_path, "--host", "127.0.0.2")
    assert unguarded.code == 2 and "needs a token" in unguarded.err
