"""A thread in each worker, for what must go on when other processes of its cluster have died."""

import threading
import time
from contextlib import suppress

from django.db import connections

from django_leases import conf
from django_leases.cluster import keeper
from django_leases.cluster.board import Board, Seat
from django_leases.signals import logger

# A worker whose deputy has been silent for this long may be frozen.
FROZEN_AFTER = 1.0
# How long the queue must be stuck before it is freed. It is longer, so that a frozen worker is seen first.
STUCK_AFTER = 2.0


class Deputy:
    def __init__(self, board: Board, seat: Seat) -> None:
        self.board, self.sentinel, self.seat = board, board.sentinel, seat
        self.in_database = threading.Lock()
        self._rest = min(0.5, conf.settings().lease_ttl / 10)
        self._rung_at = self._stuck_for = 0.0
        self._taken = 0

    def start(self) -> None:
        threading.Thread(target=self._run, name="django_leases deputy", daemon=True).start()

    def _run(self) -> None:
        while True:
            time.sleep(self._rest)
            self.seat.beat = time.monotonic()
            self._free_the_queue()
            if self.board.keeper_is_silent():
                self._stand_in()

    def _stand_in(self) -> None:
        """Does the keeper's work for this worker, and gets an idle one to start another."""
        with self.in_database, suppress(Exception):
            try:
                self.seat.enforce()
                if self.seat.token:
                    keeper.renew_seats([self.seat])
            finally:
                connections.close_all()
        is_free = not self.seat.busy and not self.sentinel.has_backlog()
        if is_free and time.monotonic() - self._rung_at > 1 and self.board.keeper_is_dead():
            self._rung_at = time.monotonic()
            self.board.relay.ring(1)

    def _free_the_queue(self) -> None:
        """An idle worker waits for a message with the queue's lock held. If it is killed, nobody frees that.

        The keeper cannot be left to do it: it may be dead too, and it takes a message to start another.
        """
        taken, before = self.board.taken(), self._taken
        # Counted in rests, not by the clock, which goes on while the whole host is frozen.
        self._stuck_for = self._stuck_for + self._rest if taken == before and self._is_mine_to_free() else 0
        self._taken = taken
        if self._stuck_for > STUCK_AFTER:
            self._stuck_for = 0
            if self.sentinel.unlock_backlog():
                logger.warning("A worker died while it waited for a message. The cluster's queue is free again.")

    def _is_mine_to_free(self) -> bool:
        """A live holder of the lock would take the message, unless it is frozen. The first idle worker acts for all."""
        if self.seat.busy or not (self.sentinel.has_backlog() and self.sentinel.is_backlog_locked()):
            return False
        dead = self.board.dead(own=self.seat)
        idle = [seat for seat in self.board.idle() if seat not in dead]
        return idle[:1] == [self.seat] and all(time.monotonic() - seat.beat < FROZEN_AFTER for seat in idle)
