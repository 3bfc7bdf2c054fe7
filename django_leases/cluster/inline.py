"""Runs actions in the calling process, with no cluster: for `drain()`, and for django-q2's `sync=True`."""

import os
import socket

from django_leases.cluster.attempt import Attempt, follow_up
from django_leases.declare import registry
from django_leases.protocol import claim
from django_leases.protocol.choose import Taker
from django_leases.protocol.claim import Claim

MAX_ACTIONS = 100_000


def run_due(most: int = MAX_ACTIONS) -> tuple[int, float | None]:
    """Runs what can start now, in order. Returns how many, and how long until a rate allows more."""
    taker, ran = Taker(f"{socket.gethostname()}:{os.getpid()}", None, registry.knows), 0
    while True:
        done = Claim(taker, takes=True, sweeps=True).run()
        if not done.grant and not done.again:
            return ran, done.wake_in
        if done.grant:
            ending = Attempt(done.grant, None).run()
            if claim.hand_off(ending).recorded:
                follow_up(ending)
            if (ran := ran + 1) > most:
                raise RuntimeError(f"Too many actions have run. Does {done.grant.func} enqueue or defer for ever?")
