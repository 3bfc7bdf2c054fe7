"""The database: its connection, its clock, transactions, and statements that are built once."""

from django_leases.db.keysets import beyond
from django_leases.db.session import Reply, Transaction, execute, insert_many, now
from django_leases.db.statement import Statement
from django_leases.db.transactions import (
    alias,
    atomic,
    connection,
    in_transaction,
    outside_requests,
    retrying,
    write_first,
)

__all__ = [
    "Reply",
    "Statement",
    "Transaction",
    "alias",
    "atomic",
    "beyond",
    "connection",
    "execute",
    "in_transaction",
    "insert_many",
    "now",
    "outside_requests",
    "retrying",
    "write_first",
]
