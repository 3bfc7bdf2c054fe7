"""One attempt at an action: its body, and what the outcome means for it."""

import asyncio
import json
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from asgiref.sync import async_to_sync
from django.conf import settings
from django.tasks import TaskContext
from django.tasks.signals import task_finished, task_started
from django.utils.log import RequireDebugTrue

from django_leases import conf, engine, leasing, results, signals, values
from django_leases.cluster import hygiene
from django_leases.cluster.board import Seat, Why
from django_leases.declare import registry
from django_leases.declare.defer import Defer
from django_leases.declare.tasks import LeaseTask
from django_leases.exceptions import ActionCancelled, ActionTimeout, Interrupted, InvalidInput, LeaseLost
from django_leases.holding import HELD, Lease
from django_leases.models import State
from django_leases.protocol import chains, renew
from django_leases.protocol.fence import fence
from django_leases.protocol.grant import Grant
from django_leases.protocol.release import Ending
from django_leases.signals import logger

_tasks_logger = logging.getLogger("django.tasks")


def interruption(why: Why) -> Interrupted:
    return {
        Why.TIMEOUT: ActionTimeout("The attempt ran for longer than its timeout."),
        Why.CANCELLED: ActionCancelled("Cancelled while it ran."),
        Why.LOST: LeaseLost("The lease was revoked, or could not be renewed."),
    }[why]


class Attempt:
    """`seat` is the worker's place on the board. Without one, as in `drain()`, nothing interrupts the body."""

    def __init__(self, grant: Grant, seat: Seat | None) -> None:
        self.grant, self.seat = grant, seat
        self.task = registry.tasks[grant.func]
        self.interrupted: Interrupted | None = None
        self._cancel: Callable[[], object] | None = None

    def run(self) -> Ending:
        grant = self.grant
        try:
            if grant.routine and (obstacle := fence(grant)):
                return ending_after(grant, obstacle, self._now())
            value = self._run_body()
            try:
                return Ending.succeeded(grant, "" if value is None else values.to_json(value, "result"))
            except InvalidInput as error:
                # The work has been done, so no retry.
                return Ending.of(grant, State.FAILED, "failed", self._now(), error)
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and not self.seat:
                raise
            if isinstance(error, Interrupted):
                leasing.end_abandoned(since=grant.asked_at)
            if not isinstance(error, Defer | ActionCancelled):
                with suppress(Exception):
                    engine.report_error()
            return ending_after(grant, error, self._now())

    def _now(self) -> float:
        return self.grant.started_at + time.monotonic() - self.grant.asked_at

    def _run_body(self) -> object:
        grant, task, seat = self.grant, self.task, self.seat
        args, kwargs = json.loads(grant.arguments)
        if task.takes_context or _is_heard(task_started):
            started = results.build(task, grant, State.RUNNING, grant.history)
            results.send(task_started, started)
            args = [TaskContext(task_result=started), *args] if task.takes_context else args
        if grant.is_late() and not renew.start_late(grant):
            raise Defer(0)
        lease = Lease(grant, self._is_lost)
        if lease.lost:
            raise interruption(Why.LOST)
        body = async_to_sync(self._await) if task.plan.is_async else task.func
        before, held = hygiene.transactions(), HELD.set((lease,))
        try:
            try:
                if seat:
                    seat.deadline = time.monotonic() + (task.plan.timeout or engine.timeout() or float("inf"))
                    seat.in_body = True
                value = body(*args, **kwargs)
            finally:
                if seat:
                    seat.in_body = False
        except BaseException as error:
            # Whatever the body made of an interruption, the interruption is the cause.
            if not self.interrupted or error is self.interrupted:
                raise
            raise self.interrupted from error
        finally:
            lease.released = True
            HELD.reset(held)
            was_open = hygiene.roll_back(before, distrust=self.interrupted is not None)
        if self.interrupted:
            raise self.interrupted
        if was_open:
            raise hygiene.left_open()
        return value

    async def _await(self, /, *args: Any, **kwargs: Any) -> object:
        if running := asyncio.current_task():
            self._cancel = partial(asyncio.get_running_loop().call_soon_threadsafe, running.cancel)
        return await self.task.func(*args, **kwargs)

    def _is_lost(self) -> bool:
        seat = self.seat
        return bool(seat and seat.token == self.grant.token and (seat.why_stop() is Why.LOST or seat.is_lapsing()))

    def interrupt(self) -> None:
        """Runs in a signal handler. It acts once, so that the body can clean up."""
        seat = self.seat
        if not seat or not seat.in_body or self.interrupted or not (why := seat.why_stop()):
            return
        if not self.task.plan.is_async:
            self.interrupted = interruption(why)
            raise self.interrupted
        if self._cancel:
            with suppress(RuntimeError):  # its loop has just closed
                self._cancel()
                self.interrupted = interruption(why)


