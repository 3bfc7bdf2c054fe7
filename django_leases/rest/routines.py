"""Routines, their duplicate chains, and django-q2's duplicate schedules."""

from datetime import datetime
from typing import TypedDict

from rest_framework.request import Request

from django_leases import values
from django_leases.exceptions import InvalidInput
from django_leases.models import RoutineWatermark
from django_leases.protocol import chains, registration, schedules
from django_leases.rest import fields, pages
from django_leases.rest.actions import Enqueued
from django_leases.rest.endpoint import operation
from django_leases.rest.wire import utc
from django_leases.status import routines
from django_leases.status.routines import RoutineStatus

MOST_GROUPS = 100
UNKNOWN = {404: "No routine has this name."}


class RoutinePage(TypedDict):
    results: list[RoutineStatus]
    next: str | None


class Tick(TypedDict):
    id: int
    chain: int | None
    state: str
    tick_at: datetime | None


class DuplicateChains(TypedDict):
    name: str
    kept: int | None
    ticks: list[Tick]


class DuplicateChainList(TypedDict):
    results: list[DuplicateChains]
    capped: bool


class Collapsed(TypedDict):
    cancelled: list[int]


class Reconciled(TypedDict):
    dry_run: bool
    declared: list[str]
    restored: list[str]
    collapsed: dict[str, list[int]]
    broken: dict[str, str]


class DuplicateSchedules(TypedDict):
    func: str
    kept: int
    duplicates: list[int]


class DuplicateScheduleList(TypedDict):
    results: list[DuplicateSchedules]
    capped: bool


class Deleted(TypedDict):
    deleted: list[int]


def _ids(value: object, field: str) -> list[int]:
    if not isinstance(value, list) or not 0 < len(value) <= MOST_GROUPS:
        raise InvalidInput(f"{field} must be a list of 1 to {MOST_GROUPS} ids, not {values.shown(value)}.")
    return [values.count(item, field, most=values.MAX_ID) for item in value]


class RoutineQuery(pages.PageQuery):
    name = fields.name("Only the routine with this name.", default=None)


class RoutineName(fields.Input):
    name = fields.name("The routine's name.")


class Reconciliation(fields.Input):
    dry_run = fields.flag("Only say what would change.", default=False)


class KeptSchedules(fields.Input):
    kept = fields.Parsed(_ids, {"type": "array", "items": {"type": "integer"}}, "The `kept` id of each group.")


@operation("view_routinewatermark", takes=RoutineQuery)
def list_routines(request: Request, page_size: int, cursor: str | None, name: str | None) -> RoutinePage:
    """A page of routines by name, each with its schedule in words and its last and next ticks."""
    rows = RoutineWatermark.objects.filter(name=name) if name else RoutineWatermark.objects.all()
    found, following = pages.page(request, rows, ["name"], page_size, cursor)
    return {"results": routines.describe(found), "next": following}


@operation("change_routinewatermark", takes=RoutineName, status=202, refusals=UNKNOWN)
def run_routine(request: Request, name: str) -> Enqueued:
    """Enqueues one run besides the ticks."""
    return {"id": registration.run_now(name)}


@operation("change_routinewatermark", takes=RoutineName, refusals=UNKNOWN)
def pause_routine(request: Request, name: str) -> RoutineStatus:
    """Stops the ticks until it is resumed."""
    registration.pause_routine(name)
    return routines.describe([registration.get(name)])[0]


@operation("change_routinewatermark", takes=RoutineName, refusals=UNKNOWN)
def resume_routine(request: Request, name: str) -> RoutineStatus:
    """Lets a paused routine tick again."""
    registration.resume_routine(name)
    return routines.describe([registration.get(name)])[0]


@operation("view_routinewatermark")
def list_duplicate_chains(request: Request) -> DuplicateChainList:
    """The routines that have more than one chain, each with the tick that a collapse would keep."""
    groups = routines.duplicates(MOST_GROUPS + 1)
    found: list[DuplicateChains] = [
        {
            "name": group.name,
            "kept": group.kept,
            "ticks": [{"id": t.pk, "chain": t.chain, "state": t.state, "tick_at": utc(t.tick_at)} for t in group.ticks],
        }
        for group in groups[:MOST_GROUPS]
    ]
    return {"results": found, "capped": len(groups) > MOST_GROUPS}


@operation("change_routinewatermark", takes=RoutineName, refusals=UNKNOWN)
def collapse_chains(request: Request, name: str) -> Collapsed:
    """Keeps a routine's newest chain, and cancels its others."""
    return {"cancelled": chains.collapse(registration.get(name).name)}


@operation("change_routinewatermark", takes=Reconciliation)
def reconcile_routines(request: Request, dry_run: bool) -> Reconciled:
    """Mends every chain, and registers new routines. It changes no declaration: that is for the clusters."""
    report = registration.reconcile(dry_run=dry_run)
    return {
        "dry_run": dry_run,
        "declared": report.declared,
        "restored": report.restored,
        "collapsed": report.collapsed,
        "broken": report.broken,
    }


@operation("django_q.view_schedule")
def list_duplicate_schedules(request: Request) -> DuplicateScheduleList:
    """Groups of django-q2's own schedules that do the same thing."""
    groups = schedules.duplicates()
    found: list[DuplicateSchedules] = [
        {"func": kept.func, "kept": kept.pk, "duplicates": [schedule.pk for schedule in rest]}
        for kept, *rest in groups[:MOST_GROUPS]
    ]
    return {"results": found, "capped": len(groups) > MOST_GROUPS}


@operation("django_q.delete_schedule", takes=KeptSchedules)
def collapse_schedules(request: Request, kept: list[int]) -> Deleted:
    """Deletes the duplicates of these schedules."""
    return {"deleted": schedules.collapse(kept)}
