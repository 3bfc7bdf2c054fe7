import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier
from types import SimpleNamespace

import pytest
from django.db import OperationalError, connection
from django.db.models import F

from django_leases import LeaseTimeout, lease, pause
from django_leases.models import Action, LeaseSlot
from django_leases.rest import leases
from django_leases.testing import drain
from tests.rest import tasks
from tests.rest.support import AWKWARD_NAMES, Api, account, schema


def age(held, seconds):
    Action.with_callers.filter(token=held["token"]).update(expires_at=F("expires_at") - seconds)


def while_waiting(monkeypatch, event):
    monkeypatch.setattr(leases, "time", SimpleNamespace(monotonic=time.monotonic, sleep=lambda seconds: event()))


def test_a_full_scope_refuses_with_retry_after_until_a_release(api):
    first, second = api.acquire(["two:a"]), api.acquire("two:a")
    refusal = api.send("post", "leases/", {"scopes": ["two:a"]})
    assert (refusal.status_code, refusal["Retry-After"]) == (429, "1")
    assert "two:a is full, 2/2" in refusal.json()["detail"]
    api.post("leases/release/", 204, handle=first["handle"])
    assert first["token"] < second["token"] < api.acquire(["two:a"])["token"] < 2**53


def test_a_refusal_holds_nothing_and_leaves_the_line(api):
    api.acquire(["one:a"])
    api.post("leases/", 429, scopes=["site", "one:a"], timeout=0.02)
    assert Action.with_callers.count() == 1
    assert (api.scope("site")["held"], api.scope("one:a")["waiting"]) == (0, 0)


def test_a_spent_rate_says_when_it_has_room(api):
    api.acquire({"tokens:a": 1000})
    refusal = api.send("post", "leases/", {"scopes": {"tokens:a": 1}})
    assert refusal.status_code == 429
    assert 30 < int(refusal["Retry-After"]) <= 61


def test_a_paused_scope_refuses(api):
    pause("site")
    assert "site is paused" in api.post("leases/", 429, scopes=["site"])["detail"]


def test_a_request_that_waits_gets_the_slot_that_is_released(api, monkeypatch):
    first = api.acquire(["one:a"])
    while_waiting(monkeypatch, lambda: api.post("leases/release/", 204, handle=first["handle"]))
    second = api.acquire(["one:a"], timeout="10")
    assert [held["token"] for held in api.get("leases/")["results"]] == [second["token"]]
    api.post("leases/renew/", handle=second["handle"])


def test_a_wait_that_the_database_cuts_short_leaves_the_line(api, monkeypatch):
    def fail():
        raise OperationalError("gone")

    api.acquire(["one:a"])
    while_waiting(monkeypatch, fail)
    api.post("leases/", 503, scopes=["one:a"], timeout=10)
    assert Action.with_callers.count() == 1


def test_the_limit_is_shared_with_actions_and_python_callers(api):
    held = api.acquire({"site": 3})
    tasks.echo.enqueue()
    assert drain() == 0
    with pytest.raises(LeaseTimeout), lease("site", timeout=0):
        pass
    api.post("leases/release/", 204, handle=held["handle"])
    assert drain() == 1
    with lease("one:a"):
        api.post("leases/", 429, scopes=["one:a"])


def test_renewing_keeps_a_lease_past_its_first_expiry(api):
    held = api.acquire(["one:a"])
    for _ in range(2):
        age(held, 20)
        assert api.post("leases/renew/", handle=held["handle"]) == held
    api.post("leases/", 429, scopes=["one:a"])


@pytest.mark.parametrize("verb", ["renew", "release"])
def test_a_lapsed_lease_is_gone_even_before_anyone_has_reclaimed_it(api, verb):
    held = api.acquire(["one:a"])
    age(held, 31)
    assert api.get("leases/")["results"][0]["lapsed"]
    assert "lapsed" in api.post(f"leases/{verb}/", 410, handle=held["handle"])["handle"][0]
    assert not LeaseSlot.objects.exists()


def test_a_lapsed_lease_is_reclaimed_with_no_cluster_and_cannot_free_its_successor(api):
    old = api.acquire(["one:a"])
    age(old, 31)
    new = api.acquire(["one:a"])
    api.post("leases/release/", 410, handle=old["handle"])
    assert [slot.token for slot in LeaseSlot.objects.all()] == [new["token"]]


