"""snapshot(), its health conditions, and worker_status."""

import json
import re
from datetime import timedelta

import pytest
from django.core.management import CommandError
from django.db import connection
from django.db.models import F
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_leases import lease, pause, register_routine, resume, set_limit, snapshot
from django_leases.models import Action, Bell
from django_leases.status.why import duration
from django_leases.testing import drain
from tests.api.support import cluster, command, scope, sweep
from tests.api.tasks import call_provider, echo, fail, spend, summarize, work

pytestmark = pytest.mark.usefixtures("ran")


def assert_health(condition, advice, *, fails):
    sweep()
    health = snapshot()["health"]
    assert health["condition"] == condition
    assert advice in health["advice"]
    assert command("worker_status").startswith(f"{condition}: ")
    if fails:
        with pytest.raises(CommandError, match=condition) as raised:
            command("worker_status", "--check")
        assert raised.value.returncode == 1
    else:
        command("worker_status", "--check")


def duplicate_a_chain():
    register_routine("sync", echo, every="1 w")
    copy = Action.objects.get(routine="sync")
    copy.pk = None
    copy.save()


def strand():
    pause("one:a")
    Action.objects.filter(pk=work.enqueue("old", ["one:a"]).id).update(since=1)


def test_ok_when_nothing_waits():
    cluster()
    echo.using(run_after=timezone.now() + timedelta(days=1)).enqueue()
    assert_health("ok", "Nothing is waiting.", fails=False)


def test_no_workers_comes_before_everything_else():
    cluster(lives=-1)
    duplicate_a_chain()
    strand()
    assert_health("no_workers", "python manage.py qcluster", fails=True)


def test_starved_when_a_queue_has_no_cluster(settings):
    settings.Q_CLUSTER = {**settings.Q_CLUSTER, "ALT_CLUSTERS": {"slow": {}}}
    cluster()
    duplicate_a_chain()
    echo.using(queue_name="slow").enqueue()
    assert_health("starved", "Q_CLUSTER_NAME=slow python manage.py qcluster", fails=True)


def test_starved_when_the_only_cluster_is_deaf():
    cluster(deaf=True)
    work.enqueue("a")
    assert_health("starved", "web1 (pid 41)", fails=True)


def test_starved_when_idle_workers_leave_free_work_alone_but_not_just_after_a_wake(django_capture_on_commit_callbacks):
    cluster()
    pause("site")
    result = work.enqueue("a")
    drain(60)
    with django_capture_on_commit_callbacks(execute=True):
        resume("site")
    assert_health("saturated", "Work is starting", fails=False)
    Bell.objects.update(rung_at=F("rung_at") - 60)
    assert_health("starved", f"Action {result.id} could run", fails=True)


def test_a_function_that_no_worker_knows_is_listed_at_once_and_then_is_starved():
    cluster()
    work.enqueue_many({"label": n, "scopes": [name]} for n, name in enumerate(["site", "site", "one:a"]))
    Action.objects.update(func="shop.tasks.new")
    drain()
    assert snapshot()["unknown_functions"] == [{"func": "shop.tasks.new", "waiting": 3}]
    assert "shop.tasks.new: 3 waiting" in command("worker_status")
    drain(5)
    assert_health("starved", "No running cluster has the function shop.tasks.new", fails=True)


def test_duplicate_chains_come_before_stranded():
    cluster()
    duplicate_a_chain()
    strand()
    assert_health("duplicate_chains", "leases reconcile", fails=True)


def test_stranded():
    cluster(idle=0)
    strand()
    work.enqueue("could run")
    assert_health("stranded", "leases why ID", fails=True)


def test_fewer_workers_than_slots_is_short_of_workers():
    cluster(idle=0)
    work.enqueue("a")
    assert_health("short_of_workers", "Raise Q_CLUSTER['workers']", fails=False)


def test_saturated_by_a_limit_even_when_every_worker_is_busy():
    cluster(idle=0)
    with lease({"site": 3}):
        work.enqueue("a")
        assert_health("saturated", "site is full, 3/3. If it can take more: python manage.py leases limit", fails=False)


def test_saturated_by_a_pause_gives_a_command_that_can_be_pasted():
    cluster()
    pause("tenant:a b")
    summarize.enqueue("a b")
    assert_health("saturated", "leases resume 'tenant:a b'", fails=False)


def test_saturated_by_a_paused_pattern_names_the_pattern_to_resume():
    cluster()
    pause("tenant:*")
    summarize.enqueue("a")
    assert_health("saturated", "leases resume 'tenant:*'", fails=False)


def test_saturated_by_a_rate():
    cluster()
    spend.enqueue_many([{"label": 1, "estimate": 600}] * 2)
    drain()
    assert_health("saturated", "tokens:a is at its rate of 1000/m", fails=False)


def test_saturated_by_a_deferral():
    cluster()
    call_provider.enqueue("a")
    drain()
    assert_health("saturated", "deferred", fails=False)


def test_saturated_by_a_scope_that_has_left_the_settings(settings):
    cluster()
    work.enqueue("a", ["one:a"])
    settings.LEASES = {"LIMITS": {"free:*": None}}
    assert_health("saturated", "leases cancel --scope one:a", fails=False)
    assert not scope("one:a")["declared"]


