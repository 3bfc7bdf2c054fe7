"""Random sequences of the real transitions, against a model that is a list and some sums.

The clock is stopped, so that a sequence always has the same outcome. The model counts only the long waits, in
thousands of seconds, and every duration ends in 500. STATE_MACHINE_EXAMPLES=2000 makes a longer run, with a new seed.
"""

import os
import sys
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps

import pytest
from django.db import transaction
from django.test import TestCase
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import django_leases as leases
from django_leases.models import PENDING, Action, LeaseSlot
from django_leases.protocol import admit
from tests.protocol import support

TTL, BACKOFF, WINDOW = 5500, 2500, 4500
TENANTS = [f"t:{number}" for number in range(4)]
SLOTS = {"a": 3, "b": 2, "c": 1, **dict.fromkeys(TENANTS, 1)}
RATE = 4  # of the scope "r"
LEASES = {
    "LIMITS": {"a": 3, "b": 2, "c": 1, "t:*": 1, "r": f"{RATE}/{WINDOW}s"},
    "LEASE_TTL": TTL,
    "BACKOFF_BASE": BACKOFF,
    "BACKOFF_CAP": 10**8,  # so that it covers for no missed wake
}
OPTIONS = {"scopes": lambda needs, key: needs, "retries": 1, "max_crashes": 1, "backoff_cap": BACKOFF}


@leases.action(**OPTIONS)
def plain(needs, key): ...


@leases.action(**OPTIONS, unique="{key}")
def keyed(needs, key): ...


scopes = st.sampled_from(["a", "b", "c", "r", "t:0"])
calls = st.tuples(
    st.dictionaries(st.sampled_from(["a", "b", "c", "r", *TENANTS]), st.sampled_from([1, 1, 1, 2, 3]), max_size=3),
    st.sampled_from([0, 0, 5]),
    st.sampled_from([None, None, None, "x", "y"]),
)
picks = st.integers(0, 30)


@dataclass
class Job:
    id: int
    needs: dict
    priority: int
    key: str | None
    state: str = "pending"
    due: int = 0
    failures: int = 0
    crashes: int = 0
    is_cancelling: bool = False
    grant: object = None
    expires: int = 0

    @property
    def line(self):
        return frozenset(self.needs)


def committed(step):
    """All of an example is rolled back, so what would follow each step's commit is run by hand."""

    @wraps(step)
    def run(*args, **kwargs):
        with TestCase.captureOnCommitCallbacks(execute=True):
            step(*args, **kwargs)

    return run


@contextmanager
def refused_if(condition):
    if condition:
        with pytest.raises(leases.InvalidInput):
            yield
    else:
        yield


