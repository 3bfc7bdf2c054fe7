"""The faults. Each strikes only processes and servers that this run has started, and is mended before it returns."""

import json
import os
import signal
import time
from contextlib import contextmanager, suppress
from dataclasses import asdict

import psutil
from django.db import Error, connection

import django_leases
from tests.chaos.apps import trap_path
from tests.chaos.record import Fault
from tests.chaos.terms import SLOTS, TTL
from tests.harness import wait_until

# How many of each kind there are in a deck, and what the kind needs.
DECK = {
    "kill worker": (3, None),
    "kill keeper": (1, None),
    "kill keeper and worker": (1, None),
    "kill cluster": (1, None),
    "kill caller": (1, None),
    "kill in transaction": (1, None),
    "kill after commit": (1, None),
    "stop cluster": (1, None),
    "freeze worker": (1, None),
    "freeze keeper": (1, None),
    "freeze cluster": (2, None),
    "freeze caller": (1, None),
    "freeze in transaction": (2, "server"),
    "freeze after commit": (1, "server"),
    "restart database": (1, "server"),
    "drop connections": (2, "server"),
    "lose commit reply": (3, "server"),
    "restart broker": (1, "redis"),
    "lose messages": (1, None),
    "double messages": (1, None),
    "change limit": (2, None),
}


def deal(dice, number, has, only=()):
    """The kinds of a run's faults. Every kind comes once before any comes again."""
    counts = {kind: count for kind, (count, need) in DECK.items() if need in {None, *has} and kind in (only or DECK)}
    kinds = []
    while len(kinds) < number:
        for layer in range(max(counts.values())):
            cards = [kind for kind, count in counts.items() if count > layer]
            kinds += dice.sample(cards, len(cards))
    return kinds[:number]


def look_for(condition, seconds):
    with suppress(AssertionError):
        return wait_until(condition, seconds, interval=0.01)


def insist(query):
    """Another fault may have taken the database away."""
    deadline = time.monotonic() + 60
    while True:
        try:
            return query()
        except Error:
            if time.monotonic() > deadline:
                raise
            connection.close()
            time.sleep(0.1)


def keeper_of(host):
    """A keeper is nobody's child. The table of clusters would not do: it lags, and may be down."""
    pids = set(host.pids())
    for pid in pids - {host.process.pid}:
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(pid).ppid() not in pids:
                return pid
    return None


