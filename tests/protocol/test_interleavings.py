"""Rare orders of events, stepped by hand."""

from contextlib import suppress

import pytest
from django.db import OperationalError, connection
from django.db.models import F

from django_leases import db, lease
from django_leases.holding import HELD, Lease
from django_leases.models import LeaseSlot, Line, Turnstile
from django_leases.protocol import admit, claim, control, renew
from django_leases.protocol.callers import Caller
from django_leases.protocol.choose import Choice
from django_leases.protocol.claim import Claim
from django_leases.protocol.ledger import Ledger
from tests.protocol.steps import ME, OTHER, elsewhere, hand_off, put, take
from tests.protocol.support import jump

pytestmark = pytest.mark.django_db(transaction=True)


def test_a_holder_gets_an_inner_lease_that_is_being_saved_for_one_who_waits_for_it():
    put("one:b")
    first = take()
    put("one:a", "one:b")
    put("one:a")
    outer = take()  # overtakes, since one:b is held
    assert outer.scopes == ("one:a",)
    jump(3)
    assert hand_off(first) is None
    assert not LeaseSlot.objects.filter(scope="one:b").exists()
    held = HELD.set((Lease(outer, lambda: False),))  # as in the body of `outer`
    try:
        with lease("one:b", timeout=0.3):
            pass
    finally:
        HELD.reset(held)


def test_no_slot_is_saved_for_an_urgent_action_behind_a_holder_that_came_before_it():
    put("site", "tenant:a")
    take()
    jump(1)
    put("site", "tenant:a", priority=5)
    put("site", "tenant:b"), put("site", "tenant:c")
    jump(3)
    assert take() and take()


def test_no_slot_is_saved_for_a_queue_that_has_no_cluster():
    put(queue="nobody", site=3)
    for _ in range(5):
        put("site")
    jump(3)
    assert [bool(take()) for _ in range(3)] == [True] * 3


def test_a_slot_that_a_broken_streak_frees_goes_to_the_parked_line(monkeypatch):
    monkeypatch.setattr(admit, "FEW_LANES", 0)  # as with 8 lanes in use
    for _ in range(30):
        put("tenant:a")
    held = take()
    held = hand_off(held)
    if not held.streak:
        pytest.skip("no streaks here")
    urgent = put("tenant:a", "site", priority=9)
    assert take() is None
    assert Line.objects.get(head=urgent).parked_on == "tenant:a"
    assert hand_off(held).id == urgent


def test_a_release_that_is_committed_alone_wakes_a_line_that_was_being_parked(monkeypatch):
    if connection.vendor == "sqlite":
        pytest.skip("one writer")
    monkeypatch.setattr(admit, "FEW_LANES", 0)
    put("tenant:a")
    held = take()
    waiter = put("tenant:a")
    alone, tidy, run = claim._release_alone, Choice.tidy, Claim.run

    def release_while_another_parks(ending):
        monkeypatch.setattr(Claim, "run", run)
        done = []

        def late_tidy(self):
            monkeypatch.setattr(Choice, "tidy", tidy)
            done.append(elsewhere(lambda: db.now() and alone(ending)))
            tidy(self)

        monkeypatch.setattr(Choice, "tidy", late_tidy)
        assert take(OTHER) is None
        return done[0]

    def fail(self):
        raise OperationalError("the turnstile timed out")

    Claim(ME).run()
    Line.objects.update(parked_on="", wake_at=None)
    monkeypatch.setattr(Claim, "run", fail)
    monkeypatch.setattr(claim, "_release_alone", release_while_another_parks)
    got = hand_off(held) or take()
    assert got and got.id == waiter


def test_a_caller_whose_commit_failed_does_not_adopt_the_lease_of_another(monkeypatch):
    take()
    Turnstile.objects.update(token=F("token") + 60_000_000)  # the clock has been set back by a minute
    tidy, sleep, theirs = Choice.tidy, db.transactions.time.sleep, []

    def fail(self):
        monkeypatch.setattr(Choice, "tidy", tidy)
        monkeypatch.setattr(db.transactions.time, "sleep", meanwhile)
        raise OperationalError("connection lost")

    def meanwhile(seconds):
        monkeypatch.setattr(db.transactions.time, "sleep", sleep)
        put("one:other", priority=1)
        theirs.append(take())

    monkeypatch.setattr(Choice, "tidy", fail)
    mine = Caller({"site": 1}, "caller").look()
    assert theirs[0] and mine.id != theirs[0].id


