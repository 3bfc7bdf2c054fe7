"""Scopes, and the slots that are held in them."""

from typing import Any

from django.contrib import messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext_lazy as _

from django_leases import conf, db, values
from django_leases.admin import display, paging
from django_leases.admin.base import OperatedAdmin, View
from django_leases.admin.chart import Hour
from django_leases.admin.paging import Filters
from django_leases.exceptions import InvalidInput
from django_leases.limits import Limit, Rate
from django_leases.models import BULKY, Action, LeaseSlot, Scope
from django_leases.status.scopes import Census

MOST_SCOPES = 50
MOST_LINES = 5000
SHOW = {"paused": _("paused"), "overridden": _("overridden")}


class ScopeAdmin(OperatedAdmin):
    def more_pages(self) -> dict[str, View]:
        return {"named": self.named}

    def listing(self, request: HttpRequest) -> HttpResponse:
        filters, now, census = Filters(request, show=SHOW), db.now(), Census.take(MOST_LINES)
        given = filters.given
        text, stored, first = given.get("q", ""), Scope.objects.all(), []
        if show := given.get("show"):
            stored = stored.filter(Q(paused=True) | Q(cooldown_until__gt=now) if show == "paused" else ~Q(override=""))
        else:
            # A scope needs no row: those that are in use or in the settings come first, with a row or without.
            known = [*(scope["name"] for scope in census.scopes(now, MOST_SCOPES)), *conf.settings().limits]
            typed = [text] if len(text) <= values.MAX_NAME and text.isprintable() and conf.entries(text) else []
            first = list(dict.fromkeys([*filter(None, typed), *(n for n in known if text.lower() in n.lower())]))[:200]
        found = paging.after(stored.filter(paging.containing("name", text)).exclude(name__in=first), ["name"], given)
        names = [*([] if "name" in given else first), *(scope.name for scope in found.rows)]
        hour = Hour(now)
        rows = [display.scope_row(s) | {"spark": hour.sparkline(s["name"])} for s in census.describe(names, now)]
        context = {"filters": filters, "found": found, "shows": SHOW.items(), "capped": census.capped}
        return self.page(request, "scopes", scopes=rows, **context)

    def named(self, request: HttpRequest) -> HttpResponse:
        """The page of any scope, whether it has a row or not."""
        try:
            name = values.name(request.GET.get("name"), "name")
        except InvalidInput as error:
            self.tell(request, str(error), messages.ERROR)
            return HttpResponseRedirect(self.url("scope_changelist"))
        return self.detail(request, Scope.objects.filter(name=name).first() or self.model(name=name))

    def detail(self, request: HttpRequest, obj: Scope) -> HttpResponse:
        now, census = db.now(), Census.take(MOST_LINES)
        (scope,) = census.describe([obj.name], now)
        row, entries = display.scope_row(scope) | {"spark": Hour(now).sparkline(obj.name)}, conf.entries(obj.name)
        found = paging.after(LeaseSlot.objects.filter(scope=obj.name), ["id"], {})
        return self.page(
            request,
            "scope",
            title=obj.name,
            parent=_("Scopes"),
            stored=obj,
            scope=row,
            scopes=[row],
            capped=census.capped,
            limit=Limit(scope["limit"], Rate.parse(scope["rate"]) if scope["rate"] else None),
            entry=entries[0] if entries else None,
            setting=conf.settings().limits[entries[0]] if entries else None,
            slots=_slot_rows(found.rows, now),
        )


class LeaseSlotAdmin(OperatedAdmin):
    def listing(self, request: HttpRequest) -> HttpResponse:
        filters = Filters(request)
        slots: QuerySet[LeaseSlot] = LeaseSlot.objects.all()
        if scope := filters.given.get("scope"):
            slots = slots.filter(scope__in=[scope, scope.strip()])
        found = paging.after(slots, ["id"], filters.given)
        return self.page(request, "slots", filters=filters, found=found, slots=_slot_rows(found.rows, db.now()))

    def detail(self, request: HttpRequest, obj: LeaseSlot) -> HttpResponse:
        return HttpResponseRedirect(self.url("leaseslot_changelist", scope=obj.scope))


def _slot_rows(slots: list[LeaseSlot], now: float) -> list[dict[str, Any]]:
    # Not a join, which would hide a slot whose action has been deleted by hand.
    holders = Action.with_callers.defer(*BULKY)
    by_id, rows = holders.in_bulk({slot.action_id for slot in slots}), []
    for slot in slots:
        row: dict[str, Any] = {"slot": slot}
        if (action := by_id.get(slot.action_id)) and action.token == slot.token:
            row |= {"action": action, "lapsed": (action.expires_at or 0) < now}
            row |= {"since": display.moment(action.started_at, now), "expires": display.moment(action.expires_at, now)}
        rows.append(row)
    return rows
