"""`lease()` across processes."""

import asyncio
import time
from itertools import pairwise

import pytest
from django.db import transaction
from django_q.tasks import async_task

from django_leases import LeaseTimeout, lease
from tests.app.tasks import work
from tests.cluster.support import backlog, succeeded, wait_until_drained
from tests.harness import Journal, peak, stays, wait_until

TTL = 4


def hold_lease(label, times=1, gate=None):
    for _ in range(times):
        with lease("one:a") as held:
            Journal.current().hold(label, held.token, seconds=0.01, gate=gate)


def hold_async_lease(label, times):
    async def hold():
        async with lease("one:a") as held:
            with Journal.current().run(label, held.token):
                await asyncio.sleep(0.01)

    async def together():
        await asyncio.gather(*(hold() for _ in range(times)))

    asyncio.run(together())


def hold_until_lost():
    with lease("one:a") as held, Journal.current().run("late", held.token):
        wait_until(lambda: held.lost)


def try_lease():
    try:
        with lease("one:a", timeout=0):
            return "granted"
    except LeaseTimeout:
        return "refused"


def test_processes_coroutines_ordinary_tasks_and_actions_share_one_limit(site, journal):
    site.cluster(workers=3)
    work.enqueue("first", ["one:a"], gate="go")
    journal.started()
    helpers = [site.spawn(hold_lease, "sync", 4, copies=3), site.spawn(hold_async_lease, "async", 4)]
    async_task(f"{__name__}.hold_lease", "ordinary", 4)
    backlog("action", 10, ["one:a"], seconds=0.05)
    journal.open("go")
    for helper in helpers:
        helper.results()
    runs = journal.ended(count=31)
    assert peak(runs) == 1
    assert all(earlier.token < later.token for earlier, later in pairwise(runs))
    wait_until_drained()


def test_a_lease_gets_its_turn_amid_a_backlog_of_actions(site, journal):
    backlog("action", 2000, ["one:a"], seconds=0.03)
    site.cluster()
    journal.started()
    hold_lease("lease")
    [run] = journal.runs("lease")
    wait_until(lambda: journal.runs()[-1].started > run.ended)
    assert journal.peak() == 1


def test_a_lease_renews_itself_and_is_reclaimed_from_a_killed_holder_with_no_cluster(site, journal):
    site.configure(LEASES={"LEASE_TTL": TTL})
    holder = site.spawn(hold_lease, "holder", 1, "never")
    [run] = journal.started()
    with pytest.raises(LeaseTimeout), lease("one:a", timeout=TTL + 1):
        pass
    holder.kill()
    killed = time.monotonic()
    with lease("one:a") as held:
        assert time.monotonic() - killed < TTL + 2
        assert held.token > run.token


def test_a_thawed_holder_learns_that_its_lease_is_lost_and_releases_nobody_elses(site, journal):
    site.configure(LEASES={"LEASE_TTL": TTL})
    holder = site.spawn(hold_until_lost)
    journal.started()
    holder.freeze()
    with lease("one:a") as held:
        holder.thaw()
        holder.results()
        assert site.call(try_lease) == "refused"
        assert not held.lost


@pytest.mark.server
def test_a_lease_inside_atomic_is_seen_at_once_and_released_despite_a_rollback(site, journal):
    site.cluster().ready()
    with transaction.atomic():
        with lease("one:a"):
            site.call(enqueue_waiter)
            assert stays(lambda: not journal.runs(), 0.5)
        journal.ended("waiter")
        transaction.set_rollback(True)
    assert succeeded(work.enqueue("afterwards", ["one:a"]))


def enqueue_waiter():
    work.enqueue("waiter", ["one:a"])
