"""Duplicates among django-q2's own `Schedule` rows. They are the user's data: only an operator collapses them."""

import ast
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from typing import Any

from django.db import router
from django.utils import timezone
from django_q.models import Schedule

from django_leases import engine

# What of its next run's date a schedule of each type keeps for all its runs. The rest keep the month too.
PHASES = {
    Schedule.HOURLY: "%M",
    Schedule.DAILY: "%H:%M",
    Schedule.WEEKLY: "%w %H:%M",
    Schedule.MONTHLY: "%d %H:%M",
}


def _schedules() -> Any:
    return Schedule.objects.using(router.db_for_write(Schedule))


def duplicates() -> list[list[Schedule]]:
    """Groups of live schedules that do the same thing. The first of each, the newest, would be kept."""
    groups = defaultdict(list)
    for schedule in _schedules().exclude(repeats=0).exclude(next_run=None).order_by("-pk"):
        groups[_identity(schedule)].append(schedule)
    return [group for group in groups.values() if len(group) > 1]


def _identity(schedule: Any) -> tuple[object, ...]:
    cluster = engine.cluster_of(engine.DEFAULT_QUEUE) if schedule.cluster is None else schedule.cluster
    call = schedule.func, _arguments(schedule.args or "", schedule.kwargs or ""), schedule.intended_date_kwarg or ""
    # One that runs for ever is never given up for one that will end.
    return *call, schedule.hook or "", schedule.schedule_type, _trigger(schedule), schedule.repeats < 0, cluster


def _trigger(schedule: Any) -> object:
    kind, next_run = schedule.schedule_type, schedule.next_run
    if kind == Schedule.CRON:
        return " ".join((schedule.cron or "").lower().split())
    if kind == Schedule.MINUTES:
        return schedule.minutes or 1
    if kind == Schedule.ONCE:
        return next_run
    # With a fraction of a second it is the moment when the row was made. Without, somebody chose it.
    if next_run.microsecond:
        return None
    if timezone.is_aware(next_run):
        next_run = next_run.astimezone(timezone.get_default_timezone())
    return next_run.strftime(PHASES.get(kind, "%m-%d %H:%M"))


@lru_cache(4096)
def _arguments(args: str, kwargs: str) -> tuple[str, str]:
    """The same for each spelling that django-q2 reads alike: `1, 2` and `(1, 2)`, `x=1` and `{"x": 1}`."""
    unreadable = SyntaxError, ValueError, TypeError, AttributeError, RecursionError, MemoryError
    with suppress(*unreadable):
        given = ast.literal_eval(args or "()")
        args = repr(given if isinstance(given, tuple) else (given,))
    with suppress(*unreadable):
        if kwargs.lstrip().startswith("{"):
            named = ast.literal_eval(kwargs)
        else:
            call: Any = ast.parse(f"f({kwargs})", mode="eval").body
            named = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        kwargs = repr(sorted(named.items()))
    return args, kwargs


def collapse(kept: Collection[int] | None = None) -> list[int]:
    """Deletes all but the newest of each group, or of the groups that keep these ids. Returns the ids deleted."""
    losers = [row.pk for first, *rest in duplicates() if kept is None or first.pk in kept for row in rest]
    _schedules().filter(pk__in=losers).delete()
    return losers
