"""Bodies for tests on real processes. Each records itself in the site's journal."""

import asyncio
import ctypes
import itertools
import os
import re
import signal
import sys
import time
from contextlib import suppress

from django.db import DatabaseError, OperationalError, connection, transaction

from django_leases import Defer, action, current_lease
from tests.app.models import Document
from tests.harness.journal import BEAT, Journal


def named_scopes(label, scopes=("site",), *args, **kwargs):
    return scopes if isinstance(scopes, dict) else list(scopes)


def hold(label, seconds=0, gate=None, **details):
    Journal.current().hold(label, current_lease().token, seconds, gate, **details)


def ordinary(label, seconds=0):
    """For django-q2's own `async_task`."""
    Journal.current().hold(label, seconds=seconds)


@action(scopes=named_scopes)
def work(label, scopes=("site",), seconds=0, gate=None):
    hold(label, seconds, gate, scopes=list(scopes))
    return os.getpid()


@action(scopes=["tenant:{tenant}", "provider:{provider}", "site"])
def summarize(label, tenant, provider, seconds=0, gate=None):
    hold(label, seconds, gate, scopes=[f"tenant:{tenant}", f"provider:{provider}", "site"])


@action(scopes=["site"], unique="{key}")
def unique_work(key):
    hold(key)


@action(scopes=named_scopes, max_crashes=0)
def at_most_once(label, scopes=("site",), gate=None):
    hold(label, gate=gate)


@action(scopes=[], takes_context=True)
def tick(context):
    hold("tick", due=context.task_result.task.run_after.timestamp())


@action(scopes=["site"])
def read_document(pk):
    return Document.objects.get(pk=pk).title


@action(scopes=named_scopes)
def write_document(label, scopes=("site",)):
    with transaction.atomic():
        Document.objects.create(title=label)
    hold(label)


@action(scopes=named_scopes)
def defer_once(label, scopes, seconds, pause=None):
    first = not Journal.current().runs(label)
    hold(label)
    if first:
        raise Defer(seconds, pause=pause)


@action(scopes=named_scopes)
def hold_the_gil(label, scopes, seconds):
    with Journal.current().run(label):
        ctypes.PyDLL(None).sleep(seconds)  # PyDLL keeps the GIL for the whole call


async def spin(label):
    with Journal.current().run(label) as beat:
        while True:
            await asyncio.sleep(BEAT)
            beat()


@action(scopes=named_scopes)
async def endless_async(label, scopes):
    await spin(label)


# Timeouts


@action(scopes=named_scopes, timeout=1, retries=1, backoff_base=0.1)
def time_out(label, scopes):
    hold(label, gate="never")


@action(scopes=named_scopes, timeout=1)
async def time_out_async(label, scopes):
    await spin(label)


@action(scopes=named_scopes, timeout=1)
def swallow_timeout(label, scopes):
    with Journal.current().run(label) as beat:
        while True:
            with suppress(BaseException):
                time.sleep(BEAT)
                beat()


@action(scopes=named_scopes, timeout=60)
def patient(label, scopes, seconds):
    hold(label, seconds)


# Bodies that misbehave


@action(scopes=named_scopes, backoff_base=0.1)
def kill_worker(label, scopes):
    with Journal.current().run(label):
        os.kill(os.getpid(), signal.SIGKILL)


def leave_atomic_open():
    transaction.atomic().__enter__()
    Document.objects.create(title="never committed")


def leave_autocommit_off():
    transaction.set_autocommit(False)
    Document.objects.create(title="never committed")


def leave_transaction_broken():
    leave_atomic_open()
    with suppress(DatabaseError):
        Document.objects.create(title=None)


def drop_connection():
    """As a network would: Django is not told."""
    connection.ensure_connection()
    connection.connection.close()


def raise_nul():
    raise ValueError("before\0after \udc80")


MISCHIEF = {
    "open transaction": leave_atomic_open,
    "autocommit off": leave_autocommit_off,
    "broken transaction": leave_transaction_broken,
    "closed connection": lambda: connection.close(),
    "dropped connection": drop_connection,
    "exit": lambda: sys.exit(3),
    "not JSON": object,
    "huge": lambda: "x" * 20_000_000,
    "NUL": raise_nul,
}


@action(scopes=named_scopes)
def misbehave(label, scopes):
    hold(label)
    return MISCHIEF[label]()


# Faults in the hand-off that follows a body

COMMIT = re.compile(r"\bCOMMIT\b")


@action(scopes=named_scopes)
def break_hand_off(label, scopes, fault, statement=None):
    """Make the statement of that number fail, if this worker sends so many before its next such action."""
    statements = itertools.count(1)

    def wrapper(execute, *arguments):
        if next(statements) == statement:
            Journal.current().note("fault")
            if fault == "error":
                raise DatabaseError("A statement failed.")
            drop_connection()
        return execute(*arguments)

    hold(label)
    connection.execute_wrappers[:] = [wrapper]


@action(scopes=named_scopes)
def break_commit(label, scopes, fault):
    def wrapper(execute, sql, *arguments):
        if not COMMIT.search(sql):
            return execute(sql, *arguments)
        connection.execute_wrappers.remove(wrapper)
        Journal.current().note("fault")
        if fault == "freeze":
            os.killpg(0, signal.SIGSTOP)
        execute(sql, *arguments)
        drop_connection()
        raise OperationalError("The connection was lost before the server's reply.")

    hold(label)
    if not Journal.current().notes("fault"):
        connection.execute_wrappers.append(wrapper)


def session_id():
    connection.ensure_connection()
    return connection.connection.info.backend_pid


@action(scopes=[])
def which_session():
    return session_id()