@pytest.mark.parametrize("verb", ["renew", "release", "settle"])
def test_only_the_holder_can_use_a_lease(db, verb):
    user = account("add_leaseslot", "view_leaseslot")
    holder, colleague, stranger = Api(user), Api(user), Api(account("add_leaseslot"))
    held, own = holder.acquire(["one:a"]), colleague.acquire(["one:b"])
    listed = colleague.get("leases/")
    assert held["handle"].partition(":")[2] not in str(listed)
    rest = {"scope": "one:a", "used": 0} if verb == "settle" else {}
    spliced = held["handle"].partition(":")[0] + ":" + own["handle"].partition(":")[2]
    for api, handle in (stranger, held["handle"]), (colleague, str(held["token"])), (colleague, spliced):
        assert "handle" in api.post(f"leases/{verb}/", 403, handle=handle, **rest)
    assert colleague.get("leases/") == listed


def test_a_handle_outlasts_a_rotation_of_the_secret_key(api, settings):
    held = api.acquire(["one:a"])
    settings.SECRET_KEY, settings.SECRET_KEY_FALLBACKS = "new", [settings.SECRET_KEY]
    api.post("leases/release/", 204, handle=held["handle"])


def test_a_revoked_lease_keeps_its_slots_until_its_holder_lets_go(api):
    held = api.acquire(["one:a"])
    api.post(f"leases/{held['token']}/revoke/", 204)
    assert api.get("leases/")["results"][0]["stopping"] == "revoke"
    api.post("leases/renew/", 409, handle=held["handle"])
    api.post("leases/", 429, scopes=["one:a"])
    api.post("leases/release/", 204, handle=held["handle"])
    api.post(f"leases/{held['token']}/revoke/", 404)
    api.acquire(["one:a"])


@pytest.mark.parametrize("amounts", [[100], [100, 100], [900, 900], [100, 300], [0]])
def test_settling_leaves_the_last_amount_however_often_it_is_sent(api, amounts):
    api.acquire({"tokens:a": 400})
    held = api.acquire({"tokens:a": 600, "site": 1})
    for used in amounts:
        api.post("leases/settle/", 204, handle=held["handle"], scope="tokens:a", used=used)
    assert api.scope("tokens:a")["rate_used"] == 400 + amounts[-1]


def test_settling_needs_a_scope_of_a_live_lease(api):
    handle = api.acquire({"tokens:a": 600})["handle"]
    assert "scope" in api.post("leases/settle/", 400, handle=handle, scope="tokens:b", used=1)
    api.post("leases/release/", 204, handle=handle)
    api.post("leases/settle/", 410, handle=handle, scope="tokens:a", used=1)
    assert api.scope("tokens:a")["rate_used"] == 600


def test_the_list_names_holders_and_has_pages_and_a_filter(api):
    tokens = [api.acquire([f"one:{name}"], holder=f"go\n{n}")["token"] for n, name in enumerate(AWKWARD_NAMES)]
    assert [held["token"] for page in api.pages("leases/", page_size=3) for held in page] == tokens
    (held,) = api.get("leases/", scope=f"one:{AWKWARD_NAMES[3]}")["results"]
    assert (held["holder"], held["scopes"]) == ("operator (go\\n3)", {f"one:{AWKWARD_NAMES[3]}": 1})


@pytest.mark.django_db(transaction=True)
def test_a_lease_is_committed_at_once_under_atomic_requests(api, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    api.acquire(["one:a"])
    seen = []

    def look_from_another_connection():
        other = connection.copy()
        with other.cursor() as cursor:
            cursor.execute("SELECT state FROM django_leases_action ORDER BY id")
            seen.extend(state for (state,) in cursor.fetchall())
        other.close()
        raise OperationalError("enough")

    while_waiting(monkeypatch, look_from_another_connection)
    api.post("leases/", 503, scopes=["one:a"], timeout=10)
    assert seen == ["running", "waiting"]


@pytest.mark.django_db(transaction=True)
def test_racing_services_get_exactly_the_limit(api):
    ready = Barrier(6)
    schema()  # built before the race, and once

    def acquire(_):
        with closing(connection):
            ready.wait(30)
            return Api(api.user).send("post", "leases/", {"scopes": ["two:a"], "timeout": 0.2}).status_code

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(acquire, range(6))) == [201] * 2 + [429] * 4
    assert (LeaseSlot.objects.count(), Action.with_callers.count()) == (2, 2)
