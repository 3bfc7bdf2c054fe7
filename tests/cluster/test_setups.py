"""The same small project, on each set-up that the manual promises."""

import os
import uuid
from datetime import timedelta

import pytest
from django.db import connection, connections, router, transaction
from django.http import HttpResponse
from django.urls import path
from django.utils import timezone
from django_q.conf import Conf
from django_q.tasks import async_task

from django_leases import lease, register_routine, snapshot, unregister_routine
from django_leases.models import Action
from tests.app.tasks import work, write_document
from tests.cluster.support import succeeded, wait_until_drained
from tests.harness import Journal, wait_until
from tests.servers import PgBouncer, Postgres

NOTIFY = {"broker_class": "django_leases.broker.NotifyBroker"}


def use_everything():
    """Runs in a process that has the set-up's settings."""
    journal = Journal.current()
    register_routine("sync", work, kwargs={"label": "tick"}, every=1)
    work.using(run_after=timezone.now() + timedelta(hours=1)).enqueue("too early")
    results = [work.using(run_after=timezone.now() + timedelta(seconds=0.5)).enqueue("later")]
    with transaction.atomic(using=router.db_for_write(Action)):
        results += [write_document.enqueue(f"limited{n}", ["one:a"]) for n in range(10)]
    with lease("one:a") as held:
        journal.hold("limited lease", held.token, seconds=0.05)
    async_task("tests.app.tasks.ordinary", "ordinary")
    assert all(map(succeeded, results))
    journal.ended("tick"), journal.ended("ordinary")
    unregister_routine("sync")
    wait_until_drained()
    wait_until(lambda: snapshot()["clusters"])  # work can start before the keeper has reported in
    return snapshot()["health"]["condition"]


def assert_works(site):
    cluster = site.cluster(workers=3)
    assert site.call(use_everything) == "ok"
    assert len(site.journal.runs("limited")) == 11
    assert site.journal.peak("limited") == 1
    assert not site.journal.runs("too early")
    assert "Traceback" not in cluster.log


def test_it_works_without_time_zone_support(site):
    site.configure(USE_TZ=False, TIME_ZONE="Asia/Tokyo")
    assert_works(site)


def test_it_works_with_its_tables_on_a_second_database(site, tmp_path):
    default = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "default.sqlite3")}
    site.settings["DATABASES"] = {"default": default, "leases": site.settings["DATABASES"]["default"]}
    site.configure(DATABASE_ROUTERS=["tests.harness.routers.LeasesRouter"])
    site.manage("migrate", "--run-syncdb")
    assert_works(site)


def test_it_works_with_the_notify_broker_on_any_database(site):
    site.configure(Q_CLUSTER=NOTIFY)
    assert_works(site)


@pytest.mark.redis
def test_it_works_with_the_redis_broker(site):
    site.configure(Q_CLUSTER={"orm": None, "redis": os.environ["REDIS_URL"], "name": uuid.uuid4().hex})
    assert_works(site)


@pytest.mark.postgresql
@pytest.mark.parametrize("broker", [{}, NOTIFY], ids=["orm", "notify"])
def test_it_works_with_djangos_connection_pool(site, broker):
    site.configure(Q_CLUSTER=broker, DATABASES={"default": {"OPTIONS": {"pool": {"min_size": 1, "max_size": 4}}}})
    assert_works(site)


@pytest.mark.postgresql
@pytest.mark.skipif(not (Postgres.available() and PgBouncer.available()), reason="needs postgresql and pgbouncer")
@pytest.mark.parametrize("broker", [{}, NOTIFY], ids=["orm", "notify"])
def test_it_works_behind_pgbouncer_in_transaction_mode(site, broker):
    site.use_database(site.enter_context(PgBouncer(site.enter_context(Postgres()))).url)
    site.configure(Q_CLUSTER=broker, DATABASES={"default": {"DISABLE_SERVER_SIDE_CURSORS": True}})
    assert_works(site)


def enqueue_view(request, label):
    work.enqueue(label)
    if label == "failing":
        raise RuntimeError("The view failed.")
    return HttpResponse()


urlpatterns = [path("<label>/", enqueue_view)]


@pytest.mark.urls(__name__)
def test_under_atomic_requests_only_a_request_that_succeeds_runs_its_action(site, journal, client, monkeypatch):
    monkeypatch.setitem(connections.settings["default"], "ATOMIC_REQUESTS", True)
    site.cluster(DATABASES={"default": {"ATOMIC_REQUESTS": True}})
    with pytest.raises(RuntimeError):
        client.get("/failing/")
    client.get("/succeeding/")
    journal.ended()
    wait_until_drained()
    assert journal.labels() == ["succeeding"]


def listeners():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND query ILIKE 'LISTEN%'")
        return [pid for (pid,) in cursor.fetchall()]


@pytest.mark.postgresql
def test_the_notify_broker_wakes_without_polling_and_outlives_its_listener(site, journal, monkeypatch):
    monkeypatch.setattr(Conf, "BROKER_CLASS", NOTIFY["broker_class"])
    site.cluster(Q_CLUSTER=NOTIFY | {"poll": 600}).ready()
    [listener] = wait_until(listeners)
    assert succeeded(work.enqueue("action"))
    async_task("tests.app.tasks.ordinary", "ordinary")
    journal.ended("ordinary")

    site.hosts[0].kill()
    wait_until(lambda: not listeners())
    site.cluster(Q_CLUSTER=NOTIFY).ready()
    [listener] = wait_until(listeners)
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_terminate_backend(%s)", [listener])
    assert succeeded(work.enqueue("after the loss"))
    wait_until(lambda: set(listeners()) - {listener})
