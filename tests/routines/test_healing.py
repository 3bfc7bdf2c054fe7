"""Chains that were copied, restored, deleted or corrupted."""

import threading

import pytest
from django.core.management import call_command
from django.db import connections

from django_leases import InvalidInput, cancel, db, register_routine, signals
from django_leases.models import Action, RoutineWatermark
from django_leases.protocol import chains, healing, registration
from django_leases.protocol.healing import Report
from django_leases.status import routines
from django_leases.testing import drain
from tests.protocol.support import jump, run, take
from tests.routines.support import (
    HOUR,
    HOURLY,
    copy,
    deploy,
    during,
    either_overlap,
    free,
    next_tick,
    only_reads,
    pending,
    queries_of,
    row,
    runs,
    state_of,
    sync,
    ticks,
)


def register(**options):
    register_routine("sync", free, **HOURLY, **options)


@pytest.fixture
def tick(clock):
    register()
    return pending()[0]


def work():
    """Workers alone, with no keeper to heal first."""
    while grant := take():
        run(grant)


@pytest.mark.parametrize("look", [register, healing.heal, registration.reconcile])
@pytest.mark.parametrize("is_own_chain", [True, False])
def test_a_collapse_cancels_exactly_the_lower_chain_and_the_newer_runs_unfenced(tick, look, is_own_chain):
    newer = copy(tick)
    if is_own_chain:
        Action.objects.filter(pk=newer.pk).update(chain=newer.pk)
    look()
    assert (state_of(tick), pending(), Action.objects.count()) == ("cancelled", [newer], 2)
    assert (row().watermark, row().generation) == (tick.pk, 1)
    assert only_reads(queries_of(look))
    drain(2.5 * HOUR)
    assert (ticks(), state_of(newer)) == ([HOUR, 2 * HOUR], "succeeded")


def test_a_collapse_is_reported_and_signalled_and_spares_run_now(tick, django_capture_on_commit_callbacks, request):
    heard = []

    def hear(routine, kept, cancelled, **details):
        heard.append((routine, kept, cancelled))

    signals.chain_collapsed.connect(hear)
    request.addfinalizer(lambda: signals.chain_collapsed.disconnect(hear))
    second, by_hand, third = copy(tick), registration.run_now("sync"), copy(tick)
    with django_capture_on_commit_callbacks(execute=True):
        assert healing.heal(dry_run=True) == healing.heal() == Report(collapsed={"sync": [tick.pk, second.pk]})
    assert heard == [("sync", third.pk, [tick.pk, second.pk])]
    assert [action.pk for action in pending()] == [by_hand, third.pk]


@either_overlap
@pytest.mark.parametrize("order", [list, reversed])
def test_copies_that_reach_workers_at_once_run_one_tick(clock, order, overlap):
    register(overlap=overlap)
    copy(copy(pending()[0]))
    jump(HOUR)
    for grant in order([take(), take(), take()]):
        run(grant)
    drain(1.5 * HOUR)
    assert (ticks(), next_tick()) == ([HOUR, 2 * HOUR], 3 * HOUR)


def test_a_duplicate_that_is_running_when_the_collapse_lands_has_no_successor(tick):
    def duplicate():
        copy(tick, state="scheduled", token=None, expires_at=None, admit_at=tick.admit_at)
        assert healing.heal().collapsed == {"sync": [tick.pk]}

    during.append(duplicate)
    drain(2.5 * HOUR)
    assert state_of(tick) == "succeeded"
    assert (ticks(), next_tick()) == ([HOUR, 2 * HOUR], 3 * HOUR)


def test_cancelling_the_newer_duplicate_by_hand_loses_no_tick(tick):
    cancel(copy(tick).pk)
    drain(1.5 * HOUR)
    assert ticks() == [HOUR]


@pytest.mark.parametrize("is_tip", [True, False])
def test_a_tick_below_the_watermark_does_not_fire_and_has_no_successor(tick, is_tip):
    register_routine("sync", free, cron="0 0 * * *")
    (current,) = pending()
    stale = copy(tick, state="scheduled", admit_at=tick.admit_at, tip=is_tip)  # a higher id, of the older chain
    jump(HOUR)
    work()
    assert (runs, state_of(stale), pending()) == ([], "cancelled", [current])


