"""Actions: the list, the waiters, and one action's page."""

from collections import Counter
from typing import Any

from django.db.models import Q, QuerySet
from django.db.models.functions import Left
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext_lazy as _

from django_leases import conf, db, values
from django_leases.admin import display, paging
from django_leases.admin.base import OperatedAdmin, View
from django_leases.admin.paging import PAGE, Filters, Slice
from django_leases.models import BULKY, WAITERS, Action, Line, State, needing
from django_leases.status import why

# The order of service, and each waiter's reason, are worked out for this many waiters at a time.
BATCH = 500
REASONS = {
    "full": _("scope is full"),
    "rate": _("at its rate"),
    "paused": _("paused"),
    "cooldown": _("cooling down"),
    "deferred": _("deferred"),
    "next": _("first in line"),
    "in_line": _("behind others"),
    "no_cluster": _("no cluster"),
    "unknown_function": _("unknown function"),
    "undeclared": _("undeclared scope"),
    "oversize": _("larger than the limit"),
    "saved": _("slots are being saved"),
    "stranded": _("stranded"),
}


def light(actions: QuerySet[Action]) -> QuerySet[Action]:
    return actions.defer(*BULKY).annotate(preview=Left("arguments", 300))


def _search(given: dict[str, Any]) -> Q:
    search = Q(routine=given["routine"]) if "routine" in given else Q()
    if text := given.get("q"):
        search &= paging.containing("func", text) | Q(unique_key=text)
    if scope := given.get("scope"):
        search &= Q(needing(scope)) | Q(needing(scope.strip()))
    return search


class ActionAdmin(OperatedAdmin):
    def get_queryset(self, request: HttpRequest) -> QuerySet[Action]:
        return Action.with_callers.all()

    def more_pages(self) -> dict[str, View]:
        return {"waiters": self.waiters}

    def listing(self, request: HttpRequest) -> HttpResponse:
        filters = Filters(request, state=dict(State.choices))
        given = filters.given
        if (number := given.get("q", "").removeprefix("#")).isdecimal() and self.get_object(request, number):
            return HttpResponseRedirect(self.url("action_change", int(number)))
        # The index alone cannot tell actions from callers of lease(), so they are listed too.
        actions, order = light(Action.with_callers.all()), ["-id"]
        if state := given.get("state"):
            actions, order = actions.filter(state=state), ["since", "id"] if state == "scheduled" else ["-since", "-id"]
        found = paging.after(actions, order, given, _search(given))
        rows = display.action_rows(found.rows, db.now())
        return self.page(request, "actions", filters=filters, found=found, rows=rows, states=State.choices)

    def waiters(self, request: HttpRequest) -> HttpResponse:
        filters, now = Filters(request, reason=REASONS), db.now()
        given, cutoff = filters.given, now - conf.settings().stranded_after
        batch = _batch(given)
        waiters = _in_order_of_service(batch.rows)
        whys = why.explain(waiters)
        reasons = [
            [reason.reason, *["stranded"] * (action.since < cutoff)]
            for action, reason in zip(waiters, whys, strict=True)
        ]
        chosen = [place for place, its in enumerate(reasons) if "reason" not in given or given["reason"] in its]
        page = given.get("page", 1)
        places = chosen[(page - 1) * PAGE : page * PAGE]
        rows = display.action_rows([waiters[place] for place in places], now, [whys[place] for place in places])
        for row, place in zip(rows, places, strict=True):
            row |= {"place": place + 1, "stranded": "stranded" in reasons[place]}
        tally = Counter(reason for its in reasons for reason in its)
        following = {"page": page + 1} if len(chosen) > page * PAGE else batch.next and {**batch.next, "page": None}
        return self.page(
            request,
            "waiters",
            title=_("Waiters"),
            tab="waiters",
            filters=filters,
            rows=rows,
            found=Slice(rows, following, gave_up=bool(following) and len(rows) < PAGE),
            total=len(waiters),
            partial=batch.next or "id" in given,
            reasons=[
                (key, label, tally[key]) for key, label in REASONS.items() if tally[key] or key == given.get("reason")
            ],
        )

    def detail(self, request: HttpRequest, obj: Action) -> HttpResponse:
        now = db.now()
        (row,) = display.action_rows([obj], now)
        holders = why.holders(row["why"].scope, most=10) if row["why"].scope else []
        return self.page(
            request,
            "action",
            title=str(obj),
            parent=_("Actions"),
            row=row,
            action=obj,
            holders=holders,
            args=display.pretty(obj.arguments, 0),
            kwargs=display.pretty(obj.arguments, 1),
            result=display.pretty(obj.result),
            steps=display.timeline(obj, now),
            errors=[attempt for attempt in reversed(obj.attempts) if attempt.get("error")],
            enqueued=display.moment(obj.enqueued_at, now),
            expires=display.moment(obj.expires_at, now),
        )


def _batch(given: dict[str, Any]) -> Slice[Action]:
    """The waiters that follow the cursor, by how long they have waited."""
    actions, search = light(Action.with_callers.all()), _search(given)
    states = [State.DEFERRED] if given.get("reason") == "deferred" else WAITERS
    parts = [paging.after(actions.filter(state=state), ["since", "id"], given, search, BATCH) for state in states]
    end = min((part.next for part in parts if part.next), key=lambda at: (at["since"], at["id"]), default=None)
    found = {a.pk: a for part in parts for a in part.rows if not end or (a.since, a.pk) <= (end["since"], end["id"])}
    if end and "id" not in given and State.WAITING in states:
        # A newcomer may be the next to start, so the first batch has the fronts of the first lines too.
        lines, waiting = Line.objects.order_by("tier", "turn", "opener"), actions.filter(search, state=State.WAITING)
        if scope := given.get("scope"):
            lines = lines.filter(name__contains=f"{values.SEPARATOR}{scope}{values.SEPARATOR}")
        heads = dict(lines.values_list("name", "head")[:PAGE])
        fronts = list(heads.values())
        if scope:
            in_lines = Action.with_callers.filter(state=State.WAITING, line__in=heads).order_by("line", "tier", "id")
            fronts += in_lines.values_list("pk", flat=True)[:BATCH]
        found |= {action.pk: action for action in waiting.filter(pk__in=fronts)}
    return Slice(list(found.values()), end)


def _in_order_of_service(actions: list[Action]) -> list[Action]:
    """As they would start if every scope had room: by priority, the lines taking turns. The deferred come last."""
    lines = Line.objects.filter(name__in={action.line for action in actions})
    turns = {name: turn for name, *turn in lines.values_list("name", "turn", "opener")}
    ahead: Counter[tuple[str, int]] = Counter()
    keys: dict[int, tuple[float, ...]] = {}
    for action in sorted(actions, key=lambda action: action.pk):
        if action.state == State.DEFERRED:
            keys[action.pk] = (1, action.admit_at or 0, action.pk)
        else:
            line = action.line, action.tier
            turn = turns.setdefault(action.line, [action.since * 1e6, action.pk])  # no cluster may have seen it yet
            keys[action.pk] = (0, action.tier, ahead[line], *turn)
            ahead[line] += 1
    return sorted(actions, key=lambda action: keys[action.pk])