def ending_after(grant: Grant, error: BaseException, now: float) -> Ending:
    """What the action's policy makes of an attempt that ended in this error."""
    task = registry.find(grant.func)
    if isinstance(error, ActionCancelled):
        return Ending.of(grant, State.CANCELLED, "cancelled", now, error, note=str(error))
    if isinstance(error, LeaseLost) or not task:
        return Ending.crashed(grant, str(error), now)
    if isinstance(error, Defer):
        delay = error.delay if error.delay is not None or error.until else _backoff(task, grant, grant.deferrals)
        note = f"It deferred itself, and paused {error.pause}." if error.pause else "It deferred itself."
        when = {"delay": delay or 0.0, "until": error.until or 0.0}
        return Ending.of(grant, State.DEFERRED, "deferred", now, None, note=note, pause=error.pause, **when)
    if grant.failures < task.plan.retries and isinstance(error, (ActionTimeout, *task.plan.retry_on)):
        return Ending.of(grant, State.DEFERRED, "failed", now, error, delay=_backoff(task, grant, grant.failures))
    return Ending.of(grant, State.FAILED, "failed", now, error)


def _backoff(task: LeaseTask, grant: Grant, earlier: int) -> float:
    try:
        args, kwargs = json.loads(grant.arguments)
        return task.plan.backoff(args, kwargs, earlier)
    except Exception:
        logger.exception("Could not work out the backoff of action %d, so it is the cap.", grant.id)
        return conf.settings().backoff_cap


def follow_up(ending: Ending) -> None:
    """What comes after an ending has been committed. Nothing here may harm the next action."""
    grant = ending.grant
    try:
        if ending.state is State.DEFERRED:
            delay = max(ending.delay, ending.until - ending.ended)
            signals.action_deferred.emit(action_id=grant.id, func=grant.func, delay=delay, pause=ending.pause)
            return
        if (ending.error or _is_heard(task_finished)) and (task := registry.find(grant.func)):
            _send_finished(task, ending)
        if grant.chain is not None:
            chains.mend(grant.routine)
    except Exception:
        logger.exception("Could not follow up on action %d.", grant.id)


def _send_finished(task: LeaseTask, ending: Ending) -> None:
    grant = ending.grant
    ended = ending.ended or grant.started_at + time.monotonic() - grant.asked_at
    result = results.build(task, grant, ending.state, ending.history, ending.result, ended, ending.note)
    if not ending.error:
        return results.send(task_finished, result)
    if ending.state is State.CANCELLED and grant.routine:
        return None  # a tick that was fenced is no failure to report
    try:
        raise ending.error
    except BaseException:  # Django's own receiver logs the exception that is being handled
        results.send(task_finished, result)


def _is_heard(signal: Any) -> bool:
    """Django's own receiver only logs, and a `TaskResult` is a good part of a hand-off's cost."""
    if len(signal.receivers) > 1:
        return True
    log = _tasks_logger if _tasks_logger.isEnabledFor(logging.INFO) else None
    while log:
        for handler in log.handlers:
            # Django's default handler for INFO is silent without DEBUG.
            is_silent = not settings.DEBUG and any(isinstance(f, RequireDebugTrue) for f in handler.filters)
            if handler.level <= logging.INFO and not is_silent:
                return True
        log = log.parent if log.propagate else None
    return False
