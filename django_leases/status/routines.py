"""Routines and their chains, as operators see them."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple, TypedDict

from django.db.models import Count, Q, QuerySet

from django_leases import db
from django_leases.declare.declaration import Declaration
from django_leases.exceptions import InvalidInput
from django_leases.models import PENDING, Action, RoutineWatermark, State
from django_leases.protocol import chains
from django_leases.protocol.chains import Tip
from django_leases.values import to_datetime

# A tick that has not started this long after its time is overdue.
OVERDUE_AFTER = 10
UNDER_WAY = [State.RUNNING, State.DEFERRED]


class RoutineStatus(TypedDict):
    name: str
    func: str
    schedule: str  # in words
    missed: str
    overlap: bool
    in_code: bool
    paused: bool
    overdue: bool
    running: bool
    chains: int
    generation: int
    watermark: int
    last_tick: datetime | None
    last_action: int | None
    next_tick: datetime | None
    next_action: int | None


class Duplicate(NamedTuple):
    """A routine with more than one chain: their tips, newest first, and the id that a collapse would keep."""

    name: str
    ticks: list[Action]
    kept: int | None


def describe(rows: Iterable[RoutineWatermark]) -> list[RoutineStatus]:
    """Two queries, however many rows there are."""
    rows, now = list(rows), db.now()
    tips = chains.all_tips([row.name for row in rows] if len(rows) <= 500 else None)
    return [_status(row, tips[row.name], now) for row in rows]


def _status(row: RoutineWatermark, tips: list[Tip], now: float) -> RoutineStatus:
    tip = None if row.paused else chains.survivor(tips, row.watermark)
    pending = tip if tip and tip.state in PENDING and (tip.tick_at or 0) > (row.last_tick or 0) else None
    next_tick = pending.tick_at if pending else None
    try:
        declared = Declaration.loads(row.declaration)
        func, schedule, missed, overlap = declared.call.func, str(declared.trigger), declared.missed, declared.overlap
        if tip and not pending:
            next_tick = declared.next_tick(tip.tick_at or now, now)
    except InvalidInput as error:
        func, schedule, missed, overlap = "", str(error), "", False
    is_late = not any(tip.state in UNDER_WAY or (tip.tick_at or 0) >= now - OVERDUE_AFTER for tip in tips)
    return {
        "name": row.name,
        "func": func,
        "schedule": schedule,
        "missed": missed,
        "overlap": overlap,
        "in_code": row.in_code,
        "paused": row.paused,
        "overdue": is_late and not row.paused,
        "running": bool(tip and tip.state == State.RUNNING),
        "chains": len(tips),
        "generation": row.generation,
        "watermark": row.watermark,
        "last_tick": to_datetime(row.last_tick),
        "last_action": row.last_action,
        "next_tick": to_datetime(next_tick),
        "next_action": pending.id if pending else None,
    }


def _duplicated() -> QuerySet[Action, str]:
    tips = Action.objects.filter(tip=True).values("routine").annotate(tips=Count("pk")).filter(tips__gt=1)
    return tips.order_by("routine").values_list("routine", flat=True)


def duplicates(most: int = 100) -> list[Duplicate]:
    names = list(_duplicated()[:most])
    watermarks = dict(RoutineWatermark.objects.filter(name__in=names, paused=False).values_list("name", "watermark"))
    groups = defaultdict(list)
    for tick in Action.objects.filter(tip=True, routine__in=names).order_by("-pk"):
        groups[tick.routine].append(tick)
    found = []
    for name, ticks in sorted(groups.items()):
        tips = [Tip(*(getattr(tick, field) for field in Tip._fields)) for tick in ticks]
        kept = chains.survivor(tips, watermarks[name]) if name in watermarks else None
        found.append(Duplicate(name, ticks, kept.id if kept else None))
    return found


def counts(now: float) -> dict[str, int]:
    on_time = Action.objects.filter(Q(state__in=UNDER_WAY) | Q(tick_at__gte=now - OVERDUE_AFTER), tip=True)
    active = RoutineWatermark.objects.filter(paused=False)
    totals = RoutineWatermark.objects.aggregate(active=Count("pk", filter=Q(paused=False)), all=Count("pk"))
    return {
        "active": totals["active"],
        "paused": totals["all"] - totals["active"],
        "overdue": active.exclude(name__in=on_time.values("routine")).count(),
        "duplicate_chains": _duplicated().count(),
    }
