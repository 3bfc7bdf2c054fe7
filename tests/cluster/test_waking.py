import random
import time

import pytest
from django.db import transaction
from django_q.brokers import get_broker
from django_q.models import OrmQ

from django_leases import pause, resume
from django_leases.models import Action, Bell
from tests.app.models import Document
from tests.app.tasks import read_document, work
from tests.cluster.support import backlog, succeeded, wait_until_drained
from tests.harness import stays, wait_until


@pytest.fixture
def start_without_keeper(site):
    """Start a cluster whose keeper is frozen, so that nothing covers for a missed wake."""

    def start(**options):
        site.configure(LEASES={"LEASE_TTL": 600})
        cluster = site.cluster(**options).ready()
        cluster.freeze(cluster.keeper())

    return start


def test_no_race_of_a_last_release_with_an_enqueue_is_left_for_the_keeper(start_without_keeper, journal):
    start_without_keeper(Q_CLUSTER={"poll": 0.005})
    jitter = random.Random(0)
    for n in range(500):
        work.enqueue(f"job{n}", ["one:a"], seconds=0.002)
        wait_until(lambda n=n: len(journal.runs()) > n, interval=0.0005)
        time.sleep(jitter.uniform(0, 0.004))  # lands before, in and after the release
    assert len(journal.ended(count=500)) == 500
    assert journal.peak() == 1


def test_a_release_starts_one_of_500_waiters_and_leaves_the_others_untouched(start_without_keeper, journal):
    start_without_keeper()
    work.enqueue("holder", ["one:a"], gate="release")
    journal.started()
    labels = backlog("waiter", 500, ["one:a"], gate="never")
    others = Action.objects.order_by("pk").values()[2:]
    before = list(others.all())
    journal.open("release")
    journal.started("waiter")
    assert len(before) == 499
    assert list(others.all()) == before
    assert journal.labels("waiter") == labels[:1]


def test_a_free_provider_is_served_past_1000_waiters_for_a_full_one(start_without_keeper, journal):
    start_without_keeper(workers=3)
    backlog("full", 1002, ["provider:full"], gate="never")
    journal.started(count=2)
    assert succeeded(work.enqueue("free", ["provider:free"]))
    assert len(journal.runs("full")) == 2


def test_resuming_a_scope_wakes_its_waiters(start_without_keeper, journal):
    start_without_keeper()
    pause("provider:a")
    backlog("paused", 2, ["provider:a"], gate="never")
    assert stays(lambda: not journal.runs(), 0.3)
    resume("provider:a")
    journal.started(count=2)
    assert journal.peak() == 2


def test_an_action_commits_and_rolls_back_with_its_caller(start_without_keeper, journal):
    start_without_keeper()
    with transaction.atomic():
        work.enqueue("rolled back")
        transaction.set_rollback(True)
    with transaction.atomic():
        result = read_document.enqueue(7)
        time.sleep(0.3)  # room for a worker to start too early
        Document.objects.create(pk=7, title="committed")
    assert succeeded(result)
    assert result.return_value == "committed"
    wait_until_drained()
    assert not journal.runs()


@pytest.mark.usefixtures("faulty_broker")
def test_a_failing_broker_harms_neither_the_caller_nor_the_finishing_action(site, journal):
    site.cluster(workers=3).ready()
    holder = work.enqueue("holder", {"two:a": 2}, gate="release")
    journal.started()
    wait_until(lambda: not Bell.objects.filter(pending__gt=0).exists())  # an unanswered doorbell would spare the next
    journal.open("broker-fails")
    # The release makes room for both: one is handed the slot, and the other needs a doorbell.
    waiters = [work.enqueue(f"waiter{n}", ["two:a"], gate="finish") for n in range(2)]
    journal.open("release")
    assert succeeded(holder)
    wait_until(lambda: journal.notes("broker failed"))
    waiters.append(work.enqueue("elsewhere"))

    journal.close("broker-fails")
    journal.started("waiter", 2)
    journal.open("finish")
    assert all(map(succeeded, waiters))
    assert sorted(journal.labels()) == ["elsewhere", "holder", "waiter0", "waiter1"]


@pytest.mark.usefixtures("faulty_broker")
def test_the_keeper_rings_again_for_a_lost_message(site, journal):
    cluster = site.cluster().ready()
    cluster.freeze(cluster.keeper())  # or it might find the action first, and no message would be sent
    journal.open("broker-loses")
    result = work.enqueue("job")
    assert journal.notes("message")
    journal.close("broker-loses")
    cluster.thaw()
    assert succeeded(result)


@pytest.mark.usefixtures("faulty_broker")
def test_a_message_delivered_twice_at_once_and_again_later_makes_one_run(start_without_keeper, journal):
    start_without_keeper(workers=3)
    journal.open("broker-triples")
    result = work.enqueue("job", seconds=0.3)
    assert succeeded(result)
    get_broker().enqueue(journal.notes("message")[0]["payload"])
    wait_until(lambda: not OrmQ.objects.exists())
    assert journal.labels() == ["job"]


def test_an_action_that_outlasts_the_brokers_retry_runs_once(site, journal):
    site.cluster(Q_CLUSTER={"retry": 1})
    result = work.enqueue("job", gate="finish")
    journal.started()
    wait_until(lambda: not OrmQ.objects.exists())  # the other worker has answered the redelivery
    journal.open("finish")
    assert succeeded(result)
    assert journal.labels() == ["job"]
