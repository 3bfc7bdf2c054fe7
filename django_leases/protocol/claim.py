"""The one transaction through which every slot passes: release a lease, and grant the next."""

import time
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django_leases import conf, db, lines
from django_leases.db import Statement, Transaction
from django_leases.protocol import admit, bell, choose, release
from django_leases.protocol.choose import Choice, Head, Taker
from django_leases.protocol.ledger import Charged, Ledger
from django_leases.protocol.release import GRANT_COLUMNS, Ending, Grant
from django_leases.signals import logger

# The token follows the clock, so it still rises after a restore from a backup.
ENTER = Statement(
    "UPDATE {turnstile} SET token = {greatest}(token + 1, ({clock} + skew) * 1000000) WHERE id = 1",
    returning="SELECT token, {clock} + skew FROM {turnstile}",
)
INSTALL = Statement("INSERT {or_ignore} INTO {turnstile} (id, token) VALUES (1, 0) {on_conflict}")
_GRANT = f"SELECT {', '.join(GRANT_COLUMNS)} FROM {{action}} WHERE id = :id AND token = :token"
GRANTED = Statement(_GRANT)
# A caller of lease() keeps its name and its short expiry until it has seen that it won.
START = Statement(
    """
    UPDATE {action} SET state = 'running', generation = generation + 1, token = :token, started_at = :now,
    stop = '', note = '', holder = COALESCE(:holder, holder), expires_at = COALESCE(:expires_at, expires_at)
    WHERE id = :id AND state = 'waiting' AND generation = :generation
    """,
    returning=_GRANT,
)
TAKE_SLOTS = Statement("""
    INSERT INTO {leaseslot} (scope, amount, token, action_id, tier, turn)
    VALUES (:scope, :amount, :token, :id, :tier, :turn)
""")
GO_TO_BACK = Statement("UPDATE {line} SET head = :head, turn = :turn WHERE name = :name")


class Offer(NamedTuple):
    """A grant to this claim that has been sent for commit."""

    id: int
    token: int
    needs: lines.Needs
    charged: dict[str, Charged]
    asked_at: float

    def taken(self, row: Sequence[Any]) -> Grant:
        return Grant(*row, *self[2:])


