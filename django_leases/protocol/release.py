"""How a lease ends. The action's row changes by compare-and-swap: a holder that comes late changes nothing."""

import json
import traceback
from dataclasses import dataclass
from typing import Any, Self

from django_leases import values
from django_leases.db import Reply, Statement, Transaction
from django_leases.exceptions import WorkerLost
from django_leases.models import State, attempts_in
from django_leases.protocol.grant import IF_STREAK_WENT_ON, Grant

# How many failed attempts, and how many deferrals, an action's history keeps.
HISTORY = 25
MAX_TRACEBACK = 16_000

_MINE = "WHERE id = :id AND {its_state} = 'running' AND generation = :generation"
_RECORD = """token = NULL, expires_at = NULL, note = :note, history = :history,
    failures = :failures, crashes = :crashes, deferrals = :deferrals"""
FINISH = Statement(f"""
    UPDATE {{action}} SET state = :state, result = :result, since = {{now}}, unique_lock = NULL, {_RECORD} {_MINE}
""")
FINISH_IN_STREAK = Statement(f"{FINISH.sql} {IF_STREAK_WENT_ON}")
DEFER = Statement(f"""
    UPDATE {{action}} SET state = 'deferred', generation = generation + 1,
    admit_at = {{greatest}}({{now}} + :delay, :until), {_RECORD} {_MINE}
""")
CANCEL_IF_ASKED = Statement("""
    UPDATE {action} SET state = 'cancelled', since = {now}, admit_at = NULL, unique_lock = NULL,
    note = 'Cancelled while it ran.' WHERE id = :id AND {its_state} = 'deferred' AND stop = 'cancel'
""")
LEAVE = Statement("DELETE FROM {action} WHERE id = :id AND func = '' AND generation = :generation")
FREE_SLOTS = Statement("DELETE FROM {leaseslot} WHERE scope IN :scopes AND token = :token")
ADD_SCOPE = Statement("INSERT {or_ignore} INTO {scope} (name) VALUES (:name) {on_conflict}")
COOL_DOWN = Statement("""
    UPDATE {scope} SET cooldown_until = {greatest}(cooldown_until, {now} + :delay, :until) WHERE name = :name
""")


@dataclass(slots=True)
class Ending:
    """What becomes of a lease's action."""

    grant: Grant
    state: State
    result: str = ""
    note: str = ""
    history: str = ""
    outcome: str = ""  # of this attempt, if it did not succeed: failed, crashed, deferred or cancelled
    ended: float = 0
    delay: float = 0
    until: float = 0  # on the database's clock
    pause: str | None = None
    error: BaseException | None = None

    @classmethod
    def succeeded(cls, grant: Grant, result: str = "") -> Self:
        return cls(grant, State.SUCCEEDED, result, history=grant.history)

    @classmethod
    def of(
        cls, grant: Grant, state: State, outcome: str, ended: float, error: BaseException | None, **rest: Any
    ) -> Self:
        """An attempt that did not succeed. It joins the history."""
        attempt: dict[str, Any] = {"outcome": outcome, "holder": grant.holder}
        attempt |= {"started": grant.started_at, "ended": ended}
        if error:
            text = "".join(traceback.format_exception(error))
            if len(text) > MAX_TRACEBACK:
                text = f"{text[: MAX_TRACEBACK // 2]}\n[...]\n{text[-MAX_TRACEBACK // 2 :]}"
            attempt |= {"error": f"{type(error).__module__}.{type(error).__qualname__}", "traceback": text}
            rest.setdefault("note", values.printable(traceback.format_exception_only(error)[0][:300].strip()))
        history = _remember(grant.history, attempt)
        return cls(grant, state, history=history, outcome=outcome, ended=ended, error=error, **rest)

    @classmethod
    def crashed(cls, grant: Grant, cause: str, ended: float) -> Self:
        state = State.DEFERRED if grant.crashes < grant.max_crashes else State.FAILED
        return cls.of(grant, state, "crashed", ended, WorkerLost(cause))


def _remember(history: str, attempt: dict[str, Any]) -> str:
    attempts = [*attempts_in(history), attempt]
    alike = [a for a in attempts if (a.get("outcome") == "deferred") == (attempt["outcome"] == "deferred")]
    if len(alike) > HISTORY:
        attempts.remove(alike[1])  # the first one stays: it says when the action first started
    return json.dumps(attempts)


def record(tx: Transaction, ending: Ending, finish: Statement = FINISH) -> Reply:
    """Writes the ending. The reply's count is 0 if the lease had been lost."""
    grant = ending.grant
    if not grant.func:
        return tx.add(LEAVE, id=grant.id, generation=grant.generation)
    recorded = tx.add(
        DEFER if ending.state is State.DEFERRED else finish,
        id=grant.id,
        line=grant.line,
        generation=grant.generation,
        state=ending.state.value,
        result=ending.result,
        note=ending.note,
        history=ending.history,
        failures=grant.failures + (ending.outcome == "failed"),
        crashes=grant.crashes + (ending.outcome == "crashed"),
        deferrals=grant.deferrals + (ending.outcome == "deferred"),
        delay=ending.delay,
        until=ending.until,
    )
    if ending.state is State.DEFERRED and recorded.count:
        if tx.add(CANCEL_IF_ASKED, id=grant.id).count:
            ending.state = State.CANCELLED
        if ending.pause:
            tx.add(ADD_SCOPE, name=ending.pause)
            tx.add(COOL_DOWN, name=ending.pause, delay=ending.delay, until=ending.until)
    return recorded


def free_slots(tx: Transaction, grant: Grant) -> None:
    tx.add(FREE_SLOTS, scopes=list(grant.scopes), token=grant.token)
