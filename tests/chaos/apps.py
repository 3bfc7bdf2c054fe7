"""What the run plants in the processes that it starts: traps in their queries, a faulty broker, a broken fence."""

import faulthandler
import logging
import os
import random
import re
import signal
import time
from contextlib import suppress

from django.apps import AppConfig
from django.conf import settings
from django.db import OperationalError
from django.db.backends.signals import connection_created
from django.utils.module_loading import import_string

from tests.harness.journal import Journal

BEGINS = re.compile(r"\b(BEGIN|START TRANSACTION)\b")
COMMITS = re.compile(r"\bCOMMIT\b")
HANG_UP = {"postgresql": "SELECT pg_terminate_backend(pg_backend_pid())", "mysql": "KILL CONNECTION_ID()"}
FENCE = re.compile(r"( AND \S+ = 'running')? AND generation = :generation")


class ChaosConfig(AppConfig):
    name = "tests.chaos"

    def ready(self):
        from django_q.signals import post_spawn

        faulthandler.register(signal.SIGUSR1)  # to see where a process hangs
        post_spawn.connect(introduce)
        connection_created.connect(lay_traps)
        spoil_broker(import_string(settings.CHAOS["broker"]))
        if settings.CHAOS["break_fence"]:
            break_fence()


class JournalTime(logging.Formatter):
    """Log lines on the journal's clock."""

    def format(self, record):
        return f"{time.monotonic():.3f} {record.process} {record.levelname} {super().format(record)}"


def introduce(**kwargs):
    """A worker may be given a lease, and lose it, without ever starting a body."""
    Journal.current().note("worker", group=os.getpgrp())


def trap_path(journal, group):
    return journal.directory / f"{group}.trap"


def lay_traps(connection, **kwargs):
    connection.execute_wrappers[:] = [Traps(connection)]


class Traps:
    """Faults at moments that are too brief to hit from outside. A file arms one: it holds "moment deed"."""

    def __init__(self, connection):
        self.connection, self.journal = connection, Journal.current()
        self.path = trap_path(self.journal, os.getpgrp())
        self.has_begun = False

    def __call__(self, execute, sql, params, many, context):
        result = execute(sql, params, many, context)
        commits = bool(COMMITS.search(sql))
        self.has_begun = (self.has_begun or bool(BEGINS.search(sql))) and not commits and sql != "ROLLBACK"
        with suppress(FileNotFoundError):
            moment, deed = self.path.read_text().split()
            in_transaction = self.has_begun or self.connection.in_atomic_block
            is_now = {
                "committed": commits or (sql.startswith("INSERT") and not in_transaction),
                "claiming": self.has_begun,
                "locking": self.connection.in_atomic_block and ("FOR UPDATE" in sql or sql.startswith("UPDATE")),
            }
            if is_now[moment] and random.random() < 0.3:  # not always a transaction's first statement
                self.path.unlink()  # only one process can
                self.spring(deed, sql)
        return result

    def spring(self, deed, sql):
        self.journal.note("trap", group=os.getpgrp(), sql=sql[:200])
        if deed == "disconnect":
            with suppress(self.connection.Database.Error):
                self.connection.connection.cursor().execute(HANG_UP[self.connection.vendor])
            raise OperationalError("The connection was lost before the reply came.")
        os.kill(0 if deed == "freeze-host" else os.getpid(), signal.SIGKILL if deed == "die" else signal.SIGSTOP)


def spoil_broker(broker):
    """On the receiving side, and in the class itself, so that every way of sending stays as users have it."""
    dequeue, journal = broker.dequeue, Journal.current()

    def spoiled(self):
        messages = dequeue(self)
        if messages and journal.is_open("lose"):
            journal.note("spoiled", count=len(messages))
            for receipt, _ in messages:
                if receipt:
                    self.acknowledge(receipt)
            return None
        if messages and journal.is_open("double"):
            journal.note("spoiled", count=len(messages))
            return messages * 2
        return messages

    broker.dequeue = spoiled


def break_fence():
    """Lets any holder, however late, write how its action ended."""
    from django_leases.db import Statement
    from django_leases.protocol import release

    fenced = [value for value in vars(release).values() if isinstance(value, Statement) and FENCE.search(value.sql)]
    if not fenced:
        raise LookupError("No statement in django_leases.protocol.release has the fence that this would break.")
    for statement in fenced:
        statement.sql = FENCE.sub("", statement.sql)
