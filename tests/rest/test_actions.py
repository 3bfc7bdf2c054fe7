from datetime import UTC, datetime, timedelta

import pytest

from django_leases import cancel, pause, register_routine
from django_leases.models import Action
from django_leases.rest import pages
from django_leases.testing import drain
from tests.rest import tasks

ECHO, SYNC, GENERATE, PRIVATE = (f"tests.rest.tasks.{name}" for name in ("echo", "sync", "generate", "private"))


def ids(api, **query):
    return [action["id"] for page in api.pages("actions/", **query) for action in page]


def enqueued(task, *args):
    return int(task.enqueue(*args).id)


@pytest.mark.parametrize("value", [{"a": [1, None]}, "nul \0 and half \ud83d", 10**30])
def test_an_enqueued_action_runs_and_shows_its_result(api, value):
    path = f"actions/{api.post('actions/', 202, func=ECHO, kwargs={'value': value})['id']}/"
    assert api.get(path)["state"] == "waiting"
    drain()
    done = api.get(path)
    assert (done["state"], done["kwargs"], done["result"]) == ("succeeded", {"value": value}, value)
    assert done["enqueued_at"][:19] <= done["finished_at"][:19]


@pytest.mark.parametrize("func", [PRIVATE, "os.getcwd", "tests.rest.tasks.missing"])
def test_only_actions_that_opt_in_can_be_enqueued(api, func):
    assert "rest=True" in api.post("actions/", 400, func=func)["func"][0]
    assert not Action.objects.exists()


def test_the_declared_priority_holds_unless_one_is_given(api):
    api.post("actions/", 202, func=SYNC, args=["a"], priority=None)
    api.post("actions/", 202, func=SYNC, args=["b"], priority="-7")
    assert [action["priority"] for action in api.get("actions/")["results"]] == [-7, 5]


def test_a_unique_key_answers_with_the_unfinished_action(api):
    assert api.post("actions/", 202, func=SYNC, args=["a"]) == api.post("actions/", 202, func=SYNC, args=["a"])


@pytest.mark.parametrize("use_tz", [True, False])
@pytest.mark.parametrize("when", ["2090-01-01T12:00:00Z", "2090-01-01t14:00+02:00", "2090-01-01 21:00"])
def test_times_mean_the_same_in_any_time_zone(api, settings, use_tz, when):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "Asia/Tokyo"
    action = api.get(f"actions/{api.post('actions/', 202, func=ECHO, run_after=when)['id']}/")
    assert (action["state"], action["run_after"]) == ("scheduled", "2090-01-01T12:00:00Z")


@pytest.mark.parametrize(
    ("call", "field", "cause"),
    [
        ({"func": ECHO, "kwargs": {"valeu": 1}}, "kwargs", "valeu"),
        ({"func": ECHO, "args": [1, 2]}, "args", "too many"),
        ({"func": SYNC}, "kwargs", "tenant"),
        ({"func": SYNC, "args": ["x" * 300]}, "args", "too long"),
        ({"func": GENERATE, "kwargs": {"size": 501}}, "kwargs", "never be granted"),
        ({"func": GENERATE, "kwargs": {"size": None}}, "kwargs", "TypeError"),
    ],
)
def test_arguments_that_do_not_fit_store_nothing(api, call, field, cause):
    assert cause in api.post("actions/", 400, **call)[field][0]
    assert not Action.objects.exists()


def test_an_action_says_why_it_waits(api):
    pause("site")
    why = api.get(f"actions/{enqueued(tasks.echo)}/")["why"]
    assert why == {"reason": "paused", "sentence": "site is paused", "scope": "site"}


def test_a_failed_action_shows_its_traceback_and_can_be_retried_once(api):
    path = f"actions/{enqueued(tasks.private)}/"
    drain()
    (attempt,) = api.get(path)["attempts"]
    assert (attempt["error"], "It broke." in attempt["traceback"]) == ("builtins.ValueError", True)
    assert "it has failed" in api.post(f"{path}cancel/", 409)["id"][0]
    assert api.post(f"{path}retry/")["state"] == "waiting"
    api.post(f"{path}retry/", 409)
    assert api.post(f"{path}cancel/")["state"] == "cancelled"


