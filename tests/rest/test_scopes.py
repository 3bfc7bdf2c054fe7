import pytest

from django_leases import snapshot
from tests.rest import tasks
from tests.rest.support import AWKWARD_NAMES


def test_the_status_is_the_snapshot(api):
    api.acquire(["provider:a"])
    assert api.get("status/") == snapshot()


def test_the_root_links_to_each_part(api):
    links = api.get("")
    assert list(links) == ["status", "scopes", "actions", "routines", "leases", "metrics", "schema"]
    assert all(api.get(link) for link in links.values())


def test_the_list_puts_the_busiest_first_and_says_when_it_is_cut(api):
    tasks.echo.enqueue_many([{}] * 2)
    tasks.sync.enqueue("a")
    whole, cut = api.get("scopes/"), api.get("scopes/", page_size=1)
    assert [(scope["name"], scope["waiting"]) for scope in whole["results"]] == [("site", 2), ("tenant:a", 1)]
    assert ([scope["name"] for scope in cut["results"]], cut["capped"], whole["capped"]) == (["site"], True, False)


@pytest.mark.parametrize(
    ("limit", "slots", "rate"),
    [(7, 7, None), (" 7 ", 7, None), ("50/m", 3, "50/m"), ({"slots": 2, "rate": "5/2s"}, 2, "5/2s"), (None,) * 3],
)
def test_a_limit_holds_until_it_is_reset(api, limit, slots, rate):
    scope = api.post("scopes/limit/", name="site", limit=limit)
    assert (scope["limit"], scope["rate"], scope["overridden"]) == (slots, rate, True)
    assert api.scope("site") == scope
    scope = api.post("scopes/reset/", name="site")
    assert (scope["limit"], scope["rate"], scope["overridden"]) == (3, None, False)


def test_leaving_the_limit_out_does_not_lift_it(api):
    assert "limit" in api.post("scopes/limit/", 400, name="site")


@pytest.mark.parametrize("key", AWKWARD_NAMES)
def test_any_name_can_be_paused_and_resumed(api, key):
    name = f"tenant:{key}"
    assert api.post("scopes/pause/", name=name)["name"] == name
    assert (api.scope(name)["paused"], api.scope(f"{name} ")["paused"]) == (True, False)
    assert not api.post("scopes/resume/", name=name)["paused"]


def test_pausing_a_pattern_pauses_its_scopes(api):
    api.post("scopes/pause/", name="tenant:*")
    assert api.scope("tenant:42")["paused"]


def test_an_undeclared_scope_is_refused_with_a_suggestion(api):
    assert "Did you mean 'site'" in api.post("scopes/pause/", 400, name="sites")["name"][0]