def test_a_caller_that_has_become_too_large_does_not_block_the_other_callers():
    put("site")
    held = take()
    large = Caller({"site": 3}, "large")
    assert not large.look()
    control.set_limit("site", 2)
    hand_off(held)
    small = Caller({"site": 1}, "small")
    with suppress(ValueError):  # it may be told that it can never be granted, and leave
        large._sweep()
    assert small.look() or small._sweep()


def test_a_small_action_behind_many_large_ones_gets_the_free_slot():
    put(site=2)
    take()
    for n in range(12):
        put(f"tenant:{n}", site=2)
    assert take() is None
    put("tenant:small", "site")
    jump(3)
    assert take()


def test_a_start_that_is_later_than_the_window_does_not_exceed_the_rate():
    control.set_limit("free:r", "1/s")
    put("free:r"), put("free:r")
    late = take()
    jump(1.2)  # follow_up of the action before it, or its fence, is slow
    assert take(OTHER)
    assert not renew.start_late(late)
    jump(1.2)
    assert renew.start_late(late)
    put("free:r")
    assert not take()


def test_a_caller_whose_own_claim_is_slower_than_the_window_does_not_exceed_the_rate(monkeypatch):
    control.set_limit("free:r", "1/m")
    started, ring = [], Claim.ring

    def stall(done):
        monkeypatch.setattr(Claim, "ring", ring)
        done.grant.asked_at -= 70
        jump(70)
        put("free:r")
        started.append(take())

    monkeypatch.setattr(Claim, "ring", stall)
    caller = Caller({"free:r": 1}, "caller")
    assert (caller.look(), [bool(grant) for grant in started]) == (None, [True])
    jump(70)
    assert caller.look()


def test_odd_text_survives_the_batches():
    import enum

    class Kind(enum.StrEnum):
        A = "free:enum"

    for scope in ["free:%s %(a)s %%", "free:\\'; --\\", 'free:"{a,b}"', "free:$1 :x é😀", Kind.A] * 2:
        put(scope, key=scope), put(scope), put(scope, priority=-3)
        grant = take()
        for _ in range(3):
            assert grant.scopes == (scope,) and LeaseSlot.objects.get().scope == scope
            grant = hand_off(grant)
        assert not grant and not LeaseSlot.objects.exists()


def test_a_claim_can_be_the_first_thing_that_a_thread_asks():
    assert isinstance(elsewhere(lambda: Claim(ME).run()), Claim)


def test_an_interruption_at_the_end_of_a_lease_block_leaks_no_slot(monkeypatch):
    from django_leases import ActionTimeout
    from django_leases.cluster.attempt import Attempt
    from django_leases.leasing import Hold, Renewer
    from tests.api import tasks

    end = Hold.end

    def interrupted(self):  # as when the signal's handler runs on entry to __exit__, _end or end
        monkeypatch.setattr(Hold, "end", end)
        raise ActionTimeout

    def body(*args):
        with lease("one:inner"):
            monkeypatch.setattr(Hold, "end", interrupted)

    tasks.echo.enqueue()
    attempt = Attempt(take(), None)
    attempt.task = type("Task", (), {"func": staticmethod(body), "plan": tasks.echo.plan, "takes_context": False})
    monkeypatch.setattr("django_leases.cluster.attempt._is_heard", lambda signal: False)
    try:
        assert isinstance(attempt.run().error, ActionTimeout)
        assert not Renewer.holds
    finally:
        for hold in list(Renewer.holds):
            hold.end()


def test_a_refund_takes_back_only_what_its_own_lease_was_charged():
    put(**{"tokens:a": 100}), put(**{"tokens:a": 500})
    mine, _ = take(), take()
    jump(5)
    renew.settle(mine, "tokens:a", 400)
    renew.settle(mine, "tokens:a", 40)
    assert Ledger.read(["tokens:a"])["tokens:a"].used == 540
    jump(57)
    assert Ledger.read(["tokens:a"])["tokens:a"].used == 0
