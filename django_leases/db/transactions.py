"""Which connection we use, our ORM transactions, and the one place where failures are retried."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from itertools import count

from django.apps import apps
from django.db import Error, InterfaceError, InternalError, OperationalError, connections, router, transaction

from django_leases.db import dialects
from django_leases.db.dialects import Connection
from django_leases.signals import logger

ATTEMPTS = 8


def alias() -> str:
    return router.db_for_write(apps.all_models["django_leases"]["action"])


def connection() -> Connection:
    return connections[alias()]


def in_transaction(conn: Connection) -> bool:
    return conn.in_atomic_block or (conn.connection is not None and not conn.autocommit)


@contextmanager
def atomic() -> Iterator[None]:
    """An ORM transaction that a frozen process cannot keep open, or a savepoint in the caller's."""
    conn = connection()
    dialect = dialects.of(conn)
    guarded = not in_transaction(conn) or dialects.has_single_writer(conn)
    try:
        with transaction.atomic(using=conn.alias):
            if guarded:
                with conn.cursor() as cursor:
                    cursor.execute(dialects.guard(dialect))
            yield
    finally:
        if guarded and dialect.unguard and conn.connection is not None:
            with suppress(Error), conn.cursor() as cursor:
                cursor.execute(dialect.unguard)


def outside_requests[V: Callable[..., object]](view: V) -> V:
    """Exempts a view from ATOMIC_REQUESTS on every database."""
    for name in connections:
        view = transaction.non_atomic_requests(name)(view)
    return view


def write_first() -> None:
    """Takes SQLite's write lock before a read. After one, it would refuse the lock at once and not wait for it."""
    conn = connection()
    if dialects.has_single_writer(conn) and in_transaction(conn):
        with conn.cursor() as cursor:
            cursor.execute(dialects.guard(dialects.SQLITE))


def retrying[**P, R](transition: Callable[P, R], *, patience: float = 0, repeatable: bool = True) -> Callable[P, R]:
    """Retries after a deadlock, a lock timeout or a lost connection: `ATTEMPTS` times, and for `patience` s.

    When a connection is lost its commit may have landed, so then only a `repeatable` transition is retried.
    Inside the caller's transaction nothing is: that has failed as a whole.
    """

    @wraps(transition)
    def retried(*args: P.args, **kwargs: P.kwargs) -> R:
        give_up = time.monotonic() + patience
        for attempt in count(1):
            try:
                return transition(*args, **kwargs)
            except (OperationalError, InterfaceError, InternalError) as error:
                conn = connection()
                spent = attempt >= ATTEMPTS and time.monotonic() >= give_up
                # SQLite calls a missing table an operational error.
                if in_transaction(conn) or spent or str(error).startswith("no such"):
                    raise
                was_cancelled = getattr(error.__cause__, "sqlstate", "") == "57014"  # perhaps after its commit
                if not repeatable and (was_cancelled or conn.connection is None or not conn.is_usable()):
                    raise
                logger.debug("Retrying %s after: %s", transition, error)
                with suppress(Error):
                    conn.close()
                time.sleep(min(0.005 * 2 ** min(attempt, 8), 0.5) * random.uniform(0.5, 1))
        raise AssertionError

    return retried
