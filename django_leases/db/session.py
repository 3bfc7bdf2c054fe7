"""Runs statements. They are sent when a reply is first needed: on PostgreSQL, all in one round trip."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import count
from types import TracebackType
from typing import Any, ClassVar, Self
from weakref import WeakKeyDictionary

from django.db import Error, OperationalError

from django_leases.db import dialects, transactions
from django_leases.db.dialects import Connection
from django_leases.db.statement import Built, Statement

NOW = Statement("SELECT {now}")


class Reply:
    """What a statement returned, or how many rows it changed."""

    __slots__ = ("_count", "_rows", "_session")

    def __init__(self, session: Session) -> None:
        self._session = session
        self._rows: Sequence[Any] = ()
        self._count = -1

    @property
    def rows(self) -> Sequence[Any]:
        if self._count < 0:
            self._session.send()
        return self._rows

    @property
    def count(self) -> int:
        if self._count < 0:
            self._session.send()
        return self._count

    def read(self, cursor: Any, has_rows: bool) -> None:
        self._rows = cursor.fetchall() if has_rows else ()
        self._count = len(self._rows) if has_rows else max(cursor.rowcount, 0)


class Prepared:
    """The statements that one PostgreSQL connection has prepared. Planning costs more than running them."""

    _of: ClassVar[WeakKeyDictionary[Any, Prepared]] = WeakKeyDictionary()
    _numbers = count()

    def __init__(self) -> None:
        self.calls: dict[str, str] = {}  # "" once a statement has been seen
        self.direct: bool | None = None

    @classmethod
    def of(cls, conn: Connection) -> Prepared:
        return cls._of.get(conn.connection) or cls._of.setdefault(conn.connection, cls())

    def call(self, conn: Connection, sql: str, size: int) -> str:
        """What to send for this SQL: itself the first time and behind a pooler, then an EXECUTE."""
        if call := self.calls.get(sql):
            return call
        if sql in self.calls and self.direct is None:
            self.direct = dialects.is_direct(conn.connection)
        if sql not in self.calls or not self.direct:
            self.calls[sql] = ""
            return sql
        name = f"django_leases_{next(self._numbers)}"
        conn.connection.execute(f"PREPARE {name} AS {sql % tuple(f'${n + 1}' for n in range(size))}")
        self.calls[sql] = f"EXECUTE {name}" + (f"({','.join(['%s'] * size)})" if size else "")
        return self.calls[sql]


class Session:
    # Set once a test has moved time on: from then on the clock includes the turnstile's `skew`.
    skewed = False

    def __init__(self) -> None:
        self.connection = transactions.connection()
        self.dialect = dialects.of(self.connection)
        self.nested = transactions.in_transaction(self.connection)
        self._unsent: list[tuple[Built | str, Built | None, dict[str, Any], Reply | None]] = []

    def add(self, statement: Statement, /, **params: Any) -> Reply:
        reply = Reply(self)
        self._unsent.append((*statement.build(self.dialect, self.skewed), params, reply))
        return reply

    def _add_plain(self, sql: str) -> None:
        self._unsent += [(part, None, {}, None) for part in sql.split("; ") if part]

    def send(self) -> None:
        if not self._unsent:
            return
        unsent, self._unsent = self._unsent, []
        with self.connection.cursor() as cursor, self.connection.wrap_database_errors:
            if dialects.takes_batches(self.connection):
                self._send_together(cursor, unsent)
                return
            for built, second, params, reply in unsent:
                cursor.execute(*((built,) if isinstance(built, str) else built.bind(params)))
                if second and cursor.rowcount:
                    cursor.execute(*second.bind(params))
                if reply:
                    reply.read(cursor, cursor.description is not None)

    def _send_together(self, cursor: Any, unsent: list[Any]) -> None:
        # Not in the caller's transaction: a statement that someone had deallocated would break it.
        prepared = None if self.nested else Prepared.of(self.connection)
        parts, values = [], []
        for built, _, params, reply in unsent:
            if not reply:
                parts.append(built)
                continue
            parts.append(prepared.call(self.connection, built.sql, len(built.names)) if prepared else built.sql)
            values += [params[name] for name in built.names]
        try:
            cursor.execute(";".join(parts), values)
        except Error as error:
            # Deallocated, or outdated by a migration: prepare again, and let `retrying` do so.
            if prepared and getattr(error.__cause__, "sqlstate", "") in ("26000", "0A000"):
                prepared.calls.clear()
                raise OperationalError(*error.args) from error
            raise
        raw = cursor.cursor
        for index, (*_, reply) in enumerate(unsent):
            if reply:
                raw.set_result(index)
                reply.read(raw, raw.pgresult.nfields > 0)


class Transaction(Session):
    """A transaction of statements, or a savepoint in the caller's. Its first statement must be a write."""

    def __enter__(self) -> Self:
        self._exits = ExitStack()
        self._open = not self.nested
        if self.nested:
            self._exits.enter_context(transactions.atomic())
        else:
            self._add_plain(self.dialect.begin)
            self._add_plain(dialects.guard(self.dialect))
            if self.dialect is dialects.POSTGRESQL:
                self._add_plain(dialects.PLANNER)
        return self

    def commit(self) -> None:
        """What is added after this runs after the commit, in the same round trip."""
        if self._open:
            self._add_plain("COMMIT")
            self._add_plain(self.dialect.unguard)
        self._open = False

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if error is None:
                self.commit()
                self.send()
        except BaseException as failure:
            error = failure
            raise
        finally:
            if self.nested:
                self._exits.__exit__(error and type(error), error, None)
            elif error is not None:
                self._roll_back()

    def _roll_back(self) -> None:
        self._unsent.clear()
        self._add_plain("ROLLBACK")
        self._add_plain(self.dialect.unguard)
        try:
            self.send()
        except Error:
            with suppress(Error):
                self.connection.close()


def execute(statement: Statement, /, **params: Any) -> Reply:
    """Runs one statement, on its own or in the caller's transaction."""
    session = Session()
    reply = session.add(statement, **params)
    session.send()
    return reply


def now() -> float:
    """The database's clock: the only one that hosts agree on."""
    return float(execute(NOW).rows[0][0])


def insert_many(model: str, columns: Sequence[str], rows: Sequence[Sequence[Any]], *, or_ignore: bool) -> None:
    conn = transactions.connection()
    words = dialects.of(conn).words if or_ignore else {"or_ignore": "", "on_conflict": ""}
    target = f"django_leases_{model} ({', '.join(columns)})"
    with conn.cursor() as cursor, conn.wrap_database_errors:
        if dialects.has_psycopg3(conn) and not or_ignore:
            with cursor.copy(f"COPY {target} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
        else:
            marks = ", ".join(["%s"] * len(columns))
            sql = f"INSERT {words['or_ignore']} INTO {target} VALUES ({marks}) {words['on_conflict']}"
            cursor.executemany(sql.strip(), rows)
