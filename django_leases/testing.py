"""For users' own tests."""

from datetime import datetime

from django_leases import db, values
from django_leases.cluster import inline
from django_leases.cluster.attempt import follow_up
from django_leases.db import Statement
from django_leases.db.session import Session
from django_leases.declare.tasks import Duration
from django_leases.exceptions import InvalidInput
from django_leases.holding import HELD
from django_leases.protocol import claim, prune, pulse, registration, renew

MOVE_ON = Statement("UPDATE {turnstile} SET skew = skew + :seconds")
KEEP_UP = Statement("UPDATE {action} SET expires_at = expires_at + :seconds WHERE token IN :tokens AND expires_at > 0")


def drain(advance: Duration = 0, *, until: datetime | None = None, most: int = 10_000) -> int:
    """Runs the actions and ticks that are due, one at a time and within their limits. Returns how many ran.

    With `advance` or `until` it moves our clock on, and stops wherever something becomes due. The clock stays
    there until the test's database is rolled back or flushed. It raises after `most` actions.
    """
    seconds = values.seconds(advance, "advance")
    if until is not None and (seconds or not isinstance(until, datetime)):
        raise InvalidInput("Give advance, a duration, or until, a datetime, and not both.", "until")
    registration.reconcile(since=db.now())
    end = db.now() + seconds if until is None else values.to_moment(until)
    ran = 0
    while True:
        # Read before the run, so that nothing can fall due between the two and be jumped over.
        left, next_in = end - db.now(), pulse.take("").next_in
        for ending in (reclaimed := renew.reclaim_expired()):
            follow_up(ending)
        more, wake_in = inline.run_due(most - ran)
        ran += more
        if left <= 0:
            while prune.flag_stranded():
                pass
            return ran
        if not more and not reclaimed:
            _move_on(max(0.001, min(left, next_in, wake_in or left)))


def _move_on(seconds: float) -> None:
    Session.skewed = True
    db.execute(claim.INSTALL)
    # The test's own lease() would have renewed itself meanwhile.
    if tokens := [held.token for held in HELD.get() if not held.released]:
        db.execute(KEEP_UP, seconds=seconds, tokens=tokens)
    db.execute(MOVE_ON, seconds=seconds)
