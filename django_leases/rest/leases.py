"""Leases for services in other languages. They wait in the same lines as actions and `lease()`."""

import math
import time
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple, TypedDict

from django.core import signing
from django.db import Error
from django.db.models import Q
from rest_framework.request import Request

from django_leases import conf, db, values
from django_leases.declare import templates
from django_leases.exceptions import InvalidInput
from django_leases.lines import Needs
from django_leases.models import BULKY, Action, State, needing
from django_leases.protocol import callers, control, renew
from django_leases.protocol.grant import Grant
from django_leases.rest import fields, pages
from django_leases.rest.endpoint import operation
from django_leases.rest.wire import Refusal, utc
from django_leases.status import why

# A request that waits occupies one of the web server's threads.
MAX_WAIT = 10
LOST = "The lease has lapsed or been released. Its slots may be someone else's: stop the work."
REVOKED = "The lease has been revoked. Stop the work, and release it."
HOLDERS_ONLY = {403: "The permission is missing, or the handle was not given to this account.", 410: LOST}


class Held(TypedDict):
    token: int
    handle: str
    scopes: dict[str, int]
    ttl_seconds: float


class LeaseStatus(TypedDict):
    token: int
    scopes: dict[str, int]
    holder: str
    action: int | None
    func: str | None
    started_at: datetime | None
    expires_at: datetime | None
    lapsed: bool
    stopping: str | None


class LeasePage(TypedDict):
    results: list[LeaseStatus]
    next: str | None


class Handle(NamedTuple):
    """Proof of being the holder. The token is none: it is listed, and handed to whatever it fences."""

    id: int
    token: int

    @staticmethod
    def signer(request: Request) -> signing.Signer:
        return signing.Signer(salt=f"django_leases.handle {request.user.pk}")

    def signed(self, request: Request) -> str:
        return self.signer(request).sign(f"{self.id}-{self.token}")

    @classmethod
    def read(cls, request: Request, text: str) -> Handle:
        try:
            return cls(*map(int, cls.signer(request).unsign(text.strip()).split("-")))
        except signing.BadSignature:
            raise Refusal(403, "This is no handle that was given to this account.", "handle") from None


def _needs(scopes: object, field: str) -> Needs:
    if not (needs := templates.needs_of(scopes)):
        raise InvalidInput('A lease needs a scope: write "scopes": ["site"].')
    return needs


def _wait(value: object, field: str) -> float:
    with suppress(InvalidInput):
        if (seconds := values.seconds(value, field)) <= MAX_WAIT:
            return seconds
    raise InvalidInput(f"{field} must be from 0 to {MAX_WAIT} seconds, not {values.shown(value)}.")


class LeaseQuery(pages.PageQuery):
    scope = fields.name("Only leases that hold this scope.", default=None)


class NewLease(fields.Input):
    scopes = fields.Parsed(
        _needs,
        {
            "oneOf": [
                {"type": "array", "items": {"type": "string"}},
                {"type": "object", "additionalProperties": {"type": "integer", "minimum": 1}},
            ]
        },
        "The scopes, or each scope with its amount. All are granted, or none.",
    )
    timeout = fields.Parsed(
        _wait, {"type": "number", "minimum": 0, "maximum": MAX_WAIT}, "Seconds to wait in line.", default=0
    )
    priority = fields.priority(default=0)
    holder = fields.name("Tells operators who holds it, such as a service and its host.", default=None)


class Holding(fields.Input):
    handle = fields.name("As given when the lease was acquired.")


class Settlement(Holding):
    scope = fields.name("One of the lease's scopes.")
    used = fields.count("The amount that was really used.", 0, values.MAX_COUNT)


@operation("view_leaseslot", takes=LeaseQuery)
def list_leases(request: Request, page_size: int, cursor: str | None, scope: str | None) -> LeasePage:
    """The leases of actions, of `lease()` and of this API, the oldest first."""
    rows = Action.with_callers.filter(Q(needing(scope)) if scope else Q(), state=State.RUNNING)
    found, following = pages.page(request, rows.defer(*BULKY), ["token"], page_size, cursor)
    now = db.now()
    return {"results": [_status(row, now) for row in found], "next": following}


