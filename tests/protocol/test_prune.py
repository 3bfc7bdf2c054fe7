"""The keeper's slow chores."""

import pytest

from django_leases import Defer, action, cancel, pause, register_routine, set_limit, unregister_routine
from django_leases.models import Action, Charge, LeaseSlot, Line, RoutineWatermark, Scope
from django_leases.protocol import prune
from tests.protocol.support import end, jump, sweep, take

pytestmark = pytest.mark.django_db
DAY = 86400


@action(scopes=["{scope}"])
def job(scope="one:a"): ...


def states():
    return sorted(Action.objects.values_list("state", flat=True))


def test_finished_actions_go_when_they_are_old_failed_ones_later_and_unfinished_ones_never():
    for error in None, RuntimeError(), Defer(1000 * DAY):
        job.enqueue()
        end(take(), error)
    cancel(job.enqueue().id)
    job.enqueue(), job.enqueue()
    take()
    unfinished = ["deferred", "running", "waiting"]
    for days, finished in (6, ["cancelled", "failed", "succeeded"]), (2, ["failed"]), (83, []):
        jump(days * DAY)
        assert prune.prune() is False
        assert states() == sorted(unfinished + finished)


def test_pruning_deletes_a_batch_at_a_time_and_says_when_there_is_more(monkeypatch):
    monkeypatch.setattr(prune, "BATCH", 2)
    job.enqueue_many([{}] * 5)
    cancel(scope="one:a")
    jump(8 * DAY)
    assert [(prune.prune(), Action.objects.count()) for _ in range(3)] == [(True, 3), (True, 1), (False, 0)]


def test_a_charge_stays_while_it_counts():
    set_limit("site", "1/h")
    job.enqueue("site"), job.enqueue("site")
    end(take())
    jump(3500)
    prune.prune()
    assert not take()
    jump(200)
    prune.prune()
    assert not Charge.objects.exists()


def test_what_an_operator_has_set_is_never_pruned(monkeypatch):
    monkeypatch.setattr(prune, "KEEP_PLAIN_SCOPES", 1)
    set_limit("one:set", 2)
    pause("one:paused")
    for name in "one:older", "one:newer":
        Scope.objects.create(name=name)
    prune.prune()
    assert set(Scope.objects.values_list("name", flat=True)) == {"one:set", "one:paused", "one:newer"}


def test_a_retired_routine_is_remembered_for_a_month_and_a_tip_until_it_has_a_successor():
    for name in "retired", "live":
        register_routine(name, job, every=60)
    unregister_routine("retired")
    cancel(Action.objects.get(routine="live").pk)
    for days, names in (29, {"retired", "live"}), (2, {"live"}):
        jump(days * DAY)
        prune.prune()
        assert {row.name for row in RoutineWatermark.with_retired.all()} == names
    assert Action.objects.get().routine == "live"


def test_a_stranded_action_is_flagged_and_reported_once_and_keeps_its_place(monkeypatch, caplog):
    monkeypatch.setattr(prune, "BATCH", 2)
    old = [int(job.enqueue().id) for _ in range(3)]
    jump(DAY + 1)
    job.enqueue()
    assert [prune.flag_stranded() for _ in range(3)] == [True, False, False]
    assert sorted(record.action_id for record in caplog.records if record.event == "action_stranded") == old
    assert sorted(Action.objects.filter(stranded=True).values_list("pk", flat=True)) == old
    assert take().id == old[0]


def test_the_audit_frees_the_slots_of_a_deleted_action_and_no_others():
    job.enqueue(), job.enqueue("one:b")
    deleted, kept = take(), take()
    waiter = job.enqueue(*deleted.scopes)
    Action.objects.filter(pk=deleted.id).delete()
    assert not take()
    prune.audit()
    assert [slot.token for slot in LeaseSlot.objects.all()] == [kept.token]
    assert take().id == int(waiter.id)


def test_the_audit_finds_waiters_that_have_lost_their_line():
    first, _ = job.enqueue(), job.enqueue()
    sweep()
    Line.objects.all().delete()
    assert not take()
    prune.audit()
    assert take().id == int(first.id)
