import json
from collections import Counter

import pytest
from django.utils.module_loading import import_string

from django_leases import register_routine, snapshot, unregister_routine
from django_leases.models import Action, RoutineWatermark
from tests.app.tasks import tick, work
from tests.harness import kill, stays, wait_until


def register(every):
    register_routine("sync", work, kwargs={"label": "tick"}, every=every, stagger=False)


@pytest.fixture
def deploy(site):
    """Start a cluster on one release of `tests.app.release`."""
    site.configure(INSTALLED_APPS=[*site.settings["INSTALLED_APPS"], "tests.app.release"])
    return lambda release, **options: site.cluster(workers=1, env={"RELEASE": release}, **options).ready()


def assert_firing(journal, witness, *others):
    """These fire twice each and no others do, once a tick already under way has had its time."""
    seen = len(journal.runs(witness))
    since = journal.started(witness, seen + 1)[seen].started + 0.5

    def fired():
        return Counter(run.label for run in journal.runs() if run.started > since)

    wait_until(lambda: fired() >= Counter([witness, *others] * 2))
    assert set(fired()) == {witness, *others}


def test_sixteen_processes_that_register_one_routine_at_once_make_one_chain(site):
    site.spawn(register, 86400, copies=16).results()
    assert RoutineWatermark.objects.count() == 1
    assert Action.objects.count() == 1
    assert snapshot()["routines"] == {"active": 1, "paused": 0, "overdue": 0, "duplicate_chains": 0}


def test_four_clusters_run_ten_ticks_once_each(site, journal):
    for cluster in [site.cluster(workers=1) for _ in range(4)]:
        cluster.ready()
    register_routine("sync", tick, every=1, missed="all", overlap=True)
    times = sorted(run.details["due"] for run in journal.ended(count=10))
    assert [round(due - times[0], 3) for due in times[:10]] == list(range(10))


def test_registering_while_a_tick_runs_keeps_one_chain_and_unregistering_ends_it(site, journal):
    site.cluster()
    declaration = {"kwargs": {"label": "tick", "gate": "finish"}, "every": 1}
    register_routine("sync", work, **declaration)
    journal.started()
    register_routine("sync", work, **declaration)
    assert stays(lambda: len(journal.runs()) == 1, 1.5)  # no overlap, though a tick's time has passed
    assert snapshot()["routines"]["duplicate_chains"] == 0
    unregister_routine("sync")
    journal.open("finish")
    wait_until(lambda: not Action.objects.filter(state__in=["running", "waiting", "scheduled"]).exists())
    assert len(journal.runs()) == 1


def test_a_deploy_changes_the_routines_and_old_code_does_not_change_them_back(deploy, site, journal):
    old = deploy("old", Q_CLUSTER={"recycle": 1})  # its workers respawn all the time
    journal.started("removed")
    register(every=1)
    deploy("new")
    journal.started("added")
    kill(old.keeper())
    wait_until(old.keeper)
    assert_firing(journal, "added", "rescheduled", "tick")
    assert snapshot()["routines"]["duplicate_chains"] == 0


def test_a_rollback_takes_effect(deploy, journal):
    new = deploy("new")
    journal.started("added")
    new.terminate()
    new.wait()
    deploy("old")
    assert_firing(journal, "removed")


def pause_added():
    import_string("tests.app.release.tasks.added").pause()


def test_a_pause_outlasts_a_restart(deploy, site, journal):
    first = deploy("new")
    journal.started("added")
    site.call(pause_added)
    first.kill()
    deploy("new")
    assert_firing(journal, "rescheduled")


def enqueue_added_action():
    return import_string("tests.app.release.tasks.added_action").enqueue("new action").id


def test_an_action_that_a_worker_does_not_know_waits_for_one_that_does_and_blocks_nothing(deploy, site, journal):
    deploy("old")
    site.call(enqueue_added_action)
    work.enqueue("behind it", ["one:a"])
    journal.ended("behind it")
    assert not journal.runs("new action")
    assert snapshot()["waiters"]["pending"] >= 1
    assert "added_action" in json.dumps(snapshot())

    new = deploy("new")
    assert [run.group for run in journal.ended("new action")] == [new.group]