class Strike:
    """One fault. It reaches the journal only if it has found its target."""

    def __init__(self, stage, kind, dice):
        self.stage, self.journal, self.kind, self.dice = stage, stage.journal, kind, dice

    def __call__(self):
        try:
            getattr(self, self.kind.replace(" ", "_"))()
        finally:
            connection.close()

    @contextmanager
    def noted(self, effect="", host=None, **details):
        fault = Fault(
            kind=self.kind, effect=effect, began=time.monotonic(), ended=0, group=host and host.group, **details
        )
        yield fault
        fault.ended = time.monotonic()
        self.journal.note("fault", fault=asdict(fault))

    def at_work(self, host, patience=2):
        """A process of this host that is in a body now, if one soon is."""

        def look():
            with self.journal.path.open("rb") as file:
                file.seek(max(0, self.journal.path.stat().st_size - 8000))
                entries = [json.loads(line) for line in file.read().split(b"\n")[1:-1]]
            latest = {entry["pid"]: entry for entry in entries}.values()
            fresh = (e for e in latest if e["event"] == "beat" and e["time"] > time.monotonic() - 0.1)
            return next((entry["pid"] for entry in fresh if host.owns(entry["pid"])), None)

        return look_for(look, patience)

    def worker_of(self, host):
        busy = self.dice.random() < 0.7 and self.at_work(host)
        return busy or self.dice.choice(wait_until(host.workers))

    def keeper_of(self, host):
        self.at_work(host)
        if not (pid := look_for(lambda: keeper_of(host), 3 * TTL)):
            self.stage.remark("keeper missing", f"{host.log_path.name} has had none for {3 * TTL} s")
        return pid

    # Kills

    def kill(self, host, *pids):
        with self.noted("kill", host, pid=pids[-1]):
            for pid in filter(host.owns, pids):
                with suppress(ProcessLookupError):  # recycled
                    os.kill(pid, signal.SIGKILL)

    def kill_worker(self):
        with self.stage.borrow("cluster", self.dice) as host:
            self.kill(host, self.worker_of(host))

    def kill_keeper(self):
        with self.stage.borrow("cluster", self.dice) as host:
            if keeper := self.keeper_of(host):
                self.kill(host, keeper)

    def kill_keeper_and_worker(self):
        with self.stage.borrow("cluster", self.dice) as host:
            if keeper := self.keeper_of(host):
                self.kill(host, keeper, self.worker_of(host))

    def kill_cluster(self, role="cluster"):
        with self.stage.borrow(role, self.dice) as host:
            self.at_work(host)
            with self.noted("kill", host):
                host.kill()

    def kill_caller(self):
        self.kill_cluster("caller")

    def stop_cluster(self):
        with self.stage.borrow("cluster", self.dice) as host, self.noted():
            self.stage.stop(host)

    # Freezes

    def freeze(self, host, pid=None):
        """Most outlast the TTL. The others must cost nothing."""
        seconds = TTL + self.dice.uniform(1, 2) if self.dice.random() < 0.7 else self.dice.uniform(0.2, TTL / 4)
        with suppress(ProcessLookupError), self.noted("freeze", host, pid=pid):
            insist(lambda: host.freeze(pid))
            time.sleep(seconds)
            host.thaw()

    def freeze_worker(self):
        with self.stage.borrow("cluster", self.dice) as host:
            self.freeze(host, self.worker_of(host))

    def freeze_keeper(self):
        with self.stage.borrow("cluster", self.dice) as host:
            if keeper := self.keeper_of(host):
                self.freeze(host, keeper)

    def freeze_cluster(self, role="cluster"):
        with self.stage.borrow(role, self.dice) as host:
            self.at_work(host)
            self.freeze(host)

    def freeze_caller(self):
        self.freeze_cluster("caller")

    # Traps, which the victim springs itself

    def trap(self, host, moment, deed):
        """Returns the victim's note, or None if the moment never came."""
        path, armed = trap_path(self.journal, host.group), time.monotonic()
        path.with_suffix(".new").write_text(f"{moment} {deed}")
        path.with_suffix(".new").rename(path)
        look_for(lambda: not path.exists(), TTL)
        with suppress(FileNotFoundError):
            return path.unlink()
        return wait_until(lambda: self.stage.sprung(host, armed))

    def trip(self, effect, moment, deed, role="cluster", seconds=0):
        with self.stage.borrow(role, self.dice) as host:
            self.trip_on(host, effect, moment, deed, seconds)

    def trip_on(self, host, effect, moment, deed, seconds=0):
        if note := self.trap(host, moment, deed):
            with self.noted(effect, host, pid=None if deed == "freeze-host" else note["pid"]) as fault:
                fault.began = note["time"]
                time.sleep(seconds)
                host.thaw()

    def kill_in_transaction(self):
        self.trip("kill", "claiming", "die")

    def kill_after_commit(self):
        self.trip("kill", "committed", "die")

    def freeze_in_transaction(self):
        role, moment = self.dice.choice([("cluster", "claiming"), ("cluster", "locking"), ("caller", "claiming")])
        self.trip("freeze", moment, self.dice.choice(["freeze", "freeze-host"]), role, TTL + 2)

    def freeze_after_commit(self):
        role = self.dice.choice(["cluster", "cluster", "caller"])
        self.trip("freeze", "committed", self.dice.choice(["freeze", "freeze-host"]), role, TTL + 2)

    def lose_commit_reply(self):
        role = self.dice.choice(["cluster", "cluster", "cluster", "caller", "producer"])
        if role == "producer":
            with self.stage.lock_for(role):
                self.trip_on(self.stage.producer, "disconnect", "committed", "disconnect")
        else:
            self.trip("disconnect", "committed", "disconnect", role)

    # Servers

    def restart(self, server, effect):
        with self.stage.lock_for(server), self.noted(effect):
            server.stop()
            time.sleep(self.dice.choice([0, 0, 1, TTL + 1]))
            server.start()

    def restart_database(self):
        self.restart(self.stage.database, "outage")

    def restart_broker(self):
        self.restart(self.stage.redis, "")

    def drop_connections(self):
        with self.noted("disconnect"):
            for _ in range(3):
                insist(drop_others)
                time.sleep(self.dice.uniform(0, 0.3))

    def spoil_messages(self, gate):
        with self.stage.lock_for(gate), self.noted():
            self.journal.open(gate)
            time.sleep(3)
            self.journal.close(gate)

    def lose_messages(self):
        self.spoil_messages("lose")

    def double_messages(self):
        self.spoil_messages("double")

    def change_limit(self):
        scope = self.dice.choice(["site", "site", "pool", "provider:a", "provider:b", "tenant:0"])
        slots = max(SLOTS[scope] + self.dice.randint(-2, 2), 3 if scope == "pool" else 1)
        with self.stage.lock_for(scope), self.noted("limit", scope=scope, slots=slots):
            insist(lambda: django_leases.set_limit(scope, slots))


def drop_others():
    """The server is this run's own, and so is every connection to it."""
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            others = "datname = current_database() AND pid <> pg_backend_pid()"
            cursor.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")
            return
        cursor.execute("SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID()")
        for (other,) in cursor.fetchall():
            with suppress(Error):  # it has just left
                cursor.execute("KILL %s", [other])
