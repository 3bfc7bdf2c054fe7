"""Holders that die or stall."""

import time
from functools import partial

import pytest
from django_q.tasks import async_task
from django_q.tasks import result as result_of

from django_leases import cancel, snapshot
from django_leases.cluster.deputy import STUCK_AFTER
from tests.app.tasks import at_most_once, endless_async, hold_the_gil, kill_worker, work
from tests.cluster.support import backlog, cause, finished, scope_status, succeeded, wait_until_drained
from tests.harness import alive, kill, peak, stays, wait_until

TTL = 4  # a renewal may come half of this late, as on a loaded machine


@pytest.fixture(autouse=True)
def short_ttl(site):
    site.configure(LEASES={"LEASE_TTL": TTL, "BACKOFF_BASE": 0.1})


def test_bodies_that_outlast_the_ttl_keep_their_leases_even_while_holding_the_gil(site, journal):
    site.cluster(workers=3)
    results = [
        work.enqueue("plain first", ["one:plain"], seconds=2 * TTL),
        hold_the_gil.enqueue("gil first", ["one:gil"], 2 * TTL),
        work.enqueue("plain second", ["one:plain"]),
        work.enqueue("gil second", ["one:gil"]),
    ]
    assert all(map(succeeded, results))
    for kind in ["plain", "gil"]:
        assert journal.labels(kind) == [f"{kind} first", f"{kind} second"]
        assert journal.peak(kind) == 1


def test_a_killed_workers_slot_returns_at_once_and_a_live_holder_is_left_alone(site, journal):
    site.configure(LEASES={"LEASE_TTL": 600})
    site.cluster()
    victim = at_most_once.enqueue("victim", ["two:a"], gate="never")
    neighbour = work.enqueue("neighbour", ["two:a"], gate="finish")
    journal.started(count=2)
    waiter = work.enqueue("waiter", ["two:a"])
    kill(journal.runs("victim")[0].pid)
    assert succeeded(waiter)
    assert "died" in cause(victim)
    journal.open("finish")
    assert succeeded(neighbour)
    assert sorted(journal.labels()) == ["neighbour", "victim", "waiter"]


def test_a_killed_hosts_action_runs_elsewhere_within_the_ttl_and_two_seconds(site, journal):
    doomed = site.cluster(workers=1)
    result = work.enqueue("victim", ["two:a"], gate="finish")
    journal.started()
    site.cluster()
    neighbour = work.enqueue("neighbour", ["two:a"], gate="finish")
    journal.started("neighbour")
    doomed.kill()
    killed = time.monotonic()
    first, second = journal.started("victim", 2)
    assert second.started - killed < TTL + 2
    assert second.token > first.token
    journal.open("finish")
    assert succeeded(result)
    assert succeeded(neighbour)
    assert len(journal.runs("neighbour")) == 1


@pytest.mark.parametrize("body", ["finishing", "still running"])
def test_a_thawed_holder_is_refused_and_its_successor_keeps_the_slot(site, journal, body):
    frozen = site.cluster(workers=1).ready()
    result = work.enqueue("job", ["one:a"], gate="finish")
    journal.started()
    frozen.freeze()
    successor = site.cluster()
    late, current = journal.started("job", 2)
    assert current.token > late.token
    work.enqueue("waiter", ["one:a"])
    if body == "finishing":
        successor.freeze(current.pid)  # its keeper goes on renewing, and only the late body sees the gate
        journal.open("finish")

    frozen.thaw()
    wait_until(lambda: journal.runs("job")[0].outcome or not alive(late.pid))
    assert stays(lambda: not journal.runs("waiter") and scope_status("one:a")["held"] == 1, 1)
    result.refresh()
    assert not result.is_finished

    journal.open("finish")
    successor.thaw()
    assert succeeded(result)
    assert result.return_value == current.pid
    assert peak([current, *journal.ended("waiter")]) == 1
    assert len(journal.runs("job")) == 2


def test_an_action_that_always_kills_its_worker_fails_after_three_starts(site, journal):
    site.cluster(workers=1)
    result = kill_worker.enqueue("job", ["one:a"])
    assert "died" in cause(result)
    assert len(journal.runs()) == 3
    wait_until_drained()


def test_no_lease_lapses_when_the_keeper_is_killed_and_a_free_worker_replaces_it(site, journal):
    cluster = site.cluster(workers=1).ready()
    result = work.enqueue("job", ["one:a"], gate="finish")
    journal.started()
    kill(cluster.keeper())
    site.cluster(workers=1)  # would take the lease over, if it lapsed
    assert stays(lambda: len(journal.runs()) == 1, TTL + 1)
    journal.open("finish")
    assert succeeded(result)
    wait_until(cluster.keeper)
    assert journal.labels() == ["job"]


def test_a_sweep_cut_short_by_killing_the_keeper_is_finished_by_the_next(site, journal):
    site.configure(LEASES={"LIMITS": {"site": 12}})
    doomed = site.cluster(workers=12)
    labels = backlog("job", 12, gate="finish")
    journal.started(count=12)
    survivor = site.cluster().ready()
    keeper = survivor.keeper()
    doomed.kill()
    journal.open("finish")
    wait_until(lambda: snapshot()["actions"]["running"] < 12, interval=0)
    kill(keeper)
    wait_until_drained()
    assert sorted(run.label for run in journal.runs() if run.outcome == "returned") == labels


@pytest.mark.parametrize("keeper", ["lives", "dies with them", "dies after them"])
def test_a_cluster_whose_idle_workers_were_killed_recovers(site, journal, keeper):
    cluster = site.cluster().ready()
    wait_until(lambda: len(cluster.workers()) == 2)
    first_keeper = cluster.keeper()
    for pid in cluster.workers():
        kill(pid)
    if keeper == "dies after them":
        wait_until(lambda: len(cluster.workers()) == 2)
    if keeper != "lives":
        kill(first_keeper)
    assert succeeded(work.enqueue("job"))
    assert journal.labels() == ["job"]
    wait_until(cluster.keeper)


def test_the_queues_lock_is_not_taken_from_a_frozen_worker(site):
    cluster = site.cluster().ready()
    wait_until(lambda: len(cluster.workers()) == 2)
    one, other = cluster.workers()
    for pid in one, other, one:  # whichever has the lock at first, each is frozen with it
        cluster.freeze(pid)
        task = async_task("math.floor", 1.5)
        assert stays(lambda: "free again" not in cluster.log, STUCK_AFTER + 1)
        cluster.thaw()
        wait_until(partial(result_of, task))
    assert "Traceback" not in cluster.log


def test_a_cancelled_body_is_stopped_before_its_slot_goes_to_another(site, journal):
    site.configure(LEASES={"LEASE_TTL": 600})
    site.cluster(workers=3)
    results = [
        work.enqueue("sync held", ["one:s"], gate="never"),
        endless_async.enqueue("async held", ["one:a"]),
    ]
    journal.started(count=2)
    waiters = [work.enqueue("sync waiter", ["one:s"]), work.enqueue("async waiter", ["one:a"])]
    for result in results:
        cancel(result.id)
    assert all(map(succeeded, waiters))
    assert not any(succeeded(finished(result)) for result in results)
    for kind in ["sync", "async"]:
        assert journal.labels(kind) == [f"{kind} held", f"{kind} waiter"]
        assert journal.peak(kind) == 1
