"""Keeps leases alive, and takes back those whose holders have gone."""

import json
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from django.db.models import Q

from django_leases import db
from django_leases.db import Transaction
from django_leases.db.session import Session
from django_leases.models import Action, State, Stop
from django_leases.protocol import claim, ledger
from django_leases.protocol.grant import COLUMNS, Grant
from django_leases.protocol.ledger import Charged
from django_leases.protocol.release import Ending

# The expiry of a lease that is being reclaimed. From then on it cannot be renewed.
CONDEMNED = 0


class Standing(NamedTuple):
    renewed: bool
    stop: str


@db.retrying
def renew(leases: Mapping[int, int], due: Collection[int], ttl: float) -> dict[int, Standing]:
    """Renews the `due` ones of `leases` (token: action id). A token that is missing from the answer is lost."""
    held = Action.with_callers.filter(pk__in=leases.values(), token__in=leases, expires_at__gt=CONDEMNED)
    renewed = {}
    if due:
        with db.atomic():
            # A row that a slow request has locked must not hold up the others' renewals.
            free = held.filter(token__in=due).exclude(stop=Stop.REVOKE).select_for_update(skip_locked=True)
            renewed = dict(free.values_list("token", "pk"))
            Action.with_callers.filter(pk__in=renewed.values()).update(expires_at=db.now() + ttl)
    return {token: Standing(token in renewed, stop) for token, stop in held.values_list("token", "stop") if token}


def reclaim_expired(limit: int = 100) -> list[Ending]:
    """Ends the leases that nobody has renewed, and drops callers of lease() that have stopped waiting."""
    now = db.now()
    return reclaim(
        Q(expires_at__lt=now),
        lambda grant: Ending.crashed(grant, f"The lease expired: {grant.holder} had stopped renewing it.", now),
        limit,
    )


def reclaim(which: Q, ending_of: Callable[[Grant], Ending], limit: int = 100) -> list[Ending]:
    """Ends leases on their holders' behalf. If this is cut short, the next sweep finds them expired."""
    endings = []
    for grant in _condemn(which, limit):
        ending = ending_of(grant)
        done = claim.hand_off(ending)
        done.ring()
        if done.recorded and grant.token:
            endings.append(ending)
    return endings


@db.retrying
def _condemn(which: Q, limit: int) -> list[Grant]:
    leased = Action.with_callers.filter(which, expires_at__isnull=False)
    if not leased.exists():
        return []
    with db.atomic():
        grants = [Grant(*row) for row in leased.select_for_update(skip_locked=True).values_list(*COLUMNS)[:limit]]
        Action.with_callers.filter(pk__in=[grant.id for grant in grants]).update(expires_at=CONDEMNED)
    return grants


def find(action_id: int) -> Grant | None:
    """The lease that a row holds now, with the charges that its grant must have made."""
    rows = Action.with_callers.filter(pk=action_id, state=State.RUNNING, expires_at__gt=CONDEMNED)
    if not (row := rows.values_list(*COLUMNS, "amounts").first()):
        return None
    grant = Grant(*row[:-1])
    grant.needs = Action(line=grant.line, amounts=row[-1]).needs
    accounts = ledger.Ledger.read(grant.needs)
    for scope, amount in grant.needs.items():
        if (limit := accounts[scope].limit) and limit.rate:
            grant.charged[scope] = Charged(limit.rate, ledger.bucket_of(limit.rate, grant.started_at), amount)
    return grant


@db.retrying
def start_late(grant: Grant) -> bool:
    """Counts a grant in its rates' windows from now on. False if it has left one, and others have used the room."""
    if not grant.charged:
        return True
    with Transaction() as tx:
        entered, accounts = tx.add(claim.ENTER), ledger.Ledger(tx)
        accounts.load(grant.charged)
        now = accounts.now = entered.rows[0][1]
        for scope, (rate, bucket, amount, _) in grant.charged.items():
            if tx.add(ledger.PROLONG, scope=scope, bucket=bucket, now=now, until=now + rate.window + rate.margin).count:
                continue
            if accounts[scope].used + amount > rate.units:
                return False
            grant.charged[scope] = ledger.charge(tx, scope, rate, amount, now)
    return True


def settle(grant: Grant, scope: str, used: int) -> None:
    """Corrects a charge. A refund goes back to the moment of the grant; an excess counts from now."""
    charged = grant.charged[scope]
    parts = [(charged.bucket, charged.amount), *charged.excess]
    excess = used - sum(amount for _, amount in parts)

    def correct() -> list[tuple[int, int]]:
        now, session, kept, left = db.now(), Session(), [], used
        for bucket, amount in parts:
            kept.append((bucket, share := min(amount, left)))
            left -= share
            session.add(ledger.CHARGE, scope=scope, bucket=bucket, amount=share - amount, expires_at=0.0)
        if excess > 0:
            kept.append((ledger.charge(session, scope, charged.rate, excess, now).bucket, excess))
        session.send()
        return kept

    first, *rest = db.retrying(correct, repeatable=False)()
    grant.charged[scope] = Charged(charged.rate, *first, tuple(rest))
    if excess < 0:
        claim.wake_after_commit([scope])


@db.retrying
def settle_stored(action_id: int, token: int, scope: str, used: int) -> bool:
    """`settle` for a holder that keeps no `Grant`. Its row remembers, so a repeat changes nothing. False if lost."""
    with db.atomic():
        row = Action.with_callers.filter(pk=action_id, token=token, func="")
        stored = row.select_for_update().values_list("result", flat=True).first()
        if stored is None or not (grant := find(action_id)):
            return False
        if charged := grant.charged.get(scope):
            settled = json.loads(stored or "{}")
            grant.charged[scope] = Charged(charged.rate, *settled.get(scope, charged[1:]))
            settle(grant, scope, used)
            row.update(result=json.dumps(settled | {scope: grant.charged[scope][1:]}))
    return True
