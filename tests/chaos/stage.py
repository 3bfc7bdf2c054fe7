"""The deployment under test: its hosts, kept at full strength as a process manager would."""

import os
import signal
import subprocess
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from itertools import count

from tests.chaos import workload
from tests.chaos.terms import TTL
from tests.harness import wait_until

# Each differs from the stock settings in its own way.
CLUSTERS = [
    {"env": {"CLOCK_SKEW": "300"}},
    {"DATABASES": {"default": {"CONN_MAX_AGE": None}}},
    {"DATABASES": {"default": {"CONN_MAX_AGE": 60, "CONN_HEALTH_CHECKS": True}}},
]
HOSTS = {"cluster": len(CLUSTERS), "caller": 2}
WORKERS = 4


class Stage:
    def __init__(self, site, seed, database, redis):
        self.site, self.journal, self.seed = site, site.journal, seed
        self.database, self.redis = database, redis
        self.hosts = {}  # by role and number
        self._borrowed = set()
        self._locks = defaultdict(threading.Lock)
        self._serials = count()

    def lock_for(self, thing):
        return self._locks[thing]

    def remark(self, kind, text):
        self.journal.note("remark", kind=kind, text=text)

    def open(self, actions, rounds):
        for role, number in HOSTS.items():
            for index in range(number):
                self._start(role, index)
        for place in self.hosts:
            self._wait_for(*place)
        self.producer = self.site.spawn(workload.produce, self.seed, actions, rounds)

    def _start(self, role, index):
        with self.lock_for(self.site):
            if role == "caller":
                self.hosts[role, index] = self.site.spawn(workload.call, f"{self.seed}.{next(self._serials)}")
            else:
                self.hosts[role, index] = self.site.cluster(WORKERS, **CLUSTERS[index])

    def _wait_for(self, role, index):
        if role == "cluster":
            wait_until(lambda: len(self.hosts[role, index].workers()) == WORKERS)

    @contextmanager
    def borrow(self, role, dice):
        """A host that no other fault has. If the fault ends it, another takes its place."""
        with self.lock_for(role):
            place = dice.choice([place for place in self.hosts if place[0] == role and place not in self._borrowed])
            self._borrowed.add(place)
        self._replace_if_ended(place, is_expected=False)
        yield self.hosts[place]
        self._replace_if_ended(place, is_expected=True)
        self._borrowed.remove(place)

    def _replace_if_ended(self, place, *, is_expected):
        host = self.hosts[place]
        if host.process.poll() is not None:
            if not is_expected:
                self.remark("host ended", f"{host.log_path.name} ended by itself")
            host.kill()
            with self.lock_for(self.redis or self.database):  # django-q2 does not start without its broker
                self._start(*place)
                self._wait_for(*place)

    def stop(self, *hosts):
        """Stops clusters as a deploy does, which must cost no lease."""
        for host in hosts:
            if host.process.poll() is not None:
                self.remark("host ended", f"{host.log_path.name} ended by itself")
            host.terminate()
        for host in hosts:
            try:
                host.wait(30 + 2 * TTL)  # django-q2's pusher rests for ten seconds after an error
            except subprocess.TimeoutExpired:
                self.remark("hang", f"{host.log_path.name} did not stop, at {time.monotonic():.3f}: {host.pids()}")
                self.dump_stacks(host)
                host.kill()

    def dump_stacks(self, host):
        """Into the host's log."""
        for pid in host.pids():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGUSR1)
            time.sleep(0.1)

    def sprung(self, host, since):
        with self.lock_for(self.journal):
            notes = self.journal.notes("trap")
        return next((note for note in notes if note["group"] == host.group and note["time"] >= since), None)

    def runs(self, prefix):
        with self.lock_for(self.journal):
            return self.journal.runs(prefix)
