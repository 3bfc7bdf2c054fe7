"""A django-q2 worker that answers a doorbell: it claims, runs, and hands each lease on in place."""

import os
import signal
import time

from django.db import close_old_connections

from django_leases import conf, db, engine
from django_leases.cluster import inline, keeper
from django_leases.cluster.attempt import Attempt, follow_up
from django_leases.cluster.board import INTERRUPT, Board
from django_leases.cluster.deputy import Deputy
from django_leases.cluster.relay import Relay
from django_leases.db import dialects
from django_leases.declare import registry
from django_leases.engine import Sentinel
from django_leases.protocol import claim
from django_leases.protocol.choose import Taker
from django_leases.protocol.claim import Claim
from django_leases.protocol.grant import Grant
from django_leases.signals import logger

# After this long a worker goes back to django-q2, if a message is waiting there and no other worker is free.
TURN = 0.5
# How often a worker looks whether it should go back.
GLANCE = 0.05
# A worker waits in place for a rate that will allow a start within this long.
LINGER = 0.25
# How often a long turn applies CONN_MAX_AGE and the health checks, as Django does between requests.
CONNECTION_AGE = 5.0

_relay: Relay | None = None
_board: Board | None = None
_worker: Worker | None = None


def answer() -> None:
    """The doorbell. It never fails: django-q2 would store that among the user's tasks."""
    if not _worker or engine.is_sync():
        inline.run_due()
        return
    try:
        _worker.take_turn()
    except Exception:
        logger.exception("A worker could not claim. The keeper will ring again.")


def before_fork() -> None:
    """django-q2 sends no signal in the sentinel, but its first fork comes before any worker."""
    global _relay, _board
    if not (sentinel := Sentinel.find()):
        return
    if not _relay or _relay.sentinel.id != sentinel.id:
        _relay, _board = Relay(sentinel), None
    _board = _board or Board(_relay)  # on a full disk this fails and is tried again, but the pusher keeps its relay


def on_spawn(**kwargs: object) -> None:
    global _worker
    # `async_task(sync=True)` sends this signal too, from inside whichever process called it.
    if _worker or engine.is_sync() or engine.role() != "worker":
        return
    if not _board:
        raise RuntimeError("The cluster could not make the file that its workers share. The cause is logged above.")
    _worker = Worker(_board)


def on_message(task: dict[str, object], **kwargs: object) -> None:
    if _worker and not task.get("sync"):
        _worker.seat.busy = True
        _worker.seat.taken += 1
        if task["func"] is not answer:
            _keep_connection(0)
            close_old_connections()


def on_message_done(task: dict[str, object], **kwargs: object) -> None:
    if _worker and not task.get("sync"):
        _worker.seat.busy = False


def _keep_connection(seconds: float) -> None:
    """With CONN_MAX_AGE=0 django-q2 reconnects for each message, which costs far more than a claim."""
    conn = db.connection()
    if conn.connection is not None and conn.settings_dict["CONN_MAX_AGE"] == 0:
        conn.close_at = time.monotonic() + seconds


class Worker:
    def __init__(self, board: Board) -> None:
        self.board, self.sentinel = board, board.sentinel
        registry.discover()
        self.seat = board.sit()
        self.taker = Taker(board.holder(os.getpid()), engine.own_queue(), registry.knows)
        self.attempt: Attempt | None = None
        self.actions = 0
        self._began = self._glanced = self._aged = 0.0
        self.deputy = Deputy(board, self.seat)
        keeper.start(board)
        signal.signal(INTERRUPT, lambda *_: self.attempt.interrupt() if self.attempt else None)
        self.deputy.start()

    def take_turn(self) -> None:
        # A fork while the deputy is in the database would hand the keeper half a transaction.
        if self.deputy.in_database.acquire(blocking=False):
            try:
                keeper.start(self.board)
            finally:
                self.deputy.in_database.release()
        self._began = self._glanced = self._aged = time.monotonic()
        done = Claim(self.taker, takes=not self.sentinel.is_stopping(), answers=True).run()
        try:
            while True:
                self._hold(done.grant)
                done.ring()
                if done.grant:
                    done = self._run(done.grant)
                elif (pause := 0 if done.again else done.wake_in) is not None and pause < LINGER and self._goes_on():
                    time.sleep(max(pause, 0.001))
                    done = Claim(self.taker, takes=True, sweeps=True).run()
                else:
                    return
        finally:
            self._hold(None)
            _keep_connection(CONNECTION_AGE)

    def _run(self, grant: Grant) -> Claim:
        self.attempt = Attempt(grant, self.seat)
        ending = self.attempt.run()
        self.actions += 1
        self.seat.served += 1
        done = claim.hand_off(ending, self.taker, takes=self._goes_on())
        self._hold(done.grant)
        if done.recorded:
            follow_up(ending)
        else:
            logger.warning("Action %d had lost its lease, so its outcome was not recorded.", grant.id)
        if ending.outcome and ending.delay < LINGER and not ending.until:
            done.wake_in = min(ending.delay, done.wake_in or LINGER)
        return done

    def _hold(self, grant: Grant | None) -> None:
        """Shows the keeper which lease to renew. The token comes last: it makes the rest count."""
        if grant:
            self.seat.good_until = grant.asked_at + conf.settings().lease_ttl
            self.seat.action_id = grant.id
        self.seat.token = grant.token if grant else 0

    def _goes_on(self) -> bool:
        """Whether to take another action, or to go back to django-q2."""
        now = time.monotonic()
        if engine.is_due_for_recycling(self.actions):
            engine.recycle()
            return False
        if now - self._glanced < GLANCE:
            return True
        is_needed = now - self._began > TURN and not self.board.idle() and self.sentinel.has_backlog()
        if is_needed or self.sentinel.is_stopping() or self.board.keeper_is_dead():
            return False
        self._glanced = now
        if now - self._aged > CONNECTION_AGE:
            self._aged = now
            close_old_connections()
        return True


def on_connection(connection: dialects.Connection, **kwargs: object) -> None:
    if dialects.has_single_writer(connection) and (_worker or engine.role()):
        dialects.wait_for_writers(connection)
