"""Duplicates among django-q2's own `Schedule` rows. They are the user's data: only an operator collapses them."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from django.db import router, transaction
from django_q.models import Schedule

from django_leases import engine


def duplicates() -> list[list[Schedule]]:
    """Groups of live schedules that do the same thing. The first of each, the newest, would be kept."""
    groups = defaultdict(list)
    for schedule in Schedule.objects.using(router.db_for_write(Schedule)).exclude(repeats=0).order_by("-pk"):
        groups[_identity(schedule)].append(schedule)
    return [group for group in groups.values() if len(group) > 1]


def _identity(schedule: Any) -> tuple[object, ...]:
    kind = schedule.schedule_type
    trigger = {
        Schedule.CRON: " ".join((schedule.cron or "").lower().split()),
        Schedule.MINUTES: schedule.minutes or 1,
        Schedule.ONCE: schedule.next_run,
    }.get(kind)
    arguments = [
        text if (text := (given or "").strip()) not in ("()", "{}") else ""
        for given in (schedule.args, schedule.kwargs)
    ]
    cluster = schedule.cluster or engine.cluster_of(engine.DEFAULT_QUEUE)
    return (
        schedule.func,
        *arguments,
        kind,
        trigger,
        cluster,
        schedule.hook or "",
        schedule.intended_date_kwarg or "",
    )


def collapse(kept: Collection[int] | None = None) -> list[int]:
    """Deletes all but the newest of each group, or of the groups that keep these ids. Returns the ids deleted."""
    alias = router.db_for_write(Schedule)
    losers = [row.pk for first, *rest in duplicates() if kept is None or first.pk in kept for row in rest]
    with transaction.atomic(using=alias):
        Schedule.objects.using(alias).filter(pk__in=losers).delete()
    return losers
