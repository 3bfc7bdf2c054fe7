"""One process beside each cluster's workers. It renews their leases, reclaims, promotes and rings.

It is a process because a worker's threads stop when C code holds the GIL, and end when the worker is recycled.
Each of its jobs has a thread, so that a slow query in one cannot make a lease lapse.
"""

import gc
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from django.db import Error, connections
from django.db.models import Q

from django_leases import conf, db, engine
from django_leases.cluster.attempt import ending_after, follow_up, interruption
from django_leases.cluster.board import Board, Seat, Why
from django_leases.cluster.chores import Chores
from django_leases.declare import registry
from django_leases.models import Cluster, State, Stop
from django_leases.protocol import bell, pulse, registration, renew
from django_leases.protocol.choose import Taker
from django_leases.protocol.claim import Claim
from django_leases.protocol.grant import Grant
from django_leases.protocol.release import Ending
from django_leases.signals import logger

# How often it asks the database what is new.
PULSE = 0.7
# What falls due within this long of a sweep waits for the next, so that dense ticks share one.
GATHER = 0.05
# A cluster is deaf when messages lie beside idle workers for this long.
DEAF_AFTER = 3.0
# A doorbell that has not been answered for this long is taken for lost.
LOST_AFTER = 2.0


def start(board: Board) -> None:
    """Forks a keeper, unless there is one. It is nobody's child, so it outlives this worker."""
    if not board.keeper_is_dead():
        return
    board.header.beat = time.monotonic()
    connections.close_all()
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        if not os.fork() and board.become_keeper():
            gc.freeze()  # the worker's objects must never be finalised here: they would close its sockets
            # It ends with the last worker, so that it can still clean up after a signal to the whole group.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            Keeper(board).keep()
    except BaseException:
        logger.exception("The keeper has failed. A worker will start another.")
    finally:
        os._exit(0)


def renew_seats(seats: list[Seat]) -> None:
    """Renews the leases that need it, and passes on any request to stop."""
    ttl, now = conf.settings().lease_ttl, time.monotonic()
    # Most leases are over before anyone need ask about them.
    held = {token: seat for seat in seats if (token := seat.token) and seat.good_until - now < ttl - 0.2}
    if not held:
        return
    due = [token for token, seat in held.items() if seat.lapses_at() - now < ttl * 0.75]
    standings = renew.renew({token: seat.action_id for token, seat in held.items()}, due, ttl)
    for token, seat in held.items():
        renewed, stop = standings.get(token, (False, Stop.REVOKE))
        if renewed:
            seat.renewed_until, seat.renewed_token = now + ttl, token
        if stop and seat.token == token:
            seat.ask_to_stop(token, Why.CANCELLED if stop == Stop.CANCEL else Why.LOST)


