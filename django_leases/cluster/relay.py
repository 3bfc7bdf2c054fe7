"""Doorbells for a cluster's own workers. Through the broker, a busy cluster could fetch them.

A process that is killed while it writes to django-q2's queue keeps the queue's lock, and the cluster is deaf for
good. So whoever rings writes to a pipe, which takes no lock, and the queue's one writer, the pusher, passes it on.
"""

import atexit
import os
import threading
from contextlib import suppress

from django_leases.engine import Sentinel


class Relay:
    def __init__(self, sentinel: Sentinel) -> None:
        self.sentinel = sentinel
        self._reader, self._writer = os.pipe()
        os.set_blocking(self._writer, False)
        self._passing = threading.Lock()
        sentinel.in_each_pusher(self._start)

    def ring(self, count: int) -> None:
        with suppress(BlockingIOError):  # the pipe is full of doorbells
            os.write(self._writer, bytes(count))

    def _start(self) -> None:
        # A pusher empties its buffer as it exits. A doorbell put after that would take a place in the queue for good.
        atexit.register(self._passing.acquire)
        threading.Thread(target=self._pass_on, name="django_leases relay", daemon=True).start()

    def _pass_on(self) -> None:
        while doorbells := os.read(self._reader, 4096):
            with self._passing:
                self.sentinel.put_doorbells(len(doorbells))
