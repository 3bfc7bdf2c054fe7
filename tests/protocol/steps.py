"""Bare claims and other connections, for tests of one interleaving."""

import threading
from contextlib import contextmanager

from django.db import connections, transaction

from django_leases import calls
from django_leases.calls import Call
from django_leases.protocol import arrive, claim
from django_leases.protocol.choose import Taker
from django_leases.protocol.claim import Claim
from django_leases.protocol.release import Ending

ME, OTHER = (Taker(f"test:{n}", "default", lambda func: True) for n in (1, 2))


def put(*scopes, priority=0, queue="default", key="", **amounts):
    needs = dict.fromkeys(scopes, 1) | amounts
    return arrive.enqueue(Call("f", "[[],{}]", *calls.place(queue, needs), -priority, 2, key))[0]


def take(taker=ME):
    return Claim(taker, takes=True, sweeps=True).run(passes=50).grant


def hand_off(grant, takes=True):
    return claim.hand_off(Ending.succeeded(grant), ME, takes=takes).grant


def elsewhere(work):
    found = []

    def run():
        try:
            found.append(work())
        except Exception as error:
            found.append(error)
        finally:
            connections.close_all()

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    return found[0]


@contextmanager
def open_transaction(work):
    ready, done = threading.Event(), threading.Event()

    def run():
        try:
            with transaction.atomic():
                work()
                ready.set()
                done.wait(20)
        finally:
            ready.set()
            connections.close_all()

    thread = threading.Thread(target=run)
    thread.start()
    ready.wait()
    try:
        yield
    finally:
        done.set()
        thread.join()
