"""Routines, their duplicate chains, and django-q2's duplicate schedules."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _

from django_leases import db
from django_leases.admin import display, paging
from django_leases.admin.base import OperatedAdmin, View
from django_leases.admin.paging import PAGE, Filters
from django_leases.models import RoutineWatermark
from django_leases.protocol import schedules
from django_leases.status import routines

# How many of a group's members stand side by side.
MOST_MEMBERS = 8


def routine_rows(rows: list[RoutineWatermark], now: float) -> list[dict[str, Any]]:
    return [
        {
            **routine,
            "pk": row.pk,
            "last": display.moment(routine["last_tick"], now),
            "next": display.moment(routine["next_tick"], now),
        }
        for row, routine in zip(rows, routines.describe(rows), strict=True)
    ]


class RoutineAdmin(OperatedAdmin):
    def more_pages(self) -> dict[str, View]:
        return {"duplicates": self.duplicates}

    def listing(self, request: HttpRequest) -> HttpResponse:
        filters = Filters(request)
        rows = RoutineWatermark.objects.filter(paging.containing("name", filters.given.get("q", "")))
        found = paging.after(rows, ["name"], filters.given)
        return self.page(request, "routines", filters=filters, found=found, routines=routine_rows(found.rows, db.now()))

    def detail(self, request: HttpRequest, obj: RoutineWatermark) -> HttpResponse:
        (routine,) = routine_rows([obj], db.now())
        return self.page(request, "routine", title=obj.name, parent=_("Routines"), routine=routine)

    def duplicates(self, request: HttpRequest) -> HttpResponse:
        now, user = db.now(), request.user
        chains = [
            {
                "name": name,
                "kept": kept,
                "size": len(ticks),
                "ticks": [
                    (tick, display.moment(tick.tick_at, now), display.moment(tick.enqueued_at, now))
                    for tick in sorted(ticks, key=lambda tick: tick.pk != kept)[:MOST_MEMBERS]
                ],
            }
            for name, ticks, kept in routines.duplicates(PAGE)
        ]
        may_see = any(user.has_perm(f"django_q.{verb}_schedule") for verb in ("view", "change", "delete"))
        groups = schedules.duplicates()[:PAGE] if may_see else []
        return self.page(
            request,
            "duplicates",
            title=_("Duplicate chains"),
            tab="duplicates",
            chains=chains,
            may_see_schedules=may_see,
            schedules=[{"size": len(group), "members": group[:MOST_MEMBERS]} for group in groups],
            capped=PAGE in (len(chains), len(groups)),
        )