class Protocol(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.example = transaction.atomic()
        self.example.__enter__()
        support.jump(0)
        self.now = self.token = 0
        self.jobs, self.stale, self.charges = {}, [], []
        self.slots, self.paused, self.cooldowns = dict(SLOTS), set(), Counter()

    def teardown(self):
        try:
            if not sys.exception():
                self.drain()
                self.the_tables_agree_with_the_model()
        finally:
            transaction.set_rollback(True)
            self.example.__exit__(None, None, None)

    # The model.

    def having(self, *states):
        return [job for job in self.jobs.values() if job.state in states]

    def pick(self, number, *states):
        jobs = self.having(*states) if states else list(self.jobs.values())
        return jobs[number % len(jobs)]

    def twin(self, key):
        return next((job for job in self.having("pending", "running") if key and job.key == key), None)

    def is_oversize(self, needs):
        return any(amount > self.slots.get(scope, RATE) for scope, amount in needs.items())

    def is_stopped(self, job):
        return any(scope in self.paused or self.cooldowns[scope] > self.now for scope in job.needs)

    def fits(self, job):
        used = sum((Counter(other.needs) for other in self.having("running")), Counter())
        used["r"] = sum(amount for start, amount in self.charges if start + WINDOW > self.now)
        with_it = {scope: used[scope] + amount for scope, amount in job.needs.items()}
        return not self.is_stopped(job) and not self.is_oversize(with_it)

    def heads(self):
        waiters = [job for job in self.having("pending") if job.due <= self.now]
        return list({job.line: job for job in sorted(waiters, key=lambda job: (job.priority, -job.id))}.values())

    def could_start(self):
        """The heads that fit, but for those whose slots may be being saved for a larger one."""
        heads = self.heads()
        large = [job for job in heads if sum(job.needs.values()) > 1 and not self.is_stopped(job)]
        starving = [job for job in large if not self.fits(job)]
        return [
            job
            for job in heads
            if self.fits(job) and not any(big.line & job.line and big.priority >= job.priority for big in starving)
        ]

    def notice_set_aside(self):
        """A waiter that a lowered limit can never grant is deferred when a claim comes across it."""
        oversize = [job.id for job in self.having("pending") if job.due <= self.now and self.is_oversize(job.needs)]
        for action in Action.objects.filter(pk__in=oversize, state="deferred"):
            self.jobs[action.pk].due = self.now + BACKOFF

    def granted(self, grant, is_exact=False):
        """With `is_exact`, nothing may be left that could have started instead."""
        heads = self.heads()
        self.notice_set_aside()
        better = self.could_start() if is_exact else []
        if not grant:
            assert not better, "A slot is idle beside a waiter that fits."
            return
        job = self.jobs[grant.id]
        # One that stood behind a head which this claim has set aside competes in the next.
        assert all(other.priority <= job.priority for other in better if other in heads)
        assert job in self.heads(), "It is not due, or has overtaken one in its line."
        assert self.fits(job), "A limit, a rate or a pause was ignored."
        assert grant.token > self.token
        self.token, job.state, job.grant, job.expires = grant.token, "running", grant, self.now + TTL
        self.charges.append((self.now, job.needs.get("r", 0)))

    def ended(self, job, state, delay=0):
        self.stale.append(job.grant)
        job.state = "cancelled" if state == "pending" and job.is_cancelling else state
        job.due, job.grant, job.is_cancelling = self.now + delay, None, False

    # The transitions.

    @initialize(backlog=st.lists(calls, max_size=12))
    def begin(self, backlog):
        for call in backlog:
            self.enqueue(call)

    @rule(call=calls)
    @committed
    def enqueue(self, call):
        needs, priority, key = call
        needs = {scope: min(amount, SLOTS.get(scope, RATE)) for scope, amount in needs.items()}
        with refused_if(self.is_oversize(needs)):
            number = int((keyed if key else plain).using(priority=priority).enqueue(needs, key).id)
            if twin := self.twin(key):
                assert number == twin.id
            else:
                assert number not in self.jobs
                self.jobs[number] = Job(number, needs, priority, key)

    @rule(call=calls, amounts=st.lists(st.sampled_from([1, 1, 1, 1, 2]), min_size=2, max_size=7))
    @committed
    def enqueue_many(self, call, amounts):
        batch = [{"a": min(amount, self.slots["a"]), **dict.fromkeys(call[0].keys() - {"a"}, 1)} for amount in amounts]
        plain.using(priority=call[1]).enqueue_many({"needs": needs, "key": None} for needs in batch)
        numbers = Action.objects.exclude(pk__in=self.jobs).order_by("pk").values_list("pk", flat=True)
        for number, needs in zip(numbers, batch, strict=True):
            self.jobs[number] = Job(number, needs, call[1], None)

    @rule()
    def claim(self):
        is_exact = not support.is_any_line_resting()
        self.granted(support.take(), is_exact)

    @rule()
    def claim_all(self):
        running = None
        while running != (running := len(self.having("running"))):
            support.jump(1.25)
            self.granted(support.take(), is_exact=True)

    @rule(turns=st.integers(1, 4))
    def work(self, turns):
        """One worker hands its slots on in place, again and again."""
        if not self.having("running"):
            self.claim()
        for _ in range(turns):
            if running := sorted(self.having("running"), key=lambda job: job.grant.token):
                self.finish(self.having("running").index(running[-1]), "succeed", takes=True)

    @rule(scope=scopes, meanwhile=st.sampled_from(["pause", "lower", "outrank", "cancel", "wait"]))
    def interrupt_a_streak(self, scope, meanwhile):
        """A line that keeps winning is served by a shortcut, which must notice each of these."""
        for _ in range(6):
            self.enqueue(({scope: 1}, 7, None))
        self.claim()
        self.work(2)
        {
            "pause": lambda: self.pause_or_resume(scope),
            "lower": lambda: (self.claim(), self.set_limit("a" if scope == "r" else scope, 1)),
            "outrank": lambda: self.enqueue(({scope: 1}, 9, None)),
            "cancel": lambda: self.cancel(len(self.jobs) - 3),
            "wait": lambda: self.wait(6000, reclaims=True),
        }[meanwhile]()
        self.work(2)

    @precondition(lambda self: self.having("running"))
    @rule(pick=picks, how=st.sampled_from(["succeed", "succeed", "fail", "defer", "cool"]), takes=st.booleans())
    @committed
    def finish(self, pick, how, takes):
        job = self.pick(pick, "running")
        cooled = min(job.needs, default=None) if how == "cool" else None
        error = {"succeed": None, "fail": RuntimeError()}.get(how, leases.Defer(BACKOFF, pause=cooled))
        is_exact = takes and not support.is_any_line_resting()
        recorded, grant = support.end(job.grant, error, takes=takes)
        assert recorded
        job.failures += how == "fail"
        self.cooldowns[cooled] = self.now + BACKOFF
        self.ended(job, "succeeded" if not error else "failed" if job.failures > 1 else "pending", BACKOFF)
        self.granted(grant, is_exact)

    @precondition(lambda self: self.stale)
    @rule(
        pick=picks,
        error=st.sampled_from([None, RuntimeError, lambda: leases.Defer(BACKOFF, pause="a")]),
        takes=st.booleans(),
    )
    @committed
    def come_late(self, pick, error, takes):
        stale = self.stale[pick % len(self.stale)]
        rows = Action.objects.order_by("pk").values_list("pk", "token", "expires_at", "failures", "history")
        before = set(rows.all())
        assert not support.prolong(stale, TTL)
        recorded, grant = support.end(stale, error and error(), takes=takes)
        assert not recorded
        assert [row[0] for row in set(rows.all()) - before] == ([grant.id] if grant else [])
        self.granted(grant)

    @precondition(lambda self: self.having("running"))
    @rule(pick=picks)
    def renew(self, pick):
        job = self.pick(pick, "running")
        assert support.prolong(job.grant, TTL)
        job.expires = self.now + TTL

    @rule(seconds=st.sampled_from([1000, 3000, 6000]), reclaims=st.booleans())
    @committed
    def wait(self, seconds, reclaims):
        support.jump(seconds)
        self.now += seconds
        support.sweep()
        if reclaims:
            expired = [job for job in self.having("running") if job.expires < self.now]
            assert support.reclaim() == {job.id for job in expired}
            for job in expired:
                job.crashes += 1
                self.ended(job, "failed" if job.crashes > 1 else "pending")

    @precondition(lambda self: self.jobs)
    @rule(which=picks | picks | scopes)
    @committed
    def cancel(self, which):
        if isinstance(which, str):
            jobs, count = [job for job in self.jobs.values() if which in job.needs], leases.cancel(scope=which)
        else:
            jobs, count = [job := self.pick(which)], leases.cancel(job.id)
        assert count == sum(job.state in ("pending", "running") for job in jobs)
        for job in jobs:
            job.is_cancelling = job.state == "running"
            job.state = "cancelled" if job.state == "pending" else job.state

    @precondition(lambda self: self.jobs)
    @rule(pick=picks)
    @committed
    def retry(self, pick):
        job = self.pick(pick)
        is_over = job.state in ("failed", "cancelled")
        with refused_if(is_over and self.twin(job.key)):
            assert leases.retry(job.id) == (is_over or (job.state == "pending" and job.due > self.now))
            job.due = self.now
            if is_over:
                job.state, job.failures, job.crashes = "pending", 0, 0

    @rule(scope=st.sampled_from(["a", "b", "c", "t:0"]), slots=st.integers(1, 4))
    @committed
    def set_limit(self, scope, slots):
        leases.set_limit(scope, slots)
        self.slots[scope] = slots

    @rule(scope=scopes)
    @committed
    def pause_or_resume(self, scope):
        if scope in self.paused or self.cooldowns[scope] > self.now:
            leases.resume(scope)
            self.paused.discard(scope)
            self.cooldowns.pop(scope, 0)
        else:
            leases.pause(scope)
            self.paused.add(scope)

    def drain(self):
        """Once nothing is paused or too large, everything runs to its end."""
        for scope in sorted(self.paused):
            self.pause_or_resume(scope)
        for scope in SLOTS:
            if self.slots[scope] < SLOTS[scope]:
                self.set_limit(scope, SLOTS[scope])
        while self.having("pending", "running"):
            if not self.having("running"):
                self.wait(6000, reclaims=False)
                self.claim_all()
            assert self.having("running"), "Nothing runs, and nothing starts."
            self.finish(0, "succeed", takes=True)

    @invariant()
    def the_tables_agree_with_the_model(self):
        support.jump(1 / 64)
        self.notice_set_aside()
        states = Action.objects.values_list("pk", "state")
        assert {pk: "pending" if state in PENDING else state for pk, state in states} == {
            job.id: job.state for job in self.jobs.values()
        }
        assert sorted(LeaseSlot.objects.values_list("action_id", "token", "scope", "amount")) == sorted(
            (job.id, job.grant.token, *need) for job in self.having("running") for need in job.needs.items()
        )


@pytest.mark.parametrize(
    "sizes",
    [{}, {"CROWD": 2, "FEW_LANES": 2, "MOST_LANES": 3}, {"FEW_LANES": 0}],
    ids=["as shipped", "few lanes", "only parking"],
)
def test_any_sequence_of_transitions_keeps_the_invariants(sizes, db, monkeypatch, request):
    request.getfixturevalue("settings").LEASES = LEASES
    support.stop_the_clock(monkeypatch)
    for name, size in sizes.items():
        monkeypatch.setattr(admit, name, size)
    longer = int(os.environ.get("STATE_MACHINE_EXAMPLES", 0))
    run_state_machine_as_test(
        Protocol,
        settings=settings(
            max_examples=longer or 10,
            stateful_step_count=30,
            derandomize=not longer,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
