"""`lease()`: slots for code that is no action, in any process."""

import asyncio
import os
import socket
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import ClassVar

from asgiref.sync import sync_to_async
from django.db import InterfaceError, NotSupportedError, OperationalError, connections
from django.tasks.base import TASK_MAX_PRIORITY, TASK_MIN_PRIORITY

from django_leases import checks, conf, db, values
from django_leases.db import dialects
from django_leases.declare import templates
from django_leases.declare.tasks import Duration, ScopeList
from django_leases.exceptions import InvalidInput
from django_leases.holding import HELD, Aside, Lease, in_own_transaction, in_test_case
from django_leases.protocol import callers, renew
from django_leases.protocol.callers import Caller
from django_leases.protocol.grant import Grant
from django_leases.signals import logger
from django_leases.status import why


class lease:
    """Holds slots in all of `scopes` for a `with` or `async with` block. A mapping gives amounts.

    It waits its turn among the actions for `timeout` (None: for ever), then raises `LeaseTimeout`.
    """

    def __init__(self, *scopes: ScopeList, timeout: Duration | None = 60, priority: int = 0) -> None:
        given: Mapping[str, object] = {k: v for part in scopes for k, v in templates.amounts_of(part).items()}
        if not given:
            raise InvalidInput('lease() needs a scope: write lease("site").', "scopes")
        self.needs = templates.needs_of(given)
        self.timeout = float("inf") if timeout is None else values.seconds(timeout, "timeout")
        self.priority = values.count(priority, "priority", TASK_MIN_PRIORITY, TASK_MAX_PRIORITY)
        self._hold: Hold | None = None

    def _begin(self) -> Hold:
        if self._hold:
            raise RuntimeError("This lease() is in use. Call lease() again for each block.")
        for held in HELD.get():
            if not held.released and (again := held.scopes.keys() & self.needs):
                message = f"The scope {min(again)!r} is held here already: waiting for it could last for ever."
                raise InvalidInput(message, "scopes")
        # A holder goes ahead of all who hold nothing: they may be waiting for it, with these slots saved for them.
        ahead = 1000 * any(held.scopes and not held.released for held in HELD.get())
        caller = Caller(self.needs, f"{socket.gethostname()}:{os.getpid()}", self.priority + ahead)
        self._hold = Hold(caller, self.timeout)
        return self._hold

    def _enter(self, held: Lease) -> Lease:
        HELD.set((*(other for other in HELD.get() if not other.released), held))
        return held

    def _end(self) -> None:
        hold, self._hold = self._hold, None
        if hold:
            hold.end()

    def __enter__(self) -> Lease:
        hold = self._begin()
        try:
            while not (held := hold.look()):
                time.sleep(hold.pause())
        except BaseException:
            self._end()
            raise
        return self._enter(held)

    def __exit__(self, *error: object) -> None:
        self._end()

    async def __aenter__(self) -> Lease:
        hold = self._begin()
        try:
            while not (held := await sync_to_async(hold.look)()):
                await asyncio.sleep(hold.pause())
        except BaseException:
            await self.__aexit__()
            raise
        return self._enter(held)

    async def __aexit__(self, *error: object) -> None:
        # Shielded, so that a second cancellation cannot stop the release before it has begun.
        await asyncio.shield(sync_to_async(self._end)())


class Hold:
    """One wait for a lease, and the lease that it leads to."""

    def __init__(self, caller: Caller, timeout: float) -> None:
        self.caller, self.timeout, self.aside = caller, timeout, Aside()
        self.began, self.thread = time.monotonic(), threading.get_ident()
        self.grant: Grant | None = None
        self.held: Lease | None = None
        self.good_until, self.lost = float("inf"), False
        # An async caller that is cancelled may end this while a look is still running.
        self._busy = threading.Lock()

    @checks.migrated
    def look(self) -> Lease | None:
        conn = db.connection()
        if dialects.has_single_writer(conn) and in_own_transaction(conn):
            raise NotSupportedError(
                "On SQLite, lease() cannot be taken inside a transaction, because nobody else would see it. "
                "Take the lease first and enter atomic() inside it, or use PostgreSQL or MariaDB."
            )
        with self._busy:
            is_last = time.monotonic() >= self.began + self.timeout
            try:
                grant = self.aside.run(self.caller.look)
            except OperationalError, InterfaceError:
                if is_last or self.caller.id is None:
                    raise
                return None  # it is in line, and the database may be back in time
            if not grant:
                if is_last:
                    raise self.aside.run(partial(why.timed_out, self.caller.needs, self.timeout))
                return None
            self.grant, self.held = grant, Lease(grant, self.is_lost)
            if not in_test_case(conn):
                self.good_until = grant.asked_at + conf.settings().lease_ttl
                Renewer.add(self)
            return self.held

    def pause(self) -> float:
        now = time.monotonic()
        until = min(self.began + self.timeout, self.caller.next_sweep)
        return max(0, min(callers.pause_after(now - self.began), until - now))

    def is_lost(self) -> bool:
        self.lost |= time.monotonic() > self.good_until
        return self.lost

    def end(self) -> None:
        """Never raises: the block's own outcome matters more, and an unreleased lease expires."""
        with self._busy, self.aside:
            Renewer.holds.discard(self)
            self.is_lost()
            self.good_until = float("inf")
            try:
                if self.grant and self.held:
                    self.held.released = True
                    self.lost |= not self.aside.run(partial(callers.give_back, self.grant))
                else:
                    self.aside.run(self.caller.withdraw)
            except Exception:
                logger.exception("Could not release a lease. Its slots return when it expires.")


def end_abandoned(since: float) -> None:
    """Ends this thread's newer leases. An interruption can land where a `with` block will not release them."""
    for hold in list(Renewer.holds):
        if hold.thread == threading.get_ident() and hold.began >= since:
            hold.end()


class Renewer(threading.Thread):
    """One thread renews all of a process's leases. It ends when there have been none for a while."""

    holds: set[Hold] = set()
    _lock = threading.Lock()
    _running: ClassVar[Renewer | None] = None

    @classmethod
    def add(cls, hold: Hold) -> None:
        with cls._lock:
            cls.holds.add(hold)
            if not cls._running:
                cls._running = cls(name="django_leases renewer", daemon=True)
                cls._running.start()

    @classmethod
    def forget(cls) -> None:
        cls.holds, cls._lock, cls._running = set(), threading.Lock(), None

    def run(self) -> None:
        while True:
            time.sleep(0.1)
            with self._lock:
                if not (holds := list(self.holds)):
                    Renewer._running = None
                    return
            ttl, now = conf.settings().lease_ttl, time.monotonic()
            due = {h.grant.token: h for h in holds if h.grant and not h.is_lost() and h.good_until - now < ttl * 0.75}
            if due:
                self._renew(due, ttl, now)

    def _renew(self, due: dict[int, Hold], ttl: float, now: float) -> None:
        try:
            standings = renew.renew({token: hold.caller.id or 0 for token, hold in due.items()}, due, ttl)
        except Exception as error:
            logger.warning("Could not renew %d leases: %s", len(due), error)
            return
        finally:
            with suppress(Exception):
                connections.close_all()
        for token, hold in due.items():
            if hold not in self.holds:
                continue
            if token not in standings or standings[token].stop:
                hold.lost = True
            elif standings[token].renewed:
                hold.good_until = now + ttl


os.register_at_fork(after_in_child=Renewer.forget)
