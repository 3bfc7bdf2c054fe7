"""A lease as its holder sees it, in an action or in `lease()`."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from typing import Any

from asgiref.sync import sync_to_async
from django.db import connections

from django_leases import db, values
from django_leases.db import dialects
from django_leases.exceptions import InvalidInput
from django_leases.protocol import renew
from django_leases.protocol.grant import Grant

# The leases of this thread or asyncio task, the innermost last.
HELD: ContextVar[tuple[Lease, ...]] = ContextVar("django_leases.held", default=())


class Lease:
    def __init__(self, grant: Grant, is_lost: Callable[[], bool]) -> None:
        self._grant, self._is_lost = grant, is_lost
        self.released = False
        self._connection = db.connection() if grant.charged else None  # of the thread that took it

    def __repr__(self) -> str:
        return f"<Lease {self.token} on {', '.join(self.scopes) or 'no scope'}>"

    @property
    def token(self) -> int:
        """The fencing token: above that of every earlier grant."""
        return self._grant.token

    @property
    def scopes(self) -> dict[str, int]:
        return dict(self._grant.needs)

    @property
    def lost(self) -> bool:
        """True once the lease has lapsed or been revoked: its slots may be someone else's."""
        return self._is_lost()

    def settle(self, scope: str, used: int) -> None:
        """Replaces the amount that was charged to a scope's rate with the amount that was really used."""
        used = values.count(used, "used", least=0)
        if scope not in self._grant.needs:
            raise InvalidInput(f"This lease has {[*self._grant.needs]}, and not {values.shown(scope)}.", "scope")
        if scope not in self._grant.charged:
            return
        work = partial(renew.settle, self._grant, scope, used)
        with Aside() as aside:
            aside.run(partial(_on, self._connection, work) if in_test_case(self._connection) else work)

    async def asettle(self, scope: str, used: int) -> None:
        await sync_to_async(self.settle)(scope, used)


def current_lease() -> Lease | None:
    """The lease of the running action, or of the innermost `lease()` block."""
    return next((lease for lease in reversed(HELD.get()) if not lease.released), None)


def in_own_transaction(conn: Any) -> bool:
    """Whether the caller has a transaction open. A `TestCase`'s does not count: there, nobody else looks."""
    return db.in_transaction(conn) and not in_test_case(conn)


def in_test_case(conn: Any) -> bool:
    return any(block._from_testcase for block in conn.atomic_blocks)


def _on(conn: Any, work: Callable[[], None]) -> None:
    """Lends a `TestCase`'s connection to this thread: no other connection can see the test's rows."""
    own, connections[conn.alias] = connections[conn.alias], conn
    conn.inc_thread_sharing()
    try:
        work()
    finally:
        conn.dec_thread_sharing()
        connections[conn.alias] = own


class Aside:
    """Runs database work where others see it at once: on a thread of its own if this one cannot commit."""

    def __init__(self) -> None:
        self._thread: ThreadPoolExecutor | None = None

    def __enter__(self) -> Aside:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def run[T](self, work: Callable[[], T]) -> T:
        conn = db.connection()
        in_event_loop = asyncio._get_running_loop() is not None
        if not in_event_loop and (not in_own_transaction(conn) or dialects.has_single_writer(conn)):
            return work()
        self._thread = self._thread or ThreadPoolExecutor(1, "django_leases")
        return self._thread.submit(work).result()

    def close(self) -> None:
        if self._thread:
            self._thread.submit(connections.close_all)
            self._thread.shutdown()
            self._thread = None
