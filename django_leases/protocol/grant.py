"""Starts the head of a line: its row, its slots, and the line's next head. Under the turnstile."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django_leases import conf, lines
from django_leases.db import Reply, Statement, Transaction
from django_leases.protocol.admit import NEXT_IN_LINE, RECENT
from django_leases.protocol.choose import Head
from django_leases.protocol.ledger import Charged


@dataclass(slots=True)
class Grant:
    """A lease, and the row that it was granted to."""

    id: int
    generation: int
    token: int
    holder: str
    func: str
    arguments: str
    line: str
    tier: int
    enqueued_at: float
    run_after: float | None
    started_at: float
    failures: int
    crashes: int
    deferrals: int
    max_crashes: int
    history: str
    routine: str
    chain: int | None
    # Known only where it was granted:
    needs: lines.Needs = field(default_factory=dict)
    charged: dict[str, Charged] = field(default_factory=dict)
    asked_at: float = 0  # on this host's monotonic clock, no later than the grant
    streak: bool = False  # its line would win again if these slots came back

    @property
    def scopes(self) -> tuple[str, ...]:
        return lines.scopes_of(self.line)

    def is_late(self) -> bool:
        """Whether a start now might come later than its rates' windows allow for."""
        return any(time.monotonic() - self.asked_at > each.rate.margin / 2 for each in self.charged.values())


COLUMNS = Grant.__match_args__[:-4]

_TOKEN = "(SELECT token FROM {turnstile} WHERE id = 1)"
_GRANT = f"SELECT {', '.join(COLUMNS)} FROM {{action}} WHERE"
# A caller of lease() keeps its name and its short expiry until it has seen that it won.
_START = f"""
    UPDATE {{action}} SET state = 'running', generation = generation + 1, token = {_TOKEN},
    started_at = COALESCE(:now, {{now}}), stop = '', note = '', holder = COALESCE(:holder, holder),
    expires_at = COALESCE({{now}} + :ttl, expires_at) WHERE {{its_state}} = 'waiting' AND id =
"""
START = Statement(f"{_START} :id AND generation = :generation", returning=f"{_GRANT} id = :id")
# The latest choice would come out the same: nobody has passed the turnstile or arrived since, the slots that
# come back are still this holder's, and the head is like the last one.
START_IN_STREAK = Statement(
    f"""{_START} (
        SELECT id FROM {{action}} WHERE id = (
            SELECT head FROM {{line}} l WHERE name = :line AND (SELECT n.id {NEXT_IN_LINE}) IS NOT NULL
            AND streak = (SELECT previous FROM {{turnstile}} WHERE id = 1)
        ) AND {{its_state}} = 'waiting' AND NULLIF(line, '') = :line AND func = :func AND amounts = ''
        AND (SELECT MIN(admit_at) FROM {{action}} WHERE admit_at > {{now}} - {RECENT} AND admit_at <= {{now}}) IS NULL
        AND (SELECT token FROM {{action}} WHERE id = :id {{skip_locked}}) = :token
        {{skip_locked}}
    )""",
    returning=_GRANT,
)
TAKE_SLOTS = Statement("""
    INSERT INTO {leaseslot} (scope, amount, token, action_id, tier, turn)
    VALUES (:scope, :amount, :token, :id, :tier, :turn)
""")
_LINE = "FROM {line} WHERE name = :line"
PASS_SLOTS = Statement(f"""
    UPDATE {{leaseslot}} SET token = {_TOKEN}, (action_id, tier, turn) = (SELECT head, tier, turn {_LINE})
    WHERE scope IN :scopes AND token = :token
    AND (SELECT token FROM {{action}} WHERE id = (SELECT head {_LINE})) = {_TOKEN}
""")
# In a streak the line is at the back already. Its place stays, so PostgreSQL need not touch an index.
GO_TO_BACK = Statement(f"""
    UPDATE {{line}} AS l SET head = COALESCE((SELECT n.id {NEXT_IN_LINE}), 0), turn = COALESCE(:turn, turn),
    streak = :streak * {_TOKEN} WHERE name = :line AND (SELECT token FROM {{action}} WHERE id = l.head) = {_TOKEN}
""")
IF_STREAK_WENT_ON = f"AND (SELECT streak {_LINE}) = {_TOKEN}"
GRANTED = Statement(f"""
    {_GRANT} state = 'running' AND (holder = :holder OR id = :caller) AND token BETWEEN :least AND :most
""")


class Offer(NamedTuple):
    """A grant to the claim itself that has been sent for commit, with the range that its token is in."""

    holder: str | None
    least: int
    most: int
    needs: lines.Needs
    charged: dict[str, Charged]
    asked_at: float
    streak: bool

    def taken(self, rows: Sequence[Any]) -> Grant | None:
        values: list[Any] = [*rows[0], *self[3:]] if rows else []
        return Grant(*values) if values else None

    def landed(self, tx: Transaction, caller: int | None) -> Grant | None:
        """The lease, if a commit that seemed to fail had landed. It is ours, and nobody else will run it."""
        return self.taken(tx.add(GRANTED, holder=self.holder, caller=caller, least=self.least, most=self.most).rows)


def start(tx: Transaction, head: Head, offer: Offer, now: float, *, own: bool) -> Reply:
    ttl, token = conf.settings().lease_ttl if own else None, offer.least
    started = tx.add(START, id=head.id, generation=head.generation, holder=offer.holder, ttl=ttl, now=now)
    for scope, amount in offer.needs.items():
        tx.add(TAKE_SLOTS, scope=scope, amount=amount, token=token, id=head.id, tier=head.tier, turn=head.turn)
    tx.add(GO_TO_BACK, line=head.line, turn=token, streak=int(offer.streak))
    return started


def start_in_streak(tx: Transaction, last: Grant) -> Reply:
    """Starts the next in the line on the last one's slots. If the streak has ended, nothing changes."""
    like = {"line": last.line, "func": last.func, "id": last.id, "token": last.token, "holder": last.holder}
    started = tx.add(START_IN_STREAK, ttl=conf.settings().lease_ttl, now=None, **like)
    tx.add(PASS_SLOTS, scopes=list(last.needs), **like)
    tx.add(GO_TO_BACK, line=last.line, turn=None, streak=1)
    return started
