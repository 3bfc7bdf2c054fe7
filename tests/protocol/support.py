"""A clock to set, and a worker to step by hand. The tests' only use of the claim's own interface is here."""

from dataclasses import replace
from datetime import datetime

from django.db.models import F

from django_leases import db
from django_leases.cluster.attempt import Attempt, ending_after, follow_up
from django_leases.db import dialects
from django_leases.db.session import Session
from django_leases.declare import registry
from django_leases.models import Line, Turnstile
from django_leases.protocol import claim, renew
from django_leases.protocol.choose import Taker
from django_leases.protocol.release import Ending

TAKER = Taker("test:1", None, registry.knows)


def jump(seconds):
    """Moves the clock, with nothing running meanwhile."""
    Session.skewed = True
    db.execute(claim.INSTALL)
    Turnstile.objects.update(skew=F("skew") + seconds)


def stop_the_clock(monkeypatch):
    """From now on only `jump` moves it."""
    real = dialects.of(db.connection())
    stopped = replace(real, words={**real.words, "clock": "1.8e9"})
    monkeypatch.setattr(dialects, "of", lambda connection: stopped)


def moment(text):
    return datetime.fromisoformat(text).timestamp()


def set_clock(text):
    jump(0)
    jump(moment(text) - db.now())


def take():
    """The next lease, or None if nothing can start."""
    done = claim.Claim(TAKER, takes=True, sweeps=True).run(passes=50)
    assert done.grant or not done.again, "The claim never comes to rest."
    return done.grant


def sweep():
    """What a keeper does when something falls due."""
    claim.Claim(TAKER, sweeps=True).run(passes=50)


def is_any_line_resting():
    """A line whose slots were being saved for another looks again only after a second."""
    return Line.objects.filter(wake_at__lte=db.now() + 1).exists()


def end(grant, error=None, *, takes=False):
    """Ends a lease as if its body had returned or raised. Returns whether that counted, and the next lease."""
    return _hand_off(ending_after(grant, error, db.now()) if error else Ending.succeeded(grant), takes)


def run(grant):
    """Runs a lease's action to its end."""
    return _hand_off(Attempt(grant, None).run(), False)[0]


def _hand_off(ending, takes):
    done = claim.hand_off(ending, TAKER, takes=takes)
    if done.recorded:
        follow_up(ending)
    return done.recorded, done.grant


def prolong(grant, seconds):
    """Renews a lease, and returns whether that was allowed."""
    standing = renew.renew({grant.token: grant.id}, [grant.token], seconds).get(grant.token)
    return bool(standing and standing.renewed)


def reclaim():
    """The ids of the actions whose leases had expired."""
    return {ending.grant.id for ending in renew.reclaim_expired()}
