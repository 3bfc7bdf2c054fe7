"""Rates, amounts against them, and settle."""

from itertools import pairwise

import pytest
from asgiref.sync import async_to_sync

from django_leases import InvalidInput, LeaseTimeout, lease, set_limit
from django_leases.models import Action
from django_leases.testing import drain
from tests.api.support import fresh, scope
from tests.api.tasks import spend, spend_async, work


def starts():
    return sorted(Action.objects.values_list("started_at", flat=True))


def test_no_window_exceeds_the_rate_and_none_is_wasted(ran, configure):
    configure({"api": "5/20s"})
    work.enqueue_many({"label": n, "scopes": ["api"]} for n in range(17))
    assert drain(70) == 17
    times = starts()
    assert all(later - first > 20 for first, later in zip(times, times[5:], strict=False))


def test_the_window_slides_and_does_not_reset_on_the_minute(ran, configure):
    configure({"api": "2/m"})
    work.enqueue(0, ["api"])
    drain(45)
    work.enqueue_many({"label": n, "scopes": ["api"]} for n in range(1, 4))
    drain(120)
    assert [round((later - first) / 15) for first, later in pairwise(starts())] == [3, 1, 3]


def test_slots_and_a_rate_both_hold(ran, configure):
    configure({"api": {"slots": 1, "rate": "2/m"}})
    with lease("api"):
        work.enqueue_many({"label": n, "scopes": ["api"]} for n in range(2))
        assert drain() == 0
    assert drain(50) == 1
    assert drain(11) == 1


def test_a_large_amount_is_not_overtaken_for_ever_by_small_ones(ran):
    spend.enqueue("first", 400)
    drain()
    work.enqueue("large", {"tokens:a": 1000, "site": 1})
    spend.enqueue_many({"label": "small", "estimate": 400} for _ in range(6))
    drain(61)
    assert ran == ["first", "large"]


def test_a_raised_rate_starts_waiters_at_once(ran):
    spend.enqueue_many({"label": n, "estimate": 600} for n in range(2))
    assert drain() == 1
    set_limit("tokens:a", "2000/m")
    assert drain() == 1


@pytest.mark.parametrize("task", [spend, spend_async])
def test_settle_gives_back_what_an_estimate_did_not_use(ran, task):
    results = [task.enqueue(n, 600, used=100) for n in range(3)]
    assert drain() == 3
    assert [fresh(result).errors for result in results] == [[]] * 3
    assert scope_after_use() == 300


def scope_after_use():
    with lease("tokens:a") as held:
        held.settle("tokens:a", 0)
        return scope("tokens:a")["rate_used"]


def test_settle_charges_what_an_estimate_missed_even_beyond_the_rate(ran):
    spend.enqueue("greedy", 10, used=5000)
    spend.enqueue("next", 1)
    assert drain(55) == 1
    assert drain(6) == 1


def test_settling_again_replaces_the_earlier_figure(db):
    with lease({"tokens:a": 500}) as held:
        for used in 700, "200", 200, 0, 300:
            held.settle("tokens:a", used)
            assert scope("tokens:a")["rate_used"] == int(used)
        async_to_sync(held.asettle)("tokens:a", 40)
    assert scope_after_use() == 40


def test_settle_refuses_a_scope_that_is_not_held_and_a_bad_figure(db):
    with lease("site", {"tokens:a": 5}) as held:
        with pytest.raises(InvalidInput, match="not 'tokens:b'"):
            held.settle("tokens:b", 1)
        with pytest.raises(InvalidInput, match="used must be a whole number"):
            held.settle("tokens:a", -1)
        held.settle("site", 3)
        assert scope("site")["held"] == 1


def test_a_lease_refused_by_a_rate_says_when_to_come_back(db):
    with lease({"tokens:a": 1000}):
        pass
    with pytest.raises(LeaseTimeout, match="at its rate of 1000/m") as raised, lease("tokens:a", timeout=0):
        pass
    assert 50 < raised.value.retry_after < 61
