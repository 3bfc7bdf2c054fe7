"""Sharing a cluster with django-q2's own tasks, signals and recycling."""

import time
from collections import Counter

import pytest
from django_q.models import OrmQ, Task
from django_q.tasks import async_task, fetch

from django_leases import snapshot
from tests.app.tasks import which_session, work
from tests.cluster.support import backlog, finished, succeeded, wait_until_drained
from tests.harness import wait_until


def test_an_ordinary_task_runs_amid_a_backlog_that_could_fill_every_worker(site, journal):
    backlog("action", 2000, seconds=0.05)
    site.cluster()
    journal.started(count=4)
    task = async_task("tests.app.tasks.ordinary", "ordinary")
    [run] = journal.ended("ordinary")
    assert wait_until(lambda: fetch(task)).success
    wait_until(lambda: journal.runs("action")[-1].started > run.ended)


def test_after_sigterm_running_actions_finish_and_nothing_starts_beyond_two_seconds(site, journal):
    site.configure(LEASES={"LEASE_TTL": 4})
    cluster = site.cluster(workers=3).ready()
    long = work.enqueue("long", ["one:a"], gate="finish")
    journal.started()
    backlog("short", 2000, seconds=0.05)
    journal.started("short", 4)
    cluster.terminate()
    terminated = time.monotonic()
    wait_until(lambda: time.monotonic() > terminated + 5)  # longer than the TTL too
    journal.open("finish")

    assert cluster.wait() == 0
    assert succeeded(long)
    runs = journal.runs()
    assert {run.outcome for run in runs} == {"returned"}
    assert runs[-1].started < terminated + 2
    wait_until(lambda: not cluster.pids())  # the keeper ends with its cluster
    status = snapshot()
    assert status["actions"]["running"] == 0
    assert status["actions"]["waiting"] == 2001 - len(runs)
    assert status["health"]["condition"] == "no_workers"


def test_actions_count_towards_recycling_and_the_keeper_outlives_it(site, journal):
    cluster = site.cluster(workers=1, Q_CLUSTER={"recycle": 5}).ready()
    keeper = cluster.keeper()
    labels = backlog("job", 20)
    runs = journal.ended(count=20)
    assert journal.labels() == labels
    assert max(Counter(run.pid for run in runs).values()) <= 5
    assert cluster.keeper() == keeper


@pytest.mark.postgresql
def test_doorbells_share_a_connection_and_an_ordinary_task_still_gets_a_new_one(site, journal):
    site.cluster(workers=1).ready()
    sessions = []
    for _ in range(2):
        sessions.append(finished(which_session.enqueue()).return_value)
        wait_until(lambda: not OrmQ.objects.exists())
    ordinary = async_task("tests.app.tasks.session_id")
    assert sessions[0] == sessions[1] != wait_until(lambda: fetch(ordinary)).result


@pytest.mark.usefixtures("faulty_broker")
def test_doorbells_flood_neither_the_broker_nor_the_log_nor_the_results(site, journal):
    cluster = site.cluster(workers=4)
    backlog("holder", 3, gate="go")
    journal.started(count=3)
    for n in range(200):
        work.enqueue(f"job{n}")
    journal.open("go")
    journal.ended(count=203)
    wait_until_drained()
    wait_until(lambda: not OrmQ.objects.exists())
    assert 0 < len(journal.notes("message")) < 60
    assert len(cluster.log.splitlines()) < 200
    assert "Traceback" not in cluster.log
    assert not Task.objects.exists()
