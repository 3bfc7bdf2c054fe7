"""Stored values in the shapes that the templates draw. A corrupt one is shown as it is, or left out."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_leases import values
from django_leases.limits import Rate
from django_leases.models import FINISHED, PENDING, Action, State
from django_leases.status import why
from django_leases.status.scopes import ScopeStatus

MOST_SHOWN = 20_000  # characters of arguments or of a result
OUTCOMES = {
    **dict(State.choices),
    "crashed": gettext_lazy("crashed"),
}


def moment(at: float | datetime | None, now: float) -> dict[str, Any] | None:
    with suppress(OSError, OverflowError, TypeError, ValueError):
        seconds: Any = values.to_moment(at) if isinstance(at, datetime) else at
        gap = why.duration(abs(now - seconds))
        relative = (_("%s ago") if seconds <= now else _("in %s")) % gap
        return {"at": values.to_datetime(seconds), "gap": gap, "relative": relative}
    return None


def pretty(text: str, part: int | None = None) -> str:
    """Stored JSON, or one item of it, indented."""
    with suppress(LookupError, RecursionError, TypeError, ValueError):
        value = json.loads(text)
        text = json.dumps(value if part is None else value[part], indent=2, ensure_ascii=False)
    return (
        text
        if len(text) <= MOST_SHOWN
        else f"{text[:MOST_SHOWN]}\n{_('… and %s more characters') % (len(text) - MOST_SHOWN)}"
    )


def call(arguments: str) -> str:
    """Arguments as they would be typed. Those that were cut short, or are corrupt, stay JSON."""
    with suppress(AttributeError, RecursionError, TypeError, ValueError):
        args, kwargs = json.loads(arguments)
        return ", ".join([*map(repr, args), *(f"{name}={value!r}" for name, value in kwargs.items())])
    return arguments


def action_rows(actions: Sequence[Action], now: float, whys: Iterable[why.Why] | None = None) -> list[dict[str, Any]]:
    return [
        {
            "action": action,
            "why": reason,
            "call": call(getattr(action, "preview", "")),
            "since": moment(action.started_at if action.state == State.RUNNING else action.since, now),
            "can_cancel": action.func and action.state in [*PENDING, State.RUNNING] and not action.stop,
            "can_retry": action.func and action.state in (State.FAILED, State.CANCELLED, State.DEFERRED),
        }
        for action, reason in zip(actions, why.explain(actions) if whys is None else whys, strict=True)
    ]


def scope_row(scope: ScopeStatus) -> dict[str, Any]:
    units = Rate.parse(scope["rate"]).units if scope["rate"] else None
    oldest, cooldown = scope["oldest_wait_seconds"], scope["resumes_in_seconds"]
    return {
        **scope,
        "is_pattern": "*" in scope["name"] and not (scope["held"] or scope["waiting"]),
        "full": bool(scope["limit"] and scope["held"] >= scope["limit"]),
        "units": units,
        "spent": bool(units and (scope["rate_used"] or 0) >= units),
        "oldest": None if oldest is None else why.duration(oldest),
        "cooldown": None if cooldown is None else why.duration(cooldown),
    }


def timeline(action: Action, now: float) -> list[dict[str, Any]]:
    """Its life in steps, each with its place on a bar from 0 to 100."""
    attempts = [a for a in action.attempts if moment(a.get("started"), now) and moment(a.get("ended"), now)]
    end = action.since if action.state in FINISHED else now
    if action.state in (State.RUNNING, State.SUCCEEDED) and action.started_at:
        attempts.append({"outcome": action.state, "holder": action.holder, "started": action.started_at, "ended": end})
    steps: list[dict[str, Any]] = []
    reached = action.enqueued_at

    def add(kind: str, until: float, **facts: Any) -> None:
        nonlocal reached
        until = max(reached, until)
        if (at := moment(reached, now)) and moment(until, now):
            label, took = OUTCOMES.get(kind, kind), why.duration(until - reached)
            steps.append({"kind": kind, "label": label, "start": reached, "end": until, "took": took, **at, **facts})
        reached = until

    if action.run_after and action.run_after > reached:
        add(State.SCHEDULED, min(action.run_after, end))
    for attempt in attempts:
        add(State.WAITING, attempt["started"])
        add(str(attempt.get("outcome")), attempt["ended"], attempt=attempt)
    if action.state in (State.WAITING, State.DEFERRED) or (action.state == State.CANCELLED and end > reached + 0.1):
        add(State.WAITING, end)
    for step in steps:
        first, whole = steps[0]["start"], (steps[-1]["end"] - steps[0]["start"]) or 1
        step["x"] = round((step["start"] - first) / whole * 99, 2)
        step["width"] = max(0.5, round((step["end"] - step["start"]) / whole * 99, 2))
    return steps
