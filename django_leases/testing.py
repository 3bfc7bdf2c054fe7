"""For users' own tests."""

from datetime import datetime

from django_leases import db, values
from django_leases.cluster import inline
from django_leases.db import Statement
from django_leases.db.session import Session
from django_leases.declare.tasks import Duration
from django_leases.exceptions import InvalidInput
from django_leases.protocol import claim, prune, pulse, registration, renew

MOVE_ON = Statement("UPDATE {turnstile} SET skew = skew + :seconds")


def drain(advance: Duration = 0, *, until: datetime | None = None, most: int = 10_000) -> int:
    """Runs the actions and ticks that are due, one at a time and within their limits. Returns how many ran.

    With `advance` or `until` it moves our clock on, and stops wherever something becomes due. The clock stays
    there until the test's database is rolled back or flushed. It raises after `most` actions.
    """
    seconds = values.seconds(advance, "advance")
    if until is not None and seconds:
        raise InvalidInput("Give advance or until, and not both.", "until")
    registration.reconcile(since=db.now())
    end = db.now() + seconds if until is None else values.to_moment(until)
    ran = 0
    while True:
        renew.reclaim_expired()
        more, wake_in = inline.run_due(most - ran)
        ran += more
        if (left := end - db.now()) <= 0:
            prune.flag_stranded()
            return ran
        Session.skewed = True
        db.execute(claim.INSTALL)
        step = min(left, pulse.take("").next_in, wake_in or left)
        db.execute(MOVE_ON, seconds=max(step, 0.001))