def test_an_empty_snapshot_has_the_promised_shape():
    status = json.loads(command("worker_status", format="JSON"))
    assert status == snapshot()
    assert status["actions"] == dict.fromkeys(["scheduled", "waiting", "deferred", "running", "failed", "stranded"], 0)
    assert status["routines"] == dict.fromkeys(["active", "paused", "overdue", "duplicate_chains"], 0)
    nulls = {"generation_median": None, "generation_max": None}
    assert status["waiters"] == {"pending": 0, "sampled": 0, "sample_capped": False, **nulls}
    site = {"name": "site", "held": 0, "limit": 3, "waiting": 0, "oldest_wait_seconds": None, "paused": False}
    assert site.items() <= status["scopes"][0].items()


def test_counts_are_exact_and_generations_come_from_the_earliest_500():
    fail.enqueue()
    call_provider.enqueue("deferred", retry_after=3600)
    echo.using(run_after=timezone.now() + timedelta(days=1)).enqueue()
    drain()
    with lease({"site": 3}):
        work.enqueue_many({"label": n} for n in range(788))
        drain(120)
        status, site, table = snapshot(), scope("site"), command("worker_status")
    counts = {"scheduled": 1, "waiting": 788, "deferred": 1, "running": 0, "failed": 1, "stranded": 0}
    assert status["actions"] == counts
    generations = {"generation_median": 0, "generation_max": 2}
    assert status["waiters"] == {"pending": 789, "sampled": 500, "sample_capped": True, **generations}
    assert (site["held"], site["limit"], site["waiting"]) == (3, 3, 788)
    assert 120 <= site["oldest_wait_seconds"] < 180
    assert re.search(r"^site +3/3 +- +788 +2 min", table, re.MULTILINE)
    assert "789 pending, generation median 0, max 2 over the earliest 500" in table


def test_many_scopes_are_capped_with_the_busiest_first_in_the_same_number_of_queries():
    def queries():
        sweep()
        with CaptureQueriesContext(connection) as captured:
            snapshot()
        return len(captured)

    cluster(idle=0)
    summarize.enqueue(0)
    few = queries()
    summarize.enqueue_many({"tenant": n} for n in range(700))
    assert queries() == few
    status = snapshot()
    assert (len(status["scopes"]), status["scopes_capped"]) == (500, True)
    assert [scope["name"] for scope in status["scopes"][:3]] == ["provider:openai", "site", "tenant:0"]
    assert "and 460+ quieter scopes" in command("worker_status")
    capped = snapshot(most_lines=10)
    assert (capped["scope_waiting_capped"], capped["actions"]["waiting"]) == (True, 701)


def test_the_table_notes_pauses_overrides_and_clusters():
    cluster(idle=1)
    pause("site")
    set_limit("site", "5 50/m")
    table = command("worker_status")
    assert re.search(r"^site +0/5 +0 of 50/m +0 +- +paused, limit overridden$", table, re.MULTILINE)
    assert re.search(r"^web1:41 +default +3/4", table, re.MULTILINE)


@pytest.mark.parametrize("arguments", [[], ["--format", "json"]])
def test_worker_status_only_reads(arguments):
    cluster()
    duplicate_a_chain()
    strand()
    with CaptureQueriesContext(connection) as queries:
        command("worker_status", *arguments)
    assert {query["sql"].split()[0] for query in queries} == {"SELECT"}  # a cursor would not pass a pooler
    assert not [query for query in queries if "FOR UPDATE" in query["sql"]]


def test_watch_shows_each_new_state_until_interrupted(monkeypatch):
    rests = []

    def rest(seconds):
        rests.append(seconds)
        if len(rests) == 3:
            raise KeyboardInterrupt
        echo.enqueue()

    monkeypatch.setattr("django_leases.management.commands.worker_status.sleep", rest)
    lines = command("worker_status", "--watch", "5", "--format=json").splitlines()
    assert [json.loads(line)["actions"]["waiting"] for line in lines] == [0, 1, 2]
    rests.clear()
    assert command("worker_status", watch=True).count("no_workers: ") == 3
    assert rests == [2, 2, 2]
    with pytest.raises(CommandError, match="--watch must be"):
        command("worker_status", "--watch", "often")


def test_users_text_stays_text_in_the_terminal():
    cluster()
    tenant = "\x1b[2J\r\n\x07\x9b\u202e%s{0}"
    pause(f"tenant:{tenant}")
    result = summarize.enqueue(tenant)
    sweep()
    outputs = [
        command("worker_status"),
        command("worker_status", format="json"),
        command("leases", "why", result.id),
        command("leases", "limit", f"tenant:{tenant}"),
    ]
    for output in outputs:
        assert "%s{0}" in output
        assert output.replace("\n", "").isprintable()
        assert "\n\\x07" not in output


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(-1, "0.0 s"), (4.24, "4.2 s"), (59.7, "1 min"), (298, "4 min 58 s"), (3605, "1 h"), (93784, "1 d 2 h")],
)
def test_a_duration_is_shown_in_its_two_largest_units(seconds, text):
    assert duration(seconds) == text


def test_wide_characters_keep_the_columns_in_line():
    pause("tenant:東京")
    pause("tenant:abcd")
    table = command("worker_status")
    assert "tenant:東京  0/1" in table
    assert "tenant:abcd  0/1" in table