@dataclass(slots=True)
class Claim:
    """What to do at the turnstile, and what came of it."""

    taker: Taker | None = None
    takes: bool = False
    ending: Ending | None = None  # a lease to release first
    answers: bool = False  # a doorbell
    unpark: Collection[str] = ()  # scopes, or patterns, that may have more room
    sweeps: bool = False  # also unpark the lines whose time has come
    caller: int | None = None  # the row of the lease() that is claiming

    recorded: bool = False  # the ending was the holder's to write
    grant: Grant | None = None
    wanted: Counter[str] = field(default_factory=Counter)  # doorbells, by queue
    wake_in: float | None = None  # how long until a rate or a cooldown lets someone start
    again: bool = False  # another pass may find more
    _offer: Offer | None = None

    def run(self, passes: int = 3) -> Claim:
        """Claims until there is a grant or nothing more to do."""
        for _ in range(passes):
            db.retrying(self._pass)()
            self.ending, self.answers, self.unpark = None, False, ()
            if self.grant or not self.again:
                break
        return self

    def ring(self) -> None:
        """Rings for the room that is left, and leaves any unfinished business to whoever answers."""
        if self.again and self.taker and self.taker.queue:
            self.wanted[self.taker.queue] = max(1, self.wanted[self.taker.queue])
        bell.ring(+self.wanted)

    def _pass(self) -> None:
        asked_at, ending = time.monotonic(), self.ending
        with Transaction() as tx:
            recorded = ending and release.record(tx, ending)
            if self.answers and self.taker:
                tx.add(bell.ANSWER, queue=self.taker.queue)
            ledger, token, arrived, heads = self._enter(tx)
            self.recorded |= bool(recorded and recorded.count)
            choice = Choice(tx, ledger, self.taker, self.takes)
            self.again = len(arrived) == admit.BATCH

            if (offer := self._offer) and (found := tx.add(GRANTED, id=offer.id, token=offer.token).rows):
                # The commit that seemed to fail had landed. That lease is ours, and nobody else will run it.
                self.grant, self.again = offer.taken(found[0]), True
                return
            if self.sweeps:
                self.again |= admit.wake_due(tx)
            if arrived:
                names = admit.admit(tx, arrived, admit.Lanes(tx, (head[4] for head in heads)), ledger.now)
                ledger.load(lines.scopes_of(names[0]))
            if arrived or self.sweeps:
                heads = tx.add(choose.FIRST_HEADS).rows
            choice.start_from(heads)

            started, plain = None, False
            if winner := choice.winner():
                head, needs = winner
                started = self._grant(tx, ledger, head, needs, token, asked_at)
                # The same slots have passed on, and nothing else has changed: there is no more to look for.
                plain = bool(ending and ending.grant.needs == needs and head.next_id and not arrived)
                if not plain or not head.func:
                    choice.count_the_rest(head, needs)
            choice.tidy()
            tx.commit()
            late = None if plain else tx.add(admit.ANY_ARRIVAL, within=60.0)

        self.wanted, self.again = choice.wanted, self.again or choice.again or bool(late and late.rows)
        self.wake_in = choice.wake_at and choice.wake_at - ledger.now
        if started and self._offer:
            self.grant = self._offer.taken(started.rows[0])
        elif winner:
            self.again = True  # it went to a caller of lease(), who will see that

    def _enter(self, tx: Transaction) -> tuple[Ledger, int, list[tuple[int, str]], list[Head]]:
        """Takes the turnstile, frees the slots, and reads what the choice will need: one round trip."""
        ending = self.ending
        entered = tx.add(ENTER)
        freed = ending.grant.scopes if ending else ()
        if ending:
            release.free_slots(tx, ending.grant)
        if any("*" in scope for scope in self.unpark):
            tx.add(admit.UNPARK_ALL)
        elif freed or self.unpark:
            tx.add(admit.UNPARK, scopes=[*freed, *self.unpark])
        arrived = admit.arrivals(tx, recent=ending is not None)
        heads = tx.add(choose.FIRST_HEADS)
        ledger = Ledger(tx)
        ledger.load(freed)
        if not entered.rows:  # a new or a flushed database
            tx.add(INSTALL)
            return self._enter(tx)
        token, ledger.now = entered.rows[0]
        return ledger, int(token), list(arrived.rows), list(heads.rows)

    def _grant(
        self, tx: Transaction, ledger: Ledger, head: Head, needs: lines.Needs, token: int, asked_at: float
    ) -> db.Reply | None:
        """Starts the head. Returns its row if the lease is this claim's own."""
        own = bool(head.func) or head.id == self.caller
        started = tx.add(
            START,
            id=head.id,
            generation=head.generation,
            token=token,
            now=ledger.now,
            holder=self.taker.holder if head.func and self.taker else None,
            expires_at=ledger.now + conf.settings().lease_ttl if own else None,
        )
        for scope, amount in needs.items():
            tx.add(
                TAKE_SLOTS,
                scope=scope,
                amount=amount,
                token=token,
                id=head.id,
                tier=head.tier,
                turn=head.turn,
            )
        charged = ledger.take(needs)
        tx.add(GO_TO_BACK, name=head.line, head=head.next_id or 0, turn=token)
        if not head.next_id:
            admit.find_heads(tx, [head.line])
        if not own:
            return None
        self._offer = Offer(head.id, token, needs, charged, asked_at)
        return started


def hand_off(ending: Ending, taker: Taker | None = None, *, takes: bool = False) -> Claim:
    """Releases a lease and grants the next. If the claim fails, the ending is committed alone."""
    claim = Claim(taker, takes, ending)
    try:
        return claim.run()
    except Exception:
        logger.exception("Could not hand the slots on, so the result is being committed alone.")
    if claim.ending:
        claim.recorded |= db.retrying(_release_alone, patience=2 * conf.settings().lease_ttl)(ending)
    claim.ending, claim.again = None, True
    with suppress(Exception):
        claim.run()  # the database may be back, with a grant to this claim whose commit was in doubt
    return claim


def _release_alone(ending: Ending) -> bool:
    with Transaction() as tx:
        recorded = release.record(tx, ending)
        release.free_slots(tx, ending.grant)
        tx.add(admit.UNPARK, scopes=list(ending.grant.scopes))
    return bool(recorded.count)


def wake_after_commit(scopes: Collection[str] = ()) -> None:
    """Looks again at the lines that wait for these scopes or patterns, and rings for those that can start."""
    bell.after_commit(lambda: Claim(unpark=scopes).run().ring())
