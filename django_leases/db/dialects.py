"""Every difference between PostgreSQL, MariaDB or MySQL, and SQLite."""

from dataclasses import dataclass
from functools import cache
from math import ceil
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db.backends.base.base import BaseDatabaseWrapper

from django_leases import conf

type Connection = BaseDatabaseWrapper | Any


@dataclass(frozen=True, eq=False)
class Dialect:
    # What a statement's {words} stand for. {clock} is the time, in seconds since 1970, when it is reached.
    words: dict[str, str]
    begin: str
    # Run at the start of each transaction of ours. A process that freezes with a lock loses its connection
    # after {patience}, and nobody waits for a lock for much longer than that.
    guard: str
    unguard: str = ""
    returning: bool = True
    arrays: bool = False


POSTGRESQL = Dialect(
    words={
        "clock": "date_part('epoch', clock_timestamp())",
        "greatest": "GREATEST",
        "skip_locked": "FOR UPDATE SKIP LOCKED",
        "or_ignore": "",
        "on_conflict": "ON CONFLICT DO NOTHING",
    },
    begin="BEGIN ISOLATION LEVEL READ COMMITTED",
    guard="SET LOCAL idle_in_transaction_session_timeout = {ms}; SET LOCAL lock_timeout = {wait_ms}",
    arrays=True,
)

MYSQL = Dialect(
    words={
        "clock": "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) / 1e6)",
        "greatest": "GREATEST",
        "skip_locked": "FOR UPDATE SKIP LOCKED",
        "or_ignore": "IGNORE",
        "on_conflict": "",
    },
    begin="START TRANSACTION",
    guard="SET @leases_idle = @@wait_timeout, @leases_lock = @@innodb_lock_wait_timeout, "
    "wait_timeout = {s}, innodb_lock_wait_timeout = {s} + 1",
    unguard="SET wait_timeout = @leases_idle, innodb_lock_wait_timeout = @leases_lock",
    returning=False,
)

SQLITE = Dialect(
    words={
        "clock": "round((julianday('now') - 2440587.5) * 86400, 3)",
        "greatest": "max",
        "skip_locked": "",
        "or_ignore": "OR IGNORE",
        "on_conflict": "",
    },
    begin="BEGIN",
    # A transaction that reads before it writes fails at once if another writes. This one waits its turn.
    guard="DELETE FROM django_leases_turnstile WHERE id < 0",
)

# Our tables swing between empty and huge faster than PostgreSQL's statistics follow, and each statement
# of ours has an index that is right at any size. So these rule out the rest, and each is planned once.
PLANNER = (
    "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off; "
    "SET LOCAL enable_incremental_sort = off; SET LOCAL enable_hashjoin = off; "
    "SET LOCAL enable_mergejoin = off; SET LOCAL jit = off; SET LOCAL plan_cache_mode = force_generic_plan"
)


def of(connection: Connection) -> Dialect:
    try:
        return {"postgresql": POSTGRESQL, "mysql": MYSQL, "sqlite": SQLITE}[connection.vendor]
    except KeyError:
        raise ImproperlyConfigured("django_leases needs PostgreSQL, MariaDB, MySQL or SQLite.") from None


def guard(dialect: Dialect) -> str:
    return _guard(dialect, conf.settings().lease_ttl)


@cache
def _guard(dialect: Dialect, ttl: float) -> str:
    patience = min(ttl / 3, 5)
    return dialect.guard.format(ms=ceil(patience * 1000), wait_ms=ceil(patience * 1500), s=ceil(patience))


def exact_collation(connection: Connection) -> str | None:
    """A collation under which letter case, accents and trailing spaces all count."""
    if connection.vendor == "mysql":
        return "utf8mb4_nopad_bin" if connection.mysql_is_mariadb else "utf8mb4_0900_bin"  # type: ignore[union-attr]
    return "C" if connection.vendor == "postgresql" else None


def has_psycopg3(connection: Connection) -> bool:
    return connection.vendor == "postgresql" and connection.Database.__name__ == "psycopg"  # type: ignore[union-attr]


def takes_batches(connection: Connection) -> bool:
    """Whether several statements can travel in one message, each with its own result."""
    return has_psycopg3(connection) and not connection.settings_dict["OPTIONS"].get("server_side_binding")


def is_direct(raw: Any) -> bool:
    """Whether this psycopg connection keeps its server session. A pooler announces a made-up pid."""
    return bool(raw.execute("SELECT pg_backend_pid()").fetchone()[0] == raw.info.backend_pid)


def has_single_writer(connection: Connection) -> bool:
    return connection.vendor == "sqlite"


def has_raw_transaction(connection: Connection) -> bool:
    """Whether a transaction is open that Django may not know of, as after `cursor.execute("BEGIN")`."""
    raw = connection.connection
    if raw is None or connection.vendor == "mysql":
        return False
    try:
        return bool(raw.in_transaction if connection.vendor == "sqlite" else raw.info.transaction_status in (2, 3))
    except connection.Database.Error:  # type: ignore[union-attr]
        return False  # closed


def wait_for_writers(connection: Connection) -> None:
    """Makes a SQLite connection's `atomic()` blocks wait for our frequent writes, not fail on them."""
    if connection.vendor == "sqlite" and not connection.transaction_mode:  # type: ignore[union-attr]
        connection.transaction_mode = "IMMEDIATE"  # type: ignore[union-attr]


_inherited: list[object] = []


def disown_pools(connection: Connection) -> None:
    """After a fork, leaves Django's connection pools to the parent: they have its sockets, and no threads."""
    pools = getattr(connection, "_connection_pools", {})
    _inherited.extend(pools.values())  # kept, so that they are never closed from here
    pools.clear()
