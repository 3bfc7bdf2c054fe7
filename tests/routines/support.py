"""Bodies that record their runs, and ways to declare routines and to look at their chains."""

from collections import deque
from typing import NamedTuple

import pytest
from django.test.utils import CaptureQueriesContext

from django_leases import action, db, routine
from django_leases.declare import registry
from django_leases.models import PENDING, Action, RoutineWatermark
from django_leases.protocol import registration
from tests.protocol.support import moment

# Where each test's clock starts: just after the hour.
START = "2027-01-05T12:00:01Z"
ZERO = moment(START) - 1
HOUR = 3600
HOURLY = {"every": HOUR, "stagger": False}
either_overlap = pytest.mark.parametrize("overlap", [False, True])


class Run(NamedTuple):
    label: str
    tick: float | None  # seconds after ZERO
    started: float


runs = []
during = deque()  # what each of the next runs does


def body(context, label="sync", **details):
    due = context.task_result.task.run_after
    runs.append(Run(label, due and due.timestamp() - ZERO, db.now() - ZERO))
    if during:
        during.popleft()()


@action(scopes=["one:sync"], takes_context=True)
def sync(context, label="sync", **details):
    body(context, label)


@action(scopes=[], takes_context=True, retries=1, backoff_base=100)
def free(context, label="free"):
    body(context, label)


def in_code(name, **options):
    return routine(name=name, takes_context=True, **options)(body)


def deploy(since=None, /, **routines):
    """A cluster that started at `since` registers, with exactly these routines in its code."""
    registry.routines.clear()
    for name, options in routines.items():
        in_code(name, **options)
    return registration.reconcile(since=db.now() if since is None else ZERO + since)


def fail():
    raise RuntimeError("The provider is down.")


def ticks():
    return [run.tick for run in runs]


def row(name="sync"):
    return RoutineWatermark.with_retired.get(name=name)


def pending(name="sync"):
    return list(Action.objects.filter(routine=name, state__in=PENDING).order_by("pk"))


def next_tick(name="sync"):
    (tick,) = pending(name)
    return tick.tick_at - ZERO


def copy(tick, **changes):
    twin = Action.objects.get(pk=tick.pk)
    twin.pk = None
    vars(twin).update(changes)
    twin.save()
    return twin


def state_of(tick):
    return Action.objects.get(pk=tick.id).state


def queries_of(call):
    with CaptureQueriesContext(db.connection()) as captured:
        call()
    return [query["sql"] for query in captured]


def only_reads(queries):
    return all(sql.startswith("SELECT") and "FOR UPDATE" not in sql for sql in queries)
