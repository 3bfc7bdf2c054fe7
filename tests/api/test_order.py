"""Who starts next: priority, turns, and no head-of-line blocking."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_leases import cancel, lease, pause, reset_limit, resume, set_limit
from django_leases.testing import drain
from tests.api.support import declare, row, scope
from tests.api.tasks import summarize, work


def test_higher_priority_goes_first_within_a_line_and_across_lines(ran):
    for label, priority, scopes in ("low", -100, "site"), ("plain", 0, "site"), ("other", 5, "one:a"):
        work.using(priority=priority).enqueue(label, scopes)
    work.using(priority=100).enqueue("top")
    drain()
    assert ran == ["top", "other", "plain", "low"]


def test_an_urgent_arrival_passes_a_line_that_is_already_waiting(ran):
    with lease("one:a"):
        work.enqueue_many({"label": n, "scopes": ["one:a"]} for n in range(2))
        drain()
        work.using(priority=1).enqueue("urgent", ["one:a"])
    drain()
    assert ran == ["urgent", 0, 1]


def test_lines_take_turns_and_each_is_first_in_first_out(ran):
    for tenant, number in ("a", 4), ("b", 2), ("c", 1):
        for n in range(number):
            work.enqueue(f"{tenant}{n}", ["one:shared", f"tenant:{tenant}"])
    drain()
    assert ran == ["a0", "b0", "c0", "a1", "b1", "a2", "a3"]


def test_a_lease_is_all_or_none_so_a_blocked_action_holds_nothing(ran):
    with lease("tenant:a"):
        summarize.enqueue("a")
        summarize.enqueue("b")
        drain()
        assert ran == ["b"]
        assert (scope("site")["held"], scope("provider:openai")["held"]) == (0, 0)
    drain()
    assert ran == ["b", "a"]


def test_an_urgent_action_that_is_blocked_holds_nobody_up(ran):
    with lease("one:a"):
        work.using(priority=100).enqueue("blocked", ["one:a", "one:b"])
        work.enqueue("free", ["one:b"])
        drain(60)
        assert ran == ["free"]


def test_two_functions_that_share_a_scope_share_its_limit(ran):
    @declare(scopes=["one:a"])
    def outer():
        work.enqueue("inner", ["one:a"])
        ran.append(f"outer saw {drain()} start")

    outer.enqueue()
    drain()
    assert ran == ["outer saw 0 start", "inner"]


def test_an_amount_takes_that_many_slots(ran):
    with lease({"site": 2}):
        work.enqueue("one", {"site": 1})
        work.enqueue("two", {"site": 2})
        drain()
        assert ran == ["one"]
    drain()
    assert ran == ["one", "two"]


def test_an_amount_that_a_lowered_limit_cannot_fit_blocks_nobody_and_runs_once_it_is_raised(ran):
    large = work.enqueue("large", {"site": 3})
    work.enqueue("small")
    set_limit("site", 2)
    drain()
    assert ran == ["small"]
    assert "needs 3 of site" in row(large).note
    reset_limit("site")
    drain(10)
    assert ran == ["small", "large"]


def test_an_exact_name_beats_a_pattern_and_a_longer_pattern_a_shorter(db, configure):
    configure({"*": 1, "provider:open*": 3, "provider:openai": 4, "provider:[a]?*": None})
    names = ["other", "provider:x", "provider:openrouter", "provider:openai", "provider:[a]?x", "provider:ab"]
    with lease(*names):
        assert [scope(name)["limit"] for name in names] == [1, 2, 3, 4, None, 2]


def test_a_pattern_can_be_paused_and_overridden_and_an_exact_override_beats_it(ran):
    pause("tenant:*")
    summarize.enqueue("a")
    assert drain() == 0
    resume("tenant:*")
    assert drain() == 1
    set_limit("tenant:*", 2)
    set_limit("tenant:b", 5)
    with lease("tenant:a", "tenant:b"):
        assert (scope("tenant:a")["limit"], scope("tenant:b")["limit"]) == (2, 5)


def test_a_cancelled_head_does_not_stop_its_line(ran):
    with lease("one:a"):
        first, *_ = [work.enqueue(n, ["one:a"]) for n in range(3)]
        drain()
        cancel(first.id)
    drain()
    assert ran == [1, 2]


@pytest.mark.django_db(transaction=True)
def test_a_free_provider_costs_no_more_behind_50000_tenants_than_behind_100(ran):
    def queries_behind(tenants):
        summarize.enqueue_many({"tenant": n, "provider": "full"} for n in tenants)
        assert drain() == 0
        summarize.enqueue(label := f"after {tenants.stop}", "free")
        with CaptureQueriesContext(connection) as queries:
            drain()
        assert ran[-1] == label
        return len(queries)

    with lease({"provider:full": 2}):
        assert queries_behind(range(100)) + 10 > queries_behind(range(100, 50_000))
