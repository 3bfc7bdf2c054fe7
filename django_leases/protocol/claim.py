"""The one transaction through which every slot passes: release a lease, and grant the next."""

import time
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from django.db import Error

from django_leases import conf, db, lines, values
from django_leases.db import Statement, Transaction
from django_leases.models import State
from django_leases.protocol import admit, bell, choose, grant, release
from django_leases.protocol.choose import Choice, Head, Taker
from django_leases.protocol.grant import Grant, Offer
from django_leases.protocol.ledger import Ledger
from django_leases.protocol.release import Ending
from django_leases.signals import lease_lost, logger

# The token follows the clock, so it still rises after a restore from a backup.
ENTER = Statement(
    """
    UPDATE {turnstile} SET previous = token, token = {greatest}(token + 1, round(({clock} + skew) * 1000000))
    WHERE id = 1
    """,
    returning="SELECT token, {clock} + skew, {no_timeout} FROM {turnstile}",
)
INSTALL = Statement("INSERT {or_ignore} INTO {turnstile} (id, token) VALUES (1, 0) {on_conflict}")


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
            try:
                db.retrying(self._pass)()
            except Error:
                if self.ending or not self._offer:
                    raise
                # Its grant may have landed. To give up would leave that lease to expire.
                db.retrying(self._pass, patience=conf.settings().lease_ttl)()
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
        if ending and ending.grant.streak and ending.state is State.SUCCEEDED and self.takes and not self._offer:
            self._repeat(ending, asked_at)
        if not self.grant:
            self._choose(ending, asked_at)

    def _repeat(self, ending: Ending, asked_at: float) -> None:
        """In a streak the choice is known, so a hand-off is one round trip. If it has ended, this changes nothing."""
        last = ending.grant
        offer = self._offer = Offer(last.holder, last.token + 1, values.MAX_ID, last.needs, {}, asked_at, streak=True)
        with Transaction() as tx:
            tx.add(ENTER)
            started = grant.start_in_streak(tx, last)
            release.record(tx, ending, release.FINISH_IN_STREAK)
        self.grant, self._offer = offer.taken(started.rows), None
        self.recorded = bool(self.grant)

    def _choose(self, ending: Ending | None, asked_at: float) -> None:
        with Transaction() as tx:
            recorded = ending and release.record(tx, ending)
            ledger, token, arrived, heads = self._enter(tx)
            self.recorded |= bool(recorded and recorded.count)
            self.again = len(arrived) == admit.BATCH
            if self._offer and (landed := self._offer.landed(tx, self.caller)):
                self.recorded |= self._offer.least < self._offer.most  # a streak records whenever it grants
                self.grant, self.again = landed, True
                return
            if self.sweeps:
                self.again |= admit.wake_due(tx)
            if arrived:
                names = admit.admit(tx, arrived, admit.Lanes(tx, (Head(*row).lane for row in heads)), ledger.now)
                ledger.load(lines.scopes_of(names[0]))
            if arrived or self.sweeps:
                heads = tx.add(choose.FIRST_HEADS).rows
            choice = Choice(tx, ledger, self.taker, takes=self.takes, thorough=self.sweeps or self.answers)
            choice.start_from(heads)

            started, line_goes_on = None, False
            if winner := choice.winner():
                head, needs = winner
                started = self._grant(tx, choice, head, needs, token, asked_at)
                line_goes_on = bool(ending and head.next_id)
                # If the same slots have passed on and nothing else has changed, there is no more to look for.
                if not (line_goes_on and ending and ending.grant.needs == needs and head.func) or arrived:
                    choice.count_the_rest(head, needs)
            choice.tidy()
            tx.commit()
            # An arrival that saw its line, or an unanswered doorbell, has not rung.
            late = None if line_goes_on else tx.add(admit.ANY_ARRIVAL, within=60.0)

        self.wanted, self.again = choice.wanted, self.again or choice.again or bool(late and late.rows)
        self.wake_in = choice.wake_at and choice.wake_at - ledger.now
        if started and self._offer:
            self.grant = self._offer.taken(started.rows)
        self.again |= bool(winner and not self.grant)  # it went to a caller of lease(), who will see that

    def _enter(self, tx: Transaction) -> tuple[Ledger, int, list[tuple[int, str]], Sequence[Any]]:
        """Takes the turnstile, frees the slots, and reads what the choice will need: one round trip."""
        ending = self.ending
        entered = tx.add(ENTER)
        if self.answers and self.taker:
            tx.add(bell.ANSWER, queue=self.taker.queue)
        freed = [*(ending.grant.scopes if ending else ()), *self.unpark]
        if ending:
            release.free_slots(tx, ending.grant)
        if any("*" in scope for scope in self.unpark):
            tx.add(admit.UNPARK_ALL)
        elif freed:
            tx.add(admit.UNPARK, scopes=freed)
        arrived = admit.arrivals(tx, recent=ending is not None)
        heads = tx.add(choose.FIRST_HEADS)
        ledger = Ledger(tx)
        ledger.load_ahead()
        if not entered.rows:  # a new or a flushed database
            tx.add(INSTALL)
            return self._enter(tx)
        token, ledger.now, _ = entered.rows[0]
        return ledger, int(token), list(arrived.rows), heads.rows

    def _grant(
        self, tx: Transaction, choice: Choice, head: Head, needs: lines.Needs, token: int, asked_at: float
    ) -> db.Reply | None:
        """Starts the head. Returns its row if the lease is this claim's own."""
        own, charged = bool(head.func) or head.id == self.caller, choice.ledger.take(needs)
        holder = self.taker.holder if head.func and self.taker else None
        # MySQL cannot return a row whose id it was not told.
        streak = bool(head.next_id and tx.dialect.returning and not charged and not self.again)
        offer = Offer(holder, token, token, needs, charged, asked_at, streak and choice.would_repeat(head))
        started = grant.start(tx, head, offer, choice.ledger.now, own=own)
        if not head.next_id:
            admit.find_heads(tx, [head.line])
        if own:
            self._offer = offer
        return started if own else None


def hand_off(ending: Ending, taker: Taker | None = None, *, takes: bool = False) -> Claim:
    """Releases a lease and grants the next. If the claim fails, the ending is committed alone."""
    claim, held = Claim(taker, takes, ending), ending.grant
    try:
        claim.run()
    except Exception:
        logger.exception("Could not hand the slots on, so the result is being committed alone.")
        if claim.ending:
            claim.recorded |= db.retrying(_release_alone, patience=2 * conf.settings().lease_ttl)(ending)
        claim.ending, claim.again, claim.unpark = None, True, held.scopes
        with suppress(Exception):
            claim.run()  # the database may be back, with a grant to this claim whose commit was in doubt
    if claim.recorded and held.token and ending.outcome == "crashed":
        action_id = held.id if held.func else None
        lease_lost.emit(action_id=action_id, func=held.func, scopes=held.scopes, token=held.token, holder=held.holder)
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
