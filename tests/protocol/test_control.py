"""What operators do."""

from contextlib import suppress

import pytest
from django.db import transaction

from django_leases import (
    Defer,
    InvalidInput,
    NotFound,
    action,
    cancel,
    pause,
    reset_limit,
    resume,
    retry,
    revoke,
    set_limit,
)
from django_leases.models import Action, LeaseSlot, Scope
from django_leases.protocol import admit, control
from tests.protocol.support import end, jump, prolong, reclaim, take

pytestmark = pytest.mark.django_db


@action(scopes=lambda needs: needs)
def job(needs): ...


@action(scopes=["site"], unique="{key}", retries=1, backoff_base=0)
def keyed(key): ...


def enqueue(*scopes, count=1):
    return [int(job.enqueue(list(scopes)).id) for _ in range(count)]


def take_all():
    return list(iter(take, None))


def states():
    return list(Action.objects.order_by("pk").values_list("state", flat=True))


def test_a_raised_limit_starts_more_and_a_lowered_one_interrupts_nothing():
    enqueue("one:a", count=9)
    held = take_all()
    set_limit("one:a", " 4 ")
    held += take_all()
    assert len(held) == 4
    reset_limit("one:a")
    assert [bool(end(grant, takes=True)[1]) for grant in held] == [False, False, False, True]


def test_a_patterns_limit_holds_for_each_key_unless_that_has_its_own():
    set_limit("tenant:*", 2)
    set_limit("tenant:b", 3)
    enqueue("tenant:a", count=4), enqueue("tenant:b", count=4)
    assert sorted(grant.scopes for grant in take_all()) == [("tenant:a",)] * 2 + [("tenant:b",)] * 3


@pytest.mark.parametrize(("limit", "started"), [(None, 5), ("2/h", 2), ({"slots": 4, "rate": "9/h"}, 4)])
def test_an_override_may_be_any_kind_of_limit(limit, started):
    set_limit("site", limit)
    enqueue("site", count=5)
    assert len(take_all()) == started


@pytest.mark.parametrize(
    ("scope", "limit", "reason"),
    [("site", 0, "slot"), ("site", "many", "many"), ("site", "5/fortnight", "no rate"), ("sight", 2, "not declared")],
)
def test_a_bad_limit_names_the_cause_and_stores_nothing(scope, limit, reason):
    with pytest.raises(InvalidInput, match=reason):
        set_limit(scope, limit)
    assert not Scope.objects.exists()


@pytest.mark.parametrize("paused", ["provider:a", "provider:*"])
def test_a_pause_holds_back_only_what_needs_the_scope_until_it_is_resumed(paused, django_capture_on_commit_callbacks):
    pause(paused)
    held_back, other = enqueue("provider:a", "site"), enqueue("site")
    assert [grant.id for grant in take_all()] == other
    with django_capture_on_commit_callbacks(execute=True):
        resume(paused)
    assert [grant.id for grant in take_all()] == held_back


def test_resume_ends_a_cooldown():
    _, second = enqueue("site", count=2)
    end(take(), Defer(3600, pause="site"))
    assert not take()
    resume("site")
    assert [grant.id for grant in take_all()] == [second]


def test_operations_roll_back_with_the_callers_transaction():
    (number,) = enqueue("site")
    with suppress(ZeroDivisionError), transaction.atomic():
        pause("site")
        cancel(number)
        raise ZeroDivisionError
    assert take().id == number


def test_cancelling_the_first_of_a_batch_leaves_the_rest_in_line():
    job.enqueue_many([{"needs": ["site"]}] * 3)
    assert cancel(str(Action.objects.earliest("pk").pk)) == 1
    take_all()
    assert states() == ["cancelled", "running", "running"]


def test_cancelling_a_parked_head_lets_a_smaller_one_start(monkeypatch, django_capture_on_commit_callbacks):
    monkeypatch.setattr(admit, "FEW_LANES", 0)
    job.enqueue({"site": 2})
    take()
    large, small = job.enqueue({"site": 3, "free:a": 1}), job.enqueue({"site": 1, "free:a": 1})
    assert not take()
    with django_capture_on_commit_callbacks(execute=True):
        cancel(large.id)
    assert take().id == int(small.id)