@either_overlap
def test_loading_a_fixture_over_a_chain_that_has_moved_on_leaves_one(clock, overlap, tmp_path):
    register(overlap=overlap)
    models = ["django_leases.Action", "django_leases.RoutineWatermark"]
    call_command("dumpdata", *models, output=str(fixture := tmp_path / "backup.json"), verbosity=0)
    drain(2.5 * HOUR)
    call_command("loaddata", fixture, verbosity=0)
    assert len(pending()) == 2
    work()
    drain(2 * HOUR)
    assert ticks() == [hour * HOUR for hour in (1, 2, 3, 4)]


@pytest.mark.parametrize(
    ("harm", "next_hour"),
    [
        (lambda tick: tick.delete(), 1),
        (lambda tick: RoutineWatermark.objects.update(watermark=10**15), 1),
        (lambda tick: cancel(tick.pk), 2),
        (lambda tick: Action.objects.update(state="cancelled"), 2),
    ],
    ids=["deleted", "fenced", "cancelled", "cancelled in SQL"],
)
def test_a_missing_chain_is_restored(tick, harm, next_hour):
    harm(tick)
    assert healing.heal(dry_run=True).restored == healing.heal().restored == ["sync"]
    assert healing.heal() == Report()
    drain(2.5 * HOUR)
    assert ticks() == [hour * HOUR for hour in range(next_hour, 3)]


def test_a_chain_whose_row_was_deleted_ends_and_the_name_can_be_used_again(tick):
    RoutineWatermark.objects.all().delete()
    assert healing.heal() == Report(collapsed={"sync": [tick.pk]})
    assert not pending()
    register()
    assert next_tick() == HOUR


@pytest.mark.parametrize(
    ("sound", "corrupt"),
    [
        ('"trigger"', "trigger"),
        ('"trigger"', '"other"'),
        ('"once"', "3"),
        ('"every": 3600.0, "offset": 0', '"cron": "61 * * * *", "timezone": "UTC"'),
        ('"every": 3600.0, "offset": 0', '"cron": "0 * * * *", "timezone": "Mars"'),
        ("3600.0", "-1"),
        ("3600.0", "0"),
        ("one:sync", r"one:\u0000"),
        pytest.param("support.sync", "x" * 999, id="long"),
        ('"tier": 0', '"tier": 1000000'),
        ("[[", "["),
    ],
)
def test_one_corrupt_row_stops_no_other_routine_and_registering_mends_it(clock, sound, corrupt):
    register_routine("bad", sync, ["bad"], **HOURLY)
    register()
    RoutineWatermark.objects.filter(name="bad").update(declaration=row("bad").declaration.replace(sound, corrupt))
    drain(1.5 * HOUR)
    pending()[0].delete()
    report = healing.heal()
    assert (report.restored, list(report.broken)) == (["sync"], ["bad"])
    assert "cannot be read" in routines.describe([row("bad")])[0]["schedule"]
    with pytest.raises(InvalidInput, match="cannot be read"):
        registration.run_now("bad")
    register_routine("bad", sync, ["bad"], **HOURLY)
    drain(HOUR)
    assert sorted(run.label for run in runs) == ["bad", "free", "free"]


def test_a_corrupt_row_of_a_routine_in_code_is_declared_again(clock):
    deploy(0, sync=HOURLY)
    RoutineWatermark.objects.update(declaration="{")
    assert deploy(0, sync=HOURLY).declared == ["sync"]
    assert next_tick() == HOUR


@pytest.mark.server
def test_a_row_that_a_slow_request_has_locked_holds_up_no_other_routine(transactional_db):
    for name in "held", "sync":
        register_routine(name, free, **HOURLY)
    Action.objects.all().delete()
    reports = []

    def heal():
        reports.append(healing.heal())
        connections.close_all()

    with db.atomic():
        RoutineWatermark.objects.select_for_update().get(name="held")
        (keeper := threading.Thread(target=heal)).start()
        keeper.join()
    assert reports == [Report(restored=["sync"])]


@pytest.mark.sqlite
def test_looking_at_chains_never_scans_the_actions(tick):
    queries = queries_of(lambda: (healing.heal(), chains.mend("sync"), routines.counts(db.now())))
    with db.connection().cursor() as cursor:
        steps = [step for sql in queries for *_, step in cursor.execute(f"EXPLAIN QUERY PLAN {sql}").fetchall()]
    assert sum("leases_tips" in step for step in steps) == 4
