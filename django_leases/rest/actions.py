"""Actions: list, inspect, cancel and retry any of them, and enqueue those that are declared with `rest=True`."""

import json
from datetime import datetime
from typing import Any, TypedDict

from django.db import Error
from django.db.models import Q
from rest_framework.request import Request
from rest_framework.utils.json import strict_constant

from django_leases import conf, results, values
from django_leases.declare import registry
from django_leases.declare.tasks import LeaseTask, as_lease_task
from django_leases.exceptions import InvalidInput
from django_leases.models import BULKY, FINISHED, Action, State, needing
from django_leases.protocol import arrive, control
from django_leases.rest import fields, pages
from django_leases.rest.endpoint import operation
from django_leases.rest.wire import Refusal, utc
from django_leases.signals import logger
from django_leases.status import why

UNKNOWN = {404: "No action has this id."}
UNCHANGED = {**UNKNOWN, 409: "The action's state does not allow it."}


class Why(TypedDict):
    reason: str
    sentence: str
    scope: str | None


class ActionSummary(TypedDict):
    id: int
    func: str
    state: str
    why: Why
    scopes: dict[str, int]
    queue: str
    priority: int
    unique_key: str | None
    routine: str | None
    generation: int
    stranded: bool
    failures: int
    crashes: int
    deferrals: int
    token: int | None
    holder: str | None
    enqueued_at: datetime
    run_after: datetime | None
    started_at: datetime | None
    finished_at: datetime | None


class Attempt(TypedDict):
    outcome: str
    holder: str
    started_at: datetime | None
    ended_at: datetime | None
    error: str | None
    traceback: str | None


class ActionDetail(ActionSummary):
    args: Any
    kwargs: Any
    result: Any
    attempts: list[Attempt]


class ActionPage(TypedDict):
    results: list[ActionSummary]
    next: str | None


class Enqueued(TypedDict):
    id: int


class Changed(TypedDict):
    changed: int


def _exposed(path: object, field: str) -> LeaseTask:
    """Not `registry.find`, which would import a module that the request names."""
    registry.discover()
    exposed = {name: task for name, task in registry.tasks.items() if task.plan.rest}
    if (name := values.name(path, field).strip()) not in exposed:
        raise InvalidInput(f"No action named {name!r} is declared with rest=True.{conf.suggest(name, exposed)}")
    return exposed[name]


def _arguments(kind: type, shape: str, about: str) -> fields.Parsed:
    def parse(value: object, field: str) -> object:
        if not isinstance(value, kind):
            raise InvalidInput(f"{field} must be a JSON {shape}, not {values.shown(value)}.")
        values.to_json(value, field)
        return value

    inner: dict[str, Any] = {"items": {}} if kind is list else {"additionalProperties": {}}
    return fields.Parsed(parse, {"type": shape, **inner}, about, default=kind)


def _time(value: Any, field: str) -> datetime | None:
    try:
        when = datetime.fromisoformat(value.strip().upper())
        if 1970 < when.year < 9999:
            return values.to_datetime(values.to_moment(when))
    except AttributeError, ValueError:
        pass
    raise InvalidInput(f'{field} must be a time after 1970, such as "2030-01-31T09:00:00Z", not {values.shown(value)}.')


class ActionQuery(pages.PageQuery):
    state = fields.choice("Only actions in this state.", State.values, default=None)
    func = fields.name("Only calls of the function with this dotted path.", default=None)
    scope = fields.name("Only actions that need this scope.", default=None)
    routine = fields.name("Only runs of this routine.", default=None)
    stranded = fields.flag("Only actions that are, or are not, flagged as stranded.", default=None)
    order = fields.choice("Which come first.", ["newest", "oldest"], default="newest")


class NewAction(fields.Input):
    func = fields.Parsed(_exposed, {"type": "string"}, "The dotted path of an action declared with rest=True.")
    args = _arguments(list, "array", "Positional arguments.")
    kwargs = _arguments(dict, "object", "Keyword arguments.")
    priority = fields.priority(required=False)
    run_after = fields.Parsed(_time, {"type": "string", "format": "date-time"}, "Not before then.", required=False)


class OfScope(fields.Input):
    scope = fields.name("The scope that the actions need.")


@operation("view_action", takes=ActionQuery)
def list_actions(
    request: Request, page_size: int, cursor: str | None, state: str | None, order: str, **filters: Any
) -> ActionPage:
    """A page of actions. A filtered page may be short or empty: the list ends only when `next` is null."""
    rows = Action.objects.defer(*BULKY)
    scope = filters.pop("scope")
    matching = Q(*[needing(scope)] if scope else [], **{k: v for k, v in filters.items() if v is not None})
    rows, keys = (rows.filter(state=state), ["since", "id"]) if state else (rows, ["id"])
    found, following = pages.page(
        request, rows, keys, page_size, cursor, descending=order == "newest", matching=matching
    )
    return {"results": summarize(found), "next": following}