def _status(row: Action, now: float) -> LeaseStatus:
    return {
        "token": row.token or 0,
        "scopes": row.needs,
        "holder": row.holder,
        "action": row.pk if row.func else None,
        "func": row.func or None,
        "started_at": utc(row.started_at),
        "expires_at": utc(row.expires_at or None),
        "lapsed": (row.expires_at or 0) < now,
        "stopping": row.stop or None,
    }


# The project's throttles are left out of a holder's operations: a throttled renewal would cost the lease.
@operation("add_leaseslot", takes=NewLease, status=201, refusals={429: "There is no room now."}, throttled=False)
def acquire_lease(request: Request, scopes: Needs, timeout: float, priority: int, holder: str | None) -> Held:
    """Takes slots. Renew the lease well within `ttl_seconds`, and release it when the work is done."""
    name = values.printable(f"{request.user} ({holder or 'REST'})")[:255]
    caller, grant = callers.Caller(scopes, name, priority), None
    began = time.monotonic()
    try:
        while not (grant := caller.look()):
            if (waited := time.monotonic() - began) >= timeout:
                refusal = why.timed_out(scopes, timeout)
                raise Refusal(429, str(refusal), wait=max(1, math.ceil(refusal.retry_after)))
            time.sleep(min(callers.pause_after(waited), timeout - waited))
    finally:
        if not grant:
            with suppress(Error):  # then its place expires
                caller.withdraw()
    return _held(request, grant)


@operation("add_leaseslot", takes=Holding, refusals={**HOLDERS_ONLY, 409: REVOKED}, throttled=False)
def renew_lease(request: Request, handle: str) -> Held:
    """Keeps a lease for another `ttl_seconds`."""
    grant = _live(Handle.read(request, handle))
    standing = renew.renew({grant.token: grant.id}, [grant.token], conf.settings().lease_ttl).get(grant.token)
    if not standing:
        raise Refusal(410, LOST, "handle")
    if standing.stop:
        raise Refusal(409, REVOKED, "handle")
    if not standing.renewed:
        raise Refusal(503, "The lease is busy with another request, and has not been renewed.", wait=1)
    return _held(request, grant)


@operation("add_leaseslot", takes=Settlement, status=204, refusals=HOLDERS_ONLY, throttled=False)
def settle_lease(request: Request, handle: str, scope: str, used: int) -> None:
    """Replaces the amount that was charged to a scope's rate. Repeating it changes nothing."""
    grant = _live(Handle.read(request, handle))
    if scope not in grant.needs:
        raise InvalidInput(f"This lease has {[*grant.needs]}, and not {scope!r}.", "scope")
    if not renew.settle_stored(grant.id, grant.token, scope, used):
        raise Refusal(410, LOST, "handle")


@operation("add_leaseslot", takes=Holding, status=204, refusals=HOLDERS_ONLY, throttled=False)
def release_lease(request: Request, handle: str) -> None:
    """Gives the slots back, and hands them to the next in line."""
    if not callers.give_back(_live(Handle.read(request, handle))):
        raise Refusal(410, LOST, "handle")


@operation("change_leaseslot", status=204, refusals={404: "No lease has this token."})
def revoke_lease(request: Request, token: int) -> None:
    """Stops a lease from being renewed. Its slots return when its holder has stopped, or when it expires."""
    control.revoke(token)


def _live(handle: Handle) -> Grant:
    """The lease, unless it has lapsed. That does not depend on whether a keeper has noticed yet."""
    row = Action.with_callers.filter(pk=handle.id, token=handle.token, func="", expires_at__gt=db.now())
    if row.exists() and (grant := renew.find(handle.id)):
        return grant
    renew.reclaim_expired()
    raise Refusal(410, LOST, "handle")


def _held(request: Request, grant: Grant) -> Held:
    return {
        "token": grant.token,
        "handle": Handle(grant.id, grant.token).signed(request),
        "scopes": grant.needs,
        "ttl_seconds": conf.settings().lease_ttl,
    }
