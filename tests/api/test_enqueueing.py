"""enqueue, enqueue_many and unique keys. What is refused stores nothing."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import reduce

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction
from django.tasks import TaskResultStatus
from django.tasks.exceptions import InvalidTask
from django.utils import timezone

from django_leases import InvalidArguments, InvalidInput, cancel, lease, retry, set_limit
from django_leases.models import Action
from django_leases.testing import drain
from tests.api.support import declare, fresh, row
from tests.api.tasks import echo, once, summarize, work

pytestmark = pytest.mark.django_db

NEAR_TWINS = ["a", "A", "á", "a ", " a", "a\u0301", "ß", "ss", "%", "_", "😀", "😁", "a*", "a'\"\\"]


def nested(depth):
    return reduce(lambda inner, _: [inner], range(depth), 0)


@pytest.mark.parametrize(
    ("enqueue", "message"),
    [
        (lambda: work.enqueue(), "missing a required argument: 'label'"),
        (lambda: work.enqueue(1, [], 3), "too many positional arguments"),
        (lambda: work.enqueue(1, colour=2), "unexpected keyword argument 'colour'"),
        (lambda: echo.enqueue({1, 2}), "JSON.*set"),
        (lambda: echo.enqueue(Decimal(1)), "JSON.*Decimal"),
        (lambda: echo.enqueue(timezone.now()), "JSON.*datetime"),
        (lambda: echo.enqueue(float("inf")), "JSON.*float"),
        (lambda: echo.enqueue(b"\xff"), "JSON.*bytes"),
        (lambda: echo.enqueue(10**5000), "JSON.*digits"),
        (lambda: echo.enqueue(nested(2000)), "nested|JSON"),
        (lambda: echo.enqueue("x" * 2**20), "too large.*1,048,576"),
        (lambda: work.enqueue(1, ["stie"]), "'stie' is not declared. Did you mean 'site'"),
        (lambda: work.enqueue(1, ["sight"]), "'sight' is not declared. Did you mean 'site'"),
        (lambda: work.enqueue(1, ["Site"]), "Did you mean 'site'"),
        (lambda: work.enqueue(1, ["provder:openai"]), "Did you mean 'provider:openai'"),
        (lambda: work.enqueue(1, None), "scopes must be a list"),
        (lambda: work.enqueue(1, {"site": 1.5}), "amount must be a whole number"),
        (lambda: work.enqueue(1, {"site": 5}), "amount 5 of 'site' could never be granted: its limit is 3 slots"),
        (lambda: work.enqueue(1, {"tokens:a": 1001}), "could never be granted: its limit is 1000/m"),
        (lambda: work.enqueue(1, [f"free:{n}{'x' * 190}" for n in range(4)]), "together they may have 600"),
        (lambda: summarize.enqueue("x" * 200), "too long.*200"),
        (lambda: summarize.enqueue("a\0"), "x00.*cannot be stored"),
        (lambda: summarize.enqueue("a\x1fsite"), "x1f.*cannot be stored"),
        (lambda: summarize.enqueue("\ud800"), "cannot be stored"),
        (lambda: once.enqueue("x" * 200), "unique.*too long"),
        (lambda: work.using(priority=1.5).enqueue(1), "priority must be a whole number"),
        (lambda: work.using(run_after=timedelta(1)).enqueue(1), r"timezone.now\(\) \+ delay"),
        (lambda: work.using(run_after=datetime(2030, 1, 1)).enqueue(1), "aware"),
    ],
)
def test_a_bad_call_names_its_cause_and_stores_nothing(enqueue, message):
    with pytest.raises(InvalidTask, match=message):
        enqueue()
    assert not Action.objects.exists()


def test_wrong_arguments_are_a_type_error_as_in_a_plain_call():
    with pytest.raises(TypeError) as raised:
        work.enqueue()
    assert raised.value.field == "arguments"


@pytest.mark.parametrize(
    "value", [None, 2**70, 0.1, "nul\0 \ud800 😀 %s", {"a": [{}]}, nested(90), [[1]] * 500, "x" * 10**6], ids=range(8)
)
def test_arguments_and_results_come_back_as_they_went(value):
    result = echo.enqueue(value)
    drain()
    stored = echo.get_result(result.id)
    assert stored.args == [value]
    assert stored.return_value == value


def test_an_amount_is_checked_against_an_operators_override():
    set_limit("site", 5)
    assert row(work.enqueue(1, {"site": 5})).needs == {"site": 5}


def test_ids_increase():
    ids = [int(echo.enqueue().id) for _ in range(3)]
    assert ids == sorted(set(ids))


def test_a_rolled_back_action_never_runs(ran):
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        work.enqueue("undone")
        raise ZeroDivisionError
    work.enqueue("kept")
    drain()
    assert ran == ["kept"]


def test_run_after_holds_an_action_until_its_time(ran):
    work.using(run_after=timezone.now() + timedelta(hours=1)).enqueue("later")
    work.using(run_after=datetime(1900, 1, 1, tzinfo=UTC)).enqueue("long ago")
    never = work.using(run_after=datetime.max.replace(tzinfo=UTC)).enqueue("never")
    drain(3500)
    assert ran == ["long ago"]
    drain(100)
    assert ran == ["long ago", "later"]
    assert work.get_result(never.id).task.run_after.year == 9999


def test_enqueue_many_takes_a_generator_and_keeps_its_order(ran):
    assert work.enqueue_many({"label": n} for n in range(20)) == 20
    assert work.enqueue_many([]) == 0
    drain()
    assert ran == [*range(20)]


def test_enqueue_many_takes_priority_and_run_after_from_using(ran):
    work.enqueue("plain")
    work.using(run_after=timezone.now() + timedelta(minutes=5)).enqueue_many([{"label": "later"}] * 2)
    async_to_sync(work.using(priority=1).aenqueue_many)([{"label": "urgent"}] * 2)
    assert drain() == 3
    drain("5 min")
    assert ran == ["urgent", "urgent", "plain", "later", "later"]


@pytest.mark.parametrize(
    ("bad", "message"),
    [({"lable": 1}, "item 1200: .*label"), ((1,), r"item 1200: \(1,\) is no mapping"), ({1: 1}, "item 1200")],
)
def test_one_bad_item_of_enqueue_many_is_named_and_stores_none(bad, message):
    with pytest.raises(InvalidArguments, match=message):
        work.enqueue_many([*({"label": n} for n in range(1200)), bad])
    assert not Action.objects.exists()


def test_enqueue_many_refuses_a_lone_mapping_and_an_amount_that_never_fits():
    with pytest.raises(InvalidArguments, match="many mappings"):
        work.enqueue_many({"label": 1})
    with pytest.raises(InvalidInput, match="could never be granted"):
        work.enqueue_many([{"label": 1}, {"label": 2, "scopes": {"site": 5}}])
    assert not Action.objects.exists()


def test_a_unique_key_gives_the_unfinished_action_and_is_free_once_that_has_ended(ran):
    first = once.enqueue(1)
    assert once.enqueue(doc=1, provider="openai").id == first.id
    assert once.enqueue(1, "other").id != first.id
    drain()
    assert once.enqueue(1).id != first.id


def test_a_unique_key_is_held_while_its_action_is_scheduled_running_or_deferred():
    seen = []

    @declare(unique="key", retries=1)
    def again():
        seen.append(again.enqueue())
        raise ValueError

    first = again.using(run_after=timezone.now() + timedelta(minutes=1)).enqueue()
    seen.append(again.enqueue())
    drain(61)
    seen.append(again.enqueue())
    assert [(result.id, result.status) for result in seen] == [(first.id, s) for s in ("READY", "RUNNING", "READY")]


def test_a_unique_key_belongs_to_one_function():
    other = declare(unique="{doc}:openai")(lambda doc: None)
    assert other.enqueue(1).id != once.enqueue(1).id


def test_failing_and_cancelling_free_a_unique_key_and_retry_does_not_double_it(ran):
    failed = once.enqueue(1, fails=True)
    drain()
    twin = once.enqueue(1)
    with pytest.raises(InvalidInput, match=f"Action {twin.id} has the same unique key"):
        retry(failed.id)
    cancel(twin.id)
    assert retry(failed.id) == 1
    assert fresh(failed).status == TaskResultStatus.READY
    assert once.enqueue(1).id == failed.id


def test_enqueue_many_skips_unique_keys_that_are_taken(ran):
    once.enqueue(1)
    once.enqueue_many({"doc": n} for n in (1, 2, 2, 3))
    drain()
    assert ran == [1, 2, 3]


def test_unique_keys_that_look_alike_stay_distinct():
    task = declare(unique="{key}")(lambda key: None)
    assert len({task.enqueue(key).id for key in NEAR_TWINS * 2}) == len(NEAR_TWINS)


def test_scopes_that_look_alike_have_their_own_slots_and_are_cancelled_apart(ran):
    with lease("tenant:a"):
        for tenant in NEAR_TWINS:
            summarize.enqueue(tenant)
        assert cancel(scope="tenant:%") == cancel(scope="tenant:A") == 1
        drain()
    assert sorted(ran) == sorted({*NEAR_TWINS} - {"a", "%", "A"})
    assert drain() == 1
