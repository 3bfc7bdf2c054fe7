"""The app's index: whether work flows, what holds it up, and what to do."""

import re
import shlex
from typing import Any

from django.contrib.admin import AdminSite
from django.http import HttpRequest
from django.template.response import TemplateResponse
from django.utils.translation import gettext_lazy as _

from django_leases import db
from django_leases.admin import display
from django_leases.admin.base import Page, permissions
from django_leases.admin.chart import Hour
from django_leases.admin.routines import routine_rows
from django_leases.admin.scopes import MOST_LINES, MOST_SCOPES
from django_leases.models import Action, RoutineWatermark
from django_leases.status import why
from django_leases.status.health import UNHEALTHY
from django_leases.status.overview import snapshot

SCOPES_SHOWN = 12
ROUTINES_SHOWN = 6
HEADLINES = {
    "no_workers": _("No workers are running"),
    "starved": _("Work could run, but nobody takes it"),
    "duplicate_chains": _("Routines have duplicate chains"),
    "stranded": _("Some work has waited too long"),
    "short_of_workers": _("Every worker is busy"),
    "saturated": _("Work is waiting"),
    "ok": _("All is well"),
}
_COMMAND = re.compile(r"((?:Q_CLUSTER_NAME=\S+ )?python manage\.py .*)", re.DOTALL)


def install(site: AdminSite) -> None:
    """Django has no hook for the view of one app's index, so the site's own is wrapped."""
    plain = site.app_index

    def app_index(request: HttpRequest, app_label: str, extra_context: Any = None) -> TemplateResponse:
        if app_label == "django_leases" and permissions(request, site)["may_view"]["overview"]:
            return Page(request, site, "overview", title=_("Overview"), tab="overview", **_context())
        return plain(request, app_label, extra_context)

    site.app_index = app_index  # type: ignore[method-assign]


def _context() -> dict[str, Any]:
    status, now = snapshot(most_scopes=MOST_SCOPES, most_lines=MOST_LINES), db.now()
    hour, condition = Hour(now), status["health"]["condition"]
    scopes: list[dict[str, Any]]
    scopes = [display.scope_row(scope) | {"spark": hour.sparkline(scope["name"])} for scope in status["scopes"]]
    advice, command, *_rest = *_COMMAND.split(status["health"]["advice"]), ""
    # The button does what the advice says, so it is for the scope that the command names.
    named = (scope for scope in scopes if command.removesuffix(" LIMIT").endswith(f" {shlex.quote(scope['name'])}"))
    bottleneck = next(named, None) if condition == "saturated" else None
    flowing = bottleneck and status["actions"]["running"] and not bottleneck["paused"] and bottleneck["declared"]
    scopes.sort(key=lambda scope: (scope is not bottleneck, -scope["waiting"], not scope["held"], scope["name"]))
    # A pause is never out of sight, however quiet its scope.
    shown = [scope for place, scope in enumerate(scopes) if place < SCOPES_SHOWN or scope["paused"]]
    return {
        "status": status,
        "tone": "bad" if condition in UNHEALTHY else "good" if condition == "ok" else "busy",
        "headline": _("Work is flowing, up to a limit") if flowing else HEADLINES[condition],
        "advice": advice,
        "command": command,
        "bottleneck": bottleneck,
        "scopes": shown,
        "capped": status["scope_waiting_capped"],
        "charts": hour.charts(),
        "clusters": [
            cluster | {"busy": cluster["workers"] - cluster["idle"], "up": why.duration(cluster["up_seconds"])}
            for cluster in status["clusters"]
        ],
        "routines": _next_routines(now),
    }


def _next_routines(now: float) -> list[dict[str, Any]]:
    """Those that are overdue or tick soonest, and then any others."""
    soonest = list(
        Action.objects.filter(tip=True).order_by("tick_at").values_list("routine", flat=True)[:ROUTINES_SHOWN]
    )
    named = sorted(RoutineWatermark.objects.filter(name__in=soonest), key=lambda row: soonest.index(row.name))
    others = RoutineWatermark.objects.exclude(name__in=soonest).order_by("name")[:ROUTINES_SHOWN]
    return routine_rows([*named, *others][:ROUTINES_SHOWN], now)
