"""Enqueue: a plain insert in the caller's transaction."""

from collections.abc import Iterable
from functools import partial
from hashlib import sha256
from itertools import batched

from django.db import OperationalError, transaction

from django_leases import db, engine, lines
from django_leases.calls import Call
from django_leases.db import Statement, dialects
from django_leases.db.session import Session
from django_leases.exceptions import InvalidInput
from django_leases.models import State
from django_leases.protocol import bell
from django_leases.protocol.ledger import Ledger

COLUMNS = "func, arguments, line, amounts, tier, max_crashes, unique_key, run_after, unique_lock"
INSERT = Statement(
    f"""
    INSERT {{or_ignore}} INTO {{action}}
    ({COLUMNS}, routine, holder, expires_at, state, enqueued_at, since, admit_at)
    VALUES (:func, :arguments, :line, :amounts, :tier, :max_crashes, :unique_key, :run_after, :unique_lock,
        :routine, :holder, {{now}} + :ttl,
        CASE WHEN :due > {{now}} THEN 'scheduled' ELSE 'waiting' END,
        {{now}}, {{greatest}}({{now}}, :due), {{greatest}}({{now}}, :due))
    {{on_conflict}}
    """,
    returning="SELECT id, enqueued_at FROM {action} WHERE id = LAST_INSERT_ID()",
)
UNFINISHED = Statement("SELECT id, unique_lock FROM {action} WHERE unique_lock IN :locks")


def unique_lock(func: str, key: str) -> str | None:
    return sha256(f"{func}\0{key}".encode()).hexdigest() if key else None


def check_amounts(call: Call, ledger: Ledger | None = None) -> Call:
    """Refuses an amount that could never be granted. Only an amount above 1 costs a query."""
    if call.amounts:
        needs = lines.needs_of(call.line, call.amounts)
        if not ledger:
            db.write_first()
            ledger = Ledger.read(needs)
        for scope, amount in needs.items():
            if amount > 1 and (limit := ledger[scope].limit) and amount > limit.capacity:
                message = f"The amount {amount:,} of {scope!r} could never be granted: its limit is {limit}."
                raise InvalidInput(message, "scopes")
    return call


def insert(
    call: Call, *, routine: str = "", holder: str = "", ttl: float | None = None, rings: bool = False
) -> tuple[int, float | None]:
    """Returns the action's id, and when it was enqueued: None if its unique key led to another action."""
    lock, due, session = unique_lock(call.func, call.unique_key), call.run_after or 0.0, Session()
    if (
        lock
        and dialects.locks_ignored_keys(session.connection)
        and (rows := session.add(UNFINISHED, locks=[lock]).rows)
    ):
        return rows[0][0], None
    params = dict(zip(Call._fields, call, strict=True), unique_lock=lock, due=due, routine=routine, holder=holder)
    place = {"queue": (queue := lines.queue_of(call.line)), "line": call.line, "tier": call.tier}
    # The action that has the key may finish between the two statements.
    for _ in range(5):
        inserted = session.add(INSERT, ttl=ttl, **params)
        rung = session.after_commit(bell.RING_FOR_ARRIVAL, **place) if rings and not due else None
        if rung and rung.count:
            bell.after_commit(partial(engine.send_doorbells, queue, 1))
        for action_id, now in inserted.rows:
            if rings and not rung and due <= now:
                announce(call)
            return action_id, now
        if rows := session.add(UNFINISHED, locks=[lock]).rows:
            return rows[0][0], None
    raise OperationalError(f"The unique key {call.unique_key!r} is taken by an action that cannot be read.")


# Only a unique key makes an insert safe to repeat after a commit whose outcome is unknown.
_inserts = {is_unique: db.retrying(insert, repeatable=is_unique) for is_unique in (False, True)}


def enqueue(call: Call, routine: str = "") -> tuple[int, float | None]:
    """Inserts and rings. With `sync=True` a ring runs the action, so there the caller must `announce` it."""
    return _inserts[bool(call.unique_key)](check_amounts(call), routine=routine, rings=not engine.is_sync())


def announce(call: Call) -> None:
    bell.after_commit(partial(bell.ring_for_arrival, lines.queue_of(call.line), call.line, call.tier))


def enqueue_many(calls: Iterable[Call]) -> int:
    """Stores all of the calls or none, a thousand at a time. They differ only in arguments and scopes."""
    total, queue = 0, None
    columns = [*COLUMNS.split(", "), "state", "enqueued_at", "since", "admit_at"]
    # No guard on this transaction: the calls may come from a slow generator, and it locks no shared row.
    with transaction.atomic(using=db.alias()):
        for batch in batched(calls, 1000, strict=False):
            db.write_first()
            now, first = db.now(), batch[0]
            due = max(now, first.run_after or 0)
            state = State.SCHEDULED.value if due > now else State.WAITING.value
            rows, announced, ledger = [], set(), Ledger.read(())
            for call in batch:
                check_amounts(call, ledger)
                # One arrival tells a line of all who follow it, unless it may be ignored or is not yet due.
                arrives = call.unique_key or due > now or call.line not in announced
                announced.add(call.line)
                rows.append(
                    (
                        *call,
                        unique_lock(call.func, call.unique_key),
                        state,
                        now,
                        due,
                        due if arrives else None,
                    )
                )
            total += len(rows)
            if first.unique_key and dialects.locks_ignored_keys(db.connection()):
                taken = {lock for _, lock in db.execute(UNFINISHED, locks=[row[len(first)] for row in rows]).rows}
                rows = [row for row in rows if row[len(first)] not in taken]
            db.insert_many("action", columns, rows, or_ignore=bool(first.unique_key))
            queue = lines.queue_of(first.line) if due <= now else queue
    if queue is not None:
        bell.after_commit(partial(bell.ring, {queue: 1}))
    return total
