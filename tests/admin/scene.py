"""States for the pages to show, reached through the real transitions but with no cluster."""

import json
import math
import random

from django.db.models import F
from django_q.models import Schedule

from django_leases import action, calls, db, register_routine, set_limit
from django_leases.models import Action, Cluster, Sample, State
from django_leases.protocol import arrive, claim, registration
from django_leases.protocol.choose import Taker
from django_leases.protocol.release import Ending

LIMITS = {
    "site": 12,
    "provider:openai": 4,
    "provider:anthropic": {"slots": 6, "rate": "50/m"},
    "tokens:openai": "90000/m",
    "tenant:*": 5,
    "webhooks": 2,
}


@action(scopes=[])
def chore():
    pass


def enqueue(*scopes, func="docs.tasks.summarize", priority=0, run_after=None, amounts=None, **kwargs):
    place = calls.place("default", dict.fromkeys(scopes, 1) | (amounts or {}))
    call = calls.Call(func, json.dumps([[], kwargs]), *place, tier=-priority, run_after=run_after)
    return arrive.insert(call)[0]


def start(holder="worker-1:4021"):
    """Grants the next lease, as a worker would."""
    return claim.Claim(Taker(holder, None, lambda func: True), takes=True, sweeps=True).run(passes=10).grant


def fail(grant, message="the provider answered 502", state=State.FAILED, delay=0):
    try:
        raise ConnectionError(message)
    except ConnectionError as error:
        claim.hand_off(Ending.of(grant, state, "failed", db.now(), error, delay=delay))
    return grant.id


def succeed(grant, result=None):
    claim.hand_off(Ending.succeeded(grant, json.dumps(result)))
    return grant.id


def cluster(host="worker-1", workers=8, idle=3, up=7500):
    now = db.now()
    times = {"started_at": now - up, "seen_at": now, "expires_at": now + 600}
    Cluster.objects.create(
        id=host, queue="default", host=host, pid=4000, keeper_pid=4001, workers=workers, idle=idle, deaf=False, **times
    )


def routine(name, **trigger):
    register_routine(name, chore, **(trigger or {"cron": "0 0 1 1 *"}))
    return Action.objects.get(routine=name, tip=True)


def copy_tick(name):
    """What restoring a backup does."""
    tick = Action.objects.filter(routine=name, tip=True).latest("pk")
    tick.pk = None
    tick.save()
    return tick.pk


def schedules(func="reports.tasks.send_digest", number=2):
    same = {"func": func, "schedule_type": Schedule.MINUTES, "minutes": 15, "name": "digest"}
    return [Schedule.objects.create(**same).pk for _ in range(number)]


def busy():
    """A document pipeline that its provider holds up. It needs `LIMITS`, and returns an action that failed."""
    dice = random.Random(5)
    cluster("worker-1", idle=3)
    cluster("worker-2", idle=4, up=93_600)
    for number in range(3):
        enqueue("site", "tenant:acme", func="docs.tasks.extract", doc_id=880 + number)
        succeed(start(), {"pages": 12, "language": "de"})
    failed = enqueue("site", "provider:openai", "tenant:globex", doc_id=901, provider="openai")
    for state in State.DEFERRED, State.DEFERRED, State.FAILED:
        fail(start(), state=state)
    _spread(failed)
    enqueue("webhooks", func="hooks.tasks.deliver", url="https://example.com/hook")
    fail(start(), "the receiver answered 503", State.DEFERRED, delay=240)
    for number in range(5):
        enqueue("site", "provider:anthropic", "tenant:initech", func="docs.tasks.classify", doc_id=950 + number)
    for number in range(146):
        tenant = ["tenant:acme", "tenant:acme", "tenant:globex"][number % 3]
        tokens = {"tokens:openai": dice.randrange(9000, 16000)}
        enqueue("site", "provider:openai", tenant, amounts=tokens, doc_id=1000 + number, provider="openai")
    for number in range(9):
        start(f"worker-{number % 2 + 1}:{4021 + number}")
    set_limit("provider:anthropic", "8, 50/m")
    Action.objects.filter(state=State.WAITING).update(since=F("since") - 400 + (F("id") - failed) * 2)
    Action.objects.filter(state=State.RUNNING).update(started_at=F("started_at") - 7, expires_at=F("expires_at") + 25)
    routine("docs.tasks.sync_inbox", every=300)
    routine("billing.tasks.close_day", cron="30 1 * * *", timezone="America/New_York")
    routine("search.tasks.reindex", cron="15 7 * * 6")
    registration.pause_routine("search.tasks.reindex")
    _last_hour(dice)
    return failed


def _spread(action_id):
    """Gives an action's attempts the times that real ones would have."""
    row, now = Action.objects.get(pk=action_id), db.now()
    times = [(now - 180, now - 168), (now - 150, now - 131), (now - 95, now - 65)]
    history = [a | {"started": began, "ended": ended} for a, (began, ended) in zip(row.attempts, times, strict=True)]
    Action.objects.filter(pk=action_id).update(enqueued_at=now - 205, since=now - 65, history=json.dumps(history))


def _last_hour(dice):
    now, samples = int(db.now()), []
    for step in range(240):
        burst = 260 * math.exp(-(((step - 70) / 22) ** 2)) + max(0, step - 165) * 1.9
        waiting = round(burst * dice.uniform(0.9, 1.1))
        openai, other = 4 if waiting > 5 else dice.randint(1, 2), dice.randint(1, 3) + 3 * (step > 200)
        scopes = {"provider:openai": [openai, 4, waiting], "site": [openai + other, 12, waiting]}
        scopes |= {"provider:anthropic": [other, 8, 9], "tenant:acme": [openai // 2, 5, 0]}
        samples.append(Sample(at=now - (239 - step) * 15, running=openai + other, waiting=waiting, scopes=scopes))
    Sample.objects.bulk_create(samples)