def test_a_retry_conflicts_with_a_newer_action_that_has_its_key(api):
    cancel(old := enqueued(tasks.sync, "a"))
    new = enqueued(tasks.sync, "a")
    assert str(new) in api.post(f"actions/{old}/retry/", 409)["id"][0]


def test_a_whole_scope_can_be_retried_and_cancelled(api):
    failed = [enqueued(tasks.private), enqueued(tasks.private)]
    drain()
    other = enqueued(tasks.sync, "a")
    assert api.post("actions/retry/", scope="site") == {"changed": 2}
    assert api.post("actions/cancel/", scope="site") == {"changed": 2}
    assert (sorted(ids(api, state="cancelled")), ids(api, state="waiting")) == (failed, [other])


def test_a_callers_lease_is_no_action(api):
    api.acquire(["site"])
    path = f"actions/{Action.with_callers.get().pk}/"
    assert ids(api) == []
    api.get(path, 404)
    api.post(f"{path}cancel/", 404)
    api.post(f"{path}retry/", 404)


def test_a_damaged_row_can_be_looked_at(api):
    path = f"actions/{enqueued(tasks.echo)}/"
    Action.objects.update(arguments="{", result="NaN", history="[1]", amounts="?")
    action = api.get(path)
    assert (action["args"], action["result"], action["attempts"], action["scopes"]) == (None, None, [], {"site": 1})


def test_filters_match_exactly_and_combine(api):
    lower, upper, longer = (enqueued(tasks.sync, tenant) for tenant in ("a", "A", "ab"))
    register_routine("hourly", tasks.echo, every=3600)
    cancel(upper)
    Action.objects.filter(pk=longer).update(stranded=True)
    assert ids(api, scope="tenant:a") == [lower]
    assert ids(api, func=SYNC, state=" Waiting", order="oldest") == [lower, longer]
    assert ids(api, stranded="True") == [longer]
    assert ids(api, stranded="false", func=SYNC, state="") == [upper, lower]
    assert ids(api, routine="hourly") == ids(api, state="scheduled") == [Action.objects.get(routine="hourly").pk]


@pytest.mark.parametrize("order", ["newest", "oldest"])
@pytest.mark.parametrize("filters", [{}, {"state": "scheduled"}, {"state": "scheduled", "func": SYNC}, {"func": SYNC}])
def test_pages_hold_each_match_once_however_few_rows_one_may_scan(api, monkeypatch, order, filters):
    monkeypatch.setattr(pages, "SCAN", 3)
    soon = datetime.now(UTC) + timedelta(days=1)
    for n, task in enumerate([tasks.sync] * 4 + [tasks.echo] * 7 + [tasks.sync, tasks.echo, tasks.sync]):
        task.using(run_after=soon + timedelta(seconds=n % 2 / 3)).enqueue(n)
    expected = Action.objects.filter(**filters).order_by(*["since"] * ("state" in filters), "pk")
    expected = [action.pk for action in expected][:: -1 if order == "newest" else 1]
    assert ids(api, page_size=2, order=order, **filters) == expected


def test_a_page_stops_scanning_and_says_where_to_go_on(api, monkeypatch):
    monkeypatch.setattr(pages, "SCAN", 3)
    enqueued(tasks.sync, "a")
    tasks.echo.enqueue_many([{}] * 6)
    assert [len(page) for page in api.pages("actions/", func=SYNC)] == [0, 0, 1]


def test_arrivals_do_not_shift_later_pages(api):
    first, _second = enqueued(tasks.echo), enqueued(tasks.echo)
    following = api.get("actions/", page_size=1)["next"]
    enqueued(tasks.echo)
    assert [action["id"] for action in api.get(following)["results"]] == [first]


def test_a_cursor_belongs_to_its_list(api):
    tasks.echo.enqueue_many([{}] * 2)
    following = api.get("actions/", page_size=1)["next"]
    for other in f"{following}&state=waiting", f"{following}&order=oldest", following.replace("actions/", "routines/"):
        assert "cursor" in api.get(other, 400)
