"""Callers of `lease()`. Each has a row that waits in line like an action, and is deleted when it is done."""

import time

from django_leases import calls, conf, db, lines
from django_leases.calls import Call
from django_leases.db import Statement
from django_leases.exceptions import InvalidInput
from django_leases.protocol import arrive, claim, renew
from django_leases.protocol.claim import Claim
from django_leases.protocol.grant import Grant
from django_leases.protocol.release import Ending

# A caller that has not looked for this long has gone, and loses its place.
PRESENCE = 3.0
# How often a caller does a keeper's work, since there may be no cluster.
SWEEP = 0.5

STANDING = Statement("SELECT state FROM {action} WHERE id = :id AND expires_at > 0")
STAY = Statement("UPDATE {action} SET expires_at = {now} + :ttl WHERE id = :id AND expires_at > 0")
WITHDRAW = Statement("DELETE FROM {action} WHERE id = :id AND {its_state} = 'waiting'")


def pause_after(waited: float) -> float:
    """How long to rest before the next look. Looks come fast at first, since most leases are short."""
    return min(0.002 + waited / 20, 0.05)


class Caller:
    """One wait for a lease. Whoever frees the slots grants it, and `look` finds that out."""

    def __init__(self, needs: lines.Needs, holder: str, priority: int = 0) -> None:
        self.needs, self.holder = needs, holder
        self.call = Call("", "[[],{}]", *calls.place(lines.CALLERS, needs), tier=-priority)
        self.id: int | None = None
        self.next_sweep = 0.0  # on the monotonic clock

    def look(self) -> Grant | None:
        if self.id is None:
            insert = db.retrying(arrive.insert)  # a doubled row is nobody's, and soon expires
            self.id, _ = insert(arrive.check_amounts(self.call), holder=self.holder, ttl=PRESENCE)
            return self._claim(sweeps=False) or self._sweep()
        if time.monotonic() >= self.next_sweep:
            return self._sweep()
        return self._accept()

    def _claim(self, *, sweeps: bool) -> Grant | None:
        done = Claim(caller=self.id, sweeps=sweeps).run(passes=10)
        done.ring()
        self.next_sweep = time.monotonic() + (0 if done.again else min(SWEEP, done.wake_in or SWEEP))
        return self._start_late(done.grant) if done.grant and done.grant.is_late() else done.grant

    def _sweep(self) -> Grant | None:
        self._stay(PRESENCE)
        renew.reclaim_expired()
        if (grant := self._accept()) or not self.id:
            return grant
        try:
            arrive.check_amounts(self.call)
        except InvalidInput:
            self.withdraw()  # above a limit that has been lowered, it would block its line for ever
            raise
        return self._claim(sweeps=True)

    def _stay(self, ttl: float) -> bool:
        return bool(db.retrying(db.execute)(STAY, id=self.id, ttl=ttl).count)

    def _accept(self) -> Grant | None:
        rows = db.retrying(db.execute)(STANDING, id=self.id).rows
        if self.id is None or (rows and rows[0][0] == "waiting"):
            return None
        asked_at = time.monotonic()
        if rows and self._stay(conf.settings().lease_ttl) and (grant := db.retrying(renew.find)(self.id)):
            grant.asked_at = asked_at
            return self._start_late(grant)
        self.id = None  # it stalled for too long, and joins the line anew
        return None

    def _start_late(self, grant: Grant) -> Grant | None:
        if renew.start_late(grant):
            return grant
        give_back(grant)
        self.id = None
        return None

    def withdraw(self) -> None:
        """Leaves the line, and gives back a lease that was granted meanwhile."""
        if self.id is None:
            return
        if db.retrying(db.execute)(WITHDRAW, id=self.id).count:
            claim.wake_after_commit(list(self.needs))  # slots may have been saved for it
        elif grant := db.retrying(renew.find)(self.id):
            give_back(grant)


def give_back(grant: Grant) -> bool:
    """Releases a caller's lease. False if it had been lost."""
    done = claim.hand_off(Ending.succeeded(grant))
    done.ring()
    return done.recorded
