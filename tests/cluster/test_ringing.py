"""Processes that die just as a message passes through them on its way to a worker."""

from datetime import timedelta

import pytest
from django.utils import timezone
from django_q.tasks import async_task, result

from django_leases import snapshot
from tests.app.tasks import work
from tests.cluster.support import succeeded
from tests.harness import alive, kill, wait_until


@pytest.fixture
def cluster(site, tmp_path):
    """With one worker django-q2's queue has one place, so the loss of that would show too."""
    (tmp_path / "tmp").mkdir()
    return site.cluster(workers=1, env={"DIE_IN_PASSING": "1", "TMPDIR": str(tmp_path / "tmp")}).ready()


def later(label):
    """An action that the keeper will ring for."""
    return work.using(run_after=timezone.now() + timedelta(seconds=1.5)).enqueue(label)


def assert_works_and_stops(cluster):
    assert succeeded(later("afterwards"))
    ordinary = async_task("math.floor", 1.5)
    assert wait_until(lambda: result(ordinary)) == 1
    cluster.terminate()
    assert cluster.wait() == 0


def test_a_keeper_that_dies_as_it_rings_leaves_the_cluster_working(cluster, journal):
    keeper = cluster.keeper()
    journal.open(f"write-{keeper}")
    wait_until(lambda: succeeded(later("job")) and not alive(keeper))
    assert_works_and_stops(cluster)


def test_a_worker_that_dies_as_it_rings_for_a_new_keeper_leaves_the_cluster_working(cluster, journal):
    [worker] = cluster.workers()
    journal.open(f"write-{worker}")
    cluster.freeze(wait_until(cluster.pusher))  # or the worker could be reading its own doorbell as it dies
    kill(cluster.keeper())
    wait_until(lambda: not alive(worker))
    cluster.thaw()
    assert_works_and_stops(cluster)


def test_rings_reach_the_workers_through_a_new_pusher(faulty_broker, cluster, journal):
    pusher = wait_until(cluster.pusher)
    journal.open(f"leaves-{pusher}")
    wait_until(lambda: not alive(pusher))
    assert_works_and_stops(cluster)


@pytest.mark.parametrize("deed", ["write", "read"])
def test_a_cluster_whose_pusher_or_worker_died_in_mid_message_is_reported(cluster, journal, deed):
    victim = wait_until(cluster.pusher) if deed == "write" else cluster.workers()[0]
    journal.open(f"{deed}-{victim}")
    async_task("math.floor", 1.5)
    wait_until(lambda: not alive(victim))
    work.enqueue("job")
    # Not any advice: a cluster may count as starved for a moment before its queue is freed.
    wait_until(lambda: "idle workers have not taken it" in snapshot()["health"]["advice"], interval=0.2)
    assert (snapshot()["health"]["condition"], journal.runs()) == ("starved", [])


def test_a_killed_cluster_leaves_no_file(cluster, tmp_path):
    cluster.kill()
    assert not list((tmp_path / "tmp").iterdir())


def test_a_cluster_that_started_on_a_full_disk_is_rung_once_there_is_room(site, journal):
    journal.open("disk-full")
    cluster = site.cluster(workers=1, env={"FULL_DISK": "1"})
    wait_until(lambda: cluster.pusher() and "No space left" in cluster.log)
    journal.close("disk-full")
    assert_works_and_stops(cluster.ready())
