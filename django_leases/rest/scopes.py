"""Scopes. A name goes in the query or the body, because no path can carry every name unchanged."""

from typing import TypedDict

from rest_framework.request import Request

from django_leases import db
from django_leases.limits import Limit
from django_leases.protocol import control
from django_leases.rest import fields
from django_leases.rest.endpoint import operation
from django_leases.rest.status import MOST_LINES, MOST_SCOPES
from django_leases.status.scopes import Census, ScopeStatus


class ScopeQuery(fields.Input):
    name = fields.scope("Only this scope or pattern, in use or not.", default=None)
    page_size = fields.count("The most scopes to list.", 1, 500, default=MOST_SCOPES)


class ScopeName(fields.Input):
    name = fields.scope("A scope or a pattern.")


class NewLimit(ScopeName):
    limit = fields.Parsed(
        lambda value, field: Limit.parse(value) and value,
        {"oneOf": [{"type": "integer"}, {"type": "string"}, {"type": "object"}]},
        'As in the settings: 3, "50/m", {"slots": 3, "rate": "50/m"}, or null for no limit.',
        allow_null=True,
    )


class ScopeList(TypedDict):
    results: list[ScopeStatus]
    capped: bool
    waiting_capped: bool


@operation("view_scope", takes=ScopeQuery)
def list_scopes(request: Request, name: str | None, page_size: int) -> ScopeList:
    """The scopes that the settings name, and those of the others that are set, held or most waited for."""
    census, now = Census.take(MOST_LINES), db.now()
    found = census.describe([name], now) if name else census.scopes(now, page_size + 1)
    return {"results": found[:page_size], "capped": len(found) > page_size, "waiting_capped": census.capped}


@operation("change_scope", takes=NewLimit)
def set_limit(request: Request, name: str, limit: object) -> ScopeStatus:
    """Overrides the limit on every host, until it is reset."""
    control.set_limit(name, limit)
    return _describe(name)


@operation("change_scope", takes=ScopeName)
def reset_limit(request: Request, name: str) -> ScopeStatus:
    """Returns to the limit in the settings."""
    control.reset_limit(name)
    return _describe(name)


@operation("change_scope", takes=ScopeName)
def pause_scope(request: Request, name: str) -> ScopeStatus:
    """Lets nothing more start. What is running goes on."""
    control.pause(name)
    return _describe(name)


@operation("change_scope", takes=ScopeName)
def resume_scope(request: Request, name: str) -> ScopeStatus:
    """Ends a pause or a cooldown."""
    control.resume(name)
    return _describe(name)


def _describe(name: str) -> ScopeStatus:
    return Census.take(MOST_LINES).describe([name], db.now())[0]
