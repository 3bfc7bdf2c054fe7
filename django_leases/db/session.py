"""Runs statements. They are sent when a reply is first needed: on PostgreSQL, all in one round trip."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache
from types import TracebackType
from typing import Any, Self

from django.db import Error

from django_leases.db import dialects, transactions
from django_leases.db.batches import Batcher
from django_leases.db.statement import Built, Statement

NOW = Statement("SELECT {now}")


class Reply:
    """What a statement returned, or how many rows it changed."""

    __slots__ = ("_count", "_rows", "_session", "_source")

    def __init__(self, session: Session) -> None:
        self._session = session
        self._rows: Sequence[Any] = ()
        self._count = -1
        self._source: tuple[Any, int] | None = None  # its place in a batch. Most replies are never read.

    @property
    def rows(self) -> Sequence[Any]:
        return self._rows if self.count else ()

    @property
    def count(self) -> int:
        if self._count < 0 and not self._source:
            self._session.send()
        if self._count < 0 and self._source:
            cursor, index = self._source
            self._read(cursor.set_result(index), cursor.pgresult.nfields > 0)
        return self._count

    def _read(self, cursor: Any, has_rows: bool) -> None:
        self._rows = cursor.fetchall() if has_rows else ()
        self._count = len(self._rows) if has_rows else max(cursor.rowcount, 0)


@cache
def _plain(sql: str) -> list[tuple[Built, None, dict[str, Any], None]]:
    return [(Built(part, (), frozenset()), None, {}, None) for part in sql.split("; ") if part]


class Session:
    # Set once a test has moved time on: from then on the clock includes the turnstile's `skew`.
    skewed = False

    def __init__(self) -> None:
        self.connection = transactions.connection()
        self.dialect = dialects.of(self.connection)
        self.nested = transactions.in_transaction(self.connection)
        self._unsent: list[tuple[Built, Built | None, dict[str, Any], Reply | None]] = []

    def add(self, statement: Statement, /, **params: Any) -> Reply:
        reply = Reply(self)
        self._unsent.append((*statement.build(self.dialect, self.skewed), params, reply))
        return reply

    def after_commit(self, statement: Statement, /, **params: Any) -> Reply | None:
        """Commits, and then runs this, in one round trip. Where that cannot be, it does nothing."""
        if self.nested or not dialects.takes_batches(self.connection):
            return None
        # It must not time out: its error would hide the commit.
        patiently = "SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = 0"
        self._unsent = [*_plain("BEGIN"), *self._unsent, *_plain(f"COMMIT; {patiently}")]
        return self.add(statement, **params)

    def send(self) -> None:
        if not self._unsent:
            return
        unsent, self._unsent = self._unsent, []
        if dialects.takes_batches(self.connection):
            self._send_together(unsent)
            return
        with self.connection.cursor() as cursor, self.connection.wrap_database_errors:
            for built, second, params, reply in unsent:
                cursor.execute(*built.bind(params))
                if second and cursor.rowcount:
                    cursor.execute(*second.bind(params))
                if reply:
                    reply._read(cursor, cursor.description is not None)

    def _send_together(self, unsent: list[Any]) -> None:
        cursor = self.connection.cursor()  # left open for the replies: it holds nothing on the server
        statements = [(built, params) for built, _, params, _ in unsent]
        try:
            with self.connection.wrap_database_errors:
                # Not prepared in the caller's transaction: a statement that had been deallocated would break it.
                Batcher.of(self.connection).send(cursor, statements, prepare=not self.nested)
        except Error:
            if not self.nested and dialects.has_raw_transaction(self.connection):
                self._roll_back()
            raise
        for index, (*_, reply) in enumerate(unsent):
            if reply:
                reply._source = cursor.cursor, index

    def _roll_back(self) -> None:
        self._unsent.clear()
        try:
            with self.connection.cursor() as cursor:
                for sql in filter(None, ["ROLLBACK", self.dialect.unguard]):
                    cursor.execute(sql)
        except Error:
            with suppress(Error):
                self.connection.close()


class Transaction(Session):
    """A transaction of statements, or a savepoint in the caller's. Its first statement must be a write."""

    def __enter__(self) -> Self:
        self._open = not self.nested
        if self.nested:
            self._exits = ExitStack()
            self._exits.enter_context(transactions.atomic())
        else:
            self._unsent += _plain(dialects.begin(self.connection))
        return self

    def commit(self) -> None:
        """What is added after this runs after the commit, in the same round trip."""
        if self._open:
            self._unsent += _plain(f"COMMIT; {self.dialect.unguard}")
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
                self._exits.__exit__(type(error) if error else None, error, None)
            elif error is not None:
                self._roll_back()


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
        if dialects.has_psycopg3(conn) and not or_ignore and len(rows) > 1:
            with cursor.copy(f"COPY {target} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
        else:
            marks = ", ".join(["%s"] * len(columns))
            sql = f"INSERT {words['or_ignore']} INTO {target} VALUES ({marks}) {words['on_conflict']}"
            cursor.executemany(sql.strip(), rows)
