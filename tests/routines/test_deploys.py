"""`deploy(n, ...)` is a cluster that started at second n registering. The later start has the newer word."""

from itertools import permutations

import pytest

from django_leases import NotFound, db, register_routine, unregister_routine
from django_leases.declare import registry
from django_leases.models import Action, RoutineWatermark
from django_leases.protocol import registration
from django_leases.protocol.healing import Report
from django_leases.testing import drain
from tests.protocol.support import jump, run, take
from tests.routines.support import HOUR, HOURLY, ZERO, deploy, in_code, only_reads, pending, queries_of, row, sync

pytestmark = pytest.mark.usefixtures("clock")

OLD = {"kept": HOURLY, "changed": HOURLY, "removed": HOURLY}
NEW = {"kept": HOURLY, "changed": {"cron": "30 * * * *"}, "added": HOURLY}
OLD_TICKS = {"kept": HOUR, "changed": HOUR, "removed": HOUR}
NEW_TICKS = {"kept": HOUR, "changed": HOUR / 2, "added": HOUR}


def next_ticks():
    found = [(tick.routine, tick.tick_at - ZERO) for tick in Action.objects.filter(state="scheduled")]
    assert len(dict(found)) == len(found)
    return dict(found)


def load(release):
    registry.routines.clear()
    for name, options in release.items():
        in_code(name, **options)


def test_a_deploy_declares_changes_and_retires_and_spares_run_time_routines():
    deploy(1, **OLD)
    register_routine("sync", sync, **HOURLY)
    kept = pending("kept")
    assert deploy(2, **NEW) == Report(declared=["added", "changed"], removed=["removed"])
    assert next_ticks() == {**NEW_TICKS, "sync": HOUR}
    assert pending("kept") == kept


def test_a_dry_run_reports_the_same_and_writes_nothing():
    deploy(1, **OLD)
    Action.objects.all().delete()
    load(NEW)
    reports = []
    assert only_reads(queries_of(lambda: reports.append(registration.reconcile(dry_run=True, since=db.now()))))
    assert reports == [registration.reconcile(since=db.now())]
    assert reports == [Report(declared=["added", "changed"], restored=["kept"], removed=["removed"])]


def test_after_a_rename_only_the_new_name_fires():
    deploy(before=HOURLY)
    deploy(after=HOURLY)
    drain(2.5 * HOUR)
    assert [tick.routine for tick in Action.objects.filter(state="succeeded")] == ["after", "after"]


def test_older_code_reverts_retires_and_revives_nothing():
    deploy(1, **OLD)
    deploy(2, **NEW)
    assert only_reads(queries_of(lambda: deploy(1, **OLD)))
    assert next_ticks() == NEW_TICKS


def test_a_rollback_takes_effect_and_finds_a_pause_as_it_was():
    deploy(1, paused=HOURLY, **OLD)
    registration.pause_routine("paused")
    deploy(2, **NEW)
    deploy(3, paused=HOURLY, **OLD)
    assert next_ticks() == OLD_TICKS
    assert [routine.name for routine in RoutineWatermark.objects.filter(paused=True)] == ["paused"]


@pytest.mark.parametrize("order", [*permutations([1, 2, 3])])
def test_in_whatever_order_clusters_register_the_latest_start_prevails_when_it_looks_again(order):
    releases = {1: OLD, 2: NEW, 3: OLD}
    for since in [*order, *order, 3]:
        deploy(since, **releases[since])
    for since in order:
        deploy(since, **releases[since])
        assert next_ticks() == OLD_TICKS


def test_a_web_process_with_old_code_changes_no_declaration_however_late_it_started():
    deploy(-10 * HOUR, **OLD)
    deploy(-9 * HOUR, **NEW)
    load(OLD)
    assert registration.reconcile() == Report()
    with pytest.raises(NotFound):
        registration.run_now("removed")
    assert next_ticks() == NEW_TICKS


def test_a_web_process_registers_what_nobody_has():
    load(NEW)
    assert registration.reconcile().declared == sorted(NEW)


def test_a_worker_with_old_code_gives_the_next_tick_the_new_scopes():
    deploy(sync={"scopes": ["one:new"], **HOURLY})
    load({"sync": {"scopes": ["one:old"], **HOURLY}})
    jump(HOUR)
    run(take())
    assert [tick.scopes for tick in pending()] == [("one:new",)]


def test_a_routine_that_moves_from_code_to_run_time_stays():
    deploy(-10 * HOUR, sync=HOURLY)
    task = registry.routines.pop("sync")
    register_routine("sync", task, **HOURLY)
    deploy(-10 * HOUR, sync=HOURLY)  # the old cluster looks again
    deploy()
    assert next_ticks() == {"sync": HOUR}


def test_a_routine_that_moves_into_code_is_not_taken_back_by_an_older_process():
    register_routine("sync", sync, **HOURLY)
    deploy(sync={"cron": "30 * * * *"})
    load({})
    register_routine("sync", sync, **HOURLY)
    assert (next_ticks(), row().in_code) == ({"sync": HOUR / 2}, True)


def test_an_unregistered_routine_in_code_stays_away_until_the_next_start():
    deploy(0, sync=HOURLY)
    unregister_routine("sync")
    deploy(0, sync=HOURLY)
    assert next_ticks() == {}
    deploy(sync=HOURLY)
    assert next_ticks() == {"sync": HOUR}
