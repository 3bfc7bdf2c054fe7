"""lease() and current_lease(), sync and async."""

import asyncio
import contextvars
import threading
from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.db import NotSupportedError, connections, transaction

from django_leases import InvalidInput, LeaseTimeout, current_lease, lease, pause, revoke, snapshot
from django_leases.models import Action, LeaseSlot
from django_leases.testing import drain
from tests.api.support import declare, fresh, scope
from tests.api.tasks import work
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.django_db


def elsewhere(function):
    """Runs as another caller would, who does not hold this one's leases."""
    return contextvars.Context().run(function)


def is_free(*scopes):
    def attempt():
        try:
            with lease(*scopes, timeout=0):
                return True
        except LeaseTimeout:
            return False

    return elsewhere(attempt)


def nothing_is_left():
    return not Action.with_callers.filter(func="").exists() and not LeaseSlot.objects.exists()


async def callers_waiting(number):
    while (await sync_to_async(snapshot)())["leases"]["waiting"] != number:
        await asyncio.sleep(0.005)


def run(coroutine_function):
    async def bounded():
        async with asyncio.timeout(30):
            return await coroutine_function()

    return async_to_sync(bounded)()


def test_a_lease_holds_its_slots_for_the_block_and_leaves_nothing():
    with lease("one:a", {"site": 2}, ["tenant:a"]) as held:
        assert held.scopes == {"one:a": 1, "site": 2, "tenant:a": 1}
        assert (is_free("one:a"), is_free({"site": 2}), is_free("site")) == (False, False, True)
        assert snapshot()["leases"] == {"held": 1, "waiting": 0}
        assert snapshot()["actions"]["running"] == 0
    assert nothing_is_left()
    assert not held.lost


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt, SystemExit])
def test_any_exit_releases(error):
    with pytest.raises(error), lease("one:a"):
        raise error
    assert nothing_is_left()


def test_tokens_rise_over_leases_and_actions():
    tokens = []
    body = declare()(lambda: tokens.append(current_lease().token))
    for _ in range(3):
        with lease("site") as held:
            tokens.append(held.token)
        body.enqueue()
        drain()
    assert len(tokens) == 6
    assert tokens == sorted(set(tokens))


@pytest.mark.parametrize("timeout", [0, timedelta(milliseconds=30)])
def test_a_timeout_says_why_and_takes_no_slot_in_any_scope(timeout):
    pause("one:a")
    with pytest.raises(LeaseTimeout, match="one:a is paused") as raised, lease("site", "one:a", timeout=timeout):
        pass
    assert isinstance(raised.value, TimeoutError)
    assert nothing_is_left()


def test_with_no_cluster_waiting_actions_do_not_keep_a_lease_out():
    work.enqueue("waits", ["one:a"])
    assert is_free("one:a")


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: lease(), "needs a scope"),
        (lambda: lease("stie"), "Did you mean 'site'"),
        (lambda: lease("site", 30), "scopes must be a list"),
        (lambda: lease("site", timeout=-1), "timeout must be"),
        (lambda: lease("site", priority=101), "priority must be"),
        (lambda: lease({"site": 4}), "could never be granted"),
    ],
)
def test_bad_input_is_refused_at_once(misuse, message):
    with pytest.raises(InvalidInput, match=message), misuse():
        pass
    assert nothing_is_left()


def test_current_lease_is_the_innermost_one():
    assert current_lease() is None
    with lease("site") as outer:
        with lease("one:a") as inner:
            assert current_lease() is inner
        assert current_lease() is outer
    assert current_lease() is None


def test_asking_again_for_a_held_scope_is_an_error_that_leaves_the_first_lease():
    with lease("site"):
        with pytest.raises(InvalidInput, match="'site' is held here already"), lease("one:a", "site"):
            pass
        assert scope("site")["held"] == 1


def test_an_action_may_lease_other_scopes_but_not_its_own():
    @declare()
    def body(name):
        with lease(name):
            return current_lease().scopes

    other, own = body.enqueue("one:a"), body.enqueue("site")
    drain()
    assert fresh(other).return_value == {"one:a": 1}
    assert "held here already" in fresh(own).errors[0].traceback


def test_a_lease_object_serves_again_but_not_twice_at_once():
    reused = lease("site")
    with reused as first, pytest.raises(RuntimeError, match="in use"):
        elsewhere(reused.__enter__)
    with reused as second:
        assert second.token > first.token


def test_coroutines_share_a_limit_and_each_sees_its_own_lease():
    inside, peaks, gate = set(), [], asyncio.Event()

    async def one():
        async with lease("two:a") as held:
            inside.add(held)
            peaks.append(len(inside))
            await gate.wait()
            assert current_lease() is held
            inside.remove(held)

    async def main():
        everyone = asyncio.gather(*(one() for _ in range(6)))
        await callers_waiting(4)
        gate.set()
        await everyone

    run(main)
    assert (len(peaks), max(peaks)) == (6, 2)
    assert nothing_is_left()


def test_waiting_callers_go_by_priority_and_then_in_order():
    order = []

    async def one(label, priority):
        async with lease("one:a", priority=priority):
            order.append(label)

    async def main():
        waiters = []
        async with lease("one:a"):
            for label, priority in ("first", 0), ("second", 0), ("urgent", 9):
                waiters.append(asyncio.create_task(one(label, priority), context=contextvars.Context()))
                await callers_waiting(len(waiters))
        await asyncio.gather(*waiters)

    run(main)
    assert order == ["urgent", "first", "second"]


def test_cancelling_a_holder_or_a_waiter_leaves_nothing():
    async def hold(entered):
        async with lease("one:a", timeout=None):
            entered.set()
            await asyncio.Event().wait()

    async def main():
        holder = asyncio.create_task(hold(entered := asyncio.Event()))
        await entered.wait()
        waiter = asyncio.create_task(hold(entered))
        await callers_waiting(1)
        for task in waiter, holder:
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task

    run(main)
    assert nothing_is_left()


@pytest.mark.parametrize("steps", range(6))
def test_cancelling_again_and_again_at_any_point_leaks_no_slot(steps):
    async def hold():
        async with lease("one:a"):
            await asyncio.sleep(0)

    async def main():
        task = asyncio.create_task(hold())
        for _ in range(steps):
            await sync_to_async(int)()
        while task.cancel():
            await asyncio.sleep(0)
        while not await sync_to_async(nothing_is_left)():
            pass

    run(main)
    assert is_free("one:a")


@pytest.mark.sqlite
@pytest.mark.django_db(transaction=True)
def test_on_sqlite_a_lease_inside_a_transaction_says_what_to_do_instead():
    with pytest.raises(NotSupportedError, match="Take the lease first"), transaction.atomic(), lease("site"):
        pass
    with lease("site"), transaction.atomic():
        assert scope("site")["held"] == 1


@pytest.mark.django_db(transaction=True)
def test_a_waiting_thread_gets_the_slot_on_release_and_a_revoked_holder_learns_it(configure):
    configure(LEASE_TTL=3)
    tokens = []

    def wait():
        with lease("one:a") as held:
            tokens.append(held.token)
        connections.close_all()

    with lease("one:a") as first:
        (waiter := threading.Thread(target=wait, context=contextvars.Context())).start()
        wait_until(lambda: snapshot()["leases"]["waiting"])
        assert not tokens
        revoke(first.token)
        wait_until(lambda: first.lost)
    waiter.join()
    assert tokens[0] > first.token
    assert nothing_is_left()
