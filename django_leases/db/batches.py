"""Sends several statements to PostgreSQL in one message, each prepared once for its connection."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

from django.db import Error, OperationalError

from django_leases.db import dialects
from django_leases.db.dialects import Connection
from django_leases.db.statement import Built

_numbers = count()


class Batcher:
    _of: ClassVar[WeakKeyDictionary[Any, Batcher]] = WeakKeyDictionary()

    def __init__(self) -> None:
        self._calls: dict[str, str] = {}  # "" once a statement has been seen
        self._is_direct: bool | None = None

    @classmethod
    def of(cls, conn: Connection) -> Batcher:
        return cls._of.get(conn.connection) or cls._of.setdefault(conn.connection, cls())

    def send(self, cursor: Any, statements: Sequence[tuple[Built, Mapping[str, Any]]], *, prepare: bool) -> None:
        raw = cursor.db.connection
        quote = cursor.db.Database.adapt.Transformer(raw).as_literal

        def literal(value: Any) -> str:
            if type(value) is int:
                return str(value)
            if type(value) is list:
                return f"ARRAY[{','.join(map(literal, value))}]" if value else "'{}'"
            return "NULL" if value is None else str(quote(value).decode())

        parts = [
            (self._call(raw, built) if prepare else built.sql) % tuple([literal(params[name]) for name in built.names])
            for built, params in statements
        ]
        try:
            cursor.execute(";".join(parts))
        except Error as error:
            # Deallocated, or outdated by a migration: prepare again, and let `retrying` do so.
            if prepare and getattr(error.__cause__, "sqlstate", "") in ("26000", "0A000"):
                self._calls.clear()
                raise OperationalError(*error.args) from error
            raise

    def _call(self, raw: Any, built: Built) -> str:
        """What to send: the SQL the first time and behind a pooler, then an EXECUTE. Planning costs the most."""
        sql, size = built.sql, len(built.names)
        if call := self._calls.get(sql):
            return call
        if not sql.startswith(("SELECT", "INSERT", "UPDATE", "DELETE", "WITH")):
            return self._calls.setdefault(sql, sql)
        if sql in self._calls and self._is_direct is None:
            self._is_direct = dialects.is_direct(raw)
        if sql not in self._calls or not self._is_direct:
            self._calls[sql] = ""
            return sql
        name = f"django_leases_{next(_numbers)}"
        raw.execute(f"PREPARE {name} AS {sql % tuple(f'${n + 1}' for n in range(size))}")
        self._calls[sql] = f"EXECUTE {name}" + (f"({','.join(['%s'] * size)})" if size else "")
        return self._calls[sql]
