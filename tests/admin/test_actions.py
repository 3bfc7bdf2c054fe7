import json

import pytest

from django_leases import db, lease, pause
from django_leases.admin import actions, display, paging
from django_leases.models import Action, State
from tests.admin import scene


def walk(page):
    """The ids on a page and on all that follow it."""
    ids = page.ids
    while label := next((label for label in ("Next page", "Search further") if label in page.links), None):
        page = page.follow(label)
        ids += page.ids
    return ids


def test_waiters_are_listed_in_the_order_in_which_they_then_start(admin):
    pause("free:*")
    for tenant in "aaabbc":
        scene.enqueue(f"free:{tenant}")
    urgent = scene.enqueue("free:b", priority=5)
    assert scene.start() is None
    listed = admin.open("action/waiters/").ids
    admin.open("scope/").press("Resume free:*")
    assert listed[0] == urgent
    assert listed[-1] == urgent - 4  # the third of the longest line
    assert sorted(listed[1:4]) == [urgent - 6, urgent - 3, urgent - 1]
    assert scene.start().id == urgent


def test_at_equal_priority_the_page_foretells_every_start(admin):
    for tenant in "aaabbc":
        scene.enqueue(f"free:{tenant}")
    scene.start()
    assert admin.open("action/waiters/").ids == [scene.start().id for _ in range(5)]


def test_a_waiter_says_why_and_links_to_the_holders(admin):
    *holders, waiter = (scene.enqueue("provider:openai") for _ in range(3))
    scene.enqueue("site")
    for _ in range(3):
        scene.start("web-7:99")
    page = admin.open("action/waiters/")
    assert page.ids == [waiter]
    assert "provider:openai is full, 2/2" in page
    assert page.follow("holders").ids == holders
    assert "web-7:99" in page.follow("holders")
    assert f"Held by docs.tasks.summarize #{holders[0]}" in admin.open(f"action/{waiter}/change/")


def test_waiters_are_filtered_by_scope_function_and_reason(admin):
    scene.enqueue("site")
    deferred = scene.fail(scene.start(), state=State.DEFERRED, delay=60)
    pause("tenant:a")
    paused, other = scene.enqueue("tenant:a", func="mail.send"), scene.enqueue("tenant:A")
    page = admin.open("action/waiters/")
    assert page.ids == [paused, other, deferred]
    assert page.follow("paused 1").ids == [paused]
    assert page.follow("deferred 1").ids == [deferred]
    assert admin.open("action/waiters/", scope=" tenant:A ").ids == [other]
    assert admin.open("action/waiters/", q=" MAIL ").ids == [paused]
    assert "Nothing here matches" in admin.open("action/waiters/", scope="tenant")


def test_behind_a_long_backlog_the_next_to_start_is_still_on_top_and_none_is_missed(admin, monkeypatch):
    monkeypatch.setattr(actions, "BATCH", 60)
    monkeypatch.setattr(paging, "WINDOW", 70)
    pause("site")
    pause("tenant:*")
    backlog = [scene.enqueue("site") for _ in range(130)]
    late = [scene.enqueue("tenant:late", priority=1) for _ in range(3)]
    assert scene.start() is None
    page = admin.open("action/waiters/")
    assert page.ids[:2] == [late[0], backlog[0]]
    assert set(walk(page)) == {*backlog, *late}
    assert admin.open("action/waiters/", scope="tenant:late").ids == late


@pytest.mark.parametrize("query", [{}, {"state": "waiting"}, {"state": "waiting", "scope": "site"}, {"q": "docs"}])
def test_pages_show_each_action_once_even_when_their_times_are_equal(admin, monkeypatch, query):
    monkeypatch.setattr(paging, "WINDOW", 52)
    ids = [scene.enqueue("site") for _ in range(105)]
    Action.objects.update(since=1_700_000_000.123456)
    assert walk(admin.open("action/", **query)) == ids[::-1]


def test_a_search_reads_a_window_at_a_time_and_says_so(admin, monkeypatch):
    monkeypatch.setattr(paging, "WINDOW", 4)
    ids = [scene.enqueue("site", func="rare" if number in (0, 5, 6) else "common") for number in range(14)]
    page = admin.open("action/", q="rare")
    assert page.ids == []
    assert "Only a part of the table has been searched" in page
    assert walk(page) == [ids[6], ids[5], ids[0]]


def test_scheduled_actions_come_soonest_first_and_an_id_opens_its_page(admin):
    later, sooner = (scene.enqueue(run_after=db.now() + delay) for delay in (900, 60))
    assert admin.open("action/").follow("scheduled").ids == [sooner, later]
    assert admin.open("action/", q=f" #{later}").url.endswith(f"/action/{later}/change/")


def test_an_action_shows_its_arguments_attempts_errors_and_result(admin):
    pk = scene.enqueue("site", title="Köln")
    scene.fail(scene.start("first:1"), "no route", State.DEFERRED)
    scene.succeed(scene.start("second:2"), {"pages": 12})
    page = admin.open(f"action/{pk}/change/")
    assert [step["kind"] for step in page.context["steps"]] == ["waiting", "failed", "waiting", "succeeded"]
    for text in '"title": "Köln"', "first:1", "second:2", "Traceback", "ConnectionError: no route", '"pages": 12':
        assert text in page
    assert not page.buttons


def test_the_timeline_gives_each_step_its_share():
    history = json.dumps([{"outcome": "crashed", "started": 130, "ended": 150}])
    action = Action(state="running", enqueued_at=100, run_after=110, started_at=160, history=history)
    steps = [(s["kind"], round(s["x"] / 0.99), round(s["width"] / 0.99)) for s in display.timeline(action, 200)]
    assert steps == [
        ("scheduled", 0, 10),
        ("waiting", 10, 20),
        ("crashed", 30, 20),
        ("waiting", 50, 10),
        ("running", 60, 40),
    ]


def test_a_huge_payload_makes_no_huge_page(admin):
    pk = scene.enqueue("site", text="x" * 900_000)
    assert "more characters" in admin.open(f"action/{pk}/change/")
    assert all(len(admin.open(url).html) < 40_000 for url in (f"action/{pk}/change/", "action/", "action/waiters/"))


def test_a_caller_of_lease_is_a_holder_that_can_be_revoked_but_not_cancelled(admin):
    with lease("site") as held:
        page = admin.open("leaseslot/")
        assert f"token {held.token}" in page
        assert list(page.follow(f"lease() #{page.ids[0]}").buttons) == ["Revoke the lease"]


@pytest.mark.parametrize("pk", ["12345", "abc", "9" * 40, "%00"])
def test_a_missing_action_is_explained(admin, pk):
    assert "It may have been pruned" in admin.open(f"action/{pk}/change/")
