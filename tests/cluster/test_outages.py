"""Databases that fail, go away, or disagree with a host about the time."""

import itertools
import time
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.utils import timezone

from django_leases import lease, register_routine, snapshot
from tests.app.tasks import break_commit, break_hand_off, work
from tests.cluster.support import scope_status, succeeded, wait_until_drained
from tests.harness import stays, wait_until
from tests.servers import MariaDB, Postgres


@pytest.fixture
def database(site):
    """A server of this test's own, which it may stop."""
    kind = {"postgresql": Postgres, "mysql": MariaDB}[connection.vendor]
    if not kind.available():
        pytest.skip(f"needs {kind.package}")
    server = site.enter_context(kind())
    site.use_database(server.url)
    return server


@pytest.mark.parametrize("fault", ["error", "disconnect"])
def test_a_hand_off_that_fails_at_any_statement_records_once_and_the_waiter_starts(site, journal, fault):
    site.configure(LEASES={"LEASE_TTL": 600})  # so that no expiry tidies up
    site.cluster(workers=1).ready()
    for statement in itertools.count(1):
        with transaction.atomic():
            holder = break_hand_off.enqueue(f"{statement} holder", ["one:a"], fault, statement)
            waiter = break_hand_off.enqueue(f"{statement} waiter", ["one:a"], fault)
        assert succeeded(holder)
        assert succeeded(waiter)
        assert journal.labels(f"{statement} ") == [f"{statement} holder", f"{statement} waiter"]
        if len(journal.notes("fault")) < statement:
            break  # the hand-off has no more statements
    assert journal.notes("fault")
    wait_until_drained()
    assert scope_status("one:a")["held"] == 0


@pytest.mark.server  # SQLite cannot take its lock back
def test_a_host_frozen_in_the_middle_of_a_release_stops_the_others_only_for_the_ttl(site, journal):
    site.configure(LEASES={"LEASE_TTL": 2, "BACKOFF_BASE": 0.1})
    break_commit.enqueue("holder", ["one:a"], "freeze")
    work.enqueue("waiter", ["one:a"])
    site.cluster(workers=1)
    [frozen] = wait_until(lambda: journal.notes("fault"))
    site.cluster(workers=1)
    [waiter] = journal.started("waiter")
    assert waiter.started - frozen["time"] < 10


def test_a_commit_whose_reply_is_lost_runs_nothing_twice(site, journal):
    site.configure(LEASES={"LEASE_TTL": 2, "BACKOFF_BASE": 0.1})
    results = [break_commit.enqueue("holder", ["one:a"], "lost reply"), work.enqueue("waiter", ["one:a"])]
    site.cluster(workers=1)
    assert all(map(succeeded, results))
    assert len(journal.notes("fault")) == 1
    assert journal.labels() == ["holder", "waiter"]
    wait_until_drained()


@pytest.mark.server
def test_actions_that_end_during_or_after_a_short_outage_are_recorded_once(database, site, journal):
    site.configure(LEASES={"LEASE_TTL": 120})
    site.cluster()
    results = [work.enqueue(gate, ["two:a"], gate=gate) for gate in ["during", "after"]]
    results.append(work.enqueue("waiter", ["two:a"]))
    journal.started(count=2)
    connection.close()
    database.stop()
    journal.open("during")
    time.sleep(3)
    database.start()
    journal.ended("waiter")
    journal.open("after")
    assert all(map(succeeded, results))
    assert sorted(journal.labels()) == ["after", "during", "waiter"]
    wait_until_drained()


@pytest.mark.server
def test_work_starts_when_the_database_comes_up_after_the_cluster(database, site, journal):
    result = work.enqueue("job")
    connection.close()
    database.stop()
    cluster = site.cluster(INSTALLED_APPS=[*site.settings["INSTALLED_APPS"], "tests.app.release"])
    wait_until(lambda: "for its database" in cluster.log)
    time.sleep(10)
    database.start()
    assert succeeded(result)
    journal.started("added")  # the routines were registered too
    assert journal.labels("job") == ["job"]


@pytest.mark.server  # SQLite's clock is its one host's
def test_a_host_whose_clock_is_fast_takes_no_live_lease_and_starts_nothing_early(site, journal):
    site.cluster(workers=1)
    holder = work.enqueue("holder", ["one:a"], gate="finish")
    journal.started()
    work.enqueue("waiter", ["one:a"])
    soon = timezone.now() + timedelta(minutes=3)
    work.using(run_after=soon).enqueue("later")
    register_routine("soon", work, kwargs={"label": "tick"}, cron=f"{soon.minute} * * * *")

    fast = site.cluster(env={"CLOCK_SKEW": "300"}).ready()
    work.enqueue("due")
    assert journal.ended("due")[0].group == fast.group
    assert stays(lambda: journal.labels() == ["holder", "due"], 2)
    journal.open("finish")
    assert succeeded(holder)


@pytest.mark.server
def test_a_lease_keeps_waiting_through_an_outage(database, site, journal):
    site.cluster()
    work.enqueue("holder", ["one:a"], gate="finish")
    journal.started()
    caller = site.spawn(wait_for_a_lease)
    wait_until(lambda: snapshot()["leases"]["waiting"])
    connection.close()
    database.stop()
    time.sleep(3)
    database.start()
    journal.open("finish")
    assert caller.results() == [["one:a"]]


def wait_for_a_lease():
    with lease("one:a") as held:
        return [*held.scopes]
