"""Every difference between PostgreSQL, MariaDB or MySQL, and SQLite."""

import sys
from dataclasses import dataclass
from functools import cache
from math import ceil
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from django_leases import conf

type Connection = Any  # a DatabaseWrapper, with the attributes that only its own backend has


@dataclass(frozen=True, eq=False)
class Dialect:
    # What a statement's {words} stand for. {clock} is the time, in seconds since 1970, when it is reached.
    words: dict[str, str]
    begin: str
    # Run at the start of each transaction of ours. A process that freezes with a lock loses its connection
    # after {patience}, and nobody waits for a lock for much longer than that.
    guard: str
    unguard: str = ""
    tuning: str = ""  # follows the guard in a transaction of statements
    vacuum: str = ""  # takes a table's dead rows out of its indexes, and waits for nobody
    returning: bool = True
    arrays: bool = False


# Our tables swing between empty and huge faster than PostgreSQL's statistics follow, and each statement
# of ours has an index that is right at any size. So these rule out the rest, and each is planned once.
_OFF = "enable_seqscan enable_bitmapscan enable_sort enable_incremental_sort enable_hashjoin enable_mergejoin jit"
_TUNING = dict.fromkeys(_OFF.split(), "off") | {"plan_cache_mode": "force_generic_plan"}
# Until the turnstile is taken. Else each of a frozen host's workers would get it in turn, and sit on it.
_TUNING["statement_timeout"] = "{queue_ms}"

POSTGRESQL = Dialect(
    words={
        "clock": "date_part('epoch', clock_timestamp())",
        "greatest": "GREATEST",
        "for_update": "FOR UPDATE",
        "skip_locked": "FOR UPDATE SKIP LOCKED",
        "among": "= ANY(ARRAY(",
        "end_among": "))",
        "scopes_in_name": "unnest(array_remove((string_to_array(name, :separator))[2:], ''))",  # needs `arrays`
        "no_timeout": "set_config('statement_timeout', '0', true)",
        "or_ignore": "",
        "on_conflict": "ON CONFLICT DO NOTHING",
    },
    begin="BEGIN ISOLATION LEVEL READ COMMITTED",
    guard="SELECT set_config('idle_in_transaction_session_timeout', '{ms}', true), "
    "set_config('lock_timeout', '{wait_ms}', true)",
    tuning="".join(f", set_config('{name}', '{value}', true)" for name, value in _TUNING.items()),
    vacuum="VACUUM (SKIP_LOCKED, INDEX_CLEANUP ON, TRUNCATE OFF)",
    arrays=True,
)

MYSQL = Dialect(
    words={
        "clock": "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) / 1e6)",
        "greatest": "GREATEST",
        "for_update": "FOR UPDATE",
        "skip_locked": "FOR UPDATE SKIP LOCKED",
        "no_timeout": "0",
        "among": "IN (SELECT * FROM (",
        "end_among": " LIMIT 1000) kept_as_it_is)",
        "or_ignore": "IGNORE",
        "on_conflict": "",
    },
    begin="START TRANSACTION",
    guard="SET @leases_idle = @@wait_timeout, @leases_lock = @@innodb_lock_wait_timeout, "
    "wait_timeout = {s}, innodb_lock_wait_timeout = {s}",
    unguard="SET wait_timeout = @leases_idle, innodb_lock_wait_timeout = @leases_lock",
    returning=False,
)

SQLITE = Dialect(
    words={
        "clock": "round((julianday('now') - 2440587.5) * 86400, 3)",
        "greatest": "max",
        "for_update": "",
        "skip_locked": "",
        "among": "IN (",
        "end_among": ")",
        "no_timeout": "0",
        "or_ignore": "OR IGNORE",
        "on_conflict": "",
    },
    begin="BEGIN",
    # A transaction that reads before it writes fails at once if another writes. This one waits its turn.
    guard="DELETE FROM django_leases_turnstile WHERE id < 0",
)


def of(connection: Connection) -> Dialect:
    try:
        return {"postgresql": POSTGRESQL, "mysql": MYSQL, "sqlite": SQLITE}[connection.vendor]
    except KeyError:
        raise ImproperlyConfigured("django_leases needs PostgreSQL, MariaDB, MySQL or SQLite.") from None


def begin(connection: Connection) -> str:
    """How a transaction of statements starts."""
    dialect = of(connection)
    if dialect is MYSQL and not _reads_committed(connection):
        return f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {dialect.begin}; {guard(dialect)}"
    return f"{dialect.begin}; {_timed(dialect.guard + dialect.tuning, conf.settings().lease_ttl)}"


def _reads_committed(connection: Connection) -> bool:
    return str(connection.settings_dict["OPTIONS"].get("isolation_level", "read committed")).lower() == "read committed"


def locks_ignored_keys(connection: Connection) -> bool:
    """Whether to look for a unique key first: MySQL locks one that it ignores, and its gap, until the commit.

    Not under REPEATABLE READ, where the look could find an action that has finished.
    """
    return of(connection) is MYSQL and _reads_committed(connection)


def guard(dialect: Dialect) -> str:
    return _timed(dialect.guard, conf.settings().lease_ttl)


@cache
def _timed(sql: str, ttl: float) -> str:
    patience = min(ttl / 3, 5)
    ms = ceil(patience * 1000)
    return sql.format(ms=ms, wait_ms=ms * 3 // 2, queue_ms=ms * 9 // 10, s=ceil(patience))


def exact_collation(connection: Connection) -> str | None:
    """A collation under which letter case, accents and trailing spaces all count."""
    if connection.vendor == "mysql":
        return "utf8mb4_nopad_bin" if connection.mysql_is_mariadb else "utf8mb4_0900_bin"
    return "C" if connection.vendor == "postgresql" else None


def has_psycopg3(connection: Connection) -> bool:
    return bool(connection.Database.__name__ == "psycopg")


def takes_batches(connection: Connection) -> bool:
    """Whether several statements can travel in one message, each with its own result."""
    return has_psycopg3(connection) and not connection.settings_dict["OPTIONS"].get("server_side_binding")


def connect(connection: Connection, **options: Any) -> Any:
    """A connection of the driver's own, outside Django and its pool."""
    return connection.Database.connect(**connection.get_connection_params(), **options)


def is_direct(raw: Any) -> bool:
    """Whether this psycopg connection keeps its server session. A pooler announces a made-up pid."""
    return bool(raw.execute("SELECT pg_backend_pid()").fetchone()[0] == raw.info.backend_pid)


def has_single_writer(connection: Connection) -> bool:
    return bool(connection.vendor == "sqlite")


def has_raw_transaction(connection: Connection) -> bool:
    """Whether a transaction is open that Django may not know of, as after `cursor.execute("BEGIN")`."""
    raw = connection.connection
    if raw is None or connection.vendor == "mysql":
        return False
    try:
        return bool(raw.in_transaction if connection.vendor == "sqlite" else raw.info.transaction_status in (2, 3))
    except connection.Database.Error:
        return False  # closed


def wait_for_writers(connection: Connection) -> None:
    """Makes a SQLite connection's `atomic()` blocks wait for our frequent writes, not fail on them."""
    if connection.vendor == "sqlite" and not connection.transaction_mode:
        connection.transaction_mode = "IMMEDIATE"


_inherited: list[object] = []


def disown_pools() -> None:
    """After a fork, leaves Django's connection pools to the parent: they have its sockets, and no threads."""
    if backend := sys.modules.get("django.db.backends.postgresql.base"):
        pools = backend.DatabaseWrapper._connection_pools
        _inherited.extend(pools.values())  # kept, so that they are never closed from here
        pools.clear()
