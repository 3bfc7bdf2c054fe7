"""The bodies. Each records itself in the journal, and returns its token to show whose result was kept."""

import asyncio
import time

from django_leases import Defer, action, current_lease, routine
from tests.chaos.terms import POLICIES, ROUTINES
from tests.harness.journal import BEAT, Journal


class Failure(Exception):
    """A body fails on purpose."""


def needs_of(label, needs, *args, **kwargs):
    return needs


def pauses(seconds):
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        yield min(left, BEAT)


def perform(label, needs, seconds, script=(), **details):
    """The first runs end as `script` says. They count themselves in a file, and trust no table."""
    journal, token = Journal.current(), current_lease().token
    with journal.run(label, token, needs=needs, **details) as beat:
        for pause in pauses(seconds):
            time.sleep(pause)
            beat()
        for number, step in enumerate(script):
            if not journal.is_open(gate := f"steps/{label}-{number}"):
                journal.open(gate)
                raise Defer(0.1) if step == "defer" else Failure(label)
    return token


@action(scopes=needs_of, **POLICIES["plain"]._asdict())
def plain(label, needs, seconds, script=()):
    return perform(label, needs, seconds, script)


@action(scopes=needs_of, **POLICIES["flaky"]._asdict())
def flaky(label, needs, seconds, script):
    return perform(label, needs, seconds, script)


@action(scopes=needs_of, **POLICIES["fragile"]._asdict())
def fragile(label, needs, seconds):
    return perform(label, needs, seconds)


@action(scopes=needs_of, **POLICIES["overdue"]._asdict())
def overdue(label, needs, seconds):
    return perform(label, needs, 600)


@action(scopes=needs_of, **POLICIES["awaiting"]._asdict())
async def awaiting(label, needs, seconds):
    token = current_lease().token
    with Journal.current().run(label, token, needs=needs) as beat:
        for pause in pauses(seconds):
            await asyncio.sleep(pause)
            beat()
    return token


def tick(name, context, needs, seconds):
    result = context.task_result
    return perform(f"tick-{result.id}", needs, seconds, routine=name, due=result.task.run_after.timestamp())


def ticking(name, scopes=()):
    """With a priority, so that a backlog does not leave few ticks to judge."""
    return routine(name=name, scopes=scopes, priority=1, takes_context=True, **ROUTINES[name]._asdict())


@ticking("steady")
def steady(context):
    return tick("steady", context, {}, 0.1)


@ticking("complete", ["site"])
def complete(context):
    return tick("complete", context, {"site": 1}, 0.1)


@ticking("crowded")
def crowded(context):
    return tick("crowded", context, {}, 0.3)
