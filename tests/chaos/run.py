"""One run, from an empty database to a closed journal."""

import json
import random
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from django.core.management import call_command

from django_leases import LeaseTimeout, lease, reset_limit
from django_leases.models import FINISHED, Action, LeaseSlot
from tests.chaos import faults
from tests.chaos.stage import Stage
from tests.chaos.terms import ROUTINES, SLOTS, TTL
from tests.harness import Site

# Faults at once. There is one cluster more, so that work can always go on.
LANES = 2
# The least time between two faults.
PACE = 1.5
# How long the backlog may stand still before it counts as stuck.
STUCK = 5 * TTL
PROBE = 0.01
# What the bodies and the faults raise. Anything else in a log is a surprise.
EXPECTED = re.compile(
    r"tests\.chaos\.|django_leases\.exceptions\.(ActionTimeout|WorkerLost|LeaseLost)|asyncio\.exceptions\.Cancelled"
    r"|django_leases\.exceptions\.LeaseTimeout"  # the context of an outage that strikes as a caller leaves its line
    r"|psycopg\.|sqlite3\.OperationalError: database is locked"
    r"|MySQLdb\.(Operational|Interface)|django\.db\.utils\.(Operational|Interface|Internal)Error"
    r"|redis\.exceptions\.(Connection|BusyLoading)|Connection(Refused|Reset)Error|BrokenPipeError"
)
RAISED = re.compile(r"^  File .*\n(?:    .*\n)*([\w.]+(?::.*)?)$", re.MULTILINE)
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"timed": {"()": "tests.chaos.apps.JournalTime"}},
    "handlers": {"log": {"class": "logging.StreamHandler", "formatter": "timed"}},
    "root": {"handlers": ["log"], "level": "WARNING"},
    "loggers": {"django-q": {"level": "INFO"}, "django": {"level": "WARNING"}},
}


def perform(options, directory, database, redis, broker):
    """Returns the journal."""
    call_command("migrate", verbosity=0)
    (directory / "steps").mkdir()
    (directory / "rounds").mkdir()
    with Site(directory) as site:
        site.configure(
            INSTALLED_APPS=["django_q", "django_leases", "tests.chaos"],
            Q_CLUSTER={"poll": 0.2, "guard_cycle": 0.5},  # django-q2's defaults
            CHAOS={"broker": broker, "break_fence": options.break_fence},
            LOGGING=LOGGING,
        )
        stage, done = Stage(site, options.seed, database, redis), threading.Event()
        site.callback(done.set)
        threading.Thread(target=watch_the_machine, args=[site.journal, done], daemon=True).start()
        stage.open(options.actions, max(options.faults, 1))
        strike(stage, options)
        calm = time.monotonic()
        stage.producer.results(timeout=600)
        drain(stage, calm)
        close(stage, calm)
    return site.journal


def watch_the_machine(journal, done):
    """Times a little computing now and then, so that a stall for want of a processor can be told from a fault."""
    while not done.wait(1):
        began, spent = time.monotonic(), time.thread_time()
        while time.thread_time() - spent < PROBE:
            pass
        journal.note("probe", slowdown=(time.monotonic() - began) / PROBE)


def strike(stage, options):
    """Each fault releases a share of the actions, and waits for the earlier shares, so that the two end together."""
    dice = random.Random(f"{options.seed} faults")
    lanes, strikes = threading.Semaphore(LANES), []
    stage.journal.open("rounds/0")
    faults.look_for(lambda: stage.runs("a"), STUCK)
    with ThreadPoolExecutor(LANES) as pool:
        for number, kind in enumerate(faults.deal(dice, options.faults, options.has, options.only)):
            lanes.acquire()
            stage.journal.open(f"rounds/{number}")
            time.sleep(dice.uniform(0.1, 0.5))
            strikes.append(pool.submit(faults.Strike(stage, kind, random.Random(dice.random()))))
            strikes[-1].add_done_callback(lambda _: lanes.release())
            time.sleep(PACE - 0.3)
            for _ in range(TTL):
                if len(stage.runs("a")) >= options.actions * (number - 5) / options.faults:
                    break
                time.sleep(0.5)
            for failed in (future for future in strikes if future.done()):
                failed.result()
    for future in strikes:
        future.result()


def drain(stage, calm):
    pending = Action.objects.filter(routine="").exclude(state__in=FINISHED)
    least, moved = float("inf"), time.monotonic()
    while (left := faults.insist(pending.count)) and time.monotonic() - moved < STUCK:
        if left < least:
            least, moved = left, time.monotonic()
        time.sleep(0.5)

    def all_have_ticked():
        return {run.details["routine"] for run in stage.runs("tick-") if run.started > calm} == set(ROUTINES)

    faults.look_for(all_have_ticked, STUCK)


def close(stage, calm):
    stage.journal.open("closing")
    for (role, _), host in stage.hosts.items():
        if role == "caller" and host.wait():
            stage.remark("host ended", f"{host.log_path.name} failed")
    closed = time.monotonic()
    stage.stop(*(host for (role, _), host in stage.hosts.items() if role == "cluster"))
    check_for_leaks(stage)
    for host in stage.site.hosts:
        for raised in sorted({raised for raised in RAISED.findall(host.log) if not EXPECTED.match(raised)}):
            stage.remark("traceback", f"{host.log_path.name}: {raised}")
    epoch = time.time() - time.monotonic()
    rows = [outcome_of(action, epoch) for action in Action.objects.order_by("pk").iterator()]
    seen = set()
    for label, *_ in rows:
        if label in seen:
            stage.remark("enqueued twice", label)
        seen.add(label)
    stage.journal.note("closed", outcomes=rows, epoch=epoch, calm=calm, closed=closed)


def check_for_leaks(stage):
    """With everything stopped, one caller can have every slot. The last fault's dead may hold some for a TTL."""
    for scope in SLOTS:
        reset_limit(scope)
    try:
        with lease(SLOTS, timeout=2 * TTL):
            pass
    except LeaseTimeout as error:
        stage.remark("slot leaked", str(error))
    for slot in LeaseSlot.objects.all():
        stage.remark("slot leaked", str(slot))


def outcome_of(action, epoch):
    label = f"tick-{action.pk}" if action.routine else json.loads(action.arguments)[1]["label"]
    crashes = [
        (int(attempt["holder"].split(":")[1]), attempt["started"] - epoch, attempt["ended"] - epoch)
        for attempt in action.attempts
        if attempt["outcome"] == "crashed"
    ]
    return label, action.state, json.loads(action.result or "null"), crashes
