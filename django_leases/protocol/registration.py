"""Brings the routines' rows in line with what is declared. It is single-flight on each watermark's row."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from django_leases import STARTED, conf, db, values
from django_leases.db import Statement
from django_leases.declare import registry
from django_leases.declare.declaration import Declaration
from django_leases.declare.routines import Routine
from django_leases.exceptions import InvalidInput, NotFound
from django_leases.models import PENDING, RoutineWatermark
from django_leases.protocol import arrive, chains
from django_leases.protocol.chains import Chain, Report
from django_leases.signals import logger

# A row to lock, made outside the transaction: on MySQL, transactions that insert one new key deadlock.
ADD = Statement("""
    INSERT {or_ignore} INTO {routinewatermark}
    (name, declaration, in_code, declared_at, retired, paused, generation, watermark)
    VALUES (:name, '', :in_code, 0, TRUE, FALSE, 0, 0) {on_conflict}
""")


def process_start() -> float:
    """When this process loaded its code, on the database's clock. The later start has the newer word."""
    return db.now() - (time.monotonic() - STARTED)


def reconcile(*, dry_run: bool = False, since: float | None = None) -> Report:
    """Registers the routines in this code, retires those that have left it, and heals every chain.

    Nothing that a process which started after `since` has declared is changed.
    """
    since = process_start() if since is None else since
    registry.discover()
    report = Report()
    rows = {row.name: row for row in RoutineWatermark.with_retired.all()}

    def change(names: list[str], name: str, transition: Callable[[], bool]) -> None:
        if (name not in rows or rows[name].declared_at <= since) and (dry_run or transition()):
            names.append(name)

    for name, routine in sorted(registry.routines.items()):
        try:
            text = _checked(routine)
        except Exception as error:
            logger.error("Routine %r cannot be registered. %s", name, error)
            report.broken[name] = str(error)
            continue
        if name not in rows or not _is_as_declared(rows[name], text, in_code=True):
            change(report.declared, name, partial(_declare, name, text, since))
    for name, row in rows.items():
        if row.in_code and not row.retired and name not in registry.routines:
            change(report.removed, name, partial(_retire, name, since))
    return chains.heal(report, dry_run=dry_run)


def register(routine: Routine) -> None:
    _declare(routine.name, _checked(routine), None)


def unregister_routine(name: str) -> bool:
    """Stops a routine for good, and returns whether there was one. A tick that is running finishes."""
    return _retire(values.name(name, "name"), None)


def _checked(routine: Routine) -> str:
    declaration = routine.declaration()
    arrive.check_amounts(declaration.call)
    return declaration.dumps()


def _is_as_declared(row: RoutineWatermark, text: str, *, in_code: bool) -> bool:
    return row.declaration == text and not row.retired and (row.in_code or not in_code)


@db.retrying
def _declare(name: str, text: str, since: float | None) -> bool:
    """`since` is None at run time, where the latest call always has the last word."""
    in_code = since is not None
    if not RoutineWatermark.with_retired.filter(name=name).exists():
        db.execute(ADD, name=name, in_code=in_code)
    with Chain.locked(name) as chain:
        row = chain.row
        if _is_as_declared(row, text, in_code=in_code) or (since is not None and row.declared_at > since):
            chain.mend()
            return False
        if not in_code and row.in_code and not row.retired and name in registry.routines:
            raise InvalidInput(f"The routine {name!r} is declared in code. Choose another name.", "name")
        tip, tick_at = chains.survivor(chain.tips, row.watermark), None
        with suppress(ValueError):
            if (
                tip
                and tip.state in PENDING
                and Declaration.loads(row.declaration).trigger == Declaration.loads(text).trigger
            ):
                tick_at = tip.tick_at  # only the call has changed, so its tick is not lost
        row.declaration, row.in_code, row.retired, row.declared_at = text, in_code, False, since or 0
        if row.paused:
            row.save(using=db.alias())
        else:
            chain.start(tick_at)
        return True


@db.retrying
def _retire(name: str, since: float | None) -> bool:
    with Chain.locked(name) as chain:
        row = chain.row
        if row.retired or (since is not None and row.declared_at > since):
            return False
        chain.cut("Its routine has been removed.")
        # A rollback finds a routine paused as it was. One that is registered anew starts afresh.
        row.retired, row.paused, row.declared_at = True, row.paused and since is not None, since or db.now()
        row.save(using=db.alias())
        return True


def get(name: str) -> RoutineWatermark:
    """A routine's row. One that is in code, and that no cluster has registered yet, is registered now."""
    rows = RoutineWatermark.objects.filter(name=values.name(name, "name"))
    registry.discover()
    if name in registry.routines and not rows.exists():
        _declare(name, _checked(registry.routines[name]), process_start())
    if row := rows.first():
        return row
    known = RoutineWatermark.objects.values_list("name", flat=True)[:1000]
    raise NotFound(f"No routine is named {name!r}.{conf.suggest(name, [*known, *registry.routines])}", "name")


def pause_routine(name: str) -> None:
    """Stops the ticks until it is resumed, across restarts. Ticks during a pause are not made up for."""
    _set_paused(get(name).name, True)


def resume_routine(name: str) -> None:
    _set_paused(get(name).name, False)


@db.retrying
def _set_paused(name: str, paused: bool) -> None:
    with Chain.locked(name) as chain:
        chain.row.paused = paused
        RoutineWatermark.objects.filter(name=name).update(paused=paused)
        if paused:
            chain.cut("Its routine was paused.")
        chain.mend()


def run_now(name: str) -> int:
    """Enqueues one run of a routine besides its ticks, and returns the action's id."""
    try:
        call = chains.current_call(Declaration.loads(get(name).declaration))
    except InvalidInput:
        raise
    except ValueError as error:
        raise InvalidInput(str(error), "name") from None
    action_id, _ = arrive.enqueue(call, routine=name)
    arrive.announce(call)
    return action_id
