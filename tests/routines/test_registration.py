from contextlib import suppress

import pytest
from django.db import transaction

from django_leases import InvalidInput, action, db, register_routine, unregister_routine
from django_leases.models import Action, RoutineWatermark
from django_leases.protocol import chains, registration
from django_leases.testing import drain
from tests.protocol.support import jump, run, take
from tests.routines.support import (
    HOUR,
    HOURLY,
    deploy,
    during,
    in_code,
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

pytestmark = pytest.mark.usefixtures("clock")
HALF_PAST = {"cron": "30 * * * *"}


def reconcile():
    return registration.reconcile(since=db.now())


def test_declaring_touches_no_database():
    assert queries_of(lambda: in_code("sync", **HOURLY)) == []


def test_a_thousand_unchanged_routines_cost_as_many_queries_as_one_and_no_write():
    deploy(sync=HOURLY)
    for_one = queries_of(reconcile)
    for number in range(999):
        in_code(f"sync:{number}", **({"every": HOUR} if number % 2 else HALF_PAST))
    assert len(reconcile().declared) == 999
    for_all = queries_of(reconcile)
    assert len(for_all) == len(for_one)
    assert only_reads(for_all)
    assert Action.objects.count() == 1000


def test_registering_the_same_again_only_reads_and_keeps_the_next_tick():
    register_routine("sync", sync, kwargs={"a": 1, "b": (2,)}, cron="@daily")
    before = pending()
    jump(HOUR)
    assert only_reads(queries_of(lambda: register_routine("sync", sync, kwargs={"b": [2], "a": 1}, cron="0 0  * * *")))
    assert pending() == before


def test_a_changed_schedule_makes_a_new_chain_and_cancels_the_old_but_no_run_now():
    made = register_routine("sync", sync, **HOURLY)
    (old,) = pending()
    made.run_now()
    register_routine("sync", sync, **HALF_PAST)
    _, new = pending()
    assert (state_of(old), row().generation, row().watermark, new.chain) == ("cancelled", 2, new.pk, new.pk)
    drain(1.75 * HOUR)
    assert ticks() == [None, 0.5 * HOUR, 1.5 * HOUR]


def test_a_change_that_fails_halfway_leaves_the_old_chain(monkeypatch):
    register_routine("sync", sync, **HOURLY)
    before = pending(), row().declaration
    monkeypatch.setattr(chains, "save", lambda found: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        register_routine("sync", sync, **HALF_PAST)
    assert (pending(), row().declaration) == before


def test_registration_rolls_back_with_the_callers_transaction():
    with suppress(ZeroDivisionError), transaction.atomic():
        register_routine("sync", sync, **HOURLY)
        raise ZeroDivisionError
    assert not RoutineWatermark.with_retired.exists()
    assert not Action.objects.exists()


@pytest.mark.parametrize("is_granted", [False, True])
def test_changed_arguments_lose_no_tick_that_is_due(is_granted):
    register_routine("sync", sync, ["old"], **HOURLY)
    jump(HOUR)
    grant = is_granted and take()
    register_routine("sync", sync, ["new"], **HOURLY)
    if grant:
        run(grant)
    drain()
    assert [run[:2] for run in runs] == [("new", HOUR)]


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize(
    ("meanwhile", "then"),
    [
        (lambda overlap: register_routine("sync", sync, overlap=overlap, **HOURLY), [2]),
        (lambda overlap: register_routine("sync", sync, ["other"], overlap=overlap, **HOURLY), [2]),
        (lambda overlap: reconcile(), [2]),
        (lambda overlap: register_routine("sync", sync, **HALF_PAST), [1.5, 2.5]),
        (lambda overlap: unregister_routine("sync"), []),
    ],
    ids=["registered", "arguments changed", "reconciled", "schedule changed", "unregistered"],
)
def test_whatever_happens_mid_tick_no_second_chain_is_left(meanwhile, then, overlap):
    register_routine("sync", sync, overlap=overlap, **HOURLY)
    during.append(lambda: meanwhile(overlap))
    drain(2.75 * HOUR)
    assert ticks() == [hour * HOUR for hour in [1, *then]]
    assert len(pending()) == bool(then)
    assert not Action.objects.filter(state="failed").exists()


def test_a_routine_that_is_registered_anew_starts_afresh():
    register_routine("sync", sync, **HOURLY).pause()
    assert [unregister_routine("sync"), unregister_routine("sync"), unregister_routine("other")] == [True, False, False]
    register_routine("sync", sync, **HOURLY)
    assert next_tick() == HOUR


def test_names_that_differ_in_case_or_spaces_are_different_routines():
    for name in (names := ["sync", "Sync", "sync ", "sýnc", "100%'"]):
        register_routine(name, sync, [name], **HOURLY)
    drain(1.5 * HOUR)
    assert sorted(run.label for run in runs) == sorted(names)


@action(scopes=lambda scope, amount=1: {scope: amount})
def needs(scope, amount=1): ...


@pytest.mark.parametrize(
    ("name", "arguments", "reason"),
    [
        ("", {"args": ["site"]}, "not empty"),
        ("x" * 201, {"args": ["site"]}, "too long"),
        ("sync", {}, "scope"),
        ("sync", {"args": "site"}, "must be a list"),
        ("sync", {"args": ["sight"]}, "not declared"),
        ("sync", {"args": ["site", 5]}, "never be granted"),
        ("sync", {"args": [object()]}, "JSON"),
        ("taken", {"args": ["site"]}, "declared in code"),
    ],
)
def test_a_bad_registration_names_the_cause_and_stores_nothing(name, arguments, reason):
    in_code("taken", **HOURLY)
    with pytest.raises(InvalidInput, match=reason):
        register_routine(name, needs, **arguments, **HOURLY)
    assert not RoutineWatermark.with_retired.exists()


def test_a_routine_that_cannot_be_registered_stops_no_other():
    report = deploy(bad={"scopes": ["sight"], **HOURLY}, sync=HOURLY)
    assert report.declared == ["sync"]
    assert "not declared" in report.broken["bad"]


scopes = ["site"]


@action(scopes=lambda: scopes)
def moves(): ...


def test_a_run_time_routine_takes_its_scopes_from_todays_code(monkeypatch):
    register_routine("sync", moves.using(priority=7), **HOURLY)
    monkeypatch.setitem(globals(), "scopes", ["one:moved"])
    drain(1.5 * HOUR)
    assert [(tick.scopes, tick.priority) for tick in pending()] == [(("one:moved",), 7)]