class Keeper:
    def __init__(self, board: Board) -> None:
        self.board, self.sentinel, self.queue = board, board.sentinel, engine.own_queue()
        self.taker = Taker("", self.queue, registry.knows)
        self.deaths: dict[tuple[str, int, Why | None], float] = {}  # and when each was seen
        self.alarm = threading.Event()  # cuts the sweep's rest short
        self.is_stopping = self.is_deaf = self.has_ended = False
        self._heard = self._manned = time.monotonic()
        self._taken = 0
        self._report: tuple[object, float] = None, 0.0
        self._reporting = threading.Lock()

    def keep(self) -> None:
        for job in self.sweep, self.renew, Chores(self.board).run:
            threading.Thread(target=self._repeat, args=[job], name=job.__qualname__, daemon=True).start()
        while self.watch():
            time.sleep(min(0.05, conf.settings().lease_ttl / 50))
        leaving = threading.Thread(target=self.leave, daemon=True)
        leaving.start()
        leaving.join(5)  # the database may be away

    def _repeat(self, job: Callable[[], float]) -> None:
        last_error = None
        while not self.has_ended:
            try:
                rest, last_error = job(), None
            except Exception as error:
                if repr(error) != last_error:
                    hint = " Is the database up, and has `manage.py migrate` been run?" * isinstance(error, Error)
                    logger.error("The keeper will try again: %s%s", error, hint, exc_info=not hint)
                rest, last_error = 0.5, repr(error)
                with suppress(Error):
                    connections.close_all()
            for conn in connections.all(initialized_only=True):
                conn.queries_log.clear()
            if job != self.sweep:
                time.sleep(rest)
            elif self.alarm.wait(rest):
                self.alarm.clear()

    def watch(self) -> bool:
        """Stops overdue bodies and notices dead workers, with no query. False once the cluster has ended."""
        board = self.board
        now = board.header.beat = time.monotonic()
        self.is_stopping = self.is_stopping or self.sentinel.is_stopping()
        for seat in board.dead():
            if seat.busy:
                self.deaths[board.holder(seat.pid), seat.token, seat.why_stop()] = now
                self.alarm.set()
            seat.token = seat.pid = 0
        for seat in (seats := board.occupied()):
            seat.enforce()
        self._listen(now)
        self._manned = now if seats else self._manned
        # The sentinel replaces workers within its guard cycle, unless it has gone.
        return bool(seats) or (not self.is_stopping and now - self._manned < 2 + engine.guard_cycle())

    def _listen(self, now: float) -> None:
        taken = self.board.taken()
        if taken != self._taken or not self.board.idle() or not self.sentinel.has_backlog():
            self._taken, self._heard = taken, now
        self.is_deaf = now - self._heard > DEAF_AFTER

    def renew(self) -> float:
        renew_seats(self.board.occupied())
        self._report_in()
        return min(0.25, conf.settings().lease_ttl / 10)

    def _report_in(self) -> None:
        interval, now = min(5, conf.settings().lease_ttl / 2), time.monotonic()
        idle = 0 if self.is_stopping else len(self.board.idle())
        news = idle, self.is_deaf
        with self._reporting:
            if self.has_ended or (news == self._report[0] and now - self._report[1] < interval):
                return
            pulse.report(
                self.sentinel.id,
                idle=idle,
                deaf=self.is_deaf,
                ttl=max(3 * interval, 5),
                new=lambda: {
                    "queue": self.queue,
                    "host": socket.gethostname(),
                    "pid": self.sentinel.pid,
                    "workers": self.sentinel.workers,
                    "started_at": registration.process_start(),
                },
            )
            self._report = news, now

    def sweep(self) -> float:
        """Returns how long until the next one."""
        self._bury()
        found = pulse.take(self.queue)
        if found.has_expired:
            for ending in renew.reclaim_expired():
                follow_up(ending)
        idle = 0 if self.is_stopping or self.sentinel.has_backlog() else len(self.board.idle())
        if found.bell_age is None or (idle and found.bell_age > LOST_AFTER):
            bell.reset(self.queue)
        if not (found.has_work or found.has_expired):
            return min(PULSE, max(found.next_in, GATHER))
        done = Claim(self.taker, sweeps=True).run(passes=1)
        if idle and (wanted := done.wanted.pop(self.queue, 0)):
            self.board.relay.ring(min(idle, wanted))
        bell.ring(done.wanted)
        next_in = max(found.next_in, GATHER)
        return 0.002 if done.again else max(0.005, min(PULSE, next_in, done.wake_in or PULSE))

    def _bury(self) -> None:
        """Ends the leases of dead workers at once, and looks again for a while: a claim may still be on its way."""
        for death, seen_at in list(self.deaths.items()):
            holder, token, why = death

            def ending_of(grant: Grant, token: int = token, why: Why | None = why) -> Ending:
                if why and grant.token == token:
                    return ending_after(grant, interruption(why), db.now())
                return Ending.crashed(grant, f"Its worker, {grant.holder}, died.", db.now())

            for ending in renew.reclaim(Q(state=State.RUNNING, holder=holder), ending_of):
                follow_up(ending)
            if time.monotonic() - seen_at > 6:
                self.deaths.pop(death, None)

    def leave(self) -> None:
        with self._reporting, suppress(Error):
            self.has_ended = True
            Cluster.objects.filter(pk=self.sentinel.id).delete()
            self._bury()
