"""Slow chores, in bounded batches: deleting what is old, flagging what is stranded, mending hand edits."""

from typing import Any

from django.db.models import Exists, OuterRef, QuerySet

from django_leases import conf, db, lines, signals
from django_leases.db import Transaction, dialects
from django_leases.models import (
    WAITERS,
    Action,
    Charge,
    Cluster,
    LeaseSlot,
    Line,
    RoutineWatermark,
    Sample,
    Scope,
    State,
)
from django_leases.protocol import admit, claim

BATCH = 1000
MANY_LINES = 200
KEEP_SAMPLES = 2 * 3600
KEEP_RETIRED = 30 * 86400
# Rows that only list a scope which was once busy, and set nothing.
KEEP_PLAIN_SCOPES = 100_000


@db.retrying
def prune() -> bool:
    """Deletes one batch of each kind. True if there is more."""
    now, settings = db.now(), conf.settings()
    keep = {State.SUCCEEDED: settings.keep_finished, State.CANCELLED: settings.keep_finished}
    keep[State.FAILED] = settings.keep_failed
    plain = Scope.objects.filter(override="", paused=False, cooldown_until__lt=now).order_by("-pk")
    batches = [
        *(
            _delete(Action.objects.filter(state=state, since__lt=now - age, tip=False).order_by("since"))
            for state, age in keep.items()
        ),
        _delete(Charge.objects.filter(expires_at__lt=now - 60)),
        _delete(Sample.objects.filter(at__lt=now - KEEP_SAMPLES)),
        _delete(Cluster.objects.filter(expires_at__lt=now - 3600)),
        _delete(RoutineWatermark.with_retired.filter(retired=True, declared_at__range=(1, now - KEEP_RETIRED))),
        _delete(plain, skip=KEEP_PLAIN_SCOPES),
    ]
    return BATCH in batches


def _delete(rows: QuerySet[Any], skip: int = 0) -> int:
    if ids := list(rows.values_list("pk", flat=True)[skip : skip + BATCH]):
        with db.atomic():
            rows.filter(pk__in=ids).delete()
    return len(ids)


def vacuum_lines() -> None:
    """A line that is served leaves a dead entry at the front of its lane, and each claim steps over them all.

    A few lines share a page of the index, which tidies itself. To vacuum none would also mislead the planner.
    """
    conn = db.connection()
    if (vacuum := dialects.of(conn).vacuum) and Line.objects.all()[MANY_LINES:].exists():
        with conn.cursor() as cursor:
            cursor.execute(f"{vacuum} {Line._meta.db_table}")


@db.retrying
def flag_stranded() -> bool:
    """Flags, and reports once, the actions that have waited too long. They keep their places."""
    cutoff = db.now() - conf.settings().stranded_after
    old = Action.objects.filter(state__in=WAITERS, since__lt=cutoff, stranded=False)
    if not (ids := list(old.values_list("pk", flat=True)[:BATCH])):
        return False
    with db.atomic():
        found = list(old.filter(pk__in=ids).select_for_update(skip_locked=True).values_list("pk", "func", "line"))
        Action.objects.filter(pk__in=[pk for pk, _, _ in found]).update(stranded=True)
    for pk, func, line in found:
        signals.action_stranded.emit(action_id=pk, func=func, scopes=lines.scopes_of(line))
    return len(found) == BATCH


@db.retrying
def audit() -> None:
    """Mends what deleting or restoring rows by hand leaves: slots with no action, and waiters with no line."""
    holder = Action.with_callers.filter(pk=OuterRef("action_id"), token=OuterRef("token"))
    orphans = LeaseSlot.objects.filter(~Exists(holder))
    if scopes := list(orphans.values_list("scope", flat=True)[:BATCH]):
        _delete(orphans)
        claim.wake_after_commit(scopes)
    waiting = Action.with_callers.filter(state=State.WAITING)
    lost = waiting.values("line").distinct().filter(~Exists(Line.objects.filter(name=OuterRef("line"))))
    for line in lost.values_list("line", flat=True)[:100]:
        first = waiting.filter(line=line).values_list("pk", flat=True)[:1]
        waiting.filter(pk__in=list(first), admit_at=None).update(admit_at=db.now())
    with Transaction() as tx:
        tx.add(claim.ENTER)
        tx.add(admit.CLOSE_LANES)