@operation("view_action", refusals=UNKNOWN)
def get_action(request: Request, id: int) -> ActionDetail:
    """An action with its arguments, its result, and the attempts that did not succeed."""
    action = control.get(id)
    match _stored(action.arguments):
        case [args, kwargs]:
            pass
        case _:
            args = kwargs = None
    attempts = [_attempt(attempt) for attempt in action.attempts]
    result = _stored(action.result)
    return {**summarize([action])[0], "args": args, "kwargs": kwargs, "result": result, "attempts": attempts}


@operation("add_action", takes=NewAction, status=202)
def enqueue_action(
    request: Request, func: LeaseTask, args: list[Any], kwargs: dict[str, Any], **options: Any
) -> Enqueued:
    """Enqueues a call. While an action with the same unique key is unfinished, it answers with that one's id."""
    task, field = as_lease_task(func.using(**options)), "args" if args and not kwargs else "kwargs"
    try:
        arrive.check_amounts(task.prepare(args, kwargs))
    except InvalidInput as error:
        raise InvalidInput(str(error), field) from None
    except Error:
        raise
    except Exception as error:
        # The project's own function for the scopes has met arguments that it did not expect.
        logger.warning("The scopes of %s could not be worked out.", task.plan.path, exc_info=True)
        raise InvalidInput(f"Its scopes cannot be worked out from these: {type(error).__name__}.", field) from None
    return {"id": int(results.enqueue(task, args, kwargs).id)}


@operation("change_action", refusals=UNCHANGED)
def cancel_action(request: Request, id: int) -> ActionSummary:
    """Cancels an action. One that is running keeps its slots until its body has stopped."""
    return _after(control.cancel(id), id, "cancelled")


@operation("change_action", refusals=UNCHANGED)
def retry_action(request: Request, id: int) -> ActionSummary:
    """Puts a failed or cancelled action back in line, or ends a deferral."""
    action = control.get(id)
    try:
        return _after(control.retry(action.pk), id, "retried")
    except InvalidInput as error:
        raise Refusal(409, str(error), "id") from None


@operation("change_action", takes=OfScope)
def cancel_actions(request: Request, scope: str) -> Changed:
    """Cancels every unfinished action that needs a scope."""
    return {"changed": control.cancel(scope=scope)}


@operation("change_action", takes=OfScope)
def retry_actions(request: Request, scope: str) -> Changed:
    """Retries every failed action that needs a scope."""
    return {"changed": control.retry(scope=scope)}


def _after(changed: int, id: int, verb: str) -> ActionSummary:
    (summary,) = summarize([control.get(id)])
    if not changed:
        raise Refusal(409, f"Action {id} cannot be {verb}: {summary['why']['sentence'].rstrip('.')}.", "id")
    return summary


def summarize(actions: list[Action]) -> list[ActionSummary]:
    return [
        {
            "id": action.pk,
            "func": action.func,
            "state": action.state,
            "why": {"reason": reason.reason, "sentence": reason.sentence, "scope": reason.scope},
            "scopes": action.needs,
            "queue": action.queue,
            "priority": action.priority,
            "unique_key": action.unique_key or None,
            "routine": action.routine or None,
            "generation": action.generation,
            "stranded": action.stranded,
            "failures": action.failures,
            "crashes": action.crashes,
            "deferrals": action.deferrals,
            "token": action.token,
            "holder": action.holder or None,
            "enqueued_at": utc(action.enqueued_at),
            "run_after": utc(action.run_after),
            "started_at": utc(action.started_at),
            "finished_at": utc(action.since) if action.state in FINISHED else None,
        }
        for action, reason in zip(actions, why.explain(actions), strict=True)
    ]


def _attempt(stored: dict[str, Any]) -> Attempt:
    return {
        "outcome": stored.get("outcome", ""),
        "holder": stored.get("holder", ""),
        "started_at": utc(stored.get("started")),
        "ended_at": utc(stored.get("ended")),
        "error": stored.get("error"),
        "traceback": stored.get("traceback"),
    }


def _stored(text: str) -> Any:
    """A column of JSON. A row that has been damaged can still be looked at."""
    try:
        return json.loads(text, parse_constant=strict_constant)
    except RecursionError, ValueError:
        return None
