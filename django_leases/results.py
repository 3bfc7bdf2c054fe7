"""Actions as django.tasks sees them: `TaskResult`s, and its three signals."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from django.conf import settings
from django.dispatch import Signal
from django.tasks import TaskResult
from django.tasks import TaskResultStatus as Status
from django.tasks.base import TaskError
from django.tasks.exceptions import TaskResultDoesNotExist
from django.tasks.signals import task_enqueued

from django_leases import checks, db, engine, lines, values
from django_leases.backend import LeaseBackend
from django_leases.calls import Call
from django_leases.declare import registry
from django_leases.declare.tasks import LeaseTask
from django_leases.exceptions import ActionCancelled, InvalidArguments, InvalidInput
from django_leases.models import Action, Cluster, State, attempts_in
from django_leases.protocol import arrive, control
from django_leases.protocol.grant import Grant
from django_leases.signals import logger
from django_leases.status import why
from django_leases.values import to_datetime

type Result = TaskResult[..., Any]

STATUS: dict[str, Status] = {
    State.RUNNING: Status.RUNNING,
    State.SUCCEEDED: Status.SUCCESSFUL,
    State.FAILED: Status.FAILED,
    State.CANCELLED: Status.FAILED,
}
CANCELLED = f"{ActionCancelled.__module__}.{ActionCancelled.__name__}"


@checks.migrated
def enqueue(task: LeaseTask, args: Sequence[Any], kwargs: Mapping[str, Any], routine: str = "") -> Result:
    checks.require_engine()
    call = task.prepare(args, kwargs)
    action_id, enqueued_at = arrive.enqueue(call, routine)
    if enqueued_at is None:
        return get(action_id)
    result: Result = TaskResult(
        task=task,
        id=str(action_id),
        status=Status.READY,
        enqueued_at=to_datetime(enqueued_at),
        started_at=None,
        finished_at=None,
        last_attempted_at=None,
        args=list(args),
        kwargs=dict(kwargs),
        backend=task.backend,
        errors=[],
        worker_ids=[],
    )
    send(task_enqueued, result)
    if engine.is_sync():
        arrive.announce(call)
        result.refresh()
    elif settings.DEBUG:
        _miss_cluster(lines.queue_of(call.line))
    return result


@checks.migrated
def enqueue_many(task: LeaseTask, calls: Iterable[object]) -> int:
    def prepared() -> Iterator[Call]:
        for number, kwargs in enumerate(calls):
            try:
                if not isinstance(kwargs, dict | Mapping):
                    raise InvalidArguments(f"{values.shown(kwargs)} is no mapping of keyword arguments.", "arguments")
                yield task.prepare((), kwargs)
            except InvalidInput as error:
                raise type(error)(f"Nothing was enqueued, because of item {number}: {error}", error.field) from None

    checks.require_engine()
    return arrive.enqueue_many(prepared())


@cache
def _miss_cluster(queue: str) -> None:
    """Tells a developer, once, why nothing happens."""
    if not Cluster.objects.filter(queue=queue, expires_at__gt=db.now()).exists():
        logger.warning("The action waits, because no cluster is running. Start one: %s", why.start_command(queue))


def get(result_id: object) -> Result:
    try:
        action = control.get(result_id)
    except InvalidInput as error:
        raise TaskResultDoesNotExist(str(error)) from None
    if not (task := registry.find(action.func)):
        raise TaskResultDoesNotExist(f"Action {action.pk} calls {action.func!r}, which this code does not have.")
    return build(task, action, action.state, action.history, action.result, action.since, action.note)


def build(
    task: LeaseTask,
    row: Action | Grant,
    state: str,
    history: str,
    value: str = "",
    since: float = 0,
    note: str = "",
) -> Result:
    """A deferral is no attempt, so it adds no worker id and no error."""
    queue = lines.queue_of(row.line)
    if (task.priority, engine.queue_for(task.queue_name), row.run_after) != (-row.tier, queue, None):
        with suppress(Exception):  # as when its cluster has left the settings
            task = replace(task, priority=-row.tier, queue_name=queue, run_after=to_datetime(row.run_after))
    attempts = attempts_in(history)
    spent = [attempt for attempt in attempts if attempt.get("outcome") != "deferred"]
    errors = [
        TaskError(exception_class_path=attempt.get("error", ""), traceback=attempt.get("traceback", ""))
        for attempt in spent
    ]
    worker_ids = [""] * (row.failures + row.crashes - len(spent)) + [attempt.get("holder", "") for attempt in spent]
    if state in (State.RUNNING, State.SUCCEEDED):
        worker_ids.append(row.holder)
    elif state == State.CANCELLED and not (errors and errors[-1].exception_class_path == CANCELLED):
        errors.append(TaskError(exception_class_path=CANCELLED, traceback=note))
    try:
        args, kwargs = json.loads(row.arguments)
    except TypeError, ValueError:
        args, kwargs = [], {}
    status = STATUS.get(state, Status.READY)
    result: Result = TaskResult(
        task=task,
        id=str(row.id),
        status=status,
        enqueued_at=to_datetime(row.enqueued_at),
        started_at=to_datetime(attempts[0].get("started") if attempts else row.started_at),
        finished_at=to_datetime(since) if status in (Status.SUCCESSFUL, Status.FAILED) else None,
        last_attempted_at=to_datetime(row.started_at),
        args=args,
        kwargs=kwargs,
        backend=task.backend,
        errors=errors,
        worker_ids=worker_ids,
    )
    if value:
        object.__setattr__(result, "_return_value", json.loads(value))
    return result


def send(signal: Signal, result: Result) -> None:
    signal.send_robust(LeaseBackend, task_result=result)
