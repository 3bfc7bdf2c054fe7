"""Keeps one action's use of the database from harming the next."""

from contextlib import suppress
from typing import Any

from django.db import Error, connections
from django.db.transaction import TransactionManagementError

from django_leases.db import dialects


def _open() -> list[Any]:
    return list(connections.all(initialized_only=True))


def transactions() -> dict[str, int]:
    """How deep each connection is in `atomic()` blocks: in a user's `TestCase` they all are."""
    return {conn.alias: len(conn.atomic_blocks) for conn in _open() if conn.atomic_blocks}


def roll_back(before: dict[str, int], *, distrust: bool) -> bool:
    """Rolls back what a body has left open, and tells whether there was any.

    After an interruption a connection may be half way through a query, so then all are closed.
    """
    was_open = False
    for conn in _open():
        depth = before.get(conn.alias, 0)
        is_manual = conn.connection is not None and conn.autocommit != conn.settings_dict["AUTOCOMMIT"]
        is_open = len(conn.atomic_blocks) > depth or (not depth and (is_manual or dialects.has_raw_transaction(conn)))
        while len(conn.atomic_blocks) > depth:
            with suppress(Error):
                conn.atomic_blocks[-1].__exit__(Error, Error(), None)
        if not depth:
            if is_open or distrust or (conn.errors_occurred and not conn.is_usable()):
                with suppress(Error):
                    conn.close()
            conn.errors_occurred = False
            conn.queries_log.clear()
        was_open |= is_open
    return was_open


def left_open() -> Exception:
    return TransactionManagementError("The action left a transaction open, and that has been rolled back.")
