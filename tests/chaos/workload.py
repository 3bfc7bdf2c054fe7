"""The processes that make work: one enqueues a share of the actions for each fault, and others call `lease()`."""

import random
import time
from contextlib import contextmanager, nullcontext, suppress
from itertools import count, groupby

from django.db import Error, connection, transaction

from django_leases import LeaseTimeout, lease
from tests.chaos import tasks
from tests.chaos.terms import METERED, SLOTS, TTL
from tests.harness import Journal, wait_until

# The seconds of short work in a share, whatever its size: enough to fill the limits for part of each round.
WORK = 3.0
KINDS = {"plain": 70, "flaky": 10, "fragile": 15, "awaiting": 5}
# The most actions in a share that each draw their own scopes.
MIXED = 60
BACKLOGS = [{"site": 1}, {"pool": 1}, {"provider:a": 1}, {"site": 1, "provider:b": 1}, {}]


def draw_needs(dice):
    odds = {"site": 0.5, "provider": 0.5, "tenant": 0.3, "pool": 0.15}
    families = [family for family, odd in odds.items() if dice.random() < odd]
    dice.shuffle(families)
    scopes = [dice.choice([scope for scope in SLOTS if scope.startswith(family)]) for family in families]
    return {scope: dice.randint(1, 3) if scope == "pool" else 1 for scope in scopes}


def draw_share(dice, labels, backlog=None):
    """Each action's kind and arguments: a mix over hundreds of lines, and then a backlog in a single one."""
    share = []
    for place, label in enumerate(labels):
        [kind] = dice.choices(list(KINDS), list(KINDS.values()))
        call = {"label": label, "needs": draw_needs(dice), "seconds": dice.expovariate(max(len(labels), 100) / WORK)}
        if place >= min(MIXED, 10 + len(labels) // 3):
            kind, call["needs"] = "plain", backlog
        elif kind == "flaky":
            call["script"] = dice.choices(["fail", "fail", "defer"], k=dice.randint(1, 4))
        elif place == 0:  # long enough to be renewed, and to be there when a fault strikes
            kind = dice.choice(["plain", "plain", "fragile", "awaiting"])
            call |= {"needs": {"slow": dice.randint(1, 2)}, "seconds": dice.choice([1, 1, 2, 2, 3, TTL + 1])}
        elif place == 1 and dice.random() < 0.3:
            kind = "overdue"
        elif place < 9:
            call["needs"][METERED] = dice.randint(1, 3)
        share.append((kind, call))
    dice.shuffle(share)
    return share


@contextmanager
def noting_errors(what):
    """The judge asks for the fault behind each."""
    began = time.monotonic()
    try:
        yield
    except Error as error:
        Journal.current().note("error", began=began, what=f"{what} raised {error!r}")
        connection.close()


def send(batch, *, atomic, bulk=False, rolls_back=False):
    """Enqueues the batch once. After an error nobody knows whether it was committed."""
    if connection.connection and not connection.is_usable():  # dropped while idle, by a fault that is long past
        connection.close()
    while True:
        with suppress(Error):
            connection.ensure_connection()
            break
        time.sleep(0.1)
    fate = "rolled back" if rolls_back else "in doubt"
    with noting_errors("enqueue"):
        with transaction.atomic() if atomic else nullcontext():
            for kind, group in groupby(batch, key=lambda pair: pair[0]):
                task, calls = getattr(tasks, kind), [call for _, call in group]
                if bulk:
                    task.enqueue_many(calls)
                else:
                    for call in calls:
                        task.enqueue(**call)
            if rolls_back:
                transaction.set_rollback(True)
        fate = fate if rolls_back else "committed"
    Journal.current().note("enqueued", fate=fate, kinds={call["label"]: kind for kind, call in batch})


def produce(seed, actions, rounds):
    dice, journal = random.Random(f"{seed} actions"), Journal.current()
    for number in range(rounds):
        wait_until(lambda: journal.is_open(f"rounds/{number}"), timeout=3600)  # noqa: B023
        labels = [f"a{n}" for n in range(actions * number // rounds, actions * (number + 1) // rounds)]
        # One line for several rounds, so that it is often the only one, and hands its slots on in a streak.
        share = draw_share(dice, labels, BACKLOGS[(seed + number // 8) % len(BACKLOGS)])
        singles, few, flood = share[:10], share[10:15], sorted(share[15:], key=lambda pair: pair[0])
        send(flood, atomic=True, bulk=True)
        send(few, atomic=True)
        undone = draw_share(dice, [f"undone{number}-{n}" for n in range(3)])
        send(undone, atomic=True, bulk=dice.random() < 0.5, rolls_back=True)
        for single in singles:
            time.sleep(dice.uniform(0, 0.15))
            send([single], atomic=False)


def call(name):
    """Takes one lease after another, and stops working as soon as it is told that one is lost."""
    dice, journal = random.Random(name), Journal.current()
    for number in count():
        if journal.is_open("closing"):
            return
        label, needs = f"lease-{name}-{number}", draw_needs(dice) or {METERED: 1}
        needs, seconds = ({"slow": 1}, dice.uniform(1, 3)) if dice.random() < 0.05 else (needs, dice.uniform(0, 0.15))
        with noting_errors("lease()"), suppress(LeaseTimeout):
            timeout = dice.choice([0, 0.5, 5])
            with lease(needs, timeout=timeout) as held, journal.run(label, held.token, needs=needs) as beat:
                for pause in tasks.pauses(seconds):
                    if held.lost:
                        break
                    beat()
                    time.sleep(pause)
            journal.note("released", label=label, lost=held.lost)
        time.sleep(dice.uniform(0, 0.2))