@pytest.mark.parametrize(("error", "state"), [(None, "succeeded"), (Defer(5), "cancelled")])
def test_a_cancelled_action_keeps_its_slots_until_it_has_stopped_and_does_not_come_back(error, state):
    first, second = enqueue("one:a", count=2)
    grant = take()
    assert cancel(first) == 1
    assert not take()
    assert end(grant, error, takes=True)[1].id == second
    assert (states(), cancel(first)) == ([state, "running"], 0)


def test_cancelling_a_scope_takes_all_of_its_actions_in_batches_and_no_others(monkeypatch):
    monkeypatch.setattr(control, "BATCH", 2)
    enqueue("tenant:4", "site", count=3), enqueue("tenant:4", count=2)
    spared = [*enqueue("tenant:42"), *enqueue("tenant:4 "), *enqueue("tenant:A")]
    assert [cancel(scope="tenant:4"), cancel(scope="tenant:a"), cancel(scope="tenant:_")] == [5, 0, 0]
    assert sorted(grant.id for grant in take_all()) == spared


def test_a_scope_that_is_no_longer_declared_can_be_cleared(settings):
    enqueue("one:a")
    settings.LEASES = {}
    assert cancel(scope="one:a") == 1


def test_cancelling_frees_the_unique_key_and_a_retry_does_not_take_it_twice():
    first = keyed.enqueue("k").id
    cancel(first)
    second = keyed.enqueue("k").id
    with pytest.raises(InvalidInput, match=f"Action {second} has the same unique key"):
        retry(first)
    cancel(second)
    assert retry(first) == 1
    assert keyed.enqueue("k").id == first


def test_a_retry_renews_the_retries_and_keeps_the_history():
    number = keyed.enqueue("k").id
    for _ in range(2):
        end(take(), RuntimeError())
    assert (states(), retry(number), retry(number)) == (["failed"], 1, 0)
    end(take(), RuntimeError())
    assert states() != ["failed"]
    assert len(Action.objects.get().attempts) == 3


def test_a_retry_ends_a_deferral_and_never_reruns_a_success():
    (number,) = enqueue("site")
    end(take(), Defer(3600))
    assert retry(number) == 1
    end(take())
    assert (retry(number), states()) == (0, ["succeeded"])


def test_retrying_a_scope_takes_its_failed_actions_and_one_for_each_unique_key():
    for _ in range(2):
        keyed.enqueue("k")
        end(take(), RuntimeError()), end(take(), RuntimeError())
    for scope in "site", "one:a":
        enqueue(scope)
        end(take(), RuntimeError())
    cancel(*enqueue("site"))
    assert retry(scope="site") == 2
    assert [sorted(states()[:2]), states()[2:]] == [["failed", "waiting"], ["waiting", "failed", "cancelled"]]


@pytest.mark.parametrize("operation", [cancel, retry])
@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({}, "either"),
        ({"action_id": 1, "scope": "site"}, "not both"),
        ({"action_id": 2**62}, "No action"),
        ({"action_id": 2**64}, "whole number"),
        ({"action_id": "seven"}, "whole number"),
        ({"scope": "sight"}, "not declared"),
        ({"scope": "tenant:*"}, "pattern"),
        ({"scope": ""}, "not empty"),
    ],
)
def test_a_bad_selection_names_the_cause(operation, given, reason):
    with pytest.raises(InvalidInput, match=reason):
        operation(**given)


def test_a_revoked_lease_is_not_renewed_and_keeps_its_slots_until_it_expires():
    enqueue("one:a")
    grant = take()
    assert revoke(str(grant.token)) == 1
    assert not prolong(grant, 3600)
    assert (reclaim(), LeaseSlot.objects.count()) == (set(), 1)
    jump(31)
    assert reclaim() == {grant.id}
    assert take().token > grant.token
    with pytest.raises(NotFound, match="No lease"):
        revoke(grant.token)


def test_a_lease_can_be_renewed_at_any_moment():
    enqueue("free:a", count=20)
    for _ in range(20):
        jump(0.1234567)
        assert prolong(take(), 30)
